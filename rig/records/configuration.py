"""Parsing of a COMTRADE configuration (IEEE C37.111), normalised for the `comtrade` package."""

import io
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rig.errors import InputError
from rig.records.record import MAX_CHANNELS, Channel
from rig.records.units import parse_unit

if TYPE_CHECKING:
    import comtrade

MAX_CONFIGURATION_BYTES = 2_000_000
MAX_RATES = 10_000

_TIME_STAMP = re.compile(r".*\d+\s*:\s*\d+\s*:\s*\d+(?:\.(\d*))?")
_NUMERIC_LINE = re.compile(r"\+?[\d.]+([eE][-+]?\d+)?[\d\s.,]*")
_DATA_TYPES = ("ASCII", "BINARY", "BINARY32", "FLOAT32")


@dataclass(frozen=True)
class Configuration:
    parsed: comtrade.Cfg
    channels: tuple[Channel, ...]
    station: str
    revision: str
    start_time: str
    trigger_time: str
    #: The duration of one time stamp count.
    stamp_unit_s: float

    @property
    def format(self) -> str:
        return self.parsed.ft.upper()

    @property
    def sample_count(self) -> int:
        return self.parsed.sample_rates[-1][1]


def parse_configuration(text: str, path: Path) -> Configuration:
    """Parse the configuration `text`. `path` prefixes any error."""
    lines = [line.strip() for line in re.split(r"\r*\n|\r", text.replace("\x1a", "").replace("\0", ""))]
    numbered_lines = [(number, line) for number, line in enumerate(lines, 1) if line]
    count_match = (
        re.match(r"\d*\s*,\s*(\d{1,18})\s*A\s*,\s*(\d{1,18})\s*D", numbered_lines[1][1], re.I)
        if numbered_lines[1:]
        else None
    )
    if not count_match:
        raise InputError(f"{path}: is not COMTRADE: its second line should count channels, like 12,8A,4D.")
    analog_count, digital_count = int(count_match[1]), int(count_match[2])
    expected_end = 2 + analog_count + digital_count
    if analog_count + digital_count > MAX_CHANNELS:
        raise InputError(
            f"{path}: declares {analog_count + digital_count:,} channels, "
            f"above the limit of {MAX_CHANNELS:,}."
        )
    actual_end = next(
        (i for i, (_, line) in enumerate(numbered_lines) if i > 1 and "," not in line), len(numbered_lines)
    )
    if actual_end != expected_end:
        raise InputError(
            f"{path}: declares {analog_count + digital_count} channels, but describes {actual_end - 2}."
        )
    data_type_index = next(
        (i for i in range(expected_end, len(numbered_lines)) if numbered_lines[i][1].upper() in _DATA_TYPES),
        None,
    )
    if data_type_index is None:
        raise InputError(f"{path}: is truncated, or its data type is none of {', '.join(_DATA_TYPES)}.")

    trailing_lines = [line for _, line in numbered_lines[expected_end:data_type_index]]
    dates = [line for line in trailing_lines[-2:] if not _NUMERIC_LINE.fullmatch(line)]
    timing_lines = trailing_lines[: len(trailing_lines) - len(dates)]
    if len(timing_lines) > 1 and "," in timing_lines[1]:  # The power frequency may be left blank.
        timing_lines.insert(0, "")
    if len(timing_lines) > MAX_RATES + 2:
        raise InputError(
            f"{path}: has {len(timing_lines) - 2:,} sample rates, above the limit of {MAX_RATES:,}."
        )
    multiplier = [
        line for _, line in numbered_lines[data_type_index + 1 : data_type_index + 2] if "," not in line
    ]

    import comtrade  # It loads pandas where that is installed.

    # The package rejects an invalid date, and reads the multiplier only for standard revision years.
    normalized_lines = [",,1999", f"{analog_count + digital_count},{analog_count}A,{digital_count}D"]
    normalized_lines += [_normalize_analog_line(line) for _, line in numbered_lines[2 : 2 + analog_count]]
    normalized_lines += [
        "0," + line.split(",")[1] for _, line in numbered_lines[2 + analog_count : expected_end]
    ]
    normalized_lines += [*timing_lines, "", "", numbered_lines[data_type_index][1], *multiplier]
    stream = io.StringIO("\n".join(normalized_lines) + "\n")
    parsed = comtrade.Cfg(ignore_warnings=True)
    try:
        parsed.read(stream)
    except (ValueError, TypeError) as error:
        line_index = stream.getvalue().count("\n", 0, stream.tell()) - 1
        location = (
            f"line {numbered_lines[line_index][0]}"
            if line_index < expected_end
            else "the frequency, sample rates or time multiplier"
        )
        raise InputError(f"{path}: cannot read {location}: {error}.") from None
    _validate_configuration(parsed, len(timing_lines) - 2, path)

    title = [field.strip() for field in numbered_lines[0][1].split(",")]
    revision = title.pop() if len(title) > 2 else ""
    has_nanoseconds = any((stamp := _TIME_STAMP.match(date)) and len(stamp[1] or "") > 6 for date in dates)
    return Configuration(
        parsed,
        tuple(_build_channel(channel, parsed.ft.upper()) for channel in parsed.analog_channels),
        station=", ".join(filter(None, title)),
        revision=revision or "1991",
        start_time=dates[0] if dates else "",
        trigger_time=dates[-1] if dates else "",
        stamp_unit_s=(parsed.timemult or 1) * (1e-9 if has_nanoseconds else 1e-6),
    )


