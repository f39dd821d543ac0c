"""Plain-text output for runs, dry-run estimates and comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

from rig.campaign.output_columns import find_incorrect_outputs
from rig.campaign.run_directory import Run
from rig.outcome import CORRECT_OUTCOMES, OUTCOMES
from rig.reporting import formatting
from rig.reporting.processor_section import list_processor_rows
from rig.reporting.robustness_section import format_effect_rows
from rig.results import OutputDifference

_MAX_LISTED_RECORDS = 50

_MAX_LISTED_DIFFERENCES = 50


def _format_proportion(proportion: Mapping[str, Any]) -> str:
    if not proportion["n"]:
        return "no such events"
    bounds = "" if proportion["low"] is None else f"; 95 %: {formatting.format_interval(proportion)}"
    return f"{formatting.format_proportion(proportion)} ({formatting.format_counts(proportion)}{bounds})"


def _format_operate_times(times: Mapping[str, Any]) -> str:
    if not times["n"]:
        return "none measured"
    return ", ".join(f"{name} {times[name]:.2f}" for name in ("median", "p95", "max")) + " ms"


def _format_incorrect_counts(metrics: Mapping[str, Any]) -> str:
    outcome_counts = [(name, metrics["outcomes"][name]) for name in OUTCOMES if name not in CORRECT_OUTCOMES]
    return ", ".join(f"{count:,} {name}" for name, count in outcome_counts if count) or "none"


def _format_output(figures: Mapping[str, Any]) -> str:
    if not figures["evaluated"]:
        return f"not evaluated; closed in {formatting.pluralize_count(figures['closed_shots'], 'shot')}"
    parts = [
        f"{name} {formatting.format_proportion(figures[name])} ({formatting.format_counts(figures[name])})"
        for name in ("D", "F")
        if figures[name]["n"]
    ]
    if figures["operate_ms"]["n"]:
        parts.append(f"median {formatting.format_milliseconds(figures['operate_ms']['median'])}")
    return "; ".join([*parts, f"incorrect: {_format_incorrect_counts(figures)}"])


def format_summary_lines(summary: Mapping[str, Any], finding_lines: Sequence[str] = ()) -> list[str]:
    """Return the figures of `summary`, then `finding_lines`, and last the verdict."""
    bench_type = "simulated" if summary["simulated"] else "physical"
    if summary["pacing"] == "recorded":
        bench_type = "rig did not measure these trips"
    lines = [
        f"{summary['name']}: {formatting.pluralize_count(summary['shots'], 'shot')} on {summary['bench']} "
        f"({bench_type})"
    ]
    for role, metrics in zip(
        ("Relay under test", "Conventional relay"), formatting.list_relay_summaries(summary), strict=False
    ):
        rows = [(name, _format_proportion(metrics[name])) for name in ("D", "F", "accuracy")]
        rows += [
            ("operate time", _format_operate_times(metrics["operate_ms"])),
            ("incorrect", _format_incorrect_counts(metrics)),
        ]
        rows += [
            (f"output {name}", _format_output(item)) for name, item in metrics.get("outputs", {}).items()
        ]
        rows += formatting.format_type_test_rows(metrics) + format_effect_rows(metrics)
        rows += [(name, f"{used} of {limit}") for name, used, limit, _ in list_processor_rows(metrics)]
        if metrics["confusion"]:
            rows.append(("condition", _format_proportion(metrics["confusion"]["accuracy"])))
        if metrics["clipped"]:
            rows.append(
                (
                    "clipped",
                    f"{formatting.pluralize_count(metrics['clipped'], 'shot')} exceeded an input's full "
                    "scale",
                )
            )
        name = formatting.get_relay_name(metrics) + (", tuned" if metrics.get("tuned") else "")
        lines += ["", f"{role}: {name}", *formatting.align_columns(rows)]
    criteria = [
        (entry["criterion"], formatting.format_counts(entry), entry["verdict"])
        for entry in summary["criteria"]
    ]
    lines += ["", "Criteria", *formatting.align_columns(criteria)] if criteria else []
    return [
        *lines,
        "",
        *finding_lines,
        f"{formatting.VERDICT_STYLES[summary['verdict']][0]}. {summary['reason']}",
    ]


def format_plan_lines(run: Run) -> list[str]:
    """Return one line for each record of a plan's `run`; for a long plan, only for incorrect outcomes."""
    if not run.manifest.origin.source_kind.is_itemised:
        return []
    names = (
        "record",
        "expect",
        "outcome",
        "operate_ms",
        "recorded_trip_ms",
        "inception_ms",
        "clipped",
        "played",
    )
    listed = run.manifest.listed_outputs
    output_texts = [
        "".join(f", {name} {text}" for name, text in find_incorrect_outputs(row, listed).items())
        for row in run.read_rows()
    ]
    lists_all_records = run.manifest.origin.shots <= _MAX_LISTED_RECORDS
    rows = [
        (
            record,
            expect,
            outcome + output_text,
            formatting.format_milliseconds(operate_ms),
            formatting.format_milliseconds(recorded_trip_ms - inception_ms),
            f"{played} CLIPPED" if clipped else played,
        )
        for (
            record,
            expect,
            outcome,
            operate_ms,
            recorded_trip_ms,
            inception_ms,
            clipped,
            played,
        ), output_text in zip(zip(*run.columns(*names).values(), strict=True), output_texts, strict=True)
        if lists_all_records or output_text or outcome not in CORRECT_OUTCOMES
    ]
    header = ("record", "expected", "outcome", "operate time", "recorded relay", "played")
    return [*formatting.align_columns([header, *rows[:_MAX_LISTED_RECORDS]]), ""] if rows else []


