"""A random program gets the same from a daemon that keeps being restarted as from one that is not."""

import contextlib
import gc
import random

import pytest

import tensord
from support import MIB, pattern, wait_for_stats
from support.program import Program, outcome, use_up


def versions(client):
    return {name: client.get(name).version for name in client.list()}


def restart(service, subject, reference, moments):
    before = versions(subject.client)
    subject.client.stats()  # The daemon now has every release and acknowledgement.
    for _ in range(moments.choice([1, 1, 2])):
        service.restart(moments.choice(["stop", "kill", "kill"]))
    for held, twin in zip(subject.held(), reference.held(), strict=True):
        if subject.is_lost(held):
            assert not held.is_shared
            subject.release(held)
            reference.release(twin)
    assert subject.named() == reference.named()
    assert versions(subject.client) == before
    subject.check_views()


def run(service, daemon, seed, n_rounds):
    moments = random.Random(seed)
    programs = subject, reference = Program(service.connect(), seed), Program(daemon.connect(), seed)
    for _ in range(n_rounds):
        with contextlib.ExitStack() as children:
            for program in programs if moments.random() < 0.1 else []:
                children.enter_context(program.fork())
            for _ in range(2):
                for _ in range(moments.randrange(40)):
                    assert subject.step() == reference.step()
                restart(service, subject, reference, moments)
        for program in 2 * programs:  # After two round trips, a daemon has seen the children go.
            program.client.stats()

    def ending(program):
        seen = [program.named(use_up), [use_up(held.value) for held in program.held()]]
        return seen + [outcome(tensord.loads, pickled) for pickled in program.pickles]

    assert ending(subject) == ending(reference)
    for program in programs:
        program.client.delete(prefix="")
        program.client.close()


@pytest.mark.parametrize(
    ("seed", "n_rounds"),
    [(0, 25), *(pytest.param(seed, 50, marks=pytest.mark.long) for seed in range(1, 30))],
)
def test_restarts_change_no_outcome_and_leak_nothing(supervise, start_daemon, seed, n_rounds):
    service = supervise("--memory", "16M")
    run(service, start_daemon("--memory", "16M"), seed, n_rounds)
    gc.collect()
    # Unpickled objects have their own connection, where small releases wait for a large one.
    with service.connect() as client:
        tensord.loads(tensord.dumps(client.put(pattern(MIB)))).release()
    wait_for_stats(service.connect(), bytes_in_use=0)
