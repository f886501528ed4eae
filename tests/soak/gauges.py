"""What a leak would make grow."""

import os
import statistics
from pathlib import Path

from support import KIB, MIB
from support.processes import count_descriptors, status_bytes

# How much each may rise between two stretches of the same load: as a share, and beyond that.
TOLERANCES = {
    "heap_bytes": (0.05, 128 * KIB),
    "bookkeeping_bytes": (0.15, 16 * KIB),
    "descriptors": (0, 8),
    "mappings": (0, 8),
    "stored_descriptors": (0, 8),
    "shared_bytes": (0.15, 4 * MIB),
    "bytes_in_use": (0.15, MIB),
    "journal_bytes": (0.15, 128 * KIB),
    "handles": (0.15, 20),
    "names": (0.15, 10),
}


def read(service, client):
    """Memory is as the kernel counts it, and not only as the daemon does."""
    process, stats = Path(f"/proc/{service.pid}"), client.stats()
    return {
        "heap_bytes": status_bytes(service.pid, "RssAnon"),
        "descriptors": count_descriptors(service.pid),
        "mappings": (process / "maps").read_text().count("\n"),
        "stored_descriptors": len(service.store),
        "shared_bytes": 512 * sum(os.fstat(fd).st_blocks for fd in list(service.store.values())),
        **{name: stats[name] for name in TOLERANCES if name in stats},
    }


def medians(samples):
    return {name: statistics.median_low(sample[name] for sample in samples) for name in TOLERANCES}


def check_flat(earlier, later, what):
    grown = {
        name: (earlier[name], later[name])
        for name, (share, margin) in TOLERANCES.items()
        if later[name] > earlier[name] * (1 + share) + margin
    }
    assert not grown, f"these grew {what}: {grown}"
