"""Fixtures that write closed-form waveforms as records, independently of the package's writer."""

import numpy as np
import pytest

BINARY_DTYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}


@pytest.fixture
def make_currents():
    """Return a function for 100 A peak of load, plus a fully offset 2 kA in phase A from `fault_s`."""

    def compute_currents(time, fault_s=np.inf, frequency_hz=50.0):
        waveforms = 100 * np.sin(
            2 * np.pi * frequency_hz * time + 0.7 - np.arange(3)[:, None] * 2 * np.pi / 3
        )
        elapsed_s = (time - fault_s).clip(0)
        waveforms[0] += 2000 * (
            np.exp(-elapsed_s / 0.05) * np.sin(1.2) + np.sin(2 * np.pi * frequency_hz * elapsed_s - 1.2)
        )
        return waveforms

    return compute_currents


@pytest.fixture
def write_cfg(tmp_path):
    def write_comtrade(
        values,
        time,
        name="r",
        *,
        kind="BINARY32",
        year="1999",
        rates=None,
        names=("Ia", "Ib", "Ic"),
        unit="A",
        step=0.01,
        skews=None,
        tail="1,1,P",
        frequency_hz=50,
        digital=None,
        encoding="utf-8",
    ):
        digital = digital or {}
        rates = rates or [(round(1 / (time[1] - time[0]), 6), len(time))]
        units = [unit] * len(names) if isinstance(unit, str) else unit
        lines = [
            f"Station,Relay,{year}".rstrip(","),
            f"{len(names) + len(digital)},{len(names)}A,{len(digital)}D",
        ]
        for index, label in enumerate(names):
            line = (
                f"{index + 1},{label},,,{units[index]},{step},0,{skews[index] if skews else 0},-32767,32767"
            )
            lines.append(f"{line},{tail}" if year else line)
        lines += [f"{index},{label},,,0" for index, label in enumerate(digital, 1)]
        lines += [
            str(frequency_hz),
            str(len(rates) if rates[0][0] else 0),
            *(f"{rate},{end}" for rate, end in rates),
        ]
        lines += ["01/02/2020,10:00:00.000000", "01/02/2020,10:00:00.010000", kind]
        if year:
            lines.append("1")
        path = tmp_path / f"{name}.cfg"
        path.write_bytes("\r\n".join([*lines, ""]).encode(encoding))

        missing = {"BINARY": -(2**15), "BINARY32": -(2**31), "ASCII": 99999}.get(kind, np.nan)
        counts = np.where(np.isnan(values), missing, np.rint(values / step)).T
        numbers, stamps = np.arange(1, len(time) + 1), np.rint(time * 1e6)
        if kind == "ASCII":
            rows = np.column_stack([numbers, stamps, counts, *digital.values()])
            np.savetxt(path.with_suffix(".dat"), rows, "%d", ",")
            return path
        layout = [
            ("n", "<u4"),
            ("t", "<u4"),
            ("a", BINARY_DTYPES[kind], (len(names),)),
            ("d", "<u2", (1 if digital else 0,)),
        ]
        rows = np.zeros(len(time), layout)
        rows["n"], rows["t"], rows["a"] = numbers, stamps, counts
        for bit, states in enumerate(digital.values()):
            rows["d"][:, 0] |= states.astype(np.uint16) << bit
        path.with_suffix(".dat").write_bytes(rows.tobytes())
        return path

    return write_comtrade


@pytest.fixture
def write_plan_rows(tmp_path):
    def write_rows(*rows, header="record,expect,inception_ms,ia,ib,ic"):
        path = tmp_path / "plan.csv"
        path.write_text("\n".join([header, *rows]), encoding="utf-8")
        return path

    return write_rows
