"""DLPack's vocabulary, and reading other libraries' tensors through it."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple, Protocol

import numpy as np

from .. import _core

CPU = (1, 0)
CUDA = 2  # A type of device.
_HOST_TYPES = (1, 3, 11)  # Plain memory, and that pinned by CUDA and by ROCm.
READ_ONLY, IS_COPIED = 1, 2  # The flags of a versioned capsule.

# A dtype's code and bits.
_TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bfloat16": (4, 16),
    "bool": (6, 8),
    "float8_e4m3fn": (10, 8),
    "float8_e5m2": (12, 8),
}
_NAMES = {(*code_and_bits, 1): name for name, code_and_bits in _TYPES.items()}


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


def capsule(
    owner: object,
    address: int,
    device: tuple[int, int],
    dtype: str,
    shape: tuple[int, ...],
    max_version: tuple[int, int] | None,
    flags: int,
) -> Any:
    """Offers C-contiguous memory that lasts as long as `owner`."""
    versioned = max_version is not None and max_version[0] >= 1
    code_and_bits = _TYPES[dtype.removeprefix("q")]
    return _core.to_dlpack(owner, address, device, code_and_bits, shape, versioned, flags)


def is_torch(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def _offer(value: Any) -> Any:
    try:
        return value.__dlpack__(max_version=(1, 1))
    except TypeError:  # It predates versions.
        return value.__dlpack__()


def _resolved(tensor: Any) -> Any:
    """DLPack can express neither a torch.Tensor's gradient nor its lazy conjugate or negation."""
    return tensor.detach().resolve_conj().resolve_neg()


def _ask(value: Any) -> Any:
    if is_torch(value):
        return _offer(_resolved(value).cpu())
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] in _HOST_TYPES:
        return _offer(value)
    try:
        return value.__dlpack__(max_version=(1, 1), dl_device=CPU)
    except TypeError:
        raise BufferError("it is on a device, and its __dlpack__ is too old to copy it to the host") from None


class CudaMemory(NamedTuple):
    """Another library's C-contiguous tensor, which lasts as long as `owner`."""

    owner: object
    ordinal: int
    address: int
    dtype: str
    shape: tuple[int, ...]
    size_bytes: int


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    return strides is None or all(n == 1 or strides[i] == math.prod(shape[i + 1 :]) for i, n in enumerate(shape))


def find_on_cuda(value: Any) -> CudaMemory | None:
    """None unless the value is on a CUDA device, in a form that can be copied as it is. `read` explains the rest."""
    try:
        if is_torch(value):
            if not value.is_cuda:
                return None
            # Its own __dlpack__ serves only the current device.
            ordinal, offer = value.device.index, sys.modules["torch"].to_dlpack(_resolved(value).contiguous())
        else:
            device_type, ordinal = value.__dlpack_device__()
            if device_type != CUDA:
                return None
            offer = _offer(value)
        owner, address, device_type, dtype, shape, strides = _core.from_dlpack(offer)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None
    if device_type != CUDA or dtype not in _NAMES or len(shape) > _core.MAX_RANK or not _is_contiguous(shape, strides):
        return None
    return CudaMemory(owner, ordinal, address, _NAMES[dtype], shape, math.prod(shape) * dtype[1] // 8)


class _Memory:
    def __init__(self, owner: object, **interface: object) -> None:
        self._owner = owner
        self.__array_interface__ = {"version": 3, **interface}


def read(value: object) -> tuple[str, np.ndarray[Any, np.dtype[Any]]]:
    """The dtype of an object that has `__dlpack__`, and an array of opaque elements over its memory on the host."""
    owner, address, device_type, dtype, shape, strides = _core.from_dlpack(_ask(value))
    if device_type not in _HOST_TYPES:
        raise BufferError(f"expected memory on the host, got DLPack's device type {device_type}")
    if dtype not in _NAMES:
        raise BufferError("tensord has no dtype for DLPack's code {}, with {} bits and {} lanes".format(*dtype))
    size = dtype[1] // 8
    if 0 in shape:
        return _NAMES[dtype], np.empty(shape, f"V{size}")
    if not address:
        raise BufferError("its DLPack tensor has no data")
    strides_bytes = None if strides is None else tuple(size * stride for stride in strides)
    memory = _Memory(owner, data=(address, True), shape=shape, strides=strides_bytes, typestr=f"|V{size}")
    return _NAMES[dtype], np.asarray(memory)
