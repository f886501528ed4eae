"""Nested lists, as Python's json module, editors and JavaScript save them."""

import json

import ml_dtypes
import numpy as np

from support import same
from support.files import random_array

ROWS = [[1.5, float("nan"), -0.0], [float("inf"), -float("inf"), 1e-320]]
WORDS = [["é", "😀"], ['"\\\n\0', ""]]


def test_lists_have_the_dtype_and_values_that_numpy_would_give(files):
    for value in ROWS, [[1, -2]], [1, 2.0], [True, False], [2**64 - 1], [], [[], []], 7, -2.5, True, float("nan"):
        assert same(files.load(json.dumps(value).encode()), np.array(value))


def test_every_line_ending_with_or_without_a_byte_order_mark(files):
    encoded = [[word.encode() for word in row] for row in WORDS]
    for start, newline in ("", "\n"), ("\ufeff", "\r\n"), ("\r" * 99, "\r"):
        numbers, words = (start + json.dumps(v, indent="\t", ensure_ascii=False) + "\n" for v in (ROWS, WORDS))
        assert same(files.load(numbers.replace("\n", newline).encode()), np.array(ROWS))
        assert files.load(words.replace("\n", newline).encode()).numpy().tolist() == encoded


def test_other_encodings_are_refused(files):
    for encoding in "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be":
        for text in "7", "-2.5", "true", " [1]", json.dumps(ROWS), '{"weight_map": {}}':
            for mark in "", "\ufeff":
                files.refuses((mark + text).encode(encoding), "is not UTF-8")


def test_large_file_and_pipe(files):
    array = np.random.default_rng(0).normal(size=(250, 300))
    content = json.dumps(array.tolist()).encode()
    assert same(files.load(content), array) and same(files.pipe(content), array)


def test_dtype_is_applied(files):
    assert same(files.load(b"[0.1, 3]", dtype="bfloat16"), np.array([0.1, 3], ml_dtypes.bfloat16))
    assert same(files.load(b"[9007199254740993, 0.5]", dtype="float32"), np.array([2**53, 0.5], "f4"))
    files.refuses(b"[1, null]", "is null", dtype="float32")
    files.refuses(b"[1,\n256]", "line 2: 256 does not fit in uint8", dtype="uint8")
    files.refuses(b"[null]", "is null", dtype="int32")


def test_bad_text_is_named_with_its_line_and_cause(files):
    for content, cause in [
        (b"[[1, 2],\r\n [3, 4],\r\n [5]]", "line 3: the lists are ragged: row [2] is 1 long"),
        (b"[[1],\r2]", "line 2: the lists are ragged: row [1] is a single value"),
        (b"[[1, 2],\n[3, null]]", "line 2: the value at [1, 1] is null"),
        (b"[[1, 2],\n[3", "the file is truncated at line 2"),
        (b"[1, 2]\n[3, 4]\n", "line 2: expected nothing more"),
        (b"[0.5,\n9007199254740993]", "line 2: the numbers fit no one dtype: float64 would change 9007199254740993"),
        (b"[1,000]", "thousands separator"),
        (b'[1, "2"]', "mixed"),
        (b'[{"a": 1}]', "expected a number"),
        (b"[1]\0[2]", "the byte 0x00"),
        ('[\n"é"]'.encode("cp1252"), "line 2: the text is not UTF-8, as it has the byte 0xe9"),
        (b"[" * 100000, "at most 16 dimensions"),
    ]:
        files.refuses(content, cause)
    with open("huge.json", "wb") as file:
        file.write(b"[1, 2, 3, 4, 5")
        file.truncate(2**30 + 1)
    files.refuses_path("huge.json", "at most 1 GiB of JSON")


def test_saved_json_reads_back_exactly(files):
    reals = random_array((40, 5, 10), "f8")
    for array in map(np.array, [np.nan_to_num(reals), ROWS, [1.0, 1e22], [-(2**63), 0], [[True]], [[], []], 0.1]):
        path = files.save(array, "out.json")
        assert same(np.array(json.loads(path.read_text())), array) and same(files.client.load(path), array)
    assert json.loads(files.save(files.load(json.dumps(WORDS).encode()), "out.json").read_text("ascii")) == WORDS
    assert files.save([[0.1, 2], [3, 4]], "out.json").read_text() == "[[0.1, 2.0],\n [3.0, 4.0]]\n"


def test_save_refuses_what_json_would_lose(files):
    files.refuses_to_save(np.ones(2, "f4"), "out.json", "float32 would be lost")
    files.refuses_to_save(np.ones((0, 2)), "out.json", "empty tensor")
    files.refuses_to_save(np.ones(0, int), "out.json", "empty tensor")
    files.refuses_to_save([b"\xff"], "out.json", "is not UTF-8")
    files.refuses_to_save({"a": 1}, "out.json", "this is a bundle")
