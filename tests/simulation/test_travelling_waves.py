"""Lines with capacitance against the distributed line: its Laplace transform, and pi sections in ngspice.

Both oracles solve each Clarke mode of the dead network for the fault's own source, and add the load flow.
"""

import itertools
import math

import numpy as np
import pytest
from scipy import signal

from rig.simulation.lines import CLARKE

OMEGA, INCEPTION_S, WINDOW_S = 2 * math.pi * 50, 0.04003, 0.03
#: The length in km and, for the aerial and the earth mode, ohm/km and nF/km.
LINE = 200, (0.06 + 0.39j, 9.3), (0.225 + 1.26j, 4.9)
CABLE = 30, (0.03 + 0.13j, 200), (0.15 + 0.08j, 200)
SOURCE_OHM = [230**2 / mva * np.exp(1j * math.atan(ratio)) for mva, ratio in ((8000, 15), (3000, 12))]
#: Peak phasors of phase A at inception, which is at its crest.
EMFS = 230e3 * math.sqrt(2 / 3) * np.exp(1j * np.radians([0, -10]))
BALANCED = CLARKE @ np.exp(-2j * np.pi / 3 * np.arange(3))
FAULT_OHM = 2
#: Columns: the phase currents of each independent fault loop, which has FAULT_OHM in each phase.
FAULT_LOOPS = {"AG": np.eye(3)[:, :1], "CA": np.array([[1, 0, -1]]).T, "ABCG": np.eye(3)}


def write_network(conductor, position, phases):
    length_km, (z1, c1), (z0, c0) = conductor
    return f"""
        grid = {{ type = "source", bus = "s", kv = 230, short_circuit_mva = 8000, x_over_r = 15 }}
        ct = {{ type = "ct", bus = "s", into = "line", channels = ["ia", "ib", "ic"] }}
        vt = {{ type = "vt", bus = "s", channels = ["va", "vb", "vc"] }}
        fault = {{ type = "fault", on = ["line"], position = {position}, phases = "{phases}", r_ohm = 2 }}
        remote = {{ type = "source", bus = "r", kv = 230, short_circuit_mva = 3000, x_over_r = 12,
                   angle_deg = -10 }}
        line = {{ type = "{"cable" if conductor is CABLE else "line"}", buses = ["s", "r"],
                 length_km = {length_km}, r_ohm_per_km = {z1.real}, x_ohm_per_km = {z1.imag},
                 r0_ohm_per_km = {z0.real}, x0_ohm_per_km = {z0.imag},
                 c_nf_per_km = {c1}, c0_nf_per_km = {c0} }}
    """.replace(",\n", ",")


def solve_mode(conductor, mode, position, s):
    """Return, for each side of the fault, its Thevenin impedance, its open-circuit voltage over its source's
    EMF, and its source's current per volt at the fault.
    """
    ohm, nf = conductor[2 if mode == 2 else 1]
    series, shunt = ohm.real + s * ohm.imag / OMEGA, s * nf * 1e-9
    surge, sides = np.sqrt(series / shunt), []
    for source, fraction in zip(SOURCE_OHM, (position, 1 - position), strict=True):
        z, angle = source.real + s * source.imag / OMEGA, surge * shunt * conductor[0] * fraction
        transfer = z * np.cosh(angle) + surge * np.sinh(angle)
        divisor = np.cosh(angle) + z / surge * np.sinh(angle)
        sides.append((transfer / divisor, 1 / divisor, -1 / transfer))
    return sides


def solve_load_flow(conductor, position):
    """Return the phasors of phase A: the voltage at the fault, and the relay's current and voltage."""
    (z_near, gain_near, _), (z_far, gain_far, _) = solve_mode(conductor, 0, position, 1j * OMEGA)
    fault_v = (EMFS[0] * gain_near / z_near + EMFS[1] * gain_far / z_far) / (1 / z_near + 1 / z_far)
    ohm, nf = conductor[1]
    angle, surge = np.sqrt(ohm * 1j * OMEGA * nf * 1e-9), np.sqrt(ohm / (1j * OMEGA * nf * 1e-9))
    angle, arriving_a = angle * conductor[0] * position, (EMFS[0] * gain_near - fault_v) / z_near
    relay_a = fault_v / surge * np.sinh(angle) + arriving_a * np.cosh(angle)
    return fault_v, relay_a, EMFS[0] - SOURCE_OHM[0] * relay_a


