"""Checks that includes point one way: each part may use only itself and the parts listed for it here."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each layer of the daemon may use those after it.
DAEMON = ["daemon/server", "daemon/ops", "daemon/registry", "daemon/device"]
FOUNDATION = ["kernels", "daemon/base", "proto"]
MAY_USE = {
    **{layer: DAEMON[number + 1 :] + FOUNDATION for number, layer in enumerate(DAEMON)},
    "daemon/main.c": DAEMON + FOUNDATION,
    "daemon/base": ["proto"],
    "kernels": ["proto"],
    "proto": [],
    "client/lib": ["proto"],
    "client/formats": ["client/lib", "proto"],
    "client/cli": ["client/formats", "client/lib", "proto"],
    "client/python": ["client/formats", "client/lib", "proto"],
}
OP_TABLE = ("daemon/ops/table.def", "daemon/ops/flags.h")  # Plain data, which libtensord may read too.
# These know proto's vocabulary, but nothing of messages or frames.
OFF_THE_WIRE = ("daemon/registry", "daemon/device", "daemon/base", "kernels")
WIRE = re.compile(r"proto/(frame|tensord\.pb-c)\.h|protobuf-c/")
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])(.+?)[">]')


def part_of(path: str) -> str | None:
    path = re.sub("^daemon/(session|verbs|plan|memory)/", "daemon/ops/", path).replace("/objects/", "/registry/")
    return next((part for part in MAY_USE if f"{path}/".startswith(f"{part}/")), None)


def problem(part: str, included: str, quoted: bool) -> str | None:
    if part in OFF_THE_WIRE and WIRE.match(included):
        return f"{part} may not know the wire format"
    if part == "client/lib" and included in OP_TABLE:
        return None
    used = part_of(included)
    if quoted and (used is None or ".." in included):
        return "expected a path from the top of the tree, inside one of its parts"
    if used is not None and used != part and used not in MAY_USE[part]:
        return f"{part} may not use {used}"
    if part == "daemon/ops" and re.match(r"kernels/(cpu|gpu)/|daemon/device/(gpu|cuda|opencl)/", included):
        return "ops name no kernel and no GPU"
    return None


def problems(root: Path) -> Iterator[str]:
    for file in sorted(path for top in ("proto", "kernels", "daemon", "client") for path in (root / top).rglob("*")):
        if file.suffix not in (".c", ".h", ".cu", ".cl"):
            continue
        name = file.relative_to(root).as_posix()
        part = part_of(name)
        if part is None:
            yield f"{name}: is in no part that scripts/check_includes.py knows"
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if (found := INCLUDE.match(line)) and (why := problem(part, found[2], found[1] == '"')):
                yield f"{name}:{number}: {found[2]}: {why}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1])) or 0)
