import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.relay.reference import execute_table
from rig.simulation.study import load_study
from rig.training.columns import Column, match_column
from rig.training.papers.line import get_feature_column
from rig.training.steady import read_cases

UNITS = {"i_a": "A", "p_a": "W", "x_ab": "ohm", "x_ab_half": "ohm", "share": ""}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I_A (kA)", Column("i_a", 1e3)),
        ("i_a_A", Column("i_a", 1)),
        ("i_a", Column("i_a", None)),
        ("p_a [MW]", Column("p_a", 1e6)),
        ("x_ab_(\N{OHM SIGN})", Column("x_ab", 1)),
        ("x_ab_half", Column("x_ab_half", None)),
        ("share", Column("share", 1)),
        ("x_ab_V", None),
        ("position (km)", None),
    ],
)
def test_column_is_matched_by_name_and_unit(text, expected):
    assert match_column(text, UNITS, "file") == expected


@pytest.mark.parametrize("text", ["x_ab (pu)", "i_a (MA)", "p_a (mw)", "share (A)"])
def test_incompatible_or_ambiguous_unit_is_rejected(text):
    with pytest.raises(InputError, match="is in"):
        match_column(text, UNITS, "file")


def write_phasor_file(path, impedances, polar=False, voltage_unit="kV"):
    """Write balanced faults at 40 kV to `path`. Those with a reactance under 15 ohm must trip."""
    parts = ("rms", "deg") if polar else ("re", "im")
    header = [f"i{p}_{part}" for p in "abc" for part in parts]
    header += [
        f"v{p}_{part}" if part == "deg" else f"v{p}_{part} ({voltage_unit})" for p in "abc" for part in parts
    ]
    lines = [",".join([*header, "expect"])]
    for index, z in enumerate(impedances):
        voltages = 40 * np.exp(1j * (index - 2 * np.pi / 3 * np.arange(3)))
        phasors = np.concatenate([1000 * voltages / z, voltages])
        pairs = (np.abs(phasors), np.angle(phasors, deg=True)) if polar else (phasors.real, phasors.imag)
        lines.append(
            ",".join([*map(str, np.transpose(pairs).ravel()), "trip" if z.imag < 15 else "restrain"])
        )
    path.write_text("\n".join(lines))
    return path


@pytest.mark.parametrize("polar", [False, True])
def test_phasor_features_match_ohms_law(tmp_path, line_features, polar):
    path = write_phasor_file(tmp_path / "cases.csv", [3 + 10j, 8 + 25j], polar)
    rows = read_cases(path, line_features, line_features).rows
    assert get_feature_column(rows, line_features, "r_bc") == pytest.approx([3, 8], abs=0.06)
    assert get_feature_column(rows, line_features, "x_ab") == pytest.approx([10, 25], abs=0.06)
    assert get_feature_column(rows, line_features, "v_1") == pytest.approx(40_000, rel=2e-3)
    assert rows.labels.tolist() == [1, 0]


def test_relay_trained_on_phasors_restrains_during_out_of_zone_transient(tmp_path, small_study):
    rng = np.random.default_rng(0)
    impedances = rng.uniform(0, 12, 300) + 1j * rng.uniform(2, 40, 300)
    loads = rng.uniform(-200, 200, 60) + 1j * rng.uniform(60, 200, 60)
    table = rig.train(
        write_phasor_file(tmp_path / "cases.csv", [*impedances, *loads]), study=small_study, model="tree"
    )
    values = {"position": [0.3, 0.7], "phases": "ABC", "fault_ohm": 0.1}  # 9.6 and 22.4 ohm.
    codes = table.acquisition.sample_events(load_study(small_study).realise("line_fault", values)).codes
    assert (execute_table(table, codes).trip_sample >= 0).tolist() == [True, False]
    assert table.groups[0].confirm > 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x_ab,expect\n3,trip\n4,maybe", "line 3, expect: must be trip or restrain"),
        ("x_ab,expect\n3,trip\nnear,trip", "line 3, x_ab: must be a number"),
        ("x_ab,X_AB (ohm),expect\n3,3,trip", "more than one column holds x_ab"),
        ("km,expect\n3,trip", "neither phasors"),
        ("ia_re,ia_im,expect\n300,400,trip", "needs the columns ib_re and ib_im"),
        ("i_a,expect\n3.5,trip\n1.2,restrain", r"i_a reaches 3\.5 A.*unit in the header"),
        ("x_ab,expect\n3,trip\n4,trip\n30,restrain", "at least two different cases"),
        ("x_ab,expect\n", "no rows"),
    ],
)
def test_invalid_file_is_rejected_with_location_and_cause(tmp_path, small_study, text, message):
    (tmp_path / "cases.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        rig.train(tmp_path / "cases.csv", study=small_study)
