"""No C files call each other in a circle. The check of includes orders the folders, and this orders their files."""

import graphlib
import re
import subprocess

import pytest

from support import BUILD, ROOT


def symbols(pattern, *command):
    return set(re.findall(pattern, subprocess.run(command, capture_output=True, text=True, check=True).stdout))


@pytest.mark.parametrize("folders", [("daemon", "kernels", "proto"), ("client", "proto")], ids=lambda names: names[0])
def test_calls_between_files_point_one_way(folders):
    sources = [path.relative_to(ROOT) for folder in folders for path in (ROOT / folder).rglob("*.c")]
    objects = {source: path for source in sources if (path := BUILD / "obj" / source.with_suffix(".o")).exists()}
    homes = {name: source for source, path in objects.items() for name in symbols(r" T (\w+)", "nm", path)}
    calls = {
        source: {homes.get(name, source) for name in symbols(r"(?:PLT32|CALL26|JUMP26) +(\w+)", "objdump", "-r", path)}
        - {source}
        for source, path in objects.items()
    }
    assert sum(map(len, calls.values())) > len(objects) > 50
    graphlib.TopologicalSorter(calls).prepare()
