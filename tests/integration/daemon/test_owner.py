"""A private daemon lasts exactly as long as the program that spawned it."""

import asyncio
import contextlib
import os
import select
import subprocess
import tempfile
from pathlib import Path

import pytest

import tensord
import tensord.aio
from support import PATIENCE_S, forked


@pytest.fixture
def folder(monkeypatch):
    """Where private daemons get their own folders."""
    with tempfile.TemporaryDirectory() as path:
        monkeypatch.setenv("TMPDIR", path)
        yield Path(path)


def only_child():
    (pid,) = [int(pid) for path in Path("/proc/self/task").glob("*/children") for pid in path.read_text().split()]
    return pid


def become_cat(pipe):
    """The new program runs until the test's end of the pipe closes, or it is killed."""
    os.dup2(pipe.fileno(), 0)
    os.execvp("cat", ["cat"])


def spawn_in_asyncio(_):
    async def spawn():
        return await tensord.aio.spawn()

    return asyncio.new_event_loop().run_until_complete(spawn())


SPAWNERS = {
    "plain": lambda _: tensord.spawn(),
    "asyncio": spawn_in_asyncio,
    "chosen socket": lambda folder: tensord.spawn(socket=str(folder / "socket")),
}


@pytest.mark.parametrize("how", SPAWNERS)
def test_it_ends_at_an_exec_although_a_forked_child_lives(folder, how):
    def own(pipe):
        client = SPAWNERS[how](folder)
        pipe.send((client.address, only_child()))
        if os.fork() == 0:
            os.close(hold)
            os.read(wait, 1)
            os._exit(0)
        pipe.recv()
        become_cat(pipe)

    wait, hold = os.pipe()
    with open(wait), open(hold, "w"), forked(own) as owner:
        address, pid = owner.receive()
        with open(os.pidfd_open(pid), "rb", buffering=0) as ended:
            tensord.connect(address).close()
            owner.send()
            assert select.select([ended], [], [], PATIENCE_S)[0]
        owner.kill()
    assert list(folder.iterdir()) == []


def test_a_forked_childs_exec_does_not_end_it():
    with tensord.spawn() as client:
        with forked(lambda _: os.execvp("true", ["true"])):
            pass
        assert tensord.connect(client.address).list() == []


def test_with_another_owner_it_outlasts_its_spawner(folder):
    def spawn_and_leave(pipe):
        client = tensord.spawn(owner=owner.pid)
        pipe.send((client.address, only_child()))
        os._exit(0)

    with contextlib.ExitStack() as stack:
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner, forked(spawn_and_leave) as spawner:
            address, pid = spawner.receive()
            os.waitid(os.P_PID, spawner.pid, os.WEXITED | os.WNOWAIT)
            with tensord.connect(address) as client:
                assert client.list() == []
            ended = stack.enter_context(open(os.pidfd_open(pid), "rb", buffering=0))
            owner.kill()
        assert select.select([ended], [], [], PATIENCE_S)[0]
    assert list(folder.iterdir()) == []


def test_a_private_daemon_outlasts_the_redirection_of_a_closed_standard_stream():
    def redirect(_):
        null = os.open(os.devnull, os.O_RDONLY)
        os.close(0)
        with tensord.spawn() as client:
            os.dup2(null, 0)
            assert tensord.connect(client.address).put(1).item() == 1

    with forked(redirect):
        pass
