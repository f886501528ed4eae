"""Queues, where requests race in ways that only raw frames can arrange."""

import functools
import itertools
import time

import numpy as np
import pytest

from support import wait_for_stats
from support.wire import handle

QUEUE = handle(1)
OUTPUTS = iter(range(100, 10**6))
QUEUE_PATIENCE_S = 0.5


@pytest.fixture
def join(dial):
    def connect(name="q"):
        wire = dial()
        wire.call("OpenQueue", 1, name=name, capacity=3)
        return wire

    return connect


def within_the_patience(test):
    """For what holds only while a queue awaits an acknowledgement. A try that fails having taken longer is repeated."""

    @functools.wraps(test)
    def try_until_in_time(join, **parameters):
        for n_tries in itertools.count(1):
            started = time.monotonic()
            try:
                return test(functools.partial(join, f"q{n_tries}"), **parameters)
            except AssertionError:
                if time.monotonic() - started < 0.99 * QUEUE_PATIENCE_S or n_tries == 5:
                    raise

    return try_until_in_time


def put(wire, number, **options):
    return wire.send("QueuePut", queue=QUEUE, value=np.array(number, np.int32), **options)


def fill(wire, *numbers):
    for number in numbers:
        wire.expect(put(wire, number))


def get(wire, provisional=True, **options):
    fields = {"will_acknowledge": provisional, "fetch_bytes": 4}
    return wire.send("QueueGet", next(OUTPUTS), queue=QUEUE, fields=fields, **options)


def item(wire, request_id):
    return int.from_bytes(wire.expect(request_id).outputs[0].data, "little")


def drain(wire):
    return [item(wire, get(wire, False)) for _ in range(wire.call("Length", value=QUEUE).number)]


def test_items_go_back_to_their_places_even_past_the_capacity(join):
    wire = join()
    fill(wire, 1, 2, 3)
    gets = [get(wire) for _ in range(3)]
    assert [item(wire, request_id) for request_id in gets] == [1, 2, 3]
    fill(wire, 4, 5, 6)
    wire.send(fields={"acknowledge": [gets[1]], "cancel": [gets[0], gets[2]]})
    assert drain(wire) == [1, 3, 4, 5, 6]


@pytest.mark.parametrize(("settle", "expected"), [("acknowledge", 2), ("cancel", 1)])
@within_the_patience
def test_a_get_awaits_anothers_acknowledgement_even_with_no_time_to_wait(join, settle, expected):
    first, second = join(), join()
    fill(first, 1, 2)
    taken = get(first)
    first.expect(taken)
    waiting = get(second, timeout_ms=0)
    assert second.stats()["waiters"] == 1
    first.send(fields={settle: [taken]})
    assert item(second, waiting) == expected


def test_a_consumer_that_never_acknowledges_is_passed_once(join):
    stopped, other = join(), join()
    fill(other, 1, 2, 3)
    stopped.expect(get(stopped))
    assert item(other, get(other, False)) == 2
    after, stats = get(other, False), other.send("Stats")
    assert item(other, after) == 3
    other.expect(stats)
    stopped.close()
    assert item(other, get(other, timeout_ms=-1)) == 1


@within_the_patience
def test_a_waiting_consumer_comes_before_the_next_get_of_the_last(join):
    eager, patient = join(), join()
    fill(eager, 1, 2, 3)
    taken = get(eager)
    eager.expect(taken)
    waiting = get(patient, False)
    patient.call("Stats")
    again, frame = eager.encode("QueueGet", 2, queue=QUEUE, fields={"fetch_bytes": 4})
    eager.socket.sendall(eager.encode(fields={"acknowledge": [taken]})[1] + frame)
    assert (item(patient, waiting), item(eager, again)) == (2, 3)


@pytest.mark.parametrize("settle", ["acknowledge", "cancel"])
def test_a_closed_queue_ends_only_when_no_item_can_come_back(join, settle):
    first, second = join(), join()
    fill(first, 1)
    taken = get(first)
    first.expect(taken)
    first.call("QueueClose", queue=QUEUE)
    waiting = get(second, False, timeout_ms=-1)
    assert second.stats()["waiters"] == 1
    first.send(fields={settle: [taken]})
    if settle == "cancel":
        assert item(second, waiting) == 1
        waiting = get(second)
    second.expect(waiting, "OUT_OF_RANGE", "closed and empty")


