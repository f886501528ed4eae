"""Connecting, private daemons, threads and the life of a handle."""

import gc
import os
import select
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensord
from support import MIB, PATIENCE_S, fails, forked, pattern, same, wait_for_stats, wait_until


def children():
    return set(Path(f"/proc/self/task/{threading.get_native_id()}/children").read_text().split())


def test_a_private_daemon_takes_flags_and_ends_with_its_block():
    before = children()
    with tensord.spawn(memory="64M", inline_bytes=0, threads=None) as client:
        assert len(children() - before) == 1
        assert client.stats()["bytes_limit"] == 64 * MIB
        view = client.put(pattern(MIB), name="x").numpy()
        assert tensord.connect(Path(client.address), label="other").list() == ["x"]
    assert children() == before
    assert not Path(client.address).parent.exists()
    assert same(view, pattern(MIB))


def test_a_private_daemon_lasts_as_long_as_a_handle_needs_it():
    before = children()
    x = tensord.spawn().put(pattern(MIB))
    gc.collect()
    assert same(x, pattern(MIB))
    del x
    assert children() == before


def test_a_private_daemon_ends_when_its_process_is_killed():
    def spawn_and_wait(pipe):
        client = tensord.spawn()
        pipe.send((client.address, *children()))
        pipe.recv()

    with forked(spawn_and_wait) as owner:
        address, pid = owner.receive()
        with open(os.pidfd_open(int(pid)), "rb", buffering=0) as ended:
            owner.kill()
            assert select.select([ended], [], [], PATIENCE_S)[0]
    assert not Path(address).parent.exists()


def test_a_private_daemon_outlives_the_thread_that_spawned_it_and_a_forked_child():
    with ThreadPoolExecutor(1) as pool:
        client, thread = pool.submit(lambda: (tensord.spawn(), threading.get_native_id())).result()
    wait_until(lambda: not Path(f"/proc/self/task/{thread}").exists())  # A join returns a little before this.
    with client:
        with forked(lambda _: client.close()):
            pass
        assert tensord.connect(client.address).stats()["connections"] == 2


@pytest.mark.parametrize(("flags", "message"), [({"memory": "lots"}, "--memory.*'lots'"), ({"colour": 1}, "--colour")])
def test_spawn_says_why_the_daemon_did_not_start(flags, message):
    before = children()
    with pytest.raises(tensord.Error, match=message):
        tensord.spawn(**flags)
    assert children() == before


def test_connect_finds_the_socket_in_the_environment(daemon, monkeypatch):
    monkeypatch.setenv("TENSORD_SOCKET", daemon.address)
    assert tensord.connect().address == daemon.address


def test_connect_waits_for_a_daemon_only_if_it_has_a_timeout(daemon, start_daemon):
    address = daemon.address + "2"
    with fails("UNAVAILABLE", address):
        tensord.connect(address)
    with fails("DEADLINE_EXCEEDED", address):
        tensord.connect(address, timeout=0.02)
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(tensord.connect, address, timeout=PATIENCE_S)
        wait_until(connecting.running)
        start_daemon(address=address)
        assert connecting.result().address == address


@pytest.mark.parametrize("address", ["", "/" + "x" * 200, "/tmp/a\0b"], ids=["empty", "long", "nul"])
def test_connect_refuses_an_impossible_path(address):
    with fails("INVALID_ARGUMENT", "path"):
        tensord.connect(address)


def test_garbage_collection_releases_handles(daemon, client):
    observer = daemon.connect()
    x = client.put(pattern(MIB))
    assert observer.stats()["bytes_in_use"] == MIB
    del x  # A large buffer goes without a further call on this client.
    wait_for_stats(observer, bytes_in_use=0, handles=0)


def test_an_op_takes_keywords_that_are_built_at_run_time(client):
    arguments = {name.lower(): value for name, value in {"VALUE": [1, 2], "AXIS": 0, "NUM_SPLIT": 2}.items()}
    assert [piece.numpy().tolist() for piece in client.raw_ops.Split(**arguments)] == [[1], [2]]


def test_threads_share_a_client(client):
    def work(seed):
        for size in (64, 100_000, 2 * MIB) * 10:
            x = pattern(size, seed)
            with client.pipeline():
                y = client.raw_ops.TileGrad(input=client.raw_ops.Tile(input=x, multiples=[2]).move(), multiples=[2])
            assert same(y, 2 * x)
            assert same(client.raw_ops.Snapshot(input=y.move()), 2 * x)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    wait_for_stats(client, handles=0, bytes_in_use=0)


def test_a_handle_can_be_released_and_its_client_closed_while_others_use_them(daemon):
    def read_until_refused(x, reading):
        with pytest.raises(tensord.Error, match=r"released|closed"):
            while True:
                assert x.numpy()[-1] == 7
                reading.set()

    for attempt in range(20):
        client, reading = daemon.connect(), threading.Event()
        x = client.put(np.full(MIB, 7, np.uint8))
        with ThreadPoolExecutor(3) as pool:
            readers = [pool.submit(read_until_refused, x, reading) for _ in range(3)]
            assert reading.wait(PATIENCE_S)
            (x.release if attempt % 2 else client.close)()
        assert [reader.result() for reader in readers] == [None] * 3


def test_ops_devices_and_handles_describe_themselves(start_daemon, tmp_path):
    client = start_daemon(env={"OCL_ICD_VENDORS": tmp_path}).connect()  # Leaves the OpenCL drivers unloaded.
    assert {"Snapshot", "Split", "TensorArrayV3", "Tile", "TileGrad", "Unpack"} <= set(dir(client.raw_ops))
    assert "Publish" not in dir(client.raw_ops)
    assert client.raw_ops.Tile.__doc__.startswith("Tile(*, input: tensor, multiples: indices) -> (output: tensor)")
    assert {device["name"]: device["available"] for device in client.devices()}["cpu"]
    assert repr(client.put(np.zeros((2, 3), np.float32))) == "<tensord.Tensor float32 (2, 3) on cpu>"
    assert repr(client.tensor_array("int8")) == "<tensord.TensorArray int8>"
