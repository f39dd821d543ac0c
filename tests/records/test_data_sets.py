"""Data sets as event sources: splits, duplicates, bounds, arrays and the cache."""

import csv
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from scipy.stats import beta
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import rig
from rig.errors import InputError
from rig.records import load_plan, replay_cache
from rig.records.formats import text
from rig.records.study_loading import open_study

RATE_HZ = 1000
TIME = np.arange(160) / RATE_HZ
INPUTS = ("ia", "ib", "ic")
STUDY = """format = 1
limit_ms = 60
[records]
plan = "data.csv"
[learner]
rows = 3000
events = 100
validation_events = 50
mining_rounds = 0
[criteria]
d_min = 0.9
"""
RUN_OPTIONS = {"bench": "reference", "settings": {"pickup_a": 1500}, "jobs": 1}


def make_waveforms(count):
    """Return load currents that step at 50 ms: even events to a fault, odd ones to a little more load."""
    rng = np.random.default_rng(0)
    angles = 2 * np.pi * (50 * TIME - np.arange(3)[:, None] / 3 + rng.random((count, 1, 1)))
    factors = np.where(np.arange(count) % 2, rng.uniform(1, 2, count), rng.uniform(12, 20, count))
    return 300 * np.sin(angles) * np.where(TIME > 0.05, factors[:, None, None], 1)


def write_record(path, values):
    np.savetxt(path, np.vstack([TIME, values]).T, "%.3f", ",", header="t,Ia (A),Ib (A),Ic (A)", comments="")


@pytest.fixture(autouse=True)
def cache_path(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_cache, "get_cache_root", lambda: tmp_path / "cache")
    return tmp_path / "cache" / "records.sqlite"


@pytest.fixture
def write_data_set(tmp_path):
    def write_files(count, study=STUDY, **columns):
        lines = [",".join(["record,expect,inception_ms,ia,ib,ic", *columns])]
        for index, values in enumerate(make_waveforms(count)):
            write_record(tmp_path / f"{index}.csv", values)
            fields = [str(get_value(index)) for get_value in columns.values()]
            lines.append(",".join([f"{index}.csv,{'restrain' if index % 2 else 'trip'},50,1,2,3", *fields]))
        (tmp_path / "data.csv").write_text("\n".join(lines))
        (tmp_path / "study.toml").write_text(study)
        return tmp_path / "study.toml"

    return write_files


def list_records(study, split, seed=1):
    return {study.plan.rows[index].record for index in study.list_rows(split, seed)}


