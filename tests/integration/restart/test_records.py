"""Journals whose checksums are right, and whose records have been changed at random."""

import contextlib
import os
import random

import numpy as np
import pytest

import tensord
from support.journal import read_records, varint, write_records
from support.program import Program, use_up

N_KINDS, ARRAY = 16, 7
NUMBERS = [0, 1, 2, 3, 64, 2**24, 2**31 - 1, 2**32 - 1, 2**61, 2**62, 2**63 - 1, 2**63, 2**64 - 1]


def mutate(records, choices):
    """Drops a record, copies one, or changes one field. Every kind is as likely as any other."""
    kind = choices.choice(sorted({record[0] for record in records.values()}))
    key = choices.choice([key for key, record in records.items() if record[0] == kind])
    record, luck = records[key], choices.random()
    if luck < 0.1:
        return records | ({key: b""} if luck < 0.05 else {max(records) + 1: record})
    bounds = [0, *(i + 1 for i, byte in enumerate(record) if byte < 0x80)]
    field = choices.randrange(len(bounds) - 1)
    start, end = bounds[field : field + 2]
    number = choices.choice(choices.choice([NUMBERS, list(records), [record[start] ^ 1 << i for i in range(7)]]))
    return records | {key: record[:start] + varint(number) + record[end:]}


@pytest.fixture
def service(supervise):
    return supervise("--memory", "16M")


@contextlib.contextmanager
def stopped_amid_a_program(service, seed):
    """Gives the journal's records. The program's handles, views and drafts are among them."""
    program = Program(service.connect(), seed)
    for _ in range(400):
        program.step()
    service.stop()
    yield read_records(service.store["journal"])


def is_refused(service, records):
    """If so, the store is as it was."""
    write_records(service.store["journal"], records)
    names, records = sorted(service.store), read_records(service.store["journal"])
    try:
        service.start()
    except RuntimeError as error:
        assert "status 1\n" in str(error) and str(error).endswith("`systemctl stop` discards them\n")
        assert "restart journal" in str(error).splitlines()[-1]
        assert (sorted(service.store), read_records(service.store["journal"])) == (names, records)
        return True
    return False


def use_everything(address):
    with tensord.connect(address) as client:
        program = Program(client, 0)
        program.named(use_up)
        for _ in range(20):
            with contextlib.suppress(ValueError, KeyError):  # Python's own, for a value that is not what it was.
                program.step()
        client.delete(prefix="")


@pytest.mark.parametrize(
    ("seed", "n_mutations"), [(0, 60), *(pytest.param(seed, 200, marks=pytest.mark.long) for seed in range(1, 9))]
)
def test_changed_records_are_refused_or_do_no_harm(service, seed, n_mutations):
    choices, n_refused = random.Random(seed), 0
    with stopped_amid_a_program(service, seed) as records:
        segments = {name: os.dup(fd) for name, fd in service.store.items() if name != "journal"}
        for _ in range(n_mutations):
            if is_refused(service, mutate(records, choices)):
                n_refused += 1
                continue
            use_everything(service.address)
            service.stop()
            for name in segments.keys() - service.store.keys():
                service.store[name] = os.dup(segments[name])
        for fd in segments.values():
            os.close(fd)
    assert 0 < n_refused < n_mutations


def test_an_unknown_kind_or_a_segment_without_a_record_is_refused(service):
    with stopped_amid_a_program(service, 0) as records:
        last_segment = max((record, key) for key, record in records.items() if record[0] == 1)[1]
        assert is_refused(service, records | {last_segment: b""})
        for kind in 0, N_KINDS + 1:
            assert is_refused(service, records | {max(records) + 1: bytes([kind])})
        assert not is_refused(service, records)


@pytest.mark.parametrize("has_counted", [False, True])
def test_a_batch_of_slots_counts_from_when_its_array_has_its_number(service, has_counted):
    """The journal is as a crash leaves it between writing a large change's slots and dropping the earlier ones."""
    numbers = np.arange(3000, dtype=np.int32)
    with service.connect() as client:
        terms = client.put(numbers, name="terms")
        array = client.tensor_array("int32", len(numbers), name="array", aggregate=True)
        array.scatter(numbers, terms)
        before = read_records(service.store["journal"])
        array.scatter(numbers, terms)
        service.stop()
    after = read_records(service.store["journal"])
    counted = {key: record for key, record in after.items() if record[0] == ARRAY and has_counted}
    assert not is_refused(service, after | before | counted)
    for _ in range(2):
        service.restart("kill")
    assert np.array_equal(service.connect().get("array").gather(numbers), (1 + has_counted) * numbers)
