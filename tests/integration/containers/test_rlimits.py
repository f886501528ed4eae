"""Segments, mappings and the journal fit under RLIMIT_AS and RLIMIT_FSIZE, or the error names the limit."""

import os
import resource
import subprocess

import numpy as np
import pytest

import tensord
from support import KIB, MIB, PATIENCE_S, SANITIZED, fails, forked, pattern, same
from support.processes import status_bytes

limits_address_space = pytest.mark.skipif(SANITIZED, reason="a sanitizer reserves terabytes of address space")


def leave_address_space(pid, more_bytes):
    resource.prlimit(pid, resource.RLIMIT_AS, 2 * (status_bytes(pid, "VmSize") + more_bytes,))


@limits_address_space
def test_many_uploaders_fit_in_the_daemons_address_space(start_daemon):
    daemon = start_daemon("--memory", "2G", "--threads", 2)
    leave_address_space(daemon.pid, 512 * MIB)
    for seed in range(32):
        daemon.connect().put(pattern(64 * KIB, seed), name=str(seed))
    client = daemon.connect()
    assert all(same(client.get(str(seed)), pattern(64 * KIB, seed)) for seed in range(32))
    with fails("RESOURCE_EXHAUSTED", "the daemon cannot map.*RLIMIT_AS"):
        client.empty([600 * MIB], "uint8")


@limits_address_space
def test_empty_segments_make_way_also_after_a_restart(supervise):
    daemon = supervise("--memory", "2G", "--threads", 2)
    leave_address_space(daemon.pid, 64 * MIB)
    clients = [daemon.connect() for _ in range(4)]
    for seed, client in enumerate(2 * clients):
        assert same(client.put(pattern(24 * MIB, seed)), pattern(24 * MIB, seed))
        client.list()
    clients[0].put(pattern(24 * MIB), name="x")
    daemon.restart("kill")
    with open(f"/proc/{daemon.pid}/maps") as maps:
        assert maps.read().count("/memfd:tensord ") == 1
    assert same(clients[1].get("x"), pattern(24 * MIB))
    assert same(clients[1].put(pattern(24 * MIB, 9)), pattern(24 * MIB, 9))


@limits_address_space
def test_a_daemon_whose_address_space_is_full_goes_on_serving(start_daemon):
    daemon = start_daemon("--memory", "2G", "--threads", 2)
    leave_address_space(daemon.pid, 32 * MIB)
    client = daemon.connect()
    with fails("RESOURCE_EXHAUSTED", "RLIMIT_AS"):
        for i in range(1000):
            client.put(pattern(64 * KIB, i), name=str(i))
    assert all(same(daemon.connect().get(str(i)), pattern(64 * KIB, i)) for i in range(20))


@limits_address_space
def test_a_client_maps_only_what_it_needs_of_large_segments(start_daemon):
    def read_and_write(_):
        leave_address_space(os.getpid(), 160 * MIB)
        client = tensord.connect(daemon.address)
        views = [client.get(f"{seed}/{size}").numpy() for seed in range(3) for size in sizes]
        with forked(lambda _: check(views)):
            client.put(pattern(5 * MIB, 7), name="theirs")
        with fails("RESOURCE_EXHAUSTED", "this process cannot map 200 MiB.*RLIMIT_AS"):
            client.get("huge").numpy()
        client.close()
        check(views)

    def check(views):
        assert all(same(view, pattern(sizes[i % len(sizes)], i // len(sizes))) for i, view in enumerate(views))

    daemon, sizes = start_daemon("--memory", "2G"), (3 * MIB + 64, 64 * KIB, 7 * MIB, 100 * KIB)
    for seed in range(3):
        writer = daemon.connect()
        for size in sizes:
            writer.put(pattern(size, seed), name=f"{seed}/{size}")
    writer.publish("huge", writer.raw_ops.Fill(dims=[200 * MIB], value=np.uint8(1)))
    with forked(read_and_write):
        pass
    assert same(writer.get("theirs"), pattern(5 * MIB, 7))


@limits_address_space
def test_workers_that_do_not_fit_name_the_limit(build, tmp_path):
    command = ["sh", "-c", 'ulimit -v 200000; exec "$@"', "sh", build / "tensord", "--threads", "1000"]
    done = subprocess.run([*command, "--socket", "s"], cwd=tmp_path, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode == 1 and "--threads" in done.stderr and "RLIMIT_AS" in done.stderr


def test_segments_fit_under_a_limit_on_the_size_of_files(daemon, client):
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, 2 * (MIB + 100,))
    sizes = [4, 40 * KIB, 600 * KIB, MIB] * 4
    tensors = [client.put(pattern(size, seed)) + 1 for seed, size in enumerate(sizes)]
    with fails("RESOURCE_EXHAUSTED", "File too large.*RLIMIT_FSIZE"):
        client.put(pattern(2 * MIB))
    assert all(same(x, pattern(sizes[seed], seed) + 1) for seed, x in enumerate(tensors))


def test_the_journal_lasts_under_a_limit_on_the_size_of_files(supervise):
    daemon = supervise()
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, 2 * (250 * KIB,))
    client = daemon.connect()
    for step in range(1000):
        client.publish(str(step % 20), {}, metadata={"step": str(step), "notes": "n" * KIB})
    with fails("RESOURCE_EXHAUSTED", "journal cannot grow.*RLIMIT_FSIZE"):
        client.publish("long", {}, metadata={"notes": "n" * MIB})
    daemon.restart("kill")
    assert len(client.list()) == 20 and client.get("19").metadata["step"] == "999"
