"""Other libraries' arrays in and out, through DLPack and the buffer protocol."""

import array
import ctypes
import mmap
import os
import subprocess
import sys
import weakref
from importlib.util import find_spec
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from support import MIB, ROOT, SANITIZED, fails, missing, pattern, same, wait_for_stats

VALUES = pattern(MIB).reshape(64, -1)
PYTHON_ALONE = pytest.mark.skipif(
    SANITIZED, reason="it tests Python code, over calls that other tests run under sanitizers"
)


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, value):
        self._value = value

    def __dlpack__(self, **options):
        return self._value.__dlpack__(**options)


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self._value.__dlpack__()


@pytest.mark.parametrize("kind", [Foreign, Legacy])
@pytest.mark.parametrize(
    "value",
    [VALUES, VALUES.T[::-3, 5:], np.array(1.5j), np.zeros((2, 0), np.uint16), np.array([True, False])],
    ids=["large", "strided", "scalar", "empty", "bool"],
)
def test_put_takes_any_dlpack_object(client, kind, value):
    assert same(client.put(kind(value)), value)


@pytest.mark.parametrize("kind", [Foreign, Legacy])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.float16])
def test_narrow_floats_go_out_and_in_through_dlpack(client, kind, dtype):
    value = VALUES.view(dtype)
    assert same(client.put(kind(client.put(value))), value)


def test_put_gives_a_dlpack_tensor_back_to_its_owner(client):
    value = VALUES.copy()
    alive = weakref.ref(value)
    x = client.put(Foreign(value), dtype="float64")
    del value
    assert alive() is None and same(x, VALUES.astype(np.float64))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: array.array("f", [1, 2]), np.float32([1, 2])),
        (lambda: bytearray(b"ab"), np.uint8([97, 98])),
        (lambda: memoryview(b"abc")[::-2], np.uint8([99, 97])),
        (lambda: memoryview(VALUES.T), VALUES.T),
        (lambda: (ctypes.c_int16.__ctype_be__ * 2 * 1)((1, 2)), np.int16([[1, 2]])),
        (lambda: mmap.mmap(-1, MIB), np.zeros(MIB, np.uint8)),
    ],
    ids=["array", "bytearray", "strided", "transposed", "big-endian ctypes", "mmap"],
)
def test_put_takes_any_buffer(client, make, expected):
    assert same(client.put(make()), expected)


def test_a_dlpack_object_that_fails_is_explained(client):
    class Broken:
        def __dlpack__(self, **_):
            return 5

    for value, words in [(Broken(), "DLPack capsule, got 5"), (Foreign(np.array(["a"])), "DLPack")]:
        with fails("INVALID_ARGUMENT", words):
            client.put(value)


@pytest.mark.parametrize("value", [VALUES, VALUES[:2, :3], np.array(1.5), np.zeros((0, 2), bool)], ids=np.shape)
def test_a_consumer_of_dlpack_gets_memory_of_its_own_that_outlives_the_tensor(client, value):
    x = client.put(value)
    assert x.__dlpack_device__() == (1, 0)
    theirs = np.from_dlpack(x)
    ctypes.memset(theirs.ctypes.data, 0xFF, theirs.nbytes)
    assert same(x, value)
    theirs = np.from_dlpack(x)
    x.__dlpack__(), x.__dlpack__(max_version=(1, 0))  # Capsules that nobody consumes.
    del x
    later = client.put(np.zeros_like(value))
    assert same(theirs, value)
    del theirs, later
    wait_for_stats(client, bytes_in_use=0, bytes_leased=0)


def test_what_dlpack_cannot_give_is_a_buffer_error(client):
    for value, options in [("text", {}), (1, {"dl_device": (2, 0)}), (1, {"stream": 1})]:
        with pytest.raises(BufferError):
            client.put(value).__dlpack__(**options)


def test_using_tensord_loads_neither_pytorch_nor_a_gpu_driver(daemon):
    script = """if True:
        import sys
        asked = []
        sys.addaudithook(lambda event, arguments: event in ("import", "ctypes.dlopen") and asked.append(arguments[0]))
        import numpy, tensord, tensord.aio
        client = tensord.connect(sys.argv[1])
        client.publish("model", {"w": numpy.zeros(100_000), "b": client.empty(3, "int8").commit()})
        numpy.from_dlpack(tensord.loads(tensord.dumps(client.get("model")))["w"])
        client.devices()
        print(*asked, *(line.rpartition("/")[2] for line in open("/proc/self/maps")))
    """
    loaded = subprocess.run([sys.executable, "-c", script, daemon.address], capture_output=True, text=True, check=True)
    names = loaded.stdout.split()
    assert "_core.abi3.so" in names and "numpy" in names
    assert [name for name in names if name.startswith(("torch", "ml_dtypes", "libcuda", "libOpenCL"))] == []


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("checks", "modules"),
    [
        ("check_torch.py", "torch"),
        pytest.param("check_tables.py", "pandas pyarrow polars", marks=PYTHON_ALONE),
        pytest.param("check_libraries.py", "jax joblib sklearn", marks=PYTHON_ALONE),
    ],
)
def test_with_other_libraries(checks, modules):
    """In a process of their own, since these libraries would slow down every later test that forks."""
    for module in modules.split():
        if not find_spec(module):
            missing(f"{module} (make setup-torch)")
    subprocess.run([sys.executable, "-m", "pytest", "-q", Path(__file__).with_name(checks)], check=True)


@PYTHON_ALONE
def test_with_the_oldest_numpy():
    """Runs the tests that depend on NumPy's version under the oldest that the package allows."""
    folder = Path(sys.prefix) / "oldest-numpy"
    if not folder.is_dir():
        missing("the oldest NumPy (make setup-torch)")
    environment = os.environ | {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{folder}"}
    asked = [sys.executable, "-c", "import numpy; print(numpy.__version__)"]
    version = subprocess.run(asked, env=environment, capture_output=True, text=True, check=True).stdout
    assert f'"numpy>={version.strip().removesuffix(".0")}"' in (ROOT / "pyproject.toml").read_text()
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("dtypes", "values", "pickles")]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "not 4_gib", *tests], env=environment, check=True)
