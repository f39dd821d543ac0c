"""Traces of stored shots, and their pages."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.bench.reference import ReferenceBench
from rig.campaign.log import open_log_writer
from rig.campaign.log_search import find_row
from rig.campaign.traces import ObservedEdges, build_trace
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.explanation import TableVotes
from rig.relay.planes import build_plane
from rig.relay.table import SettingGroup
from rig.reporting.shot_view import write_event_view

STORED_RUN = Path(__file__).parents[1] / "stored" / "version-1"
MARKUP = "<img src=x onerror=alert(1)></script>"
PYTHON_RELAY = f"""
from pathlib import Path

Path(__file__).with_suffix(".executed").touch()


def detect_fault(ia, *, pickup_a=900.0):
    return {{"trip": abs(ia) > pickup_a, {MARKUP!r}: 2 * ia}}
"""


def run_study(study, table, out, **options):
    return rig.run(study, table, bench="reference", out=out, **{"shots": 12, "report": False, **options})


@pytest.fixture(scope="module")
def table_run(tmp_path_factory):
    return run_study("line-tap", "line-tap", tmp_path_factory.mktemp("table"), baseline="quadrilateral")


@pytest.fixture(scope="module")
def relay_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "relay.py"
    path.write_text(PYTHON_RELAY)
    return path


@pytest.fixture(scope="module")
def code_run(tmp_path_factory, relay_path):
    out = tmp_path_factory.mktemp("code")
    return run_study("line-tap", None, out, relay=relay_path, settings={"pickup_a": 1500}, report=True)


def find_shot(run, outcome):
    return int(np.flatnonzero(run.columns("outcome")["outcome"] == outcome)[0])


@pytest.mark.parametrize("role", ["relay", "baseline"])
@pytest.mark.parametrize("is_version_1", [False, True])
def test_confirmation_count_reaches_its_threshold_at_the_logged_sample(table_run, role, is_version_1):
    run = rig.Run(STORED_RUN) if is_version_1 else table_run
    confirm, logged_samples = (
        run.read_table(role).groups[0].confirm,
        run.columns(role=role)["trip_sample"][:6],
    )
    assert np.isfinite(logged_samples).any()
    for shot_index, logged_sample in enumerate(logged_samples):
        trace = run.read_trace(shot_index, role=role)
        expected = [] if np.isnan(logged_sample) else [logged_sample]
        assert np.flatnonzero(trace.signals["confirmation_count"] >= confirm)[:1].tolist() == expected
        assert np.flatnonzero(trace.outputs["trip"])[:1].tolist() == expected
        assert not trace.notes
        arrays = (*trace.inputs.values(), *trace.signals.values(), *trace.outputs.values())
        assert {len(values) for values in arrays} == {len(trace.time_s)}


def test_code_is_executed_only_when_named_again(code_run, relay_path, tmp_path):
    marker_path = relay_path.with_suffix(".executed")
    marker_path.unlink()
    failure = code_run.read_trace(find_shot(code_run, "false_trip"))
    np.testing.assert_allclose(failure.signals[MARKUP], 2 * failure.inputs["ia"], rtol=1e-6)
    shot_index = find_shot(code_run, "tripped")
    trace = code_run.read_trace(shot_index)
    rig.inspect(code_run.directory, shot=shot_index, out=tmp_path / "shot.html")
    assert not trace.signals
    assert "--relay" in trace.notes[0]
    assert trace.outputs["trip"].argmax() == (abs(trace.inputs["ia"]) > 1500).argmax()
    assert not marker_path.exists()
    assert not list(code_run.directory.rglob("*.executed"))

    trace = code_run.read_trace(shot_index, relay=relay_path)
    assert np.array_equal(trace.outputs["trip"], abs(trace.inputs["ia"]) > 1500)
    assert list(trace.signals) == [MARKUP]
    (tmp_path / "relay.py").write_text(PYTHON_RELAY.replace("2 * ia", "3 * ia"))
    with pytest.raises(rig.InputError, match="not the relay that was tested"):
        code_run.read_trace(shot_index, relay=tmp_path / "relay.py")


def test_logged_edges_win_over_the_hosts_execution(table_run):
    shot_index, table = find_shot(table_run, "tripped"), table_run.read_table()
    event = next(table_run.load_source().batches([shot_index]))
    edges = ObservedEdges({"trip": [0.1502, 0.1702]})
    trace = build_trace(event, "table", table.acquisition, edges, table)
    assert np.flatnonzero(trace.outputs["trip"]).tolist() == list(range(150, 170))
    assert "switched at other samples" in trace.notes[0]
    black_box = build_trace(event, "device", None, edges)
    assert black_box.time_s[black_box.outputs["trip"]][0] == pytest.approx(0.1502, abs=1 / event.rate_hz)
    assert (tuple(black_box.inputs), black_box.signals) == (event.channels, {})


def test_plane_comes_from_the_relay_if_the_baseline_has_no_voltages(tmp_path):
    rig.inspect(STORED_RUN, shot=0, out=tmp_path / "shot.html")
    assert "Impedance plane" in (tmp_path / "shot.html").read_text()


def test_shot_of_a_plan(tmp_path):
    rig.simulate("line-tap", events=2, out=tmp_path / "events")
    run = rig.run(tmp_path / "events/plan.csv", "mho", bench="reference", out=tmp_path / "run", report=False)
    trace, row = run.read_trace(1), rig.inspect(run.directory, shot=1, out=tmp_path / "shot.html").metadata
    assert (trace.outputs["trip"].argmax(), trace.notes) == (int(row["trip_sample"]), ())
    assert f"Shot 1: {row['record']}" in (tmp_path / "shot.html").read_text()


def test_row_is_found_in_a_few_reads_and_checked(tmp_path, monkeypatch):
    path = tmp_path / "shots.csv"
    with open_log_writer(path, ["kind", "shot", "check"], 0) as writer:
        for shot_index in range(5000):
            writer.append_shot({"shot": str(shot_index), "kind": 'a,"b' * (shot_index % 7)})
    path.write_bytes(path.read_bytes() + b",5000,c12")
    readers, create_reader = [], csv.reader
    monkeypatch.setattr(csv, "reader", lambda lines: readers.append(create_reader(lines)) or readers[-1])
    assert find_row(path, 4999)["kind"] == 'a,"b'
    assert sum(reader.line_num for reader in readers) < 25
    assert [find_row(path, index)["shot"] for index in (0, 1, 2500)] == ["0", "1", "2500"]
    assert find_row(path, 5000) is None
    path.write_bytes(path.read_bytes().replace(b"\n,700,", b"\nx,700,"))
    with pytest.raises(rig.InputError, match="shot 700"):
        find_row(path, 700)


@pytest.mark.parametrize(
    ("shot_index", "message"), [(12, "no shot 12"), (-1, "no shot -1"), ("3", "integer")]
)
def test_invalid_shot_index_is_rejected(table_run, shot_index, message):
    with pytest.raises(rig.InputError, match=message):
        table_run.read_trace(shot_index)


def test_replaced_table_is_rejected(table_run, tmp_path):
    directory = shutil.copytree(table_run.directory, tmp_path / "run")
    shutil.copy(directory / "inputs/baseline.table", directory / "inputs/relay.table")
    with pytest.raises(rig.InputError, match="was modified"):
        rig.inspect(directory, shot=0, out=tmp_path / "shot.html")


def test_contributions_are_the_shapley_values_of_planted_trees(table_run):
    both = Split(1, 0, Leaf({}), Split(2, 0, Leaf({}), Leaf({1: 60})))
    ensemble = Ensemble.from_nodes([Split(0, 0, Leaf({}), Leaf({1: 100})), both], (0, 0))
    table = replace(table_run.read_table(), groups=(SettingGroup(ensemble),))
    votes = TableVotes(table, 0, np.zeros((2, 6), np.int16))
    vars(votes)["features"] = np.repeat(np.int16([[0], [5]]), table.program.feature_count, axis=1)
    contributions = votes.compute_contributions(0, 1)
    assert contributions[:3].tolist() == [100, 30, 30]
    assert not contributions[3:].any()


def test_impedance_plane_agrees_with_the_relays_own_margins(table_run):
    from matplotlib.path import Path as Polygon

    settings, inside_count = table_run.read_table("baseline").settings, 0
    for shot_index in range(6):
        trace = table_run.read_trace(shot_index, role="baseline")
        plane = build_plane(trace.inputs, 20, settings)
        outline, points, margins = (
            plane.outlines["zone 1, phase"],
            plane.trajectories["BC"][30:],
            trace.signals["bc_inside"][30:],
        )
        is_inside = Polygon(np.c_[outline.real, outline.imag]).contains_points(
            np.c_[points.real, points.imag]
        )
        is_clear = abs(margins) > 0.3
        assert np.array_equal(is_inside[is_clear], margins[is_clear] > 0)
        inside_count += is_inside[is_clear].sum()
    assert inside_count > 50


@pytest.mark.parametrize(("vector_group", "lv_lead_deg"), [("YNd11", 30), ("Dyn1", -30), ("Yy0", 0)])
def test_differential_plane_of_a_through_current(vector_group, lv_lead_deg):
    angles = 2 * np.pi * (np.arange(64) / 16 - np.arange(3)[:, None] / 3)
    inputs = {}
    for side, kv, lead_deg in (("hv", 110, 0), ("lv", 11, 180 + lv_lead_deg)):
        currents = 2 * np.sqrt(2 / 3) * 40_000 / kv * np.cos(angles + np.radians(lead_deg))
        inputs |= {f"{side}_i{phase}": current for phase, current in zip("abc", currents, strict=True)}
    plane = build_plane(inputs, 16, {"mva": 40, "hv_kv": 110, "lv_kv": 11, "vector_group": vector_group})
    np.testing.assert_allclose([points[-1] for points in plane.trajectories.values()], 2, atol=1e-9)


def test_report_links_each_listed_failure_to_its_view(code_run):
    report, views = (
        (code_run.directory / name).read_text() for name in ("report.html", "misoperations.html")
    )
    outcomes = code_run.columns("outcome")["outcome"]
    failures = np.flatnonzero(~np.isin(outcomes, ["tripped", "restrained"]))
    assert len(failures)
    for shot_index in failures:
        assert f'href="misoperations.html#shot-{shot_index}"' in report
        assert f'data-anchor="shot-{shot_index}"' in views
    assert MARKUP not in views
    (code_run.directory / "misoperations.html").unlink()
    rig.report(code_run)
    assert (code_run.directory / "misoperations.html").read_text() == views
    assert rig.verify(code_run.directory)["intact"]


def test_view_of_an_event_outside_a_run(table_run, tmp_path):
    bench, table = ReferenceBench(), table_run.read_table()
    event = next(table_run.load_source().batches([find_shot(table_run, "tripped")]))
    bench.load(table)
    (response,) = bench.play(event)
    write_event_view(tmp_path / "event.html", event, table, response.edges)
    assert f"At sample {response.trip.sample} " in (tmp_path / "event.html").read_text()
    with pytest.raises(rig.InputError, match="exists already"):
        write_event_view(tmp_path / "event.html", event, table, response.edges)


@pytest.fixture
def page(need):
    """A page in Chromium. The test fails on a script error, a dialog or a network request."""
    need(program="chromium")
    need(module="playwright")
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 1000}, offline=True)
        page.set_default_timeout(120_000)
        page.on("pageerror", problems.append)
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
        yield page
    assert not problems


@pytest.mark.slow
def test_plots_are_drawn_linked_and_zoomable_in_a_browser(page, table_run, tmp_path):
    shot_index = find_shot(table_run, "tripped")
    row = rig.inspect(table_run.directory, shot=shot_index, out=tmp_path / "shot.html").metadata
    page.goto((tmp_path / "shot.html").as_uri())
    page.wait_for_selector("[data-state=drawn]")
    timeline, plane = page.locator(".timeline"), page.locator(".plane")
    plotted_trip_ms = timeline.evaluate(
        """plot => {
            const trace = plot.data.find(trace => trace.name === "trip");
            return trace.x0 + trace.dx * trace.text.indexOf("closed");
        }"""
    )
    assert plotted_trip_ms == pytest.approx(float(row["trip_at_ms"]))

    count_points = "plot => plot.data.find(trace => trace.name === 'AB').x.length"
    point_count, box = plane.evaluate(count_points), timeline.bounding_box()
    page.mouse.move(box["x"] + 250, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 100, steps=4)
    page.mouse.up()
    page.wait_for_function(f"() => ({count_points})(document.querySelector('.plane')) < {point_count / 3}")
    zoomed_range = timeline.evaluate("plot => plot.layout.xaxis.range")

    trace_count = timeline.evaluate("plot => plot.data.length")
    page.get_by_text("signals to plot").first.click()
    page.locator("input:not(:checked)").first.click()
    assert timeline.evaluate("plot => plot.data.length") == trace_count + 1
    assert timeline.evaluate("plot => plot.layout.xaxis.range") == zoomed_range


@pytest.mark.slow
def test_report_link_opens_the_view_with_users_text_as_text(page, code_run):
    page.goto((code_run.directory / "report.html").as_uri())
    link = page.locator("a[href^='misoperations.html']").last
    shot_index = link.inner_text()
    link.click()
    section = page.locator("section[data-state=drawn]")
    assert section.locator("h1").inner_text().startswith(f"Shot {shot_index}:")
    assert f"Relay: {MARKUP}" in section.locator(".annotation-text").all_text_contents()
    assert page.locator("img").count() == 0
