"""The operators and methods that a tensor shares with a NumPy array. A moved tensor has them too."""

from __future__ import annotations

import abc
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NoReturn

import numpy as np

from .. import _core
from .._error import invalid
from .._frameworks import mixing
from .._protocols import Arguments, Dynamic, External, Procedure, R, Readable, Runner, TensorLike, give_up, is_reference
from . import arithmetic, indexing
from .arithmetic import Axes

_Binary = Callable[..., Procedure[Readable]]

_BINARY_OPS = {
    "add": "AddV2",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "RealDiv",
    "maximum": "Maximum",
    "minimum": "Minimum",
}
_BINARY_UFUNCS = {getattr(np, name) for name in _BINARY_OPS}
_UNARY_UFUNCS: dict[np.ufunc, str] = {np.negative: "__neg__", np.absolute: "__abs__", np.sqrt: "sqrt"}


def _one_or_many(name: str, values: tuple[object, ...]) -> list[int]:
    """From `f(2, 3)` or `f((2, 3))`."""
    return arithmetic.integers(name, values[0] if len(values) == 1 else values)


def is_comparable(value: object) -> bool:
    """Whether `==` goes by elements, rather than by identity."""
    return isinstance(value, (Operand, numbers.Number, Sequence)) or hasattr(value, "__array__")


def _encoded(item: object) -> object:
    return item.encode() if isinstance(item, str) else item


def _compare(compare: Callable[[External, External], object], x: External, y: External) -> Dynamic:
    if framework := mixing.framework_of(y):
        return mixing.call(framework, compare, (x, y))
    left, right = (v._handle._numpy() if is_reference(v) else v for v in (x, y))
    if left.dtype == object:  # Strings are bytes, and text is compared as `put` would store it.
        right = np.vectorize(_encoded, otypes=[object])(np.asarray(right, object))
    result = compare(left, right)
    give_up(x, y)
    return result


