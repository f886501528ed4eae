"""The one exception that tensord raises."""

import contextlib
from collections.abc import Iterator


class Error(Exception):
    """A call failed. `code` is a gRPC status name, such as "INVALID_ARGUMENT".

    The call changed nothing, unless `outcome_unknown`: the daemon had the request, and died or did not answer.
    """

    __module__ = "tensord"

    def __init__(self, code: str, message: str, outcome_unknown: bool = False) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.outcome_unknown = outcome_unknown

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def invalid(message: str) -> Error:
    return Error("INVALID_ARGUMENT", message)


@contextlib.contextmanager
def suppress_code(code: str) -> Iterator[None]:
    """Like `contextlib.suppress`, for an Error with this code."""
    try:
        yield
    except Error as error:
        if error.code != code:
            raise