def format_incident_lines(run: Run) -> list[str]:
    failures = run.incidents.failures
    failure_text = ", ".join(f"{count:,} {name}" for name, count in failures.items())
    return [f"Failed attempts: {failure_text}. See {run.directory / 'attempts.csv'}."] if failures else []


def format_estimate_lines(estimate: Mapping[str, Any]) -> list[str]:
    def format_count(number: int | None, default: str) -> str:
        return default if number is None else f"{number:,}"

    shots, required_shots = estimate["shots"], estimate["shots_needed"]
    lines = [
        f"Dry run of {estimate['name']} on {estimate['bench']}: {formatting.pluralize_count(shots, 'shot')}.",
        "",
    ]
    if estimate["criteria"]:
        rows: list[Sequence[str]] = [
            ("criterion", "events needed", "shots needed", "events expected", "failures allowed")
        ]
        rows += [
            (
                requirement["criterion"],
                *(
                    format_count(requirement[name], "unattainable")
                    for name in ("events_needed", "shots_needed")
                ),
                f"{requirement['events_expected']:,}",
                format_count(requirement["failures_allowed"], "too few shots"),
            )
            for requirement in estimate["criteria"]
        ]
        lines += [*formatting.align_columns(rows), ""]
    if required_shots:
        duration_text = formatting.format_duration(estimate["real_time_needed_s"])
        lines.append(
            f"If none fails, the criteria need {required_shots:,} shots: {duration_text} in real time."
        )
    lines.append(f"This run plays for {formatting.format_duration(estimate['real_time_s'])} in real time.")
    if estimate["emulated_s"] is not None:
        lines.append(
            f"On this bench it takes about {formatting.format_duration(estimate['emulated_s'])} of one core."
        )
    if generators := estimate["generators"]:
        limits = generators["limit_v"]
        peaks = [
            (name, f"{peak_v:.3f} V", f"{limits[name]:.3f} V")
            for name, peak_v in generators["peak_v"].items()
        ]
        lines += ["", *formatting.align_columns([("channel", "peak", "limit"), *peaks]), "", "Commands:"]
        lines += [f"  {command}" for command in generators["commands"]]
    return [*lines, "Nothing was switched on or written."]


def _format_difference_lines(differences: Sequence[OutputDifference]) -> list[str]:
    if not differences:
        return ["", "The outputs agree on every sample of every shot."]
    rows = [("shot", "kind", "output", "first differing sample", "at ms", "closed in")]
    rows += [
        (
            str(entry["shot"]),
            entry["kind"],
            entry["output"],
            str(entry["sample"]),
            f"{entry['at_ms']:g}",
            entry["closed_in"].upper(),
        )
        for entry in differences[:_MAX_LISTED_DIFFERENCES]
    ]
    lines = [
        "",
        f"The outputs differ on {formatting.pluralize_count(len(differences), 'shot')}.",
        *formatting.align_columns(rows),
    ]
    if len(differences) > _MAX_LISTED_DIFFERENCES:
        lines.append("  --json lists the others.")
    return lines


def format_comparison_lines(result: Mapping[str, Any]) -> list[str]:
    a, b, time_change, changed_shots = result["a"], result["b"], result["operate_ms"], result["changed"]
    lines = [f"A: {a['run']} ({a['verdict']})", f"B: {b['run']} ({b['verdict']})", ""]
    changed_count = len({entry["shot"] for entry in changed_shots})
    lines.append(f"{changed_count:,} of {result['shots']:,} shots changed their outcome.")
    if changed_shots:
        lines += formatting.align_columns(
            [
                ("shot", "kind", "A", "B"),
                *(
                    (
                        str(entry["shot"]),
                        entry["kind"],
                        *(f"{entry.get('output', '')} {entry[key]}".lstrip() for key in "ab"),
                    )
                    for entry in changed_shots
                ),
            ]
        )
    if result["differences"] is not None:
        lines += _format_difference_lines(result["differences"])
    rows = [("", "A", "B", "regressed", "improved", "McNemar p")]
    for name in ("D", "F", "accuracy"):
        paired_test = result[name]
        test_cells = (f"{paired_test['worse']:,}", f"{paired_test['better']:,}", f"{paired_test['p']:.3g}")
        rows.append(
            (name, formatting.format_proportion(a[name]), formatting.format_proportion(b[name]), *test_cells)
        )
    lines += ["", *formatting.align_columns(rows), ""]
    if time_change["n"]:
        bounds = (
            ""
            if time_change["low"] is None
            else f" (95 %: {time_change['low']:+.3f} to {time_change['high']:+.3f})"
        )
        lines.append(
            f"Operate time, B - A, over {formatting.pluralize_count(time_change['n'], 'shared trip')}: "
            f"mean {time_change['mean']:+.3f} ms{bounds}, median {time_change['median']:+.3f}, "
            f"from {time_change['min']:+.3f} to {time_change['max']:+.3f}."
        )
    if times := result["compute_us"]:
        lines.append(
            f"Longest compute time: {times['a']:,.1f} us in A and {times['b']:,.1f} us in B "
            f"({times['change_percent']:+.1f} %)."
        )
    return [
        *lines,
        " ".join(["REGRESSION.", *result["reasons"]]) if result["regression"] else "No regression.",
    ]