def _normalize_analog_line(line: str) -> str:
    """Return the analog channel `line` with exactly 13 fields, and 0 for each empty number."""
    fields = [field.strip() for field in line.rstrip(", ").split(",")]
    if len(fields) > 13 and fields[-1].upper() in ("P", "S") and not re.fullmatch(r"[-+\d.eE]+", fields[5]):
        fields[1:-11] = [" ".join(fields[1:-11])]  # Commas in the name.
    elif len(fields) > 13:
        fields[5] = "too many fields; are there decimal commas?"
    fields += [""] * (13 - len(fields))
    return ",".join(["0", *fields[1:6], *(field or "0" for field in fields[6:])])


def _validate_configuration(parsed: comtrade.Cfg, rate_line_count: int, path: Path) -> None:
    if parsed.nrates != rate_line_count or parsed.ft.upper() not in _DATA_TYPES:
        raise InputError(f"{path}: declares {parsed.nrates} sample rates, but lists {rate_line_count}.")
    ends = [0, *(end for _, end in parsed.sample_rates)]
    if ends != sorted(ends) or not all(0 <= rate < 1e12 for rate, _ in parsed.sample_rates):
        raise InputError(f"{path}: each sample rate must be 0 or more, and end after the one before it.")
    if not 0 <= parsed.timemult < math.inf:
        raise InputError(f"{path}: the time multiplier must be positive, not {parsed.timemult}.")
    for number, channel in enumerate(parsed.analog_channels, 1):
        if not all(abs(value) < 1e30 for value in (channel.a, channel.b, channel.skew)):
            raise InputError(f"{path}: channel {number} has a multiplier, offset or skew that is not finite.")


def _build_channel(channel: comtrade.AnalogChannel, data_type: str) -> Channel:
    unit = parse_unit(channel.uu)
    has_ratio = 0 < channel.primary < math.inf and 0 < channel.secondary < math.inf
    return Channel(
        name=channel.name,
        unit=channel.uu,
        phase=channel.ph,
        circuit=channel.ccbm,
        skew_s=channel.skew * 1e-6,
        secondary={"S": True, "P": False}.get(channel.pors.upper()[:1], (unit and unit.secondary) or None),
        ratio=channel.primary / channel.secondary if has_ratio else None,
        # A multiplier of exactly 1 usually means that the file holds real numbers, not counts.
        step=0.0 if data_type == "FLOAT32" or (data_type, channel.a) == ("ASCII", 1) else abs(channel.a),
    )
