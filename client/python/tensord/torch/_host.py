"""The ranks of a group that share a daemon, and what they pass each other through it.

Everything here is ephemeral and named after a random token, so it goes with the job and meets no other job's.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Sequence

from .._client import Client
from .._deadlines import Deadline, checking
from .._error import Error, suppress_code
from .._literals import Literal
from .._objects import Bundle, Queue, Tensor, TensorArray
from .._protocols import Dynamic, T

_PREFIX = "tensord.torch/group/"
_SLICE_S = 0.1  # A wait looks this often for ranks that have gone.
_GRACE_S = 1  # How long the daemon may be late before it is taken to be stuck.
_FAILURE_TIMEOUT_S = 1  # For the requests about a failure, whose cause may be the daemon.
_NO_ANSWER = "did not answer"  # The client's words for a daemon that is stuck, where no rank is to blame.


def _name(token: int) -> str:
    return f"{_PREFIX}{token:016x}"


def in_words(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) != 1)} {', '.join(map(str, ranks))}"


def bounded_by(deadline: Deadline) -> contextlib.AbstractContextManager[None]:
    """Gives up on a daemon that is stuck, even in a request that takes no timeout, such as for a view."""
    left_ms = deadline.left_ms()
    overdue = Deadline(None if left_ms < 0 else left_ms / 1000 + _GRACE_S)

    def check() -> None:
        if overdue.left_ms() == 0:
            raise Error("DEADLINE_EXCEEDED", f"the daemon {_NO_ANSWER} in time")

    return checking(check)


class Channel:
    """Carries one value after another: the sum of a term from each of the writers, for each of the readers."""

    def __init__(self, host: Host, array: TensorArray, writers: list[int]) -> None:
        self._host, self._array, self._writers = host, array, writers
        self.slot = -1  # That of the current value.

    def write(self, term: Literal | int) -> None:
        rank = self._writers.index(self._host.rank)
        self._array._connection.run("TensorArrayWriteV3", handle=self._array, index=self.slot, value=term, rank=rank)

    def read(self, deadline: Deadline) -> Tensor:
        return self._host.wait(functools.partial(self._array.read, self.slot), self._writers, deadline)

    def release(self) -> None:
        self._array.release()


class Host:
    """The ranks that share one daemon. The first is the leader, and the rest are followers."""

    def __init__(self, client: Client, rank: int, token: int) -> None:
        self.client, self.rank = client, rank
        self._channels: dict[str, Channel] = {}
        # This queue's name tells the others that this rank uses their daemon, and that it is still there.
        self._held: list[Queue | TensorArray] = [client.queue(_name(token), 1, ephemeral=True)]
        self._failures: TensorArray | None = None

    def meet(self, tokens: list[int]) -> None:
        """Finds the others, given the token of every rank."""
        present = set(self.client.list(_PREFIX))
        self._names = {rank: _name(token) for rank, token in enumerate(tokens) if _name(token) in present}
        self.ranks = list(self._names)
        self.leader, *self.followers = self.ranks
        self._folder = self._names[self.leader]
        self._failures = self.client.tensor_array("string", name=f"{self._folder}/failures", ephemeral=True)
        self._values = self.client.queue(f"{self._folder}/values", len(self.ranks), ephemeral=True)
        self._held += self._failures, self._values

    def next_on(self, purpose: str, dtype: str, writers: list[int], n_readers: int) -> Channel:
        """A channel, turned to its next value. A reader must have it before a writer can leave."""
        name = f"{self._folder}/{purpose}/{dtype}"
        if name not in self._channels:
            array = self.client.tensor_array(
                dtype, name=name, writers=len(writers), clear_after_reads=n_readers, ephemeral=True
            )
            self._channels[name] = Channel(self, array, writers)
        self._channels[name].slot += 1
        return self._channels[name]

    def hand_to_followers(self, value: Tensor | Bundle) -> None:
        for _ in self.followers:
            self.client._connection.run("QueuePut", queue=self._values, value=value)

    def take_from_leader(self, deadline: Deadline) -> Dynamic:
        return self.wait(self._values.get, [self.leader], deadline)

    def wait(self, attempt: Callable[..., T], awaited: list[int], deadline: Deadline) -> T:
        """Repeats `attempt(timeout=)` until the awaited ranks have done their part, or one of them has gone."""
        departure = None
        while True:
            left_ms = deadline.left_ms()
            slice_s = _SLICE_S if left_ms < 0 else min(_SLICE_S, left_ms / 1000)
            try:
                # A rank may have done its part just before it left, so there is one more look.
                return attempt(timeout=0 if departure else slice_s)
            except Error as error:
                if error.code != "DEADLINE_EXCEEDED":
                    raise
                if _NO_ANSWER in error.message:
                    if deadline.left_ms() == 0:
                        raise
                    continue
                if departure:
                    raise departure from None
                missing = _missing(error, awaited)
            departure = self._find_departure(missing)
            if not departure and deadline.left_ms() == 0:
                raise Error("DEADLINE_EXCEEDED", f"timed out waiting for {in_words(missing)}")

    def _find_departure(self, awaited: list[int]) -> Error | None:
        """A rank notes its failure before it leaves, so departures and failures are looked for in the other order."""
        try:
            gone = next((rank for rank in awaited if not self._is_present(rank)), None)
        except Error as error:
            if error.code != "DEADLINE_EXCEEDED":
                raise
            return None
        if failure := self._first_failure():
            return failure
        return None if gone is None else Error("UNAVAILABLE", f"rank {gone} has died or left the group")

    def _is_present(self, rank: int) -> bool:
        with suppress_code("NOT_FOUND"), bounded_by(Deadline(_FAILURE_TIMEOUT_S)):
            self.client.get(self._names[rank]).release()
            return True
        return False

    def _first_failure(self) -> Error | None:
        assert self._failures is not None
        with suppress_code("DEADLINE_EXCEEDED"):
            code, message = self._failures.read(0, timeout=0).numpy()
            return Error(code.decode(), message.decode())
        return None

    def leave(self, failure: Error | None) -> None:
        """Lets go of everything. The ranks that wait then raise the host's first failure."""
        if failure and self._failures is not None:
            with contextlib.suppress(Error), bounded_by(Deadline(_FAILURE_TIMEOUT_S)):
                note = [failure.code, f"rank {self.rank}: {failure.message[:1000]}"]
                self.client._connection.run_at_once("ArrayAppend", handle=self._failures, value=note)
        for held in *self._channels.values(), *self._held:
            held.release()
        self._channels.clear()
        self.client._connection.flush()


def _missing(error: Error, awaited: list[int]) -> list[int]:
    """The daemon numbers a slot's writers from 0, which are other numbers than the group's."""
    named = re.search(r"missing ranks? (\d+(?:, \d+)*)$", error.message)
    return [awaited[int(number)] for number in named[1].split(", ")] if named else awaited
