"""Capacitors, neutrals, parallel lines, three-winding transformers, machines and security events."""

import math
import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from rig.campaign.evidence import RelayInputs, find_defects
from rig.errors import InputError
from rig.simulation.network_analysis import analyse_network

OMEGA, INCEPTION_S = 2 * math.pi * 50, 0.04003
ROTATION = np.exp(-2j * np.pi / 3 * np.arange(3))
PER_KM = {"r_ohm_per_km": 0.06, "x_ohm_per_km": 0.39, "r0_ohm_per_km": 0.225, "x0_ohm_per_km": 1.26}
CAPACITANCE = {"c_nf_per_km": 9.3, "c0_nf_per_km": 4.9}


def write_element(name, element_type, **keys):
    values = ", ".join(
        f"{key} = {str(value).lower() if isinstance(value, bool) else repr(value)}"
        for key, value in keys.items()
    )
    return f'{name} = {{ type = "{element_type}", {values} }}\n'


def write_station(kv, mva, into, x_over_r=10, vt_type="vt", **source_keys):
    return (
        write_element(
            "grid", "source", bus="s", kv=kv, short_circuit_mva=mva, x_over_r=x_over_r, **source_keys
        )
        + write_element("ct", "ct", bus="s", into=into, channels=["ia", "ib", "ic"])
        + write_element("vt", vt_type, bus="s", channels=["va", "vb", "vc"])
    )


def compute_cycle_phasors(events, end_s):
    """Return the rms phasors of the cycle that ends at `end_s`."""
    indices = np.arange(-240, 0) + round(end_s * events.rate_hz)
    return events.waveforms[0][:, indices] @ np.exp(-2j * np.pi * indices / 240) * math.sqrt(2) / 240


def compute_sequences(phasors):
    """Return the positive and the negative sequence of each three phases."""
    return phasors.reshape(-1, 3) @ ROTATION.conj() / 3, phasors.reshape(-1, 3) @ ROTATION / 3


def test_capacitor_inrush_matches_series_rlc_solution(build_study):
    bank = write_element("bank", "capacitor", bus="s", kv=20, mvar=5, earthed=True, close_ms="inception_ms")
    events = build_study(write_station(20, 500, "bank") + bank, inception_deg=70).realise("only", {})
    source_ohm, farads = 0.8 * np.exp(1j * math.atan(10)), 5 / 400 / OMEGA
    henries, emf = source_ohm.imag / OMEGA, 20e3 * math.sqrt(2 / 3) * np.exp(-1j * math.radians(20))
    steady_a = emf / (source_ohm + 1 / (1j * OMEGA * farads))
    poles = np.roots([henries, source_ohm.real, 1 / farads])
    amplitudes = np.linalg.solve(
        [[1, 1], poles], [-steady_a.real, emf.real / henries + OMEGA * steady_a.imag]
    )
    times_s = np.maximum(np.arange(2400) / events.rate_hz - INCEPTION_S, 0)
    expected = (steady_a * np.exp(1j * OMEGA * times_s) + amplitudes @ np.exp(np.outer(poles, times_s))).real
    assert np.abs(events.waveforms[0, 0] - expected).max() < 0.015 * np.abs(expected).max()


@pytest.mark.parametrize(("coil_a", "resistor_a"), [(0, 0), (100, 4), (105, 4), (0, 300)])
def test_earth_fault_current_follows_neutral_earthing(build_study, coil_a, resistor_a):
    """A cable with 100 A of capacitive earth-fault current."""
    nf_per_km = 100 / (math.sqrt(3) * 20e3 * OMEGA) * 1e9 / 2
    per_km = dict.fromkeys(PER_KM, 0.002) | dict.fromkeys(CAPACITANCE, nf_per_km)
    network = write_station(20, 1e5, "fault", earthed=False)
    network += write_element("cable", "cable", buses=["s", "e"], length_km=2, **per_km)
    network += write_element("fault", "fault", bus="s", phases="AG", r_ohm=0.2)
    if coil_a or resistor_a:
        network += write_element(
            "coil", "neutral_earthing", bus="s", kv=20, coil_a=coil_a, resistor_a=resistor_a
        )
    phasors = np.abs(compute_cycle_phasors(build_study(network, inception_deg=90).realise("only", {}), 0.2))
    assert phasors[0] == pytest.approx(math.hypot(100 - coil_a, resistor_a), rel=0.01)
    assert phasors[4:] == pytest.approx(20e3, rel=0.01)


