"""Each effect of the measuring chain, measured in the samples that a relay receives."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal

from rig.errors import InputError
from rig.events import EFFECTS_PARAMETER
from rig.simulation.acquisition import compute_played_events
from rig.simulation.measuring_chain import EFFECT_NAMES
from rig.simulation.study import load_study

STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
[network]
grid = { type = "source", bus = "a", kv = 20, short_circuit_mva = 500, x_over_r = 10 }
line = { type = "line", buses = ["a", "b"], length_km = 5, r_ohm_per_km = 0.2, x_ohm_per_km = 0.4, r0_ohm_per_km = 0.4, x0_ohm_per_km = 1.2 }
load = { type = "load", bus = "b", kv = 20, mva = 20, power_factor = 0.9 }
ct = { type = "ct", bus = "a", into = "line", channels = ["ia", "ib", "ic"] }
vt = { type = "vt", bus = "a", channels = ["va", "vb", "vc"] }
[kinds.load]
share = 1
condition = "healthy"
[acquisition]
full_scale = { ia = 4e3, ib = 4e3, ic = 4e3, va = 30e3, vb = 30e3, vc = 30e3 }
"""  # noqa: E501
FULL_SCALE = np.repeat([4e3, 30e3], 3)


@pytest.fixture
def load_text(tmp_path):
    def load(text):
        (tmp_path / "study.toml").write_text(text)
        return load_study(tmp_path / "study.toml")

    return load


def simulate_events(study, count=100):
    return next(study.events("test", 1, count).batches(range(count)))


def get_acquisition(study):
    return study.acquisition.resolve_settings(study.settings, "")


@pytest.fixture
def sample_effect(load_text):
    """Return a function that gives 16-bit codes without and with one effect in every event."""

    def sample(name, keys=""):
        others = "".join(f"{other} = false\n" for other in EFFECT_NAMES if other != name)
        study = load_text(f"{STUDY}bits = 16\n[measuring_chain]\n{others}{name} = {{ share = 1{keys} }}")
        events, acquisition = simulate_events(study), get_acquisition(study)
        assert set(events.parameters[EFFECTS_PARAMETER]) == {name}
        ideal_events = replace(events, measuring_errors=None)
        return [acquisition.sample_events(item).codes.astype(float) for item in (ideal_events, events)]

    return sample


def compute_phasors(codes, harmonic=1):
    """Return (event, input) from the last five cycles."""
    return np.fft.rfft(codes[:, -100:], axis=1)[:, 5 * harmonic] / 50


def assert_fills_range(values, limit, tolerance=0.02):
    assert 0.85 * limit < np.abs(values).max() < (1 + tolerance) * limit


def test_gain_offset_and_noise_fill_their_ranges(sample_effect):
    ideal, actual = sample_effect("gain", ", max_percent = 2")
    assert_fills_range(np.abs(compute_phasors(actual) / compute_phasors(ideal)) - 1, 0.02)
    ideal, actual = sample_effect("offset")
    assert_fills_range((actual - ideal).mean(axis=1), 0.002 * 32767)
    ideal, actual = sample_effect("noise", ", max_rms_lsb = 20")
    assert_fills_range((actual - ideal).std(axis=(1, 2)), 20, 0.1)


def test_skew_and_filter_tolerance_shift_the_phase(sample_effect):
    ideal, actual = sample_effect("skew", ", max_us = 200")
    assert_fills_range(np.angle(compute_phasors(actual) / compute_phasors(ideal)), 2 * np.pi * 50 * 200e-6)
    ideal, actual = sample_effect("filter", ", max_percent = 10")
    lags = [np.angle(signal.freqs(*signal.butter(2, hz, analog=True), [50])[1][0]) for hz in (350, 315)]
    assert_fills_range(np.angle(compute_phasors(actual) / compute_phasors(ideal)), lags[0] - lags[1])


def test_harmonics_and_unbalance_fill_their_ranges(load_text):
    study = load_text(f"{STUDY}[measuring_chain]\nspike = false\nfrequency = false")
    voltages = compute_played_events(simulate_events(study), None).waveforms[:, 3:]
    spectrum = np.fft.rfft(voltages, axis=2)[:, :, ::10]
    thd = np.linalg.norm(spectrum[:, :, 2:], axis=2) / np.abs(spectrum[:, :, 1])
    assert_fills_range(thd, 0.05, 0.05)
    rotation = np.exp(2j * np.pi / 3 * np.arange(3))
    assert_fills_range(spectrum[:, :, 1] @ rotation.conj() / (spectrum[:, :, 1] @ rotation), 0.02)


def test_spike_is_on_one_channel_for_at_most_a_millisecond(load_text):
    study = load_text(
        f"{STUDY}[measuring_chain]\nspike = {{ share = 1 }}\nharmonics = false\nunbalance = false"
    )
    events = simulate_events(study)
    is_changed = compute_played_events(events, None).waveforms != events.waveforms
    assert is_changed.any(axis=2).sum(axis=1).max() == 1
    assert_fills_range(is_changed.sum(axis=(1, 2)) / events.rate_hz, 0.001)


