"""Importing pandapower networks: against a closed form, and against pandapower on its own CIGRE feeder."""

import json
import math
import os
import subprocess

import pytest

import rig
from rig.errors import InputError

TRANSFORMER = {"hv_bus": 0, "lv_bus": 1, "sn_mva": 20, "vn_hv_kv": 110, "vn_lv_kv": 20, "vk_percent": 10}
TAP = {"tap_side": "lv", "tap_pos": 3, "tap_neutral": 1, "tap_step_percent": 2.5}
LINE = {"r_ohm_per_km": 0.2, "x_ohm_per_km": 0.4, "r0_ohm_per_km": 0.5, "x0_ohm_per_km": 1.5, "length_km": 10}
TABLES = {
    "bus": [{"name": "Grid", "vn_kv": 110}, {"name": None, "vn_kv": 20}, {"name": 'Süd "1"\n', "vn_kv": 20}],
    "ext_grid": [{"bus": 0, "vm_pu": 1, "s_sc_max_mva": 1000, "rx_max": 0.1, "x0x_max": 1, "r0x0_max": 0.1}],
    "trafo": [{**TRANSFORMER, **TAP, "vkr_percent": 0, "vector_group": "Dyn", "shift_degree": 150}],
    "line": [
        {**LINE, "name": "twin", "from_bus": 2, "to_bus": 1, "parallel": 2, "in_service": True},
        {**LINE, "name": "spare", "from_bus": 1, "to_bus": 2, "parallel": 1, "in_service": False},
        {**LINE, "name": "tie", "from_bus": 1, "to_bus": 2, "parallel": 1, "in_service": True},
    ],
    "switch": [{"bus": 2, "element": 2, "et": "l", "closed": False}],
    "storage": [{"name": "Battery", "bus": 2}],
}


def write_network(path, tables, **objects):
    frames = {
        name: {
            "_module": "pandas.core.frame",
            "_class": "DataFrame",
            "_object": json.dumps(
                {
                    "columns": [*rows[0]],
                    "index": [*range(len(rows))],
                    "data": [[*row.values()] for row in rows],
                }
            ),
        }
        for name, rows in tables.items()
    }
    path.write_text(json.dumps({"_class": "pandapowerNet", "_object": {**frames, "f_hz": 50, **objects}}))
    return path


def test_fault_levels_match_closed_form_and_study_runs(tmp_path):
    result = rig.import_network(write_network(tmp_path / "network.json", TABLES), tmp_path, line="twin")
    bus = next(bus for bus in rig.inspect(result.study_path).metadata["buses"] if bus["name"] == "süd_1")
    kv = 21
    transformer_ohm = 0.1j * kv**2 / 20
    z1_ohm = kv**2 / 1000 * (0.1 + 1j) / math.hypot(1, 0.1) + transformer_ohm + (2 + 4j) / 2
    z0_ohm = transformer_ohm + (5 + 15j) / 2
    assert bus["three_phase_ka"] == pytest.approx(kv / math.sqrt(3) / abs(z1_ohm), rel=1e-4)
    assert bus["phase_to_earth_ka"] == pytest.approx(kv * math.sqrt(3) / abs(2 * z1_ohm + z0_ohm), rel=1e-4)
    assert bus["angle_deg"] == pytest.approx(-150)
    assert result.changes == (
        "Omitted (it or its bus is out of service): spare.",
        "Omitted (the table storage is not converted): Battery.",
    )
    run = rig.run(
        result.study_path,
        table="overcurrent",
        shots=12,
        bench="reference",
        report=False,
        out=tmp_path / "run",
    )
    assert run.summary["shots"] == 12


def test_static_generator_feeds_its_power_and_leaves_fault_levels_alone(tmp_path):
    def inspect_network(name, tables):
        path = write_network(tmp_path / f"{name}.json", tables)
        return rig.inspect(rig.import_network(path, tmp_path / name).study_path).metadata

    without_pv = inspect_network("without", TABLES)
    with_pv = inspect_network(
        "with", TABLES | {"sgen": [{"name": "PV", "bus": 1, "p_mw": 4, "scaling": 0.5}]}
    )
    (inverter,) = (element for element in with_pv["elements"] if element["name"] == "pv")
    assert inverter["terminals"][0]["p_mw"] == pytest.approx(-2, rel=0.01)
    assert with_pv["buses"][1]["three_phase_ka"] == pytest.approx(
        without_pv["buses"][1]["three_phase_ka"], 0.002
    )


