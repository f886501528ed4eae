"""The examples in docs/torch.md. test_torch.py runs them."""

import re

import torch

from compat import listing
from support import ROOT, forked


def test_the_examples_in_the_manual_run():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "torch.md").read_text(), re.DOTALL)
    assert len(blocks) >= 4
    torch.set_num_threads(1)  # Its pool does not survive a fork.
    with forked(lambda _: exec("\n".join(blocks), {})):
        pass


def test_the_surface_only_grows_and_only_on_purpose():
    listing.check("python-torch")
