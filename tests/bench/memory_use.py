"""How much memory a contender takes, with all the processes that it has started."""

import contextlib
import os
import re
from pathlib import Path


def field_bytes(text: str, name: str) -> int:
    found = re.search(rf"^{name}:\s*(\d+) kB", text, re.MULTILINE)
    return 1024 * int(found[1]) if found else 0


def family() -> list[int]:
    """This process and its descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    members = [os.getpid()]
    for member in members:
        members += [pid for pid, parent in parents.items() if parent == member]
    return members


def memory_bytes() -> int:
    """Only a difference between two of these means anything.

    A page that several processes map counts once. Shared memory is counted for the whole machine, since a batch on its
    way, or a daemon's warm page, may be mapped by nobody.
    """
    total = field_bytes(Path("/proc/meminfo").read_text(), "Shmem")
    for pid in family():
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += field_bytes(rollup, "Pss_Anon") + field_bytes(rollup, "Pss_File")
    return total
