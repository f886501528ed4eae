"""NumPy writes the files that tensord reads, and reads the ones that it writes."""

import io

import ml_dtypes
import numpy as np
import pytest

from support import same
from support.files import NUMBERS, canonical, npy, npy_by_hand, npy_header, random_array


def round_trip(files, content):
    return np.load(files.save(files.load(content), "out.npy"))


def test_every_dtype_in_either_byte_order_and_layout(files):
    for code in NUMBERS:
        for order, layout in ("<", "C"), (">", "F"):
            array = random_array((3, 2, 5), order + code).copy(layout)
            assert same(round_trip(files, npy(array)), canonical(array))


def test_every_shape_in_either_layout(files):
    for shape in (), (0,), (3, 0, 2), (1, 7, 1), (33, 65), (2, 3, 1, 4, 5, 6), (2,) * 16, (1031, 3, 517):
        for layout in "CF":
            array = random_array(shape, "f4").copy(layout)
            assert same(round_trip(files, npy(array)), array)


def test_every_header_version(files):
    array = random_array((2, 3), "i4")
    for version in (1, 0), (2, 0), (3, 0):
        assert files.save(files.load(npy(array, version)), "out.npy").read_bytes() == npy(array)


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_headers_as_other_writers_spell_them(files):
    for text in [
        npy_header(shape="(1L, 2L)"),
        npy_header(descr="u'<i2'"),
        npy_header(descr="'=h'"),
        npy_header(descr="'int16'"),
        npy_header()[:-1].ljust(0x227B),  # Its length is '{"', where a safetensors header starts.
        '{"shape":(2,1,),"fortran_order":True,"descr":">i2"}',
    ]:
        content = npy_by_hand(text, b"\1\2\3\4 and padding")
        assert same(round_trip(files, content), canonical(np.load(io.BytesIO(content))))


def test_any_nonzero_byte_is_true(files):
    assert round_trip(files, npy_by_hand(npy_header("'|b1'"), b"\0\x07")).tobytes() == b"\0\1"


def test_text_becomes_utf8_strings(files):
    words = [["", "a\0b", "é"], ["日本", "😀", "Ā"]]
    for array in np.array(words), np.array(words, ">U9", order="F"):
        assert files.load(npy(array)).numpy().tolist() == [[word.encode() for word in row] for row in words]
        assert round_trip(files, npy(array)).tolist() == words
    many = np.arange(50000).astype("U5")
    for array in many, many.reshape(50, 10, 100).T, np.array(["x" * 100000, "y"]), np.array("alone"):
        assert same(round_trip(files, npy(array)), array)
    assert round_trip(files, npy_by_hand(npy_header("'<U0'"))).tolist() == ["", ""]
    assert round_trip(files, npy(np.empty((0, 2), "U3"))).shape == (0, 2)


def test_bytes_stay_bytes_unless_all_are_text(files):
    assert round_trip(files, npy([b"\xff\0a", b"b"])).tolist() == [b"\xff\0a", b"b"]
    assert round_trip(files, npy(["é".encode(), b"b"])).tolist() == ["é", "b"]


def test_dtype_option_converts_nothing(files):
    assert files.load(npy(np.arange(3, dtype="u1")), dtype="quint8").dtype == "quint8"
    assert files.load(npy(np.arange(3)), dtype="int64").dtype == "int64"
    files.refuses(npy(np.arange(3)), "holds int64, not int8", dtype="int8")
    files.refuses(npy(np.arange(3, dtype="u1")), "holds uint8, not qint8", dtype="qint8")


def test_pipes_serve_as_files(files):
    array = random_array((300, 300), "f8")
    assert same(files.pipe(npy(array)), array)
    for path in "-", "/dev/stdout":
        assert files.tensorctl("get", "piped", "-o", path).stdout == npy(array)
    files.refuses_pipe(npy(array)[:-1], "the file is truncated")
    files.refuses_pipe(npy_by_hand(npy_header(shape=f"({2**40},)")), "no room for 2 TiB")
    files.refuses_pipe(npy_by_hand(npy_header("'<U999999999'", shape="()")), "no room")


def test_bad_file_is_named_with_its_cause(files):
    good = npy(np.arange(6))
    for content, cause in [
        (b"", "empty"),
        *((good[:length], "truncated") for length in (3, 7, 9, 50, 128, len(good) - 1)),
        (npy_by_hand(npy_header(shape=f"({2**40},)")), "truncated"),
        (npy_by_hand(npy_header(shape=f"({2**40}, {2**40})")), "overflows"),
        (npy_by_hand(npy_header(shape=f"({2**64},)")), "a size"),
        (npy_by_hand(npy_header(shape="(-1,)")), "a size"),
        (npy_by_hand(npy_header(shape="(2 2)")), "',' or ')'"),
        (npy_by_hand(npy_header(shape=str((1,) * 17))), "16 dimensions"),
        (npy_by_hand(npy_header(order="1")), "True or False"),
        (npy_by_hand(npy_header(descr="'<i3'")), "'<i3'"),
        (npy_by_hand(npy_header(descr="'<f16'")), "long double"),
        (npy_by_hand("{'descr': '<i2', 'shape': ()}"), "no 'fortran_order'"),
        (npy_by_hand("{'shape': (), 'shape': ()}"), "once each"),
        (npy_by_hand("{'descr"), "malformed"),
        (npy_by_hand(npy_header() + "x"), "nothing after"),
        (npy_by_hand(""), "malformed"),
        (npy_by_hand(npy_header("'<U1'"), b"a\0\0\0\0\xd8\0\0"), "string 1 is not valid Unicode"),
        (npy_by_hand(npy_header() + "\0\0", b"\1\0\2\0"), "it has a NUL"),
        (b"\x93NUMPY\4\0" + good[8:], "got 4.0"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff", "at most 1 MiB"),
        (good.replace(b"\n", b"\r\n"), "CRLF"),
        (good.decode(errors="replace").encode(), "starts with '\ufffdNUMPY"),
        (good + good, "several"),
        (npy(np.array([{}, 1])), "pickled"),
        (npy(np.zeros(2, "i4,f4")), "structured"),
        (npy(np.zeros(2, "M8[s]")), "datetime64"),
        (npy(np.zeros(2, ml_dtypes.bfloat16)), "bfloat16"),
    ]:
        files.refuses(content, cause)


def test_file_past_the_budget_is_refused_before_it_is_read(files):
    for descr, order in ("'|u1'", "False"), ("'|u1'", "True"), ("'|S1'", "False"):
        with open("huge.npy", "wb") as file:
            file.write(npy_by_hand(npy_header(descr, order, f"({2**20}, {2**14})")))
            file.truncate(file.tell() + 2**34)
        files.refuses_path("huge.npy", "has 64 MiB free", "RESOURCE_EXHAUSTED")


def test_save_refuses_what_npy_would_lose(files):
    for dtype in "bfloat16", "float8_e5m2", "float8_e4m3fn", "qint8", "quint8":
        files.refuses_to_save(files.client.put(1, dtype=dtype), "out.npy", f".npy has no {dtype}")
    files.refuses_to_save(files.client.put(np.array([b"a\0"], object)), "out.npy", "ends in a NUL")
    files.refuses_to_save({"a": 1}, "out.npy", "this is a bundle")
