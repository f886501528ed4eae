"""Puts deliberate bugs into a copy of the tree, one at a time, and sees that `make test` fails for each."""

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Bug(NamedTuple):
    file: str
    right: str
    wrong: str


BUGS = {
    "missed-reference": Bug("daemon/objects/queue.c", ".value = object_ref(value),", ".value = value,"),
    "forwarding-under-a-view": Bug(
        "daemon/device/device.c", " || (b->device->methods->is_leased && b->device->methods->is_leased(b));", ";"
    ),
    "unchecked-overflow": Bug(
        "proto/shape.c",
        "if (__builtin_mul_overflow(span, size ? size : 1, &span))",
        "if (__builtin_mul_overflow(span, size ? size : 1, &span) && size < 0)",
    ),
    "skipped-journal-record": Bug(
        "daemon/objects/array_saved.c", "i = 0; i < what->n_indices; i++)", "i = 1; i < what->n_indices; i++)"
    ),
    "starving-writer": Bug("daemon/memory/room.c", "overtaken_bytes += need->size_bytes;", "overtaken_bytes = 0;"),
    "kernel-tail": Bug("kernels/cpu/vector/sum.c", "if (n_last > 0) {", "if (n_last > 1) {"),
}
FAILED_TEST = re.compile(r"^(?:FAILED|ERROR|\[  FAILED  \]) +(\w\S*test\S*|[a-z]\w+)", re.MULTILINE)


def copy_tree(to: Path) -> None:
    """Files keep their times, so that a second run rebuilds little."""
    for name in subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]:
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, to / name)
    for bug in BUGS.values():  # An earlier run's objects may have the bug.
        (to / bug.file).touch()


def first_failure(tree: Path, name: str, make: list[str]) -> str | None:
    """A build that fails proves nothing, so only a test that is named in the log counts."""
    bug, log = BUGS[name], tree.parent / f"{name}.log"
    source = (tree / bug.file).read_text()
    (tree / bug.file).write_text(source.replace(bug.right, bug.wrong))
    try:
        with log.open("w") as output:
            status = subprocess.call([*make, "test", "PYTEST_FLAGS=-x"], cwd=tree, stdout=output, stderr=output)
    finally:
        (tree / bug.file).write_text(source)
    found = FAILED_TEST.search(log.read_text(errors="replace"))
    return found[1] if status and found else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the copy and the logs")
    parser.add_argument("bugs", nargs="*", help=f"by default all of {', '.join(BUGS)}")
    options = parser.parse_args()
    tree = options.folder / "tree"
    copy_tree(tree)
    survivors = 0
    for name in options.bugs or BUGS:
        test = first_failure(tree, name, ["make", f"PYTHON={sys.executable}"])
        print(
            f"{name}: caught by {test}" if test else f"{name}: NOT CAUGHT; see {options.folder}/{name}.log", flush=True
        )
        survivors += not test
    return int(survivors > 0)


if __name__ == "__main__":
    sys.exit(main())
