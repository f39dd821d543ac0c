"""Training rows: the features of selected samples of events, each with its class label.

A relay classifies every sample, so it must restrain in every window of a must-restrain event, transients
included, but needs to trip in only a few windows of a must-trip event.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay.ensemble import Ensemble
from rig.relay.features import FeatureSet
from rig.relay.reference import compute_score_margins
from rig.training.sampled import SampledBatch, map_in_threads

if TYPE_CHECKING:
    from rig.training.sections import LearnerSection

#: Decisions are made while the filters still straddle inception, so those windows are drawn more densely.
_TRANSIENT_S = 0.03
_DENSITY_BEFORE, _DENSITY_TRANSIENT, _DENSITY_AFTER = 0.3, 4.0, 1.0
_HARD_WINDOWS_PER_EVENT = 8


@dataclass(frozen=True)
class ClassSet:
    """The classes of a learner, and those that trip. The first class is the healthy state."""

    names: tuple[str, ...]
    tripping: tuple[str, ...]

    @property
    def tripping_indices(self) -> list[int]:
        return [self.names.index(name) for name in self.tripping]

    def label_events(self, batch: SampledBatch) -> NDArray[np.int64]:
        """Return each event's class index: its condition's, if that is a class with the expected outcome."""
        class_indices = np.where(batch.must_trip, self.tripping_indices[0], 0)
        for class_index, name in enumerate(self.names):
            class_indices[(batch.condition == name) & (batch.must_trip == (name in self.tripping))] = (
                class_index
            )
        return class_indices


TRIP_OR_RESTRAIN = ClassSet(("restrain", "trip"), ("trip",))


@dataclass(frozen=True)
class TrainingRows:
    values: NDArray[np.int16]
    #: Indices into `ClassSet.names`.
    labels: NDArray[np.int64]
    #: Rows with the same value come from one event or record, and stay in the same split.
    split_group: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, selection: NDArray) -> Self:
        return type(self)(self.values[selection], self.labels[selection], self.split_group[selection])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(
            values=np.concatenate([part.values for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            split_group=np.concatenate([part.split_group for part in parts]),
        )


class WindowSampler:
    """Selects windows from event batches. Features are recomputed on each pass, to limit memory."""

    def __init__(
        self,
        batches: Sequence[SampledBatch],
        features: FeatureSet,
        classes: ClassSet,
        learner: LearnerSection,
    ) -> None:
        self._batches, self._features, self._classes, self._learner = batches, features, classes, learner
        names = [feature.name for feature in features.features]
        if learner.active and learner.active.feature not in names:
            raise InputError(
                f"learner.active: there is no feature {learner.active.feature!r}. There are "
                f"{', '.join(names)}."
            )
        self._active_feature_index = names.index(learner.active.feature) if learner.active else None

    def draw_random_rows(self, row_count: int, seed: int) -> TrainingRows:
        """Return about `row_count` random windows."""
        probability_scale = row_count / max(
            sum(self._compute_density(batch).sum() for batch in self._batches), 1
        )

        def process_batch(indexed_batch: tuple[int, SampledBatch]) -> TrainingRows:
            batch_index, batch = indexed_batch
            density = self._compute_density(batch)
            is_selected = (
                np.random.default_rng([seed, batch_index]).random(density.shape) < probability_scale * density
            )
            return self._extract_rows(
                batch, self._features.compute_values(batch.codes), *np.nonzero(is_selected)
            )

        return TrainingRows.concatenate(map_in_threads(process_batch, enumerate(self._batches)))

    def mine_hard_rows(self, ensemble: Ensemble, trip_mask: int, row_count: int) -> TrainingRows:
        """Return about `row_count` windows of the events that `ensemble` is closest to misclassifying.

        The windows with the highest trip margin determine an event's outcome, so those are selected.
        """

        def process_batch(batch: SampledBatch) -> tuple[TrainingRows, NDArray[np.float64], NDArray[np.bool_]]:
            values = self._features.compute_values(batch.codes)
            margins = np.where(
                self._compute_density(batch) > 0, compute_score_margins(ensemble, trip_mask, values), -np.inf
            )
            samples = np.argsort(-margins, axis=1, kind="stable")[:, :_HARD_WINDOWS_PER_EVENT]
            events, rank = np.nonzero(np.isfinite(np.take_along_axis(margins, samples, axis=1)))
            samples = samples[events, rank]
            return (
                self._extract_rows(batch, values, events, samples),
                margins[events, samples],
                batch.must_trip[events],
            )

        parts, margins, must_trip = zip(*map_in_threads(process_batch, self._batches), strict=True)
        order = np.argsort(np.concatenate(margins), kind="stable")
        sorted_must_trip = np.concatenate(must_trip)[order]
        selected_indices = np.concatenate(
            [
                order[sorted_must_trip][: row_count // 3],
                order[~sorted_must_trip][::-1][: row_count - row_count // 3],
            ]
        )
        return TrainingRows.concatenate(parts)[selected_indices]

    def _compute_density(self, batch: SampledBatch) -> NDArray[np.float64]:
        age_s, learner = batch.age_s, self._learner
        density = np.select(
            [age_s < 0, age_s < _TRANSIENT_S], [_DENSITY_BEFORE, _DENSITY_TRANSIENT], _DENSITY_AFTER
        )
        max_age_s = np.minimum(learner.watch_ms / 1000, batch.limit_s)[:, None]
        is_excluded = (age_s >= 0) & (age_s < learner.skip_ms / 1000) | (age_s > max_age_s)
        density[is_excluded & batch.must_trip[:, None]] = 0
        density[:, : self._features.settling_samples] = 0
        return density * batch.weight

    def _extract_rows(
        self, batch: SampledBatch, values: NDArray[np.int16], events: NDArray, samples: NDArray
    ) -> TrainingRows:
        row_values = values[events, samples]
        is_disturbed = batch.age_s[events, samples] >= 0
        if self._active_feature_index is not None and self._learner.active:
            step = self._features.features[self._active_feature_index].step
            is_disturbed &= row_values[:, self._active_feature_index] * step > self._learner.active.above
        return TrainingRows(
            row_values,
            np.where(is_disturbed, self._classes.label_events(batch)[events], 0),
            batch.split_group[events],
        )
