"""How the package's modules import each other."""

import ast
import graphlib
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

import pytest

from support import ROOT

PACKAGE = ROOT / "client" / "python" / "tensord"


def imports_in(package: Path) -> dict[str, set[str]]:
    """For each module, those of the package that it imports anywhere: under TYPE_CHECKING and in functions too."""
    files = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): path
        for pattern in ("*.py", "*.pyi")
        for path in package.rglob(pattern)
    }
    modules = {name.removesuffix(".__init__") for name in files}

    def imported_by(name: str) -> Iterator[str]:
        for node in ast.walk(ast.parse(files[name].read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                members = (f"{source}.{alias.name}" for alias in node.names)
                yield from (member if member in modules else source for member in members)

    return {name.removesuffix(".__init__"): modules.intersection(imported_by(name)) for name in files}


def test_the_modules_import_each_other_in_no_circle() -> None:
    imports = imports_in(PACKAGE)
    assert "tensord._core" in imports["tensord._frameworks.dlpack"]
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.parametrize(
    "source",
    ["if TYPE_CHECKING:\n    from ..upper import Upper", "def f():\n    from .. import upper", "import package.upper"],
)
def test_a_hidden_circle_is_found(tmp_path: Path, source: str) -> None:
    (tmp_path / "package" / "lower").mkdir(parents=True)
    (tmp_path / "package" / "lower" / "__init__.py").write_text(source)
    (tmp_path / "package" / "upper.py").write_text("from .lower import f")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(tmp_path / "package")).prepare()
