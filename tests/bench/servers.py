"""Servers on Unix sockets of their own."""

import contextlib
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from timing import built, now, require


class Server(NamedTuple):
    address: str
    pid: int
    started: float


def connect(address: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(address)
        on_failure.pop_all()
        return connection


@contextlib.contextmanager
def listening(command: Callable[[str], list[str]]) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        address, started = f"{folder}/socket", now()
        with subprocess.Popen(command(address), cwd=folder, stdout=subprocess.DEVNULL) as process:
            try:
                while True:
                    with contextlib.suppress(FileNotFoundError, ConnectionRefusedError), connect(address):
                        break
                    require(process.poll() is None, f"{command(address)[0]} did not start")
                    time.sleep(0.0001)
                yield Server(address, process.pid, started)
            finally:
                process.kill()


def tensord_server(*flags: str) -> contextlib.AbstractContextManager[Server]:
    return listening(lambda address: [built("tensord"), "--socket", address, "--log-level", "warning", *flags])


def redis_server() -> contextlib.AbstractContextManager[Server]:
    return listening(lambda address: ["redis-server", "--port", "0", "--unixsocket", address, "--save", ""])


def echo_server() -> contextlib.AbstractContextManager[Server]:
    return listening(lambda address: [built("tests/bench/echo"), address])


def ask_redis(connection: socket.socket, command: str, reply: str) -> None:
    connection.sendall(f"{command}\r\n".encode())
    require(connection.recv(256) == f"{reply}\r\n".encode())
