"""Literals, which are tensors on their way to the daemon, and the strings that come back."""

import functools
import math
import struct
from typing import NamedTuple

import numpy as np

from . import _core
from ._dtypes import bytes_of, storage_of
from ._error import invalid
from ._protocols import Array, External
from ._values import to_array

_LENGTH = struct.Struct("<I")
_MOST_COPIED_TWICE = 32 << 10  # In bytes. A larger array is packed straight into shared memory.


class Literal(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    content: Array | _core.Draft  # An array may have any strides and byte order. Strings are already encoded.


def _encode_strings(array: Array) -> bytes:
    pieces: list[bytes] = []
    for item in array.flat:
        data = item.encode() if isinstance(item, str) else item
        if not isinstance(data, bytes):
            raise invalid(f"expected only str and bytes, got {item!r:.60}")
        if len(data) >> 32:
            raise invalid(f"a string has {len(data)} bytes; the most is {2**32 - 1}")
        pieces += (_LENGTH.pack(len(data)), data)
    return b"".join(pieces)


def _decode_strings(memory: External, shape: tuple[int, ...]) -> Array:
    data, items, end = memoryview(memory), [], 0
    for _ in range(math.prod(shape)):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        items.append(bytes(data[start:end]))
    array: Array = np.array(items, dtype=object).reshape(shape)
    array.flags.writeable = False
    return array


def to_literal(value: object, dtype: str | None = None) -> Literal:
    """A value as the daemon takes it, converted to `dtype` if that is given."""
    try:
        array, name = to_array(value, dtype)
        content = bytes_of(_encode_strings(array)) if name == "string" else array
    except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
        raise invalid(f"cannot make a tensor{f' of {dtype}' if dtype else ''} from this value: {error}") from None
    return Literal(_core.DTYPES[name], array.shape, content)


def _pack(array: Array, memory: memoryview) -> None:
    if array.dtype.kind == "V":  # NumPy would copy the elements of ml_dtypes one by one.
        array = array.view(f"u{array.itemsize}")
    np.copyto(np.ndarray(array.shape, array.dtype.newbyteorder("="), memory), array)


def for_sending(literal: Literal) -> tuple[int, tuple[int, ...], object]:
    """The literal as the extension takes it: in C order and native byte order, or with a function to pack it so."""
    dtype, shape, array = literal
    if not isinstance(array, np.ndarray) or (array.flags.c_contiguous and array.dtype.isnative):
        return literal
    if array.nbytes > _MOST_COPIED_TWICE:
        return dtype, shape, functools.partial(_pack, array)
    return dtype, shape, array.astype(array.dtype.newbyteorder("="), order="C")


_core.set_array_functions(storage_of, _decode_strings)
