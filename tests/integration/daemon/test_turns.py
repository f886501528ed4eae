"""Large requests take turns with other clients' requests, and are whole or absent all the same."""

import contextlib
import select

import numpy as np
import pytest

from support import fails, wait_for_stats, wait_until
from support.wire import Wire, handle

N_SLOTS, N_NAMES, N_ITEMS = 100_000, 20_000, 10_000
NUMBERS = np.arange(N_SLOTS, dtype=np.int32)


def is_answered(wire):
    return bool(select.select([wire.socket], [], [], 0)[0])


def begin(wire, other, /, *words, **arguments):
    """Sends a request, and returns its id once the daemon has begun it."""
    n_others = other.stats()["requests"] + 1
    request_id = wire.send(*words, **arguments)
    while other.stats()["requests"] == n_others:
        n_others += 1
    return request_id


def in_the_middle(attempt):
    """Repeats an attempt until it says that it has acted before the large request ended. Each checks its outcome."""
    wait_until(attempt, lambda: "no other request was ever served in the middle")


def filled_array(client, name, **options):
    array = client.tensor_array("int32", N_SLOTS, name=name, **options)
    array.scatter(NUMBERS, NUMBERS)
    return array


def publish_names(client, prefix="name/"):
    one = client.put(np.int32(1))
    with client.pipeline():
        for i in range(N_NAMES):
            client.publish(f"{prefix}{i:05}", one)


def read_entries(wire):
    entries = []
    while True:
        reply = wire.receive()
        assert reply.code == 0, reply
        entries += reply.entries
        if not reply.more:
            return entries


