"""Pin-level tests: timed pacing at the real baud rate, and the AD7606."""

import numpy as np
import pytest

from rig.bench.connection import DeviceSection
from rig.bench.streamed import StreamedBench
from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES, NEVER, Mode, State
from rig.relay.boards.fpga import ICEBREAKER
from rig.relay.registry import load_table
from tests.bench.wiring import assert_equals_reference, build_level_table, generate_noise

pytestmark = pytest.mark.slow

CLOCK_HZ = ICEBREAKER.clock_hz
PERIOD_TICKS = CLOCK_HZ // 1000


def convert_to_cycles(seconds):
    return round(seconds * CLOCK_HZ)


def test_pin_timing_matches_the_reported_cycles_at_the_real_baud_rate(toolchain):
    bench = StreamedBench("timed", DeviceSection(emulator="gateware", pacing="timed"))
    table, codes = build_level_table(500, inputs=6, confirm=3), generate_noise(90, 6)
    codes[:, 0] = 1000 * (np.arange(90) >= 80)
    assert bench.load(table).pacing == "timed"
    status = bench.play_samples(codes, marker_sample=79)
    assert_equals_reference(status, table, codes[:83])
    marker, trip, *opened = bench.device.link.port.emulator.take_edges()
    assert (marker.pin, trip.pin, [edge.level for edge in opened]) == ("marker", "trip", [False, False])
    assert convert_to_cycles(trip.at_s - marker.at_s) == 3 * PERIOD_TICKS + status.trip_ticks
    assert status.trip_ticks == ICEBREAKER.count_worst_case_cycles(table)


def test_the_minimum_period_is_met_across_a_group_switch(board, device):
    table = build_level_table(10, 100, inputs=8)
    period_ticks = round(board.evaluate_fit(table).busy_s * board.clock_hz) - board.adc_cycles
    device.load(table)
    device.start(Mode.TIMED, 0, period_ticks)
    device.switch_group(1, at_sample=30)
    device.send_samples(generate_noise(300, 8))
    status = device.finish()
    assert (status.taken, status.underruns, status.overruns) == (300, 0, 0)
    assert status.worst_ticks == board.count_worst_case_cycles(table)


def test_late_decisions_are_overruns_and_their_ticks_include_the_wait(icebreaker):
    table, codes = build_level_table(500), np.array([[0]] * 9 + [[1000]], np.int16)
    icebreaker.load(table)
    icebreaker.start(Mode.TIMED, 0, period_ticks=20, marker_sample=0)
    icebreaker.send_samples(codes)
    status = icebreaker.finish()
    marker, trip = icebreaker.link.port.emulator.take_edges()
    assert status.overruns == 10
    assert convert_to_cycles(trip.at_s - marker.at_s) == 9 * 20 + status.trip_ticks


def test_a_stalled_host_causes_one_underrun_per_missed_sample(icebreaker):
    icebreaker.load(build_level_table(500))
    icebreaker.start(Mode.TIMED, 0, PERIOD_TICKS)
    icebreaker.send_samples(np.zeros((ICEBREAKER.queue_samples, 1), np.int16))
    icebreaker.link.port.emulator.wait(0.0995)
    status = icebreaker.finish()
    assert (status.taken, status.underruns) == (ICEBREAKER.queue_samples, 100 - ICEBREAKER.queue_samples)


def test_the_adc_samples_all_eight_inputs_at_exact_cycles_after_the_sync_edge(board, device):
    emulator = device.link.port.emulator
    device.load(build_level_table(16384, inputs=8))
    device.start(Mode.ANALOG, 0, board.clock_hz // 1000, marker_sample=4)
    assert emulator.apply(np.full((8, 50), 5.0), 1000) == []
    assert (device.status().taken, device.status().sync_sample) == (0, NEVER)

    volts = np.array([0, -5, 5, 2.5, -1.25, 5 / 32768, -5 / 32768, -7])[:, None].repeat(5000, axis=1)
    volts[0, 4000:] = 3
    marker, trip = emulator.apply(volts, 100_000, sync_at_s=0.0025)
    status = device.status()
    assert (status.sync_sample, status.trip_sample) == (0, 38 - ANALOG_LEAD_SAMPLES)
    assert round(marker.at_s * board.clock_hz) == round(0.0385 * board.clock_hz)
    assert round(trip.at_s * board.clock_hz) == round(0.0405 * board.clock_hz) + status.trip_ticks
    assert status.trip_ticks == board.adc_cycles + board.count_worst_case_cycles(
        build_level_table(16384, inputs=8)
    )
    assert device.probe(8).tolist() == [19661, -32768, 32767, 16384, -8192, 1, -1, -32768]
    device.stop()
    assert [edge.level for edge in emulator.take_edges()] == [False, False]


def test_instants_stay_exact_when_the_timer_wraps(icebreaker):
    emulator = icebreaker.link.port.emulator
    icebreaker.load(build_level_table(-1))
    emulator.wait(2**32 / CLOCK_HZ - emulator.now_s - 0.01)
    icebreaker.start(Mode.ANALOG, 0, PERIOD_TICKS, marker_sample=0)
    marker, _ = emulator.apply(np.zeros((1, 40)), 1000, sync_at_s=0)
    assert convert_to_cycles(marker.at_s) == ANALOG_LEAD_SAMPLES * PERIOD_TICKS


def test_a_missing_adc_causes_underruns_instead_of_zero_samples(icebreaker):
    emulator = icebreaker.link.port.emulator
    emulator.disconnect_adc()
    icebreaker.load(load_table("mho"))
    icebreaker.start(Mode.ANALOG, 0, PERIOD_TICKS)
    emulator.apply(np.zeros((6, 79)), 2000, sync_at_s=0)
    icebreaker.stop()
    status = icebreaker.status()
    assert (status.taken, status.underruns, status.state & State.RUNNING) == (0, 8, 0)
