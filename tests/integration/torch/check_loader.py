"""A DataLoader that delivers through tensord, beside a plain one. test_torch.py runs these."""

import collections
import ctypes
import dataclasses
import functools
import gc
import os
import pickle
import signal
import threading
import time
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, default_collate, get_worker_info

from support import KIB, MIB, counted, fails, forked, missing, wait_for_stats, wait_until
from tensord.torch import deliver

ROW = 16 * KIB  # Floats, so that two rows are too large for the pipe.
BATCH_BYTES = 2 * 4 * ROW
ROWS = torch.arange(12.0 * ROW).reshape(12, ROW)
Pair = collections.namedtuple("Pair", "left right")

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:Sparse")
torch.set_num_threads(1)  # Its pool does not survive a fork.


class Image(torch.Tensor):
    pass


@dataclasses.dataclass
class Box:
    content: object


class Nested:
    def __len__(self):
        return 11

    def __getitem__(self, i):
        return {
            "row": ROWS[i] + torch.rand(()),  # So that a worker's seed shows.
            "pair": Pair(np.full((3, ROW), i, np.uint8), [i, i / 2, np.float32(i)]),
            "image": ROWS[i].bfloat16().expand(2, -1).as_subclass(Image),
            "small": (torch.tensor(i > 3), torch.empty(0, 2)),
            "name": f"sample {i}",
        }


class Stream(IterableDataset):
    """Its workers end at different times."""

    def __iter__(self):
        worker = get_worker_info()
        return iter(ROWS[:3] if worker and worker.id else ROWS[3:])


def describe(value):
    """Plain data that is equal for batches that are alike in types, shapes, strides and bits."""
    if isinstance(value, torch.Tensor):
        dense = value.dequantize() if value.is_quantized else value.to_dense().detach().as_subclass(torch.Tensor)
        content = dense.clone(memory_format=torch.contiguous_format).flatten().view(torch.uint8).numpy().tobytes()
        strides = value.stride() if value.layout == torch.strided else value.layout
        return type(value), value.dtype, value.shape, strides, value.requires_grad, vars(value), hash(content)
    if isinstance(value, dict):
        return type(value), [(key, describe(item)) for key, item in value.items()]
    if isinstance(value, (list, tuple)):
        return type(value), [describe(item) for item in value]
    if isinstance(value, Box):
        return Box, describe(value.content)
    return type(value), value.tolist() if isinstance(value, np.ndarray) else value


def epochs(loader, n=1):
    torch.manual_seed(0)
    return [[describe(batch) for batch in loader] for _ in range(n)]


def rows(client, dataset=ROWS, **options):
    return deliver(DataLoader(dataset, **{"batch_size": 2, "num_workers": 1} | options), client)


def wait_for_nothing(client):
    wait_for_stats(client, bytes_in_use=0, names=0, in_transit=0, connections=1)


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Nested(), {"batch_size": 3, "num_workers": 2, "shuffle": True}),
        (Nested(), {"batch_size": 3, "num_workers": 2, "drop_last": True, "persistent_workers": True}),
        (Nested(), {"batch_size": None, "num_workers": 1}),
        (Nested(), {"batch_size": 3, "shuffle": True}),
        (Stream(), {"batch_size": 2, "num_workers": 2}),
        (Stream(), {"batch_size": 2, "num_workers": 2, "persistent_workers": True}),
    ],
    ids=["shuffled", "persistent", "unbatched", "no workers", "iterable", "iterable and persistent"],
)
def test_batches_and_their_order_are_a_plain_loaders(client, dataset, options):
    n = 2 if "persistent_workers" in options else 1
    assert epochs(deliver(DataLoader(dataset, **options), client), n) == epochs(DataLoader(dataset, **options), n)
    wait_for_nothing(client)


def test_workers_need_not_be_forked(client):
    dataset = TensorDataset(ROWS.clone())
    with counted(client) as growth:
        # Side by side, since each worker imports PyTorch.
        for batches in [iter(rows(client, dataset, multiprocessing_context=how)) for how in ("spawn", "forkserver")]:
            assert torch.equal(torch.cat([batch for (batch,) in batches]), ROWS)
    assert growth["buffers_allocated"] == 2 * 6
    wait_for_nothing(client)