def solve_opendss(commands, element):
    """Return the magnitudes of the currents into the first terminal of `element`."""
    dss = pytest.importorskip("opendssdirect")
    for command in ("clear", "set defaultbasefrequency=50", *commands, "solve"):
        dss.Text.Command(command)
    dss.Circuit.SetActiveElement(element)
    return np.array(dss.CktElement.CurrentsMagAng()[:6:2])


SOURCE_230_KV = "new circuit.c bus1=s basekv=230 z1=[1.052752, 10.52749] z0=[1.052752, 10.52749]"


@pytest.mark.parametrize("has_capacitance", [False, True])
def test_coupled_parallel_lines_match_opendss(build_study, has_capacitance):
    capacitance = CAPACITANCE if has_capacitance else {}
    network = write_station(230, 5000, "two")
    for name in ("one", "two"):
        network += write_element(name, "line", buses=["s", "r"], length_km=100, **PER_KM, **capacitance)
    mutual = {"r0m_ohm_per_km": 0.16, "x0m_ohm_per_km": 0.7, "c0m_nf_per_km": 2.0 * has_capacitance}
    network += write_element("tower", "coupling", lines=["one", "two"], **mutual)
    network += write_element("fault", "fault", on=["one"], position=0.7, phases="AG", r_ohm=20)
    actual = np.abs(compute_cycle_phasors(build_study(network, record_ms=400).realise("only", {}), 0.4)[:3])

    def write_matrix(positive, zero, mutual):
        circuit = positive * np.eye(3) + (zero - positive) / 3
        matrix = np.kron(np.eye(2), circuit) + np.kron(1 - np.eye(2), np.full((3, 3), mutual / 3))
        return "[" + "|".join(" ".join(map(str, row[: index + 1])) for index, row in enumerate(matrix)) + "]"

    code = f"rmatrix={write_matrix(0.06, 0.225, 0.16)} xmatrix={write_matrix(0.39, 1.26, 0.7)}"
    code += f" cmatrix={write_matrix(*np.multiply((9.3, 4.9, -2), has_capacitance))}"
    buses = ["s.1.2.3.1.2.3", *(f"n{k}.1.2.3.4.5.6" for k in range(1, 10)), "r.1.2.3.1.2.3"]
    commands = [SOURCE_230_KV, f"new linecode.pair nphases=6 units=km {code}"]
    for k in range(10):
        commands.append(f"new line.l{k} bus1={buses[k]} bus2={buses[k + 1]} linecode=pair length=10 units=km")
    expected = solve_opendss([*commands, "new fault.f bus1=n7.4 phases=1 r=20"], "line.l0")
    assert np.abs(actual - expected).max() < 0.002 * expected.max()


THREE_WINDINGS = {"buses": ["s", "m", "t"], "mva": 200, "hv_kv": 230, "mv_kv": 115, "lv_kv": 13.8}
THREE_WINDINGS |= {
    "x_hm_pu": 0.1,
    "x_hl_pu": 0.35,
    "x_ml_pu": 0.22,
    "r_hm_pu": 0.02,
    "r_hl_pu": 0.04,
    "r_ml_pu": 0.04,
}


@pytest.mark.parametrize("vector_group", ["YNyn0d1", "YNa0d1"])
@pytest.mark.parametrize(
    ("bus", "phases", "nodes"), [("m", "AG", "m.1 bus2=m.0"), ("t", "BC", "t.2 bus2=t.3")]
)
def test_three_winding_transformer_matches_opendss(build_study, vector_group, bus, phases, nodes):
    network = write_station(230, 5000, "unit")
    network += write_element("unit", "three_winding_transformer", vector_group=vector_group, **THREE_WINDINGS)
    network += write_element("fault", "fault", bus=bus, phases=phases, r_ohm=0.01)
    actual = np.abs(compute_cycle_phasors(build_study(network, record_ms=600).realise("only", {}), 0.6)[:3])
    transformer = (
        "new transformer.t windings=3 buses=[s m t] conns=[wye wye delta] kvs=[230 115 13.8] "
        "kvas=[200000 200000 200000] xhl=10 xht=35 xlt=22 %rs=[1 1 3]"
    )
    fault = f"new fault.f bus1={nodes} phases=1 r={0.01 if 'G' in phases else 0.02}"
    expected = solve_opendss([SOURCE_230_KV, transformer, fault], "transformer.t")
    assert np.abs(actual - expected).max() < 0.001 * expected.max()


