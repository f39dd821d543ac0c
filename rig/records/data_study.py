"""A study whose events are the records of a plan, split into training, validation and test records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any, Self

import numpy as np

from rig.errors import InputError
from rig.events import GROUP_PARAMETER, Events
from rig.records.plan import Plan
from rig.records.prepared import PreparedRecord
from rig.records.splits import assign_splits
from rig.simulation.measuring_chain import MeasuringChain
from rig.simulation.parameters import compute_event_keys
from rig.simulation.study import Study

#: A small split is repeated with other draws of the measuring chain, up to this many events.
_MIN_TRAINING_EVENTS = 2000
_MAX_REPEATS = 8
#: The measuring errors of this many records are drawn at once. The records are still read one at a time.
_DRAW_CHUNK_SIZE = 256


@dataclass(frozen=True, kw_only=True)
class DataSetStudy(Study):
    plan: Plan = field(repr=False)
    #: For each row, the index of the first row of its group.
    groups: tuple[int, ...] = field(repr=False)
    #: By split, its fraction of the groups that state none.
    fractions: Mapping[str, float]
    #: The path that loads the plan again; None for arrays.
    plan_path: str | None
    encoding: str | None = None
    #: A study whose events are added to the training and validation records.
    simulated_study: Study | None = None

    __repr__ = Study.__repr__

    def list_rows(self, split: str, seed: int) -> list[int]:
        """Return the indices of the rows in `split`, in the order of the plan."""
        splits = assign_splits(self.plan.rows, self.groups, self.fractions, seed)
        return [index for index, name in enumerate(splits) if name == split]

    def events(self, split: str, seed: int, count: int, rate_hz: float | None = None) -> Any:
        """Return the records of `split` as an `EventSource`.

        The test split has at most `count` records, each once. The others have all theirs, in random order.
        """
        indices = self.list_rows(split, seed)
        if not indices and split == "test":
            raise InputError(
                f"{self.plan.path}: none of its {len(self.plan):,} records, in {len(set(self.groups)):,} "
                f"independent groups, is in the {split} split. Add groups, or change its split column."
            )
        order = np.argsort(compute_event_keys(split, seed, np.array(indices, np.int64)))
        indices = [indices[position] for position in order]
        repeat_count = 1
        if split == "test":
            indices = sorted(indices[:count])
        elif self.measuring_chain and indices:
            repeat_count = min(max(min(count, _MIN_TRAINING_EVENTS) // len(indices), 1), _MAX_REPEATS)
        first_rows = [self.plan.rows[self.groups[index]] for index in indices]
        return RecordSplit(
            plan=self.plan.select_rows(indices),
            groups=tuple(self.groups[index] for index in indices),
            group_names=tuple(row.labels.split_group or f"record {row.record}" for row in first_rows),
            measuring_chain=self.measuring_chain,
            split=split,
            seed=int(seed),
            repeat_count=repeat_count,
        )


@dataclass(frozen=True)
class RecordSplit:
    """The records of one split, behind the measuring chain, as an `EventSource`."""

    plan: Plan
    groups: tuple[int, ...]
    group_names: tuple[str, ...]
    measuring_chain: MeasuringChain | None
    split: str
    seed: int
    repeat_count: int

    random = True
    to_end = False

    def __len__(self) -> int:
        return len(self.plan) * self.repeat_count

    def batches(self, numbers: Sequence[int]) -> Iterator[Events]:
        channels = tuple(self.plan.rows[0].cells) if self.plan.rows else ()
        for chunk in batched(numbers, _DRAW_CHUNK_SIZE, strict=False):
            records = map(self._build_event, chunk)
            if self.measuring_chain:
                keys = compute_event_keys(self.split, self.seed, np.array(chunk))
                yield from self.measuring_chain.apply_to_records(records, keys, channels)
            else:
                yield from records

    def export_records(self, numbers: Iterable[int]) -> dict[int, PreparedRecord]:
        return self.plan.export_records(number % len(self.plan) for number in numbers)

    def import_records(self, records: Mapping[int, PreparedRecord]) -> Self:
        return replace(self, plan=self.plan.import_records(records))

    def _build_event(self, number: int) -> Events:
        index = number % len(self.plan)
        (events,) = self.plan.batches([index])
        return replace(
            events,
            number=np.array([number]),
            # Groups of records count down, so they differ from the numbers of simulated events.
            split_group=np.array([-1 - self.groups[index]]),
            parameters={**events.parameters, GROUP_PARAMETER: np.array([self.group_names[index]])},
        )

    def get_provenance(self) -> dict[str, Any]:
        chain = {"measuring_chain": self.measuring_chain.get_provenance()} if self.measuring_chain else {}
        counts = {"count": len(self), "groups": len(set(self.groups))}
        return {**chain, "split": self.split, "seed": self.seed, **counts, **self.plan.get_provenance()}
