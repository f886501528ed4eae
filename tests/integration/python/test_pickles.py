"""Clients and their objects, passed to other processes."""

import copy
import multiprocessing
import operator
import os
import pickle
import resource
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import tensord
from support import KIB, MIB, counted, fails, forked, pattern, same, wait_for_stats

VALUES = pattern(MIB)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_every_kind_of_object_goes_to_a_worker_and_back(client, method):
    x, array, queue = client.put(VALUES), client.tensor_array("int32"), client.queue()
    version = client.publish("model", {"w": x}, metadata={"step": "7"})
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:

        def in_worker(function, *args):
            return pool.submit(function, *args).result()

        assert same(in_worker(np.array, x), VALUES)
        assert in_worker(operator.attrgetter("version", "metadata"), client.get("model")) == (version, {"step": "7"})
        with counted(client) as growth:
            assert in_worker(tensord.TensorArray.append, array, x) == 0
            in_worker(tensord.Queue.put, queue, {"x": x})
            weights = in_worker(operator.getitem, client.get("model"), "w")
        made = in_worker(tensord.Client.put, client, VALUES + 1)
        with fails("NOT_FOUND", "absent"):
            in_worker(tensord.Client.get, client, "absent")
    assert growth["buffers_allocated"] == 0
    assert same(array.read(0), VALUES) and same(queue.get()["x"], VALUES)
    assert same(client.raw_ops.AddN(inputs=[x, weights, made]), 3 * VALUES + 1)


def test_a_tensor_in_transit_is_hidden_and_survives_its_sender(daemon, client):
    def send(pipe):
        pipe.send(pickle.dumps(daemon.connect().put(VALUES)))
        pipe.recv()

    with forked(send) as sender:
        message = sender.receive()
        sender.kill()
    wait_for_stats(client, connections=1, in_transit=1)
    assert len(message) < KIB and client.list() == [] and client.delete(prefix="") == 0
    x = pickle.loads(message)
    assert same(x, VALUES) and same(pickle.loads(message), VALUES)
    del x
    wait_for_stats(client, in_transit=0, bytes_in_use=0)


def test_a_spent_pickle_never_gives_other_data(client):
    x = client.put(VALUES)
    message = pickle.dumps(x)
    pickle.loads(message)
    wait_for_stats(client, handles=1)
    with counted(client) as growth:
        doubled = client.raw_ops.AddN(inputs=[x.move(), VALUES])
    assert growth["buffers_forwarded"] == 1 and same(doubled, 2 * VALUES)
    with fails("NOT_FOUND"):
        pickle.loads(message)


def test_a_pickle_that_nobody_loads_expires(start_daemon):
    client = start_daemon("--transit-seconds", 1).connect()
    message = pickle.dumps(client.put(VALUES))
    wait_for_stats(client, in_transit=0, bytes_in_use=0)
    with fails("NOT_FOUND", "--transit-seconds"):
        pickle.loads(message)


def test_pickles_go_with_their_daemon_and_those_of_the_next_one_load(daemon, client, start_daemon):
    old = pickle.dumps(client.put(1))
    pickle.loads(pickle.dumps(client.put(2)))
    daemon.stop()
    with fails("UNAVAILABLE"):
        pickle.loads(old)
    new = pickle.dumps(start_daemon(address=daemon.address).connect().put(3))
    assert pickle.loads(new).numpy() == 3
    with fails("NOT_FOUND"):
        pickle.loads(old)


def test_arrays_of_unpickled_tensors_cost_no_descriptor_each(client):
    messages = [pickle.dumps(client.put(pattern(64 * KIB, seed))) for seed in range(200)]

    def receive(_):
        room = max(map(int, os.listdir("/proc/self/fd"))) + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (room, room))
        views = [pickle.loads(message).numpy() for message in messages]
        assert all(same(view, pattern(64 * KIB, seed)) for seed, view in enumerate(views))

    with forked(receive):
        pass


def test_unpickled_objects_mix_with_those_of_any_client(client, start_daemon):
    x, queue = copy.deepcopy((client.put(VALUES), client.queue()))
    own = client.put(1)
    queue.put(own.move())
    queue.put({"x": x})
    client.publish("x", x.move())
    assert queue.get().numpy() == 1 and same(queue.get()["x"], VALUES) and same(client.get("x"), VALUES)
    for moved in (x, own):
        with fails("NOT_FOUND"):
            pickle.dumps(moved)
    with fails("INVALID_ARGUMENT", "client"):
        start_daemon().connect().publish("queue", queue)


def test_a_pipeline_keeps_no_hold_on_an_unpickled_tensor(client):
    x = copy.deepcopy(client.put(VALUES))
    with pytest.raises(KeyError), client.pipeline():
        client.raw_ops.Sum(input=x, axis=0)
        x.release()
        wait_for_stats(client, in_transit=0, bytes_in_use=0)
        x = copy.deepcopy(client.put(VALUES))
        client.raw_ops.Sum(input=x, axis=0)
        raise KeyError
    x.release()
    wait_for_stats(client, in_transit=0, bytes_in_use=0)


def test_a_relative_address_holds_in_another_folder(daemon, monkeypatch):
    folder, name = os.path.split(daemon.address)
    monkeypatch.chdir(folder)
    with tensord.connect(name) as client:
        monkeypatch.chdir("/")
        again, x = pickle.loads(pickle.dumps((client, client.put(1))))
    with again:
        assert again.put(x).numpy() == 1
