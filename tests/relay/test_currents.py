"""The `currents` feature set against closed forms, and the feeder study that uses it."""

import numpy as np
import pytest

import rig
from rig.relay.feature_builder import build_features
from rig.relay.table import FeatureChoice
from rig.simulation.acquisition import AcquisitionRule

FULL_SCALE_A = 10_000


def compute_features(amperes, samples_per_cycle=20):
    rule = AcquisitionRule(
        samples_per_cycle=samples_per_cycle, full_scale=dict.fromkeys(("ia", "ib", "ic"), FULL_SCALE_A)
    )
    features = build_features(FeatureChoice(sets=["currents"]), rule, {"frequency_hz": 50}, "test")
    values = features.compute_values(np.rint(amperes / FULL_SCALE_A * 32767).astype(np.int16)[None])[0]
    return {feature.name: values[:, k] * feature.step for k, feature in enumerate(features.features)}


@pytest.mark.parametrize("samples_per_cycle", [8, 20, 40])
def test_single_phase_current_splits_into_equal_sequence_components(samples_per_cycle):
    angles = 2 * np.pi * np.arange(4 * samples_per_cycle) / samples_per_cycle
    amperes = np.sqrt(2) * 3000 * np.sin(angles)[:, None] * [0, 1, 0]
    features = compute_features(amperes, samples_per_cycle)
    for suffix in ("", "_half"):
        for name, expected_a in {"i_max": 3000, "i_min": 0, "i_0": 1000, "i_1": 1000, "i_2": 1000}.items():
            assert features[name + suffix][-1] == pytest.approx(expected_a, abs=3)
        assert features["i_1_change" + suffix][-1] == pytest.approx(0, abs=3)
        assert features["i_0_ratio" + suffix][-1] == pytest.approx(1 / 3, abs=0.005)


def test_harmonic_and_offset_ratios():
    angles = 2 * np.pi * np.arange(80) / 20
    wave = np.sqrt(2) * (3000 * np.sin(angles) + 900 * np.sin(2 * angles))
    assert compute_features(wave[:, None] * [1, 0, 0])["second_harmonic_ratio"][-1] == pytest.approx(
        0.3, abs=0.005
    )
    assert compute_features((wave[:, None] + 600) * [1, 0, 0])["offset_ratio"][-1] == pytest.approx(
        0.2, abs=0.005
    )


def test_sustained_features_ignore_a_spike():
    amperes = np.zeros((80, 3))
    amperes[50:52, 0] = FULL_SCALE_A
    features = compute_features(amperes)
    assert features["i_max"].max() > 1000
    assert not any(features[f"{name}_sustained"].any() for name in ("largest", "second", "residual"))


@pytest.mark.slow
def test_feeder_template_qualifies(tmp_path):
    study_path, _ = rig.init(tmp_path, study="feeder")
    assert rig.qualify(study_path, bench="reference", out=tmp_path / "run").verdict == "pass"
