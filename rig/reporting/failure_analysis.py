"""What a run's misoperations have in common: first their kinds, then the parameters within a kind.

The report and the terminal both print these findings.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.rows import Row, normalize_text
from rig.campaign.run_directory import Run
from rig.events import EFFECTS_PARAMETER, GROUP_PARAMETER, TRIP
from rig.outcome import CORRECT_OUTCOMES, INCORRECT_OUTCOMES
from rig.reporting import formatting
from rig.reporting.failure_regions import (
    Columns,
    Condition,
    Mask,
    Region,
    compute_fisher_p_value,
    count_stratum,
    find_failure_regions,
    match_region,
)

#: The significance levels of the three searches. They sum to 5 %.
_KIND_ALPHA, _EFFECT_ALPHA, _PARAMETER_ALPHA = 0.01, 0.01, 0.03
#: Parameters are searched in the kinds with the most misoperations, and in a sample of each kind's shots.
MAX_ANALYSED_KINDS = 6
_MAX_CORRECT_SHOTS, _MAX_MISOPERATIONS = 10_000, 3_000
_MAX_TERMINAL_DETAILS = 2
#: The start of the name of a column of booleans: whether a shot had one effect of the measuring chain.
EFFECT_PREFIX = f"{EFFECTS_PARAMETER}: "

#: An output, and its expectation: `trip` or `restrain`.
type _Population = tuple[str, str]


@dataclass(frozen=True)
class KindSample:
    """Evenly spaced correct shots and misoperations of one kind."""

    columns: Columns
    has_failed: Mask
    #: The number of shots that each one represents.
    weights: NDArray[np.float64]
    #: False for all but the first shot of a group. Only independent shots enter a test.
    is_independent: Mask

    def describe_counts(self, is_selected: Mask) -> str:
        return _format_counts(*self.count_shots(is_selected), is_estimate=bool(self.weights.max() > 1))

    def count_shots(self, is_selected: Mask) -> tuple[int, int]:
        """Return the number of misoperations and of all shots that `is_selected` represents."""
        return round(self.weights[is_selected & self.has_failed].sum()), round(
            self.weights[is_selected].sum()
        )


@dataclass(frozen=True)
class KindAnalysis:
    kind: str
    sample: KindSample
    regions: Sequence[Region]
    #: A sentence for each region, or one that says why there is none.
    findings: Sequence[str]


@dataclass(frozen=True)
class FailureAnalysis:
    """The misoperations of one output in the shots with one expectation."""

    output: str
    expect: str
    #: The misoperations and all shots of each kind, most misoperations first.
    counts_by_kind: Mapping[str, tuple[int, int]]
    #: The first finding.
    kind_finding: str
    effect_findings: Sequence[str]
    kinds: Sequence[KindAnalysis]

    @property
    def title(self) -> str:
        if self.output == TRIP:
            subject = (
                "False trips" if self.expect == "restrain" else "Must-trip events that did not trip in time"
            )
        else:
            subject = (
                f"Output {self.output}, {'closed in error' if self.expect == 'restrain' else 'not in time'}"
            )
        return f"{subject}: {_format_counts(*_sum_counts(list(self.counts_by_kind.values())))}"


def _format_counts(failure_count: int, shot_count: int, is_estimate: bool = False) -> str:
    return f"{'about ' if is_estimate else ''}{failure_count:,} of {shot_count:,}"


def _sum_counts(counts: Sequence[tuple[int, int]]) -> tuple[int, int]:
    return sum(failure_count for failure_count, _ in counts), sum(shot_count for _, shot_count in counts)


def _format_name(name: str) -> str:
    return formatting.truncate_text(name, 60)


def _read_kind_counts(summary: Mapping[str, Any]) -> dict[_Population, dict[str, tuple[int, int]]]:
    """Return the misoperations and shots of each kind, for each population that has a misoperation."""
    populations = {}
    for output, figures in {TRIP: summary, **summary.get("outputs", {})}.items():
        for expect, figure in (("trip", "D"), ("restrain", "F")):
            counts = {
                kind: (item["k"] if expect == "restrain" else item["n"] - item["k"], item["n"])
                for kind, kind_figures in figures.get("kinds", {}).items()
                if (item := kind_figures[figure])["n"]
            }
            if _sum_counts(list(counts.values()))[0]:
                populations[output, expect] = dict(sorted(counts.items(), key=lambda item: -item[1][0]))
    return populations


class _PopulationReader:
    """Collects one population's samples and counts of independent shots from the rows of a shot log."""

    def __init__(self, population: _Population, counts_by_kind: Mapping[str, tuple[int, int]]) -> None:
        output, self._expect = population
        self._prefix = "" if output == TRIP else f"{output}_"
        failing_kinds = [kind for kind, (failure_count, _) in counts_by_kind.items() if failure_count]
        self._strides = {
            (kind, has_failed): math.ceil(count / max_count)
            for kind in failing_kinds[:MAX_ANALYSED_KINDS]
            for has_failed, count, max_count in (
                (True, counts_by_kind[kind][0], _MAX_MISOPERATIONS),
                (False, counts_by_kind[kind][1] - counts_by_kind[kind][0], _MAX_CORRECT_SHOTS),
            )
        }
        self._counts = Counter[tuple[str, bool]]()
        self._groups: set[str] = set()
        self._entries: dict[str, list[tuple[Row, bool, bool]]] = {
            kind: [] for kind in failing_kinds[:MAX_ANALYSED_KINDS]
        }
        #: By (kind, has failed).
        self.independent_counts = Counter[tuple[str, bool]]()

    def add_row(self, row: Row) -> None:
        outcome = row[f"{self._prefix}outcome"]
        has_failed = outcome in INCORRECT_OUTCOMES
        if row[f"{self._prefix}expect"] != self._expect or not (has_failed or outcome in CORRECT_OUTCOMES):
            return
        key, group = (row["kind"], has_failed), row.get(GROUP_PARAMETER, "").casefold()
        is_independent = group not in self._groups
        if group:
            self._groups.add(group)
        self.independent_counts[key] += is_independent
        if (stride := self._strides.get(key)) and self._counts[key] % stride == 0:
            self._entries[row["kind"]].append((row, has_failed, is_independent))
        self._counts[key] += 1

    def iter_samples(self, run: Run) -> Iterator[tuple[str, KindSample]]:
        names = [name for name in run.manifest.parameters if name not in (GROUP_PARAMETER, "record")]
        for kind, entries in self._entries.items():
            if not entries:  # The summary of format version 1 escapes some names, which rows do not.
                continue
            rows, failed_flags, independent_flags = zip(*entries, strict=True)
            columns = run.convert_to_arrays(iter(rows), names)
            effect_lists = [text.split() for text in columns.pop(EFFECTS_PARAMETER, np.array([])).tolist()]
            for effect in sorted({effect for effects in effect_lists for effect in effects}):
                columns[EFFECT_PREFIX + effect] = np.array([effect in effects for effects in effect_lists])
            sampled_counts = Counter(failed_flags)
            weights = [self._counts[kind, flag] / sampled_counts[flag] for flag in failed_flags]
            yield (
                kind,
                KindSample(columns, np.array(failed_flags), np.array(weights), np.array(independent_flags)),
            )


