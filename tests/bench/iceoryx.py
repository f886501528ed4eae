"""iceoryx2's request and response, through its Python binding, which is the one that installs from a package."""

import ctypes
import importlib
import os
from multiprocessing.connection import Connection
from typing import Any

from timing import Contender, forked, timed


class Message(ctypes.Structure):
    _fields_ = (("values", ctypes.c_float * 16),)


def open_service(name: str) -> Any:
    iox2 = importlib.import_module("iceoryx2")
    iox2.set_log_level(iox2.LogLevel.Error)
    node = iox2.NodeBuilder.new().signal_handling_mode(iox2.SignalHandlingMode.Disabled).create(iox2.ServiceType.Ipc)
    return node.service_builder(iox2.ServiceName.new(name)).request_response(Message, Message).open_or_create()


def echo(pipe: Connection, name: str) -> None:
    """Spins only during a turn, which a message on the pipe begins and a negative request ends."""
    server = open_service(name).server_builder().create()
    pipe.send(None)
    while pipe.recv():
        is_last = False
        while not is_last:
            if (request := server.receive()) is not None:
                message = request.payload().contents
                is_last = message.values[0] < 0
                request.send_copy(message)
                request.delete()


def request_and_response() -> Contender:
    name = f"bench/{os.getpid()}"
    with forked(echo, name) as pipe:
        pipe.recv()
        client = open_service(name).client_builder().create()

        def exchange(message: Message) -> float:
            pending = client.send_copy(message)
            while (response := pending.receive()) is None:
                pass
            return float(response.payload().contents.values[15])

        usual, last = Message(tuple(range(16))), Message((-1,))
        measure = timed(lambda: exchange(usual), lambda got: got == 15)

        def turn(seconds: float) -> float:
            pipe.send(True)
            cost = measure(seconds)
            exchange(last)
            return cost

        yield turn
