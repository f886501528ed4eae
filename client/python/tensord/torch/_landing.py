"""Where the large blocks of a loader's batches lie in the process that iterates.

A copy-on-write view costs next to nothing to read, but each page that is written costs a fault and a fresh page: five
times as much as copying the block into memory that is already mapped. A loop that writes to one batch will write to the
next, so from then on that block is copied, into memory that earlier batches have finished with.
"""

from __future__ import annotations

import collections
import mmap
import weakref

import numpy as np
import torch

from .._frameworks import torch_over
from .._objects import Tensor

_MOST_WATCHED = 64  # Batches that come early wait for their turn, so a write may be seen many batches later.
_MOST_SPARES = 2


class Landing:
    """Blocks are known by their index, which in like batches means the same tensor."""

    def __init__(self) -> None:
        self._watched: collections.deque[tuple[int, torch.Tensor, int]] = collections.deque(maxlen=_MOST_WATCHED)
        self._spares: dict[int, collections.deque[mmap.mmap]] = {}  # For each block that has been written.

    def watch(self, index: int, tensor: torch.Tensor) -> None:
        """Notes a tensor over a block, without keeping its memory. The witness shares only its count of writes."""
        if index not in self._spares and tensor.is_cpu:
            witness = tensor.detach()
            witness.data = tensor.new_empty(0)
            self._watched.append((index, witness, witness._version))

    def look_for_writes(self) -> None:
        for index, witness, version in list(self._watched):
            if witness._version != version and index not in self._spares:
                self._spares[index] = collections.deque(maxlen=_MOST_SPARES)

    def load(self, index: int, block: Tensor) -> torch.Tensor:
        spares = self._spares.get(index)
        if spares is None or block.device != "cpu" or block.size == 0:
            return block.torch()
        source = block.numpy().reshape(-1).view(np.uint8)
        memory = _take(spares, source.size)
        copy = np.frombuffer(memory, np.uint8, source.size)
        np.copyto(copy, source)
        weakref.finalize(copy, spares.append, memory)
        return torch_over(copy, block.shape, block.dtype)


def _take(spares: collections.deque[mmap.mmap], size_bytes: int) -> mmap.mmap:
    while spares:
        memory = spares.pop()
        if size_bytes <= len(memory) <= 2 * size_bytes:
            return memory
    return mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)
