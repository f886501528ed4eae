"""A few seconds of `make soak`."""

import pytest

from soak import gauges, run
from support import SANITIZED


@pytest.mark.skipif(SANITIZED, reason="forking 32 sanitized Pythons takes too long")
def test_a_short_soak_loses_and_leaves_nothing():
    done = run.check(seconds=2, transports=["socket", "ring"])
    assert done["clients killed"] >= 4 and done["bundles published"] > 0 and done["items received"] > 0


def test_a_gauge_that_grows_is_noticed():
    earlier = dict.fromkeys(gauges.TOLERANCES, 100)
    gauges.check_flat(earlier, {**earlier, "descriptors": 103}, "")
    with pytest.raises(AssertionError, match="descriptors"):
        gauges.check_flat(earlier, {**earlier, "descriptors": 130}, "")
