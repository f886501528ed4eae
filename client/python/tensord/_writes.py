"""The calls that bring values to the daemon, which may take several requests and wait for room.

They are coroutines so that `aio` can share them. A blocking connection runs them to their end at once.
"""

import contextlib
import functools
import numbers
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeGuard

from . import _core
from ._arguments import boolean, element_dtype, text
from ._deadlines import FOREVER, Deadline, milliseconds, room_within
from ._dtypes import dtype_name
from ._error import Error, invalid
from ._frameworks import dlpack, tables
from ._literals import Literal, fill, size_to_upload, to_literal
from ._protocols import Arguments, Dynamic, Procedure, Stepper, give_up, unmoved

_REFERENCES = (_core.Handle, _core.Moved)
_Make: TypeAlias = Callable[[], Awaitable[_core.Handle]]
_FRAME_BYTES = 256 << 10  # A request that has this much takes no more. The largest piece of metadata still fits.
_PIECE_BYTES = 512 << 10
_MOST_METADATA_BYTES = 16 << 20
_ENTRY_BYTES = 256  # The most that an entry takes on the wire, beyond its key and data.
_PAGE_BYTES = 4096
_MOST_TRIES = 5  # Making the value may be what crashes the daemon, so it is not tried for ever.


async def allocate(connection: Stepper, size_bytes: int, deadline: Deadline, **hints: object) -> _core.Handle:
    # The daemon needs a waiter's hints to keep sums and bundles from starving each other.
    if not (deadline.for_room and hints) and (granted := connection.take_grant(size_bytes)) is not None:
        return granted
    arguments = {"size_bytes": size_bytes, "timeout_ms": deadline.room_ms(), **hints}
    draft: _core.Handle = (await connection.step("Allocate", arguments, deadline.left_ms())).accepted
    return draft


async def stage(connection: Stepper, value: object, dtype: str | None, deadline: Deadline, **hints: object) -> object:
    """An argument that can be sent without blocking. One that waits for room needs a draft, however small it is."""
    if value is None or isinstance(value, _REFERENCES):
        return value
    literal = value if isinstance(value, Literal) else to_literal(value, dtype)
    size_bytes = size_to_upload(literal)
    if size_bytes <= (0 if deadline.for_room else connection.inline_limit):
        return literal
    return await connection.work(fill, await allocate(connection, size_bytes, deadline, **hints), literal)


# ---- Retrying after a restart, which loses what has no name yet. The caller still has the original ----


def _is_loss(error: BaseException) -> bool:
    return isinstance(error, Error) and error.code == "DATA_LOSS"


async def _retry(make: _Make) -> _core.Handle:
    for _ in range(_MOST_TRIES - 1):
        try:
            return await make()
        except Error as error:
            if not _is_loss(error):
                raise
    return await make()


async def _is_lost(made: _core.Handle) -> bool:
    try:
        made._describe()
    except Error:  # In a pipeline, this is the first news that the value was never made.
        return False
    try:
        _ = (await made._connection.step("Length", {"value": made})).number
    except Error as error:
        return _is_loss(error)
    return False


async def _make_and_use(
    make: _Make, use: Callable[[_core.Handle], Awaitable[int]], *, once: bool = False
) -> tuple[_core.Handle, int]:
    while True:
        made = await _retry(make)
        try:
            return made, await use(made)
        except BaseException as error:
            with contextlib.ExitStack() as stack:
                stack.callback(made.release)  # The traceback would keep the value.
                if once or not (_is_loss(error) and await _is_lost(made)):
                    raise


# ---- Tensors ----


async def _make_tensor(connection: Stepper, value: object, device: object, deadline: Deadline) -> _core.Handle:
    if not deadline.for_room and (upload := dlpack.cuda_upload(connection, value, device)):
        value = (await connection.work(upload)).move()
    arguments = {"value": await stage(connection, value, None, deadline), "device": device}
    tensor: _core.Handle = (await connection.step("Put", arguments | {"timeout_ms": deadline.room_ms()})).accepted
    return tensor


async def place(connection: Stepper, value: object, name: object, device: object, deadline: Deadline) -> _core.Handle:
    make = functools.partial(_make_tensor, connection, value, device, deadline)
    if name is None:
        return await _retry(make)

    async def use(tensor: object) -> int:
        return (await connection.step("Publish", {"name": name, "value": tensor}, deadline.left_ms())).accepted or 0

    return (await _make_and_use(make, use, once=isinstance(value, _core.Moved)))[0]


def put(
    connection: Stepper, value: object, name: object, dtype: object, device: object, timeout: float | None
) -> Procedure[_core.Handle]:
    deadline = room_within(timeout)
    if dtype is not None:
        if not isinstance(handle := unmoved(value), _core.Handle):
            value = to_literal(value, dtype_name(dtype))
        elif (actual := handle._describe()[1]) != dtype_name(dtype):
            raise invalid(f"put does not convert a tensor of {actual} in the daemon to {dtype_name(dtype)}")
    return place(connection, value, name, device, deadline)


