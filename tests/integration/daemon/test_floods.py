"""Clients that take all they can. The others are still served, and the daemon's memory and descriptors stay bounded."""

import contextlib
import itertools
import os
import resource
import socket
import struct
import threading

import numpy as np
import pytest

from support import KIB, MIB, SANITIZED, fails, wait_for_stats, wait_until
from support.processes import count_descriptors, status_bytes
from support.wire import CODES, handle, literal

ONE = np.ones(1, np.float32)
TENSOR, QUEUE, ARRAY, RANKED = map(handle, range(1, 5))
LIMIT = MIB

# Each gives the request that makes one more of its kind, from an unused number.
FLOODS = {
    "names": lambda n: ("Publish", 0, {"name": f"flood/{n}", "value": TENSOR}),
    "names-that-expire": lambda n: ("Publish", 0, {"name": f"flood/{n:01000}", "value": TENSOR, "ttl_ms": 10**7}),
    "pickles": lambda n: ("Export", 0, {"value": TENSOR}),
    "items": lambda n: ("QueuePut", 0, {"queue": QUEUE, "value": TENSOR}),
    "slots": lambda n: ("ArrayAppend", 0, {"handle": ARRAY, "value": TENSOR}),
    "parts": lambda n: ("TensorArrayWriteV3", 0, {"handle": RANKED, "index": n, "rank": 0, "value": TENSOR}),
    "gradients": lambda n: ("TensorArrayGradV3", n, {"handle": ARRAY, "source": f"{n:010000}"}),
    "arrays": lambda n: ("OpenArray", n, {"dtype": 1}),
    "queues": lambda n: ("OpenQueue", n, {}),
    "metadata": lambda n: ("MakeBundle", n, {"metadata_keys": "k", "metadata_values": "v" * 10 * KIB}),
    "tensors": lambda n: ("Put", n, {"value": ONE}),
    "empty-tensors": lambda n: ("Put", n, {"value": literal("float32", [0])}),
    "handles": lambda n: ("Identity", n, {"input": TENSOR}),
    "views": lambda n: ("Fetch", n, {"tensor": TENSOR}),
    "failed-outputs": lambda n: ("Get", n, {"name": f"{n:0100}"}),
    "waiters": lambda n: ("Get", n, {"name": "never", "timeout_ms": -1}),
}


@contextlib.contextmanager
def heap_grows_by_under(most_bytes, daemon):
    """As the kernel counts it. A sanitizer keeps what has been freed."""
    before = status_bytes(daemon.pid, "RssAnon")
    yield
    assert SANITIZED or status_bytes(daemon.pid, "RssAnon") - before < most_bytes


def flood(wire, request):
    """Returns the replies, up to the batch in which the first is refused."""
    replies = []
    for first in range(10, 50_000, 50):
        for op, output, arguments in map(request, range(first, first + 50)):
            wire.send(op, output, **arguments)
        last = wire.send("Length", value=TENSOR)
        batch = list(itertools.takewhile(lambda reply, last=last: reply.id != last, iter(wire.receive, None)))
        replies += batch
        if any(CODES[reply.code] == "RESOURCE_EXHAUSTED" for reply in batch):
            return replies
    pytest.fail("the flood was never refused")


def prepare(wire):
    wire.call("Put", 1, value=np.ones(16 * KIB, np.float32))
    wire.call("OpenQueue", 2, capacity=2**31 - 1)
    wire.call("OpenArray", 3, dtype=1, dynamic_size=True)
    wire.call("OpenArray", 4, dtype=1, dynamic_size=True, writers=1000)
    return wire


