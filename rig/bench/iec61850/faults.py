"""The process-bus faults that `rig stress` injects into one stream."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rig.bench.iec61850.sampled_values import MAX_COUNT, QUALITY_INVALID, StreamFrames
from rig.bench.interface import TransportFault
from rig.errors import InputError

#: A failed converter reads this multiple of the stream's largest value.
_INVALID_VALUE_FACTOR = 10

type Selection = NDArray[np.int64]


def _drop_frames(stream: StreamFrames, selected: Selection) -> StreamFrames:
    return StreamFrames(np.delete(stream.asdus, selected, axis=0), np.delete(stream.times_s, selected))


def _duplicate_frames(stream: StreamFrames, selected: Selection) -> StreamFrames:
    indices = np.sort(np.concatenate([np.arange(len(stream.times_s)), selected]))
    return StreamFrames(stream.asdus[indices], stream.times_s[indices])


def _reorder_frames(stream: StreamFrames, selected: Selection) -> StreamFrames:
    """Send the selected frames and the next one in reverse order, at the time of that one."""
    indices, times_s = np.arange(len(stream.times_s)), stream.times_s.copy()
    span = slice(selected[0], selected[-1] + 2)
    indices[span], times_s[span] = indices[span][::-1].copy(), times_s[span][-1]
    return StreamFrames(stream.asdus[indices], times_s)


def _delay_frames(stream: StreamFrames, selected: Selection) -> StreamFrames:
    """Queue the selected frames until the next one is due, as a congested switch does."""
    times_s, span = stream.times_s.copy(), slice(selected[0], selected[-1] + 2)
    times_s[span] = times_s[span][-1]
    return replace(stream, times_s=times_s)


def _invalidate_samples(stream: StreamFrames, selected: Selection) -> StreamFrames:
    """Mark the selected samples invalid, and replace each current and voltage by a large constant."""
    asdus = stream.asdus.copy()
    peaks = np.abs(asdus["channels"]["value"].astype(np.int64)).reshape(-1, 2, 4).max(axis=(0, 2))
    asdus["channels"]["value"][selected] = np.minimum(_INVALID_VALUE_FACTOR * peaks, MAX_COUNT).repeat(4)
    asdus["channels"]["quality"][selected] |= QUALITY_INVALID
    return replace(stream, asdus=asdus)


def _desynchronise_stream(stream: StreamFrames, selected: Selection) -> StreamFrames:
    """Clear smpSynch, and let the sampling clock fall behind by one sample in ten until it is set again."""
    asdus = stream.asdus.copy()
    asdus["smp_synch"][selected] = 0
    values = asdus.reshape(-1)["channels"]["value"]
    offsets = np.arange(len(selected) * asdus.shape[1])
    indices = selected[0] * asdus.shape[1] + offsets
    values[indices] = values[indices - offsets // 10]
    return replace(stream, asdus=asdus)


FAULTS: dict[str, Callable[[StreamFrames, Selection], StreamFrames]] = {
    "lost frames": _drop_frames,
    "duplicated frames": _duplicate_frames,
    "reordered frames": _reorder_frames,
    "delayed frames": _delay_frames,
    "invalid quality": _invalidate_samples,
    "loss of synchronisation": _desynchronise_stream,
}


def inject_fault(streams: Sequence[StreamFrames], fault: TransportFault, lead_s: float) -> list[StreamFrames]:
    """Return `streams` with `fault` in at least one frame. The event starts `lead_s` into them."""
    if fault.kind not in FAULTS:
        raise InputError(f"There is no process-bus fault {fault.kind!r}, only {', '.join(FAULTS)}.")
    index = fault.stream % len(streams)
    times_s = streams[index].times_s - lead_s
    start, stop = np.searchsorted(times_s, [fault.start_s, fault.start_s + fault.duration_s])
    if start >= len(times_s):
        raise InputError(f"The fault starts at {fault.start_s:g} s, after the event's last frame.")
    disturbed = FAULTS[fault.kind](streams[index], np.arange(start, max(stop, start + 1)))
    return [*streams[:index], disturbed, *streams[index + 1 :]]
