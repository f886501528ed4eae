"""Pickling by reference, for the picklers that carry objects between live processes. Other picklers get values."""

import contextlib
import importlib.abc
import importlib.machinery
import io
import pickle
import sys
from collections.abc import Sequence
from multiprocessing.reduction import ForkingPickler
from types import ModuleType

from . import _core, _trees
from ._error import Error
from ._protocols import Dynamic, Runner

# loky, which is joblib's default backend, has a pickler of its own.
_LOKY_MODULES = ("joblib.externals.loky.backend.reduction", "loky.backend.reduction")
_classes: list[type[_core.Handle]] = []


def _send(value: _core.Handle) -> Dynamic:
    return value._connection.reduce_ticket(value, _trees.export(value))


def register(kind: type[_core.Handle]) -> None:
    """Makes a class's instances go to other processes of a `multiprocessing` tree by reference."""
    _classes.append(kind)
    ForkingPickler.register(kind, _send)
    for name in _LOKY_MODULES:
        if hasattr(sys.modules.get(name), "register"):
            sys.modules[name].register(kind, _send)


class _LokyFinder(importlib.abc.MetaPathFinder):
    """Registers the classes with a loky that is imported after tensord. Importing it here would slow every program."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target) if name in _LOKY_MODULES else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                for kind in _classes:
                    module.register(kind, _send)

            vars(spec.loader)["exec_module"] = execute_and_register
        return spec


sys.meta_path.insert(0, _LokyFinder())


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.tickets: list[tuple[Runner[object], str]] = []

    def reducer_override(self, value: object) -> Dynamic:
        if not isinstance(value, _core.Handle):
            return NotImplemented
        self.tickets.append((value._connection, value._export()))
        return value._connection.reduce_ticket(value, self.tickets[-1][1])


def dumps(value: object) -> bytes:
    """Pickles any value, with references in place of its tensors, bundles, arrays and queues. No data is copied.

    Each reference keeps its object until it is first loaded, or for the daemon's `--transit-seconds`.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump(value)
    except BaseException:
        with contextlib.suppress(Error):
            for connection, ticket in pickler.tickets:  # Nobody else could ever redeem these tickets.
                connection.redeem(ticket)
        raise
    return file.getvalue()


def loads(data: bytes) -> Dynamic:
    """Loads what `dumps` gave, in any process that can reach the daemon. Like `pickle.loads`, it trusts its input."""
    return pickle.loads(data)
