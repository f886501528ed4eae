"""NumPy's arithmetic and reductions as the daemon's ops, with NumPy 2's rules for the dtype of a result.

These are procedures for a connection's `finish`, so they serve `aio` too.
"""

import operator
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .. import _core
from .._dtypes import DTYPE_NAMES, dtype_name, storage_of
from .._error import invalid
from .._literals import Literal, to_literal
from .._protocols import (
    REFERENCES,
    Arguments,
    Dynamic,
    External,
    Readable,
    Reference,
    Stepper,
    give_up,
    is_reference,
    unmoved,
)
from .._values import plain_number

Axes: TypeAlias = int | Sequence[int] | None
# An op, the parameter that takes the result so far, and its other arguments.
Step: TypeAlias = tuple[str, str, Arguments]

_INTEGERS = frozenset(name for name in _core.DTYPES if name.startswith(("int", "uint", "bool")))
_UNLIKE_NUMPY = ("string", "quint8", "qint8")
_PYTHON_NUMBERS = (bool, int, float, complex)


def dtype_of(x: Dynamic) -> str:
    """Unlike the property, this does not wait in a pipeline for the result of an operator."""
    dtype: str | None = x._handle._dtype
    if dtype is None:
        kind = x._handle._connection.classes[x._handle._describe()[0]]  # In a pipeline, x may be Unresolved.
        raise invalid(f"expected a tensor, an array or a number, got a {kind.__name__}")
    return dtype


async def _call(connection: Stepper, op: str, arguments: Arguments, dtype: str) -> Readable:
    result: Readable = await connection.step(connection.start(op, **arguments))
    result._dtype = dtype
    return result


async def chain(x: Reference, steps: list[Step], dtype: str) -> Readable:
    """Passes x through one or more ops, the last of which gives this dtype."""
    connection = x._handle._connection
    value: Reference = x if len(steps) == 1 else x._handle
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


def _as_operand(value: object) -> object:
    if is_reference(value) or type(value) in (*_PYTHON_NUMBERS, Literal):
        return value
    literal = to_literal(value)
    if _holds_gradients(value):
        raise invalid("the gradients of tensors in a list would be lost; join them with torch.stack, or detach them")
    return literal


def _result_dtype(op: str, *operands: object) -> str:
    typed = [v for v in operands if type(v) not in _PYTHON_NUMBERS]
    dtype = _promote(*(DTYPE_NAMES[v.dtype] if isinstance(v, Literal) else dtype_of(v) for v in typed))
    for operand in operands:
        dtype = _promote_with_number(dtype, operand)
    return "float64" if op == "RealDiv" and dtype in _INTEGERS else dtype


async def _as_argument(connection: Stepper, value: object, dtype: str) -> object:
    if is_reference(value):
        if dtype_of(value) == dtype:
            return value
        return (await _call(connection, "Cast", {"x": value._handle, "DstT": dtype}, dtype)).move()
    if isinstance(value, Literal):
        assert isinstance(value.content, np.ndarray)
        if value.dtype != _core.DTYPES[dtype]:
            value = Literal(_core.DTYPES[dtype], value.shape, value.content.astype(storage_of(dtype)))
        return value
    return to_literal(value, dtype)


def as_it_is(op: str, operand: Dynamic, dtype: str) -> object:
    """The argument for an operand beside a tensor of `dtype`, if one op in that dtype serves them both; or None."""
    if op == "RealDiv" and dtype in _INTEGERS:
        return None
    if isinstance(operand, REFERENCES):
        return operand if operand._handle._dtype == dtype else None
    return plain_number(operand, dtype)


async def binary(op: str, x: object, y: object, dtype: str | None = None) -> Readable:
    """At least one operand is a tensor, which may be moved."""
    tensor: Dynamic = x if is_reference(x) else y
    connection: Stepper = tensor._handle._connection
    x, y = _as_operand(x), _as_operand(y)
    dtype = dtype or _result_dtype(op, x, y)
    left, right = await _as_argument(connection, x, dtype), await _as_argument(connection, y, dtype)
    result = await _call(connection, op, {"x": left, "y": right}, dtype)
    give_up(None if x is left else x, None if y is right else y, after=result)
    return result


def _check_keeps_dtype(own: str, dtype: str) -> None:
    if not np.can_cast(storage_of(dtype), storage_of(own), "same_kind"):
        raise invalid(f"an operator such as += keeps the dtype {own}, but the result is {dtype}; write x = x + y")


