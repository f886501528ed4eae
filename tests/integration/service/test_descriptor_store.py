"""Whether there is a store, when $FDSTORE does not say. systemd sets it only from release 254 on."""

import subprocess

import pytest

LIBRARY = """
int sd_listen_fds_with_names(void) { return 0; }
int sd_pid_notify_with_fds(void) { return 1; }
int sd_notify_barrier(void) { return 1; }
int sd_watchdog_enabled(void) { return 0; }
#if RELEASE >= 254
int sd_pid_notifyf_with_fds(void) { return 1; }
#endif
"""


@pytest.mark.parametrize(
    ("release", "variables", "has_store"),
    [
        (252, {}, True),
        (252, {"MEMORY_PRESSURE_WATCH": "/dev/null"}, False),
        (254, {}, False),
        (254, {"FDSTORE": 8192}, True),
    ],
)
def test_an_unset_variable_means_no_store_from_254_on(start_daemon, tmp_path, release, variables, has_store):
    command = ["cc", "-shared", "-fPIC", f"-DRELEASE={release}", "-xc", "-", "-o", tmp_path / "libsystemd.so.0"]
    subprocess.run(command, input=LIBRARY, text=True, check=True)
    manager = {"LD_LIBRARY_PATH": tmp_path, "NOTIFY_SOCKET": tmp_path / "notify"}
    daemon = start_daemon(env=manager | {"FDSTORE": None, "MEMORY_PRESSURE_WATCH": None} | variables)
    assert (daemon.connect().stats()["journal_bytes"] > 0) == has_store
    assert ("no tensor will survive a restart" not in daemon.stderr) == has_store


def test_descriptors_that_come_back_prove_a_store(supervise):
    supervisor = supervise()
    supervisor.connect().publish("x", 1)
    supervisor.env = {"FDSTORE": None, "MEMORY_PRESSURE_WATCH": "/dev/null"}
    supervisor.restart()
    assert supervisor.connect().list() == ["x"]
