"""A DataLoader with two workers, whose samples cost nothing to make, with and without tensord.

The process that iterates reads all of each batch. The pictures are the work of examples/loading.py, less its model.
"""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from memory_use import memory_bytes
from timing import Contender, now, require

import tensord

N_WORKERS, N_SAMPLES = 2, 32
N_PREFETCHED = 2 * N_WORKERS
PICTURE = (224, 224, 3)
MEAN, STD = np.array([[124, 116, 104], [58, 57, 56]], np.float32).reshape(2, 3, 1, 1)


class Samples:
    """A sample's first element says which it is, and the rest are 0."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.samples = np.full((N_SAMPLES + 1, *shape), 0, dtype)
        self.samples.reshape(N_SAMPLES + 1, -1)[:, 0] = range(N_SAMPLES + 1)

    def __getitem__(self, i: int) -> Any:
        return self.samples[i % len(self.samples)]

    def __len__(self) -> int:
        return 1 << 40


def convert_in_daemon(client: tensord.Client, samples: list[Any]) -> Any:
    draft = client.empty((len(samples), *PICTURE), "uint8")
    np.stack(samples, out=draft.array)
    x = draft.commit().transpose(0, 3, 1, 2).astype("float32")
    x = x.move() - MEAN
    return x.move() / STD


def convert(pictures: Any) -> Any:
    import torch

    x = pictures.permute(0, 3, 1, 2).contiguous().float()
    return x.sub_(torch.from_numpy(MEAN)).div_(torch.from_numpy(STD))


def convert_in_worker(samples: list[Any]) -> Any:
    import torch

    return convert(torch.from_numpy(np.stack(samples)))


@contextlib.contextmanager
def loading(way: str, work: str, n_bytes: int) -> Iterator[Callable[[], None]]:
    """Gives a function that takes the next batch, uses it and checks it."""
    import torch

    torch.set_num_threads(1)  # The workers have the other cores.
    samples = Samples(PICTURE, "uint8") if work == "pictures" else Samples((n_bytes // N_SAMPLES // 4,), "float32")
    with contextlib.ExitStack() as stack:
        loader = torch.utils.data.DataLoader(samples, N_SAMPLES, num_workers=N_WORKERS)
        if way == "tensord":
            client = stack.enter_context(tensord.spawn(memory="2G"))
            if work == "pictures":
                loader.collate_fn = functools.partial(convert_in_daemon, client)
            tensord.torch.deliver(loader, client)
        elif way == "converted in the worker":
            loader.collate_fn = convert_in_worker
        batches, starts = [iter(loader)], itertools.count(0, N_SAMPLES)
        stack.callback(batches.clear)  # The workers end before the daemon.

        def step() -> None:
            x, start = next(batches[0]), next(starts)
            expected = np.arange(start, start + N_SAMPLES, dtype=np.float32) % (N_SAMPLES + 1)
            if work == "pictures":
                x = convert(x) if way == "converted on arrival" else x
                got, expected = x[:, 0, 0, 0], (expected - MEAN.flat[0]) / STD.flat[0]
                require(x.sum() < 0)
            elif work == "write":
                got = x.neg_().sum(1).neg_()
            else:
                got = x.sum(1)
            require(np.array_equal(got.numpy(), expected))

        yield step


def time_per_batch(way: str, work: str, n_bytes: int) -> Contender:
    """A mean, since batches come in bursts. Those that were prefetched between turns are not timed."""
    with loading(way, work, n_bytes) as step:

        def turn(seconds: float) -> float:
            for _ in range(N_PREFETCHED + N_WORKERS):
                step()
            start, n_batches = now(), 0
            while n_batches < 2 * N_PREFETCHED or now() < start + seconds:
                for _ in range(N_WORKERS):
                    step()
                n_batches += N_WORKERS
            return (now() - start) / n_batches

        yield turn


def memory(way: str, work: str, n_bytes: int) -> Contender:
    """What a loader takes, with its daemon, once it has run for a while and its workers are as far ahead as they go."""
    import torch  # noqa: F401

    def turn(seconds: float) -> float:
        before = memory_bytes()
        with loading(way, work, n_bytes) as step:
            for _ in range(3 * N_PREFETCHED):
                step()
            time.sleep(2 * seconds)
            used = memory_bytes() - before
        time.sleep(seconds)  # For the kernel to free it.
        return used

    yield turn
