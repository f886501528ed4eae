"""Facts about libtensord's API and ABI, a line for each. Layouts are the same on every 64-bit Linux."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, need_program

HEADER = BUILD / "include/tensord.h"
# Only the library makes these, and hands each out by a pointer of its own. Those that start with `size` may grow too.
GROWING = {"td_info", "td_entry", "td_bundle", "td_device", "td_holder", "td_parameter", "td_op"}


def output(*command) -> str:
    return subprocess.check_output(command, text=True)


def evaluate(expressions: list[str]) -> dict[str, int]:
    prints = "".join(f'printf("%lld\\n", (long long)({e}));\n' for e in expressions)
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "print.c"), Path(folder, "print")
        source.write_text(f'#include <stdio.h>\n#include "{HEADER}"\nint main(void) {{\n{prints}}}\n')
        subprocess.run(["cc", "-o", program, source], check=True)
        return dict(zip(expressions, map(int, output(program).split()), strict=True))


def type_of(node: dict) -> str:
    return node["type"]["qualType"].replace("_Bool", "bool")


def children(node: dict, kind: str) -> list[dict]:
    return [child for child in node.get("inner", []) if child["kind"] == kind]


def layout(name: str, fields: list[dict], values: dict[str, int]) -> Iterator[str]:
    size, is_options, end = values[f"sizeof({name})"], fields[0]["name"] == "size", 0
    if not is_options and name not in GROWING:
        yield f"{name} has {size} bytes"
    for field in [*fields, None]:
        offset = values[f"offsetof({name}, {field['name']})"] if field else size
        # An older caller leaves anything there, so a new option must go past it.
        if is_options and offset > end:
            yield f"{name} has padding from {end} to {offset}"
        if field:
            yield f"{name}.{field['name']} at {offset}: {type_of(field)}"
            end = offset + values[f"sizeof((({name} *)0)->{field['name']})"]


def c() -> Iterator[str]:
    library = BUILD / "libtensord.so"
    yield "soname " + re.search(r"SONAME +(\S+)", output("objdump", "-p", library))[1]
    exported = {line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines()}

    unit = json.loads(output(need_program("clang"), "-fsyntax-only", "-Xclang", "-ast-dump=json", HEADER))
    functions = {f["name"]: type_of(f) for f in children(unit, "FunctionDecl") if f["name"].startswith("td_")}
    for name in exported | functions.keys():
        yield f"{name}: {functions.get(name, 'undeclared')}{'' if name in exported else ', not exported'}"

    records = {record["id"]: children(record, "FieldDecl") for record in children(unit, "RecordDecl")}
    structs = {}
    for typedef in children(unit, "TypedefDecl"):
        if typedef["name"].startswith("td_"):
            yield f"typedef {typedef['name']}"
            if fields := records.get(typedef["inner"][0].get("ownedTagDecl", {}).get("id")):
                structs[typedef["name"]] = fields
    constants = [value["name"] for enum in children(unit, "EnumDecl") for value in children(enum, "EnumConstantDecl")]
    constants += re.findall(r"^#define (TD_(?!API )\w+) ", HEADER.read_text(), re.MULTILINE)

    expressions = [*constants, *(f"sizeof({name})" for name in structs)]
    for name, fields in structs.items():
        for field in fields:
            expressions += [f"offsetof({name}, {field['name']})", f"sizeof((({name} *)0)->{field['name']})"]
    values = evaluate(expressions)
    yield from (f"{name} = {values[name]}" for name in constants)
    for name, fields in structs.items():
        yield from layout(name, fields, values)
