"""Saving on mounts that lack rename, links or unnamed files."""

import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from support import same

NAMES = ["x.json", "x.npy", "x.npz", "x.safetensors"]
VALUE = np.arange(5000)
OBJECT_STORE = "tmpfile link chmod move-file move-folder"
WITHOUT_RENAME = ["move-file", "move-file link", "move-file tmpfile", OBJECT_STORE, f"{OBJECT_STORE} delete"]
WITH_RENAME = ["link", "tmpfile", "tmpfile move-folder", "tmpfile move-folder EPERM"]


@pytest.fixture
def save(build, daemon, client, sandbox, tmp_path):
    """`save(name, refused)` gives what tensorctl complains of."""
    client.put(VALUE, name="x")

    def run(name, refused, **options):
        command = [build / "tensorctl", "--socket", daemon.address, "get", "x", "-o", tmp_path / name]
        done = subprocess.run(command, env=os.environ | sandbox(refused), capture_output=True, text=True, **options)
        assert bool(done.returncode) == bool(done.stderr)
        return done.stderr

    return run


def holds_the_value(client, path):
    loaded = client.load(path)
    return same(loaded if path.suffix in (".json", ".npy") else next(iter(loaded.values())), VALUE)


@pytest.mark.parametrize("refused", [*WITHOUT_RENAME, *WITH_RENAME, f"{OBJECT_STORE} delete EPERM"])
def test_a_new_file_is_saved(save, client, tmp_path, refused):
    for name in NAMES:
        assert save(name, refused) == "" and holds_the_value(client, tmp_path / name)
    assert sorted(os.listdir(tmp_path)) == NAMES


@pytest.mark.parametrize("refused", WITHOUT_RENAME)
def test_a_file_that_cannot_be_replaced_whole_stays(save, tmp_path, refused):
    (tmp_path / "x.npy").write_text("old")
    assert "rename fails here" in save("x.npy", refused)
    assert (tmp_path / "x.npy").read_text() == "old" and len(os.listdir(tmp_path)) == 1 + ("delete" in refused)


@pytest.mark.parametrize("refused", WITH_RENAME)
def test_a_file_is_replaced_wherever_files_can_be_renamed(save, client, tmp_path, refused):
    (tmp_path / "x.npy").write_text("old")
    assert save("x.npy", refused) == "" and holds_the_value(client, tmp_path / "x.npy")
    assert os.listdir(tmp_path) == ["x.npy"]


def test_a_failed_save_leaves_nothing(save, client, tmp_path):
    for name in NAMES:
        said = save(name, OBJECT_STORE, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)))
        assert "RLIMIT_FSIZE" in said
    client.put(np.ones(3, "f2"), name="x")
    assert "float16" in save("x.json", f"{OBJECT_STORE} delete")
    assert os.listdir(tmp_path) == []


def test_python_saves_in_the_same_way(daemon, client, sandbox, tmp_path):
    program = "import sys, tensord; c = tensord.connect(sys.argv[1]); [c.save(c.get('x'), n) for n in sys.argv[2:]]"
    client.put(VALUE, name="x")
    command, env = [sys.executable, "-c", program, daemon.address, *NAMES, NAMES[0]], os.environ | sandbox(OBJECT_STORE)
    said = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True).stderr
    assert "FAILED_PRECONDITION" in said and "x.json: cannot replace the file" in said
    assert sorted(os.listdir(tmp_path)) == NAMES and all(holds_the_value(client, tmp_path / name) for name in NAMES)
