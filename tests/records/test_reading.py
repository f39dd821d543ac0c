import csv
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import rig
from rig.errors import InputError

TIME = np.arange(200) / 2000


def test_public_records_match_an_independent_parser(public_records):
    with (public_records / "expected.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    assert len(rows) > 20
    for row in rows:
        if "REFUSED" in row["quirks"]:
            with pytest.raises(InputError, match="should hold 45,600 samples"):
                rig.read_record(public_records / row["record"])
            continue
        record, channel = rig.read_record(public_records / row["record"]), int(row["channel"]) - 1
        assert record.analog.shape == (int(row["analog"]), int(row["samples"]))
        assert record.digital.shape == (int(row["digital"]), int(row["samples"]))
        assert record.time[-1] * 1e3 == pytest.approx(float(row["duration_ms"]), abs=1e-3)
        assert record.analog_names[channel] == row["channel_name"]
        rms = np.sqrt(np.mean(record.analog[channel].astype(float) ** 2))
        assert rms == pytest.approx(float(row["channel_rms"]), rel=1e-5)


@pytest.mark.parametrize(
    ("kind", "year"),
    [
        ("ASCII", ""),
        ("BINARY", ""),
        ("ASCII", "1999"),
        ("BINARY", "1999"),
        ("BINARY32", "2013"),
        ("FLOAT32", "2013"),
    ],
)
def test_every_revision_gives_equal_samples_as_cfg_and_cff(write_cfg, make_currents, kind, year):
    values = make_currents(TIME, 0.05)
    path = write_cfg(values, TIME, kind=kind, year=year, step=0.2, digital={"Trip": TIME > 0.07})
    data = path.with_suffix(".dat").read_bytes()
    cff_path = path.with_suffix(".cff")
    heading = f"--- file type: DAT {kind}: {len(data)} ---\r\n".encode()
    cff_path.write_bytes(b"--- file type: CFG ---\r\n" + path.read_bytes() + heading + data)
    for record in map(rig.read_record, (path, cff_path)):
        np.testing.assert_allclose(record.analog, values, atol=0.101)
        np.testing.assert_allclose(record.time, TIME, atol=1e-9)
        np.testing.assert_array_equal(record.digital, [TIME > 0.07])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"01/02/2020", b"31/31/0000"),
        (b"01/02/2020,10:00:00.000000", b"unknown date"),
        (b"01/02/2020,10:00:00.000000", b""),
        (b"00.000000", b"00.00000"),
        (b",0,0,-32767,32767", b",0,,-3.2767e4,32767.0"),
        (b"Station", b"\xef\xbb\xbfStation"),
        (b"\r\n", b"\n\n"),
        (b"\r\n", b"\r"),
        (b",", b" , "),
        (b"Ib", b"Ib, feeder 2"),
        (b"BINARY32\r\n1\r\n", b"binary32\r\n1\r\n\x1a\x1a"),
    ],
)
def test_nonconforming_configuration_is_accepted(write_cfg, make_currents, old, new):
    path = write_cfg(make_currents(TIME), TIME)
    path.write_bytes(path.read_bytes().replace(old, new))
    np.testing.assert_allclose(rig.read_record(path).analog, make_currents(TIME), atol=0.006)


def test_data_file_may_differ_in_case_and_end_in_padding(write_cfg, make_currents):
    path = write_cfg(make_currents(TIME), TIME)
    data = path.with_suffix(".dat")
    content = data.read_bytes()
    data.unlink()
    with pytest.raises(InputError, match=r"there is no r\.dat"):
        rig.read_record(path)
    path.with_suffix(".DAT").write_bytes(content + b"\x1a" * 100)
    assert rig.read_record(path).analog.shape == (3, 200)


@pytest.mark.parametrize("kind", ["ASCII", "BINARY"])
@pytest.mark.parametrize(
    ("declared", "message"),
    [
        (210, "should hold 210 samples, but holds 200"),
        (40_000_000, "should hold"),
        (10**15, "1 to"),
    ],
)
def test_sample_count_mismatch_is_rejected_with_both_counts(
    write_cfg, make_currents, kind, declared, message
):
    with pytest.raises(InputError, match=message):
        rig.read_record(write_cfg(make_currents(TIME), TIME, kind=kind, rates=[(2000, declared)]))


