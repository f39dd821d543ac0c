"""Converts a paper's fitted model to a table, so that it can be timed and evaluated on complete events."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rig.relay.boards import Board
from rig.relay.features import FeatureSet
from rig.relay.table import Table
from rig.training.fitting import compile_estimator, evaluate_on_validation
from rig.training.learners import Hyperparameters
from rig.training.sampled import SampledBatch
from rig.training.sections import PerformanceTarget
from rig.training.windows import ClassSet


@dataclass(frozen=True)
class ComparedModel:
    title: str
    table: Table


@dataclass(frozen=True)
class RelayBuilder:
    """Builds tables from models trained on single cases, and tunes them on validation events."""

    features: FeatureSet
    classes: ClassSet
    validation: Sequence[SampledBatch]
    target: PerformanceTarget
    board: Board

    def build_compared_models(
        self, title: str, estimator: Any, sufficient_tree_count: int | None = None
    ) -> list[ComparedModel]:
        """Return the table of `estimator` and, if it exceeds the board, of a prefix that fits.

        That is its first `sufficient_tree_count` trees if they fit, and otherwise about the longest prefix.
        """
        models, tree_count = (
            [ComparedModel(title, self._build_tuned_table(estimator))],
            len(getattr(estimator, "estimators_", ())),
        )
        if not self.board.evaluate_fit(models[0].table).problems:
            return models
        if sufficient_tree_count:
            prefix = self._build_prefix_model(title, estimator, sufficient_tree_count)
            if not self.board.evaluate_fit(prefix.table).problems:
                return [*models, prefix]
        max_fitting_count, min_failing_count = 0, sufficient_tree_count or tree_count
        while min_failing_count - max_fitting_count > max(1, max_fitting_count // 10):
            middle = (
                (max_fitting_count + min_failing_count) // 2
                if max_fitting_count
                else max(1, min_failing_count // 4)
            )
            problems = self.board.evaluate_fit(
                self._build_table(_truncate_ensemble(estimator, middle), 1)
            ).problems
            max_fitting_count, min_failing_count = (
                (max_fitting_count, middle) if problems else (middle, min_failing_count)
            )
        if max_fitting_count:
            models.append(self._build_prefix_model(title, estimator, max_fitting_count))
        return models

    def _build_prefix_model(self, title: str, estimator: Any, tree_count: int) -> ComparedModel:
        table = self._build_tuned_table(_truncate_ensemble(estimator, tree_count))
        return ComparedModel(f"{title}: its first {tree_count}", table)

    def _build_tuned_table(self, estimator: Any) -> Table:
        """Return the table of `estimator` with its decision threshold unchanged and `confirm` tuned."""
        model = compile_estimator(estimator, self.classes, Hyperparameters())
        trade_off = evaluate_on_validation(model, self.validation, self.features, self.target, thresholds=[0])
        return self.features.build_table(
            "paper", {"default": model.build_group(0, trade_off.selected_point.confirm)}, model.labels
        )

    def _build_table(self, estimator: Any, confirm: int) -> Table:
        model = compile_estimator(estimator, self.classes, Hyperparameters())
        return self.features.build_table("paper", {"default": model.build_group(0, confirm)}, model.labels)


def _truncate_ensemble(ensemble: Any, tree_count: int) -> Any:
    truncated = copy.copy(ensemble)
    truncated.estimators_, truncated.n_estimators = ensemble.estimators_[:tree_count], tree_count
    return truncated
