"""A table's contents and its resource use on each board, as JSON metadata, text lines and a plot."""

from collections.abc import Mapping
from typing import Any

from rig.relay.boards import evaluate_boards
from rig.relay.table import Table
from rig.reporting.document import Plot
from rig.reporting.formatting import align_columns, pluralize_count
from rig.reporting.model_card import describe_board_fit, format_card_lines


def collect_table_metadata(table: Table) -> dict[str, Any]:
    description = table.description
    groups = [
        {
            "name": name,
            "trees": len(group.ensemble.trees),
            "words": len(group.ensemble.words),
            "trips_on": sorted(
                {
                    label
                    for class_index, label in enumerate(description.classes)
                    if group.trip_mask >> class_index & 1
                }
            ),
            "confirm": group.confirm,
            "release": group.release,
        }
        for name, group in zip(description.groups, table.groups, strict=True)
    ]
    return {
        "table": table.name,
        "sha256": table.sha256,
        "crc": f"{table.crc:08x}",
        "image_bytes": len(table.image),
        "frequency_hz": description.frequency_hz,
        "acquisition": table.acquisition.model_dump(),
        "instructions": len(table.program.instructions),
        "settle_samples": table.settling_samples,
        "classes": list(description.classes),
        "features": [feature.model_dump() for feature in description.features],
        "groups": groups,
        "settings": dict(description.settings),
        "card": description.card,
        "boards": evaluate_boards(table),
    }


def format_table_lines(metadata: Mapping[str, Any]) -> list[str]:
    def format_assignments(values: Mapping[str, float | str]) -> str:
        return ", ".join(
            f"{name} = {value if isinstance(value, str) else f'{value:g}'}" for name, value in values.items()
        )

    acquisition = metadata["acquisition"]
    overview_rows = [
        ("hashes", f"SHA-256 {metadata['sha256']}, CRC {metadata['crc']}"),
        (
            "size",
            f"{metadata['image_bytes']:,} bytes, {pluralize_count(metadata['instructions'], 'instruction')}",
        ),
        ("system", f"{metadata['frequency_hz']:g} Hz"),
        (
            "sampling",
            f"{acquisition['rate_hz']:g} Hz, {acquisition['bits']} bits, filtered at "
            f"{acquisition['cutoff_hz']:g} Hz",
        ),
        ("full scales", format_assignments(acquisition["full_scale"])),
        ("settles in", pluralize_count(metadata["settle_samples"], "sample")),
        ("classes", ", ".join(metadata["classes"])),
        ("settings", format_assignments(metadata["settings"]) or "none"),
    ]
    group_rows = [
        (
            group["name"],
            f"{group['trees']:,}",
            f"{group['words']:,}",
            ", ".join(group["trips_on"]),
            pluralize_count(group["confirm"], "sample"),
            pluralize_count(group["release"], "sample") if group["release"] else "latches",
        )
        for group in metadata["groups"]
    ]
    board_rows = []
    for fit in metadata["boards"]:
        memory = (f"{usage['needed']:,} of {usage['available']:,} {usage['unit']}" for usage in fit["memory"])
        board_rows += [
            (fit["board"], describe_board_fit(fit)),
            ("", f"{', '.join(memory)}; times {fit['basis']}"),
        ]
    feature_rows = [
        (feature["name"], f"{feature['step']:.4g} {feature['unit']}") for feature in metadata["features"]
    ]
    card_rows = format_card_lines(metadata["card"])
    lines = [f"Table {metadata['table']}", *align_columns(overview_rows), ""]
    group_header = ("name", "trees", "words", "trips on", "confirm", "release")
    lines += ["Setting groups", *align_columns([group_header, *group_rows]), ""]
    lines += [
        pluralize_count(len(feature_rows), "feature"),
        *align_columns([("name", "one count"), *feature_rows]),
        "",
    ]
    if card_rows:
        lines += ["Model card", *align_columns(card_rows), ""]
    return [*lines, "Boards", *align_columns(board_rows)]


def plot_table_resources(metadata: Mapping[str, Any]) -> Plot:
    from rig.reporting.plots import BLUE, GREY, RED, create_figure, render_plot

    usage_percentages = {}
    for fit in metadata["boards"]:
        usage_percentages[f"{fit['board']}: sample period"] = 100 * fit["busy_s"] / fit["period_s"]
        for usage in fit["memory"]:
            usage_percentages[f"{fit['board']}: {usage['unit']}"] = 100 * usage["needed"] / usage["available"]
    with create_figure(0.9 + 0.2 * len(usage_percentages)) as figure:
        axes = figure.subplots()
        colours = [RED if percentage > 100 else BLUE for percentage in usage_percentages.values()]
        axes.bar_label(
            axes.barh(list(usage_percentages), list(usage_percentages.values()), color=colours),
            fmt="%.1f",
            padding=2,
        )
        axes.axvline(100, color=GREY, linestyle="--")
        axes.invert_yaxis()
        axes.set(title=f"Worst-case resource use of {metadata['table']} on each board", xlabel="%")
        return render_plot(figure)
