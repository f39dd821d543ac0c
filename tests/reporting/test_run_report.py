import csv
import io
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

import rig
from rig.bench.interface import Response
from rig.bench.reference import ReferenceBench
from rig.campaign.excerpts import read_excerpts
from rig.records import write_events
from rig.relay.condition import select_reported_condition
from rig.relay.ensemble import Ensemble
from rig.relay.table import SettingGroup, Table
from rig.reporting import formatting
from rig.reporting.document import Banner, DataTable, Document, KeyValueTable, Section
from rig.reporting.influence import select_influential_parameters
from rig.reporting.pdf import render_pdf
from rig.reporting.plots import create_figure, render_plot
from rig.shipped import MODELS
from rig.simulation.study import load_study

SPECIAL_CHARACTER_NAME = "=<script>Ω&Ж$^${nb}{{1}}"


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = "|".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts += [data.strip()] if data.strip() else []


@pytest.fixture
def extract_pdf_pages(need):
    need(program="pdftotext")

    def extract_pages(content):
        command = ["pdftotext", "-layout", "-enc", "UTF-8", "-", "-"]
        text = subprocess.run(command, input=content, capture_output=True, check=True).stdout.decode()
        return [" ".join(page.split()) for page in text.split("\f")[:-1]]

    return extract_pages


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("report")
    text = (
        (MODELS / "line-tap.toml").read_text().replace("kinds.tap_fault", f'kinds."{SPECIAL_CHARACTER_NAME}"')
    )
    (directory / "mine.toml").write_text(
        text + f'[criteria.kind."{SPECIAL_CHARACTER_NAME}"]\nf_max = 0.01\n', encoding="utf-8"
    )
    options = {"baseline": "overcurrent", "bench": "reference", "shots": 120, "out": directory / "run"}
    return rig.run(directory / "mine.toml", "mho", **options)


def test_html_is_self_contained_and_matches_log_counts(run):
    page, outcomes = ParsedPage(run.directory / "report.html"), run.columns("outcome")["outcome"].tolist()
    assert page.links
    assert all(link.startswith(("data:image/png", "#section-", "misoperations.html#")) for link in page.links)
    false_trips, restrained = outcomes.count("false_trip"), outcomes.count("restrained")
    assert f"Must restrain|{false_trips}|-|-|{restrained}|0" in page.text
    assert f"mho|{false_trips} of {false_trips + restrained}|" in page.text
    for expected_text in ("SIR", "Uncertainty budget", "Not tested", "Approved by", run.read_table().sha256):
        assert expected_text in page.text


def test_baseline_in_model_card_is_not_reported_as_tested(tmp_path):
    run = rig.run("line-tap", "line-tap", bench="reference", shots=2, out=tmp_path / "run")
    text = ParsedPage(run.directory / "report.html").text
    assert "Tuned in training|mho" in text
    assert "Conventional relay" not in text


def test_first_pdf_page_has_verdict_criteria_and_equipment(run, extract_pdf_pages):
    pages = extract_pdf_pages((run.directory / "report.pdf").read_bytes())
    for expected_text in (
        "FAIL",
        "SIMULATED",
        "D ≥ 98 %",
        "Decision rule",
        "stepped",
        f"{run.read_table().crc:08x}",
    ):
        assert expected_text in pages[0]
    assert all(f"Page {number} of {len(pages)}" in page for number, page in enumerate(pages, 1))
    assert "Signature" in pages[-1]


def test_special_characters_in_kind_name_are_escaped_in_every_format(run, extract_pdf_pages):
    page = ParsedPage(run.directory / "report.html")
    assert "script" not in page.tags
    assert f"{SPECIAL_CHARACTER_NAME}: F ≤ 1 %" in page.text
    assert SPECIAL_CHARACTER_NAME in extract_pdf_pages((run.directory / "report.pdf").read_bytes())[0]
    names = [case.get("name") for case in ElementTree.parse(run.directory / "junit.xml").iter("testcase")]
    assert f"{SPECIAL_CHARACTER_NAME}: F <= 1 %" in names
    rows = csv.DictReader(io.StringIO((run.directory / "shots.csv").read_text(encoding="utf-8")))
    assert {row["kind"] for row in rows} == {"line_fault", "'" + SPECIAL_CHARACTER_NAME}
    assert run.summary["criteria"][-1]["n"] == run.summary["F"]["n"] > 0


def test_junit_reports_failed_and_inconclusive_criteria_as_failures(run):
    suite = ElementTree.parse(run.directory / "junit.xml").find("testsuite")
    failures = {case.get("name"): case[0].get("type") for case in suite.iter("testcase") if len(case)}
    assert (failures["verdict"], failures["D >= 98 %"], failures["F <= 2 %"]) == (
        "fail",
        "inconclusive",
        "fail",
    )
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("4", "4", "0")


def test_stored_waveforms_belong_to_misoperations(run):
    excerpts, outcomes = read_excerpts(run), run.columns("outcome")["outcome"]
    assert [excerpt.shot for excerpt in excerpts] == np.flatnonzero(outcomes == "false_trip")[:8].tolist()
    assert np.array_equal(
        excerpts[-1].values, next(run.load_source().batches([excerpts[-1].shot])).waveforms[0]
    )


def test_regenerated_report_is_identical_and_run_verifies(run):
    page = run.directory / "report.html"
    original_content = page.read_bytes()
    page.unlink()
    assert rig.verify(run)["problems"][0].startswith("report.html: is missing")
    rig.report(run)
    assert page.read_bytes() == original_content
    assert rig.verify(run)["intact"]


