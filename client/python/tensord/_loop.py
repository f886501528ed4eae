"""A connection whose requests are awaited on an asyncio event loop."""

import asyncio
import functools
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Self

from . import _core, _writes
from ._arguments import element_dtype
from ._connection import Connection, ready_to_repeat
from ._deadlines import FOREVER, Deadline
from ._error import Error
from ._objects import Unresolved
from ._protocols import Arguments, Dynamic, Procedure, T, Ts

# Another thread may receive a reply, which the descriptor does not show. Deadlines are looked at this often too.
_TICK_S = 0.05


def _closed() -> Error:
    return Error("UNAVAILABLE", "the client is closed")


class _Poller:
    """Sends and receives for a connection for as long as a task awaits one of its requests."""

    def __init__(self, connection: Connection) -> None:
        self.loop = asyncio.get_running_loop()
        self.waiters: dict[int, tuple[_core.Request, asyncio.Future[None]]] = {}  # By the request's key.
        self._connection = connection
        self._fd = connection.fileno()
        self._soon: asyncio.Handle | None = None
        self._timer = self.loop.call_later(_TICK_S, self._tick)
        self.loop.add_reader(self._fd, self._serve)

    def serve_soon(self) -> None:
        """Waits for the loop's next pass, so that the requests of many tasks leave together."""
        self._soon = self._soon or self.loop.call_soon(self._serve)

    def stop(self) -> None:
        if self._fd < 0:
            return
        self._timer.cancel()
        self.loop.remove_reader(self._fd)
        self._fd = -1

    def _tick(self) -> None:
        self._timer = self.loop.call_later(_TICK_S, self._tick)
        self._serve()
        self._wake(self.waiters)

    def _serve(self) -> None:
        self._soon = None
        if self._fd < 0:  # The next poller takes the completions.
            return
        self._connection.flush()
        keys = self._connection.take_endings()
        self._wake(self.waiters if keys is None else filter(self.waiters.__contains__, keys))

    def _wake(self, keys: Iterable[int]) -> None:
        for request, future in map(self.waiters.__getitem__, keys):
            if not future.done() and request.has_ended():
                future.set_result(None)


class AwaitedConnection(Connection):
    """A Runner for `aio`. Waits take no thread; copies and libtensord's blocking calls go to the loop's executor."""

    _poller: _Poller | None = None
    _closing = False

    def prepare(self, label: str | None) -> Self:
        self._turns: weakref.WeakValueDictionary[int, asyncio.Lock] = weakref.WeakValueDictionary()
        return super().prepare(label)

    def turn_at(self, queue: object) -> asyncio.Lock:
        """A lock that lasts only while gets use it, and so is never left tied to an old event loop."""
        return self._turns.setdefault(id(queue), asyncio.Lock())

    def function(self, op: str) -> Callable[..., Procedure[Dynamic]]:
        return functools.partial(self.run, op)

    async def run(self, op: str, /, **arguments: object) -> Dynamic:
        n_tries = 0
        while True:
            started, n_tries = time.monotonic(), n_tries + 1
            try:
                result = (await self._stage_and_step(op, arguments)).accepted
                return result.resolve() if type(result) is Unresolved else result
            except Error as error:
                if not ready_to_repeat(error, arguments, started, n_tries):
                    raise

    async def run_for_first(self, op: str, /, **arguments: object) -> Dynamic:
        return (await self.run(op, **arguments))[0]

    async def run_for_number(self, op: str, /, **arguments: object) -> int:
        return (await self._stage_and_step(op, arguments)).number

    async def send(self, op: str, arguments: Arguments, result: object = None) -> Dynamic:
        return (await self._stage_and_step(op, arguments)).accepted or result

    def compute(self, function: Callable[[*Ts], object], *args: *Ts) -> Procedure[Dynamic]:
        return self.work(function, *args)

    def finish(self, procedure: Procedure[object]) -> Procedure[Dynamic]:
        return procedure

    async def step(self, op: str, arguments: Arguments, limit_ms: int = FOREVER) -> _core.Receipt:
        if self._closing:
            raise _closed()
        receipt = self.submit(self.signature(op), arguments, limit_ms)
        try:
            await self._await(receipt.request)
        except BaseException:
            receipt.request.cancel()
            del receipt  # The traceback would keep the request's outputs.
            raise
        return receipt

    async def work(self, function: Callable[[*Ts], T], *args: *Ts) -> T:
        try:
            return await asyncio.to_thread(function, *args)
        finally:
            if self._poller:
                self._poller.serve_soon()

    async def aclose(self) -> None:
        self._closing = True
        if self._poller:
            self._poller.stop()  # A closed descriptor's number may be reused.
            for _, future in self._poller.waiters.values():
                if not future.done():
                    future.set_exception(_closed())
        await asyncio.shield(asyncio.to_thread(self.close))

    async def _await(self, request: _core.Request) -> None:
        poller = self._poller
        if poller is None or poller.loop is not asyncio.get_running_loop():
            poller = self._poller = _Poller(self)
        key, future = request.key, poller.loop.create_future()
        waiter = poller.waiters[key] = request, future
        poller.serve_soon()
        try:
            await future
        finally:
            if poller.waiters.get(key) is waiter:  # An overdue request has given up its key already.
                del poller.waiters[key]
            if not poller.waiters:
                poller.stop()
                if self._poller is poller:
                    self._poller = None

    async def _stage_and_step(self, op: str, arguments: Arguments) -> _core.Receipt:
        timeout_ms = arguments.get("timeout_ms")
        deadline = Deadline(timeout_ms / 1000 if type(timeout_ms) is int and timeout_ms >= 0 else None)

        async def stage(value: object) -> object:
            return await _writes.stage(self, value, element_dtype(arguments.get("handle"), value), deadline)

        for name, kind, _, _ in self.table[op].parameters:
            value = arguments.get(name)
            if kind in ("tensor", "item") and value is not None:
                arguments[name] = await stage(value)
            elif kind == "tensors" and isinstance(value, (list, tuple)):
                arguments[name] = [await stage(item) for item in value]
        return await self.step(op, arguments)
