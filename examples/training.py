"""Four processes train a small network on scikit-learn's digits, and sum their gradients through tensord.

    python examples/training.py

The same runs on several hosts. On each, with a daemon for as long as the command lasts:

    tensorctl run -- torchrun --nnodes 2 --nproc-per-node 2 --node-rank N --master-addr HOST examples/training.py
"""

import hashlib
import os
import tempfile

import torch
import torch.distributed as dist
import torch.multiprocessing
from sklearn.datasets import load_digits

import tensord
import tensord.torch

N_WORKERS, N_STEPS, BATCH_SIZE = 4, 100, 256


def train(group: tensord.torch.Group | None) -> tuple[list[float], str]:
    """Gives the loss of each step, and a hash of the weights. Without a group, this process does it all."""
    digits = load_digits()
    images, labels = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target)
    rank, n_ranks = (dist.get_rank(), dist.get_world_size()) if group else (0, 1)

    torch.manual_seed(0)  # Every rank starts from the same weights, and draws the same batches.
    model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.Tanh(), torch.nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    losses = []
    for _ in range(N_STEPS):
        share = torch.randperm(len(images))[:BATCH_SIZE][rank::n_ranks]
        loss = torch.nn.functional.cross_entropy(model(images[share]), labels[share], reduction="sum") / BATCH_SIZE
        optimizer.zero_grad()
        loss.backward()
        if group:
            tensord.torch.sum_gradients(model.parameters(), group)
            loss = group.sum(loss)
        optimizer.step()
        losses.append(loss.item())
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    return losses, hashlib.sha256(weights.numpy()).hexdigest()[:16]


def work(address: str | None = None) -> None:
    """What each process does once torch.distributed is up."""
    runs = []
    with tensord.connect(address) as client:
        for _ in range(2):
            with tensord.torch.Group(client, timeout=60) as group:
                runs.append(train(group))
    if dist.get_rank() == 0:
        print(f"Ranks by host: {group.hosts}")
        check(runs, alone=train(None)[0])
    dist.destroy_process_group()


def check(runs: list[tuple[list[float], str]], alone: list[float]) -> None:
    losses, weights = runs[0]
    gap = (torch.tensor(losses) / torch.tensor(alone) - 1).abs().max().item()
    print(f"The loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {N_STEPS} steps.")
    if not gap < 1e-5:
        raise SystemExit(f"The losses differ from those of a single process by up to {gap:.1e} of their size.")
    print(f"It is that of a single process, to within {gap:.1e} of its size.")
    if runs[1] != runs[0]:
        raise SystemExit("Two runs differ.")
    print(f"Two runs are bit-identical, and end with the weights {weights}.")


def start_worker(rank: int, address: str, folder: str) -> None:
    """Does what torchrun would."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", f"file://{folder}/ranks", rank=rank, world_size=N_WORKERS)
    work(address)


def main() -> None:
    torch.set_num_threads(1)
    if dist.is_torchelastic_launched():
        dist.init_process_group("gloo")
        work()
        return
    with tensord.spawn() as daemon, tempfile.TemporaryDirectory() as folder:
        torch.optim.SGD([torch.zeros(1)])  # The first optimizer imports for seconds, which forks need not repeat.
        torch.multiprocessing.start_processes(start_worker, (daemon.address, folder), N_WORKERS, start_method="fork")


if __name__ == "__main__":
    main()
