"""Reference execution of a table on the host. Firmware and gateware must match it bit for bit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import TRIP
from rig.relay import kernels, layout
from rig.relay.ensemble import Ensemble
from rig.relay.program import Program
from rig.relay.trace import TRIP_MARGIN, ShotTrace

if TYPE_CHECKING:
    from rig.relay.table import Table

#: Beyond any difference of two scores.
_SCORE_BOUND = 2.0**33
#: Limits the memory that the features of one batch take.
_MAX_BATCH_SAMPLES = 100_000
#: How often in a shot the trees look for a trip that lets them end.
_TRIP_CHECK_COUNT = 10


@dataclass(frozen=True)
class Trace:
    """The inputs, features, classes and output of one execution. Each array is (shot, sample, ...)."""

    table: Table
    codes: NDArray[np.int16]
    features: NDArray[np.int16]
    classes: NDArray[np.uint8]
    #: The trip output after each sample.
    trip_output: NDArray[np.bool_]

    @cached_property
    def outputs(self) -> dict[str, NDArray[np.bool_]]:
        """Each output after each sample, by name, with the trip first."""
        table = self.table
        is_closed = self.features[..., list(table.output_features)] > 0
        is_closed[:, : table.settling_samples] = False
        return {TRIP: self.trip_output} | {
            name: is_closed[..., index] for index, name in enumerate(table.description.auxiliary_outputs)
        }

    @property
    def trip_sample(self) -> NDArray[np.int64]:
        """For each shot, the first sample that closed the output, or -1."""
        return _find_first_true(self.trip_output)

    @property
    def release_sample(self) -> NDArray[np.int64]:
        """For each shot, the first sample that reopened the trip output, or -1."""
        return _find_first_true(np.logical_or.accumulate(self.trip_output, axis=1) & ~self.trip_output)

    def count_classes(self, shot_index: int, sample_count: int | None = None) -> tuple[int, ...]:
        """Return the number of samples in each class among the first `sample_count` of a shot."""
        return self.select_shot(shot_index, {}).count_classes(sample_count)

    def select_shot(self, shot_index: int, signals: Mapping[str, NDArray[np.floating]]) -> ShotTrace:
        """Return the trace of one shot, with its row of each of `signals`."""
        return ShotTrace(
            outputs={name: is_closed[shot_index] for name, is_closed in self.outputs.items()},
            signals={name: values[shot_index] for name, values in signals.items()},
            classes=self.classes[shot_index],
            class_count=self.table.class_count,
            settling_samples=self.table.settling_samples,
        )

    def compute_digest(self, shot_index: int, sample_count: int | None = None) -> int:
        """Return the digest that a device reports after `sample_count` samples of a shot."""
        program = self.table.program
        # A program may write one feature twice, so each OUTPUT is given a separate feature index.
        instructions = _unpack_instructions(program)
        output_indices = np.flatnonzero(instructions[:, 0] == layout.Op.OUTPUT)
        instructions[output_indices, 2] = np.arange(len(output_indices))
        output_values = _run_program(
            instructions,
            program.setup_count,
            len(output_indices),
            self.codes[shot_index : shot_index + 1, :sample_count],
        )[0]
        values: NDArray[np.uint16] = np.column_stack(
            [output_values.view(np.uint16), self.classes[shot_index, :sample_count]]
        )
        is_executed = np.ones(values.shape, np.bool_)
        is_executed[1:, :-1] = output_indices >= program.setup_count
        return kernels.compute_digest(values[is_executed])


def _find_first_true(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.where(flags.any(axis=1), flags.argmax(axis=1), -1) if flags.size else np.full(len(flags), -1)


def _unpack_instructions(program: Program) -> NDArray[np.int64]:
    return np.column_stack([program.instructions[name] for name, _ in layout.INSTRUCTION]).astype(np.int64)


def _run_program(
    instructions: NDArray[np.int64], setup_count: int, feature_count: int, codes: NDArray[np.int16]
) -> NDArray[np.int16]:
    features = np.empty((*codes.shape[:2], feature_count), np.int16)
    kernels.run_program(instructions, setup_count, np.ascontiguousarray(codes, np.int16), features)
    return features


def compute_features(program: Program, codes: NDArray[np.int16]) -> NDArray[np.int16]:
    """Run `program` on `codes` (shot, sample, input), and return (shot, sample, feature)."""
    if codes.ndim != 3 or codes.shape[2] != program.input_count:
        raise InputError(
            f"Samples must have the shape (shot, sample, {program.input_count}), not {codes.shape}."
        )
    return _run_program(_unpack_instructions(program), program.setup_count, program.feature_count, codes)


def compute_scores(ensemble: Ensemble, rows: NDArray[np.int16]) -> NDArray[np.int64]:
    """Return the scores (..., class) of `rows` (..., feature). The first highest score is the class."""
    row_count = int(np.prod(rows.shape[:-1]))
    flat_rows = np.ascontiguousarray(rows, np.int16).reshape(row_count, rows.shape[-1])
    if flat_rows.shape[1] > layout.MAX_FEATURES:
        raise InputError(
            f"Rows have {flat_rows.shape[1]} features, above the limit of {layout.MAX_FEATURES}."
        )
    scores = np.empty((row_count, ensemble.class_count), np.int64)
    scores[:] = ensemble.bias
    kernels.add_scores(*ensemble.traversal_arrays, flat_rows, scores)
    return scores.reshape(*rows.shape[:-1], ensemble.class_count)


def execute_table(
    table: Table, codes: NDArray[np.int16], group: int | NDArray[np.integer] = 0, until_trip: bool = False
) -> Trace:
    """Run `table` on (shot, sample, input). `group` is one setting group, or one for each sample.

    With `until_trip`, a shot's classes and trip output are correct only up to its first trip.
    """
    features = compute_features(table.program, codes)
    sample_groups = np.broadcast_to(group, codes.shape[1])
    if not ((sample_groups >= 0) & (sample_groups < len(table.groups))).all():
        raise InputError(f"The table {table.name} has only {len(table.groups)} setting groups.")
    trip_logic = np.array([(g.trip_mask, g.confirm, g.release) for g in table.groups], np.int64)[
        sample_groups
    ]
    classes, trip_output = np.zeros(codes.shape[:2], np.uint8), np.zeros(codes.shape[:2], np.bool_)
    shots = np.arange(len(codes))
    settled_samples = np.arange(table.settling_samples, codes.shape[1])
    for samples in filter(len, np.array_split(settled_samples, _TRIP_CHECK_COUNT if until_trip else 1)):
        for group_index in np.unique(sample_groups[samples]):
            indices = np.ix_(shots, samples[sample_groups[samples] == group_index])
            classes[indices] = compute_scores(table.groups[group_index].ensemble, features[indices]).argmax(
                axis=2
            )
        end = samples[-1] + 1
        kernels.run_trip_logic(classes, end, trip_logic, table.settling_samples, trip_output)
        shots = np.flatnonzero(~trip_output.any(axis=1))
    return Trace(table, codes, features, classes, trip_output)


def compute_score_margins(ensemble: Ensemble, trip_mask: int, rows: NDArray[np.int16]) -> NDArray[np.float64]:
    """Return the best tripping class's score minus the best other score. Above 0 is a vote to trip."""
    class_indices = np.arange(ensemble.class_count)
    # The lowest class index wins a tie, which a fraction of a count encodes.
    scores = compute_scores(ensemble, rows) - class_indices / ensemble.class_count
    trips = (trip_mask >> class_indices & 1).astype(np.bool_)
    return np.subtract(*(scores[..., side].max(axis=-1, initial=-_SCORE_BOUND) for side in (trips, ~trips)))


