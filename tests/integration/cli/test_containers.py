"""`array` and `queue`."""

import json

import numpy as np
import pytest

from support import MIB, pattern, wait_for_stats


def test_array_sums_ranked_writes_for_a_waiting_reader(ctl):
    create = "array", "create", "sums", "--dtype", "float32", "--size", "2", "--writers", "2"
    assert ctl.json(*create) == ctl.json(*create) == ctl.json("get", "sums")
    assert "float32" in ctl.fails("array", "create", "sums", "--dtype", "int8")
    assert ctl.daemon.connect().tensor_array("float32", size=2, name="sums", writers=2)
    reader = ctl.start("array", "read", "sums", "1", "--writes", "2")
    wait_for_stats(ctl.daemon.connect(), waiters=1)
    np.save(ctl.folder / "term.npy", np.float32([0.5, 0.25]))
    assert ctl.json("array", "write", "sums", "1", "term.npy", "--rank", "1") == {}
    assert ctl("array", "write", "sums", "1", "[1,2]", "--rank", "0") == ""
    assert reader.communicate() == (b"[1.5  2.25]\n", b"")
    ctl.fails("array", "read", "sums", "0", "--timeout", "10ms", status=5)
    assert ctl.json("array", "close", "sums") == {}
    assert "closed" in ctl.fails("array", "read", "sums", "1")


def test_growing_array_keeps_its_last_slots(ctl):
    ctl("array", "create", "log", "--dtype", "int8", "--keep-last", "2")
    assert [ctl.json("array", "append", "log", f"[{i},0]") for i in range(3)] == [{"index": i} for i in range(3)]
    assert "does not fit in int8" in ctl.fails("array", "append", "log", "300")
    assert ctl("array", "length", "log") == "3\n"
    stack = ctl.json("array", "stack", "log")
    assert (stack["values"], stack["version"]) == ([[1, 0], [2, 0]], None)
    assert ["first", "live", "slot", "1"] in [line.split() for line in ctl("info", "log").splitlines()]
    ctl.fails("array", "read", "log", "0", status=9)


def test_slot_that_cannot_be_saved_is_not_cleared(ctl):
    ctl("array", "create", "once", "--dtype", "int64", "--clear-after-reads", "1")
    ctl("array", "write", "once", "0", "5")
    ctl.fails("array", "read", "once", "0", "-o", "absent/slot.npy", status=3)
    assert ctl("array", "read", "once", "0") == "5\n"
    assert ctl.start("array", "read", "once", "0").communicate()[0] == b""


def test_queue_makes_producers_and_consumers_wait(ctl):
    client = ctl.daemon.connect()
    assert ctl("queue", "create", "q", "--capacity", "1") == "q: queue of 0 items\n"
    ctl.fails("queue", "get", "q", "--timeout", "0", status=5)
    consumer = ctl.start("queue", "get", "q")
    wait_for_stats(client, waiters=1)
    assert ctl.json("queue", "put", "q", "1") == {"dropped": 0}
    assert consumer.communicate() == (b"1\n", b"")

    ctl("queue", "put", "q", "2")
    assert "full" in ctl.fails("queue", "put", "q", "0", "--timeout", "0", status=5)
    assert ctl("queue", "put", "q", "3", "--drop-oldest") == "dropped 1 item\n"
    producer = ctl.start("queue", "put", "q", "4", "--dtype", "float16")
    wait_for_stats(client, waiters=1)
    assert ctl.json("queue", "get", "q")["values"] == 3
    assert producer.communicate() == (b"", b"")
    assert ctl.json("queue", "length", "q") == {"length": 1}
    ctl("queue", "close", "q")
    assert "closed" in ctl.fails("queue", "put", "q", "5")
    assert ctl.json("queue", "get", "q", "--as", "last", "--ttl", "60")["dtype"] == "float16"
    ctl.fails("queue", "get", "q", status=9)


def test_item_that_cannot_be_delivered_goes_back(ctl):
    np.savez(ctl.folder / "batch.npz", image=pattern(MIB))
    ctl("queue", "create", "q")
    ctl("queue", "put", "q", "batch.npz")
    assert ctl.json("ls")["entries"][0]["size_bytes"] == ctl.json("info", "q")["size_bytes"] == MIB
    ctl.fails("queue", "get", "q", "-o", "item.npy")
    ctl.fails("queue", "get", "q", "--as", "x" * 2000)
    with open("/dev/full", "wb") as full:
        assert "No space" in ctl.fails("queue", "get", "q", stdout=full)
    ctl("queue", "get", "q", "-o", "item.npz")
    assert np.array_equal(np.load(ctl.folder / "item.npz")["image"], pattern(MIB))
    assert ctl("queue", "length", "q") == "0\n"


@pytest.mark.parametrize("line", [b"queue get %q --timeout 0\n", b"queue put %q 1 --timeout 0\n"])
def test_timeout_holds_when_the_daemon_stops_during_a_wait(ctl, line):
    ctl("queue", "create", "q")
    with ctl.start("shell", "--json", stdin=-1) as shell:
        shell.stdin.write(b"put %q @q\n")
        shell.stdin.flush()
        shell.stdout.readline()
        with ctl.daemon.paused():
            output, message = shell.communicate(line)
    assert b"did not answer" in message and shell.returncode == 5
    assert (b"the outcome of the request is unknown" in message) == (b"put" in line)
    assert json.loads(output)["error"]["outcome_unknown"] is (b"put" in line)


def test_write_that_a_crash_cuts_short_has_an_unknown_outcome(ctl):
    ctl.script("queue create q --capacity 1\nqueue put q 1")
    assert ctl.json("queue", "put", "absent", "2", status=3)["error"]["outcome_unknown"] is False
    with ctl.start("queue", "put", "q", "2", "--json") as writer:
        wait_for_stats(ctl.daemon.connect(), waiters=1)
        ctl.daemon.kill()
        error = json.loads(writer.communicate()[0])["error"]
    assert (writer.returncode, error["code"], error["outcome_unknown"]) == (4, "UNAVAILABLE", True)


def test_wrong_kind_or_missing_container_is_named(ctl):
    ctl("put", "x", "1")
    assert "expected 'x' to be a queue, got a tensor" in ctl.fails("queue", "get", "x")
    assert "expected 'x' to be a TensorArray, got a tensor" in ctl.fails("array", "append", "x", "1")
    assert "'queue create' makes one" in ctl.fails("queue", "put", "jobs", "1", status=3)
    assert ctl.entries() == [{**ctl.entries()[0], "name": "x", "kind": "tensor"}]
