"""The type test section of a report: a table of outcomes for each grid, ramp values, and false trips per
hour.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

import numpy as np

from rig.campaign.rows import escape_field, normalize_text
from rig.campaign.type_tests import get_ramp_quantities, iter_ramp_results, read_rows_of_kind
from rig.outcome import CORRECT_OUTCOMES
from rig.reporting import formatting
from rig.reporting.document import (
    Block,
    DataTable,
    Heading,
    HighlightedCell,
    KeyValueTable,
    Plot,
    Section,
    Text,
)
from rig.reporting.labels import format_label
from rig.reporting.plots import BLUE, GREEN, ORANGE, create_figure, render_plot
from rig.reporting.report_data import MAX_PLOTTED_SHOTS, ReportData

_MAX_ROWS, _MAX_COLUMNS, _MAX_KINDS = 40, 8, 30


def _tabulate_grid_outcomes(report_data: ReportData, kind: str, swept_names: list[str]) -> Iterator[Block]:
    """Tabulate the outcomes of `kind`, with the first two of `swept_names` as rows and columns.

    Further parameters and repeats are aggregated in each cell.
    """
    shot_counts: dict[tuple[str, str], int] = defaultdict(int)
    correct_times_ms: dict[tuple[str, str], list[float]] = defaultdict(list)
    for cells in read_rows_of_kind(report_data.run, kind):
        row_value, column_value = (cells[name] if name else "" for name in [*swept_names, "", ""][:2])
        shot_counts[row_value, column_value] += 1
        if cells["outcome"] in CORRECT_OUTCOMES:
            correct_times_ms[row_value, column_value].append(float(cells["operate_ms"] or "nan"))
    rows, columns = (list(dict.fromkeys(key[axis] for key in shot_counts)) for axis in (0, 1))
    if not (swept_names and shot_counts) or len(rows) > _MAX_ROWS or len(columns) > _MAX_COLUMNS:
        return

    def format_cell(key: tuple[str, str]) -> str | HighlightedCell:
        times, count = correct_times_ms[key], shot_counts[key]
        median = np.median(times) if times else math.nan
        text = f"{len(times)}/{count}" + ("" if math.isnan(median) else f", {median:.1f} ms")
        return text if len(times) == count else HighlightedCell(text, "fail")

    yield DataTable(
        [
            swept_names[0],
            *(f"{swept_names[1]} {column}" if swept_names[1:] else "Correct" for column in columns),
        ],
        [[row, *(format_cell((row, column)) for column in columns)] for row in rows],
        "Correct shots of those played"
        + (f", over {', '.join(swept_names[2:])} and the repeats" if swept_names[2:] else "")
        + ", and the median operate time of any trips among them.",
    )


def _plot_ramps(report_data: ReportData, kind: str, quantity: str, swept_names: list[str]) -> Plot:
    results = list(islice(iter_ramp_results(report_data.run, kind), MAX_PLOTTED_SHOTS))
    x_name = (
        swept_names[0]
        if swept_names and report_data.manifest.parameters[swept_names[0]] == "number"
        else "shot"
    )
    x_values = [float(result.row[x_name]) for result in results]
    with create_figure(1.9) as figure:
        value_axes, deviation_axes = figure.subplots(1, 2)
        band_centres = np.array([sum(result.accepted_band) / 2 or math.nan for result in results])
        for axes, transform in (
            (value_axes, lambda values: values),
            (deviation_axes, lambda values: 100 * (values / band_centres - 1)),
        ):
            band_limits = (
                transform(np.array([result.accepted_band[limit_index] for result in results]))
                for limit_index in (0, 1)
            )
            axes.vlines(x_values, *band_limits, color=GREEN, alpha=0.12, lw=7, label="accepted")
            for name, marker, colour in (("pickup", "^", BLUE), ("dropoff", "v", ORANGE)):
                values = transform(np.array([getattr(result, name) for result in results]))
                axes.plot(x_values, values, marker, color=colour, markersize=3, label=name)
            axes.set_xlabel(formatting.truncate_text(format_label(x_name), 36))
        value_axes.set_ylabel(formatting.truncate_text(format_label(quantity), 36))
        deviation_axes.set_ylabel("Deviation from band centre (%)")
        figure.legend(*value_axes.get_legend_handles_labels(), loc="outside right center")
        return render_plot(
            figure, "The ramp's value when the output closed and opened, the relay's delay included."
        )


def build_type_test_section(report_data: ReportData) -> Section | None:
    origin, summary = report_data.manifest.origin, report_data.summary
    if "grids" not in origin.provenance:
        return None
    blocks: list[Block] = [
        Text(
            f"{origin.note} Grid points and repeats are not a random sample, so they have no bounds.".strip()
        )
    ]
    for relay in formatting.list_relay_summaries(summary):
        if rows := formatting.format_type_test_rows(relay):
            blocks += [Heading(f"Measured values: {formatting.get_relay_name(relay)}"), KeyValueTable(rows)]
    ramps = get_ramp_quantities(origin)
    for name, parameters in islice(origin.provenance["grids"].items(), _MAX_KINDS):
        kind, swept_names = (
            normalize_text(name),
            [
                escape_field(parameter)
                for parameter in parameters
                if escape_field(parameter) in report_data.manifest.parameters
            ],
        )
        if (metrics := summary["kinds"].get(kind)) and metrics["accuracy"]["n"]:
            expectation = "must trip" if metrics["D"]["n"] else "must restrain"
            blocks.append(
                Heading(f"{kind} ({expectation}): {formatting.format_counts(metrics['accuracy'])} correct")
            )
            blocks += (
                [_plot_ramps(report_data, kind, ramps[kind], swept_names)]
                if kind in ramps
                else _tabulate_grid_outcomes(report_data, kind, swept_names)
            )
    return Section("Type test", blocks)