def test_pipelined_puts_keep_their_order_and_a_close_follows_them(join):
    wire = join()
    puts = [put(wire, number, timeout_ms=-1) for number in range(6)]
    close = wire.send("QueueClose", queue=QUEUE)
    gets = [get(wire, False, timeout_ms=-1) for _ in range(7)]
    replies = {reply.id: reply for reply in (wire.receive() for _ in range(14))}
    assert not any(replies[request_id].code for request_id in [*puts, close])
    assert [replies[request_id].outputs[0].data[0] for request_id in gets[:6]] == list(range(6))
    assert "closed and empty" in replies[gets[6]].message


def test_an_independent_put_does_not_hold_up_a_close(join):
    wire = join()
    fill(wire, 1, 2, 3)
    waiting = put(wire, 4, timeout_ms=-1, fields={"independent": True})
    wire.call("QueueClose", queue=QUEUE)
    wire.expect(waiting, "FAILED_PRECONDITION", "closed")
    assert drain(wire) == [1, 2, 3]


def test_a_put_that_waits_goes_with_its_producer(join):
    producer, consumer = join(), join()
    fill(producer, 1, 2, 3)
    put(producer, 4, timeout_ms=-1)
    wait_for_stats(consumer, waiters=1)
    producer.close()
    wait_for_stats(consumer, connections=1)
    assert drain(consumer) == [1, 2, 3]


def test_a_get_does_not_wait_behind_a_put_that_waits_for_it(join):
    wire = join()
    sent = [wire.send("Get", 2, name="x", timeout_ms=-1)]
    sent += [wire.send("QueuePut", queue=QUEUE, value=handle(2), timeout_ms=-1) for _ in range(4)]
    sent += [get(wire, False, timeout_ms=-1), wire.send("Publish", name="x", value=np.array(7, np.int32))]
    assert {reply.id: reply.code for reply in (wire.receive() for _ in sent)} == dict.fromkeys(sent, 0)


def test_a_consumer_that_comes_late_finds_the_end(join):
    join().call("QueueClose", queue=QUEUE)
    late = join()
    late.expect(get(late, timeout_ms=-1), "OUT_OF_RANGE")


def test_silent_consumers_cannot_put_a_timeout_off_one_after_another(dial):
    *silent, timed = wires = [dial() for _ in range(6)]
    for wire in wires:
        wire.call("OpenQueue", 1, name="q")
    for wire in silent:
        get(wire, timeout_ms=-1)
    fill(timed, 0)
    wait_for_stats(timed, waiters=4)
    # In one write, since the turns begin to pass with the first put.
    puts = [timed.encode("QueuePut", queue=QUEUE, value=np.array(1, np.int32)) for _ in silent]
    last, frame = timed.encode("QueueGet", 2, queue=QUEUE, timeout_ms=0)
    timed.socket.sendall(b"".join(data for _, data in puts) + frame)
    for request_id, _ in puts:
        timed.expect(request_id)
    timed.expect(last, "DEADLINE_EXCEEDED", "have not acknowledged")


def line_up(join, witness, n, provisional=True):
    """Clients that each wait in one get, and send nothing more. The daemon wakes those one at a time."""
    line = []
    for wire in [join() for _ in range(n)]:
        line.append((wire, get(wire, provisional, timeout_ms=-1)))
        wait_for_stats(witness, waiters=len(line))
    return line


@pytest.mark.parametrize("provisional", [True, False])
def test_idle_consumers_are_served_in_order_of_arrival(join, provisional):
    producer = join()
    line = line_up(join, producer, 6, provisional)
    for numbers in (0, 1, 2), (3,), (4, 5):
        fill(producer, *numbers)
        for number in numbers:
            wire, request_id = line[number]
            assert item(wire, request_id) == number
            wire.send(fields={"acknowledge": [request_id]})


