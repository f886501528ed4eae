"""What clients can count on when they map a GPU's memory: `python -m gpu.sharing [SCENARIO...]`.

A process can load only one driver, and its forked children cannot use that, so this is a program. test_sharing.py runs
it on the emulator, and `make gpu-check` on hardware.
"""

import gc
import os
import sys
from pathlib import Path

import numpy as np

import tensord
from gpu.rig import counters, run
from support import MIB, Daemon, counted, fails, forked, wait_for_stats, wait_until
from tensord import _core

VALUES = np.arange(MIB + 6, dtype=np.int32).reshape(2, -1)
SCENARIOS = {}


def scenario(*flags):
    def register(function):
        SCENARIOS[function.__name__] = function, flags
        return function

    return register


def consume(tensor, **options):
    from gpu.driver import Consumed

    return Consumed(tensor, **options)


def equal(got, want):
    assert np.array_equal(got, want)


def moved_bytes(client):
    now = counters(client, "gpu:0")
    return now["bytes_uploaded"] + now["bytes_downloaded"]


def add_to_itself(client, x):
    """Overwrites the buffer if it can. Returns the sum, and whether it did."""
    other = client.put(x.numpy())
    with counted(client) as growth:
        total = client.raw_ops.AddN(inputs=[x.move(), other])
    return total, growth["buffers_forwarded"] == 1


def churn(client):
    """Takes and fills whatever memory of that size the daemon would reuse."""
    assert all(not t.numpy().any() for t in [client.put(np.zeros_like(VALUES)) for _ in range(4)])


@scenario()
def a_view_is_the_daemons_own_memory(daemon):
    producer, client = daemon.connect(), daemon.connect()
    producer.put(VALUES, name="x")
    producer.close()
    x, before = client.get("x"), moved_bytes(client)
    assert x.__dlpack_device__() == (2, 0)
    whole, row = consume(x), consume(client.raw_ops.Unpack(value=x, num=2)[1])
    equal(whole.read(), VALUES)
    equal(row.read(), VALUES[1])
    assert moved_bytes(client) == before
    whole.unprotect(6 * MIB)
    whole.write(-VALUES)
    equal(row.read(), -VALUES[1])
    equal(x.numpy(), -VALUES)


@scenario()
def a_write_to_a_view_fails_only_the_writer(daemon):
    client = daemon.connect()
    x = client.put(VALUES, name="x")
    view = consume(x)
    is_emulated = "emulated" in os.environ.get("TENSORD_GPU_DEBUG", "")
    for way in ["upload", "queued_upload", "duplicate", "memset", *["kernel"] * is_emulated]:
        writer = run([sys.executable, "-m", "gpu.writer", daemon.address, "x", way], {})
        assert writer.returncode == 0 and writer.stdout.startswith("refused"), (way, writer.stdout, writer.stderr)
        equal(view.read(), VALUES)
        equal(x.numpy(), VALUES)
    equal((x + x).numpy(), 2 * VALUES)
    del view
    x.release()
    client.delete("x")
    wait_until(lambda: counters(client, "gpu:0")["bytes_in_use"] == 0)


@scenario()
def a_view_can_be_put(daemon):
    class Borrowed:
        """Another library's tensor over a view."""

        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    client = daemon.connect()
    x = client.put(VALUES)
    before = moved_bytes(client)
    again = client.put(Borrowed(x))
    assert moved_bytes(client) - before <= 4
    equal(again.numpy(), VALUES)


@scenario()
def a_copy_may_be_written(daemon):
    client = daemon.connect()
    x = client.put(VALUES)
    before = moved_bytes(client)
    own = consume(x, copy=True)
    equal(own.read(), VALUES)
    own.write(-VALUES)
    assert moved_bytes(client) == before
    equal(x.numpy(), VALUES)
    assert add_to_itself(client, x)[1]


