"""`make wheel`. The argument is the folder for the wheel.

auditwheel copies in the libraries that manylinux does not promise, and picks the oldest tag that the symbols allow.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

PACKAGE = Path(os.environ["TENSORD_PACKAGE"])
# Code that is compiled in, by the Debian package that it comes from.
COMPILED_IN = ["libxxhash-dev"]


def tool(*words: str | Path) -> None:
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # patchelf is beside Python.
    subprocess.run([sys.executable, "-m", *words], env={**os.environ, "PATH": path}, check=True)


def linked_libraries() -> dict[str, Path]:
    """The files that the binaries load, by their names."""
    listing = subprocess.check_output(["ldd", *PACKAGE.glob("*.so"), *PACKAGE.glob("bin/*")], text=True)
    files = (Path(found).resolve() for found in re.findall(r"=> (/\S+)", listing))
    return {file.name: file for file in files}


def debian_package(library: Path) -> str:
    # dpkg may know the file under /lib or /usr/lib.
    pattern = f"*/{library.parent.name}/{library.name}"
    found = subprocess.run(["dpkg-query", "--search", pattern], capture_output=True, text=True)
    if found.returncode:
        sys.exit(f"cannot find the licence of {library}, because no Debian package holds it")
    return found.stdout.partition(":")[0]


def add_licences(tree: Path) -> None:
    linked = linked_libraries()
    # auditwheel puts a hash in the name of each copy.
    bundled = [linked[re.sub(r"-[0-9a-f]{8}\b", "", copy.name)] for copy in tree.glob("tensord.libs/*")]
    (metadata,) = tree.glob("*.dist-info")
    (metadata / "licenses").mkdir(exist_ok=True)
    for package in COMPILED_IN + [debian_package(library) for library in bundled]:
        shutil.copyfile(f"/usr/share/doc/{package}/copyright", metadata / "licenses" / f"{package}.txt")


def build(dist: Path, scratch: Path) -> None:
    tool("build", "--wheel", "--no-isolation", "--quiet", "--outdir", scratch / "plain")
    tool("auditwheel", "repair", "--wheel-dir", scratch / "repaired", *scratch.glob("plain/*"))
    tool("wheel", "unpack", "--dest", scratch / "tree", *scratch.glob("repaired/*"))
    (tree,) = scratch.glob("tree/*")
    add_licences(tree)
    dist.mkdir(parents=True, exist_ok=True)
    for old in dist.glob("tensord-*.whl"):
        old.unlink()
    tool("wheel", "pack", "--dest-dir", dist, tree)


if __name__ == "__main__":
    if not shutil.which("dpkg-query"):
        sys.exit("make wheel needs Debian or Ubuntu, whose packages give it the licences of the libraries it bundles")
    with tempfile.TemporaryDirectory() as folder:
        build(Path(sys.argv[1]), Path(folder))
