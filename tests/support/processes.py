"""Other processes for a test to act through, and what the kernel knows of one."""

import contextlib
import multiprocessing
import os
import re
import resource
import signal
from pathlib import Path

from .checks import PATIENCE_S, SANITIZED


def count_descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def status_bytes(pid, field):
    return 1024 * int(re.search(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)[1])


def cap(pid, more_bytes, cpu_seconds):
    """Lets a process take that much more private memory, and that much CPU time in all. Sanitizers need far more."""
    resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(pid, resource.RLIMIT_CPU, 2 * (cpu_seconds * (10 if SANITIZED else 1),))
    if not SANITIZED:
        resource.prlimit(pid, resource.RLIMIT_DATA, 2 * (status_bytes(pid, "VmData") + more_bytes,))


class Child:
    def __init__(self, process, pipe):
        self._process, self._pipe = process, pipe
        self.pid = process.pid
        self.killed = False

    def send(self, message=None):
        self._pipe.send(message)

    def receive(self, patience_s=PATIENCE_S):
        assert self._pipe.poll(patience_s), "the child sent nothing"
        return self._pipe.recv()

    def pause(self):
        os.kill(self.pid, signal.SIGSTOP)
        os.waitpid(self.pid, os.WUNTRACED)

    def kill(self):
        self.killed = True
        self._process.kill()
        self._process.join()


@contextlib.contextmanager
def forked(function, *args):
    """Runs `function(pipe, *args)` in a forked child, which must end without an exception unless it is killed."""
    context = multiprocessing.get_context("fork")
    here, there = context.Pipe()

    def main():
        here.close()
        function(there, *args)

    process = context.Process(target=main)
    process.start()
    there.close()
    child = Child(process, here)
    try:
        yield child
        if not child.killed:
            process.join(PATIENCE_S)
            assert process.exitcode == 0, f"the child's exit code is {process.exitcode}"
    finally:
        child.kill()
        here.close()
