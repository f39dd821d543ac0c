"""Timers, latches, counters and integrators, against sequences written out by the sample."""

import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.feature_builder import build_features
from rig.relay.table import FeatureChoice
from rig.simulation.acquisition import AcquisitionRule

RULE = AcquisitionRule(full_scale={"x": 32767, "y": 32767})


def compute_feature(expression, x, y=0, value_range=32767):
    choice = FeatureChoice(define={"result": {"value": expression, "range": value_range}})
    features = build_features(choice, RULE, {"frequency_hz": 50}, "test")
    codes = np.stack(np.broadcast_arrays(x, y), axis=1).astype(np.int16)
    return features.compute_values(codes[None])[0, :, 0] * features.features[0].step


def parse_digits(text):
    return [int(digit) for digit in text]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("delay_pickup(x > 0, 2)", "0000000110000000"),
        ("delay_pickup(x > 0, 0)", "0110011110000100"),
        ("delay_dropout(x > 0, 2)", "0111111111100111"),
        ("detect_rising_edge(x > 0)", "0100010000000100"),
        ("emit_pulse(x > 0, 3)", "0111011100000111"),
        ("latch_condition(x > 0, y > 0)", "0111110111100111"),
        ("count_edges(x > 0, y > 0)", "0111120000000111"),
        ("4 * integrate_signal(where(x > 0, 0.5, -0.25))", "0243244443210210"),
        ("4 * integrate_signal(0.25, y > 0)", "1234440123401234"),
    ],
)
def test_logic_function_gives_expected_sequence(expression, expected):
    x, y = parse_digits("0110011110000100"), parse_digits("0000001000010000")
    assert compute_feature(expression, x, y).tolist() == parse_digits(expected)


def test_timer_counts_beyond_16_bits():
    assert compute_feature("delay_pickup(x > 0, 70000)", np.ones(70_010)).argmax() == 70_000


def test_integrator_holds_its_value_without_leaking():
    x = np.r_[np.full(100, 5000), np.zeros(60_000)]
    total = compute_feature("integrate_signal(x / 1e6)", x, value_range=1)
    assert total[99] == pytest.approx(0.5, abs=1e-4)
    assert total[-1] == total[99]


def test_low_pass_filter_starts_settled_and_decays_exponentially():
    x = np.r_[np.full(10, 20_000), np.zeros(60)]
    expected = np.r_[np.full(10, 20_000), 20_000 * np.exp(-np.arange(1, 61) / 20)]
    assert compute_feature("filter_low_pass(x, 20)", x) == pytest.approx(expected, abs=5)


def test_negative_timer_duration_is_rejected():
    with pytest.raises(InputError, match="timer's duration"):
        compute_feature("delay_pickup(x > 0, -1)", [0])
