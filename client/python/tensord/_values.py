"""External value as a NumPy array with the same elements.

NumPy's own conversion takes a mixed list through float64, and drops masks and nulls. Here each part is converted from
its own dtype, and checked: it may round to a float dtype that the caller names, and any other change is a ValueError.
"""

import cmath
import itertools
import numbers
from collections.abc import Sequence

import numpy as np

from . import _core
from ._dtypes import STORED_AS, name_of, storage_of
from ._frameworks import dlpack, is_torch, tables
from ._protocols import Array, External, NumpyDType

_LISTS = frozenset({list, tuple, range})
_SCALARS = (int, float, complex, str, bytes)
_EXACT_INTEGERS = 2.0**53  # In float64.
_TOO_DEEP = f"expected a rank of at most {_core.MAX_RANK}, got lists that are nested deeper"


def _is_list(value: object) -> bool:
    """Whether NumPy would go through the value item by item, for want of a way to get at its memory."""
    kind = type(value)
    if kind in _LISTS:
        return True
    if not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")) or hasattr(kind, "keys"):
        return False
    if isinstance(value, str) or any(
        hasattr(value, name) for name in ("__array__", "__array_interface__", "__dlpack__")
    ):
        return False
    try:
        memoryview(value).release()  # type: ignore[arg-type]
    except TypeError:
        return True
    return False


def has_dtype(value: object) -> bool:
    """Whether a value brings its own dtype, unlike Python's lists and scalars."""
    return hasattr(value, "dtype") or not (isinstance(value, _SCALARS) or _is_list(value))


# ---- One number to a dtype ----


def _limits(name: str) -> dict[type, tuple[float, float]]:
    if name.startswith("float"):
        most = float(np.finfo(name).max)
        # NumPy takes an int through float64, so a larger one would round twice.
        return {float: (-most, most), int: (-min(most, _EXACT_INTEGERS), min(most, _EXACT_INTEGERS))}
    return {int: (np.iinfo(name).min, np.iinfo(name).max)}


# By a dtype's name and a Python type: the least and the greatest number that needs no check.
_UNCHECKED = {
    (name, kind): limits
    for name in _core.DTYPES
    if name.startswith(("int", "uint")) or name in ("float16", "float32", "float64")
    for kind, limits in _limits(name).items()
}


def plain_number(value: External, dtype: str) -> Array | None:
    """A Python int or float in this dtype, or None if it is no such number or the dtype may be unable to hold it."""
    limits = _UNCHECKED.get((dtype, type(value)))
    return np.array(value, storage_of(dtype)) if limits and limits[0] <= value <= limits[1] else None


# ---- One array to another dtype ----


def _refuse_changes(changed: Array, source: Array, name: str, is_named: bool) -> None:
    if changed.any():
        value = source.flat[int(changed.argmax())]
        if is_named:
            raise ValueError(f"{name} cannot hold the value {value}")
        raise ValueError(f"expected numbers that fit one dtype, but {name} would change {value}; give a dtype")


def _cast_number(number: External, storage: NumpyDType) -> object:
    """A number that NumPy has no dtype for, such as a Fraction, as one that it has; or None if it would change."""
    try:
        if storage.kind in "biu":
            whole = int(number)
            return whole if whole == number and int(storage.type(whole)) == whole else None
        near = complex(number)
        return None if cmath.isinf(near) and near != number else near
    except (OverflowError, ValueError):
        return None


def _cast_objects(source: Array, name: str) -> Array:
    storage = storage_of(name)
    items = [_cast_number(number, storage) for number in source.flat]
    _refuse_changes(np.array([item is None for item in items]), source, name, True)
    array: Array = np.array(items, storage if storage.kind in "biu" else np.complex128).reshape(source.shape)
    return array


def _cast(array: Array, name: str, is_named: bool) -> Array:
    storage = storage_of(name)
    if array.size == 0:
        return np.empty(array.shape, storage)
    given = array
    if array.dtype.kind == "O" and name != "string" and isinstance(array.flat[0], numbers.Number):
        array = _cast_objects(array, name)
    own = name_of(array.dtype)
    if own in (name, STORED_AS.get(name)):
        return array
    if "string" in (own, name):
        raise ValueError(f"cannot convert {own} to {name}")
    source = array.real if array.dtype.kind == "c" and storage.kind != "c" else array
    if source.dtype.kind not in "biufc":  # The types of ml_dtypes do not all convert to each other.
        source = source.astype(np.float32)
    with np.errstate(all="ignore"):
        result = source.astype(storage)
        if storage.kind in "biu" and source.dtype.kind in "biu":
            # A wrapped sign survives the trip back, so the sign has a test of its own.
            changed = (result.astype(source.dtype) != source) | ((result < 0) != (source < 0))
        elif is_named and storage.kind not in "biu":
            changed = (np.isfinite(result) != np.isfinite(source)) | (np.isnan(result) != np.isnan(source))
        else:
            # A long double holds every 64-bit integer and every float.
            wide = np.clongdouble if storage.kind == "c" else np.longdouble
            changed = (result.astype(wide) != source.astype(wide)) & ~(np.isnan(result) & np.isnan(source))
    if array.dtype.kind == "c" and storage.kind != "c":
        changed |= array.imag != 0
    _refuse_changes(np.asarray(changed), given, name, is_named)
    return result


# ---- Lists ----


def _common_dtype(parts: list[Array]) -> str:
    names = {name_of(part.dtype) for part in parts if part.size} or {name_of(parts[0].dtype)}
    if len(names) == 1:
        return names.pop()
    if "string" in names:
        raise ValueError(
            f"expected numbers that fit one dtype, or only str and bytes; got {' and '.join(sorted(names))}"
        )
    return name_of(np.result_type(*map(storage_of, names)))


