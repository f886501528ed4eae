"""A client of stock protobuf and a socket, as docs/protocol.md describes one. It transposes a 2 MiB matrix.

protoc --proto_path=proto --python_out=examples tensord.proto
tensorctl run -- python examples/wire_client.py
"""

import itertools
import os
import socket
import struct
import sys
from typing import Any

from tensord_pb2 import Reply, Request

PROTOCOL = 1
INT32 = 3
PIECE_BYTES = 512 * 1024
ROWS, COLUMNS = 512, 1024


class Connection:
    def __init__(self, address: str) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(address)
            self.stream = connection.makefile("rwb")
        self.numbers = itertools.count(1)  # For requests and handles alike, neither of which may be 0.
        self.call("Hello", protocol={"integer": PROTOCOL})

    def read(self, size: int) -> bytes:
        if len(data := self.stream.read(size)) < size:
            raise ConnectionError("the daemon closed the connection")
        return data

    def send(self, request: Request) -> None:
        self.stream.write(struct.pack("<I", request.ByteSize()) + request.SerializeToString())
        self.stream.flush()

    def exchange(self, request: Request, arguments: dict[str, Any]) -> Reply:
        """Each argument is a member of the message Argument, such as {"handle": 7}."""
        request.id = next(self.numbers)
        for name, value in arguments.items():
            request.arguments.add(name=name.encode(), **value)
        self.send(request)
        reply, more = Reply(), True
        while more:
            part = Reply.FromString(self.read(*struct.unpack("<I", self.read(4))))
            reply.MergeFrom(part)
            more = part.more
        if reply.code:
            if request.n_outputs:  # The outputs of a failed request are handles too.
                self.send(Request(release=[request.first_output]))
            raise RuntimeError(f"{request.op.decode()}: {reply.message}")
        return reply

    def call(self, op: str, /, **arguments: Any) -> Reply:
        """Runs an op that has no outputs."""
        return self.exchange(Request(op=op.encode()), arguments)

    def make(self, op: str, /, **arguments: Any) -> tuple[int, Any]:
        """Runs an op that has one output, and returns its handle and its description."""
        handle = next(self.numbers)
        return handle, self.exchange(Request(op=op.encode(), first_output=handle, n_outputs=1), arguments).outputs[0]

    def upload(self, dtype: int, shape: list[int], data: bytes) -> int:
        draft, _ = self.make("Allocate", size_bytes={"integer": len(data)})
        for offset in range(0, len(data), PIECE_BYTES):
            piece = data[offset : offset + PIECE_BYTES]
            self.call("FillDraft", draft={"handle": draft}, offset={"integer": offset}, data={"text": piece})
        return self.make("Put", value={"literal": {"dtype": dtype, "shape": shape, "draft": draft}})[0]

    def download(self, tensor: int) -> tuple[list[int], bytes]:
        data = bytearray()
        while True:
            _, value = self.make("Fetch", tensor={"handle": tensor}, offset={"integer": len(data)})
            data += value.data
            if len(data) == value.size_bytes:
                return list(value.shape), bytes(data)


def main() -> None:
    layout = struct.Struct(f"<{ROWS * COLUMNS}i")
    writer, reader = Connection(os.environ["TENSORD_SOCKET"]), Connection(os.environ["TENSORD_SOCKET"])

    matrix = writer.upload(INT32, [ROWS, COLUMNS], layout.pack(*range(ROWS * COLUMNS)))
    result, _ = writer.make("Transpose", x={"move": matrix}, perm={"integers": {"values": [1, 0]}})
    writer.call("Publish", name={"text": b"transposed"}, value={"move": result})
    found, _ = reader.make("Get", name={"text": b"transposed"})

    expected = layout.pack(*(row * COLUMNS + column for column in range(COLUMNS) for row in range(ROWS)))
    if reader.download(found) != ([COLUMNS, ROWS], expected):
        sys.exit("the matrix differs from the one transposed without tensord")
    print("One connection had a matrix transposed, and another read it. It is the same as without tensord.")


if __name__ == "__main__":
    main()