def _find_failing_kinds(kinds: Sequence[str], counts: Counter[tuple[str, bool]]) -> list[str]:
    """Return the kinds that fail significantly more often than those that remain, most significant first."""
    remaining = {kind: (counts[kind, True], counts[kind, True] + counts[kind, False]) for kind in kinds}
    failing_kinds: list[str] = []
    while len(failing_kinds) < MAX_ANALYSED_KINDS:
        totals = _sum_counts(list(remaining.values()))
        p_values = {
            kind: compute_fisher_p_value([(*kind_counts, *totals)])
            for kind, kind_counts in remaining.items()
            if kind_counts[0]
        }
        if min(p_values.values(), default=1) * len(remaining) > _KIND_ALPHA:
            break
        failing_kinds.append(min(p_values, key=p_values.__getitem__))
        del remaining[failing_kinds[-1]]
    return failing_kinds


def _describe_kinds(counts_by_kind: Mapping[str, tuple[int, int]], failing_kinds: Sequence[str]) -> str:
    if len(counts_by_kind) == 1:
        return f"All these shots are of the kind {_format_name(next(iter(counts_by_kind)))}."
    if not failing_kinds:
        kind, counts = next(iter(counts_by_kind.items()))
        return (
            "No kind fails significantly more often than the others. The kind with the most is "
            f"{_format_name(kind)}, which fails {_format_counts(*counts)}."
        )
    failure_count, _ = _sum_counts(list(counts_by_kind.values()))
    clauses = [
        f"{_format_counts(counts[0], failure_count)} {'is' if counts[0] == 1 else 'are'} of the kind "
        f"{_format_name(kind)}, which fails {_format_counts(*counts)}"
        for kind, counts in counts_by_kind.items()
        if kind in failing_kinds
    ]
    other_counts = [counts for kind, counts in counts_by_kind.items() if kind not in failing_kinds]
    return f"{'; '.join(clauses)}. In other kinds, {_format_counts(*_sum_counts(other_counts))} fail."


def _describe_training(run: Run, counts_by_kind: Mapping[str, tuple[int, int]]) -> str:
    """Return a sentence on the failing kinds that the model card of the run's table lacks, or ""."""
    table = run.read_table()
    if table is None:
        return ""
    card, origin = table.description.card, run.manifest.origin
    try:
        group_card = card["groups"][table.group_names[run.manifest.relays["relay"].group]]
        trained_kinds = set(map(normalize_text, group_card["training_kinds"]))
    except KeyError, IndexError, TypeError:
        if card.get("study_sha256", origin.sha256) == origin.sha256:
            return ""
        return (
            f"The table was trained on another study file ({_format_name(str(card.get('study')))}), and its "
            "model card does not list the kinds."
        )
    untrained_kinds = [
        _format_name(kind)
        for kind, (failure_count, _) in list(counts_by_kind.items())[:MAX_ANALYSED_KINDS]
        if failure_count and kind not in trained_kinds
    ]
    if not untrained_kinds:
        return ""
    return f"The table's training had no events of the kind {' or '.join(untrained_kinds)}."


