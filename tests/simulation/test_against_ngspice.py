"""Waveforms against ngspice, on netlists written from the equipment's data and not from our circuits."""

import math

import numpy as np
import pytest

from rig.simulation.study import load_study

OMEGA = 2 * math.pi * 50
#: ngspice starts from rest, so its sources rise slowly and run for this long before our record begins.
SETTLING_S = 0.4
TOLERANCE = 0.005


def generate_coupled_branches(name, start, end, z1, z0):
    """Yield the netlist of three conductors with the sequence impedances `z1` and `z0`."""
    self_ohm, mutual_ohm = (z0 + 2 * z1) / 3, (z0 - z1) / 3
    total = "+".join(f"i(V{name}{p})" for p in "abc")
    for p, q in ("ab", "bc", "ca"):
        yield f"V{name}{p} {start}{p} {name}1{p} 0"
        yield f"B{name}{p} {name}1{p} {name}2{p} V={z1.real}*i(V{name}{p})+{mutual_ohm.real}*({total})"
        yield f"L{name}{p} {name}2{p} {end}{p} {self_ohm.imag / OMEGA}"
        yield f"K{name}{p} L{name}{p} L{name}{q} {mutual_ohm.imag / self_ohm.imag}"


def generate_source(name, bus, kv, z1, z0, angle_deg, zero_s, rise_s=0.2, scale="1"):
    """Yield the netlist of a source whose phase A is a sine at `angle_deg` at the time `zero_s`."""
    rise = f"(0.5-0.5*cos(pi*min(time/{rise_s},1)))" if rise_s else "1"
    for k, p in enumerate("abc"):
        wave = f"sin({OMEGA}*(time-{zero_s})+{math.radians(angle_deg - 120 * k)})"
        yield f"Be{name}{p} e{name}{p} 0 V={kv * 1000 * math.sqrt(2 / 3)}*{rise}*{scale}*{wave}"
    yield from generate_coupled_branches(name, f"e{name}", bus, z1, z0)


def generate_switch(name, start, end, ohm, close_s):
    yield f"Vc{name} c{name} 0 PWL(0 0 {close_s} 0 {close_s + 1e-7} 1)"
    yield f"S{name} {start} {end} c{name} 0 m{name}"
    yield f".model m{name} sw vt=0.5 ron={ohm} roff=1e8"


def generate_yd11_transformer(hv, lv, neutral, hv_kv, lv_kv, leakage_ohm):
    """Yield the netlist of a Yd11 transformer.

    The leg of phase A carries the delta coil from a to c. Node mA has the leg's voltage.
    """
    ratio = math.sqrt(3) * lv_kv / hv_kv
    for p, q in ("ac", "ba", "cb"):
        yield f"Rh{p} {hv}{p} h{p} {leakage_ohm.real / 2}"
        yield f"Lh{p} h{p} m{p} {leakage_ohm.imag / 2 / OMEGA}"
        yield f"Rl{p} m{p} l{p} {leakage_ohm.real / 2}"
        yield f"Ll{p} l{p} w{p} {leakage_ohm.imag / 2 / OMEGA}"
        yield f"Vw{p} w{p} x{p} 0"
        yield f"Ew{p} x{p} {neutral} {lv}{p} {lv}{q} {1 / ratio}"
        yield f"Fw{p} {lv}{q} {lv}{p} Vw{p} {1 / ratio}"
        yield f"Rstray{p} {lv}{p} 0 1e6"


def compute_relative_errors(actual, expected):
    """Return the largest difference of each three-phase set, as a fraction of its expected peak."""
    actual, expected = (waves.reshape(-1, 3 * waves.shape[1]) for waves in (actual, expected))
    return np.abs(actual - expected).max(axis=1) / np.abs(expected).max(axis=1)


