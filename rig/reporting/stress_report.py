"""Renders the summary of `rig stress` as an HTML report with plots, and as lines for the terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.bench.interface import Response
from rig.events import Events
from rig.reporting.coverage_section import build_coverage_section, format_coverage
from rig.reporting.document import (
    Banner,
    Block,
    Bullets,
    Document,
    KeyValueTable,
    Plot,
    Section,
    Text,
    render_html,
)
from rig.reporting.formatting import VERDICT_STYLES, pluralize_count, truncate_text
from rig.reporting.plots import RED, create_figure, render_plot
from rig.reporting.waveform_section import (
    compute_zoom_window_ms,
    format_signal_label,
    group_channels_by_signal,
)

_MAX_PLOTS = 12
_MAX_HEADING_LENGTH = 110


@dataclass(frozen=True)
class FailureSignals:
    """The signals to plot for one failure: a shot, or the last samples of a device session, or neither."""

    event: Events | None = None
    response: Response | None = None
    #: (sample, input)
    codes: NDArray[np.int16] | None = None


def _create_axes(figure: Any, row_count: int) -> Any:
    # A fixed layout draws three times faster than a fitted one.
    figure.set_layout_engine("none")
    margins = {"left": 0.09, "right": 0.99, "top": 0.97, "bottom": 0.4 / figure.get_figheight()}
    return figure.subplots(row_count, sharex=True, squeeze=False, gridspec_kw=margins)[:, 0]


def _plot_shot(event: Events, response: Response) -> Plot:
    trip, signals = response.trip, group_channels_by_signal(event.channels)
    time_ms = (np.arange(event.waveforms.shape[2]) / event.rate_hz - event.inception_s[0]) * 1e3
    trip_ms = (trip.at_s - event.inception_s[0]) * 1e3 if trip else None
    start_ms, end_ms = compute_zoom_window_ms(0, trip_ms, float(event.frequency_hz[0]))
    is_visible = (time_ms >= start_ms) & (time_ms <= end_ms)
    with create_figure(0.8 * len(signals) + 0.5) as figure:
        for axes, rows in zip(_create_axes(figure, len(signals)), signals.values(), strict=True):
            label, factor = format_signal_label(event.channels[rows[0]])
            axes.plot(time_ms[is_visible], event.waveforms[0, rows][:, is_visible].T * factor, lw=0.7)
            axes.set_ylabel(label)
            axes.axvline(0, color="black", ls="--", lw=0.9)
            if trip_ms is not None:
                axes.axvline(trip_ms, color=RED, lw=0.9)
        axes.set_xlabel("Time from inception (ms)")
        return render_plot(figure, "Phases A, B and C are blue, orange and green. A red line is the trip.")


def _plot_failure(signals: FailureSignals) -> list[Block]:
    if signals.event is not None and signals.response is not None:
        return [_plot_shot(signals.event, signals.response)]
    if signals.codes is None:
        return []
    with create_figure(1.6) as figure:
        (axes,) = _create_axes(figure, 1)
        axes.plot(signals.codes, marker="." if len(signals.codes) < 60 else "", lw=0.7)
        axes.set(xlabel="Sample", ylabel="Counts")
        return [render_plot(figure, "The last samples that were sent.")]


def _format_family(family: Mapping[str, Any]) -> str:
    counts = ", ".join(
        f"{count:,} {label.removesuffix('s' * (count == 1))}"
        for label, count in family["counts"].items()
        if count
    )
    sentences = [f"{pluralize_count(family['failures'], 'failure')} ({counts})."] if counts else []
    return " ".join([*sentences, *filter(None, [family["error"]]), *family["notes"]]) or "Nothing was tried."


def _format_failure_heading(failure: Mapping[str, Any]) -> str:
    """Return what went wrong. The violated property alone would read as a statement that it holds."""
    first_sentence = failure["finding"].partition(". ")[0].rstrip(".")
    return truncate_text(f"{failure['family'].capitalize()} failure: {first_sentence}", _MAX_HEADING_LENGTH)


def _has_named_groups(summary: Mapping[str, Any]) -> bool:
    return bool(summary["groups_not_selected"]) or any(
        group["name"] != "default" for group in summary["groups"]
    )


def _list_result_rows(summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    rows = [(name, _format_family(family)) for name, family in summary["families"].items()]
    for group in summary["groups"] if _has_named_groups(summary) else ():
        settings = [
            f"{name} = {value if isinstance(value, str) else f'{value:g}'}"
            for name, value in group["settings"].items()
        ]
        study = ", ".join([f"study {group['study']}", *settings])
        result = (
            f"{pluralize_count(group['failures'], 'failure')} in {pluralize_count(group['shots'], 'shot')}"
        )
        rows.append((f"group {group['name']}", f"{result} ({study})."))
    if summary["coverage"]:
        rows.append(("coverage", format_coverage(summary["coverage"])))
    rows += [(f"group {name}", "Not selected.") for name in summary["groups_not_selected"]]
    return rows + [(name, "Not run: the bench has no serial device.") for name in summary["not_run"]]


def format_summary_lines(summary: Mapping[str, Any], report_name: str) -> list[str]:
    """Return `summary` as lines for the terminal. `report_name` is the file name of its HTML report."""
    lines = []
    for number, failure in enumerate(summary["failures"], 1):
        suffix = "" if failure["new"] else " (a saved case)"
        lines.append(f"{number}. Violated: {failure['property']}{suffix}")
        details = (*failure["case"], f"Observed: {failure['finding']}", failure["replay"], failure["pytest"])
        lines += (f"   {line}" for line in details if line)
        lines.append("")
    lines += (f"{name + ':':<12} {text}" for name, text in _list_result_rows(summary))
    subject = f"{summary['relay']} on {summary['bench']}{' (simulated)' if summary['simulated'] else ''}"
    lines.append(f"{VERDICT_STYLES[summary['verdict']][0]}: {subject}, {summary['seconds']:.0f} s.")
    if summary["folder"]:
        lines.append(f"Cases and {report_name} are in {summary['folder']}")
    return lines


def render_stress_report(summary: Mapping[str, Any], failure_signals: Sequence[FailureSignals]) -> bytes:
    """Return `summary` as HTML. `failure_signals` has one entry for each of its failures."""
    simulated = " This bench is simulated: nothing ran on physical equipment." if summary["simulated"] else ""
    opening: list[Block] = [
        Banner(
            *VERDICT_STYLES[summary["verdict"]],
            f"{pluralize_count(len(failure_signals), 'failure')}.{simulated}",
        ),
        KeyValueTable(_list_result_rows(summary)),
        Text("These cases were searched for. They say nothing of how often the relay fails.", note=True),
    ]
    sections = [Section("", opening)]
    for number, (signals, failure) in enumerate(zip(failure_signals, summary["failures"], strict=True)):
        rows = [("Violated requirement", failure["property"]), ("Observed", failure["finding"])]
        if difference := failure["difference"]:
            rows += ("Expected value", difference["expected"]), ("Actual value", difference["actual"])
        blocks: list[Block] = [KeyValueTable(rows), Bullets(failure["case"])]
        blocks += _plot_failure(signals) if number < _MAX_PLOTS else []
        rows = [
            ("Files", ", ".join(failure["files"])),
            ("Replay", failure["replay"]),
            ("As a test", failure["pytest"]),
        ]
        blocks.append(KeyValueTable([row for row in rows if row[1]]))
        sections.append(Section(_format_failure_heading(failure), blocks))
    if summary["coverage"]:
        sections.append(build_coverage_section(summary["coverage"]))
    subtitle = f"{summary['relay']} on {summary['bench']}, seed {summary['seed']}"
    return render_html(Document(f"Stress test: {summary['study']}", subtitle, sections))
