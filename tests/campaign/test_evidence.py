"""A run passes only if its events test the relay. Each record is a closed-form waveform."""

import csv

import numpy as np
import pytest

import rig
from rig.campaign.evidence import RelayInputs, find_defects
from rig.campaign.run_directory import Run
from rig.simulation.study import load_study

TIME_MS = np.arange(400)
INJECTION_STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
limit_ms = 60
signals.i = "wave(current_a)"

[kinds.fault]
condition = "fault"
repeats = 2
states = [{ current_a = 200 }, { at_ms = "inception_ms", current_a = 4000 }]

[kinds."-5 % load"]
condition = "healthy"
repeats = 2
states = [{ current_a = LOAD_A }]
"""


def create_phases(rms):
    angle = 2 * np.pi * (0.05 * TIME_MS - np.arange(3)[:, None] / 3) + 0.4
    return np.sqrt(2) * rms * np.sin(angle)


def create_currents(start_ms=np.inf, stop_ms=np.inf, fault_a=4000, load_a=150):
    return create_phases(np.where((start_ms <= TIME_MS) & (stop_ms > TIME_MS), fault_a, load_a))


def remove_samples(currents, start_ms, stop_ms):
    currents[1, start_ms:stop_ms] = np.nan
    return currents


@pytest.fixture
def run_plan(tmp_path):
    """Run rows of (expect, inception_ms, values). Six channels go to `mho`, and three to `overcurrent`."""

    def execute_run(*rows, **settings):
        channels = ["ia", "ib", "ic", "va", "vb", "vc"][: len(rows[0][2])]
        header = ",".join(["Time (ms)", *(f"{name} ({'A' if 'i' in name else 'V'})" for name in channels)])
        lines = [f"record,expect,inception_ms,{','.join(channels)}"]
        for index, (expect, inception_ms, values) in enumerate(rows):
            samples = np.vstack([TIME_MS, values]).T
            np.savetxt(tmp_path / f"r{index}.csv", samples, "%.3f", ",", header=header, comments="")
            lines.append(f"r{index}.csv,{expect},{inception_ms},{','.join(channels)}")
        (tmp_path / "plan.csv").write_text("\n".join(lines))
        table = "mho" if len(channels) == 6 else "overcurrent"
        options = {"bench": "reference", "out": tmp_path / "run", "report": False, "settings": settings}
        return rig.run(tmp_path / "plan.csv", table, **options)

    return execute_run


@pytest.fixture
def run_study(tmp_path):
    def execute_run(load_a=190, extra_text=""):
        path = tmp_path / "study.toml"
        path.write_text(INJECTION_STUDY.replace("LOAD_A", str(load_a)) + extra_text)
        return rig.run(path, "overcurrent", bench="reference", out=tmp_path / "run", report=False)

    return execute_run


def add_voltages(voltages):
    return np.vstack([create_currents(), voltages])


INVALID_ROWS = {
    "fault after a gap": ("restrain", "", remove_samples(create_currents(330), 300, 301), "incomplete_event"),
    "long gap": ("restrain", "", remove_samples(create_currents(), 250, 320), "incomplete_event"),
    "fault before a gap": (
        "trip",
        200,
        remove_samples(create_currents(200) + create_currents(0, 30, load_a=0), 50, 51),
        "incomplete_event",
    ),
    "zeros": ("restrain", "", create_phases(0), "no_signal"),
    "zeros that must trip": ("trip", 100, create_phases(0), "no_signal"),
    "ends at inception": ("restrain", 398, create_currents(398), "short_observation"),
    "ends at an unstated inception": ("restrain", "", create_currents(398), "disturbance_at_end"),
    "inception too early": ("trip", 60, create_currents(120), "inception_mismatch"),
    "rotation": ("restrain", "", add_voltages(create_phases(63e3)[[0, 2, 1]]), "reversed_rotation"),
    "volts as kilovolts": ("restrain", "", add_voltages(create_phases(63e6)), "prefault_over_range"),
}


@pytest.mark.parametrize("name", INVALID_ROWS)
def test_record_with_a_defect_is_inconclusive(run_plan, name):
    *row, code = INVALID_ROWS[name]
    run = run_plan(row)
    assert run.exit_status == 3
    assert code in run.columns("defects")["defects"][0]
    assert "r0.csv" in run.summary["reason"]
    assert {result["verdict"] for result in run.summary["criteria"]} == {"inconclusive"}
    assert rig.verify(run)["problems"] == []


def test_valid_records_pass(run_plan):
    run = run_plan(
        ("trip", 100, create_currents(100, load_a=0)),
        ("trip", 100, create_currents(100, fault_a=90_000)),
        ("trip", 100, remove_samples(create_currents(100), 40, 42)),
        ("trip", 100, remove_samples(create_currents(100), 200, 400)),
        ("trip", 200, create_currents(200) + create_currents(100, fault_a=300, load_a=0)),
        ("restrain", "", create_currents() * [[1], [0], [1]]),
        ("restrain", "", remove_samples(create_currents(), 250, 251)),
        ("restrain", "", create_currents(395, fault_a=0)),
    )
    assert (run.verdict, run.summary["clipped"]) == ("pass", 1)


@pytest.mark.parametrize(
    ("inception_ms", "verdict"), [(102, "pass"), (107, "inconclusive"), (140, "inconclusive")]
)
def test_late_inception_cannot_shorten_the_operate_time(run_plan, inception_ms, verdict):
    run = run_plan(("trip", inception_ms, create_currents(100)), confirm=50)
    assert run.verdict == verdict
    assert (f"about 100 ms, but inception_ms is {inception_ms}" in run.summary["reason"]) == (
        verdict != "pass"
    )


def test_late_inception_of_an_exported_event_is_a_defect(tmp_path):
    (tmp_path / "study.toml").write_text(INJECTION_STUDY.replace("LOAD_A", "190"))
    with rig.simulate(tmp_path / "study.toml", out=tmp_path / "events").plan.open(
        encoding="utf-8-sig"
    ) as file:
        row = next(csv.DictReader(file))
    lines = [f"{row['record']},trip,{float(row['inception_ms']) + delay_ms},1,2,3" for delay_ms in (0, 10)]
    plan_path = tmp_path / "events/edited.csv"
    plan_path.write_text("\n".join(["record,expect,inception_ms,ia,ib,ic", *lines]))
    options = {"bench": "reference", "out": tmp_path / "run", "report": False}
    run = rig.run(plan_path, "overcurrent", settings={"confirm": 30}, **options)
    assert run.columns("defects")["defects"].tolist() == ["", "inception_mismatch"]


def test_observation_time_includes_the_confirmation_delay(run_plan):
    run = run_plan(("restrain", 340, create_currents(340)), confirm=81)
    assert run.exit_status == 3
    assert "needs 100.0 ms" in run.summary["reason"]


def test_run_whose_trips_all_clip_is_inconclusive(run_plan):
    run = run_plan(("trip", 100, create_currents(100, fault_a=4e5)), ("restrain", "", create_currents()))
    assert run.exit_status == 3
    assert "Every must-trip shot exceeds" in run.summary["reason"]


def test_misoperation_on_a_valid_record_fails_despite_another_records_defect(run_plan):
    run = run_plan(("restrain", "", create_phases(0)), ("restrain", 100, create_currents(100)))
    assert run.verdict == "fail"
    assert "no signal" in run.summary["reason"]


def test_study_kind_without_signal_is_inconclusive(run_study):
    run = run_study(load_a=0)
    assert run.exit_status == 3
    assert "kind -5 % load" in run.summary["reason"]


def test_spreadsheet_escape_is_only_in_the_csv_file(run_study):
    run = run_study(extra_text='[criteria.kind."-5 % load"]\nf_max = 0')
    assert run.verdict == "pass"
    assert list(run.summary["kinds"]) == ["-5 % load", "fault"]
    assert ",'-5 % load," in (run.directory / "shots.csv").read_text()


@pytest.mark.parametrize("section", ["criteria", "criteria.kind.fault"])
@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("f_max = 1", r"cannot fail.*0\.01"),
        ("d_min = 0", "cannot fail"),
        ("operate = [{ percentile = 0.99, max_ms = 20 }]", r"write 99\."),
    ],
)
def test_criterion_that_cannot_fail_is_rejected(run_study, section, limit, message):
    with pytest.raises(rig.InputError, match=rf"\[{section}\].*{message}"):
        run_study(extra_text=f"[{section}]\n{limit}")


def test_without_a_chain_a_stated_resolution_applies_to_a_shipped_table_and_rejects_any_other(tmp_path):
    text = load_study("line-tap").text.replace("[acquisition]", "[acquisition]\nbits = 10")
    text = text.replace("[criteria]", "[measuring_chain]\nenabled = false\n[criteria]")
    (tmp_path / "study.toml").write_text(text, "utf-8")
    with pytest.raises(rig.InputError, match=r"bits = 10.*built for 1\d bits"):
        rig.run(tmp_path / "study.toml", rig.load_table("line-tap"), bench="reference", dry_run=True)
    run = rig.run(
        tmp_path / "study.toml", "mho", bench="reference", shots=2, out=tmp_path / "run", report=False
    )
    assert run.read_table().acquisition.bits == 10


@pytest.mark.parametrize("name", ["line-tap", "transformer"])
def test_shipped_study_has_no_defects(name):
    relay_inputs = RelayInputs.from_relay(rig.load_table(name), 0, ())
    (events,) = load_study(name).events("test", 5, 200).batches(range(200))
    assert not any(find_defects(events, relay_inputs))


def test_shot_log_is_read_by_its_header(copied_run_directory):
    expected = Run(copied_run_directory).columns()
    path = copied_run_directory / "shots.csv"
    rows = [line.split(",")[::-1] for line in path.read_text().splitlines()]
    path.write_text("".join(f"{'x' if i else 'zone1'},{','.join(row)}\n" for i, row in enumerate(rows)))
    actual = Run(copied_run_directory).columns()
    assert set(actual.pop("zone1")) == {"x"}
    np.testing.assert_equal(actual, expected)
