"""Study files: random sampling, splits and input validation."""

import pickle
import re
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from rig.errors import InputError
from rig.simulation.parameters import SPLITS, compute_event_keys, draw_uniform, read_distribution
from rig.simulation.study import list_shipped_studies, load_study


def simulate_batch(study, split="test", seed=1, count=40, numbers=None, rate_hz=None):
    source = study.events(split, seed, count, rate_hz)
    (events,) = source.batches(range(count) if numbers is None else numbers)
    return events


@pytest.fixture
def write_edited_study(tmp_path):
    def replace_text(old, new, study="line-tap"):
        text = load_study(study).text
        assert old in text
        (tmp_path / "mine.toml").write_text(text.replace(old, new, 1))
        return tmp_path / "mine.toml"

    return replace_text


@pytest.mark.parametrize("name", list_shipped_studies())
def test_event_is_independent_of_its_batch(name):
    study = load_study(name)
    full_batch = simulate_batch(study)
    copy = pickle.loads(pickle.dumps(study))
    for numbers in ([31], [39, 2, 17]):
        subset = simulate_batch(copy, numbers=numbers, count=1000)
        assert np.array_equal(subset.waveforms, full_batch.waveforms[numbers])
        assert subset.parameters.keys() == full_batch.parameters.keys()
        assert np.array_equal(subset.noise_seed, full_batch.noise_seed[numbers])


def test_event_keys_are_unique_across_splits_and_seeds():
    keys = np.concatenate(
        [compute_event_keys(split, seed, np.arange(5000)) for split in SPLITS for seed in range(8)]
    )
    assert len(np.unique(keys)) == len(keys)


def test_draws_are_uniform_and_independent():
    keys = compute_event_keys("test", 1, np.arange(50_000))
    first, second = draw_uniform(keys, "a"), draw_uniform(keys, "b")
    for left, right in ((first, second), (first[1:], first[:-1])):
        assert stats.chisquare(np.histogram2d(left, right, 20, [[0, 1], [0, 1]])[0].ravel()).pvalue > 1e-3


@pytest.mark.parametrize(
    ("table", "reference"),
    [
        ({"uniform": [2, "2 * top"]}, stats.uniform(2, 4)),
        ({"log_uniform": [0.01, 5]}, stats.loguniform(0.01, 5)),
        ({"normal": [10, 2]}, stats.truncnorm(-3, 3, 10, 2)),
        ({"choice": [1, 2, 7], "weights": [5, 3, 2]}, stats.rv_discrete(values=([1, 2, 7], [0.5, 0.3, 0.2]))),
    ],
)
def test_quantiles_match_scipy(table, reference):
    probabilities = np.linspace(0.001, 0.999, 50)
    assert read_distribution(table, {"top": 3.0}, "here").compute_quantile(probabilities) == pytest.approx(
        reference.ppf(probabilities)
    )


def test_kind_frequencies_match_their_shares():
    study = load_study("feeder")
    shares = np.array([kind["share"] for kind in tomllib.loads(study.text)["kinds"].values()])
    kinds = np.concatenate(
        [events.kind for events in study.events("test", 3, 1500, 200).batches(range(1500))]
    )
    counts = [np.sum(kinds == name) for name in study.kinds]
    assert stats.chisquare(counts, 1500 * shares / shares.sum()).pvalue > 1e-3


def test_changed_setting_affects_distributions_and_provenance():
    original, changed = (
        load_study("line-tap"),
        load_study("line-tap", {"tap_fault_ohm": "1", "record_ms": 500}),
    )
    events = simulate_batch(changed, count=200, rate_hz=1000)
    assert events.duration_s == 0.5
    assert 0.9 < events.parameters["fault_ohm"][events.kind == "tap_fault"].max() <= 1
    assert changed.events("test", 1, 5).get_provenance() != original.events("test", 1, 5).get_provenance()


def test_digest_depends_on_network_but_not_on_criteria(write_edited_study):
    digest = load_study("line-tap").digest
    assert load_study(write_edited_study("d_min = 0.98", "d_min = 0.9")).digest == digest
    assert load_study(write_edited_study("length_km = 76", "length_km = 77")).digest != digest


