"""A reference in transit lasts while any process of its sender's multiprocessing tree does, and little longer."""

import contextlib
import os
import socket
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import tensord
from support import MIB, need_program, pattern, same, wait_for_stats, wait_until
from support.processes import count_descriptors
from support.wire import Wire

SHAPES = [
    ("fork", "to the parent", "the sender"),
    ("spawn", "to the parent", "the sender"),
    ("forkserver", "to the parent", "the sender"),
    ("fork", "to the grandparent", "the sender"),
    ("fork", "to an earlier sibling", "the sender"),
    ("fork", "to a later sibling", "everyone"),
    ("spawn", "to a later sibling", "the sender"),
    ("fork", "to a later child", "the sender"),
    ("spawn", "to a later child", "the sender"),
]


@contextlib.contextmanager
def job(address, shape, wrapper=()):
    """Its receiver ends without loading anything at the end of the block."""
    command = [*wrapper, sys.executable, Path(__file__).with_name("tree_job.py"), address, *shape]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "waiting\n"
        yield process


def load(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline()


def outlast_an_ended_tree(client):
    """Returns once a tree that ends after those of the test has lost its reference, as theirs would have."""
    before = client.stats()["in_transit"]
    with job(client.address, SHAPES[0]):
        assert client.stats()["in_transit"] == before + 1
    wait_until(lambda: client.stats()["in_transit"] <= before)


def test_any_process_of_the_tree_keeps_a_reference_and_the_last_one_ends_it(daemon, client):
    n_descriptors, explicit = count_descriptors(daemon.pid), tensord.dumps(client.put(1))
    with contextlib.ExitStack() as stack:
        jobs = [stack.enter_context(job(daemon.address, shape)) for shape in SHAPES]
        for shape in SHAPES[1], SHAPES[4]:
            stack.enter_context(job(daemon.address, shape))
        wait_for_stats(client, in_transit=len(SHAPES) + 3, connections=1)
        outlast_an_ended_tree(client)
        assert dict(zip(SHAPES, map(load, jobs), strict=True)) == dict.fromkeys(SHAPES, "10000.0\n")
        wait_for_stats(client, in_transit=3)
    wait_for_stats(client, in_transit=1)
    wait_until(lambda: count_descriptors(daemon.pid) <= n_descriptors + client.stats()["segments"])
    assert tensord.loads(explicit).item() == 1


def test_a_tree_is_watched_through_a_crash_and_in_another_pid_namespace(supervise):
    container = [need_program("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    supervisor = supervise()
    client = supervisor.connect()
    with job(client.address, SHAPES[0], container) as kept, job(client.address, SHAPES[0], container):
        with job(client.address, SHAPES[1]):
            supervisor.kill()
        supervisor.start()
        wait_for_stats(client, in_transit=2)
        supervisor.restart()
        assert load(kept) == "10000.0\n"
    wait_for_stats(client, in_transit=0, bytes_in_use=0)
    wait_until(lambda: not any(name.startswith("t") for name in supervisor.store))


def test_transit_seconds_caps_a_reference_whose_tree_lives(start_daemon):
    client = start_daemon("--transit-seconds", 1).connect()
    with job(client.address, SHAPES[0]):
        wait_for_stats(client, in_transit=0, bytes_in_use=0)


def test_a_sender_goes_on_with_the_next_daemon_on_its_socket(daemon, start_daemon):
    assert tensord.loads(ForkingPickler.dumps(daemon.connect().put(1))).item() == 1
    daemon.stop()
    client = start_daemon(address=daemon.address).connect()
    assert same(tensord.loads(ForkingPickler.dumps(client.put(pattern(MIB)))), pattern(MIB))


def test_only_a_descriptor_that_can_be_watched_makes_a_tree(daemon, tmp_path):
    wire, (reading, writing) = Wire(daemon.address), os.pipe()

    def offer(*fds):
        wire.call("WatchTree", tree=7, member=1)
        with socket.socket(fileno=wire.descriptors.pop()) as channel:
            channel.setblocking(True)
            socket.send_fds(channel, [b"x"], fds)
            return channel.recv(1)

    with (tmp_path / "file").open("w") as file:
        assert offer() == offer(file.fileno()) == b""
    wire.refuses("FAILED_PRECONDITION", "WatchTree", "Export", value=pattern(64), tree=7)
    wire.refuses("INVALID_ARGUMENT", "tree to be from 1", "WatchTree", tree=1 << 40, member=1)
    assert offer(reading, writing) and not wire.call("WatchTree", tree=7, member=1).n_descriptors
    wire.call("Export", value=pattern(64), tree=7)
    os.write(writing, b"data for another reader")
    assert wire.stats()["in_transit"] == 1
    os.close(writing)
    wait_until(lambda: wire.stats()["in_transit"] == 0)
    assert os.read(reading, 4) == b"data"
    os.close(reading)
    wire.close()


def test_an_idle_tree_gives_up_its_places_and_can_send_again(start_daemon):
    daemon = start_daemon("--transit-seconds", 1)
    client, wire = daemon.connect(), Wire(daemon.address)
    ForkingPickler.dumps(client.put(1))
    wait_for_stats(client, in_transit=0)
    n_descriptors = count_descriptors(daemon.pid)

    def has_forgotten():
        wire.call("WatchTree", tree=7, member=1)
        os.close(wire.descriptors.pop())
        return count_descriptors(daemon.pid) < n_descriptors

    wait_until(has_forgotten)
    ForkingPickler.dumps(client.put(2))
    wait_until(lambda: count_descriptors(daemon.pid) == n_descriptors)
    wire.close()


def test_a_sender_still_sees_that_its_resource_tracker_has_died(daemon):
    program = """if True:
        import os, sys, tensord
        from multiprocessing import reduction, resource_tracker
        reduction.ForkingPickler.dumps(tensord.connect(sys.argv[1]).put(1))
        tracker = resource_tracker._resource_tracker
        os.kill(tracker._pid, 9)
        os.waitpid(tracker._pid, 0)
        assert not tracker._check_alive()
    """
    subprocess.run([sys.executable, "-c", program, daemon.address], check=True)
