"""A table that classifies rows of features which the host supplies, and the shots that carry those rows.

A device has fewer inputs than a model has features. A row is therefore sent as a few consecutive samples,
the feature program delays the earlier ones, and the device decides on the last.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

from rig.events import Events
from rig.relay import layout
from rig.relay.compiler import CompiledTrees
from rig.relay.features import FeatureSet, Inputs, Output
from rig.relay.signals import delay
from rig.relay.table import SettingGroup, Table
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition

#: Slow enough for any model that fits a board's memory.
_RATE_HZ = 200.0
#: Every board has this many inputs.
_INPUT_COUNT = min(6, layout.MAX_INPUTS)
#: A code equals its input value: the full scale is the largest code, and the filter passes everything.
_ACQUISITION = Acquisition(
    rate_hz=_RATE_HZ,
    cutoff_hz=1e12,
    full_scale={f"x{index}": FULL_SCALE_CODE for index in range(_INPUT_COUNT)},
)


def build_row_table(
    trees: CompiledTrees, name: str, labels: Sequence[str], tripping: Collection[str]
) -> Table:
    """Return the table of `trees`, whose classes are `labels`, for the shots of `build_row_events`."""
    settings = {"frequency_hz": 50.0}
    inputs = Inputs(_ACQUISITION, settings, samples_per_cycle=4)
    last_sample = math.ceil(len(trees.columns) / _INPUT_COUNT) - 1
    outputs = {
        f"feature_{index}": Output(
            delay(inputs[f"x{index % _INPUT_COUNT}"], last_sample - index // _INPUT_COUNT), FULL_SCALE_CODE
        )
        for index in range(len(trees.columns))
    }
    trip_mask = sum(1 << index for index, label in enumerate(labels) if label in tripping)
    features = FeatureSet(outputs, _ACQUISITION, settings, last_sample, None)
    return features.build_table(name, {"default": SettingGroup(trees.ensemble, trip_mask, 1)}, labels)


def build_row_events(counts: NDArray[np.int16]) -> Events:
    """Return one shot for each row of `counts` (row, feature)."""
    row_count = len(counts)
    padded = np.pad(counts, ((0, 0), (0, -counts.shape[1] % _INPUT_COUNT)))
    return Events(
        channels=_ACQUISITION.channels,
        rate_hz=_RATE_HZ,
        waveforms=padded.reshape(row_count, -1, _INPUT_COUNT).transpose(0, 2, 1).astype(np.float32),
        number=np.arange(row_count),
        kind=np.full(row_count, "row"),
        condition=np.full(row_count, ""),
        must_trip=np.zeros(row_count, np.bool_),
        inception_s=np.full(row_count, np.nan),
        limit_s=np.ones(row_count),
        frequency_hz=np.full(row_count, 50.0),
        noise_rms=np.zeros((row_count, _INPUT_COUNT)),
        noise_seed=np.zeros(row_count, np.uint64),
    )
