"""The request ring, through a client written from docs/protocol.md and through libtensord."""

import asyncio
import contextlib
import mmap
import os
import select
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tensord
from support import KIB, MIB, PATIENCE_S, fails, forked, pattern, same, wait_for_stats, wait_until
from support.wire import Wire, handle

pytestmark = pytest.mark.flags("--ring-after", 1)

WRITTEN, READ, SOCKET_BYTES = 0, 128, 256
REQUESTS, REPLIES = 0, 384
REQUEST_BYTES, REPLY_BYTES = 768, 768 + 256 * KIB
CURSOR = 2**62 - 1
EARLIER_RINGS = set()


class RingWire(Wire):
    """Python has no atomics, so this client rings after every write and never sleeps. It never wraps around either."""

    def __init__(self, address):
        super().__init__(address, hello=False)
        self.memory, self.n_written, self.n_read = None, 0, 0
        hello_id, hello = self.encode("Hello", protocol=1, fields={"takes_ring": True})
        self.socket.sendall(hello)
        self.expect(hello_id)
        stats_id, stats = self.encode("Stats")
        self.socket.sendall(stats)
        assert self.expect(0).n_descriptors == 1
        self.expect(stats_id)
        self.memory = mmap.mmap(self.descriptors[0], 0)
        self.store(REQUESTS + SOCKET_BYTES, len(hello + stats))

    def close(self):
        super().close()
        self.memory.close()

    def store(self, offset, word):
        np.frombuffer(self.memory, np.uint64)[offset // 8] = word

    def load(self, offset):
        return int(np.frombuffer(self.memory, np.uint64)[offset // 8])

    def write(self, data):
        start = REQUEST_BYTES + self.n_written
        self.memory[start : start + len(data)] = data
        self.n_written += len(data)
        self.store(REQUESTS + WRITTEN, self.n_written)
        self.socket.send(b"\0")

    def send(self, *words, **arguments):
        request_id, data = self.encode(*words, **arguments)
        self.write(data)
        return request_id

    def _read(self, size):
        if not self.memory:
            return super()._read(size)
        wait_until(lambda: self.load(REPLIES + WRITTEN) & CURSOR >= self.n_read + size)
        self.n_read += size
        return self.memory[REPLY_BYTES + self.n_read - size : REPLY_BYTES + self.n_read]


@pytest.fixture
def ring(daemon):
    with contextlib.closing(RingWire(daemon.address)) as wire:
        yield wire


def rings_of(pid):
    return {line for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if "memfd:tensord-ring" in line}


@pytest.fixture(autouse=True)
def note_the_rings_of_earlier_tests():
    EARLIER_RINGS.update(rings_of("self"))


def count_rings(pid="self"):
    return len(rings_of(pid) - EARLIER_RINGS)


def on_its_ring(client):
    """The offer comes with the first reply, and the second request goes through the ring."""
    client.list(), client.list()
    return client


# ---- The protocol ----


def test_frames_go_through_the_ring_even_in_pieces(ring):
    request_id, data = ring.encode("Put", 1, value=np.float32([1, 2]))
    for byte in data:
        ring.write(bytes([byte]))
    ring.expect(request_id)
    assert ring.read(1) == [1, 2]


def test_a_daemon_that_has_nothing_to_do_asks_for_a_bell(ring):
    ring.call("Stats")
    wait_until(lambda: ring.load(REQUESTS + WRITTEN) >> 63)


def test_its_size_cannot_be_changed(ring):
    with pytest.raises(PermissionError):
        os.ftruncate(ring.descriptors[0], 0)


def test_a_client_that_does_not_ask_gets_no_ring(daemon, wire):
    for _ in range(3):
        wire.call("Stats")
    assert (wire.descriptors, count_rings(daemon.pid)) == ([], 0)


@pytest.mark.parametrize("cursor", [0, 257 * KIB, CURSOR])
def test_a_cursor_out_of_range_ends_only_that_connection(ring, client, cursor):
    ring.call("Publish", name="x", value=np.float32([7]))
    ring.store(REQUESTS + WRITTEN, cursor)
    with contextlib.suppress(BrokenPipeError):
        ring.socket.send(b"\0")
    ring.expect(0, "INVALID_ARGUMENT", "out of range")
    wait_for_stats(client, connections=1)
    assert client.get("x").item() == 7


@pytest.mark.parametrize("seed", range(3))
def test_scribbling_all_over_the_ring_harms_no_other_client(daemon, client, seed):
    random = np.random.default_rng(seed)
    for _ in range(20):
        with contextlib.closing(RingWire(daemon.address)) as rude:
            rude.call("Put", 1, value=np.float32([1]))
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                for _ in range(20):
                    rude.send("Snapshot", 2, input=handle(1))
                    word = int(random.integers(600)) | int(random.integers(4)) << 62
                    rude.store(random.choice([*range(0, REQUEST_BYTES, 128), *range(REQUEST_BYTES, 900, 8)]), word)
            assert same(client.put(pattern(KIB)) + 1, pattern(KIB) + 1)
    wait_for_stats(client, connections=1)
    assert count_rings(daemon.pid) == 1


def test_a_client_that_dies_in_the_middle_of_a_frame_has_changed_nothing(daemon, ring, client):
    ring.call("Put", 1, value=np.float32([1]))
    ring.write(ring.encode("Publish", name="x", value=handle(1))[1][:-1])
    ring.close()
    wait_for_stats(client, connections=1, handles=0, names=0)


@pytest.mark.parametrize("is_stopping", [False, True])
def test_an_acknowledgement_in_the_ring_counts_however_the_connection_ends(supervise, is_stopping):
    service = supervise("--ring-after", 1)
    queue = service.connect().queue("q")
    queue.put(1), queue.put(2)
    with contextlib.closing(RingWire(service.address)) as ring:
        ring.call("Get", 1, name="q")
        got = ring.call("QueueGet", 2, queue=handle(1), fields={"will_acknowledge": True})
        wait_until(lambda: ring.load(REQUESTS + WRITTEN) >> 63)
        data = ring.encode(fields={"acknowledge": [got.id]})[1]
        start = REQUEST_BYTES + ring.n_written
        ring.memory[start : start + len(data)] = data
        ring.store(REQUESTS + WRITTEN, ring.n_written + len(data))  # No bell follows.
        if is_stopping:
            service.restart()
            assert ring.load(REQUESTS + WRITTEN) >> 62 & 1
    wait_for_stats(service.connect(), connections=1 + (not is_stopping))
    assert [queue.get().item() for _ in range(len(queue))] == [2]


# ---- libtensord ----


@pytest.mark.parametrize(("ring_after", "n_early", "n_late"), [(0, 0, 0), (1, 1, 1), (16, 0, 1)])
def test_a_client_moves_to_its_ring_when_the_daemon_says(start_daemon, ring_after, n_early, n_late):
    daemon = start_daemon("--ring-after", ring_after)
    client = on_its_ring(daemon.connect())
    assert count_rings() == count_rings(daemon.pid) == n_early
    with client.pipeline():
        sent = [client.put(pattern(30 * KIB, i)) for i in range(100)]
    assert all(same(x, pattern(30 * KIB, i)) for i, x in enumerate(sent))
    assert count_rings() == n_late
    client.close()
    wait_until(lambda: count_rings() + count_rings(daemon.pid) == 0)


@pytest.mark.flags("--ring-after", 1, "--max-bookkeeping", "6M")
def test_clients_past_the_limit_keep_to_their_sockets_until_a_ring_is_free(daemon):
    clients = [on_its_ring(daemon.connect()) for _ in range(3)]
    assert count_rings() == 2
    clients[0].close()
    wait_for_stats(clients[2], connections=2)
    on_its_ring(clients[2])
    assert count_rings() == 2


def test_frames_larger_than_the_rings_pass_both_ways(client):
    notes = {"notes": "n" * 3 * MIB}
    assert on_its_ring(client).bundle({"w": [1]}, metadata=notes).metadata == notes


@pytest.mark.parametrize("ring_after", [0, 1])
def test_a_thread_sleeps_while_its_connection_is_full(start_daemon, ring_after):
    daemon = start_daemon("--ring-after", ring_after)
    client = on_its_ring(daemon.connect())

    def send():
        with client.pipeline():
            return [client.put(pattern(30 * KIB, i)) for i in range(30)]

    with ThreadPoolExecutor(1) as pool:
        task = Path(f"/proc/self/task/{pool.submit(threading.get_native_id).result()}")
        with daemon.paused():
            sending = pool.submit(send)
            # The second argument of the thread's system call is that of a poll of two descriptors.
            wait_until(lambda: (task / "syscall").read_text().split()[2:3] == ["0x2"])
        assert all(same(x, pattern(30 * KIB, i)) for i, x in enumerate(sending.result(PATIENCE_S)))


def test_more_descriptors_than_the_socket_holds_arrive(daemon, client):
    for i in range(80):
        daemon.connect().publish(f"x{i}", pattern(64 * KIB, i))

    async def read_all():
        async with tensord.aio.connect(daemon.address) as reader:
            tensors = [await reader.get(f"x{i}") for i in range(80)]
            return await asyncio.gather(*(x.numpy() for x in tensors))

    assert all(np.array_equal(x, pattern(64 * KIB, i)) for i, x in enumerate(asyncio.run(read_all())))


def test_a_forked_child_has_a_ring_of_its_own(client):
    x = on_its_ring(client).put([3])

    def child(pipe):
        n_inherited = count_rings()
        pipe.send((n_inherited, (x + 1).item(), (x + 2).item(), count_rings()))

    with forked(child) as process:
        assert process.receive() == (0, 4, 5, 1)
    assert x.item() == 3


def test_an_event_loop_hears_of_a_reply_after_a_blocking_call(daemon, client):
    connection, other = on_its_ring(client)._connection, daemon.connect()
    fd = connection.fileno()
    for i in range(50):
        client.list()
        operation = connection.start("Get", name=f"x{i}", timeout_ms=-1)
        operation.advance()
        connection.flush()
        other.publish(f"x{i}", [i])
        assert select.select([fd], [], [], PATIENCE_S)[0]
        connection.flush()


def test_a_write_after_the_daemon_was_killed_goes_to_the_next_one(supervise):
    service = supervise("--ring-after", 1)
    client = service.connect()
    queue = client.queue("q", capacity=100)
    for i in range(10):
        on_its_ring(client)
        os.kill(service.pid, signal.SIGKILL)  # It is still spinning, and so has asked for no bell.
        service.restart("kill")
        queue.put(i)
    assert [queue.get().item() for _ in range(len(queue))] == list(range(10))


@pytest.mark.parametrize("ring_after", [0, 1])
def test_a_stop_tells_the_outcome_of_a_write_that_is_behind_unread_replies(supervise, ring_after):
    service = supervise("--ring-after", ring_after)
    client, other = on_its_ring(service.connect()), service.connect()
    other.publish("x", pattern(30 * KIB))
    connection = client._connection
    operations = [
        *(connection.start("Get", name="x") for _ in range(5)),
        connection.start("Publish", name="y", value=1),
    ]
    for operation in operations:
        operation.advance()
    os.kill(service.pid, signal.SIGSTOP)  # The flush must find no reply to read.
    connection.flush()
    os.kill(service.pid, signal.SIGCONT)
    version = other.get("y", timeout=PATIENCE_S).version
    service.restart()
    assert operations[-1].number == version


def test_closing_a_client_ends_the_waits_of_all_its_threads(daemon):
    def use(client, x):
        with fails("UNAVAILABLE"):
            while True:
                assert (x + 1).item() == 2

    for _ in range(10):
        client = on_its_ring(daemon.connect())
        queue, x = client.queue(), client.put([1])
        with ThreadPoolExecutor(6) as pool:
            idle = [pool.submit(queue.get) for _ in range(3)]
            busy = [pool.submit(use, client, x) for _ in range(3)]
            wait_for_stats(client, waiters=3)
            client.close()
            assert all(each.exception(PATIENCE_S).code == "UNAVAILABLE" for each in idle)
            assert all(each.result(PATIENCE_S) is None for each in busy)
    assert count_rings() == 0
