"""The daemon's own upkeep, which no one request asks for: compacting the journal, and taking and returning pages."""

import contextlib

import numpy as np
import pytest

import tensord
from faults.injector import SYSTEM, Mode, modes
from faults.scenarios import LARGE
from faults.sweep import assert_clean, attempted, for_each_fault
from support import KIB, MIB, same

pytestmark = pytest.mark.parametrize("rig", ["daemon"], indirect=True)
# Each takes many requests, whose own allocations and sends have their scenarios.
ONCE, TWICE, FOUR = Mode("once", SYSTEM), Mode("twice", SYSTEM, 2), Mode("four", SYSTEM, 4)


@contextlib.contextmanager
def new_daemon_with_a_bystander(rig):
    """Gives a client. The bystander must then be whole, also after a crash."""
    rig.renew()
    rig.witness.publish("bystander", LARGE)
    with tensord.connect(rig.daemon.address) as client:
        yield client
    assert same(rig.witness.get("bystander"), LARGE)
    rig.daemon.restart("kill")
    assert same(rig.witness.get("bystander"), LARGE)


@modes(ONCE, long=[TWICE, FOUR])
def test_the_journal_grows_and_shrinks_without_losing_a_name(rig, mode):
    def attempt(fault):
        sizes, errors, stored = [], [], {}
        with new_daemon_with_a_bystander(rig) as client, rig.injector.failing(fault):
            for step, n_bytes in enumerate([2 * MIB, 0, *[100 * KIB] * 12]):
                metadata = {"step": str(step), "notes": "n" * n_bytes}
                _, error = attempted(lambda metadata=metadata: client.publish("notes", {}, metadata=metadata))
                errors.append(error)
                stored = stored if error else metadata
                sizes.append(client.stats()["journal_bytes"])
        for error in errors:
            assert_clean(error, fault)
        assert rig.witness.get("notes").metadata == stored
        assert fault.call or sizes[-1] < max(sizes) / 2, sizes

    for_each_fault(mode, attempt)


@modes(long=[ONCE, TWICE, FOUR])
def test_pages_pass_between_heaps_without_changing_a_tensor(rig, mode):
    """Two of these are over the budget, so each takes its pages from the last."""
    size, strikes = 9 * MIB, set()

    def attempt(fault):
        errors = []
        with new_daemon_with_a_bystander(rig) as client:
            client.put(LARGE), client.raw_ops.Fill(dims=[MIB], value=np.uint8(0)).numpy()  # These map its segments.
            with rig.injector.failing(fault):
                for value, make in enumerate([fill, upload, fill], 1):
                    x, error = attempted(lambda value=value, make=make: make(client, value).numpy())
                    errors.append(error)
                    assert error or (x.size == size and (x == value).all())
                    del x
        for error in errors:
            assert_clean(error, fault)
        strikes.add(fault.call)

    def fill(client, value):
        return client.raw_ops.Fill(dims=[size], value=np.uint8(value))

    def upload(client, value):
        return client.put(np.full(size, value, np.uint8))

    for_each_fault(mode, attempt)
    assert strikes >= {"madvise", "fallocate"}


@modes(ONCE)
def test_long_work_is_done_even_without_a_stack_for_its_chore(rig, mode):
    numbers, strikes = np.arange(3000, dtype=np.int32), set()
    rig.witness.publish("numbers", numbers)

    def attempt(fault):
        with tensord.connect(rig.daemon.address) as client:
            array, rows = client.tensor_array("int32", name="array"), client.get("numbers")
            with rig.injector.failing(fault):
                _, error = attempted(lambda: array.scatter(rows, rows))
            assert_clean(error, fault)
            assert array.size() == 0 if error else same(array.gather(rows), numbers)
            client.delete("array")
        strikes.add(None if error else fault.call)

    for_each_fault(mode, attempt)
    assert "mmap" in strikes
