"""A run's verdict: its criteria judged on the shot counts, and then the evidence that a pass needs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from rig.campaign.criteria import Criterion, Limits
from rig.campaign.evidence import DEFECT_RULES, find_blocking_defects
from rig.campaign.manifest import Manifest, Origin, Role
from rig.campaign.rows import normalize_text
from rig.campaign.statistics import compute_required_events
from rig.campaign.tally import Tally, count_judged
from rig.campaign.type_tests import get_ramp_quantities
from rig.outcome import INCORRECT_OUTCOMES
from rig.results import Verdict

_MAX_REPORTED_PROBLEMS = 5


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    #: The result of each criterion, as `Criterion.judge` returns it.
    criteria: list[dict[str, Any]]


def _judge_criterion(criterion: Criterion, tally: Tally, origin: Origin, has_bounds: bool) -> dict[str, Any]:
    if criterion.output is not None:
        tally = tally.outputs.get(criterion.output, Tally())
    kind = None if criterion.kind is None else normalize_text(criterion.kind)
    expect = "trip" if criterion.must_trip else "restrain"
    outcomes = tally.count_outcomes(kind, expect=expect)
    if criterion.within_ms is None:
        trip_count = outcomes["tripped" if criterion.must_trip else "false_trip"]
    else:
        trip_count = int((tally.get_operate_times_ms(kind) <= criterion.within_ms).sum())
        for ramp_kind in get_ramp_quantities(origin):  # A ramp has no operate time to compare with the limit.
            if kind in (None, ramp_kind):
                outcomes -= tally.count_outcomes(ramp_kind)
    shot_count, design_effect = count_judged(outcomes), tally.compute_design_effect(kind, expect)
    result = criterion.judge_counts(trip_count, shot_count, has_bounds, design_effect)
    if has_bounds and origin.source_kind.has_records:
        result["effective_n"] = round(shot_count / design_effect, 1)
        if result["verdict"] == "inconclusive":
            failure_count = shot_count - trip_count if criterion.must_trip else trip_count
            group_count = compute_required_events(
                criterion.max_failure_fraction, failure_count / design_effect
            )
            result["groups_needed"] = group_count
            result["records_needed"] = group_count and math.ceil(group_count * design_effect)
    return result


def _describe_criterion(result: dict[str, Any]) -> str:
    """Return the text of a criterion, with the number of records that it needs if that is known."""
    if not result.get("records_needed"):
        return str(result["criterion"])
    return (
        f"{result['criterion']}, which needs {result['records_needed']:,} test records in "
        f"{result['groups_needed']:,} independent groups with no further failure, and has "
        f"{result['n']:,} that count as {result['effective_n']:,g}"
    )


def _iter_default_criteria(manifest: Manifest, tally: Tally) -> Iterator[Criterion]:
    """Yield a criterion that every shot is correct, for each listed output's figure without a stated limit.

    So does `trip` in a plan or type test that states no criterion for it.
    """
    criteria, defaults = manifest.criteria, {"trip": Criterion("D", 1.0), "restrain": Criterion("F", 0.0)}
    if not (manifest.origin.random or any(item.output is None for item in criteria.iter_criteria())):
        yield from (
            criterion for expect, criterion in defaults.items() if tally.count_outcomes(expect=expect)
        )
    elif criteria.d_min is None:
        limited = {normalize_text(kind) for kind, limits in criteria.kind.items() if limits.d_min is not None}
        yield from (Criterion("D", 1.0, kind) for kind in sorted(tally.kinds_with_trip_window - limited))
    for name, output_tally in tally.outputs.items():
        limits = criteria.output.get(name, Limits())
        for expect, limit in (("trip", limits.d_min), ("restrain", limits.f_max)):
            # An output that no shot evaluated gets criteria without events, which are inconclusive.
            is_tested = output_tally.count_outcomes(expect=expect) or not output_tally.count_outcomes()
            if limit is None and is_tested:
                yield replace(defaults[expect], output=name)


def _judge_criteria(manifest: Manifest, tally: Tally) -> list[dict[str, Any]]:
    """Judge the stated criteria, and then the default ones, which allow no failure and have no bounds."""
    origin = manifest.origin
    return [
        *(_judge_criterion(item, tally, origin, origin.random) for item in manifest.criteria.iter_criteria()),
        *(_judge_criterion(item, tally, origin, False) for item in _iter_default_criteria(manifest, tally)),
    ]


def _judge_counts(
    manifest: Manifest, tallies: dict[Role, Tally], criteria: list[dict[str, Any]]
) -> tuple[Verdict, str]:
    """Return the verdict and reason that follow from the counts. Verification compares the reason's text."""
    if row := tallies["relay"].relay_fault:
        return (
            "fail",
            f"The relay's code failed on shot {row['shot']} ({row['device_fault']}). {row['remark']}",
        )
    if "baseline" in tallies and (row := tallies["baseline"].relay_fault):
        return "inconclusive", f"The baseline's code failed on shot {row['shot']}. {row['remark']}"
    for role, tally in tallies.items():
        judged_count = count_judged(tally.count_outcomes())
        if judged_count < manifest.origin.shots:
            noun = "shots" if role == "relay" else "shots of the conventional relay"
            cause = tally.rig_error or "It was interrupted."
            return (
                "rig_error",
                f"The run stopped after {judged_count:,} of {manifest.origin.shots:,} {noun}. {cause}",
            )
    if faults := tallies["relay"].count_device_faults():
        counts = ", ".join(f"{fault} on {count:,}" for fault, count in faults.items())
        return "fail", f"The device itself failed, repeatably and over a healthy link: {counts} of the shots."
    prefixes: dict[Verdict, str] = {"fail": "Not met", "inconclusive": "Too few shots to show or exclude"}
    for verdict, prefix in prefixes.items():
        if names := [_describe_criterion(result) for result in criteria if result["verdict"] == verdict]:
            return verdict, f"{prefix}: {'; '.join(names)}."
    stated_count = len(list(manifest.criteria.iter_criteria()))
    if not criteria or (manifest.origin.random and not stated_count):
        return "inconclusive", "The study states no criteria, so there is nothing to pass."
    if manifest.origin.random and stated_count < len(criteria):
        return "pass", "Every stated criterion is met with 95 % confidence, and the others on every shot."
    return "pass", "Every criterion is met" + (" with 95 % confidence." if manifest.origin.random else ".")


