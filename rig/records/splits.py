"""Assignment of a plan's rows to groups, and of whole groups to the train, validation and test splits."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from scipy.cluster.hierarchy import DisjointSet

from rig.errors import InputError
from rig.progress import track_progress
from rig.records.duplicates import find_copies

if TYPE_CHECKING:
    from rig.records.plan import Plan, PlanRow

_MAX_REPORTED_CONFLICTS = 20


def find_groups(plan: Plan) -> tuple[int, ...]:
    """Return for each row the index of the first row of its group.

    Rows are in one group if they share a `split_group`, a record, or their waveforms. Raise InputError if the
    plan's `split` column puts such rows into different splits.
    """
    rows, groups, conflicts = plan.rows, DisjointSet(range(len(plan))), []
    # For the root of each group, a row of it that states its split.
    stated_rows = {index: row for index, row in enumerate(rows) if row.labels.split}

    def join_rows(first: int, second: int, relation: str) -> None:
        if groups.connected(first, second):
            return
        stated = [row for index in (first, second) if (row := stated_rows.get(groups[index]))]
        if len({row.labels.split for row in stated}) > 1:
            descriptions = (
                f"line {rows[index].line} ({rows[index].record}, {row.labels.split})"
                for index, row in zip((first, second), stated, strict=True)
            )
            conflicts.append(f"  {' and '.join(descriptions)} {relation}.")
            return
        groups.merge(first, second)
        if stated:
            stated_rows[groups[first]] = stated[0]

    first_by_group: dict[str, int] = {}
    first_by_hash: dict[str, int] = {}
    for index, row in enumerate(rows):
        if name := row.labels.split_group:
            first = first_by_group.setdefault(name.casefold(), index)
            join_rows(first, index, f"are both in the split_group {name}")
        join_rows(first_by_hash.setdefault(row.data_sha256, index), index, "are duplicates of one record")
    with track_progress("Comparing records") as advance:
        for first, second in find_copies(
            [row.summary.fingerprint for row in rows],
            lambda index: plan.prepare_row(rows[index]).replay.signals,
            lambda first, second: groups.connected(first, second) or len(conflicts) > _MAX_REPORTED_CONFLICTS,
        ):
            if rows[first].data_sha256 != rows[second].data_sha256:
                join_rows(first, second, "are duplicates: the same waveforms, apart from scale and rounding")
            advance(1)
    if conflicts:
        raise InputError(
            "\n".join(
                [
                    f"{plan.path}: related records are in different splits, which overstates the results. "
                    "Give them one split, or leave their split blank.",
                    *conflicts[:_MAX_REPORTED_CONFLICTS],
                ]
            )
        )
    first_by_root: dict[int, int] = {}
    return tuple(first_by_root.setdefault(groups[index], index) for index in range(len(rows)))


def assign_splits(
    rows: Sequence[PlanRow], groups: Sequence[int], fractions: Mapping[str, float], seed: int
) -> list[str]:
    """Return the split of each of `rows`. Groups that state none are shared out by `fractions` and `seed`.

    If no group is left for validation, it gets its share of the training groups.
    """
    members: dict[int, list[PlanRow]] = defaultdict(list)
    for row, group in zip(rows, groups, strict=True):
        members[group].append(row)
    stated = {group: row.labels.split for row, group in zip(rows, groups, strict=True) if row.labels.split}
    unassigned = {group: rows for group, rows in members.items() if group not in stated}
    splits = stated | _distribute_groups(unassigned, fractions, seed)
    if "validation" not in splits.values():
        training = {group: members[group] for group, split in splits.items() if split == "train"}
        splits |= _distribute_groups(training, {**fractions, "test": 0.0}, seed)
    return [splits[group] for group in groups]


def _distribute_groups(
    members: Mapping[int, Sequence[PlanRow]], fractions: Mapping[str, float], seed: int
) -> dict[int, str]:
    """Give each split its fraction of the groups of each expectation and kind, whatever the row order."""
    strata: dict[frozenset[bool], list[tuple[str, bytes, int]]] = defaultdict(list)
    for group, rows in members.items():
        key = hashlib.sha256(f"{seed} {min(row.data_sha256 for row in rows)}".encode()).digest()
        strata[frozenset(row.must_trip for row in rows)].append((min(row.kind for row in rows), key, group))
    splits, total_fraction = {}, sum(fractions.values())
    for entries in strata.values():
        kind_sizes: dict[str, int] = defaultdict(int)
        for kind, _, _ in entries:
            kind_sizes[kind] += 1
        # A kind with too few groups for every split is shuffled with the other such kinds.
        entries.sort(key=lambda entry: (entry[0] if kind_sizes[entry[0]] >= len(fractions) else "", entry[1]))
        deficits = {split: 0.0 for split, fraction in fractions.items() if fraction}
        for _, _, group in entries:
            deficits = {split: value + fractions[split] / total_fraction for split, value in deficits.items()}
            splits[group] = max(deficits, key=deficits.__getitem__)
            deficits[splits[group]] -= 1
    return splits
