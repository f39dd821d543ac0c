"""The report section on the relay's outputs other than `trip`, and on every output's time windows."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from rig.campaign.output_columns import EARLIEST_COLUMN, find_incorrect_outputs
from rig.events import TRIP
from rig.outcome import INCORRECT_OUTCOMES
from rig.reporting import formatting
from rig.reporting.document import Block, DataTable, Heading, HighlightedCell, Plot, Section, Text
from rig.reporting.plots import GREEN, GREY, RED, create_figure, render_plot
from rig.reporting.report_data import ReportData
from rig.reporting.shot_view import link_shot

_MAX_LISTED_SHOTS = 12
_MAX_PLOTTED_OUTPUTS = 6
_MAX_PLOTTED_SHOTS = 1000


def _tabulate_figures(report_data: ReportData) -> Iterator[Block]:
    rows = []
    for name in report_data.summary["outputs"]:
        for relay in formatting.list_relay_summaries(report_data.summary):
            figures = relay["outputs"].get(name)
            for figure in ("D", "F") if figures and figures["evaluated"] else ():
                if figures[figure]["n"]:
                    rows.append(
                        [
                            name,
                            figure,
                            formatting.get_relay_name(relay),
                            formatting.format_counts(figures[figure]),
                            formatting.format_proportion(figures[figure]),
                            formatting.format_interval(figures[figure]),
                            formatting.format_milliseconds(
                                figures["operate_ms"]["median"] if figure == "D" else None
                            ),
                        ]
                    )
    if rows:
        yield DataTable(
            ["Output", "Figure", "Relay", "Events", "Measured", "95 % interval", "Median time"],
            rows,
            "D is the fraction of events requiring a closing in which the output closed inside each window. "
            "F is the fraction of events requiring it to stay open in which it closed.",
        )
    unlisted = [
        f"{name} (closed in {formatting.pluralize_count(figures['closed_shots'], 'shot')})"
        for name, figures in report_data.summary["outputs"].items()
        if not figures["evaluated"]
    ]
    if unlisted:
        yield Text(f"Logged, but not evaluated: {', '.join(unlisted)}.")


def _plot_windows(report_data: ReportData) -> Plot | None:
    shots = report_data.shots
    prefixes = {name: "" if name == TRIP else f"{name}_" for name in report_data.manifest.listed_outputs}
    timed_indices = {
        name: indices
        for name, prefix in prefixes.items()
        if len(indices := np.flatnonzero(~np.isnan(shots[f"{prefix}{EARLIEST_COLUMN}"])))
    }
    names = list(timed_indices)[:_MAX_PLOTTED_OUTPUTS]
    if not names:
        return None
    is_sampled = shots.stride > 1
    with create_figure(1.3 * len(names) + 0.4) as figure:
        for axes, name in zip(figure.subplots(len(names), squeeze=False)[:, 0], names, strict=True):
            stride = (len(timed_indices[name]) - 1) // _MAX_PLOTTED_SHOTS + 1
            is_sampled |= stride > 1
            earliest_ms, latest_ms, operate_ms, outcomes = (
                shots[prefixes[name] + key][timed_indices[name][::stride]]
                for key in (EARLIEST_COLUMN, "allowed_ms", "operate_ms", "outcome")
            )
            order = np.lexsort((operate_ms, latest_ms))
            ranks, is_correct = np.arange(1, len(order) + 1), outcomes[order] == "tripped"
            axes.stairs(
                latest_ms[order],
                np.arange(len(order) + 1) + 0.5,
                baseline=earliest_ms[order],
                fill=True,
                color=GREY,
                alpha=0.3,
            )
            for is_selected, colour in ((is_correct, GREEN), (~is_correct, RED)):
                axes.plot(ranks[is_selected], operate_ms[order][is_selected], ".", color=colour, ms=4)
            axes.use_sticky_edges = False
            axes.locator_params("x", integer=True)
            axes.set_ylabel(f"{formatting.truncate_text(name, 14)} (ms)")
        axes.set_xlabel("Shots that require a closing, in order of their time limit and operate time")
        caption = (
            "Each first closing against its window (grey). A red shot is incorrect; a miss has no point."
        )
        return render_plot(figure, caption + (" An evenly spaced sample is shown." if is_sampled else ""))


def _tabulate_misoperations(report_data: ReportData) -> Iterator[Block]:
    listed = report_data.manifest.listed_outputs

    def iter_table_rows() -> Iterator[list[str | HighlightedCell]]:
        for row in report_data.run.read_rows():
            outcomes = {TRIP: row["outcome"]} if row.get(EARLIEST_COLUMN) else {}
            outcomes |= find_incorrect_outputs(row, listed)
            if texts := [f"{name}: {text}" for name, text in outcomes.items() if text in INCORRECT_OUTCOMES]:
                source = formatting.truncate_text(row.get("record") or row["kind"], 30)
                remark = formatting.truncate_text(row["remark"], 300)
                yield [row["shot"], source, HighlightedCell(", ".join(texts), "fail"), remark]

    table_rows = iter_table_rows()
    if rows := list(islice(table_rows, _MAX_LISTED_SHOTS)):
        linked_rows = [[link_shot(report_data, int(str(shot))), *cells] for shot, *cells in rows]
        shot_count = len(rows) + sum(1 for _ in table_rows)
        yield Heading(f"Shots with an incorrect listed output: {shot_count:,}")
        caption = f"{len(rows)} are listed. shots.csv has all." if len(rows) < shot_count else ""
        yield DataTable(["Shot", "Event", "Outcome", "Cause"], linked_rows, caption, left_aligned=True)


def build_output_section(report_data: ReportData) -> Section | None:
    if not (report_data.summary.get("outputs") or report_data.manifest.listed_outputs):
        return None
    blocks = list(_tabulate_figures(report_data))
    if report_data.manifest.listed_outputs:
        blocks += filter(None, [_plot_windows(report_data)])
        blocks += _tabulate_misoperations(report_data)
    return Section("Outputs and time windows", blocks) if blocks else None
