"""Comparing two runs of the same events, paired shot by shot."""

import math
from array import array
from collections import Counter
from typing import Any

import numpy as np
from scipy.special import stdtrit

from rig.campaign.edge_differences import EdgeComparison
from rig.campaign.manifest import Origin
from rig.campaign.run_directory import Run
from rig.campaign.statistics import ALPHA, compute_mcnemar_p_value
from rig.campaign.tally import tally_shots
from rig.campaign.type_tests import get_ramp_quantities
from rig.campaign.verification import require_intact
from rig.errors import InputError
from rig.events import GROUP_PARAMETER, TRIP
from rig.outcome import CORRECT_OUTCOMES


def _get_event_identity(origin: Origin) -> dict[str, Any]:
    """Return the provenance that determines the events, without file names and channel assignments."""
    identity = {key: value for key, value in origin.provenance.items() if key != "study"}
    if origin.source_kind.has_records:
        identity["records"] = [{k: v for k, v in row.items() if k != "cells"} for row in identity["records"]]
    settings = {f"the setting {name}": value for name, value in identity.pop("settings", {}).items()}
    return {"source": origin.kind, **settings, **identity}


def _validate_same_events(run_a: Run, run_b: Run) -> None:
    """Raise InputError unless `run_a` and `run_b` played the same events."""
    origin_a, origin_b = run_a.manifest.origin, run_b.manifest.origin
    identity_a, identity_b = _get_event_identity(origin_a), _get_event_identity(origin_b)
    differences = [
        f"{key} is {identity_a.get(key)!s:.70} in one and {identity_b.get(key)!s:.70} in the other"
        if key != "records"
        else "their records or expected outcomes differ"
        for key in identity_a | identity_b
        if identity_a.get(key) != identity_b.get(key)
    ]
    if not differences and origin_a.source_kind.has_records:
        for row, other_row in zip(
            origin_a.provenance["records"], origin_b.provenance["records"], strict=True
        ):
            if any(
                other_row["cells"].get(name, channel) != channel for name, channel in row["cells"].items()
            ):
                differences.append(f"they use different channels of {row['record']}")
    if differences:
        raise InputError(
            f"{run_a.directory} and {run_b.directory} played different events: {'; '.join(differences[:3])}."
        )


def _compute_time_change(changes_ms: array[float], has_bounds: bool) -> dict[str, Any]:
    """Return statistics of the paired `changes_ms`, with a t interval if `has_bounds` is set."""
    changes, pair_count = np.array(changes_ms), len(changes_ms)
    if not pair_count:
        return {"n": 0, **dict.fromkeys(("mean", "median", "min", "max", "low", "high"))}
    mean = float(changes.mean())
    figures = {"mean": mean, "median": np.median(changes), "min": changes.min(), "max": changes.max()}
    interval: dict[str, Any] = {"low": None, "high": None}
    if has_bounds and pair_count > 1:
        half_width = stdtrit(pair_count - 1, 1 - ALPHA / 2) * changes.std(ddof=1) / math.sqrt(pair_count)
        figures |= {"low": mean - half_width, "high": mean + half_width}
    return {"n": pair_count, **interval, **{name: round(float(value), 6) for name, value in figures.items()}}


def _find_regressions(result: dict[str, Any], is_random: bool, strict: bool, slower_ms: float) -> list[str]:
    """Return one message for each regression in the comparison `result`."""
    reasons = []
    for figure in ("D", "F", "accuracy") if is_random and not strict else ():
        pairs = result[figure]
        if pairs["worse"] > pairs["better"] and pairs["p"] < ALPHA:
            counts = f"{pairs['worse']:,} shots became incorrect and {pairs['better']:,} became correct"
            reasons.append(f"{figure} is worse: {counts} (p = {pairs['p']:.2g}).")
    if (strict or not is_random) and (worse_count := result["accuracy"]["worse"]):
        reasons.append(f"{worse_count:,} shots that were correct are now incorrect.")
    for name, pairs in result["outputs"].items():
        is_significant = pairs["worse"] > pairs["better"] and pairs["p"] < ALPHA
        if is_significant if is_random and not strict else pairs["worse"]:
            reasons.append(
                f"The output {name} became incorrect on {pairs['worse']:,} shots, and correct on "
                f"{pairs['better']:,}."
            )
    if fault_count := result["new_device_faults"]:
        reasons.append(f"The device now hangs, resets or overruns on {fault_count:,} of the shots.")
    time_change = result["operate_ms"]
    if (
        time_change["n"]
        and (time_change["mean"] if time_change["low"] is None else time_change["low"]) > slower_ms
    ):
        reasons.append(
            f"Trips are {time_change['mean']:.3f} ms slower on average, more than {slower_ms:g} ms."
        )
    return reasons


def _compare_compute_times(run_a: Run, run_b: Run, is_required: bool) -> dict[str, float] | None:
    """Return the longest compute time of each run and its change, or None unless both measured it."""
    a_us, b_us = (run.summary["worst_compute_us"] for run in (run_a, run_b))
    if a_us and b_us:
        return {"a": a_us, "b": b_us, "change_percent": round(100 * (b_us / a_us - 1), 6)}
    if is_required:
        raise InputError(
            f"--slower-compute-percent: the bench of {(run_b if a_us else run_a).directory} measured "
            "no compute time. Play both runs on a device or an emulator, such as virtual-mcu."
        )
    return None


