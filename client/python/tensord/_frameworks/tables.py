"""The tables and columns of pandas, Arrow and Polars, whose own conversions to NumPy round values and hide nulls."""

import numbers
import sys

import numpy as np

from .._error import invalid
from .._protocols import External
from . import is_instance


def columns_of(value: External) -> list[tuple[object, External]] | None:
    """The label and the values of each column, or None if the value is no table."""
    if is_instance(value, "pandas", "DataFrame"):
        return list(value.items())
    if is_instance(value, "pyarrow", "Table", "RecordBatch"):
        return list(zip(value.schema.names, value.columns, strict=True))
    if is_instance(value, "polars", "DataFrame"):
        return [(column.name, column) for column in value.get_columns()]
    return None


def as_mapping(value: object) -> object:
    """A table as a dict of its columns, in which a numbered column has its number as text. Other values are kept."""
    if (columns := columns_of(value)) is None:
        return value
    mapping: dict[object, object] = {}
    for label, column in columns:
        key = str(label) if isinstance(label, numbers.Integral) else label
        if key in mapping:
            raise invalid(f"the table has two columns called {key!r:.60}")
        mapping[key] = column
    return mapping


def _arrow_has_nulls(column: External) -> bool:
    arrow = sys.modules["pyarrow"]
    if isinstance(column, arrow.ChunkedArray):
        return any(map(_arrow_has_nulls, column.chunks))
    if column.null_count:
        return True
    if isinstance(column, arrow.ExtensionArray):
        return _arrow_has_nulls(column.storage)
    if isinstance(column, arrow.DictionaryArray):
        return _arrow_has_nulls(column.dictionary_decode())
    if isinstance(column, arrow.RunEndEncodedArray):
        return _arrow_has_nulls(column.values.slice(column.find_physical_offset(), column.find_physical_length()))
    return hasattr(column.type, "value_type") and _arrow_has_nulls(column.flatten())


def _polars_has_nulls(column: External) -> bool:
    while not column.null_count() and hasattr(column.dtype, "inner"):
        rows = column.arr if hasattr(column.dtype, "size") else column.list
        column = column.filter(rows.len() > 0).explode()  # An empty row would explode into a null.
    if not column.null_count() and (hasattr(column.dtype, "fields") or str(column.dtype).endswith("Int128")):
        raise ValueError(f"no dtype holds Polars' {column.dtype}")
    return bool(column.null_count())


def _is_pandas_column(value: object) -> bool:
    is_extension = is_instance(value, "pandas.api.extensions", "ExtensionArray")
    return is_extension or is_instance(value, "pandas", "Series", "Index")


def _pandas_has_nulls(column: External) -> bool:
    if is_instance(column.dtype, "pandas", "ArrowDtype"):
        return _arrow_has_nulls(sys.modules["pyarrow"].array(column))
    # In NumPy's dtypes and in sparse floats, NaN is a value like any other.
    if isinstance(column.dtype, np.dtype) or (
        is_instance(column.dtype, "pandas", "SparseDtype") and column.dtype.kind == "f"
    ):
        return False
    return bool(column.isna().any())


def _decoded(arrow_type: External) -> External:
    """The type without its dictionaries, where even an unused null makes NumPy's integers floats."""
    arrow = sys.modules["pyarrow"]
    if arrow.types.is_dictionary(arrow_type):
        return _decoded(arrow_type.value_type)
    return arrow.large_list(_decoded(arrow_type.value_type)) if hasattr(arrow_type, "value_field") else arrow_type


def exact(value: External) -> External:
    """A column in a form that NumPy converts exactly. ValueError if it has nulls. Other values are kept."""
    if (
        (is_instance(value, "pyarrow", "Array", "ChunkedArray") and _arrow_has_nulls(value))
        or (is_instance(value, "polars", "Series") and _polars_has_nulls(value))
        or (_is_pandas_column(value) and _pandas_has_nulls(value))
    ):
        raise ValueError("a tensor has no nulls; choose their value with the column's fillna() or fill_null()")
    if _is_pandas_column(value) and is_instance(value.dtype, "pandas", "ArrowDtype"):
        value = sys.modules["pyarrow"].array(value)
    if is_instance(value, "pyarrow", "Array", "ChunkedArray") and "dictionary<" in str(value.type):
        return value.cast(_decoded(value.type))
    return value.to_numpy() if is_instance(value, "polars", "Series") else value  # Its `__array__` drops trailing NULs.
