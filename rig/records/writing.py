"""Export of events as COMTRADE records (IEEE C37.111-1999, binary) and of their plan."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import EFFECTS_PARAMETER, Events, get_input_unit
from rig.files import require_new_file, write_atomically
from rig.records.csv_layout import normalize_column_name
from rig.records.csv_syntax import encode_csv
from rig.records.frequency import round_to_nominal
from rig.records.plan_columns import COLUMNS
from rig.records.plan_expectations import OUTPUT_COLUMN, format_expectation

# An event has no date, and a fixed one makes the export deterministic.
_START_TIME = datetime(2000, 1, 1)
_FULL_SCALE_COUNT = 32767


def write_record(path: str | Path, events: Events, digital: Mapping[str, NDArray[Any]] | None = None) -> None:
    """Write one event as `path`, a .cfg, and its .dat. The trigger stamp is the inception."""
    path, digital = Path(path), digital or {}
    if path.suffix.lower() != ".cfg":
        raise InputError(f"{path}: the name of a COMTRADE record must end in .cfg.")
    data_path = path.with_suffix(".DAT" if path.suffix.isupper() else ".dat")
    require_new_file(path)
    require_new_file(data_path)
    (waveforms,) = events.waveforms.astype(np.float64)
    if not np.isfinite(waveforms).all():
        raise InputError(f"{path}: the event has values that are not finite.")
    sample_count = waveforms.shape[1]
    steps = [float(f"{peak / (_FULL_SCALE_COUNT - 1):.6g}") or 1.0 for peak in np.abs(waveforms).max(axis=1)]
    multiplier = max(math.ceil(events.duration_s * 1e6 / 2**31), 1)

    digital_byte_count = 2 * math.ceil(len(digital) / 16)
    layout = [
        ("number", "<u4"),
        ("stamp", "<u4"),
        ("analog", "<i2", (len(waveforms),)),
        ("digital", "u1", (digital_byte_count,)),
    ]
    rows = np.zeros(sample_count, layout)
    rows["number"] = np.arange(1, sample_count + 1)
    rows["stamp"] = np.rint(np.arange(sample_count) * 1e6 / events.rate_hz / multiplier)
    rows["analog"] = np.rint(waveforms.T / steps)
    for index, bits in enumerate(digital.values()):
        rows["digital"][:, index // 8] |= np.asarray(bits, np.bool_).astype(np.uint8) << index % 8

    # The key identifies the simulated event if a table is later trained on its record.
    device = f"rig {events.noise_seed[0]:016x}" if events.noise_seed[0] else "rig"
    lines = [
        f"{_sanitize_field(events.kind[0])} {events.number[0]},{device},1999",
        f"{len(waveforms) + len(digital)},{len(waveforms)}A,{len(digital)}D",
    ]
    # A test set divides the primary values by these to get the secondary ones that it injects.
    ratios = np.ones(len(waveforms))
    if events.instrument_ratios is not None:
        ratios = np.nan_to_num(events.instrument_ratios[0], nan=1.0)
    for number, (name, step, ratio) in enumerate(zip(events.channels, steps, ratios, strict=True), 1):
        phase = name[-1].upper() if name[-1] in "abcn" else ""
        scale = f"{step:.6g},0,0,{-_FULL_SCALE_COUNT},{_FULL_SCALE_COUNT}"
        lines.append(
            f"{number},{_sanitize_field(name)},{phase},,{get_input_unit(name)},{scale},{ratio:.9g},1,P"
        )
    lines += [f"{number},{_sanitize_field(name)},,,0" for number, name in enumerate(digital, 1)]
    lines += [
        f"{round_to_nominal(float(events.frequency_hz[0])):g}",
        "1",
        f"{events.rate_hz:.12g},{sample_count}",
    ]
    for seconds in (0.0, float(np.nan_to_num(events.inception_s[0]))):
        lines.append(f"{_START_TIME + timedelta(seconds=seconds):%d/%m/%Y,%H:%M:%S.%f}")
    lines += ["BINARY", str(multiplier), ""]
    write_atomically(data_path, rows.tobytes())
    text = "\r\n".join(lines)
    # The byte-order mark identifies UTF-8, which detection cannot do reliably from a few names.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))


def write_plan(path: str | Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write `rows` as a plan at `path`, with a column for each key. None and NaN are left blank."""
    require_new_file(Path(path))
    columns = list(dict.fromkeys(name for row in rows for name in row))
    values = ([_format_plan_value(row.get(name)) for name in columns] for row in rows)
    write_atomically(Path(path), encode_csv([columns, *values]))


def write_events(
    directory: str | Path,
    batches: Iterable[Events],
    names: Sequence[str] | None = None,
    digital: Mapping[str, NDArray[Any]] | None = None,
    extra_fields: Mapping[str, str] | None = None,
) -> Path:
    """Write each event of `batches` as a record in a new or empty `directory`. Return the plan's path.

    Every row of the plan also gets `extra_fields`.
    """
    directory = Path(directory)
    if not directory.is_dir() or any(directory.iterdir()):
        require_new_file(directory)
    rows: list[dict[str, object]] = []
    for events in batches:
        reserved_columns = {
            normalize_column_name(EFFECTS_PARAMETER),
            *COLUMNS,
            *map(normalize_column_name, events.channels),
        }
        for index in range(len(events)):
            name = f"{names[len(rows)] if names else f'event-{events.number[index]:05d}'}.cfg"
            write_record(directory / name, events[index : index + 1], digital)
            # A restraint is observed only to the end of its record.
            limit_ms = 1e3 * np.fmin(events.limit_s[index], events.duration_s - events.inception_s[index])
            rows.append(
                {
                    "record": name,
                    "expect": "trip" if events.must_trip[index] else "restrain",
                    "inception_ms": events.inception_s[index] * 1e3,
                    "limit_ms": limit_ms if limit_ms > 0 and events.limit_s[index] < math.inf else None,
                    **{channel: channel for channel in events.channels},
                    "kind": events.kind[index],
                    "condition": events.condition[index],
                    **{
                        f"{key}_value" if OUTPUT_COLUMN.fullmatch(key.lower()) else key: values[index]
                        for key, values in events.parameters.items()
                        if normalize_column_name(key) not in reserved_columns
                        and not key.startswith("recorded_")
                    },
                    **(extra_fields or {}),
                }
            )
            for output, expectations in events.listed_outputs.items():
                rows[-1] |= format_expectation(output, expectations[index] and events.expected[output][index])
    write_plan(directory / "plan.csv", rows)
    return directory / "plan.csv"


def _sanitize_field(text: str) -> str:
    return re.sub(r"[,\x00-\x1f]", " ", text)[:50]


def _format_plan_value(value: object) -> object:
    if isinstance(value, float | np.floating):
        text = "" if math.isnan(value) else f"{value:.9g}"
        # Three decimals could be read as thousands once a spreadsheet has changed the separators.
        return text + "0" if re.fullmatch(r"-?\d+\.\d{3}", text) else text
    return "" if value is None else value