def compare_runs(
    run_a: Run, run_b: Run, strict: bool, slower_ms: float, slower_compute_percent: float | None
) -> dict[str, Any]:
    """Return the differences of `run_b` from `run_a`, and whether they are a regression."""
    if not 0 <= slower_ms < math.inf:
        raise InputError(f"--slower-ms must be 0 or more, not {slower_ms}.")
    if slower_compute_percent is not None and not 0 <= slower_compute_percent < math.inf:
        raise InputError(f"--slower-compute-percent must be 0 or more, not {slower_compute_percent}.")
    for run in (run_a, run_b):
        require_intact(run)
        if not run.has_checksums or run.verdict == "rig_error":
            raise InputError(f"{run.directory}: is not finished. Repeat its command with --resume first.")
    _validate_same_events(run_a, run_b)
    compute_times = _compare_compute_times(run_a, run_b, slower_compute_percent is not None)

    changed_shots, transition_counts, changes_ms, new_fault_count = (
        [],
        Counter[tuple[str, bool]](),
        array("d"),
        0,
    )
    ramp_kinds = get_ramp_quantities(run_a.manifest.origin)  # A ramp has no operate time.
    output_counts = {name: Counter[bool]() for name in run_a.manifest.listed_outputs if name != TRIP}
    edge_comparison, differences = EdgeComparison.from_runs(run_a, run_b), []
    for row_a, row_b in zip(run_a.read_rows(), run_b.read_rows(), strict=True):
        kind, expect, outcome_a, outcome_b = (
            row_a["kind"],
            row_a["expect"],
            row_a["outcome"],
            row_b["outcome"],
        )
        if edge_comparison and (difference := edge_comparison.find_first_difference(row_a, row_b)):
            differences.append(difference)
        new_fault_count += bool(row_b["device_fault"] and not row_a["device_fault"])
        if outcome_a != outcome_b:
            changed_shots.append(
                {"shot": int(row_a["shot"]), "kind": kind, "expect": expect, "a": outcome_a, "b": outcome_b}
            )
            if (outcome_a in CORRECT_OUTCOMES) != (outcome_b in CORRECT_OUTCOMES):
                transition_counts[expect, outcome_b in CORRECT_OUTCOMES] += 1
        elif outcome_a == "tripped" and kind not in ramp_kinds:
            changes_ms.append(float(row_b["operate_ms"]) - float(row_a["operate_ms"]))
        for name, counts in output_counts.items():
            outcome_a, outcome_b = row_a[f"{name}_outcome"], row_b[f"{name}_outcome"]
            if outcome_a != outcome_b:
                changed_shots.append(
                    {
                        "shot": int(row_a["shot"]),
                        "kind": kind,
                        "expect": row_a[f"{name}_expect"],
                        "output": name,
                        "a": outcome_a,
                        "b": outcome_b,
                    }
                )
                if (outcome_a in CORRECT_OUTCOMES) != (outcome_b in CORRECT_OUTCOMES):
                    counts[outcome_b in CORRECT_OUTCOMES] += 1

    is_random, has_groups = run_a.manifest.origin.random, GROUP_PARAMETER in run_a.manifest.parameters
    design_effect = tally_shots(run_a, "relay").compute_design_effect() if has_groups else 1.0
    result: dict[str, Any] = {"shots": run_a.manifest.origin.shots}
    for name, run in (("a", run_a), ("b", run_b)):
        summary = run.summary
        result[name] = {
            "run": str(run.directory),
            **{k: summary[k] for k in ("verdict", "D", "F", "accuracy")},
        }
    for figure, expectations in (("D", ["trip"]), ("F", ["restrain"]), ("accuracy", ["trip", "restrain"])):
        worse_count, better_count = (
            sum(transition_counts[expect, is_correct] for expect in expectations)
            for is_correct in (False, True)
        )
        result[figure] = {
            "worse": worse_count,
            "better": better_count,
            "p": compute_mcnemar_p_value(worse_count, better_count, design_effect),
        }
    result |= {
        "operate_ms": _compute_time_change(changes_ms, is_random),
        "compute_us": compute_times,
        "new_device_faults": new_fault_count,
        "differences": differences if edge_comparison else None,
        "outputs": {
            name: {
                "worse": counts[False],
                "better": counts[True],
                "p": compute_mcnemar_p_value(counts[False], counts[True], design_effect),
            }
            for name, counts in output_counts.items()
        },
    }
    reasons = _find_regressions(result, is_random, strict, slower_ms)
    if (
        compute_times
        and slower_compute_percent is not None
        and compute_times["change_percent"] > slower_compute_percent
    ):
        reasons.append(
            f"The longest compute time rose by {compute_times['change_percent']:.3g} %, more than "
            f"{slower_compute_percent:g} %."
        )
    if (
        not reasons
        and run_a.verdict != "fail" == run_b.verdict
        and run_a.manifest.criteria == run_b.manifest.criteria
    ):
        reasons.append("The second run fails the criteria, and the first does not.")
    return {"regression": bool(reasons), "reasons": reasons, **result, "changed": changed_shots}