def test_groups_never_cross_splits_for_any_seed(write_data_set):
    study = open_study(write_data_set(40, split_group=lambda index: f"case {index // 4}"))
    test_splits = set()
    for seed in range(5):
        groups = [
            {int(name[:-4]) // 4 for name in list_records(study, split, seed)}
            for split in ("train", "validation", "test")
        ]
        assert [len(members) for members in groups] == [5, 2, 3]
        assert set().union(*groups) == set(range(10))
        test_splits.add(frozenset(groups[2]))
    assert len(test_splits) > 1


def test_stated_splits_are_kept_and_validation_comes_from_training(write_data_set):
    study = open_study(write_data_set(20, split=lambda index: "Test" if index < 6 else "train"))
    assert list_records(study, "test") == {f"{index}.csv" for index in range(6)}
    assert len(list_records(study, "validation")) == 4


def test_group_in_two_stated_splits_is_rejected(write_data_set):
    path = write_data_set(
        8, split=lambda index: "test" if index < 3 else "train", split_group=lambda index: index // 2
    )
    with pytest.raises(InputError, match=r"line 4 \(2.csv, test\) and line 5 \(3.csv, train\) are both in"):
        open_study(path)


@pytest.mark.parametrize("factor", [1, 1.37, -0.5])
def test_rescaled_copy_joins_its_original_or_is_rejected_across_stated_splits(
    write_data_set, tmp_path, factor
):
    copy = factor * make_waveforms(12)[0]
    path = write_data_set(12)
    write_record(tmp_path / "10.csv", copy)
    assert open_study(path).groups == (*range(10), 0, 11)
    write_data_set(12, split=lambda index: "test" if index > 7 else "train")
    write_record(tmp_path / "10.csv", copy)
    with pytest.raises(InputError, match=r"\(0.csv, train\) and line 12 \(10.csv, test\) are duplicates"):
        open_study(path)


def test_steady_loads_and_neighbouring_cases_are_not_duplicates():
    steady = 300 * np.sin(2 * np.pi * (50 * TIME - np.arange(3)[:, None] / 3))
    waveforms = [steady, 1.5 * steady, *(steady * np.where(TIME > 0.05, gain, 1) for gain in (15, 15.01))]
    data = rig.DataSet(waveforms, rate_hz=RATE_HZ, channels=INPUTS, expect=False)
    assert open_study(data).groups == (0, 1, 2, 3)


def test_bounds_count_groups_and_state_the_records_needed(write_data_set, tmp_path):
    path = write_data_set(
        80, split=lambda _: "test", split_group=lambda index: index // 8, depth_km=lambda index: index / 2
    )
    run = rig.run(path, "overcurrent", out=tmp_path / "run", **RUN_OPTIONS)
    # 40 independent trips would pass, but they are 10 groups, and 0.9 ** 29 < 0.05 < 0.9 ** 28.
    assert (run.verdict, run.summary["D"]["k"]) == ("inconclusive", 40)
    assert run.summary["D"]["low"] == pytest.approx(beta.ppf(0.025, 10, 1))
    assert "needs 116 test records in 29 independent groups" in run.summary["reason"]
    rows = list(csv.DictReader((run.directory / "shots.csv").read_text().splitlines()))
    assert (rows[9]["record"], rows[9]["split_group"], rows[9]["depth_km"]) == ("9.csv", "1", "4.5")
    assert any(row["chain_effects"] for row in rows)
    assert (
        "80 records of the data set study, in 10 independent groups"
        in (run.directory / "report.html").read_text()
    )
    assert rig.verify(run.directory)["intact"]
    assert len(run.load_source()) == 80


def test_qualify_tests_only_records_that_training_did_not_meet(write_data_set, tmp_path):
    path = write_data_set(40, STUDY + '[baseline]\nrelay = "overcurrent"\ntrials = 3\n')
    run = rig.qualify(path, bench="reference", out=tmp_path / "run", jobs=1)
    card = run.read_table().description.card["groups"]["default"]
    splits = [
        set(card["training_records"]),
        set(card["validation_records"]),
        set(run.columns("record")["record"]),
    ]
    assert [len(records) for records in splits] == [20, 8, 12]
    assert len(set().union(*splits)) == 40
    assert min(run.summary["accuracy"]["value"], run.summary["baseline"]["accuracy"]["value"]) > 0.8
    other_run = rig.run(
        path, run.read_table(), seed=2, bench="reference", out=tmp_path / "other", report=False
    )
    assert "was trained or tuned on" in other_run.summary["reason"]


def test_arrays_give_the_shots_of_the_same_records_in_files(write_data_set, tmp_path):
    write_data_set(6)
    data = rig.DataSet(
        make_waveforms(6).round(3),
        rate_hz=RATE_HZ,
        channels=INPUTS,
        expect=np.arange(6) % 2 == 0,
        inception_ms=50,
    )
    expected, actual = (
        rig.run(source, "overcurrent", out=tmp_path / name, report=False, **RUN_OPTIONS).columns(
            "outcome", "operate_ms"
        )
        for name, source in (("files", tmp_path / "data.csv"), ("arrays", data))
    )
    assert list(actual["outcome"]) == ["tripped", "restrained"] * 3
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"waveforms": make_waveforms(4).transpose(0, 2, 1)}, r"is \(event, channel, sample\)"),
        ({"expect": [1, 0]}, "expect must have one value, or one for each of 4"),
        ({"expect": "fault"}, "expect must be trip or restrain"),
        ({"inception_ms": np.nan}, "fill in inception_ms"),
        ({"split": "holdout"}, "split must be train"),
    ],
)
def test_invalid_arrays_are_rejected(changes, message):
    options = {
        "waveforms": make_waveforms(4),
        "rate_hz": RATE_HZ,
        "channels": INPUTS,
        "expect": 1,
        "inception_ms": 50,
    }
    with pytest.raises(InputError, match=message):
        open_study(rig.DataSet(**options | changes))


