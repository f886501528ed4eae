"""Bundles, tickets and forked connections on the wire."""

import os

import numpy as np
import pytest

from support import KIB, wait_for_stats
from support.wire import handle, move

ONES = np.ones(3, np.float32)


def frames_of(wire, request_id):
    frames = [wire.expect(request_id)]
    while frames[-1].more:
        frames.append(wire.expect(request_id))
    return frames


def test_a_bundle_larger_than_a_frame_is_built_in_steps_and_listed_whole(wire):
    wire.call("Put", 1, value=ONES)
    keys = [f"{number:01000}" for number in range(1200, 0, -1)]
    notes = [letter * 512 * KIB for letter in "abc"]
    for step in range(3):
        frames_of(
            wire,
            wire.send(
                "MakeBundle",
                10 + step,
                keys=tuple(keys[400 * step : 400 * (step + 1)]),
                values=(handle(1),) * 400,
                metadata_keys=str(step),
                metadata_values=notes[step],
                base=(move(9 + step),) * bool(step),
            ),
        )
    wire.call("Publish", name="b", value=handle(12))
    frames = frames_of(wire, wire.send("Get", 2, name="b", fields={"fetch_bytes": 24}))
    entries = [entry for reply in frames for entry in reply.entries]
    assert [entry.name.decode() for entry in entries] == keys
    assert [entry.value.data for entry in entries[:3]] == [ONES.tobytes(), ONES.tobytes(), b""]
    assert [pair.value.decode() for reply in frames for pair in reply.metadata] == notes
    assert (frames[0].outputs[0].shape, frames[0].outputs[0].size_bytes) == ([1200], 1200 * 12)


def test_a_moved_base_changes_only_if_the_step_succeeds_and_nobody_else_has_it(wire):
    wire.call("MakeBundle", 1, keys="a", values=ONES, metadata_keys="m", metadata_values="v")
    more = {"base": move(1), "keys": "b", "values": ONES}
    for number, (notes, cause) in enumerate([(("n", "m"), "got 'm' twice"), (("n", b"\xff"), "in UTF-8")], 2):
        refused = more | {"metadata_keys": notes, "metadata_values": ("w", "x")}
        wire.refuses("INVALID_ARGUMENT", cause, "MakeBundle", number, **refused)
    assert not wire.call("MakeBundle", 5, more=True, **more).entries
    wire.call("Publish", name="shared", value=handle(5))
    grown = wire.call("MakeBundle", 6, base=move(5), keys="c", values=ONES)
    assert [entry.name for entry in grown.entries] == [b"a", b"b", b"c"] and grown.outputs[0].size_bytes == 36
    assert [(pair.key, pair.value) for pair in grown.metadata] == [(b"m", b"v")]
    assert [entry.name for entry in wire.call("Get", 7, name="shared").entries] == [b"a", b"b"]


def test_a_metadata_value_larger_than_a_frame_travels_in_pieces(wire):
    def append(step, letter):
        piece = {"metadata_keys": "note", "metadata_values": letter * 400 * KIB, "append_metadata": 1}
        return frames_of(wire, wire.send("MakeBundle", 1 + step, base=(move(step),) * bool(step), **piece))

    for step, letter in enumerate("abc"):
        pairs = [pair for reply in append(step, letter) for pair in reply.metadata]
    assert [(pair.key, pair.rest_bytes) for pair in pairs] == [(b"note", rest * KIB) for rest in (688, 176, 0)]
    assert b"".join(pair.value for pair in pairs).decode() == "".join(letter * 400 * KIB for letter in "abc")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"keys": ("a", "a"), "values": (ONES, ONES)}, "got 'a' twice"),
        ({"keys": ("a", "b"), "values": ONES}, "a value for each of 2 keys, got 1"),
        ({"keys": b"\xff", "values": ONES}, "key in UTF-8"),
        ({"keys": "k" * 1025, "values": ONES}, "at most 1024 bytes"),
        ({"metadata_keys": "a"}, "each of 1 metadata keys, got 0"),
        ({"metadata_keys": ("a", "a"), "metadata_values": ("v", "w"), "append_metadata": 1}, "one value to append"),
        ({"metadata_keys": ("a", "a"), "metadata_values": ("v", "w")}, "got 'a' twice"),
    ],
)
def test_a_bad_bundle_is_refused(wire, arguments, cause):
    wire.refuses("INVALID_ARGUMENT", cause, "MakeBundle", 1, **arguments)
    assert wire.stats()["bytes_in_use"] == 0


def test_a_ticket_outlives_its_sender_and_is_hidden(dial, wire):
    sender = dial()
    ticket = sender.call("Export", value=ONES).ticket
    sender.close()
    wait_for_stats(wire, connections=1, in_transit=1, names=0)
    assert wire.call("Delete", prefix="").number == 0
    wire.call("Import", 1, ticket=ticket)
    wire.call("Import", 2, ticket=ticket)
    assert (wire.read(2), wire.stats()["in_transit"]) == ([1, 1, 1], 0)
    wire.refuses("NOT_FOUND", "first loaded", "Import", 3, ticket=ticket, fields={"release": [1, 2]})
    assert wire.stats()["bytes_in_use"] == 0


