"""Tensors for PyTorch and other consumers of DLPack, which may write to what they are given."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._dtypes import Array, bytes_of
from .._error import Error, invalid
from . import dlpack

if TYPE_CHECKING:
    from .._objects import BaseTensor

_MOST_COPIED_BYTES = 1 << 20  # libtensord maps no CUDA tensor of up to this size.


def _own_bytes(tensor: BaseTensor[Any], copy: bool) -> Array:
    """The tensor's bytes on the host, where writing to them reaches nobody else."""
    return bytes_of(tensor._view()).copy() if copy else bytes_of(tensor._private_view())


def _is_on_cuda(tensor: BaseTensor[Any]) -> bool:
    return tensor.device.startswith("gpu:")


def dlpack_device(tensor: BaseTensor[Any]) -> tuple[int, int]:
    return (dlpack.CUDA, _core.cuda_ordinal(tensor)) if _is_on_cuda(tensor) else dlpack.CPU


def _cuda_capsule(
    tensor: BaseTensor[Any], device: tuple[int, int], max_version: tuple[int, int] | None, copy: bool
) -> Any:
    """The tensor is complete, so the consumer's stream has nothing to wait for."""
    view = _core.cuda_view(tensor, copy)
    flags = dlpack.IS_COPIED if copy else dlpack.READ_ONLY
    return dlpack.capsule(view, view.address(), device, tensor.dtype, tensor.shape, max_version, flags)


def to_dlpack(
    tensor: BaseTensor[Any],
    *,
    stream: Any,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    if tensor.dtype == "string":
        raise BufferError("DLPack has no strings")
    if dl_device is None or tuple(dl_device) != dlpack.CPU:
        device = dlpack_device(tensor)
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(f"a tensor on {tensor.device} cannot be given to DLPack's device {dl_device}")
        if device != dlpack.CPU:
            return _cuda_capsule(tensor, device, max_version, bool(copy))
    if stream not in (None, -1):
        raise BufferError(f"expected no stream for memory on the host, got {stream!r}")
    if copy is False and tensor.device != "cpu":
        raise BufferError(f"a tensor on {tensor.device} reaches the host only by a copy")
    memory = _own_bytes(tensor, bool(copy))
    address = memory.__array_interface__["data"][0]
    flags = dlpack.IS_COPIED if copy or tensor.device != "cpu" else 0
    return dlpack.capsule(memory, address, dlpack.CPU, tensor.dtype, tensor.shape, max_version, flags)


def cuda_upload(connection: Any, value: object, device: object) -> Callable[[], Any] | None:
    """For another library's CUDA tensor: a blocking function that puts it, on any thread.

    This part stays on the caller's thread, whose current stream may still be writing the tensor.
    """
    if isinstance(value, _core.Handle) or not hasattr(value, "__dlpack_device__"):
        return None
    if not (device is None or (isinstance(device, str) and device.isprintable())):
        return None  # The usual way says what is wrong with it.
    if (found := dlpack.find_on_cuda(value)) is None:
        return None
    kind, dtype = connection.classes[1], _core.DTYPES[found.dtype]
    return lambda: _core.cuda_put(
        connection, kind, found.ordinal, found.address, dtype, found.shape, found.size_bytes, device
    )


def _torch_with(dtype: str) -> tuple[Any, Any]:
    """The module, and its name for the dtype."""
    torch = importlib.import_module("torch")
    element = getattr(torch, dtype.removeprefix("q"), None)
    if element is None:
        raise invalid(f"PyTorch {torch.__version__} has no {dtype} tensors")
    return torch, element


def torch_over(memory: Array, shape: tuple[int, ...], dtype: str) -> Any:
    """A torch.Tensor that keeps `memory` alive."""
    torch, element = _torch_with(dtype)
    if memory.size == 0:
        return torch.empty(shape, dtype=element, device="cpu")
    return torch.frombuffer(memory, dtype=element).reshape(shape)


def _torch_on_cuda(tensor: BaseTensor[Any], copy: bool) -> Any:
    torch, element = _torch_with(tensor.dtype)
    if not (torch.version.cuda and torch.cuda.is_available()):
        message = f'PyTorch {torch.__version__} cannot use CUDA here; to("cpu") copies a tensor off {tensor.device}'
        raise Error("FAILED_PRECONDITION", message)
    device, size_bytes = dlpack_device(tensor), math.prod(tensor.shape) * element.itemsize
    # Copies come from PyTorch's allocator, which frees them without waiting for the device.
    if size_bytes <= _MOST_COPIED_BYTES:
        return torch_over(_own_bytes(tensor, False), tensor.shape, tensor.dtype).to(f"cuda:{device[1]}")
    torch.cuda.init()  # Not every version of from_dlpack does this.
    view = _core.cuda_view(tensor, False)
    # As bytes, in the old kind of capsule, because every version takes those.
    memory = torch.from_dlpack(dlpack.capsule(view, view.address(), device, "uint8", (size_bytes,), None, 0))
    return (memory.clone() if copy else memory).view(element).reshape(tensor.shape)


def to_torch(tensor: BaseTensor[Any], copy: bool) -> Any:
    if _is_on_cuda(tensor):
        return _torch_on_cuda(tensor, copy)
    return torch_over(_own_bytes(tensor, copy), tensor.shape, tensor.dtype)
