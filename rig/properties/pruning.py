"""Reduces a failing session by removing its steps, samples, options, instructions and trees."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rig.bench.wire.protocol import NEVER
from rig.properties.steps import Step
from rig.properties.tables import build_table
from rig.relay.table import Table

#: The simplest value of each field of a step.
_PLAIN_FIELDS: dict[str, Any] = {
    "faults": [],
    "timed": False,
    "analog": False,
    "end_at_trip": False,
    "period_ticks": None,
    "keep_alive": False,
    "group": 0,
}


def delete_items(count_items: Callable[[], int], try_deletion: Callable[[slice], bool]) -> None:
    """Call `try_deletion` on ever shorter slices of the items that remain, the last first."""
    size = count_items()
    while size:
        end = count_items()
        while (end := min(end, count_items())) > 0:
            try_deletion(slice(max(end - size, 0), end))
            end -= size
        size //= 2


def _delete_slice[Item](items: Sequence[Item], deletion: slice) -> list[Item]:
    return [*items[: deletion.start], *items[deletion.stop :]]


class Pruner:
    """Reduces `steps`. `find_failing_prefix` runs a session, and returns its steps up to any failure."""

    def __init__(
        self, steps: Sequence[Step], find_failing_prefix: Callable[[list[Step]], Sequence[Step] | None]
    ) -> None:
        self._steps, self._find_failing_prefix = list(steps), find_failing_prefix
        self._has_shrunk = True

    def prune_session(self) -> None:
        """Reduce the session until no smaller one fails, or `find_failing_prefix` raises an exception."""
        # A long session is cheaper to try from its last upload or start on.
        for action in ("upload", "start"):
            if indices := [index for index, step in enumerate(self._steps) if step.action == action]:
                kept = [step for step in self._steps[: indices[-1]] if step.action == "upload" != action]
                self._try_steps([*kept[-1:], *self._steps[indices[-1] :]])
        while self._has_shrunk:
            self._has_shrunk = False
            delete_items(
                lambda: len(self._steps),
                lambda deletion: self._try_steps(_delete_slice(self._steps, deletion)),
            )
            for prune_step in (
                self._shorten_samples,
                self._simplify_fields,
                self._reduce_table,
                self._thin_samples,
            ):
                for index in reversed(range(len(self._steps))):
                    if index < len(self._steps):
                        prune_step(index)

    def _try_steps(self, steps: list[Step]) -> bool:
        if not steps:
            return False
        if failing_steps := self._find_failing_prefix(steps):
            self._steps, self._has_shrunk = list(failing_steps), True
        return bool(failing_steps)

    def _get_step(self, index: int) -> Step:
        """Return the step at `index`, or one that cannot be reduced if the session now ends before it."""
        return self._steps[index] if index < len(self._steps) else Step(action="stop")

    def _try_fields(self, index: int, **fields: Any) -> bool:
        if index >= len(self._steps):
            return False
        step = self._steps[index].model_copy(update=fields)
        return self._try_steps([*self._steps[:index], step, *self._steps[index + 1 :]])

    def _count_samples(self, index: int) -> int:
        codes = self._get_step(index).codes
        return 0 if codes is None else len(codes)

    def _shorten_samples(self, index: int) -> None:
        """Bisect for the shortest failing prefix, so that the last sample is the first that differs."""
        for name in ("repeat", "codes"):
            step = self._get_step(index)
            passing_count, failing_count = 0, step.repeat if name == "repeat" else self._count_samples(index)
            while failing_count - passing_count > 1:
                count = (passing_count + failing_count) // 2
                if self._try_fields(index, **{name: count if name == "repeat" else step.codes[:count]}):
                    failing_count = count
                else:
                    passing_count = count

    def _thin_samples(self, index: int) -> None:
        def try_deletion(deletion: slice) -> bool:
            codes = np.delete(self._steps[index].codes, deletion, axis=0)
            return len(codes) > 0 and self._try_fields(index, codes=codes)

        delete_items(lambda: self._count_samples(index), try_deletion)
        for column in range(self._steps[index].codes.shape[1] if self._count_samples(index) else 0):
            if self._count_samples(index) and (codes := self._steps[index].codes.copy())[:, column].any():
                codes[:, column] = 0
                self._try_fields(index, codes=codes)

    def _simplify_fields(self, index: int) -> None:
        is_start = self._steps[index].action == "start"
        for name, value in (_PLAIN_FIELDS | ({"sample": NEVER} if is_start else {})).items():
            if index < len(self._steps) and getattr(self._steps[index], name) != value:
                self._try_fields(index, **{name: value})
        delete_items(
            lambda: len(self._get_step(index).faults),
            lambda deletion: self._try_fields(
                index, faults=_delete_slice(self._steps[index].faults, deletion)
            ),
        )

    def _reduce_table(self, index: int) -> None:
        if not (original := self._steps[index].table) or original.name != "generated":
            return

        def get_table() -> Table:
            return self._get_step(index).table or original

        def try_table(**parts: Any) -> bool:
            table = get_table()
            arguments: dict[str, Any] = {
                "program": table.program,
                "groups": list(table.groups),
                "settle": table.settling_samples,
                "output_features": table.output_features,
            }
            return self._try_fields(
                index, table=build_table(**arguments | parts, rate_hz=table.acquisition.rate_hz)
            )

        def delete_groups(deletion: slice) -> bool:
            groups = _delete_slice(get_table().groups, deletion)
            return bool(groups) and try_table(groups=groups)

        def delete_instructions(deletion: slice) -> bool:
            program = get_table().program
            setup_count = program.setup_count - len(range(program.setup_count)[deletion])
            instructions = np.delete(program.instructions, deletion)
            return try_table(program=replace(program, instructions=instructions, setup_count=setup_count))

        def prune_trees(group_index: int) -> None:
            def delete_trees(deletion: slice) -> bool:
                groups = list(get_table().groups)
                ensemble = groups[group_index].ensemble
                ensemble = replace(ensemble, trees=tuple(_delete_slice(ensemble.trees, deletion)))
                groups[group_index] = replace(groups[group_index], ensemble=ensemble)
                return try_table(groups=groups)

            delete_items(lambda: len(get_table().groups[group_index].ensemble.trees), delete_trees)

        if original.output_features:
            try_table(output_features=())
        if original.settling_samples:
            try_table(settle=0)
        delete_items(lambda: len(get_table().groups), delete_groups)
        delete_items(lambda: len(get_table().program.instructions), delete_instructions)
        for group_index in range(len(get_table().groups)):
            prune_trees(group_index)
