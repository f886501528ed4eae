"""What the math recordings leave open, against NumPy, and when these ops work in place."""

import itertools

import numpy as np
import pytest

import math_checks
from support import counted, fails

BINARY = ("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum")


@pytest.fixture
def client(start_daemon):
    return start_daemon().connect()


@pytest.mark.parametrize("check", math_checks.CHECKS, ids=lambda check: check.__name__)
def test_edges_are_as_in_numpy(client, check):
    check(client)


@pytest.mark.parametrize(("op", "moved"), list(itertools.product(BINARY, "xy")))
def test_a_binary_op_writes_into_a_moved_input_of_the_full_size(client, op, moved):
    whole, row = np.arange(1, 60001, dtype=np.float32).reshape(200, 300), np.arange(1, 301, dtype=np.float32)
    other = "y" if moved == "x" else "x"
    tensors = {moved: client.put(whole), other: client.put(row.reshape(1, 1, 300))}
    want = getattr(client.raw_ops, op)(**tensors).numpy().copy()
    with counted(client) as growth:
        got = getattr(client.raw_ops, op)(**{name: tensor.move() for name, tensor in tensors.items()})
    assert (growth["buffers_forwarded"], growth["buffers_allocated"]) == (1, 0)
    np.testing.assert_array_equal(got.numpy(), want, strict=True)


def test_a_cast_of_the_same_width_writes_into_a_moved_input(client):
    x = client.put(np.arange(50000, dtype=np.int32))
    with counted(client) as growth:
        y = client.raw_ops.Cast(x=x.move(), DstT="float32")
    assert (growth["buffers_forwarded"], growth["buffers_allocated"]) == (1, 0)
    np.testing.assert_array_equal(y.numpy(), np.arange(50000, dtype=np.float32), strict=True)


def test_an_input_that_is_seen_elsewhere_or_whose_op_fails_is_not_written(client):
    values = np.arange(50000, dtype=np.float32)
    x = client.put(values, name="x")
    with fails("INVALID_ARGUMENT", "broadcast"):
        client.raw_ops.Mul(x=x.move(), y=values[:2])
    client.raw_ops.Sqrt(x=x.move())
    client.raw_ops.Cast(x=client.get("x").move(), DstT="int32")
    np.testing.assert_array_equal(client.get("x").numpy(), values, strict=True)


def test_results_that_move_no_element_are_views(client):
    ops, x = client.raw_ops, client.put(np.zeros((40, 1, 1000), np.int32))
    with counted(client) as growth:
        ops.Transpose(x=x, perm=[1, 0, 2])
        ops.BroadcastTo(input=x, shape=[1, 40, 1, 1000])
        ops.StridedSlice(input=x, begin=[3], end=[-3], strides=[1])
        ops.Cast(x=x, DstT="uint32")
        ops.Max(input=x, axis=1)
    assert growth["buffers_allocated"] == 0


def test_huge_sizes_and_steps_do_not_overflow(client):
    ops, x, most = client.raw_ops, np.arange(12).reshape(4, 3), 2**63 - 1
    assert ops.StridedSlice(input=x, begin=[-most - 1], end=[most], strides=[most]).numpy().tolist() == [[0, 1, 2]]
    assert ops.StridedSlice(input=x, begin=[most], end=[-most - 1], strides=[-most - 1]).numpy().tolist() == [
        [9, 10, 11]
    ]
    empty = ops.BroadcastTo(input=np.zeros((0, 1, 1)), shape=[0, 2**40, 1])
    with fails("INVALID_ARGUMENT", "overflow"):
        ops.Mul(x=empty, y=ops.Transpose(x=empty, perm=[0, 2, 1]))
    with fails("INVALID_ARGUMENT", "overflow"):
        ops.BroadcastTo(input=1.0, shape=[2**40, 2**40])
    with fails("RESOURCE_EXHAUSTED"):
        ops.Max(input=empty, axis=0)
    with fails("INVALID_ARGUMENT"):
        ops.StridedSlice(input=x, begin=[0] * 15, end=[0] * 15, strides=[1] * 15, new_axis_mask=-1)


@pytest.mark.parametrize("dtype", ["bool", "quint8", "float8_e5m2", "string"])
def test_arithmetic_names_a_dtype_that_it_refuses(client, dtype):
    x = client.put([b"1" if dtype == "string" else 1], dtype=dtype)
    for op in BINARY:
        with fails("INVALID_ARGUMENT", dtype):
            getattr(client.raw_ops, op)(x=x, y=x)
    with fails("INVALID_ARGUMENT", dtype):
        client.raw_ops.Sqrt(x=x)


@pytest.mark.parametrize(("op", "dtype"), [("Neg", "uint8"), ("Neg", "bool"), ("Abs", "uint32"), ("Abs", "complex64")])
def test_neg_and_abs_work_in_place_and_refuse_what_tensorflow_does(client, op, dtype):
    function, x = getattr(client.raw_ops, op), client.put(np.full(50000, -2, np.float32))
    with counted(client) as growth:
        assert np.all(function(x=x.move()).numpy() == 2)
    assert (growth["buffers_forwarded"], growth["buffers_allocated"]) == (1, 0)
    with fails("INVALID_ARGUMENT", dtype):
        function(x=np.ones(3, dtype))


def test_a_mean_does_not_depend_on_the_thread_count(start_daemon):
    x = np.random.default_rng(6).standard_normal((1031, 2053), np.float32)

    def means(threads):
        ops = start_daemon("--threads", threads).connect().raw_ops
        return [ops.Mean(input=x, axis=axis).numpy().tobytes() for axis in (0, 1, [0, 1])]

    assert means(1) == means(3)
