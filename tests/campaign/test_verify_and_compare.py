import json

import pytest
from scipy import stats
from typer.testing import CliRunner

import rig
from rig.campaign.run_directory import Run
from rig.cli import build_application


def edit_lines(path, modification):
    lines = path.read_bytes().splitlines(keepends=True)
    modification(lines)
    path.write_bytes(b"".join(lines))


def test_unmodified_run_verifies_after_being_copied(copied_run_directory):
    assert rig.verify(copied_run_directory)["problems"] == []


@pytest.mark.parametrize(
    ("modification", "message"),
    [
        (lambda lines: lines.__setitem__(8, lines[8].replace(b",", b",x", 1)), "shot 7 was changed"),
        (lambda lines: lines.__setitem__(8, lines[8].replace(b"1", b"2")), "shot 7 was changed"),
        (lambda lines: lines.__setitem__(8, b"\xff\x00\n"), "shot 7 was changed"),
        (lambda lines: lines.pop(8), "shot 7 is missing"),
        (lambda lines: lines.pop(), "shot 59 is missing"),
        (lambda lines: lines.insert(8, lines[8]), "shot 7 is repeated"),
        (lambda lines: lines.__setitem__(0, lines[0].upper()), "was changed"),
    ],
)
def test_verify_reports_a_modified_shot(copied_run_directory, modification, message):
    edit_lines(copied_run_directory / "shots.csv", modification)
    result = CliRunner().invoke(build_application(), ["verify", str(copied_run_directory)])
    assert result.exit_code == 1
    assert f"shots.csv: {message}" in result.stdout
    with pytest.raises(rig.InputError, match=message):
        rig.report(copied_run_directory)


def test_verify_reports_a_modified_figure_despite_new_checksums(copied_run_directory):
    summary = Run(copied_run_directory).summary
    summary["verdict"], summary["F"]["k"] = "pass", 0
    (copied_run_directory / "summary.json").write_text(json.dumps(summary))
    Run(copied_run_directory).write_checksums()
    message = [problem.partition(" is ")[0] for problem in rig.verify(copied_run_directory)["problems"]]
    assert message == ["summary.json: verdict", "summary.json: F.k"]


def test_verify_reports_a_replaced_table_despite_new_checksums(copied_run_directory):
    (copied_run_directory / "inputs/relay.table").write_bytes(rig.load_table("overcurrent").to_bytes())
    Run(copied_run_directory).write_checksums()
    assert rig.verify(copied_run_directory)["problems"] == [
        "inputs/relay.table: is not the table that was tested."
    ]