def _find_clipped_populations(manifest: Manifest, tally: Tally) -> Iterator[tuple[str | None, str]]:
    """Yield each (kind or None, expectation) that D, F or a criterion covers and whose shots all clip."""
    for kind in (None, *map(normalize_text, manifest.criteria.kind)):
        for expect in ("trip", "restrain"):
            shot_count = count_judged(tally.count_outcomes(kind, expect=expect))
            if shot_count and tally.count_outcomes(kind, expect=expect, clipped="yes").total() == shot_count:
                yield kind, expect


def _describe_defects(
    origin: Origin, tally: Tally, keys: list[tuple[str, str]], counts: Counter[tuple[str, str]]
) -> Iterator[str]:
    """Yield one message for each of the (kind, defect code) `keys`, with its first shot as the example."""
    for kind, code in keys:
        row, shot_count = tally.defect_examples[kind, code], counts[kind, code]
        source = row["record"] if origin.source_kind.has_records else f"kind {kind}"
        others = f", and {shot_count - 1:,} more" if shot_count > 1 else ""
        yield f"Shot {row['shot']} ({source}){others}: {row['remark']}"


def _require_evidence(judgement: Judgement, manifest: Manifest, tally: Tally, overlap: str) -> Judgement:
    """Withdraw a pass without evidence, and a failure that only invalid signals caused.

    `overlap` describes the shots that the table was trained on, if there are any.
    """
    defect_counts, shot_counts = Counter[tuple[str, str]](), Counter[str]()
    for category, shot_count in tally.iter_categories():
        shot_counts[category.kind] += shot_count
        for code in category.defects.split():
            defect_counts[category.kind, code] += shot_count
    blocking = find_blocking_defects(defect_counts, shot_counts, manifest.origin.source_kind.is_itemised)
    clipped = list(_find_clipped_populations(manifest, tally))
    problems = list(dict.fromkeys(_describe_defects(manifest.origin, tally, blocking, defect_counts)))
    problems += [
        f"Every must-{expect} shot{f' of kind {kind}' if kind else ''} exceeds an input's full scale. "
        "Check the units and ratios."
        for kind, expect in clipped
    ]
    if len(problems) > _MAX_REPORTED_PROBLEMS:
        problems[_MAX_REPORTED_PROBLEMS:] = ["The defects column of shots.csv marks the others."]
    if overlap:
        problems.append(f"{overlap} Test on other records, or give another --seed.")
    if not problems:
        return judgement

    invalid_signals = {
        (kind, code)
        for kind, code in blocking
        if code in DEFECT_RULES and DEFECT_RULES[code].invalidates_failure
    }
    has_valid_misoperation = any(
        category.outcome in INCORRECT_OUTCOMES
        and (category.device_fault or (None, category.expect) not in clipped)
        and not any((category.kind, code) in invalid_signals for code in category.defects.split())
        for output_tally in (tally, *tally.outputs.values())
        for category, _ in output_tally.iter_categories()
    )
    is_withdrawn = judgement.verdict == "pass" or (judgement.verdict == "fail" and not has_valid_misoperation)
    if not is_withdrawn:
        return replace(judgement, reason=" ".join([judgement.reason, *problems]))
    criteria = [result | {"verdict": "inconclusive"} for result in judgement.criteria]
    return Judgement("inconclusive", " ".join(["The shots are no valid test.", *problems]), criteria)


def judge_run(manifest: Manifest, tallies: dict[Role, Tally], training_shot_count: int) -> Judgement:
    """Return a run's verdict. `training_shot_count` of its shots were used to train or tune its table."""
    criteria = _judge_criteria(manifest, tallies["relay"])
    verdict, reason = _judge_counts(manifest, tallies, criteria)
    overlap = ""
    if training_shot_count:
        overlap = (
            f"The table was trained or tuned on {training_shot_count:,} of these events, "
            "so they are no test of it."
        )
    if manifest.version > 1:
        return _require_evidence(Judgement(verdict, reason, criteria), manifest, tallies["relay"], overlap)
    # A run of format version 1 logged no defects, and keeps the verdict that its report states.
    if overlap and manifest.origin.random and verdict == "pass":
        verdict, reason = "inconclusive", "The bounds do not hold. Give another --seed."
    return Judgement(verdict, f"{reason} {overlap}" if overlap else reason, criteria)
