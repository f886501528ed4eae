"""NumPy's arithmetic and reductions as the daemon's ops, with NumPy 2's rules for the dtype of a result.

These are procedures for a connection's `finish`, so they serve `aio` too.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _core, _writes
from .._deadlines import NO_DEADLINE
from .._dtypes import DTYPE_NAMES, dtype_name, storage_of
from .._error import invalid
from .._literals import Literal, to_literal

Axes: TypeAlias = int | Sequence[int] | None
# An op, the parameter that takes the result so far, and its other arguments.
Step: TypeAlias = tuple[str, str, dict[str, object]]

_INTEGERS = frozenset(name for name in _core.DTYPES if name.startswith(("int", "uint", "bool")))
_UNLIKE_NUMPY = ("string", "quint8", "qint8")
_PYTHON_NUMBERS = (bool, int, float, complex)


def handle_of(x: Any) -> Any:
    return x._handle if isinstance(x, _core.Moved) else x


def dtype_of(x: Any) -> str:
    """Unlike the property, this does not wait in a pipeline for the result of an operator."""
    handle = handle_of(x)
    dtype: str | None = getattr(handle, "_expected_dtype", None) or getattr(handle, "dtype", None)
    if dtype is None:
        raise invalid(f"expected a tensor, an array or a number, got a {type(handle).__name__}")
    return str(dtype)


def is_reference(x: object) -> bool:
    return isinstance(x, (_core.Handle, _core.Moved))


async def _call(connection: Any, op: str, arguments: dict[str, object], dtype: str) -> Any:
    result = (await connection.step(op, arguments)).accepted
    result._expected_dtype = dtype
    return result


def give_up(*operands: object, after: Any = None) -> None:
    """Ends moved operands that no op has taken. They stay if `after` has failed, so a pipeline waits for that."""
    for operand in operands:
        if isinstance(operand, _core.Moved):
            if after is not None:
                after._describe()
            operand._handle.release()


async def chain(x: Any, steps: list[Step], dtype: str) -> Any:
    """Passes x through one or more ops, the last of which gives this dtype."""
    connection = handle_of(x)._connection
    value = x if len(steps) == 1 else handle_of(x)
    for op, parameter, arguments in steps:
        result = await _call(connection, op, {parameter: value, **arguments}, dtype)
        value = result.move()
    if len(steps) > 1:
        give_up(x, after=result)
    return result


def _casting(source: str, target: str) -> list[Step]:
    return [] if source == target else [("Cast", "x", {"DstT": target})]


def _promote(*dtypes: str) -> str:
    if len(set(dtypes)) == 1:
        return dtypes[0]
    if not any(dtype in _UNLIKE_NUMPY for dtype in dtypes):
        try:
            return dtype_name(np.result_type(*map(storage_of, dtypes)))
        except TypeError:
            pass
    raise invalid(f"{' and '.join(dtypes)} have no common dtype; convert one with astype")


def _promote_with_number(dtype: str, number: object) -> str:
    """A Python number takes the dtype of the other operand, unless it is of a wider kind."""
    if type(number) is complex:
        return _promote(dtype, "complex128" if dtype in _INTEGERS else "complex64")
    if type(number) is float and dtype in _INTEGERS:
        return "float64"
    return "int64" if type(number) is int and dtype == "bool" else dtype


def _holds_gradients(value: object) -> bool:
    if isinstance(value, (list, tuple)):
        return not set(map(type, value)).issubset(_PYTHON_NUMBERS) and any(map(_holds_gradients, value))
    return getattr(value, "requires_grad", False) is True


def _as_operand(value: Any) -> Any:
    if is_reference(value) or type(value) in (*_PYTHON_NUMBERS, Literal):
        return value
    literal = to_literal(value)
    if _holds_gradients(value):
        raise invalid("the gradients of tensors in a list would be lost; join them with torch.stack, or detach them")
    return literal


def _result_dtype(op: str, *operands: Any) -> str:
    typed = [v for v in operands if type(v) not in _PYTHON_NUMBERS]
    dtype = _promote(*(DTYPE_NAMES[v.dtype] if isinstance(v, Literal) else dtype_of(v) for v in typed))
    for operand in operands:
        dtype = _promote_with_number(dtype, operand)
    return "float64" if op == "RealDiv" and dtype in _INTEGERS else dtype


async def _as_argument(connection: Any, value: Any, dtype: str) -> Any:
    if is_reference(value):
        if dtype_of(value) == dtype:
            return value
        return (await _call(connection, "Cast", {"x": handle_of(value), "DstT": dtype}, dtype)).move()
    if isinstance(value, Literal):
        assert isinstance(value.content, np.ndarray)
        if value.dtype != _core.DTYPES[dtype]:
            value = Literal(_core.DTYPES[dtype], value.shape, value.content.astype(storage_of(dtype)))
    return await _writes.stage(connection, value, dtype, NO_DEADLINE)


async def binary(op: str, x: Any, y: Any, dtype: str | None = None) -> Any:
    """At least one operand is a tensor, which may be moved."""
    connection = handle_of(x if is_reference(x) else y)._connection
    x, y = _as_operand(x), _as_operand(y)
    dtype = dtype or _result_dtype(op, x, y)
    left, right = await _as_argument(connection, x, dtype), await _as_argument(connection, y, dtype)
    result = await _call(connection, op, {"x": left, "y": right}, dtype)
    give_up(None if x is left else x, None if y is right else y, after=result)
    return result


def _check_keeps_dtype(own: str, dtype: str) -> None:
    if not np.can_cast(storage_of(dtype), storage_of(own), "same_kind"):
        raise invalid(f"an operator such as += keeps the dtype {own}, but the result is {dtype}; write x = x + y")


async def augmented(op: str, x: Any, y: Any) -> Any:
    """`x += y` and its like, which keep the dtype of x."""
    y = _as_operand(y)
    own, dtype = dtype_of(x), _result_dtype(op, x, y)
    if dtype == own:
        return await binary(op, x, y, dtype)
    _check_keeps_dtype(own, dtype)
    result = await astype((await binary(op, handle_of(x), handle_of(y), dtype)).move(), own)
    give_up(x, y, after=result)
    return result


async def negative(x: Any) -> Any:
    dtype = dtype_of(x)
    # Subtracting from a negative zero gives every zero the right sign.
    zero = complex(-0.0, -0.0) if dtype.startswith("complex") else False if dtype in _INTEGERS else -0.0
    return await binary("Sub", zero, x)


async def absolute(x: Any) -> Any:
    dtype = dtype_of(x)
    if dtype.startswith(("uint", "bool")):
        return await chain(x, [("Identity", "input", {})], dtype)
    return await binary("Maximum", (await negative(handle_of(x))).move(), x)


async def sqrt(x: Any, dtype: str | None = None) -> Any:
    source = dtype_of(x)
    dtype = dtype or (_promote(source, "float16") if source in _INTEGERS else source)
    return await chain(x, [*_casting(source, dtype), ("Sqrt", "x", {})], dtype)


async def power(x: Any, exponent: object, keeps_dtype: bool = False) -> Any:
    if type(exponent) not in (int, float) or exponent not in (2, 0.5):
        raise invalid(f"the exponent of a tensor must be the Python number 2 or 0.5, got {exponent!r:.60}")
    # Versions of NumPy disagree on what the square of a bool is, so that is left for the daemon to refuse.
    dtype = dtype_of(x) if type(exponent) is int else _promote_with_number(dtype_of(x), exponent)
    if keeps_dtype:
        _check_keeps_dtype(dtype_of(x), dtype)
    if exponent == 0.5:
        return await sqrt(x, dtype)
    base = await _as_argument(handle_of(x)._connection, x, dtype)
    result = await binary("Mul", base, handle_of(base))
    give_up(None if x is base else x, after=result)
    return result


def _refuse_out(out: None) -> None:
    if out is not None:
        raise invalid("out: tensors are immutable, so expected None")


async def clip(x: Any, least: Any, most: Any, out: None) -> Any:
    _refuse_out(out)
    if dtype_of(x).startswith(("int", "uint")):
        # A Python integer that no element can pass is no bound, so the dtype need not hold it.
        limits = np.iinfo(dtype_of(x))
        least = None if type(least) is int and least < limits.min else least
        most = None if type(most) is int and most > limits.max else most
    bounds = [(op, bound) for op, bound in (("Maximum", least), ("Minimum", most)) if bound is not None]
    if not bounds:
        return await chain(x, [("Identity", "input", {})], dtype_of(x))
    if len(bounds) == 1:
        return await binary(bounds[0][0], x, bounds[0][1])
    least, most = _as_operand(least), _as_operand(most)
    dtype = _result_dtype("Maximum", x, least, most)
    raised = await binary("Maximum", handle_of(x), handle_of(least), dtype)
    result = await binary("Minimum", raised.move(), most, dtype)
    give_up(x, least, after=result)
    return result


def _check_cast(source: str, target: str) -> None:
    if target == "bool" and source.startswith("complex"):
        raise invalid(f"{source} cannot become bool as in NumPy, because Cast looks only at the real part")


async def astype(x: Any, dtype: object) -> Any:
    name = dtype_name(dtype)
    _check_cast(dtype_of(x), name)
    return await chain(x, [("Cast", "x", {"DstT": name})], name)


def integers(name: str, value: Any) -> list[int]:
    """One integer or several."""
    try:
        return [operator.index(item) for item in (value if np.iterable(value) else [value])]
    except TypeError:
        raise invalid(f"{name}: expected integers, got {value!r:.60}") from None


def _reduced_dtype(op: str, source: str) -> str:
    if source not in _INTEGERS or op in ("Max", "Min"):
        return source
    return "float64" if op == "Mean" else "uint64" if source.startswith("uint") else "int64"


async def reduce(op: str, x: Any, axis: Axes, dtype: object, out: None, keepdims: bool) -> Any:
    _refuse_out(out)
    source = dtype_of(x)
    target = _reduced_dtype(op, source) if dtype is None else dtype_name(dtype)
    if op == "Mean" and target in _INTEGERS:
        raise invalid(f"dtype: expected a floating-point or complex one for a mean, got {target}")
    if op in ("Sum", "Mean") and target in ("quint8", "qint8"):
        raise invalid(f"dtype: expected a wider one than {target}, which cannot hold a {op.lower()}")
    axes = list(range(handle_of(x).ndim)) if axis is None else integers("axis", axis)
    # For these the daemon has an answer where NumPy has an error or a NaN.
    if op in ("Max", "Min") or (op == "Mean" and target.startswith("complex")):
        shape = handle_of(x).shape
        if any(-len(shape) <= i < len(shape) and shape[i] == 0 for i in axes):
            raise invalid(f"there is no {op.lower()} of no elements: the shape is {shape}, and the axes are {axes}")
    step: Step = (op, "input", {"axis": axes, "keep_dims": keepdims})
    return await chain(x, [*_casting(source, target), step], target)
