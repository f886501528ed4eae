"""Writes that their client has given up before the daemon came to them."""

import time

import numpy as np

from support.wire import frame, handle, messages

ONE = np.array([1], np.float32)


def cancel(request_id, *, retract):
    return frame(messages().Request(cancel=[request_id], retract=retract).SerializeToString())


def test_a_retraction_overtakes_its_request_and_a_plain_cancel_does_not(daemon, wire):
    with daemon.paused():
        ids = [wire.send("Publish", name=name, value=ONE) for name in "abc"]
        wire.socket.sendall(cancel(ids[0], retract=False) + cancel(ids[1], retract=True))
    for request_id, code in zip(ids, ["OK", "CANCELLED", "OK"], strict=True):
        wire.expect(request_id, code)
    assert [entry.name for entry in wire.call("List").entries] == [b"a", b"c"]
    wire.expect(wire.send("Publish", name="b", value=ONE, fields={"id": ids[1]}) and ids[1])


def test_a_retraction_that_comes_too_late_changes_nothing(wire):
    wire.expect(request_id := wire.send("Publish", name="a", value=ONE))
    wire.socket.sendall(cancel(request_id, retract=True))
    assert len(wire.call("List").entries) == 1


def test_a_retracted_put_does_not_take_the_place_that_an_earlier_get_frees(daemon, wire):
    wire.call("OpenQueue", 1, capacity=1)
    wire.call("QueuePut", queue=handle(1), value=ONE)
    put = wire.send("QueuePut", queue=handle(1), value=ONE, timeout_ms=-1)
    assert wire.stats()["waiters"] == 1
    with daemon.paused():
        get = wire.send("QueueGet", 2, queue=handle(1))
        wire.socket.sendall(cancel(put, retract=True))
    wire.expect(put, "CANCELLED")
    wire.expect(get)
    assert wire.call("Length", value=handle(1)).number == 0


def test_a_request_is_refused_after_its_expiry(wire):
    now_ms = int(time.time() * 1000)
    wire.refuses("DEADLINE_EXCEEDED", "in time", "Publish", name="a", value=ONE, fields={"expiry_ms": now_ms - 10})
    wire.call("Publish", name="b", value=ONE, fields={"expiry_ms": now_ms + 3_600_000})
    assert [entry.name for entry in wire.call("List").entries] == [b"b"]
