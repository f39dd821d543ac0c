"""Readers of relays' and simulators' files, against files that these tests write from closed forms."""

import io
import random
import struct
import tracemalloc
import zlib

import numpy as np
import pytest
from scipy.io import savemat

import rig
from rig.errors import InputError
from rig.records import load_plan

TIME = np.arange(160) / 800
INPUTS = ("ia", "ib", "ic")


def make_sinusoids(time, amplitude):
    return amplitude * np.cos(2 * np.pi * (50 * time - np.arange(3)[:, None] / 3))


CURRENTS = make_sinusoids(TIME, 2000)


def write_cev(directory, samples_per_cycle=8, amplitude=1000, summary=None, line_end="\r\n"):
    summary = {"FREQ": 50, "SAM/CYC_A": samples_per_cycle, "NUM_OF_CYC": 5} | (summary or {})
    lines = ['"FID","SID"', '"FID=SEL-351","Usine électrique"']
    lines += [",".join(f'"{name}"' for name in summary), ",".join(map(str, summary.values()))]
    lines.append('"IA","IB","IC(A)","VS(kV)","TRIG","* 51P * * * TRIP"')
    time = np.arange(5 * samples_per_cycle) / samples_per_cycle / 50
    for index, row in enumerate(make_sinusoids(time, amplitude).T):
        bits = "" if index % 2 else "44" if index >= 20 else "40"
        lines.append(f'{row[0]:.0f},{row[1]:.0f},{row[2]:.0f},,{">" if index == 8 else " "},"{bits}"')
    encoded = [f"{line},".encode("latin-1") for line in [*lines, '"SETTINGS"']]
    path = directory / "r.CEV"
    path.write_bytes(
        b"".join(line + f'"{sum(line):04x}"{line_end}'.encode() for line in encoded) + b"CTR=400"
    )
    return path


def write_pl4(directory, time=TIME):
    names = [f"   9SRC{phase}  LOAD{phase} ".encode() for phase in "ABC"]
    rows = np.vstack([time, make_sinusoids(time, 2000)]).T.astype("<f4").tobytes()
    start = 80 + 16 * len(names) + 32
    header = b"\x8401-Jan-24  10.00.00".ljust(48, b"\0") + struct.pack(
        "<3I", 6, start + 1, start + len(rows) + 1
    )
    path = directory / "r.pl4"
    path.write_bytes((header.ljust(80, b"\0") + b"".join(names)).ljust(start, b"\0") + rows)
    return path


def write_atp_mat(directory):
    path = directory / "r.MAT"
    variables = {"t": TIME, **{f"iSrc{p}Load{p}": row for p, row in zip("abc", CURRENTS, strict=True)}}
    path.write_bytes(
        b"".join(
            struct.pack("<5i", 110, len(row), 1, 0, len(name) + 1)
            + f"{name}\0".encode()
            + row.astype("<f4").tobytes()
            for name, row in variables.items()
        )
    )
    return path


def write_pscad(directory, unit="kA"):
    names = [f"x{index}" for index in range(9)] + ["Is:1", "Is:2", "Is:3"]
    (directory / "r.inf").write_text(
        "".join(
            f'PGB({n}) Output Desc="{name}" Group="Main" Units="{unit}"\n' for n, name in enumerate(names, 1)
        )
    )
    values = np.vstack([np.zeros((9, len(TIME))), CURRENTS / 1000])
    for number, rows in ((1, values[:10]), (2, values[10:])):
        np.savetxt(
            directory / f"r_0{number}.out", np.vstack([TIME, rows]).T, "%15.7E", header="A b c", comments=""
        )
    return directory / "r_02.out"


def write_mat(directory, variables=None, compress=False):
    structure = {"time": TIME, "signals": {"values": CURRENTS.T, "label": "Iabc_A"}}
    savemat(directory / "r.mat", variables or {"scope": structure}, do_compression=compress)
    return directory / "r.mat"


def write_npz(directory, **variables):
    variables = variables or {"rate_hz": 800, "data": CURRENTS, "channels": INPUTS, "units": ["A"] * 3}
    np.savez(directory / "r.npz", **variables)
    return directory / "r.npz"