def test_idle_producers_are_served_in_order_of_arrival(join):
    consumer = join()
    fill(consumer, 0, 1, 2)
    for number in range(3, 8):
        put(join(), number, timeout_ms=-1)
        wait_for_stats(consumer, waiters=number - 2)
    assert [item(consumer, get(consumer, False, timeout_ms=-1)) for _ in range(8)] == list(range(8))


def test_busy_and_idle_consumers_share_one_line(join):
    producer, line = join(), []
    for is_busy in True, False, False, True, False:
        wire = join()
        line.append((wire, get(wire, False, timeout_ms=-1)))
        wait_for_stats(producer, waiters=len(line))
        if is_busy:
            wire.stats()
    line[1][0].stats()  # It keeps its place.
    for number, (wire, request_id) in enumerate(line):
        fill(producer, number)
        assert item(wire, request_id) == number


def test_an_idle_producer_cannot_starve_one_that_pipelines(join):
    consumer, pipelining, idle = join(), join(), join()
    fill(consumer, 0, 1, 2)
    for n_waiters, (wire, number) in enumerate([(pipelining, 3), (pipelining, 5), (idle, 4)], 1):
        put(wire, number, timeout_ms=-1)
        wait_for_stats(consumer, waiters=n_waiters)
    for number in range(6):
        assert item(consumer, get(consumer, False, timeout_ms=-1)) == number


def test_a_consumer_that_dies_as_it_is_woken_passes_the_item_on(join, daemon):
    producer, gone, wire = join(), join(), join()
    gone.send("Stats")  # With a reply unread, the daemon learns of its end before it can serve it.
    get(gone, timeout_ms=-1)
    wait_for_stats(producer, waiters=1)
    request_id = get(wire, timeout_ms=-1)
    wait_for_stats(producer, waiters=2)
    with daemon.paused():
        put(producer, 7)
        gone.close()
    assert item(wire, request_id) == 7


def test_a_close_ends_the_wait_of_every_idle_consumer_once_the_items_have_gone(join):
    producer = join()
    (first, taken), *others = line_up(join, producer, 4)
    fill(producer, 1)
    producer.call("QueueClose", queue=QUEUE)
    first.expect(taken)
    first.send(fields={"acknowledge": [taken]})
    for wire, request_id in others:
        wire.expect(request_id, "OUT_OF_RANGE")


def test_a_get_that_has_not_been_woken_still_comes_before_its_connections_next(join, daemon):
    producer = join()
    (other, its_get), (wire, earlier) = line_up(join, producer, 2, False)
    with daemon.paused():
        first = put(producer, 1)
        later = get(wire, False, timeout_ms=-1)
    producer.expect(first)
    fill(producer, 2, 3)
    replies = [wire.receive(), wire.receive()]
    assert [reply.id for reply in replies] == [earlier, later]
    assert sorted([item(other, its_get), *(reply.outputs[0].data[0] for reply in replies)]) == [1, 2, 3]


def test_an_idle_consumer_does_not_time_out_while_an_item_awaits_its_turn(join):
    stopped, patient = join(), join()
    fill(stopped, 1, 2)
    stopped.expect(get(stopped))
    assert item(patient, get(patient, timeout_ms=1)) == 2


def test_a_connections_gets_are_served_in_order_whichever_of_them_give_up(dial, wire):
    producer = dial()
    for each in wire, producer:
        each.call("OpenQueue", 1, name="line")
    timeouts = [-1, -1, 1, -1, -1, -1, -1]
    gets = [wire.send("QueueGet", 10 + i, queue=handle(1), timeout_ms=ms) for i, ms in enumerate(timeouts)]
    wire.expect(gets[2], "DEADLINE_EXCEEDED", "the queue is empty")
    for cancelled in gets[0], gets[4]:
        wire.send(fields={"cancel": [cancelled]})
        wire.expect(cancelled, "CANCELLED")
    for value, i in enumerate([1, 3]):
        producer.call("QueuePut", queue=handle(1), value=np.array(value, np.float32))
        wire.expect(gets[i])
        assert wire.read(10 + i) == value
    producer.call("QueueClose", queue=handle(1))
    for request_id in gets[5:]:
        wire.expect(request_id, "OUT_OF_RANGE")