def _unify(parts: list[Array], dtype: str | None) -> list[Array]:
    name = dtype or _common_dtype(parts)
    return [_cast(part, name, dtype is not None) for part in parts]


def _stack(parts: list[Array], dtype: str | None, axis: int = 0) -> Array:
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ValueError(f"the items have inhomogeneous shapes, such as {' and '.join(map(str, sorted(shapes)[:2]))}")
    parts = _unify(parts, dtype)
    return np.stack([part.astype(object) if part.dtype.kind in "SUT" else part for part in parts], axis)


def _of_one_type(items: list[External], dtype: str | None) -> Array:
    if isinstance(items[0], int):
        for storage in (None, np.uint64) if min(items) >= 0 else (None,):
            try:
                array: Array = np.array(items, storage)
            except OverflowError:
                break
            if array.dtype.kind in "biu":
                return array
    elif isinstance(items[0], (float, complex, np.generic)):
        return np.array(items)
    if dtype is None:
        odd = max(items, key=abs) if isinstance(items[0], int) else items[0]
        raise ValueError(f"expected numbers that fit one dtype, or only str and bytes; got {odd!r:.60}")
    return np.array(items, object)


def _from_numbers(items: list[External], kinds: set[type], dtype: str | None) -> Array:
    if len(kinds) == 1:
        return _of_one_type(items, dtype)
    if kinds <= {bool, int, float}:
        array: Array = np.array(items)
        if array.dtype.kind == "i" or (array.dtype.kind == "f" and not (np.abs(array) >= _EXACT_INTEGERS).any()):
            return array
    places: dict[type, list[int]] = {}
    for i, item in enumerate(items):
        places.setdefault(type(item), []).append(i)
    parts = _unify([_of_one_type([items[i] for i in each], dtype) for each in places.values()], dtype)
    array = np.empty(len(items), parts[0].dtype)
    for each, part in zip(places.values(), parts, strict=True):
        array[each] = part
    return array


def _from_items(items: list[External], kinds: set[type], dtype: str | None, depth: int) -> Array:
    """Gives the items along the first axis."""
    if not items:
        return np.empty(0)
    texts = {kind for kind in kinds if issubclass(kind, (str, bytes))}
    # NumPy's text dtypes pad every item to the longest, and drop trailing NULs.
    if texts == kinds:
        return np.array(items, object)
    if not texts and all(issubclass(kind, (numbers.Number, np.generic)) for kind in kinds):
        return _from_numbers(items, kinds, dtype)
    if kinds == {np.ndarray} and len({item.dtype for item in items}) == 1 and items[0].dtype.kind != "O":
        return np.array(items)
    if texts and (odd := [item for item in items if isinstance(item, numbers.Number)]):
        raise ValueError(f"expected numbers that fit one dtype, or only str and bytes; got {odd[0]!r:.60}")
    return _stack([_read(item, dtype, depth) for item in items], dtype)


def _from_list(value: Sequence[External], dtype: str | None, depth: int) -> Array:
    first = items = list(value)
    for _ in range(depth, _core.MAX_RANK + 1):  # A list may contain itself, so its depth is checked before its items.
        if type(first) not in _LISTS or not first:
            break
        first = first[0]
    else:
        raise ValueError(_TOO_DEEP)
    shape = [len(items)]
    while (kinds := set(map(type, items))) and kinds <= _LISTS and len(set(map(len, items))) == 1:
        shape.append(len(items[0]))
        items = list(itertools.chain.from_iterable(items))
    array = _from_items(items, kinds, dtype, depth + len(shape))
    return array.reshape(*shape, *array.shape[1:])


# ---- External value ----


def _from_foreign(value: External) -> Array:
    value = tables.exact(value)
    if hasattr(value, "__dlpack__") and not isinstance(value, _core.Handle):
        try:
            name, elements = dlpack.read(value)
            return elements.view(storage_of(name))
        except (BufferError, TypeError):
            # DLPack has no text, for example, where the object's other protocols may.
            if not hasattr(value, "__array__") or is_torch(value):
                raise
    array: Array = np.asanyarray(value)
    if array.dtype.kind == "O" and array.ndim == 0 and array.item() is value:
        raise ValueError(f"expected numbers that fit one dtype, or only str and bytes; got {value!r:.60}")
    return array


def _read(value: External, dtype: str | None, depth: int) -> Array:
    """The result may still have any dtype, unless its parts had to be given one."""
    if isinstance(value, (np.ndarray, np.generic)):
        array: Array = np.asanyarray(value)
    elif isinstance(value, (*_SCALARS, numbers.Number)):
        return _from_items([value], {type(value)}, dtype, depth).reshape(())
    elif _is_list(value):
        return _from_list(value, dtype, depth)
    elif columns := tables.columns_of(value):
        return _stack([_read(column, dtype, depth + 1) for _, column in columns], dtype, axis=1)
    else:
        array = _from_foreign(value)
    if type(array) is not np.ndarray:
        if np.any(getattr(array, "mask", False)):
            raise ValueError("a tensor has no masked elements; choose their value with the array's filled()")
        array = np.asarray(array)
    if array.dtype.kind != "O" or array.size == 0:
        return array
    elements = _from_list(array.ravel().tolist(), dtype, depth)
    return elements.reshape(array.shape + elements.shape[1:])


def to_array(value: object, dtype: str | None) -> tuple[Array, str]:
    """An array with any strides and byte order, and the name of its dtype, which is `dtype` if that is given."""
    if dtype is not None and (number := plain_number(value, dtype)) is not None:
        return number, dtype
    array = value if type(value) is np.ndarray and value.dtype.kind != "O" else _read(value, dtype, 0)
    return (array, name_of(array.dtype)) if dtype is None else (_cast(array, dtype, True), dtype)
