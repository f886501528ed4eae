"""A small service manager: it holds the socket, speaks the notify protocol and keeps a store of descriptors."""

import array
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import threading

from .checks import BUILD, PATIENCE_S, wait_until
from .daemon import EARLY_FLAGS, SANITIZER_REPORT, Served, environment_with

FIRST_PASSED_FD = 3

# A child that inherited a barrier's descriptor would keep the daemon waiting for as long as it lived.
_between_forks = threading.Lock()
os.register_at_fork(
    before=_between_forks.acquire, after_in_parent=_between_forks.release, after_in_child=_between_forks.release
)


def _keep_descriptors_from_children():
    """One that the shell left open would be a daemon's too, or not, by how many stored ones overwrite it."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd >= FIRST_PASSED_FD:
            with contextlib.suppress(OSError):
                os.set_inheritable(fd, False)


class Supervisor(Served):
    """`Supervisor("--memory", "64M")` returns once its daemon serves.

    `store` maps names to descriptors, and `messages` has every assignment that a daemon has sent, such as "READY=1".
    """

    def __init__(self, *flags, env=None, capacity=8192):
        _keep_descriptors_from_children()
        super().__init__()
        self.flags, self.env, self.capacity = flags, env or {}, capacity
        self.store, self.messages, self.pid = {}, [], None
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._notify = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._notify.bind(str(self._folder / "notify"))
        self._heard = threading.Condition()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()
        try:
            self.start()
        except BaseException:
            self._close()
            raise

    def _listen(self):
        while True:
            self._notify.recv(1, socket.MSG_PEEK)
            with _between_forks:
                lines = self._take_message()
            with self._heard:
                self.messages += lines
                self._heard.notify_all()
            if not lines:
                return

    def _take_message(self):
        message, control, _, _ = self._notify.recvmsg(4096, socket.CMSG_SPACE(1024), socket.MSG_CMSG_CLOEXEC)
        fds = [fd for _, kind, data in control if kind == socket.SCM_RIGHTS for fd in array.array("i", data)]
        lines = message.decode().splitlines()
        name = dict(line.split("=", 1) for line in lines).get("FDNAME")
        if "FDSTOREREMOVE=1" in lines and name in self.store:
            os.close(self.store.pop(name))
        if "FDSTORE=1" in lines and len(self.store) < self.capacity:
            assert name not in self.store, f"{name} was stored twice"
            self.store[name] = fds.pop()
        for fd in fds:  # This answers a barrier.
            os.close(fd)
        return lines

    def _catch_up(self):
        """Waits until every message so far has been dealt with."""
        here, there = os.pipe()
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.connect(self._notify.getsockname())
            socket.send_fds(sender, [b"BARRIER=1"], [there])
        os.close(there)
        os.read(here, 1)
        os.close(here)

    def launch(self):
        """Starts a daemon, without waiting for it."""
        assert self.pid is None
        passed = {"tensord.socket": self._listener.fileno(), **dict(reversed(self.store.items()))}
        copies = [fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, FIRST_PASSED_FD + len(passed)) for fd in passed.values()]
        actions = [(os.POSIX_SPAWN_DUP2, fd, FIRST_PASSED_FD + i) for i, fd in enumerate(copies)]
        actions.append((os.POSIX_SPAWN_OPEN, 2, self._folder / "stderr", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600))
        variables = {
            "NOTIFY_SOCKET": self._notify.getsockname(),
            "LISTEN_FDS": len(passed),
            "LISTEN_FDNAMES": ":".join(passed),
            "FDSTORE": 8192,
            **self.env,
        }
        flags = (*EARLY_FLAGS, *self.flags)
        command = ["sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh", BUILD / "tensord", *map(str, flags)]
        self.pid = os.posix_spawnp("sh", command, environment_with(variables), file_actions=actions)
        for fd in copies:
            os.close(fd)

    def start(self):
        """Starts a daemon and waits until it serves, or raises RuntimeError with what it logged."""
        n_before = len(self.messages)
        self.launch()

        def is_ready():
            with self._heard:
                return self._heard.wait_for(lambda: "READY=1" in self.messages[n_before:], 0.05)

        wait_until(lambda: is_ready() or self._has_exited(), lambda: self.stderr)
        if self._has_exited():
            raise RuntimeError(f"the daemon exited with status {self._reap()}\n{self.stderr}")

    def _has_exited(self):
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def _reap(self):
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        self.pid = None
        self._catch_up()
        return status

    def stop(self):
        """Sends SIGTERM, and asserts that the daemon ends cleanly. The socket and the store stay."""
        os.kill(self.pid, signal.SIGTERM)
        self.await_stop()

    def await_stop(self):
        """For a daemon that has had its SIGTERM. Another, just as it exits, would be its end."""
        wait_until(self._has_exited, lambda: f"the daemon did not stop\n{self.stderr}")
        assert self._reap() == 0, self.stderr

    def kill(self):
        """Sends SIGKILL, and asserts that the daemon had lived until then."""
        os.kill(self.pid, signal.SIGKILL)
        assert self._reap() == -signal.SIGKILL, self.stderr

    def restart(self, how="stop"):
        """Ends the daemon by "stop" or by "kill", and starts another."""
        getattr(self, how)()
        self.start()

    def empty_store(self):
        """What `systemctl stop` does, once the daemon has ended."""
        while self.store:
            os.close(self.store.popitem()[1])

    def _close(self):
        if self.pid is not None:
            os.kill(self.pid, signal.SIGKILL)
            self._reap()
        self._listener.close()
        for client in self._clients:
            client.close()
        self._notify.sendto(b"", self._notify.getsockname())
        self._thread.join(PATIENCE_S)
        self._notify.close()
        self.empty_store()
        shutil.rmtree(self._folder)

    def finish(self):
        """Stops the daemon, with its clients still connected, and asserts that no daemon met a sanitizer."""
        try:
            if self.pid is not None:
                self.stop()
            assert not SANITIZER_REPORT.search(self.stderr), self.stderr
        finally:
            self._close()
