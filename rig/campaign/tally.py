"""The counts from one pass over a shot log. Memory grows by 8 bytes for each correct trip."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.campaign.manifest import Role
from rig.campaign.output_columns import EARLIEST_COLUMN, EDGES_SUFFIX
from rig.campaign.rows import Row
from rig.campaign.run_directory import Run
from rig.campaign.statistics import compute_design_effect
from rig.campaign.type_tests import get_ramp_quantities
from rig.events import EFFECTS_PARAMETER, GROUP_PARAMETER, TRIP
from rig.outcome import INCORRECT_OUTCOMES, find_output_name
from rig.relay.trace import RELAY_FAULTS

MAX_EXAMPLES = 8
#: The columns whose maximum the summary reports.
MAXIMUM_COLUMNS = ("compute_us", "uncertainty_us", "bounce_ms")


class ShotCategory(NamedTuple):
    """The fields by which shots are counted."""

    kind: str
    expect: str
    outcome: str
    condition: str
    reported_condition: str
    clipped: str
    device_fault: str
    defects: str


@dataclass
class Tally:
    """The shot counts and operate times of one relay."""

    counts_by_kind: dict[str, Counter[ShotCategory]] = field(default_factory=lambda: defaultdict(Counter))
    #: The operate times of the correct trips, by kind.
    times_ms: dict[str, array[float]] = field(default_factory=lambda: defaultdict(lambda: array("d")))
    #: The numbers of the first misoperations, by kind and outcome.
    misoperations: dict[tuple[str, str], list[int]] = field(default_factory=lambda: defaultdict(list))
    #: The first row with each defect, by kind and defect code.
    defect_examples: dict[tuple[str, str], Row] = field(default_factory=dict)
    #: The operate time and shot number of the slowest correct trip.
    slowest_trip: tuple[float, int] | None = None
    #: The maximum of each of the `MAXIMUM_COLUMNS`, and of `stack_bytes`, that has any value.
    maxima: dict[str, float] = field(default_factory=dict)
    played_s: float = 0.0
    #: The shot count of each (effects of the measuring chain, expectation, outcome).
    counts_by_effects: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    #: By kind, the shot count of each (expectation, group). It is empty if all shots are independent.
    group_sizes: dict[str, Counter[tuple[str, str]]] = field(default_factory=lambda: defaultdict(Counter))
    rig_error: str | None = None
    #: The first row on which the relay's code failed.
    relay_fault: Row | None = None
    #: The counts and operate times of each listed output other than `trip`.
    outputs: dict[str, Tally] = field(default_factory=dict)
    #: The number of shots in which each observed output other than `trip` closed.
    closed_shots: dict[str, int] = field(default_factory=dict)
    #: The kinds whose events give `trip` a window of its own.
    kinds_with_trip_window: set[str] = field(default_factory=set)

    def iter_categories(self, kind: str | None = None) -> Iterator[tuple[ShotCategory, int]]:
        """Yield each category of `kind`, or of all kinds, and its shot count."""
        for name in self.counts_by_kind if kind is None else self.counts_by_kind.keys() & {kind}:
            yield from self.counts_by_kind[name].items()

    def count_outcomes(self, kind: str | None = None, **fields: str) -> Counter[str]:
        """Count by outcome the shots of `kind`, or of all kinds, that have the given `fields`."""
        outcomes: Counter[str] = Counter()
        for category, shot_count in self.iter_categories(kind):
            if all(getattr(category, name) == value for name, value in fields.items()):
                outcomes[category.outcome] += shot_count
        return outcomes

    def add_misoperation(self, row: Row, outcome: str) -> None:
        """Keep the shot of `row` if it is among the first of its kind with `outcome`."""
        if len(shots := self.misoperations[row["kind"], outcome]) < MAX_EXAMPLES:
            shots.append(int(row["shot"]))

    def add_to_group(self, row: Row, expect: str) -> None:
        """Count the judged shot of `row` in its group, if the run has groups. A blank group is one shot."""
        if GROUP_PARAMETER in row and row["outcome"] != "rig_error":
            group = row[GROUP_PARAMETER].casefold() or f"\0{row['shot']}"
            self.group_sizes[row["kind"]][expect, group] += 1

    def compute_design_effect(self, kind: str | None = None, expect: str | None = None) -> float:
        """Return how many shots of `kind` and `expect` count as one independent shot. None selects all."""
        sizes = Counter[str]()
        for name in self.group_sizes if kind is None else self.group_sizes.keys() & {kind}:
            for (group_expect, group), shot_count in self.group_sizes[name].items():
                if expect in (None, group_expect):
                    sizes[group] += shot_count
        return compute_design_effect(sizes.values())

    def count_device_faults(self) -> dict[str, int]:
        """Count the shots on which the device hung, reset or overran, by fault."""
        counts = Counter[str]()
        for category, shot_count in self.iter_categories():
            counts[category.device_fault] += shot_count
        return {fault: shot_count for fault, shot_count in sorted(counts.items()) if fault}

    def get_operate_times_ms(self, kind: str | None = None) -> NDArray[np.float64]:
        """Return the operate times of the correct trips of `kind`, or of all kinds."""
        if kind is None:
            return np.concatenate([[], *self.times_ms.values()])
        return np.array(self.times_ms.get(kind, ()), np.float64)


def count_judged(outcomes: Counter[str]) -> int:
    """Return the number of shots in `outcomes` that are no rig errors."""
    return outcomes.total() - outcomes["rig_error"]


def _tally_other_outputs(tally: Tally, row: Row, is_ramp: bool) -> None:
    """Add the outputs other than `trip` in `row` to `tally`."""
    for name in tally.closed_shots:
        tally.closed_shots[name] += bool(row.get(f"{name}{EDGES_SUFFIX}"))
    for name, output_tally in tally.outputs.items():
        if outcome := row[f"{name}_outcome"]:
            category = ShotCategory(*(row[key] for key in ShotCategory._fields))
            category = category._replace(expect=row[f"{name}_expect"], outcome=outcome)
            output_tally.counts_by_kind[category.kind][category] += 1
            output_tally.add_to_group(row, category.expect)
            if outcome == "tripped" and not is_ramp:
                output_tally.times_ms[category.kind].append(float(row[f"{name}_operate_ms"]))
            elif outcome in INCORRECT_OUTCOMES:
                output_tally.add_misoperation(row, outcome)


def tally_shots(run: Run, role: Role) -> Tally:
    """Read the shot log of `role` once, and return its counts."""
    get_category = itemgetter(*ShotCategory._fields)
    tally, counts = Tally(), Counter[tuple[str, ...]]()
    ramps, has_defects = get_ramp_quantities(run.manifest.origin), run.manifest.version > 1
    observed = [name for name in run.manifest.relays[role].bench.outputs if name != TRIP]
    tally.closed_shots = dict.fromkeys(observed, 0)
    tally.outputs = {
        name: Tally() for name in run.manifest.listed_outputs if find_output_name(name, observed)
    }
    for row in run.read_rows(role):
        if not has_defects or "defects" not in row:
            row["defects"] = ""
        counts[get_category(row)] += 1
        kind, outcome = row["kind"], row["outcome"]
        tally.add_to_group(row, row["expect"])
        tally.counts_by_effects[row.get(EFFECTS_PARAMETER, ""), row["expect"], outcome] += 1
        if observed:
            _tally_other_outputs(tally, row, kind in ramps)
        if TRIP in run.manifest.listed_outputs and row[EARLIEST_COLUMN]:
            tally.kinds_with_trip_window.add(kind)
        if outcome == "rig_error":
            tally.rig_error = row["remark"]
            continue
        if row["device_fault"] in RELAY_FAULTS:
            tally.relay_fault = tally.relay_fault or row
        tally.played_s += float(row["end_at_ms"]) / 1e3
        # A ramp's trip gives a pickup value, and no operate time.
        if outcome == "tripped" and kind not in ramps:
            operate_ms = float(row["operate_ms"])
            tally.times_ms[kind].append(operate_ms)
            tally.slowest_trip = max(tally.slowest_trip or (0.0, 0), (operate_ms, int(row["shot"])))
        elif outcome in INCORRECT_OUTCOMES:
            tally.add_misoperation(row, outcome)
        for code in row["defects"].split():
            tally.defect_examples.setdefault((kind, code), row)
        for name in (*MAXIMUM_COLUMNS, "stack_bytes"):
            if row.get(name):
                tally.maxima[name] = max(tally.maxima.get(name, 0.0), float(row[name]))
    for fields, shot_count in counts.items():
        category = ShotCategory(*fields)
        tally.counts_by_kind[category.kind][category] = shot_count
    return tally
