"""The view of a shot: what its page states and plots. `shot_page` renders it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rig.campaign.listed_shots import select_listed_shots
from rig.campaign.output_columns import EDGES_SUFFIX
from rig.campaign.rows import Row, iter_shots
from rig.campaign.run_directory import VIEWS_FILE, Run
from rig.campaign.traces import (
    CONFIRMATION_COUNT,
    TRIP_VOTE,
    ObservedEdges,
    RelayTrace,
    TraceReader,
    build_trace,
)
from rig.events import TRIP, EdgesByOutput, Events, get_input_unit
from rig.expectations import describe_window
from rig.files import require_new_file, write_atomically
from rig.outcome import CORRECT_OUTCOMES
from rig.relay.explanation import TableVotes
from rig.relay.interface import HostRelay, RelayUnderTest
from rig.relay.planes import Plane, build_plane
from rig.relay.trace import TRIP_MARGIN
from rig.reporting.document import LinkCell, StatusStyle
from rig.reporting.shot_page import Contribution, Explanation, Panel, Series, ShotView, render_shot_page
from rig.settings import Settings

if TYPE_CHECKING:
    from rig.reporting.report_data import ReportData

#: A longer shot is cropped around its decision. A report's views share one file, so they hold less.
MAX_VIEW_SAMPLES, MAX_REPORT_VIEW_SAMPLES = 60_000, 5_000
_MAX_CONTRIBUTIONS = 6
_MAX_OPEN_SIGNALS = 4


@dataclass(frozen=True)
class _TracedRelay:
    #: The relay's part in the run, as the page names it.
    label: str
    trace: RelayTrace
    #: Its outcome in words, if it was evaluated.
    result: str = ""

    @property
    def conventional_settings(self) -> Settings:
        votes = self.trace.table_votes
        return (
            votes.table.settings if votes and votes.table.description.card.get("model") == "hand-set" else {}
        )


def _find_deciding_sample(trace: RelayTrace, event: Events) -> tuple[int, bool]:
    """Return the first trip's sample and True, or else the sample that came closest to a trip and False."""
    if TRIP in trace.outputs and trace.outputs[TRIP].any():
        return int(trace.outputs[TRIP].argmax()), True
    start = min(int(np.nan_to_num(event.inception_s[0]) * trace.rate_hz) + 1, len(trace.time_s) - 1)
    margins = np.nan_to_num(trace.signals.get(TRIP_MARGIN, 0 * trace.time_s), nan=-np.inf)
    return start + int(margins[start:].argmax()), False


def _explain_votes(relay: _TracedRelay, votes: TableVotes, event: Events) -> Explanation | None:
    trace, first_sample = relay.trace, votes.table.settling_samples
    sample, has_tripped = _find_deciding_sample(trace, event)
    if sample <= first_sample:
        return None
    # NaN, for an event without an inception, fails the comparison too.
    if first_sample <= (inception_sample := event.inception_s[0] * trace.rate_hz) < sample:
        reference, reference_text = int(inception_sample), "the last sample before inception"
    else:
        reference, reference_text = int(np.nanargmin(votes.votes[:sample])), "the lowest earlier vote"
    changes, features = votes.compute_contributions(reference, sample), votes.table.description.features
    contributions = [
        Contribution(
            features[index].name,
            features[index].unit,
            float(votes.features[reference, index] * features[index].step),
            float(votes.features[sample, index] * features[index].step),
            float(changes[index]),
        )
        for index in np.argsort(-abs(changes), kind="stable")[:_MAX_CONTRIBUTIONS]
        if changes[index]
    ]
    text = (
        f"At sample {sample} ({1e3 * trace.time_s[sample]:.2f} ms), where it "
        f"{'tripped' if has_tripped else 'came closest to a trip'}, "
        f"the vote was {votes.votes[sample]:+,.1f}. "
        f"At sample {reference}, {reference_text}, it was {votes.votes[reference]:+,.1f}. "
        + ("These features moved it most." if contributions else "No feature moved it.")
    )
    return Explanation(f"{relay.label}: {trace.relay_name}", text, contributions)


def _crop_samples(trace: RelayTrace, window_s: tuple[float, float]) -> slice:
    return slice(math.ceil(window_s[0] * trace.rate_hz), math.ceil(window_s[1] * trace.rate_hz))


