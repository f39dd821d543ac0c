"""The trip time of the recording relay, from the digital channels that are named as trips."""

import re
from typing import NamedTuple

import numpy as np

from rig.records.record import Record

# A trip command takes precedence over an element's operation, which may be set to alarm only.
_TRIP_NAME = re.compile(r"trip|\btrp?\b|откл|跳|出口|ausl[oö]|\baus\b|d[eé]cl|disparo|scatto")
_OPERATE_NAME = re.compile(r"operate|ptrc.*op|\b(z\d|dist|diff?|ioc\d?|toc\d?|\d\d[a-z]?\d?) op\b|сраб|动作")  # noqa: RUF001
_EXCLUDED_NAME = re.compile(
    r"block|\bblk|start|pick|\bpkp|superv|circuit|\btcs|coil|alarm|fail|retrip|\bar\b|reclos|\brx\b|rec(ei)?v|"
    r"remote|ready|reset|enable|\bled\b|test|tripped|\bnot?\b|\bбл|пуск|цеп|неиспр|положен|отключен[оа]?\b|"  # noqa: RUF001
    r"\bрпо|апв|位|闭锁|启动|告警|重合|远"  # noqa: RUF001
)


# Trip outputs of one decision rise together. Channels further apart report different elements or stages.
_MAX_SPREAD_S = 0.005


class TripEdge(NamedTuple):
    time_s: float
    channel_name: str
    channel_index: int


def _find_channels(record: Record, pattern: re.Pattern[str]) -> list[int]:
    names = (name.lower().replace("_", " ") for name in record.digital_names)
    return [i for i, name in enumerate(names) if pattern.search(name) and not _EXCLUDED_NAME.search(name)]


def find_trip_edges(record: Record, inception_s: float) -> list[TripEdge]:
    """Return the first rising edge from `inception_s` on of each channel named as a trip, earliest first."""
    start = max(int(np.searchsorted(record.time, np.nan_to_num(inception_s))), 1)
    for pattern in (_TRIP_NAME, _OPERATE_NAME):
        edges = []
        for index in _find_channels(record, pattern):
            bits = record.unpack_digital_channel(index)[start - 1 :]
            for offset in np.flatnonzero(bits[1:] > bits[:-1])[:1]:
                time_s = float(record.time[start + offset])
                edges.append(TripEdge(time_s, record.digital_names[index], index))
        if edges:
            return sorted(edges, key=lambda edge: edge.time_s)
    return []


def select_recorded_trip(edges: list[TripEdge]) -> TripEdge | None:
    """Return the first of `edges`, or None if there is none or they disagree on the time."""
    return edges[0] if edges and edges[-1].time_s - edges[0].time_s <= _MAX_SPREAD_S else None


def propose_trip_channels(record: Record, inception_s: float) -> str | None:
    """Return the field `recorded_trip_channel` for `record`, or None if its names do not decide it.

    That is the channel of the recorded trip or, if none rises, every channel that is named as a trip.
    """
    edges = find_trip_edges(record, inception_s)
    if trip := select_recorded_trip(edges):
        indices = [trip.channel_index]
    else:
        indices = [] if edges else _find_channels(record, _TRIP_NAME) or _find_channels(record, _OPERATE_NAME)
    names = record.digital_names
    references = (
        names[index]
        if names.count(names[index]) == 1 and names[index][0].isalpha() and "|" not in names[index]
        else str(index + 1)
        for index in indices
    )
    return " | ".join(references) or None
