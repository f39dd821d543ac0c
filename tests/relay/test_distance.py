"""The distance relays' zones, timers and fuse-failure blocking, on phasors whose impedance is known."""

import cmath

import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.reference import execute_table
from rig.relay.registry import load_table

PHASES = np.exp(-2j * np.pi * np.arange(3) / 3)
RATED_V = 110e3 / np.sqrt(3) * PHASES
LOAD_A = cmath.rect(600, -0.5) * PHASES
#: Both relays' default reach along the line angle.
REACH_OHM = cmath.rect(41, np.radians(73.3))

pytestmark = pytest.mark.parametrize("relay", ["mho", "quadrilateral"])


def make_three_phase_fault(reach_fraction):
    current = np.sign(reach_fraction) * RATED_V / (20j + abs(reach_fraction) * REACH_OHM)
    return current, current * reach_fraction * REACH_OHM


def make_earth_fault(reach_fraction):
    current, voltage = make_three_phase_fault(reach_fraction)
    return np.array([current[0] / 1.67, 0, 0]), np.r_[voltage[0], RATED_V[1:]]


def play_states(relay, states, settings=None, frequency_pu=1.0):
    """Return the times in ms of each output's edges, from the second state. A state is (I, V, ms)."""
    table = load_table(relay, settings)
    phasors = np.concatenate([np.tile(np.r_[i, v], (ms, 1)) for i, v, ms in states])
    rotation = np.exp(2j * np.pi * frequency_pu * np.arange(len(phasors)) / 20)[:, None]
    full_scale = np.array(list(table.acquisition.full_scale.values()))
    codes = np.rint(np.sqrt(2) * (phasors * rotation).real / full_scale * 32767).astype(np.int16)
    trace = execute_table(table, codes[None])
    return {
        name: (np.flatnonzero(np.diff(output[0], prepend=False)) - states[0][2]).tolist()
        for name, output in trace.outputs.items()
    }


def get_closed_outputs(edges):
    return {name for name, times in edges.items() if times}


@pytest.mark.parametrize("make_fault", [make_three_phase_fault, make_earth_fault])
@pytest.mark.parametrize(
    ("reach_fraction", "expected"),
    [
        (0.05, {"trip", "zone1", "zone2", "zone3"}),
        (0.97, {"trip", "zone1", "zone2", "zone3"}),
        (1.45, {"zone2", "zone3"}),
        (1.55, {"zone3"}),
        (2.42, {"zone3"}),
        (2.58, set()),
        (20, set()),
        (-0.2, set()),
    ],
)
def test_zones_operate_within_their_reach_after_their_delay(relay, make_fault, reach_fraction, expected):
    edges = play_states(relay, [(LOAD_A, RATED_V, 60), (*make_fault(reach_fraction), 900)])
    assert get_closed_outputs(edges) == expected
    assert edges["zone1"][:1] == edges["trip"]
    for name, delay_ms in {"zone1": 0, "zone2": 300, "zone3": 800}.items():
        assert all(delay_ms <= time_ms <= delay_ms + 30 for time_ms in edges[name][:1])


def test_fault_cleared_elsewhere_resets_zone_2(relay):
    fault, load = (*make_three_phase_fault(1.3), 250), (LOAD_A, RATED_V, 60)
    assert not get_closed_outputs(play_states(relay, [load, fault, load, fault, load]))


@pytest.mark.parametrize(("trip_zones", "reach_fraction", "delay_ms"), [(2, 1.3, 300), (3, 2, 800)])
def test_trip_zones_adds_backup_zones_to_trip(relay, trip_zones, reach_fraction, delay_ms):
    states = [(LOAD_A, RATED_V, 60), (*make_three_phase_fault(reach_fraction), 900)]
    assert delay_ms < play_states(relay, states, {"trip_zones": trip_zones})["trip"][0] < delay_ms + 25
    assert not play_states(relay, states, {"trip_zones": trip_zones - 1})["trip"]


@pytest.mark.parametrize("remaining", [(0, 1, 1), (0.1, 0.1, 1), (0.1, 0.1, 0.1)])
@pytest.mark.parametrize(("half_cycles", "frequency_pu"), [(1, 1), (2, 0.98), (2, 1.02)])
def test_fuse_failure_blocks_every_zone(relay, remaining, half_cycles, frequency_pu):
    settings = {"half_cycles": half_cycles, "confirm": 1, "trip_zones": 3}
    failed_v = RATED_V * remaining
    states = [(LOAD_A, RATED_V, 45), (LOAD_A, failed_v, 200), (2 * LOAD_A, failed_v, 900)]
    edges = play_states(relay, states, settings, frequency_pu)
    assert get_closed_outputs(edges) == {"fuse_failure"}
    assert len(edges["fuse_failure"]) == 1
    if remaining[1] < 1:
        assert play_states(relay, states, settings | {"fuse_failure_blocking": 0}, frequency_pu)["trip"]


def test_zones_return_with_the_voltage(relay):
    load = (LOAD_A, RATED_V, 100)
    edges = play_states(relay, [load, (LOAD_A, 0 * RATED_V, 200), load, (*make_earth_fault(0.5), 100)])
    assert 200 < edges["fuse_failure"][1] < 225
    assert 300 < edges["trip"][0] < 325


def test_dead_line_does_not_block_closing_onto_a_fault(relay):
    dead_line = (0 * LOAD_A, 0 * RATED_V, 300)
    edges = play_states(relay, [(0 * LOAD_A, RATED_V, 100), dead_line, (*make_three_phase_fault(0.5), 100)])
    assert get_closed_outputs(edges) == {"trip", "zone1"}


def test_zone_3_shorter_than_zone_2_is_rejected(relay):
    with pytest.raises(InputError, match=r"zone3_reach_factor \(2.5\) must be at least"):
        load_table(relay, {"zone2_reach_factor": 3})


def test_relay_without_auxiliary_outputs_trips_at_the_same_sample(relay):
    states = [(LOAD_A, RATED_V, 60), (*make_earth_fault(0.8), 400)]
    expected = {"trip": play_states(relay, states)["trip"]}
    assert play_states(relay, states, {"auxiliary_outputs": 0}) == expected != {"trip": []}


def test_earth_fault_just_above_least_current_is_not_blocked(relay):
    current = np.array([cmath.rect(53, -1.28), 0, 0])
    voltage = np.r_[1.67 * current[0] * 0.5 * REACH_OHM, RATED_V[1:]]
    edges = play_states(relay, [(0 * LOAD_A, RATED_V, 100), (current, voltage, 200)], {"full_scale_a": 5000})
    assert get_closed_outputs(edges) == {"trip", "zone1"}
