"""Threads and spinning follow the cgroup's CPU quota."""

import os
import subprocess

import numpy as np
import pytest

from support import MIB, pattern

N_CORES = len(os.sched_getaffinity(0))
CGROUPS = {
    "none": {"cgroup": "0::/pod/box\n", "pod/box/cpu.max": "max 100000\n"},
    "v2": {"cgroup": "0::/pod/box\n", "pod/box/cpu.max": "max 100000\n", "pod/cpu.max": "50000 100000\n"},
    "v1": {
        "cgroup": "3:cpuset:/\n2:cpu,cpuacct:/docker/id\n0::/\n",
        "cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
        "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    },
}
pytestmark = pytest.mark.parametrize("quota", CGROUPS)


@pytest.fixture
def env(sandbox, tmp_path, quota):
    for name, text in CGROUPS[quota].items():
        path = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return sandbox("loud") | {"SANDBOX_ROOT": str(tmp_path)}


def test_the_daemon(start_daemon, env, quota):
    daemon = start_daemon(env=env)
    assert daemon.stderr.count("started a thread") == (N_CORES if quota == "none" else 1)
    client = daemon.connect()
    for value in range(20):
        client.put(value).item()
    assert ("spun" in daemon.stderr) == (quota == "none")
    assert start_daemon("--threads", 3, env=env).stderr.count("started a thread") == 3


def test_a_client(build, daemon, env, quota, tmp_path):
    np.save(tmp_path / "x.npy", pattern(16 * MIB))
    command = [build / "tensorctl", "--socket", daemon.address, "put", "x", tmp_path / "x.npy"]
    said = subprocess.run(command, env=os.environ | env, capture_output=True, text=True, check=True).stderr
    assert said.count("started a thread") == (min(N_CORES, 4) - 1 if quota == "none" else 0)
    assert ("spun" in said) == (quota == "none")
