"""What a report's recipient needs: who it is for, what was tested, and text in any script."""

import re
import subprocess

import numpy as np
import pytest

import rig
from rig.reporting import fonts
from rig.reporting.document import Contents, Document, Section, Text, Tiles
from rig.reporting.labels import format_label
from rig.reporting.pdf import render_pdf
from rig.reporting.plots import create_figure, render_plot
from rig.reporting.stress_report import FailureSignals, render_stress_report
from rig.reporting.waveform_section import compute_zoom_window_ms
from rig.shipped import MODELS

STUDY_TEXT = (MODELS / "line-tap.toml").read_text()
DETAILS = '[report]\ncustomer = "<b>Nord & Süd</b>"\nproject = "Bay 4"\nreport_number = 17\n'


@pytest.fixture
def read_pdf_pages(need):
    need(program="pdftotext")

    def read_pages(content):
        command = ["pdftotext", "-layout", "-enc", "UTF-8", "-", "-"]
        text = subprocess.run(command, input=content, capture_output=True, check=True).stdout.decode()
        return [" ".join(page.split()) for page in text.split("\f")[:-1]]

    return read_pages


@pytest.fixture
def require_cjk_font(need):
    if not fonts.find_fallback_fonts("線"):
        need(program="a font with CJK glyphs")


def test_report_states_customer_settings_chain_and_network(tmp_path, read_pdf_pages):
    (tmp_path / "study.toml").write_text(STUDY_TEXT + DETAILS, encoding="utf-8")
    details = {"project": "Bay 5", "device_serial": "SN-9", "remarks": "First line\nSecond line"}
    options = {"bench": "reference", "shots": 4, "out": tmp_path / "run", "report": details}
    run = rig.run(tmp_path / "study.toml", "mho", settings={"reach_ohm": 21.5}, **options)
    (tmp_path / "details.toml").write_text('[report]\ndevice_serial = "SN-10"\n')
    rig.report(run, report=tmp_path / "details.toml")
    assert rig.verify(run)["intact"]
    pages = read_pdf_pages((run.directory / "report.pdf").read_bytes())
    assert "<b>Nord & Süd</b> Project Bay 5 Report number 17 Device serial number SN-10" in pages[0]
    assert all("Report 17" in page for page in pages)
    html = (run.directory / "report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;Nord &amp; Süd&lt;/b&gt;" in html
    for text in (" ".join(pages), " ".join(re.sub(r"<[^>]*>", " ", html).split())):
        for expected in ("Second line", "Reach (Ω) 21.5", "1000 Hz 12 bits", "length 76 km", "2000 to 5000"):
            assert expected in text


def test_report_section_changes_no_event(tmp_path):
    (tmp_path / "line-tap.toml").write_text(STUDY_TEXT + DETAILS, encoding="utf-8")
    sources = ("line-tap", tmp_path / "line-tap.toml")
    assert len({rig.load_study(source).digest for source in sources}) == 1
    assert np.array_equal(*(rig.simulate(source, events=2).waveforms for source in sources))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[report]\nclient = "A"', "client: there is no such key"),
        ("[report]\nreport_number = 2027.10", "report_number: Input should be a valid string"),
        ('customer = "A"\n[report]\nproject = "B"', r"customer is outside \[report\]"),
    ],
)
def test_invalid_details_are_rejected_before_any_shot(tmp_path, text, message):
    (tmp_path / "details.toml").write_text(text)
    with pytest.raises(rig.InputError, match=message):
        rig.run("line-tap", "mho", out=tmp_path / "run", report=tmp_path / "details.toml")
    assert not (tmp_path / "run").exists()


def test_contents_give_the_page_of_each_section(read_pdf_pages):
    sections = [Section("", [Contents()]), Section("Alpha", [Text("a")] * 100), Section("Beta", [Text("b")])]
    pages = read_pdf_pages(render_pdf(Document("Title", "Subtitle", sections)))
    assert len(pages) == 3
    assert "Contents 1 Alpha 1 2 Beta 3" in pages[0]
    assert "2 Beta b" in pages[2]


@pytest.mark.slow
@pytest.mark.usefixtures("require_cjk_font")
def test_pdf_and_plots_have_cjk_glyphs(read_pdf_pages, caplog):
    with create_figure() as figure:
        figure.subplots().bar(["線路", "한국"], [1, 2])
        blocks = [render_plot(figure), Tiles([("변전소", "1", "")]), Text("保護リレー مرحبا")]
    (page,) = read_pdf_pages(render_pdf(Document("国网", "Subtitle", [Section("", blocks)])))
    for expected in ("国网", "변전소", "保護リレー", "Page 1 of 1"):
        assert expected in page
    assert "U+" not in page
    assert "No installed font" not in caplog.text


def test_character_without_a_font_is_shown_and_reported(read_pdf_pages, caplog, monkeypatch):
    monkeypatch.setattr(fonts, "_list_font_paths", list)
    assert "[U+7DDA]" in read_pdf_pages(render_pdf(Document("線", "Subtitle", [])))[0]
    assert "No installed font has the characters 線" in caplog.text


def test_labels_have_names_and_units():
    keys = ("fault_ohm", "grid_emf_pu", "ct_gain_a", "inception_deg", "x_ohm_per_km", "pickup_a", "my_key")
    assert list(map(format_label, keys)) == [
        "Fault resistance (Ω)",
        "Grid EMF (pu)",
        "CT gain, phase A",
        "Inception angle (°)",
        "Reactance (Ω/km)",
        "Pickup current (A)",
        "My key",
    ]


def test_zoom_window_includes_inception_and_an_early_trip():
    assert compute_zoom_window_ms(500, 508, 50) == (480, 548)
    assert compute_zoom_window_ms(500, 100, 50) == (80, 540)


def test_stress_heading_states_the_failure():
    failure = {"family": "protection", "property": "It never trips", "finding": "the relay tripped. Twice."}
    summary = dict.fromkeys(("groups", "groups_not_selected", "not_run"), ()) | {
        "families": {},
        "coverage": None,
    }
    summary |= {"verdict": "fail", "simulated": True, "relay": "r", "bench": "b", "seed": 1, "study": "s"}
    summary |= {
        "failures": [
            failure | {"case": [], "files": [], "replay": "", "pytest": None, "difference": None, "new": True}
        ]
    }
    page = render_stress_report(summary, [FailureSignals()]).decode()
    assert re.findall(r"</span>(.*)</h2>", page) == ["Protection failure: the relay tripped"]
