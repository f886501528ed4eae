"""The scenarios of a client that uses CUDA itself: `python -m faults.cuda_client FOLDER daemon|client`.

A process can load only one driver, so this is a program. test_devices.py runs it on the emulator.
"""

import sys
from pathlib import Path

from faults.injector import ONCE, Injector
from faults.scenarios import Scenario
from faults.sweep import rig_with, sweep
from gpu.driver import Consumed, Framework, Produced
from support import MIB, pattern

VALUES = pattern(MIB + 64)  # Anything smaller is copied.


def view(client, held):
    x = held(client.put(VALUES))
    return lambda: Consumed(x).read()


def copy(client, held):
    x = held(client.put(VALUES))
    return lambda: Consumed(x, copy=True).read()


def put(client, held):
    def call():
        with Produced(VALUES) as source:
            return client.put(source)

    return call


def main(folder, side):
    injector = Injector(Path(folder) / "plan")
    with Framework(), rig_with(injector, side, "--device", "gpu:0", device="gpu:0") as rig:
        for set_up in view, copy, put:
            sweep(rig, Scenario(set_up), ONCE)
    print(injector.summary())


if __name__ == "__main__":
    main(*sys.argv[1:])
