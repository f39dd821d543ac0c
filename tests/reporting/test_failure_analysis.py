"""The failure analysis, on planted causes and on failures that have none."""

import html
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import fisher_exact

import rig
from rig.cli._runs import print_run
from rig.reporting import failure_analysis
from rig.reporting.failure_analysis import analyse_failures
from rig.reporting.failure_regions import compute_fisher_p_value, find_failure_regions

STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
limit_ms = 60
settings = { frequency_hz = 50 }
acquisition.full_scale = { ia = 40e3, ib = 40e3, ic = 40e3 }
criteria = { d_min = 0.95, f_max = 0.05 }

[network]
grid = { type = "source", bus = "station", kv = 33, short_circuit_mva = 1000, x_over_r = 3 }
town = { type = "load", bus = "end", kv = 33, mva = { uniform = [1, 2] }, power_factor = 0.95 }
ct = { type = "ct", bus = "station", into = "feeder", channels = ["ia", "ib", "ic"] }

[network.feeder]
type = "line"
buses = ["station", "end"]
length_km = 1
r_ohm_per_km = 0.2
x_ohm_per_km = 0.4
r0_ohm_per_km = 0.4
x0_ohm_per_km = 1.2

[kinds.fault]
share = 4
condition = "fault"
parameters.fault_ohm = { uniform = [1, 40] }
network.fault = { type = "fault", bus = "end", phases = "ABC", r_ohm = "fault_ohm" }

[kinds.small_motor]
share = 3
condition = "healthy"
network.m = { type = "load", bus = "end", kv = 33, mva = 1, power_factor = 0.9, close_ms = "inception_ms" }

[kinds.large_motor]
share = 1
condition = "healthy"
network.m = { type = "load", bus = "end", kv = 33, mva = 60, power_factor = 0.9, close_ms = "inception_ms" }
"""


def draw_columns(rng, shot_count):
    columns = {f"noise_{index}": rng.random(shot_count) for index in range(20)}
    return columns | {
        "position": rng.random(shot_count),
        "ohm": 10 ** rng.uniform(-2, 2, shot_count),
        "phases": rng.choice(["AB", "BC", "CA", "AG", "ABC"], shot_count),
        "spike": rng.random(shot_count) < 0.1,
    }


def test_p_value_equals_scipys():
    expected = fisher_exact([[7, 13], [5, 75]], alternative="greater").pvalue
    assert compute_fisher_p_value([(7, 20, 12, 100)]) == pytest.approx(expected)
    # One failure in each of two strata, inside with the probabilities 1/4 and 1/5.
    assert compute_fisher_p_value([(1, 1, 1, 4), (1, 2, 1, 10)]) == pytest.approx(1 / 20)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        (lambda c: c["position"] > 0.85, {"position": (0.85, np.inf)}),
        (lambda c: abs(c["position"] - 0.4) < 0.1, {"position": (0.3, 0.5)}),
        (lambda c: c["spike"], {"spike": (True,)}),
        (
            lambda c: (c["ohm"] < 0.5) & np.isin(c["phases"], ["AG", "BC"]),
            {"ohm": (-np.inf, 0.5), "phases": ("AG", "BC")},
        ),
    ],
)
def test_planted_cause_is_found_among_random_failures(cause, expected):
    rng = np.random.default_rng(1)
    columns = draw_columns(rng, 1000)
    has_failed = cause(columns) & (rng.random(1000) < 0.9) | (rng.random(1000) < 0.01)
    (region,) = find_failure_regions(columns, has_failed, 0.03)
    assert {condition.name for condition in region} == expected.keys()
    for condition in region:
        if condition.categories:
            assert condition.categories == expected[condition.name]
        else:
            assert (condition.low, condition.high) == pytest.approx(expected[condition.name], rel=0.08)


def test_failures_without_a_cause_are_seldom_given_one():
    rng, claim_count = np.random.default_rng(1), 0
    for failure_rate in np.geomspace(0.005, 0.6, 60):
        claim_count += bool(
            find_failure_regions(draw_columns(rng, 300), rng.random(300) < failure_rate, 0.03)
        )
    assert claim_count <= 4


@pytest.fixture(scope="module")
def study_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "study.toml"
    path.write_text(STUDY + "[measuring_chain]\nenabled = false\n")
    return path


@pytest.fixture(scope="module")
def run(study_path):
    """A relay that picks up on the large motor, and misses faults above about 25 ohm."""
    table = rig.load_table("overcurrent", {"pickup_a": 750})
    card = {"groups": {"default": {"training_kinds": ["fault", "small_motor"]}}}
    table = replace(table, description=table.description.model_copy(update={"card": card}))
    return rig.run(study_path, table, bench="reference", shots=200, out=study_path.parent / "run")


def test_kind_is_named_first_with_its_absence_from_training(run, capsys):
    analysis = next(item for item in analyse_failures(run, run.summary) if item.expect == "restrain")
    count = (run.columns("kind")["kind"] == "large_motor").sum()
    assert analysis.kind_finding.startswith(
        f"{count} of {count} are of the kind large_motor, which fails {count} of {count}."
    )
    assert analysis.kind_finding.endswith("training had no events of the kind large_motor.")
    assert [kind.regions for kind in analysis.kinds] == [[]]
    print_run(run, as_json=False)
    assert analysis.kind_finding in capsys.readouterr().out
    assert analysis.kind_finding in html.unescape((run.directory / "report.html").read_text())


@pytest.mark.parametrize("is_sampled", [False, True])
def test_parameter_is_named_with_counts_that_the_log_confirms(run, monkeypatch, is_sampled):
    if is_sampled:
        monkeypatch.setattr(failure_analysis, "_MAX_CORRECT_SHOTS", 40)
    analysis = next(item for item in analyse_failures(run, run.summary) if item.expect == "trip")
    ((condition,),), columns = analysis.kinds[0].regions, run.columns("fault_ohm", "outcome")
    assert condition.name == "fault_ohm"
    assert 21 < condition.low < 29  # 19.05 kV over 750 A is 25.4 ohm.
    outcomes = columns["outcome"][columns["fault_ohm"] >= condition.low]
    counts = f"{(outcomes != 'tripped').sum()} of {len(outcomes)} shots with fault_ohm at least"
    assert ("about " if is_sampled else counts) in analysis.kinds[0].findings[0]
    assert "training" not in analysis.kind_finding


def test_effect_of_the_measuring_chain_is_named(tmp_path):
    def detect_step(ia, ib, ic):
        return np.abs(ia + ib + ic) > 300

    text = (
        STUDY.replace("mva = 60", "mva = 2")
        + "[measuring_chain]\nspike = { share = 0.3, max_percent = 90 }\n"
    )
    (tmp_path / "study.toml").write_text(text)
    run = rig.run(tmp_path / "study.toml", relay=detect_step, shots=400, out=tmp_path / "run", report=False)
    analysis = next(item for item in analyse_failures(run, run.summary) if item.expect == "restrain")
    assert analysis.kind_finding.startswith("No kind fails significantly more often")
    assert len(analysis.effect_findings) == 1
    assert "with the measuring chain's effect spike fail" in analysis.effect_findings[0]
