"""One contender's process. It answers each line of JSON on its standard input with one on its standard output."""

import functools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from libraries import LIBRARIES, Library, NumPy
from workloads import WORKLOADS, Array, Workload

Call = Callable[[], object]


def bind(library: Library, workload: Workload, arrays: list[Array]) -> Call:
    inputs = [library.load(array) for array in arrays]
    return functools.partial(getattr(library, workload.method), inputs, *workload.arguments)


def results(library: Library, call: Call) -> list[Any]:
    outputs = call()
    return [library.fetch(output) for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def expected(workload: Workload) -> list[Any]:
    return results(NumPy(), bind(NumPy(), workload, workload.inputs()))


def prepare_checked(library: Library, workload: Workload) -> Call:
    call = bind(library, workload, workload.inputs())
    for got, want in zip(results(library, call), expected(workload), strict=True):
        if not (got.dtype == want.dtype and got.flags.c_contiguous and np.array_equal(got, want)):
            raise SystemExit(f"{type(library).__name__} has the wrong result for {workload.name}")
    return call


def time_calls(call: Call, n_untimed: int, n_timed: int) -> list[float]:
    """A time includes making the outputs and dropping them."""
    seconds = []
    for _ in range(n_untimed + n_timed):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return seconds[n_untimed:]


def main(name: str) -> None:
    library = LIBRARIES[name]()
    calls: list[Call] = []
    for line in sys.stdin:
        verb, *arguments = json.loads(line)
        reply: object = None
        if verb == "prepare":
            calls.clear()
            calls.append(prepare_checked(library, WORKLOADS[arguments[0]]))
        elif verb == "time":
            reply = time_calls(calls[0], *arguments)
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
