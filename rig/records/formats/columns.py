"""Construction of a record from a column of stated times and one column of values for each channel."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.records.record import Channel, Record
from rig.records.time_axis import find_gaps, remove_time_rounding

# Variable-step solvers take uneven steps, and a shorter gap than this hides nothing that a relay measures.
_MIN_GAP_S = 1.5e-3
# Oscilloscopes write 9.9e37 for a value out of range.
_MAX_MAGNITUDE = 1e30


def build_record(
    files: tuple[Path, ...],
    format_name: str,
    channels: Sequence[Channel],
    stated_time: NDArray[Any],
    values: NDArray[Any] | Sequence[NDArray[Any]],
    locate_sample: Callable[[int], str],
    time_scale_s: float = 1.0,
    **record_fields: Any,
) -> Record:
    """Return the record of `values` (channel, sample) at `stated_time`, in units of `time_scale_s`.

    `locate_sample` gives the file and the line or offset of a sample index, for an error message.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        analog = np.array(values, np.float32, order="C")
        if not np.abs([analog.max(initial=0), analog.min(initial=0)]).max() <= _MAX_MAGNITUDE:
            analog[np.abs(analog) > _MAX_MAGNITUDE] = np.nan
        time = stated_time.astype(np.float64)
        is_ordered = (np.diff(time, prepend=time[:1]) >= 0) & (np.abs(time) < _MAX_MAGNITUDE)
    if not is_ordered.all():
        index = int(np.argmin(is_ordered))
        raise InputError(f"{locate_sample(index)}: the time {time[index]:g} is missing or runs backwards.")
    if len(time) < 2 or time[-1] <= time[0] or time_scale_s <= 0:
        raise InputError(f"{files[0]}: its time does not advance.")
    precision = float(np.spacing(np.abs(stated_time).max())) if stated_time.dtype == np.float32 else 0.0
    time = remove_time_rounding(time, analog, precision) * time_scale_s
    is_last_at_time = np.diff(time, append=np.inf) > 0  # Solvers repeat a time at a switching event.
    if not is_last_at_time.all():
        time, analog = time[is_last_at_time], np.ascontiguousarray(analog[:, is_last_at_time])
    steps = np.diff(time)
    splices = tuple(int(i) + 1 for i in find_gaps(steps) if steps[i] > _MIN_GAP_S)
    return Record(files, format_name, tuple(channels), time, analog, splices=splices, **record_fields)
