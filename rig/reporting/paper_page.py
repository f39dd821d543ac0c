"""The HTML page of `rig reproduce`, with a section that tests each model as a relay."""

from collections.abc import Mapping, Sequence
from typing import Any

from rig.reporting import formatting
from rig.reporting.document import Banner, Bullets, DataTable, Document, Section, Text, render_html
from rig.reporting.training_page import format_with_interval


def format_relay_rows(relays: Sequence[Mapping[str, Any]]) -> list[tuple[str, ...]]:
    """Return a header row and one table row for each of `relays`."""
    rows: list[tuple[str, ...]] = [("Model", "Table", "Decision time", "Confirm", "D", "F", "Median")]
    for relay in relays:
        if relay["problems"]:
            decision_time = "does not fit"
        elif relay["compute_us"] is None:
            decision_time = formatting.MISSING_VALUE
        else:
            decision_time = f"{relay['compute_us']:.0f} us"
        rows.append(
            (
                relay["model"],
                f"{relay['bytes'] / 1000:,.1f} kB",
                decision_time,
                str(relay["confirm"]),
                format_with_interval(relay["D"]),
                format_with_interval(relay["F"]),
                formatting.format_milliseconds(relay["median_ms"]),
            )
        )
    return rows


def render_paper_page(citation: str, sections: Sequence[Section], result: Mapping[str, Any]) -> bytes:
    relays, device = result["relays"], result["device"]
    header, *rows = format_relay_rows(relays)
    text = Text(
        "A relay classifies every sample, including transients, and one run of incorrect votes is a false "
        "trip. Each model was compiled to a table unchanged; only the count of confirming samples was "
        f"chosen, on validation events. D and F are those of {result['shots']:,} test events, with 95 % "
        "intervals. The decision time is the longest that the device took from a sample to its trip pin, "
        f"against a sample period of {device['period_us']:,.0f} us. The last row is rig's own table, which "
        "was trained on sliding windows of whole events and on more features."
    )
    notes = [f"Bench {device['bench']}. Its clock: {device['clock'].rstrip('.')}."]
    notes += [
        f"{relay['model']} does not fit the {device['board']}: {'; '.join(relay['problems'])}. The host ran "
        "it instead, so its operate time excludes computing time."
        for relay in relays
        if relay["problems"]
    ]
    notes += [
        f"{relay['model']} tripped on load, before inception, in {relay['early']:,} of the "
        f"{relay['D']['n']:,} events that must trip. No score on the paper's cases can show that."
        for relay in relays
        if relay["early"]
    ]
    relay_section = Section(
        "Beyond the paper: each model as a relay", [text, DataTable(header, rows), Bullets(notes)]
    )
    banner = Banner(
        "SIMULATED",
        "plain",
        "The networks are simulated. Nothing here ran on physical equipment.",
        small=True,
    )
    subtitle = f"{citation}. Study {result['study']}, seed {result['seed']}."
    banner_sections = [Section("", [banner])] if device["simulated"] else []
    return render_html(
        Document(
            "The paper's experiments, reproduced", subtitle, [*banner_sections, *sections, relay_section]
        )
    )
