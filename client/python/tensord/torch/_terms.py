"""A rank's term on its way into a sum, and the sum on its way back to PyTorch."""

from __future__ import annotations

import types
from typing import Any

import numpy as np
import torch

from .._dtypes import bytes_of
from .._frameworks.export import torch_over
from .._objects import Tensor


def write_share(source: Any, divisor: int, term: Any, base: Any) -> None:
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


def to_keep(total: Tensor) -> Any:
    """A copy-on-write view. One on a GPU would not be protected from writes."""
    return (total if total.device == "cpu" else total.to("cpu")).torch()


def to_read(total: Tensor) -> Any:
    """A view whose pages are mapped already, unlike a copy-on-write one's. A write faults, so no user may get it."""
    view = bytes_of(total._view())
    interface = view.__array_interface__
    # PyTorch has no read-only tensors, and warns of a buffer that says it is.
    disguised = types.SimpleNamespace(
        view=view, __array_interface__=interface | {"data": (interface["data"][0], False)}
    )
    return torch_over(np.asarray(disguised), total.shape, total.dtype)
