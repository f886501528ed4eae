"""The daemon gives its freed heap back, and then sleeps."""

import re
from pathlib import Path

import numpy as np
import pytest

from support import MIB, SANITIZED, wait_until
from support.processes import status_bytes

N_SLOTS = 200_000
needs_glibcs_heap = pytest.mark.skipif(SANITIZED, reason="a sanitizer has a heap of its own")


def heap_bytes(daemon):
    return status_bytes(daemon.pid, "RssAnon")


def fill_array(client, **options):
    array = client.tensor_array("float32", **options)
    array.scatter(np.arange(N_SLOTS, dtype="i4"), np.ones((N_SLOTS, 4), "f4"))
    return array


def next_timer_ms(daemon):
    """What the loop's wait ends after, -1 for never, or None if it is not waiting. That is the call's 4th argument."""
    call = re.match(r"\d+ \S+ \S+ \S+ (\S+)", Path(f"/proc/{daemon.pid}/syscall").read_text())
    return call and int(np.uint32(int(call[1], 16) % 2**32).astype("i4"))


@needs_glibcs_heap
@pytest.mark.parametrize("is_polled", [False, True])
def test_a_freed_heap_goes_back(daemon, client, is_polled):
    before = heap_bytes(daemon)
    array = fill_array(client)
    client.put([1], name="keeps the top of the heap")
    assert heap_bytes(daemon) > before + 30 * MIB
    array.close()
    wait_until(lambda: (not is_polled or client.stats()) and heap_bytes(daemon) < before + 5 * MIB)


def test_the_journal_shrinks_too(supervise):
    client = supervise().connect()
    fill_array(client, name="array").release()
    assert client.stats()["journal_bytes"] > 5 * MIB
    client.delete("array")
    wait_until(lambda: client.stats()["journal_bytes"] < 2 * MIB)


def test_an_idle_daemon_sets_no_timer(daemon, client):
    client.list()
    wait_until(lambda: next_timer_ms(daemon) == -1)
