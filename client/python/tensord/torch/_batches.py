"""Taking a batch apart in a loader's worker, and putting it together again in the process that iterates.

A batch is pickled as PyTorch would, so it may be any object, but the memory of its tensors is left out. That becomes
blocks: the large ones in the daemon, and the small ones in the pickle's own message.
"""

import collections
import io
import mmap
import pickle
import weakref
from collections.abc import Mapping
from multiprocessing.reduction import ForkingPickler
from typing import NamedTuple, NoReturn

import numpy as np
import torch
from torch.utils.data._utils.collate import collate_tensor_fn

from .._client import Client
from .._drafts import Draft
from .._frameworks.pytorch import torch_over
from .._objects import Tensor
from .._pickles import dumps, loads
from .._protocols import Dynamic

# Up to here a pipe is quicker than a mapping. And labels that are kept for a whole epoch hold nothing in the daemon.
_MOST_PIPED_BYTES = 64 << 10
_ALIGNMENT = 64
_PICKLING = ("__reduce_ex__", "__getstate__", "__setstate__", "__torch_dispatch__")
_MOST_WATCHED = 64  # Batches that come early wait for their turn, so a write may be seen many batches later.
_MOST_FREE_BUFFERS = 2


class _Leaf(NamedTuple):
    """How to make one of a batch's objects from a block."""

    block: int
    dtype: torch.dtype | None = None  # None for the block as it is: a tensor that the worker had in the daemon.
    offset: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


class Outline(NamedTuple):
    """A batch without its large blocks."""

    pickled: bytes
    leaves: list[_Leaf]
    blocks: list[bytearray | None]  # None for one in the daemon, whose key there is its index.


def _leaf(index: int) -> NoReturn:
    raise AssertionError("_Unpickler puts its own function in this one's place")


def _as_subclass(tensor: torch.Tensor, kind: type, attributes: dict[str, object]) -> torch.Tensor:
    tensor = tensor.as_subclass(kind)
    vars(tensor).update(attributes)
    return tensor


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is no more than a shape and strides over memory on the host."""
    return (
        tensor.is_cpu
        and tensor.layout == torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.requires_grad)
        and all(getattr(type(tensor), name) is getattr(torch.Tensor, name) for name in _PICKLING)
    )


def _bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    """The range of bytes that a tensor reaches in its storage."""
    first = tensor.storage_offset()
    last = first + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return first * tensor.itemsize, (last + 1) * tensor.itemsize


class _Pickler(ForkingPickler):
    """Sets tensors aside. What PyTorch pickles in its own way, such as a sparse tensor, comes down to storages."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.leaves: list[torch.Tensor | Tensor] = []

    def reducer_override(self, value: object) -> Dynamic:
        if isinstance(value, torch.UntypedStorage) and value.device.type == "cpu":
            return torch.Tensor.untyped_storage, (_bytes_of(value),)
        if isinstance(value, torch.Tensor) and _is_plain(value):
            if type(value) is not torch.Tensor:
                return _as_subclass, (value.as_subclass(torch.Tensor), type(value), vars(value))
            value = value.resolve_conj().resolve_neg()
        elif not isinstance(value, Tensor):
            return NotImplemented
        self.leaves.append(value)
        return _leaf, (len(self.leaves) - 1,)


class _Unpickler(pickle.Unpickler):
    def __init__(self, pickled: bytes, leaves: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(pickled))
        self._leaves = leaves

    def find_class(self, module: str, name: str) -> Dynamic:
        found = super().find_class(module, name)
        return self._leaves.__getitem__ if found is _leaf else found


