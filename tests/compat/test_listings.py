import pytest

from compat import listing
from support import SANITIZED


# PyTorch is slow to import, so its part is checked with the tests that have it.
@pytest.mark.skipif(SANITIZED, reason="the surface is that of the release build")
@pytest.mark.parametrize("part", sorted(listing.PARTS.keys() - {"python-torch"}))
def test_the_surface_changes_only_on_purpose(part):
    listing.check(part)


def test_a_fact_may_go_only_with_a_step_in_the_changelog(monkeypatch):
    assert listing.withdrawn() and not listing.unexplained(set(listing.withdrawn()))
    monkeypatch.setattr(listing, "withdrawn", lambda: {"a": "#### Pickles hold values", "b": "#### No such step"})
    assert listing.unexplained({"a", "b", "c"}) == ["b", "c"]