def test_cache_skips_parsing_but_never_serves_a_changed_or_corrupt_record(
    write_data_set, tmp_path, monkeypatch, cache_path
):
    def load_waveforms():
        return [events.waveforms for events in load_plan(tmp_path / "data.csv", INPUTS, 50.0).batches([0, 1])]

    parsed_names, read_files = [], text.read_files
    monkeypatch.setattr(
        text, "read_files", lambda files, _: parsed_names.append(files[0].name) or read_files(files, None)
    )
    write_data_set(2)
    first = load_waveforms()
    np.testing.assert_array_equal(load_waveforms(), first)
    assert parsed_names == ["0.csv", "1.csv"]
    write_record(tmp_path / "1.csv", 2 * make_waveforms(2)[1])
    np.testing.assert_allclose(load_waveforms()[1], 2 * first[1], atol=0.01)
    with closing(sqlite3.connect(cache_path, isolation_level=None)) as connection:
        connection.execute("UPDATE entries SET content = zeroblob(length(content))")
    np.testing.assert_array_equal(load_waveforms()[0], first[0])
    monkeypatch.setenv(replay_cache.SIZE_VARIABLE, "0")
    np.testing.assert_array_equal(load_waveforms()[0], first[0])


def test_cache_stays_within_its_size_limit(write_data_set, tmp_path, monkeypatch, cache_path):
    monkeypatch.setattr(replay_cache, "_get_size_limit_bytes", lambda: 100_000)
    write_data_set(40)
    load_plan(tmp_path / "data.csv", INPUTS, 50.0)
    with closing(sqlite3.connect(cache_path)) as connection:
        assert 0 < connection.execute("SELECT sum(length(content)) FROM entries").fetchone()[0] <= 100_000


@pytest.mark.slow
def test_simulated_events_are_mixed_into_training_but_not_into_the_test(write_data_set, tmp_path):
    rig.init(tmp_path / "template", study="feeder")
    template = (tmp_path / "template" / "study.toml").read_text()
    path = write_data_set(24, template + '\n[records]\nplan = "data.csv"\n')
    table = rig.train(path, events=100)
    card = table.description.card["groups"]["default"]
    assert (card["training_events"], card["training_record_count"]) == (100, 12)
    run = rig.run(path, table, bench="reference", out=tmp_path / "run", report=False)
    assert (
        len(set(run.columns("record")["record"]) - {*card["training_records"], *card["validation_records"]})
        == 8
    )


@pytest.mark.slow
def test_pipeline_compiles_for_a_data_set_without_its_dropped_columns(write_data_set, tmp_path):
    path = write_data_set(
        20,
        STUDY
        + '[features.define]\npeak = { value = "moving_max(abs(ia), cycle)", range = 20000, unit = "A" }\n',
    )
    rows = np.column_stack([np.zeros(4), [400, 700, 4000, 6000]])
    model = make_pipeline(VarianceThreshold(), SimpleImputer(), DecisionTreeClassifier()).fit(
        rows, [0, 0, 1, 1]
    )
    results = rig.compile(model, path, columns=["station", "peak_A"], bench="reference").results
    assert results["device"]["D"]["k"] == results["float"]["D"]["k"] == 3
    assert results["differences"]["table_and_device_shots"] == 0
