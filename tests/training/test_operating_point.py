import numpy as np
import pytest

from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.reference import compute_score_margins, compute_scores
from rig.training.operating_point import (
    OutcomeCounts,
    count_outcomes,
    sweep_operating_points,
)
from rig.training.sampled import SampledBatch
from rig.training.sections import PerformanceTarget
from rig.training.tuning import tune_settings


def make_batch(must_trip, sample_count=60, inception_s=0.0105, limit_s=0.03):
    event_count = len(must_trip)
    times = np.full(event_count, inception_s), np.full(event_count, limit_s)
    codes = np.zeros((event_count, sample_count, 1), np.int16)
    return SampledBatch(
        codes, 1000.0, *times, np.array(must_trip), np.full(event_count, ""), np.arange(event_count)
    )


def test_early_late_and_absent_trips_all_count_against_d():
    counts = count_outcomes([make_batch([True] * 5 + [False] * 2)], np.array([10, 11, 40, 41, -1, 0, -1]))
    assert counts == OutcomeCounts(
        tripped=2, must_trip=5, false_trips=1, must_restrain=2, median_ms=pytest.approx(15)
    )


def test_every_operating_point_matches_sample_by_sample_count():
    rng = np.random.default_rng(0)
    batch = make_batch([True, False] * 20)
    margins = rng.integers(-3, 4, (40, 60)) + 2.0 * batch.must_trip[:, None] * (batch.age_s > 0)
    for curve in sweep_operating_points(
        [batch], [margins], 7, PerformanceTarget(), thresholds=[-1, 0, 2, 9], confirms=[1, 2, 5, 70]
    ).curves:
        for point in curve:
            trip_samples = []
            for row in margins:
                vote_count, trip_sample = 0, -1
                for sample in range(7, 60):
                    vote_count = vote_count + 1 if row[sample] > point.threshold else 0
                    trip_sample = sample if trip_sample < 0 and vote_count >= point.confirm else trip_sample
                trip_samples.append(trip_sample)
            assert point.counts == count_outcomes([batch], np.array(trip_samples))


def test_minimum_confirm_count_that_filters_restrain_spike_is_selected():
    batch = make_batch([True, False] * 50)
    margins = np.full((100, 60), -100.0)
    margins[::2, 15:] = 100
    margins[1::2, 15:18] = 100
    selected = sweep_operating_points(
        [batch], [margins], 0, PerformanceTarget(), thresholds=[0]
    ).selected_point
    assert (selected.confirm, selected.counts.d, selected.counts.f) == (4, 1, 0)


def test_f_target_has_priority_when_d_target_is_infeasible():
    batch = make_batch([True, False] * 2000)
    level = np.random.default_rng(1).normal(3000.0 * batch.must_trip, 1000)
    margins = np.where(batch.age_s > 0, level[:, None], -9000)
    selected = sweep_operating_points(
        [batch], [margins], 0, PerformanceTarget(d=0.98, f=0.02)
    ).selected_point.counts
    assert 0.01 < selected.f <= 0.02
    assert 0.7 < selected.d < 0.9  # Three deviations apart, F = 2 % leaves D = 83 %.


@pytest.mark.parametrize("mask", [0b001, 0b010, 0b100, 0b101])
def test_margins_break_ties_as_a_device_does(mask):
    trees = [Split(index, 0, Leaf({}), Leaf({index: 1})) for index in range(3)]
    ensemble = Ensemble.from_nodes(trees, (0, 0, 0))
    rows = np.indices((2, 2, 2), np.int16).reshape(3, -1).T
    votes = mask >> compute_scores(ensemble, rows).argmax(axis=1) & 1
    assert ((compute_score_margins(ensemble, mask, rows) > 0) == votes).all()


def test_tuning_finds_known_optimum_from_distant_initial_settings():
    def evaluate_settings(settings, _event_fraction):
        x, r, delay = settings["x"], settings["r"], settings["delay"]
        false_trips = 10_000 * max(x + r - 12, 0) / 10 + 2000 * (delay < 3)
        return OutcomeCounts(round(10_000 * x * r / 100), 10_000, round(false_trips), 10_000, 10 + delay)

    ranges = {"x": (0.0, 10.0), "r": (0.0, 10.0), "delay": (1, 9)}
    settings, counts = tune_settings(
        evaluate_settings, {"x": 9.0, "r": 0.5, "delay": 1.0, "kept": "so"}, ranges, 0.01, 600, 1
    )
    assert counts.f <= 0.0105
    assert counts.d == pytest.approx(6.05**2 / 100, abs=0.005)
    assert (settings["delay"], settings["kept"]) == (3, "so")
