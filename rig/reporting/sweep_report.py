"""The table and the plot of a sweep, for the terminal and as a page."""

from collections import defaultdict
from typing import Any

import numpy as np

from rig.campaign.sweep import Sweep
from rig.reporting import formatting
from rig.reporting.document import (
    Banner,
    Block,
    DataTable,
    Document,
    HighlightedCell,
    Plot,
    Section,
    Text,
    render_html,
)
from rig.reporting.formatting import align_columns
from rig.reporting.labels import format_label, format_value
from rig.reporting.plots import BLUE, GREEN, ORANGE, RED, create_figure, render_plot

_HEADER = ("D", "D, 95 %", "F", "F, 95 %", "Median", "p95", "Verdict")
#: Values that span more than this ratio get a logarithmic axis.
_MAX_LINEAR_RATIO = 30
_SELECTION_TEXT = (
    "A value chosen on these shots is favoured by them: confirm it in a run with another --seed."
)


def _format_setting(value: object) -> str:
    return formatting.truncate_text(format_value(value, 12), 40)


def _describe_result(sweep: Sweep) -> str:
    if sweep.verdict == "pass":
        ranges = [" to ".join(dict.fromkeys(map(_format_setting, bounds))) for bounds in sweep.passing_ranges]
        return f"Of the values tested, {sweep.name} = {', '.join(ranges)} meets the criteria."
    if sweep.verdict == "fail":
        return f"No tested value of {sweep.name} meets the criteria."
    point = next(point for point in sweep.points if point.verdict == sweep.verdict)
    if sweep.verdict == "rig_error":
        # The runs that did not have the error state only that they were interrupted.
        return next((item.reason for item in sweep.points if item.run.incidents.failures), point.reason)
    return f"No value is shown to meet the criteria. At {_format_setting(point.value)}: {point.reason}"


def _list_rows(sweep: Sweep) -> list[list[str | HighlightedCell]]:
    return [
        [
            _format_setting(point.value),
            *(
                format_figure(proportion)
                for proportion in (point.D, point.F)
                for format_figure in (formatting.format_proportion, formatting.format_interval)
            ),
            *(formatting.format_milliseconds(point.operate_ms[key]) for key in ("median", "p95")),
            HighlightedCell(*formatting.VERDICT_STYLES[point.verdict]),
        ]
        for point in sweep.points
    ]


def _list_failure_reasons(sweep: Sweep) -> list[str]:
    """Return each reason for a failure with its values. The table's D and F cover only `trip`."""
    values_by_reason = defaultdict(list)
    for point in sweep.points:
        if point.verdict == "fail":
            values_by_reason[point.reason].append(_format_setting(point.value))
    return [f"At {', '.join(values)}: {reason}" for reason, values in values_by_reason.items()]


def _describe_subject(sweep: Sweep) -> str:
    summary = sweep.points[0].run.summary
    return (
        f"{summary['name']}: {formatting.get_relay_name(summary)} on {summary['bench']} "
        f"({'simulated' if summary['simulated'] else 'physical'}), the same "
        f"{formatting.pluralize_count(summary['shots'], 'shot')} at each value"
    )


def format_sweep_lines(sweep: Sweep) -> list[str]:
    rows = [(sweep.name, *_HEADER), *(list(map(str, row)) for row in _list_rows(sweep))]
    verdict_line = f"{formatting.VERDICT_STYLES[sweep.verdict][0]}. {_describe_result(sweep)}"
    is_selected = sweep.verdict == "pass" and sweep.points[0].run.manifest.origin.random
    lines = [
        _describe_subject(sweep),
        "",
        *align_columns(rows),
        "",
        *_list_failure_reasons(sweep),
        verdict_line,
    ]
    return [*lines, _SELECTION_TEXT] if is_selected else lines


def _plot_sweep(sweep: Sweep) -> Plot:
    values, criteria = [point.value for point in sweep.points], sweep.points[0].run.manifest.criteria
    positions = np.array(values, float) if sweep.is_numeric else np.arange(len(values), dtype=float)
    line_style = "-" if sweep.is_numeric else ""

    def collect_figures(name: str, key: str) -> Any:
        return np.array([getattr(point, name)[key] for point in sweep.points], float)

    with create_figure(4.6) as figure:
        axes_column = figure.subplots(3, sharex=True)
        for axes, name, limit in zip(axes_column, "DF", (criteria.d_min, criteria.f_max), strict=False):
            rates, lows, highs = (100 * collect_figures(name, key) for key in ("value", "low", "high"))
            axes.plot(positions, rates, f"o{line_style}", color=BLUE, ms=3.5)
            axes.vlines(positions, lows, highs, color=BLUE, lw=0.8)
            if limit is not None:
                axes.axhline(100 * limit, color=RED, ls="--", lw=0.8)
            axes.set_ylabel(f"{name} (%)")
        time_axes = axes_column[2]
        for key, colour in (("median", BLUE), ("p95", ORANGE)):
            times_ms = collect_figures("operate_ms", key)
            time_axes.plot(positions, times_ms, f"o{line_style}", color=colour, ms=3.5, label=key)
        time_axes.set(
            ylabel="Operate time (ms)", xlabel=formatting.truncate_text(format_label(sweep.name), 60)
        )
        time_axes.set_ylim(bottom=0)
        time_axes.legend()
        if not sweep.is_numeric:
            time_axes.set_xticks(positions, list(map(_format_setting, values)), rotation=20, ha="right")
        elif 0 < _MAX_LINEAR_RATIO * positions[0] < positions[-1]:
            time_axes.set_xscale("log")
        for axes in axes_column:
            for bounds in sweep.passing_ranges:
                low, high = (positions[values.index(value)] for value in bounds)
                axes.axvspan(low, high, color=GREEN, alpha=0.15, lw=8)
        return render_plot(
            figure,
            "Green marks the tested values that meet every criterion. Bars are 95 % intervals, and dashed "
            "lines are the limits on D and F. Operate times are those of correct trips.",
        )


def render_sweep_page(sweep: Sweep) -> bytes:
    directory_names = [point.run.directory.name for point in sweep.points]
    blocks: list[Block] = [
        Banner(*formatting.VERDICT_STYLES[sweep.verdict], _describe_result(sweep)),
        _plot_sweep(sweep),
        DataTable(
            (format_label(sweep.name), *_HEADER, "Run"),
            [[*row, name] for row, name in zip(_list_rows(sweep), directory_names, strict=True)],
            "Each run is a directory beside this page, for which rig report writes the full report.",
        ),
        *map(Text, _list_failure_reasons(sweep)),
    ]
    if sweep.verdict == "pass" and sweep.points[0].run.manifest.origin.random:
        blocks.append(Text(_SELECTION_TEXT, note=True))
    return render_html(Document(f"Sweep of {sweep.name}", _describe_subject(sweep), [Section("", blocks)]))
