"""Collectives on torch.distributed, which end within a call's timeout and fail as tensord does."""

from __future__ import annotations

import datetime
import re
from collections.abc import Sequence

import torch
import torch.distributed as dist

from .._deadlines import Deadline
from .._error import Error
from .._protocols import External

_LONGEST_MS = 1000 * 86400 * 365  # Gloo has no way to wait for ever.
# Gloo has two threads, and each all-reduce often waits for its peer. So a large tensor goes as two halves.
_HALVED_BYTES = 2 << 20


def _left(deadline: Deadline) -> datetime.timedelta:
    left_ms = deadline.left_ms()
    return datetime.timedelta(milliseconds=_LONGEST_MS if left_ms < 0 else min(max(left_ms, 1), _LONGEST_MS))


def _failure(problem: str, deadline: Deadline) -> Error:
    # Gloo starts with the place in its source, and ends with advice.
    problem = re.sub(r"^\[.*?\] |\. This is typically.*", "", problem, flags=re.DOTALL)
    if deadline.left_ms() == 0 or "timed out" in problem.lower():
        return Error("DEADLINE_EXCEEDED", f"timed out waiting for the rest of the group: {problem}")
    return Error("UNAVAILABLE", f"lost the rest of the group: {problem}")


class Link:
    """Carries tensors on the host. For NCCL they pass through the GPU that was current when the link was made."""

    def __init__(self, backend: External, device: torch.device | None) -> None:
        self._backend, self._device = backend, device
        self.rank: int = backend.rank()
        self.size: int = backend.size()

    @classmethod
    def over(cls, process_group: dist.ProcessGroup) -> Link:
        is_on_host = "cpu:" in dist.get_backend_config(process_group)
        return cls(process_group, None if is_on_host else torch.device("cuda", torch.cuda.current_device()))

    def among(self, ranks: list[int], token: int, deadline: Deadline) -> Link:
        """A link with connections of its own, for which only those ranks call.

        `dist.new_group` would need every process of the job, and its connections would outlast a failure.
        """
        store = dist.PrefixStore(f"tensord/{token:016x}", self._backend.get_group_store())
        try:
            if self._device is None:
                return Link(dist.ProcessGroupGloo(store, ranks.index(self.rank), len(ranks), _left(deadline)), None)
            return Link(dist.ProcessGroupNCCL(store, ranks.index(self.rank), len(ranks)), self._device)
        except RuntimeError as error:
            raise _failure(str(error), deadline) from None

    def add_up(self, tensor: torch.Tensor, deadline: Deadline) -> None:
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        is_halved = self._device is None and real.nbytes >= _HALVED_BYTES
        self._run("allreduce", dist.AllreduceOptions(), real.view(-1).chunk(2 if is_halved else 1), deadline)

    def broadcast(self, tensor: torch.Tensor, source: int, deadline: Deadline) -> None:
        options = dist.BroadcastOptions()
        options.rootRank = source
        self._run("broadcast", options, [tensor], deadline)

    def exchange(self, number: int, deadline: Deadline) -> list[int]:
        """Everyone's number."""
        numbers = torch.zeros(self.size, dtype=torch.int64, device="cpu")
        numbers[self.rank] = number
        self.add_up(numbers, deadline)
        return list(numbers.tolist())

    def close(self) -> None:
        """Closes the connections of a link from `among`, which fails its peers at once."""
        if self._device is not None:
            self._backend.abort()
        self._backend = None

    def _run(self, collective: str, options: External, pieces: Sequence[torch.Tensor], deadline: Deadline) -> None:
        """No variable keeps the backend or its work, since a traceback would keep the connections open."""
        if pieces[0].numel() == 0:
            return
        options.timeout = _left(deadline)
        begun = []
        try:
            if self._device is None:
                begun = [getattr(self._backend, collective)([piece], options) for piece in pieces]
                while begun:
                    begun.pop(0).wait()
            else:
                (tensor,) = pieces
                staged = tensor.to(self._device)
                getattr(self._backend, collective)([staged], options).wait(options.timeout)
                tensor.copy_(staged)
        except RuntimeError as error:
            raise _failure(str(error), deadline) from None
        finally:
            begun.clear()