def invert_laplace_transform(conductor, position, phases):
    """Return the times since inception, and the change of the relay's currents and voltages."""
    count, period_s = 2**15, 2 * WINDOW_S + 0.005
    damping = 8 / period_s
    s = damping + 2j * np.pi * np.arange(count // 2 + 1) / period_s
    modes = [solve_mode(conductor, mode, position, s) for mode in range(3)]
    thevenin = np.array([1 / (1 / near[0] + 1 / far[0]) for near, far in modes]).T
    phasors = solve_load_flow(conductor, position)[0] * BALANCED
    voltages = (s[:, None] * phasors.real - OMEGA * phasors.imag) / (s[:, None] ** 2 + OMEGA**2)
    loops = CLARKE @ FAULT_LOOPS[phases]
    impedance = np.einsum("ml,sm,mk->slk", loops, thevenin + FAULT_OHM, loops)
    fault_a = np.linalg.solve(impedance, (voltages @ loops)[:, :, None])[:, :, 0] @ loops.T
    relay_a = -thevenin * fault_a * np.array([near[2] for near, _ in modes]).T
    relay_v = -relay_a * (SOURCE_OHM[0].real + s * SOURCE_OHM[0].imag / OMEGA)[:, None]
    window = np.cos(np.pi / 2 * np.arange(len(s)) / len(s)) ** 2
    spectra = np.concatenate([relay_a @ CLARKE, relay_v @ CLARKE], axis=1).T * window
    times_s = np.arange(count) * period_s / count
    return times_s, np.fft.irfft(spectra) * count / period_s * np.exp(damping * times_s)


def compute_errors(events, conductor, position, times_s, changes):
    """Return the largest error of the currents and of the voltages over their peak, low-passed at 2 kHz."""
    sample_times_s = np.arange(events.waveforms.shape[2]) / events.rate_hz - INCEPTION_S
    is_compared = (sample_times_s > -0.02) & (sample_times_s < WINDOW_S - 0.001)
    fine_times_s = np.arange(-0.03, WINDOW_S, 1e-6)
    phasors = np.outer(solve_load_flow(conductor, position)[1:], CLARKE.T @ BALANCED).reshape(6, 1)
    expected = (phasors * np.exp(1j * OMEGA * fine_times_s)).real
    expected += [np.interp(fine_times_s, times_s, change, left=0) for change in changes]
    # The record is interpolated as a band-limited signal, so that one filter serves both.
    upsampled = signal.resample_poly(events.waveforms[0].astype(float), 32, 1, axis=1, window=("kaiser", 9))
    upsampled_times_s = np.arange(upsampled.shape[1]) / events.rate_hz / 32 - INCEPTION_S
    actual = np.array([np.interp(fine_times_s, upsampled_times_s, wave) for wave in upsampled])
    low_pass = signal.butter(4, 2000, fs=1e6, output="sos")
    indices = np.searchsorted(fine_times_s, sample_times_s[is_compared])
    actual, expected = (
        signal.sosfilt(low_pass, waves)[:, indices].reshape(2, -1) for waves in (actual, expected)
    )
    return np.abs(actual - expected).max(axis=1) / np.abs(expected).max(axis=1)


@pytest.mark.parametrize(
    ("conductor", "position", "phases"),
    [(LINE, 0.37, "AG"), (LINE, 0.9, "CA"), (LINE, 0.15, "ABCG"), (LINE, 0.005, "AG"), (CABLE, 0.6, "AG")],
)
def test_fault_matches_laplace_solution_of_distributed_line(build_study, conductor, position, phases):
    events = build_study(write_network(conductor, position, phases), inception_deg=90).realise("only", {})
    oracle = invert_laplace_transform(conductor, position, phases)
    assert compute_errors(events, conductor, position, *oracle).max() < 0.02


@pytest.mark.slow
def test_earth_fault_matches_ngspice_pi_sections(build_study, run_ngspice):
    """Sections of 1 km. ngspice's own lossy line, LTRA, takes minutes."""
    position, netlist = 0.37, [".options method=trap reltol=1e-2 trtol=1000"]
    for mode, (ohm, nf) in zip("x0", LINE[1:], strict=True):
        nodes = [f"n{mode}_{km}" for km in range(LINE[0] + 1)]
        nodes[0], nodes[round(position * LINE[0])] = f"s{mode}", f"f{mode}"
        for name, node, source in zip(
            (f"s{mode}", f"r{mode}"), (nodes[0], nodes[-1]), SOURCE_OHM, strict=True
        ):
            netlist += [f"V{name} 0 e{name} 0", f"Re{name} e{name} m{name} {source.real}"]
            netlist += [f"Le{name} m{name} {node} {source.imag / OMEGA}"]
        for start, end in itertools.pairwise(nodes):
            netlist += [
                f"R{start} {start} p{start} {ohm.real}",
                f"L{start} p{start} {end} {ohm.imag / OMEGA}",
            ]
            netlist += [f"Ca{start} {start} 0 {nf / 2}n", f"Cb{start} {end} 0 {nf / 2}n"]
    fault_v, (aerial, earth) = solve_load_flow(LINE, position)[0], CLARKE[::2, 0]
    source = f"{abs(fault_v)}*cos({OMEGA}*time+{np.angle(fault_v)})*min(time/1e-6,1)"
    netlist += [
        f"Bfault a 0 V={aerial}*v(fx)+{earth}*v(f0)+{source}",
        "Vfault a b 0",
        f"Rfault b 0 {FAULT_OHM}",
        f"Fx fx 0 Vfault {aerial}",
        f"F0 f0 0 Vfault {earth}",
    ]
    times_s = np.arange(0, WINDOW_S, 1e-6)
    modes = run_ngspice(netlist, ["i(Vsx)", "i(Vs0)", "v(sx)", "v(s0)"], times_s, step_s=2e-6)
    changes = np.concatenate([CLARKE[::2].T @ modes[:2], CLARKE[::2].T @ modes[2:]])
    events = build_study(write_network(LINE, position, "AG"), inception_deg=90).realise("only", {})
    errors = compute_errors(events, LINE, position, times_s, changes)
    print(f"Errors of current and voltage: {100 * errors} %")
    assert errors.max() < 0.02


def test_fault_location_is_right_in_sections_shorter_than_a_step(build_study, compute_phasors):
    positions = np.array([0, 0.001, 0.005, 0.02, 0.04, 0.06])
    study = build_study(
        write_network(LINE, "{ uniform = [0, 1] }", "ABCG").replace("r_ohm = 2", "r_ohm = 0"), record_ms=1000
    )
    phasors = compute_phasors(study.realise("only", {"fault_position": positions}))
    distances_km = (phasors[:, 3] / phasors[:, 0]).imag / 0.39
    assert distances_km == pytest.approx(200 * positions, abs=0.01, rel=0.005)


def test_no_fault_position_makes_the_line_unstable(build_study):
    """A lossless line is the hardest case: the interpolation of its delays must add no energy."""
    lossless = (30, (0.39j, 9.3), (1.26j, 4.9))
    study = build_study(write_network(lossless, "{ uniform = [0, 1] }", "AG"), record_ms=1000)
    voltages = study.realise("only", {"fault_position": np.linspace(0, 1, 31)}).waveforms[:, 3:]
    assert np.abs(voltages[:, :, -240:]).max() < 1.5 * abs(EMFS[0])