@pytest.fixture
def pinning(monkeypatch):
    """Makes PyTorch start its thread for pinning, which then receives the batches. Pinning negates, so it shows."""
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda _: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.neg, raising=False)


def test_batches_may_be_pinned(client, pinning):
    loader = rows(client, num_workers=2, pin_memory=True)
    assert torch.equal(next(iter(loader)), -ROWS[:2])
    kept = list(loader)
    wait_for_nothing(client)
    assert torch.equal(torch.cat(kept), -ROWS)


def test_batches_may_come_out_of_order(client):
    batches = sorted(rows(client, num_workers=2, in_order=False), key=lambda batch: batch[0, 0])
    assert torch.equal(torch.cat(batches), ROWS)


def test_samples_are_stacked_straight_into_the_memory_that_arrives(client):
    def collate(samples):
        batch = default_collate(samples)
        return batch[:, 1:], batch.data_ptr(), Path("/proc/self/maps").read_text()

    with counted(client) as growth:
        ((batch, address, maps),) = rows(client, ROWS[:2], collate_fn=collate)
    spans = [line.split()[0].split("-") for line in maps.splitlines() if "memfd:tensord" in line]
    assert any(int(begin, 16) <= address < int(end, 16) for begin, end in spans)
    assert growth["buffers_allocated"] == 1 and torch.equal(batch, ROWS[:2, 1:])


def odd_things(samples):
    x = torch.stack(samples)
    marked = x[1].as_subclass(Image)
    marked.mark = "kept"
    return Box(
        {
            "views": [x[:, :-1], x[:, 1:], x.T, x[1, 5], x.view(torch.uint8)[1, 3:], x[0].expand(3, -1)],
            "channels last": x.reshape(2, 4, 64, 64).contiguous(memory_format=torch.channels_last),
            "not in tensord": x.to(torch.float8_e4m3fnuz),
            "kinds": [marked, torch.nn.Parameter(x + 1), (x + 2).requires_grad_(), x.to_sparse(), x[:0]],
            "others": [x.numpy() + 1, None, {1, 2}, b"bytes"],
        }
    )


def test_a_custom_collate_fn_may_return_anything(client):
    plain = DataLoader(ROWS[:2], 2, num_workers=1, collate_fn=odd_things)
    assert epochs(rows(client, ROWS[:2], collate_fn=odd_things)) == epochs(plain)
    wait_for_nothing(client)


@pytest.mark.parametrize("collate", [default_collate, torch.stack])
@pytest.mark.parametrize("width", [ROW, 4])
def test_in_place_ops_reach_a_batchs_aliases_and_no_other_batch(client, collate, width):
    def shifted(samples):
        x = collate(samples)
        return x, x[:, 1:], x

    kept = []
    for x, rest, again in rows(client, ROWS[:, :width], collate_fn=shifted):
        x.neg_().detach_()
        assert again is x and torch.equal(rest, x[:, 1:])
        kept.append(x)
    assert torch.equal(torch.cat(kept), -ROWS[:, :width])


@pytest.mark.parametrize("in_daemon", [False, True])
def test_a_loop_that_writes_gets_its_later_batches_in_reused_memory_of_its_own(client, in_daemon):
    def collate(samples):
        x = torch.stack(samples)
        return client.put(x) if in_daemon else x, x + 1

    kept, addresses = [], []
    with torch.inference_mode():
        for i, (written, read) in enumerate(rows(client, collate_fn=collate)):
            assert torch.equal(written[:, 1:].neg_(), -ROWS[2 * i : 2 * i + 2, 1:])
            addresses.append(written.data_ptr())
            kept.append(written[1].numpy() if i == 1 else read)
    del written, read
    assert addresses[4:] == addresses[2:4] and np.array_equal(kept[1][1:], -ROWS[3, 1:])
    wait_for_stats(client, bytes_in_use=5 * BATCH_BYTES)  # Those that were only read are still views.


def test_a_batch_does_not_change_with_memory_that_the_worker_keeps(client):
    kept = []

    def collate(samples):
        for earlier in kept:
            earlier.fill_(-1)
        kept.append(default_collate(samples))
        return kept[-1]

    assert torch.equal(torch.cat(list(rows(client, collate_fn=collate))), ROWS)


