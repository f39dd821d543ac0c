"""The simulated instruments, driven by plain PyVISA. Expected values come from the manuals."""

import numpy as np
import pytest
import pyvisa

from rig.bench.analog.virtual.bench import VirtualBench
from rig.bench.catalogue import load_bench
from rig.relay.interface import BuiltInRelay

FIRST_2_MS = np.arange(0, 2e-3, 1e-6)


@pytest.fixture
def connect_instrument(write_black_box_bench):
    resources = []

    def open_instrument(instrument_name, **models):
        virtual_bench = VirtualBench(load_bench(write_black_box_bench(**models)).setup)
        address = virtual_bench.endpoints.generators.get(
            instrument_name, virtual_bench.endpoints.sensors["trip"]
        )
        visa = pyvisa.ResourceManager("@py").open_resource(address, read_termination="\n", timeout=10_000)
        resources.extend((visa, virtual_bench))
        return (
            visa,
            virtual_bench.generators.get(instrument_name, virtual_bench.sensors["trip"]),
            virtual_bench,
        )

    yield open_instrument
    for resource in resources:
        resource.close()


def send_and_read_error(visa, *commands):
    for command in commands:
        visa.write(command)
    return int(visa.query(":SYST:ERR?").split(",")[0])


def test_a_keysight_left_at_50_ohms_gives_twice_the_volts_into_an_open_circuit(connect_instrument):
    visa, unit, _ = connect_instrument("a")
    assert send_and_read_error(visa, "source1:voltage 2", "OUTP1 ON") == 0
    assert unit.compute_volts(1, FIRST_2_MS).max() == pytest.approx(2.0)
    assert send_and_read_error(visa, "OUTP1:LOAD INF") == 0
    assert float(visa.query("VOLT?")) == 4
    assert unit.compute_volts(1, FIRST_2_MS).max() == pytest.approx(2.0)


def test_keysight_reports_the_documented_error_codes(connect_instrument):
    visa, _, _ = connect_instrument("a")
    assert send_and_read_error(visa, "SOUR1:VOLTAG 1") == -113
    assert send_and_read_error(visa, "SOUR3:VOLT 1") == -114
    assert send_and_read_error(visa, "SOUR1:VOLT 1;OUTP1 ON") == -113
    assert send_and_read_error(visa, "SOUR1:FUNC:ARB NONE") == 785
    assert send_and_read_error(visa, "*TRG") == -211
    assert send_and_read_error(visa, "SOUR1:VOLT 15") == -222
    assert float(visa.query("VOLT?")) == 10
    for expected in (0, 786):
        visa.write_binary_values("SOUR1:DATA:ARB:DAC SHOT,", range(8), "h", is_big_endian=True)
        assert send_and_read_error(visa) == expected


def test_error_queue_holds_20_entries_and_survives_a_reset(connect_instrument):
    visa, _, _ = connect_instrument("a")
    codes = [
        send_and_read_error(visa, *["NONSENSE"] * 25, "*RST"),
        *(send_and_read_error(visa) for _ in range(20)),
    ]
    assert codes == [-113] * 19 + [-350, 0]


def test_a_keysight_block_is_big_endian_by_default_and_may_hold_line_feeds(connect_instrument):
    visa, unit, virtual_bench = connect_instrument("a")
    codes = [0, 0x0A0A, 0x3B0A, 32767, -32767, 10, 0, 0]
    visa.write_binary_values("DATA:ARB:DAC X,", codes, "h", is_big_endian=True)
    burst = "FUNC:ARB X;:FUNC ARB;:FUNC:ARB:SRAT 1000;:OUTP1:LOAD INF;:VOLT 2;:BURS:STAT ON;:OUTP1 ON"
    assert send_and_read_error(visa, burst) == 0
    midpoints_s = (np.arange(16) + 0.5) / 1000
    assert unit.compute_volts(1, midpoints_s) * 32767 == pytest.approx(
        codes * 2
    )  # The source is IMM, so it repeats.
    assert send_and_read_error(visa, "TRIG1:SOUR BUS", "*TRG") == 0
    assert unit.compute_volts(1, midpoints_s) * 32767 == pytest.approx(codes + [0] * 8)
    assert visa.query("*OPC?") == "1"
    assert virtual_bench.now() == pytest.approx(0.008)


