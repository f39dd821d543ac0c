import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS
from rig.records import load_plan

TIME = np.arange(600) / 2000


def get_channel_numbers(directory, row, inputs):
    record = rig.read_record(directory / row["record"])
    return [row[name] and record.find_channel(row[name])[0] + 1 for name in inputs]


def test_public_records_get_their_channels_inception_and_trip(public_records):
    result = rig.scan(public_records)
    rows = {row["record"].split("/")[1].removesuffix(".cfg"): row for row in result.rows}
    expected = {
        "two_phase_fault": (175.3, LINE_INPUTS, [4, 5, 6, 1, 2, 3]),
        "test1": (971.5, LINE_INPUTS, [1, 2, 3, 9, 10, 11]),
        "3": (461.5, LINE_INPUTS, [1, 2, 3, 5, 6, 7]),
        "real_1999_bin": (None, LINE_INPUTS, [1, 2, 3, 6, 7, 8]),
        "transformer_inrush": (584, TRANSFORMER_INPUTS, [1, 2, 3, 4, 5, 6]),
        "transformer_short_circuit_out_zone": (586.5, TRANSFORMER_INPUTS, [1, 2, 3, 4, 5, 6]),
        "motor_start": (83, LINE_INPUTS, [None] * 6),
    }
    for name, (inception_ms, inputs, channels) in expected.items():
        assert rows[name]["inception_ms"] == pytest.approx(inception_ms, abs=2)
        assert get_channel_numbers(public_records, rows[name], inputs) == channels
    assert rows["test1"]["recorded_trip_ms"] == 998
    assert rows["transformer_inrush"]["recorded_trip_ms"] is None
    assert "45,600" in result.unused["zhangsonggui+comtrade-io/ascii_cff_2013.cff"]


@pytest.mark.parametrize(
    ("names", "units", "expected"),
    [
        ("IL1 IL2 IL3 UL1 UL2 UL3", "AAAVVV", [1, 2, 3, 4, 5, 6]),
        ("VR IR VY IY VB IB", "VAVAVA", [2, 4, 6, 1, 3, 5]),
        ("Ic Ia Ib Uab Ubc Uca", "AAAVVV", [2, 3, 1, None, None, None]),
        ("A相电流 B相电流 C相电流 A相电压 B相电压 C相电压", "AAAVVV", [1, 2, 3, 4, 5, 6]),
        ("IA IB IC IA_Mag IB_Mag IC_Mag", "AAAAAA", [1, 2, 3, None, None, None]),
        ("Ia Ib Ic Va Vb Vc", [""] * 6, [1, 2, 3, 4, 5, 6]),
        ("CH1 CH2 CH3 CH4 CH5 CH6", "AAAVVV", [None] * 6),
    ],
)
def test_channels_are_proposed_only_if_identifiable(
    write_cfg, make_currents, tmp_path, names, units, expected
):
    write_cfg(np.tile(make_currents(TIME, 0.1), (2, 1)), TIME, names=names.split(), unit=list(units))
    assert get_channel_numbers(tmp_path, rig.scan(tmp_path).rows[0], LINE_INPUTS) == expected


@pytest.mark.parametrize(("fault_ms", "frequency_hz"), [(16, 50), (41.3, 50), (150, 49.3), (207, 60)])
def test_inception_detection_tolerates_noise_and_a_spike(
    write_cfg, make_currents, tmp_path, fault_ms, frequency_hz
):
    values = make_currents(TIME, fault_ms / 1e3, frequency_hz) + np.random.default_rng(1).normal(
        0, 1, (3, 600)
    )
    values[1, 190] += 400
    write_cfg(values, TIME, frequency_hz=0)
    (row,) = rig.scan(tmp_path).rows
    assert row["inception_ms"] == pytest.approx(fault_ms, abs=0.6)
    assert row["frequency_hz"] == round(frequency_hz, -1)


def test_current_interruption_is_not_an_inception(write_cfg, make_currents, tmp_path):
    write_cfg(make_currents(TIME) * (TIME < 0.1), TIME)
    assert rig.scan(tmp_path).rows[0]["inception_ms"] is None


def test_draft_is_rejected_until_expect_is_filled_in(write_cfg, make_currents, tmp_path):
    digital = {"Trip circuit alarm": TIME >= 0.101, "Start": TIME >= 0.105, "TRIP_A": TIME >= 0.125}
    write_cfg(make_currents(TIME, 0.1), TIME, digital=digital)
    write_cfg(make_currents(TIME), TIME, "short", rates=[(2000, 900)])
    (tmp_path / "lone.dat").write_bytes(b"1")
    plan = tmp_path / "plans" / "draft.csv"
    result = rig.scan(tmp_path, out=plan)
    assert set(result.unused) == {"short.cfg", "lone.dat"}
    with pytest.raises(InputError, match=r"line 2 \(\.\./r\.cfg\): fill in expect"):
        load_plan(plan, LINE_INPUTS[:3], 50)
    plan.write_text(plan.read_text().replace("r.cfg,,", "r.cfg,trip,"))
    assert next(load_plan(plan, LINE_INPUTS[:3], 50).batches([0])).parameters["recorded_trip_ms"] == [125]
    with pytest.raises(InputError, match="exists already"):
        rig.scan(tmp_path, out=plan)


def test_remote_and_incremental_currents_are_not_proposed(write_cfg, make_currents, tmp_path):
    local = make_currents(TIME, 0.1)
    write_cfg(
        np.vstack([3 * local, 5 * local, local]),
        TIME,
        names=["IAR", "IBR", "ICR", "DIA", "DIB", "DIC", "IA", "IB", "IC"],
    )
    assert get_channel_numbers(tmp_path, rig.scan(tmp_path).rows[0], LINE_INPUTS[:3]) == [7, 8, 9]


def test_trip_channels_that_disagree_are_listed_and_none_is_selected(write_cfg, make_currents, tmp_path):
    write_cfg(make_currents(TIME, 0.1), TIME, digital={"Trip I0": TIME >= 0.103, "CB trip": TIME >= 0.14})
    (row,) = rig.scan(tmp_path).rows
    assert row["recorded_trip_ms"] is None
    assert "Trip I0 at 103.00 ms, CB trip at 140.00 ms" in row["notes"]