def test_views_of_the_dataset_bring_only_themselves(client):
    for picks in [0, 11], [4, 5]:
        (batch,) = rows(client, ROWS, batch_size=1, batch_sampler=[picks], collate_fn=lambda x: [x[0], x[1][::2]])
        assert torch.equal(batch[0], ROWS[picks[0]]) and torch.equal(batch[1], ROWS[picks[1], ::2])
        assert batch[0].untyped_storage().nbytes() <= BATCH_BYTES


def doubled(client, samples):
    return {"doubled": [client.put(torch.stack(samples)) * 2], "small": client.put([1, 2])}


@pytest.mark.parametrize(("n_workers", "same_client"), [(0, True), (1, True), (1, False)])
def test_the_daemons_tensors_arrive_as_pytorchs(daemon, client, n_workers, same_client):
    collate = functools.partial(doubled, client if same_client else daemon.connect())
    batches = list(rows(client, num_workers=n_workers, collate_fn=collate))
    assert torch.equal(torch.cat([batch["doubled"][0] for batch in batches]), 2 * ROWS)
    assert torch.equal(batches[0]["small"], torch.tensor([1, 2]))


def test_an_early_break_frees_the_prefetched_batches(client):
    loader = rows(client, num_workers=2)
    for _ in loader:
        wait_for_stats(client, bytes_in_use=5 * BATCH_BYTES)
        break
    del _
    wait_for_nothing(client)
    assert torch.equal(torch.cat(list(loader)), ROWS)


def test_prefetched_batches_last_as_long_as_the_loader(client):
    loader = rows(client, persistent_workers=True)
    for _ in range(2):
        assert torch.equal(next(iter(loader)), ROWS[:2])
        wait_for_stats(client, bytes_in_use=2 * BATCH_BYTES, in_transit=0)  # So they are no pickles, which expire.
    kept = list(loader)
    del loader
    wait_for_stats(client, bytes_in_use=6 * BATCH_BYTES, names=0, connections=1)
    assert torch.equal(torch.cat(kept), ROWS)


def test_a_parcel_that_an_interrupt_lost_does_not_shift_the_later_batches(client, monkeypatch):
    collate = rows(client).collate_fn
    monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: "a worker")
    _, second = (ForkingPickler.dumps(collate(list(ROWS[i : i + 2]))) for i in (0, 2))
    assert torch.equal(pickle.loads(second), ROWS[2:4])
    wait_for_stats(client, bytes_in_use=0)


def test_a_pause_of_the_daemon_costs_no_batch(daemon, client, monkeypatch):
    batches, get = iter(rows(client)), type(client).get
    resume = threading.Timer(1.3, os.kill, (daemon.pid, signal.SIGCONT))  # Later than a timeout of 0 would wait.

    def get_and_pause(*arguments):
        monkeypatch.undo()
        queue = get(*arguments)
        os.kill(daemon.pid, signal.SIGSTOP)
        resume.start()
        return queue

    monkeypatch.setattr(type(client), "get", get_and_pause)
    assert torch.equal(torch.cat(list(batches)), ROWS)
    resume.join()


def test_a_workers_errors_are_raised_in_their_turn_and_the_loader_goes_on(client):
    samples = [*ROWS[:3], ROWS[3, 1:], *[ROWS[4].to_sparse()] * 2, *ROWS[6:8]]
    batches = iter(rows(client, samples))
    assert torch.equal(next(batches), ROWS[:2])
    for words in "stack expects each tensor to be equal size", "sparse tensors are not currently supported":
        with pytest.raises(RuntimeError, match=words):
            next(batches)
    assert torch.equal(torch.cat(list(batches)), ROWS[6:8])
    wait_for_nothing(client)


def test_a_full_daemon_is_an_error_that_says_so(start_daemon):
    client = start_daemon("--memory", "1M").connect()
    with pytest.raises(RuntimeError, match="RESOURCE_EXHAUSTED"):
        list(rows(client, ROWS.repeat(2, 1), batch_size=24))


