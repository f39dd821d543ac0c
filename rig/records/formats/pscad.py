"""PSCAD's text output: NAME.inf lists the channels, and NAME_01.out, NAME_02.out and so on hold ten each."""

import math
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.decoding import decode_text
from rig.records.formats.columns import build_record
from rig.records.record import MAX_CHANNELS, MAX_DATA_BYTES, MAX_SAMPLES, Channel, Record

SUFFIXES: tuple[str, ...] = (".inf", ".out")

_CHANNELS_PER_FILE = 10
_MAX_INF_BYTES = 5_000_000
_TITLE_WIDTH = 72
_DATA_STEM = re.compile(r"(?P<run>(?P<case>.+?)(_[rm]\d+)*)_\d{2,4}", re.I)
_CHANNEL_LINE = re.compile(r"\s*PGB\(\s*(\d{1,9})\s*\)")
_ATTRIBUTE = re.compile(r'\b(Desc|Group|Units)="([^"]*)"')
# Fortran omits the E of a three-digit exponent, which a decaying value reaches.
_BARE_EXPONENT = re.compile(rb"(?<=\d)([-+]\d{3})$")


def find_files(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() == ".inf":
        return _list_data_files(path, path.stem) if _is_channel_list(path) else ()
    if not (stem := _DATA_STEM.fullmatch(path.stem)):
        return ()
    # The runs of a multiple run can share the channel list of their case.
    for name in (stem["run"], stem["case"]):
        inf_path = path.with_name(name + (".INF" if path.suffix.isupper() else ".inf"))
        if inf_path.is_file() and _is_channel_list(inf_path):
            files = _list_data_files(inf_path, stem["run"])
            if path in files:
                return files if name == stem["run"] else (*files[1:], inf_path)
    with path.open("rb") as file:
        return (path,) if file.readline(100).rstrip(b"\r\n") == b" " * _TITLE_WIDTH else ()


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    data_paths = [path for path in files if path.suffix.lower() == ".out"]
    inf_path = next((path for path in files if path not in data_paths), None)
    channels = _read_channels(inf_path, encoding) if inf_path else []
    size = sum(path.stat().st_size for path in data_paths)
    if size > MAX_DATA_BYTES:
        raise InputError(f"{files[0]}: has {size:,} bytes of data, above the limit of {MAX_DATA_BYTES:,}.")
    tables: list[NDArray[np.float64]] = []
    for index, path in enumerate(data_paths):
        table = _read_table(path, len(channels[index * _CHANNELS_PER_FILE :][:_CHANNELS_PER_FILE]))
        if tables and not np.array_equal(table[:, 0], tables[0][:, 0], equal_nan=True):
            common_count = min(len(table), len(tables[0]))
            is_equal = np.append(table[:common_count, 0] == tables[0][:common_count, 0], False)
            raise InputError(
                f"{path}: from line {np.argmin(is_equal) + 2:,} its times differ from those of "
                f"{data_paths[0].name}. One of them is truncated or belongs to another run."
            )
        tables.append(table)
    columns = [column for table in tables for column in table.T[1:]]
    return build_record(
        files,
        "PSCAD",
        channels or [Channel(f"column {index + 2}", needs_factor=True) for index in range(len(columns))],
        tables[0][:, 0],
        columns,
        lambda index: f"{data_paths[0]}: line {index + 2:,}",
    )


def _is_channel_list(path: Path) -> bool:
    """Return whether `path` is PSCAD's .inf, and not the unrelated one of COMTRADE."""
    with path.open("rb") as file:
        return b"PGB(" in file.read(200)


def _list_data_files(inf_path: Path, stem: str) -> tuple[Path, ...]:
    """Return `inf_path` and the data files, named after `stem`, that its channel count implies."""
    channel_count = min(read_bytes(inf_path, _MAX_INF_BYTES).count(b"PGB("), MAX_CHANNELS)
    suffix = ".OUT" if inf_path.suffix.isupper() else ".out"
    numbers = range(1, math.ceil(channel_count / _CHANNELS_PER_FILE) + 1)
    return (inf_path, *(inf_path.with_name(f"{stem}_{number:02}{suffix}") for number in numbers))


def _read_channels(path: Path, encoding: str | None) -> list[Channel]:
    attributes: list[dict[str, str]] = []
    lines = decode_text(read_bytes(path, _MAX_INF_BYTES), encoding).splitlines()
    for line_number, line in enumerate(lines, 1):
        if not line.strip(" \t\x1a"):
            continue
        match, fields = _CHANNEL_LINE.match(line), dict(_ATTRIBUTE.findall(line))
        if not match or int(match[1]) != len(attributes) + 1 or "Desc" not in fields or line.count('"') % 2:
            raise InputError(
                f'{path}: line {line_number:,} should be PGB({len(attributes) + 1}) with Desc="...", '
                f"not {line[:80]!r}."
            )
        attributes.append(fields)
    if not 0 < len(attributes) <= MAX_CHANNELS:
        raise InputError(f"{path}: has {len(attributes):,} channels; a record has 1 to {MAX_CHANNELS:,}.")
    name_counts = Counter(fields["Desc"] for fields in attributes)
    channels = []
    for fields in attributes:
        name, group, unit = fields["Desc"], fields.get("Group", ""), fields.get("Units", "").strip()
        # Meters give kA and kV, but a channel can have a scale factor, so an empty unit implies nothing.
        channels.append(
            Channel(
                f"{group} {name}".strip() if name_counts[name] > 1 else name,
                unit,
                circuit=group,
                needs_factor=not unit,
            )
        )
    return channels


def _read_table(path: Path, channel_count: int) -> NDArray[np.float64]:
    """Return the rows below the title line of `path`. A `channel_count` of 0 accepts any width."""
    content = read_bytes(path, MAX_DATA_BYTES).rstrip(b"\x1a")
    if max(content.count(b"\n"), content.count(b"\r")) > MAX_SAMPLES:
        raise InputError(f"{path}: has more than the limit of {MAX_SAMPLES:,} lines.")
    lines = content.splitlines()
    if len(lines) < 3 or (not content.endswith((b"\n", b"\r")) and len(lines[-1]) < len(lines[-2].rstrip())):
        raise InputError(f"{path}: is truncated at byte {len(content):,}, in line {len(lines):,}.")
    column_count = channel_count + 1 if channel_count else max(len(lines[1].split()), 2)
    if lines[1].strip():
        with suppress(ValueError):
            table = np.loadtxt(lines[1:], comments=None, ndmin=2, encoding="latin-1")
            if table.shape[1] == column_count:
                return table

    # numpy neither locates an invalid row nor reads a bare exponent.
    def parse_line(line_number: int, line: bytes) -> list[float]:
        with suppress(ValueError):
            if len(fields := line.split(maxsplit=column_count)) == column_count:
                return [float(_BARE_EXPONENT.sub(rb"E\1", field)) for field in fields]
        raise InputError(
            f"{path}: line {line_number:,} should hold the time and {column_count - 1} numbers, "
            f"not {b' '.join(line[:400].split()).decode('latin-1')[:80]!r}."
        )

    values = (
        value
        for number, line in enumerate(lines[1:], 2)
        if line.strip()
        for value in parse_line(number, line)
    )
    return np.fromiter(values, np.float64).reshape(-1, column_count)