def test_dropouts_zero_and_repeat_samples(sample_effect):
    ideal, actual = sample_effect("dropout")
    is_changed = actual != ideal
    assert is_changed.any(axis=(1, 2)).mean() > 0.9
    assert (is_changed & (actual == 0)).any()
    assert (is_changed[:, 1:] & (actual[:, 1:] == actual[:, :-1])).any()


def test_frequency_is_drawn_unless_the_study_sets_it(load_text):
    assert_fills_range(simulate_events(load_text(STUDY)).frequency_hz - 50, 0.5)
    study = load_text(f"{STUDY}[parameters]\nfrequency_pu = 0.9")
    assert set(simulate_events(study).frequency_hz) == {45}


def test_default_chain_applies_12_bits_to_a_16_bit_relay(load_text):
    study = load_text(STUDY)
    assert study.acquisition.bits == 12
    codes = get_acquisition(study).model_copy(update={"bits": 16}).sample_events(simulate_events(study)).codes
    assert np.gcd.reduce(codes.ravel()) == 16


def test_disabled_chain_and_type_tests_have_no_errors(load_text):
    for study in (load_text(f"{STUDY}[measuring_chain]\nenabled = false"), load_study("distance-reach")):
        events = simulate_events(study, 4)
        assert events.measuring_errors is None
        assert events.adc_bits is None
        assert "measuring_chain" not in study.events("test", 1, 4).get_provenance()


def test_errors_do_not_depend_on_the_batch(load_text):
    study = load_text(STUDY)
    acquisition, source = get_acquisition(study), study.events("test", 1, 100)
    expected = acquisition.sample_events(simulate_events(study)).codes[60:]
    actual = [acquisition.sample_events(next(source.batches([index]))).codes[0] for index in range(60, 100)]
    np.testing.assert_array_equal(actual, expected)


def test_played_waveforms_give_the_same_samples_behind_an_analog_filter(load_text):
    study = load_text(STUDY)
    events, acquisition = simulate_events(study, 30), get_acquisition(study)
    played = compute_played_events(events, acquisition).waveforms.reshape(-1, 2400)
    analog_filter, time_s = signal.butter(2, 2 * np.pi * 350, analog=True), np.arange(2400) / 12000
    numerator, denominator, _ = signal.cont2discrete(analog_filter, time_s[1], "foh")
    filtered = signal.lfilter(numerator[0], denominator, played)[:, ::12].reshape(30, 6, -1)
    expected = acquisition.sample_events(events).codes
    differences = (filtered.transpose(0, 2, 1) / FULL_SCALE * 32767 - expected)[:, 10:]
    assert np.quantile(np.abs(differences), 0.995) < 12  # One LSB is 16.


def test_distortion_keeps_a_transformer_through_current():
    study = load_study("transformer")
    events = study.realise("load_step", {"tap_pu": 1, "loaded": 1, "load_pu": 1}, numbers=range(20))
    keys, is_set = events.noise_seed, np.ones(20, bool)
    distorted = study.measuring_chain.attach_errors(events, keys, is_set, ~is_set)
    distorted.measuring_errors["spike_duration_s"] = 0
    change = compute_played_events(distorted, None).waveforms - events.waveforms
    # On the delta side of YNd11, line a carries the difference of the star side's phases a and b.
    hv_change = (change[:, 0] - change[:, 1]) / np.sqrt(3) * 110 / 11
    assert np.abs(hv_change + change[:, 3]).max() < 0.1 * np.abs(change[:, 3]).max()


def test_records_get_the_same_effects(load_text):
    study = load_text(f"{STUDY}[measuring_chain]\nfrequency = {{ share = 1 }}\nspike = {{ share = 1 }}")
    record = replace(study.realise("load", {}), measuring_errors=None, noise_seed=np.zeros(1, np.uint64))
    (distorted,) = study.measuring_chain.apply_to_records([record], np.array([5], np.uint64), record.channels)
    assert {"frequency", "spike"} <= set(distorted.parameters[EFFECTS_PARAMETER][0].split())
    assert distorted.frequency_hz[0] / distorted.rate_hz == pytest.approx(50 / record.rate_hz)
    assert 0 < abs(distorted.frequency_hz[0] - 50) < 0.5
    assert get_acquisition(study).sample_events(distorted).codes.any()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("spikes = false", "spikes: there is no such key"),
        ("spike = 0.5", "spike: must be false, or a table"),
        ("spike = { share = 20 }", "spike.share: Input should be less than or equal to 1"),
        ('enabled = "no"', "enabled: must be true or false"),
    ],
)
def test_invalid_section_names_the_key(load_text, section, message):
    with pytest.raises(InputError, match=message):
        load_text(f"{STUDY}[measuring_chain]\n{section}")
