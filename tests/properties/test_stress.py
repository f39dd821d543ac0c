"""`rig stress` through its Python API and its command line."""

import csv
import json
import re
import shlex
import shutil
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import rig
from rig.bench.catalogue import SHIPPED_DIRECTORY, load_bench
from rig.bench.reference import ReferenceBench
from rig.bench.wire.protocol import Request
from rig.cli import build_application
from rig.errors import InputError, RigError
from rig.outcome import CORRECT_OUTCOMES
from rig.properties.cable import LinkFault
from rig.properties.connection import FaultyConnection
from rig.properties.events import Case, create_spaces
from rig.properties.margins import classify_response, compute_host_margins
from rig.properties.protection import CaseExecutor
from rig.properties.search import Search
from rig.relay.interface import BuiltInRelay
from rig.simulation.study import load_study
from tests.bench.own_algorithm import build_overcurrent_image

# Bounded by shots, so that a slow machine finds the same.
SEARCH_OPTIONS = {"bench": "reference", "seconds": 3600, "shots": 16}


def read_csv_rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def overcurrent_search(tmp_path_factory):
    """An overcurrent relay of 2.5 kA misses far faults and trips on near faults behind the tap."""
    out = tmp_path_factory.mktemp("stress")
    return out, rig.stress("line-tap", "overcurrent", settings={"pickup_a": 2500}, out=out, **SEARCH_OPTIONS)


@pytest.mark.parametrize("table", ["line-tap", "mho", "overcurrent"])
def test_margin_is_negative_exactly_for_misoperations(table):
    study, relay = load_study("line-tap", {"line_fault_ohm": 40, "tap_fault_ohm": 5}), rig.load_table(table)
    events = next(study.events("search", 1, 200).batches(range(200)))
    with load_bench("reference").open() as bench:
        bench.load(relay)
        is_misoperation = [
            classify_response(events[k : k + 1], response) not in CORRECT_OUTCOMES
            for k, response in enumerate(bench.play(events))
        ]
    assert 0 < sum(is_misoperation) < 200
    assert (compute_host_margins(relay, events) < 0).tolist() == is_misoperation


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_search_finds_a_small_interior_region_without_a_linear_trend(seed):
    """The disc holds 0.1 % of the events, so 600 random ones contain three with a probability of 2.3 %."""

    def compute_margins(cases):
        position = np.array([case.values["position"] for case in cases])
        load_quantile = (np.array([case.values["load_pu"] for case in cases]) - 0.2) / 0.7
        return np.hypot(position - 0.37, load_quantile - 0.58) - 0.018

    search, hits = Search(create_spaces(load_study("line-tap"))[:1], compute_margins, seed), []
    while search.evaluated_count < 600 and len(hits) < 3:
        hits += search.run_round()
    assert len(hits) >= 3


def test_each_failure_is_shrunk_described_and_plotted(overcurrent_search):
    out, result = overcurrent_search
    assert (result["verdict"], result["not_run"]) == ("fail", ["equivalence", "robustness"])
    assert len({failure["property"] for failure in result["failures"]}) == 2
    for failure in result["failures"]:
        assert all(term in failure["case"][0] for term in ("phases", "% of the line", "ohm", "inception at"))
        values = json.loads(Path(failure["files"][0]).read_text())["values"]
        assert (values["inception_ms"], values["ct_gain_a"]) == pytest.approx((50, 1))
    assert (out / "report.html").read_text().count("data:image/png") == len(result["failures"])


def test_saved_records_fail_when_run_as_a_plan(overcurrent_search, tmp_path):
    out, result = overcurrent_search
    options = {"bench": "reference", "settings": {"pickup_a": 2500}, "out": tmp_path, "report": False}
    shots = read_csv_rows(rig.run(out / "plan.csv", "overcurrent", **options).directory / "shots.csv")
    assert len(shots) == len(result["failures"])
    assert not {shot["outcome"] for shot in shots} & CORRECT_OUTCOMES


def test_replay_command_fails_until_the_setting_is_corrected(overcurrent_search):
    failure = next(
        failure for failure in overcurrent_search[1]["failures"] if "did not trip" in failure["finding"]
    )
    arguments = shlex.split(failure["replay"])[1:]
    replayed = CliRunner().invoke(build_application(), arguments)
    assert replayed.exit_code == 1
    assert failure["case"][0] in replayed.stdout
    assert CliRunner().invoke(build_application(), [*arguments, "--set", "pickup_a=1000"]).exit_code == 0


def test_saved_cases_run_first_and_are_not_modified(overcurrent_search, tmp_path):
    out = shutil.copytree(overcurrent_search[0], tmp_path / "cases")
    before = {path: path.read_bytes() for path in out.glob("case-*")}
    second_result = rig.stress(
        "line-tap", "overcurrent", settings={"pickup_a": 2500}, out=out, **SEARCH_OPTIONS | {"seconds": 1e-9}
    )
    assert [failure["new"] for failure in second_result["failures"]] == [False] * len(
        overcurrent_search[1]["failures"]
    )
    assert {path: path.read_bytes() for path in out.glob("case-*")} == before


