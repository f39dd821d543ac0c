"""`rig simulate`: a study's events as arrays, or as COMTRADE records with their plan."""

import math
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.event_set import MAX_SHOTS
from rig.errors import InputError
from rig.events import Events
from rig.files import roll_back_on_failure
from rig.progress import track_progress
from rig.relay.loading import filter_settings
from rig.reprs import format_summary
from rig.settings import Settings, apply_overrides
from rig.simulation.study import StudyEvents, StudyReference, load_study
from rig.simulation.study_file import read_ratios

DEFAULT_EVENT_COUNT = 100
MAX_ARRAY_BYTES = 4_000_000_000
MAX_RECORDS = 100_000
DEFAULT_PREFAULT_S = 1.0
MAX_PREFAULT_S = 60.0
#: Whole cycles at both 50 and 60 Hz, so that a relay's sampling instants keep their phase in the event.
_PREFAULT_STEP_S = 0.1


@dataclass(frozen=True)
class Simulation:
    """Lazily simulated events, so that an export never has all of them in memory."""

    source: StudyEvents
    #: The plan of the exported records, if any were written.
    plan: Path | None = None
    #: The CRC-32 of `waveforms` as they were simulated.
    _waveforms_crc: int | None = field(default=None, init=False, compare=False)

    def __repr__(self) -> str:
        source = self.source
        values = {
            "study": source.study.name,
            "events": len(self),
            "seed": source.seed,
            "rate_hz": source.rate_hz,
        }
        return format_summary("Simulation", values | ({"plan": self.plan} if self.plan else {}))

    def validate_replay(self, shots: int | None, seed: int | None, settings: Settings | None) -> None:
        """Raise InputError unless a run with these arguments plays exactly the events of this simulation."""
        study = self.source.study
        own_settings = filter_settings(settings or {}, study.settings)
        if (
            shots not in (None, len(self))
            or seed not in (None, self.source.seed)
            or apply_overrides(study.settings, own_settings, study.name) != study.settings
        ):
            raise InputError(
                f"A simulation fixes its {len(self):,} events, their seed {self.source.seed} and the study's "
                "settings. Give other values to rig.simulate instead."
            )
        if "events" in vars(self) and zlib.crc32(self.waveforms.data) != self._waveforms_crc:
            raise InputError(
                "The simulation's waveforms were modified, but a run simulates its events again. To play "
                "arrays, wrap them as rig.DataSet(waveforms, rate_hz=..., channels=..., expect=...)."
            )

    def __len__(self) -> int:
        return len(self.source)

    def batches(self) -> Iterator[Events]:
        return self.source.batches(range(len(self)))

    @cached_property
    def events(self) -> Events:
        """All events in one batch, with their kinds, inception times and parameters."""
        event_count, metadata_batches = 0, []
        with _track_batches(self) as batches:
            for batch in batches:
                if not event_count:
                    if (size_bytes := len(self) * batch.waveforms[0].nbytes) > MAX_ARRAY_BYTES:
                        raise InputError(
                            f"{len(self):,} events take {size_bytes:,} bytes, above the limit of "
                            f"{MAX_ARRAY_BYTES:,} for one array. Iterate over .batches() instead."
                        )
                    waveforms = np.empty((len(self), *batch.waveforms.shape[1:]), np.float32)
                waveforms[event_count : event_count + len(batch)] = batch.waveforms
                event_count += len(batch)
                metadata_batches.append(replace(batch, waveforms=waveforms[:0]))
        first_batch = metadata_batches[0]
        names = [
            item.name
            for item in fields(first_batch)
            if isinstance(getattr(first_batch, item.name), np.ndarray)
        ]
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(batch, name) for batch in metadata_batches]) for name in names
        }
        parameters = {
            name: np.concatenate([batch.parameters[name] for batch in metadata_batches])
            for name in first_batch.parameters
        }
        listed_outputs = {
            name: np.concatenate([batch.listed_outputs[name] for batch in metadata_batches])
            for name in first_batch.listed_outputs
        }
        arrays["waveforms"] = waveforms
        object.__setattr__(self, "_waveforms_crc", zlib.crc32(waveforms.data))
        return replace(first_batch, **arrays, parameters=parameters, listed_outputs=listed_outputs)

    @property
    def waveforms(self) -> NDArray[np.float32]:
        """(event, channel, sample) in primary amperes and volts, from before the acquisition chain."""
        return self.events.waveforms


def _extend_prefault(batches: Iterable[Events], prefault_s: float) -> Iterator[Events]:
    """Yield each event of `batches` with at least `prefault_s` before its inception."""
    from rig.records.prefault import prepend_prefault

    for events in batches:
        for index, inception_s in enumerate(np.nan_to_num(events.inception_s)):
            added_s = _PREFAULT_STEP_S * math.ceil((prefault_s - inception_s) / _PREFAULT_STEP_S - 1e-9)
            yield prepend_prefault(events[index : index + 1], round(added_s * events.rate_hz))


def simulate(
    study: StudyReference,
    *,
    events: int | None = None,
    seed: int = 1,
    rate_hz: float | None = None,
    settings: Settings | None = None,
    out: str | Path | None = None,
    prefault_s: float = DEFAULT_PREFAULT_S,
    ratios: Mapping[str, float | str] | None = None,
) -> Simulation:
    """Simulate the events that `rig run` plays with `seed`.

    If `out` is given, export them to that directory, each with at least `prefault_s` before its inception.
    `ratios`, such as {"i": 400}, replace the study's CT and VT ratios in the records.
    """
    if not 0 <= prefault_s <= MAX_PREFAULT_S:
        raise InputError(f"--prefault-s must be from 0 to {MAX_PREFAULT_S:g}, not {prefault_s:g}.")
    loaded_study = load_study(study, settings)
    stated_ratios = read_ratios(ratios or {}, loaded_study.channels, loaded_study.settings, "--ratio")
    loaded_study = replace(loaded_study, ratios={**loaded_study.ratios, **stated_ratios})
    events = loaded_study.grid_shots or DEFAULT_EVENT_COUNT if events is None else events
    max_events = MAX_SHOTS if out is None else MAX_RECORDS
    if not 1 <= events <= max_events:
        raise InputError(
            f"The number of events must be at least 1 and at most {max_events:,}, not {events:,}."
        )
    simulation = Simulation(loaded_study.events("test", seed, events, rate_hz))
    if out is None:
        _ = simulation.events  # Simulate now, so that an error in the study is raised here.
        return simulation
    from rig.records import write_events

    with roll_back_on_failure(), _track_batches(simulation) as batches:
        return replace(simulation, plan=write_events(out, _extend_prefault(batches, prefault_s)))


@contextmanager
def _track_batches(simulation: Simulation) -> Iterator[Iterator[Events]]:
    """Yield the batches of `simulation`, and show how many events have been consumed."""

    def iter_batches() -> Iterator[Events]:
        for batch in simulation.batches():
            yield batch
            advance(len(batch))

    with track_progress("Simulating", len(simulation)) as advance:
        yield iter_batches()
