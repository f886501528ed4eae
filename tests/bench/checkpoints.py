"""Times loading a model into tensord and getting it from there, beside the alternatives, in a Markdown table."""

import argparse
import mmap
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from report import describe_machine, print_row
from safetensors.numpy import load_file

import tensord

# A time in seconds, and a checksum that shows whether two contenders saw the same weights.
Outcome = tuple[float, int]


def touch(arrays: Iterable[Any]) -> int:
    """Reads a byte of every page."""
    return sum(int(array.reshape(-1).view(np.uint8)[:: mmap.PAGESIZE].sum()) for array in arrays)


def read_into_shared_memory(path: str, flags: int) -> Outcome:
    start = time.perf_counter()
    size, fd = os.path.getsize(path), os.memfd_create("weights")
    os.ftruncate(fd, size)
    memory = memoryview(mmap.mmap(fd, size, flags=mmap.MAP_SHARED | flags))
    with open(path, "rb", buffering=0) as file:
        done = 0
        while done < size:
            done += file.readinto(memory[done:])
    return time.perf_counter() - start, 0


def load(path: str, _address: str) -> Outcome:
    """Into a new daemon, since one that has freed as much has its pages ready."""
    with tensord.spawn() as client:
        start = time.perf_counter()
        model = client.load(path, name="model")
        seconds = time.perf_counter() - start
        return seconds, touch(tensor.numpy() for tensor in model.values())


def get(_path: str, address: str) -> Outcome:
    start = time.perf_counter()
    weights = {key: tensor.numpy() for key, tensor in tensord.connect(address).get("model").items()}
    checksum = touch(weights.values())
    return time.perf_counter() - start, checksum


def load_privately(path: str, _address: str) -> Outcome:
    start = time.perf_counter()
    weights = load_file(path)
    checksum = touch(weights.values())
    return time.perf_counter() - start, checksum


READ, READ_POPULATED = "`read` into fresh shared memory", "The same, with `MAP_POPULATE`"
LOAD, GET, LOAD_FILE = "`client.load`", "Connect, `get` and touch every page", "`load_file` and touch every page"
CONTENDERS: dict[str, Callable[[str, str], Outcome]] = {
    READ: lambda path, _: read_into_shared_memory(path, 0),
    READ_POPULATED: lambda path, _: read_into_shared_memory(path, mmap.MAP_POPULATE),
    LOAD: load,
    LOAD_FILE: load_privately,
    GET: get,
}


def measure(path: str, n_rounds: int) -> dict[str, list[float]]:
    """Each turn is a new process, in a new order each round, so that a busy spell slows all contenders."""
    times: dict[str, list[float]] = {name: [] for name in CONTENDERS}
    checksums, generator = set(), random.Random(0)
    with tensord.spawn() as client:
        client.load(path, name="model")  # This also brings the file into the page cache.
        for _ in range(n_rounds):
            for name in generator.sample(list(CONTENDERS), len(CONTENDERS)):
                turn = [sys.executable, __file__, "--model", path, "--turn", name, client.address]
                seconds, checksum = subprocess.check_output(turn, text=True).split()
                times[name].append(float(seconds))
                if name in (LOAD, GET, LOAD_FILE):
                    checksums.add(checksum)
    if len(checksums) != 1:
        raise SystemExit("tensord and safetensors read different weights")
    return times


def find(model: str) -> str:
    from huggingface_hub import hf_hub_download

    return model if Path(model).is_file() else hf_hub_download(model, "model.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="distilbert/distilgpt2", help="on the Hugging Face Hub, or a safetensors file"
    )
    parser.add_argument("--rounds", type=int, default=15, help="turns that each contender has")
    parser.add_argument("--turn", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.turn:
        name, address = options.turn
        print(*CONTENDERS[name](options.model, address))
        return
    if options.rounds < 2:
        parser.error(f"--rounds is {options.rounds}; expected 2 or more")

    path = find(options.model)
    print(f"{describe_machine()}.")
    print(f"{options.model}, {os.path.getsize(path) / 2**20:.0f} MiB. Medians of {options.rounds} turns.\n")
    times = measure(path, options.rounds)
    ms = {name: 1000 * statistics.median(seconds) for name, seconds in times.items()}
    print_row("Contender", "ms (quartiles)")
    print_row("---", "---:")
    for name, seconds in times.items():
        low, _, high = (1000 * quartile for quartile in statistics.quantiles(seconds, n=4))
        print_row(name, f"{ms[name]:.1f} ({low:.1f} to {high:.1f})")
    print(f"\nA load takes **{ms[LOAD] / min(ms[READ], ms[READ_POPULATED]):.2f}** times as long as the faster read.")
    print(f"A second process has the weights **{ms[LOAD_FILE] / ms[GET]:.1f}** times faster than with `load_file`.")


if __name__ == "__main__":
    main()
