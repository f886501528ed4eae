"""A writer that waits for room is not overtaken for ever, and does not shut others out either."""

import itertools
import select
import time

import pytest

from gpu.rig import Emulator
from support import MIB, PATIENCE_S
from support.wire import CODES, handle, literal, move

pytestmark = pytest.mark.flags("--memory", "4M")

ITEM = MIB // 4
LARGE = 6 * ITEM
FOREVER = {"timeout_ms": -1}
BYTES = literal("uint8", [ITEM], bytes(ITEM))
# Each way to make an item: the op, and its arguments.
WRITES = {
    "waits": ("Allocate", {"size_bytes": ITEM, **FOREVER}),
    "gives up at once": ("Allocate", {"size_bytes": ITEM, "timeout_ms": 0}),
    "does not wait": ("Allocate", {"size_bytes": ITEM}),
    "sends its bytes": ("Put", {"value": BYTES}),
    "computes": ("Fill", {"dims": [ITEM], "value": literal("uint8", [], b"\0")}),
}


def has_reply(wire, clock):
    """Whether the wire's request has been answered, once two round trips of another have given the daemon time."""
    clock.stats(), clock.stats()
    return bool(select.select([wire.socket], [], [], 0)[0])


def is_aside(wire, request):
    """Whether the request has stepped aside. If not, it has succeeded."""
    probe = wire.send("Stats")
    first = wire.receive()
    assert first.code == 0 and first.id in (request, probe), first
    if first.id == request:
        wire.expect(probe)
    return first.id == probe


class Traffic:
    """A queue whose producer replaces each item as soon as the consumer has taken it."""

    def __init__(self, dial, op, arguments, most_items=None, **options):
        self.producer, self.consumer = dial(**options), dial(**options)
        self._op, self._arguments, self._most_items = op, arguments, most_items
        self._pending, self.length = None, 0
        for wire in self.producer, self.consumer:
            wire.call("OpenQueue", 1, name="q", capacity=1000)
        # Requests that run in the background would otherwise look as if they were held back.
        while self.length < 12:
            self.refill()

    def refill(self):
        while self.length != self._most_items:
            self._pending = self._pending or self.producer.send(self._op, 2, **self._arguments)
            if not has_reply(self.producer, self.consumer):
                return
            code, self._pending = CODES[self.producer.receive().code], None
            if code != "OK":
                assert code in ("RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED")
                self.producer.send(fields={"release": [2]})
                return
            item = literal("uint8", [ITEM], draft=2) if self._op == "Allocate" else move(2)
            self.producer.call("QueuePut", queue=handle(1), value=item)
            self.length += 1

    def step(self):
        if self.length:
            self.consumer.call("QueueGet", 2, queue=handle(1))
            self.consumer.call("Stats", fields={"release": [2]})
            self.length -= 1
        self.refill()

    def flow_until_answered(self, wire):
        deadline = time.monotonic() + PATIENCE_S
        while not has_reply(wire, self.consumer):
            assert time.monotonic() < deadline, "the waiter has starved"
            self.step()


def start_waiting(wire, op="Allocate", **arguments):
    request = wire.send(op, 1, **arguments, **FOREVER)
    assert is_aside(wire, request)
    return request


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_later_writers_that_keep_the_device_full_let_a_large_one_in(dial, wire, write):
    traffic = Traffic(dial, *write)
    large = start_waiting(wire, size_bytes=LARGE)
    traffic.flow_until_answered(wire)
    wire.expect(large)


def test_a_writer_that_never_finds_the_device_full_is_paused_for_a_large_one(dial, wire):
    traffic = Traffic(dial, *WRITES["does not wait"], most_items=12)
    large = start_waiting(wire, size_bytes=LARGE)
    traffic.flow_until_answered(wire)
    wire.expect(large)


def test_a_large_writer_gets_room_on_a_gpu(start_daemon, dial, tmp_path):
    gpu = start_daemon("--gpu-memory", "4M", env=Emulator(tmp_path).env()).address
    traffic, wire = Traffic(dial, "Put", {"value": BYTES, "device": "gpu:0", **FOREVER}, to=gpu), dial(gpu)
    wire.call("Fill", 2, dims=[LARGE], value=literal("uint8", [], b"\0"))
    large = start_waiting(wire, "Put", value=handle(2), device="gpu:0")
    traffic.flow_until_answered(wire)
    wire.expect(large)


def test_room_is_kept_for_the_other_drafts_of_a_bundle(dial, wire):
    traffic = Traffic(dial, *WRITES["waits"])
    for attempt in itertools.count():  # The room is kept for half a second, which a busy machine may let pass.
        assert attempt < 5
        first = wire.send("Allocate", 1, size_bytes=ITEM, spare_bytes=LARGE - ITEM, **FOREVER)
        traffic.flow_until_answered(wire)
        wire.expect(first)
        codes = []
        for number in range(2, 7):
            traffic.refill()
            wire.send("Allocate", number, size_bytes=ITEM)
            codes.append(CODES[wire.receive().code])
        if set(codes) == {"OK"}:
            return
        wire.send(fields={"release": range(1, 7)})
        traffic.refill()


