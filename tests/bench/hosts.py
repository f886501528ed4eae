"""Two hosts on this machine: network namespaces that a veth pair joins to each other, and to nothing else."""

import contextlib
import ctypes
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

INTERFACE = "wire"
CLONE_NEWNET = 0x40000000


class Host:
    """Its namespace lasts while a process is in it, so none is left behind however this one ends."""

    def __init__(self, pid: int, address: str) -> None:
        self.pid, self.address = pid, address
        self.prefix = ["nsenter", f"--net=/proc/{pid}/ns/net", "env", f"GLOO_SOCKET_IFNAME={INTERFACE}"]

    def run(self, command: str) -> None:
        subprocess.run([*self.prefix, *command.split()], check=True)

    def enter(self) -> None:
        """Moves the calling thread here, and so the threads that it starts."""
        with open(f"/proc/{self.pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE

    def bytes_sent(self) -> int:
        counters = Path(f"/proc/{self.pid}/net/dev").read_text().partition(f"{INTERFACE}:")[2]
        return int(counters.split()[8])

    def throttle(self, megabits: int) -> None:
        """Limits what it sends in a second."""
        self.run(f"tc qdisc add dev {INTERFACE} root tbf rate {megabits}mbit burst 256kb limit 8mb")

    def unplug(self) -> None:
        """From now on its packets vanish, and no connection is told."""
        self.run(f"ip link set {INTERFACE} down")


@contextlib.contextmanager
def _host(address: str) -> Iterator[Host]:
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        if not holder.stdout.readline():
            raise OSError("cannot make a network namespace")
        try:
            yield Host(holder.pid, address)
        finally:
            holder.kill()


@contextlib.contextmanager
def two_hosts() -> Iterator[tuple[Host, Host]]:
    """Needs root, if only that of `unshare --map-root-user`."""
    with _host("192.0.2.1") as first, _host("192.0.2.2") as second:
        first.run(f"ip link add {INTERFACE} type veth peer name {INTERFACE} netns {second.pid}")
        for host in first, second:
            host.run(f"ip address add {host.address}/30 dev {INTERFACE}")
            host.run("ip link set lo up")
            host.run(f"ip link set {INTERFACE} up")
        yield first, second
