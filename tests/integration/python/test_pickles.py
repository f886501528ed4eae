"""Clients and their objects in pickles: by value, by name, and by reference to other processes."""

import copy
import multiprocessing
import operator
import os
import pickle
import resource
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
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
        pipe.send(tensord.dumps(daemon.connect().put(VALUES)))
        pipe.recv()

    with forked(send) as sender:
        message = sender.receive()
        sender.kill()
    wait_for_stats(client, connections=1, in_transit=1)
    assert len(message) < KIB and client.list() == [] and client.delete(prefix="") == 0
    x = tensord.loads(message)
    assert same(x, VALUES) and same(tensord.loads(message), VALUES)
    del x
    wait_for_stats(client, in_transit=0, bytes_in_use=0)


def test_a_spent_pickle_never_gives_other_data(client):
    x = client.put(VALUES)
    message = tensord.dumps(x)
    tensord.loads(message)
    wait_for_stats(client, handles=1)
    with counted(client) as growth:
        doubled = client.raw_ops.AddN(inputs=[x.move(), VALUES])
    assert growth["buffers_forwarded"] == 1 and same(doubled, 2 * VALUES)
    with fails("NOT_FOUND"):
        tensord.loads(message)


def test_a_pickle_that_nobody_loads_expires(start_daemon):
    client = start_daemon("--transit-seconds", 1).connect()
    message = tensord.dumps(client.put(VALUES))
    wait_for_stats(client, in_transit=0, bytes_in_use=0)
    with fails("NOT_FOUND", "--transit-seconds"):
        tensord.loads(message)


def test_pickles_go_with_their_daemon_and_those_of_the_next_one_load(daemon, client, start_daemon):
    old = tensord.dumps(client.put(1))
    tensord.loads(tensord.dumps(client.put(2)))
    daemon.stop()
    with fails("UNAVAILABLE"):
        tensord.loads(old)
    new = tensord.dumps(start_daemon(address=daemon.address).connect().put(3))
    assert tensord.loads(new).numpy() == 3
    with fails("NOT_FOUND"):
        tensord.loads(old)


def test_arrays_of_unpickled_tensors_cost_no_descriptor_each(client):
    messages = [tensord.dumps(client.put(pattern(64 * KIB, seed))) for seed in range(200)]

    def receive(_):
        room = max(map(int, os.listdir("/proc/self/fd"))) + 32
        resource.setrlimit(resource.RLIMIT_NOFILE, (room, room))
        views = [tensord.loads(message).numpy() for message in messages]
        assert all(same(view, pattern(64 * KIB, seed)) for seed, view in enumerate(views))

    with forked(receive):
        pass


def test_unpickled_objects_mix_with_those_of_any_client(client, start_daemon):
    x, queue = tensord.loads(tensord.dumps((client.put(VALUES), client.queue())))
    own = client.put(1)
    queue.put(own.move())
    queue.put({"x": x})
    client.publish("x", x.move())
    assert queue.get().numpy() == 1 and same(queue.get()["x"], VALUES) and same(client.get("x"), VALUES)
    for moved in (x, own):
        with fails("NOT_FOUND"):
            tensord.dumps(moved)
    with fails("INVALID_ARGUMENT", "client"):
        start_daemon().connect().publish("queue", queue)


def test_a_pipeline_keeps_no_hold_on_an_unpickled_tensor(client):
    x = tensord.loads(tensord.dumps(client.put(VALUES)))
    with pytest.raises(KeyError), client.pipeline():
        client.raw_ops.Sum(input=x, axis=0)
        x.release()
        wait_for_stats(client, in_transit=0, bytes_in_use=0)
        x = tensord.loads(tensord.dumps(client.put(VALUES)))
        client.raw_ops.Sum(input=x, axis=0)
        raise KeyError
    x.release()
    wait_for_stats(client, in_transit=0, bytes_in_use=0)


def test_a_relative_address_holds_in_another_folder(daemon, monkeypatch):
    folder, name = os.path.split(daemon.address)
    monkeypatch.chdir(folder)
    with tensord.connect(name) as client:
        monkeypatch.chdir("/")
        again, x = tensord.loads(tensord.dumps((client, client.put(1))))
    with again:
        assert again.put(x).numpy() == 1


def test_dumps_that_fails_keeps_nothing(client):
    x = client.put(VALUES)
    with pytest.raises(TypeError, match="generator"):
        tensord.dumps([x, (i for i in ())])
    x.release()
    wait_for_stats(client, in_transit=0, bytes_in_use=0)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_pickle_has_the_values_and_pins_nothing(client, protocol):
    arrays = {"large": VALUES, "brain": np.ones(3, ml_dtypes.bfloat16), "scalar": np.array(1.5), "none": VALUES[:0]}
    client.publish("model", arrays, metadata={"step": "7"})
    with client.pipeline():
        pickled = pickle.dumps([client.get("model"), client.put(["a", "é"]), client.put(VALUES)], protocol)
    client.delete("model")
    wait_for_stats(client, in_transit=0, bytes_in_use=0)
    model, words, x = pickle.loads(pickled)
    assert list(model) == list(arrays) and all(same(model[key], array) for key, array in arrays.items())
    assert isinstance(model, dict) and model.metadata == {"step": "7"} and words.tolist() == [b"a", "é".encode()]
    assert type(x) is np.ndarray and x.flags.writeable and same(x, VALUES)


def test_a_pickle_loads_without_the_package_and_is_the_same_for_the_same_values(client, start_daemon):
    other = start_daemon().connect()
    first, second = (pickle.dumps([each.bundle({"w": VALUES}), each.put(1).dtype]) for each in (client, other))
    assert first == second
    load = "import pickle, sys; print(pickle.load(sys.stdin.buffer)[0]['w'].sum(), 'tensord' in sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", load], input=first, capture_output=True, check=True)
    assert loaded.stdout.split() == [b"%d" % VALUES.sum(), b"False"]


@pytest.mark.parametrize("make", [tensord.Client.queue, lambda client: client.tensor_array("int64")])
def test_a_queue_or_an_array_is_pickled_by_its_name_or_refused(client, make):
    container = make(client)
    with fails("FAILED_PRECONDITION", "tensord.dumps") as caught:
        pickle.dumps(container)
    assert isinstance(caught.value, TypeError)
    client.publish("other", make(client))
    client.publish("shared", container)
    pickled = pickle.dumps(container)
    assert pickled == pickle.dumps(client.get("shared")) and client.stats()["in_transit"] == 0
    loaded = pickle.loads(pickled)
    (loaded.put if isinstance(loaded, tensord.Queue) else loaded.append)(5)
    assert container.size() == 1

    client.publish("shared", 1)
    with fails("FAILED_PRECONDITION", "by its name"):
        pickle.dumps(container)
    with fails("FAILED_PRECONDITION", "'shared' to be a"):
        pickle.loads(pickled)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_another_handle_to_the_same_buffer(client, duplicate):
    version = client.publish("model", {"w": VALUES})
    model, x = client.get("model"), client.put(VALUES)
    with counted(client) as growth:
        other_model, other_x = duplicate(model), duplicate(x)
    assert growth["buffers_allocated"] == growth["in_transit"] == growth["connections"] == 0
    model.release()
    assert same(x.move() + 1, VALUES + 1)
    assert type(other_x) is tensord.Tensor and same(other_x, VALUES)
    assert type(other_model) is tensord.Bundle and other_model.version == version and same(other_model["w"], VALUES)
