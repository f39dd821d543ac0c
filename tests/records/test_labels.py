import numpy as np
import pytest

import rig
from rig.errors import InputError

TIME = np.arange(200) / 1000


@pytest.fixture
def write_records(tmp_path, make_currents):
    def write_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            np.savez(tmp_path / name, time=TIME, Iabc=make_currents(TIME, 0.1) / 1000)
        return tmp_path

    return write_files


def test_directories_give_kind_split_and_expectation(write_records):
    directory = write_records("Train/internal/AG/1.npz", "test/inrush/2.npz", "val/other/3.npz")
    rows = rig.scan(directory, trip=["Internal"], units=["kA"]).rows
    assert [(row["kind"], row["split"], row["expect"]) for row in rows] == [
        ("internal/AG", "train", "trip"),
        ("inrush", "test", "restrain"),
        ("other", "validation", "restrain"),
    ]
    assert (rows[0]["ia"], rows[0]["notes"]) == ("Iabc(1)*1000", "")
    result = rig.scan(directory, trip=["AG"], restrain=["inrush"])
    assert [row["expect"] for row in result.rows] == ["trip", "restrain", None]
    assert [row["expect"] for row in rig.scan(directory).rows] == [None] * 3
    with pytest.raises(InputError, match=r"No record has the label fault\. The labels are inrush"):
        rig.scan(directory, trip=["fault"])


def test_pattern_fields_become_columns(write_records):
    directory = write_records("a/AG_case7_R0.5.npz", "a/load_case8_R20.npz", "a/spare.npz")
    result = rig.scan(
        directory, pattern="{kind}_case{split_group}_R{fault_ohm}", trip=["AG"], inception_ms=90
    )
    assert [
        [row[name] for name in ("kind", "split_group", "fault_ohm", "expect", "inception_ms")]
        for row in result.rows
    ] == [["AG", "7", "0.5", "trip", 90], ["load", "8", "20", "restrain", 90]]
    assert "does not match" in result.unused["a/spare.npz"]


@pytest.mark.parametrize("pattern", ["{kind", "*.npz", "{kind}_{kind}", "{record}", "x{kind}"])
def test_invalid_pattern_is_rejected(write_records, pattern):
    with pytest.raises(InputError, match="--pattern"):
        rig.scan(write_records("1.npz"), pattern=pattern)
