"""The wiring sheet, offsets, and the ratings of board pins."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.bench.analog.bursts import BurstBuilder
from rig.bench.analog.drivers import Keysight33500
from rig.bench.analog.input_stage import design_low_pass_filter, design_scaling_network
from rig.bench.catalogue import load_bench
from rig.bench.pinouts import PINOUTS
from rig.errors import InputError
from rig.relay.boards import list_boards

ROOT = Path(__file__).parents[2]
#: Replaces the scaling of each of the shipped analog bench's six signals.
SHIPPED_SCALING = "full_scale_v = 2.5, limit_v = 10"
DIRECT_SCALING = "full_scale_v = 1.65, offset_v = 1.65, limit_v = 10"


def test_pinouts_are_those_of_the_firmware_and_the_docs():
    assert PINOUTS.keys() == list_boards().keys()
    source, nucleo = (ROOT / "targets/mcu/nucleo.c").read_text(), PINOUTS["nucleo"]
    analog_pins = [f"P{port}{pin}" for port, pin in re.findall(r"\{PORT_(\w), (\d+), \d+\}", source)]
    assert [re.search(r"P\w+", name)[0] for name in nucleo.analog_inputs] == analog_pins
    pins = {name: int(number) for name, number in re.findall(r"(\w+)_PIN = (\d+)", source)}
    assert nucleo.outputs[0].endswith(f"(PA{pins['TRIP']})")
    assert nucleo.outputs[1].endswith(f"PC{pins['FIRST_AUXILIARY']}")
    assert nucleo.marker.endswith(f"(PA{pins['MARKER']})")
    assert nucleo.sync.endswith(f"(PB{pins['SYNC']})")
    manual = (ROOT / "docs/firmware.md").read_text()
    for name in (nucleo.outputs[0], nucleo.marker, nucleo.sync):
        assert "| {1} | {0} |".format(*re.findall(r"\w+", name)) in manual


@pytest.mark.parametrize("board", ["icebreaker", "ulx3s"])
def test_pinouts_are_those_of_the_gateware(board):
    pytest.importorskip("amaranth_boards")
    from rig.bench.wire.protocol import TABLE_DEVICE_OUTPUTS
    from targets.fpga.boards import FLOWS

    prefixes = {("pmod", 0): "PMOD1A ", ("pmod", 1): "PMOD1B ", ("gpio", 0): "GP"}
    pins = {name: prefixes[header] + pin.rstrip("+") for name, (header, pin) in FLOWS[board].pins.items()}
    pinout = PINOUTS[board]
    assert pinout.outputs == tuple(pins[name] for name in TABLE_DEVICE_OUTPUTS)
    assert (pinout.marker, pinout.sync) == (pins["marker"], pins["sync"])
    adc_names = ("convst", "reset", "cs_n", "sclk", "busy", "dout")
    assert [pin for _, pin in pinout.converter_pins] == [pins[f"adc_{name}"] for name in adc_names]


@pytest.mark.parametrize(("gain", "bias_v"), [(0.165, 1.65), (0.5, 1.65), (0.66, 1.65), (2, 0), (0.1, 0)])
def test_components_give_the_gain_and_bias_by_superposition(gain, bias_v):
    network = design_scaling_network(gain, bias_v, 50)

    def compute_transfer(series_ohm, *shunts_ohm):
        amplification = 1 + network.feedback_ohm / network.ground_leg_ohm
        return amplification / (1 + series_ohm * sum(1 / ohm for ohm in shunts_ohm))

    input_ohm = network.input_ohm + 50
    assert compute_transfer(input_ohm, network.bias_ohm, network.ground_ohm) == pytest.approx(gain, rel=0.01)
    assert 3.3 * compute_transfer(network.bias_ohm, input_ohm, network.ground_ohm) == pytest.approx(
        bias_v, abs=0.01
    )


def test_filter_has_a_butterworth_response():
    low_pass, frequencies_hz = design_low_pass_filter(350), np.array([50, 350, 1000])
    s, ohm = 2j * math.pi * frequencies_hz, low_pass.series_ohm
    denominator = 1 + 2 * s * ohm * low_pass.ground_farad
    denominator += (s * ohm) ** 2 * low_pass.ground_farad * low_pass.feedback_farad
    np.testing.assert_allclose(1 / abs(denominator), (1 + (frequencies_hz / 350) ** 4) ** -0.5, rtol=0.02)


def test_sheet_lists_every_connection_of_a_board(tmp_path):
    inspection = rig.inspect("virtual-analog", table="overcurrent", out=tmp_path / "wiring.html")
    page = (tmp_path / "wiring.html").read_text()
    for text in ("A2 (PA4)", "D6 (PB10)", "D13 (PA5)", "rear Ext Trig", "0 to 3.3 V", "Never wire", "R4 "):
        assert text in page
    full_scale = rig.load_table("overcurrent").acquisition.full_scale["ia"]
    assert inspection.metadata["signals"][0]["primary_per_v"] == pytest.approx(full_scale / 2.5)
    # Two generators, the board and the counter.
    assert len(inspection.metadata["triggers"]) == 4


def test_sheet_of_a_black_box_has_named_outputs_and_each_rigol_trigger_input(write_black_box_bench):
    path = write_black_box_bench(
        ("duration_s = 0.1", 'outputs = { start = "trip" }'),
        b="DG1032Z",
        sensor="DS1054Z",
        trip="[outputs]\nstart = { input = 3 }",
    )
    inspection = rig.inspect(path)
    assert re.search(r"Relay: start contact +Trip sensor \(DS1054Z\): input 3", str(inspection))
    assert "Generator b (DG1032Z): rear CH1" in str(inspection)
    # 9 V behind 50 ohm into 50 ohm, and 4 A for each volt.
    assert inspection.metadata["signals"][2]["input_range"] == pytest.approx([-18, 18])


@pytest.mark.parametrize("model", ["33522B", "DG1032Z"])
def test_offset_centres_the_signal_on_a_single_supply_converter(write_device_bench, make_faults, model):
    edits = [(SHIPPED_SCALING, DIRECT_SCALING)] * 6 + [("33522B", model)]
    with load_bench(write_device_bench(*edits)).open() as bench:
        bench.load(rig.load_table("overcurrent"))
        restrained, tripped = bench.play(make_faults(500, 3000))
        assert bench.virtual_bench.generators["a"].state["VOLT:OFFS", 1] == 1.65
    assert restrained.trip is None
    assert 0.04 < tripped.trip.at_s < 0.07


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ("full_scale_v = 1.65, offset_v = 0, limit_v = 10", "rated for 0 to 3.3 V. Set offset_v = 1.65"),
        ("full_scale_v = 1.65, offset_v = 1.65, gain = 2, limit_v = 10", "Set offset_v = 0.825"),
        ("full_scale_v = 1.65, offset_v = 1.65, polarity = -1, limit_v = 10", "Set offset_v = -1.65"),
        ("full_scale_v = 2.5, offset_v = 1.65, limit_v = 10", "-0.85 to 4.15 V at the pin A0"),
        ("full_scale_v = 1.65, offset_v = 1.65, limit_v = 1.65", "limit_v includes offset_v"),
        ("full_scale_v = 1.65, offset_v = 1.65, limit_v = 1.66", "above its limit of 1.66 V"),
        (
            DIRECT_SCALING,
            r"swing from -0\.3\d* to 3\.6\d* V at the pin A0 \(PA0\) on shot 1, beyond its rating",
        ),
    ],
)
def test_pin_voltage_is_rejected_before_the_bench_opens(write_device_bench, make_faults, scaling, message):
    table = rig.load_table("overcurrent")
    events = make_faults(500, 1.2 * table.acquisition.full_scale["ia"] / math.sqrt(2))
    with pytest.raises(InputError, match=message):
        load_bench(write_device_bench((SHIPPED_SCALING, scaling))).validate_run(table, [events])


def test_driver_without_offsets_is_rejected(write_device_bench, monkeypatch):
    monkeypatch.setattr(Keysight33500, "supports_offset", False)
    with pytest.raises(InputError, match="applies no offset"):
        load_bench(write_device_bench((SHIPPED_SCALING, DIRECT_SCALING)))


def test_connected_board_must_be_the_one_that_the_bench_file_names():
    setup = load_bench("virtual-analog").setup
    assert setup.select_pinout("prototype") is PINOUTS["nucleo"]
    with pytest.raises(InputError, match="another board than the ulx3s"):
        setup.select_pinout("ulx3s")


PHYSICAL_NUCLEO = ('emulator = "unicorn"', 'port = "COM5"\nboard = "nucleo"')


def create_builder(bench_path, table_name="overcurrent"):
    setup = load_bench(bench_path).setup
    return BurstBuilder(setup, rig.load_table(table_name).acquisition, setup.pinout)


def test_physical_nucleo_needs_a_confirmed_input_stage(write_device_bench, make_faults):
    addresses = [
        (f"[generators.{name}]", f'[generators.{name}]\naddress = "TCPIP::127.0.0.1::{port}::SOCKET"')
        for port, name in enumerate("abc", 1)
    ]
    edits = (PHYSICAL_NUCLEO, ("[virtual]", 'address = "TCPIP::127.0.0.1::4::SOCKET"'), *addresses)
    with pytest.raises(InputError, match=r"from -0\.\d+ to .* beyond its rating.*input_stage = true"):
        create_builder(write_device_bench(*edits)).build_event_burst(make_faults(500))
    confirmed = [(SHIPPED_SCALING, "input_stage = true, limit_v = 10, full_scale_v = 2.5")] * 6
    assert create_builder(write_device_bench(*edits, *confirmed)).build_event_burst(make_faults(500))


def test_amplifier_without_offset_or_stage_is_checked_against_the_rating(write_device_bench, make_faults):
    bench = write_device_bench(
        (SHIPPED_SCALING, "full_scale_v = 5, gain = 4, limit_v = 10"), shipped="virtual-analog-fpga"
    )
    builder = create_builder(bench)
    full_scale_rms = builder.acquisition.full_scale["ia"] / math.sqrt(2)
    assert builder.build_event_burst(make_faults(3 * full_scale_rms))
    with pytest.raises(InputError, match=r"from -20\.?\d* to 20\.?\d* V at the pin AD7606 V1"):
        builder.build_event_burst(make_faults(4 * full_scale_rms))
