"""Tensors among the operands of PyTorch, JAX and NumPy.

A result that depends on a torch or JAX operand is that framework's, because the daemon would drop its gradient.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .._error import invalid
from .._numpy.arithmetic import give_up, handle_of, is_reference
from . import export

_OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}


def framework_of(*operands: object) -> str | None:
    """The module for the first torch or JAX operand: "torch" or "jax.numpy"."""
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    for operand in operands if torch or jax else ():
        if isinstance(operand, getattr(torch, "Tensor", ())):
            return "torch"
        if isinstance(operand, getattr(jax, "Array", ())):
            return "jax.numpy"
    return None


def _replace(value: Any, convert: Callable[[Any], object]) -> Any:
    """The same arguments, with each of our tensors converted."""
    if is_reference(value):
        return convert(value)
    if type(value) in (list, tuple):
        return type(value)(_replace(item, convert) for item in value)
    if type(value) is dict:
        return {key: _replace(item, convert) for key, item in value.items()}
    return value


def to_jax(tensor: Any) -> Any:
    return sys.modules["jax"].numpy.asarray(handle_of(tensor)._numpy())


def _call_torch(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    views = []

    def convert(tensor: Any) -> object:
        with sys.modules["torch"].inference_mode(False):  # Its tensors do not count their writes.
            views.append(export.to_torch(handle_of(tensor), False))
        return views[-1]

    result = function(*_replace(args, convert), **_replace(keywords, convert))
    if any(view._version for view in views):  # Only the private view has changed, and the write would be lost.
        raise invalid(
            f"tensors are immutable, so {function.__name__} cannot write to one; write to its torch() instead"
        )
    return result


def call(framework: str, function: Callable[..., Any], args: Any, keywords: Any = None) -> Any:
    """Calls a function with the framework's tensors in place of ours, and then gives up those that were moved."""
    result = _call_torch(function, args, keywords or {}) if framework == "torch" else function(*_replace(args, to_jax))
    _replace((args, keywords), give_up)
    return result


def counterpart(framework: str, name: str) -> Any:
    """The framework's function for one of NumPy's. The operators take more kinds of operand than the functions do."""
    return _OPERATORS.get(name) or getattr(sys.modules[framework], name)


def clip(x: Any, least: Any, most: Any) -> Any:
    """A bound at a time, since PyTorch takes no number beside a tensor."""
    x = x if least is None else x.clip(min=least)
    return x if most is None else x.clip(max=most)


def call_numpy(function: Callable[..., Any], types: Any, args: Any, keywords: Any) -> Any:
    """What NumPy would do for a tensor without `__array_function__`, except that it finds the tensor's dtype."""
    if function in (np.result_type, np.can_cast):
        return function(*_replace(args, lambda tensor: np.dtype(handle_of(tensor).dtype.type)), **keywords)
    if any(not (issubclass(kind, np.ndarray) or kind.__module__.startswith("tensord")) for kind in types):
        return function(*_replace(args, np.asarray), **_replace(keywords, np.asarray))
    return np.empty(0).__array_function__(function, (), args, keywords)
