"""The tables and columns of pandas, Arrow and Polars. test_frameworks.py runs these."""

import asyncio

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tensord
from support import fails, same

COLUMNS = {
    "id": np.array([2**60 + 1, 7]),
    "score": np.array([0.5, np.nan], np.float32),
    "kept": np.array([True, False]),
}
TABLES = {
    "pandas": pd.DataFrame,
    "arrow": pa.table,
    "batch": pa.record_batch,
    "chunks": lambda columns: pa.concat_tables([pa.table(columns)[:1], pa.table(columns)[1:]]),
    "polars": pl.DataFrame,
}


@pytest.fixture(params=TABLES)
def make(request):
    return TABLES[request.param]


def test_a_table_becomes_a_bundle_wherever_one_is_allowed(client, make, tmp_path):
    table, queue = make(COLUMNS), client.queue()
    client.publish("rows", table, metadata={"a": "b"})
    queue.put(table)
    client.save(table, tmp_path / "rows.safetensors")

    async def publish():
        async with tensord.aio.connect(client.address) as own:
            await own.publish("awaited", table)

    asyncio.run(publish())
    loaded = client.load(tmp_path / "rows.safetensors")
    for rows in client.get("rows"), client.get("awaited"), queue.get(), client.bundle(table), loaded:
        assert set(rows) == set(COLUMNS) and all(same(rows[key], column) for key, column in COLUMNS.items())


def test_as_one_tensor_a_table_is_exact_or_refused(client, make):
    with fails("INVALID_ARGUMENT", f"would change {2**60 + 1}"):
        client.put(make(COLUMNS))
    with fails("INVALID_ARGUMENT", "key 'rows'.*would change"):
        client.publish("x", {"rows": make(COLUMNS)})
    whole = make({"id": COLUMNS["id"], "count": np.array([1.0, 2.0])})
    assert client.put(whole, dtype="int64").numpy().tolist() == [[2**60 + 1, 1], [7, 2]]
    assert same(client.put(make({"a": [1, 2], "b": [0.5, 1.5]})), np.array([[1, 0.5], [2, 1.5]]))


def test_columns_of_text_and_of_vectors(client, make):
    rows = client.bundle(make({"word": ["a", "é"], "vector": [[1, 2**60 + 1], [3, 4]]}))
    assert rows["word"].numpy().tolist() == [b"a", "é".encode()]
    assert same(rows["vector"], np.array([[1, 2**60 + 1], [3, 4]]))


def test_numbered_columns_have_their_numbers_as_keys_and_none_is_lost(client):
    assert list(client.bundle(pd.DataFrame(np.ones((3, 2))))) == ["0", "1"]
    for table in pd.DataFrame([[1, 2]], columns=[0, "0"]), pa.table([[1], [2]], names=["0", "0"]):
        with fails("INVALID_ARGUMENT", "two columns called '0'"):
            client.bundle(table)


NULLS = [
    pd.Series([1, None], dtype="Int64"),
    pd.Series([0.5, None], dtype="Float32"),
    pd.Series([True, None], dtype="boolean").array,
    pd.Series([1, None], dtype="int64[pyarrow]"),
    pd.Series([[1], [None]], dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    pd.Series(["a", None], dtype="string"),
    pd.Series([1, pd.NA], dtype=object),
    pd.Categorical([1, None]),
    pd.Index([1, None], dtype="Int64"),
    pa.array([0.5, None]),
    pa.chunked_array([[1], [None]], pa.int64()),
    pa.array([[1.0], [None]], pa.list_(pa.float32(), 1)),
    pa.DictionaryArray.from_arrays([0, 1], [1, None]),
    pa.RunEndEncodedArray.from_arrays([1, 2], [1, None]),
    pl.Series([1, None]),
    pl.Series([[0.5], [None]]),
    pl.Series([[0.5], [None]], dtype=pl.Array(pl.Float32, 1)),
]


@pytest.mark.parametrize("column", NULLS, ids=range(len(NULLS)))
def test_a_null_is_refused(client, column):
    for value in column, [column]:
        for dtype in None, "float64":
            with fails("INVALID_ARGUMENT", "no nulls|got <NA>"):
                client.put(value, dtype=dtype)


@pytest.mark.parametrize(
    "table", [pd.DataFrame({"x": NULLS[0]}), pa.table({"x": NULLS[9]}), pl.DataFrame({"x": NULLS[14]})]
)
def test_a_null_in_a_table_is_named_by_its_column(client, table):
    with fails("INVALID_ARGUMENT", "key 'x'.*no nulls"):
        client.publish("rows", table)
    assert client.list() == []


UNUSED_NULL = pa.array([None, 2**60 + 1, 7]).dictionary_encode(null_encoding="encode")[1:]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([2**60 + 1, 7], dtype="Int64"),
        pd.Series([2**60 + 1, 7], dtype=object),
        pd.Categorical([2**60 + 1, 7]),
        pa.array([None, 2**60 + 1, 7])[1:],
        pl.Series([None, 2**60 + 1, 7])[1:],
        pa.chunked_array([UNUSED_NULL]),
        pd.Series(pd.arrays.ArrowExtensionArray(UNUSED_NULL)),
    ],
    ids=range(7),
)
def test_a_column_that_could_have_nulls_keeps_its_integers(client, column):
    assert same(client.put(column), COLUMNS["id"])


def test_what_polars_would_round_is_refused(client):
    for column in pl.Series([2**70], dtype=pl.Int128), pl.DataFrame(COLUMNS).to_struct():
        with fails("INVALID_ARGUMENT", "no dtype holds"):
            client.put(column)


def test_a_dictionary_inside_lists_keeps_its_integers(client):
    assert same(client.put(pa.chunked_array([pa.ListArray.from_arrays([0, 2], UNUSED_NULL)])), COLUMNS["id"][None])


@pytest.mark.parametrize("make", [pd.Series, pa.array, pl.Series])
def test_strings_keep_their_trailing_nuls(client, make):
    assert client.put(make(["a\0", "b"])).numpy().tolist() == [b"a\0", b"b"]
