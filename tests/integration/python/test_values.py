"""Whatever NumPy array goes in comes out with the same values."""

import contextlib
import os
import random
import warnings
from collections import UserList, deque
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import tensord
from support import MIB, fails, missing, pattern, same

NUMBERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
NUMBERS += ["float16", "float32", "float64", "complex64", "complex128"]


def unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


LAYOUTS = {
    "contiguous": lambda x: x,
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "fortran": np.asfortranarray,
    "transposed": lambda x: x.reshape(2, -1, x.shape[1]).transpose(1, 2, 0),
    "broadcast": lambda x: np.broadcast_to(x[1], x.shape),
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "big-endian-fortran": lambda x: x.astype(x.dtype.newbyteorder(">"), order="F"),
    "unaligned": unaligned,
    "field": lambda x: np.rec.fromarrays([x.astype(bool), x])["f1"],
    "0-d": lambda x: x[1, 2, ...],
    "0-d-big-endian": lambda x: x[1, 2, ...].astype(x.dtype.newbyteorder(">")),
    "scalar": lambda x: x[1, 2],
    "empty": lambda x: x[:0],
    "empty-inside": lambda x: x[:, :0],
    "rank-8": lambda x: x.reshape(1, 2, 1, 1, 3, 1, -1, 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_keeps_its_values(client, layout):
    rng = np.random.default_rng(1)
    for shape in ((6, 7), (606, 701)):  # In a frame, and through shared memory.
        for dtype in ("bool", *NUMBERS):
            numbers = rng.integers(0, 2 if dtype == "bool" else 120, (2, *shape))
            x = LAYOUTS[layout]((numbers[0] + 1j * numbers[1] if "complex" in dtype else numbers[0]).astype(dtype))
            expected = np.array(x, dtype, order="C")
            tensor = client.put(x)
            assert (tensor.dtype, tensor.shape, tensor.device) == (dtype, x.shape, "cpu")
            assert same(tensor, expected)
            assert same(client.raw_ops.Snapshot(input=x), expected)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_every_bit_pattern_of_a_narrow_float_survives(client, dtype):
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    x = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    for array in (x, x[::-1], x[:0], x[5, ...]):
        tensor = client.put(array)
        assert tensor.dtype == dtype.name
        assert same(tensor, array)


@pytest.mark.parametrize("size", [32767, 32768, 32769, MIB // 2, MIB // 2 + 1, MIB + 1])
def test_sizes_around_the_limits_of_a_frame(start_daemon, size):
    x = pattern(size, dtype="uint8")
    for flags in ((), ("--inline-bytes", "512K")):
        client = start_daemon(*flags).connect()
        assert same(client.put(x), x)
        assert same(client.raw_ops.ConcatV2(values=[x] * 40, axis=0), np.tile(x, 40))


def test_put_copies_its_argument(client):
    for x in (pattern(64), pattern(MIB)):
        expected, tensor = x.copy(), client.put(x)
        x[:] = -1
        assert same(tensor, expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (True, np.array(True)),
        (7, np.array(7, np.int64)),
        (2**63, np.array(2**63, np.uint64)),
        (0.1, np.array(0.1)),
        (1j, np.array(1j)),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]], np.int64)),
        ((1, 2.5), np.array([1, 2.5])),
        (range(3), np.arange(3)),
        ([], np.zeros(0)),
        (bytearray(b"ab"), np.array([97, 98], np.uint8)),
    ],
    ids=repr,
)
def test_lists_and_scalars_get_numpys_dtypes(client, value, expected):
    assert same(client.put(value), expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (b"a\0", b"a\0"),
        ("é", "é".encode()),
        ([["", "x\0"], [b"\xff", "日本"]], [[b"", b"x\0"], [b"\xff", "日本".encode()]]),
        (np.array(["ab", "c"]), [b"ab", b"c"]),
        (np.array([b"ab", b"c"])[::-1], [b"c", b"ab"]),
        (np.empty((2, 0), object), [[], []]),
        ([b"x" * MIB, b"y"], [b"x" * MIB, b"y"]),
    ],
    ids=range(7),
)
def test_strings_come_back_as_bytes(client, value, expected):
    tensor = client.put(value)
    assert tensor.dtype == "string"
    assert tensor.numpy().tolist() == expected


def test_one_long_string_does_not_pad_the_rest(client):
    strings = [b"x"] * 100_000 + [b"y" * 16 * MIB]  # 1.5 TiB at a fixed width.
    assert client.put(strings).numpy().tolist() == strings


