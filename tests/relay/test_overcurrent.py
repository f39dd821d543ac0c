"""The overcurrent relay's operate and reset times, against the closed forms of its curves."""

import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.reference import execute_table
from rig.relay.registry import load_table

#: Seconds at the multiple m, for a time multiplier of 1.
OPERATE_TIME = {
    "definite-time": lambda m: 1.0,
    "iec-standard-inverse": lambda m: 0.14 / (m**0.02 - 1),
    "iec-very-inverse": lambda m: 13.5 / (m - 1),
    "iec-extremely-inverse": lambda m: 80 / (m**2 - 1),
    "iec-long-time-inverse": lambda m: 120 / (m - 1),
    "ieee-moderately-inverse": lambda m: 0.0515 / (m**0.02 - 1) + 0.114,
    "ieee-very-inverse": lambda m: 19.61 / (m**2 - 1) + 0.491,
    "ieee-extremely-inverse": lambda m: 28.2 / (m**2 - 1) + 0.1217,
}
BALANCED, PHASE_B = (1, 1, 1), (0, 1, 0)
PREFAULT_S = 0.1


def play_steps(settings, steps, phases=BALANCED):
    """Return the trip output for `steps`, a list of (rms amperes, seconds), and its sample rate."""
    table = load_table("overcurrent", settings)
    rate_hz = table.acquisition.rate_hz
    rms_a = np.concatenate([np.full(round(s * rate_hz), a) for a, s in [(0, PREFAULT_S), *steps]])
    angles = 2 * np.pi * (np.arange(len(rms_a))[:, None] / 20 - np.arange(3) / 3)
    amperes = np.sqrt(2) * rms_a[:, None] * np.sin(angles) * phases
    codes = np.rint(amperes / table.acquisition.full_scale["ia"] * 32767).clip(-32768, 32767)
    trace = execute_table(table, codes.astype(np.int16)[None])
    return trace.trip_output[0, round(PREFAULT_S * rate_hz) :], rate_hz


def measure_operate_time(settings, steps, phases=BALANCED):
    output, rate_hz = play_steps(settings, steps, phases)
    return output.argmax() / rate_hz if output.any() else None


def within_tolerance(expected_s):
    return pytest.approx(expected_s, rel=0.03, abs=0.03)


@pytest.mark.parametrize("curve", OPERATE_TIME)
def test_operate_time_follows_curve(curve):
    for multiplier, multiple in [(0.05, 1.2), (0.025, 20), (0.1, 2), (1, 5), (1.5, 30), (15, 20)]:
        expected_s = multiplier * OPERATE_TIME[curve](multiple)
        settings = {"curve": curve, "time_multiplier": multiplier, "pickup_a": 400}
        steps = [(400 * multiple, 1.05 * expected_s + 0.05)]
        assert measure_operate_time(settings, steps) == within_tolerance(expected_s)


@pytest.mark.parametrize("curve", ["definite-time", "iec-standard-inverse", "ieee-extremely-inverse"])
def test_current_below_pickup_never_trips(curve):
    assert measure_operate_time({"curve": curve, "time_multiplier": 0.001}, [(990, 20)]) is None


@pytest.mark.parametrize("curve", ["iec-standard-inverse", "iec-very-inverse", "ieee-extremely-inverse"])
@pytest.mark.parametrize(("first", "second"), [(2, 8), (6, 3)])
def test_changing_current_is_integrated(curve, first, second):
    first_s, second_s = 0.4 * OPERATE_TIME[curve](first), 0.6 * OPERATE_TIME[curve](second)
    steps = [(1000 * first, first_s), (1000 * second, 2 * second_s)]
    assert measure_operate_time({"curve": curve, "frequency_hz": 60}, steps) == within_tolerance(
        first_s + second_s
    )


@pytest.mark.parametrize(
    ("curve", "reset", "pause_multiple", "pause_s", "retained_fraction"),
    [
        ("iec-very-inverse", {}, 0, 0.05, 0),
        ("definite-time", {}, 0.9, 0.05, 0),
        ("iec-very-inverse", {"reset_curve": "definite-time", "reset_ms": 500}, 0, 0.47, 0.6),
        ("iec-very-inverse", {"reset_curve": "definite-time", "reset_ms": 500}, 0, 0.53, 0),
        ("ieee-moderately-inverse", {"reset_curve": "inverse"}, 0, 2, 0.6 - 2 / (2 * 4.85)),
        ("ieee-very-inverse", {"reset_curve": "inverse"}, 0.5, 20, 0.6 - 20 * 0.75 / (2 * 21.6)),
        ("ieee-extremely-inverse", {"reset_curve": "inverse"}, 0, 20, 0.6 - 20 / (2 * 29.1)),
        ("ieee-moderately-inverse", {"reset_curve": "inverse"}, 0, 20, 0),
    ],
)
def test_reset_retains_expected_fraction(curve, reset, pause_multiple, pause_s, retained_fraction):
    full_s = 2 * OPERATE_TIME[curve](4)
    steps = [(4000, 0.6 * full_s), (1000 * pause_multiple, pause_s), (4000, 1.1 * full_s)]
    operate_s = measure_operate_time({"curve": curve, "time_multiplier": 2} | reset, steps)
    assert operate_s - 0.6 * full_s - pause_s == within_tolerance((1 - retained_fraction) * full_s)


def test_output_opens_with_the_current_while_the_timer_is_still_full():
    settings = {"curve": "ieee-very-inverse", "reset_curve": "inverse", "release": 5}
    output, _ = play_steps(settings, [(10_000, 1), (0, 1)])
    assert output[999]
    assert not output[1030:].any()


@pytest.mark.parametrize("multiple", [2, 20, 45])
def test_earth_element_times_residual_current_on_its_own_curve(multiple):
    settings = {"pickup_a": 5000, "curve": "iec-long-time-inverse", "earth_pickup_a": 100}
    settings |= {"earth_curve": "iec-standard-inverse", "earth_time_multiplier": 0.3}
    steps = [(100 * multiple, 4)]
    assert measure_operate_time(settings, steps, PHASE_B) == within_tolerance(
        0.3 * OPERATE_TIME["iec-standard-inverse"](multiple)
    )
    assert measure_operate_time(settings, steps, BALANCED) is None


def test_earth_element_is_off_by_default_and_instantaneous_when_set():
    assert measure_operate_time({}, [(500, 1)], PHASE_B) is None
    assert measure_operate_time({"earth_pickup_a": 200}, [(500, 1)], PHASE_B) < 0.02


def test_curve_name_ignores_case_and_separator():
    assert load_table("overcurrent", {"curve": "IEC Very_Inverse"}).description.settings["curve"] == (
        "iec-very-inverse"
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curve": "inverse"}, "curve must be one of instantaneous, definite-time, iec-standard-inverse"),
        ({"time_multiplier": 0}, "time_multiplier must be from 0.001 to 300"),
        ({"earth_pickup_a": -1}, "earth_pickup_a must be above 0, or 0 to disable"),
        ({"curve": "iec-very-inverse", "reset_curve": "inverse"}, "needs an IEEE curve"),
    ],
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(InputError, match=message):
        load_table("overcurrent", settings)
