"""The network's elements against closed forms."""

import math

import numpy as np
import pytest

from rig.simulation.study import load_study

GRID = 'grid = { type = "source", bus = "s", kv = 110, short_circuit_mva = 2000, x_over_r = 10 }\n'
GRID_OHM = 110**2 / 2000 * np.exp(1j * math.atan(10))
PEAK_V = 110e3 * math.sqrt(2 / 3)
LINE = "r_ohm_per_km = 0.1, x_ohm_per_km = 0.4, r0_ohm_per_km = 0.3, x0_ohm_per_km = 1.2"


def format_ct(bus, into):
    return f'ct = {{ type = "ct", bus = "{bus}", into = "{into}", channels = ["ia", "ib", "ic"] }}\n'


def format_vt(bus):
    return f'vt = {{ type = "vt", bus = "{bus}", channels = ["va", "vb", "vc"] }}\n'


def compute_rl_switching_current(ohm, angle_deg, elapsed_s, frequency_hz=50):
    """Return the closed-form current of a sine wave switched onto the R-L impedance `ohm`."""
    phase_rad, start = 2 * math.pi * frequency_hz * elapsed_s.clip(0), math.radians(angle_deg) - np.angle(ohm)
    return (
        PEAK_V
        / abs(ohm)
        * (np.sin(phase_rad + start) - math.sin(start) * np.exp(-phase_rad * ohm.real / ohm.imag))
    )


@pytest.mark.parametrize(("frequency_hz", "rate_hz"), [(50, 12_000), (60, 777), (50, 100_000)])
def test_earth_fault_on_a_line_follows_the_sequence_impedances_at_any_rate(
    build_study, frequency_hz, rate_hz
):
    study = build_study(
        f"{GRID}{format_ct('s', 'line')}"
        f'line = {{ type = "line", buses = ["s", "r"], length_km = 50, {LINE} }}\n'
        'fault = { type = "fault", on = ["line"], position = 0.6, phases = "AG", earth_ohm = 4 }',
        frequency_hz=frequency_hz,
    )
    ia, ib, _ = study.realise("only", {}, rate_hz=rate_hz).waveforms[0]
    ohm = GRID_OHM + 30 * (2 * (0.1 + 0.4j) + 0.3 + 1.2j) / 3 + 4
    assert ia == pytest.approx(
        compute_rl_switching_current(ohm, 20, np.arange(len(ia)) / rate_hz - 0.04003, frequency_hz), abs=0.02
    )
    assert np.abs(ib).max() < 0.01


def test_each_pole_opens_at_its_own_first_current_zero(build_study):
    fault = 'fault = { type = "fault", bus = "s", phases = "ABCG", r_ohm = 1, open_ms = 95 }'
    events = build_study(GRID + format_ct("s", "fault") + format_vt("s") + fault).realise("only", {})
    time_s = np.arange(2400) / events.rate_hz
    for phase in range(3):
        expected = compute_rl_switching_current(GRID_OHM + 1, 20 - 120 * phase, time_s - 0.04003)
        zero_index = np.flatnonzero((time_s[1:] > 0.095) & (expected[1:] * expected[:-1] < 0))[0] + 1
        expected[zero_index:] = 0
        assert events.waveforms[0, phase] == pytest.approx(expected, abs=0.1)
    recovered = PEAK_V * np.sin(2 * math.pi * 50 * (time_s - 0.04003) + math.radians(20))
    assert events.waveforms[0, 3, 1400:] == pytest.approx(recovered[1400:], abs=1)


def test_nearer_of_two_line_faults_determines_the_current(build_study, compute_phasors):
    study = build_study(
        f"{GRID}{format_ct('s', 'line')}"
        f'line = {{ type = "line", buses = ["s", "r"], length_km = 50, {LINE} }}\n'
        'one = { type = "fault", on = ["line"], position = { uniform = [0, 1] }, phases = "ABC" }\n'
        'two = { type = "fault", on = ["line"], position = 0.5, phases = "ABC" }'
    )
    actual = compute_phasors(study.realise("only", {"one_position": [0, 0.2, 0.9, 1]}))[:, 0]
    nearer_km = np.array([0, 10, 25, 25])
    assert np.abs(actual) == pytest.approx(
        110e3 / math.sqrt(3) / np.abs(GRID_OHM + nearer_km * (0.1 + 0.4j)), rel=1e-3
    )


EVEN, ODD = ("Yy", "YNyn", "Dd", "Dzn", "Zd", "Zz"), ("Yd", "YNd", "Dy", "Dyn", "Yzn", "ZNy")


