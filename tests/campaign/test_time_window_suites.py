"""The shipped suites for time curves and distance zones pass a correct relay, and fail a misset one."""

import pytest

import rig
from rig.errors import InputError
from rig.simulation.study import load_study

FAST_CURVE = {"curve": "ieee-moderately-inverse", "time_multiplier": 0.2, "reset_curve": "inverse"}
EARTH_CURVE = {"earth_pickup_a": 200, "earth_curve": "iec-standard-inverse", "earth_time_multiplier": 0.1}


def run_suite(directory, suite, table, settings=None, bench="reference"):
    return rig.run(suite, table, settings=settings, bench=bench, out=directory / "run", jobs=1, report=False)


def test_nominal_times_match_published_table():
    # The IEEE very inverse curve at a time dial of 1, as relay manuals tabulate it.
    expected_ms = {2: 7028, 3: 2942, 5: 1308, 10: 689}
    study = load_study("overcurrent-curves", {"curve": "ieee-very-inverse", "time_multiplier": 1})
    events = study.realise("constant_current", {"multiple": list(expected_ms), "open_phase": 3})
    assert events.parameters["nominal_operate_ms"] == pytest.approx(list(expected_ms.values()), abs=0.6)


@pytest.mark.parametrize("bench", ["reference", pytest.param("virtual-mcu", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("suite", "relay", "settings"),
    [
        ("overcurrent-curves", "overcurrent", FAST_CURVE),
        ("earth-fault-curves", "overcurrent", {}),
        ("distance-zones", "mho", {}),
        ("distance-zones", "quadrilateral", {}),
    ],
)
def test_correctly_set_relay_passes(tmp_path, suite, relay, settings, bench):
    assert run_suite(tmp_path, suite, relay, settings, bench).verdict == "pass"


@pytest.mark.parametrize(
    "error",
    [
        {"time_multiplier": 0.19},
        {"time_multiplier": 0.21},
        {"curve": "ieee-very-inverse"},
        {"curve": "instantaneous"},
        {"reset_curve": "instantaneous"},
        {"reset_curve": "definite-time", "reset_ms": 1000},
    ],
)
def test_misset_phase_element_fails(tmp_path, error):
    table = rig.load_table("overcurrent", FAST_CURVE | error)
    assert run_suite(tmp_path, "overcurrent-curves", table, FAST_CURVE).verdict == "fail"


@pytest.mark.parametrize(
    ("suite", "relay", "settings"),
    [
        ("earth-fault-curves", "overcurrent", EARTH_CURVE | {"earth_time_multiplier": 0.09}),
        ("distance-zones", "mho", {"zone2_delay_ms": 250}),
        ("distance-zones", "mho", {"zone3_reach_factor": 2.2}),
        ("distance-zones", "mho", {"fuse_failure_blocking": 0}),
    ],
)
def test_misset_earth_element_or_zone_fails(tmp_path, suite, relay, settings):
    assert run_suite(tmp_path, suite, rig.load_table(relay, settings)).verdict == "fail"


def test_unknown_curve_is_rejected_by_the_suite():
    with pytest.raises(InputError, match="there is no time curve 'normal'; there are definite-time"):
        load_study("overcurrent-curves", {"curve": "normal"})