# ---- TensorArrays ----


async def write(array: _core.Handle, index: object, value: object, rank: object, timeout: float | None) -> None:
    connection, deadline = array._connection, room_within(timeout)
    slot = index if isinstance(index, numbers.Integral) else None
    value = await stage(connection, value, element_dtype(array, value), deadline, handle=array, index=slot)
    arguments = {"handle": array, "index": index, "value": value, "rank": rank, "timeout_ms": deadline.room_ms()}
    _ = (await connection.step("TensorArrayWriteV3", arguments)).accepted


async def append(array: _core.Handle, value: object, timeout: float | None) -> int:
    connection: Stepper = array._connection
    deadline = room_within(timeout)
    value = await stage(connection, value, element_dtype(array, value), deadline)
    arguments = {"handle": array, "value": value, "timeout_ms": deadline.room_ms()}
    return (await connection.step("ArrayAppend", arguments)).number


# ---- Bundles ----


def _entry(key: object, value: object) -> _core.Handle | Literal:
    if isinstance(handle := unmoved(value), _core.Handle):
        return handle  # A bundle may take several requests, so a moved tensor is given up only after them all.
    try:
        return to_literal(value)
    except Error as error:
        raise invalid(f"key {key!r:.60}: {error.message}") from None


def _is_mapping(value: object) -> TypeGuard[Mapping[object, object]]:
    """Unlike `isinstance`, this finds out about the result of a `get` in a pipeline."""
    return isinstance(value, Mapping) or (isinstance(value, _core.Handle) and hasattr(value, "keys"))


def _pairs(name: str, mapping: object) -> list[tuple[bytes, object]]:
    if not _is_mapping(mapping):
        raise invalid(f"{name}: expected a dict, got {type(mapping).__name__}")
    return [(text(f"a key of {name}", key), value) for key, value in mapping.items()]


async def _allocate_all(connection: Stepper, sizes: list[int], deadline: Deadline) -> list[_core.Handle]:
    """A draft for each size. Only the first is waited for, along with the rest, so two writers never each hold half."""
    margin_bytes = 0  # For the daemon's rounding.
    while True:
        spare_bytes = sum(sizes[1:]) + margin_bytes if deadline.for_room else None
        drafts = [await allocate(connection, sizes[0], deadline, spare_bytes=spare_bytes)]
        try:
            for size_bytes in sizes[1:]:
                draft = connection.take_grant(size_bytes)
                if draft is None:
                    draft = (await connection.step("Allocate", {"size_bytes": size_bytes}, deadline.left_ms())).accepted
                drafts.append(draft)
                drafts[-1]._describe()  # Even in a pipeline, a refusal is needed now.
            return drafts
        except BaseException as error:
            for draft in drafts:
                draft.release()
            if not (deadline.for_room and isinstance(error, Error) and error.code == "RESOURCE_EXHAUSTED"):
                raise
            most_bytes = 2 * _PAGE_BYTES * len(sizes)
            if margin_bytes == most_bytes and deadline.left_ms() == 0:
                raise
            margin_bytes = min(2 * margin_bytes + _PAGE_BYTES, most_bytes)


def _fill_all(values: list[_core.Handle | Literal], drafts: dict[int, _core.Handle]) -> None:
    for i, draft in drafts.items():
        literal = values[i]
        assert isinstance(literal, Literal)
        values[i] = fill(draft, literal)


def _pieces(value: bytes) -> Iterator[bytes]:
    """At least one piece. Each fits in a frame, and ends where a character does."""
    start = 0
    while len(value) - start > _PIECE_BYTES:
        most = start + _PIECE_BYTES
        end = next((i for i in range(most, most - 4, -1) if value[i] & 0xC0 != 0x80), most)
        yield value[start:end]
        start = end
    yield value[start:]


def _frames(keys: list[bytes], values: Sequence[object], metadata: list[tuple[bytes, bytes]]) -> Iterator[Arguments]:
    """The arguments of MakeBundle, a frame at a time."""
    rows = [("keys", key, "values", value) for key, value in zip(keys, values, strict=True)]
    rows += [("metadata_keys", key, "metadata_values", value) for key, value in metadata]
    frame: dict[str, Dynamic] = {}
    size_bytes = 0
    for key_name, key, value_name, whole in rows:
        if size_bytes >= _FRAME_BYTES:
            yield frame | {"more": True}
            frame, size_bytes = {}, 0
        value, *rest = _pieces(whole) if isinstance(whole, bytes) else [whole]
        frame.setdefault(key_name, []).append(key)
        frame.setdefault(value_name, []).append(value)
        size_bytes += _ENTRY_BYTES + len(key)
        size_bytes += size_to_upload(value) if isinstance(value, Literal) else 0
        size_bytes += len(value) if isinstance(value, bytes) else 0
        # The later pieces go alone, so that a key given twice is still refused. The first has filled `size_bytes`.
        for piece in rest:
            yield frame | {"more": True}
            frame = {key_name: [key], value_name: [piece], "append_metadata": True}
    yield frame


