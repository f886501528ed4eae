"""Tensors for PyTorch, which may write to what it is given."""

import importlib
import math
from types import ModuleType

from .. import _core
from .._error import Error, invalid
from .._protocols import Array, External, Readable, TorchTensor
from . import dlpack

_MOST_COPIED_BYTES = 1 << 20  # libtensord maps no CUDA tensor of up to this size.


def _torch_with(dtype: str) -> tuple[ModuleType, External]:
    """The module, and its name for the dtype."""
    torch = importlib.import_module("torch")
    element = getattr(torch, dtype.removeprefix("q"), None)
    if element is None:
        raise invalid(f"PyTorch {torch.__version__} has no {dtype} tensors")
    return torch, element


def torch_over(memory: Array, shape: tuple[int, ...], dtype: str) -> TorchTensor:
    """A torch.Tensor that keeps `memory` alive."""
    torch, element = _torch_with(dtype)
    if memory.size == 0:
        return torch.empty(shape, dtype=element, device="cpu")
    return torch.frombuffer(memory, dtype=element).reshape(shape)


def _torch_on_cuda(tensor: Readable, copy: bool) -> TorchTensor:
    torch, element = _torch_with(tensor.dtype)
    if not (torch.version.cuda and torch.cuda.is_available()):
        message = f'PyTorch {torch.__version__} cannot use CUDA here; to("cpu") copies a tensor off {tensor.device}'
        raise Error("FAILED_PRECONDITION", message)
    device, size_bytes = dlpack.device_of(tensor), math.prod(tensor.shape) * element.itemsize
    # Copies come from PyTorch's allocator, which frees them without waiting for the device.
    if size_bytes <= _MOST_COPIED_BYTES:
        return torch_over(dlpack.own_bytes(tensor, False), tensor.shape, tensor.dtype).to(f"cuda:{device[1]}")
    torch.cuda.init()  # Not every version of from_dlpack does this.
    view = _core.cuda_view(tensor, False)
    # Every version of PyTorch takes bytes in an unversioned capsule.
    memory = torch.from_dlpack(dlpack.capsule(view, view.address(), device, "uint8", (size_bytes,), None, 0))
    return (memory.clone() if copy else memory).view(element).reshape(tensor.shape)


def to_torch(tensor: Readable, copy: bool) -> TorchTensor:
    if dlpack.is_on_cuda(tensor):
        return _torch_on_cuda(tensor, copy)
    return torch_over(dlpack.own_bytes(tensor, copy), tensor.shape, tensor.dtype)