@pytest.mark.slow
def test_saved_cases_can_be_used_for_training(overcurrent_search):
    table = rig.train("line-tap", records=overcurrent_search[0] / "plan.csv", model="tree", events=200)
    assert "plan.csv" in json.dumps(table.description.card)


def test_search_without_trials_is_inconclusive(tmp_path):
    assert (
        rig.stress("line-tap", "mho", bench="reference", seconds=1e-9, out=tmp_path)["verdict"]
        == "inconclusive"
    )


def test_search_that_omits_a_kind_is_inconclusive(tmp_path):
    result = rig.stress("line-tap-full", "line-tap-full", out=tmp_path, **SEARCH_OPTIONS | {"shots": 3})
    assert result["verdict"] == "inconclusive"
    assert "No event was tested of: line_earth_fault" in result["families"]["protection"]["notes"][0]


def test_kind_that_gives_the_relay_no_signal_is_inconclusive(tmp_path):
    (tmp_path / "silent.toml").write_text("""
        format = 1
        conditions = ["healthy", "fault"]
        trip_conditions = ["fault"]
        signals.i = "wave(current_a)"
        kinds.load = { share = 1, condition = "healthy", parameters.current_a = { uniform = [1e-4, 2e-4] } }
        [kinds.fault]
        share = 1
        condition = "fault"
        states = [{ current_a = 100 }, { at_ms = "inception_ms", current_a = 9000 }]
    """)
    result = rig.stress(tmp_path / "silent.toml", "overcurrent", out=tmp_path / "cases", **SEARCH_OPTIONS)
    assert (result["verdict"], result["failures"]) == ("inconclusive", [])
    (note,) = result["families"]["protection"]["notes"]
    assert "The kind load is no valid test. The relay receives no signal" in note


@pytest.fixture(scope="module")
def two_group_table():
    """The shipped trees twice. The second group needs 150 votes in a row, so it trips too late."""
    table = rig.load_table("line-tap")
    card = {
        "study": "line-tap",
        "groups": {"fast": {"settings": {"line_fault_ohm": 1}}, "slow": {"settings": {"line_fault_ohm": 2}}},
    }
    description = table.description.model_copy(update={"groups": ("fast", "slow"), "card": card})
    return replace(
        table, description=description, groups=(table.groups[0], replace(table.groups[0], confirm=150))
    )


def test_every_setting_group_is_tested_with_its_own_settings(two_group_table, tmp_path):
    result = rig.stress("line-tap", two_group_table, out=tmp_path, **SEARCH_OPTIONS | {"shots": 8})
    fast, slow = result["groups"]
    assert (fast["settings"], slow["settings"]) == ({"line_fault_ohm": 1}, {"line_fault_ohm": 2})
    assert fast["shots"] > 0
    assert slow["failures"] > 0
    assert "group slow" in (tmp_path / "report.html").read_text()

    case_path = next(failure for failure in result["failures"] if failure["group"] == "slow")["files"][0]
    assert json.loads(Path(case_path).read_text())["values"]["fault_ohm"] == pytest.approx(1.002)
    for group, verdict in ((None, "fail"), ("fast", "pass")):
        replayed = rig.stress("line-tap", two_group_table, replay=case_path, group=group, **SEARCH_OPTIONS)
        assert replayed["verdict"] == verdict


def test_group_option_selects_one_group_and_set_takes_precedence(two_group_table, tmp_path):
    options = SEARCH_OPTIONS | {"shots": 8, "settings": {"line_fault_ohm": 0.5}}
    result = rig.stress("line-tap", two_group_table, group="fast", out=tmp_path, **options)
    assert (result["verdict"], result["groups_not_selected"]) == ("pass", ["slow"])
    assert [group["settings"] for group in result["groups"]] == [{"line_fault_ohm": 0.5}]


def test_trip_path_failure_is_a_rig_error(tmp_path, monkeypatch):
    def prove(bench):
        if hasattr(bench, "proved"):
            raise RigError("The trip wire is off.")
        bench.proved = True

    monkeypatch.setattr(ReferenceBench, "verify_trip_path", prove)
    result = rig.stress("line-tap", "mho", out=tmp_path, **SEARCH_OPTIONS)
    assert (result["verdict"], result["failures"]) == ("rig_error", [])


def test_shipped_firmware_violates_no_property(tmp_path):
    result = rig.stress(
        "line-tap", "mho", only=["equivalence", "robustness"], seconds=3600, shots=10, out=tmp_path
    )
    assert result["verdict"] == "pass"
    assert result["families"]["robustness"]["counts"] == {
        "conformance checks": 21,
        "scenarios": 14,
        "sessions": 10,
    }
    assert "core/device.c" in (tmp_path / "report.html").read_text()


