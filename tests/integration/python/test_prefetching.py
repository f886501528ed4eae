"""Drafts that are granted ahead of need save a round trip, and never cost anyone room or a tensor its values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import KIB, MIB, PATIENCE_S, counted, forked, pattern, same, wait_for_stats

BUDGET = 16 * MIB
VALUES = pattern(MIB, seed=1)


@pytest.fixture
def daemon(start_daemon):
    return start_daemon("--memory", BUDGET)


def earn_a_grant(client, values=VALUES):
    for _ in range(2):
        client.put(values)
    client.list()  # Its reply comes after the grant's, and unlike the counters it takes nothing back.


@pytest.mark.parametrize("values", [VALUES, pattern(2 * MIB)[::2]], ids=["contiguous", "strided"])
def test_an_upload_in_a_steady_stream_does_not_wait_for_the_daemon(daemon, client, values):
    queue = client.queue()
    earn_a_grant(client)
    with client.pipeline(), daemon.paused():
        queue.put(values, timeout=PATIENCE_S)
    assert same(queue.get(), values)


@pytest.mark.parametrize("timeout", [None, 0])
def test_a_grant_gives_way_to_whoever_needs_the_room(daemon, client, timeout):
    earn_a_grant(client)
    other = daemon.connect()
    everything = other.put(pattern(BUDGET), timeout=timeout)
    assert same(everything, pattern(BUDGET))
    everything.release()
    wait_for_stats(other, bytes_in_use=0)
    assert same(client.put(VALUES), VALUES)


def test_counters_know_nothing_of_grants(client):
    with counted(client) as growth:
        kept = [client.put(VALUES) for _ in range(4)]
    assert (growth["buffers_allocated"], growth["bytes_in_use"], growth["handles"]) == (4, 4 * MIB, len(kept))


def test_a_claimed_grant_is_not_taken_back(client):
    earn_a_grant(client)
    draft = client.empty(VALUES.shape, VALUES.dtype)
    assert client.stats()["bytes_in_use"] == MIB
    draft.array[...] = VALUES
    other = client.put(VALUES + 1)
    assert same(draft.commit(), VALUES) and same(other, VALUES + 1)


def test_uploads_race_with_taking_back(daemon, client):
    def stream(seed):
        values, queue = pattern(64 * KIB, seed), client.queue()
        for step in range(150):
            queue.put(values + step)
            assert same(queue.get(), values + step)

    watcher = daemon.connect()
    with ThreadPoolExecutor(2) as pool:
        streams = [pool.submit(stream, seed) for seed in range(2)]
        while not all(future.done() for future in streams):
            watcher.stats()
        for future in streams:
            future.result()
    wait_for_stats(client, bytes_in_use=0)


def test_a_grant_is_not_shared_with_a_forked_child(client):
    def put_other_values(pipe):
        client.put(VALUES + 1, name="child")

    earn_a_grant(client)
    with forked(put_other_values):
        mine = client.put(VALUES)
    assert same(mine, VALUES) and same(client.get("child"), VALUES + 1)


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_grant_ends_with_its_daemon(supervise, how):
    service = supervise()
    client = service.connect()
    queue = client.queue("q")
    earn_a_grant(client)
    service.restart(how)
    for step in range(4):
        queue.put(VALUES + step)
    assert all(same(queue.get(), VALUES + step) for step in range(4))
    wait_for_stats(client, bytes_in_use=0)
