"""The sweep: random workloads of each size, beside the better of NumPy and PyTorch."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_rows import WARM_HUGE_MALLOC, worst
from random_workloads import op_of
from results import MICROSECONDS, Comparison, Result, Target, compare, figure, table, with_quartiles
from turns import Outcome
from workloads import Workload

KIB, MIB = 1 << 10, 1 << 20
PEERS = ["NumPy", "PyTorch"]


class Size(NamedTuple):
    n_bytes: int
    least_mean: float | None = None
    least_case: float | None = None

    @property
    def name(self) -> str:
        return f"{self.n_bytes // MIB} MiB" if self.n_bytes >= MIB else f"{self.n_bytes // KIB} KiB"

    @property
    def key(self) -> str:
        return f"sweep-{self.name.replace(' ', '').removesuffix('iB').lower()}"


# The sizes without a target show where the daemon starts to win.
SIZES = [
    Size(4 * KIB),
    Size(16 * KIB),
    Size(64 * KIB),
    Size(256 * KIB, 1.3),
    Size(MIB),
    Size(4 * MIB, 1.5, 0.8),
    Size(32 * MIB, 2, 0.8),
]

Cases = list[tuple[Workload, Outcome]]


def measure(workloads: Sequence[Workload], peer_python: str, n_rounds: int) -> Cases:
    """If the process that times them ends early, tensord has failed in the workloads that are left."""
    command = [peer_python, str(Path(__file__).with_name("sweep_process.py")), str(n_rounds)]
    environment = os.environ | {"GLIBC_TUNABLES": WARM_HUGE_MALLOC}
    done = subprocess.run(
        command, input=json.dumps(workloads), stdout=subprocess.PIPE, text=True, env=environment, check=False
    )
    outcomes = [Outcome(*json.loads(line)) for line in done.stdout.splitlines()]
    ended = Outcome(failures={"tensord": f"the sweep's process ended, with exit status {done.returncode}"})
    return list(zip(workloads, outcomes + [ended] * (len(workloads) - len(outcomes)), strict=True))


def beside_peers(size: Size, workload: Workload, outcome: Outcome) -> Result:
    """A peer with neither costs nor a failure was too slow to be given its rounds."""
    peers = [peer for peer in PEERS if peer in outcome.costs or peer in outcome.failures]
    return compare(Comparison(workload.name, peers, Target(size.least_case)), outcome, MICROSECONDS)


def mean_of(size: Size, cases: Cases) -> Result:
    results = [beside_peers(size, *case) for case in cases]
    by_round = zip(*(result.ratios for result in results if result.ratios), strict=True)
    return Result(
        f"Sweep at {size.name}, geometric mean of {len(cases)}",
        Target(size.least_mean),
        [statistics.geometric_mean(ratios) for ratios in by_round],
        peer="the better of NumPy and PyTorch",
        is_complete=all(result.is_complete for result in results),
    )


def summarise(measured: dict[Size, Cases]) -> Iterator[Result]:
    for size, cases in measured.items():
        if size.least_mean:
            yield mean_of(size, cases)
            yield worst(f"Sweep at {size.name}, worst", [beside_peers(size, *case) for case in cases])


def ratios_of(size: Size, cases: Cases) -> list[float]:
    return [result.ratio for case in cases if (result := beside_peers(size, *case)).ratios]


def by_op(measured: dict[Size, Cases]) -> str:
    def cell(size: Size, op: str) -> str:
        ratios = ratios_of(size, [case for case in measured[size] if op in ("All", op_of(case[0]))])
        return f"{figure(statistics.geometric_mean(ratios))} ({figure(min(ratios))})" if ratios else ""

    ops = dict.fromkeys(op_of(workload) for cases in measured.values() for workload, _ in cases)
    rows = ([op, *(cell(size, op) for size in measured)] for op in [*ops, "All"])
    legend = "The sweep's geometric means, with the worst case in brackets.\n\n"
    return legend + table(["Op", *(size.name for size in measured)], rows)


def details(measured: dict[Size, Cases]) -> str:
    """Each size's cases, with the worst first."""
    rows = []
    for size, cases in measured.items():
        results = [result for case in cases if (result := beside_peers(size, *case)).ratios]
        for each in sorted(results, key=lambda result: result.ratio):
            rows.append([size.name, each.title, each.own_cost, each.peer, each.peer_cost, with_quartiles(each.ratios)])
    return table(["Size", "Case", "tensord", "Better peer", "Its cost", "Times as fast"], rows)
