import csv
import json
import shlex
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

import rig
from rig.cli import build_application
from rig.errors import InputError
from rig.records import write_events
from rig.relay.boards import BoardFit, MemoryUsage, list_boards
from rig.relay.features import Output
from rig.relay.phasors import fourier
from rig.relay.reference import execute_table
from rig.reporting.model_card import format_card_lines, render_card_markdown
from rig.shipped import MODELS
from rig.simulation.study import Study, load_study
from rig.training import baseline, pipeline
from rig.training.baseline import build_baseline_table, evaluate_table
from rig.training.learners import LEARNER_TYPES
from rig.training.training_data import sample_study_events


def evaluate_on_test_events(table, study, count=300, settings=None):
    return evaluate_table(
        table, sample_study_events(load_study(study, settings), "test", 1, count, table.acquisition)
    )


def write_edited_study(study, directory, old, new):
    text = study.read_text(encoding="utf-8")
    assert old in text
    (directory / "edited.toml").write_text(text.replace(old, new), encoding="utf-8")
    return directory / "edited.toml"


def run_cli(*arguments):
    result = CliRunner().invoke(build_application(), list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize(
    "kind", [k if "tree" in k else pytest.param(k, marks=pytest.mark.slow) for k in LEARNER_TYPES]
)
def test_table_reproduces_validation_counts_of_its_card(small_study, kind):
    table = rig.train(small_study, model=kind)
    validation = sample_study_events(load_study(small_study), "validation", 1, 200, table.acquisition)
    assert (
        vars(evaluate_table(table, validation)) == table.description.card["groups"]["default"]["validation"]
    )
    actual = evaluate_on_test_events(table, small_study)
    assert actual.d - actual.f > 0.8  # No mho circle reaches 0.75.


def test_training_never_requests_test_events(small_study, monkeypatch, tmp_path):
    requested_splits, events = set(), Study.events
    monkeypatch.setattr(
        Study, "events", lambda self, split, *rest: requested_splits.add(split) or events(self, split, *rest)
    )
    study = write_edited_study(
        small_study, tmp_path, "[criteria]", '[baseline]\nrelay = "mho"\ntrials = 3\n[criteria]'
    )
    rig.train(study, model="tree", events=60)
    assert requested_splits == {"train", "validation"}


def test_rebuild_command_produces_identical_table(small_study, tmp_path):
    first, rebuilt = tmp_path / "a" / "relay.table", tmp_path / "b" / "relay.table"
    options = ["--model", "tree", "--seed", 7, "--set", "tap_fault_ohm=0.2", "--events", 100]
    card = json.loads(run_cli("train", small_study, *options, "--out", first, "--json"))["card"]
    run_cli(*shlex.split(card["command"])[1:], "--out", rebuilt)
    assert first.read_bytes() == rebuilt.read_bytes()
    assert "not selective against the next line" in first.with_suffix(".md").read_text(encoding="utf-8")
    assert "data:image/png" in first.with_suffix(".html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["relay.table", "relay.md", "relay.html"])
def test_existing_output_file_is_not_overwritten(small_study, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        rig.train(small_study, out=tmp_path / "relay.table")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "svm"}, "no learner 'svm'"),
        ({"metric": "f2"}, "no metric 'f2'"),
        ({"fit": "uno"}, "no board 'uno'"),
        ({"events": 10**9}, "events"),
        ({"groups": {"sixty": {"frequency_hz": 60}}}, "sixty changes the acquisition chain"),
        ({"groups": {str(number): {} for number in range(9)}}, "setting groups: 9"),
    ],
)
def test_invalid_option_is_rejected_by_name(small_study, options, message):
    with pytest.raises(InputError, match=message):
        rig.train(small_study, **options)


def test_error_names_unknown_learner_key(small_study, tmp_path):
    with pytest.raises(InputError, match=r"learner: parameters\.tress: there is no such key"):
        rig.train(write_edited_study(small_study, tmp_path, "trees =", "tress ="))


