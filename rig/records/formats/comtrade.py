"""Reading of COMTRADE samples, from a .cfg with its .dat or from a .cff.

The `comtrade` package parses the configuration. numpy reads the rows, because the package pads a truncated
file with zeros and discards the time stamps that show a splice.
"""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.configuration import MAX_CONFIGURATION_BYTES, Configuration, parse_configuration
from rig.records.decoding import decode_text
from rig.records.record import MAX_DATA_BYTES, MAX_SAMPLES, Record, find_runs
from rig.records.time_axis import build_time_axis

SUFFIXES: tuple[str, ...] = (".cfg", ".cff", ".dat", ".hdr", ".inf")


_BLOCK_BYTES = 2_000_000
# Recorders write this for a missing sample, although it is not the standard's marker.
_PLACEHOLDER_VALUE = 999999
_MAX_NUMBER_STEP = 255
_BINARY_TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
_SECTION = re.compile(rb"-- *file type[ :]*(CFG|INF|HDR|DAT)\b[^\r\n]{0,80}\r*\n", re.I)

#: Time stamps, analog counts (sample, channel) and digital bytes (sample, byte).
Block = tuple[NDArray[Any], NDArray[Any], NDArray[np.uint8]]


def find_files(path: Path) -> tuple[Path, ...]:
    if path.suffix.lower() == ".cff":
        return (path,)
    configuration_path = path if path.suffix.lower() == ".cfg" else _find_companion_file(path, ".cfg")
    if configuration_path is None:
        raise InputError(_describe_missing_file(path, ".cfg"))
    data_path = _find_companion_file(configuration_path, ".dat")
    return (configuration_path, data_path) if data_path else (configuration_path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    path, data_path = files[0], files[-1]
    if path.suffix.lower() == ".cff":
        content, offset = _split_cff_sections(path)
    else:
        content, offset = read_bytes(path, MAX_CONFIGURATION_BYTES), 0
    configuration = parse_configuration(decode_text(content, encoding), path)
    if data_path == path and not offset:
        raise InputError(f"{_describe_missing_file(path, '.dat')} {_describe_configuration(configuration)}")
    size = data_path.stat().st_size - offset
    if size > MAX_DATA_BYTES:
        raise InputError(f"{data_path}: has {size:,} bytes, above the limit of {MAX_DATA_BYTES:,}.")
    if not 0 < configuration.sample_count <= MAX_SAMPLES:
        raise InputError(
            f"{path}: declares {configuration.sample_count:,} samples; a record has 1 to {MAX_SAMPLES:,}."
        )

    with data_path.open("rb") as file:
        file.seek(offset)
        notes, blocks = (_open_ascii_data if configuration.format == "ASCII" else _open_binary_data)(
            file, size, configuration, data_path
        )
        stamps = np.empty(configuration.sample_count)
        analog = np.empty((len(configuration.channels), configuration.sample_count), np.float32)
        digital = np.empty((-(-configuration.parsed.status_count // 8), configuration.sample_count), np.uint8)
        read_count = 0
        for block_stamps, counts, bits in blocks:
            rows = slice(read_count, read_count := read_count + len(block_stamps))
            stamps[rows], analog[:, rows], digital[:, rows] = block_stamps, counts.T, bits.T[: len(digital)]

    placeholders = {}
    with np.errstate(over="ignore", invalid="ignore"):
        for index, (values, channel) in enumerate(
            zip(analog, configuration.parsed.analog_channels, strict=True)
        ):
            limits = (channel.cmin, channel.cmax)
            for marker in _get_missing_markers(configuration):
                values[_find_missing_samples(values, marker, limits)] = np.nan
            if configuration.format == "ASCII" and len(
                placeholder_indices := _find_missing_samples(values, _PLACEHOLDER_VALUE, limits)
            ):
                placeholders[index] = placeholder_indices
            for start in range(0, len(values), _BLOCK_BYTES // 8):
                block = values[start : start + _BLOCK_BYTES // 8]
                block[:] = block.astype(np.float64) * channel.a + channel.b
                block[np.abs(block) > 1e30] = np.nan
    rates = (
        []
        if configuration.parsed.timestamp_critical and not configuration.parsed.sample_rates[0][0]
        else configuration.parsed.sample_rates
    )
    time, splices = build_time_axis(stamps, configuration.stamp_unit_s, rates, data_path)
    return Record(
        files=files,
        format=f"COMTRADE {configuration.revision} {configuration.format}",
        channels=configuration.channels,
        time=time,
        analog=analog,
        frequency_hz=configuration.parsed.frequency if 0 < configuration.parsed.frequency < 1e6 else None,
        station=configuration.station,
        started=configuration.start_time,
        triggered=configuration.trigger_time,
        splices=splices,
        placeholders=placeholders,
        digital_names=tuple(channel.name for channel in configuration.parsed.status_channels),
        digital_bytes=digital,
        notes=notes,
    )


def _describe_configuration(configuration: Configuration) -> str:
    names = ", ".join(channel.name for channel in configuration.channels[:24]) + (
        " ..." if configuration.channels[24:] else ""
    )
    rates = " and ".join(
        dict.fromkeys(f"{rate:g} Hz" for rate, _ in configuration.parsed.sample_rates[:5] if rate)
    )
    return (
        f"The configuration declares {configuration.sample_count:,} samples"
        f"{f' at {rates}' if rates else ''}, "
        f"{configuration.parsed.status_count} digital channels and the analog channels {names or '(none)'}."
    )


def _validate_row_count(
    row_count: int, is_consecutive: bool, configuration: Configuration, path: Path
) -> tuple[str, ...]:
    """Return a note on undeclared rows. `is_consecutive` is whether they continue the sample numbers."""
    surplus_count = row_count - configuration.sample_count
    if surplus_count in (0, 1):  # Recorders that count from 0 write one row more than they declare.
        return ()
    if surplus_count < 0 or not is_consecutive:
        raise InputError(
            f"{path}: should hold {configuration.sample_count:,} samples, but holds {row_count:,}."
        )
    return (
        f"{surplus_count:,} rows with consecutive numbers follow the "
        f"{configuration.sample_count:,} declared, and are not read",
    )


def _find_numbering_break(numbers: NDArray[np.uint32], has_stray_bytes: bool) -> int | None:
    """Return the index in `numbers` from which binary rows are misaligned, or None.

    One jump is a splice or a counter that wraps. After stray bytes every number is out of sequence.
    `has_stray_bytes` is whether the file, without end-of-file marks, is no whole number of rows.
    """
    steps = np.diff(numbers)
    is_irregular = steps != 1
    # Some recorders keep the numbers from before a decimation, or leave the number constant.
    is_irregular[1:] &= (steps[1:] != steps[:-1]) | (steps[1:] > _MAX_NUMBER_STEP) | (steps[1:] == 0)
    if not has_stray_bytes:
        is_irregular &= steps != 0
    if len(steps) and numbers[0] > 0xFFFF and numbers[1] <= 1:  # A stray row precedes the first sample.
        return 0
    breaks = np.flatnonzero(is_irregular[:-1] & is_irregular[1:])
    if not len(breaks):
        return None
    return int(breaks[0]) + 1 if breaks[0] else 0


def _find_companion_file(path: Path, suffix: str) -> Path | None:
    """Return the file with the stem of `path` and this `suffix`, in any letter case."""
    for candidate in (path.with_suffix(suffix), path.with_suffix(suffix.upper())):
        if candidate.is_file():
            return candidate
    name = candidate.name.lower()
    siblings = sorted(path.parent.iterdir())
    return next((sibling for sibling in siblings if sibling.name.lower() == name and sibling.is_file()), None)


def _describe_missing_file(path: Path, suffix: str) -> str:
    return f"{path}: there is no {path.stem}{suffix.upper() if path.suffix.isupper() else suffix} beside it."


def _split_cff_sections(path: Path) -> tuple[bytes, int]:
    """Return the configuration section of the .cff at `path`, and the byte offset of its data."""
    with path.open("rb") as file:
        head = file.read(2 * MAX_CONFIGURATION_BYTES)
    content = None
    for section in _SECTION.finditer(head):
        if section[1].upper() == b"CFG" and (next_section := _SECTION.search(head, section.end())):
            content = head[section.end() : next_section.start()].rstrip(b"-")
        elif section[1].upper() == b"DAT" and content:
            return content, section.end()
    raise InputError(
        f"{path}: should have a line '--- file type: CFG ---' and then one like "
        f"'--- file type: DAT ASCII ---', but has no {'DAT' if content else 'CFG'} section header."
    )


def _open_binary_data(
    file: BinaryIO, size: int, configuration: Configuration, path: Path
) -> tuple[tuple[str, ...], Iterator[Block]]:
    """Validate the row count of `size` bytes of binary data. Return notes and an iterator of blocks."""
    row_dtype = np.dtype(
        [
            ("number", "<u4"),
            ("stamp", "<u4"),
            ("analog", _BINARY_TYPES[configuration.format], (len(configuration.channels),)),
            ("digital", "u1", (2 * -(-configuration.parsed.status_count // 16),)),
        ]
    )
    start, declared_size, content_size = file.tell(), configuration.sample_count * row_dtype.itemsize, size
    if declared_size < size < declared_size + _BLOCK_BYTES:
        file.seek(start + declared_size)
        content_size = declared_size + len(file.read().rstrip(b"\x1a\0\r\n"))
    # Padding is not content, but the last row can end in the same bytes.
    row_count = min(-(-content_size // row_dtype.itemsize), size // row_dtype.itemsize)
    file.seek(start + size - size % row_dtype.itemsize)
    has_stray_bytes = bool(file.read().rstrip(b"\x1a"))
    is_consecutive = False
    if row_count > configuration.sample_count + 1:
        file.seek(start + declared_size - row_dtype.itemsize)
        tail_numbers = np.frombuffer(file.read(3 * row_dtype.itemsize), row_dtype)["number"]
        is_consecutive = bool((np.diff(tail_numbers) == 1).all())
        if (
            not is_consecutive
            and tail_numbers[1] > 1
            and tail_numbers[0] in (configuration.sample_count - 1, configuration.sample_count)
        ):
            row_count = (
                configuration.sample_count
            )  # The last declared row is aligned, and what follows is not rows.
    notes = _validate_row_count(row_count, is_consecutive, configuration, path)
    file.seek(start)

    def read_blocks() -> Iterator[Block]:
        block_row_count = max(_BLOCK_BYTES // row_dtype.itemsize, 2)
        previous_numbers = np.empty(0, np.uint32)
        for read_count in range(0, configuration.sample_count, block_row_count):
            rows = np.frombuffer(
                file.read(min(block_row_count, configuration.sample_count - read_count) * row_dtype.itemsize),
                row_dtype,
            )
            numbers = np.concatenate([previous_numbers, rows["number"]])
            if (index := _find_numbering_break(numbers, has_stray_bytes)) is not None:
                sample_number = read_count - len(previous_numbers) + index + 1
                raise InputError(
                    f"{path}: the numbering breaks at sample {sample_number:,}: "
                    f"read as {configuration.format} rows of {row_dtype.itemsize} bytes, it continues "
                    f"{', '.join(map(str, numbers[index : index + 3]))}. The file has stray bytes there, "
                    "or does not match its configuration."
                )
            previous_numbers = numbers[-3:]
            yield (
                np.where(rows["stamp"] == 0xFFFFFFFF, np.nan, rows["stamp"]),
                rows["analog"],
                rows["digital"],
            )

    return notes, read_blocks()


def _open_ascii_data(
    file: BinaryIO, size: int, configuration: Configuration, path: Path
) -> tuple[tuple[str, ...], Iterator[Block]]:
    """Validate the row count of `size` bytes of ASCII data. Return notes and an iterator of blocks."""
    analog_count = len(configuration.channels)
    field_count = 2 + analog_count + configuration.parsed.status_count
    start = file.tell()
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace")

    def read_lines() -> Iterator[tuple[int, str]]:
        text.seek(start)
        for number, line in enumerate(text, 1):
            if (line := line.strip(" \t\n\x1a\0")).strip(","):
                yield number, line

    def parse_lines(chunk: list[tuple[int, str]]) -> NDArray[np.float64]:
        for number, line in chunk:
            if line.count(",") + 1 < field_count or line.rstrip(", ").count(",") + 1 > field_count:
                actual_count = line.count(",") + 1
                raise InputError(
                    f"{path}: line {number} should have {field_count} values, but has {actual_count}."
                )
        try:
            completed_lines = (
                re.sub(r",\s*(?=,|$)", ",nan", row_text)
                if ",," in row_text or " " in row_text or row_text[-1] == ","
                else row_text
                for _, row_text in chunk
            )
            return np.loadtxt(
                completed_lines, delimiter=",", usecols=range(1, field_count), ndmin=2, comments=None
            )
        except ValueError:
            if len(chunk) > 1:
                return np.concatenate([parse_lines([line]) for line in chunk])
            raise InputError(
                f"{path}: line {chunk[0][0]} should hold numbers, not {chunk[0][1][:80]!r}."
            ) from None

    def read_blocks() -> Iterator[Block]:
        declared_lines = islice(read_lines(), configuration.sample_count)
        while chunk := list(islice(declared_lines, _BLOCK_BYTES // (8 * field_count) + 1)):
            rows = parse_lines(chunk)
            yield (
                rows[:, 0],
                rows[:, 1 : 1 + analog_count],
                np.packbits(rows[:, 1 + analog_count :] > 0, 1, "little"),
            )

    if size < configuration.sample_count * field_count:
        raise InputError(
            f"{path}: should hold {configuration.sample_count:,} samples of {field_count} values, "
            f"but has only {size:,} bytes."
        )
    row_count, is_consecutive, previous_number = 0, True, -1
    for row_count, (_, line) in enumerate(read_lines(), 1):
        if row_count >= configuration.sample_count:
            field = line.partition(",")[0].strip()
            number = int(field) if field.isdecimal() and len(field) < 20 else -2
            is_consecutive &= row_count == configuration.sample_count or number == previous_number + 1
            previous_number = number
    return _validate_row_count(row_count, is_consecutive, configuration, path), read_blocks()


def _get_missing_markers(configuration: Configuration) -> tuple[int, ...]:
    is_1991 = configuration.revision == "1991"
    return {
        "ASCII": (99999,),
        "BINARY": (-(2**15), -1) if is_1991 else (-(2**15),),
        "BINARY32": (-(2**31),),
        "FLOAT32": (),
    }[configuration.format]


def _find_missing_samples(
    counts: NDArray[np.float32], marker: int, limits: tuple[float, float]
) -> NDArray[np.intp]:
    """Return the indices at which `counts` holds the missing-data `marker`.

    A marker within `limits` is a valid value if the waveform is continuous there, as it is where a converter
    clips, and at zero crossings under the 1991 marker of -1.
    """
    is_marker = counts == marker
    samples = np.flatnonzero(is_marker)
    if not len(samples) or not (marker == -1 or limits[0] <= marker <= limits[1]):
        return samples
    spans = find_runs(is_marker)
    neighbour_indices = np.stack([spans[:, :1] - 1 - np.arange(4), spans[:, 1:] + np.arange(4)]).clip(
        0, len(counts) - 1
    )
    values = np.where(is_marker[neighbour_indices], np.nan, counts[neighbour_indices])
    max_neighbour_step = np.fmax.reduce(np.abs(np.diff(values)), axis=(0, 2), initial=0)
    jump = np.fmax.reduce(np.abs(values[:, :, 0] - marker), axis=0, initial=0)
    is_continuous = (jump <= 1.5 * max_neighbour_step + 64) & (marker == -1 or not is_marker.all())
    return samples[~np.repeat(is_continuous, spans[:, 1] - spans[:, 0])]
