"""Reports the lines that `make coverage` ran in the build folder given, and fails if a part has under 90%."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PARTS = ["daemon/", "kernels/cpu/", "proto/", "client/"]
LEAST_SHARE = 0.9

Lines = dict[str, dict[int, bool]]  # Whether each line of each file ran.


def read_c(build: Path) -> Lines:
    """gcov goes by the notes of the compiler, so a file that never ran still counts."""
    notes = sorted(note for part in PARTS for note in (build / "obj" / part).rglob("*.gcno"))
    lines: Lines = defaultdict(dict)
    for report in subprocess.check_output(["gcov", "--json-format", "--stdout", *notes]).splitlines():
        for file in json.loads(report)["files"]:
            ran = lines[file["file"].removeprefix("./")]
            for line in file["lines"]:
                ran[line["line_number"]] = ran.get(line["line_number"], False) or line["count"] > 0
    return lines


def read_python(build: Path) -> Lines:
    tool, data = [sys.executable, "-m", "coverage"], f"--data-file={build}/python-lines"
    subprocess.run([*tool, "combine", "--quiet", "--append", data], check=False)
    files = json.loads(subprocess.check_output([*tool, "json", "--quiet", data, "-o", "-"]))["files"]
    return {
        name: dict.fromkeys(file["executed_lines"], True) | dict.fromkeys(file["missing_lines"], False)
        for name, file in files.items()
    }


def share(title: str, lines: Lines, part: str) -> float:
    ran = [has_run for name, file in lines.items() if name.startswith(part) for has_run in file.values()]
    print(f"{title:16} {sum(ran):6} of {len(ran):6} lines  {sum(ran) / len(ran):.1%}")
    return sum(ran) / len(ran)


def main(build: Path) -> int:
    c, python = read_c(build), read_python(build)
    with (build / "missed.txt").open("w") as missed:
        for name, file in sorted((c | python).items()):
            if name.startswith(tuple(PARTS)) and not all(file.values()):
                print(f"{name}:", *sorted(number for number, has_run in file.items() if not has_run), file=missed)
    shares = [*(share(part, c, part) for part in PARTS), share("client/, Python", python, "client/")]
    print(f"{build}/missed.txt lists the lines that did not run.")
    return int(min(shares) < LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
