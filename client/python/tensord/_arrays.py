"""NumPy arrays to and from the daemon's bytes."""

from __future__ import annotations

import functools
import math
import struct
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import _core, _dlpack
from ._error import invalid

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

DTYPE_NAMES = {number: name for name, number in _core.DTYPES.items()}
_STORED_AS = {"quint8": "uint8", "qint8": "int8", "string": "object"}
_FROM_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
_LENGTH = struct.Struct("<I")
_MAX_NESTING = 64  # NumPy's. A list may contain itself.
_EXACT_INTEGERS = 2.0**53  # In float64.


class Literal(NamedTuple):
    """A tensor in this process."""

    dtype: int
    shape: tuple[int, ...]
    content: Array | _core.Draft  # An array may have any strides and byte order. That of strings has their encoding.


@functools.cache
def storage_of(name: str) -> np.dtype[Any]:
    if name in _FROM_ML_DTYPES:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(_STORED_AS.get(name, name))


@functools.lru_cache(maxsize=128)
def _name_of(dtype: np.dtype[Any]) -> str:
    name = "string" if dtype.kind in "OSUT" else dtype.name
    if name not in _core.DTYPES:
        raise invalid(f"NumPy's {dtype} is not one of the dtypes: {', '.join(_core.DTYPES)}")
    if name != "string" and dtype.isnative:
        _core.PLAIN_DTYPES[dtype] = _core.DTYPES[name]
    return name


def dtype_name(dtype: Any) -> str:
    """The name of a dtype that is given by name, or as a torch.dtype, or as anything that `np.dtype` accepts."""
    if type(dtype) is not str and type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in _core.DTYPES:
        return dtype
    try:
        return _name_of(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        raise invalid(f"{dtype!r} is not one of the dtypes: {', '.join(_core.DTYPES)}") from None


def has_dtype(value: object) -> bool:
    """Whether a value brings its own dtype, unlike Python's lists and scalars."""
    return hasattr(value, "dtype") or not isinstance(value, (list, tuple, range, int, float, complex, str, bytes))


def _from_python(value: Any) -> Array:
    """As `np.asarray`, except that values it would alter stay Python objects."""
    first = value
    for _ in range(_MAX_NESTING):
        if not isinstance(first, (list, tuple)) or not first:
            break
        first = first[0]
    # NumPy's text dtypes pad every item to the longest, drop trailing NULs, and turn numbers into text.
    array: Array = np.asarray(value, dtype=object if isinstance(first, (str, bytes)) else None)
    if array.dtype.kind in "SU":
        return np.asarray(value, dtype=object)
    if array.dtype == np.float64 and array.size and np.fmax.reduce(np.abs(array), axis=None) >= _EXACT_INTEGERS:
        exact: Array = np.asarray(value, dtype=object)
        if any(isinstance(item, int) and item != float(item) for item in exact.flat):
            return exact
    return array


def _cast(array: Array, name: str) -> Array:
    """Floating-point dtypes may round. Any other change of a value is an error."""
    storage = storage_of(name)
    if array.size == 0:
        return np.empty(array.shape, storage)
    is_text = array.dtype.kind in "SUT" or (
        array.dtype.kind == "O" and any(isinstance(item, (str, bytes)) for item in array.flat)
    )
    if is_text or name == "string":
        raise invalid(f"cannot convert {_name_of(array.dtype)} to {name}")
    source = array.real if array.dtype.kind == "c" and storage.kind != "c" else array
    with np.errstate(all="ignore"):
        if storage.kind in "biu":
            result = source.astype(storage)
            # Each test catches what the other misses: a wrapped sign survives the trip back, and == goes by float64.
            lost = (result.astype(source.dtype) != source) | ((result < 0) != (source < 0))
        else:
            if source.dtype.kind not in "biufc":
                source = source.astype(np.complex128 if storage.kind == "c" else np.float64)
            result = source.astype(storage)
            lost = (np.isfinite(result) != np.isfinite(source)) | (np.isnan(result) != np.isnan(source))
        if source is not array and array.dtype.kind == "c":
            lost |= array.imag != 0
    if np.any(lost):
        raise invalid(f"{name} cannot hold the value {array.flat[int(np.argmax(lost))]}")
    return result


def over(memory: Any, shape: tuple[int, ...], name: str) -> Array:
    """An array whose base is `memory`, and which can be written only if that can."""
    return np.ndarray(shape, storage_of(name), memory)


def bytes_of(memory: Any) -> Array:
    """The same, for all its bytes."""
    return np.frombuffer(memory, np.uint8)


def _encode_strings(array: Array) -> bytes:
    pieces: list[bytes] = []
    for item in array.flat:
        data = item.encode() if isinstance(item, str) else item
        if not isinstance(data, bytes):
            raise invalid(f"expected numbers that fit one dtype, or only str and bytes; got {item!r:.60}")
        if len(data) >> 32:
            raise invalid(f"a string has {len(data)} bytes; the most is {2**32 - 1}")
        pieces += (_LENGTH.pack(len(data)), data)
    return b"".join(pieces)


def _decode_strings(data: memoryview, shape: tuple[int, ...]) -> Array:
    items, end = [], 0
    for _ in range(math.prod(shape)):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[start:end]))
    array: Array = np.array(items, dtype=object).reshape(shape)
    array.flags.writeable = False
    return array


