"""A job for test_trees.py. One of its processes sends a tensor and ends, and another loads that on the test's word.

The receiver says "waiting", reads a line, and prints the tensor's sum. It imports tensord only by loading the message.
"""

import importlib
import multiprocessing
import os
import sys

address, method, shape, importer = sys.argv[1:5]
context = multiprocessing.get_context(method)
if importer == "everyone":
    importlib.import_module("tensord")


def send(pipe):
    import tensord

    pipe.send(tensord.connect(address).put([1.0] * 10_000))


def receive(pipe):
    print("waiting", flush=True)
    if os.read(0, 1):  # multiprocessing replaces sys.stdin, and leaves the descriptor.
        print(pipe.recv().sum().item(), flush=True)


def run(function, *args, context=context):
    process = context.Process(target=function, args=args)
    process.start()
    process.join()


def send_from_a_spawned_child(pipe):
    run(send, pipe, context=multiprocessing.get_context("spawn"))


if __name__ == "__main__":
    reading, writing = context.Pipe(duplex=False)
    if shape in ("to the parent", "to the grandparent"):
        run(send if shape == "to the parent" else send_from_a_spawned_child, writing)
        receive(reading)
    else:
        receiver = context.Process(target=receive, args=(reading,))
        if shape == "to an earlier sibling":
            receiver.start()
        send(writing) if shape == "to a later child" else run(send, writing)
        if shape != "to an earlier sibling":
            receiver.start()
        os._exit(0)  # This leaves the receiver alone.
