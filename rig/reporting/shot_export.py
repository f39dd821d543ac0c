"""The export of one shot of a run as COMTRADE."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rig.campaign.closed_loop import apply_logged_switching
from rig.campaign.run_directory import Run
from rig.campaign.traces import read_observed_edges
from rig.events import find_edges
from rig.outcome import TIME_TOLERANCE_S
from rig.records import write_events, write_record
from rig.records.recorded_outputs import OutputColumns


def _build_output_channels(
    run: Run, row: Mapping[str, str], time_s: NDArray[np.float64]
) -> dict[str, NDArray[np.bool_]]:
    """Return the state of each output at `time_s` in the shot of `row`; none if the shot did not finish."""
    logged_edges = read_observed_edges(dict(row), run.manifest.relays["relay"].bench)
    channels = {}
    for name, logged_s in logged_edges.times_s.items():
        edges_s = list(logged_s)
        if len(logged_edges.times_s) == len(edges_s) == 1 and run.manifest.relays["relay"].table:
            # The shot ended at its trip, and the host's execution of the table continues it.
            trace = run.read_trace(int(row["shot"]))
            edges_s += [edge.at_s for edge in find_edges(trace.outputs[name], trace.rate_hz)[1:]]
        passed_counts = np.searchsorted(np.minimum(edges_s, time_s[-1]), time_s + TIME_TOLERANCE_S, "right")
        channels[name] = passed_counts % 2 == 1
    return channels


def export_shot(run: Run, row: Mapping[str, str], output_path: Path) -> None:
    """Export the shot in `row` to `output_path`: a .cfg, or a directory that also receives a plan."""
    shot = int(row["shot"])
    events = apply_logged_switching(next(run.load_source().batches([shot])), row)
    time_s = np.arange(events.waveforms.shape[2]) / events.rate_hz
    outputs = _build_output_channels(run, row, time_s)
    digital = {"INCEPTION": time_s >= events.inception_s[0]}
    digital |= {name.upper(): states for name, states in outputs.items()}
    if output_path.suffix:
        write_record(output_path, events, digital)
    else:
        channel_fields = {OutputColumns.from_output(name.lower()).channel: name.upper() for name in outputs}
        write_events(output_path, [events], [f"shot-{shot}"], digital, channel_fields)