class Packer:
    """Serves one batch: `stack` while it is collated, then `outline`, and once the batch has gone, `commit`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._stacked: dict[int, Draft] = {}  # By address.
        self._blocks: list[bytearray | Draft | Tensor] = []

    def stack(
        self, samples: list[torch.Tensor] | tuple[torch.Tensor, ...], *, collate_fn_map: object = None
    ) -> torch.Tensor:
        """Takes the place of default_collate's function for tensors, which would stack them in /dev/shm."""
        first = samples[0]
        if first.is_nested or first.layout != torch.strided:
            return collate_tensor_fn(samples)  # This raises PyTorch's own error.
        if not first.is_cpu or first.is_quantized:
            return torch.stack(samples)
        shape, size_bytes = (len(samples), *first.shape), len(samples) * first.nbytes
        if size_bytes <= _MOST_PIPED_BYTES:
            return torch.stack(samples, out=torch.empty(shape, dtype=first.dtype, device="cpu"))
        draft = self._client.empty(size_bytes, "uint8")
        out = draft.torch().view(first.dtype).view(shape)
        self._stacked[out.data_ptr()] = draft
        return torch.stack(samples, out=out)

    def outline(self, batch: object) -> Outline:
        file = io.BytesIO()
        pickler = _Pickler(file)
        pickler.dump(batch)
        leaves: dict[int, _Leaf] = {}
        aliases: dict[object, dict[int, torch.Tensor]] = {}
        for i, value in enumerate(pickler.leaves):
            if isinstance(value, Tensor):
                leaves[i] = _Leaf(self._add(value))
            elif value.numel() == 0:
                leaves[i] = self._compact(value)
            else:
                storage = value.untyped_storage()
                aliases.setdefault((storage.data_ptr(), storage.nbytes()), {})[i] = value
        for tensors in aliases.values():
            leaves.update(zip(tensors, self._place(list(tensors.values())), strict=True))
        piped = [block if isinstance(block, bytearray) else None for block in self._blocks]
        return Outline(file.getvalue(), [leaves[i] for i in range(len(leaves))], piped)

    def commit(self) -> dict[str, Tensor]:
        """The large blocks. A draft that the worker's own code still refers to is copied, as in any commit."""
        self._stacked.clear()
        return {
            str(i): self._own(block) if isinstance(block, Tensor) else block.commit(device="cpu")
            for i, block in enumerate(self._blocks)
            if not isinstance(block, bytearray)
        }

    def _own(self, tensor: Tensor) -> Tensor:
        """A collate_fn may have used another connection. An unpickled tensor goes with any."""
        own: Tensor = tensor if tensor._connection is self._client._connection else loads(dumps(tensor))
        return own

    def _add(self, block: bytearray | Draft | Tensor) -> int:
        self._blocks.append(block)
        return len(self._blocks) - 1

    def _compact(self, tensor: torch.Tensor) -> _Leaf:
        """Copies a tensor's elements into a new block."""
        size_bytes = tensor.nbytes
        block = bytearray(size_bytes) if size_bytes <= _MOST_PIPED_BYTES else self._client.empty(size_bytes, "uint8")
        if size_bytes == 0:
            return _Leaf(self._add(block), tensor.dtype, 0, tuple(tensor.shape), tensor.stride())
        memory = torch.frombuffer(block, dtype=torch.uint8) if isinstance(block, bytearray) else block.torch()
        copy = memory.view(tensor.dtype).view(tensor.shape).copy_(tensor)
        return _Leaf(self._add(block), copy.dtype, 0, tuple(copy.shape), copy.stride())

    def _place(self, tensors: list[torch.Tensor]) -> list[_Leaf]:
        """Views of one storage share a block, so that they keep their strides and still alias each other."""
        storage = tensors[0].untyped_storage()
        if draft := self._stacked.pop(storage.data_ptr(), None):
            block, begin = self._add(draft), 0
        else:
            begins, ends = zip(*map(_extent, tensors), strict=True)
            begin, end = min(begins) // _ALIGNMENT * _ALIGNMENT, max(ends)
            # Scattered rows of a whole dataset must not bring all that lies between them.
            if end - begin > max(2 * sum(tensor.nbytes for tensor in tensors), _MOST_PIPED_BYTES):
                return [self._compact(tensor) for tensor in tensors]
            block = self._compact(_bytes_of(storage)[begin:end]).block
        return [
            _Leaf(block, each.dtype, each.storage_offset() - begin // each.itemsize, tuple(each.shape), each.stride())
            for each in tensors
        ]


class BatchBuffers:
    """Memory for the large blocks of a loader's batches, in the process that iterates. A block is known by its index.

    A copy-on-write view costs next to nothing to read, but each page that is written costs a fault and a fresh page:
    five times as much as copying the block into memory that is already mapped. A loop that writes to one batch will
    write to the next, so from then on that block is copied, into memory that earlier batches have finished with.
    """

    def __init__(self) -> None:
        self._watched: collections.deque[tuple[int, torch.Tensor, int]] = collections.deque(maxlen=_MOST_WATCHED)
        self._free_lists: dict[int, collections.deque[mmap.mmap]] = {}  # For each block that has been written.

    def watch(self, index: int, tensor: torch.Tensor) -> None:
        """Notes a tensor over a block, without keeping its memory. The witness shares only its count of writes."""
        if index not in self._free_lists and tensor.is_cpu:
            witness = tensor.detach()
            witness.data = tensor.new_empty(0)
            self._watched.append((index, witness, witness._version))

    def look_for_writes(self) -> None:
        for index, witness, version in list(self._watched):
            if witness._version != version and index not in self._free_lists:
                self._free_lists[index] = collections.deque(maxlen=_MOST_FREE_BUFFERS)

    def load(self, index: int, block: Tensor) -> torch.Tensor:
        free_list = self._free_lists.get(index)
        if free_list is None or block.device != "cpu" or block.size == 0:
            return block.torch()
        source = block.numpy().reshape(-1).view(np.uint8)
        memory = _take(free_list, source.size)
        copy = np.frombuffer(memory, np.uint8, source.size)
        np.copyto(copy, source)
        weakref.finalize(copy, free_list.append, memory)
        return torch_over(copy, block.shape, block.dtype)


def _take(free_list: collections.deque[mmap.mmap], size_bytes: int) -> mmap.mmap:
    while free_list:
        memory = free_list.pop()
        if size_bytes <= len(memory) <= 2 * size_bytes:
            return memory
    return mmap.mmap(-1, size_bytes, mmap.MAP_PRIVATE)


def assemble(outline: Outline, stored: Mapping[str, Tensor], buffers: BatchBuffers) -> object:
    """The batch, given what `Packer.commit` gave."""

    def load(i: int, block: bytearray | None) -> torch.Tensor:
        if block is None:
            return buffers.load(i, stored[str(i)])
        if not block:
            return torch.empty(0, dtype=torch.uint8, device="cpu")
        return torch.frombuffer(block, dtype=torch.uint8).clone()  # The clone is aligned.

    def make(leaf: _Leaf) -> torch.Tensor:
        block = blocks[leaf.block]
        if leaf.dtype is None:
            tensor = block.detach()
        else:
            tensor = block.new_empty(0, dtype=leaf.dtype)
            tensor.set_(block.untyped_storage(), leaf.offset, leaf.shape, leaf.strides)
        if outline.blocks[leaf.block] is None:
            buffers.watch(leaf.block, tensor)
        return tensor

    buffers.look_for_writes()
    with torch.inference_mode(False):  # Inference tensors do not count their writes.
        blocks = [load(i, block) for i, block in enumerate(outline.blocks)]
        leaves = [make(leaf) for leaf in outline.leaves]
    return _Unpickler(outline.pickled, leaves).load()
