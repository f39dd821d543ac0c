"""The waveform excerpts that a report plots, stored with the run so that rendering needs no event source."""

import io
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.closed_loop import apply_logged_switching
from rig.campaign.listed_shots import interleave_shots, select_trip_misoperations
from rig.campaign.run_directory import WAVEFORMS_FILE, Run
from rig.campaign.tally import MAX_EXAMPLES, Tally, count_judged
from rig.events import EventSource

_MARGIN_BEFORE_MS = 50.0
_MARGIN_AFTER_MS = 120.0
_MAX_UNCROPPED_MS = 400.0
_MAX_POINT_COUNT = 3000


@dataclass(frozen=True)
class Excerpt:
    shot: int
    channels: tuple[str, ...]
    #: From the first sample that was played.
    time_ms: NDArray[np.float64]
    #: (channel, point) in primary amperes and volts.
    values: NDArray[np.float32]
    #: The shot's row in the log.
    row: dict[str, str]


def _select_shots(run: Run, tally: Tally) -> list[int]:
    """Select listed misoperations, then a plan's first records or the slowest trip."""
    misoperations = interleave_shots(
        select_trip_misoperations(tally, expect) for expect in ("trip", "restrain")
    )
    if run.manifest.origin.source_kind.is_itemised:
        other_shots = list(range(min(MAX_EXAMPLES, count_judged(tally.count_outcomes()))))
    else:
        other_shots = [tally.slowest_trip[1]] if tally.slowest_trip else []
    return sorted(list(dict.fromkeys(chain(misoperations, other_shots)))[:MAX_EXAMPLES])


def _compute_window_ms(row: dict[str, str]) -> tuple[float, float]:
    """Return the start and end of the time window to plot for the shot in `row`."""
    end_ms = float(row["end_at_ms"])
    marker_times_ms = [max(0, float(row[name])) for name in ("inception_at_ms", "trip_at_ms") if row[name]]
    if end_ms <= _MAX_UNCROPPED_MS or not marker_times_ms:
        return max(0, end_ms - _MAX_UNCROPPED_MS), end_ms
    return max(0, min(marker_times_ms) - _MARGIN_BEFORE_MS), max(marker_times_ms) + _MARGIN_AFTER_MS


def store_excerpts(run: Run, tally: Tally, source: EventSource) -> None:
    """Write the waveforms of the shots that the report plots, reading their events from `source`."""
    arrays: dict[str, Any] = {}
    for shot in _select_shots(run, tally):
        row = run.read_row(shot)
        events = apply_logged_switching(next(source.batches([shot])), row)
        sample_indices = np.arange(events.waveforms.shape[2])
        start, stop = (round(edge_ms * events.rate_hz / 1e3) for edge_ms in _compute_window_ms(row))
        sample_indices = sample_indices[start : stop : (stop - start) // _MAX_POINT_COUNT + 1]
        arrays |= {
            f"{shot}/channels": np.array(events.channels),
            f"{shot}/time_ms": sample_indices * 1e3 / events.rate_hz,
            f"{shot}/values": events.waveforms[0][:, sample_indices],
            f"{shot}/cells": np.array(list(row.values())),
        }
    content = io.BytesIO()
    np.savez_compressed(content, **arrays)
    run.output.write_file(WAVEFORMS_FILE, content.getvalue())


def read_excerpts(run: Run) -> list[Excerpt]:
    """Return the waveform excerpts stored with `run`, in shot order."""
    if not (run.directory / WAVEFORMS_FILE).exists():
        return []
    with np.load(run.directory / WAVEFORMS_FILE, allow_pickle=False) as archive:
        return [
            Excerpt(
                shot,
                tuple(archive[f"{shot}/channels"].tolist()),
                archive[f"{shot}/time_ms"],
                archive[f"{shot}/values"],
                dict(zip(run.read_column_types(), archive[f"{shot}/cells"].tolist(), strict=True)),
            )
            for shot in sorted({int(name.partition("/")[0]) for name in archive.files})
        ]
