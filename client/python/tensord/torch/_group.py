"""The processes of a job, which sum through their hosts' daemons."""

import concurrent.futures
import contextlib
import functools
import hashlib
import math
import secrets
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Self

import numpy as np
import torch
import torch.distributed as dist

from .._client import Client
from .._deadlines import Deadline
from .._dtypes import bytes_of
from .._error import Error, invalid
from .._frameworks.pytorch import torch_over
from .._objects import Bundle, Tensor
from .._protocols import Dynamic
from . import _broadcast
from ._host import Host, bounded_by, in_words
from ._link import Link
from ._upload import Upload

# Writes a rank's term to the first tensor, plus the second unless that is None.
_Fill = Callable[[torch.Tensor, torch.Tensor | None], None]

# The dtypes that Gloo and NCCL can add as well.
_SUMMED = ("int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64", "complex128")


def _digest(call: str) -> int:
    """A hash that is short enough for those of a host's ranks to add up in an int64."""
    return int.from_bytes(hashlib.blake2b(call.encode(errors="replace"), digest_size=6).digest())


def write_share(source: torch.Tensor, divisor: int, term: torch.Tensor, base: torch.Tensor | None) -> None:
    """Sets `term` to `source / divisor`, plus `base` unless that is None. On the host that takes one pass.

    Dividing before the sum keeps float16 in range.
    """
    if not source.is_cpu:
        term.copy_(source if divisor == 1 else source / divisor)
        if base is not None:
            term.add_(base)
    elif base is not None:
        torch.add(base, source, alpha=1 if divisor == 1 else 1 / divisor, out=term)
    elif divisor == 1:
        term.copy_(source)
    else:
        torch.div(source, divisor, out=term)


def to_keep(total: Tensor) -> torch.Tensor:
    """A copy-on-write view. A view on a GPU would not be protected from writes."""
    return (total if total.device == "cpu" else total.to("cpu")).torch()


def to_read(total: Tensor) -> torch.Tensor:
    """A view whose pages are mapped already, unlike a copy-on-write one's. A write faults, so no user may get it."""
    view = bytes_of(total._view())
    interface = view.__array_interface__
    # PyTorch has no read-only tensors, and warns of a buffer that says it is.
    disguised = SimpleNamespace(view=view, __array_interface__=interface | {"data": (interface["data"][0], False)})
    return torch_over(np.asarray(disguised), total.shape, total.dtype)


