import cmath
from dataclasses import replace

import numpy as np
import pytest

from rig.errors import InputError
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.feature_builder import build_features
from rig.relay.features import Output
from rig.relay.phasors import fourier
from rig.relay.reference import compute_features, execute_table
from rig.relay.registry import get_table_settings, load_table
from rig.relay.table import FeatureChoice, SettingGroup
from rig.simulation.acquisition import AcquisitionRule

SETTINGS = {"frequency_hz": 50.0, "peak_a": 40_000.0, "unrelated": 1.0}
PHASES = np.exp(-2j * np.pi / 3 * np.arange(3))
LINE_DIRECTION = cmath.rect(1, np.radians(73.3))


def build_test_features(samples_per_cycle=20, sets=(), define=None, feature_function=None, settings=SETTINGS):
    full_scale = dict.fromkeys(("ia", "ib", "ic"), "peak_a") | dict.fromkeys(("va", "vb", "vc"), 150e3)
    rule = AcquisitionRule(samples_per_cycle=samples_per_cycle, full_scale=full_scale)
    return build_features(
        FeatureChoice(sets=sets, define=define or {}), rule, settings, "s.toml", feature_function
    )


def make_waveforms(phasors, sample_count=60, samples_per_cycle=20):
    return (
        np.sqrt(2)
        * (
            np.asarray(phasors) * np.exp(2j * np.pi * np.arange(sample_count) / samples_per_cycle)[:, None]
        ).real
    )


def convert_to_codes(primary, acquisition):
    counts = primary / list(acquisition.full_scale.values()) * 32767
    return np.rint(counts).clip(-32768, 32767).astype(np.int16)[None]


def compute_physical_values(features, primary):
    counts = features.compute_values(convert_to_codes(primary, features.acquisition))[0]
    return {
        feature.name: column * feature.step
        for feature, column in zip(features.features, counts.T, strict=True)
    }


@pytest.mark.parametrize("samples_per_cycle", [16, 20, 40])
def test_paper_features_match_complex_arithmetic(samples_per_cycle):
    i, v = 2000 * PHASES * np.exp(-1.1j) * [1, 2, 0.4j], 60e3 * PHASES * [1, 0.8, 0.7]
    z, s = (v - np.roll(v, -1)) / (i - np.roll(i, -1)), v * i.conj()
    sequence = [abs(x @ rotation) / 3 for x in (i, v) for rotation in (PHASES.conj(), PHASES)]
    features = build_test_features(samples_per_cycle, ["line-paper"])
    actual = np.array(
        list(
            compute_physical_values(
                features, make_waveforms(np.r_[i, v], 3 * samples_per_cycle, samples_per_cycle)
            ).values()
        )
    )[:, features.settling_samples :]
    expected = np.r_[z.real, z.imag, s.real, s.imag, abs(i), abs(v), sequence]
    magnitudes = np.r_[abs(z), abs(z), abs(s), abs(s), abs(i), abs(v), sequence]
    assert features.settling_samples == samples_per_cycle
    assert actual.shape[0] == 22
    assert (abs(actual.T - expected) < 0.004 * magnitudes).all()


def test_mimic_filter_rejects_full_dc_offset():
    def define(inputs):
        return {
            name: Output(abs(fourier(inputs["ia"], dc_cycles=dc)), 2e4)
            for name, dc in (("plain", 0), ("mimic", 1.25))
        }

    primary = make_waveforms([5000] * 6) - np.sqrt(2) * 5000 * np.exp(-np.arange(60) / 25)[:, None]
    actual = compute_physical_values(build_test_features(feature_function=define), primary)
    assert abs(actual["mimic"][20:] - 5000).max() < 5 < 300 < abs(actual["plain"][20:] - 5000).max()


def test_loop_without_current_measures_open_circuit():
    features = build_test_features(sets=["line-paper"])
    for volts in (0, 60e3):
        actual = compute_physical_values(features, make_waveforms(np.r_[0, 0, 0, volts * PHASES]))
        assert actual["r_ab"][-1] == actual["x_ab"][-1] == pytest.approx(128 * 150e3 / 40e3, rel=1e-3)


def test_sliding_sums_return_to_zero_after_full_scale_input():
    features = build_test_features(sets=["line"])
    noise = np.random.default_rng(0).choice([-32768, 32767], (1, 5000, 6)).astype(np.int16)
    noise[:, -40:] = 0
    np.testing.assert_array_equal(
        features.compute_values(noise)[0, -1], features.compute_values(0 * noise)[0, -1]
    )


def make_sliding_windows(x, window_length):
    return np.lib.stride_tricks.sliding_window_view(np.r_[np.zeros(window_length - 1), x], window_length)


