"""The report's section and the terminal's lines on D and F under each effect of the measuring chain."""

from collections.abc import Mapping
from typing import Any

from rig.campaign.measuring_effects import get_chain_provenance
from rig.reporting import formatting
from rig.reporting.document import DataTable, Section, Text
from rig.reporting.report_data import ReportData

EFFECT_RANGES = {
    "noise": "Converter noise up to {max_rms_lsb:g} LSB rms",
    "gain": "Gain error up to {max_percent:g} %",
    "offset": "Offset up to {max_percent:g} % of full scale",
    "filter": "Filter corner off by up to {max_percent:g} %",
    "skew": "Skew up to {max_us:g} µs",
    "spike": "A spike of up to {max_ms:g} ms and {max_percent:g} % of full scale",
    "dropout": "Samples dropped or repeated for up to {max_ms:g} ms",
    "frequency": "Frequency off by up to {max_percent:g} %",
    "harmonics": "Harmonics up to {max_thd_percent:g} % THD",
    "unbalance": "Negative sequence up to {max_percent:g} %",
}


def _format_figure(proportion: Mapping[str, Any]) -> str:
    if not proportion["n"]:
        return formatting.MISSING_VALUE
    return f"{formatting.format_proportion(proportion)} ({formatting.format_counts(proportion)})"


def format_effect_rows(figures: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return the terminal's row on the effects with the lowest D and the highest F in a relay's `figures`."""
    parts = []
    for name, sign in (("D", 1), ("F", -1)):
        proportions = {effect: entry[name] for effect, entry in figures.get("effects", {}).items()}
        rates = {
            effect: sign * entry["k"] / entry["n"] for effect, entry in proportions.items() if entry["n"]
        }
        if rates and min(rates.values()) < max(rates.values()):
            effect = min(rates, key=rates.__getitem__)
            parts.append(f"{name} {_format_figure(proportions[effect])} with {effect}")
    return [("worst effect", "; ".join(parts))] if parts else []


def build_robustness_section(report_data: ReportData) -> Section | None:
    """Return D and F of each relay under each effect, or None for a run without effects."""
    chain, relays = (
        get_chain_provenance(report_data.manifest),
        formatting.list_relay_summaries(report_data.summary),
    )
    rows = []
    for name, template in EFFECT_RANGES.items() if chain else ():
        label = template.format(**chain[name]) if chain else ""
        for relay in relays:
            if figures := relay["effects"].get(name):
                d, f = figures["D"], figures["F"]
                cells = [_format_figure(d), _format_figure(f), formatting.format_interval(f)]
                rows.append([label, formatting.get_relay_name(relay), *cells])
                label = ""
    if not rows:
        return None
    return Section(
        "Robustness",
        [
            Text(
                "Each row counts the shots that had that effect of the measuring chain, alone or with others."
            ),
            DataTable(
                ("Effect", "Relay", "D", "F", "95 % interval of F"),
                rows,
                "The column chain_effects of shots.csv lists each shot's effects.",
                left_aligned=True,
            ),
        ],
    )