@pytest.mark.parametrize(
    ("value", "dtype", "name", "expected"),
    [
        ([1, 2], "float32", "float32", np.array([1, 2], np.float32)),
        ([0.1], np.float16, "float16", np.array([0.1], np.float16)),
        ([0.1, -np.inf], "bfloat16", "bfloat16", np.array([0.1, -np.inf], ml_dtypes.bfloat16)),
        ([2.0, -3.0], "int8", "int8", np.array([2, -3], np.int8)),
        ([0, 1], bool, "bool", np.array([False, True])),
        ([2**64 - 1, 1], "uint64", "uint64", np.array([2**64 - 1, 1], np.uint64)),
        (np.array([200], np.uint8), "quint8", "quint8", np.array([200], np.uint8)),
        ([-100], "qint8", "qint8", np.array([-100], np.int8)),
        (np.array([1], ">i4"), "int32", "int32", np.array([1], np.int32)),
        ([], "int16", "int16", np.zeros(0, np.int16)),
    ],
    ids=range(10),
)
def test_dtype_converts(client, value, dtype, name, expected):
    tensor = client.put(value, dtype=dtype)
    assert tensor.dtype == name
    assert same(tensor, expected)


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        ([1, 300], "uint8", "uint8 cannot hold the value 300"),
        ([-1], "uint64", "uint64 cannot hold the value -1"),
        ([2**63], "int64", f"int64 cannot hold the value {2**63}"),
        ([1.5], "int32", r"int32 cannot hold the value 1\.5"),
        ([np.nan], "int32", "int32 cannot hold the value nan"),
        ([2], "bool", "bool cannot hold the value 2"),
        ([1e6], "float16", "float16 cannot hold the value 1000000"),
        ([np.inf], "float8_e4m3fn", "float8_e4m3fn cannot hold the value inf"),
        ([1j], "float32", "float32 cannot hold the value 1j"),
        (["1"], "int32", "cannot convert string to int32"),
        ([1], "string", "cannot convert int64 to string"),
        ([1], "float128", "not one of the dtypes"),
        ([1], "floaty", "'floaty' is not one of the dtypes"),
        ([2**64], None, f"got {2**64}"),
        ([2**53 + 1, 0.5], None, "numbers that fit one dtype"),
        ([1, "a"], None, "or only str and bytes; got 1"),
        ([[1], [2, 3]], None, "inhomogeneous"),
        ({"a": 1}, None, "got {'a': 1}"),
        (np.array(["2020-01-01"], "datetime64[D]"), None, "datetime64"),
        (np.zeros(2, "i4,f4"), None, "not one of the dtypes"),
        (np.ma.array([1, 2], mask=[0, 1]), None, "masked"),
    ],
    ids=range(21),
)
def test_a_value_that_would_change_is_refused(client, value, dtype, message):
    with fails("INVALID_ARGUMENT", message):
        client.put(value, dtype=dtype)


ODD = 2**60 + 1  # No float holds it.
MASKED = np.ma.array([1.0, 2.0], mask=[0, 1])


class Lazy:
    """As a variable of netCDF is, which gives a masked array only when it is read."""

    def __array__(self, dtype=None, copy=None):
        return MASKED


@pytest.mark.parametrize(
    "value",
    [
        [0, np.uint64(ODD)],
        [np.int64(ODD), 0.5],
        [ODD, 1j],
        [[np.float32(1)], [ODD]],
        [np.array([ODD]), np.array([0.5])],
        [np.array([ODD], np.uint64), [-1]],
        [2**63 + 1, -1],
        deque([ODD, 0.5]),
        UserList([(ODD,), range(1), [0.5]]),
        np.array([ODD, 0.5], object),
    ],
    ids=range(10),
)
def test_a_mixture_that_no_dtype_holds_is_refused(client, value):
    for put in client.put, client.queue().put, lambda v: client.publish("x", {"k": v}), client.put(1).__add__:
        with fails("INVALID_ARGUMENT", "numbers that fit one dtype"):
            put(value)


@pytest.mark.parametrize("dtype", [None, "float32", "int64"])
@pytest.mark.parametrize(
    "value",
    [[MASKED], [[1.0, 2.0], MASKED], [1.0, np.ma.masked], np.ma.masked, Lazy(), deque([Lazy()]), [1, None], None],
    ids=range(8),
)
def test_no_mask_or_null_is_dropped(client, value, dtype):
    with fails("INVALID_ARGUMENT", "masked|got None"):
        client.put([value] if value is None else value, dtype=dtype)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (np.array([-np.inf], np.float16), "int32"),
        (np.array([2.0**63]), "int64"),
        (np.array([1.5], ml_dtypes.bfloat16), "int8"),
        ([Decimal("1e400")], "float64"),
        ([10**400], "float64"),
        ([Fraction(1, 2)], "int64"),
        ([2**64, 0], "uint64"),
        ([np.uint64(2**63), 0], "int64"),
    ],
    ids=range(8),
)
def test_a_named_dtype_changes_nothing_but_by_rounding(client, value, dtype):
    with fails("INVALID_ARGUMENT", f"{dtype} cannot hold"):
        client.put(value, dtype=dtype)


