"""Emulated devices on an analog bench, compared with the same devices on their serial link."""

from dataclasses import replace

import numpy as np
import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.bench.wire.protocol import Capability
from rig.errors import InputError, RigError
from rig.relay.interface import BuiltInRelay

STREAM_BENCH = '[device]\nemulator = "unicorn"\n[trip]\nsensor = "{}"\n[virtual]\n'


def play_events(bench, table, events, **options):
    with load_bench(bench).open() as opened:
        opened.load(table)
        opened.verify_trip_path()
        return list(opened.play(events, **options))


@pytest.mark.parametrize(
    ("shipped", "sensor"),
    [
        ("virtual-analog", "53230A"),
        ("virtual-analog", "device"),
        ("virtual-analog", "DS1054Z"),
        pytest.param("virtual-analog-fpga", "53230A", marks=pytest.mark.slow),
    ],
)
def test_device_trips_on_the_same_sample_as_the_reference(
    write_device_bench, make_faults, need, shipped, sensor
):
    if "fpga" in shipped:
        need(module="amaranth")
    table, events = rig.load_table("overcurrent"), make_faults(800, 1500, 9000, 40_000)
    analog = play_events(write_device_bench(('"53230A"', f'"{sensor}"'), shipped=shipped), table, events)
    reference = play_events("reference", table, events)
    assert [response.trip and response.trip.sample for response in analog] == [
        response.trip and response.trip.sample for response in reference
    ]
    assert [response.clipped for response in analog] == [False, False, False, True]
    for actual, expected in zip(analog[1:], reference[1:], strict=True):
        assert -10e-6 < actual.trip.at_s - expected.trip.at_s < 100e-6


def test_longer_prefault_does_not_change_the_operate_time(write_device_bench, make_faults):
    table, events = rig.load_table("overcurrent"), make_faults(1500)
    (short,) = play_events(write_device_bench(), table, events)
    (long,) = play_events(write_device_bench(("version = 1", "prefault_s = 0.2345")), table, events)
    assert long.trip.sample == short.trip.sample
    assert long.trip.at_s == pytest.approx(short.trip.at_s, abs=2e-6)


def test_a_device_works_again_after_recovery(make_faults):
    with load_bench("virtual-analog").open() as bench:
        bench.load(rig.load_table("overcurrent"))
        bench.recover_connection()
        assert next(bench.play(make_faults(3000))).trip


def test_an_interrupted_shot_opens_the_trip_output(make_faults):
    with load_bench("virtual-analog").open() as bench:
        bench.load(rig.load_table("overcurrent"))
        wires = bench.virtual_bench.wires

        def interrupt_capture(window_s):
            bench.virtual_bench.sleep(window_s)
            assert wires.contacts["trip"].read_volts() > 0
            raise KeyboardInterrupt

        bench.instruments.read_closings = interrupt_capture
        with pytest.raises(KeyboardInterrupt):
            list(bench.play(make_faults(3000)))
        assert wires.contacts["trip"].read_volts() == 0


def test_device_without_a_table_is_verified_by_the_proofs(write_device_bench, make_faults):
    path = write_device_bench(("[virtual]", "[[proof]]\nfault = { 1 = [2000, 0] }\n[virtual]"))
    acquisition_fields = {"rate_hz": "1000", "frequency_hz": "50", "cutoff_hz": "350"} | dict.fromkeys(
        ("ia", "ib", "ic"), "5e4"
    )
    with load_bench(path).open() as bench:
        device = bench.target.device
        device.load(rig.load_table("overcurrent"))
        words = {"name": "prototype", "build": "1"} | acquisition_fields
        device.identity = replace(device.identity, capabilities=Capability.ANALOG, attributes=words)
        assert bench.load(BuiltInRelay()).channels == ("ia", "ib", "ic")
        bench.verify_trip_path()
        assert [bool(response.trip) for response in bench.play(make_faults(900, 1100))] == [False, True]


def test_missing_output_for_a_table_input_is_rejected(write_device_bench):
    path = write_device_bench(("3 = {", "7 = {"))
    with pytest.raises(InputError, match=r"ic needs one output: \[signals.ic\] or \[signals.3\]"):
        rig.check(path, table="overcurrent")


@pytest.mark.parametrize("sensor", ["53230A", "DS1054Z"])
def test_an_instrument_checks_the_pins_during_a_serial_stream(tmp_path, make_faults, sensor):
    (tmp_path / "stream.toml").write_text(STREAM_BENCH.format(sensor))
    table, events = rig.load_table("overcurrent"), make_faults(3000, 500, 1500, inception_s=0.0437)
    with load_bench(tmp_path / "stream.toml").open() as bench:
        info = bench.load(table)
        bench.verify_trip_path()
        timed = list(bench.play(events))
        wires = bench.instruments.clock.wires
        wires.contacts["trip"].isolator_s = 200e-6
        with pytest.raises(RigError, match=rf"{sensor} .*(19|20)\d\.\d us after the device's own time"):
            list(bench.play(events))
        wires.wiring_faults = wires.wiring_faults.model_copy(update={"trip_wire": "cut"})
        with pytest.raises(RigError, match=f"{sensor} .*is cut"):
            bench.verify_trip_path()
    assert info.pacing == "timed"
    reference = play_events("reference", table, events)
    assert [response.trip and response.trip.sample for response in timed] == [
        response.trip and response.trip.sample for response in reference
    ]


@pytest.mark.slow
def test_analog_and_serial_runs_of_a_study_agree(tmp_path):
    analog, serial = (
        rig.run("line-tap", table="line-tap", bench=bench, shots=200, out=tmp_path / bench, report=False)
        for bench in ("virtual-analog", "virtual-mcu")
    )
    assert np.mean(analog.columns("outcome")["outcome"] == serial.columns("outcome")["outcome"]) >= 0.99
    sample_ms = 1000 / analog.read_table().acquisition.rate_hz
    assert abs(analog.summary["operate_ms"]["median"] - serial.summary["operate_ms"]["median"]) <= sample_ms


@pytest.mark.parametrize("sensor", ["53230A", "DS1054Z"])
def test_a_trip_before_the_marker_leaves_the_instrument_ready_for_the_next_shot(
    tmp_path, make_faults, sensor
):
    (tmp_path / "stream.toml").write_text(STREAM_BENCH.format(sensor))
    early = replace(make_faults(3000, 3000), inception_s=np.array([0.09, 0.04]))
    first, second = play_events(tmp_path / "stream.toml", rig.load_table("overcurrent"), early)
    assert 0.04 < first.trip.at_s < 0.06
    assert second.trip.sample == first.trip.sample
