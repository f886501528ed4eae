"""NumPy's indexing as the daemon's ops: a StridedSlice, and for arrays of indices a GatherV2."""

import math
import operator
from types import EllipsisType
from typing import TypeAlias

import numpy as np

from .._error import Error
from .._protocols import Array, Readable, Reference, Stepper, give_up, is_reference
from .._values import to_array
from .arithmetic import Step, chain, dtype_of

_Index: TypeAlias = EllipsisType | slice | int | Array | None  # An array has integers or bools.

_ALL = slice(None)


class BadIndexError(Error, IndexError):
    """Also an IndexError, as NumPy's is."""


def _refuse(message: str) -> Error:
    return BadIndexError("INVALID_ARGUMENT", message)


async def _read_item(connection: Stepper, item: object) -> _Index:
    if item is None or item is Ellipsis or type(item) is int or type(item) is slice:
        return item
    try:
        array = await connection.work(item._handle._numpy) if is_reference(item) else to_array(item, None)[0]
    except (TypeError, ValueError) as error:
        raise _refuse(f"cannot index with {item!r:.60}: {error}") from None
    if array.size == 0 and isinstance(item, (list, tuple, range)):
        return array.astype(np.int64)
    if array.dtype.kind in "iu":
        return array if array.ndim else operator.index(array)
    if array.dtype.kind == "b" and array.ndim:
        return array
    raise _refuse(f"expected integers, slices, None, ... or arrays of integers or bools as indices, got {item!r:.60}")


def _axes_taken(item: _Index) -> int:
    if isinstance(item, np.ndarray) and item.dtype.kind == "b":
        return item.ndim
    return 0 if item is None or item is Ellipsis else 1


def _expand(items: list[_Index], shape: tuple[int, ...]) -> list[_Index]:
    """One item for each axis, and the Nones. A mask becomes arrays of integers."""
    n_ellipses = sum(item is Ellipsis for item in items)
    n_left = len(shape) - sum(map(_axes_taken, items))
    if n_ellipses > 1:
        raise _refuse("an index can have only one ellipsis")
    if n_left < 0:
        raise _refuse(f"{len(shape) - n_left} indices are too many for the shape {shape}")
    expanded: list[_Index] = []
    for item in items if n_ellipses else [*items, ...]:
        if item is Ellipsis:
            expanded += [_ALL] * n_left
        elif isinstance(item, np.ndarray) and item.dtype.kind == "b":
            axis = sum(earlier is not None for earlier in expanded)
            if item.shape != shape[axis : axis + item.ndim]:
                raise _refuse(f"a mask of shape {item.shape} does not fit the shape {shape} from axis {axis}")
            expanded += item.nonzero()
        else:
            expanded.append(item)
    return expanded


def _check_bounds(least: int, most: int, axis: int, size: int) -> None:
    if least < -size or most >= size:
        raise _refuse(f"index {least if least < -size else most} is out of bounds for axis {axis}, of size {size}")


def _range_of(item: slice, size: int) -> range:
    try:
        return range(size)[item]
    except (TypeError, ValueError) as error:
        raise _refuse(f"cannot index with {item!r:.60}: {error}") from None


def _slicing(items: list[_Index], shape: tuple[int, ...]) -> tuple[Step, list[int]]:
    """The step for ints, slices and Nones, and the shape that it gives."""
    rows, sizes, new_axes, shrunk = [], [], 0, 0
    axes = enumerate(shape)
    for position, item in enumerate(items):
        if item is None:
            new_axes |= 1 << position
            rows.append((0, 0, 1))
            sizes.append(1)
            continue
        axis, size = next(axes)
        if type(item) is int:
            _check_bounds(item, item, axis, size)
            shrunk |= 1 << position
            rows.append((item, 0, 1))
            continue
        assert isinstance(item, slice)
        taken = _range_of(item, size)
        sizes.append(len(taken))
        if len(taken) > 1:
            # A negative end counts from the other side.
            rows.append((taken.start, taken.stop if taken.stop >= 0 else -size - 1, taken.step))
        else:
            rows.append((taken.start, taken.start + 1, 1) if taken else (0, 0, 1))
    vectors = {name: [row[i] for row in rows] for i, name in enumerate(("begin", "end", "strides"))}
    return ("StridedSlice", "input", {**vectors, "new_axis_mask": new_axes, "shrink_axis_mask": shrunk}), sizes


def _flatten_picks(picks: dict[int, int | Array], shape: tuple[int, ...]) -> Array:
    """From the indices for some axes to those for the same axes taken as one."""
    try:
        flat: Array = np.zeros(np.broadcast_shapes(*map(np.shape, picks.values())), np.int64)
    except ValueError:
        raise _refuse(f"indices of shapes {[np.shape(p) for p in picks.values()]} do not broadcast together") from None
    for axis, pick in picks.items():
        if isinstance(pick, int):
            _check_bounds(pick, pick, axis, shape[axis])
        elif flat.size:
            _check_bounds(int(pick.min()), int(pick.max()), axis, shape[axis])
        if flat.size:
            flat *= shape[axis]
            flat += np.asarray(pick, np.int64) % shape[axis]
    return flat


def _gathering(items: list[_Index], shape: tuple[int, ...], together: bool) -> list[Step]:
    """Beside an array, an int counts as one. One shape replaces their axes: in place if `together`, else in front."""
    picks = {i: item for i, item in enumerate(items) if isinstance(item, (int, np.ndarray))}
    positions, indexed = list(picks), [i for i, item in enumerate(items) if item is not None]
    flat = _flatten_picks({indexed.index(i): pick for i, pick in picks.items()}, shape)
    rest = [_ALL if i in positions else item for i, item in enumerate(items)]
    slicing, sizes = _slicing(rest, shape)
    steps = [] if all(item == _ALL for item in rest) else [slicing]
    axis = positions[0] if together else 0
    if not together:
        perm = positions + [i for i in range(len(items)) if i not in positions]
        steps.append(("Transpose", "x", {"perm": perm}))
        sizes = [sizes[i] for i in perm]
    if len(positions) > 1:
        sizes[axis : axis + len(positions)] = [math.prod(sizes[axis : axis + len(positions)])]
        steps.append(("Reshape", "tensor", {"shape": sizes}))
    return [*steps, ("GatherV2", "params", {"indices": flat, "axis": axis})]


async def index(x: Reference, key: object) -> Readable:
    connection, shape = x._handle._connection, x._handle.shape
    given = key if isinstance(key, tuple) else (key,)
    items = [await _read_item(connection, item) for item in given]
    if any(isinstance(item, np.ndarray) for item in items):
        positions = [i for i, item in enumerate(items) if isinstance(item, (int, np.ndarray))]
        together = positions[-1] - positions[0] < len(positions)
        steps = _gathering(_expand(items, shape), shape, together)
    else:
        steps = [_slicing(_expand(items, shape), shape)[0]]
    result = await chain(x, steps, dtype_of(x))
    give_up(*given, after=result)
    return result
