"""The HTML page of `rig train`: the model card, and the tradeoff between D, F and operate time."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib import colormaps

from rig.reporting import formatting
from rig.reporting.document import (
    Block,
    Bullets,
    DataTable,
    Document,
    KeyValueTable,
    Plot,
    Section,
    Text,
    render_html,
)
from rig.reporting.model_card import format_card_lines, format_size_lines
from rig.reporting.plots import RED, create_figure, render_plot
from rig.training.operating_point import TradeOff
from rig.training.pipeline import TrainingResult


def render_training_page(trained: TrainingResult, results: Sequence[Section] = ()) -> bytes:
    table = trained.table
    sections = [
        Section(
            "Model card",
            [KeyValueTable([*format_card_lines(table.description.card), *format_size_lines(table)])],
        )
    ]
    sections[:0] = results
    for group, tradeoff in trained.trade_offs.items():
        title = "Operating point" + (f" of the group {group}" if len(trained.trade_offs) > 1 else "")
        blocks: list[Block] = [
            Text(
                "Each curve is one count of confirming samples, over all thresholds, on validation events. "
                "Times are those of the tripping sample, without a device's computing time. "
                "A run measures the table on events that were not used in training."
            ),
            _plot_tradeoff(tradeoff),
        ]
        sections.append(Section(title, blocks))
    rows = [
        (feature.name, feature.unit, f"{feature.step:.4g}", f"{32767 * feature.step:.4g}")
        for feature in table.description.features
    ]
    sections.append(Section("Features", [DataTable(("Feature", "Unit", "One count", "Range"), rows)]))
    return render_html(Document(f"Table {table.name}", f"SHA-256 {table.sha256}", sections))


def format_result_rows(results: Mapping[str, Any]) -> list[tuple[str, str, str, str]]:
    """Return a header row, and rows for the float model, the table and the device in `results`."""
    names = {"float": "Float model", "table": "Table", "device": f"On {results['device']['bench']}"}
    rows = [("", "D (95 % interval)", "F (95 % interval)", "Median operate time")]
    for key, name in names.items():
        metrics = results[key]
        rows.append(
            (
                name,
                format_with_interval(metrics["D"]),
                format_with_interval(metrics["F"]),
                formatting.format_milliseconds(metrics["median_ms"]),
            )
        )
    return rows


def format_result_notes(results: Mapping[str, Any]) -> list[str]:
    differences, device = results["differences"], results["device"]
    notes = [
        *results["model_notes"],
        f"The float model and the table differ on {differences['float_and_table_samples']:,} of "
        f"{differences['samples']:,} samples. They can differ only at a probability margin under "
        f"{differences['margin_bound']:.1e}.",
    ]
    if differences["table_and_device_shots"] is not None:
        notes.append(
            "The table and the device trip on different samples in "
            f"{differences['table_and_device_shots']:,} of {differences['shots']:,} shots."
        )
    notes.append(
        f"The first two times are the tripping sample's. The device's clock: {device['clock'].rstrip('.')}."
    )
    if device["simulated"]:
        notes.append("The bench is virtual: nothing ran on physical equipment.")
    if differences["beyond_range"]:
        notes.append(
            f"The model tests {', '.join(differences['beyond_range'])} beyond the device's range, where the "
            "feature saturates. Check the units that it was trained in."
        )
    return notes


def build_compile_results_section(results: Mapping[str, Any]) -> Section:
    header, *rows = format_result_rows(results)
    return Section(
        "Results on the same test events", [DataTable(header, rows), Bullets(format_result_notes(results))]
    )


def format_with_interval(proportion: Mapping[str, Any]) -> str:
    return f"{formatting.format_proportion(proportion)} ({formatting.format_interval(proportion)})"


def _plot_tradeoff(tradeoff: TradeOff) -> Plot:
    selected = tradeoff.selected_point.counts
    # The axes are linear below the rate of one event, so that a rate of zero is visible.
    false_trip_resolution, miss_resolution = (
        10 ** (3 - len(str(count))) for count in (selected.must_restrain, selected.must_trip)
    )
    with create_figure(3.0) as figure:
        error_axes, time_axes = figure.subplots(1, 2)
        for index, curve in enumerate(tradeoff.curves):
            tallies = [point.counts for point in curve]
            colour = colormaps["viridis"](0.9 * index / len(tradeoff.curves))
            style = {"color": colour, "marker": "." if len(curve) < 10 else ""}
            false_trip_percent = [100 * tally.f for tally in tallies]
            error_axes.plot(false_trip_percent, [100 * (1 - tally.d) for tally in tallies], **style)
            time_axes.plot(
                false_trip_percent,
                [tally.median_ms for tally in tallies],
                label=str(curve[0].confirm),
                **style,
            )
        error_axes.plot(100 * selected.f, 100 * (1 - selected.d), "o", color=RED, clip_on=False)
        time_axes.plot(100 * selected.f, selected.median_ms, "o", color=RED, label="chosen", clip_on=False)
        error_axes.set_yscale("symlog", linthresh=miss_resolution, linscale=0.6)
        error_axes.set(ylabel="Missed trips, 100 - D (%)", ylim=(0, 100))
        error_axes.yaxis.set_major_formatter("{x:g}")
        time_axes.set(ylabel="Median operate time (ms)", ylim=(0, 4 * (selected.median_ms or 10)))
        for axes in (error_axes, time_axes):
            axes.set_xscale("symlog", linthresh=false_trip_resolution, linscale=0.6)
            axes.set(xlabel="False trips, F (%)", xlim=(0, 50))
            axes.xaxis.set_major_formatter("{x:g}")
        figure.legend(title="Samples\nin a row", loc="outside right center")
        return render_plot(
            figure, "Missed trips and speed against false trips. Lower left is better in both."
        )