def test_autotransformer_with_isolated_neutral_passes_residual_current(build_study):
    """Its windings are joined, which those of a Yy0d1 transformer are not."""
    currents_a = []
    for vector_group in ("Ya0d1", "Yy0d1"):
        network = write_station(230, 5000, "unit") + write_element("fault", "fault", bus="m", phases="AG")
        network += write_element(
            "unit", "three_winding_transformer", vector_group=vector_group, **THREE_WINDINGS
        )
        currents_a.append(abs(compute_cycle_phasors(build_study(network).realise("only", {}), 0.2)[:3].sum()))
    assert currents_a[0] > 1000
    assert currents_a[1] < 0.01


def compute_motor_pu(slip):
    """Return the current and torque of the default motor's equivalent circuit at rated voltage."""
    rotor = 1 / (slip / 0.012 + 1 / 3j)
    current = 1 / (0.015 + 0.17j + rotor)
    return abs(current), abs(current) ** 2 * rotor.real


def test_motor_start_matches_flux_equations_and_equivalent_circuit(build_study):
    motor = write_element("motor", "motor", bus="s", kv=6, mva=2, inertia_s=0.2, close_ms="inception_ms")
    study = build_study(write_station(6, 1e6, "motor") + motor, inception_deg=90, record_ms=1500)
    events, rated_a = study.realise("only", {}), 2000 / 6 / math.sqrt(3)
    rated_pu, load_pu = compute_motor_pu(0.01)

    def compute_derivatives(angle, state):
        stator_flux, rotor_flux, speed = state
        current = (stator_flux - rotor_flux) / 0.17
        torque = (stator_flux.conjugate() * current).imag - load_pu * (speed / 0.99) ** 2
        rotor_derivative = 0.012 * (current - rotor_flux / 3) + 1j * speed * rotor_flux
        return np.exp(1j * angle) - 0.015 * current, rotor_derivative, torque / (2 * 0.2 * OMEGA)

    angles = OMEGA * (np.arange(484, 12000) / events.rate_hz - INCEPTION_S)
    fluxes = solve_ivp(compute_derivatives, (0, angles[-1]), [0j] * 3, t_eval=angles, rtol=1e-6, atol=1e-8).y
    expected = (fluxes[0] - fluxes[1]).real / 0.17
    assert np.abs(events.waveforms[0, 0, 484:12000] / rated_a / math.sqrt(2) - expected).max() < 0.03
    assert abs(compute_cycle_phasors(events, 1.5)[0]) / rated_a == pytest.approx(rated_pu, rel=0.005)


def test_motor_fault_contribution_matches_flux_equations(build_study):
    """At constant speed, a shorted machine's stator and rotor fluxes decay as a linear system."""
    network = write_station(6, 100, "motor") + write_element("fault", "fault", bus="s", phases="ABC")
    network += write_element("motor", "motor", bus="s", kv=6, mva=2, inertia_s=1000)
    study = build_study(network, inception_deg=90)
    events, rotor = study.realise("only", {}), 1 / (0.01 / 0.012 + 1 / 3j)
    current = 1 / (0.02 * np.exp(1j * math.atan(10)) + 0.015 + 0.17j + rotor)
    fluxes = np.array([rotor + 0.17j, rotor]) * current / 1j
    to_current = np.array([1, -1]) / 0.17
    poles, vectors = np.linalg.eig([-0.015 * to_current, 0.012 * to_current + [0, 0.99j - 0.012 / 3]])
    angles = OMEGA * (np.arange(484, 2400) / events.rate_hz - INCEPTION_S)
    expected = (to_current @ vectors * np.linalg.solve(vectors, fluxes)) @ np.exp(np.outer(poles, angles))
    peak_a = 2000 / 6 * math.sqrt(2 / 3)
    assert np.abs(expected).max() > 7
    assert events.waveforms[0, 0, 484:] / peak_a == pytest.approx(expected.real, abs=0.02)
    flow = next(element for element in analyse_network(study).elements if element.name == "motor").terminals[
        0
    ]
    assert flow.current_a * math.sqrt(2) == pytest.approx(abs(current) * peak_a, rel=1e-3)


