"""A real daemon, as a child process on a socket of its own."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from .checks import BUILD, PATIENCE_S, SANITIZED

SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|runtime error:")
# Many tests end before a client would get its request ring, so the sanitizers' runs give it one at once.
EARLY_FLAGS = ("--ring-after", 1) if SANITIZED else ()


def environment_with(changes):
    return {name: str(value) for name, value in {**os.environ, **changes}.items() if value is not None}


class Served:
    """An address, with a folder for its daemon's log. As a context manager it calls `finish` at the end."""

    def __init__(self, address=None):
        self._folder = Path(tempfile.mkdtemp(prefix="tensord-"))  # pytest's folders are too long for a socket.
        self._clients = []
        self.address = str(address or self._folder / "socket")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.finish()

    @property
    def stderr(self):
        """What has been logged so far."""
        return (self._folder / "stderr").read_text(errors="replace")

    @contextlib.contextmanager
    def paused(self):
        """A block during which the daemon does not run."""
        os.kill(self.pid, signal.SIGSTOP)
        try:
            os.waitpid(self.pid, os.WUNTRACED)
            yield
        finally:
            os.kill(self.pid, signal.SIGCONT)

    def connect(self, **options):
        """A client that `finish` closes."""
        import tensord

        self._clients.append(tensord.connect(self.address, **options))
        return self._clients[-1]


class Daemon(Served):
    """`Daemon("--memory", "64M", env={...})` returns once it serves, or raises RuntimeError with the reason it gave.

    `env` adds to this process's environment, and a value of None removes a variable.
    """

    def __init__(self, *flags, env=None, address=None):
        super().__init__(address)
        self._expected_status = 0
        flags = (*EARLY_FLAGS, *flags)
        ready, ready_in_child = os.pipe()
        with open(ready, "rb") as report:
            with open(ready_in_child, "wb"), open(self._folder / "stderr", "wb") as stderr:
                self.process = subprocess.Popen(
                    [BUILD / "tensord", "--ready-fd", str(ready_in_child), "--socket", self.address, *map(str, flags)],
                    stdin=subprocess.DEVNULL,
                    stderr=stderr,
                    pass_fds=[ready_in_child],
                    env=environment_with(env or {}),
                )
            self.pid = self.process.pid
            try:
                answer = report.read().decode(errors="replace")
                if answer != "ready\n":
                    self.process.wait(PATIENCE_S)
                    assert not SANITIZER_REPORT.search(self.stderr), self.stderr
                    raise RuntimeError(answer or self.stderr)
            except BaseException:
                self.kill()
                shutil.rmtree(self._folder)
                raise

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE_S)

    def kill(self):
        """Sends SIGKILL, which `finish` then expects to have been the end."""
        self._expected_status = -signal.SIGKILL
        self.process.kill()
        self.process.wait()

    def finish(self):
        """Stops the daemon, with its clients still connected, and asserts that it ended cleanly."""
        try:
            status = self.stop()
            assert not SANITIZER_REPORT.search(self.stderr), self.stderr
            assert status == self._expected_status, f"the daemon's exit status is {status}\n{self.stderr}"
        finally:
            self.kill()
            for client in self._clients:
                client.close()
            shutil.rmtree(self._folder)