@pytest.mark.parametrize(
    ("counts", "message"),
    [(b"4,4A,0D", "declares 4 channels, but describes 3"), (b"9,999999999A,0D", "limit")],
)
def test_channel_count_mismatch_is_rejected(write_cfg, make_currents, counts, message):
    path = write_cfg(make_currents(TIME), TIME)
    path.write_bytes(path.read_bytes().replace(b"3,3A,0D", counts))
    with pytest.raises(InputError, match=message):
        rig.read_record(path)


def test_record_of_digital_channels_only_is_read_and_described(write_cfg):
    path = write_cfg(np.empty((0, 200)), TIME, names=(), digital={"Trip": TIME >= 0.05})
    assert rig.inspect(path, out=path.with_suffix(".png")).metadata["digital"][0][
        "first_change_ms"
    ] == pytest.approx(50)


def test_explicit_encoding_overrides_detection(write_cfg, make_currents):
    path = write_cfg(make_currents(TIME), TIME, names=("ж", "ф", "ю"), encoding="koi8-r")
    assert rig.read_record(path, "koi8-r").analog_names == ["ж", "ф", "ю"]
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        rig.read_record(path, "klingon")


@settings(max_examples=120, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    field=st.integers(0, 200),
    text=st.sampled_from(["", "0", "-1", "nan", "1e400", "1e-300", "9" * 30, "x", ",", "\n", "1.5"]),
    kind=st.sampled_from(["ASCII", "BINARY"]),
)
def test_corrupt_field_gives_a_description_or_an_input_error(write_cfg, make_currents, field, text, kind):
    path = write_cfg(make_currents(TIME, 0.05), TIME, kind=kind, step=0.2, digital={"Trip": TIME > 0.07})
    tokens = re.split(r"([,\n])", path.read_text())
    tokens[2 * field % (len(tokens) + 1)] = text
    path.write_text("".join(tokens))
    try:
        outcome = str(rig.inspect(path))
    except InputError as error:
        outcome = str(error)
    assert outcome.startswith(str(path.with_suffix("")))


def format_csv_rows(values, separator=",", time=TIME, start=""):
    return "".join(
        start + separator.join(f"{x:.6f}" for x in row) + "\n" for row in zip(time, *values, strict=True)
    )


CSV_FORMATTERS = {
    "simulink": lambda values: "time,Ia,Ib,Ic\n" + format_csv_rows(values),
    "german sheet": lambda values: (
        "\ufeffMessung 3;;;\n;;;\nZeit [ms];Ia [A];Ib [A];Ic [A]\n"
        + format_csv_rows(values, ";", TIME * 1e3).replace(".", ",").replace("\n", "\r\n;;;\r\n")
    ),
    "pscad out": lambda values: "\n" + format_csv_rows(values, "     ", start="   "),
    "pscad csv": lambda values: "Domain, Ia, Ib, Ic\n" + format_csv_rows(values, ", "),
    "tektronix": lambda values: (
        "Model,MSO54\nSample Interval,5e-4\nRecord Length,200\nVertical Units,A,A,A\n\n"
        "TIME,CH1,CH2,CH3\n" + format_csv_rows(values, time=TIME - 0.02)
    ),
    "keysight": lambda values: "x-axis,1,2,3\nsecond,Ampere,Ampere,Ampere\n" + format_csv_rows(values),
    "picoscope": lambda values: (
        "Time,Channel A,Channel B,Channel C\n(ms),(A),(A),(A)\n\n" + format_csv_rows(values, time=TIME * 1e3)
    ),
    "rigol": lambda values: (
        "X,CH1,CH2,CH3,Start,Increment,\nSequence,Amp,Amp,Amp,-2e-2,5e-4\n"
        + format_csv_rows(values, time=range(200)).replace("\n", ",\n")
    ),
    "pandas": lambda values: ",t,Ia,Ib,Ic\n" + format_csv_rows([TIME, *values], time=range(200)),
}


