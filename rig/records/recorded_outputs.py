"""The columns of a plan that give an output's recorded response, and that response as edges."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import MAX_BOUNCE_GAP_S, OutputEdge
from rig.records.plan_columns import BLANK_VALUES, NO_TRIP
from rig.records.record import Record, normalize_channel_name
from rig.records.rows import CsvTable

_TIME = re.compile(r"(?P<number>.*?)\s*(?P<unit>ms|s)?", re.IGNORECASE)
_CHANNEL_NUMBER = re.compile(r"(\d{1,9})(?:[.,]0+)?")
#: A stated time is rounded, as by `rig scan`, to at most this resolution.
_ROUNDING_S = 1e-4


class OutputColumns(NamedTuple):
    """The names of the three columns that can give one output's response."""

    from_first_sample: str
    from_inception: str
    channel: str

    @classmethod
    def from_output(cls, output: str) -> OutputColumns:
        return cls(*(f"recorded_{output}_{suffix}" for suffix in ("ms", "after_inception_ms", "channel")))


class RecordedOutput(NamedTuple):
    #: Times count from the record's first sample.
    edges: tuple[OutputEdge, ...]
    #: The column that gave them.
    column: str
    #: Whether every edge is known, and not only the first closing.
    is_complete: bool


def read_recorded_output(
    table: CsvTable, fields: Mapping[str, str], output: str, record: Record, inception_s: float
) -> RecordedOutput | None:
    """Return the response of `output` that the row `fields` states for `record`; None if it states none.

    Raise InputError if its columns disagree.
    """
    columns, responses = OutputColumns.from_output(output), []
    if (text := fields.get(columns.channel, "")).lower() not in BLANK_VALUES:
        responses.append(RecordedOutput(_read_channel_edges(record, text), columns.channel, True))
    for column, origin_s in ((columns.from_first_sample, 0.0), (columns.from_inception, inception_s)):
        if (text := fields.get(column, "")).lower() not in BLANK_VALUES:
            edges = _parse_closing(table, text, column, origin_s, record)
            responses.append(RecordedOutput(edges, column, not edges))
    for response in responses[1:]:
        _validate_agreement(responses[0], response)
    return next(iter(responses), None)


def _parse_closing(
    table: CsvTable, text: str, column: str, origin_s: float, record: Record
) -> tuple[OutputEdge, ...]:
    """Return the closing at the time `text` after `origin_s`, with an unknown uncertainty."""
    if NO_TRIP.fullmatch(text):
        return ()
    match = _TIME.fullmatch(text)
    if not match or not re.search(r"\d", text):
        raise InputError(f'{column} must be a time in milliseconds or "no trip", not {text[:40]!r}.')
    elapsed_s = table.parse_field(match["number"], column) / (1 if match["unit"] in ("s", "S") else 1e3)
    if not elapsed_s:
        raise InputError(f'{column} is 0, which some test sets report for no trip. Write "no trip" for that.')
    if math.isnan(origin_s):
        raise InputError(f"fill in inception_ms, from which {column} counts.")
    at_s = origin_s + elapsed_s
    if not 0 <= at_s <= record.time[-1] + _ROUNDING_S:
        raise InputError(
            f"{column} gives a closing {1e3 * at_s:,.1f} ms after the first sample, but the record lasts "
            f"{1e3 * record.time[-1]:,.1f} ms. Check the unit and the origin of the time. If the output "
            'closed only after the signals had ended, write "no trip".'
        )
    return (OutputEdge(at_s, math.nan),)


def _validate_agreement(first: RecordedOutput, second: RecordedOutput) -> None:
    """Raise InputError unless the stated time of `second` is a closing of `first`, or neither has any."""
    closings = first.edges[::2]
    if not (closings or second.edges) or any(
        abs(closing.at_s - stated.at_s) <= np.nan_to_num(closing.uncertainty_s) + _ROUNDING_S
        for closing in closings
        for stated in second.edges
    ):
        return
    first_text, second_text = (
        f"{response.column} gives "
        + (f"a closing at {1e3 * response.edges[0].at_s:,.2f} ms" if response.edges else "no closing")
        for response in (first, second)
    )
    raise InputError(f"from the first sample, {first_text}, but {second_text}. Clear the wrong one.")


def _read_channel_edges(record: Record, text: str) -> tuple[OutputEdge, ...]:
    """Return the edges of the channel `text`, or of the logical OR of several that `|` separates."""
    is_closed = np.zeros(len(record.time), np.bool_)
    for reference in [text] if text in record.digital_names else map(str.strip, text.split("|")):
        bits = _read_channel_states(record, reference)
        if bits[0]:
            raise InputError(
                f"the channel {reference!r} is high from the first sample, so it shows no response to this "
                "event. Reset the relay and record it again. A leading - inverts an active-low channel."
            )
        is_closed |= bits
    indices = np.flatnonzero(is_closed[1:] != is_closed[:-1]) + 1
    # An opening and the next closing are contact bounce if they are too close together.
    bounces = 1 + 2 * np.flatnonzero(np.diff(record.time[indices])[1::2] < MAX_BOUNCE_GAP_S - 1e-9)
    indices = np.delete(indices, np.concatenate([bounces, bounces + 1]))
    return tuple(
        OutputEdge(float(at_s), float(at_s - previous_s), is_rising=number % 2 == 0)
        for number, (at_s, previous_s) in enumerate(
            zip(record.time[indices], record.time[indices - 1], strict=True)
        )
    )


def _read_channel_states(record: Record, reference: str) -> NDArray[np.bool_]:
    """Return the states of the digital channel `reference`: a name or a number from 1, inverted by `-`.

    A format without digital channels has them as analog ones of 0 and 1.
    """
    names = record.digital_names or tuple(record.analog_names)
    if reference not in names and (match := re.fullmatch(r"=?[-\N{MINUS SIGN}]\s*([^-].*)", reference)):
        return ~_read_channel_states(record, match[1])
    if number := _CHANNEL_NUMBER.fullmatch(reference):
        indices = [index for index in [int(number[1]) - 1] if 0 <= index < len(names)]
    else:
        normalized = normalize_channel_name(reference)
        indices = [index for index, name in enumerate(names) if name == reference] or [
            index for index, name in enumerate(names) if normalize_channel_name(name) == normalized
        ]
    if len(indices) > 1:
        numbers = " and ".join(str(index + 1) for index in indices)
        raise InputError(f"the digital channels {numbers} are all named {reference!r}. Give the number.")
    if indices and record.digital_names:
        return record.unpack_digital_channel(indices[0]).astype(np.bool_)
    if indices and np.isin(record.analog[indices[0]], (0, 1)).all():
        return record.analog[indices[0]] == 1
    listed = ", ".join(record.digital_names[:24]) + (" ..." if len(record.digital_names) > 24 else "")
    raise InputError(
        f"has no digital channel {reference[:60]!r}. "
        + (f"It has {len(names)}: {listed}." if listed else "It has none, and no such channel of 0 and 1.")
    )