def _describe_condition(condition: Condition) -> str:
    name = _format_name(condition.name)
    if condition.name.startswith(EFFECT_PREFIX):
        return f"the measuring chain's effect {condition.name.removeprefix(EFFECT_PREFIX)}"
    if condition.categories:
        return f"{name} = {' or '.join(_format_name(str(value)) for value in condition.categories)}"
    if condition.low == condition.high:
        return f"{name} = {condition.low:.7g}"
    if math.isinf(condition.low):
        return f"{name} at most {condition.high:.7g}"
    if math.isinf(condition.high):
        return f"{name} at least {condition.low:.7g}"
    return f"{name} from {condition.low:.7g} to {condition.high:.7g}"


def _analyse_kind(kind: str, sample: KindSample, alpha: float) -> KindAnalysis:
    regions = find_failure_regions(
        {name: values[sample.is_independent] for name, values in sample.columns.items()},
        sample.has_failed[sample.is_independent],
        alpha,
    )
    findings: list[str] = []
    is_remaining = np.ones_like(sample.has_failed)
    for region in regions:
        is_inside = is_remaining & match_region(region, sample.columns)
        is_remaining &= ~is_inside
        findings.append(
            f"{'In the rest of' if findings else 'Within'} {_format_name(kind)}, "
            f"{sample.describe_counts(is_inside)} shots with "
            f"{' and '.join(map(_describe_condition, region))} fail, "
            f"against {sample.describe_counts(is_remaining)} others."
        )
    if sample.has_failed.all():
        findings.append(f"Every shot of {_format_name(kind)} fails, whatever its parameters.")
    elif not regions:
        findings.append(
            f"Within {_format_name(kind)}, {sample.describe_counts(is_remaining)} fail, and these counts "
            "single out no parameter."
        )
    return KindAnalysis(kind, sample, regions, findings)


def _find_effects_across_kinds(samples: Sequence[KindSample]) -> Iterator[str]:
    """Yield a sentence for each effect of the measuring chain that accompanies failures in several kinds."""
    samples_by_effect = defaultdict(list)
    for sample in samples:
        for name in sample.columns:
            if name.startswith(EFFECT_PREFIX):
                samples_by_effect[name].append(sample)
    for name, members in samples_by_effect.items():
        strata = [
            count_stratum(item.columns[name][item.is_independent], item.has_failed[item.is_independent])
            for item in members
        ]
        failing_kind_count = sum(inside_failures > 0 for inside_failures, *_ in strata)
        if (
            failing_kind_count > 1
            and compute_fisher_p_value(strata) * len(samples_by_effect) <= _EFFECT_ALPHA
        ):
            is_estimate = any(item.weights.max() > 1 for item in members)
            inside, outside = (
                _format_counts(
                    *_sum_counts([item.count_shots(item.columns[name] == flag) for item in members]),
                    is_estimate,
                )
                for flag in (True, False)
            )
            yield (
                f"In {len(members)} failing kinds together, {inside} shots with "
                f"{_describe_condition(Condition(name))} fail, against {outside} others."
            )


def analyse_failures(run: Run, summary: Mapping[str, Any]) -> list[FailureAnalysis]:
    """Analyse each output and expectation of `run` that has misoperations, most misoperations first."""
    populations = _read_kind_counts(summary)
    if not populations or run.manifest.origin.source_kind.is_itemised:
        return []
    readers = {
        population: _PopulationReader(population, counts) for population, counts in populations.items()
    }
    for row in run.read_rows():
        for reader in readers.values():
            reader.add_row(row)
    analyses = []
    for (output, expect), counts_by_kind in populations.items():
        reader = readers[output, expect]
        samples = dict(reader.iter_samples(run))
        failing_kinds = _find_failing_kinds(list(counts_by_kind), reader.independent_counts)
        sentences = _describe_kinds(counts_by_kind, failing_kinds), _describe_training(run, counts_by_kind)
        analyses.append(
            FailureAnalysis(
                output,
                expect,
                counts_by_kind,
                " ".join(filter(None, sentences)),
                list(_find_effects_across_kinds(list(samples.values()))),
                [
                    _analyse_kind(kind, sample, _PARAMETER_ALPHA / len(samples))
                    for kind, sample in samples.items()
                ],
            )
        )
    return sorted(analyses, key=lambda item: -_sum_counts(list(item.counts_by_kind.values()))[0])


def format_finding_lines(run: Run) -> list[str]:
    """Return the first findings of each analysis of the finished `run`, for the terminal."""
    lines = []
    for analysis in analyse_failures(run, run.summary):
        details = [*analysis.effect_findings, *(kind.findings[0] for kind in analysis.kinds if kind.regions)]
        findings = [analysis.kind_finding, *details[:_MAX_TERMINAL_DETAILS]]
        lines += [analysis.title, *(f"  {finding}" for finding in findings), ""]
    return lines
