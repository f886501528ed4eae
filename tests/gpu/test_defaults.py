"""Integer division, sums of halves and compaction, on the host and on each kind of GPU."""

import concurrent.futures

import ml_dtypes
import numpy as np
import pytest

from support import MIB, fails, pattern, same, wait_until
from support.wire import Wire, handle


@pytest.fixture(params=["cpu", "gpu:0", "opencl:0"])
def device(request):
    return request.param


@pytest.fixture
def start(device, start_on, start_daemon):
    return start_daemon if device == "cpu" else start_on


def test_integer_division_by_zero_changes_nothing(start):
    client = start().connect()
    for dtype in "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64":
        for size, zero_at in (1, 0), (7, 3), (5000, 4999):
            values = (np.arange(size) % 100 + 1).astype(dtype)
            divisors = np.full(size, -3).astype(dtype)
            divisors[zero_at] = 0
            x, y = client.put(values), client.put(divisors)
            with fails("INVALID_ARGUMENT", "integer division by zero"):
                client.raw_ops.RealDiv(x=x.move(), y=y.move())
            with fails("INVALID_ARGUMENT", "integer division by zero"):
                client.raw_ops.RealDiv(x=x.move(), y=np.zeros((), dtype))
            assert same(x, values) and same(y, divisors)
            assert same(client.raw_ops.RealDiv(x=x.move(), y=np.full(size, 2, dtype)), values // 2)
    assert client.raw_ops.RealDiv(x=np.zeros((0, 2), int), y=[1, 0]).shape == (0, 2)
    assert client.raw_ops.RealDiv(x=[1.0], y=[0.0]).item() == np.inf


def test_halves_are_summed_in_float32(start):
    client = start().connect()
    for dtype in np.float16, ml_dtypes.bfloat16:
        terms = np.random.default_rng(0).normal(size=(6, 3000)).astype(dtype)
        sums = client.tensor_array(dtype, size=1, aggregate=True)
        for term in terms:
            sums.write(0, client.put(term))
        assert same(sums.read(0), np.add.accumulate(terms.astype(np.float32))[-1].astype(dtype))


def test_slices_are_compacted(start, device):
    client = start("--memory" if device == "cpu" else "--gpu-memory", "10M").connect()
    tables = [pattern(2 * MIB, i).reshape(512, -1) for i in range(12)]
    rows = [client.put(table)[i] for i, table in enumerate(tables)]
    assert all(row.device == device and same(row, tables[i][i]) for i, row in enumerate(rows))


def test_a_timeout_lets_a_compaction_finish(start_cuda, emulator):
    daemon = start_cuda("--gpu-memory", "16M")
    client, writer = daemon.connect(), daemon.connect()
    whole = client.put(pattern(12 * MIB))
    start = whole[:100]
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        written = pool.submit(lambda: writer.put(pattern(8 * MIB, 1), timeout=0.5))
        wait_until(lambda: client.stats()["waiters"] or written.done())
        with emulator.held():
            whole.release()
            with fails("DEADLINE_EXCEEDED"):  # This deadline comes after the writer's.
                client.get("absent", timeout=0.5)
        written.exception()
    assert same(start, pattern(400))


def test_a_slice_that_a_client_has_mapped_is_not_compacted(start_cuda):
    daemon = start_cuda("--gpu-memory", "16M")
    client, wire = daemon.connect(), Wire(daemon.address)
    client.publish("start", client.put(pattern(12 * MIB))[:100])
    wire.call("Get", 1, name="start")
    wire.call("MapGpu", 2, tensor=handle(1))
    with fails("RESOURCE_EXHAUSTED"):
        client.put(pattern(8 * MIB))
    wire.close()