def test_upload_with_lost_first_frame_does_not_resume_an_abandoned_upload():
    """The host must not take the abandoned upload's byte count for that of the new one."""
    old, new = (rig.load_table("overcurrent", {"pickup_a": pickup_a}) for pickup_a in (1000, 2000))
    with closing(FaultyConnection(load_bench("virtual-mcu").device)) as connection:
        connection.device.link.stream_content(Request.LOAD, old.image, window=1)
        connection.port.inject_faults([LinkFault(kind="flip", towards="device", at=3)])
        assert connection.device.load(new) == new.crc


@pytest.mark.parametrize(
    ("study", "table", "options", "message"),
    [
        ("line-tap", "mho", {"only": "speed"}, "no such family"),
        ("line-tap", "mho", {"only": "equivalence"}, "has no serial device"),
        ("line-tap", "mho", {"seconds": float("nan")}, "--seconds"),
        ("line-tap", "mho", {"beyond": 5}, "beyond"),
        ("line-tap", "mho", {"group": "winter"}, "--group winter"),
        ("line-tap", None, {}, "needs a table"),
        ("line-tap", None, {"bench": "virtual-mcu", "only": "conformance"}, "needs a table"),
        ("transformer", "mho", {}, "needs ia"),
        ("overcurrent-ramps", "overcurrent", {}, "no ranges to search"),
        ("plan.csv", "mho", {}, "needs a study"),
    ],
)
def test_invalid_input_is_rejected_without_creating_files(tmp_path, study, table, options, message):
    with pytest.raises(InputError, match=message):
        rig.stress(study, table, out=tmp_path / "out", **SEARCH_OPTIONS | options)
    assert not (tmp_path / "out").exists()


def test_directory_with_unrelated_files_is_not_modified(tmp_path):
    (tmp_path / "plan.csv").write_text("mine")
    with pytest.raises(InputError, match="holds other things"):
        rig.stress("line-tap", "mho", out=tmp_path, **SEARCH_OPTIONS)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "content",
    [
        "",
        "[" * 10_000,
        '{"version": 3, "family": "protection", "kind": "line_fault"}',
        '{"family": "protection", "kind": "arc"}',
        '{"family": "protection", "kind": "line_fault", "values": {"position": 7}}',
        '{"family": "robustness", "steps": [{"action": "upload", "table": "AAAA"}]}',
        '{"family": "robustness", "steps": [{"action": "send", "codes": [[1], [2, 3]]}]}',
        '{"family": "robustness", "steps": [{"action": "finish"}]}',
    ],
    ids=range(8),
)
def test_corrupt_case_is_rejected_with_its_file_name(tmp_path, content):
    (tmp_path / "mine.json").write_text(content)
    with pytest.raises(InputError, match=r"mine\.json"):
        rig.stress("line-tap", "mho", replay=tmp_path / "mine.json")


@pytest.mark.slow
def test_no_generated_shot_exceeds_a_generator_limit(tmp_path, monkeypatch):
    from rig.bench.analog.instruments import Instruments

    peaks_v, load = [], Instruments.load_burst

    def record_peaks(instruments, channels, burst):
        peaks_v.extend(wave.peak_v for wave in burst.waveforms.values())
        load(instruments, channels, burst)

    monkeypatch.setattr(Instruments, "load_burst", record_peaks)
    text = (SHIPPED_DIRECTORY / "virtual-black-box.toml").read_text()
    (tmp_path / "bench.toml").write_text(re.sub(r"limit_v = [\d.]+", "limit_v = 1", text))
    description = load_bench(tmp_path / "bench.toml")
    with description.open() as bench:
        executor = CaseExecutor(load_study("line-tap"), description, bench, BuiltInRelay())
        near, far = executor.compute_margins(
            [Case("line_fault", {"position": position, "phases": "ABC"}) for position in (0, 0.9)]
        )
    assert np.isnan(near)
    assert far > 0
    assert (executor.rejected_count, executor.played_count) == (1, 1)
    assert 0.2 < max(peaks_v) <= 1


@pytest.mark.slow
def test_a_device_with_its_own_algorithm_runs_and_is_stressed(need, tmp_path):
    need(module="ziglang")
    build_overcurrent_image(tmp_path)
    bench = tmp_path / "bench.toml"
    bench.write_text('[device]\nemulator = "unicorn"\nimage = "nucleo.bin"\n')
    run = rig.run("line-tap", bench=bench, shots=60, out=tmp_path / "run", report=False)
    assert run.summary["D"]["value"] == 1
    assert run.summary["F"]["value"] > 0.5

    result = rig.stress("line-tap", bench=bench, seconds=3600, shots=30, out=tmp_path / "cases")
    assert {failure["case"][0].split(",")[0] for failure in result["failures"]} == {"tap fault"}
    assert [family["counts"].get("sessions") for family in result["families"].values()] == [None, 30, 30]
