"""`make test-systemd`: the Debian package under real systemd. The tests share one guest, and run in order."""

import json
import os
import re
import subprocess

import pytest

from support import BUILD, MIB, missing
from systemd.guest import booted

pytestmark = pytest.mark.timeout(300)

CONFIG = "/etc/tensord/tensord.conf"
DROP_INS = "/etc/systemd/system/tensord.service.d"
ALICE, BOB = (f"setpriv --reuid {name} --regid {name} --init-groups" for name in ("alice", "bob"))


def two_versions(folder):
    """The package, as old.deb, and as new.deb with a higher version."""
    (package,) = (BUILD / "dist").glob("tensord_*.deb")
    (folder / "old.deb").symlink_to(package)
    subprocess.run(["dpkg-deb", "--raw-extract", package, folder / "new"], check=True)
    control = folder / "new" / "DEBIAN" / "control"
    control.write_text(re.sub(r"(?m)^Version: .*", r"\g<0>+1", control.read_text()))
    subprocess.run(["dpkg-deb", "-Znone", "--build", folder / "new", folder / "new.deb"], check=True)
    return folder / "old.deb", folder / "new.deb"


@pytest.fixture(scope="module")
def guest(tmp_path_factory):
    if os.geteuid() != 0:
        missing("root")
    folder = tmp_path_factory.mktemp("guest")
    with booted(BUILD / "systemd" / "root", [*two_versions(folder), BUILD / "systemd" / "holder"], folder) as guest:
        # The guest's other packages are only unpacked, so dpkg does not know of them.
        guest.run("dpkg --force-depends --install /old.deb; systemd-sysusers --inline 'm alice tensord'")
        yield guest


def show(guest, name, unit="tensord"):
    return guest.run(f"systemctl show --value --property {name} {unit}")


def stats(guest, prefix=""):
    return json.loads(guest.run(f"{prefix} tensorctl stats --json"))


def wait_for_successor(guest, pid):
    script = "systemctl show --property MainPID,SubState tensord"
    guest.wait_for(script, lambda text: "SubState=running" in text and f"MainPID={pid}" not in text.split())


def reload(guest, text):
    """Returns once the daemon has applied the file."""
    n_reloads = "journalctl --unit tensord --output cat | grep -c ^reloaded || true"
    before = guest.run(n_reloads)
    guest.run(f"printf '%b' '{text}' >{CONFIG}; systemctl reload tensord")
    guest.wait_for(n_reloads, lambda now: now != before)


@pytest.fixture(scope="module")
def check_holder(guest):
    """Asserts that one client, which holds a view from here to the end, finds the view and its name intact."""
    guest.run(f"mkfifo /run/ask /run/answer; {ALICE} /holder held <>/run/ask 1<>/run/answer 2>&1 &")

    def check():
        assert guest.run("echo 1<>/run/ask; read -r -t 90 line <>/run/answer; echo $line") == "intact"

    check()
    return check


def test_the_first_connection_starts_the_service(guest):
    assert guest.run("systemctl is-enabled tensord.socket") == "enabled"
    assert show(guest, "ActiveState") == "inactive"
    guest.run("tensorctl ping --timeout 60; tensorctl put x 7")
    assert guest.run(f"stat -c %U /proc/{show(guest, 'MainPID')}") == "tensord"
    guest.wait_for(
        "systemctl show --value -p StatusText tensord", lambda text: text.startswith("1 name, 0 connections")
    )
    assert guest.run("journalctl --unit tensord --priority warning --quiet") == ""


def test_the_group_may_connect_and_others_may_not(guest):
    assert guest.run(f"{ALICE} tensorctl put mine 5 >/dev/null; {ALICE} tensorctl get mine") == "5"
    assert "Permission denied" in guest.refusal(f"{BOB} tensorctl get mine")


def test_the_default_budget_is_half_of_the_slices_limit(guest):
    limit = int(guest.run("cat /sys/fs/cgroup/tensord.slice/memory.max"))
    assert stats(guest)["bytes_limit"] == limit // 2
    guest.run("systemctl set-property tensord.slice MemoryMax=300M")
    reload(guest, "")
    assert stats(guest)["bytes_limit"] == 150 * MIB


def test_a_reload_applies_a_good_file_and_reports_a_bad_one(guest):
    pid = show(guest, "MainPID")
    reload(guest, r"memory = 64 MiB\r\nread-only-users = alice\r\nthreads = 3\r\n")
    guest.wait_for("systemctl show -p StatusText tensord", lambda text: "a restart is needed to change threads" in text)
    guest.wait_for("journalctl -u tensord -p warning..warning -o cat", lambda text: text.startswith("a restart is"))

    guest.refusal(rf"printf 'memory = 32M\nthreads = many\n' >{CONFIG}; systemctl reload tensord")
    guest.wait_for("journalctl -u tensord -p err -o cat", lambda text: f"{CONFIG}, line 2: threads: expected" in text)
    assert stats(guest)["bytes_limit"] == 64 * MIB
    assert "may only read" in guest.refusal(f"{ALICE} tensorctl put y 1")

    reload(guest, "")
    guest.run(f"{ALICE} tensorctl put y 1")
    assert show(guest, "MainPID") == pid


