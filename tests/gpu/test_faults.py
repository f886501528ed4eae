"""A driver that is slow, full or broken, and clients that die."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensord
from gpu.rig import counters, pocl_env
from support import MIB, fails, forked, wait_for_stats, wait_until

ONES = np.ones((64, 64), np.float32)
OUT_OF_MEMORY, NOT_READY, ILLEGAL_ADDRESS, NOT_PERMITTED = 2, 600, 700, 800
LOST = "gpu:0 has failed and its tensors are lost.*CUDA_ERROR_ILLEGAL_ADDRESS"


def double(client):
    x = client.put(ONES)
    return client.raw_ops.AddN(inputs=[x, x]).numpy()


def test_the_loop_never_waits_on_the_driver(start_cuda, emulator):
    daemon = start_cuda()
    client, other = daemon.connect(), daemon.connect()
    with ThreadPoolExecutor() as pool, emulator.held("add") as stopped:
        result = pool.submit(double, client)
        stopped()
        x = other.put(ONES, device="cpu")
        assert (other.raw_ops.AddN(inputs=[x, x]).numpy() == 2).all()
        assert not result.done()
    assert (result.result() == 2).all()
    assert daemon.pid not in {event["thread"] for event in emulator.events()}


def test_a_long_transfer_delays_no_kernel(start_cuda, emulator):
    daemon = start_cuda()
    client, other = daemon.connect(), daemon.connect()
    large, x = client.put(np.ones(9 * MIB, np.uint8)), other.put(ONES)
    with ThreadPoolExecutor() as pool, emulator.held("download") as stopped:
        result = pool.submit(large.numpy)
        stopped()
        doubled = other.raw_ops.AddN(inputs=[x, x])
        assert not result.done()
    assert result.result().all() and (doubled.numpy() == 2).all()


def work_until_killed(pipe, address):
    client = tensord.connect(address)
    x = client.put(np.ones(3 * MIB, np.uint8))
    with client.pipeline():
        tiled = client.raw_ops.Tile(input=x, multiples=[2])
        client.raw_ops.AddN(inputs=[tiled, tiled]).numpy()
    pipe.recv()


@pytest.mark.parametrize("command", ["upload", "copy", "add", "download"])
def test_a_client_killed_with_work_in_flight_leaks_nothing(start_cuda, emulator, command):
    daemon = start_cuda(switches=["exact"])  # The emulator then faults if a buffer is freed before its work has run.
    watcher = daemon.connect()
    with emulator.held(command) as stopped, forked(work_until_killed, daemon.address) as child:
        stopped()
        child.kill()
        assert counters(watcher, "gpu:0")["bytes_in_use"] >= 3 * MIB
    wait_for_stats(watcher, connections=1, handles=0, bytes_in_use=0)
    wait_until(lambda: counters(watcher, "gpu:0")["bytes_in_use"] == 0)

    def n_held(size):
        allocated, freed = ([e for e in emulator.events(kind) if e["size"] == size] for kind in ("allocate", "free"))
        return len(allocated) - len(freed)

    wait_until(lambda: n_held(3 * MIB) == n_held(6 * MIB) == 0)


def keep_busy(pipe, address):
    client = tensord.connect(address)
    x = client.put(np.ones(8 * MIB, np.uint8))
    while True:
        with client.pipeline():
            for _ in range(20):
                x = client.raw_ops.AddN(inputs=[x, x])


def test_a_busy_opencl_client_that_is_killed_leaks_nothing(start_daemon):
    daemon = start_daemon("--device", "opencl:0", env=pocl_env())
    watcher = daemon.connect()
    with forked(keep_busy, daemon.address) as child:
        wait_until(lambda: counters(watcher, "opencl:0")["jobs_run"] > 2)
        child.kill()
    wait_for_stats(watcher, connections=1, handles=0)
    wait_until(lambda: counters(watcher, "opencl:0")["bytes_in_use"] == 0)


def test_shutdown_waits_for_work_in_flight(start_cuda, emulator):
    daemon = start_cuda()
    with emulator.held("copy") as stopped, forked(work_until_killed, daemon.address) as child:
        stopped()
        child.kill()
        daemon.process.terminate()
    assert daemon.process.wait() == 0


def test_a_full_device_is_resource_exhausted_and_recovers(start_cuda):
    client = start_cuda("--gpu-memory", "1G", memory=24 * MIB).connect()  # Scratch takes 8 MiB of it.
    x = client.put(np.ones(2 * MIB, np.uint8))
    full = r"no room for 16 MiB on gpu:0: .*CUDA_ERROR_OUT_OF_MEMORY.* 2 MiB of the 1 GiB budget \(--gpu-memory\)"
    with fails("RESOURCE_EXHAUSTED", f"{full}.*largest holders: process"):
        client.raw_ops.Tile(input=x.move(), multiples=[8])
    assert counters(client, "gpu:0")["bytes_in_use"] == 2 * MIB
    for multiple in (7, 6):  # The second fits only if the pool gives up the first one's memory.
        client.raw_ops.Tile(input=x, multiples=[multiple]).release()
    assert x.numpy().all()


def test_plain_memory_serves_where_shareable_memory_is_refused(start_cuda, emulator):
    assert (double(start_cuda(fail=f"cuMemCreate:1:{NOT_PERMITTED}").connect()) == 2).all()
    assert {event["shareable"] for event in emulator.events("allocate")} == {0}


ALLOCATING = """cuDevicePrimaryCtxRetain cuModuleLoadData cuMemHostAlloc cuStreamCreate cuEventCreate cuMemCreate
    cuMemAddressReserve cuMemMap cuMemSetAccess cuModuleGetFunction cuMemcpyHtoDAsync cuLaunchKernel"""


@pytest.mark.parametrize("function", ALLOCATING.split())
def test_any_call_may_run_out_of_memory_once(start_cuda, function):
    for nth in itertools.count(1):
        client = start_cuda(fail=f"{function}:{nth}:{OUT_OF_MEMORY}").connect()
        try:
            double(client)
        except tensord.Error as error:
            assert error.code == "RESOURCE_EXHAUSTED" and function in error.message
        else:
            break
        assert (double(client) == 2).all()
    assert nth > 1


@pytest.mark.parametrize("call", ["cuMemHostAlloc:1", "cuMemCreate:2", "cuMemSetAccess:2", "cuModuleGetFunction:1"])
def test_a_refusal_by_another_name_spares_the_device(start_cuda, call):
    client = start_cuda(fail=f"{call}:{NOT_READY}").connect()
    with fails("RESOURCE_EXHAUSTED", f"{call[:-2]} gave CUDA error {NOT_READY}"):
        double(client)
    assert (double(client) == 2).all()


@pytest.mark.parametrize(
    "function", ["cuLaunchKernel", "cuMemcpyDtoHAsync", "cuEventRecord", "cuEventQuery", "cuMemMap"]
)
def test_a_fatal_error_ends_the_device_and_spares_the_host(start_cuda, function):
    daemon = start_cuda(fail=f"{function}:1:{ILLEGAL_ADDRESS}")
    client = daemon.connect()
    client.put(ONES, name="kept", device="cpu")
    for _ in range(2):
        with fails("INTERNAL", LOST):
            double(client)
    assert daemon.stderr.count("has failed") == 1
    (listed,) = [device for device in client.devices() if device["name"] == "gpu:0"]
    assert not listed["available"] and "CUDA_ERROR_ILLEGAL_ADDRESS" in listed["description"]
    assert (client.get("kept").numpy() == 1).all()
    client.close()
    watcher = daemon.connect()
    wait_until(lambda: counters(watcher, "gpu:0")["bytes_in_use"] == 0)


def test_a_fatal_error_fails_everything_that_is_pending(start_cuda, emulator):
    daemon = start_cuda(fail=f"cuLaunchKernel:2:{ILLEGAL_ADDRESS}")
    clients = [daemon.connect() for _ in range(4)]
    inputs = [client.put(ONES) for client in clients]
    watcher = daemon.connect()
    with ThreadPoolExecutor(len(clients)) as pool, emulator.held("add"):
        results = [pool.submit(c.raw_ops.AddN, inputs=[x, x]) for c, x in zip(clients, inputs, strict=True)]
        wait_until(lambda: counters(watcher, "gpu:0")["jobs_run"] == len(clients))
    errors = [result.exception() for result in results if result.exception()]
    assert [error.code for error in errors] == ["INTERNAL"] * 3


def test_a_sum_in_place_that_never_began_loses_nothing(start_cuda):
    client = start_cuda(fail=f"cuLaunchKernel:1:{OUT_OF_MEMORY}").connect()
    x, y = client.put(ONES), client.put(ONES)
    with fails("RESOURCE_EXHAUSTED", "cuLaunchKernel"):
        client.raw_ops.AddN(inputs=[x.move(), y])
    assert (client.raw_ops.AddN(inputs=[x.move(), y]).numpy() == 2).all()