@pytest.mark.parametrize("clock", range(12))
def test_vector_group_sets_voltage_ratio_and_phase_shift(build_study, compute_phasors, clock):
    groups = [f"{windings}{clock}" for windings in (ODD if clock % 2 else EVEN)]
    study = build_study(
        f"{GRID}{format_ct('u', 'load')}{format_vt('u')}"
        f'load = {{ type = "load", bus = "u", kv = 20, mva = 10, power_factor = 1 }}\n'
        'unit = { type = "transformer", buses = ["s", "u"], mva = 10, hv_kv = 110, lv_kv = 20, '
        "x_pu = 0.1, r_pu = 0.01, "
        f"vector_group = {{ choice = {groups} }} }}",
        inception_ms=0,
        inception_deg=90,
    )
    actual = compute_phasors(study.realise("only", {"unit_vector_group": groups}))[:, 3:]
    divider = 1 / (1 + 0.01 + 0.1j + GRID_OHM / 1210)
    expected = 20e3 / math.sqrt(3) * divider * np.exp(-1j * np.radians(30 * clock + np.array([0, 120, 240])))
    assert actual == pytest.approx(np.tile(expected, (len(groups), 1)), rel=1e-5)


def test_yd11_phase_fault_gives_1_2_1_current_ratio(compute_phasors):
    unity_gains = {f"ct_gain_{phase}": 1 for phase in "abc"}
    events = load_study("line-tap").realise(
        "tap_fault", {"phases": "BC", "load_pu": 1e-6, "position": 0.5, **unity_gains}
    )
    prefault = events.waveforms[0, :3, :240] @ np.exp(-2j * np.pi * np.arange(240) / 240) * math.sqrt(2) / 240
    change = compute_phasors(events)[0, :3] - prefault
    assert change / change[0] == pytest.approx([1, 1, -2], abs=1e-3)


def test_shorted_turns_draw_the_current_of_their_lumped_impedance(build_study, compute_phasors):
    study = build_study(
        GRID
        + format_ct("s", "unit")
        + 'unit = { type = "transformer", buses = ["s", "u"], mva = 40, hv_kv = 110, lv_kv = 11, '
        'x_pu = 0.1, r_pu = 0.02, vector_group = "YNyn0" }\n'
        'short = { type = "turn_fault", transformer = "unit", leg = "B", fraction = 0.1, '
        "arc_pu = 0.002, leakage_pu = 0.05 }"
    )
    ohm = GRID_OHM + 110**2 / 40 * (0.01 + 0.05j + 0.1 + 0.2 + 0.405j)
    expected = [0, 110e3 / math.sqrt(3) / abs(ohm), 0]
    assert np.abs(compute_phasors(study.realise("only", {}))[0]) == pytest.approx(expected, abs=0.01)


def test_energised_core_starts_in_steady_state():
    values = {"inception_ms": 190, "emf_pu": 1.0, "loaded": 1, "load_pu": 1, "poor_cts": 0}
    waves = load_study("transformer").realise("load_step", values, numbers=range(8))
    for wave, frequency_hz in zip(waves.waveforms[:, :, :2200], waves.frequency_hz, strict=True):
        angle = 2 * np.pi * frequency_hz * np.arange(2200) / waves.rate_hz
        basis = np.c_[np.cos(angle), np.sin(angle)]
        residual = wave.T - basis @ np.linalg.lstsq(basis, wave.T)[0]
        assert (np.abs(residual).max(axis=0) < 0.01 * np.abs(wave).max(axis=1)).all()


def test_saturation_waveform_is_independent_of_sample_rate():
    study = load_study("transformer")
    fine, coarse = (
        study.realise("low_harmonic_inrush", {}, rate_hz=rate).waveforms for rate in (12_000, 800)
    )
    assert coarse == pytest.approx(fine[:, :, ::15], abs=0.01)


def test_ct_phase_error_applies_from_the_first_sample(build_study):
    load = 'load = { type = "load", bus = "s", kv = 110, mva = 50, power_factor = 0.8 }\n'
    events = build_study(GRID + load + format_ct("s", "load").replace(" }", ", lead_deg = 2 }")).realise(
        "only", {}
    )
    phasor = PEAK_V / (GRID_OHM + 242 * (0.8 + 0.6j)) / (1 - 1j * math.tan(math.radians(2)))
    angle = 2 * math.pi * 50 * (np.arange(2400) / events.rate_hz - 0.04003) + math.radians(20)
    assert events.waveforms[0, 0] == pytest.approx((phasor * np.exp(1j * angle)).imag, abs=2e-3 * abs(phasor))
