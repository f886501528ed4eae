"""Sums and broadcasts over a Group, whose hosts are daemons on this machine. two_hosts.py has a real link."""

import contextlib
import functools
import re
import time

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import tensord
from support import MIB, PATIENCE_S, ROOT, counted, fails, pattern, same, wait_for_stats, wait_until
from support.ranks import assert_nothing_is_left, job, results, sum_until_failure
from tensord.torch import Group, allreduce_hook, sum_gradients
from tensord.torch._host import Channel, Host

DTYPES = "int8 uint8 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
# For each rank, its host. Hosts need not be alike, nor their ranks consecutive.
LAYOUTS = {"one host": [0, 0, 0], "three hosts": [0, 1, 0, 2, 1, 0]}


@pytest.fixture
def place(start_daemon):
    """Gives each rank of a layout its daemon."""

    def place(layout, *flags):
        started = [start_daemon(*flags) for _ in set(layout)]
        return [started[host] for host in layout]

    return place


@pytest.fixture(params=LAYOUTS)
def daemons(request, place):
    daemons = place(LAYOUTS[request.param])
    yield daemons
    assert_nothing_is_left(daemons)


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def test_every_rank_gets_the_sum_in_memory_that_it_may_write(daemons):
    n = len(daemons)

    def term(rank, dtype, shape):
        values = (torch.arange(np.prod(shape, dtype=int)) % 5 + rank).reshape(shape[::-1])
        return (values * (1 + 2j) if dtype.is_complex else values).to(dtype).t()

    def body(rank, client):
        with Group(client) as group:
            cases = [(getattr(torch, name), (300, 200)) for name in DTYPES.split()]
            for dtype, shape in *cases, (torch.float32, ()), (torch.int64, (2, 0)), (torch.bfloat16, (3,)):
                total = group.sum(term(rank, dtype, shape))
                expected = sum(term(each, dtype, shape) for each in range(n))
                torch.testing.assert_close(total, expected, rtol=0, atol=0)
            kept = group.sum(torch.ones(MIB, requires_grad=True))
            kept[rank] = -1
            group.sum(torch.zeros(MIB))
        assert kept.sum() == n * (MIB - 1) - 1 and not kept.requires_grad
        with fails("FAILED_PRECONDITION", "closed"):
            group.sum(kept)
        return group.hosts

    expected = [[rank for rank in range(n) if daemons[rank] is each] for each in dict.fromkeys(daemons)]
    assert results(daemons, body) == n * [expected]


def test_a_host_keeps_one_copy_of_a_result_however_long_the_job(daemons):
    def body(rank, client):
        with Group(client) as group:
            for _ in range(5):
                total = group.sum(torch.ones(MIB))
            dist.barrier()
            wait_for_stats(client, bytes_in_use=total.nbytes)
            dist.barrier()

    results(daemons, body)


def test_a_sum_has_the_same_bits_whoever_comes_first(daemons):
    n = len(daemons)
    terms = [random(rank, 50_000) * 10**rank for rank in range(n)]

    def body(rank, client):
        totals, neighbours = set(), daemons.count(daemons[rank]) - 1
        with Group(client) as group:
            for last in range(n):
                # Across hosts, the leader waits on its peers rather than on the daemon.
                if rank == last:
                    wait_until(lambda: client.stats()["waiters"] >= neighbours - (len(group.hosts) > 1))
                totals.add(group.sum(terms[rank]).numpy().tobytes())
                dist.barrier()
        return totals

    (total,) = set.union(*results(daemons, body))
    assert np.allclose(np.frombuffer(total, np.float32), sum(terms), rtol=1e-4, atol=0.1)
    assert not torch.equal(sum(terms), sum(reversed(terms)))


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.convolution = torch.nn.Conv2d(3, 4, 2).to(memory_format=torch.channels_last)
        self.wide = torch.nn.Linear(16, 5000)
        self.precise = torch.nn.Linear(5000, 1, dtype=torch.float64)
        self.rare, self.unused = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.ones(3))
        self.convolution.bias.requires_grad = False

    def forward(self, rank, step):
        hidden = self.wide(self.convolution(random(100 * step + rank, 2, 3, 3, 3)).flatten(1)).tanh()
        return (self.precise(hidden.double()) * (self.rare if rank == 1 else 1)).square().mean()


def gradients_of(model):
    return {name: parameter.grad for name, parameter in model.named_parameters()}


def expected_gradients(n_ranks, step, divisor):
    model = Network()
    (sum(model(rank, step) for rank in range(n_ranks)) / divisor).backward()
    return gradients_of(model)


def assert_close(model, expected):
    torch.testing.assert_close(gradients_of(model), expected, rtol=1e-4, atol=1e-5, check_stride=True)


