"""Operate times against the closed form of a relay with a known delay."""

import math
from dataclasses import replace

import pytest

from rig.bench.catalogue import load_bench
from rig.errors import RigError
from rig.relay.interface import BuiltInRelay

DELAY_S = 0.0237


def compute_trip_s(rms, inception_s=0.04):
    return inception_s + math.asin(1000 / rms) / (2 * math.pi * 50) + DELAY_S


def play_events(path, events, **options):
    with load_bench(path).open() as bench:
        bench.load(BuiltInRelay())
        return list(bench.play(events, **options))


@pytest.mark.parametrize(
    ("sensor", "a", "b", "trip"),
    [
        ("53230A", "33522B", "DG1022Z", ""),
        ("53220A", "DG1062Z", "33622A", 'closed = "low"\ndelay_s = 0.0004'),
        ("DS1054Z", "33522B", "33522B", ""),
        ("DS1104Z Plus", "DG1032Z", "DG1032Z", 'closed = "low"\ndelay_s = 0.0004'),
    ],
)
def test_a_known_delay_is_measured_within_50_us_on_every_phase(
    write_black_box_bench, make_faults, sensor, a, b, trip
):
    path = write_black_box_bench(sensor=sensor, a=a, b=b, trip=trip, top="")
    with load_bench(path).open() as bench:
        info = bench.load(BuiltInRelay())
        for phase, rms, inception_s in ((0, 1100, 0.04), (1, 3000, 0.04315), (2, 9000, 0.0377)):
            (response,) = bench.play(make_faults(rms, phase=phase, inception_s=inception_s))
            error_s = abs(response.trip.at_s - compute_trip_s(rms, inception_s))
            assert error_s <= response.trip.uncertainty_s <= 50e-6
        assert [response.trip for response in bench.play(make_faults(990))] == [None]
    assert info.simulated
    assert info.identities["signals whose wiring no proof shows"] == "ib, ic"
    assert info.uncertainty_s["trip sensor"] > 0
    assert sensor in info.identities["trip sensor"]


def test_modem_line_bounds_the_trip_time_and_reports_its_uncertainty(write_black_box_bench, make_faults):
    with load_bench(write_black_box_bench(sensor="modem-line")).open() as bench:
        info = bench.load(BuiltInRelay())
        tripped, restrained = bench.play(make_faults(3000, 500))
    assert abs(tripped.trip.at_s - compute_trip_s(3000)) <= tripped.trip.uncertainty_s
    assert 16e-3 < tripped.trip.uncertainty_s <= info.uncertainty_s["trip sensor"] + 1e-3
    assert restrained.trip is None
    assert "no instrument" in info.clock


def test_host_stall_while_polling_is_a_rig_error(write_black_box_bench, make_faults, monkeypatch):
    with load_bench(write_black_box_bench(sensor="modem-line")).open() as bench:
        bench.load(BuiltInRelay())
        sleep = bench.virtual_bench.sleep
        monkeypatch.setattr(bench.virtual_bench, "sleep", lambda seconds: sleep(seconds + 0.05))
        with pytest.raises(RigError, match=r"modem-line.*stalled"):
            list(bench.play(make_faults(3000)))


def test_an_oscilloscope_gives_the_first_edge_and_the_bounce(write_black_box_bench, make_faults):
    (response,) = play_events(
        write_black_box_bench(sensor="DS1054Z", relay="bounce_s = 0.002"), make_faults(3000)
    )
    assert response.trip.at_s == pytest.approx(compute_trip_s(3000), abs=50e-6)
    assert response.trip.bounce_s == pytest.approx(0.002, abs=30e-6)


