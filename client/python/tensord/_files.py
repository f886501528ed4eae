"""Loading and saving. The formats are in C, shared with tensorctl."""

import contextlib
import os
from collections.abc import Mapping

from . import _core, _writes
from ._dtypes import dtype_name
from ._error import invalid
from ._frameworks import tables
from ._protocols import External, Stepper


def _path(path: External) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, UnicodeError):
        raise invalid(f"path: expected a file's path, got {path!r:.60}") from None
    if b"\0" in encoded:
        raise invalid(f"path: expected one without a NUL, got {path!r:.60}")
    return encoded


def _word(name: str, value: object) -> str | None:
    if value is not None and not (isinstance(value, str) and value.isprintable()):
        raise invalid(f"{name}: expected a name, got {value!r:.60}")
    return value


async def load(connection: Stepper, path: object, name: object, dtype: object, device: object) -> _core.Handle:
    number = 0 if dtype is None else _core.DTYPES[dtype_name(dtype)]
    classes = connection.classes[1], connection.classes[5]
    value = await connection.work(_core.load, connection, _path(path), _word("device", device), number, *classes)
    if name is not None:
        try:
            await _writes.publish(connection, name, value, None, None, None, None)
        except BaseException:
            value.release()  # The traceback would keep the value.
            raise
    return value


async def save(connection: Stepper, value: object, path: object, format_name: object) -> None:
    where = _path(path), _word("format", format_name)
    with contextlib.ExitStack() as temporaries:
        if not isinstance(value, _core.Handle):
            if isinstance(value := tables.as_mapping(value), Mapping):
                made = await _writes.bundle(connection, value, None, None)
            else:
                made = await _writes.put(connection, value, None, None, None, None)
            temporaries.callback(made.release)
            value = made
        await connection.work(_core.save, value, *where)