@pytest.mark.parametrize(
    ("kind", "phases"),
    [
        ("line_fault", "AG"),
        ("tap_fault", "BC"),
        pytest.param("line_fault", "BCG", marks=pytest.mark.slow),
        pytest.param("line_fault", "CA", marks=pytest.mark.slow),
        pytest.param("tap_fault", "ABC", marks=pytest.mark.slow),
    ],
)
def test_tapped_line_fault_matches_ngspice(run_ngspice, kind, phases):
    unity_gains = {f"{meter}_gain_{p}": 1 for meter in ("ct", "vt") for p in "abc"}
    events = load_study("line-tap").realise(
        kind, {"phases": phases, "position": 0.4, "inception_ms": 45.04, **unity_gains}
    )
    parameters = {name: values[0] for name, values in events.parameters.items()}
    fault_s = SETTLING_S + 0.04504
    netlist = []
    for name, bus, mva, lead_deg in (
        ("grid", "s", "source_mva", 0),
        ("remote", "r", "remote_mva", parameters["remote_angle_deg"]),
    ):
        z = 110**2 / parameters[mva] * np.exp(1j * math.atan(parameters[f"{name}_x_over_r"]))
        netlist += generate_source(
            name,
            bus,
            110 * parameters[f"{name}_emf_pu"],
            z,
            z * (1 + 1e-6),
            parameters["inception_deg"] + lead_deg,
            fault_s,
        )
    for name, start, end, km in (("near", "s", "t", 4), ("mid", "t", "f", 28), ("far", "f", "r", 48)):
        netlist += generate_coupled_branches(name, start, end, km * (0.12 + 0.4j), km * (0.3 + 1.2j))
    for name, start, end, km in (("feed", "u", "g", 8), ("rest", "g", "z", 12)):
        netlist += generate_coupled_branches(name, start, end, km * (0.12 + 0.38j), km * (0.3 + 1.3j))
    netlist += [
        *generate_yd11_transformer("t", "u", "n", 115, 38.5, 0.444 + 11.10j),
        "Rn n 0 1e7",
        "Rstar star 0 1e7",
    ]
    load = (
        (110 * 38.5 / 115) ** 2
        / (125 * parameters["load_pu"])
        * np.exp(1j * math.acos(parameters["load_power_factor"]))
    )
    for p in "abc":
        netlist += [f"Rload{p} z{p} y{p} {load.real}", f"Lload{p} y{p} star {load.imag / OMEGA}"]
    for p in phases.lower().removesuffix("g"):
        netlist += generate_switch(
            p, ("f" if kind == "line_fault" else "g") + p, "arc", parameters["fault_ohm"], fault_s
        )
    netlist.append(f"Rarc arc 0 {1e-6 if 'G' in phases else 1e7}")

    times_s = SETTLING_S + np.arange(1500) / events.rate_hz
    expected = run_ngspice(netlist, [*(f"i(Vnear{p})" for p in "abc"), *(f"v(s{p})" for p in "abc")], times_s)
    assert compute_relative_errors(events.waveforms[0, :, :1500], expected).max() < TOLERANCE


TRANSFORMER_NETWORK = """
    grid = { type = "source", bus = "s", kv = 110, short_circuit_mva = 800, x_over_r = 4, z0_over_z1 = 2 }
    ct = { type = "ct", bus = "s", into = "breaker", channels = ["ia", "ib", "ic"] }
    vt = { type = "vt", bus = "s", channels = ["va", "vb", "vc"] }
    [network.unit]
    type = "transformer"
    buses = ["t", "u"]
    mva = 40
    hv_kv = 110
    lv_kv = 11
    vector_group = "YNd11"
    x_pu = 0.1
    r_pu = 0.004
    knee_pu = 1.15
    air_core_pu = 0.22
    magnetising_pu = 0.001
"""
BASE_OHM = 110**2 / 40
GRID_OHM = 110**2 / 800 * np.exp(1j * math.atan(4))
PROBES = [*(f"i(Vgrid{p})" for p in "abc"), *(f"v(s{p})" for p in "abc")]


def generate_saturable_transformer(residual_pu=(0, 0, 0)):
    """Yield the netlist of a saturable YNd11 transformer.

    A capacitor integrates each leg's voltage to flux.
    """
    peak_v = 110e3 * math.sqrt(2 / 3)
    yield from generate_yd11_transformer("t", "u", "0", 110, 11, (0.004 + 0.1j) * BASE_OHM)
    yield ".func soft(z) {(z+sqrt(z*z+0.0004))/2}"
    yield ".func curve(f) {0.001*f+(soft(f-1.15)-soft(-f-1.15))/0.17}"
    for p, residual in zip("abc", residual_pu, strict=True):
        yield f"Gflux{p} 0 flux{p} m{p} 0 {OMEGA / peak_v}"
        yield f"Cflux{p} flux{p} 0 1 ic={residual}"
        yield f"Bcore{p} m{p} 0 I={peak_v / BASE_OHM}*(curve(v(flux{p}))-curve({residual}))"
        yield f"Rcore{p} m{p} 0 1e7"


