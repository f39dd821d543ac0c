"""Rows, columns and factors of plans."""

import numpy as np
import pytest

from rig.errors import InputError
from rig.records import load_plan

INPUTS = ("ia", "ib", "ic")
HEADER = "record,expect,inception_ms,ia,ib,ic"
ROW = "r.cfg,trip,100,1,2,3"
TIME_S = np.arange(400) / 2000


@pytest.fixture
def load_lines(write_cfg, make_currents, tmp_path):
    for name in ("r", "#7"):
        write_cfg(make_currents(TIME_S, 0.1), TIME_S, name)

    def load_text(*lines):
        (tmp_path / "plan.csv").write_text("\n".join(lines), encoding="utf-8")
        return load_plan(tmp_path / "plan.csv", INPUTS, 50)

    return load_text


@pytest.mark.parametrize(
    "heading",
    ["Max trip time", "limit (s)", "lmit_ms", "TimeLimit", "t_max [ms]", "deadline", "trip within ms"],
)
def test_misnamed_limit_column_is_rejected_unless_limit_ms_is_set(load_lines, heading):
    with pytest.raises(InputError, match="reads as a time limit"):
        load_lines(f"{HEADER},{heading},limit_ms", f"{ROW},40,")
    assert load_lines(f"{HEADER},{heading},limit_ms", f"{ROW},40,30").rows[0].limit_ms == 30


@pytest.mark.parametrize(
    "heading", ["operator", "breaker time (ms)", "max current (kA)", "max_ia", "line", "time_ms", "Limit (A)"]
)
def test_user_defined_column_is_accepted(load_lines, heading):
    assert len(load_lines(f"{HEADER},{heading}", f"{ROW},40")) == 1


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Title", ROW, HEADER, ROW], "line 2 is a data row above the header"),
        (["r.cfg,tirp,100,1,2,3", HEADER, ROW], "line 1 is a data row above the header"),
        ([f"{HEADER},notes", ROW, f'{ROW},"open', ROW], "line 3 opens a quote"),
        ([f"{HEADER},notes", f'{ROW},"open', f'{ROW},"open too'], "line 2 opens a quote"),
        ([f"{HEADER},notes", f'{ROW},"open', f'{ROW},a 2"'], "line 2 opens a quote"),
        ([f"{HEADER},notes,limit_ms", f'{ROW},"open,30'], "line 2 opens a quote"),
        ([HEADER, ROW, "#7.cfg,,100,1,2,3"], r"line 3 \(#7.cfg\): fill in expect"),
        ([HEADER, ROW, "#8.cfg,tirp,100,1,2,3"], r"line 3 \(#8.cfg\): expect must be"),
        ([HEADER, 'r.cfg,trip,100,"1*1,200/5",2,3'], r"may be 1\.200 or 1200"),
        ([HEADER, "r.cfg,trip,100,1*2.000/5,2,3"], r"may be 2\.000 or 2000"),
        ([HEADER.replace(",", ";"), "r.cfg;trip;100;1*1.250;2;3"], r"may be 1\.250 or 1250"),
    ],
)
def test_ambiguous_or_hidden_row_is_rejected_with_its_line(load_lines, lines, message):
    with pytest.raises(InputError, match=message):
        load_lines(*lines)


def test_titles_comments_and_multiline_notes_are_accepted(load_lines):
    plan = load_lines(
        "Feeder 4,trip tests,2024",
        f"{HEADER},notes",
        "# from r.cfg, checked, twice",
        f'{ROW},"first line,\nsecond ""line""" ',
        '#7.cfg,trip,100,1*1.732,2,3,a 2" pipe',
    )
    assert [row.record for row in plan.rows] == ["r.cfg", "#7.cfg"]


@pytest.mark.parametrize(("references", "unit"), [("Iф1,Iф2,Iф3", "A"), ("1,2,3", "кА")])
def test_garbled_name_or_unit_names_the_encoding_option(
    write_cfg, make_currents, write_plan_rows, references, unit
):
    write_cfg(make_currents(TIME_S), TIME_S, names=("Iф1", "Iф2", "Iф3"), unit=unit, encoding="koi8-r")
    path = write_plan_rows(f"r.cfg,restrain,,{references}")
    with pytest.raises(InputError, match="--encoding"):
        load_plan(path, INPUTS, 50, "cp1252")
    assert len(load_plan(path, INPUTS, 50, "koi8-r")) == 1


def test_full_width_digits_are_parsed(load_lines):
    assert load_lines(HEADER, "r.cfg,trip,\uff19\uff19\uff0e\uff15,1,2,3").rows[0].inception_ms == 99.5


def test_window_columns_are_read_in_any_spelling(load_lines):
    plan = load_lines(
        f"{HEADER},Min operate (ms),Zone1 expect,Zone1 limit (ms),z2_expect", f"{ROW},20,Trip,35 ms,"
    )
    expected = next(plan.batches([0])).get_expectations(0)
    assert list(expected) == ["trip", "zone1"]
    assert (expected["trip"].windows[0].min_operate_s, expected["zone1"].windows[0].limit_s) == (0.02, 0.035)


@pytest.mark.parametrize(
    ("header", "fields", "message"),
    [
        ("zone2_limit_ms", "40", "no column zone2_expect"),
        ("min trip time", "20", "only min_operate_ms is applied"),
        ("zone2_expect,zone2_max_ms", "trip,40", "only zone2_limit_ms is applied"),
        ("zone2_expect,zone2_limit_ms", ",40", "zone2_expect is blank"),
        ("zone2_expect,zone2_limit_ms", "trip,4000", "but the record ends"),
        ("zone2_expect", "maybe", "must be trip, restrain or blank"),
        ("min_operate_ms", "4000", "must be below limit_ms"),
        ("closings", "soon", "windows in milliseconds"),
    ],
)
def test_window_that_would_not_be_applied_is_rejected(load_lines, header, fields, message):
    with pytest.raises(InputError, match=message):
        load_lines(f"{HEADER},{header}", f"{ROW},{fields}")