def test_plan_report_lists_measured_and_recorded_operate_times(tmp_path):
    events = load_study("line-tap").realise("line_fault", {"position": 0.1, "inception_ms": 50})
    events.waveforms[:, :3, 1500:] *= 100  # Beyond any full scale, well after the trip.
    plan = write_events(tmp_path / "records", [events], ["near"])
    plan.write_text("record,expect,inception_ms,recorded_trip_ms,ia,ib,ic\nnear.cfg,trip,50,81.5,1,2,3\n")
    settings = {"pickup_a": 1500}
    run = rig.run(plan, "overcurrent", bench="reference", settings=settings, out=tmp_path / "run")
    page = ParsedPage(run.directory / "report.html")
    assert f"near.cfg|trip|tripped|{run.summary['operate_ms']['max']:.2f} ms|31.50 ms|" in page.text
    assert "lead-in added; CLIPPED" in page.text
    assert "0: near.cfg" in (run.directory / "junit.xml").read_text()


def test_rig_error_before_first_shot_is_reported(tmp_path, monkeypatch):
    def fail_trip_path_check(bench):
        raise rig.RigError("counter <1>: saw no trip.\x07")

    monkeypatch.setattr(ReferenceBench, "verify_trip_path", fail_trip_path_check)
    run = rig.run("line-tap", "mho", baseline="overcurrent", bench="reference", out=tmp_path)
    page = ParsedPage(run.directory / "report.html")
    assert "RIG ERROR|The run stopped after 0 of 2,000 shots. counter <1>: saw no trip." in page.text
    assert "Failed attempts" in page.text
    assert ElementTree.parse(run.directory / "junit.xml").getroot().get("errors") == "3"


def build_five_class_table():

    study, base = load_study("transformer"), rig.load_table("differential")
    mask = 1 << study.conditions.index(study.trip_conditions[0])
    description = base.description.model_copy(update={"classes": study.conditions, "recipe": None})
    return Table(
        base.program, (SettingGroup(Ensemble((), (0,) * 5), mask),), base.settling_samples, description
    )


def test_reported_condition_is_most_frequent_disturbance_unless_tripped():
    table = build_five_class_table()
    normal, first, second, _, internal = table.description.classes
    cycle = round(table.acquisition.rate_hz / table.description.frequency_hz)
    assert select_reported_condition(table, (500, cycle // 2 - 1, 0, 0, 1), False) == normal
    assert select_reported_condition(table, (500, cycle // 2, 0, 0, 1), False) == first
    assert select_reported_condition(table, (500, 30, 40, 0, 90), False) == second
    assert select_reported_condition(table, (500, 30, 40, 0, 2), True) == internal


@pytest.mark.slow
def test_confusion_matrix_counts_true_against_reported_conditions(tmp_path, monkeypatch):
    def report_second_class(bench, events, **_):
        return [Response({"trip": ()}, events.duration_s, class_counts=(50, 100, 0, 0, 0))] * len(events)

    monkeypatch.setattr(ReferenceBench, "play", report_second_class)
    run = rig.run("transformer", build_five_class_table(), bench="reference", shots=30, out=tmp_path)
    true_conditions = np.concatenate(
        [events.condition for events in run.load_source().batches(range(30))]
    ).tolist()
    confusion = run.summary["confusion"]
    assert confusion["counts"] == [
        [0, true_conditions.count(label), 0, 0, 0] for label in confusion["labels"]
    ]
    assert confusion["accuracy"]["k"] == true_conditions.count(confusion["labels"][1])
    assert "Condition reported by the device" in ParsedPage(run.directory / "report.html").text


def test_parameter_selection_skips_irrelevant_and_duplicate_parameters():
    rng = np.random.default_rng(0)
    columns = {name: rng.random(3000) for name in ("irrelevant", "ohm", "also irrelevant", "position")}
    columns |= {
        "km": 80 * columns["position"],
        "phases": rng.choice(["AB", "ABC"], 3000),
        "fixed": np.ones(3000),
    }
    is_misoperation = (columns["position"] > 0.8) & (columns["ohm"] > 0.5) & (columns["phases"] == "AB")
    kinds = rng.choice(["plain", "always fails"], 3000, p=[0.8, 0.2])
    columns["kind indicator"] = rng.random(3000) + (kinds == "always fails")
    first, *others = select_influential_parameters(
        columns, (is_misoperation | (kinds == "always fails")).astype(float), kinds, 3
    )
    assert first in ("position", "km")
    assert set(others) == {"ohm", "phases"}


def test_logarithmic_axis_has_plain_labels():
    with create_figure() as figure:
        figure.subplots().semilogx([0.01, 10], [0, 1])
        render_plot(figure)
    assert {"0.01", "0.1", "1", "10"} <= {label.get_text() for label in figure.axes[0].get_xticklabels()}


def test_percentage_resolves_one_failure_in_a_million():
    assert formatting.format_percent(999_999 / 10**6, 10**6) == "99.99990 %"
    assert formatting.format_percent(1 / 9999, 9999) == "0.01 %"
    assert formatting.format_interval({"n": 100, "low": 0.96379, "high": 0.99991}) == "96.37 to 100.00 %"


def test_pdf_renders_long_text_and_missing_glyphs(extract_pdf_pages, monkeypatch):
    monkeypatch.setattr("rig.reporting.fonts._list_font_paths", list)
    long_text = "W" * 2000
    blocks = [
        Banner("FAIL", "fail", long_text),
        KeyValueTable([(long_text, "線" * 500)]),
        DataTable([long_text] * 9, [["線" * 100] * 9] * 2),
    ]
    assert "[U+7DDA]" in "".join(
        extract_pdf_pages(render_pdf(Document("線", long_text, [Section(long_text, blocks)])))
    )