@pytest.mark.parametrize(
    "command",
    [
        "systemctl restart tensord",
        "kill -9 {pid}",
        "kill -TERM {pid}",
        "systemctl restart tensord.socket",
    ],
)
def test_tensors_outlast(guest, check_holder, command):
    pid = show(guest, "MainPID")
    guest.run(command.format(pid=pid))
    wait_for_successor(guest, pid)
    check_holder()


def test_tensors_outlast_failed_starts_while_a_client_waits(guest, check_holder):
    guest.refusal(f"echo 'memory = lots' >{CONFIG}; systemctl restart tensord")
    guest.run("tensorctl ping --timeout 90 >/run/waited &")
    # By default systemd gives up after five.
    guest.wait_for("journalctl -u tensord -p err -o cat | grep -c \"got 'lots'\"", lambda count: int(count) > 5)
    guest.run(f": >{CONFIG}")
    guest.wait_for("cat /run/waited")
    check_holder()


def test_the_watchdog_spares_a_live_daemon_and_replaces_a_stalled_one(guest, check_holder):
    seconds = 4
    guest.run(
        rf"mkdir -p {DROP_INS}; printf '[Service]\nWatchdogSec={seconds}\n' >{DROP_INS}/watchdog.conf;"
        "systemctl daemon-reload; systemctl restart tensord"
    )
    pid, fed_us = show(guest, "MainPID"), int(show(guest, "WatchdogTimestampMonotonic"))
    script = "systemctl show --value -p WatchdogTimestampMonotonic tensord"
    guest.wait_for(script, lambda now_us: int(now_us) > fed_us + seconds * 10**6)
    assert show(guest, "MainPID") == pid
    guest.run(f"kill -STOP {pid}; rm {DROP_INS}/watchdog.conf")
    wait_for_successor(guest, pid)
    assert "Watchdog timeout" in guest.run("journalctl --unit tensord --output cat")
    check_holder()


def test_the_gpu_drop_in_opens_the_sandbox(guest, check_holder):
    guest.run(
        f"mkdir -p {DROP_INS}; ln -s /usr/share/tensord/gpu.conf {DROP_INS};"
        "systemctl daemon-reload; systemctl restart tensord"
    )
    root = f"/proc/{show(guest, 'MainPID')}/root"
    guest.run(
        f"test -e {root}/dev/nvme0n1 -a -d {root}/proc/driver -a -w {root}/var/cache/tensord; rm {DROP_INS}/gpu.conf"
    )
    check_holder()


def test_an_instance_is_a_tenant_apart(guest):
    lab = "env TENSORD_SOCKET=/run/tensord-lab/tensord.sock"
    guest.run(
        "echo 'memory = 16M' >/etc/tensord/lab.conf; systemctl start tensord@lab.socket;"
        f"systemd-sysusers --inline 'm bob tensord-lab'; {BOB} {lab} tensorctl put secret 3"
    )
    assert stats(guest, lab)["bytes_limit"] == 16 * MIB
    assert "Permission denied" in guest.refusal(f"{ALICE} {lab} tensorctl get secret")
    assert "secret" not in guest.run("tensorctl ls")
    process = f"/proc/{show(guest, 'MainPID', 'tensord@lab')}"
    assert guest.run(f"stat -c %U {process}; cat {process}/cgroup").split() == [
        "tensord-lab",
        "0::/tensord.slice/tensord-lab.slice/tensord@lab.service",
    ]


def test_a_user_has_a_service_of_their_own(guest):
    # What logind would start at a login.
    guest.run(
        "systemd-run --unit alice-manager --uid alice -p Type=notify -p Delegate=yes -p RuntimeDirectory=alice "
        "-E XDG_RUNTIME_DIR=/run/alice /lib/systemd/systemd --user;"
        "mkdir -p /home/alice/.config/tensord; echo 'memory = 24M' >/home/alice/.config/tensord/tensord.conf"
    )
    session = f"{ALICE} env XDG_RUNTIME_DIR=/run/alice"
    guest.run(f"{session} systemctl --user start tensord.socket; {session} tensorctl put own 4")
    guest.run(f"{session} systemctl --user restart tensord; {session} systemctl --user reload tensord")
    assert guest.run(f"{session} tensorctl get own") == "4"
    assert stats(guest, session)["bytes_limit"] == 24 * MIB


def test_an_upgrade_restarts_every_system_daemon_and_keeps_the_tensors(guest, check_holder):
    other = "tensorctl --socket /run/tensord-other/tensord.sock"
    guest.run(f"systemctl start tensord@other.socket; {other} put kept 6")
    guest.run("dpkg --force-depends --install /new.deb")
    for unit in "tensord", "tensord@other":
        assert guest.run(f"readlink /proc/{show(guest, 'MainPID', unit)}/exe") == "/usr/bin/tensord"
    assert guest.run(f"{other} get kept") == "6"
    check_holder()


def test_a_stop_loses_the_tensors(guest):
    guest.run("tensorctl put x 1; systemctl stop tensord")
    assert json.loads(guest.run("tensorctl ls --json"))["entries"] == []


def test_removing_the_package_stops_every_system_daemon(guest):
    guest.run("dpkg --remove tensord")
    assert guest.run("systemctl list-units --no-legend --state active --type service,socket 'tensord*'") == ""