def compute_run_lengths(flags):
    return np.array([next((k for k in range(n + 1) if not flags[n - k]), n + 1) for n in range(len(flags))])


@pytest.mark.parametrize(
    ("text", "range_", "expected"),
    [
        ("3 - ia * 0.37 + ib / 7 - va / 90", 3e4, lambda a, b, v: 3 - a * 0.37 + b / 7 - v / 90),
        ("-ia * ib + ia ** 2", 3e9, lambda a, b, v: -a * b + a**2),
        (
            "max(-ia, -ib, 250) - min(ia, -va / 4)",
            9e4,
            lambda a, b, v: np.maximum(-np.minimum(a, b), 250) - np.minimum(a, -v / 4),
        ),
        ("sqrt(abs(ia))", 200, lambda a, b, v: np.sqrt(abs(a))),
        ("va / (abs(ia) + 2000)", 20, lambda a, b, v: (v / (abs(a) + 2000)).clip(-20, 20)),
        ("divide(ia, ib, 0.5) * 4", 2, lambda a, b, v: np.where(b > 0, 4 * (a / b).clip(-0.5, 0.5), 0)),
        (
            "where((ia > 90) & (ib < va) | (ia < -9e3), -ib, 77)",
            4e4,
            lambda a, b, v: np.where((a > 90) & (b < v) | (a < -9e3), -b, 77),
        ),
        ("ia > 0.5 * peak_a", 1, lambda a, b, v: a > 2e4),
        ("ia - delay(ia, cycle / 4)", 8e4, lambda a, b, v: a - make_sliding_windows(a, 6)[:, 0]),
        (
            "moving_mean(ia, 7) + moving_mean(ib, 7)",
            8e4,
            lambda a, b, v: make_sliding_windows(a + b, 7).mean(axis=1),
        ),
        (
            "moving_max(ia, 11) - moving_min(ia, 3)",
            8e4,
            lambda a, b, v: make_sliding_windows(a, 11).max(axis=1) - make_sliding_windows(a, 3).min(axis=1),
        ),
        ("rms(ia)", 4e4, lambda a, b, v: np.sqrt(make_sliding_windows(a * a, 20).mean(axis=1))),
        ("lasting(ia > 0)", 32767, lambda a, b, v: compute_run_lengths(a > 0)),
        ("held(ia > 2e4, 4)", 1, lambda a, b, v: make_sliding_windows(a > 2e4, 4).any(axis=1)),
        (
            "peak_hold(ia, 9)",
            4e4,
            lambda a, b, v: (
                (make_sliding_windows(a, 200) * np.exp(np.arange(-199, 1) / 9)).max(axis=1).clip(0)
            ),
        ),
        (
            "abs(fourier(ia, 5))",
            4e4,
            lambda a, b, v: abs(np.fft.fft(make_sliding_windows(a, 20))[:, 5]) * np.sqrt(2) / 20,
        ),
        (
            "abs(fourier(ia, 2))",
            4e4,
            lambda a, b, v: abs(np.fft.fft(make_sliding_windows(a, 20))[:, 2]) * np.sqrt(2) / 20,
        ),
        (
            "imag(fourier(va, 3) * conj(fourier(ia, 3)))",
            1e9,
            lambda a, b, v: (
                (np.fft.fft(make_sliding_windows(v, 20)) * np.fft.fft(make_sliding_windows(a, 20)).conj())[
                    :, 3
                ].imag
                / 200
            ),
        ),
    ],
)
def test_expression_matches_numpy(text, range_, expected):
    features = build_test_features(define={"mine": {"value": text, "range": range_}})
    steps = np.array(list(features.acquisition.full_scale.values())) / 32767
    primary = np.random.default_rng(1).integers(-32767, 32768, (200, 6)) * steps
    expected_values = np.clip(expected(*primary.T[[0, 1, 3]]), -range_, range_)
    np.testing.assert_allclose(
        compute_physical_values(features, primary)["mine"], expected_values, atol=range_ * 5e-4
    )


def test_timer_ignores_filter_settling_samples():
    features = build_test_features(
        define={"jump": {"value": "held(abs(ia - delay(ia, cycle)) > 50, 500)", "range": 1}}
    )
    assert not compute_physical_values(features, make_waveforms([5000] * 6))["jump"].any()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ia / ib + 1", "needs its range"),
        ("(ia > 1) * ib", "unsupported|where"),
        ("fourier(ia)", "use abs, real or imag"),
        ("delay(ia, 2.5)", "whole number"),
        ("delay(ia, 1e9)", "1023"),
        ("fourier(ia, 11)", "more than 22 samples"),
        ("iz", "no name 'iz'"),
        ("ia.node", "only numbers"),
        ("real(delay)", "cannot evaluate"),
    ],
)
def test_invalid_expression_is_rejected_with_location(text, cause):
    with pytest.raises(InputError, match=rf"s\.toml: features\.define\.mine: .*({cause})"):
        build_test_features(define={"mine": {"value": text, "range": 1}})


