"""Why a table voted as it did: its vote, its confirmation count, and each feature's contribution."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from rig.relay.reference import compute_features, compute_votes
from rig.relay.table import Table

_PERMUTATION_PAIRS = 32


@dataclass(frozen=True, eq=False)
class TableVotes:
    """The votes of one setting group of `table` on one shot."""

    table: Table
    group: int
    #: (sample, input)
    codes: NDArray[np.int16]

    @cached_property
    def features(self) -> NDArray[np.int16]:
        """(sample, feature)"""
        return compute_features(self.table.program, self.codes[None])[0]

    @cached_property
    def votes(self) -> NDArray[np.float64]:
        """Positive where a sample votes to trip, and NaN until the filters have settled."""
        votes = self._compute_row_votes(self.features)
        votes[: self.table.settling_samples] = np.nan
        return votes

    @property
    def confirmation_counts(self) -> NDArray[np.float64]:
        """The number of consecutive trip votes that end at each sample."""
        indices = np.arange(len(self.votes))
        return (indices - np.maximum.accumulate(np.where(self.votes > 0, -1, indices))).astype(np.float64)

    def _compute_row_votes(self, rows: NDArray[np.int16]) -> NDArray[np.float64]:
        return compute_votes(self.table, rows[None], self.group)[0]

    def compute_contributions(self, reference_sample: int, sample: int) -> NDArray[np.float64]:
        """Return each feature's Shapley value for the change of the vote from `reference_sample` to `sample`.

        The features take their new values one by one, in random orders and their reverses. The mean step
        that each one causes is an estimate, but the steps always sum to the change of the vote.
        """
        before, after = self.features[reference_sample], self.features[sample]
        feature_count = len(before)
        ranks = np.random.default_rng(0).permuted(
            np.tile(np.arange(feature_count), (_PERMUTATION_PAIRS, 1)), axis=1
        )
        ranks = np.concatenate([ranks, feature_count - 1 - ranks])
        is_changed = ranks[:, None, :] < np.arange(feature_count + 1)[:, None]
        rows = np.where(is_changed, after, before).reshape(len(ranks) * (feature_count + 1), feature_count)
        steps = np.diff(self._compute_row_votes(rows).reshape(len(ranks), feature_count + 1), axis=1)
        return np.take_along_axis(steps, ranks, axis=1).mean(axis=0)
