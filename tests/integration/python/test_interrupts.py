"""Calls that are cut short by Ctrl-C, by a timeout or by a cancelled task, and what they leave behind."""

import asyncio
import contextlib
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import tensord
from support import MIB, PATIENCE_S, fails, pattern, same, wait_until
from tensord import aio

LARGE = pattern(MIB)


@contextlib.contextmanager
def ctrl_c_soon():
    before = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    with ThreadPoolExecutor(1) as pool:
        # The call cannot end by itself, so it does not matter how far it has come.
        pool.submit(lambda: signal.sigtimedwait([], 0.1) or signal.raise_signal(signal.SIGVTALRM))
        try:
            with pytest.raises(KeyboardInterrupt):
                yield
        finally:
            signal.signal(signal.SIGVTALRM, before)


def in_a_pipeline(s):
    with s.client.pipeline():
        s.x + s.x


CALLS = {
    "numpy": lambda s: s.unread.numpy(),
    "dlpack": lambda s: s.unread.__dlpack__(),
    "pickle": lambda s: pickle.dumps(s.unread),
    "pickle a queue": lambda s: pickle.dumps(s.queue),
    "dumps": lambda s: tensord.dumps(s.x),
    "indices": lambda s: s.array.indices(),
    "list": lambda s: s.client.list(),
    "stats": lambda s: s.client.stats(),
    "devices": lambda s: s.client.devices(),
    "connect": lambda s: tensord.connect(s.client.address),
    "empty": lambda s: s.client.empty(MIB, "uint8"),
    "put": lambda s: s.client.put(LARGE, name="new"),
    "publish": lambda s: s.client.publish("new", s.x),
    "publish a dict": lambda s: s.client.publish("new", {"x": LARGE}),
    "queue put": lambda s: s.queue.put(2),
    "queue get": lambda s: s.queue.get(),
    "append": lambda s: s.array.append(2),
    "queue": lambda s: s.client.queue("new"),
    "tensor_array": lambda s: s.client.tensor_array("int64", name="new"),
    "delete": lambda s: s.client.delete("q"),
    "load": lambda s: s.client.load(s.folder / "x.npy", name="new"),
    "save": lambda s: s.client.save(s.unread, s.folder / "y.npy"),
    "move": lambda s: s.unread.move() + 1,
    "put a moved tensor": lambda s: s.client.put(s.unread.move(), name="new"),
    "pipeline": in_a_pipeline,
}


@pytest.mark.parametrize("name", CALLS)
def test_ctrl_c_ends_a_call_to_a_stopped_daemon_and_nothing_happens(daemon, client, tmp_path, name):
    x, queue, array = client.put(LARGE), client.queue("q"), client.tensor_array("int64")
    scene = SimpleNamespace(client=client, x=x, unread=x + 1, queue=queue, array=array, folder=tmp_path)
    queue.put(1)
    client.save(x, tmp_path / "x.npy")
    with daemon.paused(), ctrl_c_soon():
        CALLS[name](scene)
    assert (client.list(), array.size(), len(queue), queue.get().item()) == (["q"], 0, 1, 1)
    assert same(scene.unread, LARGE + 1) and [path.name for path in tmp_path.iterdir()] == ["x.npy"]


def test_an_interrupted_commit_can_be_made_again(daemon, client):
    draft = client.empty(LARGE.shape, LARGE.dtype)
    draft.array[...] = LARGE
    with daemon.paused(), ctrl_c_soon():
        draft.commit(name="x")
    assert client.list() == [] and same(draft.array, LARGE) and same(draft.commit(name="x"), LARGE)


