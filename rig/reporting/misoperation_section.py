"""The report section on misoperations: the failure analysis, its plots, and the listed shots."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rig.campaign.listed_shots import select_trip_misoperations
from rig.campaign.run_directory import VIEWS_FILE
from rig.events import TRIP
from rig.reporting import formatting
from rig.reporting.document import Block, Bullets, DataTable, Heading, Plot, Section, Text
from rig.reporting.failure_analysis import (
    EFFECT_PREFIX,
    MAX_ANALYSED_KINDS,
    FailureAnalysis,
    KindAnalysis,
    KindSample,
    analyse_failures,
)
from rig.reporting.influence import Bins, build_bins
from rig.reporting.labels import format_label
from rig.reporting.plots import GREY, RED, create_figure, render_plot
from rig.reporting.report_data import ReportData
from rig.reporting.results_section import format_outcome_cell
from rig.reporting.shot_view import link_shot

_MAX_SCATTER_POINTS = 3000
_MAX_PLOTTED_PARAMETERS = _MAX_PLOTTED_KINDS = 3
_METHOD_TEXT = (
    "A kind or a parameter is named only if it passes Fisher's exact test, corrected for every comparison "
    "tried, at 5 % in all. A parameter that is correlated with the cause may be named instead of it."
)


def _format_label(name: str, max_length: int) -> str:
    return formatting.truncate_text(format_label(name.removeprefix(EFFECT_PREFIX)), max_length)


def _format_parameter(value: Any, max_length: int = 30) -> str:
    if isinstance(value, bool | np.bool_):
        return "with" if value else "without"
    if isinstance(value, str):
        return formatting.truncate_text(value, max_length) or formatting.MISSING_VALUE
    return formatting.MISSING_VALUE if np.isnan(value) else f"{value:.4g}"


def _draw_misoperation_rates(axes: Any, name: str, bins: Bins, sample: KindSample) -> None:
    values = sample.columns[name]
    shot_counts = bins.sum_by_bin(values, sample.weights)
    rates = 100 * bins.sum_by_bin(values, sample.weights * sample.has_failed) / shot_counts.clip(1)
    if bins.continuous:
        axes.stairs(rates, bins.edges_or_categories, fill=True, color=RED, alpha=0.8)
        axes.set_xscale("log" if bins.logarithmic else "linear")
        # Hatch empty bins, to distinguish them from bins without misoperations.
        for bin_index in np.flatnonzero(shot_counts == 0):
            axes.axvspan(
                *bins.edges_or_categories[bin_index : bin_index + 2],
                facecolor="none",
                edgecolor=GREY,
                hatch="///",
                lw=0,
            )
    else:
        labels = [_format_parameter(bin_value, 10) for bin_value in bins.edges_or_categories]
        axes.bar(range(len(bins)), rates, color=RED, alpha=0.8)
        axes.set_xticks(range(len(bins)), labels, rotation=90 if sum(map(len, labels)) > 16 else 0)
    axes.set_xlabel(_format_label(name, 30))


def _draw_scatter_plot(axes: Any, bins_by_parameter: dict[str, Bins], sample: KindSample) -> None:
    points = np.array([sample.columns[name] for name in bins_by_parameter])
    correct_points, failed_points = points[:, ~sample.has_failed], points[:, sample.has_failed]
    stride = correct_points.shape[1] // _MAX_SCATTER_POINTS + 1
    axes.plot(*correct_points[:, ::stride], ".", color=GREY, alpha=0.5, ms=3, mew=0)
    axes.plot(*failed_points, ".", color=RED, ms=6 if failed_points.shape[1] < 100 else 2.5, mew=0)
    for axis_name, (name, bins) in zip("xy", bins_by_parameter.items(), strict=True):
        scale = "log" if bins.logarithmic else "linear"
        axes.set(**{f"{axis_name}label": _format_label(name, 30), f"{axis_name}scale": scale})


def _list_named_parameters(kind: KindAnalysis) -> list[str]:
    return list(dict.fromkeys(condition.name for region in kind.regions for condition in region))


def _plot_misoperations(kind: KindAnalysis) -> Iterator[Plot]:
    sample = kind.sample
    bins_by_parameter = {
        name: bins
        for name in _list_named_parameters(kind)[:_MAX_PLOTTED_PARAMETERS]
        if (bins := build_bins(sample.columns[name])) is not None
    }
    if not bins_by_parameter:
        return
    scatter_bins = [item for item in bins_by_parameter.items() if item[1].continuous][:2]
    has_scatter_plot = len(scatter_bins) == 2
    with create_figure(1.9) as figure:
        widths = ([1.7] if has_scatter_plot else []) + [1] * len(bins_by_parameter)
        axes_row = list(figure.subplots(1, len(widths), width_ratios=widths, squeeze=False)[0])
        if has_scatter_plot:
            _draw_scatter_plot(axes_row.pop(0), dict(scatter_bins), sample)
        for axes, (name, bins) in zip(axes_row, bins_by_parameter.items(), strict=True):
            _draw_misoperation_rates(axes, name, bins, sample)
        max_rate = max(axes.get_ylim()[1] for axes in axes_row)
        for axes in axes_row:
            axes.set_ylim(0, max_rate)
            axes.tick_params(labelleft=axes is axes_row[0])
        axes_row[0].set_ylabel("Misoperations (%)")
        caption = f"Within {formatting.truncate_text(kind.kind, 60)}: "
        caption += "misoperations (red) and correct shots (grey), and " if has_scatter_plot else ""
        caption += "the misoperation rate against each named parameter."
        if sample.weights.max() > 1:
            caption += " Rates are estimated from an evenly spaced sample of the shots."
        plot = render_plot(figure, caption)
    yield plot


def _tabulate_shots(report_data: ReportData, expect: str, parameter_names: list[str]) -> Iterator[DataTable]:
    shot_indices = sorted(select_trip_misoperations(report_data.tallies["relay"], expect))
    source_name = "record" if report_data.manifest.origin.source_kind.is_itemised else "kind"
    rows = []
    for shot_index in shot_indices:
        row = report_data.run.read_row(shot_index)
        parameters = report_data.run.convert_to_arrays(iter([row]), parameter_names)
        rows.append(
            [
                link_shot(report_data, shot_index),
                row[source_name],
                format_outcome_cell(row["outcome"], row["device_fault"]),
                formatting.format_milliseconds(float(row["operate_ms"] or "nan")),
                *(_format_parameter(values[0]) for values in parameters.values()),
            ]
        )
    if rows:
        header = ["Shot", source_name.capitalize(), "Outcome", "Trip after"]
        caption = "shots.csv has every shot, with all its parameters."
        if (report_data.run.directory / VIEWS_FILE).exists():
            caption = f"{VIEWS_FILE} plots each listed shot. {caption}"
        yield DataTable([*header, *(_format_label(name, 30) for name in parameter_names)], rows, caption)


def _build_analysis_blocks(report_data: ReportData, analysis: FailureAnalysis) -> Iterator[Block]:
    yield Heading(analysis.title)
    yield Text(analysis.kind_finding)
    yield Bullets([*analysis.effect_findings, *(text for kind in analysis.kinds for text in kind.findings)])
    if sum(failure_count > 0 for failure_count, _ in analysis.counts_by_kind.values()) > MAX_ANALYSED_KINDS:
        yield Text(
            f"Only the {MAX_ANALYSED_KINDS} kinds with the most misoperations were searched.", note=True
        )
    explained_kinds = [kind for kind in analysis.kinds if kind.regions][:_MAX_PLOTTED_KINDS]
    for kind in explained_kinds:
        yield from _plot_misoperations(kind)
    if analysis.output == TRIP:
        names = dict.fromkeys(name for kind in explained_kinds for name in _list_named_parameters(kind))
        logged_names = [name for name in names if name in report_data.manifest.parameters]
        yield from _tabulate_shots(report_data, analysis.expect, logged_names[:_MAX_PLOTTED_PARAMETERS])


def build_misoperation_section(report_data: ReportData) -> Section | None:
    if report_data.manifest.origin.source_kind.is_itemised:
        tables = [
            item for expect in ("trip", "restrain") for item in _tabulate_shots(report_data, expect, [])
        ]
        return Section("Misoperations", tables) if tables else None
    if not report_data.summary["accuracy"]["n"]:
        return None
    blocks = [
        block
        for analysis in analyse_failures(report_data.run, report_data.summary)
        for block in _build_analysis_blocks(report_data, analysis)
    ]
    return Section(
        "Misoperations",
        [*blocks, Text(_METHOD_TEXT, note=True)] if blocks else [Text("There were no misoperations.")],
    )
