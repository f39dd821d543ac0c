"""SEL's compressed event reports (.CEV): comma-separated lines that each end in a checksum."""

import csv
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.decoding import decode_text
from rig.records.record import MAX_CHANNELS, Channel, Record
from rig.records.units import split_heading

SUFFIXES: tuple[str, ...] = (".cev",)

MAX_REPORT_BYTES = 50_000_000
#: Reports with fewer samples per cycle are always filtered.
_MIN_RAW_SAMPLES_PER_CYCLE = 16
_MAX_HEADER_BYTES = 100_000
_SCALE_TOLERANCE = 0.08
#: The value of a channel that has no source, such as a remote terminal without a link.
_PLACEHOLDER_VALUE = -99999
_CURRENT_NAME = re.compile(r"I[ABCNGPR][A-Z0-9]{0,3}")
_VOLTAGE_NAME = re.compile(r"V[ABCNS][A-Za-z0-9]{0,4}")


class _Line(NamedTuple):
    #: The file, the line number and the byte offset, for an error message.
    location: str
    #: The bytes before the comma that precedes the checksum.
    content: bytes


def find_files(path: Path) -> tuple[Path, ...]:
    return (path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    (path,) = files
    content = read_bytes(path, MAX_REPORT_BYTES)
    lines = _iter_lines(content, path)
    summary, headings = _read_header(lines, encoding, f"{path}: is truncated at byte {len(content):,}")
    analog_count = headings.index("TRIG")
    digital_names = " ".join(headings[analog_count + 1 :]).split()

    def read_number(name: str, low: float, high: float) -> float | None:
        value = _parse_number(summary.get(name, ""))
        return value if low <= value <= high else None

    samples_per_cycle, cycle_count = read_number("SAM/CYC_A", 1, 1e4), read_number("NUM_OF_CYC", 0.1, 1e6)
    measured_hz, nominal_hz = read_number("FREQ", 40, 70), read_number("NFREQ", 10, 400)
    # The relay's sampling tracks the measured frequency.
    sampling_hz = measured_hz or nominal_hz
    if not (samples_per_cycle and cycle_count and sampling_hz):
        raise InputError(f"{path}: its summary line lacks a valid SAM/CYC_A, NUM_OF_CYC, or FREQ or NFREQ.")
    analog, digital, digital_note = _read_samples(lines, analog_count, len(digital_names))
    if analog.shape[1] < max(round(samples_per_cycle * cycle_count), 2):
        raise InputError(
            f"{path}: should hold {samples_per_cycle * cycle_count:,.0f} samples, but holds "
            f"{analog.shape[1]:,} in its {len(content):,} bytes. It is truncated or lacks lines."
        )

    secondary = {"YES": False, "NO": True}.get(summary.get("PRIM_VAL", "").upper())
    channels = [_build_channel(heading, secondary) for heading in headings[:analog_count]]
    scale = _detect_scale(summary, channels, analog, round(samples_per_cycle))
    notes = {
        1.0: (),
        math.sqrt(2): ("the report is scaled to rms, so currents and voltages are played times 1.414",),
        None: (
            "the summary does not show whether samples are instantaneous (factor 1) or scaled to rms "
            "(factor 1.4142), so each channel needs its factor",
        ),
    }[scale]
    is_named = np.array([name != "*" for name in digital_names[: len(digital)]], np.bool_)
    return Record(
        files=files,
        format="SEL CEV",
        channels=tuple(
            replace(channel, peak_factor=scale or 1.0, needs_factor=channel.needs_factor or not scale)
            if channel.si_unit or _VOLTAGE_NAME.fullmatch(channel.name)
            else channel
            for channel in channels
        ),
        time=np.arange(analog.shape[1]) / (samples_per_cycle * sampling_hz),
        analog=analog,
        frequency_hz=nominal_hz or (50.0 if sampling_hz < 55 else 60.0),
        station=" ".join(filter(None, (summary.get("SID"), summary.get("RID")))),
        triggered="{YEAR}-{MONTH:0>2}-{DAY:0>2} {HOUR:0>2}:{MIN:0>2}:{SEC:0>2}.{MSEC:0>3}".format_map(summary)
        if {"YEAR", "MONTH", "DAY", "HOUR", "MIN", "SEC", "MSEC"} <= summary.keys()
        else "",
        digital_names=tuple(name for name in digital_names[: len(digital)] if name != "*"),
        digital_bytes=np.packbits(digital[is_named], axis=0, bitorder="little"),
        notes=notes + digital_note,
    )


def _iter_lines(content: bytes, path: Path) -> Iterator[_Line]:
    """Yield the lines from the one that starts with "FID" to the settings, after checking their checksums."""
    offset, yielded_count = 0, 0
    for line_number, raw_line in enumerate(content.splitlines(keepends=True), 1):
        location, offset = f"{path}: line {line_number:,} (byte {offset:,})", offset + len(raw_line)
        # A terminal capture keeps the prompt, and the control characters that frame the report.
        line = raw_line.strip(b" \t\r\n\x02\x1a").removeprefix(b"\xef\xbb\xbf")
        if not line or not (yielded_count or line.startswith(b'"FID"')):
            continue
        if line.startswith((b'"SETTINGS"', b"\x03")):
            return
        body, _, checksum = line.rstrip(b",\x03").rpartition(b",")
        expected = b'"%04X"' % ((sum(body) + ord(",")) & 0xFFFF)
        # An editor can re-encode the names in the second line, which do not affect the samples.
        if checksum.upper() != expected and (yielded_count != 1 or body.isascii()):
            raise InputError(
                f"{location}: should end in the checksum {expected.decode()}, not "
                f"{checksum[:20].decode('latin-1')!r}. The file is truncated or corrupt."
            )
        yielded_count += 1
        yield _Line(location, body)
    if not yielded_count:
        raise InputError(
            f'{path}: has no line that starts with "FID" in its {len(content):,} bytes, so it is not a '
            "compressed event report. Retrieve it with the relay's CEV command, or as COMTRADE."
        )


def _read_header(
    lines: Iterator[_Line], encoding: str | None, truncation_message: str
) -> tuple[dict[str, str], list[str]]:
    """Return the fields of the pairs of name and value lines, and the headings of the samples."""

    def split_next_line() -> list[str]:
        if (line := next(lines, None)) is None:
            raise InputError(f"{truncation_message}, before the line of channel names.")
        try:
            (fields,) = csv.reader([decode_text(line.content[:_MAX_HEADER_BYTES], encoding)])
        except csv.Error as error:
            raise InputError(f"{line.location}: is not CSV: {error}.") from None
        if len(line.content) > _MAX_HEADER_BYTES or len(fields) > MAX_CHANNELS:
            raise InputError(
                f"{line.location}: exceeds {_MAX_HEADER_BYTES:,} bytes or {MAX_CHANNELS:,} fields."
            )
        return [field.strip() for field in fields]

    summary: dict[str, str] = {}
    while "TRIG" not in (names := split_next_line())[1:]:
        summary = dict(zip(names, split_next_line(), strict=False)) | summary
    return summary, names


def _read_samples(
    lines: Iterator[_Line], analog_count: int, digital_count: int
) -> tuple[NDArray[np.float32], NDArray[np.uint8], tuple[str, ...]]:
    """Return the analog values and the digital bits, each as (channel, sample), and a note on unread bits."""
    analog_rows, hex_rows, digit_count = [], [], math.ceil(digital_count / 4)
    for location, content in lines:
        fields = content.split(b",", analog_count + 1)
        if len(fields) <= analog_count or fields[analog_count].strip(b'" ') not in (b"", b">", b"*", b">*"):
            raise InputError(f"{location}: should hold {analog_count} values and then the trigger mark.")
        try:
            analog_rows.append(np.array(list(map(float, fields[:analog_count]))))
        except ValueError:  # An unused channel is blank, and an overflowing one holds dollar signs.
            analog_rows.append(np.array([_parse_number(field) for field in fields[:analog_count]]))
        # Digital channels can have a lower rate, and are then blank between their samples.
        hex_rows.append(b"".join(fields[analog_count + 1 :]).translate(None, b'", ') or None)
    with np.errstate(over="ignore"):
        analog = np.array(analog_rows, np.float32).reshape(-1, analog_count).T.copy()
    analog[(analog == _PLACEHOLDER_VALUE) | np.isinf(analog)] = np.nan

    stated_rows = [row for row in hex_rows if row]
    if (
        not stated_rows
        or any(len(row) < digit_count for row in stated_rows)
        or (b"".join(stated_rows).translate(None, b"0123456789abcdefABCDEF"))
    ):
        note = f"the digital channels are not read: each row should hold {digit_count} hexadecimal digits"
        return analog, np.empty((0, analog.shape[1]), np.uint8), (note,) if digital_count else ()
    text = b"".join(row[:digit_count] + b"0" * (digit_count % 2) for row in stated_rows).decode()
    packed = np.frombuffer(bytes.fromhex(text), np.uint8).reshape(len(stated_rows), (digit_count + 1) // 2)
    held_rows = (np.cumsum([row is not None for row in hex_rows]) - 1).clip(0)
    return analog, np.unpackbits(packed, axis=1, count=digital_count)[held_rows].T, ()


def _parse_number(field: str | bytes) -> float:
    try:
        return float(field)
    except ValueError:
        return math.nan


def _build_channel(text: str, secondary: bool | None) -> Channel:
    heading = split_heading(text)
    # Every model reports currents in amperes. Voltages are in V on some and in kV on others.
    unit = heading.unit or ("A" if _CURRENT_NAME.fullmatch(heading.name) else "")
    return Channel(heading.name, unit, secondary=secondary, needs_factor=bool(secondary) or not unit)


def _detect_scale(
    summary: Mapping[str, str], channels: list[Channel], analog: NDArray[np.float32], samples_per_cycle: int
) -> float | None:
    """Return the factor from samples to instantaneous values, or None if the report does not determine it.

    The report does not state whether it is filtered, which scales a sinusoid's amplitude to its rms value.
    The summary has rms values: `IA_PF` before the fault, or `IA` during it.
    """
    if samples_per_cycle < _MIN_RAW_SAMPLES_PER_CYCLE:
        return math.sqrt(2)
    if analog.shape[1] < samples_per_cycle:
        return None
    kernel = np.exp(2j * np.pi * np.arange(samples_per_cycle) / samples_per_cycle) * 2 / samples_per_cycle
    for suffix, stop in (("_PF", samples_per_cycle), ("", None)):
        for prefix in "VI" if suffix else "I":
            rms_by_index = {
                index: rms
                for index, channel in enumerate(channels)
                if channel.name[:2] in (f"{prefix}A", f"{prefix}B", f"{prefix}C")
                and 0 < (rms := _parse_number(summary.get(channel.name + suffix, ""))) < math.inf
            }
            if not rms_by_index:
                continue
            index = max(rms_by_index, key=rms_by_index.__getitem__)
            amplitude = np.abs(np.convolve(analog[index, :stop], kernel, "valid")).max()
            for scale in (1.0, math.sqrt(2)):
                if abs(amplitude * scale / math.sqrt(2) / rms_by_index[index] - 1) < _SCALE_TOLERANCE:
                    return scale
    return None