@pytest.mark.parametrize("ending", ["acknowledge", "cancel", "disconnect"])
def test_a_ticket_is_spent_only_by_an_import_that_is_acknowledged(dial, wire, ending):
    ticket, loader = wire.call("Export", value=ONES).ticket, dial()
    reply = loader.call("Import", 1, ticket=ticket, fields={"will_acknowledge": True})
    assert reply.provisional and loader.stats()["in_transit"] == 1
    if ending != "disconnect":
        loader.call("Stats", fields={ending: [reply.id]})
    loader.close()
    wait_for_stats(wire, connections=1, handles=0, in_transit=int(ending != "acknowledge"))
    if ending != "acknowledge":
        wire.call("Import", 1, ticket=ticket)
        assert wire.read(1) == [1, 1, 1]


def test_loading_one_ticket_twice_does_not_spend_another(wire):
    wire.call("Put", 1, value=ONES)
    first, second = (wire.call("Export", value=handle(1)).ticket for _ in range(2))
    wire.call("Import", 2, ticket=first)
    wire.call("Import", 3, ticket=first)
    wire.call("Import", 4, ticket=second, fields={"release": [1, 2, 3]})
    assert wire.read(4) == [1, 1, 1]


def test_a_spent_ticket_never_finds_a_tensor_that_was_overwritten(wire):
    ticket = wire.call("Export", value=ONES).ticket
    wire.call("Import", 1, ticket=ticket)
    wire.call("AddN", 2, inputs=(move(1), ONES))
    assert wire.stats()["buffers_forwarded"] == 1
    wire.refuses("NOT_FOUND", "has gone", "Import", 3, ticket=ticket)


def test_a_ticket_means_nothing_to_another_daemon(start_daemon, dial, wire):
    other = dial(start_daemon().address)
    other.call("Export", value=2 * ONES)
    for ticket in wire.call("Export", value=ONES).ticket, b"", b"-", b"nonsense":
        other.refuses("NOT_FOUND", "has gone", "Import", 1, ticket=ticket, fields={"release": [1]})


@pytest.mark.flags("--transit-seconds", 1)
def test_a_ticket_expires(wire):
    ticket = wire.call("Export", value=ONES).ticket
    wait_for_stats(wire, in_transit=0, bytes_in_use=0)
    wire.refuses("NOT_FOUND", "at most 1 s", "Import", 1, ticket=ticket)


def test_neither_names_nor_tickets_keep_an_ephemeral_queue(wire):
    wire.call("OpenQueue", 1, name="q", ephemeral=True)
    wire.call("QueuePut", queue=handle(1), value=ONES)
    wire.call("Publish", name="alias", value=handle(1))
    wire.call("Publish", name="taken", value=handle(1))
    wire.call("Publish", name="taken", value=np.zeros(0, np.int32))
    ticket = wire.call("Export", value=handle(1)).ticket
    wire.call("Import", 2, ticket=ticket)
    wire.refuses("NOT_FOUND", "has gone", "Import", 3, ticket=ticket, fields={"release": [1, 2]})
    assert [entry.name for entry in wire.call("List").entries] == [b"taken"]
    assert wire.stats()["bytes_in_use"] == 0


def test_a_forked_connection_has_the_handles_and_outlives_its_parent(dial):
    parent = dial()
    parent.call("Put", 1, value=ONES)
    parent.call("Allocate", 2, size_bytes=8)
    parent.send("Get", 3, name="never", timeout_ms=-1)
    parent.call("Fork")
    child = dial(parent.descriptors.pop())
    parent.close()
    wait_for_stats(child, connections=1, handles=2, bytes_in_use=64)
    assert child.read(1) == [1, 1, 1]
    child.refuses("CANCELLED", "when the process forked", "Identity", 4, input=handle(3))


def test_a_forked_connection_that_nobody_uses_goes_with_its_descriptor(wire):
    wire.call("Put", 1, value=ONES)
    wire.call("Fork")
    wire.call("Snapshot", 2, input=move(1))
    assert wire.stats()["bytes_in_use"] == 128
    os.close(wire.descriptors.pop())
    wait_for_stats(wire, connections=1, bytes_in_use=64)


def test_a_request_that_fails_ends_no_ticket(wire):
    wire.call("OpenArray", 1, dtype=1, size=2, aggregate=True)
    wire.call("Put", 2, value=ONES)
    ticket = wire.call("Export", value=handle(2)).ticket
    wire.call("Import", 3, ticket=ticket)
    wire.call("TensorArrayWriteV3", handle=handle(1), index=0, value=move(2), fields={"release": [3]})
    wire.call("TensorArrayWriteV3", handle=handle(1), index=1, value=ONES[:1])
    rows = np.stack([ONES, ONES])
    wire.refuses("INVALID_ARGUMENT", "slot 1", "TensorArrayScatterV3", handle=handle(1), indices=[0, 1], value=rows)
    wire.call("Import", 4, ticket=ticket)
    assert wire.read(4) == [1, 1, 1]
