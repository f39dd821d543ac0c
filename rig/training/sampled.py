"""Labelled events as a device's samples, which are small enough to cache between training passes."""

import os
import tempfile
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

from rig.events import Events, EventSource
from rig.progress import track_progress
from rig.simulation.acquisition import Acquisition

_EVENTS_PER_JOB = 250
_MAX_THREADS = 8
#: The samples of one split beyond this size are kept in a temporary file.
_MAX_RESIDENT_BYTES = 8_000_000


class _SpoolFile:
    """A temporary file that threads append arrays to. It is deleted once nothing refers to it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append_codes(self, codes: NDArray[np.int16]) -> SpooledCodes:
        with self._lock:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(codes.tobytes())
        return SpooledCodes(self, offset, codes.shape)

    def read_codes(self, offset: int, shape: tuple[int, ...]) -> NDArray[np.int16]:
        codes = np.empty(shape, np.int16)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(codes.data)
        return codes


@dataclass(frozen=True)
class SpooledCodes:
    file: _SpoolFile
    offset: int
    shape: tuple[int, ...]


@dataclass(frozen=True)
class SampledBatch:
    """A batch of events of one length. Every array has the event as its first axis."""

    #: (event, sample, input). Read `codes`.
    stored_codes: NDArray[np.int16] | SpooledCodes
    rate_hz: float
    #: Infinite for an event without a disturbance.
    inception_s: NDArray[np.float64]
    limit_s: NDArray[np.float64]
    must_trip: NDArray[np.bool_]
    condition: NDArray[np.str_]
    #: Events with the same value stay in the same split.
    split_group: NDArray[np.int64]
    #: The sampling density of its windows, relative to a simulated event's.
    weight: float = 1.0
    #: The shortest operate time that counts as a trip: one for each event, or one for all.
    min_operate_s: NDArray[np.float64] | float = 0.0
    #: The kinds of the events that it was sampled from, for the model card.
    kind_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.must_trip)

    @property
    def codes(self) -> NDArray[np.int16]:
        stored = self.stored_codes
        return (
            stored.file.read_codes(stored.offset, stored.shape)
            if isinstance(stored, SpooledCodes)
            else stored
        )

    @property
    def sample_count(self) -> int:
        return self.stored_codes.shape[1]

    @property
    def age_s(self) -> NDArray[np.float64]:
        """The time since inception, with shape (event, sample)."""
        return np.arange(self.sample_count) / self.rate_hz - self.inception_s[:, None]


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to `items` in a thread pool. The solver and the kernels release the GIL."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
        return list(pool.map(function, items))


def sample_events(events: Events, acquisition: Acquisition) -> SampledBatch:
    return SampledBatch(
        acquisition.sample_events(events).codes,
        acquisition.rate_hz,
        np.nan_to_num(events.inception_s, nan=np.inf),
        events.limit_s,
        events.must_trip,
        events.condition,
        events.number if events.split_group is None else events.split_group,
        min_operate_s=events.min_operate_s,
        kind_names=tuple(np.unique(events.kind).tolist()),
    )


def _merge_equal_lengths(batches: list[SampledBatch]) -> list[SampledBatch]:
    """Return `batches` with those of one length joined, since each pass has a cost for each batch."""
    batches_by_length = defaultdict(list)
    for batch in batches:
        batches_by_length[batch.sample_count].append(batch)
    names = [
        item.name for item in fields(SampledBatch) if isinstance(getattr(batches[0], item.name), np.ndarray)
    ]
    return [
        replace(
            members[0],
            kind_names=tuple(dict.fromkeys(name for member in members for name in member.kind_names)),
            **{name: concatenate_field(members, name) for name in names},  # type: ignore[arg-type]
        )
        for members in batches_by_length.values()
    ]


def sample_source(
    source: EventSource, acquisition: Acquisition, label: str, keep_order: bool = True
) -> list[SampledBatch]:
    """Return the samples of all events of `source`. Without `keep_order`, they are batched by length."""
    event_indices, spool = range(len(source)), _SpoolFile()
    with track_progress(label, len(source)) as advance:

        def sample_chunk(start: int) -> list[SampledBatch]:
            job_indices = event_indices[start : start + _EVENTS_PER_JOB]
            batches = [sample_events(events, acquisition) for events in source.batches(job_indices)]
            batches = batches if keep_order else _merge_equal_lengths(batches)
            advance(len(job_indices))
            if sum(batch.codes.nbytes for batch in batches) * len(source) > _MAX_RESIDENT_BYTES * len(
                job_indices
            ):
                return [replace(batch, stored_codes=spool.append_codes(batch.codes)) for batch in batches]
            return batches

        return [
            batch
            for batches in map_in_threads(sample_chunk, event_indices[::_EVENTS_PER_JOB])
            for batch in batches
        ]


def concatenate_field(batches: Sequence[SampledBatch], field: str) -> NDArray:
    """Return the per-event array `field`, concatenated over `batches`."""
    return np.concatenate([getattr(batch, field) for batch in batches])
