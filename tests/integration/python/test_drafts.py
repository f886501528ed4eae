"""Filling shared memory in place. A committed tensor never changes, whatever still points into its draft."""

import os
import pickle

import ml_dtypes
import numpy as np
import pytest

from support import MIB, counted, fails, forked, pattern, same, wait_for_stats

VALUES = pattern(MIB).reshape(256, -1)

ALIASES = {
    "the array": lambda array: array,
    "a slice": lambda array: array[1:, ::2],
    "a slice of a transpose": lambda array: array.T[5][3:],
    "another dtype": lambda array: array.view(np.uint8),
    "a subclass": lambda array: array.view(np.recarray)[2:],
    "a memoryview": lambda array: np.asarray(memoryview(array)),
    "ctypes": lambda array: np.ctypeslib.as_array(np.ctypeslib.as_ctypes(array)),
    "DLPack": np.from_dlpack,
    "as_strided": np.lib.stride_tricks.as_strided,
}


def filled(client, values=VALUES):
    draft = client.empty(values.shape, values.dtype)
    draft.array[...] = values
    return draft


def test_a_commit_makes_no_copy(daemon, client):
    with counted(client) as growth:
        draft = filled(client)
        assert (draft.shape, draft.dtype, repr(draft)) == (VALUES.shape, "int32", "<tensord.Draft int32 (256, 1024)>")
        x = draft.commit(name="x")
    assert (growth["buffers_allocated"], growth["jobs_run"], growth["bytes_in_use"]) == (1, 0, MIB)
    assert same(x, VALUES) and same(daemon.connect().get("x"), VALUES)


def test_a_committed_buffer_can_be_forwarded(client):
    x = filled(client).commit()
    with counted(client) as growth:
        assert same(client.raw_ops.Snapshot(input=x.move()), VALUES)
    assert (growth["buffers_allocated"], growth["buffers_forwarded"]) == (0, 1)


@pytest.mark.parametrize("make_alias", ALIASES.values(), ids=ALIASES)
@pytest.mark.parametrize("values", [VALUES, VALUES[:8, :8]], ids=["large", "small"])
def test_a_write_through_an_alias_after_the_commit_reaches_no_tensor(client, make_alias, values):
    draft = filled(client, values)
    alias = make_alias(draft.array)
    x = draft.commit()
    later = client.put(values)
    alias[...] = 7
    assert same(x, values) and same(later, values) and (alias == 7).all()
    del alias, x, later
    wait_for_stats(client, bytes_in_use=0)


@pytest.mark.parametrize("end", ["abort", "block", "garbage"])
def test_an_abandoned_draft_is_given_back_with_its_last_alias(client, end):
    draft = filled(client)
    alias = draft.array[3]
    if end == "abort":
        draft.abort()
    elif end == "block":
        with draft:
            pass
    else:
        del draft
    assert client.stats()["bytes_in_use"] == MIB and same(alias, VALUES[3])
    del alias
    wait_for_stats(client, bytes_in_use=0)


@pytest.mark.parametrize("end", ["commit", "abort"])
def test_a_draft_ends_once(client, end):
    with filled(client) as draft:
        getattr(draft, end)()
        for use in (draft.commit, lambda: draft.array):
            with fails("FAILED_PRECONDITION", "committed or aborted"):
                use()
        assert "committed or aborted" in repr(draft)


@pytest.mark.parametrize("mistake", [{"name": ""}, {"name": 5}, {"device": "tpu"}, {"timeout": -1}])
@pytest.mark.parametrize("amended", [False, True])
def test_a_commit_that_fails_keeps_the_values(client, mistake, amended):
    draft, expected = filled(client), VALUES.copy()
    with fails("INVALID_ARGUMENT"):
        draft.commit(**mistake)
    if amended:
        draft.array[0] = expected[0] = -1
    with counted(client) as growth:
        x = draft.commit(name="x")
    assert same(x, expected) and client.list() == ["x"]
    assert amended or growth["buffers_allocated"] == 0


def test_a_commit_that_has_no_room_to_copy_can_be_tried_again(start_daemon):
    client = start_daemon("--memory", "1536K").connect()
    draft = filled(client)
    alias = draft.array
    with fails("RESOURCE_EXHAUSTED") as caught:
        draft.commit()
    del alias, caught
    assert same(draft.commit(), VALUES)


