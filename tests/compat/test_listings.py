import pytest

from compat import listing
from support import SANITIZED


# PyTorch is slow to import, so its part is checked with the tests that have it.
@pytest.mark.skipif(SANITIZED, reason="the surface is that of the release build")
@pytest.mark.parametrize("part", sorted(listing.PARTS.keys() - {"python-torch"}))
def test_the_surface_only_grows_and_only_on_purpose(part):
    listing.check(part)
