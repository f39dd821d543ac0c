"""The waveforms of each kind of event in the transformer study have that kind's physical signature."""

import numpy as np
import pytest

from rig.simulation.study import load_study

SAMPLES_PER_CYCLE = 240
UNITY_GAINS = {f"{side}_ct_gain_{phase}": 1 for side in ("hv", "lv") for phase in "abc"}
NO_PHASE_ERROR = {"hv_ct_lead_deg": 0, "lv_ct_lead_deg": 0}


@pytest.fixture(scope="module")
def study():
    return load_study("transformer")


def compute_differential_current(events):
    """Return (event, phase, sample) in per unit, with the compensation of a 40 MVA, 110/11 kV Yd11 unit."""
    hv, lv = events.waveforms[:, :3] / 296.9, events.waveforms[:, 3:] / 2969
    return (hv - np.roll(hv, -1, axis=1)) / np.sqrt(3) + lv


def simulate_kind(study, kind, **values):
    values = {"inception_ms": 40, "frequency_pu": 1, "tap_pu": 1, "poor_cts": 0, **NO_PHASE_ERROR, **values}
    return study.realise(kind, values, numbers=range(40))


def test_labels_agree_with_the_differential_current(study):
    """With ideal CTs, only an internal fault draws a sinusoidal differential current; a core draws pulses."""
    for name in study.kinds:
        events = simulate_kind(study, name, hv_ct_factor=1e6, lv_ct_factor=1e6, **UNITY_GAINS)
        last_cycle = compute_differential_current(events)[:, :, -SAMPLES_PER_CYCLE:]
        spectra = np.abs(np.fft.rfft(last_cycle)) * 2 / SAMPLES_PER_CYCLE
        fundamental = spectra[:, :, 1].max(axis=1)
        distortion = spectra[:, :, 2:8].sum(axis=(1, 2)) / spectra[:, :, 1].sum(axis=1)
        is_fault_current = (fundamental > 0.05) & (distortion < 0.15)
        assert events.must_trip[is_fault_current].all(), name
        assert (fundamental[events.must_trip] > 0.1).all(), name
        # These two kinds superimpose inrush on the fault current.
        if name not in ("evolving_fault", "energisation_onto_fault"):
            assert is_fault_current.tolist() == events.must_trip.tolist(), name


def test_low_harmonic_inrush_has_under_15_percent_of_second_harmonic(study):
    spectra = np.abs(
        np.fft.rfft(
            compute_differential_current(simulate_kind(study, "low_harmonic_inrush"))[
                :, :, 2 * SAMPLES_PER_CYCLE : 3 * SAMPLES_PER_CYCLE
            ]
        )
    )
    strongest = spectra[np.arange(40), spectra[:, :, 1].argmax(axis=1)]
    assert (strongest[:, 2] / strongest[:, 1]).max() < 0.15


def test_sympathetic_inrush_builds_up_in_the_unit_in_service(study):
    magnitude = np.abs(
        compute_differential_current(simulate_kind(study, "sympathetic_inrush", loaded=0))
    ).max(axis=1)
    assert (
        np.median(magnitude[:, -SAMPLES_PER_CYCLE:].max(axis=1))
        > 0.3
        > np.median(magnitude[:, : 3 * SAMPLES_PER_CYCLE].max(axis=1))
    )


def test_recovery_inrush_follows_the_clearing(study):
    events = simulate_kind(study, "recovery_inrush", clear_cycles=3.5, hv_ct_factor=1e4, loaded=0)
    assert (
        np.median(
            np.abs(compute_differential_current(events)[:, :, 7 * SAMPLES_PER_CYCLE :]).max(axis=(1, 2))
        )
        > 0.3
    )


def test_saturating_terminal_fault_distorts_ct_current(study):
    saturated, ideal = (
        simulate_kind(study, "saturating_terminal_fault", **ct).waveforms
        for ct in ({}, {"hv_ct_factor": 1e6})
    )
    assert (
        np.quantile(
            np.abs(saturated - ideal)[:, :3].max(axis=(1, 2)) / np.abs(ideal[:, :3]).max(axis=(1, 2)), 0.1
        )
        > 0.2
    )


def test_evolving_fault_is_external_until_inception(study):
    values = {"tap_pu": 1, "hv_ct_factor": 1e4, "lv_ct_factor": 1e4, "external_ms": 40, "evolve_cycles": 2}
    events = study.realise(
        "evolving_fault", values | {"fault_pu": 0.3, "turns": 0.2} | NO_PHASE_ERROR, numbers=range(10)
    )
    assert events.inception_s == pytest.approx(0.08)
    magnitude = np.abs(compute_differential_current(events))
    assert (
        magnitude[:, :, : 4 * SAMPLES_PER_CYCLE].max()
        < 0.15
        < magnitude[:, :, 4 * SAMPLES_PER_CYCLE :].max(axis=(1, 2)).min()
    )


def test_overvoltage_below_the_knee_is_labelled_normal(study):
    events = study.realise("overexcitation", {"knee_pu": 1.25, "overvoltage_pu": [1.15, 1.35], "loaded": 0})
    assert events.condition.tolist() == ["normal", "overexcitation"]
    below, above = np.abs(compute_differential_current(events)).max(axis=(1, 2))
    assert below < 0.02 < 0.1 < above
