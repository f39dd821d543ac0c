"""Units, names and rows of waveform CSV files."""

import numpy as np
import pytest

import rig
from rig.errors import InputError
from rig.records.signals import select_signals

TIME_S = np.arange(400) / 2000
VALUES = np.cos(2 * np.pi * 50 * TIME_S)


@pytest.fixture
def read_csv(tmp_path):
    def read_lines(*lines, encoding="utf-8"):
        (tmp_path / "w.csv").write_text("\n".join(lines), encoding=encoding)
        return rig.read_record(tmp_path / "w.csv")

    return read_lines


def format_rows(*columns):
    return [",".join(f"{value:.6f}" for value in row) for row in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    ("heading", "factor"),
    [
        ("Ib [kA] feeder 2", 1e3),
        ("IB-KA", 1e3),
        ("Ib kA primary", 1e3),
        ("Ib/kA", 1e3),
        ("IbkA", 1e3),
        ("kA Ib", 1e3),
        ("Ib_kA (CT1)", 1e3),
        ("Ib\N{FULLWIDTH LEFT PARENTHESIS}\N{FULLWIDTH LATIN SMALL LETTER K}A)", 1e3),
        ("Ib【千安】", 1e3),
        ("Ib \N{SQUARE KA}", 1e3),
        ("Current (kA) phase (A)", 1e3),
        ("Phase Current B/Terminal j in kA", 1e3),
        ("Ib (\N{MICRO SIGN}A)", 1e-6),
        ("Ib mA CT2", 1e-3),
        ("Ib 110 kV line", 1),
        ("Ib_MV", 1),
        ("Ib bus sec 2", 1),
        ("Iabc(2)", 1),
        ("I_A", 1),
        ("N (A)", 1),
        ("T_A", 1),
    ],
)
def test_unit_anywhere_in_a_heading_scales_the_channel(read_csv, heading, factor):
    record = read_csv(f"time,{heading}", *format_rows(TIME_S, VALUES))
    assert select_signals(record, {"ib": "1"}).values[0, 0] == pytest.approx(factor)


@pytest.mark.parametrize(
    "header",
    [
        "t,Ib [A secondary]",
        "t,Ib (sec)",
        "t,Ib_sec",
        "t,Ib mA sec",
        "t,Ib pu",
        "t,Ib in p.u.",
        "t,Ib [%] CT1",
        "t,Ib (0.1 kA)",
        "t,Ib (A)\ns,kA",
        "t,Ib\ns,pu",
        "t,Ib\ns,counts",
    ],
)
def test_channel_without_a_primary_unit_requires_a_factor(read_csv, header):
    record = read_csv(header, *format_rows(TIME_S, VALUES))
    with pytest.raises(InputError, match="factor to primary A"):
        select_signals(record, {"ib": "1"})
    assert select_signals(record, {"ib": "1*600/5"}).values[0, 0] == pytest.approx(120)


@pytest.mark.parametrize(
    "header", ["msecs,I", "Time,I\nmsecs,A", "t/ms,I", "TimeMs,I", "Time in milliseconds,I", "时间(毫秒),I"]
)
def test_time_unit_scales_the_time_axis(read_csv, header):
    np.testing.assert_allclose(read_csv(header, *format_rows(TIME_S * 1e3, VALUES)).time, TIME_S, atol=1e-9)


@pytest.mark.parametrize("heading", ["time_cycles", "Time (min)", "Elapsed (h)"])
def test_unsupported_time_unit_is_rejected(read_csv, heading):
    with pytest.raises(InputError, match="the time must be in s"):
        read_csv(f"{heading},I", *format_rows(TIME_S, VALUES))


@pytest.mark.parametrize("missing", [",,", ",NaN,nan"])
@pytest.mark.parametrize("count", [1, 7, 300])
def test_leading_rows_without_values_keep_the_header_and_time_origin(read_csv, missing, count):
    rows = format_rows(TIME_S, VALUES, VALUES)
    rows[:count] = [f"{time_s}{missing}" for time_s in TIME_S[:count]]
    record = read_csv("t,Ia (kA),Ib (kA)", *rows)
    assert [(channel.name, channel.unit) for channel in record.channels] == [("Ia", "kA"), ("Ib", "kA")]
    np.testing.assert_allclose(record.time, TIME_S, atol=1e-9)
    assert np.isnan(record.analog).sum() == 2 * count


@pytest.mark.parametrize("count", [150, 400])
def test_channel_that_starts_late_keeps_its_number(read_csv, count):
    rows = [f"{t},{'' if i < count else 1.5},2.5,note" for i, t in enumerate(TIME_S)]
    record = read_csv("t,Va,Ia,remark", *rows)
    assert record.analog_names == ["Va", "Ia"]
    assert np.isnan(record.analog[0]).sum() == count
    assert record.notes == ("columns of text are not channels: remark",)


@pytest.mark.parametrize("time_ms", [[0, 1, 3, 4, 5, 6], [n for n in range(100) if n % 5 != 4]])
def test_dropped_samples_keep_their_stated_times(read_csv, time_ms):
    record = read_csv("t (ms),I", *format_rows(time_ms, np.sin(np.array(time_ms) * np.pi / 10)))
    np.testing.assert_allclose(record.time * 1e3, time_ms)


def test_channels_with_different_time_columns_are_rejected(read_csv):
    with pytest.raises(InputError, match="columns 1 and 3 hold different times"):
        read_csv("Time,Ia,Time,Ib", *format_rows(TIME_S, VALUES, TIME_S + 0.002, VALUES))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        (
            "Results,Bus 1,Bus 2\nTime in s,Voltage A in kV,Voltage A in kV",
            ["Bus 1 Voltage A", "Bus 2 Voltage A"],
        ),
        ("Channel,X,Y\nProbe,10,1\nCoupling,DC,DC\nTime (s),U (kV),U (kV)", ["X U", "Y U"]),
    ],
)
def test_repeated_names_are_prefixed_with_another_header_row(read_csv, header, names):
    record = read_csv(header, *format_rows(TIME_S, VALUES, VALUES))
    assert record.analog_names == names
    assert {channel.si_unit for channel in record.channels} == {("V", 1e3)}


def test_settings_beside_the_samples_name_the_channel(read_csv):
    settings = ["Record Length,400", "Source,CH3", "Vertical Units,A", *[","] * 397]
    record = read_csv(*map(",,".join, zip(settings, format_rows(TIME_S, VALUES), strict=True)))
    assert [(channel.name, channel.unit) for channel in record.channels] == [("CH3", "A")]