@pytest.mark.parametrize("remove", [False, True])
def test_verify_reports_any_modified_or_deleted_file(copied_run_directory, remove):
    paths = [
        path for path in copied_run_directory.rglob("*") if path.is_file() and not path.name.startswith(".")
    ]
    assert len(paths) >= 9
    for path in paths:
        content = path.read_bytes()
        path.unlink() if remove else path.write_bytes(content[: len(content) // 2] + b"?")
        assert any(path.name in problem for problem in rig.verify(copied_run_directory)["problems"]), path
        path.write_bytes(content)


def test_compare_lists_every_changed_shot_and_tests_the_pairs(run_scripted, reference_run, read_csv):
    short_reach_run = run_scripted(settings={"reach_ohm": 15})
    pairs = list(
        zip(*(read_csv(run.directory / "shots.csv") for run in (reference_run, short_reach_run)), strict=True)
    )
    expected_changes = [
        (int(row_a["shot"]), row_a["outcome"], row_b["outcome"])
        for row_a, row_b in pairs
        if row_a["outcome"] != row_b["outcome"]
    ]
    missed_count = sum(outcome_b == "missed" for _, _, outcome_b in expected_changes)
    time_changes_ms = [
        float(row_b["operate_ms"]) - float(row_a["operate_ms"])
        for row_a, row_b in pairs
        if row_b["outcome"] == "tripped"
    ]

    result = rig.compare(reference_run, short_reach_run)
    assert [(shot["shot"], shot["a"], shot["b"]) for shot in result["changed"]] == expected_changes
    assert result["D"] == {"worse": missed_count, "better": 0, "p": pytest.approx(2 * 0.5**missed_count)}
    interval = stats.ttest_1samp(time_changes_ms, 0).confidence_interval()
    assert (result["operate_ms"]["low"], result["operate_ms"]["high"]) == pytest.approx(interval, abs=1e-5)
    assert result["reasons"][0].startswith("D is worse")
    command_result = CliRunner().invoke(
        build_application(), ["compare", str(reference_run.directory), str(short_reach_run.directory)]
    )
    assert (command_result.exit_code, command_result.stdout.count(" missed")) == (1, missed_count)


def test_only_a_slower_run_is_an_operate_time_regression(run_scripted, reference_run, copied_run_directory):
    assert (
        CliRunner()
        .invoke(build_application(), ["compare", str(reference_run.directory), str(copied_run_directory)])
        .exit_code
        == 0
    )
    slow_run = run_scripted(settings={"confirm": rig.load_table("mho").groups[0].confirm + 2})
    assert ["slower" in reason for reason in rig.compare(reference_run, slow_run)["reasons"]] == [True]
    assert not rig.compare(reference_run, slow_run, slower_ms=5)["regression"]
    assert not rig.compare(slow_run, reference_run)["regression"]


def test_insignificant_new_misoperations_are_a_regression_only_when_strict(run_scripted, reference_run):
    long_reach_run = run_scripted(
        settings={"reach_ohm": rig.load_table("mho").description.settings["reach_ohm"] + 5}
    )
    result = rig.compare(reference_run, long_reach_run)
    assert 0 < result["F"]["worse"] < 6
    assert not result["regression"]
    assert rig.compare(reference_run, long_reach_run, strict=True)["regression"]


def test_stricter_criteria_alone_are_no_regression(run_scripted, reference_run, write_study):
    lenient_run = run_scripted(study=write_study("f_max = 0.9"))
    assert (lenient_run.verdict, reference_run.verdict) == ("pass", "fail")
    assert not rig.compare(lenient_run, reference_run)["regression"]


@pytest.mark.parametrize(
    ("modification", "difference"),
    [
        ({"seed": 2}, "seed is 1 in one and 2"),
        ({"shots": 59}, "count is 60 in one and 59"),
        ({"settings": {"tap_fault_ohm": 1}}, "the setting tap_fault_ohm is 0.3 in one and 1"),
    ],
)
def test_compare_rejects_runs_of_different_events(run_scripted, reference_run, modification, difference):
    with pytest.raises(rig.InputError, match=f"different events: {difference}"):
        rig.compare(reference_run, run_scripted(**modification))


def test_compare_rejects_an_unfinished_run(run_scripted, reference_run):
    with pytest.raises(rig.InputError, match="not finished"):
        rig.compare(
            reference_run, run_scripted(lambda bench, shot, _: setattr(bench, "is_link_down", shot > 9))
        )


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("run.json", b'"f_max": 0.02', b'"f_max": 0.9'),
        ("inputs/study.toml", b"f_max = 0.02", b"f_max = 0.9"),
        ("inputs/bench.toml", b"reference", b"unicorn"),
    ],
)
def test_modified_inputs_are_rejected_without_the_checksum_file(copied_run_directory, name, old, new):
    (copied_run_directory / "SHA256SUMS").unlink()
    (copied_run_directory / name).write_bytes((copied_run_directory / name).read_bytes().replace(old, new))
    with pytest.raises(rig.InputError, match=name):
        rig.report(copied_run_directory)
    with pytest.raises(rig.InputError):
        rig.run("line-tap", "mho", bench="reference", shots=60, out=copied_run_directory, resume=True)


@pytest.mark.parametrize("content", ['{"verdict": "pass"}', "[]", '{"outcomes": 3}'])
def test_inspect_rejects_a_modified_summary(copied_run_directory, content):
    (copied_run_directory / "summary.json").write_text(content)
    assert not rig.verify(copied_run_directory)["intact"]
    with pytest.raises(rig.InputError, match=r"summary\.json: was changed"):
        rig.inspect(copied_run_directory)