def test_others_see_a_scatter_whole_or_not_at_all(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    client.publish("numbers", NUMBERS)
    wire.call("Get", 1, name="numbers")

    def attempt():
        array = client.tensor_array("int32", name="array", ephemeral=True)
        wire.call("Get", 2, name="array")
        request_id = begin(wire, other, "TensorArrayScatterV3", handle=handle(2), indices=handle(1), value=handle(1))
        sizes = [array.size()]
        while not is_answered(wire):
            sizes.append(array.size())
        wire.expect(request_id)
        assert set(sizes) <= {0, N_SLOTS} and sizes == sorted(sizes)
        assert np.array_equal(array.gather(NUMBERS), NUMBERS)
        wire.call("Delete", name="array", fields={"release": [2]})
        return sizes[0] == 0

    in_the_middle(attempt)


def test_a_write_and_a_close_wait_for_a_gather(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    client.publish("order", NUMBERS[::-1])
    wire.call("Get", 1, name="order")
    array = filled_array(client, "array", aggregate=True)
    wire.call("Get", 2, name="array")
    request_id = begin(wire, other, "TensorArrayGatherV3", 3, handle=handle(2), indices=handle(1))
    with fails("INVALID_ARGUMENT", "already been read"):
        array.write(0, np.int32(5))
    array.close()
    wire.expect(request_id)
    wire.call("Publish", name="gathered", value=handle(3))
    assert np.array_equal(client.get("gathered"), NUMBERS[::-1])


def test_a_large_scatter_that_fails_at_its_end_changes_nothing(daemon):
    client = daemon.connect()
    array = client.tensor_array("int32", N_SLOTS)
    array.write(N_SLOTS - 1, np.int32(7))
    before = client.stats()["bytes_in_use"]
    with fails("INVALID_ARGUMENT", "twice"):
        array.scatter(NUMBERS, NUMBERS)
    assert client.stats()["bytes_in_use"] == before
    array.scatter(NUMBERS[:-1], NUMBERS[:-1])
    assert array.gather(NUMBERS).numpy().tolist() == [*range(N_SLOTS - 1), 7]


def test_a_client_that_goes_during_its_gather_leaves_every_slot_unread(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    array = filled_array(client, "array", clear_after_reads=1)
    client.publish("numbers", NUMBERS)
    wire.call("Get", 1, name="numbers")
    wire.call("Get", 2, name="array")
    arguments = {"handle": handle(2), "indices": handle(1), "fields": {"will_acknowledge": True}}
    begin(wire, other, "TensorArrayGatherV3", 3, **arguments)
    wire.close()
    wait_for_stats(client, connections=2)
    assert np.array_equal(array.gather(NUMBERS), NUMBERS)


def test_a_read_that_is_undone_during_a_gather_can_be_made_again(daemon, dial):
    client, wire, other, reader = daemon.connect(), dial(), dial(), dial()
    array = filled_array(client, "array", clear_after_reads=1, dynamic_size=True)
    client.publish("rest", NUMBERS[2:])
    wire.call("Get", 1, name="rest")
    wire.call("Get", 2, name="array")
    reader.call("Get", 1, name="array")
    provisional = {"will_acknowledge": True}
    kept, undone = (
        reader.call("TensorArrayReadV3", 2 + i, handle=handle(1), index=i, fields=provisional) for i in (0, 1)
    )
    request_id = begin(wire, other, "TensorArrayGatherV3", 3, handle=handle(2), indices=handle(1))
    reader.call("Stats", fields={"acknowledge": [kept.id], "cancel": [undone.id]})
    wire.expect(request_id)
    assert array.read(1).item() == 1
    assert array.indices() == range(N_SLOTS, N_SLOTS)


def test_a_listing_has_the_names_as_they_were_when_it_began(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    last, before_last = f"name/{N_NAMES - 1}", f"name/{N_NAMES - 2}"

    def attempt():
        publish_names(client)
        begin(wire, other, "List")
        other.call("Delete", name=last)
        was_in_the_middle = not is_answered(wire)
        client.publish(before_last, NUMBERS)
        client.publish("name/new", NUMBERS)
        assert client.delete(prefix="name/") == N_NAMES
        entries = read_entries(wire)
        assert [entry.name for entry in entries] == [b"name/%05d" % i for i in range(N_NAMES)]
        assert {entry.value.size_bytes for entry in entries} == {4}
        return was_in_the_middle

    in_the_middle(attempt)


def test_a_listing_outlasts_an_ephemeral_queue_that_goes_during_it(daemon, dial):
    client, busy, wire, other = daemon.connect(), dial(), dial(), dial()
    publish_names(client)

    def attempt():
        (queue,) = other.call("OpenQueue", 1, name="queue", ephemeral=True).outputs
        with daemon.paused():
            busy.send("List")  # This uses up the turn, so the next listing pauses at once.
            wire.send("List", prefix="queue")
            request_id = other.send("TensorArrayV3", 2, size=1, dtype=3, fields={"release": [1, 2]})
        other.expect(request_id)
        read_entries(busy)
        kinds = [entry.value.kind for entry in read_entries(wire)]
        assert kinds in ([], [queue.kind])
        return not kinds

    in_the_middle(attempt)
    assert client.list("queue") == []


def test_names_that_are_being_deleted_are_gone_at_once_and_can_be_used_again(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    last, before_last = f"name/{N_NAMES - 1}", f"name/{N_NAMES - 2}"

    def attempt():
        publish_names(client)
        request_id = begin(wire, other, "Delete", prefix="name/")
        other.refuses("NOT_FOUND", "", "Get", 1, name=last, fields={"release": [1]})
        other.call("Publish", name=before_last, value=NUMBERS[:3], if_version=0)
        was_in_the_middle = not is_answered(wire)
        assert client.list() == [before_last]
        assert wire.expect(request_id).number == N_NAMES
        assert client.get(before_last).shape == (3,)
        return was_in_the_middle

    in_the_middle(attempt)


def test_counts_of_memory_that_overlap_are_each_right(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    filled_array(client, "array").release()
    client.stats()
    request_id = begin(wire, other, "ListHolders")
    other.send("List")
    dial().close()
    assert [entry.value.size_bytes for entry in dial().call("List").entries] == [NUMBERS.nbytes]
    assert [entry.value.size_bytes for entry in read_entries(other)] == [NUMBERS.nbytes]
    assert [h.size_bytes for h in wire.expect(request_id).holders if h.kind == "names"] == [NUMBERS.nbytes]


@pytest.mark.flags("--memory", "10M")
def test_memory_that_is_still_being_freed_is_waited_for(daemon, dial):
    client, wire = daemon.connect(), dial()
    array = client.tensor_array("uint8", name="array")
    array.scatter(NUMBERS, client.raw_ops.Fill(dims=[N_SLOTS, 64], value=np.uint8(1)))
    array.release()
    client.stats()
    wire.call("Delete", name="array")
    assert client.raw_ops.Fill(dims=[N_SLOTS, 64], value=np.uint8(2)).shape == (N_SLOTS, 64)


def test_what_a_connection_lets_go_of_is_gone_by_its_next_request(daemon):
    client = daemon.connect()
    filled_array(client, None).release()
    assert client.stats()["bytes_in_use"] == 0


@pytest.mark.flags("--memory", "10M")
def test_slices_that_go_during_a_compaction_spoil_no_others(daemon, dial):
    client, wire, other = daemon.connect(), dial(), dial()
    rows = (NUMBERS[:, None] + np.arange(16)).astype(np.int32)
    kept, closed = client.tensor_array("int32"), client.tensor_array("int32")
    whole = client.tensor_array("int32")
    whole.scatter(NUMBERS, rows)
    with client.pipeline():
        for i in range(6000):
            kept.write(i, whole.read(2 * i))
            closed.write(i, whole.read(2 * i + 1))
    whole.close()
    client.stats()
    request_id = begin(wire, other, "Allocate", 1, size_bytes=8 << 20)
    closed.close()
    wire.expect(request_id)
    assert np.array_equal(kept.gather(NUMBERS[:6000]), rows[:12_000:2])


# ---- Crashes and stops ----


@contextlib.contextmanager
def killed_during(service, is_far_enough, /, *words, **arguments):
    """Gives a connection to set up. Then kills the daemon once that connection's request has come far enough."""
    with contextlib.closing(Wire(service.address)) as wire, contextlib.closing(Wire(service.address)) as other:
        yield wire
        before = other.stats()
        begin(wire, other, *words, **arguments)
        while not is_far_enough(before, other.stats()) and not is_answered(wire):
            pass
        service.restart("kill")


def has_journalled(size_bytes):
    return lambda before, now: now["journal_bytes"] >= before["journal_bytes"] + size_bytes


@pytest.mark.parametrize("journalled_bytes", [1, 500_000, 1_500_000, 1 << 40])
def test_a_crash_leaves_all_of_a_scatter_or_none(supervise, journalled_bytes):
    service, numbers = supervise(), NUMBERS[:30_000]
    client = service.connect()
    array = client.tensor_array("int32", len(numbers), name="array", aggregate=True)
    array.scatter(numbers, numbers)
    client.publish("numbers", numbers)
    arguments = {"handle": handle(2), "indices": handle(1), "value": handle(1)}
    with killed_during(service, has_journalled(journalled_bytes), "TensorArrayScatterV3", **arguments) as wire:
        wire.call("Get", 1, name="numbers")
        wire.call("Get", 2, name="array")
    array.scatter(numbers, numbers)
    service.restart("kill")
    factors = (3,) if journalled_bytes == 1 << 40 else (2, 3)
    sums = array.gather(numbers).numpy()
    assert any(np.array_equal(sums, factor * numbers) for factor in factors)


def test_a_crash_while_an_array_is_being_named_leaves_no_part_of_it(supervise):
    service = supervise()
    service.connect().publish("numbers", NUMBERS)
    with killed_during(service, has_journalled(200_000), "Publish", name="array", value=handle(2)) as wire:
        wire.call("Get", 1, name="numbers")
        wire.call("TensorArrayV3", 2, size=N_SLOTS, dtype=3)
        wire.call("TensorArrayScatterV3", handle=handle(2), indices=handle(1), value=handle(1))
    client = service.connect()
    assert not client.list("array") or np.array_equal(client.get("array").gather(NUMBERS), NUMBERS)


def has_freed_some(before, now):
    return now["bookkeeping_bytes"] < before["bookkeeping_bytes"] - 200_000


def test_a_crash_while_an_array_is_closing_leaves_it_closed(supervise):
    service = supervise()
    client = service.connect()
    array = filled_array(client, "array")
    client.stats()
    with killed_during(service, has_freed_some, "TensorArrayCloseV3", handle=handle(1)) as wire:
        wire.call("Get", 1, name="array")
    with fails("INVALID_ARGUMENT", "closed"):
        array.read(N_SLOTS - 1)
    wait_for_stats(client, bytes_in_use=0)


def test_a_crash_while_an_array_is_being_freed_leaves_nothing(supervise):
    service = supervise()
    client = service.connect()
    filled_array(client, "array").release()
    client.stats()
    with killed_during(service, has_freed_some, "Delete", name="array"):
        pass
    wait_for_stats(client, names=0, bytes_in_use=0)


def test_a_crash_while_names_are_being_deleted_leaves_none_of_them(supervise):
    service = supervise()
    client = service.connect()
    publish_names(client)
    client.publish("other", np.int32(2))

    def publish_again(before, now):
        return client.publish(f"name/{N_NAMES - 1}", np.int32(3))

    with killed_during(service, publish_again, "Delete", prefix="name/"):
        pass
    for _ in range(2):
        assert client.list() == [f"name/{N_NAMES - 1}", "other"]
        service.restart("kill")


def test_a_stop_keeps_the_acknowledgement_of_a_large_read(supervise):
    service = supervise()
    client = service.connect()
    array = filled_array(client, "array", clear_after_reads=1)
    client.publish("numbers", NUMBERS)
    with contextlib.closing(Wire(service.address)) as wire:
        wire.call("Get", 1, name="numbers")
        wire.call("Get", 2, name="array")
        read = wire.call(
            "TensorArrayGatherV3", 3, handle=handle(2), indices=handle(1), fields={"will_acknowledge": True}
        )
        wire.send(fields={"acknowledge": [read.id]})
        service.restart()
    with fails("INVALID_ARGUMENT", "cleared"):
        array.read(N_SLOTS - 1)


def test_a_queue_that_is_used_while_it_is_being_named_survives_whole(supervise):
    service = supervise()
    client = service.connect()
    provisional = {"will_acknowledge": True}

    def attempt():
        with contextlib.closing(Wire(service.address)) as wire:
            wire.call("OpenQueue", 1, capacity=2 * N_ITEMS)
            for first in range(0, N_ITEMS, 500):
                values = NUMBERS[first : first + 500, None]
                for request_id in [wire.send("QueuePut", queue=handle(1), value=value) for value in values]:
                    wire.expect(request_id)
            wire.call("Fork")
            with contextlib.closing(Wire(wire.descriptors.pop())) as child:
                undone = child.call("QueueGet", 2, queue=handle(1), fields=provisional).id
                with service.paused():
                    request_id = wire.send("Publish", name="queue", value=handle(1))
                    kept, unsettled = (child.send("QueueGet", n, queue=handle(1), fields=provisional) for n in (3, 4))
                    notices = {"acknowledge": [kept], "cancel": [undone]}
                    put = child.send("QueuePut", queue=handle(1), value=NUMBERS[N_ITEMS, None], fields=notices)
                    child.send("Get", 5, name="queue")
                for each in kept, unsettled, put:
                    child.expect(each)
                was_in_the_middle = child.receive().code != 0
                wire.expect(request_id)
                service.restart("kill")
        items = client.get("queue")
        assert items.size() == N_ITEMS
        assert [items.get().item() for _ in range(N_ITEMS)] == [0, *range(2, N_ITEMS + 1)]
        client.delete("queue")
        return was_in_the_middle

    in_the_middle(attempt)
