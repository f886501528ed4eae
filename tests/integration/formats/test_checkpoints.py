"""Sharded checkpoints, through their index or their folder."""

import json
import os
import resource
import shutil

import numpy as np
import pytest
from safetensors.numpy import save

from support import MIB, counted
from support.files import random_array, same_items

SHARDS = {
    "model-00001-of-00003.safetensors": {"wte": random_array((300, 100), "f4"), "h.0": random_array(5, "f2")},
    "model-00002-of-00003.safetensors": {"h.1": random_array(50000, "i2", 1)},
    "model-00003-of-00003.safetensors": {"head é": random_array((2, 2), "f8")},
}
FIRST, SECOND, THIRD = SHARDS
WEIGHTS = {key: array for shard in SHARDS.values() for key, array in shard.items()}
WEIGHT_MAP = {key: name for name, shard in reversed(SHARDS.items()) for key in shard}
INDEX = "m/model.safetensors.index.json"


def write_index(files, weight_map, encoding="utf-8"):
    text = json.dumps({"metadata": {"total_size": 2**70}, "weight_map": weight_map}, indent=2, ensure_ascii=False)
    return files.write(INDEX, text.replace("\n", "\r\n").encode(encoding))


@pytest.fixture
def model(files):
    for name, arrays in SHARDS.items():
        files.write(f"m/{name}", save(arrays, {"format": "pt", "part": name, name: "here"}))
    files.write("m/config.json", b"{}")
    files.write("m/._model.safetensors", b"\0\5\x16\7")
    return write_index(files, WEIGHT_MAP).parent


def test_index_or_folder_gives_one_bundle(files, model):
    for path in INDEX, "m", "m/", model:
        bundle = files.client.load(path)
        assert same_items(bundle, WEIGHTS) and list(bundle) == list(WEIGHTS)
        assert bundle.metadata == {"format": "pt", "part": FIRST} | dict.fromkeys(SHARDS, "here")
    assert same_items(files.client.load(model / FIRST), SHARDS[FIRST])
    assert same_items(files.client.load(write_index(files, WEIGHT_MAP, "utf-8-sig")), WEIGHTS)
    files.refuses_path(write_index(files, WEIGHT_MAP, "utf-16"), "is not UTF-8")


def test_hub_cache_of_links(files, model):
    os.mkdir("blobs")
    for i, path in enumerate(list(model.iterdir())):
        path.rename(f"blobs/{i}")
        path.symlink_to(f"../blobs/{i}")
    assert same_items(files.client.load(INDEX), WEIGHTS) and same_items(files.client.load("m"), WEIGHTS)
    (model / SECOND).resolve().unlink()
    files.refuses_path("m", f"shard '{SECOND}': the file is missing", "NOT_FOUND")


def test_folder_without_an_index(files, model):
    os.remove(INDEX)
    assert same_items(files.client.load("m"), WEIGHTS)
    files.write(f"m/{THIRD}", save({"h.1": np.zeros(1)}))
    files.refuses_path("m", f"shard '{THIRD}': tensor 'h.1' is also in '{SECOND}'")
    for name in THIRD, FIRST:
        (model / name).unlink()
        files.refuses_path("m", f"shard '{name}': the file is missing", "NOT_FOUND")
    for folder, names in ("zero", ["0-of-2", "1-of-2"]), ("both", ["00-of-01", "01-of-01"]), ("ten", range(1, 11)):
        for name in names:
            files.write(f"{folder}/w-{name}{'-of-10' * (folder == 'ten')}.safetensors", save({str(name): np.zeros(1)}))
        assert list(files.client.load(folder)) == list(map(str, names))


def test_choice_among_the_files_of_a_folder(files, model):
    files.write("m/consolidated.safetensors", save({}))
    shutil.copy(INDEX, "m/model.safetensors.index.fp16.json")
    assert same_items(files.client.load("m"), WEIGHTS)
    os.rename(INDEX, "m/other.safetensors.index.json")
    files.refuses_path("m", "such as 'model.safetensors.index.fp16.json' and 'other.safetensors.index.json'")

    files.write("one/snapshots/model.safetensors", save({"deep": np.zeros(1)}))
    files.refuses_path("one", "the folders in it are not searched", "NOT_FOUND")
    files.write("one/pytorch_model.bin", b"PK\3\4")
    files.refuses_path("one", "no .safetensors file or index; PyTorch's own files are pickles", "NOT_FOUND")
    files.write("one/Adapter.SAFETENSORS", save({"adapter": np.zeros(1)}))
    assert list(files.client.load("one")) == ["adapter"]
    files.write("one/b.safetensors", save({}))
    files.refuses_path("one", "more than one checkpoint")
    files.write("one/model.safetensors", save({"model": np.zeros(1)}))
    assert list(files.client.load("one")) == ["model"]


def test_index_picks_among_copies_and_hides_nothing(files, model):
    stale = {"h.1": np.zeros(9, "f8"), "unlisted": np.arange(3, dtype="u1")}
    files.write(f"m/{THIRD}", save(SHARDS[THIRD] | stale))
    assert same_items(files.client.load("m"), WEIGHTS | {"unlisted": stale["unlisted"]})


def test_bad_shard_is_named_before_any_is_read(files, model):
    last = model / THIRD
    with counted(files.client) as growth:
        for content, cause in [
            (last.read_bytes()[:-1], "the file is truncated"),
            (b"version https://git-lfs.github.com/spec/v1\n", "expected a safetensors file, got a Git LFS pointer"),
            (b"PK\3\4" + bytes(99), "expected a safetensors file, got a zip archive, such as a .npz or a PyTorch"),
        ]:
            last.write_bytes(content)
            files.refuses_path(INDEX, f"shard '{THIRD}': {cause}")
        last.write_bytes(save({}))
        files.refuses_path(INDEX, f"tensor 'head é' in shard '{THIRD}', which does not have it")
        last.write_bytes(save({"head é": np.zeros(64 * MIB, "u1")}))
        files.refuses_path(INDEX, "no room for 64.2 MiB", "RESOURCE_EXHAUSTED")
        last.unlink()
        files.refuses_path(INDEX, f"shard '{THIRD}': the file is missing", "NOT_FOUND")
        os.mkfifo(last)
        files.refuses_path(INDEX, "expected a regular file")
    assert growth["buffers_allocated"] == 0


def test_bad_index_is_named_with_its_cause(files, model):
    for weight_map, cause in [
        ({"wte": f"../m/{FIRST}"}, "outside the index's folder"),
        ({"wte": str(model / FIRST)}, "outside the index's folder"),
        ({"wte": 1}, "expected the name of a shard"),
        ({}, "lists tensors"),
        ([FIRST], "lists tensors"),
    ]:
        write_index(files, weight_map)
        files.refuses_path(INDEX, cause)
    files.refuses_path("m/config.json", 'no "weight_map"')
    files.refuses(b'{\n"weight_map": {"a": "b",', "truncated at line 2")
    files.refuses(b' {"weight_map" 1}', "malformed at line 1, column 16")
    files.refuses(b"{,}", "malformed at line 1, column 2")
    files.refuses(b"{ }", 'an object with no "weight_map"')
    files.refuses(b'{"weight_map": {"a": "b", "a": "c"}}', "duplicate")


def test_more_shards_than_descriptors(files):
    for i in range(1, 101):
        files.write(f"m/w-{i:05}-of-00100.safetensors", save({str(i): np.array(i)}))
    done = files.tensorctl("put", "m", "m", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32)))
    assert done.returncode == 0, done.stderr
    assert [tensor.numpy() for tensor in files.client.get("m").values()] == list(range(1, 101))