def _build_panels(
    relays: Sequence[_TracedRelay], explanations: Mapping[str, Explanation], window_s: tuple[float, float]
) -> Iterator[Panel]:
    """Yield the inputs, each relay's vote and outputs, and then each relay's signals."""

    def build_series(trace: RelayTrace, name: str, values: np.ndarray) -> Series:
        samples = _crop_samples(trace, window_s)
        return Series(name, 1e3 * samples.start / trace.rate_hz, 1e3 / trace.rate_hz, values[samples])

    series_by_signal: dict[str, dict[str, Series]] = {}
    for relay in relays:
        for name, values in relay.trace.inputs.items():
            signal = name[:-1] if len(name) > 1 and name[-1] in "abcn" else name
            series_by_signal.setdefault(signal, {}).setdefault(name, build_series(relay.trace, name, values))
    for series in series_by_signal.values():
        yield Panel("Inputs", ", ".join(series), get_input_unit(next(iter(series))), list(series.values()))
    for relay in relays:
        trace = relay.trace
        if votes := trace.table_votes:
            for name, title, values, threshold in (
                (TRIP_VOTE, "vote", votes.votes, 0),
                (
                    CONFIRMATION_COUNT,
                    "confirmation count",
                    # The count is limited, so that its rise to the threshold stays visible.
                    votes.confirmation_counts.clip(max=votes.table.groups[votes.group].confirm),
                    votes.table.groups[votes.group].confirm,
                ),
            ):
                yield Panel(relay.label, title, "", [build_series(trace, name, values)], threshold, "steps")
        elif TRIP_MARGIN in trace.signals:
            margins = build_series(trace, TRIP_MARGIN, trace.signals[TRIP_MARGIN])
            yield Panel(relay.label, TRIP_MARGIN, "", [margins], 0)
        if trace.outputs:
            outputs = [build_series(trace, name, values) for name, values in trace.outputs.items()]
            yield Panel(relay.label, "outputs", "", outputs, style="outputs")
    for relay in relays:
        trace = relay.trace
        if trace.table_votes:
            units = {feature.name: feature.unit for feature in trace.table_votes.table.description.features}
        else:
            units = {name: "" for name in trace.signals if name != TRIP_MARGIN}
        explanation = explanations.get(relay.label)
        open_names = [item.name for item in explanation.contributions] if explanation else list(units)
        for name, unit in units.items():
            is_open = relay is relays[0] and name in open_names[:_MAX_OPEN_SIGNALS]
            series_list = [build_series(trace, name, trace.signals[name])]
            yield Panel(relay.label, name, unit, series_list, is_optional=True, is_open=is_open)


def _list_windows_ms(event: Events, trace: RelayTrace) -> Iterator[tuple[str, float, float]]:
    """Yield the output, start and end of each window in which an output must close."""
    for name, expectation in event.get_expectations(0).items():
        for window in expectation.windows:
            start_s = float(event.inception_s[0])
            if after := window.after:
                is_closed = trace.outputs.get(after.output, np.zeros(0, bool))
                edge_times_s = trace.time_s[np.flatnonzero(np.diff(is_closed, prepend=False))]
                start_s = next(iter(edge_times_s[2 * after.number - 1 - after.is_rising :]), math.nan)
            if math.isfinite(start_s):
                end_s = min(start_s + window.limit_s, event.duration_s)
                yield name, 1e3 * (start_s + window.min_operate_s), 1e3 * end_s


def _describe_expectations(event: Events) -> Iterator[tuple[str, str]]:
    for name, expectation in event.get_expectations(0).items():
        windows = ", then ".join(map(describe_window, expectation.windows))
        yield f"Expected of {name}", f"closes {windows}" if windows else "stays open"


def _select_plane(relays: Sequence[_TracedRelay], settings: Settings) -> tuple[Plane | None, _TracedRelay]:
    """Return the plane of the first of `relays` whose inputs have one, preferring a conventional relay."""
    ratings = {name: settings[name] for name in settings.keys() & {"mva", "hv_kv", "lv_kv", "vector_group"}}
    for relay in sorted(relays, key=lambda relay: not relay.conventional_settings):
        samples_per_cycle = relay.trace.rate_hz / float(settings["frequency_hz"])
        if plane := build_plane(
            relay.trace.inputs, samples_per_cycle, relay.conventional_settings or ratings
        ):
            return plane, relay
    return None, relays[0]


