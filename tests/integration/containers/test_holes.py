"""Where holes cannot be punched, resident pages stay within the budget, and the store stays usable."""

import contextlib
import fcntl
import os
import random
from pathlib import Path

import numpy as np
import pytest

import tensord
from support import KIB, MIB, fails, pattern, same

BUDGET = 16 * MIB
NO_HOLES = "punch remove"


def segments(daemon):
    paths = []
    for path in Path(f"/proc/{daemon.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            paths += [path] * os.readlink(path).startswith("/memfd:tensord ")
    return paths


def resident_bytes(daemon):
    return sum({file.st_ino: 512 * file.st_blocks for file in map(os.stat, segments(daemon))}.values())


def fill(client, size, value):
    return client.raw_ops.Fill(dims=[size], value=np.uint8(value))


@pytest.mark.parametrize("refused", ["punch", NO_HOLES])
def test_an_empty_store_has_room_for_any_writer(start_daemon, sandbox, refused):
    daemon = start_daemon("--memory", BUDGET, env=sandbox(refused))
    for seed in range(4):
        client = daemon.connect()
        assert same(client.put(pattern(10 * MIB, seed)), pattern(10 * MIB, seed))
        assert (fill(client, BUDGET - MIB, seed).numpy() == seed).all()
        assert client.stats()["bytes_resident"] == resident_bytes(daemon) <= BUDGET
    assert "warning" not in daemon.stderr


def test_pages_that_cannot_go_stay_charged_and_are_reused(start_daemon, sandbox):
    daemon = start_daemon("--memory", BUDGET, env=sandbox(NO_HOLES))
    first, second = daemon.connect(), daemon.connect()
    large, after_it = first.put(pattern(10 * MIB)), first.put(pattern(MIB))
    large.release()
    assert first.stats()["bytes_resident"] == resident_bytes(daemon) == 11 * MIB
    with fails("RESOURCE_EXHAUSTED", "cannot punch holes"):
        second.put(pattern(10 * MIB))
    assert same(first.put(pattern(10 * MIB, 1)), pattern(10 * MIB, 1)) and same(after_it, pattern(MIB))
    after_it.release()
    first.list()
    assert same(second.put(pattern(10 * MIB, 2)), pattern(10 * MIB, 2))


def test_random_work_keeps_its_bytes_within_the_budget_and_over_a_crash(supervise, sandbox):
    daemon = supervise("--memory", BUDGET, env=sandbox(NO_HOLES))
    clients, stored, rng, n_stored = [daemon.connect() for _ in range(3)], {}, random.Random(1), 0
    for step in range(400):
        client, name, size = rng.choice(clients), str(rng.randrange(5)), rng.choice([KIB, 64 * KIB, MIB, 5 * MIB])
        value = np.full(size, step % 256, np.uint8)
        try:
            client.publish(name, value if step % 2 else fill(client, size, value[0]))
            stored[name], n_stored = value, n_stored + 1
        except tensord.Error as error:
            assert error.code == "RESOURCE_EXHAUSTED"
            client.delete(prefix="")
            stored.clear()
        assert resident_bytes(daemon) <= BUDGET
        if step % 100 == 99:
            daemon.restart("kill")
        assert all(same(client.get(name), value) for name, value in stored.items())
    assert n_stored > 300


def test_a_read_only_user_still_cannot_shrink_a_segment(start_daemon, sandbox):
    daemon = start_daemon("--memory", BUDGET, "--read-only-users", os.getuid(), env=sandbox(NO_HOLES))
    client = daemon.connect()
    assert same(client.put(pattern(MIB)), pattern(MIB))
    client.list()
    with open(segments(daemon)[0], "rb") as uploads:
        assert fcntl.fcntl(uploads, fcntl.F_GET_SEALS) & fcntl.F_SEAL_SHRINK


def test_a_compaction_borrows_no_pages_that_it_could_not_return(start_daemon, sandbox):
    daemon = start_daemon("--memory", BUDGET, env=sandbox(NO_HOLES))
    client = daemon.connect()
    whole, after_it = client.put(pattern(15 * MIB)), client.put(pattern(MIB // 2))
    start = whole[: MIB // 2]
    whole.release()
    with fails("RESOURCE_EXHAUSTED"):
        client.put(pattern(5 * MIB))
    assert resident_bytes(daemon) <= BUDGET and client.put(1).item() == 1
    assert same(start, pattern(2 * MIB)) and same(after_it, pattern(MIB // 2))