def test_summed_gradients_are_those_of_one_process(daemons, monkeypatch):
    monkeypatch.setattr("tensord.torch._gradients._BUCKET_BYTES", 30_000)
    n = len(daemons)

    def body(rank, client):
        model = Network()
        with Group(client) as group:
            for step, average in enumerate([False, True]):
                model.zero_grad(set_to_none=False)  # So the second pass adds into the views of the first.
                model(rank, step).backward()
                sum_gradients(model.parameters(), group, average=average)
                assert_close(model, expected_gradients(n, step, n if average else 1))

    results(daemons, body)


def test_gradients_are_summed_in_their_own_dtype(place):
    def body(rank, client):
        plain, precise = (torch.ones(3, dtype=torch.bfloat16, requires_grad=True) for _ in range(2))
        precise.grad_dtype = torch.float32
        plain.grad, precise.grad = torch.ones_like(plain), torch.full((3,), 1 + rank / 4096)
        with Group(client) as group:
            sum_gradients([plain, precise], group)
        return plain.grad.tolist(), precise.grad.tolist()

    assert results(place([0, 0]), body) == 2 * [(3 * [2], 3 * [2 + 1 / 4096])]


def test_the_hook_gives_the_gradients_of_one_process(daemons):
    n = len(daemons)

    def body(rank, client):
        with Group(client) as group:
            for as_views in False, True:
                options = {"find_unused_parameters": True, "gradient_as_bucket_view": as_views, "bucket_cap_mb": 0.01}
                model = DistributedDataParallel(Network(), **options)
                model.register_comm_hook(group, allreduce_hook)
                for step in range(2):
                    model.zero_grad()
                    with counted(client) as growth:
                        model(rank, step).backward()
                    assert_close(model.module, expected_gradients(n, step, n))
                    assert growth["buffers_allocated"] > 0

            table = DistributedDataParallel(torch.nn.Embedding(n, 2, sparse=True))
            table.register_comm_hook(group, allreduce_hook)
            table(torch.tensor([rank])).sum().backward()
            assert table.module.weight.grad.to_dense().equal(torch.full((n, 2), 1 / n))

    results(daemons, body)


def test_groups_on_one_daemon_do_not_mix(place):
    def body(rank, client):
        torch.manual_seed(0)
        halves = [dist.new_group([0, 1, 2]), dist.new_group([3, 4, 5])]
        with Group(client, halves[rank // 3]) as half, Group(client) as whole:
            return half.hosts, [group.sum(torch.tensor(1 << rank)).item() for group in (half, whole, half)]

    expected = 3 * [([[0, 1], [2]], [7, 63, 7])] + 3 * [([[0, 1], [2]], [56, 63, 56])]
    assert results(place([0, 0, 1, 0, 0, 1]), body) == expected


def test_a_broadcast_publishes_the_source_s_value_on_every_host(daemons):
    weights = {
        "large": pattern(MIB).reshape(4, -1),
        "half": np.arange(3).astype(ml_dtypes.bfloat16),
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 2), bool),
    }
    source = len(daemons) - 2  # A follower.

    def body(rank, client):
        with Group(client) as group:
            for step in range(2):
                if rank == source:
                    client.publish(
                        "model", {**weights, "words": ["é", "", "x" * 100_000]}, metadata={"step": str(step)}
                    )
                got = group.broadcast("model", source)
                for model in got, client.get("model"):
                    assert list(model) == [*weights, "words"] and all(same(model[key], weights[key]) for key in weights)
                    assert model["words"].numpy().tolist() == ["é".encode(), b"", b"x" * 100_000]
                assert got.metadata == {"step": str(step)}
            if rank == 0:
                client.put(pattern(MIB, 1), name="model/one")
                client.publish("model/none", {})
            assert same(group.broadcast("model/one"), pattern(MIB, 1)) and len(group.broadcast("model/none")) == 0

    results(daemons, body)
    assert [daemon.connect().delete(prefix="model") for daemon in set(daemons)] == len(set(daemons)) * [3]


# ---- Failures ----


