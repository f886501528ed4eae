"""A CUDA tensor from one process's PyTorch to another's: `python -m gpu.pytorch`, a step of `make gpu-check`.

PyTorch cannot run on the emulator, so a rehearsal takes the same steps on the host.
"""

import multiprocessing
import os

import torch

import tensord
from gpu.rig import counters
from support import MIB, PATIENCE_S, Daemon, wait_for_stats

ON_GPU = "emulated" not in os.environ.get("TENSORD_GPU_DEBUG", "")
DEVICE, TORCH_DEVICE = ("gpu:0", "cuda:0") if ON_GPU else ("cpu", "cpu")
DTYPES = ["float32", "bfloat16", "bool", "complex64", "int64"]
SHAPES = [(), (0, 3), (5, 7), (3, MIB + 1)]


def pattern(dtype, shape):
    count = torch.Size(shape).numel()
    return (torch.arange(count, device=TORCH_DEVICE) % 7).to(getattr(torch, dtype)).reshape(shape)


def produce(address):
    with tensord.connect(address) as client:
        client.put(torch.ones(1), name="warm")
        assert not torch.cuda.is_initialized()
        for dtype in DTYPES:
            for shape in SHAPES:
                client.put(pattern(dtype, shape), name=f"{dtype} {shape}")
        client.put(pattern("float32", (MIB, 3)).T, name="transposed")


def write_in_place(address, name):
    """On a GPU the kernel faults, which breaks this process's context. On the host the process gets its own pages."""
    view = tensord.connect(address).get(name).torch()
    try:
        total = view.fill_(-1).sum().item()
    except RuntimeError as error:
        assert ON_GPU and "CUDA" in str(error), error
        os._exit(0)  # PyTorch may abort when it frees memory in a broken context.
    assert not ON_GPU and total == -view.numel()


def run_elsewhere(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join(4 * PATIENCE_S)
    assert process.exitcode == 0


def check_that_a_write_reaches_nobody_else(client):
    name, want = f"int64 {SHAPES[-1]}", pattern("int64", SHAPES[-1])
    view = client.get(name).torch()
    run_elsewhere(write_in_place, client.address, name)
    assert torch.equal(view, want) and torch.equal(client.get(name).to("cpu").torch(), want.cpu())


def check_every_kind(client):
    for dtype in DTYPES:
        for shape in SHAPES:
            x, want = client.get(f"{dtype} {shape}"), pattern(dtype, shape)
            for got in (x.torch(), x.torch(copy=True), torch.from_dlpack(x)):
                assert (got.device, got.dtype) == (want.device, want.dtype) and torch.equal(got, want), (dtype, shape)
    assert torch.equal(client.get("transposed").torch(), pattern("float32", (MIB, 3)).T)


def check_that_nothing_is_copied(client):
    before = counters(client, DEVICE)
    x = client.put(pattern("float32", SHAPES[-1]))
    allocated = torch.cuda.memory_allocated()
    one, other = x.torch(), torch.from_dlpack(x)
    assert torch.cuda.memory_allocated() == allocated
    own = x.torch(copy=True)
    own.fill_(-1)
    assert torch.equal(one, other) and (other >= 0).all()
    after = counters(client, DEVICE)
    assert after["bytes_uploaded"] - before["bytes_uploaded"] <= 4
    assert after["bytes_downloaded"] == before["bytes_downloaded"]


def check_that_queued_kernels_keep_a_view(client):
    view, total = client.get(f"int64 {SHAPES[-1]}").torch(), 0
    want = 500 * view.sum().item()
    for _ in range(500):
        total = total + view.sum()
    del view
    assert total.item() == want


def main():
    with Daemon("--device", DEVICE) as daemon:
        run_elsewhere(produce, daemon.address)
        client = daemon.connect()
        check_every_kind(client)
        if ON_GPU:
            check_that_nothing_is_copied(client)
        check_that_a_write_reaches_nobody_else(client)
        check_that_queued_kernels_keep_a_view(client)
        wait_for_stats(client, connections=1)
        view = client.get(f"float32 {SHAPES[-1]}").torch()
        daemon.kill()
        assert torch.equal(view, pattern("float32", SHAPES[-1]))
    print(f"PyTorch {torch.__version__} on {TORCH_DEVICE}: passed")


if __name__ == "__main__":
    main()