def test_a_killed_worker_is_an_error_and_leaves_nothing(client):
    batches = iter(rows(client, collate_fn=lambda samples: (os.getpid(), default_collate(samples))))
    pid, first = next(batches)
    wait_for_stats(client, bytes_in_use=3 * BATCH_BYTES)
    with pytest.raises(RuntimeError, match="killed by signal"):
        os.kill(pid, signal.SIGKILL)
        time.sleep(30)  # PyTorch raises it from its handler of SIGCHLD.
    wait_for_stats(client, bytes_in_use=BATCH_BYTES, names=0, connections=1)
    with pytest.raises(RuntimeError, match=r"DATA_LOSS: .* worker or the daemon has ended|exited unexpectedly"):
        next(batches)
    assert torch.equal(first, ROWS[:2])


@pytest.mark.parametrize("keeps", [True, False])
def test_a_restart_costs_only_the_batches_that_the_daemon_loses(supervise, keeps):
    service = supervise()
    client = service.connect()
    batches = iter(rows(client))
    wait_until(lambda: batches._data_queue.qsize() == 2)  # The worker has sent all that it was asked for.
    service.stop()
    if not keeps:
        service.empty_store()
    service.start()
    for _ in range(0 if keeps else 2):
        with pytest.raises(RuntimeError, match="DATA_LOSS: a batch has gone"):
            next(batches)
    assert torch.equal(torch.cat(list(batches)), ROWS if keeps else ROWS[4:])


def test_without_a_client_it_uses_the_named_daemon_or_a_private_one(daemon, monkeypatch):
    monkeypatch.setenv("TENSORD_SOCKET", daemon.address)
    assert rows(None).collate_fn.client.address == daemon.address
    monkeypatch.delenv("TENSORD_SOCKET")
    loader = rows(None)
    socket = Path(loader.collate_fn.client.address)
    assert torch.equal(torch.cat(list(loader)), ROWS) and socket.exists()
    del loader
    gc.collect()
    wait_until(lambda: not socket.exists())


def test_a_loader_that_has_run_or_been_copied_delivers_too(client):
    loader = DataLoader(ROWS, 2, num_workers=1, persistent_workers=True)
    next(iter(loader))
    assert deliver(deliver(loader, client), client) is loader
    loader = DataLoader(ROWS, 2, num_workers=1, collate_fn=pickle.loads(pickle.dumps(loader.collate_fn)))
    with counted(client) as growth:
        assert torch.equal(torch.cat(list(loader)), ROWS)
    assert growth["buffers_allocated"] == len(loader)
    assert torch.equal(loader.collate_fn(list(ROWS)), ROWS)


def test_a_collate_fn_may_wrap_a_delivering_one(client):
    loader = deliver(DataLoader(ROWS, 6, num_workers=1), client)
    collate = loader.collate_fn
    loader.collate_fn = lambda samples: collate(samples).neg_()
    assert torch.cat(list(deliver(loader, client))).equal(-ROWS)


def test_wrong_arguments_are_explained(client):
    with fails("INVALID_ARGUMENT", "expected a DataLoader, got Client"):
        deliver(client)
    with fails("INVALID_ARGUMENT", "expected a tensord.Client, got builtins.str"):
        deliver(DataLoader(ROWS), client.address)


def shrink_dev_shm():
    """In a mount namespace of this process's own."""
    libc, new_mounts, private_tree = ctypes.CDLL(None), 0x20000, 0x44000
    return (
        libc.unshare(new_mounts) == 0
        and libc.mount(None, b"/", None, private_tree, None) == 0
        and libc.mount(b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=64M") == 0
    )


def test_it_works_where_dev_shm_is_too_small_for_a_plain_loader(client):
    def load(pipe):
        shrunk = shrink_dev_shm()
        pipe.send(shrunk)
        if shrunk:
            loader = DataLoader([torch.ones(33 * MIB, dtype=torch.uint8)] * 2, 2, num_workers=1)
            with pytest.raises(RuntimeError, match=r"No space left|[Bb]us error"):
                list(loader)
            (batch,) = deliver(loader, client)
            assert batch.shape == (2, 33 * MIB) and batch.min() == batch.max() == 1

    with forked(load) as child:
        if not child.receive():
            missing("The right to make a mount namespace")
