"""Number and text formatting shared by the terminal output and the reports."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rig.reporting.document import StatusStyle

VERDICT_STYLES: dict[str, tuple[str, StatusStyle]] = {
    "pass": ("PASS", "pass"),
    "fail": ("FAIL", "fail"),
    "inconclusive": ("INCONCLUSIVE", "warn"),
    "rig_error": ("RIG ERROR", "warn"),
}
MISSING_VALUE = "-"


def format_percent(
    fraction: float | None, event_count: int, rounding: Callable[[float], float] = round
) -> str:
    """Format `fraction` with enough decimals to resolve one of `event_count` events.

    Only an exact 0 or 1 is therefore shown as 0 % or 100 %.
    """
    if fraction is None:
        return MISSING_VALUE
    decimals = max(2, len(str(event_count)) - 2)
    return f"{rounding(round(fraction * 10 ** (decimals + 2), 6)) / 10**decimals:.{decimals}f} %"


def format_proportion(proportion: Mapping[str, Any]) -> str:
    return format_percent(proportion["value"], proportion["n"])


def format_counts(proportion: Mapping[str, Any]) -> str:
    return f"{proportion['k']:,} of {proportion['n']:,}"


def format_interval(proportion: Mapping[str, Any]) -> str:
    """Format the confidence interval of `proportion`, rounded outwards."""
    if proportion["low"] is None or not proportion["n"]:
        return MISSING_VALUE
    low, high = (
        format_percent(proportion["low"], proportion["n"], math.floor),
        format_percent(proportion["high"], proportion["n"], math.ceil),
    )
    return f"{low.removesuffix(' %')} to {high}"


def format_milliseconds(time_ms: float | None, unit: str = " ms") -> str:
    return MISSING_VALUE if time_ms is None or math.isnan(time_ms) else f"{time_ms:.2f}{unit}"


def format_duration(seconds: float) -> str:
    for unit_s, unit in ((86_400, "days"), (3600, "h"), (60, "min")):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds:.1f} s"


def pluralize_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else text[: max_length - 3] + "..."


def get_relay_name(relay_summary: Mapping[str, Any]) -> str:
    # A run of format version 1 names only a table.
    name = relay_summary.get("relay") or (relay_summary["table"] or {}).get("name", "device")
    return truncate_text(name, 40)


def list_relay_summaries(summary: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Return the summary of the relay under test, followed by that of the baseline if there is one."""
    return [summary, summary["baseline"]] if summary["baseline"] else [summary]


def _format_range(statistics: Mapping[str, Any], format_spec: str, scale: float = 1) -> str:
    return " to ".join(dict.fromkeys(format(statistics[key] * scale, format_spec) for key in ("min", "max")))


def format_type_test_rows(relay_summary: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a (kind, text) row for each ramp and each no-fault test in `relay_summary`."""
    rows = []
    for kind, ramp in relay_summary.get("ramps", {}).items():
        text = "no pick-up"
        if ramp["pickup"]["n"]:
            text = f"picks up at {ramp['quantity']} {_format_range(ramp['pickup'], '.5g')}"
            text += f" (error {_format_range(ramp['error'], '+.2f', 100)} %)" if ramp["error"]["n"] else ""
            ratio = ramp["reset_ratio"]
            text += f", reset ratio {_format_range(ratio, '.3f')}" if ratio["n"] else ", no drop-off seen"
        rows.append((kind, text))
    for kind, no_fault_result in relay_summary.get("quiet", {}).items():
        rate = "" if no_fault_result["per_hour"] is None else f": {no_fault_result['per_hour']:,.4g} per hour"
        rows.append(
            (
                kind,
                f"{pluralize_count(no_fault_result['false_trips'], 'false trip')} in "
                f"{no_fault_result['hours']:.4g} h{rate}",
            )
        )
    return rows


def align_columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows]
