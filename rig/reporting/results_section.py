"""The results section of a run's report: counts overall, and by event kind, outcome, condition and record."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from rig.campaign.output_columns import find_incorrect_outputs
from rig.outcome import CORRECT_OUTCOMES
from rig.reporting import formatting
from rig.reporting.document import Block, DataTable, Heading, HighlightedCell, Section, Text
from rig.reporting.report_data import ReportData

MAX_LISTED_KINDS = 100
MAX_LISTED_RECORDS = 200

METRIC_LABELS = {"D": "D, dependability", "F": "F, false trips", "accuracy": "Accuracy"}
_PROPORTION_HEADER = ("Relay", "Events", "Value", "95 % interval")


def _format_proportion_cells(relay: Mapping[str, Any], proportion: Mapping[str, Any]) -> list[str]:
    return [
        formatting.get_relay_name(relay),
        formatting.format_counts(proportion),
        formatting.format_proportion(proportion),
        formatting.format_interval(proportion),
    ]


def _tabulate_overall_metrics(report_data: ReportData) -> Iterator[Block]:
    rows = [
        ["" if relay_index else label, *_format_proportion_cells(relay, relay[name])]
        for name, label in METRIC_LABELS.items()
        for relay_index, relay in enumerate(formatting.list_relay_summaries(report_data.summary))
    ]
    origin = report_data.manifest.origin
    if origin.random or origin.source_kind.has_records:
        caveat = origin.source_kind.interval_text
    else:
        caveat = "The shots are not a random sample, so they have no intervals."
    yield DataTable(
        ("Figure", *_PROPORTION_HEADER),
        rows,
        "D is the fraction of must-trip events that trip after inception and within the limit. F is the "
        f"fraction of must-restrain events that trip at any time. Rig errors count in neither. {caveat}",
    )


def _tabulate_metrics_by_kind(report_data: ReportData) -> Iterator[Block]:
    kinds = report_data.summary["kinds"]
    rows = []
    for kind, name in product(list(kinds)[:MAX_LISTED_KINDS], ("D", "F")):
        row_labels = [kind, name]
        for relay in formatting.list_relay_summaries(report_data.summary):
            if (metrics := relay["kinds"].get(kind)) and metrics[name]["n"]:
                median = formatting.format_milliseconds(
                    metrics["operate_ms"]["median"] if name == "D" else None
                )
                rows.append([*row_labels, *_format_proportion_cells(relay, metrics[name]), median])
                row_labels = ["", ""]
    if len(kinds) > 1:
        caption = f"The first {MAX_LISTED_KINDS} of {len(kinds):,} kinds; summary.json has all."
        yield Heading("By kind of event")
        yield DataTable(
            ["Kind", "Figure", *_PROPORTION_HEADER, "Median time"],
            rows,
            caption if len(kinds) > MAX_LISTED_KINDS else "",
        )


def _format_count_cell(count: int, is_correct: bool) -> str | HighlightedCell:
    return HighlightedCell(f"{count:,}", "pass" if is_correct else "fail") if count else "0"


def _tabulate_error_matrix(report_data: ReportData) -> Iterator[Block]:
    rows = []
    for relay, tally in zip(
        formatting.list_relay_summaries(report_data.summary), report_data.tallies.values(), strict=True
    ):
        trip_counts, restrain_counts = (
            tally.count_outcomes(expect="trip"),
            tally.count_outcomes(expect="restrain"),
        )
        cells = [
            _format_count_cell(trip_counts[name], name in CORRECT_OUTCOMES)
            for name in ("tripped", "early", "late", "missed")
        ]
        rows.append([formatting.get_relay_name(relay), "Must trip", *cells, f"{trip_counts['rig_error']:,}"])
        false_trip_cell, restrained_cell = (
            _format_count_cell(restrain_counts["false_trip"], False),
            _format_count_cell(restrain_counts["restrained"], True),
        )
        rows.append(
            [
                "",
                "Must restrain",
                false_trip_cell,
                formatting.MISSING_VALUE,
                formatting.MISSING_VALUE,
                restrained_cell,
                f"{restrain_counts['rig_error']:,}",
            ]
        )
    yield Heading("Error matrix")
    caption = "An early trip was decided on a sample taken by inception. A late one came after the limit."
    if report_data.manifest.listed_outputs:
        caption = "An early trip came before its window, and a late one after it. Only trip is counted here."
    if extra_count := sum(
        tally.count_outcomes(expect="trip")["false_trip"] for tally in report_data.tallies.values()
    ):
        caption += f" Must-trip shots that tripped again after their sequence: {extra_count:,}."
    if any(relay["device_faults"] for relay in formatting.list_relay_summaries(report_data.summary)):
        caption += " A shot that stopped the device counts as a missed or a false trip."
    yield DataTable(("Relay", "Event", "Tripped", "Early", "Late", "No trip", "Rig error"), rows, caption)


def _tabulate_confusion_matrix(confusion: Mapping[str, Any] | None) -> Iterator[Block]:
    if confusion is None:
        return
    labels, accuracy = [label.replace("_", " ") for label in confusion["labels"]], confusion["accuracy"]
    rows = [
        [
            label,
            *(_format_count_cell(count, column == row) for column, count in enumerate(counts)),
            formatting.format_percent(counts[row] / sum(counts) if sum(counts) else None, sum(counts)),
        ]
        for row, (label, counts) in enumerate(zip(labels, confusion["counts"], strict=True))
    ]
    yield Heading("Condition reported by the device")
    yield DataTable(
        ["True condition", *labels, "Correct"],
        rows,
        "Rows are true conditions and columns are those reported: one for each shot, from the device's count "
        f"of samples in each class. {formatting.format_proportion(accuracy)} are correct "
        f"({formatting.format_counts(accuracy)}; 95 % interval {formatting.format_interval(accuracy)}).",
    )


def format_outcome_cell(outcome: str, fault: str = "") -> HighlightedCell:
    return HighlightedCell(
        f"device {fault}" if fault else outcome.replace("_", " "),
        "pass" if outcome in CORRECT_OUTCOMES else "fail",
    )


def _tabulate_records(report_data: ReportData) -> Iterator[Block]:
    shots = report_data.shots
    is_correct = np.isin(shots["outcome"], list(CORRECT_OUTCOMES))
    for name in report_data.tallies["relay"].outputs:
        is_correct &= np.isin(shots[f"{name}_outcome"], ["", *CORRECT_OUTCOMES])
    listed_indices = np.sort(np.argsort(is_correct, kind="stable")[:MAX_LISTED_RECORDS])
    recorded_ms = shots["recorded_trip_ms"] - shots["inception_ms"]
    rows = []
    for index in listed_indices:
        lead_in_ms = shots["lead_in_ms"][index]
        notes = [shots["played"][index].rstrip(".")]
        if lead_in_ms > 0:
            notes.append(f"{lead_in_ms:.0f} ms of lead-in added")
        if shots["clipped"][index]:
            notes.append("CLIPPED at the device's range")
        outcome_cell = format_outcome_cell(shots["outcome"][index], shots["device_fault"][index])
        row = {name: column[index] for name, column in shots.columns.items()}
        for name, outcome in find_incorrect_outputs(row, report_data.manifest.listed_outputs).items():
            outcome_cell = HighlightedCell(f"{outcome_cell}; {name} {outcome.replace('_', ' ')}", "fail")
        rows.append(
            (
                f"{shots['shot'][index]:.0f}",
                shots["record"][index],
                shots["expect"][index],
                outcome_cell,
                formatting.format_milliseconds(shots["operate_ms"][index]),
                formatting.format_milliseconds(recorded_ms[index]),
                "; ".join(notes),
            )
        )
    caption = "Both times run from the plan's inception. The recorded relay's is from its own trip channel."
    if len(listed_indices) < report_data.summary["accuracy"]["n"]:
        caption += (
            f" {MAX_LISTED_RECORDS} records are listed, with priority to misoperations; shots.csv has all."
        )
    yield Heading("Records")
    yield DataTable(
        ("Shot", "Record", "Expected", "Outcome", "Operate time", "Recorded relay", "Played"), rows, caption
    )


def build_results_section(report_data: ReportData) -> Section:
    blocks = [
        *_tabulate_overall_metrics(report_data),
        *_tabulate_metrics_by_kind(report_data),
        *_tabulate_error_matrix(report_data),
    ]
    blocks += _tabulate_confusion_matrix(report_data.summary["confusion"])
    if report_data.manifest.origin.source_kind.is_itemised and len(report_data.shots):
        blocks += _tabulate_records(report_data)
    if clipped_count := report_data.summary["clipped"]:
        blocks.append(
            Text(
                "The signal exceeded the device's range on "
                f"{formatting.pluralize_count(clipped_count, 'shot')}."
            )
        )
    return Section("Results", blocks)