def _build_view(
    event: Events,
    relays: Sequence[_TracedRelay],
    *,
    anchor: str,
    title: str,
    tone: StatusStyle,
    fields: Mapping[str, str],
    settings: Settings,
    max_sample_count: int,
) -> ShotView:
    trace = relays[0].trace
    notes = [f"{relay.label}: {note}" for relay in relays for note in relay.trace.notes]
    deciding_sample, _ = _find_deciding_sample(trace, event)
    start = max(0, min(deciding_sample - max_sample_count // 2, len(trace.time_s) - max_sample_count))
    window_s = (start / trace.rate_hz, (start + max_sample_count) / trace.rate_hz)
    if len(trace.time_s) > max_sample_count:
        notes.append(
            f"The plots show {max_sample_count:,} of {len(trace.time_s):,} samples, around the decision. "
            "Run.read_trace returns all."
        )
    explanations = {
        relay.label: explanation
        for relay in relays
        if relay.trace.table_votes and (explanation := _explain_votes(relay, relay.trace.table_votes, event))
    }
    plane, plane_relay = _select_plane(relays, settings)
    plane_trace = plane_relay.trace
    plane_samples = _crop_samples(plane_trace, window_s)
    return ShotView(
        anchor=anchor,
        title=title,
        tone=tone,
        results=[
            *((f"{relay.label}: {relay.trace.relay_name}", relay.result) for relay in relays if relay.result),
            *_describe_expectations(event),
        ],
        fields=fields,
        notes=notes,
        explanations=list(explanations.values()),
        panels=list(_build_panels(relays, explanations, window_s)),
        inception_ms=None if math.isnan(event.inception_s[0]) else 1e3 * float(event.inception_s[0]),
        decision_ms=1e3 * float(trace.time_s[deciding_sample]),
        windows_ms=list(_list_windows_ms(event, trace)),
        plane=plane,
        plane_owner=f"{plane_relay.label.lower()} {plane_trace.relay_name}",
        plane_series=[
            Series(
                name,
                1e3 * plane_samples.start / plane_trace.rate_hz,
                1e3 / plane_trace.rate_hz,
                points[plane_samples],
            )
            for name, points in (plane.trajectories.items() if plane else ())
        ],
    )


def _describe_outcome(row: Row, listed_outputs: Sequence[str]) -> str:
    text = f"device {row['device_fault']}" if row["device_fault"] else row["outcome"].replace("_", " ")
    if row["operate_ms"]:
        text += f", {float(row['operate_ms']):+.2f} ms from inception"
    if row["trip_sample"]:
        text += f" (sample {row['trip_sample']})"
    for name in listed_outputs:
        if outcome := row.get(f"{name}_outcome"):
            text += f"; {name}: {outcome.replace('_', ' ')}"
    return f"{text}. {row['remark']}".rstrip()


def render_run_views(reader: TraceReader, shot_indices: Sequence[int], max_sample_count: int) -> bytes:
    """Return one page with the view of each of `shot_indices` in the run of `reader`."""
    run, views = reader.run, []
    manifest, table = run.manifest, run.read_table()
    settings = {
        **(table.settings if table else manifest.relays["relay"].settings),
        **manifest.origin.arguments.get("settings", {}),
        "frequency_hz": manifest.origin.frequency_hz,
    }
    rows = [run.read_row(shot_index) for shot_index in shot_indices]
    for shot_index, row, event in zip(shot_indices, rows, reader.iter_events(shot_indices), strict=True):
        relays = [
            _TracedRelay(
                role.capitalize(),
                reader.build_trace(event, role_row, role),
                _describe_outcome(role_row, manifest.listed_outputs),
            )
            for role in manifest.relays
            if (role_row := run.find_row(shot_index, role))
        ]
        outcomes = {row["outcome"], *(row.get(f"{name}_outcome") for name in manifest.listed_outputs)}
        is_correct = set(filter(None, outcomes)) <= CORRECT_OUTCOMES
        views.append(
            _build_view(
                event,
                relays,
                anchor=f"shot-{shot_index}",
                title=f"Shot {shot_index}: {row.get('record') or row['kind']}",
                tone="warn" if row["outcome"] == "rig_error" else "pass" if is_correct else "fail",
                fields={
                    name: text
                    for name, text in row.items()
                    if text and (name in manifest.parameters or name.endswith((EDGES_SUFFIX, "switching_ms")))
                },
                settings=settings,
                max_sample_count=max_sample_count,
            )
        )
    bench = manifest.relays["relay"].bench
    subtitle = f"{manifest.origin.name} on {bench.name}" + (" (simulated)" if bench.simulated else "")
    return render_shot_page(views, subtitle)


def write_event_view(
    path: Path, event: Events, relay: RelayUnderTest, edges: EdgesByOutput, *, group: int = 0, title: str = ""
) -> None:
    """Write the view of the one `event`, to which `relay` responded with `edges`, as the new file `path`."""
    require_new_file(path)
    trip = next(iter(edges.get(TRIP, ())), None)
    observed = ObservedEdges(
        {name: [edge.at_s for edge in output_edges] for name, output_edges in edges.items()},
        trip.sample if trip else None,
    )
    host_relay = relay if isinstance(relay, HostRelay) and relay.acquisition else None
    trace = build_trace(event, relay.name, relay.acquisition, observed, host_relay, group)
    result = f"tripped at {1e3 * trip.at_s:.2f} ms" if trip else "did not trip"
    view = _build_view(
        event,
        [_TracedRelay("Relay", trace, result)],
        anchor="shot",
        title=title or str(event.kind[0]),
        tone="plain",
        fields={name: text for name, text in next(iter_shots(event, ())).parameters.items() if text},
        settings={**relay.settings, "frequency_hz": relay.frequency_hz or float(event.frequency_hz[0])},
        max_sample_count=MAX_VIEW_SAMPLES,
    )
    write_atomically(path, render_shot_page([view], relay.name))


def link_shot(report_data: ReportData, shot_index: int) -> LinkCell | str:
    """Return a table cell with `shot_index`, which links to the shot's view if the run has it."""
    run: Run = report_data.run
    if (run.directory / VIEWS_FILE).exists() and shot_index in select_listed_shots(
        report_data.tallies["relay"]
    ):
        return LinkCell(str(shot_index), f"{VIEWS_FILE}#shot-{shot_index}")
    return str(shot_index)