@pytest.mark.parametrize(
    ("phases", "x_ohm", "negative_gain"),
    [("ABC", 3, 2), ("ABC", 0.2, 2), ("BC", 3, 2), ("BC", 0.2, 2), ("BC", 1, 0)],
)
def test_inverter_injects_its_reference_within_current_limit(build_study, phases, x_ohm, negative_gain):
    network = write_station(20, 400, "plant") + write_element(
        "fault", "fault", bus="s", phases=phases, r_ohm=x_ohm / 8, x_ohm=x_ohm
    )
    network += write_element(
        "plant", "inverter", bus="s", kv=20, mva=40, negative_sequence_gain=negative_gain
    )
    events = build_study(network, record_ms=500).realise("only", {})
    to_pu = math.sqrt(3) * np.repeat([-1 / 2000, 1 / 20e3], 3)
    (i1, v1), _ = compute_sequences(compute_cycle_phasors(events, 0.04) * to_pu)
    assert v1 * i1.conjugate() == pytest.approx(1, abs=0.002)
    phasors = compute_cycle_phasors(events, 0.5) * to_pu
    (i1, v1), (i2, v2) = compute_sequences(phasors)
    reactive, negative = -2j * (0.9 - abs(v1)) * v1 / abs(v1), 1j * negative_gain * v2
    scale = min(1, 1.2 / np.abs(reactive * ROTATION + negative * ROTATION.conj()).max())
    assert (i1 / v1).imag == pytest.approx((scale * reactive / v1).imag, rel=0.02, abs=0.005)
    assert i2 == pytest.approx(scale * negative, abs=0.01)
    assert np.abs(phasors[:3]).max() == pytest.approx(1.2, abs=0.01)
    assert np.abs(events.waveforms[0, :3] * to_pu[0]).max() < 1.5 * math.sqrt(2)


TWO_SOURCES = (
    write_station(230, 5000, "line")
    + write_element("remote", "source", bus="r", kv=230, short_circuit_mva=5000, x_over_r=10, angle_deg=-15)
    + write_element("line", "line", buses=["s", "r"], length_km=100, **PER_KM)
)
SOURCES_OHM = 2 * 230**2 / 5000 * np.exp(1j * math.atan(10))
Z1_OHM, Z0_OHM = SOURCES_OHM + 6 + 39j, SOURCES_OHM + 22.5 + 126j


def compute_transfer_a(angle_deg):
    return 2 * 230e3 / math.sqrt(3) * abs(math.sin(math.radians(angle_deg) / 2) / Z1_OHM)


@pytest.mark.parametrize(("keys", "angle_deg"), [({"amplitude_deg": -80}, -95), ({}, 165)])
def test_power_swing_current_follows_source_angle(build_study, keys, angle_deg):
    swing = write_element("swing", "power_swing", source="remote", frequency_hz=0.5, **keys)
    events = build_study(TWO_SOURCES + swing, record_ms=1100).realise("only", {})
    assert abs(compute_cycle_phasors(events, 0.04)[0]) == pytest.approx(compute_transfer_a(15), rel=1e-3)
    assert abs(compute_cycle_phasors(events, 1.05)[0]) == pytest.approx(
        compute_transfer_a(angle_deg), rel=0.01
    )


