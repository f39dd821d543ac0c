"""The load flow and fault levels of `rig inspect`, against OpenDSS and the transient solver."""

import math

import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.simulation.network_analysis import analyse_network, list_network_kinds
from rig.simulation.study import list_shipped_studies, load_study

LINE = "r_ohm_per_km = 0.12, x_ohm_per_km = 0.4, r0_ohm_per_km = 0.3, x0_ohm_per_km = 1.2"
SPANS = {"near": ("s", "t", 14), "far": ("t", "r", 66), "ring": ("s", "r", 95), "feeder": ("u", "z", 20)}
NETWORK = (
    "\n".join(
        f'{name} = {{ type = "line", buses = ["{start}", "{end}"], length_km = {km}, {LINE} }}'
        for name, (start, end, km) in SPANS.items()
    )
    + """
    grid = { type = "source", bus = "s", kv = 110, x_over_r = 10, short_circuit_mva = 3000, z0_over_z1 = 1.5 }
    remote = { type = "source", bus = "r", kv = 110, x_over_r = 10, short_circuit_mva = 500, angle_deg = -8 }
    load = { type = "load", bus = "z", kv = 38.5, mva = 60, power_factor = 0.9 }
    ct = { type = "ct", bus = "s", into = "near", channels = ["ia", "ib", "ic"] }
    fault = { type = "fault", on = ["near", "far"], position = { uniform = [0.1, 0.5] }, phases = "AG" }
    [network.unit]
    type = "transformer"
    buses = ["t", "u"]
    mva = 125
    hv_kv = 115
    lv_kv = 38.5
    x_pu = 0.105
    r_pu = 0.004
"""
)
WINDINGS = {
    "Dyn11": "bus=t conn=delta wdg=2 bus=u conn=wye",
    "YNd11": "bus=t conn=wye wdg=2 bus=u conn=delta",
}


def solve_with_opendss(group, *fault_commands):
    import opendssdirect as dss

    def format_source(mva, z0_over_z1):
        z = 110**2 / mva * np.exp(1j * math.atan(10))
        return f"basekv=110 r1={z.real} x1={z.imag} r0={z.real * z0_over_z1} x0={z.imag * z0_over_z1}"

    load = 38.5**2 / 60 * np.exp(1j * math.acos(0.9))
    dss.Text.Commands(
        [
            "clear",
            "set defaultbasefrequency=50",
            f"new circuit.grid bus1=s {format_source(3000, 1.5)}",
            f"new vsource.remote bus1=r angle=-8 {format_source(500, 1)}",
            *(
                f"new line.{name} bus1={a} bus2={b} length={km} r1=0.12 x1=0.4 r0=0.3 x0=1.2 c1=0 c0=0"
                for name, (a, b, km) in SPANS.items()
            ),
            "new transformer.unit xhl=10.5 leadlag=lead ppm=0.01 kvs=[115 38.5] kvas=[125000 125000] "
            f"%rs=[0.2 0.2] wdg=1 {WINDINGS[group]}",
            f"new reactor.load bus1=z bus2=z.4.4.4 r={load.real} x={load.imag}",
            *fault_commands,
            "solve mode=direct",
        ]
    )
    return dss


@pytest.mark.parametrize("group", WINDINGS)
def test_load_flow_and_fault_levels_match_opendss(need, build_study, group):
    need(module="opendssdirect")
    analysis = analyse_network(build_study(f'{NETWORK}vector_group = "{group}"'))
    dss = solve_with_opendss(group)
    for element in analysis.elements:
        if element.type == "line":
            dss.Circuit.SetActiveElement(f"line.{element.name}")
            expected_mva = np.array(dss.CktElement.TotalPowers()).view(complex) / 1000
            actual_mva = [complex(terminal.p_mw, terminal.q_mvar) for terminal in element.terminals]
            assert actual_mva == pytest.approx(expected_mva, rel=1e-4)
    for bus in analysis.buses:
        dss.Circuit.SetActiveBus(bus.name)
        expected_kv = np.array(dss.Bus.CplxSeqVoltages()).view(complex)[1] * math.sqrt(3) / 1000
        if bus.name != "z":  # OpenDSS gives no sequence voltages for a bus with a fourth node.
            assert bus.voltage_kv * np.exp(1j * np.radians(bus.angle_deg)) == pytest.approx(expected_kv, 1e-4)
    for bus in analysis.buses:
        for connection, actual_ka in (
            (f"phases=3 bus1={bus.name}", bus.three_phase_ka),
            (f"phases=1 bus1={bus.name}.2 bus2={bus.name}.3", bus.phase_to_phase_ka),
            (f"phases=1 bus1={bus.name}.1", bus.phase_to_earth_ka),
        ):
            dss = solve_with_opendss(group, f"new fault.bolted {connection} r=1e-5")
            dss.Circuit.SetActiveElement("fault.bolted")
            assert actual_ka == pytest.approx(dss.CktElement.CurrentsMagAng()[0] / 1000, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", list_shipped_studies())
def test_load_flow_matches_prefault_waveforms(name):
    study = load_study(name)
    for kind in list_network_kinds(study):
        analysis = analyse_network(study, kind)
        events = study.realise(kind, analysis.parameters)
        time_s = np.arange(int(0.015 * events.rate_hz)) / events.rate_hz
        angle = 2 * np.pi * analysis.frequency_hz * time_s
        basis = np.column_stack([np.cos(angle), np.sin(angle)])
        coefficients = np.linalg.lstsq(basis, events.waveforms[0, :, : len(time_s)].T)[0]
        rms = dict(zip(events.channels, np.hypot(*coefficients) / math.sqrt(2), strict=True))
        flows = {(item.name, flow.bus): flow for item in analysis.elements for flow in item.terminals}
        voltages_v = {bus.name: bus.voltage_kv * 1000 / math.sqrt(3) for bus in analysis.buses}
        for meter in analysis.meters:
            expected = flows[meter.into, meter.bus].current_a if meter.into else voltages_v[meter.bus]
            actual = max(rms[channel] for channel in meter.channels)
            assert actual == pytest.approx(expected, rel=0.02, abs=0.5), (kind, meter.name)


def test_fault_span_is_divided_between_its_lines(build_study):
    (fault,) = analyse_network(build_study(f'{NETWORK}vector_group = "Dyn11"')).faults
    assert fault.spans == {"near": pytest.approx((8 / 14, 1)), "far": pytest.approx((0, 26 / 66))}


def test_inspect_writes_diagram_and_never_overwrites(tmp_path):
    result = rig.inspect("line-tap", out=tmp_path / "network.html")
    assert [bus["name"] for bus in result.metadata["buses"]][:2] == ["station", "far_end"]
    page = (tmp_path / "network.html").read_text()
    assert "data:image/png" in page
    assert "F1 line_fault, F2 tap_fault" in page
    with pytest.raises(InputError, match=r"network\.html"):
        rig.inspect("line-tap.toml", out=tmp_path / "network.html")


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        ("line-tap.toml", {"kind": "absent"}, "has no kind 'absent'"),
        ("overcurrent-ramps", {}, r"has no \[network\]"),
        ("absent.toml", {}, "neither a file nor a shipped study"),
    ],
)
def test_inspect_rejects_study_without_requested_network(file, options, message):
    with pytest.raises(InputError, match=message):
        rig.inspect(file, **options)