def test_inrush_with_residual_flux_and_pole_scatter_matches_ngspice(run_ngspice, build_study):
    events = build_study(
        TRANSFORMER_NETWORK
        + 'residual_pu = 0.7\nresidual_deg = 40\n[network.breaker]\ntype = "breaker"\nbuses = ["s", "t"]\n'
        'close_ms = "inception_ms"\nlate_ms = [0, 1.3, 0.6]'
    ).realise("only", {})
    netlist = [*generate_source("grid", "s", 110, GRID_OHM, 2 * GRID_OHM, 20, 0.04003, rise_s=0.004)]
    netlist += generate_saturable_transformer(0.7 * np.cos(np.radians([40, -80, -200])))
    for p, late_s in zip("abc", (0, 1.3e-3, 0.6e-3), strict=True):
        netlist += generate_switch(p, f"s{p}", f"t{p}", 1e-3, 0.04003 + late_s)
    expected = run_ngspice(netlist, PROBES, np.arange(120, 2400) / events.rate_hz)
    assert np.abs(expected[:3]).max() > 1000  # Rated current peaks at 297 A.
    assert compute_relative_errors(events.waveforms[0, :, 120:], expected).max() < TOLERANCE


def test_overexcitation_ramp_matches_ngspice(run_ngspice, build_study):
    events = build_study(
        TRANSFORMER_NETWORK + '[network.breaker]\ntype = "breaker"\nbuses = ["s", "t"]\n'
        '[network.rise]\ntype = "ramp"\nlength_ms = 13\nfactor = 1.35'
    ).realise("only", {})
    start_s = SETTLING_S + 0.04003
    ramp = f"(1+0.35*min(max((time-{start_s})/0.013,0),1))"
    netlist = [
        *generate_source("grid", "s", 110, GRID_OHM, 2 * GRID_OHM, 20, start_s, rise_s=0.39, scale=ramp),
        *generate_saturable_transformer(),
    ]
    netlist += [f"Rb{p} s{p} t{p} 1e-3" for p in "abc"]
    expected = run_ngspice(netlist, PROBES, SETTLING_S + np.arange(1500) / events.rate_hz)
    assert np.abs(expected[:3]).max() > 150
    assert compute_relative_errors(events.waveforms[0, :, :1500], expected).max() < TOLERANCE


@pytest.mark.parametrize("remanence", [0, 0.6, -0.6])
def test_ct_saturation_matches_psrc_calculator_equations(run_ngspice, build_study, remanence):
    """S = 22, Vs = 400 V, N = 240, a burden of 4 + j2 ohm, and 12 kA fully offset with X/R = 12 at 60 Hz."""
    events = build_study(
        f"""
        grid = {{ type = "source", bus = "s", kv = 110, short_circuit_mva = 2286.307, x_over_r = 12 }}
        fault = {{ type = "fault", bus = "s", phases = "ABCG" }}
        [network.ct]
        type = "ct"
        bus = "s"
        into = "fault"
        channels = ["ia", "ib", "ic"]
        ratio = 240
        saturation_v = 400
        burden_ohm = 4
        burden_x_ohm = 2
        remanence_pu = {remanence}
        """,
        inception_ms=0,
        inception_deg=math.degrees(math.atan(12)) - 90,
        frequency_hz=60,
    ).realise("only", {})
    omega = 2 * math.pi * 60
    netlist = [
        f"Bideal 0 s I={math.sqrt(2) * 12000 / 240}*(exp(-time*{omega / 12})-cos({omega}*time))",
        f"Gflux 0 flux s 0 {omega / (math.sqrt(2) * 400)}",
        f"Cflux flux 0 1 ic={remanence}",
        "Bcore s 0 I=10/0.34584*sgn(v(flux))*abs(v(flux))^22",
        "Vsense s r 0",
        "Rburden r l 4",
        f"Lburden l 0 {2 / omega}",
        "Rcore s 0 1e6",
    ]
    (expected,) = run_ngspice(netlist, ["i(Vsense)"], np.arange(1800) / events.rate_hz)
    assert expected[240:480].max() < 70  # The ideal current peaks at 103 A in this cycle.
    assert np.abs(events.waveforms[0, 0, :1800] / 240 - expected).max() < TOLERANCE * np.abs(expected).max()