def build_current_table(features):
    feature_index = list(features.outputs).index("i_b")
    trees = Ensemble.from_nodes([Split(feature_index, 1000, Leaf({}), Leaf({1: 1}))], (0, 0))
    return features.build_table("t", {"default": SettingGroup(trees)}, ("no", "yes")), feature_index


def test_unused_features_are_dropped_and_others_stay_bit_identical():
    features = build_test_features(sets=["line"])
    table, feature_index = build_current_table(features)
    noise = np.random.default_rng(0).integers(-9000, 9000, (2, 80, 6)).astype(np.int16)
    assert [feature.name for feature in table.description.features] == ["i_b"]
    assert len(table.program.instructions) < len(features.program.instructions) / 10
    np.testing.assert_array_equal(
        compute_features(table.program, noise)[..., 0], features.compute_values(noise)[..., feature_index]
    )


def test_stored_table_is_rebuilt_for_changed_settings(tmp_path):
    build_current_table(build_test_features(sets=["line"]))[0].save(tmp_path / "t.table")
    assert set(get_table_settings(tmp_path / "t.table")) == {"frequency_hz", "peak_a", "release"}
    table = load_table(tmp_path / "t.table", {"frequency_hz": "60", "peak_a": "8000", "release": "3"})
    assert (table.acquisition.rate_hz, table.acquisition.full_scale["ia"], table.groups[0].release) == (
        1200,
        8000,
        3,
    )


def test_settings_are_rejected_when_stored_program_is_outdated():
    table = build_current_table(build_test_features(sets=["line"]))[0]
    outdated_table = replace(
        table, program=replace(table.program, instructions=table.program.instructions[1:])
    )
    with pytest.raises(InputError, match="different feature definitions"):
        load_table(outdated_table, {"peak_a": 9000})


def is_tripped(name, settings, i, v=()):
    table = load_table(name, settings)
    return (
        execute_table(table, convert_to_codes(make_waveforms(np.r_[i, v]), table.acquisition)).trip_sample[0]
        >= 0
    )


@pytest.mark.parametrize("pickup_a", [5, 1000, 30_000])
def test_overcurrent_picks_up_within_half_a_percent(pickup_a):
    assert is_tripped("overcurrent", {"pickup_a": pickup_a}, [0, 0, 1.005j * pickup_a])
    assert not is_tripped("overcurrent", {"pickup_a": pickup_a}, 0.995 * pickup_a * PHASES)


@pytest.mark.parametrize("degrees", [-60, -20, 0, 45])
def test_mho_boundary_is_circle_within_one_percent(degrees):
    boundary_impedance = 41 * np.cos(np.radians(degrees)) * LINE_DIRECTION * np.exp(1j * np.radians(degrees))
    assert is_tripped("mho", {}, 1500 * PHASES, 1500 * PHASES * boundary_impedance * 0.99)
    assert not is_tripped("mho", {}, 1500 * PHASES, 1500 * PHASES * boundary_impedance * 1.01)


@pytest.mark.parametrize("name", ["mho", "quadrilateral"])
@pytest.mark.parametrize(("ohms", "expected"), [(36, True), (42, False), (-5, False)])
def test_earth_fault_is_measured_with_residual_compensation(name, ohms, expected):
    v = 63.5e3 * PHASES
    v[0] = 40e3
    assert is_tripped(name, {}, [v[0] / (ohms * LINE_DIRECTION * 1.67), 0, 0], v) == expected


@pytest.mark.parametrize(
    ("z", "expected"),
    [
        (19 + 20 * LINE_DIRECTION, True),
        (22 + 20 * LINE_DIRECTION, False),
        (-1 + 20 * LINE_DIRECTION, True),
        (-3 + 20 * LINE_DIRECTION, False),
    ],
)
def test_quadrilateral_is_bounded_by_both_blinders(z, expected):
    assert is_tripped("quadrilateral", {}, 1000 * PHASES, 1000 * PHASES * z) == expected


@pytest.mark.parametrize("settings", [{"pickup_a": 0}, {"pickup_a": "many"}, {"confirm": 1.5}, {"reach": 3}])
def test_invalid_setting_is_rejected_by_name(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        load_table("overcurrent", settings)
