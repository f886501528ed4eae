"""A view that a process can still read never changes, and costs the store no more than its own tensor."""

import gc
import os
import re
from pathlib import Path

import numpy as np
import pytest

import tensord
from support import MIB, counted, fails, forked, pattern, same, wait_for_stats

BUDGET = 64 * MIB
VALUES = pattern(4 * MIB, seed=1)
PART = slice(1000, 900_000, 7)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--memory", BUDGET)


def refill(client):
    """Fills the store to the brim, by upload and then by op, empties it, and returns the share that was usable."""
    makers = [
        lambda: client.put(np.full(MIB // 4, -1, np.int32)),
        lambda: client.raw_ops.Fill(dims=[MIB // 4], value=np.int32(-1)),
    ]
    counts = []
    for make in makers:
        tensors = []
        with pytest.raises(tensord.Error, match="RESOURCE_EXHAUSTED"):
            for _ in range(BUDGET // MIB + 1):
                tensors.append(make())
        counts.append(len(tensors))
    tensors.clear()
    return min(counts) * MIB / BUDGET


def assert_all_returns(client):
    wait_for_stats(client, bytes_in_use=0, bytes_leased=0)
    assert refill(client) > 0.98


@pytest.fixture(params=["uploaded", "computed"])
def make(request):
    """Uploads lie in their client's own segments, and results in the daemon's."""

    def computed(client, values):
        return client.raw_ops.Snapshot(input=client.put(values))

    return tensord.Client.put if request.param == "uploaded" else computed


def test_a_view_is_the_daemons_memory_and_cannot_be_written(client):
    x = client.put(VALUES)
    with counted(client) as growth:
        first, second = x.numpy(), np.asarray(x)
    assert growth["buffers_allocated"] == 0
    assert np.shares_memory(first, second)
    for view in (first, client.put([1, 2]).numpy(), client.put([]).numpy()):
        assert not view.flags.writeable
        with pytest.raises(ValueError, match="WRITEABLE"):
            view.flags.writeable = True


def test_a_slice_outlives_its_handle_client_and_name(daemon, client, make):
    owner = daemon.connect()
    others = [make(owner, pattern(4 * MIB)) for _ in range(3)]  # Its neighbours, which must not stay with it.
    x = make(owner, VALUES)
    owner.publish("x", x)
    assert all(same(other, pattern(4 * MIB)) for other in others)
    part = x.numpy()[PART]
    del others
    gc.collect()

    for let_go in (x.release, owner.close, lambda: client.delete("x")):
        let_go()
        wait_for_stats(client, bytes_in_use=VALUES.nbytes)
        assert refill(client) >= 0.9
        assert same(part, VALUES[PART])
    wait_for_stats(client, bytes_leased=VALUES.nbytes)
    del part
    assert_all_returns(client)


def test_closing_keeps_only_what_is_still_viewed(daemon, client, make):
    owner = daemon.connect()
    unviewed = [make(owner, VALUES) for _ in range(3)]
    views = [make(owner, pattern(4 * MIB, seed)).numpy() for seed in range(4)]
    owner.close()
    while views:
        wait_for_stats(client, bytes_in_use=len(views) * 4 * MIB)
        refill(client)
        assert all(same(view, pattern(4 * MIB, seed)) for seed, view in enumerate(views))
        views.pop()
    assert_all_returns(client)
    del unviewed


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_view_outlives_the_daemon(daemon, client, make, end):
    view = make(client, VALUES).numpy()
    getattr(daemon, end)()
    client.close()
    assert same(view, VALUES)


def report_when_asked(pipe, views, inherited):
    for tensor in inherited:
        tensor.release()
    while pipe.recv():
        pipe.send(same(views[0], VALUES[PART]))


def is_intact(child):
    child.send(True)
    return child.receive()


@pytest.mark.parametrize("parent_closes", [False, True])
@pytest.mark.parametrize("child_is_killed", [False, True])
def test_a_forked_child_keeps_a_view_that_its_parent_releases(daemon, client, make, parent_closes, child_is_killed):
    parent = daemon.connect()
    unviewed = make(parent, pattern(16 * MIB))
    views = [make(parent, VALUES).numpy()[PART]]
    with forked(report_when_asked, views, [unviewed]) as child:
        views.clear()
        unviewed.release()
        if parent_closes:
            parent.close()
        wait_for_stats(client, bytes_in_use=VALUES.nbytes, bytes_leased=VALUES.nbytes)
        assert refill(client if parent_closes else parent) >= 0.9
        assert is_intact(child)
        if child_is_killed:
            child.kill()
        else:
            child.send(False)
    assert_all_returns(client)


def test_a_forked_child_keeps_a_view_when_its_parent_is_killed(daemon, client, make):
    def fork_and_wait(pipe):
        parent = tensord.connect(daemon.address)
        tensors = [make(parent, pattern(16 * MIB)), make(parent, VALUES)]
        views = [tensors[1].numpy()[PART]]
        if os.fork() == 0:
            try:
                pipe.send("forked")
                report_when_asked(pipe, views, tensors)
            finally:
                os._exit(0)
        os.wait()

    with forked(fork_and_wait) as family:
        assert family.receive() == "forked"
        family.kill()
        wait_for_stats(client, connections=2, bytes_in_use=VALUES.nbytes)
        assert refill(client) >= 0.9
        assert is_intact(family)
        family.send(False)
    assert_all_returns(client)


def test_a_parent_keeps_a_view_that_its_forked_child_releases(daemon, client, make):
    def release(_, parent, views):
        views.clear()
        parent.close()

    parent = daemon.connect()
    views = [make(parent, VALUES).numpy()]
    with forked(release, parent, views):
        pass
    assert parent.stats()["connections"] == 2
    parent.close()
    assert refill(client) >= 0.9
    assert same(views.pop(), VALUES)
    assert_all_returns(client)


def test_a_killed_process_holds_nothing(daemon, client, make):
    def view_and_wait(pipe):
        view = make(tensord.connect(daemon.address), VALUES).numpy()
        pipe.send(same(view, VALUES))
        pipe.recv()

    with forked(view_and_wait) as child:
        assert child.receive()
        child.kill()
    assert_all_returns(client)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (2, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "complex128"])
def test_a_small_tensors_array_is_a_copy_that_cannot_be_written(client, shape, dtype):
    values = np.ones(shape, dtype)
    tensor = client.put(values)
    array = tensor.numpy()
    assert not np.shares_memory(array, tensor.numpy())
    client.close()
    assert same(array, values) and array.flags.c_contiguous and array.flags.aligned
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.flags.writeable = True
    with fails("UNAVAILABLE"):
        tensor.numpy()


def test_a_full_store_refuses_and_changes_nothing(client):
    x = client.put(pattern(40 * MIB))
    for too_much in (
        lambda: client.put(pattern(30 * MIB)),
        lambda: client.put(pattern(60 * MIB)[::2]),
        lambda: client.raw_ops.Tile(input=x.move(), multiples=[2]),
        lambda: client.raw_ops.Fill(dims=[2**40], value=1),
    ):
        with counted(client) as growth, pytest.raises(tensord.Error, match=r"RESOURCE_EXHAUSTED.*64 MiB"):
            too_much()
        assert growth["bytes_in_use"] == 0
    assert same(x, pattern(40 * MIB))


def are_segments_dumped():
    flags = re.findall(r"/memfd:tensord .*?VmFlags:([^\n]*)", Path("/proc/self/smaps").read_text(), re.DOTALL)
    return {"dd" not in line.split() for line in flags if "ms" in line.split()}


def test_a_core_dump_leaves_out_the_store(client):
    view = client.put(VALUES).numpy()
    with forked(lambda pipe: pipe.send(are_segments_dumped())) as child:
        assert child.receive() == are_segments_dumped() == {False}
    assert same(view, VALUES)