def test_a_mistake_on_any_rank_fails_them_all_and_changes_nothing(daemons, monkeypatch):
    monkeypatch.setattr("tensord.torch._host._SLICE_S", 0.01)
    weight = torch.nn.Parameter(torch.ones(50_000))
    weight.grad = torch.ones(50_000)
    sparse = torch.nn.Parameter(torch.ones(50_000))
    sparse.grad = torch.zeros(50_000).to_sparse()
    add, gradients = lambda group: group.sum(weight), functools.partial(sum_gradients, [weight])
    table, frozen = torch.ones(250, 200, requires_grad=True), torch.ones(50_000)
    other = torch.ones(1, dtype=torch.float64, requires_grad=True)

    def gradients_for(*parameters):
        return functools.partial(sum_gradients, parameters)

    # What the rest do, what one rank does, and what somebody is told.
    mistakes = [
        (add, lambda group: group.sum(weight[1:]), "expected .*(shape|another call)"),
        (add, lambda group: group.sum(weight.bool()), "cannot sum bool"),
        (add, lambda group: group.sum([1]), "expected a dense torch.Tensor, got list"),
        (add, lambda group: group.sum(weight.double()), r"expected a sum of float\d\d"),
        (add, lambda group: group.broadcast("a"), "got another call"),
        (gradients, functools.partial(gradients, average=True), "average=.*got another call"),
        (gradients, gradients_for(weight, other), "got another call"),
        (gradients_for(weight, table), gradients_for(table, weight), "got another call"),
        (gradients_for(weight, frozen), gradients_for(frozen, weight), "got another call"),
        (gradients_for(table), gradients_for(table.t().contiguous().t()), "got another call"),
        (gradients, functools.partial(sum_gradients, iter([])), "got none; an iterator"),
        (gradients, gradients_for(weight.grad), "require gradients, got 1 that do not"),
        (add, Group.close, r"rank \d has died or left|lost the rest"),
        (gradients, functools.partial(sum_gradients, [sparse]), "expected dense gradients"),
        (lambda group: group.broadcast("a"), lambda group: group.broadcast("b"), "expected a broadcast of"),
        (lambda group: group.broadcast("a"), lambda group: group.broadcast("a", -1), "src: expected a rank"),
    ]
    culprits = {0, len(daemons) - 1}  # A leader and a follower.

    def body(rank, client):
        messages = []
        for culprit in culprits:
            for usual, odd, _ in mistakes:
                group = Group(client, timeout=PATIENCE_S)
                with pytest.raises(tensord.Error) as caught:
                    (odd if rank == culprit else usual)(group)
                    assert (rank, odd) == (culprit, Group.close)
                    usual(group)
                assert caught.value.code != "DEADLINE_EXCEEDED" and weight.grad.equal(torch.ones(50_000))
                with fails(caught.value.code):
                    usual(group)
                messages.append(caught.value.message)
        with fails("NOT_FOUND", "absent"):
            Group(client).broadcast("absent")
        dist.barrier()
        wait_for_stats(client, bytes_in_use=0)  # Though the groups and the exceptions are still here.
        return messages

    for (*_, words), messages in zip(2 * mistakes, zip(*results(daemons, body), strict=True), strict=True):
        assert any(re.search(words, message) for message in messages), messages


def test_a_timeout_names_the_rank_that_is_late(place):
    def body(rank, client):
        with Group(client, timeout=PATIENCE_S) as group:
            group._timeout = 0.2 if rank == 1 else PATIENCE_S  # So that setting up is in no hurry.
            if rank == 1:
                wait_until(lambda: client.stats()["waiters"])  # Or rank 0 might be late too.
            if rank != 2:
                with pytest.raises(tensord.Error) as caught:
                    group.sum(torch.ones(1))
            dist.barrier()
        return str(caught.value) if rank != 2 else None

    late = "DEADLINE_EXCEEDED: {}timed out waiting for rank 2"
    assert results(place([0, 0, 0]), body) == [late.format("rank 1: "), late.format(""), None]


def test_a_killed_rank_fails_the_rest_and_a_killed_job_leaves_nothing(daemons):
    with job(daemons, functools.partial(sum_until_failure, timeout=PATIENCE_S)) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        ranks[-1].kill()
        errors = [rank.receive() for rank in ranks[:-1]]
        assert {code for code, *_ in errors} == {"UNAVAILABLE"}
        assert f"rank {len(ranks) - 1} has died" in errors[0][1]
    with job(daemons, functools.partial(sum_until_failure, timeout=PATIENCE_S)) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        for end in "pause", "kill":
            for rank in ranks:
                getattr(rank, end)()


def test_a_broadcast_outlasts_a_pause_of_the_daemon(daemon, monkeypatch):
    hand_to_followers = Host.hand_to_followers

    def body(pipe, rank, client):
        def pause_first(*arguments):
            pipe.send("pause")
            pipe.recv()
            hand_to_followers(*arguments)

        monkeypatch.setattr(Host, "hand_to_followers", pause_first)
        client.put(7, name="x")
        with Group(client, timeout=PATIENCE_S) as group:
            return group.broadcast("x").item()

    with job(2 * [daemon], body) as ranks:
        assert ranks[0].receive() == "pause"
        with daemon.paused():
            ranks[0].send()
            time.sleep(1.3)  # Longer than a call with a timeout of 0 waits for an answer.
        assert [rank.receive() for rank in ranks] == [7, 7]


