"""Requests that were sent without waiting, and the errors that they have yet to raise."""

from __future__ import annotations

from . import _core
from ._error import Error


class Requests(list[_core.Request]):
    """Those whose outcome has not been looked at. core/pipeline.c appends to it, and calls its methods."""

    def __init__(self) -> None:
        # An op passes its error to the ops that use its outputs, so equal errors stand for one cause.
        self._failed: dict[tuple[str, str, bool], list[_core.Request]] = {}

    def trim(self) -> None:
        n_ended = 0
        for request in self:
            if not request.poll():
                break
            n_ended += 1
            if failure := request.failure:
                self._failed.setdefault(failure, []).append(request)
        del self[:n_ended]

    def finish(self) -> None:
        while self:
            self[-1].wait()  # Once the last has ended, most of the others have too.
            self[0].wait()
            self.trim()
        for failure, requests in self._failed.items():
            if not any(request.raised for request in requests):
                raise Error(*failure)