def test_dg1000z_accepts_14_bit_packets_only_with_burst_off(connect_instrument):
    visa, _, virtual_bench = connect_instrument("a", a="DG1022Z")
    assert send_and_read_error(visa, ":SOUR1:BURS:STAT ON") == 0
    virtual_bench.sleep(0.05)
    visa.write_binary_values(":SOUR1:TRAC:DATA:DAC16 VOLATILE,END,", [0] * 8, "H")
    assert send_and_read_error(visa) == -221
    assert send_and_read_error(visa, ":SOUR1:BURS:STAT OFF") == 0
    virtual_bench.sleep(0.05)
    for codes, expected in (([0x4000] * 8, -220), ([0] * 7, -220), ([0] * 16385, -220), ([0x3FFF] * 100, 0)):
        visa.write_binary_values(":SOUR1:TRAC:DATA:DAC16 VOLATILE,END,", codes, "H")
        assert send_and_read_error(visa) == expected
    assert visa.query(":SOUR1:DATA:POIN? VOLATILE") == "8192"


@pytest.mark.parametrize(("pause_s", "is_continuous"), [(0.03, True), (0.06, False)])
def test_dg1000z_drops_a_setting_that_is_followed_too_early(
    connect_instrument, monkeypatch, pause_s, is_continuous
):
    monkeypatch.setattr("rig.bench.analog.virtual.wires.monotonic", lambda: 0.0)
    visa, unit, virtual_bench = connect_instrument("a", a="DG1062Z")
    for command, delay_s in ((":BURS:TRIG:SOUR MAN", 0.1), (":BURS:STAT ON", pause_s), (":OUTP1 ON", 0.1)):
        assert send_and_read_error(visa, command) == 0
        virtual_bench.sleep(delay_s)
    assert visa.query(":BURS:STAT?") == "ON"
    assert unit.compute_volts(1, virtual_bench.now() + FIRST_2_MS).any() == is_continuous


def test_dg1000z_output_relay_closes_after_100_ms(connect_instrument):
    visa, unit, _ = connect_instrument("a", a="DG1062Z")
    assert send_and_read_error(visa, ":OUTP1 ON") == 0
    assert [unit.compute_volts(1, start_s + FIRST_2_MS).any() for start_s in (0.09, 0.11)] == [False, True]


def test_a_counter_left_on_auto_level_times_out_with_no_reading(connect_instrument):
    visa, _, virtual_bench = connect_instrument("sensor")
    assert (
        send_and_read_error(
            visa, "SYST:TIM 0.5", "*RST", "INP1:COUP DC;LEV 1.5", "CONF:TINT (@1),(@2)", "INIT"
        )
        == 0
    )
    virtual_bench.wires.send_trigger(0.0)
    assert float(visa.query("FETC?")) == 9.91e37
    assert virtual_bench.now() == pytest.approx(0.5, abs=0.01)


def test_oscilloscope_reports_a_stale_stop_and_rejects_an_invalid_depth(connect_instrument):
    visa, _, _ = connect_instrument("sensor", sensor="DS1054Z")
    assert send_and_read_error(visa, ":ACQ:MDEP 6000") == -224
    assert send_and_read_error(visa, ":TIM:SCAL 0.01", ":SING") == 0
    assert [visa.query(":TRIG:STAT?") for _ in range(2)] == ["STOP", "RUN"]


@pytest.mark.parametrize(("model", "step_v"), [("33522B", 2 / 65534), ("DG1022Z", 2 / 16383)])
def test_output_voltages_match_the_scaling_in_the_bench_file(
    write_black_box_bench, make_faults, monkeypatch, model, step_v
):
    events = make_faults(300)
    events.waveforms[:] = np.array([1000, 1500, -2000])[:, None]
    with load_bench(write_black_box_bench(a=model, b=model)).open() as bench:
        bench.load(BuiltInRelay())
        generators, voltages = bench.virtual_bench.generators, []
        read_closings = bench.instruments.read_closings

        def sample_outputs(window_s):
            time_s = bench.virtual_bench.now() + np.array([-1, 0.08, 5])
            voltages.extend(
                generators[name].compute_volts(output, time_s)
                for name, output in (("a", 1), ("a", 2), ("b", 1))
            )
            return read_closings(window_s)

        monkeypatch.setattr(bench.instruments, "read_closings", sample_outputs)
        list(bench.play(events))
    # 1 A at 2 A/V; 1.5 A inverted; -2 A at 4 A/V, of which a 50 ohm load keeps half.
    assert np.array(voltages) == pytest.approx(
        np.array([[0, 0.5, 0], [0, -0.75, 0], [0, -1.0, 0]]), abs=step_v
    )