@pytest.mark.parametrize(("suppressor", "inception_deg"), [("active", 0), ("active", 90), ("passive", 0)])
def test_cvt_transient_matches_ngspice(run_ngspice, build_study, suppressor, inception_deg):
    events = build_study(
        f"""
        grid = {{ type = "source", bus = "s", kv = 110, short_circuit_mva = 800, x_over_r = 4 }}
        fault = {{ type = "fault", bus = "s", phases = "ABCG" }}
        vt = {{ type = "cvt", bus = "s", channels = ["ia", "ib", "ic"], suppressor = "{suppressor}" }}
        """,
        inception_ms=40 + 1 / 24,
        inception_deg=inception_deg,
    ).realise("only", {})
    fault_s, load_ohm = SETTLING_S + 0.04 + 1 / 24e3, 1e6 if suppressor == "active" else 330e3 / 1.33
    peak_v = 110e3 * math.sqrt(2 / 3) * (1 + 3e3 / load_ohm)
    netlist = [
        f"Bin a 0 V={peak_v}*sin({OMEGA}*(time-{fault_s})+{math.radians(inception_deg)})*u({fault_s}-time)",
        *("Cdivider a b 100n", "Ltuning b c 101.321", "Rseries c out 3k", "Rburden out 0 1meg"),
    ]
    if suppressor == "active":
        netlist += ["Rsuppressor out tank 80k", "Ltank tank 0 400", "Ctank tank 0 25.33n"]
    else:
        netlist += ["Rsuppressor out 0 330k"]
    (expected,) = run_ngspice(netlist, ["v(out)"], SETTLING_S + np.arange(1500) / events.rate_hz)
    assert np.abs(expected[600:]).max() > 0.04 * peak_v  # An inductive VT reads 0 by then.
    assert np.abs(events.waveforms[0, 0, :1500] - expected).max() < TOLERANCE * peak_v


def test_arcing_fault_matches_ngspice(run_ngspice, build_study):
    events = build_study(
        """
        grid = { type = "source", bus = "s", kv = 20, short_circuit_mva = 100, x_over_r = 4 }
        fault = { type = "fault", bus = "s", phases = "AG", arc_length_m = 2 }
        ct = { type = "ct", bus = "s", into = "fault", channels = ["ia", "ib", "ic"] }
        vt = { type = "vt", bus = "s", channels = ["va", "vb", "vc"] }
        """,
        inception_ms=0,
    ).realise("only", {})
    source_ohm = 4 * np.exp(1j * math.atan(4))
    netlist = [
        f"Bemf e 0 V={20e3 * math.sqrt(2 / 3)}*sin({OMEGA}*time+{math.radians(20)})",
        *(f"Rgrid e m {source_ohm.real}", f"Lgrid m s {source_ohm.imag / OMEGA}", "Varc s a 0"),
        "Barc a 0 V=i(Varc)/max(v(g),1e-3)",
        *("Btarget 0 g I=abs(i(Varc))/2600", "Rg g 0 1", "Cg g 0 1m ic=5"),
    ]
    expected = run_ngspice(netlist, ["i(Varc)", "v(s)"], np.arange(3, 1200) / events.rate_hz)
    errors = np.abs(events.waveforms[0, ::3, 3:1200] - expected).max(axis=1) / np.abs(expected).max(axis=1)
    assert errors[0] < TOLERANCE
    assert errors[1] < 0.02


def test_stepped_solver_matches_exact_solver_on_inrush_and_clearing(build_study):
    """An arc of no length selects the stepped solver. The exact one is compared with ngspice above."""
    network = (
        'fault = { type = "fault", bus = "s", phases = "BCG", r_ohm = 9, close_ms = 90, open_ms = 130, ARC }'
        + TRANSFORMER_NETWORK
        + 'residual_pu = 0.7\n[network.breaker]\ntype = "breaker"\nbuses = ["s", "t"]\nclose_ms = 20\n'
        + '[network.rise]\ntype = "ramp"\nlength_ms = 13\nfactor = 1.1'
    )
    actual, expected = (
        build_study(network.replace(", ARC", key), inception_ms=90).realise("only", {}).waveforms[0, :3]
        for key in (", arc_length_m = 0", "")
    )
    assert np.abs(expected).max() > 900
    assert compute_relative_errors(actual, expected).max() < TOLERANCE
