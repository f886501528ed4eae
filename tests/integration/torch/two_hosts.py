"""Two hosts of two workers each, as network namespaces with a daemon each. `make test-hosts` runs these."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import sys

import pytest
import torch
import torch.distributed as dist

from bench.hosts import two_hosts
from support import BUILD, MIB, PATIENCE_S, ROOT
from support.ranks import assert_nothing_is_left, job, results, sum_until_failure
from tensord.torch import Group

TIMEOUT_S = 2


@pytest.fixture
def hosts():
    """For each rank."""
    with two_hosts() as (first, second):
        yield [first, first, second, second]


@pytest.fixture
def daemons(start_daemon):
    first, second = start_daemon(), start_daemon()
    yield [first, first, second, second]
    assert_nothing_is_left([first, second])


@contextlib.contextmanager
def started(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)  # torchrun then ends its workers.


def test_the_training_example_passes_under_torchrun(hosts):
    def torchrun(node, host):
        flags = f"--nnodes 2 --nproc-per-node 2 --node-rank {node} --master-addr {hosts[0].address}"
        launcher = [sys.executable, "-m", "torch.distributed.run", *flags.split(), ROOT / "examples/training.py"]
        return started([*host.prefix, BUILD / "tensorctl", "run", "--", *launcher])

    with torchrun(0, hosts[0]) as first, torchrun(1, hosts[-1]) as second:
        report = first.communicate(timeout=8 * PATIENCE_S)[0]
        assert (first.returncode, second.wait(PATIENCE_S)) == (0, 0)
    assert re.search(r"\[\[0, 1\], \[2, 3\]\].*that of a single process.*bit-identical", report, re.DOTALL)


def test_a_sum_crosses_the_link_once_each_way_and_a_broadcast_once(hosts, daemons):
    def body(rank, client):
        values, crossings = torch.ones(MIB), []
        if rank == 1:
            client.put(values, name="values")
        with Group(client) as group:
            for call in (
                lambda: group.sum(values),
                lambda: group.broadcast("values", 1),
                lambda: dist.all_reduce(values),
            ):
                before = hosts[0].bytes_sent() + hosts[-1].bytes_sent()
                dist.barrier()
                call()
                dist.barrier()
                crossings.append(round((hosts[0].bytes_sent() + hosts[-1].bytes_sent() - before) / values.nbytes))
                dist.barrier()
        if rank % 2:
            client.delete("values")
        return crossings

    assert results(daemons, body, hosts) == 4 * [[2, 1, 3]]


def test_a_host_that_leaves_after_its_last_sum_lets_a_slow_link_finish(hosts, daemons):
    hosts[0].throttle(100)

    def body(rank, client):
        with Group(client) as group:
            return group.sum(torch.full((MIB // 2,), rank)).unique().tolist()

    assert results(daemons, body, hosts) == 4 * [[6]]


@pytest.mark.parametrize("victim", [2, 3], ids=["leader", "follower"])
def test_killing_a_worker_fails_the_rest_without_waiting_for_the_timeout(hosts, daemons, victim):
    with job(daemons, functools.partial(sum_until_failure, timeout=10 * PATIENCE_S), hosts) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        ranks[victim].kill()
        assert {rank.receive()[0] for rank in ranks if not rank.killed} == {"UNAVAILABLE"}


def test_killing_a_daemon_fails_both_hosts_without_waiting_for_the_timeout(hosts, start_daemon):
    first, second = start_daemon(), start_daemon()
    with job(
        [first, first, second, second], functools.partial(sum_until_failure, timeout=10 * PATIENCE_S), hosts
    ) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        second.kill()
        assert {rank.receive()[0] for rank in ranks} == {"UNAVAILABLE"}
    assert_nothing_is_left([first])


def test_a_daemon_that_hangs_fails_both_hosts_at_the_timeout(hosts, daemons):
    with job(daemons, functools.partial(sum_until_failure, timeout=TIMEOUT_S), hosts) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        with daemons[-1].paused():
            errors = [rank.receive() for rank in ranks]
        assert all(seconds < 2 * TIMEOUT_S for *_, seconds in errors[:2])
        assert all(seconds < 2 * TIMEOUT_S + 3 for *_, seconds in errors[2:])  # The daemon's grace.
        assert {code for code, *_ in errors} <= {"DEADLINE_EXCEEDED", "UNAVAILABLE"}


def test_cutting_the_link_fails_everyone_at_the_timeout(hosts, daemons):
    with job(daemons, functools.partial(sum_until_failure, timeout=TIMEOUT_S), hosts) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        hosts[-1].unplug()
        for code, message, seconds in [rank.receive() for rank in ranks]:
            assert code == "DEADLINE_EXCEEDED" and seconds < 2 * TIMEOUT_S, message
