"""The recorded facts about each part of the public surface, and today's."""

from pathlib import Path

from compat import surface_c, surface_cli, surface_python, surface_wire
from support import ROOT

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


def withdrawn() -> dict[str, str]:
    """The heading of the changelog's step for each fact that no longer holds."""
    steps, heading = {}, ""
    for line in Path(__file__).with_name("withdrawn.txt").read_text().splitlines():
        if line.startswith("#"):
            heading = line
        elif line:
            steps[line] = heading
    return steps


def unexplained(gone: set[str]) -> list[str]:
    headings = {line for line in (ROOT / "CHANGELOG.md").read_text().splitlines() if line.startswith("#### ")}
    steps = withdrawn()
    return sorted(fact for fact in gone if steps.get(fact) not in headings)


def check(part: str) -> None:
    today = set(PARTS[part]())
    assert not (gone := unexplained(recorded(part) - today)), f"programs rely on {gone}, and the changelog has no step"
    assert not (new := sorted(today - recorded(part))), f"to support {new} for good, run make record-compat"


def extend(part: str) -> None:
    """Adds today's facts, and removes none."""
    path_of(part).touch()
    path_of(part).write_text("".join(f"{fact}\n" for fact in sorted(recorded(part) | set(PARTS[part]()))))
