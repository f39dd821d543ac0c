"""Studies whose timing, voltages or connections would make a pass meaningless are rejected at load."""

import re

import pytest

from rig.errors import InputError
from rig.simulation.study import list_shipped_studies, list_shipped_suites, load_study

IMPEDANCE = "length_km = 9, r_ohm_per_km = 0.2, x_ohm_per_km = 0.4, r0_ohm_per_km = 0.5, x0_ohm_per_km = 1.3"
STUDY = f"""
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
limit_ms = 80
settings = {{ system_kv = 66, delay_ms = 0 }}

[network]
infeed = {{ type = "source", bus = "north", kv = "system_kv", short_circuit_mva = 900, x_over_r = 9 }}
switch = {{ type = "breaker", buses = ["north", "gantry"] }}
cable = {{ type = "line", buses = ["gantry", "south"], {IMPEDANCE} }}
mill = {{ type = "load", bus = "yard", kv = 11, mva = 8, power_factor = 0.9 }}
ct = {{ type = "ct", bus = "north", into = "switch", channels = ["ia", "ib", "ic"] }}

[network.unit]
type = "transformer"
buses = ["south", "yard"]
mva = 20
hv_kv = 69
lv_kv = 11.5
vector_group = "Dyn11"
x_pu = 0.1
r_pu = 0.005
"""
FAULT = 'network.fault = {{ type = "fault", bus = "south", phases = "BC", {} }}\n'.format
BYPASS = f'network.bypass = {{ type = "line", buses = ["north", "south"], {IMPEDANCE} }}\n'
VT = 'network.vt = { type = "vt", bus = "north", channels = ["va", "vb", "vc"] }\n'
STEP = 'signals.i = "wave(level)"\nstates = [{{ level = 1 }}, {{ at_ms = {}, level = 9 }}]'.format


@pytest.fixture
def load_kind(tmp_path):
    def load(condition, kind_text, **settings):
        path = tmp_path / "mill.toml"
        path.write_text(f'{STUDY}\n[kinds.only]\nshare = 1\ncondition = "{condition}"\n{kind_text}')
        return load_study(path, settings)

    return load


@pytest.mark.parametrize(
    ("condition", "kind_text", "message"),
    [
        ("healthy", FAULT("close_ms = 320"), "network.fault.close_ms can be 320, but record_ms is 200"),
        ("healthy", FAULT("close_ms = { uniform = [50, 121] }"), "raise record_ms to 201"),
        ("healthy", FAULT("close_ms = { choice = [50, 900, 60], weights = [999, 1, 999] }"), "can be 900"),
        ("healthy", FAULT("close_ms = 1, open_ms = 9"), "can end at open_ms = 9, before inception_ms"),
        ("healthy", "network.mill.close_ms = 190", "network.mill.close_ms can be 190"),
        ("healthy", "network.switch.open_ms = 250", "network.switch.open_ms can be 250"),
        ("healthy", 'network.up = { type = "ramp", start_ms = 400, length_ms = 9, factor = 2 }', "start_ms"),
        ("healthy", "parameters.inception_ms = 150", "must restrain is observed for limit_ms, 80"),
        ("healthy", STEP(195), "states[2].at_ms can be 195"),
        ("fault", STEP(30), "states[2].at_ms can be 30 when inception_ms is"),
        ("fault", FAULT('close_ms = "inception_ms - 3"'), "Operate time counts from inception"),
        ("fault", FAULT('close_ms = "inception_ms + 15"'), "Operate time counts from inception"),
        ("fault", FAULT("close_ms = { uniform = [40, 60] }"), "Operate time counts from inception"),
        (
            "fault",
            FAULT("close_ms = 30") + 'network.mill.close_ms = "inception_ms"',
            "fault.close_ms can be 30",
        ),
        ("fault", FAULT("connected = { choice = [0, 1] }"), "network.fault.connected can be 0"),
        ("healthy", "network.infeed.kv = 6.6", "network.infeed.kv is 6.6 kV at the bus 'north' and"),
        ("healthy", "network.infeed.kv = 66000", "network.infeed.kv is 66000 kV"),
        ("healthy", "network.infeed.kv = { uniform = [40, 66] }", "network.unit.hv_kv is 69 kV"),
        ("healthy", 'network.mill.kv = "11 / sqrt(3)"', "network.unit.lv_kv is 11.5 kV"),
        ("healthy", 'network.unit.buses = ["yard", "south"]', "high-voltage bus first"),
        ("healthy", "network.unit.tap_pu = 105", "tap_pu: must be from 0.5 to 2"),
        ("healthy", BYPASS + 'network.cable.buses = ["gantry", "sud"]', "ends at the bus 'sud'"),
        ("healthy", BYPASS + VT + 'network.cable.buses = ["gantry", "suoth"]', "Did you mean 'south'?"),
    ],
)
def test_inconsistent_kind_is_rejected_with_its_keys_and_values(load_kind, condition, kind_text, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_kind(condition, kind_text)
    assert "mill.toml, kind only" in str(error.value)


@pytest.mark.parametrize(
    ("settings", "message"), [({"delay_ms": -5}, "Operate time"), ({"system_kv": 33}, "is 33 kV")]
)
def test_changed_settings_are_validated(load_kind, settings, message):
    kind_text = FAULT('close_ms = "inception_ms + delay_ms"')
    assert load_kind("fault", kind_text).kinds["only"].must_trip
    with pytest.raises(InputError, match=message):
        load_kind("fault", kind_text, **settings)


@pytest.mark.parametrize(
    ("condition", "kind_text"),
    [
        ("fault", FAULT("close_ms = 0") + 'network.switch.close_ms = "inception_ms"'),
        ("fault", FAULT("r_ohm = 1") + FAULT("close_ms = 30").replace("network.fault", "network.external")),
        ("fault", 'network.mill = { mva = 90, close_ms = "inception_ms" }'),
        ("fault", STEP('"inception_ms"')),
        ("healthy", FAULT("close_ms = 120, open_ms = 700")),
        ("healthy", "network.unit.tap_pu = { uniform = [0.8, 1.2] }\nnetwork.mill.kv = 10"),
        ("healthy", f'network.spur = {{ type = "line", buses = ["south", "spare"], {IMPEDANCE} }}'),
        ("healthy", BYPASS + VT + FAULT("r_ohm = 1") + 'network.cable.buses = ["gantry", "east"]'),
    ],
    ids=["switch-onto-fault", "evolving", "overload", "step", "backup", "taps", "spur", "reverse-fault"],
)
def test_consistent_kind_loads(load_kind, condition, kind_text):
    assert load_kind(condition, kind_text).channels[0] == "ia"


@pytest.mark.parametrize("name", list_shipped_studies() + list_shipped_suites())
def test_shipped_study_loads_at_60_hz(name):
    assert load_study(name, {"frequency_hz": 60}).settings["frequency_hz"] == 60
