"""Plays a recorded conversation to a daemon. A line is a connection's letter, a verb and its argument.

    a > {...}       Sends a Request, in JSON with bytes as Latin-1. The first use of a letter connects.
    a < {...}       Expects a Reply. Later releases may add fields, and items to listings. `?` awaits recording.
    a write "..."   Writes to the last location that was in a reply, through the last descriptor.
    a read "..."    Expects these bytes there.
    a forked b      The last descriptor becomes the connection b.
    a restart       Stops the daemon, and starts another with its store.

In a reply, "*" is any value, and "$name" gives the value a name that requests may use. A name that ends in a digit
keeps its first value.
"""

import json
import mmap
from pathlib import Path

from support import Supervisor
from support.wire import Wire, frame, messages

FOLDER = Path(__file__).with_name("conversations")
FLAGS = ["--memory", "64M", "--inline-bytes", "16"]
LISTINGS = {"counters", "devices", "holders", "ops"}
NUMBERS = {"Publish": "version", "OpenArray": "version", "OpenQueue": "version", "Fork": "session"}
# A reply that is recorded without one of these must stay without it.
DEFAULTS = {
    "code": 0,
    "outputs": [],
    "entries": [],
    "more": False,
    "provisional": False,
    "number": 0,
    "n_descriptors": 0,
}


def to_json(value):
    if hasattr(value, "ListFields"):
        return {field.name: to_json(member) for field, member in value.ListFields()}
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value if isinstance(value, (str, int)) else [to_json(item) for item in value]


class Player:
    def __init__(self, supervisor):
        self.supervisor, self.connections, self.names, self.ops = supervisor, {}, {}, {}
        self.location = None

    def from_json(self, value):
        if isinstance(value, dict):
            return {key: self.from_json(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.from_json(item) for item in value]
        value = self.names[value] if str(value).startswith("$") else value
        return value.encode("latin-1") if isinstance(value, str) else value

    def matches(self, expected, got, key=None):
        if isinstance(expected, dict):
            return isinstance(got, dict) and all(self.matches(expected[k], got.get(k), k) for k in expected)
        if isinstance(expected, list) and key in LISTINGS:
            return all(any(self.matches(wanted, item) for item in got or []) for wanted in expected)
        if isinstance(expected, list):
            return isinstance(got, list) and len(got) == len(expected) and all(map(self.matches, expected, got))
        if str(expected).startswith("$"):
            if not expected[-1].isdigit() or expected not in self.names:
                self.names[expected] = got
            return got is not None and got == self.names[expected]
        return expected in ("*", got)

    def name_for(self, kind, value):
        known = [name for name in self.names if name.startswith(f"${kind}")]
        name = next((name for name in known if self.names[name] == value), f"${kind}{len(known) + 1}")
        self.names[name] = value
        return name

    def generalise(self, value, op, key=None):
        """Leaves of a reply what is promised."""
        if isinstance(value, list):
            kept = {"ops": "Split", "devices": "cpu"}.get(key)
            return [self.generalise(item, op, key) for item in value if not kept or item["name"] == kept]
        if isinstance(value, dict) and key in ("counters", "holders"):
            return {member: value[member] for member in ("name", "kind", "label") if member in value}
        if isinstance(value, dict):
            unpromised = {"offset", "fresh", "large", "age_ms", "n_calls", "total_ns", "max_ns", "latencies"}
            return {k: self.generalise(member, op, k) for k, member in value.items() if k not in unpromised}
        key = NUMBERS.get(op, key) if key == "number" else key
        if key in ("session", "ticket") or (key == "version" and op != "Hello"):
            return self.name_for(key, value)
        is_free = key in ("message", "epoch", "version", "ttl_ms", "summary", "description")
        return "$segment" if key == "segment" else "*" if is_free or (key, op) == ("number", "MapSegment") else value

    def receive(self, who, argument):
        reply = self.connections[who].receive()
        assert reply is not None, "the daemon closed the connection"
        self.location = next((value.location for value in reply.outputs if value.HasField("location")), self.location)
        got = to_json(reply)
        expected = self.generalise(got, self.ops.get((who, reply.id))) if argument == "?" else json.loads(argument)
        assert self.matches(DEFAULTS | expected, DEFAULTS | got), f"got {json.dumps(got)}"
        return json.dumps(expected)

    def play(self, who, verb, argument=""):
        """Returns the argument, as it should be recorded."""
        if who not in self.connections:
            self.connections[who] = Wire(self.supervisor.address, hello=False)
        connection = self.connections[who]
        match verb:
            case ">":
                request = messages().Request(**self.from_json(json.loads(argument)))
                self.ops[who, request.id] = request.op.decode()
                connection.socket.sendall(frame(request.SerializeToString()))
            case "<":
                return self.receive(who, argument)
            case "write" | "read":
                data, start = self.from_json(json.loads(argument)), self.location.offset
                access = mmap.ACCESS_WRITE if verb == "write" else mmap.ACCESS_READ
                with mmap.mmap(connection.descriptors[-1], 0, access=access) as segment:
                    if verb == "write":
                        segment[start : start + len(data)] = data
                    assert segment[start : start + len(data)] == data
            case "forked":
                self.connections[argument] = Wire(connection.descriptors.pop(), hello=False)
            case _:
                assert verb == "restart"
                self.supervisor.restart()
        return argument


def play(path: Path) -> str:
    """Returns the conversation, with a reply in place of each `?`."""
    lines = path.read_text().splitlines()
    with Supervisor(*FLAGS, env={"OCL_ICD_VENDORS": "none"}) as supervisor:
        player = Player(supervisor)
        for i, line in enumerate(lines):
            if line and not line.startswith("#"):
                words = line.split(" ", 2)
                try:
                    lines[i] = " ".join([*words[:2], player.play(*words)]).rstrip()
                except AssertionError as error:
                    raise AssertionError(f"{path.name}, line {i + 1}: {line}\n{error}") from None
        for connection in player.connections.values():
            connection.close()
    return "".join(f"{line}\n" for line in lines)
