"""A torch.distributed job of forked processes. Importing this imports PyTorch."""

import contextlib
import datetime
import os
import tempfile
import time

import torch
import torch._dynamo  # Or each rank would, for its optimizer or its DistributedDataParallel.
import torch.distributed as dist

import tensord
import tensord.torch

from .checks import PATIENCE_S, wait_for_stats, wait_until
from .processes import forked

torch.set_num_threads(1)  # Its pool does not survive a fork.


@contextlib.contextmanager
def job(daemons, body, hosts=None):
    """Runs `body(pipe, rank, client)` in a rank for each daemon, and gives their processes.

    The ranks meet on loopback, or each enters its one of `hosts`. None exits before the end of the block, so the others
    learn nothing from that.
    """

    def main(pipe, rank, meeting):
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        if hosts:
            hosts[rank].enter()
        patience = datetime.timedelta(seconds=PATIENCE_S)
        dist.init_process_group("gloo", meeting, patience, len(daemons), rank)
        with tensord.connect(daemons[rank].address) as client:
            dist.barrier()
            pipe.send(body(pipe, rank, client))
            pipe.recv()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        meeting = f"tcp://{hosts[0].address}:29500" if hosts else f"file://{folder}/ranks"
        ranks = [stack.enter_context(forked(main, rank, meeting)) for rank in range(len(daemons))]
        try:
            yield ranks
        except BaseException:
            for rank in ranks:
                rank.kill()
            raise
        for rank in ranks:
            if not rank.killed:
                rank.send()


def results(daemons, body, hosts=None):
    """What `body(rank, client)` returns on each rank."""
    with job(daemons, lambda _, rank, client: body(rank, client), hosts) as ranks:
        return [rank.receive() for rank in ranks]


def sum_until_failure(pipe, rank, client, timeout):
    """Checks every sum, and reports after the first. Gives the error's code and message, and how long its call took."""
    size = dist.get_world_size()
    with tensord.torch.Group(client, timeout=timeout) as group:
        for step in range(1 << 20):
            started = time.monotonic()
            try:
                total = group.sum(torch.full((1 << 18,), step + (1 << rank)))
            except tensord.Error as error:
                return error.code, error.message, time.monotonic() - started
            assert total.min() == total.max() == size * step + (1 << size) - 1
            del total
            if step == 0:
                pipe.send("summing")


def assert_nothing_is_left(daemons):
    for daemon in set(daemons):
        client = daemon.connect()
        wait_until(lambda client=client: client.list() == [], lambda client=client: f"{client.list()} are left")
        wait_for_stats(client, bytes_in_use=0, bytes_leased=0)
