"""This side of the library in shim/, which makes a chosen call fail."""

import contextlib
import ctypes
import dataclasses
import mmap
import os
import subprocess

import pytest

from support import BUILD, wait_until

SHIM = BUILD / "tests" / "faults" / "libfaults.so"
MEMORY, SYSTEM, SOCKET, DEVICE = 1, 2, 4, 8


@dataclasses.dataclass(frozen=True)
class Mode:
    """Which kinds of call count, and how many in a row fail."""

    name: str
    kinds: int
    n_failures: int = 1
    breaks_devices: bool = False

    def __str__(self):
        return self.name


ONCE = Mode("once", MEMORY | SYSTEM | SOCKET | DEVICE)
TWICE = Mode("twice", MEMORY | SYSTEM | DEVICE, 2)  # The second is whatever was to make up for the first.
LASTING = Mode("lasting", MEMORY | SYSTEM | DEVICE, 20)  # Longer than anything waits for memory.
BREAKING = Mode("breaking", DEVICE, breaks_devices=True)


def modes(*quick, long=(TWICE, LASTING)):
    """Marks a test to run in these modes, of which the long ones are only for `make test-long`."""
    return pytest.mark.parametrize("mode", [*quick, *(pytest.param(m, marks=pytest.mark.long) for m in long)], ids=str)


class Plan(ctypes.Structure):
    _fields_ = (
        *[(name, ctypes.c_int64) for name in ("first", "n_failures", "kinds", "breaks_devices", "n_calls")],
        ("call", ctypes.c_char * 40),
        ("file", ctypes.c_char * 256),
        ("offset", ctypes.c_uint64),
    )


@dataclasses.dataclass
class Fault:
    number: int
    mode: Mode
    call: str = ""  # Empty if there were fewer calls than that.
    place: tuple = ()

    @property
    def may_disconnect(self):
        return self.call.startswith(("send", "recv")) or self.mode is LASTING

    def __str__(self):
        if not self.call:
            return f"with no fault, after {self.number - 1} calls"
        file, offset = self.place
        where = subprocess.run(["addr2line", "-fips", "-e", file, hex(offset)], capture_output=True, text=True)
        return f"with {self.mode.n_failures} failing from call {self.number} on, a {self.call} in {where.stdout}"


class Injector:
    """Holds a plan in a file, for one process and those that it forks."""

    def __init__(self, path):
        path.write_bytes(bytes(ctypes.sizeof(Plan)))
        with open(path, "r+b") as file:
            self._plan = Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        self._path = path
        self.tried = []

    def env(self):
        """Puts a daemon under the plan."""
        return {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {SHIM}", "TENSORD_FAULTS": self._path}

    @contextlib.contextmanager
    def attached(self):
        """Puts the package in this process under the plan, with the libraries that it reads files with."""
        import tensord

        shim = ctypes.CDLL(str(SHIM))
        shim.faults_attach.restype = shim.faults_detach.restype = ctypes.c_bool
        self._live_blocks = ctypes.c_int64.in_dll(shim, "faults_live_blocks")
        files = [os.fsencode(tensord._core.__file__), b"libz.so.1", b"libjansson.so.4"]
        assert all(shim.faults_attach(file, ctypes.byref(self._plan)) for file in files)
        try:
            yield self
        finally:
            assert all(map(shim.faults_detach, files))

    def summary(self):
        return f"{len(self.tried)} faults, at {len({fault.place for fault in self.tried})} places in the code"

    def live_blocks(self):
        return self._live_blocks.value

    @contextlib.contextmanager
    def failing(self, fault):
        """A block after which the fault says which call it struck."""
        plan, mode = self._plan, fault.mode
        plan.n_calls, plan.call = 0, b""
        plan.first, plan.n_failures, plan.breaks_devices = fault.number, mode.n_failures, mode.breaks_devices
        plan.kinds = mode.kinds
        try:
            yield
        finally:
            plan.kinds = 0
            if plan.n_calls >= fault.number:
                wait_until(lambda: plan.call)
                fault.call, fault.place = plan.call.decode(), (os.fsdecode(plan.file), plan.offset)
                self.tried.append(fault)
