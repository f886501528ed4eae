"""What a process does for one item or one view does not grow with the crowd."""

import os
import re
import resource
import statistics
from pathlib import Path

import numpy as np
import pytest

from support import KIB, forked, pattern, same, wait_for_stats
from support.processes import count_descriptors

ITEM = pattern(40 * KIB)


def count_leases(daemon):
    """The kernel's locks on the daemon's segments, whoever holds them."""
    links = Path(f"/proc/{daemon.pid}/fd").iterdir()
    files = [link.stat() for link in links if link.exists() and "memfd:tensord" in os.readlink(link)]
    names = {f"{os.major(file.st_dev):02x}:{os.minor(file.st_dev):02x}:{file.st_ino}" for file in files}

    def count():
        return sum(name in names for name in re.findall(r"OFDLCK .* (\w+:\w+:\d+) ", Path("/proc/locks").read_text()))

    # The kernel repeats or skips a line if any process changes a lock during a read.
    return statistics.mode(count() for _ in range(9))


def test_the_views_of_a_model_take_one_lock_for_each_process(daemon, client):
    weights = {str(i): pattern(40 * KIB + 4, i) for i in range(100)}
    client.publish("model", weights)
    n_before, worker = count_leases(daemon), daemon.connect()
    views = {key: np.from_dlpack(tensor) for key, tensor in worker.get("model").items()}
    assert count_leases(daemon) == n_before + 1

    def check(pipe):
        pipe.send(None)
        pipe.recv()
        assert all(same(views[key], array) for key, array in weights.items())

    with forked(check) as child:
        child.receive()
        assert count_leases(daemon) == n_before + 2
        worker.close()
        assert count_leases(daemon) == n_before + 2
        views.clear()
        client.delete("model")
        wait_for_stats(client, bytes_leased=100 * (40 * KIB + 64))
        client.publish("model", {key: -array for key, array in weights.items()})
        child.send()


@pytest.mark.parametrize("view", [np.asarray, np.from_dlpack])
def test_a_consumer_maps_each_producers_segment_once(daemon, client, view):
    queue, n_descriptors = client.queue("q"), []
    producers = [daemon.connect().get("q") for _ in range(80)]
    for _ in range(3):
        for producer in producers:
            producer.put(ITEM)
            assert same(view(queue.get()), ITEM)
        n_descriptors.append(count_descriptors("self"))
    assert n_descriptors[-1] == n_descriptors[0]
    assert count_leases(daemon) == 2 * len(producers)  # A mark of each producer, and of the consumer in each segment.


def test_idle_mappings_leave_descriptors_for_the_program(daemon, client):
    n_producers, limit = 150, 128

    def consume(_):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
        queue = daemon.connect().get("q")
        for _ in range(n_producers):
            assert same(queue.get(), ITEM)
        assert limit // 2 < count_descriptors("self") <= limit - 24

    client.queue("q", capacity=n_producers)
    with forked(consume):
        producers = [daemon.connect().get("q") for _ in range(n_producers)]
        for producer in producers:
            producer.put(ITEM)
