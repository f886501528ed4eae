"""Four workers train a network with two hidden layers, on one host or on two.

A step's time runs from the first worker's start until the last has updated its weights.
"""

import contextlib
import importlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

from hosts import Host, two_hosts
from memory_use import memory_bytes
from timing import Contender, forked, median_of, now, require

import tensord

N_WORKERS, BATCH_SIZE, STEPS_AT_ONCE = 4, 32, 3
FUNCTION, HOOK, DDP, DDP_VIEWS = "sum_gradients", "DDP with the hook", "DDP", "DDP, gradients as bucket views"
SUM, ALL_REDUCE = "Group.sum", "Gloo's all_reduce"
Step = Callable[[], object]


def load_torch() -> Any:
    """Before the workers are forked. Optimizers import the second module."""
    importlib.import_module("tensord.torch")
    importlib.import_module("torch._dynamo")
    torch = importlib.import_module("torch")
    torch.set_num_threads(1)  # As under torchrun.
    return torch


def network(torch: Any, width: int) -> Any:
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 10))


def loss_of(torch: Any, model: Any, rank: int) -> Any:
    images = torch.rand(BATCH_SIZE, 64, generator=torch.Generator().manual_seed(rank))
    return torch.nn.functional.cross_entropy(model(images), (torch.arange(BATCH_SIZE) + rank) % 10)


def training(torch: Any, way: str, width: int, rank: int, group: Any) -> Step:
    model = module = network(torch, width)
    expected = torch.autograd.grad(sum(loss_of(torch, model, each) for each in range(N_WORKERS)), model[0].weight)[0]
    if way != FUNCTION:
        model = torch.nn.parallel.DistributedDataParallel(module, gradient_as_bucket_view=way != DDP)
    if way == HOOK:
        model.register_comm_hook(group, importlib.import_module("tensord.torch").allreduce_hook)
    sum_gradients = importlib.import_module("tensord.torch").sum_gradients
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        loss_of(torch, model, rank).backward()
        if way == FUNCTION:
            sum_gradients(model.parameters(), group, average=True)
        optimizer.step()

    step()
    require(torch.allclose(module[0].weight.grad, expected / N_WORKERS, atol=1e-6))
    return step


def summing(torch: Any, way: str, width: int, rank: int, group: Any) -> Step:
    """Each step fills a tensor, since all_reduce overwrites it, and reads all of the sum."""
    term = torch.empty(width * width)

    def step() -> None:
        term.fill_(1 << rank)
        if way == ALL_REDUCE:
            torch.distributed.all_reduce(term)
        total = group.sum(term) if way == SUM else term
        require((total.max() if rank % 2 else total.min()) == (1 << N_WORKERS) - 1)

    return step


def work(
    pipe: Connection, way: str, width: int, rank: int, folder: str, host: Host | None, address: str | None
) -> None:
    torch = load_torch()
    if host:
        host.enter()
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=N_WORKERS)
    group = importlib.import_module("tensord.torch").Group(tensord.connect(address)) if address else None
    step = (summing if way in (SUM, ALL_REDUCE) else training)(torch, way, width, rank, group)
    while True:
        n_steps, start = pipe.recv(), now()
        for _ in range(n_steps):
            step()
        pipe.send((start, now()))


@contextlib.contextmanager
def hosts_of(place: str) -> Iterator[Sequence[Host]]:
    """One host needs no namespace. The link between two is as fast as the processor copies, unless throttled."""
    if place == "one host":
        yield []
        return
    with two_hosts() as hosts:
        if place == "gigabit":
            for host in hosts:
                host.throttle(1000)
        yield hosts


@contextlib.contextmanager
def job(way: str, width: int, hosts: Sequence[Host]) -> Iterator[list[Connection]]:
    """Consecutive ranks share a host, as under torchrun, which is also best for Gloo's ring."""
    load_torch()
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        is_ours = way in (FUNCTION, HOOK, SUM)
        entered: Sequence[Host | None] = [*hosts] or [None]
        places = [(host, stack.enter_context(tensord.spawn()).address if is_ours else None) for host in entered]
        yield [
            stack.enter_context(forked(work, way, width, rank, folder, *places[rank * len(places) // N_WORKERS]))
            for rank in range(N_WORKERS)
        ]


def run_steps(pipes: list[Connection], meanwhile: Step | None = None) -> float:
    for pipe in pipes:
        pipe.send(STEPS_AT_ONCE)
    while meanwhile and not pipes[0].poll():
        meanwhile()
    starts, ends = zip(*(pipe.recv() for pipe in pipes), strict=True)
    return float(max(ends) - min(starts)) / STEPS_AT_ONCE


def time_per_step(way: str, width: int, place: str) -> Contender:
    with hosts_of(place) as hosts, job(way, width, hosts) as pipes:
        run_steps(pipes)
        yield median_of(lambda: run_steps(pipes))


def bytes_per_step(way: str, width: int, place: str) -> Contender:
    """What crosses the link, in both directions, with its headers and acknowledgements."""
    with hosts_of(place) as hosts, job(way, width, hosts) as pipes:

        def turn(_: float) -> float:
            before = sum(host.bytes_sent() for host in hosts)
            run_steps(pipes)
            return (sum(host.bytes_sent() for host in hosts) - before) / STEPS_AT_ONCE

        run_steps(pipes)
        yield turn


def memory(way: str, width: int, place: str) -> Contender:
    """The most that a new job is seen to add, with its daemon, once it is past its first steps."""

    def turn(_: float) -> float:
        before, samples = memory_bytes(), []
        with hosts_of(place) as hosts, job(way, width, hosts) as pipes:
            run_steps(pipes)
            run_steps(pipes, lambda: samples.append(memory_bytes()))
        return max(samples) - before

    load_torch()
    yield turn
