"""Selects the condition that a relay reports for a shot, from its number of samples in each class."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rig.relay.table import Table

#: A disturbance is reported once it has been detected for this fraction of a cycle.
MIN_DISTURBANCE_CYCLES = 0.5


def select_reported_condition(
    table: Table, class_counts: Sequence[int], tripped: bool, group: int = 0
) -> str:
    """Return the most frequent tripping label if `tripped`, else the most frequent disturbance.

    Class 0 is the healthy state. It fills the start of every shot, so it is returned only if no disturbance
    lasted `MIN_DISTURBANCE_CYCLES`.
    """
    labels = table.description.classes
    mask = table.groups[group].trip_mask
    label_counts: Counter[str] = Counter()
    for class_index, (label, class_count) in enumerate(zip(labels, class_counts, strict=True)):
        if bool(mask >> class_index & 1) == tripped and (tripped or label != labels[0]):
            label_counts[label] += class_count
    min_count = (
        0 if tripped else MIN_DISTURBANCE_CYCLES * table.acquisition.rate_hz / table.description.frequency_hz
    )
    return next((label for label, count in label_counts.most_common(1) if count >= min_count), labels[0])