def test_a_waiter_that_can_never_be_served_does_not_starve_the_next(dial, wire):
    wire.call("Allocate", 2, size_bytes=ITEM)
    traffic = Traffic(dial, *WRITES["waits"])
    start_waiting(dial(), size_bytes=4 * MIB)
    large = start_waiting(wire, size_bytes=LARGE)
    traffic.flow_until_answered(wire)
    wire.expect(large)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_consumer_that_allocates_before_it_frees_is_neither_refused_nor_deadlocked(dial, wire, write):
    wire.call("Allocate", 1, size_bytes=3 * MIB)
    waiter = dial()
    large = start_waiting(waiter, size_bytes=LARGE)
    op, arguments = write
    for _ in range(4 * LARGE // ITEM):
        wire.call(op, 2, **arguments)
        wire.send(fields={"release": [2]})
    wire.send(fields={"release": [1]})
    waiter.expect(large)


def overtake_until_held_back(wire, op="Allocate", **arguments):
    for _ in range(10_000):
        request = wire.send(op, 3, **(arguments or {"size_bytes": ITEM}), **FOREVER)
        if is_aside(wire, request):
            return request
        wire.send(fields={"release": [3]})
    pytest.fail("no writer was ever held back")


def test_those_held_back_go_on_when_the_waiter_has_gone(dial, wire):
    wire.call("Allocate", 1, size_bytes=3 * MIB)
    waiter = dial()
    start_waiting(waiter, size_bytes=LARGE)
    held_back = overtake_until_held_back(wire)
    waiter.close()
    wire.expect(held_back)


def test_a_write_that_adds_to_a_begun_sum_passes_a_waiter(dial, wire):
    wire.call("Allocate", 1, size_bytes=5 * MIB // 2)
    wire.call("OpenArray", 2, dtype=4, size=1, aggregate=True)
    slot = {"handle": handle(2), "index": 0}
    wire.call("TensorArrayWriteV3", value=BYTES, **slot)
    start_waiting(dial(), size_bytes=LARGE)
    overtake_until_held_back(dial())
    assert not is_aside(wire, wire.send("Allocate", 3, size_bytes=ITEM, **slot, **FOREVER))


def test_no_draft_is_prefetched_while_a_writer_waits(dial):
    wire = dial(shared_memory=True)
    wire.call("Allocate", 1, size_bytes=MIB)
    wire.call("Allocate", 2, size_bytes=4096, ahead=True)
    start_waiting(dial(), size_bytes=7 * MIB // 2)
    wire.refuses("RESOURCE_EXHAUSTED", "ahead of need", "Allocate", 3, size_bytes=4096, ahead=True)


@pytest.fixture
def scattered(start_daemon, dial, tmp_path):
    """A GPU that is a quarter full, with a tensor in each of its two blocks: its address, and their holder."""
    gpu = start_daemon("--gpu-memory", "4M", env=Emulator(tmp_path).env()).address
    holder = dial(gpu)
    for number in range(11, 19):
        holder.call("Put", number, value=literal("uint8", [2 * ITEM], bytes(2 * ITEM)), device="gpu:0")
    holder.call("Stats", fields={"release": range(12, 18)})
    return gpu, holder


def with_a_block_to_put(wire):
    wire.call("Fill", 2, dims=[2 * MIB], value=literal("uint8", [], b"\0"))
    return wire


def test_a_writer_waits_while_a_gpus_free_memory_is_scattered(scattered, dial):
    gpu, holder = scattered
    wire = with_a_block_to_put(dial(gpu))
    wire.refuses("RESOURCE_EXHAUSTED", "scattered", "Put", 3, value=handle(2), device="gpu:0")
    large = start_waiting(wire, "Put", value=handle(2), device="gpu:0")
    holder.call("Stats", fields={"release": [11]})
    wire.expect(large)


def test_a_writer_that_found_memory_scattered_is_not_refused_smaller_results(scattered, dial):
    gpu, holder = scattered
    waiter, wire = with_a_block_to_put(dial(gpu)), with_a_block_to_put(dial(gpu))
    wire.call("Put", 4, value=literal("uint8", [1], b"\1"), device="gpu:0")
    start_waiting(waiter, "Put", value=handle(2), device="gpu:0")
    wire.refuses("DEADLINE_EXCEEDED", "scattered", "Put", 3, value=handle(2), device="gpu:0", timeout_ms=0)
    overtake_until_held_back(holder, "Put", value=BYTES, device="gpu:0")
    wire.call("AddV2", 5, x=handle(4), y=handle(4))