@scenario()
def small_tensors_are_copied(daemon):
    client = daemon.connect()
    for values in (VALUES[0, : MIB // 4], VALUES[0, :1].reshape(())):
        x = client.put(values)
        view = consume(x)
        equal(view.read(), values)
        view.write(np.full_like(values, -1))
        equal(x.numpy(), values)
    assert consume(client.put(VALUES[:0])).shape == (0, VALUES.shape[1])


@scenario("--read-only-users", os.getuid())
def a_read_only_user_gets_a_copy(daemon):
    x = daemon.connect().put(VALUES)
    view = consume(x)
    equal(view.read(), VALUES)
    view.write(-VALUES)
    equal(x.numpy(), VALUES)


@scenario()
def a_view_holds_off_forwarding_until_it_goes(daemon):
    client = daemon.connect()
    x = client.put(VALUES)
    view = consume(x)
    x, is_forwarded = add_to_itself(client, x)
    assert not is_forwarded
    equal(view.read(), VALUES)
    view = consume(x)
    del view
    x, is_forwarded = add_to_itself(client, x)
    assert is_forwarded
    equal(x.numpy(), 4 * VALUES)


@scenario()
def a_view_outlives_its_handle_and_its_name(daemon):
    client = daemon.connect()
    view = consume(client.put(VALUES, name="x"))
    client.delete("x")
    churn(client)
    equal(view.read(), VALUES)
    assert counters(client, "gpu:0")["bytes_in_use"] == 6 * MIB
    del view
    assert counters(client, "gpu:0")["bytes_in_use"] == 0


@scenario()
def a_view_outlives_its_client(daemon):
    client, other = daemon.connect(), daemon.connect()
    x = other.put(VALUES, name="x")
    view = consume(client.get("x"))
    other.delete("x")
    client.close()
    wait_for_stats(other, connections=1)
    total, is_forwarded = add_to_itself(other, x)
    assert not is_forwarded
    total.release()
    churn(other)
    equal(view.read(), VALUES)
    wait_until(lambda: counters(other, "gpu:0")["bytes_in_use"] == 0)


@scenario()
def a_view_outlives_a_daemon_that_stops_or_is_killed(daemon):
    views = [consume(daemon.connect().put(VALUES))]
    daemon.kill()
    with Daemon("--device", "gpu:0") as successor:
        churn(successor.connect())
        views.append(consume(successor.connect().put(VALUES)))
    for view in views:
        equal(view.read(), VALUES)


@scenario()
def dropping_a_view_waits_for_queued_work(daemon):
    result = consume(daemon.connect().put(VALUES)).read_later()
    equal(result(), VALUES.ravel())


@scenario()
def views_keep_no_descriptors(daemon):
    x = daemon.connect().put(VALUES)

    def n_open():
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in (os.getpid(), daemon.pid)]

    views, before = [consume(x)], n_open()
    views += [consume(x) for _ in range(20)]
    wait_until(lambda: all(now <= then for now, then in zip(n_open(), before, strict=True)))


@scenario()
def a_forked_child_leaves_the_parents_view_alone(daemon):
    client = daemon.connect()
    x = client.put(VALUES)
    views = [consume(x)]

    def child(_):
        views.clear()
        with fails("FAILED_PRECONDITION", "forked after its parent used CUDA"):
            consume(x)
        equal(x.numpy(), VALUES)

    with forked(child):
        pass
    wait_for_stats(client, connections=1)
    assert not add_to_itself(client, x)[1]
    equal(views[0].read(), VALUES)


@scenario()
def put_copies_on_the_device(daemon):
    from gpu.driver import Produced

    client = daemon.connect()
    with Produced(VALUES) as source:
        x = client.put(source, name="x")
        assert moved_bytes(client) <= 4  # One element, from which the daemon makes zeros.
        on_host = client.put(source, device="cpu")
    with Produced(VALUES[:, :5].copy()) as source:
        small = client.put(source)
    assert (x.device, on_host.device, small.device) == ("gpu:0", "cpu", "gpu:0")
    equal(client.get("x").numpy(), VALUES)
    equal(on_host.numpy(), VALUES)
    equal(small.numpy(), VALUES[:, :5])
    client.delete("x")
    assert add_to_itself(client, x)[1]


@scenario("--gpu-memory", "4M")
def put_reports_a_full_device(daemon):
    from gpu.driver import Produced

    client = daemon.connect()
    with Produced(VALUES) as source, fails("RESOURCE_EXHAUSTED", "no room for 4.* MiB on gpu:0.*--gpu-memory"):
        client.put(source)
    wait_for_stats(client, handles=0)


@scenario()
def put_refuses_what_contradicts_itself(daemon):
    from gpu.driver import Produced

    client = daemon.connect()

    def put(ordinal, dtype, size_bytes):
        _core.cuda_put(client._connection, tensord.Tensor, ordinal, 0, _core.DTYPES[dtype], (2,), size_bytes, None)

    with fails("INVALID_ARGUMENT", "CUDA devices, got number 99"):
        put(99, "int32", 8)
    with fails("INVALID_ARGUMENT", "expected 8 bytes for shape"):
        put(0, "int32", 9)
    with fails("INVALID_ARGUMENT", "a fixed size"):
        put(0, "string", 8)
    with Produced(VALUES) as source, fails("INVALID_ARGUMENT", "too old to copy it to the host"):
        client.put(source, dtype="int64")


def check_that_cuda_is_loaded_late():
    with Daemon("--device", "gpu:0") as daemon:
        client = tensord.connect(daemon.address)
        equal(client.put(VALUES).numpy(), VALUES)
        equal(np.from_dlpack(client.put(VALUES), device="cpu"), VALUES)
    assert "libcuda" not in Path("/proc/self/maps").read_text() and "torch" not in sys.modules


def main(names):
    os.environ["OCL_ICD_VENDORS"] = "none"  # Listing the devices would otherwise load those drivers in every daemon.
    check_that_cuda_is_loaded_late()
    from gpu.driver import Framework

    with Framework():
        for name in names or SCENARIOS:
            function, flags = SCENARIOS[name]
            with Daemon("--device", "gpu:0", *flags) as daemon:
                function(daemon)
                gc.collect()
                daemon.stop()
                print(daemon.stderr, end="", file=sys.stderr)
            print(f"{name}: passed")


if __name__ == "__main__":
    main(sys.argv[1:])
