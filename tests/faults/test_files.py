"""Loading and saving each format, with each call in turn failing in the client or in Jansson or zlib."""

import numpy as np
import pytest

from faults.injector import ONCE, modes
from faults.scenarios import LARGE, SMALL, STRINGS, Scenario
from faults.sweep import sweep

pytestmark = [pytest.mark.parametrize("rig", ["client"], indirect=True), modes(ONCE)]

# Left to itself, Jansson would grow its buffer for a token within the first, and at the second's closing quote.
KEY, TEXT = "layers.0.attention.w", "v" * 30


def write_checkpoint(client, path):
    path.mkdir()
    client.save({"w": SMALL}, path / "1.safetensors")
    (path / "model.safetensors.index.json").write_text('{"weight_map": {"w": "1.safetensors"}}')


WRITERS = {
    "x.npy": lambda client, path: np.save(path, LARGE.T),
    "x.npz": lambda client, path: np.savez_compressed(path, a=SMALL, text=np.array(["a", "bc"])),
    "x.json": lambda client, path: path.write_text("[[1.5, 2], [3, 4]]"),
    "x.safetensors": lambda client, path: client.save(client.bundle({KEY: LARGE}, metadata={"k": TEXT}), path),
    "checkpoint": write_checkpoint,
}
VALUES = {"x.npy": LARGE, "x.npz": {"a": SMALL, "text": STRINGS}, "x.json": STRINGS, "x.safetensors": {"w": SMALL}}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_loaded_whole_or_not_at_all(rig, tmp_path, name, mode):
    WRITERS[name](rig.witness, tmp_path / name)

    def set_up(client, held):
        client.publish("loaded", SMALL)
        return lambda: client.load(tmp_path / name, name="loaded")

    sweep(rig, Scenario(set_up), mode)


@pytest.mark.parametrize("name", VALUES)
def test_a_file_is_replaced_whole_or_not_at_all(rig, tmp_path, name, mode):
    def set_up(client, held):
        value = VALUES[name]
        made = client.bundle(value, metadata={"k": "v"}) if isinstance(value, dict) else client.put(value)
        (held(tmp_path) / name).write_text("old")
        return lambda: client.save(made, tmp_path / name)

    sweep(rig, Scenario(set_up), mode)
