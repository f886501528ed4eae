"""What a user's type checker sees."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

from support import SANITIZED
from tensord import _core

PROGRAM = """
from typing import Any, assert_type
import numpy as np
import tensord, tensord.aio

with tensord.connect() as client:
    x = assert_type(client.put(np.ones(3)), tensord.Tensor)
    assert_type(client.bundle({"x": x.move(), "y": [1]})["x"].shape, tuple[int, ...])
    assert_type((2 * x.move() - x)[0, ::2].T.sum(0), tensord.Tensor)
    assert_type(client.empty((2, 3), "int8").commit(), tensord.Tensor)
    assert_type(client.tensor_array(np.float32).indices(), range)
    assert_type((x + x).numpy(), np.ndarray[Any, np.dtype[Any]])
    np.from_dlpack(x), np.asarray(x), client.get("x").anything
    client.put(object())  # type: ignore[arg-type]
    client.queue().get(timeout="soon")  # type: ignore[arg-type]

async def main() -> None:
    async with tensord.aio.connect() as client:
        x = assert_type(await client.put([1]), tensord.aio.Tensor)
        assert_type(await (await (x.move() + 1)).mean(), tensord.aio.Tensor)
        assert_type(await client.publish("x", x, ttl=1), int)
        assert_type(await (await client.tensor_array("int8")).read(0), tensord.aio.Tensor)
        assert_type(await (await x.to("cpu")).numpy(), np.ndarray[Any, np.dtype[Any]])
        assert_type(await (await client.tensor_array("int8")).grad("loss"), tensord.aio.TensorArray)
        await client.put([1], nmae="x")  # type: ignore[call-arg]
"""


@pytest.mark.skipif(SANITIZED, reason="runs no C")
def test_mypy_knows_the_results_and_finds_the_mistakes(tmp_path):
    """With --strict, an ignore comment that is not needed is an error."""
    run = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


def test_the_stub_lists_what_the_extension_has():
    def declared(node):
        names = {item.target.id for item in node.body if isinstance(item, ast.AnnAssign)}
        return names | {item.name for item in node.body if isinstance(item, (ast.FunctionDef, ast.ClassDef))}

    def without(prefix, names):
        return {name for name in names if not name.startswith(prefix)}

    stub = ast.parse(Path(_core.__file__).with_name("_core.pyi").read_text())
    assert without("_", declared(stub)) == without("_", vars(_core))
    for node in stub.body:
        if isinstance(node, ast.ClassDef):
            assert without("__", declared(node)) == without("__", vars(getattr(_core, node.name))), node.name