def test_a_timeout_that_fires_on_a_stopped_daemon_has_written_nothing(daemon, client):
    """The puts are more than the socket holds, so the daemon reads some of them long before their retractions."""
    x, queue, array = client.put(1), client.queue(capacity=100), client.tensor_array("int64")
    writes = [lambda: queue.put(pattern(MIB // 64), timeout=0)] * 32
    writes += [lambda: client.publish("x", x, timeout=0), lambda: array.append(x, timeout=0)]
    with ThreadPoolExecutor(len(writes)) as pool, daemon.paused():
        errors = [call.exception() for call in [pool.submit(write) for write in writes]]
    assert {error.code for error in errors} == {"DEADLINE_EXCEEDED"}
    assert (len(queue), client.list(), array.size()) == (0, [], 0)


def test_a_timeout_in_a_pipeline_has_written_nothing_either(daemon, client):
    queue = client.queue()
    with daemon.paused(), fails("DEADLINE_EXCEEDED"), client.pipeline():
        for _ in range(3):
            queue.put(pattern(MIB // 32), timeout=0)
    assert len(queue) == 0


# ---- asyncio ----


def run_with_a_queue(daemon, main):
    """Runs `main(queue)`, and returns its result and the items that are then in the queue."""
    watcher = daemon.connect().queue("q", capacity=10)

    async def connect_and_run():
        async with aio.connect(daemon.address) as client:
            return await main(await client.get("q"), watcher)

    return asyncio.run(connect_and_run()), [watcher.get().item() for _ in range(len(watcher))]


def once_landed(watcher, act):
    """Acts after the current task's next put has landed, and before the task can hear of that."""

    def wait_and_act():
        watcher._connection.flush()
        wait_until(lambda: len(watcher) == 1)
        act()

    loop = asyncio.get_running_loop()
    loop.call_soon(loop.call_soon, wait_and_act)


@pytest.mark.parametrize("after", ["call", "wait"])
def test_a_cancelled_put_that_has_landed_returns_and_the_task_ends_at_its_next_step(daemon, after):
    steps = []

    async def produce(queue, watcher):
        once_landed(watcher, asyncio.current_task().cancel)
        steps.append(await queue.put(1))
        await (queue.put(2) if after == "call" else asyncio.Event().wait())

    async def main(queue, watcher):
        task = asyncio.create_task(produce(queue, watcher))
        await asyncio.wait([task])
        return task.cancelled()

    assert run_with_a_queue(daemon, main) == (True, [1]) and steps == [0]


def test_a_timeout_block_takes_its_cancellation_back_from_a_put_that_has_landed(daemon):
    async def main(queue, watcher):
        async with asyncio.timeout(None) as timeout:
            once_landed(watcher, timeout._on_timeout)
            await queue.put(1)
        await queue.put(2)
        await asyncio.sleep(0)
        return timeout.expired()

    assert run_with_a_queue(daemon, main) == (True, [1, 2])


def test_a_cancellation_from_outside_outlasts_the_timeout_block_that_it_coincides_with(daemon):
    async def produce(queue, watcher):
        task = asyncio.current_task()
        async with asyncio.timeout(None) as timeout:
            once_landed(watcher, lambda: (timeout._on_timeout(), task.cancel()))
            await queue.put(1)
        await queue.put(2)

    async def main(queue, watcher):
        task = asyncio.create_task(produce(queue, watcher))
        await asyncio.wait([task])
        return task.cancelled()

    assert run_with_a_queue(daemon, main) == (True, [1])


@pytest.mark.parametrize("n_tasks", [40, 400])
def test_of_many_puts_to_a_stopped_daemon_none_that_timed_out_lands(daemon, client, n_tasks):
    """Where the socket is too full for the retractions, the puts say that their outcome is unknown."""
    watcher = client.queue("q", capacity=n_tasks)

    async def put(queue, i):
        async with asyncio.timeout(0.01):
            await queue.put(pattern(2048, i))

    async def main():
        async with aio.connect(daemon.address) as own:
            queue = await own.get("q")
            with daemon.paused():
                errors = await asyncio.gather(*(put(queue, i) for i in range(n_tasks)), return_exceptions=True)
            return errors, await queue.size()

    errors, n_landed = asyncio.run(main())
    n_unknown = sum(isinstance(error, tensord.Error) and error.outcome_unknown for error in errors)
    assert n_unknown + sum(isinstance(error, TimeoutError) for error in errors) == n_tasks
    assert len(watcher) == n_landed <= n_unknown == (0 if n_tasks == 40 else n_tasks)


def test_closing_does_not_deny_a_put_that_may_have_landed(daemon):
    async def main():
        client = await aio.connect(daemon.address)
        queue = await client.queue()
        with daemon.paused():
            put = asyncio.create_task(queue.put(1))
            await asyncio.wait([put], timeout=0.01)
            await client.close()
            with fails("UNAVAILABLE") as caught:
                await put
        assert caught.value.outcome_unknown

    asyncio.run(main())


def test_a_put_that_times_out_on_a_stopped_daemon_can_be_made_again(daemon):
    async def main(queue, _):
        with daemon.paused(), pytest.raises(TimeoutError):
            async with asyncio.timeout(0.01):
                await queue.put(1)
        await queue.put(1)

    assert run_with_a_queue(daemon, main) == (None, [1])


@pytest.mark.parametrize("make", [lambda i: i, lambda i: {"i": i, "large": LARGE}], ids=["tensor", "bundle"])
def test_retrying_puts_under_short_timeouts_delivers_each_once(daemon, client, make):
    """A place comes free at every other try, so puts land just as their time runs out."""
    queue, n, permits = client.queue("q", capacity=2), 200, threading.Semaphore(0)

    def consume():
        numbers = []
        for item in queue:
            numbers.append((item["i"] if hasattr(item, "keys") else item).item())
            permits.acquire(timeout=PATIENCE_S)
        return numbers

    async def produce():
        async with aio.connect(daemon.address) as own:
            awaited, i, n_tries = await own.get("q"), 0, 0
            while i < n:
                n_tries += 1
                if n_tries % 2 == 0:
                    permits.release()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(n_tries % 7 * 3e-4 if n_tries % 8 else None):
                        await awaited.put(make(i))
                    i += 1
            await awaited.close()
        permits.release(n)
        return n_tries

    with ThreadPoolExecutor(1) as pool:
        got = pool.submit(consume)
        assert asyncio.run(produce()) > n and got.result() == list(range(n))


def test_cancelling_a_read_of_a_stopped_daemon_frees_its_thread(daemon):
    async def main():
        client = await aio.connect(daemon.address)
        unread = await (await client.put(LARGE) + 1)
        with daemon.paused():
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(unread.numpy(), 0.01)
            await asyncio.get_running_loop().shutdown_default_executor()

    asyncio.run(main())


def test_a_thread_that_waits_while_its_process_exits_leaves_the_interpreter_alone(daemon):
    program = f"""if True:
        import ctypes, threading, tensord
        client, libc = tensord.connect({daemon.address!r}), ctypes.CDLL(None)
        threading.Thread(target=client.queue().get, daemon=True).start()
        while client.stats()["waiters"] == 0:
            pass
        libc["__cxa_atexit"](libc.usleep, ctypes.c_void_p(200_000), None)  # It runs once Python has been finalised.
    """
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE_S)
