"""Facts about the wire protocol and the op table, a line for each."""

from collections.abc import Iterator

from google.protobuf import descriptor_pb2

from support import Daemon
from support.wire import Wire, messages

Field = descriptor_pb2.FieldDescriptorProto


def wire() -> Iterator[str]:
    file = descriptor_pb2.FileDescriptorProto()
    messages().Request.DESCRIPTOR.file.CopyToProto(file)
    for message in file.message_type:
        for field in message.field:
            kind = field.type_name or Field.Type.Name(field.type).removeprefix("TYPE_").lower()
            repeated = "repeated " * (field.label == Field.LABEL_REPEATED)
            oneof = f" in {message.oneof_decl[field.oneof_index].name}" if field.HasField("oneof_index") else ""
            yield f"{message.name}.{field.name} = {field.number}: {repeated}{kind}{oneof}"
    for enum in file.enum_type:
        for value in enum.value:
            yield f"{enum.name}.{value.name} = {value.number}"


def ops() -> Iterator[str]:
    def typed(parameter):
        kind = parameter.DESCRIPTOR.fields_by_name["type"].enum_type.values_by_number[parameter.type].name
        count = f" * {parameter.count}" * bool(parameter.count)
        return f"{parameter.name}: {kind.removeprefix('TYPE_').lower()}{count}"

    with Daemon() as daemon:
        connection = Wire(daemon.address)
        table = connection.call("ListOps").ops
        connection.close()
    for op in table:
        # One line has all that is required, so that a new requirement is a change and not an addition.
        required = sorted(typed(p) for p in op.parameters if not p.optional)
        yield f"{op.name}({', '.join(required)}) -> ({', '.join(map(typed, op.outputs))})"
        yield from (f"{op.name} [{typed(p)}]" for p in op.parameters if p.optional)
