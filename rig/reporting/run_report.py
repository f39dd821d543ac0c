"""The report of a run. Its first page is self-contained: verdict, criteria, decision rule and equipment."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rig.campaign import run_directory as files
from rig.campaign.training_range import list_range_warnings
from rig.files import hash_file
from rig.reporting import formatting
from rig.reporting.document import (
    Banner,
    Block,
    Contents,
    DataTable,
    Document,
    Heading,
    HighlightedCell,
    KeyValueTable,
    Section,
    Signatures,
    Text,
    Tiles,
)
from rig.reporting.misoperation_section import build_misoperation_section
from rig.reporting.network_section import build_network_section
from rig.reporting.output_section import build_output_section
from rig.reporting.processor_section import build_processor_section
from rig.reporting.report_data import ReportData
from rig.reporting.results_section import METRIC_LABELS, build_results_section
from rig.reporting.robustness_section import build_robustness_section
from rig.reporting.scope_section import (
    build_incident_section,
    build_provenance_section,
    build_scope_section,
    format_identity_rows,
)
from rig.reporting.setup_section import build_chain_section, build_relay_section
from rig.reporting.time_section import build_operate_time_section
from rig.reporting.type_test_section import build_type_test_section
from rig.reporting.waveform_section import build_waveform_section

_BOUNDS_RULE = (
    "Decision rule: a criterion is met when its one-sided 95 % Clopper-Pearson bound meets the limit, and "
    "not met when the opposite bound excludes it; otherwise it is inconclusive. All must be met to pass."
)
_COUNT_RULE = (
    "Decision rule: the shots are not a random sample, so each criterion is judged on the counts alone."
)
_COMMON_RULE = (
    " The criteria were fixed before the first shot. A device that repeatably hangs, resets or overruns "
    "fails, and a run with an unresolved rig error cannot pass."
)
_PACING_DESCRIPTIONS = {
    "stepped": "stepped pacing: the device takes each sample on arrival",
    "timed": "timed pacing: the device takes a sample on each tick of its timer",
    "analog": "analog signals from generators",
    "recorded": "nothing was played: the plan gives trips that were measured elsewhere",
    "sampled-values": "IEC 61850 Sampled Values in, GOOSE out",
}


def _typeset_inequalities(text: str) -> str:
    return text.replace(" >= ", " \u2265 ").replace(" <= ", " \u2264 ")


def _build_summary_tiles(summary: Mapping[str, Any]) -> Tiles:
    def format_metrics(relay: Mapping[str, Any]) -> list[str]:
        return [
            *(formatting.format_proportion(relay[name]) for name in METRIC_LABELS),
            formatting.format_milliseconds(relay["operate_ms"]["median"]),
        ]

    if baseline := summary["baseline"]:
        subtexts = [
            f"{formatting.truncate_text(formatting.get_relay_name(baseline), 14)}: {text}"
            for text in format_metrics(baseline)
        ]
    else:
        subtexts = [formatting.format_counts(summary[name]) for name in METRIC_LABELS]
        subtexts.append(f"longest {formatting.format_milliseconds(summary['operate_ms']['max'])}")
    return Tiles(
        list(
            zip(
                [*METRIC_LABELS.values(), "Median operate time"],
                format_metrics(summary),
                subtexts,
                strict=True,
            )
        )
    )


def _build_criteria_blocks(report_data: ReportData) -> Iterator[Block]:
    is_random, is_finished = report_data.manifest.origin.random, report_data.summary["verdict"] != "rig_error"
    verdict_labels = {"pass": "met", "fail": "not met", "inconclusive": "inconclusive"}
    rows = []
    for result in report_data.summary["criteria"]:
        row: list[str | HighlightedCell] = [
            _typeset_inequalities(result["criterion"]),
            formatting.format_counts(result),
            formatting.format_proportion(result),
        ]
        for bound, rounding in (("lower_bound", math.floor), ("upper_bound", math.ceil)) if is_random else ():
            row.append(formatting.format_percent(result.get(bound), result["n"], rounding))
        verdict_cell = HighlightedCell(
            verdict_labels[result["verdict"]], formatting.VERDICT_STYLES[result["verdict"]][1]
        )
        rows.append([*row, verdict_cell if is_finished else HighlightedCell("not judged", "warn")])
    yield Heading("Criteria")
    if rows:
        bound_headers = ["Lower bound", "Upper bound"] if is_random else []
        yield DataTable(["Criterion", "Events", "Measured", *bound_headers, "Result"], rows)
    rule = _BOUNDS_RULE if is_random else _COUNT_RULE
    if is_random and any("lower_bound" not in result for result in report_data.summary["criteria"]):
        rule += " A criterion without bounds is a listed output's default, which allows no incorrect shot."
    yield Text(rule + _COMMON_RULE, note=True)


def _describe_events(report_data: ReportData) -> str:
    origin, summary = report_data.manifest.origin, report_data.summary
    kind = origin.source_kind
    text = f"{formatting.pluralize_count(origin.shots, kind.event_noun)} of the {origin.kind} {origin.name}"
    if origin.random:
        text += f", {kind.selection_text.format_map(origin.provenance | origin.arguments)}"
    text += f", at {origin.frequency_hz:g} Hz. "
    text += f"Of those played, {summary['D']['n']:,} must trip and {summary['F']['n']:,} must restrain."
    trips = report_data.shots.select_shots("expect", "trip")
    if len(trips) and "ramps" not in summary:
        limits = dict.fromkeys(
            f"{limit:,.1f}".removesuffix(".0")
            for limit in (min(trips["allowed_ms"]), max(trips["allowed_ms"]))
        )
        text += f" A trip must come within {' to '.join(limits)} ms."
    if listed := report_data.manifest.listed_outputs:
        text += f" The events give their own expectations and time windows to {', '.join(listed)}."
    return text


def _describe_rig_incidents(report_data: ReportData) -> str:
    incident_log, summary = report_data.run.incidents, report_data.summary
    unresolved_count = sum(
        relay["outcomes"]["rig_error"] for relay in formatting.list_relay_summaries(summary)
    )
    notes = [formatting.pluralize_count(unresolved_count, "unresolved rig error")]
    notes.append(formatting.pluralize_count(sum(incident_log.failures.values()), "failed attempt"))
    if incident_log.resumed:
        notes.append(f"resumed {formatting.pluralize_count(incident_log.resumed, 'time')}")
    if summary["clipped"]:
        notes.append(f"{formatting.pluralize_count(summary['clipped'], 'shot')} beyond the device's range")
    return "; ".join(notes)


def _build_equipment_blocks(report_data: ReportData) -> Iterator[Block]:
    manifest, relays = report_data.manifest, report_data.manifest.relays
    bench = relays["relay"].bench
    rows = [("Relay under test", f"{relays['relay'].name} ({relays['relay'].kind})")]
    if baseline := relays.get("baseline"):
        is_shared = baseline.bench.name == bench.name
        location = (
            "the same bench and shots" if is_shared else f"the same shots, on the bench {baseline.bench.name}"
        )
        tuning = ", tuned on validation events" if report_data.summary["baseline"].get("tuned") else ""
        rows.append(("Conventional relay", f"{baseline.name}{tuning}, on {location}"))
    rows += [
        ("Events", _describe_events(report_data)),
        ("Bench", f"{bench.name}; {_PACING_DESCRIPTIONS[bench.pacing]}"),
    ]
    rows += [("Clock", bench.clock), ("Rig", _describe_rig_incidents(report_data))]
    times = dict.fromkeys(
        time[:16].replace("T", " ") for time in (manifest.started, report_data.run.incidents.ended) if time
    )
    rows.append(("Tested", f"{' to '.join(times)} UTC"))
    yield Heading("Test")
    yield KeyValueTable(rows)
    yield Heading("Equipment, as stated" if bench.pacing == "recorded" else "Equipment, as read back")
    yield KeyValueTable(format_identity_rows(bench.identities))


def _build_detail_blocks(report_data: ReportData) -> Iterator[Block]:
    details = report_data.run.read_report_details()
    rows = {
        "Customer": details.customer,
        "Project": details.project,
        "Report number": details.report_number,
        "Device serial number": details.device_serial,
    }
    if any(rows.values()):
        yield KeyValueTable([(label, text) for label, text in rows.items() if text])


def _build_summary_section(report_data: ReportData) -> Section:
    summary = report_data.summary
    blocks: list[Block] = [
        Banner(*formatting.VERDICT_STYLES[summary["verdict"]], _typeset_inequalities(summary["reason"]))
    ]
    if summary["simulated"]:
        text = "Part or all of this bench is emulated. These results are not from physical equipment."
        blocks.append(Banner("SIMULATED", "warn", text, small=True))
    if summary["pacing"] == "recorded":
        text = "rig did not measure these trips. It evaluated times and records from other equipment."
        blocks.append(Banner("RECORDED", "warn", text, small=True))
    blocks += [
        Banner("OUT OF RANGE", "warn", text, small=True) for text in list_range_warnings(report_data.run)
    ]
    return Section(
        "",
        [
            *_build_detail_blocks(report_data),
            *blocks,
            _build_summary_tiles(summary),
            *_build_criteria_blocks(report_data),
            *_build_equipment_blocks(report_data),
        ],
    )


def _build_contents_section(_: ReportData) -> Section:
    return Section("", [Contents()], new_page=True)


def _build_remarks_section(report_data: ReportData) -> Section | None:
    lines = [line for line in report_data.run.read_report_details().remarks.splitlines() if line.strip()]
    return Section("Remarks", [Text(line) for line in lines]) if lines else None


def _build_signature_section(report_data: ReportData) -> Section:
    number, verdict = report_data.run.read_report_details().report_number, report_data.summary["verdict"]
    statement = (
        f"The signatures apply to {f'the report {number}' if number else 'this report'} on the run "
        f"{_compute_run_id(report_data)}, whose verdict is {formatting.VERDICT_STYLES[verdict][0]}."
    )
    if report_data.summary["simulated"]:
        statement += " Its bench was simulated."
    return Section("Sign-off", [Signatures(("Tested by", "Reviewed by", "Approved by"), statement=statement)])


def _compute_run_id(report_data: ReportData) -> str:
    return hash_file(report_data.run.directory / files.MANIFEST_FILE)[:12]


#: The section builders in report order. One that does not apply to the run returns None.
SECTION_BUILDERS: list[Callable[[ReportData], Section | None]] = [
    _build_summary_section,
    _build_contents_section,
    _build_remarks_section,
    build_relay_section,
    build_chain_section,
    build_network_section,
    build_results_section,
    build_robustness_section,
    build_output_section,
    build_type_test_section,
    build_operate_time_section,
    build_processor_section,
    build_misoperation_section,
    build_waveform_section,
    build_incident_section,
    build_scope_section,
    build_provenance_section,
    _build_signature_section,
]


def build_run_report(report_data: ReportData) -> Document:
    summary = report_data.summary
    name, verdict = (
        formatting.truncate_text(summary["name"], 40),
        formatting.VERDICT_STYLES[summary["verdict"]][0],
    )
    subtitle_parts = {
        "Relay": formatting.get_relay_name(summary),
        report_data.manifest.origin.source_kind.label: name,
        "Bench": summary["bench"],
    }
    footer_parts = [f"Run {_compute_run_id(report_data)}", name, verdict]
    if number := report_data.run.read_report_details().report_number:
        footer_parts.insert(0, f"Report {formatting.truncate_text(number, 40)}")
    if summary["simulated"]:
        footer_parts.append("simulated bench")
    if summary["pacing"] == "recorded":
        footer_parts.append("not measured by rig")
    return Document(
        "Relay test report",
        " \u00b7 ".join(
            f"{role}: {formatting.truncate_text(name, 40)}" for role, name in subtitle_parts.items()
        ),
        [section for build_section in SECTION_BUILDERS if (section := build_section(report_data))],
        footer=" \u00b7 ".join(footer_parts),
    )
