"""Facts about the two programs, a line for each: flags, settings, JSON, metrics, exit statuses and units."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, ROOT, Daemon

FLAG = re.compile(r"^  ((?:-\w, )?--[\w-]+)( \[?[A-Z])?", re.MULTILINE)
COMMAND = re.compile(r"^  ([a-z]+)  +[A-Z]", re.MULTILINE)

# Each is run with --json, in this order.
SESSION = """
    --version | completion bash | put x [[1,2],[3,4]] --ttl 1h | get x | get x -o x.npy | info x
    op MakeBundle keys=w values=@x metadata_keys=step metadata_values=7 --as model | get model | info model | ls
    op Split value=@x axis=0 num_split=2 | op Length value=@x | ops Split | ops
    array create a --dtype int64 | array append a [1] | array write a 1 [2] | array read a 0 | array stack a
    array length a | array close a
    queue create q | queue put q @x | queue length q | queue get q | queue get q --timeout 10ms
    queue close q | queue get q
    stats | clients | top --count 1 | put x 1 --if-version 0 | rm x | get x | put x [1,
    put big 1 --dtype int8 | op Fill dims=[1000000000] value=@big | get | ping --socket absent
    get model -o a --format npz | get model -o a --format safetensors | get big -o a --format npy
    op Cast x=@big DstT=bool -o a --format json | ls --sort name | ls --sort size | ls --sort age
    ping --timeout 60000ms | ping --timeout 60s | ping --timeout 1m | ping --timeout 1h | ping --timeout 1d
    ping --timeout 60 | ping --timeout inf
"""
# The status is the command's, or says why there is none.
RUNS = ["-- false", "--memory none -- true", "-- /", "-- ./absent"]
# What --check-config makes of these is what they mean.
SETTINGS = [
    *(f"chunk-bytes = {size}" for size in ("1024", "1024B", "1K", "1.5M", "1G", "1Gi", "1 GiB", "1gb")),
    *(f"log-level = {level}" for level in ("error", "warning", "info", "debug")),
    *(f"device = {device}" for device in ("cpu", "gpu:0", "opencl:0")),
    *("memory = 1T", "socket-mode = 660", "read-only-users = 0, 1", "memory = none"),
]
# What an administrator's scripts and drop-ins refer to.
UNIT_LINE = re.compile(r"^(?:ExecStart|ListenStream|SocketGroup|SocketMode|User|Slice)=.*", re.MULTILINE)


def output(*command) -> str:
    return subprocess.check_output(command, text=True)


def flags(program: str, help_text: str) -> Iterator[str]:
    for spellings, value in FLAG.findall(help_text):
        for spelling in spellings.split(", "):
            yield f"{program} {spelling}{' [VALUE]' if '[' in value else ' VALUE' * bool(value)}"


def daemon() -> Iterator[str]:
    help_text = output(BUILD / "tensord", "--help")
    yield from flags("tensord", help_text)
    with tempfile.NamedTemporaryFile("w") as file:
        for spelling, _ in FLAG.findall(help_text):
            key = spelling.split("--")[1]
            Path(file.name).write_text(f"{key} = 1\n")
            check = subprocess.run([BUILD / "tensord", "--check-config", file.name], capture_output=True, text=True)
            if check.returncode == 0 or f"line 1: {key}: " in check.stderr:
                yield f"configuration key {key}"
        for line in SETTINGS:
            Path(file.name).write_text(f"{line}\n")
            check = subprocess.run([BUILD / "tensord", "--check-config", file.name], capture_output=True, text=True)
            yield f"`{line}` " + (f"exits {check.returncode}" if check.returncode else f"is `{check.stdout.strip()}`")


def system() -> Iterator[str]:
    """Read from the sources, since the host may have a daemon of its own in these places."""
    header = (ROOT / "proto/protocol.h").read_text()
    for name, title in [
        ("SOCKET_VARIABLE", "the socket's variable"),
        ("USER_SOCKET", "the socket in $XDG_RUNTIME_DIR"),
        ("SYSTEM_SOCKET", "the system's socket"),
    ]:
        yield f"{title} is " + re.search(rf'#define TD_{name} "(.*?)"', header)[1]
    for unit in [*ROOT.glob("systemd/system/*"), *ROOT.glob("systemd/user/*")]:
        name = f"{unit.parent.name} unit {unit.name}"
        yield name
        yield from (f"{name} has {line}" for line in UNIT_LINE.findall(unit.read_text()))
    yield from (f"pkg-config {file.name.removesuffix('.pc.in')}" for file in ROOT.glob("client/lib/*.pc.in"))


def commands(*words: str) -> Iterator[str]:
    name, help_text = " ".join(["tensorctl", *words]), output(BUILD / "tensorctl", "help", *words)
    yield name
    yield from flags(name, help_text)
    for command in COMMAND.findall(help_text):
        yield from commands(*words, command)


def members(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from members(f"{path}.{key}", member)
    elif isinstance(value, list):
        for item in value:
            yield from members(f"{path}[]", item)
    elif value is not None:
        yield f"{path}: {({bool: 'bool', str: 'string'}).get(type(value), 'number')}"


def outcome(address: str, line: str, folder: str) -> Iterator[str]:
    command = [BUILD / "tensorctl", "--socket", address, "--json", *line.split()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    answer = json.loads(result.stdout)
    if result.returncode:
        yield f"`{line}` exits {result.returncode} with {answer['error']['code']}"
        yield from members("JSON of a failure ", answer)
    else:
        yield f"`{line}` succeeds"
        yield from members(f"JSON of {' '.join(line.split()[: 1 + line.startswith(('array', 'queue'))])} ", answer)
        if "kind" in answer:
            yield f"JSON has the kind {answer['kind']}"


def shell(address: str) -> Iterator[str]:
    def printed(script, *flags):
        command = [BUILD / "tensorctl", "--socket", address, "shell", *flags]
        return subprocess.check_output(command, input=script, text=True)

    yield from (f"the shell has {command}" for command in COMMAND.findall(printed("help")))
    listing = printed("put %a [1]\nop Identity input=move(%a) --as %b\nhandles", "--json").splitlines()[-1]
    yield from members("JSON of handles ", json.loads(listing))


def cli() -> Iterator[str]:
    yield from commands()
    with Daemon("--memory", "64M", env={"OCL_ICD_VENDORS": "none"}) as running, tempfile.TemporaryDirectory() as folder:
        for line in re.split(r" \| |\n +", SESSION.strip()):
            yield from outcome(running.address, line, folder)
        yield from shell(running.address)
        metrics = output(BUILD / "tensorctl", "--socket", running.address, "stats", "--prometheus")
        with Daemon("--read-only-users", os.geteuid()) as read_only:
            yield from outcome(read_only.address, "put read-only 1", folder)
        for line in RUNS:
            result = subprocess.run([BUILD / "tensorctl", "run", *line.split()], cwd=folder, capture_output=True)
            yield f"`run {line}` exits {result.returncode}"
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", metrics, re.MULTILINE):
        yield f"metric {name}({', '.join(re.findall(r'([a-z_]+)=', labels))})"
