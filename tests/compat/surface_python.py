"""Facts about the Python API, a line for each: what `__all__` names, and the members of its classes."""

import importlib
import inspect
import re
from collections.abc import Iterator

from support import Daemon, need_module

# What every class has, and nobody calls by name.
BOOKKEEPING = {
    *("__abstractmethods__", "__annotations__", "__class_getitem__", "__del__", "__dict__", "__doc__", "__init__"),
    *("__init_subclass__", "__module__", "__new__", "__orig_bases__", "__parameters__", "__slots__", "__weakref__"),
    *("__firstlineno__", "__static_attributes__", "__subclasshook__", "__annotate_func__", "__annotations_cache__"),
}


def parameters(name: str, function: object) -> Iterator[str]:
    found = [p for p in inspect.signature(function).parameters.values() if p.name not in ("self", "cls")]
    required = [p.name for p in found if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    # One line has all that is required, so that a new requirement is a change and not an addition.
    yield f"{name}({', '.join(required)}){' is async' * inspect.iscoroutinefunction(function)}"
    for place, p in enumerate(found):
        if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {p.name} at {place}"
        elif p.kind != p.KEYWORD_ONLY:
            yield f"{name} takes {'*' if p.kind == p.VAR_POSITIONAL else '**'}"
        if p.default is not p.empty:
            yield f"{name} has {p.name}={p.default!r}"


def attributes(kind: type) -> list[str]:
    constructor = vars(kind).get("__init__")
    source = inspect.getsource(constructor) if inspect.isfunction(constructor) else ""
    return [*vars(kind), *inspect.get_annotations(kind), *re.findall(r"self\.(\w+)(?=:|,| =)", source)]


def members(name: str, kind: type) -> Iterator[str]:
    yield f"{name} is a class"
    own = [base for base in kind.__mro__ if base.__module__.startswith("tensord")]
    for base in set(kind.__mro__) - {*own, object}:
        if base.__module__ != "typing":
            yield f"{name} is a {base.__name__}"
    for member in {member for base in own for member in attributes(base)}:
        value, is_special = getattr(kind, member, ...), member.endswith("__")
        if member in BOOKKEEPING or value is None or (member.startswith("_") and not (is_special and callable(value))):
            continue
        if inspect.isfunction(value) and not is_special:
            yield from parameters(f"{name}.{member}", value)
        else:
            yield f"{name}.{member}"


def module(name: str, constructed: tuple[str, ...] = ()) -> Iterator[str]:
    found = importlib.import_module(name)
    for member in found.__all__:
        value = getattr(found, member)
        if inspect.isclass(value):
            yield from members(f"{name}.{member}", value)
        if not inspect.isclass(value) or member in constructed:
            yield from parameters(f"{name}.{member}", value)


def pickles() -> Iterator[str]:
    """The process that loads one may have a later release."""
    with Daemon() as daemon:
        client = daemon.connect(label="label")
        values = client, client.queue("queue"), client.tensor_array("int32", name="array")
        calls = {f"a pickled {type(value).__name__}": value.__reduce__() for value in values}
        client.publish("x", 1)
        calls["a reference to a Tensor"] = client._connection.reduce_ticket(client.get("x"), "ticket")
        for what, (function, arguments) in calls.items():
            types = ", ".join(type(argument).__name__ for argument in arguments)
            yield f"{what} calls {function.__module__}.{function.__name__}({types})"


def package() -> Iterator[str]:
    """What programs reach without `__all__`."""
    tensord = importlib.import_module("tensord")
    yield f"tensord.__version__ is a {type(tensord.__version__).__name__}"
    yield f"tensord.aio is a {type(tensord.aio).__name__}"
    yield from (f"dtype {name}" for name in tensord._core.DTYPES)
    with Daemon() as daemon:
        yield from members("tensord.Tensor.move()", type(daemon.connect().put(1).move()))


def python() -> Iterator[str]:
    yield from pickles()
    yield from package()
    yield from module("tensord")
    yield from module("tensord.aio")


def python_torch() -> Iterator[str]:
    need_module("torch")
    yield from module("tensord.torch", constructed=("Group",))
