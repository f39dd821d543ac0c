from math import comb

import numpy as np
import pytest
from scipy import stats

from rig.campaign.criteria import Criterion
from rig.campaign.statistics import (
    compute_allowed_failures,
    compute_mcnemar_p_value,
    compute_proportion,
    compute_required_events,
)
from rig.events import Expectation, OutputEdge, TimeWindow
from rig.outcome import evaluate_outputs


# Newcombe, Statistics in Medicine 1998, 17, 857: its four examples, by the exact method.
@pytest.mark.parametrize(
    ("k", "n", "low", "high"),
    [(81, 263, 0.2527, 0.3676), (15, 148, 0.0578, 0.1617), (0, 20, 0.0, 0.1684), (1, 29, 0.0009, 0.1776)],
)
def test_intervals_match_published_values(k, n, low, high):
    actual = compute_proportion(k, n)
    assert (actual["low"], actual["high"]) == pytest.approx((low, high), abs=5e-5)


@pytest.mark.parametrize(("k", "n"), [(1, 7), (6, 7), (40, 100), (998, 1000)])
def test_each_interval_bound_has_a_tail_probability_of_2_5_percent(k, n):
    def compute_probability(counts, p):
        return sum(comb(n, j) * p**j * (1 - p) ** (n - j) for j in counts)

    actual = compute_proportion(k, n)
    assert compute_probability(range(k, n + 1), actual["low"]) == pytest.approx(0.025)
    assert compute_probability(range(k + 1), actual["high"]) == pytest.approx(0.025)


def test_proportion_of_zero_events_has_no_value():
    assert compute_proportion(0, 0) == {"k": 0, "n": 0, "value": None, "low": 0.0, "high": 1.0}


@pytest.mark.parametrize(("fraction", "event_count"), [(0.05, 59), (0.01, 299), (0.001, 2995)])
def test_success_run_lengths_match_standard_values(fraction, event_count):
    assert compute_required_events(fraction) == event_count
    for criterion, k in (
        (Criterion("F", fraction), lambda n: 0),
        (Criterion("D", 1 - fraction), lambda n: n),
    ):
        assert criterion.judge_counts(k(event_count), event_count, True)["verdict"] == "pass"
        assert criterion.judge_counts(k(event_count - 1), event_count - 1, True)["verdict"] == "inconclusive"


def test_failures_allowed_follow_the_95_95_sample_sizes():
    # Wilks' one-sided tolerance limits: 59, 93, 124 and 153 runs allow 0, 1, 2 and 3 beyond the limit.
    sizes = (58, 59, 92, 93, 123, 124, 152, 153)
    assert [compute_allowed_failures(n, 0.05) for n in sizes] == [None, 0, 0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("criterion", [Criterion("D", 0.98), Criterion("F", 0.02), Criterion("operate", 0.9)])
def test_pass_probability_at_the_limit_is_at_most_5_percent(criterion):
    for n in (150, 299, 1000):
        verdicts = np.array([criterion.judge_counts(k, n, True)["verdict"] for k in range(n + 1)])
        probabilities = stats.binom.pmf(np.arange(n + 1), n, criterion.limit)
        assert 0.01 < probabilities[verdicts == "pass"].sum() <= 0.05
        assert 0.01 < probabilities[verdicts == "fail"].sum() <= 0.05


def test_simulated_pass_rate_is_low_at_the_limit_and_high_within_it():
    generator, criterion = np.random.default_rng(0), Criterion("F", 0.02)

    def compute_pass_fraction(false_trip_probability):
        must_restrain = generator.binomial(2000, 0.5, 10_000)
        runs = zip(
            generator.binomial(must_restrain, false_trip_probability).tolist(),
            must_restrain.tolist(),
            strict=True,
        )
        return np.mean([criterion.judge_counts(k, n, True)["verdict"] == "pass" for k, n in runs])

    assert 0.02 < compute_pass_fraction(0.02) <= 0.05
    assert compute_pass_fraction(0.005) > 0.99


def test_nonrandom_shots_are_judged_by_count_and_zero_shots_are_inconclusive():
    criterion = Criterion("D", 0.9)
    assert [criterion.judge_counts(k, 10, False)["verdict"] for k in (8, 9)] == ["fail", "pass"]
    assert {criterion.judge_counts(0, 0, is_random)["verdict"] for is_random in (True, False)} == {
        "inconclusive"
    }


def test_mcnemar_equals_the_exact_sign_test():
    assert compute_mcnemar_p_value(7, 1) == compute_mcnemar_p_value(1, 7) == pytest.approx(2 * (1 + 8) / 2**8)
    assert compute_mcnemar_p_value(6, 16) == pytest.approx(stats.binomtest(6, 22).pvalue)
    assert compute_mcnemar_p_value(0, 0) == compute_mcnemar_p_value(4, 4) == 1


@pytest.mark.parametrize(
    ("must_trip", "trip", "outcome"),
    [
        (True, None, "missed"),
        (True, OutputEdge(0.0503, 0, 50, 0.050), "early"),
        (True, OutputEdge(0.0513, 0, 51, 0.051), "tripped"),
        (True, OutputEdge(0.15, 0, 150, 0.15), "tripped"),
        (True, OutputEdge(0.1503, 0, 150, 0.15), "late"),
        (True, OutputEdge(-0.4, 0), "early"),
        (False, OutputEdge(0.01, 0), "false_trip"),
        (False, None, "restrained"),
    ],
)
def test_outcome_classification_at_inception_and_limit_boundaries(must_trip, trip, outcome):
    expected = {"trip": Expectation((TimeWindow(0.0, 0.1),) if must_trip else ())}
    assert evaluate_outputs(expected, {"trip": (trip,) if trip else ()}, 0.05, 0.0)["trip"].outcome == outcome
