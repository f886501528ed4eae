"""Tensors written on the command line, and read back as JSON."""

import json

import ml_dtypes
import numpy as np
import pytest


def test_literal_has_the_dtype_and_values_that_numpy_would_give(ctl):
    for text, dtype, shape, values in [
        ("-5", "int64", [], -5),
        (" [ [1, 2],\r\n [3, 4], ] ", "int64", [2, 2], [[1, 2], [3, 4]]),
        ("[-9223372036854775808,9223372036854775807]", "int64", [2], [-(2**63), 2**63 - 1]),
        ("[0,18446744073709551615]", "uint64", [2], [0, 2**64 - 1]),
        ("[true,False]", "bool", [2], [True, False]),
        ("[0x10,-0XfF,010]", "int64", [3], [16, -255, 10]),
        ("[true,2]", "int64", [2], [1, 2]),
        ("[1,0.1,1e300,5e-324]", "float64", [4], [1, 0.1, 1e300, 5e-324]),
        ("[0.5,9007199254740992,36893488147419103232]", "float64", [3], [0.5, 2**53, 2**65]),
        ("-inf", "float64", [], "-Infinity"),
        ("[NaN,nan,Infinity]", "float64", [3], ["NaN", "NaN", "Infinity"]),
        ("[1,2j,-1.5-1e-3j]", "complex128", [3], [[1, 0], [0, 2], [-1.5, -0.001]]),
        ("[]", "float64", [0], []),
        ("[[[]],[[]]]", "float64", [2, 1, 0], [[[]], [[]]]),
        (r"""["a,]\"", 'é', "\ud83d\ude00\u0000\n", ""]""", "string", [4], ['a,]"', "é", "😀\0\n", ""]),
        (b'"\xff\\udcfe"', "string", [], "\udcff\udcfe"),
    ]:
        ctl("put", "x", text)
        got = ctl.json("get", "x")
        assert (got["dtype"], got["shape"], got["values"]) == (dtype, shape, values), text


def test_an_op_rounds_mixed_numbers_only_to_a_dtype_that_is_named(ctl):
    assert "give a dtype" in ctl.fails("op", "Snapshot", "input=[0.5,9007199254740993]")
    ctl("op", "Snapshot", "input=[0.5,9007199254740993]", "--dtype", "float64", "--as", "x")
    assert ctl.json("get", "x")["values"] == [0.5, 2**53]


def test_printed_string_reads_back_but_not_from_a_json_file(ctl):
    client = ctl.daemon.connect()
    for string in bytes(range(256)), "it's é\u2028\x85 \\x41\x1b1".encode():
        client.publish("x", [string])
        ctl("put", "y", ctl("get", "x"))
        assert client.get("y").numpy().tolist() == [string]
    (ctl.folder / "text.json").write_text(r'["\\x41", "\xe9"]')
    assert r"expected one of JSON's escapes, got '\\xe9" in ctl.fails("put", "y", "text.json")


def test_bad_literal_is_refused_with_its_cause(ctl):
    for text, dtype, cause in [
        ("[[1,2],[3]]", None, "row [1] is 1 long, but those before it are 2 long"),
        ("[[[1]],[[2],[3]]]", None, "row [1] is 2 long"),
        ("[[1],2]", None, "row [1] is a single value"),
        ("[1,[2]]", None, "row [1] is a list"),
        ("[[],[[]]]", None, "row [1, 0] is a list"),
        ("[1,2", None, "got the end of the text"),
        ("[1 2]", None, "expected ',' or ']', got '2]'"),
        ("[1,,2]", None, "got ',2]'"),
        ("[1]]", None, "expected nothing more"),
        ("[null]", None, "got 'null]'"),
        ("[1x]", None, "got '1x]'"),
        ("1e999", None, "the range of float64, got '1e999'"),
        ("[1-1e999j]", None, "the range of float64"),
        ('[1,"a"]', None, "mixed"),
        ('"open', None, "closing quote"),
        (r'"\q"', None, "an escape"),
        (r'"\ud800"', None, "an escape"),
        (r'"\x1"', None, "an escape"),
        (r'"\x', None, "an escape"),
        ("[" * 1000, None, "at most 16 dimensions"),
        ("18446744073709551616", None, "does not fit"),
        ("[-1,18446744073709551615]", None, "does not fit"),
        ("[0.5,9007199254740993]", None, "float64 would change 9007199254740993"),
        ("[[-36893488147419103233],[1j]]", None, "complex128 would change -36893488147419103233"),
        ("1.5", "int32", "1.5 does not fit in int32"),
        ("1e-400", "int32", "does not fit"),
        ("1.00000000000000000001", "int32", "does not fit"),
        ("4503599627370497.5", "int64", "does not fit"),
        ("1,2,3", None, "expected nothing more"),
        ("(1,2)", None, "got '(1,2)'"),
        ("nan", "int32", "does not fit"),
        ("2", "bool", "does not fit"),
        ("1j", "float32", "does not fit"),
        ("1e39", "float32", "does not fit"),
        ("65520", "float16", "does not fit"),
        ("465", "float8_e4m3fn", "does not fit"),
        ("inf", "float8_e4m3fn", "does not fit"),
        ("1", "string", "does not fit"),
        ('"1"', "int8", "does not fit"),
    ]:
        assert cause in ctl.fails("put", "x", text, *(["--dtype", dtype] if dtype else [])), text
    assert ctl.names() == []


def test_integers_fill_their_range_and_no_more(ctl):
    for dtype in "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "qint8", "quint8":
        limits = np.iinfo(dtype.removeprefix("q"))
        ctl("put", "x", f"[{limits.min},{limits.max},1e2]", "--dtype", dtype)
        assert ctl.values("x") == [limits.min, limits.max, 100]
        for beyond in limits.min - 1, limits.max + 1:
            assert f"does not fit in {dtype}" in ctl.fails("put", "x", str(beyond), "--dtype", dtype)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32", "float64"])
def test_floats_are_rounded_correctly_and_printed_to_read_back(ctl, name):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    raw = np.random.default_rng(1).bytes(600 * dtype.itemsize)
    with np.errstate(invalid="ignore"):
        exact = np.frombuffer(raw, dtype).astype(np.float64)
    exact = np.unique(exact[np.isfinite(exact)])
    values = np.concatenate([exact, exact[1:] / 2 + exact[:-1] / 2, [-0.0, np.nan]])  # The midpoints include ties.
    if dtype.itemsize < 4:
        values = values.astype(np.float32).astype(np.float64)  # ml_dtypes would round twice.
    expected = values.astype(dtype)
    ctl("put", "x", json.dumps(values.tolist()), "--dtype", name)
    stored = ctl.daemon.connect().get("x").numpy()
    assert stored[:-1].tobytes() == expected[:-1].tobytes() and np.isnan(stored[-1])
    assert np.array(ctl.values("x")[:-1]).astype(dtype).tobytes() == expected[:-1].tobytes()


def test_empty_tensor_with_endless_rows_prints_at_once(ctl):
    ctl("op", "Fill", f"dims=[{2**50},0]", "value=1", "--as", "x")
    assert ctl("get", "x") == "[]\n"
    assert ctl.values("x") == []
