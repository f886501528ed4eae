"""The names of dtypes, their counterparts in NumPy, and arrays over raw memory."""

import functools

import numpy as np

from . import _core
from ._error import invalid
from ._protocols import Array, Dynamic, External, NumpyDType, Reduction

DTYPE_NAMES = {number: name for name, number in _core.DTYPES.items()}
STORED_AS = {"quint8": "uint8", "qint8": "int8", "string": "object"}
_FROM_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


@functools.cache
def storage_of(name: str) -> NumpyDType:
    if name in _FROM_ML_DTYPES:
        import ml_dtypes

        scalar: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(scalar)
    return np.dtype(STORED_AS.get(name, name))


@functools.lru_cache(maxsize=128)
def name_of(dtype: NumpyDType) -> str:
    name = "string" if dtype.kind in "OSUT" else dtype.name
    if name not in _core.DTYPES:
        raise invalid(f"NumPy's {dtype} is not one of the dtypes: {', '.join(_core.DTYPES)}")
    if name != "string" and dtype.isnative:
        _core.PLAIN_DTYPES[dtype] = _core.DTYPES[name]
    return name


def dtype_name(dtype: External) -> str:
    """The name of a dtype that is given by name, or as a torch.dtype, or as anything that `np.dtype` accepts."""
    if type(dtype) is not str and (type(dtype) is DType or type(dtype).__module__ == "torch"):
        dtype = str(dtype).removeprefix("torch.")
    if isinstance(dtype, str) and dtype in _core.DTYPES:
        return dtype
    try:
        return name_of(np.dtype(dtype))
    except (TypeError, ValueError, SyntaxError):
        raise invalid(f"{dtype!r} is not one of the dtypes: {', '.join(_core.DTYPES)}") from None


class DType(str):
    """A dtype's name, such as "float32". It also equals NumPy's dtype, and has its attributes, such as `kind`."""

    __slots__ = ()
    __hash__ = str.__hash__

    @property
    def __numpy_dtype__(self) -> NumpyDType:
        return storage_of(str(self))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (type, np.dtype)):
            return bool(self.__numpy_dtype__ == other)
        return str.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getattr__(self, name: str) -> Dynamic:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.__numpy_dtype__, name)

    def __reduce__(self) -> Reduction:
        return str, (str(self),)  # A saved dtype loads without this package.


@functools.cache
def public_dtype(name: str) -> DType:
    storage_of(name)  # NumPy parses the name of an ml_dtypes type only once that package is loaded.
    return DType(name)


def over(memory: External, shape: tuple[int, ...], name: str) -> Array:
    """An array whose base is `memory`, and which can be written only if `memory` can."""
    return np.ndarray(shape, storage_of(name), memory)


def bytes_of(memory: External) -> Array:
    """An array of all the bytes of `memory`, which is its base."""
    return np.frombuffer(memory, np.uint8)
