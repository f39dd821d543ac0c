"""All that a plan needs of one record, once its channels are selected: the unit that is cached."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rig.events import Defect
from rig.records.record import Record
from rig.records.recorded_trip import find_trip_edges, select_recorded_trip
from rig.records.replay import Replay, prepare_replay
from rig.records.signals import Signals


class ReplayRequest(NamedTuple):
    """The values that determine a replay, besides the record."""

    references: Mapping[str, str]
    nominal_hz: float
    inception_s: float
    must_trip: bool
    encoding: str | None
    #: Whether the row evaluates more than its first trip.
    lists_outputs: bool = False


@dataclass(frozen=True)
class PreparedRecord:
    replay: Replay
    #: From the digital channels; NaN if they show none.
    recorded_trip_ms: float
    station: str
    triggered: str

    @classmethod
    def from_record(cls, record: Record, request: ReplayRequest) -> Self:
        references, nominal_hz, inception_s, must_trip, _, lists_outputs = request
        replay = prepare_replay(record, references, nominal_hz, inception_s, must_trip, lists_outputs)
        trip = select_recorded_trip(find_trip_edges(record, inception_s))
        return cls(replay, trip.time_s * 1e3 if trip else math.nan, record.station, record.triggered)

    def to_bytes(self) -> bytes:
        """Return a line of JSON followed by the samples. Unlike a pickle, loading it runs no code."""
        replay, signals = vars(self.replay).copy(), vars(self.replay.signals).copy()
        samples = np.vstack([signals.pop("time"), signals.pop("values")]).astype("<f8")
        replay |= {"signals": signals, "samples": [self.replay.samples.start, self.replay.samples.stop]}
        header = json.dumps(vars(self) | {"replay": replay}, default=lambda array: array.tolist())
        return b"\n".join([header.encode(), samples.tobytes()])

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        header, _, data = content.partition(b"\n")
        fields = json.loads(header)
        replay = fields.pop("replay")
        signals = replay.pop("signals")
        samples: NDArray[np.float64] = np.frombuffer(data, "<f8").reshape(len(signals["names"]) + 1, -1)
        for name, value in signals.items():
            signals[name] = tuple(value) if name in ("names", "notes") else np.array(value, np.float64)
        replay |= {
            "signals": Signals(time=samples[0], values=samples[1:], **signals),
            "samples": range(*replay["samples"]),
            "defect": replay["defect"] and Defect(*replay["defect"]),
        }
        return cls(Replay(**replay), **fields)