class Group:
    """The ranks of a torch.distributed process group, by default all. `client` is connected to this host's daemon.

    Every rank makes the Group, and then the same calls in the same order. A call that fails, or takes more than
    `timeout` seconds, ends the group for all of them.
    """

    __module__ = "tensord.torch"

    def __init__(
        self, client: Client, process_group: dist.ProcessGroup | None = None, *, timeout: float = 1800
    ) -> None:
        if not isinstance(client, Client):
            raise invalid(f"client: expected a tensord.Client, got {type(client).__name__}")
        if not dist.is_initialized():
            raise Error("FAILED_PRECONDITION", "a Group needs torch.distributed.init_process_group first")
        self._process_group = dist.group.WORLD if process_group is None else process_group
        if not isinstance(self._process_group, dist.ProcessGroup):
            raise invalid(f"process_group: expected one that has this process, got {process_group!r:.60}")
        deadline = Deadline(timeout)
        self._client, self._timeout = client, timeout
        self._end: Error | None = None
        self._leaders: Link | None = None  # Only a leader has it, and only if there are several hosts.
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "tensord.torch.Group")
        self._begun: concurrent.futures.Future[None] | None = None
        everyone = Link.over(self._process_group)
        self._size = everyone.size
        token = secrets.randbits(63)  # Ranks often share their seeds.
        with bounded_by(deadline):
            self._host = Host(client, everyone.rank, token)
        with self._call() as deadline:
            tokens = everyone.exchange(token, deadline)
            self._host.meet(tokens)
            self._leader_of = everyone.exchange(self._host.leader, deadline)
            self._all_leaders = sorted(set(self._leader_of))
            if len(self._all_leaders) > 1 and everyone.rank == self._host.leader:
                self._leaders = everyone.among(self._all_leaders, tokens[0], deadline)
                self._agree("a new group", deadline)  # Or a leader that left at once would fail one still connecting.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<tensord.torch.Group of {self.hosts}{', ended' * bool(self._end)}>"

    @property
    def hosts(self) -> list[list[int]]:
        """For each daemon, the ranks that share it."""
        hosts: dict[int, list[int]] = {}
        for rank, leader in enumerate(self._leader_of):
            hosts.setdefault(leader, []).append(rank)
        return list(hosts.values())

    def sum(self, tensor: torch.Tensor) -> torch.Tensor:
        """The sum of every rank's torch.Tensor, on the same device. On the host it is a copy-on-write view."""
        with self._turn() as deadline:
            if not isinstance(tensor, torch.Tensor) or tensor.layout != torch.strided:
                raise invalid(f"expected a dense torch.Tensor, got {getattr(tensor, 'layout', type(tensor).__name__)}")
            fill = functools.partial(write_share, tensor, 1)
            # The sum is in no variable, since a traceback would keep this frame's.
            return to_keep(self._add_up("a sum", tensor.shape, tensor.dtype, fill, deadline)).to(tensor.device)

    def broadcast(self, name: str, src: int = 0) -> Dynamic:
        """Publishes the tensor or bundle that has this name on the host of rank `src` on every other host.

        Every rank returns that Tensor or Bundle. No host publishes it until all have the whole of it.
        """
        with self._turn() as deadline:
            if not (isinstance(src, int) and 0 <= src < self._size):
                raise invalid(f"src: expected a rank from 0 to {self._size - 1}, got {src!r:.60}")
            host, call = self._host, f"a broadcast of {name!r} from rank {src}"
            with self._agreeing(call, deadline):
                pass  # The leader waits for its followers, since one may be publishing the value.
            if host.rank != host.leader:
                return host.take_from_leader(deadline)
            value = self._fetch(name, self._all_leaders.index(self._leader_of[src]), call, deadline)
            host.hand_to_followers(value)
            return value

    def close(self) -> None:
        """Leaves the group. Its results stay valid."""
        self._thread.shutdown()
        self._leave(None)

    # ---- Calls, and their failure ----

    def _leave(self, failure: Error | None) -> None:
        if self._end:
            return
        self._end = failure or Error("FAILED_PRECONDITION", "the group is closed")
        if self._leaders:
            self._leaders.close()
        self._host.leave(failure)

    @contextlib.contextmanager
    def _call(self) -> Iterator[Deadline]:
        """After any failure the ranks may be at different calls, and would add up terms that do not belong together."""
        if self._end:
            raise Error(self._end.code, self._end.message)
        deadline = Deadline(self._timeout)
        try:
            if self._client._connection.is_in_pipeline():
                raise Error("FAILED_PRECONDITION", "a Group's calls wait for other ranks, so cannot be in a pipeline")
            with torch.no_grad(), bounded_by(deadline):
                yield deadline
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)  # The frames' variables hold the daemon's memory.
            is_ours = isinstance(error, Error)
            self._leave(Error(*error.args[:2]) if is_ours else Error("ABORTED", f"a call ended in {error!r}"))
            raise

    def _turn(self) -> contextlib.AbstractContextManager[Deadline]:
        """A call that comes after those in the background."""
        if self._begun:
            self._begun.result()
            self._begun = None
        return self._call()

    def _in_background(self, work: Callable[[Deadline], torch.Tensor]) -> torch.futures.Future[torch.Tensor]:
        """Starts a call on the group's own thread."""
        outcome: torch.futures.Future[torch.Tensor] = torch.futures.Future()

        def run() -> None:
            try:
                with self._call() as deadline:
                    result = work(deadline)
            except Exception as error:
                outcome.set_exception(error)
            else:
                outcome.set_result(result)

        if self._end:
            raise Error(self._end.code, self._end.message)
        self._begun = self._thread.submit(run)
        return outcome.then(lambda ended: ended.wait())  # C++ would take the exception for a result.

    @contextlib.contextmanager
    def _agreeing(self, call: str, deadline: Deadline) -> Iterator[None]:
        """Ends once this host's ranks, and for a leader the other leaders, are known to be making the same call.

        Otherwise unlike terms of one size would be added, and those of two dtypes would wait for each other.
        """
        host = self._host
        calls = host.next_on("calls", "int64", host.ranks, len(host.ranks)) if host.followers else None
        if calls:
            calls.write(_digest(call))
        yield
        if calls and calls.read(deadline).item() != len(host.ranks) * _digest(call):
            raise invalid(f"expected {call} from every rank, got another call among {in_words(host.ranks)}")
        if self._leaders:
            self._agree(call, deadline)

    def _agree(self, call: str, deadline: Deadline) -> None:
        """Checks that the leaders make the same call, since Gloo aborts the process if their sizes differ."""
        assert self._leaders
        digests = self._leaders.exchange(_digest(call), deadline)
        if others := [rank for rank, each in zip(self._all_leaders, digests, strict=True) if each != _digest(call)]:
            raise invalid(f"expected {call} from every rank, got another call from {in_words(others)}")

    # ---- Sums ----

    def _add_up(
        self, what: str, shape: tuple[int, ...], element: torch.dtype, fill: _Fill, deadline: Deadline
    ) -> Tensor:
        """The sum of the ranks' terms. `fill` writes this rank's."""
        host, shape, dtype = self._host, tuple(shape), str(element).removeprefix("torch.")
        if dtype not in _SUMMED:
            raise invalid(f"cannot sum {dtype}; expected one of {', '.join(_SUMMED)}")

        def own_term(base: Tensor | None = None) -> Upload:
            term = Upload(self._client._connection, dtype, shape, math.prod(shape) * element.itemsize)
            fill(term.elements(), None if base is None else to_read(base))
            return term

        call = f"{what} of {dtype} {shape}"
        if len(self._all_leaders) == 1:
            totals = host.next_on("sums", dtype, host.ranks, len(host.ranks))
            with self._agreeing(call, deadline):
                totals.write(own_term().literal)
            return totals.read(deadline)

        totals = host.next_on("totals", dtype, [host.leader], len(host.ranks))
        sums = host.next_on("sums", dtype, host.followers, 1) if host.followers else None
        with self._agreeing(call, deadline):
            if sums and not self._leaders:
                sums.write(own_term().literal)
        if self._leaders:
            # The leader's term is where the rest are added, first its own host's and then the others'.
            total = own_term(sums.read(deadline) if sums else None)
            self._leaders.add_up(total.elements(), deadline)
            totals.write(total.literal)
        return totals.read(deadline)

    # ---- Broadcasts ----

    def _fetch(self, name: str, source: int, call: str, deadline: Deadline) -> Tensor | Bundle:
        if not self._leaders:
            return _broadcast.find(self._client, name)
        if self._leaders.rank == source:
            value = _broadcast.send(self._client, self._leaders, name, deadline)
        else:
            value = _broadcast.receive(self._client, self._leaders, source, deadline)
        self._agree(f"the end of {call}", deadline)
        if self._leaders.rank != source:
            self._client.publish(name, value)
        return value