async def _make_bundle(connection: Stepper, tensors: object, metadata: object, deadline: Deadline) -> _core.Handle:
    pairs = _pairs("tensors", tables.as_mapping(tensors))
    texts = [] if metadata is None else _pairs("metadata", metadata)
    encoded = [(key, text(f"metadata {key.decode(errors='replace')!r:.60}", value)) for key, value in texts]
    if (size_bytes := sum(len(key) + len(value) for key, value in encoded)) > _MOST_METADATA_BYTES:
        raise invalid(f"expected at most {_MOST_METADATA_BYTES} bytes of metadata, got {size_bytes}")
    values = [_entry(key.decode(errors="replace"), value) for key, value in pairs]
    inline_limit = 0 if deadline.for_room else connection.inline_limit
    sizes = {i: size_to_upload(value) for i, value in enumerate(values) if isinstance(value, Literal)}
    sizes = {i: size_bytes for i, size_bytes in sizes.items() if size_bytes > inline_limit}
    if sizes:
        drafts = await _allocate_all(connection, list(sizes.values()), deadline)
        await connection.work(_fill_all, values, dict(zip(sizes, drafts, strict=True)))
    made: _core.Handle | None = None
    try:
        for frame in _frames([key for key, _ in pairs], values, encoded):
            frame["base"] = None if made is None else made.move()
            made = (await connection.step("MakeBundle", frame, deadline.left_ms())).accepted
    except BaseException:
        values.clear()
        if made is not None:
            made.release()
        raise
    assert made is not None
    return made


def _give_up_moved(value: object) -> None:
    if isinstance(value, Mapping) and not isinstance(value, _core.Handle):
        give_up(*value.values())


async def bundle(connection: Stepper, tensors: object, metadata: object, timeout: float | None) -> _core.Handle:
    made = await _retry(functools.partial(_make_bundle, connection, tensors, metadata, room_within(timeout)))
    _give_up_moved(tensors)
    return made


# ---- Names and queues ----


async def _deliver(
    connection: Stepper, op: str, arguments: Arguments, value: object, metadata: object, deadline: Deadline
) -> int:
    """Runs Publish or QueuePut on any kind of value. Returns the new version, or how many items were dropped."""

    async def use(item: object) -> int:
        arguments["value"] = item
        if op == "QueuePut":
            arguments["timeout_ms"] = deadline.left_ms()
        receipt = await connection.step(op, arguments, deadline.left_ms())
        return receipt.number if op == "Publish" or arguments["drop_oldest"] else receipt.accepted or 0

    is_reference = isinstance(value, _REFERENCES)
    value = value if is_reference else tables.as_mapping(value)
    if (metadata is not None or not is_reference) and _is_mapping(value):
        make = functools.partial(_make_bundle, connection, value, metadata, deadline)
    elif metadata is not None:
        raise invalid(f"metadata: only a bundle has it, so expected a dict of tensors, got {type(value).__name__}")
    elif deadline.for_room and not is_reference:  # Only Put can wait for room on a GPU.
        make = functools.partial(_make_tensor, connection, value, None, deadline)
    else:
        return await use(await stage(connection, value, None, deadline))
    made, number = await _make_and_use(make, use)
    made.release()
    _give_up_moved(value)
    return number


def publish(
    connection: Stepper,
    name: object,
    value: object,
    metadata: object,
    if_version: object,
    ttl: float | None,
    timeout: float | None,
) -> Procedure[int]:
    ttl_ms = milliseconds(ttl, "ttl")
    if ttl_ms == 0:
        raise invalid("ttl: expected more than 0 seconds")
    arguments = {"name": name, "if_version": if_version, "ttl_ms": None if ttl_ms == FOREVER else ttl_ms}
    return _deliver(connection, "Publish", arguments, value, metadata, room_within(timeout))


def enqueue(
    queue: _core.Handle, value: object, metadata: object, timeout: float | None, drop_oldest: object, for_room: object
) -> Procedure[int]:
    deadline = Deadline(timeout, for_room=bool(boolean("wait_for_room", for_room)))
    arguments = {"queue": queue, "drop_oldest": boolean("drop_oldest", drop_oldest)}
    return _deliver(queue._connection, "QueuePut", arguments, value, metadata, deadline)