@pytest.mark.parametrize("producer", CSV_FORMATTERS)
def test_waveform_csv_dialects_give_equal_samples(tmp_path, make_currents, producer):
    (tmp_path / "w.csv").write_text(
        CSV_FORMATTERS[producer](make_currents(TIME, 0.05)), encoding="utf-8", newline=""
    )
    record = rig.read_record(tmp_path / "w.csv")
    np.testing.assert_allclose(record.analog, make_currents(TIME, 0.05), atol=1e-3)
    np.testing.assert_allclose(record.time, TIME, atol=1e-9)
    assert {channel.si_unit for channel in record.channels} <= {None, ("A", 1.0)}


def test_rounded_times_become_uniform_and_unit_suffix_is_parsed(tmp_path):
    rows = [f"{n / 4800:.4f},{n}" for n in range(481)]
    (tmp_path / "w.csv").write_text("\n".join(["time_s,ia_ka", *rows]))
    record = rig.read_record(tmp_path / "w.csv")
    np.testing.assert_allclose(record.time, np.arange(481) / 4800, atol=2e-6)
    assert record.channels[0].si_unit == ("A", 1e3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,Ia\n0,1\n0.1,oops\n0.2,3\n0.3,4\n", "line 3, Ia: must be a number"),
        ("t,Ia\n0,1\n0.2,2\n0.1,3\n", "line 4: the time 0.1 "),
        ("t,Ia,Ib\n#REF!,1.5,2.5\n0.1,2,3\n0.2,3,4\n", "line 2, t: must be a number"),
        ("n,Ia\n0,1\n1,2\n2,3\n", "counts samples"),
        ("t,Ia\n0,0,1,5\n0,1,2,5\n", "line 2 has 4 cells"),
        ("time,Ia\n10:00:01,1\n10:00:02,2\n", "must hold seconds"),
        ("PK\x03\x04", "workbook"),
        ("", "no columns of numbers"),
    ],
)
def test_invalid_csv_is_rejected_with_its_cause(tmp_path, text, message):
    (tmp_path / "w.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        rig.read_record(tmp_path / "w.csv")


@pytest.mark.parametrize("kind", ["ASCII", "BINARY"])
def test_consecutive_rows_beyond_the_declared_count_give_a_note(write_cfg, make_currents, kind):
    path = write_cfg(make_currents(TIME), TIME, kind=kind, rates=[(2000, 150)])
    record = rig.read_record(path)
    np.testing.assert_allclose(record.analog, make_currents(TIME)[:, :150], atol=0.006)
    assert record.notes[0].startswith("50 rows")
    path = write_cfg(make_currents(TIME), TIME, kind=kind)
    path.with_suffix(".dat").write_bytes(path.with_suffix(".dat").read_bytes() * 2)
    with pytest.raises(InputError, match="should hold 200 samples, but holds 400"):
        rig.read_record(path)


@pytest.mark.parametrize("stray", [b"\r", b"\r\n", b"\0" * 4, b"x" * 7, b"x" * 16])
@pytest.mark.parametrize("row_index", [0, 130])
def test_stray_bytes_are_rejected_except_after_the_last_row(write_cfg, make_currents, stray, row_index):
    path = write_cfg(make_currents(TIME), TIME, kind="BINARY", digital={"Trip": TIME < 0})
    data_path, offset = path.with_suffix(".dat"), 16 * row_index
    content = data_path.read_bytes()
    data_path.write_bytes(content[:offset] + stray + content[offset:])
    with pytest.raises(InputError, match=f"breaks at sample {row_index + 1}:"):
        rig.read_record(path)
    data_path.write_bytes(content + stray * 9)
    np.testing.assert_allclose(rig.read_record(path).analog, make_currents(TIME), atol=0.006)


def test_configuration_without_data_is_described_in_the_error(write_cfg, make_currents):
    path = write_cfg(make_currents(TIME), TIME)
    path.with_suffix(".dat").unlink()
    with pytest.raises(InputError, match=r"200 samples at 2000 Hz.* Ia, Ib, Ic"):
        rig.read_record(path)
