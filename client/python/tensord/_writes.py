"""The calls that bring values to the daemon. libtensord does their uploading, waiting and retrying.

They are coroutines so that `aio` can share them. A blocking connection runs them to their end at once.
"""

import numbers
from collections.abc import Mapping
from typing import TypeGuard

from . import _core
from ._arguments import boolean, text
from ._deadlines import FOREVER, NO_WAIT, milliseconds, room_within
from ._dtypes import dtype_name
from ._error import Error, invalid
from ._frameworks import dlpack, tables
from ._literals import for_sending, to_literal
from ._protocols import Arguments, Procedure, Stepper, give_up, is_reference, unmoved


def start_write(connection: Stepper, op: str, arguments: Arguments, room_ms: int) -> _core.Operation:
    """For an op that itself waits for room, on a GPU or for a sum."""
    return connection.start(op, room_ms, **arguments, timeout_ms=None if room_ms == NO_WAIT else room_ms)


# ---- Tensors ----


async def place(connection: Stepper, value: object, name: object, device: object, room_ms: int) -> _core.Handle:
    if room_ms == NO_WAIT and (upload := dlpack.cuda_upload(connection, value, device)):
        value = (await connection.work(upload)).move()
    # A moved tensor must stay if its name is refused, so then it is given up only afterwards.
    source = value if name is None else unmoved(value)
    operation = start_write(connection, "Put", {"value": source, "device": device}, room_ms)
    if name is not None:
        connection.follow(operation, "Publish", name=name)
    tensor: _core.Handle = await connection.step(operation)
    if source is not value:
        give_up(value, after=tensor)
    return tensor


def put(
    connection: Stepper, value: object, name: object, dtype: object, device: object, timeout: float | None
) -> Procedure[_core.Handle]:
    if dtype is not None:
        if not isinstance(handle := unmoved(value), _core.Handle):
            value = to_literal(value, dtype_name(dtype))
        elif (actual := handle._describe()[1]) != dtype_name(dtype):
            raise invalid(f"put does not convert a tensor of {actual} in the daemon to {dtype_name(dtype)}")
    return place(connection, value, name, device, room_within(timeout))


# ---- TensorArrays ----


async def write(array: _core.Handle, index: object, value: object, rank: object, timeout: float | None) -> None:
    connection: Stepper = array._connection
    # Only a plain int can tell the daemon which slot the room is for.
    index = int(index) if isinstance(index, numbers.Integral) and not isinstance(index, bool) else index
    arguments = {"handle": array, "index": index, "value": value, "rank": rank}
    await connection.step(start_write(connection, "TensorArrayWriteV3", arguments, room_within(timeout)))


async def append(array: _core.Handle, value: object, timeout: float | None) -> int:
    connection: Stepper = array._connection
    operation = start_write(connection, "ArrayAppend", {"handle": array, "value": value}, room_within(timeout))
    return await connection.step_for_number(operation)


# ---- Bundles ----


def _item(key: bytes, value: object) -> object:
    try:
        return value if is_reference(value) else for_sending(to_literal(value))
    except Error as error:
        raise invalid(f"key {key.decode(errors='replace')!r:.60}: {error.message}") from None


def _is_mapping(value: object) -> TypeGuard[Mapping[object, object]]:
    """Unlike `isinstance`, this finds out about the result of a `get` in a pipeline."""
    return isinstance(value, Mapping) or (isinstance(value, _core.Handle) and hasattr(value, "keys"))


def _pairs(name: str, mapping: object) -> list[tuple[bytes, object]]:
    if not _is_mapping(mapping):
        raise invalid(f"{name}: expected a dict, got {type(mapping).__name__}")
    return [(text(f"a key of {name}", key), value) for key, value in mapping.items()]


def _start_bundle(connection: Stepper, tensors: object, metadata: object, room_ms: int) -> _core.Operation:
    pairs = _pairs("tensors", tables.as_mapping(tensors))
    texts = [] if metadata is None else _pairs("metadata", metadata)
    encoded = tuple((key, text(f"metadata {key.decode(errors='replace')!r:.60}", value)) for key, value in texts)
    items = tuple((key, _item(key, value)) for key, value in pairs)
    return connection.start_bundle(connection.classes[5], items, encoded, room_ms)


async def bundle(connection: Stepper, tensors: object, metadata: object, timeout: float | None) -> _core.Handle:
    made: _core.Handle = await connection.step(_start_bundle(connection, tensors, metadata, room_within(timeout)))
    return made


# ---- Names and queues ----


def _start_delivery(
    connection: Stepper, op: str, arguments: Arguments, value: object, metadata: object, room_ms: int
) -> _core.Operation:
    """Publish or QueuePut, of any kind of value."""
    is_in_daemon = is_reference(value)
    value = value if is_in_daemon else tables.as_mapping(value)
    if (metadata is not None or not is_in_daemon) and _is_mapping(value):
        making = _start_bundle(connection, value, metadata, room_ms)
    elif metadata is not None:
        raise invalid(f"metadata: only a bundle has it, so expected a dict of tensors, got {type(value).__name__}")
    elif room_ms != NO_WAIT and not is_in_daemon:  # Only Put can wait for room on a GPU.
        making = start_write(connection, "Put", {"value": value}, room_ms)
    else:
        return connection.start(op, room_ms, **arguments, value=value)
    return connection.follow(making, op, **arguments)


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
    operation = _start_delivery(connection, "Publish", arguments, value, metadata, room_within(timeout))
    return connection.step_for_number(operation)


async def enqueue(
    queue: _core.Handle, value: object, metadata: object, timeout: float | None, drop_oldest: object, for_room: object
) -> int:
    connection: Stepper = queue._connection
    timeout_ms = milliseconds(timeout)
    room_ms = timeout_ms if boolean("wait_for_room", for_room) else NO_WAIT
    arguments = {"queue": queue, "drop_oldest": boolean("drop_oldest", drop_oldest), "timeout_ms": timeout_ms}
    operation = _start_delivery(connection, "QueuePut", arguments, value, metadata, room_ms)
    if drop_oldest:
        return await connection.step_for_number(operation)
    await connection.step(operation)  # A pipeline need not wait to learn that nothing was dropped.
    return 0