async def augmented(op: str, x: Reference, y: object) -> Readable:
    """`x += y` and its like, which keep the dtype of x."""
    y = _as_operand(y)
    own, dtype = dtype_of(x), _result_dtype(op, x, y)
    if dtype == own:
        return await binary(op, x, y, dtype)
    _check_keeps_dtype(own, dtype)
    result = await astype((await binary(op, x._handle, unmoved(y), dtype)).move(), own)
    give_up(x, y, after=result)
    return result


async def negative(x: Reference) -> Readable:
    dtype = dtype_of(x)
    if dtype.startswith(("uint", "bool")):  # Neg refuses unsigned integers, which NumPy wraps.
        return await binary("Sub", False, x)
    return await chain(x, [("Neg", "x", {})], dtype)


async def absolute(x: Reference) -> Readable:
    dtype = dtype_of(x)
    return await chain(
        x, [("Identity", "input", {}) if dtype.startswith(("uint", "bool")) else ("Abs", "x", {})], dtype
    )


async def sqrt(x: Reference, dtype: str | None = None) -> Readable:
    source = dtype_of(x)
    dtype = dtype or (_promote(source, "float16") if source in _INTEGERS else source)
    return await chain(x, [*_casting(source, dtype), ("Sqrt", "x", {})], dtype)


async def power(x: Reference, exponent: object, keeps_dtype: bool = False) -> Readable:
    if type(exponent) not in (int, float) or exponent not in (2, 0.5):
        raise invalid(f"the exponent of a tensor must be the Python number 2 or 0.5, got {exponent!r:.60}")
    # Versions of NumPy disagree on what the square of a bool is, so that is left for the daemon to refuse.
    dtype = dtype_of(x) if type(exponent) is int else _promote_with_number(dtype_of(x), exponent)
    if keeps_dtype:
        _check_keeps_dtype(dtype_of(x), dtype)
    if exponent == 0.5:
        return await sqrt(x, dtype)
    base = await _as_argument(x._handle._connection, x, dtype)
    result = await binary("Mul", base, unmoved(base))
    give_up(None if x is base else x, after=result)
    return result


def _refuse_out(out: None) -> None:
    if out is not None:
        raise invalid("out: tensors are immutable, so expected None")


async def clip(x: Reference, least: object, most: object, out: None) -> Readable:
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
    raised = await binary("Maximum", x._handle, unmoved(least), dtype)
    result = await binary("Minimum", raised.move(), most, dtype)
    give_up(x, least, after=result)
    return result


async def astype(x: Reference, dtype: object) -> Readable:
    name = dtype_name(dtype)
    if dtype_of(x).startswith("complex") and name == "bool":
        raise invalid(f"{dtype_of(x)} cannot become bool as in NumPy, because Cast looks only at the real part")
    return await chain(x, [("Cast", "x", {"DstT": name})], name)


def integers(name: str, value: External) -> list[int]:
    """One integer or several."""
    try:
        return [operator.index(item) for item in (value if np.iterable(value) else [value])]
    except TypeError:
        raise invalid(f"{name}: expected integers, got {value!r:.60}") from None


def _reduced_dtype(op: str, source: str) -> str:
    if source not in _INTEGERS or op in ("Max", "Min"):
        return source
    return "float64" if op == "Mean" else "uint64" if source.startswith("uint") else "int64"


async def reduce(op: str, x: Reference, axis: Axes, dtype: object, out: None, keepdims: bool) -> Readable:
    _refuse_out(out)
    source = dtype_of(x)
    target = _reduced_dtype(op, source) if dtype is None else dtype_name(dtype)
    if op == "Mean" and target in _INTEGERS:
        raise invalid(f"dtype: expected a floating-point or complex one for a mean, got {target}")
    if op in ("Sum", "Mean") and target in ("quint8", "qint8"):
        raise invalid(f"dtype: expected a wider one than {target}, which cannot hold a {op.lower()}")
    axes = list(range(len(x._handle.shape))) if axis is None else integers("axis", axis)
    # For these reductions of no elements, the daemon has an answer where NumPy has an error or a NaN.
    if op in ("Max", "Min") or (op == "Mean" and target.startswith("complex")):
        shape = x._handle.shape
        if any(-len(shape) <= i < len(shape) and shape[i] == 0 for i in axes):
            raise invalid(f"there is no {op.lower()} of no elements: the shape is {shape}, and the axes are {axes}")
    step: Step = (op, "input", {"axis": axes, "keep_dims": keepdims})
    return await chain(x, [*_casting(source, target), step], target)
