"""The recorded facts about each part of the public surface, and today's."""

from pathlib import Path

from compat import surface_c, surface_cli, surface_python, surface_wire

PARTS = {
    "wire": surface_wire.wire,
    "ops": surface_wire.ops,
    "c": surface_c.c,
    "python": surface_python.python,
    "python-torch": surface_python.python_torch,
    "daemon": surface_cli.daemon,
    "cli": surface_cli.cli,
    "system": surface_cli.system,
}


def path_of(part: str) -> Path:
    return Path(__file__).with_name("listings") / f"{part}.txt"


def recorded(part: str) -> set[str]:
    return set(path_of(part).read_text().splitlines())


def check(part: str) -> None:
    today = set(PARTS[part]())
    assert not (gone := sorted(recorded(part) - today)), f"released programs rely on {gone}"
    assert not (new := sorted(today - recorded(part))), f"to support {new} for good, run make record-compat"


def extend(part: str) -> None:
    """Adds today's facts, and removes none."""
    path_of(part).touch()
    path_of(part).write_text("".join(f"{fact}\n" for fact in sorted(recorded(part) | set(PARTS[part]()))))
