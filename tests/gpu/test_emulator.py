"""The emulator catches the bugs that it is there to catch. Each test drives it from a process of its own."""

import ctypes
import os
import struct

import numpy as np
import pytest

from support import BUILD, SANITIZED, forked

INVALID_VALUE, INVALID_CONTEXT, ILLEGAL_ADDRESS, MISALIGNED_ADDRESS, LAUNCH_FAILED = 1, 201, 700, 716, 719
NO_BARRIER, DIVERGENT_BARRIER, SHARED_OVERRUN = 1, 2, 3
N_THREADS = 256
WORDS = np.arange(1, N_THREADS + 1, dtype=np.uint32)


class Driver:
    """A context with one stream. Attributes are the driver's functions, and take integers as 64 bits."""

    def __init__(self):
        self._library = ctypes.CDLL(str(BUILD / "cuda-emulator" / "libcuda.so.1"))
        assert self.cuInit(0) == 0
        assert self.cuCtxSetCurrent(self.make("cuDevicePrimaryCtxRetain", 0)) == 0
        self.module, self.stream = self.make("cuModuleLoadData", b""), self.make("cuStreamCreate", 1)
        self.pinned = self.make("cuMemHostAlloc", WORDS.nbytes, 0)
        self.host = np.frombuffer((ctypes.c_char * WORDS.nbytes).from_address(self.pinned), np.uint32)

    def __getattr__(self, name):
        function = getattr(self._library, name)
        return lambda *values: function(*(ctypes.c_uint64(v) if isinstance(v, int) else v for v in values))

    def make(self, function, *arguments):
        made = ctypes.c_uint64()
        assert getattr(self, function)(ctypes.byref(made), *arguments) == 0
        return made.value

    def allocate(self, size=WORDS.nbytes):
        return self.make("cuMemAlloc_v2", size)

    def launch(self, kernel, dst, src, bug=0):
        function = self.make("cuModuleGetFunction", self.module, kernel.encode())
        parameters = (ctypes.c_char_p * 1)(struct.pack("QQQ", dst, src, bug))
        assert self.cuLaunchKernel(function, 1, 1, 1, N_THREADS, 1, 1, 0, self.stream, parameters, None) == 0

    def wait(self):
        event = self.make("cuEventCreate", 1)
        return self.cuEventRecord(event, self.stream) or self.cuEventSynchronize(event)

    def enqueue_shift(self, bug=0):
        dst, src = self.allocate(), self.allocate()
        self.host[:] = WORDS
        assert self.cuMemcpyHtoDAsync_v2(src, self.pinned, WORDS.nbytes, self.stream) == 0
        self.launch("planted_shift", dst, src, bug)
        assert self.cuMemcpyDtoHAsync_v2(self.pinned, dst, WORDS.nbytes, self.stream) == 0

    def has_shifted(self):
        return bool((self.host == WORDS - 1).all())


@pytest.fixture
def drive(emulator):
    """Returns what a function of a Driver returns, or None if its process dies."""

    def child(pipe, function, env):
        os.environ.update(env)
        pipe.send(function(Driver()))

    def run(function, **settings):
        with forked(child, function, emulator.env(**settings)) as process:
            try:
                return process.receive()
            except EOFError:
                process.kill()
                return None

    return run


def shift(bug):
    def run(driver):
        driver.enqueue_shift(bug)
        return driver.wait(), driver.has_shifted()

    return run


def copy(dst_bytes=16 * N_THREADS, skew=0, bug=0):
    def run(driver):
        driver.launch("planted_copy", driver.allocate(dst_bytes) + skew, driver.allocate(16 * N_THREADS), bug)
        return driver.wait()

    return run


def test_a_missing_barrier_shows_in_one_thread_order(drive):
    assert [drive(shift(0), order=order) for order in ("forward", "backward")] == [(0, True), (0, True)]
    assert [drive(shift(NO_BARRIER), order=order) for order in ("forward", "backward")] == [(0, True), (0, False)]


def test_a_divergent_barrier_fails_the_launch(drive, capfd):
    assert drive(shift(DIVERGENT_BARRIER)) == (LAUNCH_FAILED, False)
    assert "meets the same barrier" in capfd.readouterr().err


def test_an_overrun_of_four_bytes_is_a_fault(drive, capfd):
    assert drive(copy()) == 0
    assert drive(copy(dst_bytes=16 * N_THREADS - 4)) == ILLEGAL_ADDRESS
    assert "planted_copy: thread 255 of block 0 stores 16 bytes outside device memory" in capfd.readouterr().err


def test_a_misaligned_vector_is_a_fault(drive):
    assert drive(copy(dst_bytes=32 * N_THREADS, skew=8)) == MISALIGNED_ADDRESS


@pytest.mark.skipif(not SANITIZED, reason="ASan guards shared memory")
def test_an_overrun_of_shared_memory_is_reported(drive, capfd):
    assert drive(shift(SHARED_OVERRUN)) is None
    assert "heap-buffer-overflow" in capfd.readouterr().err


def test_a_missing_synchronisation_gives_stale_results(drive):
    def read_too_early(driver):
        driver.enqueue_shift()
        return driver.has_shifted(), driver.wait(), driver.has_shifted()

    def reuse_too_early(driver):
        driver.enqueue_shift()
        driver.host[:] = 0
        return driver.wait(), driver.has_shifted()

    assert drive(read_too_early) == (False, 0, True)
    assert drive(reuse_too_early) == (0, False)


def test_freeing_with_work_queued_is_a_fault_that_sticks(drive):
    def run(driver):
        memory = driver.allocate(16 * N_THREADS)
        driver.launch("planted_copy", memory, memory)
        return driver.cuMemFree_v2(memory), driver.wait(), driver.cuMemFreeHost(driver.pinned)

    assert drive(run) == (0, ILLEGAL_ADDRESS, ILLEGAL_ADDRESS)


def test_host_and_device_memory_do_not_mix(drive):
    def give_host_pointer(driver):
        driver.launch("planted_shift", driver.allocate(), driver.pinned)
        return driver.wait()

    def copy_unpinned(driver):
        return driver.cuMemcpyHtoDAsync_v2(driver.allocate(), WORDS.ctypes.data, WORDS.nbytes, driver.stream)

    def is_readable(driver):
        _, pipe = os.pipe()
        return ctypes.CDLL(None).write(pipe, ctypes.c_void_p(driver.allocate()), 1) == 1

    assert (drive(give_host_pointer), drive(copy_unpinned), drive(is_readable)) == (
        ILLEGAL_ADDRESS,
        INVALID_VALUE,
        False,
    )


def test_a_thread_needs_a_context(drive):
    assert (
        drive(lambda driver: driver.cuCtxSetCurrent(None) or driver.cuStreamDestroy_v2(driver.stream))
        == INVALID_CONTEXT
    )


def test_a_leak_is_reported(drive, capfd):
    assert drive(lambda driver: driver.allocate() and driver.cuDevicePrimaryCtxRelease_v2(0)) == 0
    assert "a leak: device 0 still has its device memory" in capfd.readouterr().err


def test_the_trace_tells_scattered_accesses_from_adjacent_ones(drive, emulator):
    assert (drive(copy()), drive(copy(bug=1))) == (0, 0)
    assert [(launch["loads_adjacent"], launch["stores_adjacent"]) for launch in emulator.events("launch")] == [
        (1, 1),
        (0, 0),
    ]