def test_object_hooks_are_never_imported(tmp_path, monkeypatch):
    (tmp_path / "hook_module.py").write_text("open(__file__ + '.ran', 'w')\nclass Hook: pass")
    monkeypatch.syspath_prepend(tmp_path)
    hook = {"_module": "hook_module", "_class": "Hook", "_object": "{}"}
    path = write_network(tmp_path / "network.json", TABLES | {"controller": [{"object": hook}]}, name=hook)
    assert "controller is not converted" in rig.import_network(path, tmp_path).changes[-1]
    assert not (tmp_path / "hook_module.py.ran").exists()


@pytest.mark.parametrize(
    ("table", "fields", "message"),
    [
        ("ext_grid", {"s_sc_max_mva": None}, "ext_grid 0: has no s_sc_max_mva"),
        ("ext_grid", {"in_service": False}, "has no three-phase source"),
        ("line", {"to_bus": 9}, "line 0: to_bus is 9, which is not in the bus table"),
        ("line", {"length_km": "ten"}, "line 0: length_km must be a finite number"),
        ("trafo", {"vkr_percent": 11}, "trafo 0: vkr_percent must be below vk_percent"),
        ("trafo", {"vector_group": "Xy"}, "network.json, as a study.*not a two-winding vector group"),
    ],
)
def test_invalid_field_is_rejected_with_its_row(tmp_path, table, fields, message):
    path = write_network(tmp_path / "network.json", TABLES | {table: [TABLES[table][0] | fields]})
    with pytest.raises(InputError, match=message):
        rig.import_network(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


# In the case "min", IEC 60909 has a voltage factor of 1 and no transformer correction. It ignores loads.
PANDAPOWER_PROGRAM = """
import json, sys
import pandapower, pandapower.networks, pandapower.shortcircuit
net = pandapower.networks.create_cigre_network_mv()
bus_10kv, bus_6kv = (pandapower.create_bus(net, kv, name=f"Bus {len(net.bus)}") for kv in (10, 6))
pandapower.create_transformer3w_from_parameters(
    net, 13, bus_10kv, bus_6kv, 20, 10, 6, 12, 8, 5, 9, 4, 7, 0.5, 0.3, 0.4, 0, 0, shift_lv_degree=150
)
net.load["in_service"], net.ext_grid["vm_pu"], net.line["endtemp_degree"] = False, 1.0, 20.0
pandapower.to_json(net, sys.argv[1])
currents_ka = {}
for fault in ("3ph", "2ph"):
    pandapower.shortcircuit.calc_sc(net, fault=fault, case="min")
    currents_ka[fault] = net.res_bus_sc.ikss_ka.tolist()
print(json.dumps(currents_ka))
"""


@pytest.mark.slow
def test_cigre_feeder_fault_levels_match_pandapower(need, tmp_path):
    # pandapower needs an older numpy, so it has an environment of its own.
    python = os.environ.get("PANDAPOWER_PYTHON", "PANDAPOWER_PYTHON")
    need(program=python)
    output = subprocess.check_output([python, "-c", PANDAPOWER_PROGRAM, tmp_path / "cigre.json"], text=True)
    expected_ka = json.loads(output.splitlines()[-1])
    study_path = rig.import_network(tmp_path / "cigre.json", tmp_path).study_path
    buses = {bus["name"]: bus for bus in rig.inspect(study_path).metadata["buses"]}
    for fault, key in (("3ph", "three_phase_ka"), ("2ph", "phase_to_phase_ka")):
        actual_ka = [buses[f"bus_{index}"][key] for index in range(17)]
        assert actual_ka == pytest.approx(expected_ka[fault], rel=0.002)