@pytest.mark.parametrize(
    "values", [np.float64(2.5), np.zeros((3, 0), bool), np.ones(5, ml_dtypes.bfloat16)], ids=["scalar", "empty", "half"]
)
def test_any_shape_and_dtype(client, values):
    assert same(filled(client, values).commit(), values)


@pytest.mark.parametrize(
    ("shape", "dtype", "words"),
    [
        (-1, "int32", "sizes of 0 or more"),
        ((2, 1.5), "int32", "sizes of 0 or more"),
        (None, "int32", "sizes of 0 or more"),
        ((2**40, 2**40), "int32", "shape"),
        ((1,) * 17, "int32", "rank of at most 16"),
        (3, "string", "another dtype than string"),
        (3, "float99", "not one of the dtypes"),
    ],
)
def test_a_bad_draft_is_refused(client, shape, dtype, words):
    with fails("INVALID_ARGUMENT", words):
        client.empty(shape, dtype)


def test_a_draft_is_not_pickled(client):
    with pytest.raises(TypeError, match="commit it"):
        pickle.dumps(filled(client))


@pytest.mark.parametrize("history", ["new", "after a failed commit", "after a restart"])
def test_a_child_that_has_ended_has_filled_the_draft(supervise, history):
    service = supervise()
    client = service.connect()
    draft = filled(client, 0 * VALUES)
    if history == "after a failed commit":
        with fails("INVALID_ARGUMENT"):
            draft.commit(name="")
    elif history == "after a restart":
        service.restart("kill")
    draft.array[0] = VALUES[0]

    def fill(_):
        draft.array[1:] = VALUES[1:]
        with fails("FAILED_PRECONDITION", "forked"):
            draft.commit()
        assert same(filled(client).commit(), VALUES)

    with forked(fill):
        pass
    with counted(client) as growth:
        x = draft.commit()
    assert same(x, VALUES) and growth["buffers_allocated"] == (history != "new")


def scribble_when_told(pipe, draft):
    pipe.recv()
    draft.array[...] = 7
    pipe.send(None)
    pipe.recv()
    draft.abort()
    pipe.send(None)
    pipe.recv()


@pytest.mark.parametrize("end", ["commit", "abort", "close", "crash"])
@pytest.mark.parametrize("values", [VALUES, VALUES[:8, :8]], ids=["large", "small"])
def test_a_child_that_outlasts_the_draft_writes_to_no_tensor(supervise, end, values):
    service = supervise()
    client, witness = service.connect(), service.connect()
    draft = filled(client, values)
    with forked(scribble_when_told, draft) as child:
        tensors = [draft.commit()] if end == "commit" else []
        draft.abort()
        if end == "close":
            client.close()
            client = service.connect()
        elif end == "crash":
            client.stats()
            service.restart("kill")
        tensors += [filled(client, values).commit() for _ in range(4)]
        child.send()
        child.receive()
        assert all(same(x, values) for x in tensors)
        del tensors
        child.send()
        child.receive()
        client.close()
        wait_for_stats(witness, bytes_in_use=0)
        child.send()


def test_a_grandchild_keeps_the_draft_shared_though_it_closes_its_descriptors(client):
    draft = filled(client)

    def leave_a_grandchild(pipe):
        if os.fork() == 0:
            os.closerange(3, pipe.fileno())
            os.closerange(pipe.fileno() + 1, 1 << 16)
            pipe.send(None)
            pipe.recv()
            draft.array[...] = 7
            pipe.send(None)
            os._exit(0)
        draft.abort()
        pipe.send(None)

    with forked(leave_a_grandchild) as child:
        child.receive(), child.receive()
        tensors = [draft.commit(), filled(client).commit()]
        child.send()
        child.receive()
    assert all(same(x, VALUES) for x in tensors)


def test_a_draft_that_came_after_the_fork_is_not_copied(client):
    earlier = filled(client)
    with forked(lambda pipe: pipe.recv()) as child, counted(client) as growth:
        x = filled(client).commit()
        child.send()
    assert growth["buffers_allocated"] == 1 and same(x, VALUES) and same(earlier.commit(), VALUES)


def test_a_draft_stays_writable_after_its_client_is_closed_and_reaches_nobody(daemon, client):
    other = daemon.connect()
    draft = filled(other)
    other.close()
    wait_for_stats(client, connections=1)
    x = daemon.connect().put(VALUES)
    draft.array[...] = 7
    assert same(x, VALUES)
    with fails("UNAVAILABLE"):
        draft.commit()
