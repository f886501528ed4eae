"""Timeouts, which users give in seconds and the daemon takes in milliseconds."""

import contextlib
import math
import numbers
import time
from collections.abc import Callable, Iterator

from . import _core
from ._error import invalid

FOREVER, NO_WAIT = -1, -2  # As in tensord.h.


def milliseconds(seconds: float | None, name: str = "timeout") -> int:
    if seconds is None:
        return FOREVER
    if not isinstance(seconds, (float, int, numbers.Real)) or not seconds >= 0:
        raise invalid(f"{name}: expected 0 or more seconds, got {seconds!r:.60}")
    return FOREVER if seconds > 1e12 else math.ceil(float(seconds) * 1000)


def room_within(timeout: float | None) -> int:
    """How many milliseconds a write waits for room."""
    return NO_WAIT if timeout is None else milliseconds(timeout)


class Deadline:
    """What is left of a timeout."""

    def __init__(self, timeout: float | None) -> None:
        timeout_ms = milliseconds(timeout)
        self._end = None if timeout_ms == FOREVER else time.monotonic() + timeout_ms / 1000

    def left_ms(self) -> int:
        return FOREVER if self._end is None else max(0, math.ceil((self._end - time.monotonic()) * 1000))


@contextlib.contextmanager
def checking(check: Callable[[], None]) -> Iterator[None]:
    """Calls `check` now and then while this thread waits in libtensord. An exception from it ends the wait."""
    outer = _core.set_thread_check(check)
    try:
        yield
    finally:
        _core.set_thread_check(outer)
