"""An aggregating array adds 16-bit floats in float32."""

import concurrent.futures

import ml_dtypes
import numpy as np
import pytest

from support import MIB, same, wait_for_stats

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def terms_of(dtype, n, shape):
    return np.random.default_rng(0).normal(size=(n, *shape)).astype(dtype)


def summed(terms):
    return np.add.accumulate(terms.astype(np.float32))[-1].astype(terms.dtype)


def test_small_terms_are_not_lost_beside_a_large_sum(client, dtype):
    sums = client.tensor_array(dtype, size=1, aggregate=True)
    for term in [4096] + 128 * [0.5]:
        sums.write(0, [term])
    assert same(sums.read(0), np.array([4160], dtype))


@pytest.mark.parametrize("shape", [(), (0,), (3, 5), (MIB + 3,)])
@pytest.mark.parametrize("is_kept", [False, True])
def test_a_sum_is_rounded_once_and_its_terms_stay(client, dtype, shape, is_kept):
    terms = terms_of(dtype, 5, shape)
    sums = client.tensor_array(dtype, size=1, aggregate=True, clear_after_reads=1)
    kept = [client.put(term) for term in terms] if is_kept else []
    for term in kept or terms:
        sums.write(0, term)
    assert same(sums.read(0), summed(terms)) and all(map(same, kept, terms))
    del kept, term
    wait_for_stats(client, bytes_in_use=0)


def test_a_scatter_may_repeat_a_slot(client, dtype):
    terms = terms_of(dtype, 12, (300,))
    sums = client.tensor_array(dtype, size=2, aggregate=True)
    for rows in terms[:6], terms[6:]:
        sums.scatter([0, 1] * 3, rows)
    assert same(sums.gather([0, 1]), np.stack([summed(terms[0::2]), summed(terms[1::2])]))


def test_the_float32_sum_survives_crashes(supervise, dtype):
    service, terms = supervise(), terms_of(dtype, 6, (20000,))
    sums = service.connect().tensor_array(dtype, size=1, aggregate=True, name="sums")
    for i, term in enumerate(terms):
        sums.write(0, term)
        if i in (0, 2, 4):
            service.restart("kill")
    assert same(sums.read(0), summed(terms))


def test_a_gradient_array_rounds_after_each_write(client, dtype):
    forward = client.tensor_array(dtype, size=1)
    forward.write(0, [0])
    gradients = forward.grad("loss")
    for term in [4096] + 128 * [0.5]:
        gradients.write(0, [term])
    assert same(gradients.read(0), np.array([4096], dtype))


@pytest.mark.parametrize("is_journalled", [False, True])
def test_writers_that_run_ahead_leave_room_for_the_last(start_daemon, supervise, dtype, is_journalled):
    daemon, terms = (supervise if is_journalled else start_daemon)("--memory", "16M"), np.ones((3, MIB // 2), dtype)
    client = daemon.connect()
    reader = client.tensor_array(dtype, name="sums", aggregate=True, clear_after_reads=1)

    def write(term):
        sums = daemon.connect().get("sums")
        for step in range(20):
            sums.write(step, term, timeout=30)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        writes = []
        for term in terms:  # Each goes as far as it can before the next starts.
            writes.append(pool.submit(write, term))
            wait_for_stats(client, waiters=len(writes))
        assert all(same(reader.read(step, writes=3, timeout=30), summed(terms)) for step in range(20))
        for each in writes:
            each.result()
