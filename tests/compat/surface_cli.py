"""Facts about the two programs, a line for each: flags, configuration keys, JSON, metrics and exit statuses."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, Daemon

FLAG = re.compile(r"^  ((?:-\w, )?--[\w-]+)( \[?[A-Z])?", re.MULTILINE)
COMMAND = re.compile(r"^  ([a-z]+)  +[A-Z]", re.MULTILINE)

# Each is run with --json, in this order.
SESSION = """
    --version | ping | completion bash | put x [[1,2],[3,4]] --ttl 1h | get x | get x -o x.npy | info x
    op MakeBundle keys=w values=@x metadata_keys=step metadata_values=7 --as model | get model | info model | ls
    op Split value=@x axis=0 num_split=2 | op Length value=@x | ops Split | ops
    array create a --dtype int64 | array append a [1] | array write a 1 [2] | array read a 0 | array stack a
    array length a | array close a
    queue create q | queue put q @x | queue length q | queue get q | queue get q --timeout 10ms
    queue close q | queue get q
    stats | clients | top --count 1 | put x 1 --if-version 0 | rm x | get x | put x [1,
    put big 1 --dtype int8 | op Fill dims=[1000000000] value=@big | get | ping --socket absent
"""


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


def cli() -> Iterator[str]:
    yield from commands()
    with Daemon("--memory", "64M", env={"OCL_ICD_VENDORS": "none"}) as running, tempfile.TemporaryDirectory() as folder:
        program = [BUILD / "tensorctl", "--socket", running.address]
        for line in re.split(r" \| |\n +", SESSION.strip()):
            result = subprocess.run([*program, "--json", *line.split()], cwd=folder, capture_output=True, text=True)
            answer = json.loads(result.stdout)
            if result.returncode:
                yield f"`{line}` exits {result.returncode} with {answer['error']['code']}"
            name = (
                "a failure" if result.returncode else " ".join(line.split()[: 1 + line.startswith(("array", "queue"))])
            )
            yield from members(f"JSON of {name} ", answer)
        metrics = output(*program, "stats", "--prometheus")
    for name, labels in re.findall(r"^(\w+)(\{.*\})? ", metrics, re.MULTILINE):
        yield f"metric {name}({', '.join(re.findall(r'([a-z_]+)=', labels))})"