@pytest.mark.flags("--max-bookkeeping", LIMIT)
@pytest.mark.parametrize("kind", FLOODS)
def test_a_flood_is_refused_and_others_can_still_read_and_empty_the_store(daemon, dial, wire, client, kind):
    large = np.arange(MIB, dtype=np.int32)
    client.put(large, name="kept")
    client.queue("queue").put({"x": ONE})
    client.tensor_array("float32", 1, name="array", clear_after_reads=1).write(0, ONE)
    rude = prepare(dial(shared_memory=True))
    with heap_grows_by_under(2 * LIMIT, daemon):
        replies = flood(rude, FLOODS[kind])
    assert "1 MiB for bookkeeping (--max-bookkeeping)" in replies[-1].message

    reader = daemon.connect()
    assert LIMIT / 2 < reader.stats()["bookkeeping_bytes"] < LIMIT * 1.2
    assert np.array_equal(reader.get("kept").numpy(), large)
    assert reader.get("queue").get()["x"].numpy() == reader.get("array").read(0).numpy() == 1
    assert "kept" in reader.list()
    reader.delete(prefix="flood/")
    rude.close()
    for ticket in filter(None, (reply.ticket for reply in replies)):
        wire.call("Import", 1, ticket=ticket, fields={"release": [1]})
    wait_until(lambda: reader.stats()["bookkeeping_bytes"] < LIMIT / 3)
    reader.put(ONE, name="after")


@pytest.mark.flags("--max-bookkeeping", LIMIT)
def test_unacknowledged_replies_are_bookkeeping(wire):
    prepare(wire).call("OpenArray", 5, dtype=1, size=1, clear_after_reads=2**31 - 1)
    wire.call("TensorArrayWriteV3", handle=handle(5), index=0, value=literal("float32", [0]))
    read = {"handle": handle(5), "indices": [0] * 1000, "fields": {"will_acknowledge": True, "release": [6]}}
    assert "--max-bookkeeping" in flood(wire, lambda _: ("TensorArrayGatherV3", 6, read))[-1].message


@pytest.mark.flags("--max-bookkeeping", LIMIT)
def test_forks_cannot_multiply_handles_past_the_limit(wire):
    wire.call("Resume", session=1, handles=list(range(1, 1000)))
    forks = [wire.send("Fork") and wire.receive() for _ in range(10)]
    assert forks[0].code == 0 and "--max-bookkeeping" in forks[-1].message


def test_a_lower_limit_after_a_restart_loses_nothing(supervise, tmp_path):
    settings = tmp_path / "tensord.conf"
    settings.write_text("")
    service = supervise("--config", settings)
    client = service.connect()
    client.publish("notes", {}, metadata={"k": "v" * 2 * MIB})
    settings.write_text("max-bookkeeping = 1M")
    service.restart()
    assert client.get("notes").metadata == {"k": "v" * 2 * MIB}
    with fails("RESOURCE_EXHAUSTED", "--max-bookkeeping"):
        client.put(ONE)
    client.delete("notes")
    wait_until(lambda: client.stats()["bookkeeping_bytes"] < LIMIT / 2)
    client.put(ONE)


@pytest.mark.flags("--max-bookkeeping", "16M")
def test_long_replies_that_nobody_reads_do_not_pile_up(daemon, dial, client):
    client.publish("notes", {}, metadata={"k": "v" * 3 * MIB})
    deaf = [dial() for _ in range(30)]
    with heap_grows_by_under(30 * MIB, daemon):
        for wire in deaf:
            wire.send("Get", 1, name="notes")
        wait_for_stats(client, handles=len(deaf))
    assert client.put(ONE, name="x").numpy() == 1 and client.list() == ["notes", "x"]
    assert 25 < sum("a quarter of --max-bookkeeping" in wire.receive().message for wire in deaf) < len(deaf)
    for wire in deaf:
        wire.close()
    wait_for_stats(client, connections=1)
    assert len(client.get("notes").metadata["k"]) == 3 * MIB


def test_a_client_that_writes_and_never_reads_is_stopped_by_its_socket(daemon, wire, client):
    data = wire.encode("ListOps")[1] * 1000
    wire.socket.setblocking(False)
    with heap_grows_by_under(2 * MIB, daemon):
        n_sent = n_refusals = 0
        while n_refusals < 20:
            try:
                n_sent += wire.socket.send(data[n_sent % len(data) :])
                n_refusals = 0
            except BlockingIOError:
                n_refusals += 1
            assert n_sent < 16 * MIB and client.put(ONE).numpy() == 1