def play_record(path, references):
    plan_path = path.with_name("plan.csv")
    plan_path.write_text(f"record,expect,ia,ib,ic\n{path.name},restrain,{references}\n")
    (events,) = load_plan(plan_path, INPUTS, 50.0).batches([0])
    return events


@pytest.mark.parametrize("write", [write_pl4, write_atp_mat, write_pscad, write_npz])
def test_scanned_record_plays_its_primary_currents(tmp_path, write):
    write(tmp_path)
    result = rig.scan(tmp_path)
    (row,) = result.rows
    assert not result.unused
    events = play_record(tmp_path / row["record"], ",".join(row[name] for name in INPUTS))
    played = events.waveforms[0, :, -2001:]
    expected = make_sinusoids(TIME[-1] - np.arange(2001)[::-1] / events.rate_hz, 2000)
    np.testing.assert_allclose(played, expected, atol=1)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_filtered_report_is_played_as_instantaneous_values(tmp_path, line_end):
    path = write_cev(tmp_path, line_end=line_end)
    record = rig.read_record(path)
    assert (record.analog[0].max(), record.time[1], record.digital_names) == (1000, 1 / 400, ("51P", "TRIP"))
    assert record.digital.tolist() == [[1] * 40, [0] * 20 + [1] * 20]
    assert play_record(path, "IA,IB,IC").waveforms.max() == pytest.approx(1414, abs=2)
    assert play_record(path, "IA*2,IB*2,IC*2").waveforms.max() == pytest.approx(2828, abs=4)


@pytest.mark.parametrize(
    ("summary", "peak"), [({"IA_PF": 707}, 1000), ({"IA_PF": 1000}, 1414), ({"IA": 990}, 1414)]
)
def test_summary_decides_the_scale_of_a_fast_report(tmp_path, summary, peak):
    events = play_record(write_cev(tmp_path, 32, summary=summary), "IA,IB,IC")
    assert events.waveforms.max() == pytest.approx(peak, abs=3)


@pytest.mark.parametrize(
    ("write", "references", "message"),
    [
        (lambda path: write_cev(path, 32), "1,2,3", r"instantaneous \(factor 1\) or scaled to rms"),
        (lambda path: write_cev(path, summary={"PRIM_VAL": '"NO"'}), "1,2,3", "secondary values"),
        (lambda path: write_pscad(path, unit=""), "10,11,12", r"states no unit.*10\*1000"),
        (lambda path: write_mat(path, {"t": TIME, "I": CURRENTS}), "1,2,3", "states no unit"),
    ],
)
def test_unknown_scale_needs_a_factor(tmp_path, write, references, message):
    path = write(tmp_path)
    with pytest.raises(InputError, match=message):
        play_record(path, references)
    assert play_record(path, references.replace(",", "*3,") + "*3").waveforms.max() > 5.9


@pytest.mark.parametrize(
    "variables",
    [
        {"tout": TIME[:, None], "I": CURRENTS.T, "gain": 3.0, "remark": "text"},
        {"I": np.vstack([TIME, CURRENTS])},
        {"I": np.vstack([TIME, CURRENTS]).T},
        {"out": {"time_ms": TIME * 1000, "I": CURRENTS[:, None, :]}},
        {"I": {"time": TIME, "signals": {"values": CURRENTS.T, "dimensions": 3}}},
        {"tout": TIME, "I": {"time": [], "signals": {"values": CURRENTS.T}}},
        {"fs": 800, "I": CURRENTS},
    ],
)
def test_matlab_layouts_give_the_same_record(tmp_path, variables):
    record = rig.read_record(write_mat(tmp_path, variables, compress=True))
    np.testing.assert_allclose(record.time, TIME)
    np.testing.assert_allclose(record.analog, CURRENTS, atol=1e-3)
    assert [name[-4:] for name in record.analog_names] == ["I(1)", "I(2)", "I(3)"]


def test_arrays_on_another_time_axis_are_reported(tmp_path):
    record = rig.read_record(write_mat(tmp_path, {"t": TIME, "I": CURRENTS, "speed": np.ones(50)}))
    assert len(record.channels) == 3
    assert "speed" in record.notes[0]
    with pytest.raises(InputError, match="no waveforms with a time axis"):
        rig.read_record(write_mat(tmp_path, {"I": np.vstack([np.arange(160), CURRENTS])}))