@pytest.mark.parametrize("position", [0, 0.4, 1])
def test_broken_conductor_matches_sequence_networks(build_study, position):
    network = TWO_SOURCES + write_element(
        "gap", "broken_conductor", on=["line"], position=position, phases="A"
    )
    network += write_element("absent", "fault", on=["line"], position=0.5, phases="BG", connected=0)
    currents = compute_cycle_phasors(build_study(network, record_ms=400).realise("only", {}), 0.4)[:3]
    expected = compute_transfer_a(15) * abs(Z1_OHM / (Z1_OHM + Z1_OHM * Z0_OHM / (Z1_OHM + Z0_OHM)))
    assert abs(currents[0]) < 0.01
    assert abs(compute_sequences(currents)[0][0]) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("element_type", "meter", "rows"), [("vt_fuse_failure", "vt", [3, 5]), ("open_ct", "ct", [0, 2])]
)
def test_meter_failure_changes_only_its_phases_after_its_start(build_study, element_type, meter, rows):
    expected = build_study(TWO_SOURCES).realise("only", {}).waveforms[0]
    expected[rows, 481:] *= 0.25
    failure = write_element("failure", element_type, meter=meter, phases="CA", remaining_pu=0.25)
    events = build_study(TWO_SOURCES + failure).realise("only", {})
    assert events.waveforms[0] == pytest.approx(expected, abs=0.1)
    assert find_defects(events, RelayInputs(events.channels)) == [()]


def test_unbalanced_load_draws_each_phase_current(build_study):
    load = write_element(
        "load", "load", bus="s", kv=20, mva=6, power_factor=0.8, earthed=True, phase_pu=[1, 0.5, 0]
    )
    currents = compute_cycle_phasors(
        build_study(write_station(20, 1e6, "load") + load).realise("only", {}), 0.2
    )
    assert np.abs(currents[:3]) == pytest.approx([173.2, 86.6, 0], abs=0.05)


def write_second_line(**keys):
    return write_element("two", "line", **{"buses": ["s", "r"], "length_km": 100, **PER_KM, **keys})


def write_coupling(x0m_ohm_per_km=0.7):
    return write_element(
        "c", "coupling", lines=["line", "two"], r0m_ohm_per_km=0.1, x0m_ohm_per_km=x0m_ohm_per_km
    )


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        (write_second_line(c_nf_per_km=9), "network.two: give both c_nf_per_km and c0_nf_per_km"),
        (write_second_line(c_nf_per_km=0.009, c0_nf_per_km=5), "two.c_nf_per_km: must be from 1 to 5000"),
        (write_second_line(x_ohm_per_km=0.01, **CAPACITANCE), "times the speed of light"),
        (write_second_line(length_km=2e5, **CAPACITANCE), "length_km must be at most 5886"),
        (write_second_line(length_km=90) + write_coupling(), "must have the same length_km"),
        (write_second_line(**CAPACITANCE) + write_coupling(), "must have the same c0_nf_per_km"),
        (write_second_line(buses=["r", "s"]) + write_coupling(), "in the same direction"),
        (write_second_line() + write_coupling(1.3), "x0m_ohm_per_km must be from 0 to 1.2474"),
        (write_element("m", "motor", bus="s", kv=230, mva=2, slip=1), "m.slip: must be from 0 to 0.2"),
        (write_element("b", "capacitor", bus="s", kv=20, mvar=2), "network.b.kv is 20 kV"),
        (write_element("n", "neutral_earthing", bus="s", kv=230), "needs coil_a or resistor_a"),
        (write_element("f", "open_ct", meter="vt", phases="A"), "there is no ct named 'vt'"),
        (write_element("f", "open_ct", meter="ct", phases="AG"), "f.phases: 'AG' is not a set of phases"),
        (write_element("f", "open_ct", meter="ct", phases="A", start_ms=300), "f.start_ms can be 300"),
        (write_element("w", "power_swing", source="line", frequency_hz=1), "there is no source named 'line'"),
        (
            write_element(
                "t", "three_winding_transformer", vector_group="YNa0d1", **THREE_WINDINGS | {"x_ml_pu": 0.02}
            ),
            "x_ml_pu must lie between 0.0758",
        ),
    ],
    ids=lambda value: "" if "type" in value else value,
)
def test_invalid_element_is_rejected_with_its_key(build_study, elements, message):
    with pytest.raises(InputError, match=re.escape(message)):
        build_study(TWO_SOURCES + elements)
