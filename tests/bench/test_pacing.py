"""The shipped image with timed pacing: streamed samples, ADC sampling and output pins."""

import numpy as np
import pytest

from rig.bench.interface import DeviceFaultError
from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES, BAUD, NEVER, Mode, State
from rig.errors import RigError
from rig.relay.boards.nucleo import TICK_HZ
from rig.relay.registry import load_table
from tests.bench.wiring import FilteredBoard, assert_equals_reference, build_level_table, generate_noise

PERIOD_TICKS = TICK_HZ // 1000


def generate_step(step_index, sample_count, input_count=1):
    return (
        np.repeat(1000 * (np.arange(sample_count) >= step_index), input_count)
        .reshape(-1, input_count)
        .astype(np.int16)
    )


@pytest.mark.parametrize("sample_count", [1, 127, 128, 129, 3000])
def test_timed_shot_of_any_length_runs_in_real_time_and_matches_reference(sample_count):
    filtered_board, table, codes = FilteredBoard(), load_table("line-tap"), generate_noise(sample_count, 6)
    bench = filtered_board.create_bench(table, "timed")
    start_ticks = filtered_board.board.ticks
    assert_equals_reference(bench.play_samples(codes, to_end=True), table, codes)
    assert (filtered_board.board.ticks - start_ticks) / PERIOD_TICKS == pytest.approx(sample_count, abs=5)


def test_pin_edges_match_reported_trip_time():
    filtered_board = FilteredBoard(baud=BAUD)
    status = filtered_board.create_bench(build_level_table(500, confirm=3), "timed").play_samples(
        generate_step(200, 400), marker_sample=199
    )
    marker, trip, *falling_edges = filtered_board.board.take_edges()
    assert (marker.pin, trip.pin, status.trip_sample, status.taken) == ("marker", "trip", 202, 203)
    assert trip.at_s - marker.at_s == pytest.approx(0.003 + status.trip_ticks / TICK_HZ, abs=10e-6)
    assert [edge.level for edge in falling_edges] == [False, False]


def test_stalled_host_causes_one_underrun_per_missed_sample():
    filtered_board = FilteredBoard()
    device = filtered_board.create_bench(build_level_table(500)).device
    device.start(Mode.TIMED, 0, PERIOD_TICKS)
    device.send_samples(generate_step(999, 128))
    filtered_board.board.wait(0.1505)
    status = device.finish()
    assert (status.taken, status.underruns, status.overruns) == (128, 151 - 128, 0)


def test_insufficient_baud_rate_raises_rig_error():
    bench = FilteredBoard(baud=57_600).create_bench(build_level_table(5000, inputs=6), "timed")
    with pytest.raises(RigError, match="ran out of samples") as error:
        bench.play_samples(generate_step(999, 300, 6))
    assert not isinstance(error.value, DeviceFaultError)


@pytest.mark.parametrize("mode", [0, Mode.TIMED])
def test_every_late_decision_is_an_overrun(mode):
    device = FilteredBoard().create_bench(load_table("mho")).device
    device.start(mode, 0, period_ticks=1000)
    device.send_samples(generate_noise(100, 6))
    assert device.finish().overruns == 100


def test_timing_holds_when_the_32_bit_timer_wraps():
    filtered_board = FilteredBoard()
    bench = filtered_board.create_bench(build_level_table(500), "timed")
    filtered_board.board.wait((2**32 - filtered_board.board.ticks) / TICK_HZ - 0.05)
    status = bench.play_samples(generate_step(90, 200), marker_sample=10)
    marker, trip, *_ = filtered_board.board.take_edges()
    assert marker.at_s < 2**32 / TICK_HZ < trip.at_s
    assert trip.at_s - marker.at_s == pytest.approx(0.08, abs=10e-6)
    assert status.trip_ticks < 1000


def test_board_without_crystal_declares_wide_clock_tolerance():
    with_crystal, without_crystal = (
        FilteredBoard(crystal=crystal).device.identity for crystal in (True, False)
    )
    assert (with_crystal.tick_hz, without_crystal.tick_hz) == (TICK_HZ, TICK_HZ)
    assert with_crystal.clock_ppm <= 100 < 10_000 <= without_crystal.clock_ppm


def test_adc_starts_at_sync_edge_and_samples_each_pin_periodically():
    filtered_board = FilteredBoard()
    device = filtered_board.create_bench(build_level_table(16384, inputs=6)).device
    device.start(Mode.ANALOG, 0, PERIOD_TICKS)
    assert filtered_board.board.apply(np.full((6, 100), 3.3), 1000) == []
    assert (device.status().taken, device.status().sync_sample) == (0, NEVER)

    volts = np.array([[1.65], [0.0], [3.3], [0.825], [-1.0], [1.65 + 3.3 / 4096]]).repeat(10_000, axis=1)
    volts[0, 6000:] = 3.0
    (trip,) = filtered_board.board.apply(volts, 100_000, sync_at_s=0.0025)
    status = device.status()
    assert (status.sync_sample, status.trip_sample) == (0, 58 - ANALOG_LEAD_SAMPLES)
    assert trip.at_s == pytest.approx(0.0605 + status.trip_ticks / TICK_HZ, abs=1e-6)
    assert device.probe(6).tolist()[1:] == [-32768, 32752, -16384, -32768, 16]


def test_stop_works_while_adc_sampling_overruns():
    filtered_board = FilteredBoard(baud=BAUD)
    device = filtered_board.create_bench(build_level_table(-1)).device
    device.start(Mode.ANALOG, 0, period_ticks=100)
    filtered_board.board.apply(np.full((1, 10), 1.65), 1000, sync_at_s=0)
    assert device.status().overruns > 0
    device.stop()
    assert not device.status().state & (State.RUNNING | State.TRIP)
