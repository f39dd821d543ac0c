"""Coverage guidance: the inputs that reached new branches are kept, and mutated into further ones."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.properties.monitor import ImageMonitor
from rig.properties.steps import Step
from rig.properties.tables import build_boundary_ensemble
from rig.relay import layout
from rig.relay.layout import Op
from rig.relay.reference import compute_features
from rig.relay.table import Table

#: A larger input takes too long to be worth mutating.
_MAX_STEPS, _MAX_SAMPLES, _MAX_TABLE_BYTES = 30, 5000, 16_000
_EDGE_CODES = (0, 1, -1, 32767, -32768)
_OPERATIONS = [op for op in Op if op not in (Op.INPUT, Op.OUTPUT, Op.CONST)]


class InputPool:
    """The inputs that reached code which `monitor` had not seen. Without a monitor it stays empty."""

    def __init__(self, monitor: ImageMonitor | None, save_input: Callable[[Sequence[Step]], None]) -> None:
        self._monitor, self._save_input = monitor, save_input
        self.inputs: list[Sequence[Step]] = []
        self._reached_count = monitor.reached_count if monitor else 0

    def offer_input(self, steps: Sequence[Step], is_saved: bool = True) -> None:
        """Keep `steps`, which have just run, if they reached new code. With `is_saved`, also on disk."""
        if self._monitor is None or self._monitor.reached_count == self._reached_count:
            return
        self._reached_count = self._monitor.reached_count
        sample_count = sum(len(step.codes) * step.repeat for step in steps if step.codes is not None)
        table_bytes = sum(len(step.table.image) for step in steps if step.table)
        if 0 < len(steps) <= _MAX_STEPS and sample_count <= _MAX_SAMPLES and table_bytes <= _MAX_TABLE_BYTES:
            self.inputs.append(steps)
            if is_saved:
                self._save_input(steps)

    def choose_input(self, rng: np.random.Generator) -> Sequence[Step]:
        """Return a kept input. A recent one is likelier, since it lies nearest to code not yet reached."""
        age = rng.geometric(0.5) - 1 if rng.random() < 0.6 else rng.integers(len(self.inputs))
        return self.inputs[-1 - min(int(age), len(self.inputs) - 1)]


def mutate_codes(codes: NDArray[np.int16], rng: np.random.Generator) -> NDArray[np.int16]:
    """Return `codes`, shaped (sample, input), with one to three stretches of some inputs changed."""
    values = codes.astype(np.int64)
    for _ in range(rng.integers(1, 4)):
        length = max(1, int(len(values) ** rng.uniform(0, 1.3)))
        start = int(rng.integers(len(values))) * (length < len(values))
        inputs = rng.permutation(values.shape[1])[: rng.choice([1, 1, values.shape[1]])]
        index = np.ix_(np.arange(start, min(start + length, len(values))), inputs)
        stretch = values[index]
        level = int(rng.integers(-32768, 32768)) >> int(rng.choice([0, 0, rng.integers(16)]))
        variants = (
            level,
            stretch + level,
            rng.choice(_EDGE_CODES),
            stretch * 2 ** rng.uniform(-3, 4),
            -stretch,
            rng.integers(-abs(level), abs(level) + 1, stretch.shape),
            np.roll(values, rng.integers(len(values)), axis=0)[index],
        )
        values[index] = variants[rng.integers(len(variants))]
    return values.clip(-32768, 32767).astype(np.int16)


def _mutate_table(table: Table, codes: NDArray[np.int16] | None, rng: np.random.Generator) -> Table:
    """Return `table` with another operation, other trip logic, or trees whose thresholds `codes` meet."""
    program, groups = table.program, list(table.groups)
    index = int(rng.integers(len(groups)))
    indices = np.flatnonzero(np.isin(program.instructions["op"], _OPERATIONS))
    choice = rng.integers(3)
    if choice == 0 and len(indices):
        instructions = program.instructions.copy()
        for name, value in (("op", rng.choice(_OPERATIONS)), ("shift", rng.integers(32))):
            instructions[name][rng.choice(indices)] = value
        return replace(table, program=replace(program, instructions=instructions))
    if choice == 1 and codes is not None and codes.shape[1] == program.input_count and program.feature_count:
        rows = compute_features(program, codes[None])[0]
        shape = int(rng.integers(40)), int(rng.integers(12))
        ensemble = build_boundary_ensemble(rows, table.class_count, *shape, int(rng.integers(2**16)))
        groups[index] = replace(groups[index], ensemble=ensemble)
    else:
        trip_mask = int(rng.integers(2 ** min(table.class_count, layout.MAX_CLASSES)))
        confirm, release = rng.integers(1, 5), rng.integers(4)
        groups[index] = replace(
            groups[index], trip_mask=trip_mask, confirm=int(confirm), release=int(release)
        )
    return replace(table, groups=tuple(groups))


def mutate_session(steps: Sequence[Step], donor: Sequence[Step], rng: np.random.Generator) -> list[Step]:
    """Return `steps` with a few of them changed, removed, or joined by one of `donor`."""
    mutant = list(steps)
    for _ in range(rng.integers(1, 4)):
        index = int(rng.integers(len(mutant)))
        step = mutant[index]
        if rng.random() < 0.25:
            mutant[index : index + int(rng.integers(2))] = [donor[int(rng.integers(len(donor)))]]
        elif step.codes is not None:
            mutant[index] = step.model_copy(update={"codes": mutate_codes(step.codes, rng)})
        elif step.table and step.table.name == "generated":
            codes = next((later.codes for later in mutant[index:] if later.codes is not None), None)
            try:
                mutant[index] = step.model_copy(update={"table": _mutate_table(step.table, codes, rng)})
            except InputError:
                continue
        elif step.action == "start":
            mode = str(rng.choice(["timed", "end_at_trip"]))
            update = {mode: not getattr(step, mode), "sample": int(rng.integers(40))}
            mutant[index] = step.model_copy(update=update)
    return mutant
