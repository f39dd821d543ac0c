"""Steady fault currents and voltages against OpenDSS."""

import math

import numpy as np
import pytest

SOURCE = 'type = "source", kv = 110, x_over_r = 10'
LINE = "r_ohm_per_km = 0.12, x_ohm_per_km = 0.4, r0_ohm_per_km = 0.3, x0_ohm_per_km = 1.2"
NETWORK = f"""
    grid = {{ {SOURCE}, bus = "s", short_circuit_mva = 3000, z0_over_z1 = 1.5 }}
    remote = {{ {SOURCE}, bus = "r", short_circuit_mva = 500, angle_deg = -8 }}
    near = {{ type = "line", buses = ["s", "t"], length_km = 4, {LINE} }}
    far = {{ type = "line", buses = ["t", "r"], length_km = 76, {LINE} }}
    feeder = {{ type = "line", buses = ["u", "z"], length_km = 20, {LINE} }}
    load = {{ type = "load", bus = "z", kv = 38.5, mva = 60, power_factor = 0.9 }}
    ct = {{ type = "ct", bus = "s", into = "near", channels = ["ia", "ib", "ic"] }}
    vt = {{ type = "vt", bus = "s", channels = ["va", "vb", "vc"] }}
    lv_ct = {{ type = "ct", bus = "u", into = "feeder", channels = ["ja", "jb", "jc"] }}
    lv_vt = {{ type = "vt", bus = "u", channels = ["ua", "ub", "uc"] }}
    [network.unit]
    type = "transformer"
    buses = ["t", "u"]
    mva = 125
    hv_kv = 115
    lv_kv = 38.5
    x_pu = 0.105
    r_pu = 0.004
"""
WINDINGS = {
    "Yd11": ("bus=t.1.2.3.4 conn=wye", "bus=u conn=delta", "lead"),
    "YNd11": ("bus=t conn=wye", "bus=u conn=delta", "lead"),
    "YNd1": ("bus=t conn=wye", "bus=u conn=delta", "lag"),
    "Dyn11": ("bus=t conn=delta", "bus=u conn=wye", "lead"),
    "Dyn1": ("bus=t conn=delta", "bus=u conn=wye", "lag"),
    "YNyn0": ("bus=t conn=wye", "bus=u conn=wye", "lag"),
    "Dd0": ("bus=t conn=delta", "bus=u conn=delta", "lag"),
}


def solve_with_opendss(group, line, phases, frequency_hz):
    import opendssdirect as dss

    def format_impedances(mva, z0_over_z1):
        z = 110**2 / mva * np.exp(1j * math.atan(10))
        return f"basekv=110 r1={z.real} x1={z.imag} r0={z.real * z0_over_z1} x0={z.imag * z0_over_z1}"

    spans = {"near": ("s", "t", 4), "far": ("t", "r", 76), "feeder": ("u", "z", 20)}
    start, end, km = spans[line]
    spans |= {line: (start, "f", 0.3 * km), "rest": ("f", end, 0.7 * km)}
    hv, lv, shift = WINDINGS[group]
    load = 38.5**2 / 60 * np.exp(1j * math.acos(0.9))
    script = [
        "clear",
        f"set defaultbasefrequency={frequency_hz}",
        f"new circuit.grid bus1=s {format_impedances(3000, 1.5)}",
        f"new vsource.remote bus1=r angle=-8 {format_impedances(500, 1)}",
        *(
            f"new line.{name} bus1={a} bus2={b} length={km} r1=0.12 x1=0.4 r0=0.3 x0=1.2 c1=0 c0=0"
            for name, (a, b, km) in spans.items()
        ),
        f"new transformer.unit xhl=10.5 leadlag={shift} ppm=0.01 wdg=1 {hv} kv=115 kva=125000 %r=0.2 "
        f"wdg=2 {lv} kv=38.5 kva=125000 %r=0.2",
        f"new reactor.load bus1=z bus2=z.4.4.4 r={load.real} x={load.imag}",
        *(
            f"new fault.{p} phases=1 bus1=f.{'ABC'.index(p) + 1} bus2=f.4 r=1.5"
            for p in phases.removesuffix("G")
        ),
        *(["new fault.earth phases=1 bus1=f.4 r=7"] if "G" in phases else []),
        "solve mode=direct",
    ]
    for command in script:
        dss.Text.Command(command)
    results = []
    for name in ("near", "feeder"):
        dss.Circuit.SetActiveElement(f"line.{name}")
        for values in (dss.CktElement.Currents(), dss.CktElement.Voltages()):
            results.append(np.array(values).view(complex)[:3])
    return np.array(results)


@pytest.mark.parametrize("group", WINDINGS)
@pytest.mark.parametrize(("line", "frequency_hz"), [("far", 50), ("feeder", 60)])
def test_fault_phasors_match_opendss_on_both_transformer_sides(
    need, build_study, compute_phasors, group, line, frequency_hz
):
    need(module="opendssdirect")
    for phases in ("AG", "BG", "CG", "AB", "BC", "CA", "ABG", "BCG", "CAG", "ABC", "ABCG"):
        fault = f'type = "fault"\non = ["{line}"]\nposition = 0.3\nphases = "{phases}"'
        study = build_study(
            f'{NETWORK}vector_group = "{group}"\n[network.fault]\nr_ohm = 1.5\nearth_ohm = 7\n{fault}',
            inception_ms=0,
            inception_deg=90,
            frequency_hz=frequency_hz,
            record_ms=1000,
        )
        actual = compute_phasors(study.realise("only", {}, rate_hz=20 * frequency_hz)).reshape(4, 3)
        expected = solve_with_opendss(group, line, phases, frequency_hz)
        assert (np.abs(actual - expected).max(axis=1) < 1e-3 * np.abs(expected).max(axis=1)).all(), phases