@pytest.mark.parametrize("request_", [{"fields": {"release": [9]}}, {"op": "Length", "value": ONE}], ids=["mute", "op"])
def test_others_are_served_while_a_flood_of_requests_goes_on(daemon, wire, client, request_):
    arguments = dict(request_)
    data = wire.encode(arguments.pop("op", ""), **arguments)[1] * 20_000
    begun, enough = threading.Event(), threading.Event()

    def write():
        while not enough.is_set():
            wire.socket.sendall(data)
            begun.set()
        wire.socket.shutdown(socket.SHUT_WR)

    def read():
        while wire.socket.recv(MIB):
            pass

    threads = [threading.Thread(target=write), threading.Thread(target=read)]
    with heap_grows_by_under(2 * MIB, daemon):
        for thread in threads:
            thread.start()
        try:
            wait_until(begun.is_set)
            assert [client.put(step).item() for step in range(50)] == list(range(50))
            assert all(thread.is_alive() for thread in threads)
        finally:
            enough.set()
            for thread in threads:
                thread.join()


def test_descriptors_that_come_with_half_a_frame_or_a_forks_first_bytes_are_closed(daemon, dial, wire):
    wire.call("Fork")
    child = dial(wire.descriptors.pop(), hello=False)
    wire.call("Stats")  # The daemon has closed its copy by then.
    before = count_descriptors(daemon.pid)
    with open(os.devnull, "rb") as spare:
        for rude, op, arguments in (child, "Hello", {"protocol": 1}), (wire, "Stats", {}):
            request_id, data = rude.encode(op, **arguments)
            for byte in data:
                socket.send_fds(rude.socket, [bytes([byte])], [spare.fileno()] * 20)
            rude.expect(request_id)
    assert count_descriptors(daemon.pid) == before


@pytest.fixture
def many_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_thousand_rude_connections_leave_nothing(many_descriptors, daemon, dial, client):
    client.put(ONE, name="kept")
    client.put(np.zeros(MIB, np.uint8), name="large")
    before, n_descriptors = client.stats(), count_descriptors(daemon.pid)

    def hold_a_view(wire):
        wire.call("Get", 1, name="large")
        wire.send("MapSegment", segment=wire.call("Fetch", 2, tensor=TENSOR).outputs[0].location.segment)

    manners = [
        lambda wire: None,
        lambda wire: wire.socket.sendall(struct.pack("<I", MIB) + bytes(100)),
        lambda wire: wire.send("Get", 1, name="never", timeout_ms=-1),
        lambda wire: [wire.send("ListOps") for _ in range(3)],
        hold_a_view,
    ]
    with heap_grows_by_under(1000 * 32 * KIB, daemon):
        crowd = [dial(shared_memory=True) for _ in range(1000)]
        for wire, manner in zip(crowd, itertools.cycle(manners)):
            manner(wire)
        wait_for_stats(client, connections=1001, waiters=200)
    wait_until(lambda: count_descriptors(daemon.pid) == n_descriptors + 1000)
    assert daemon.connect().get("kept").numpy() == 1
    for wire in crowd:
        wire.close()
    wait_for_stats(client, connections=2, waiters=0, bytes_in_use=before["bytes_in_use"], bytes_leased=0)
    wait_until(lambda: client.stats()["bookkeeping_bytes"] < before["bookkeeping_bytes"] + 128 * KIB)
    assert count_descriptors(daemon.pid) == n_descriptors + 1


def test_clients_that_come_upload_and_go_share_one_segment(daemon, dial, client):
    def visit():
        wire = dial(shared_memory=True)
        segment = wire.call("Allocate", 1, size_bytes=64 * KIB).outputs[0].location.segment
        wire.call("MapSegment", segment=segment, writable=True)
        wire.close()
        wait_for_stats(client, connections=1, bytes_in_use=0)
        return segment, count_descriptors(daemon.pid)

    assert len({visit() for _ in range(50)}) == 1


@pytest.mark.long
def test_uploaders_cannot_take_the_last_segments(many_descriptors, daemon, dial, client):
    uploaders = [dial(shared_memory=True) for _ in range(4096 - 64 + 1)]
    for wire in uploaders[:-1]:
        wire.call("Allocate", 1, size_bytes=8)
    uploaders[-1].refuses("RESOURCE_EXHAUSTED", "4096 shared memory segments", "Allocate", 1, size_bytes=8)
    assert client.raw_ops.Fill(dims=[MIB], value=7).numpy()[-1] == 7
    uploaders[0].close()
    wait_for_stats(client, connections=len(uploaders))
    uploaders[-1].call("Allocate", 2, size_bytes=8)