def test_the_dtype_of_a_call_or_of_an_array_takes_each_part_from_its_own(client):
    mixed = [0, np.uint64(ODD), True, 2.0, Fraction(6, 2), Decimal(ODD), np.array(4, np.int8), client.put(ODD)]
    expected = np.array([0, ODD, 1, 2, 3, ODD, 4, ODD], np.uint64)
    array = client.tensor_array("uint64")
    array.write(0, deque(mixed))
    assert same(client.put(mixed, dtype="uint64"), expected) and same(array.read(0), expected)
    assert same(client.put(mixed, dtype="float32"), expected.astype(np.float32))
    assert same(client.put([np.ma.array([1, 2]), [3, 4]]), np.array([[1, 2], [3, 4]]))


def test_a_masked_index_is_refused(client):
    with fails("INVALID_ARGUMENT", "masked"):
        client.put([1, 2])[np.ma.array([0, 1], mask=[0, 1])]


def test_a_list_that_contains_itself_is_refused(client):
    first, later = [], [[1]]
    first += first, first
    later.append(later)
    for value in first, later, deque([first]):
        with fails("INVALID_ARGUMENT", "rank of at most|inhomogeneous"):
            client.put(value)


def test_random_mixtures_arrive_exactly_or_not_at_all(client):
    rng = random.Random(3)
    numbers = [0, 1, -1, 255, 2**24 + 1, 2**53 + 1, -(2**63), 2**63, 2**64 - 1, 0.5, 1e300, 2j, True]
    kinds = [bool, int, float, complex, np.int8, np.uint8, np.int64, np.uint64, np.float16, np.float32]
    kinds += [np.complex64, ml_dtypes.bfloat16]
    leaves = []
    for kind in kinds:
        for number in numbers:
            with contextlib.suppress(TypeError, OverflowError), warnings.catch_warnings(action="ignore"):
                leaves.append(kind(number))
    n_accepted = 0
    for _ in range(2000):
        rows = [rng.choices(leaves, k=2) for _ in range(2)]
        rows[0] = rng.choice([rows[0], [rows[0][0]] * 2])
        exact = [[each.item() if isinstance(each, np.generic) else each for each in row] for row in rows]
        wrap = rng.choice([list, tuple, deque, np.array if rows[0][0] is rows[0][1] else list])
        try:
            tensor = client.put([wrap(rows[0]), rows[1]], dtype=rng.choice([None, None, "int64", "uint64"]))
        except tensord.Error as error:
            assert error.code == "INVALID_ARGUMENT"
            continue
        n_accepted += 1
        assert tensor.numpy().tolist() == exact, rows
    assert n_accepted > 500


def test_numpy_converts_a_tensor(client):
    tensor = client.put(pattern(MIB))
    assert np.array(tensor).flags.writeable
    assert same(np.asarray(tensor, np.float64), pattern(MIB).astype(np.float64))
    with pytest.raises(ValueError, match="needs a copy"):
        tensor.__array__(np.float64, copy=False)


def test_a_tensor_is_as_true_as_its_only_element(client):
    assert [bool(client.put(value)) for value in (False, True, [0.0], 3)] == [False, True, False, True]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(client.put([1, 1]))
    client.publish("done", False)
    with client.pipeline():
        assert not client.get("done")


@pytest.mark.timeout(300)
def test_a_tensor_over_4_gib(start_daemon):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < 12 << 30:
        missing("12 GiB of memory")
    client = start_daemon("--memory", "8.5G").connect()
    # The length is prime, so an offset that wrapped at 2^31 or 2^32 would land at another place in the row.
    row, n_rows = np.random.default_rng(2).integers(0, 256, 1_000_003, np.uint8), 4302
    equal = np.empty(row.size, bool)

    def rows_are(tensor, expected):
        return all(np.equal(each, expected, out=equal).all() for each in tensor.numpy().reshape(n_rows, -1))

    tiled = client.raw_ops.Tile(input=row, multiples=[n_rows])
    assert tiled.shape[0] > 2**32
    flat = client.put(tiled.numpy())
    assert rows_are(client.raw_ops.AddN(inputs=[flat.move(), tiled.move()]), row * np.uint8(2))

    x = client.put(np.broadcast_to(row, (n_rows, row.size)))
    assert rows_are(x, row)
    assert same(client.raw_ops.Unpack(value=x, num=n_rows)[-1], row)
    assert same(client.raw_ops.Slice(input=x, begin=[0, row.size - 2], size=[-1, 2]), np.tile(row[-2:], (n_rows, 1)))
    assert same(client.raw_ops.Sum(input=x, axis=0), row * np.uint8(n_rows % 256))