@pytest.mark.parametrize(
    ("sensor", "trip", "duration_s", "tolerance_s"),
    [
        ("53230A", "", 0.2, 50e-6),
        ("53230A", 'closed = "low"\ndelay_s = 0.0004', 1.5, 50e-6),
        ("DS1054Z", "", 0.2, 50e-6),
        ("modem-line", "", 0.2, 1e-3),
    ],
)
def test_every_sensor_times_the_release_of_a_bouncing_contact(
    write_black_box_bench, make_faults, sensor, trip, duration_s, tolerance_s
):
    events = make_faults(3000, 3000, duration_s=duration_s)
    events.waveforms[0, :, 1200:] = 0
    cleared, sustained = play_events(
        write_black_box_bench(sensor=sensor, trip=trip, relay="bounce_s = 0.002"), events, to_end=True
    )
    last_above_s = 0.06 - math.asin(1 / 3) / (2 * math.pi * 50)
    assert cleared.release_s == pytest.approx(last_above_s + 0.05 + DELAY_S, abs=tolerance_s)
    assert sustained.trip.at_s == pytest.approx(compute_trip_s(3000), abs=tolerance_s)
    assert sustained.release_s is None


@pytest.mark.parametrize("holdoff_starts_at_gate", [True, False])
def test_counter_times_the_release_under_both_readings_of_the_holdoff(
    write_black_box_bench, make_faults, holdoff_starts_at_gate
):
    events = make_faults(3000, duration_s=0.2)
    events.waveforms[0, :, 1000:] = 0
    with load_bench(write_black_box_bench(relay="bounce_s = 0.002\nhold_s = 0.02")).open() as bench:
        bench.load(BuiltInRelay())
        bench.virtual_bench.sensors["trip"].holdoff_starts_at_gate = holdoff_starts_at_gate
        (response,) = bench.play(events, to_end=True)
    last_above_s = 0.05 - math.asin(1 / 3) / (2 * math.pi * 50)
    assert response.release_s == pytest.approx(last_above_s + 0.02 + DELAY_S, abs=50e-6)


def test_counter_that_ignores_the_holdoff_is_a_rig_error(write_black_box_bench, make_faults):
    with load_bench(write_black_box_bench(relay="bounce_s = 0.002")).open() as bench:
        bench.load(BuiltInRelay())
        bench.virtual_bench.sensors["trip"].ARMING_TIME_S = -10.0
        with pytest.raises(RigError, match=r"53230A.*hold-off"):
            list(bench.play(make_faults(3000), to_end=True))


@pytest.mark.parametrize("sensor", ["53230A", "DS1054Z"])
def test_trip_on_load_current_is_detected_during_the_prefault(write_black_box_bench, make_faults, sensor):
    events = make_faults(3000)
    (response,) = play_events(
        write_black_box_bench(sensor=sensor, top=""), replace(events, waveforms=events.waveforms * 4)
    )
    assert response.trip.at_s == pytest.approx(0.04 - 1.0 + DELAY_S, abs=0.01)


def test_trip_after_the_end_of_the_event_is_ignored(write_black_box_bench, make_faults):
    late, restrained = play_events(write_black_box_bench(), make_faults(3000, 500, duration_s=0.0635))
    assert (late.trip, restrained.trip) == (None, None)


@pytest.mark.parametrize("sensor", ["53230A", "DS1054Z"])
def test_the_next_shot_waits_for_the_relay_to_reset(write_black_box_bench, make_faults, sensor):
    responses = play_events(
        write_black_box_bench(sensor=sensor, relay="hold_s = 1.5"), make_faults(3000, 3000)
    )
    assert [response.trip.at_s for response in responses] == pytest.approx(
        [compute_trip_s(3000)] * 2, abs=50e-6
    )


def test_a_relay_that_never_resets_is_a_rig_error_and_no_miss(write_black_box_bench, make_faults):
    with pytest.raises(RigError, match=r"53230A.*still closed after 5 s"):
        play_events(write_black_box_bench(relay="hold_s = 1000"), make_faults(3000, 3000))


def test_a_leader_may_be_a_spare_unit_with_no_signal(write_black_box_bench, make_faults):
    path = write_black_box_bench(('leader = "a"', 'leader = "spare"\n[generators.spare]\nmodel = "33511B"'))
    assert play_events(path, make_faults(3000))[0].trip.at_s == pytest.approx(compute_trip_s(3000), abs=50e-6)
