"""Giving tensors to other libraries through DLPack, and reading theirs."""

import math
import sys
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from .. import _core
from .._dtypes import bytes_of
from .._protocols import Array, External, Readable, Stepper
from . import is_torch

_Pair = tuple[int, int]

_CPU = (1, 0)
_CUDA = 2  # A type of device.
_HOST_TYPES = (1, 3, 11)  # Plain memory, and that pinned by CUDA and by ROCm.
_READ_ONLY, _IS_COPIED = 1, 2  # The flags of a versioned capsule.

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


# ---- To other libraries, which may write to what they are given ----


def capsule(
    owner: object, address: int, device: _Pair, dtype: str, shape: tuple[int, ...], version: _Pair | None, flags: int
) -> object:
    """Offers C-contiguous memory that lasts as long as `owner`. `version` is the consumer's latest."""
    is_versioned = version is not None and version[0] >= 1
    return _core.to_dlpack(owner, address, device, _TYPES[dtype.removeprefix("q")], shape, is_versioned, flags)


def own_bytes(tensor: Readable, copy: bool) -> Array:
    """The tensor's bytes on the host, where writing to them reaches nobody else."""
    return bytes_of(tensor._view()).copy() if copy else bytes_of(tensor._private_view())


def is_on_cuda(tensor: Readable) -> bool:
    return tensor.device.startswith("gpu:")


def device_of(tensor: Readable) -> _Pair:
    return (_CUDA, _core.cuda_ordinal(tensor)) if is_on_cuda(tensor) else _CPU


def _cuda_capsule(tensor: Readable, device: _Pair, max_version: _Pair | None, copy: bool) -> object:
    """The tensor is complete, so the consumer's stream has nothing to wait for."""
    view = _core.cuda_view(tensor, copy)
    flags = _IS_COPIED if copy else _READ_ONLY
    return capsule(view, view.address(), device, tensor.dtype, tensor.shape, max_version, flags)


def export(
    tensor: Readable, stream: object, max_version: _Pair | None, dl_device: _Pair | None, copy: bool | None
) -> object:
    if tensor.dtype == "string":
        raise BufferError("DLPack has no strings")
    if dl_device is None or tuple(dl_device) != _CPU:
        device = device_of(tensor)
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"a tensor on {tensor.device} cannot be given to DLPack's device {dl_device}")
        if device != _CPU:
            return _cuda_capsule(tensor, device, max_version, bool(copy))
    if stream not in (None, -1):
        raise BufferError(f"expected no stream for memory on the host, got {stream!r}")
    if copy is False and tensor.device != "cpu":
        raise BufferError(f"a tensor on {tensor.device} reaches the host only by a copy")
    memory = own_bytes(tensor, bool(copy))
    address = memory.__array_interface__["data"][0]
    flags = _IS_COPIED if copy or tensor.device != "cpu" else 0
    return capsule(memory, address, _CPU, tensor.dtype, tensor.shape, max_version, flags)


# ---- From other libraries ----


def _offer(value: External) -> object:
    try:
        return value.__dlpack__(max_version=(1, 1))
    except TypeError:  # The producer predates DLPack's versions.
        return value.__dlpack__()


def _resolved(tensor: External) -> External:
    """DLPack can express neither a torch.Tensor's gradient nor its lazy conjugate or negation."""
    return tensor.detach().resolve_conj().resolve_neg()


def _ask(value: External) -> object:
    if is_torch(value):
        return _offer(_resolved(value).cpu())
    if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] in _HOST_TYPES:
        return _offer(value)
    try:
        return value.__dlpack__(max_version=(1, 1), dl_device=_CPU)
    except TypeError:
        raise BufferError("it is on a device, and its __dlpack__ is too old to copy it to the host") from None


def _is_contiguous(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> bool:
    return strides is None or all(n == 1 or strides[i] == math.prod(shape[i + 1 :]) for i, n in enumerate(shape))


def cuda_upload(connection: Stepper, value: External, device: object) -> Callable[[], _core.Handle] | None:
    """For another library's CUDA tensor that can be copied as it is: a blocking function that puts it, on any thread.

    Finding the memory stays on the caller's thread, whose current stream may still be writing the tensor. Any other
    value gives None, and a plain Put then takes it or says what is wrong.
    """
    if isinstance(value, _core.Handle) or not hasattr(value, "__dlpack_device__"):
        return None
    if not (device is None or (isinstance(device, str) and device.isprintable())):
        return None
    try:
        if is_torch(value):
            if not value.is_cuda:
                return None
            # PyTorch's own __dlpack__ serves only the current device.
            ordinal, offer = value.device.index, sys.modules["torch"].to_dlpack(_resolved(value).contiguous())
        else:
            device_type, ordinal = value.__dlpack_device__()
            if device_type != _CUDA:
                return None
            offer = _offer(value)
        owner, address, device_type, dtype, shape, strides = _core.from_dlpack(offer)
    except (TypeError, ValueError, BufferError, RuntimeError):
        return None
    if device_type != _CUDA or dtype not in _NAMES or len(shape) > _core.MAX_RANK or not _is_contiguous(shape, strides):
        return None
    number, size_bytes = _core.DTYPES[_NAMES[dtype]], math.prod(shape) * dtype[1] // 8

    def upload(_owner: object = owner) -> _core.Handle:  # The memory lasts as long as its owner.
        kind: type[_core.Handle] = connection.classes[1]
        return _core.cuda_put(connection, kind, ordinal, address, number, shape, size_bytes, device)

    return upload


def read(value: object) -> tuple[str, Array]:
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
    layout = {"version": 3, "data": (address, True), "shape": shape, "strides": strides_bytes, "typestr": f"|V{size}"}
    return _NAMES[dtype], np.asarray(SimpleNamespace(owner=owner, __array_interface__=layout))
