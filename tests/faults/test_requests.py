"""Every family of verbs, with each call in turn failing in the daemon, and then in the client."""

import pytest

import tensord
from faults.injector import LASTING, ONCE, TWICE, modes
from faults.scenarios import LARGE, SCENARIOS, SMALL, Scenario
from faults.sweep import attempted, for_each_fault, sweep
from support import KIB, same, wait_for_stats

in_the_daemon = pytest.mark.parametrize("rig", ["daemon"], indirect=True)


@modes(ONCE)
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * s.restarts) for name, s in SCENARIOS.items()]
)
def test_a_call_happens_whole_or_not_at_all(rig, name, mode):
    sweep(rig, SCENARIOS[name], mode)


@pytest.mark.parametrize("name", ["put_by_name", "get_a_bundle"])
def test_a_shortage_that_lasts_costs_no_more_than_the_connection(rig, name):
    sweep(rig, SCENARIOS[name], LASTING)


@modes(LASTING, long=[ONCE, TWICE])
def test_a_resume_keeps_a_handle_exactly_as_long_as_it_can_be_used(rig, mode):
    def attempt(fault):
        with tensord.connect(rig.daemon.address) as client:
            held = [client.put(LARGE, name="x") for _ in range(2)]
            client.delete("x")
            rig.daemon.restart("kill")
            rig.witness.list()
            with rig.injector.failing(fault):
                attempted(client.list)
            matches, errors = zip(*(attempted(lambda x=x: same(x, LARGE)) for x in held), strict=True)
            if not all(matches):
                assert fault.may_disconnect and all(error and error.code == "DATA_LOSS" for error in errors), errors
                wait_for_stats(rig.witness, bytes_in_use=0)
        del held
        rig.clear()

    for_each_fault(mode, attempt)


@in_the_daemon
@modes(long=[ONCE, TWICE, LASTING])
def test_the_first_segment(rig, mode):
    sweep(rig, Scenario(lambda client, held: lambda: client.put(LARGE, name="x")), mode, anew=True)


@in_the_daemon
@modes(LASTING, long=[ONCE, TWICE])
def test_a_bundle_that_the_journal_has_no_room_for(rig, mode):
    def set_up(client, held):
        bundle = client.bundle({"w": SMALL}, metadata={"notes": "n" * 400 * KIB})
        return lambda: client.publish("model", bundle) > 0

    sweep(rig, Scenario(set_up), mode, anew=True)


@in_the_daemon
@modes(ONCE, long=[TWICE])
def test_an_input_that_an_op_fails_to_overwrite_keeps_its_pickles_and_survives_a_crash(rig, mode, monkeypatch):
    # A job of over one chunk is not tiny, and so allocates.
    monkeypatch.setattr(rig.daemon, "flags", (*rig.daemon.flags, "--chunk-bytes", 2 * SMALL.nbytes))
    n_failures = 0

    def attempt(fault):
        nonlocal n_failures
        with tensord.connect(rig.daemon.address) as client:
            ticket = client.put(SMALL)._export()
            x, y = client._connection.redeem(ticket), client.put(SMALL, name="y")
            rig.daemon.restart("kill")  # A new daemon's first job needs memory, after the op has been planned.
            client.list()
            with rig.injector.failing(fault):
                _, error = attempted(lambda: client.raw_ops.AddV2(x=x.move(), y=y))
            if error and not fault.may_disconnect:
                n_failures += 1
                rig.daemon.restart("kill")
                assert same(x, SMALL) and same(client._connection.redeem(ticket), SMALL)

    for_each_fault(mode, attempt)
    monkeypatch.undo()
    rig.renew()
    assert n_failures


@pytest.mark.parametrize("rig", ["client"], indirect=True)
@modes(long=[ONCE, TWICE])
def test_spawning(rig, mode, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("s")
    monkeypatch.setenv("TMPDIR", str(folder))

    def set_up(client, held):
        held(folder)
        return lambda: tensord.spawn(memory="1M").close()

    sweep(rig, Scenario(set_up, codes=("RESOURCE_EXHAUSTED", "UNAVAILABLE")), mode)


@in_the_daemon
@modes(ONCE, long=[TWICE, LASTING])
def test_a_compaction(rig, mode):
    def set_up(client, held):
        whole = client.raw_ops.Tile(input=LARGE, multiples=[160, 1])
        client.publish("row", whole[1]), held(whole[2:4])
        whole.release()
        return lambda: client.raw_ops.Tile(input=SMALL, multiples=[8 * KIB, 1])

    sweep(rig, Scenario(set_up), mode)
