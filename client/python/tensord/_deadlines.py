"""Timeouts, which users give in seconds and the daemon takes in milliseconds."""

import math
import numbers
import time

from ._error import invalid

FOREVER = -1


def milliseconds(seconds: float | None, name: str = "timeout") -> int:
    if seconds is None:
        return FOREVER
    if not isinstance(seconds, (float, int, numbers.Real)) or not seconds >= 0:
        raise invalid(f"{name}: expected 0 or more seconds, got {seconds!r:.60}")
    return FOREVER if seconds > 1e12 else math.ceil(float(seconds) * 1000)


class Deadline:
    """What is left of a call's timeout, and whether the call waits for room."""

    def __init__(self, timeout: float | None, *, for_room: bool = False) -> None:
        timeout_ms = milliseconds(timeout)
        self._end = None if timeout_ms == FOREVER else time.monotonic() + timeout_ms / 1000
        self.for_room = for_room

    def left_ms(self) -> int:
        return FOREVER if self._end is None else max(0, math.ceil((self._end - time.monotonic()) * 1000))

    def room_ms(self) -> int | None:
        return self.left_ms() if self.for_room else None


NO_DEADLINE = Deadline(None)


def room_within(timeout: float | None) -> Deadline:
    return NO_DEADLINE if timeout is None else Deadline(timeout, for_room=True)
