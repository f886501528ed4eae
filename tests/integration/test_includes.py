"""The check of includes can fail."""

import subprocess
import sys

import pytest

from support import ROOT


@pytest.mark.parametrize(
    ("file", "included", "cause"),
    [
        ("daemon/ops/a.c", '"daemon/objects/tensor.h"', ""),
        ("daemon/ops/a.c", '"daemon/session/call.h"', "daemon/ops may not use daemon/session"),
        ("daemon/ops/a.c", '"daemon/registry/handle.h"', "daemon/ops may not use daemon/registry"),
        ("daemon/plan/a.h", '"proto/tensord.pb-c.h"', "may not know the wire format"),
        ("daemon/objects/a.c", '"daemon/registry/names.h"', "daemon/objects may not use daemon/registry"),
        ("daemon/session/a.c", '"daemon/verbs/verbs.h"', "daemon/session may not use daemon/verbs"),
        ("daemon/base/a.c", '"kernels/job.h"', "daemon/base may not use kernels"),
        ("client/lib/state/a.c", '"daemon/ops/table.def"', ""),
        ("client/lib/state/a.c", '"daemon/ops/table.h"', "client/lib/state may not use daemon/ops"),
        ("client/cli/a.c", '"daemon/ops/table.def"', "client/cli may not use daemon/ops"),
        ("client/lib/state/a.c", '"daemon/base/list.h"', "client/lib/state may not use daemon/base"),
        ("client/lib/state/a.c", '"client/lib/session/pump.h"', "client/lib/state may not use client/lib/session"),
        ("client/lib/transport/a.c", '"client/lib/state/client.h"', "may not use client/lib/state"),
        ("client/python/core/a.c", '"client/lib/bindings.h"', ""),
        ("client/python/core/a.c", '"client/lib/state/draft.h"', "client/python may not use client/lib/state"),
        ("client/cli/a.c", '"client/lib/base/deadline.h"', "client/cli may not use client/lib/base"),
        ("kernels/cpu/a.h", "<protobuf-c/protobuf-c.h>", "may not know the wire format"),
        ("daemon/ops/a.c", '"kernels/cpu/cpu.h"', "may name a kernel"),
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
