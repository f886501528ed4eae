"""Starting and stopping: flags, the socket file, and signals."""

import concurrent.futures
import contextlib
import os
import resource
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tensord
from support import MIB, PATIENCE_S, ROOT, Daemon, wait_until
from support.wire import Wire, handle


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory() as path:
        yield Path(path)


def run(build, *flags):
    return subprocess.run([build / "tensord", *flags], capture_output=True, text=True, timeout=PATIENCE_S)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_during_ops_and_waits(daemon, dial, number):
    waiting, working = dial(), dial()
    waiting.send("Get", 1, name="x", timeout_ms=60_000)
    waiting.call("Publish", name="kept", value=np.ones(3, np.float32))
    working.call("Fill", 1, dims=[8 * MIB], value=np.ones(1, np.float32))
    for i in range(50):
        working.send("Snapshot", 2, input=handle(1), fields={"release": [2] * bool(i)})
    working.receive()
    daemon.process.send_signal(number)
    assert daemon.process.wait(PATIENCE_S) == 0
    waiting.expect(0, "UNAVAILABLE", "shutting down")
    assert not os.path.exists(daemon.address)


def test_it_needs_no_standard_streams(build, folder):
    with subprocess.Popen(
        ["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", build / "tensord", "--socket", folder / "s"]
    ) as p:
        try:
            tensord.connect(folder / "s", timeout=PATIENCE_S).close()
            streams = [os.readlink(f"/proc/{p.pid}/fd/{fd}") for fd in range(3)]
        finally:
            p.terminate()
    assert (p.returncode, streams) == (0, ["/dev/null"] * 3)


def test_the_socket_is_private(daemon):
    assert stat.S_IMODE(os.stat(daemon.address).st_mode) == 0o600


def test_a_stale_socket_is_replaced(start_daemon, folder):
    first = start_daemon(address=folder / "socket")
    version = first.connect().publish("x", 1)
    first.kill()
    assert (folder / "socket").is_socket()
    assert start_daemon(address=folder / "socket").connect().publish("x", 1) > version


def test_a_live_daemons_socket_is_left_alone(start_daemon, daemon):
    with pytest.raises(RuntimeError, match="another daemon is already listening"):
        start_daemon(address=daemon.address)
    with daemon.paused(), pytest.raises(RuntimeError, match="another daemon is already listening"):
        start_daemon(address=daemon.address)
    assert daemon.connect().list() == []


def test_of_daemons_that_start_together_one_wins(folder):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(folder / "socket"))
    with concurrent.futures.ThreadPoolExecutor(6) as pool, contextlib.ExitStack() as stack:
        starts = [pool.submit(Daemon, address=folder / "socket") for _ in range(6)]
        (winner,) = [stack.enter_context(start.result()) for start in starts if not start.exception()]
        assert winner.connect().list() == []


def test_stopping_leaves_a_successors_socket(start_daemon, folder):
    first = start_daemon(address=folder / "socket")
    (folder / "socket").unlink()
    second = start_daemon(address=folder / "socket")
    assert first.stop() == 0
    assert second.connect().list() == []


def test_other_files_are_never_replaced(start_daemon, folder):
    (folder / "notes").write_text("mine")
    with pytest.raises(RuntimeError, match="is not a socket"):
        start_daemon(address=folder / "notes")
    assert (folder / "notes").read_text() == "mine"


def test_the_longest_path_works_and_a_longer_one_is_refused(start_daemon, folder):
    longest = f"{folder}/".ljust(107, "s")
    with pytest.raises(RuntimeError, match="1 to 107 bytes, got 108"):
        start_daemon(address=longest + "s")
    assert not list(folder.iterdir())
    assert start_daemon(address=longest).connect().list() == []


def test_a_missing_folder_is_named(start_daemon, folder):
    with pytest.raises(RuntimeError, match="absent/socket': its folder does not exist"):
        start_daemon(address=folder / "absent" / "socket")


@pytest.mark.parametrize("variable", ["TENSORD_SOCKET", "XDG_RUNTIME_DIR"])
def test_the_default_socket_comes_from_the_environment(build, folder, variable):
    path = folder / "tensord.sock"
    environment = {**os.environ, "TENSORD_SOCKET": "", variable: path if variable == "TENSORD_SOCKET" else folder}
    with subprocess.Popen([build / "tensord"], env=environment, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.terminate()
    assert f"listening on {path}" in line and process.returncode == 0


def test_it_ends_with_its_owner(start_daemon):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as owner:
        daemon = start_daemon("--owner", owner.pid)
    assert daemon.process.wait(PATIENCE_S) == 0
    with pytest.raises(RuntimeError, match=f"there is no process {owner.pid}"):
        start_daemon("--owner", owner.pid)


def test_connections_past_the_descriptor_limit_are_told_so(build, folder):
    address = str(folder / "socket")
    command = [build / "tensord", "--socket", address]
    with contextlib.ExitStack() as stack:
        process = subprocess.Popen(command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
        stack.enter_context(process)
        stack.callback(process.terminate)
        wait_until(lambda: os.path.exists(address) and socket.socket(socket.AF_UNIX).connect_ex(address) == 0)
        wires = [Wire(address, hello=False) for _ in range(40)]
        for wire in wires:
            stack.callback(wire.socket.close)
        wires[-1].expect(0, "RESOURCE_EXHAUSTED", "connections")
        wires[0].call("Hello", protocol=1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--memory", "lots"], "--memory: expected a size such as 512M, 8G or 50%, got 'lots'"),
        (["--threads=0"], "--threads: expected a number from 1 to 1024, got '0'"),
        (["--mem", "1G"], "unknown flag '--mem'"),
        (["--socket"], "--socket: expected a PATH after it"),
    ],
)
def test_a_bad_flag_is_named(build, flags, cause):
    result = run(build, *flags)
    assert result.returncode == 2 and cause in result.stderr


def test_a_bad_device_is_named(start_daemon):
    with pytest.raises(RuntimeError, match="--device: expected a device such as cpu, gpu:0 or opencl:0, got 'tpu'"):
        start_daemon("--device", "tpu")


def test_a_label_stays_text_in_the_log(start_daemon):
    daemon = start_daemon("--log-level", "debug")
    daemon.connect(label="a\nb\x1b[31m")
    assert "(a\\x0ab\\x1b[31m) has connected" in daemon.stderr


def test_the_manual_has_every_flag_and_counter(build, client):
    manual = (ROOT / "docs" / "daemon.md").read_text()
    flags = [line.split()[0] for line in run(build, "--help").stdout.splitlines() if line.startswith("  --")]
    assert flags and [name for name in flags + list(client.stats()) if f"`{name}" not in manual] == []


def test_the_op_reference_is_current(build):
    written = subprocess.check_output([sys.executable, ROOT / "scripts" / "ops_reference.py", build / "tensorctl"])
    assert written == (ROOT / "docs" / "ops.md").read_bytes(), "run make reference"