class Operand(Generic[R]):
    """Its operators give R: a Tensor, or in `aio` something to await for one."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def _handle(self) -> Readable: ...

    def _finish(self, procedure: Procedure[object]) -> R:
        runner: Runner[R] = self._handle._connection
        return runner.finish(procedure)

    def _rearrange(self, op: str, parameter: str, **arguments: object) -> R:
        return self._finish(arithmetic.chain(self, [(op, parameter, arguments)], arithmetic.dtype_of(self)))

    def _in_framework(self, framework: str, function: Callable[..., object], *operands: object) -> R:
        async def call() -> object:  # Autograd's modes and JAX's traces belong to the caller's thread.
            return mixing.call(framework, function, operands)

        return self._finish(call())

    def _binary(self, name: str, x: object, y: object, procedure: _Binary = arithmetic.binary) -> R:
        op, tensor, other = _BINARY_OPS[name], self._handle, y if x is self else x
        dtype = tensor._dtype
        if (argument := arithmetic.as_it_is(op, other, dtype)) is not None:
            runner: Runner[R] = tensor._connection
            return runner.run_binary(op, x, argument, dtype) if x is self else runner.run_binary(op, argument, y, dtype)
        if framework := mixing.framework_of(other):
            return self._in_framework(framework, mixing.counterpart(framework, name), x, y)
        return self._finish(procedure(op, x, y))

    def _power(self, exponent: object, keeps_dtype: bool) -> R:
        if framework := mixing.framework_of(exponent):
            return self._in_framework(framework, operator.pow, self, exponent)
        return self._finish(arithmetic.power(self, exponent, keeps_dtype))

    def __add__(self, other: TensorLike) -> R:
        return self._binary("add", self, other)

    def __radd__(self, other: TensorLike) -> R:
        return self._binary("add", other, self)

    def __sub__(self, other: TensorLike) -> R:
        return self._binary("subtract", self, other)

    def __rsub__(self, other: TensorLike) -> R:
        return self._binary("subtract", other, self)

    def __mul__(self, other: TensorLike) -> R:
        return self._binary("multiply", self, other)

    def __rmul__(self, other: TensorLike) -> R:
        return self._binary("multiply", other, self)

    def __truediv__(self, other: TensorLike) -> R:
        return self._binary("divide", self, other)

    def __rtruediv__(self, other: TensorLike) -> R:
        return self._binary("divide", other, self)

    def __pow__(self, exponent: float) -> R:
        return self._power(exponent, keeps_dtype=False)

    def __iadd__(self, other: TensorLike) -> R:
        return self._binary("add", self, other, arithmetic.augmented)

    def __isub__(self, other: TensorLike) -> R:
        return self._binary("subtract", self, other, arithmetic.augmented)

    def __imul__(self, other: TensorLike) -> R:
        return self._binary("multiply", self, other, arithmetic.augmented)

    def __itruediv__(self, other: TensorLike) -> R:
        return self._binary("divide", self, other, arithmetic.augmented)

    def __ipow__(self, exponent: float) -> R:
        return self._power(exponent, keeps_dtype=True)

    def __pos__(self) -> R:
        return self._rearrange("Identity", "input")

    def __neg__(self) -> R:
        return self._finish(arithmetic.negative(self))

    def __abs__(self) -> R:
        return self._finish(arithmetic.absolute(self))

    # The daemon has no comparisons, so these fetch the tensor and give NumPy's result.

    def __eq__(self, other: object) -> Dynamic:
        return _compare(operator.eq, self, other) if is_comparable(other) else NotImplemented

    def __ne__(self, other: object) -> Dynamic:
        return _compare(operator.ne, self, other) if is_comparable(other) else NotImplemented

    def __lt__(self, other: TensorLike) -> Dynamic:
        return _compare(operator.lt, self, other)

    def __le__(self, other: TensorLike) -> Dynamic:
        return _compare(operator.le, self, other)

    def __gt__(self, other: TensorLike) -> Dynamic:
        return _compare(operator.gt, self, other)

    def __ge__(self, other: TensorLike) -> Dynamic:
        return _compare(operator.ge, self, other)

    __hash__ = object.__hash__

    def __getitem__(self, key: object) -> R:
        return self._finish(indexing.index(self, key))

    def __iter__(self) -> Iterator[R]:
        # Otherwise Python would count up through __getitem__, for ever if that only returns things to await.
        raise TypeError("a moved tensor cannot be iterated over, and one of tensord.aio needs `async for`")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: External, **keywords: External) -> Dynamic:
        """The daemon does what it has ops for, and NumPy the rest."""
        if method == "__call__" and not keywords and ufunc in _BINARY_UFUNCS:
            return self._binary(ufunc.__name__, *inputs)
        if method == "__call__" and not keywords and ufunc in _UNARY_UFUNCS:
            return getattr(self, _UNARY_UFUNCS[ufunc])()
        written = inputs[:1] if method == "at" else keywords.get("out", ())
        if any(map(is_reference, written)):
            raise invalid(f"tensors are immutable, so numpy.{ufunc.__name__} cannot write to one")

        def fetch(value: object) -> object:
            return np.asarray(value._handle) if is_reference(value) else value

        result = getattr(ufunc, method)(*map(fetch, inputs), **{name: fetch(v) for name, v in keywords.items()})
        give_up(*inputs)
        return result

    @classmethod
    def __torch_function__(
        cls, function: External, types: object, args: Sequence[object] = (), kwargs: Arguments | None = None
    ) -> Dynamic:
        """Lets PyTorch take a tensor wherever it takes its own, so that `p -= x` changes `p`."""
        return mixing.call("torch", function, args, kwargs)

    def __jax_array__(self) -> External:
        return mixing.to_jax(self)

    def sqrt(self) -> R:
        return self._finish(arithmetic.sqrt(self))

    def maximum(self, other: TensorLike) -> R:
        """The greater of each pair of elements, or NaN if either is."""
        return self._binary("maximum", self, other)

    def minimum(self, other: TensorLike) -> R:
        """The lesser of each pair of elements, or NaN if either is."""
        return self._binary("minimum", self, other)

    def astype(self, dtype: object) -> R:
        """A float that an integer dtype cannot hold becomes the nearest that it can, and NaN becomes 0."""
        return self._finish(arithmetic.astype(self, dtype))

    # np.sum(x) and its like call these, and pass an `out`.

    def clip(self, min: TensorLike | None = None, max: TensorLike | None = None, out: None = None) -> R:
        if out is None and (framework := mixing.framework_of(min, max)):
            return self._in_framework(framework, mixing.clip, self, min, max)
        return self._finish(arithmetic.clip(self, min, max, out))

    def sum(self, axis: Axes = None, dtype: object = None, out: None = None, keepdims: bool = False) -> R:
        return self._finish(arithmetic.reduce("Sum", self, axis, dtype, out, keepdims))

    def mean(self, axis: Axes = None, dtype: object = None, out: None = None, keepdims: bool = False) -> R:
        return self._finish(arithmetic.reduce("Mean", self, axis, dtype, out, keepdims))

    def max(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> R:
        return self._finish(arithmetic.reduce("Max", self, axis, None, out, keepdims))

    def min(self, axis: Axes = None, out: None = None, keepdims: bool = False) -> R:
        return self._finish(arithmetic.reduce("Min", self, axis, None, out, keepdims))

    def reshape(self, *shape: int | Sequence[int]) -> R:
        sizes = _one_or_many("shape", shape)
        if -1 in sizes and 0 in sizes:  # The op would choose a size.
            raise invalid(f"shape: beside a 0, -1 could stand for any size; got {tuple(sizes)}")
        return self._rearrange("Reshape", "tensor", shape=sizes)

    def ravel(self) -> R:
        return self.reshape(-1)

    flatten = ravel

    def squeeze(self, axis: Axes = None) -> R:
        shape = self._handle.shape
        ones = [i for i, size in enumerate(shape) if size == 1]
        axes = ones if axis is None else [i + len(shape) if i < 0 else i for i in arithmetic.integers("axis", axis)]
        if len(set(axes) & set(ones)) < len(axes):
            raise invalid(f"axis: expected different axes of size 1 in the shape {shape}, got {axis}")
        return self.reshape([size for i, size in enumerate(shape) if i not in axes])

    def transpose(self, *axes: int | Sequence[int] | None) -> R:
        if not axes or axes[0] is None:
            axes = (range(len(self._handle.shape))[::-1],)
        return self._rearrange("Transpose", "x", perm=_one_or_many("axes", axes))

    @property
    def T(self) -> R:
        return self.transpose()

    def broadcast_to(self, *shape: int | Sequence[int]) -> R:
        return self._rearrange("BroadcastTo", "input", shape=_one_or_many("shape", shape))


class MovedTensor(_core.Moved, Operand[R]):
    """What a tensor's `move` gives."""

    __slots__ = ()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        # Otherwise NumPy would take this for a scalar, and Python for true.
        raise TypeError("a moved tensor is an input for an op or an operator; to read a tensor, leave out move()")

    __bool__ = __array__
