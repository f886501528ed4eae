"""What a process can still read never changes, whichever call fails as its connection ends or as it forks."""

import contextlib

import numpy as np

import tensord
from faults.injector import ONCE, modes
from faults.scenarios import LARGE
from faults.sweep import assert_clean, attempted, for_each_fault
from support import MIB, forked, same, wait_until


@contextlib.contextmanager
def small_budget(rig):
    """Leaves so little room that `overwrite` is quick, and makes the daemon give up every idle page for it."""
    ballast = rig.witness.raw_ops.Fill(dims=[14 * MIB], value=np.uint8(0))
    rig.witness.publish("ballast", ballast.move())
    try:
        yield
    finally:
        rig.witness.delete("ballast")


def overwrite(client):
    """Fills what is left of the budget, by ops and then by uploads."""
    value = np.full(LARGE.nbytes, 0xEE, np.uint8)
    for make in (lambda: client.raw_ops.Fill(dims=value.shape, value=value[0]), lambda: client.put(value)):
        taken = []
        while (piece := attempted(make)[0]) is not None:
            taken.append(piece)
        assert len(taken) > 4


def n_connections(client):
    stats, _ = attempted(client.stats)
    return stats and stats["connections"]


@modes(ONCE)
def test_views_and_drafts_outlive_their_connection(rig, mode):
    def attempt(fault):
        client = tensord.connect(rig.daemon.address)
        view, draft = client.put(LARGE).numpy(), client.empty(LARGE.shape, LARGE.dtype).array
        draft[...] = LARGE + 1
        with rig.injector.failing(fault):
            client.close()
            if not rig.is_in_client:
                wait_until(lambda: n_connections(rig.witness) == 1)
        overwrite(rig.witness)
        assert same(view, LARGE) and same(draft, LARGE + 1)

    with rig.leaking_nothing(), small_budget(rig):
        for_each_fault(mode, attempt)


def read_when_told(pipe, kept):
    pipe.send(None)
    pipe.recv()
    value, error = attempted(kept["tensor"].numpy)
    pipe.send((same(kept["view"], LARGE), error or same(value, LARGE + 1)))


@modes(ONCE)
def test_a_forked_child_keeps_its_views(rig, mode):
    def attempt(fault):
        with tensord.connect(rig.daemon.address) as client, contextlib.ExitStack() as stack:
            kept = {
                "view": client.put(LARGE).numpy(),
                "tensor": client.put(LARGE + 1),
                "draft": client.empty(8, "int8"),
            }
            client.list()
            with rig.injector.failing(fault):
                child = stack.enter_context(forked(read_when_told, kept))
                child.receive()
            value, error = attempted(kept["tensor"].numpy)
            assert fault.may_disconnect if error else same(value, LARGE + 1), error
            del value
            kept.clear()
            client.list()
            overwrite(rig.witness)
            child.send()
            has_view, has_tensor = child.receive()
        assert has_view and has_tensor
        if has_tensor is not True:
            unreachable = ["UNAVAILABLE"] if fault.may_disconnect else []
            assert_clean(has_tensor, fault, ["FAILED_PRECONDITION", "DATA_LOSS", "RESOURCE_EXHAUSTED", *unreachable])

    with rig.leaking_nothing(), small_budget(rig):
        for_each_fault(mode, attempt)
