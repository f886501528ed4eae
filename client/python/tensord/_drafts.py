"""Shared memory that is filled in place, and then becomes a tensor."""

import math
import mmap
import os
import traceback
import weakref
from typing import NoReturn, Self

import numpy as np

from . import _core, _writes
from ._deadlines import room_within
from ._dtypes import DType, bytes_of, dtype_name, over, public_dtype, storage_of
from ._error import Error, invalid
from ._frameworks import pytorch
from ._literals import Literal
from ._objects import Tensor
from ._protocols import Array, Dynamic, External, NumpyDType, Runner, TorchTensor


class BaseDraft:
    """The parts of a Draft that are not awaited in `aio`."""

    def __init__(
        self, connection: Runner[Dynamic], memory: _core.Draft | None, shape: tuple[int, ...], dtype: str
    ) -> None:
        self._connection, self._memory, self._shape, self._dtype = connection, memory, shape, dtype
        self._pid = os.getpid()
        # Every alias refers to this array. So if the array goes when the draft drops it, there is no alias.
        self._root: Array | None = np.empty(0, np.uint8) if memory is None else bytes_of(memory)
        # This tensor replaces the memory and the array during a commit, so that a failed commit keeps the values.
        self._sealed: _core.Handle | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.abort()

    def __repr__(self) -> str:
        ended = " (committed or aborted)" if self._has_ended() else ""
        return f"<{type(self).__module__}.Draft {self._dtype} {self._shape}{ended}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a draft belongs to one process; commit it, and pickle the tensor")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return public_dtype(self._dtype)

    @property
    def array(self) -> Array:
        """The memory, as a writable NumPy array."""
        return over(self._bytes(), self._shape, self._dtype)

    def torch(self) -> TorchTensor:
        """The memory, as a torch.Tensor."""
        return pytorch.torch_over(self._bytes(), self._shape, self._dtype)

    def abort(self) -> None:
        """Gives the memory back, as soon as its last alias goes. Garbage collection does the same."""
        self._root = self._memory = self._sealed = None

    def _has_ended(self) -> bool:
        return self._root is None and self._sealed is None

    def _check(self) -> None:
        if self._has_ended():
            raise Error("FAILED_PRECONDITION", "the draft has been committed or aborted")
        if self._pid != os.getpid():
            raise Error("FAILED_PRECONDITION", "the draft is committed by the process that forked this one")

    def _bytes(self) -> Array:
        if self._root is None:
            self._check()
            assert self._sealed is not None
            sealed = bytes_of(self._sealed._private_view())
            root = np.frombuffer(mmap.mmap(-1, sealed.size), np.uint8)  # A fork shares this copy too.
            root[:] = sealed
            self._root, self._sealed = root, None
        return self._root

    def _literal(self, content: Array | _core.Draft) -> Literal:
        return Literal(_core.DTYPES[self._dtype], self._shape, content)

    async def _seal_unless_aliased(self, memory: _core.Draft, room_ms: int) -> None:
        root = weakref.ref(self._bytes())
        self._root = None
        self._root = root()
        if self._root is None:
            self._memory = None
            arguments: dict[str, object] = {"value": self._literal(memory), "device": "cpu"}
            operation = _writes.start_write(self._connection, "Put", arguments, room_ms)
            self._sealed = operation.keep_result()
            await self._connection.step(operation)

    async def _commit(self, name: object, device: object, timeout: float | None) -> _core.Handle:
        room_ms = room_within(timeout)
        self._check()
        if self._memory is not None and not self._memory.is_shared():
            await self._seal_unless_aliased(self._memory, room_ms)
        if (sealed := self._sealed) is not None and name is None and device is None and self._connection.prefers_host():
            self._sealed = None
            return sealed
        # An alias or a forked child could change the tensor, which is then made of a copy.
        value = self._literal(self._bytes()) if self._sealed is None else self._sealed
        try:
            tensor = await _writes.place(self._connection, value, name, device, room_ms)
        except BaseException as error:
            del value
            traceback.clear_frames(error.__traceback__)  # The frames' variables would count as aliases.
            raise
        self.abort()
        return tensor


class Draft(BaseDraft):
    """Uninitialised memory from `Client.empty`. The end of a `with` block aborts it, unless it has been committed."""

    __module__ = "tensord"

    def commit(self, *, name: str | None = None, device: str | None = None, timeout: float | None = None) -> Tensor:
        """Makes a tensor, and publishes it if there is a `name`. A `timeout` in seconds waits for room.

        This copies only if an array, a slice or a torch.Tensor of the draft still exists, or a forked child has it.
        """
        return self._connection.finish(self._commit(name, device, timeout))


def _sizes(shape: External, element: NumpyDType) -> tuple[int, ...]:
    if type(shape) is tuple and all(type(size) is int and size > 0 for size in shape) and math.prod(shape) < 2**56:
        return shape
    try:
        return np.broadcast_to(np.empty((), element), shape).shape
    except (TypeError, ValueError, OverflowError) as error:
        raise invalid(f"shape: expected sizes of 0 or more, got {shape!r:.60}: {error}") from None


async def empty(
    connection: Runner[Dynamic], kind: type[BaseDraft], shape: object, dtype: object, timeout: float | None
) -> BaseDraft:
    name, room_ms = dtype_name(dtype), room_within(timeout)
    if name == "string":
        raise invalid("a draft's elements have one size, so expected another dtype than string")
    element = storage_of(name)
    sizes = _sizes(shape, element)
    if len(sizes) > _core.MAX_RANK:
        raise invalid(f"shape: expected a rank of at most {_core.MAX_RANK}, got {len(sizes)}")
    size_bytes = math.prod(sizes) * element.itemsize
    memory = await connection.step(connection.start_draft(size_bytes, room_ms)) if size_bytes else None
    return kind(connection, memory, sizes, name)
