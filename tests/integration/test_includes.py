"""The check of includes can fail."""

import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize(
    ("file", "included", "cause"),
    [
        ("daemon/ops/a.c", '"daemon/objects/tensor.h"', ""),
        ("daemon/registry/a.c", '"daemon/ops/table.h"', "daemon/registry may not use daemon/ops"),
        ("client/lib/a.c", '"daemon/base/list.h"', "client/lib may not use daemon/base"),
        ("kernels/cpu/a.h", "<protobuf-c/protobuf-c.h>", "may not know the wire format"),
        ("daemon/ops/a.c", '"kernels/cpu/cpu.h"', "ops name no kernel"),
        ("proto/a.c", '"../daemon/base/log.h"', "a path from the top"),
        ("daemon/new/a.c", "<stdio.h>", "is in no part"),
    ],
)
def test_includes_point_one_way(tmp_path, file, included, cause):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f"#include {included}\n")
    command = [sys.executable, ROOT / "scripts" / "check_includes.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == bool(cause) and cause in result.stderr