@pytest.mark.slow
def test_setting_group_equals_separately_trained_table(small_study, tmp_path):
    groups = ["--group", "bolted", "--group", "resistive:tap_fault_ohm=2,line_fault_ohm=1"]
    run_cli("train", small_study, "--model", "tree", *groups, "--out", tmp_path / "both.table")
    grouped_table = rig.load_table(tmp_path / "both.table")
    assert grouped_table.description.groups == ("bolted", "resistive")
    codes = sample_study_events(load_study(small_study), "test", 1, 100, grouped_table.acquisition)[0].codes
    trips = [execute_table(grouped_table, codes, group).trip_sample for group in range(2)]
    for actual, settings in zip(trips, [{}, {"tap_fault_ohm": 2, "line_fault_ohm": 1}], strict=True):
        single_group_table = rig.train(small_study, model="tree", settings=settings)
        assert (actual == execute_table(single_group_table, codes).trip_sample).all()
    assert (trips[0] != trips[1]).any()


class SmallBoard:
    name = "small"

    def __init__(self, word_capacity):
        self.word_capacity = word_capacity

    def evaluate_fit(self, table):
        word_count = sum(len(group.ensemble.words) for group in table.groups)
        return BoardFit(self.name, (MemoryUsage(word_count, self.word_capacity, "words"),), 0, 0, 1, "")


@pytest.mark.parametrize("kind", ["tree", "hist-boosting"])
def test_model_is_reduced_to_fit_and_uses_over_half_of_board_memory(small_study, monkeypatch, kind):
    monkeypatch.setattr(pipeline, "find_board", lambda _: SmallBoard(60))
    assert 30 < len(rig.train(small_study, model=kind, fit="small").groups[0].ensemble.words) <= 60


def test_too_small_board_is_rejected_with_required_and_available_size(small_study, monkeypatch):
    monkeypatch.setattr(pipeline, "find_board", lambda _: SmallBoard(2))
    with pytest.raises(InputError, match="needs 3 words and the board has 2"):
        rig.train(small_study, model="tree", fit="small")


def test_python_feature_runs_on_shipped_firmware(small_study, tmp_path):
    def define_loop_sum(inputs):
        loops = [abs(fourier(inputs[f"i{a}"] - inputs[f"i{b}"])) for a, b in ("ab", "bc", "ca")]
        return {"loop_sum": Output(loops[0] + loops[1] + loops[2], 100_000, "A")}

    study = write_edited_study(small_study, tmp_path, 'sets = ["line"]', "")
    table = rig.train(study, model="tree", features=define_loop_sum)
    assert [feature.name for feature in table.description.features] == ["loop_sum"]
    run = rig.run(study, table, shots=20, out=tmp_path / "run", report=False, jobs=1)
    codes = sample_study_events(load_study(study), "test", 1, 20, table.acquisition)[0].codes
    expected = execute_table(table, codes).trip_sample
    assert (np.nan_to_num(run.columns()["trip_sample"], nan=-1) == expected).all()
    assert expected.max() > 0


def test_tuned_mho_reach_excludes_faults_behind_tap(small_study):
    study = replace(
        load_study(small_study),
        learner={"validation_events": 750},
        baseline={"relay": "mho", "f": 1e-3, "trials": 40},
    )
    # The nearest fault behind the transformer: 4 km of line and 11.1 ohm, magnified a little by the infeed.
    assert 12.5 < build_baseline_table(study).description.settings["reach_ohm"] < 16.5


@pytest.mark.parametrize("name", ["line-tap", "line-tap-full"])
def test_shipped_table_matches_study_and_card_and_fits_every_board(name, monkeypatch):
    table, study = rig.load_table(name), load_study(name)
    assert [board.evaluate_fit(table).problems for board in list_boards().values()] == [[]] * len(
        list_boards()
    )
    assert f"`{table.sha256}`" in (MODELS / f"{name}.md").read_text(encoding="utf-8")
    monkeypatch.setattr(baseline, "tune_baseline", lambda *_: None)
    reused_settings = build_baseline_table(study, table=table).description.settings
    assert table.description.card["baseline"]["settings"].items() <= reused_settings.items()
    assert build_baseline_table(load_study(name, {"tap_fault_ohm": 1}), table=table) is None


@pytest.mark.slow
@pytest.mark.parametrize(("name", "max_f"), [("line-tap", 0.004), ("line-tap-full", 0.01)])
def test_shipped_table_meets_d_f_and_operate_time(name, max_f):
    actual = evaluate_on_test_events(rig.load_table(name), name, 6000)
    assert (actual.d >= 0.9975, actual.f <= max_f, actual.median_ms <= 9) == (True, True, True)


