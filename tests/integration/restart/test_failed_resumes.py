"""A resume that fails leaves no handles, and drops none that its client can still use.

The clients' process lives on throughout, so nothing here is freed by its end.
"""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import tensord
import tensord.aio
from support import KIB, MIB, fails, forked, missing, pattern, same, wait_for_stats
from support.wire import Wire, handle

VALUES = pattern(MIB)
N_IN_ONE_RESUME = 1 << 16
READER = 61001


@pytest.fixture
def service(supervise):
    return supervise("--memory", "64M")


@pytest.fixture
def witness(service):
    return service.connect()


@pytest.fixture
def client(service):
    return service.connect()


def survivor(client):
    """A tensor that outlives a restart, and that only this handle keeps."""
    held = client.put(VALUES, name="x")
    client.delete("x")
    return held


def many_handles(client, n):
    return client.raw_ops.Unpack(value=np.zeros(n, np.uint8), num=n)


def wait_until_empty(witness):
    wait_for_stats(witness, bytes_in_use=0, handles=0)


def dial(service):
    return contextlib.closing(Wire(service.address))


def session_with_survivors(service):
    """Restarts the daemon. Returns the session of a client whose handles 1 and 2 have survived that."""
    with dial(service) as wire:
        for number in 1, 2:
            wire.call("Fill", number, dims=[256 * KIB], value=np.array(number, np.int32))
            wire.call("Publish", name="x", value=handle(number))
        wire.call("Delete", name="x")
        service.restart()
        return wire.welcome.session


def last_of(wire, number):
    wire.call("GatherV2", 100 + number, params=handle(number), indices=[256 * KIB - 1], axis=0)
    return wire.read(100 + number, "int32")


# ---- Refusals ----


@pytest.mark.parametrize(
    ("flag", "limit", "n_handles"),
    [
        ("--max-handles", 16, 20),
        ("--max-bookkeeping", "1M", 30_000),
        ("--max-handles", N_IN_ONE_RESUME + 5, N_IN_ONE_RESUME + 10),  # The first list is taken, and the second is not.
        ("--max-handles", 100, N_IN_ONE_RESUME + 10),  # The second is taken, and the first is not.
    ],
)
def test_a_refusal_frees_all_that_the_client_had(service, client, witness, flag, limit, n_handles):
    held = [survivor(client), *many_handles(client, n_handles), survivor(client)]
    service.flags += (flag, limit)
    service.restart()
    for x in held[0], held[-1]:
        with fails("DATA_LOSS", flag):
            x.numpy()
    wait_until_empty(witness)


def test_what_a_refused_client_makes_next_survives_and_is_freed(service, client, witness, how):
    refused = many_handles(client, 20)
    service.flags += ("--max-handles", 16)
    service.restart()
    held = survivor(client)
    service.restart(how)
    assert same(held, VALUES)
    with fails("DATA_LOSS", "--max-handles"):
        client.publish("y", refused[0])
    held.release()
    wait_until_empty(witness)


def test_a_refusal_frees_what_a_task_had(service, witness):
    async def main():
        async with tensord.aio.connect(service.address) as client:
            held = [await client.put(VALUES, name="x") for _ in range(20)]
            await client.delete("x")
            service.flags += ("--max-handles", 16)
            service.restart()
            with fails("DATA_LOSS", "--max-handles"):
                await client.publish("y", held[0])
            await asyncio.to_thread(wait_until_empty, witness)

    asyncio.run(main())


@pytest.mark.parametrize("tries_again", [False, True])
def test_a_refused_connection_may_ask_for_less_until_it_ends(service, witness, tries_again):
    service.flags += ("--max-handles", 16)
    session = session_with_survivors(service)
    with dial(service) as wire:
        wire.refuses("RESOURCE_EXHAUSTED", "--max-handles", "Resume", session=session, handles=list(range(1, 20)))
        if tries_again:
            wire.call("Resume", session=session, handles=[2])
            assert last_of(wire, 2) == [2]
    wait_until_empty(witness)


def test_a_process_that_has_become_a_reader_gives_up_only_its_own(service, witness):
    if os.geteuid() != 0:
        missing("root")
    Path(service.address).parent.chmod(0o711)
    Path(service.address).chmod(0o666)
    service.flags += ("--read-only-users", READER)
    session = session_with_survivors(service)

    def child(pipe):
        own = tensord.connect(service.address)
        held = survivor(own)
        pipe.send("ready")
        pipe.recv()
        os.seteuid(READER)
        with dial(service) as wire:
            wire.refuses("PERMISSION_DENIED", "cannot resume", "Resume", session=session, handles=[])
        with fails("DATA_LOSS", "cannot resume"):
            held.numpy()
        pipe.send("refused")
        pipe.recv()

    with forked(child) as process:
        process.receive()
        service.restart()
        process.send()
        process.receive()
        assert witness.stats()["bytes_in_use"] == 2 * MIB
        process.send()


# ---- Interruptions ----


def test_a_resume_that_is_cut_off_ends_with_its_connection(service, witness):
    session = session_with_survivors(service)
    with dial(service) as wire:
        wire.call("Resume", session=session, handles=[1], more=True)
        wait_for_stats(witness, bytes_in_use=2 * MIB)
    wait_until_empty(witness)