def compute_votes(table: Table, features: NDArray[np.int16], group: int) -> NDArray[np.float64]:
    """Return an array (shot, sample) that is positive exactly where `features` vote to trip."""
    setting_group = table.groups[group]
    if table.description.card.get("model") == "hand-set":
        # Features that only drive auxiliary outputs do not vote.
        voting = np.setdiff1d(np.arange(features.shape[2]), table.output_features)
        features = features[..., np.union1d(voting, setting_group.ensemble.feature_indices).astype(np.intp)]
        return features.max(axis=2).astype(np.float64) - 0.5
    return compute_score_margins(setting_group.ensemble, setting_group.trip_mask, features)


def compute_trip_margin(
    votes: NDArray[np.float64], confirm: int, settling_samples: int
) -> NDArray[np.float64]:
    """Return the lowest of the last `confirm` of `votes` at each sample; -inf until enough have settled."""
    margin = np.full_like(votes, -np.inf)
    if votes.shape[1] >= settling_samples + confirm:
        windows = sliding_window_view(votes[:, settling_samples:], confirm, axis=1)
        margin[:, settling_samples + confirm - 1 :] = windows.min(axis=2)
    return margin


def iter_shot_traces(
    table: Table, codes: NDArray[np.int16], group: int, with_signals: bool, until_trip: bool
) -> Iterator[ShotTrace]:
    """Execute `table` on `codes` in batches. The signals are its features in their units, and its margin."""
    batch_size = max(1, _MAX_BATCH_SAMPLES // codes.shape[1])
    for start in range(0, len(codes), batch_size):
        trace = execute_table(table, codes[start : start + batch_size], group, until_trip)
        signals: dict[str, NDArray[np.floating]] = {}
        if with_signals:
            for index, feature in enumerate(table.description.features):
                signals[feature.name] = trace.features[..., index] * np.float32(feature.step)
            votes = compute_votes(table, trace.features, group)
            signals[TRIP_MARGIN] = compute_trip_margin(
                votes, table.groups[group].confirm, table.settling_samples
            )
        yield from (trace.select_shot(index, signals) for index in range(len(trace.codes)))
