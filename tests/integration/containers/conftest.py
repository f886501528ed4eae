import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sandbox(tmp_path_factory):
    """`sandbox("punch remove")` gives the variables that put a program under sandbox.c, with those words."""
    library = tmp_path_factory.mktemp("sandbox") / "sandbox.so"
    source = Path(__file__).with_name("sandbox.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return lambda words: {"LD_PRELOAD": f"{os.environ.get('LD_PRELOAD', '')} {library}", "SANDBOX": words}
