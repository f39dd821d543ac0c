"""The reference model of one shot: the samples that a device received, and what it must make of them."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.bench.wire.protocol import NEVER
from rig.properties.steps import Step
from rig.relay.reference import Trace, execute_table
from rig.relay.table import Table

#: For each output, the samples at which it changes. It is open before the first.
type Changes = list[list[int]]


class Prediction(NamedTuple):
    #: Fields of the device's status, by name.
    status: dict[str, Any]
    #: The last sample's features, by label.
    features: dict[str, int]
    changes: Changes


@dataclass
class ShotModel:
    """The shot that `start` began. A device with its own algorithm has no `table`, and so no prediction."""

    start: Step
    table: Table | None
    #: (sample, input). The last row of an analog shot stays on the inputs, and is sampled again.
    codes: NDArray[np.int16]
    is_finished: bool = False
    #: The first sample and the setting group of each change of group.
    _switches: list[tuple[int, int]] = field(default_factory=list)
    _trace: Trace | None = None

    @property
    def received_count(self) -> int:
        return 0 if self.start.analog else len(self.codes)

    def switch_group(self, group: int, at_sample: int) -> None:
        applied = [switch for switch in self._switches if switch[0] < len(self.codes)]
        self._switches = [*applied, (max(at_sample, len(self.codes)), group)]

    def get_codes(self, sample_count: int) -> NDArray[np.int16]:
        return self.codes[np.arange(sample_count).clip(max=len(self.codes) - 1)]

    def predict_shot(self, sample_count: int) -> Prediction:
        """Return the device's state when `sample_count` samples were due. END_AT_TRIP makes it take fewer."""
        table = self.table
        assert table
        status: dict[str, Any] = {
            "trip_sample": NEVER,
            "release_sample": NEVER,
            "taken": 0,
            "group": self.start.group,
            "last_class": 0,
            "tallies": (0,) * table.class_count,
            "digest": 0,
        }
        if not sample_count:
            return Prediction(status, {}, [[] for _ in table.output_names])
        groups = np.full(sample_count, self.start.group)
        for first_sample, group in self._switches:
            groups[first_sample:] = group
        if self._trace is None or self._trace.codes.shape[1] != sample_count:
            self._trace = execute_table(table, self.get_codes(sample_count)[None], groups)
        trace, trip_sample = self._trace, int(self._trace.trip_sample[0])
        count = trip_sample + 1 if self.start.end_at_trip and trip_sample >= 0 else sample_count
        changes = [
            np.flatnonzero(np.diff(is_closed[0, :count], prepend=False)).tolist()
            for is_closed in trace.outputs.values()
        ]
        status |= zip(("trip_sample", "release_sample"), changes[0], strict=False)
        status |= {
            "taken": count,
            "group": int(groups[count - 1]),
            "last_class": int(trace.classes[0, count - 1]),
            "tallies": trace.count_classes(0, count),
            "digest": trace.compute_digest(0, count),
        }
        labels = (f"feature {k} ({feature.name})" for k, feature in enumerate(table.description.features))
        return Prediction(
            status, dict(zip(labels, trace.features[0, count - 1].tolist(), strict=True)), changes
        )
