"""Calls that fail on a bare socket, and while a connection moves to its request ring. The other sweeps use the ring."""

import pytest

from faults.injector import ONCE
from faults.scenarios import SCENARIOS, SMALL, Scenario
from faults.sweep import FLAGS, rig_with, sweep

on_each_side = pytest.mark.parametrize("side", ["daemon", "client"])


@on_each_side
def test_the_bare_socket(injector, side):
    with rig_with(injector, side, *FLAGS, "--ring-after", 0) as rig:
        for name in "put_by_name", "get_with_a_view", "get_from_a_queue":
            sweep(rig, SCENARIOS[name], ONCE)


@on_each_side
def test_moving_to_the_ring(injector, side):
    def set_up(client, held):
        x = held(client.put(SMALL))
        return lambda: [-x for _ in range(12)]

    with rig_with(injector, side, *FLAGS, "--ring-after", 12) as rig:
        for _ in range(12):  # The witness's ring must not count as a leak.
            rig.clear()
        sweep(rig, Scenario(set_up), ONCE)
