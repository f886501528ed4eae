"""Runs this folder's check_*.py in one process of their own, since PyTorch would slow every later test that forks."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support import SANITIZED, missing


@pytest.mark.timeout(900)  # Each of those has the usual limit.
@pytest.mark.skipif(SANITIZED, reason="tensord.torch is Python alone, over calls that other tests run under sanitizers")
def test_tensord_torch():
    if not find_spec("torch"):
        missing("PyTorch (make setup-torch)")
    checks = sorted(Path(__file__).parent.glob("check_*.py"))
    subprocess.run([sys.executable, "-m", "pytest", "-q", *checks], check=True)
