"""The operate time section of a run's report: statistics, distribution, parameter curves and uncertainty."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.summary import MODE_STEP_MS
from rig.reporting import formatting
from rig.reporting.document import Block, DataTable, Heading, Plot, Section, Text
from rig.reporting.influence import Bins, build_bins, has_value, select_influential_parameters
from rig.reporting.labels import format_label
from rig.reporting.plots import BLUE, GREY, ORANGE, create_figure, render_plot
from rig.reporting.report_data import ReportData, ShotSample

_STATISTIC_LABELS = {"min": "Min", "p5": "5 %", "median": "Median", "mean": "Mean", "mode": "Mode"}
_STATISTIC_LABELS |= {"p95": "95 %", "p99": "99 %", "max": "Max"}
_MIN_TRIPS_FOR_CURVES = 30
#: A parameter is plotted only if at least this fraction of the trips have a value for it.
_MIN_VALUE_FRACTION = 0.25
_BAND_COUNT = 3


def _tabulate_operate_times(report_data: ReportData) -> DataTable:
    def format_row(name: str, times: dict[str, Any]) -> list[str]:
        return [
            name,
            f"{times['n']:,}",
            *(formatting.format_milliseconds(times[key], "") for key in _STATISTIC_LABELS),
        ]

    summary = report_data.summary
    rows = [
        format_row(formatting.get_relay_name(relay), relay["operate_ms"])
        for relay in formatting.list_relay_summaries(summary)
    ]
    kinds = {
        kind: metrics["operate_ms"]
        for kind, metrics in summary["kinds"].items()
        if metrics["operate_ms"]["n"]
    }
    if 1 < len(kinds) <= 20:
        rows[1:1] = [format_row(f"\u2013 {kind}", times) for kind, times in kinds.items()]
    return DataTable(
        ["Relay", "Trips", *_STATISTIC_LABELS.values()],
        rows,
        "Milliseconds from inception to the trip output, with filter and sampling delay. Only correct "
        "trips are included: early and late ones count against D instead. "
        f"The mode is to the nearest {MODE_STEP_MS:g} ms.",
    )


def _plot_distribution(report_data: ReportData) -> Plot:
    relays = [
        (formatting.get_relay_name(relay), tally.get_operate_times_ms(), relay["D"]["n"], colour)
        for relay, tally, colour in zip(
            formatting.list_relay_summaries(report_data.summary),
            report_data.tallies.values(),
            (BLUE, ORANGE),
            strict=False,
        )
        if relay["operate_ms"]["n"]
    ]
    max_ms = max(times.max() for _, times, _, _ in relays)
    step_ms = MODE_STEP_MS * np.ceil(max_ms / MODE_STEP_MS / 100)
    edges = np.arange(-step_ms / 2, max_ms + 2 * step_ms, step_ms)
    with create_figure(2.3) as figure:
        histogram_axes, cumulative_axes = figure.subplots(1, 2)
        for name, times, must_trip_count, colour in relays:
            histogram_axes.stairs(
                np.histogram(times, edges)[0], edges, fill=colour == BLUE, color=colour, lw=1.1
            )
            ranks = np.unique(np.linspace(0, len(times) - 1, 500).astype(int))
            cumulative_percent = np.r_[0, ranks + 1, len(times)] * 100 / must_trip_count
            cumulative_axes.step(
                np.r_[0, np.sort(times)[ranks], edges[-1]],
                cumulative_percent,
                where="post",
                color=colour,
                label=name,
            )
        histogram_axes.set(
            xlabel="Operate time (ms)", ylabel=f"Trips in each {step_ms:g} ms", xlim=(0, edges[-1])
        )
        histogram_axes.yaxis.get_major_locator().set_params(integer=True)
        cumulative_axes.set(xlabel="Time from inception (ms)", ylabel="Must-trip events tripped (%)")
        cumulative_axes.set(xlim=(0, edges[-1]), ylim=(0, 102))
        cumulative_axes.legend(cumulative_axes.get_lines(), [name for name, *_ in relays], loc="best")
        return render_plot(
            figure, "The histogram of operate times, and the fraction of events tripped by each time."
        )


def _draw_mean_curve(
    axes: Any, bins: Bins, values: NDArray[Any], times_ms: NDArray[Any], **style: Any
) -> None:
    counts = bins.sum_by_bin(values)
    means = bins.sum_by_bin(values, times_ms)[counts > 0] / counts[counts > 0]
    is_text = values.dtype.kind != "f"
    x_values = [formatting.truncate_text(name, 12) for name in bins.centres] if is_text else bins.centres
    axes.plot(
        np.array(x_values)[counts > 0],
        means,
        marker="o",
        markersize=3,
        ls="" if is_text or len(bins) <= 2 else "-",
        **style,
    )
    if bins.logarithmic:
        axes.set_xscale("log")


def _split_into_bands(values: NDArray[np.float64]) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    distinct = np.unique(values[has_value(values)])
    if len(distinct) <= 6:
        yield from ((f"{value:g}", values == value) for value in distinct)
        return
    edges = np.quantile(values[has_value(values)], np.linspace(0, 1, _BAND_COUNT + 1))
    for low, high in pairwise(edges):
        yield f"{low:.3g} to {high:.3g}", (values >= low) & (values <= high)


def _plot_parameter_curves(report_data: ReportData, trips: ShotSample) -> Iterator[Block]:
    types, times_ms = report_data.manifest.parameters, trips["operate_ms"]
    position_bins = (
        build_bins(trips["position"]) if types.get("position") == types.get("sir") == "number" else None
    )
    excluded_names = ("position", "sir") if position_bins else ()
    candidate_columns = {
        name: trips[name]
        for name in types
        if name not in excluded_names and has_value(trips[name]).mean() >= _MIN_VALUE_FRACTION
    }
    # Logarithms limit the weight of a few very slow trips. The effect of position is subtracted.
    residuals = np.log(times_ms.clip(0.01))
    residuals = (
        residuals - position_bins.compute_bin_effects(trips["position"], residuals)
        if position_bins
        else residuals
    )
    panels = list(
        select_influential_parameters(
            candidate_columns, residuals, trips["kind"], 2 if position_bins else 3
        ).items()
    )
    if not (panels or position_bins):
        return
    with create_figure(2.3) as figure:
        widths = ([1.6] if position_bins else []) + [1] * len(panels)
        axes_row = list(figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0])
        axes_row[0].set_ylabel("Mean operate time (ms)")
        if position_bins:
            axes = axes_row.pop(0)
            for label, in_band in _split_into_bands(trips["sir"]):
                _draw_mean_curve(
                    axes, position_bins, trips["position"][in_band], times_ms[in_band], label=f"SIR {label}"
                )
            axes.set_xlabel(format_label("position"))
            axes.legend()
        for axes, (name, bins) in zip(axes_row, panels, strict=True):
            _draw_mean_curve(axes, bins, trips[name], times_ms, color=GREY if position_bins else BLUE)
            axes.set_xlabel(formatting.truncate_text(format_label(name), 36))
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        caption = "Mean operate time against "
        if position_bins:
            caption += "fault position for each source impedance ratio (SIR), and against "
        caption += "the most influential parameters."
        if trips.stride > 1:
            caption += f" One shot in {trips.stride:,} is used."
        yield render_plot(figure, caption)


def _format_microseconds(time_us: float) -> str:
    return f"{time_us:,.0f}" if time_us >= 100 else f"{time_us:.3g}"


def _build_uncertainty_blocks(report_data: ReportData) -> Iterator[Block]:
    summary, bench = report_data.summary, report_data.manifest.relays["relay"].bench
    rows = [
        (source[:1].upper() + source[1:], _format_microseconds(uncertainty_s * 1e6))
        for source, uncertainty_s in bench.uncertainty_s.items()
    ]
    if summary["worst_uncertainty_us"] is not None:
        rows.append(
            (
                "Largest for any one trip, with the tolerance of its clock",
                _format_microseconds(summary["worst_uncertainty_us"]),
            )
        )
    times_ms = report_data.tallies["relay"].get_operate_times_ms()
    if report_data.manifest.origin.random and len(times_ms) >= _MIN_TRIPS_FOR_CURVES:
        error_us = 1e3 * times_ms.std(ddof=1) / np.sqrt(len(times_ms))
        rows.append(
            (
                "Of the mean, from the number of shots (two standard errors)",
                _format_microseconds(2 * error_us),
            )
        )
    notes = [f"Clock: {bench.clock}"]
    if report_data.manifest.origin.source_kind.has_records:
        notes.append("An error in the plan's inception times adds to this.")
    if summary["worst_compute_us"] is not None:
        notes.append(
            f"The longest time from a sample to its decision was {summary['worst_compute_us']:,.1f} \u00b5s."
        )
    if summary["worst_bounce_ms"] is not None:
        notes.append(
            "Times are to the first closing; "
            f"the contact bounced for up to {formatting.format_milliseconds(summary['worst_bounce_ms'])}."
        )
    yield Heading("Uncertainty budget")
    yield DataTable(("Source", "Uncertainty (\u00b1 \u00b5s)"), rows) if rows else Text("None is stated.")
    yield Text(" ".join(notes))


def build_operate_time_section(report_data: ReportData) -> Section:
    if not any(relay["operate_ms"]["n"] for relay in formatting.list_relay_summaries(report_data.summary)):
        return Section("Operate time", [Text("No correct trip gave an operate time.")])
    blocks: list[Block] = [_tabulate_operate_times(report_data), _plot_distribution(report_data)]
    trips = report_data.shots.select_shots("outcome", "tripped")
    trips = trips.select_shots("ramp", "") if "ramps" in report_data.summary else trips
    if len(trips) >= _MIN_TRIPS_FOR_CURVES and not report_data.manifest.origin.source_kind.is_itemised:
        blocks += _plot_parameter_curves(report_data, trips)
    return Section("Operate time", [*blocks, *_build_uncertainty_blocks(report_data)])