def test_event_is_reproduced_from_its_parameters():
    study = load_study("transformer")
    events = simulate_batch(study, count=12)
    for k, kind in enumerate(events.kind):
        values = {name: events.parameters[name][k] for name in study.kinds[kind].parameters}
        assert np.array_equal(study.realise(kind, values, seed=9).waveforms[0], events.waveforms[k])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "format: Input should be 1"),
        ("length_km = 4", "lenght_km = 4", "network.near: lenght_km: there is no such key"),
        ("length_km = 4", "length_km = -4", "network.near.length_km: must be from"),
        ("length_km = 4", "length_km = nan", "network.near.length_km: nan does not always give a finite"),
        ("length_km = 4", "length_km = [1, 2]", "network.near.length_km: must be a number, an expression"),
        ("length_km = 4", "length_km = true", "network.near.length_km: must be a number, an expression"),
        ("length_km = 4", 'length_km = "4,5"', "network.near.length_km: cannot evaluate"),
        (
            "length_km = 4",
            "length_km = \"__import__('os').getpid()\"",
            "network.near.length_km: cannot evaluate",
        ),
        ("length_km = 4", "length_km = { normal = [4, 2] }", "but can be -2"),
        ('"125 * load_pu"', '"125 * lod_pu"', "there is no name 'lod_pu'"),
        ('"Yd11"', '"Yd0"', "need an odd clock number"),
        ('type = "load"', 'type = "turbine"', "network.load: needs a type, one of source"),
        ('["secondary", "feeder_end"]', '["secundary", "feeder_end"]', "nothing joins its bus 'secundary'"),
        ('bus = "far_end"', 'bus = "farend"', "nothing joins"),
        ('["tap", "far_end"]', '["tap", "tap"]', "both ends are on the bus"),
        ('into = "near"', 'into = "far"', "far carries no current from a bus named 'station'"),
        ('on = ["near", "far"]', 'on = ["far", "near"]', "the second does not follow the first"),
        ('on = ["feeder"]', 'on = ["feder"]', "there is no line named 'feder'"),
        ('on = ["feeder"]', 'on = ["feeder"], bus = "tap"', "give either bus, or on and position"),
        ('"AB", "BC"', '"AB", "BD"', "'BD' is not a fault type"),
        ("weights = [3, 1, 1, 1]", "weights = [3, 1]", "one number for each of the 4 choices"),
        ("[2000, 5000]", "[5000, 2000]", "the low end, 5000, is above"),
        ("[2000, 5000]", "[2,000, 5000]", "is not valid TOML"),
        ("load_pu = { uniform = [0.2, 0.9] }", 'load_pu = "2 * load_pu"', "depends on itself"),
        ("record_ms = 200", "record_ms = 50", "inception_ms, within record_ms"),
        ("record_ms = 200", "record_ms = 120", "limit_ms"),
        ("record_ms = 200", "record_ms = 1e9", "record_ms must be a number from 10 to 60000"),
        ('condition = "healthy"', 'condition = "fine"', "the condition 'fine' is not one of"),
        ("noise_rms = 3 ", "saturation_v = 400 ", "needs ratio, saturation_v and burden_ohm"),
        ("ia = 80e3", "ix = 80e3", "names ix, which no ct or vt measures"),
    ],
)
def test_invalid_study_is_rejected_with_location_and_cause(write_edited_study, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_study(write_edited_study(old, new))
    assert "mine.toml" in str(error.value)


def test_out_of_range_requests_are_rejected():
    study = load_study("line-tap")
    for request, message in (
        (lambda: load_study("line_tap"), "neither a file nor a shipped study"),
        (lambda: study.events("test", 1, 1, 2e6), "rate must be from"),
        (lambda: load_study("line-tap", {"record_ms": 60_000}).events("test", 1, 1, 1e6), "above the limit"),
        (lambda: study.realise("line_fault", {"position": 1.5}), "must be from 0 to 1"),
        (lambda: study.realise("line_fault", {"position": np.nan}), "finite"),
        (lambda: study.realise("line_fault", {"place": 1}), "has no parameter 'place'"),
        (
            lambda: study.realise("line_fault", {"position": [0, 1], "fault_ohm": [1, 2, 3]}),
            "one for each event",
        ),
    ):
        with pytest.raises(InputError, match=message):
            request()


def test_documented_example_loads_and_simulates(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "studies.md").read_text(encoding="utf-8")
    (tmp_path / "feeder.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    events = simulate_batch(load_study(tmp_path / "feeder.toml"))
    peaks = np.abs(events.waveforms[:, :3]).max(axis=(1, 2))
    assert peaks[events.must_trip].min() > peaks[~events.must_trip].max()
