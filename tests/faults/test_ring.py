"""Calls that fail on a request ring, and while a connection moves to one. The other sweeps use the bare socket."""

import pytest

from faults.injector import LASTING, ONCE, TWICE, modes
from faults.scenarios import SCENARIOS, SMALL, Scenario
from faults.sweep import FLAGS, rig_with, sweep

QUICK = ["connect", "put_by_name", "view", "pipeline", "publish_a_bundle", "wait_for_a_name", "get_from_a_queue"]
on_each_side = pytest.mark.parametrize("side", ["daemon", "client"])


@on_each_side
@modes(ONCE, long=[TWICE, LASTING])
def test_every_scenario_over_the_ring(injector, side, mode):
    with rig_with(injector, side, *FLAGS, "--ring-after", 1) as rig:
        for _ in range(3):  # The witness's ring must not count as a leak.
            rig.clear()
        for name in SCENARIOS if mode != ONCE else QUICK:
            sweep(rig, SCENARIOS[name], mode)


@on_each_side
def test_moving_to_the_ring(injector, side):
    def set_up(client, held):
        x = held(client.put(SMALL))
        return lambda: [-x for _ in range(12)]

    with rig_with(injector, side, *FLAGS, "--ring-after", 12) as rig:
        for _ in range(12):  # The witness's ring must not count as a leak.
            rig.clear()
        sweep(rig, Scenario(set_up), ONCE)