def test_a_resume_that_a_restart_cuts_off_loses_nothing(service, how):
    session = session_with_survivors(service)
    with dial(service) as wire:
        wire.call("Resume", session=session, handles=[1], more=True)
        service.restart(how)
    with dial(service) as wire:
        wire.call("Resume", session=session, handles=[1, 2])
        assert (last_of(wire, 1), last_of(wire, 2)) == ([1], [2])


def test_the_end_of_an_earlier_attempt_leaves_a_later_one_alone(service, witness):
    session = session_with_survivors(service)
    with dial(service) as later:
        with dial(service) as earlier:
            earlier.call("Resume", session=session, handles=[], more=True)
            later.call("Resume", session=session, handles=[1], more=True)
        wait_for_stats(witness, connections=2)
        later.call("Resume", session=session, handles=[2])
        assert (last_of(later, 1), last_of(later, 2)) == ([1], [2])


def test_a_list_after_a_hello_that_fails_can_be_sent_again(service):
    session = session_with_survivors(service)
    with contextlib.closing(Wire(service.address, hello=False)) as wire:
        wire.refuses("INVALID_ARGUMENT", "protocol", "Hello", protocol=0)
        wire.refuses("FAILED_PRECONDITION", "Hello", "Resume", session=session, handles=[1, 2], more=True)
        wire.refuses("FAILED_PRECONDITION", "Hello", "Resume", session=session, handles=[])
    with dial(service) as wire:
        wire.call("Resume", session=session, handles=[1, 2])
        assert (last_of(wire, 1), last_of(wire, 2)) == ([1], [2])


def test_giving_up_needs_no_welcome(service, witness):
    session = session_with_survivors(service)
    with contextlib.closing(Wire(service.address, hello=False)) as wire:
        wire.refuses("INVALID_ARGUMENT", "protocol", "Hello", protocol=0)
        wire.refuses("FAILED_PRECONDITION", "Hello", "Resume", session=session, handles=[])
    wait_until_empty(witness)


# ---- Clients that leave ----


def give_up(client):
    with fails("DEADLINE_EXCEEDED", "did not answer"):
        client.get("absent", timeout=0.01)


@pytest.mark.parametrize("gives_up_first", [False, True])
def test_closing_while_the_daemon_is_away(service, witness, how, gives_up_first):
    clients = [service.connect() for _ in range(1 if gives_up_first else 20)]
    held = [survivor(client) for client in clients]
    getattr(service, how)()
    for client in clients:
        if gives_up_first:
            give_up(client)
        client.close()
    service.start()
    wait_until_empty(witness)
    del held


def test_closing_before_a_long_list_has_been_sent(service, client, witness):
    held = [survivor(client), *many_handles(client, 2 * N_IN_ONE_RESUME)]
    service.kill()
    give_up(client)
    client.close()
    service.start()
    wait_until_empty(witness)
    del held


def test_closing_on_a_daemon_that_hangs_and_is_killed(service, client, witness):
    held = survivor(client)
    os.kill(service.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, service.pid, os.WSTOPPED)
    give_up(client)
    client.close()
    service.restart("kill")
    wait_until_empty(witness)
    del held


def test_a_daemon_with_no_connection_to_spare_keeps_handles_until_their_client_closes(service, client, witness):
    held = survivor(client)
    service.flags += ("--max-connections", 1)
    service.restart()
    witness.list()
    with fails("RESOURCE_EXHAUSTED", "--max-connections"):
        held.numpy()
    assert witness.stats()["bytes_in_use"] == MIB
    os.kill(service.pid, signal.SIGSTOP)  # The daemon waits only briefly for a refused client's bytes.
    os.waitid(os.P_PID, service.pid, os.WSTOPPED)
    client.close()
    os.kill(service.pid, signal.SIGCONT)
    wait_until_empty(witness)


def test_a_client_that_gives_up_a_call_keeps_what_it_has_not_released(service, client, witness):
    kept, released = survivor(client), survivor(client)
    service.kill()
    give_up(client)
    released.release()
    service.start()
    wait_for_stats(witness, bytes_in_use=MIB, handles=1)
    assert same(kept, VALUES)


def test_a_release_after_a_resume_that_found_no_listener(service, client, witness):
    kept, released = survivor(client), survivor(client)
    service.restart()
    os.rename(service.address, f"{service.address}.away")
    with fails("UNAVAILABLE", "no daemon at"):
        client.list()
    os.rename(f"{service.address}.away", service.address)
    released.release()
    wait_for_stats(witness, bytes_in_use=MIB, handles=1)
    assert same(kept, VALUES)


def test_a_client_that_comes_back_with_nothing_to_resume(service, client, witness):
    held = survivor(client)
    service.restart()
    os.rename(service.address, f"{service.address}.away")
    held.release()
    os.rename(f"{service.address}.away", service.address)
    wait_for_stats(witness, bytes_in_use=MIB)
    assert client.list() == []
    wait_until_empty(witness)


def test_a_forked_child_that_closes_without_ever_calling(service, client, witness):
    held = survivor(client)

    def child(pipe):
        pipe.send("forked")
        pipe.recv()
        client.close()
        pipe.recv()

    with forked(child) as process:
        process.receive()
        held.release()
        client.list()
        service.restart()
        wait_for_stats(witness, bytes_in_use=MIB)
        process.send()
        wait_until_empty(witness)
        process.send()
