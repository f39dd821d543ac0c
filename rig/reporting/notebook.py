"""Runs, tables and studies as HTML fragments for notebooks, and a run's plots as figures."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import TYPE_CHECKING

from rig.campaign.run_directory import Run
from rig.campaign.summary import tally_all_relays
from rig.errors import InputError
from rig.relay.table import Table
from rig.reporting import formatting
from rig.reporting.document import STATUS_COLOURS, Plot
from rig.reporting.labels import format_quantities
from rig.simulation.study import Study

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _render_table(rows: Iterable[Sequence[object]], header: Sequence[str] = ()) -> str:
    def render_row(tag: str, cells: Sequence[object]) -> str:
        markup = "".join(f'<{tag} style="text-align: left">{escape(str(cell))}</{tag}>' for cell in cells)
        return f"<tr>{markup}</tr>" if cells else ""

    return f"<table>{render_row('th', header)}{''.join(render_row('td', row) for row in rows)}</table>"


def render_run_fragment(run: Run) -> str:
    if not run.has_checksums:
        return f"<p><b>{escape(str(run.directory))}</b>: the run is unfinished.</p>"
    summary = run.summary
    label, style = formatting.VERDICT_STYLES[summary["verdict"]]
    foreground, background = STATUS_COLOURS[style]
    figure_rows = [
        (
            formatting.get_relay_name(relay),
            *(
                f"{formatting.format_proportion(relay[name])} ({formatting.format_counts(relay[name])})"
                for name in ("D", "F")
            ),
            formatting.format_milliseconds(relay["operate_ms"]["median"]),
        )
        for relay in formatting.list_relay_summaries(summary)
    ]
    criteria = [
        (item["criterion"], formatting.format_counts(item), item["verdict"]) for item in summary["criteria"]
    ]
    bench = summary["bench"] + (" (simulated)" if summary["simulated"] else "")
    return (
        f'<p style="color: {foreground}; background: {background}; padding: 8px"><b>{label}</b> '
        f"{escape(summary['reason'])}</p>"
        f"<p>{escape(f'{summary["name"]} on {bench}, in {run.directory}')}</p>"
        + _render_table(figure_rows, ("Relay", "D", "F", "Median operate time"))
        + (_render_table(criteria, ("Criterion", "Events", "Result")) if criteria else "")
    )


def render_table_fragment(table: Table) -> str:
    from rig.reporting.model_card import format_card_lines, format_size_lines

    rows = [
        ("Inputs", f"{', '.join(table.input_names)} at {table.acquisition.rate_hz:g} Hz"),
        ("Outputs", ", ".join(table.output_names)),
        *([("Table settings", format_quantities(table.settings))] if table.settings else []),
        *format_card_lines(table.description.card),
        *format_size_lines(table),
    ]
    return f"<p><b>Table {escape(table.name)}</b></p>{_render_table(rows)}"


def render_study_fragment(study: Study) -> str:
    rows = [
        ("Channels", ", ".join(study.channels)),
        ("Settings", ", ".join(f"{name} = {value}" for name, value in study.settings.items())),
        ("Criteria", ", ".join(f"{name} = {value}" for name, value in study.criteria.items()) or "none"),
        *([("Note", study.note)] if study.note else []),
    ]
    kinds = [
        (
            kind.name,
            formatting.pluralize_count(kind.grid.size, "shot")
            if kind.grid
            else f"{100 * kind.probability:.3g} %",
            "trip" if kind.must_trip else "restrain",
            ", ".join(kind.parameters),
        )
        for kind in study.kinds.values()
    ]
    return (
        f"<p><b>Study {escape(study.name)}</b></p>{_render_table(rows)}"
        f"{_render_table(kinds, ('Kind', 'Events', 'Must', 'Random parameters'))}"
    )


def iter_report_figures(run: Run) -> Iterator[tuple[str, Figure]]:
    """Yield each plot of the report of `run`, named by its section and, from the second on, its number."""
    from rig.reporting.report_data import ReportData
    from rig.reporting.run_report import build_run_report

    if not run.has_checksums:
        raise InputError(f"{run.directory}: is not finished. Repeat its command with --resume first.")
    for section in build_run_report(ReportData(run, run.summary, tally_all_relays(run))).sections:
        figures = [block.figure for block in section.blocks if isinstance(block, Plot) and block.figure]
        for number, figure in enumerate(figures, 1):
            yield section.title + (f" {number}" if number > 1 else ""), figure