@pytest.mark.slow
def test_each_condition_is_a_class_and_only_internal_fault_trips():
    table = rig.train("transformer", model="tree", events=300)
    assert table.description.classes == load_study("transformer").conditions
    assert table.groups[0].trip_mask == 1 << table.description.classes.index("internal_fault")


def test_third_party_card_is_rendered_with_markup_escaped(small_table):
    card = {"model": "mine", "note": "a | <b>", "groups": 3}
    assert format_card_lines(card) == [("Model", "mine"), ("Note", "a | <b>")]
    table = replace(small_table, description=small_table.description.model_copy(update={"card": card}))
    assert "| Note | a \\| &lt;b> |" in render_card_markdown(table)


@pytest.fixture(scope="module")
def plan(small_study, tmp_path_factory):
    source = load_study(small_study).events("train", 9, 45, 4000)
    return write_events(tmp_path_factory.mktemp("records") / "field", source.batches(range(45)))


def test_training_on_records_keeps_duplicate_record_in_one_split(plan, small_study):
    lines = plan.read_text().splitlines()
    duplicated_plan = plan.with_name("twice.csv")
    duplicated_plan.write_text("\n".join(lines + lines[1:]))
    table = rig.train(duplicated_plan, study=small_study)
    provenance = table.description.card["groups"]["default"]
    assert len(provenance["training_records"]) + len(provenance["validation_records"]) == 90
    assert not set(provenance["training_records"]) & set(provenance["validation_records"])
    actual = evaluate_on_test_events(table, small_study)
    assert actual.d - actual.f > 0.5


def test_records_added_to_study_change_trained_decision(small_study, small_table, tmp_path):
    def simulate_arcing_faults(seed):
        values = {"fault_ohm": np.linspace(9, 10, 12), "position": 0.5, "phases": "ABC"}
        return load_study(small_study).realise("line_fault", values, seed=seed, rate_hz=4000)

    plan = write_events(
        tmp_path / "field", [replace(simulate_arcing_faults(1), must_trip=np.zeros(12, bool))]
    )
    codes = small_table.acquisition.sample_events(simulate_arcing_faults(2)).codes
    assert (execute_table(small_table, codes).trip_sample >= 0).all()
    assert (execute_table(rig.train(small_study, records=plan), codes).trip_sample >= 0).sum() <= 2


def test_too_few_records_are_rejected(plan, small_study):
    short_plan = plan.with_name("few.csv")
    short_plan.write_text("\n".join(plan.read_text().splitlines()[:4]))
    with pytest.raises(InputError, match="at least two different records"):
        rig.train(short_plan, study=small_study)


def test_exported_rows_are_in_primary_units_and_train_a_table(small_study, tmp_path):
    run_cli("train", small_study, "--rows", tmp_path / "rows.csv", "--events", 100)
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert 62_000 < np.percentile([float(row["v_1_V"]) for row in rows], 95) < 70_000
    table = rig.train(tmp_path / "rows.csv", study=small_study, model="tree")
    assert evaluate_on_test_events(table, small_study).d > 0.8


def test_init_writes_valid_files_and_never_overwrites(tmp_path):
    study, bench = rig.init(tmp_path / "mine")
    assert load_study(study).digest == load_study("line-tap").digest
    assert (
        rig.run(study, "line-tap", bench=bench, shots=4, out=tmp_path / "run", report=False).summary["shots"]
        == 4
    )
    study.unlink()
    with pytest.raises(InputError, match="exists already"):
        rig.init(tmp_path / "mine")
    assert not study.exists()


@pytest.mark.slow
def test_run_on_training_events_is_reported_and_does_not_pass(small_study, tmp_path):
    study = tmp_path / "easy.toml"
    study.write_text(small_study.read_text("utf-8").replace("d_min = 0.8", "d_min = 0.1"), "utf-8")
    plan = rig.simulate(study, events=24, rate_hz=4000, out=tmp_path / "events").plan
    table = rig.train(plan, study=study, model="tree")

    def summary(name, subject, **options):
        out = tmp_path / name
        return rig.run(subject, table, bench="reference", out=out, report=False, **options).summary

    same, other = summary("same", study, shots=60), summary("other", study, shots=60, seed=2)
    assert (same["verdict"], same["met_in_training"]) == ("inconclusive", 24)
    assert (other["verdict"], other.get("met_in_training")) == ("pass", None)
    assert "trained or tuned on 24 of these events" in summary("records", plan)["reason"]
    assert rig.verify(tmp_path / "same")["intact"]
