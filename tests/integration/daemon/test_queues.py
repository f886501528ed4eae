"""Queues, where requests race in ways that only raw frames can arrange."""

import functools
import itertools
import time

import numpy as np
import pytest

from support import KIB, wait_for_stats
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
    """For what holds only while an item is reserved. A try that fails having taken longer is repeated."""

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


def test_a_get_never_waits_for_anothers_acknowledgement(join):
    stopped, other = join(), join()
    for number in range(0, 6, 2):
        fill(other, number, number + 1)
        stopped.expect(get(stopped))
        request_id, later = get(other, False), other.send("Stats")  # A get that waited would be answered second.
        assert item(other, request_id) == number + 1
        other.expect(later)
    stopped.close()
    wait_for_stats(other, connections=1)
    assert drain(other) == [0, 2, 4]


def give_back(wire, request_id):
    wire.call("Length", value=QUEUE, fields={"cancel": [request_id]})


def test_items_that_nobody_has_passed_go_back_for_anyone(join):
    first, second = join(), join()
    fill(first, 1, 2, 3)
    for wire in first, second, first:
        gets = [get(wire), get(wire)]
        assert [item(wire, request_id) for request_id in gets] == [1, 2]
        for request_id in gets:
            give_back(wire, request_id)
    assert drain(second) == [1, 2, 3]


def pass_and_give_back(first, second):
    """The first consumer gives back 1 after the second has taken 2."""
    fill(first, 1, 2)
    taken = get(first)
    assert (item(first, taken), item(second, get(second, False))) == (1, 2)
    give_back(first, taken)


@within_the_patience
def test_an_item_that_has_been_passed_is_reserved_for_the_consumer_that_gave_it_back(join):
    first, second = join(), join()
    pass_and_give_back(first, second)
    again = get(first)
    assert item(first, again) == 1
    give_back(first, again)
    second.expect(get(second, timeout_ms=0), "DEADLINE_EXCEEDED", "reserved for other consumers")
    fill(second, 3, 4, 5)  # It takes no room.
    assert second.call("Length", value=QUEUE).number == 4
    assert item(second, get(second, False)) == 3
    assert drain(first) == [1, 4, 5]


@within_the_patience
def test_a_reserved_item_goes_to_its_consumers_waiting_get(join):
    first, second = join(), join()
    fill(first, 1, 2)
    taken = get(first)
    assert (item(first, taken), item(second, get(second, False))) == (1, 2)
    get(second, timeout_ms=-1)
    wait_for_stats(first, waiters=1)
    waiting = get(first, timeout_ms=400)
    first.send(fields={"cancel": [taken]})
    assert item(first, waiting) == 1


@pytest.mark.parametrize("is_given_back", [False, True])
def test_an_orderly_restart_keeps_a_passed_item_for_its_consumer(supervise, dial, is_given_back):
    service = supervise()

    def join(name, earlier=None):
        wire = dial(service.address)
        if earlier:
            wire.call("Resume", session=earlier.welcome.session, handles=[])
        wire.call("OpenQueue", 1, name=name, capacity=3)
        return wire

    @within_the_patience
    def check(join):
        first, second = join(), join()
        fill(first, 1, 2, 3)
        taken = get(first)
        assert (item(first, taken), item(second, get(second, False))) == (1, 2)
        if is_given_back:
            give_back(first, taken)
        service.restart()
        first, second = join(first), join(second)
        assert item(second, get(second, False)) == 3
        assert drain(first) == [1]

    check(join)


def test_a_reserved_item_goes_to_anyone_in_the_end_and_keeps_a_closed_queue_open(join):
    first, second = join(), join()
    pass_and_give_back(first, second)
    first.call("QueueClose", queue=QUEUE)
    assert item(second, get(second, False, timeout_ms=-1)) == 1
    second.expect(get(second), "OUT_OF_RANGE")


def test_a_reserved_item_goes_with_its_queue(join):
    first, second = join(), join()
    pass_and_give_back(first, second)
    first.call("Delete", name="q")
    first.close(), second.close()
    wait_for_stats(join("another"), connections=1, bytes_in_use=0)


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


def test_a_consumer_that_stops_reading_as_it_is_woken_passes_the_item_on(join, daemon):
    """Its first get has a reply that is too long to be sent, so the daemon cannot turn to its second."""
    producer, stopped, other = join(), join(), join()
    for wire in producer, stopped:
        wire.call("OpenQueue", 2, name="large")
    producer.call("Put", 3, value=np.zeros(128 * KIB, np.int32))
    stopped.send("QueueGet", 4, queue=handle(2), timeout_ms=-1, fields={"fetch_bytes": 512 * KIB})
    get(stopped, timeout_ms=-1)
    wait_for_stats(producer, waiters=2)
    waiting = get(other, timeout_ms=-1)
    wait_for_stats(producer, waiters=3)
    with daemon.paused():
        producer.send("QueuePut", queue=handle(2), value=handle(3))
        put(producer, 7)
    assert item(other, waiting) == 7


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