def test_a_call_in_a_pipeline_is_refused(place):
    def body(_, client):
        with Group(client) as group, client.pipeline(), fails("FAILED_PRECONDITION", "pipeline"):
            group.sum(torch.ones(1))

    results(place([0]), body)


def test_a_failure_in_the_hook_is_raised_by_the_backward_pass(place):
    def body(rank, client):
        with Group(client) as group:
            model = DistributedDataParallel(Network(), find_unused_parameters=True, bucket_cap_mb=0.01)
            model.register_comm_hook(group, allreduce_hook)
            if rank == 0:
                with fails("UNAVAILABLE", "rank 1 has died or left"):
                    model(rank, 0).backward()

    results(place([0, 0]), body)


def test_a_daemon_that_is_full_or_dead_fails_the_job(start_daemon):
    def body(rank, client):
        with fails("RESOURCE_EXHAUSTED"):
            Group(client).sum(torch.ones(2 * MIB))

    results(2 * [start_daemon("--memory", "12M")], body)
    daemons = [start_daemon(), *2 * [start_daemon()]]
    with job(daemons, functools.partial(sum_until_failure, timeout=PATIENCE_S)) as ranks:
        assert {rank.receive() for rank in ranks} == {"summing"}
        daemons[-1].kill()
        assert {rank.receive()[0] for rank in ranks} == {"UNAVAILABLE"}


def test_a_rank_gives_up_on_its_own_daemon_wherever_that_stops(start_daemon, monkeypatch):
    monkeypatch.setattr("tensord.torch._host._FAILURE_TIMEOUT_S", 0)
    # Each rank is a group of its own, whose daemon stops just before one of these.
    steps = [(Host, "next_on"), (Channel, "write"), (Channel, "read"), (tensord.Tensor, "torch")]
    daemons = [start_daemon() for _ in steps]

    def body(pipe, rank, client):
        alone = [dist.new_group([each]) for each in range(len(steps))][rank]
        step = getattr(*steps[rank])

        def stop_first(*arguments):
            pipe.send("stop")
            pipe.recv()
            return step(*arguments)

        with Group(client, alone) as group:
            group._timeout = 0.2
            monkeypatch.setattr(*steps[rank], stop_first)
            with fails("DEADLINE_EXCEEDED", "did not answer"):
                group.sum(torch.ones(MIB))
        pipe.send("gave up")
        pipe.recv()
        wait_for_stats(client, bytes_in_use=0)
        return client.list()

    with job(daemons, body) as ranks, contextlib.ExitStack() as stack:
        for rank, daemon in zip(ranks, daemons, strict=True):
            assert rank.receive() == "stop"
            stack.enter_context(daemon.paused())
            rank.send()
        assert {rank.receive() for rank in ranks} == {"gave up"}
        stack.close()
        for rank in ranks:
            rank.send()
        assert [rank.receive() for rank in ranks] == len(ranks) * [[]]


@pytest.mark.parametrize("n_hosts", [1, 2])
def test_sums_go_on_through_orderly_restarts(supervise, start_daemon, n_hosts):
    supervisor = supervise()
    watcher = supervisor.connect()

    def body(pipe, rank, client):
        with Group(client, timeout=PATIENCE_S) as group:
            for step in range(1 << 20):
                total = group.sum(torch.full((100_000,), step))
                assert total.min() == total.max() == 3 * step
                if rank == 0 and step % 3 == 0:
                    pipe.send("summing")
                if group.sum(torch.tensor(int(rank == 0 and "enough" in client.list()))):
                    return "done"

    with job([supervisor, supervisor, supervisor if n_hosts == 1 else start_daemon()], body) as ranks:
        for _ in range(5):
            assert ranks[0].receive() == "summing"
            supervisor.restart()
        watcher.put(1, name="enough")
        for rank in ranks:
            while rank.receive() != "done":
                pass


def test_a_group_needs_a_client_and_torch_distributed(client):
    with fails("INVALID_ARGUMENT", "tensord.Client, got str"):
        Group(client.address)
    with fails("FAILED_PRECONDITION", "init_process_group"):
        Group(client)
    for call in lambda: sum_gradients([], None), lambda: allreduce_hook(None, None):
        with fails("INVALID_ARGUMENT", "tensord.torch.Group, got NoneType"):
            call()


def test_the_examples_in_the_manual_run(place, monkeypatch):
    program = "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/distributed.md").read_text(), re.DOTALL))
    daemons = place([0, 0, 1])

    def body(rank, _):
        monkeypatch.setenv("TENSORD_SOCKET", daemons[rank].address)
        monkeypatch.setattr(dist, "init_process_group", lambda _: None)
        names = {}
        exec(program, names)
        return names["group"].hosts

    assert results(daemons, body) == 3 * [[[0, 1], [2]]]
