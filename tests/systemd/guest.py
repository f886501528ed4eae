"""A small Debian in qemu, with systemd as its first process, that runs commands sent down a serial line."""

import contextlib
import os
import select
import shutil
import subprocess
import time

from support import need_program

PATIENCE_S = 100  # Every instruction is emulated.
POLL_S = 0.3  # The guest has one processor, which asking takes from what is awaited.

# Each message ends in a NUL. The agent starts no program of its own, since every start is slow under emulation.
AGENT = r"""
stty -F /dev/ttyS1 raw -echo
exec 3<>/dev/ttyS1
printf 'ready\0' >&3
while read -r -d '' command <&3; do
    (set -e -o pipefail; eval "$command") >/run/output 2>&1 </dev/null 3>&-
    printf '%d %s\0' $? "$(</run/output)" >&3
done
"""

FILES = {
    "agent": AGENT,
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nalice:x:1000:1000::/home/alice:/bin/sh\nbob:x:1001:1001::/:/bin/sh\n",
    "etc/group": "root:x:0:\nalice:x:1000:\nbob:x:1001:\nvideo:x:44:\nrender:x:105:\n",
    "etc/machine-id": "0123456789abcdef0123456789abcdef\n",
    "etc/systemd/system/agent.service": "[Unit]\nWants=basic.target\nAfter=basic.target\n"
    "[Service]\nExecStart=/bin/bash /agent\nEnvironment=SYSTEMD_COLORS=0\n",
}


class Guest:
    def __init__(self, qemu, console):
        self._qemu, self._console = qemu, console

    def _receive(self):
        message, line = b"", self._qemu.stdout.fileno()
        while select.select([line], [], [], PATIENCE_S)[0] and (piece := os.read(line, 65536)):
            message += piece
            if message.endswith(b"\0"):
                return message[:-1].decode()
        self._qemu.kill()  # A late answer would be taken for the next command's.
        raise AssertionError(f"the guest is silent\n{self._console.read_text(errors='replace')}")

    def wait_for_boot(self):
        assert self._receive() == "ready"

    def attempt(self, script):
        """Runs bash with -e, and returns the exit status and the output."""
        self._qemu.stdin.write(script.encode() + b"\0")
        self._qemu.stdin.flush()
        status, output = self._receive().split(" ", 1)
        return int(status), output.strip()

    def run(self, script):
        """The output of a script that must succeed."""
        status, output = self.attempt(script)
        assert status == 0, f"{script}\n{output}\n{self.attempt('journalctl -n 30 --no-hostname')[1]}"
        return output

    def refusal(self, script):
        """The output of a script that must fail."""
        status, output = self.attempt(script)
        assert status != 0, f"{script}\n{output}"
        return output

    def wait_for(self, script, condition=bool):
        """Repeats a script until it succeeds with an output that meets the condition, and returns that."""
        deadline = time.monotonic() + PATIENCE_S
        while (result := self.attempt(script))[0] != 0 or not condition(result[1]):
            assert time.monotonic() < deadline, f"{script}\n{result[1]}"
            time.sleep(POLL_S)
        return result[1]


def make_disk(root, files, folder):
    copy = folder / "root"
    subprocess.run(["cp", "-a", root, copy], check=True)
    for name, contents in FILES.items():
        (copy / name).write_text(contents)
    for file in files:
        shutil.copy(file, copy)
    command = [need_program("mke2fs"), "-q", "-t", "ext4", "-d", copy, folder / "disk", "400M"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(copy)
    return folder / "disk"


@contextlib.contextmanager
def booted(root, files, folder):
    """A guest that has the files in its /. It has no network."""
    disk, console = make_disk(root, files, folder), folder / "console"
    command = [
        *(need_program("qemu-system-x86_64"), "-accel", "tcg", "-m", "768", "-nodefaults", "-no-reboot"),
        *("-display", "none", "-serial", f"file:{console}", "-serial", "stdio", "-kernel", root / "boot" / "vmlinuz"),
        *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe", "-device", "nvme,drive=disk,serial=1"),
        "-append",
        # On a busy host the kernel's check of its timer can fail, which is a panic.
        "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1 mitigations=off init=/lib/systemd/systemd "
        "systemd.unit=agent.service no_timer_check",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as qemu:
        try:
            guest = Guest(qemu, console)
            guest.wait_for_boot()
            yield guest
        finally:
            qemu.kill()
            disk.unlink()
