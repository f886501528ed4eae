"""Clients that map a GPU's memory, on the emulator."""

import sys

import numpy as np
import pytest

from gpu.rig import COMPLAINT, run
from gpu.sharing import SCENARIOS, VALUES
from support import ROOT, fails, need_module, same
from support.wire import Wire, handle

NOT_SUPPORTED, OUT_OF_MEMORY = 801, 2
READ_X = """
import sys, tensord
from gpu.driver import Consumed, Framework
from gpu.sharing import VALUES
x = tensord.connect(sys.argv[1]).get("x")
try:
    ordinal = x.__dlpack_device__()[1]
    with Framework(ordinal):
        print("read", ordinal, (Consumed(x).read() == VALUES).all())
except tensord.Error as error:
    print(error.code, error.message)
"""
PRINT_FLAGS = """
import ctypes, sys, tensord
x = tensord.connect(sys.argv[1]).get("x")
pointer_of = ctypes.pythonapi.PyCapsule_GetPointer
pointer_of.argtypes, pointer_of.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.POINTER(ctypes.c_uint64)
for options in {}, {"copy": True}, {"dl_device": (1, 0)}:
    capsule = x.__dlpack__(max_version=(1, 0), **options)
    print(pointer_of(capsule, b"dltensor_versioned")[3])
"""


@pytest.fixture
def python(emulator, monkeypatch):
    """Runs Python as a client on the emulator, and returns what it printed."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")

    def run_client(*words, **settings):
        result = run([sys.executable, *words], emulator.env(**settings))
        assert result.returncode == 0 and COMPLAINT not in result.stderr, result.stdout + result.stderr
        return result.stdout

    return run_client


def test_every_scenario_holds(python):
    assert python("-m", "gpu.sharing").splitlines() == [f"{name}: passed" for name in SCENARIOS]


def test_a_client_finds_the_device_under_its_own_number(start_cuda, python, emulator):
    daemon = start_cuda(devices=3)
    daemon.connect().put(VALUES, name="x", device="gpu:2")
    assert python("-c", READ_X, daemon.address, first=1, devices=2) == "read 1 True\n"
    assert [event["device"] for event in emulator.events("import")] == [1]
    for n_devices in (0, 2):
        said = python("-c", READ_X, daemon.address, devices=n_devices)
        assert said.startswith("FAILED_PRECONDITION this process cannot use the daemon's gpu:2")


@pytest.mark.parametrize("settings", [{"sharing": 0}, {"fail": f"cuMemExportToShareableHandle:1:{NOT_SUPPORTED}"}])
def test_memory_that_cannot_be_shared_is_copied(start_cuda, python, emulator, settings):
    daemon = start_cuda(**settings)
    daemon.connect().put(VALUES, name="x")
    assert python("-c", READ_X, daemon.address) == "read 0 True\n"
    assert emulator.events("import") == []


@pytest.mark.parametrize("function", ["cuMemImportFromShareableHandle", "cuMemSetAccess"])
def test_memory_that_a_client_cannot_map_is_copied(start_cuda, python, function):
    daemon = start_cuda()
    daemon.connect().put(VALUES, name="x")
    assert python("-c", READ_X, daemon.address, fail=f"{function}:1:{NOT_SUPPORTED}") == "read 0 True\n"


@pytest.mark.parametrize(
    ("way", "error"), [("kernel", 700), ("queued_upload", 700), ("upload", 1), ("duplicate", 1), ("memset", 1)]
)
def test_the_emulator_says_why_it_refuses_a_write(start_cuda, emulator, monkeypatch, way, error):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=":")
    daemon = start_cuda()
    daemon.connect().put(VALUES, name="x")
    writer = run([sys.executable, "-m", "gpu.writer", daemon.address, "x", way], emulator.env())
    assert writer.stdout.endswith(f"gave CUDA error {error}\n") and "read-only memory" in writer.stderr


def test_a_capsule_says_whether_it_may_be_written(start_cuda, python):
    daemon = start_cuda()
    daemon.connect().put(VALUES, name="x")
    assert python("-c", PRINT_FLAGS, daemon.address).split() == ["1", "2", "2"]  # Read-only, and twice a copy.


@pytest.mark.parametrize(
    "function",
    ["cuCtxPushCurrent", "cuMemImportFromShareableHandle", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"],
)
def test_a_failure_in_the_client_names_the_call_and_leaks_nothing(start_cuda, python, function):
    daemon = start_cuda()
    client = daemon.connect()
    x = client.put(VALUES, name="x")
    nth = 2 if function == "cuCtxPushCurrent" else 1
    said = python("-c", READ_X, daemon.address, fail=f"{function}:{nth}:{OUT_OF_MEMORY}")
    assert said.startswith(f"RESOURCE_EXHAUSTED {function} gave CUDA_ERROR_OUT_OF_MEMORY")
    assert same(x, VALUES)


def test_exported_memory_goes_back_to_the_driver_and_not_to_another_tensor(start_cuda, emulator):
    wire = Wire(start_cuda().address)
    wire.call("Fill", 1, dims=[VALUES.size], value=np.int32(1)[...])
    reply = wire.call("MapGpu", 2, tensor=handle(1))
    assert (reply.n_descriptors, reply.offset, reply.outputs[0].device) == (1, 0, "gpu:0")
    wire.call("Fill", 3, dims=[VALUES.size], value=np.int32(2)[...], fields={"release": [1, 2]})
    events = [event["event"] for event in emulator.events("allocate", "free") if event["size"] == reply.number]
    assert events == ["allocate", "free", "allocate"]
    wire.close()


def test_the_verbs_refuse_what_cannot_be_shared(start_cuda):
    wire = Wire(start_cuda().address)
    for number, (device, size) in enumerate([("cpu", 4), ("gpu:0", 4), ("gpu:0", 0)], 1):
        wire.call("Put", number, value=np.ones(size, np.uint8), device=device)
    wire.refuses("INVALID_ARGUMENT", "got one on cpu", "IdentifyGpu", tensor=handle(1))
    wire.refuses("INVALID_ARGUMENT", "got one on cpu", "MapGpu", 11, tensor=handle(1))
    wire.refuses("UNIMPLEMENTED", "lies among others", "MapGpu", 12, tensor=handle(2))
    wire.refuses("UNIMPLEMENTED", "no memory to share", "MapGpu", 13, tensor=handle(3))
    assert wire.descriptors == [] and wire.read(2, "uint8") == [1] * 4
    wire.close()


def test_a_pytorch_without_cuda_is_told_the_way_to_the_host(start_cuda, monkeypatch):
    torch = need_module("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    x = start_cuda().connect().put(VALUES)
    with fails("FAILED_PRECONDITION", r'cannot use CUDA here; to\("cpu"\)'):
        x.torch()
    assert same(x.to("cpu").torch().numpy(), VALUES)
