"""Times the workloads on standard input, and prints each one's outcome as a line of JSON.

All the contenders share this process, so that a workload's inputs and its expected result are made once.
"""

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable

import numpy as np
from contender import Call, bind, results
from libraries import LIBRARIES, Library, NumPy, is_half
from timing import require
from turns import Outcome
from workloads import Array, Workload

TURN_SECONDS, LEAST_CALLS = 0.004, 6
# PyTorch's threads spin for some milliseconds after an op, and tensord's for less than one.
PAUSE_SECONDS = {"tensord": 0.001, "NumPy": 0, "PyTorch": 0.015}
# A peer whose first turn takes this many times the other's gets no more.
OUTCLASSED = 3


def take_turn(name: str, call: Call) -> float:
    """The first half of a turn wakes the threads and fills the caches."""
    seconds: list[float] = []
    end = time.perf_counter() + TURN_SECONDS
    while (start := time.perf_counter()) < end or len(seconds) < LEAST_CALLS:
        call()
        seconds.append(time.perf_counter() - start)
    time.sleep(PAUSE_SECONDS[name])
    return statistics.median(seconds[len(seconds) // 2 :])


def is_right(got: Array, want: Array, may_round: bool) -> bool:
    if got.dtype != want.dtype or got.shape != want.shape or not got.flags.c_contiguous:
        return False
    bits = f"u{want.itemsize}"
    if np.array_equal(got.view(bits), want.view(bits)):
        return True
    got, want = got.astype(np.float32), want.astype(np.float32)
    return may_round and bool(np.abs(got - want).max() <= np.abs(want).max() / 8)


def compete(libraries: dict[str, Library], workload: Workload, n_rounds: int) -> Outcome:
    outcome, inputs = Outcome(), workload.inputs()
    expected = results(NumPy(), bind(NumPy(), workload, inputs))
    turns: dict[str, Callable[[], float]] = {}
    first_turns = {}
    for name, library in libraries.items():
        with outcome.attempt(name):
            call = bind(library, workload, inputs)
            # PyTorch rounds the partial sums of halves when it reduces axes that are not neighbours.
            may_round = name == "PyTorch" and workload.method in ("sum", "tile_grad") and is_half(inputs[0].dtype)
            require(all(is_right(*pair, may_round) for pair in zip(results(library, call), expected, strict=True)))
            turns[name] = functools.partial(take_turn, name, call)
            first_turns[name] = turns[name]()
    del expected
    best = min((cost for name, cost in first_turns.items() if name != "tensord"), default=0)
    rivals = {name: turns[name] for name, cost in first_turns.items() if name == "tensord" or cost < OUTCLASSED * best}
    outcome.interleave(rivals, n_rounds, pause_seconds=0)
    return outcome


def main(n_rounds: int) -> None:
    os.environ.pop("GLIBC_TUNABLES", None)  # The daemon keeps its default allocator.
    libraries = {name: LIBRARIES[name]() for name in PAUSE_SECONDS}
    for name, method, shapes, arguments, dtype in json.load(sys.stdin):
        arguments = tuple(tuple(each) if isinstance(each, list) else each for each in arguments)
        outcome = compete(libraries, Workload(name, method, shapes, arguments, dtype), n_rounds)
        print(json.dumps([outcome.costs, outcome.failures]), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