def _to_array(value: Any) -> Array:
    if isinstance(value, np.ndarray):
        if np.ma.is_masked(value):
            raise invalid("a tensor has no masked elements; choose their value with the array's filled()")
    elif not has_dtype(value):
        return _from_python(value)
    elif hasattr(value, "__dlpack__") and not isinstance(value, (np.generic, _core.Handle)):
        try:
            name, elements = _dlpack.read(value)
            return elements.view(storage_of(name))
        except (BufferError, TypeError):
            # DLPack has no text, for example, where the object's other protocols may.
            if not hasattr(value, "__array__") or _dlpack.is_torch(value):
                raise
    return np.asarray(value)


def to_literal(value: Any, dtype: str | None = None) -> Literal:
    """A value as the daemon takes it, converted to `dtype` if that is given."""
    try:
        array = value if type(value) is np.ndarray else _to_array(value)
        name = _name_of(array.dtype)
        if dtype is not None and dtype != name:
            array, name = array if _STORED_AS.get(dtype) == name else _cast(array, dtype), dtype
        content = bytes_of(_encode_strings(array)) if name == "string" else array
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise invalid(f"cannot make a tensor{f' of {dtype}' if dtype else ''} from this value: {error}") from None
    return Literal(_core.DTYPES[name], array.shape, content)


def size_to_upload(literal: Literal) -> int:
    return literal.content.nbytes if isinstance(literal.content, np.ndarray) else 0


def _is_packed(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative


def packed(literal: Literal) -> Literal:
    """The same, in C order and this machine's byte order."""
    array = literal.content
    if not isinstance(array, np.ndarray) or _is_packed(array):
        return literal
    return Literal(literal.dtype, literal.shape, array.astype(array.dtype.newbyteorder("="), order="C"))


def fill(allocated: _core.Handle, literal: Literal) -> Literal:
    """Packs a literal into the output of an Allocate, which this takes."""
    array = literal.content
    assert isinstance(array, np.ndarray)
    try:
        draft: Any = allocated._open_draft(array.nbytes)
    finally:
        allocated.release()
    if array.dtype.kind == "V":  # NumPy would copy the elements of ml_dtypes one by one.
        array = array.view(f"u{array.itemsize}")
    if _is_packed(array):
        draft.fill(array)
    else:
        np.copyto(np.ndarray(array.shape, array.dtype.newbyteorder("="), draft), array)
    return Literal(literal.dtype, literal.shape, draft)


def from_view(view: _core.View) -> Array:
    number, shape = view.describe()
    name = DTYPE_NAMES[number]
    if name == "string":
        return _decode_strings(memoryview(view), shape)
    memory: Any = view
    return np.ndarray(shape, storage_of(name), memory)