def test_version_7_3_is_transposed_and_skips_objects_and_links(tmp_path):
    h5py = pytest.importorskip("h5py")
    path = tmp_path / "r.mat"
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values, array_class in [
            ("t", TIME[None], "double"),
            ("I", CURRENTS, "double"),
            ("ts", np.ones(160), "timeseries"),
        ]:
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_(array_class)
        file["link"] = h5py.ExternalLink("other.mat", "/")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\x02IM")
    record = rig.read_record(path)
    np.testing.assert_allclose(record.analog, CURRENTS, atol=1e-3)
    assert "objects are not read (ts)" in record.notes[0]


def test_float32_times_of_a_long_simulation_are_evenly_spaced(tmp_path):
    record = rig.read_record(write_pl4(tmp_path, 4 + np.arange(5000) * 1e-6))
    np.testing.assert_allclose(np.diff(record.time), 1e-6, rtol=1e-4)


def test_pscad_reads_bare_exponents_and_names_a_missing_file(tmp_path):
    path = write_pscad(tmp_path)
    first_path = tmp_path / "r_01.out"
    first_path.write_text(first_path.read_text().replace("E-03   0.0000000E+00", "E-03   0.1000000-100"))
    np.testing.assert_allclose(rig.read_record(path).analog[9], CURRENTS[0] / 1000, atol=1e-5)
    path.unlink()
    with pytest.raises(InputError, match=r"r_02\.out: cannot be read"):
        rig.read_record(first_path)


def test_pickled_array_is_not_loaded(tmp_path):
    marker = tmp_path / "marker"

    class Payload:
        def __reduce__(self):
            return marker.touch, ()

    with pytest.raises(InputError, match="pickled objects"):
        rig.read_record(write_npz(tmp_path, time=TIME, data=np.array([Payload()])))
    assert not marker.exists()


def test_oversized_compressed_variable_is_rejected_before_it_is_unpacked(tmp_path):
    buffer = io.BytesIO()
    savemat(buffer, {})
    data = zlib.compress(struct.pack("<2I", 14, 3_000_000_000) + bytes(1000))
    (tmp_path / "r.mat").write_bytes(buffer.getvalue() + struct.pack("<2I", 15, len(data)) + data)
    with pytest.raises(InputError, match=r"byte 128 .* more than the limit"):
        rig.read_record(tmp_path / "r.mat")


WRITERS = [write_cev, write_pl4, write_atp_mat, write_pscad, write_mat, write_npz]


@pytest.mark.parametrize("write", WRITERS)
def test_truncated_file_is_rejected_with_its_location(tmp_path, write):
    path = write(tmp_path)
    content = path.read_bytes()
    for length in (5, 101, len(content) // 2 + 1, len(content) * 9 // 10):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=rf"{path.name}: .*(byte|line)"):
            rig.read_record(path)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mutation_count", [100, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("write", WRITERS)
def test_mutated_file_is_read_or_rejected_in_bounded_memory(tmp_path, write, mutation_count):
    path = write(tmp_path)
    originals = {file: file.read_bytes() for file in rig.read_record(path).files}
    rng, messages = random.Random(1), []
    tracemalloc.start()
    for _ in range(mutation_count):
        file = rng.choice(list(originals))
        content = bytearray(originals[file])
        for _ in range(rng.randint(1, 3)):
            # Headers are at the start of a file, and a zip directory is at its end.
            start = rng.choice(
                [rng.randrange(400), rng.randrange(len(content)), len(content) - rng.randrange(300)]
            )
            replacement = rng.choice(
                [rng.randbytes(1), rng.randbytes(4), b"\xff\xff\xff\x7f", b"\0", b'"', b"\n"]
            )
            content[start : start + rng.choice([len(replacement)] * 3 + [0, 40])] = replacement
        file.write_bytes(content)
        try:
            record = rig.read_record(path)
            assert (np.diff(record.time) > 0).all()
            assert record.analog.shape == (len(record.channels), len(record.time))
        except InputError as error:
            messages.append(str(error))
        file.write_bytes(originals[file])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 100e6
    assert messages
    assert all(message.startswith(str(tmp_path)) for message in messages)
