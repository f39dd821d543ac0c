"""The search for misoperations, guided by the relay's margin.

A round draws many candidates, which costs no shot, and plays the few that are most likely to fail and that
duplicate no known misoperation.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rig.properties.events import Case, SearchSpace
from rig.properties.surrogate import Array, Surrogate

#: Plays cases of one kind and returns their margins: negative for a misoperation, NaN if unplayable.
type MarginFunction = Callable[[Sequence[Case]], Array]

_INITIAL_POINT_COUNT = 3
_MIN_ROUND_SIZE, _MAX_ROUND_SIZE = 8, 64
_CANDIDATE_COUNT = 200
#: Once the target is reached, only kinds with fewer than the minimum of hits are searched.
_TARGET_HIT_COUNT, _MIN_HITS_PER_KIND = 10, 2
#: A surrogate is fitted to this many lowest-margin and latest events, so a round's cost is bounded.
_HISTORY_SIZE = 80


@dataclass(frozen=True)
class Hit:
    """A distinct misoperation, with its point in the search space."""

    space: SearchSpace
    point: Array
    case: Case


class KindSearch:
    """The evaluated points of one kind of event, and the distinct misoperations among them."""

    def __init__(self, space: SearchSpace) -> None:
        self.space = space
        self.points = self.hit_points = np.empty((0, len(space.names)))
        self.margins = np.empty(0)
        self.evaluated_count = 0
        self._surrogate: Surrogate | None = None

    def evaluate_points(
        self, points: Array, evaluate_margins: MarginFunction, rng: np.random.Generator
    ) -> list[Hit]:
        cases = [self.space.create_case(point, int(rng.integers(2**31))) for point in points]
        margins, hits = evaluate_margins(cases), []
        for index in np.flatnonzero(margins < 0):
            if self.space.is_distinct(points[index : index + 1], self.hit_points)[0]:
                self.hit_points = np.vstack([self.hit_points, points[index]])
                hits.append(Hit(self.space, points[index], cases[index]))

        # An unplayable event gets the largest margin so far, which steers the search away from it.
        points, margins = np.vstack([self.points, points]), np.append(self.margins, margins)
        margins[np.isnan(margins)] = np.nanmax(margins, initial=1.0)
        kept_indices = np.union1d(
            np.argsort(margins)[:_HISTORY_SIZE], np.arange(len(margins))[-_HISTORY_SIZE:]
        )
        self.points, self.margins, self._surrogate = points[kept_indices], margins[kept_indices], None
        self.evaluated_count += len(cases)
        return hits

    def propose_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return the best `count` candidates, and priorities that are comparable between kinds."""
        if not self.space.names:
            return self.hit_points[:0], self.margins[:0]
        surrogate = self._surrogate = self._surrogate or Surrogate(self.space, self.points, self.margins)
        space, shape = self.space, (_CANDIDATE_COUNT, len(self.space.names))
        # Most misoperations lie near the bounds of the ranges.
        prefers_bounds = ~(space.is_angle | space.is_choice) & (rng.random((_CANDIDATE_COUNT, 1)) < 0.7)
        random_points = np.where(prefers_bounds, rng.beta(0.35, 0.35, shape), rng.random(shape))
        # A candidate inherits some of the most relevant parameters from a low-margin event.
        ranks = np.minimum(rng.geometric(0.2, _CANDIDATE_COUNT), len(self.margins)) - 1
        neighbours = space.perturb_points(self.points[np.argsort(self.margins)[ranks]], 0.1, rng)
        relevance_rank = np.argsort(np.argsort(-surrogate.relevance)) / shape[1]
        inherits = (relevance_rank < rng.uniform(0, 0.8, (_CANDIDATE_COUNT, 1))) & (rng.random(shape) < 0.85)
        points = np.where(inherits, neighbours, random_points)
        points = points[space.is_distinct(points, self.hit_points)]

        risk = surrogate.predict_risk(points)
        best = np.argsort(-risk)[:count]
        # A kind with few evaluations or few hits gets a higher priority.
        exploration_bonus = (
            np.sqrt(6 / self.evaluated_count) + 0.3 * rng.gumbel() - 0.2 * len(self.hit_points)
        )
        return points[best], risk[best] + exploration_bonus - 1.2 * np.arange(len(best)) / count


class Search:
    def __init__(self, spaces: Sequence[SearchSpace], evaluate_margins: MarginFunction, seed: int) -> None:
        self._kind_searches = [KindSearch(space) for space in spaces]
        self._evaluate_margins, self._rng = evaluate_margins, np.random.default_rng(seed)

    @property
    def evaluated_count(self) -> int:
        return sum(kind_search.evaluated_count for kind_search in self._kind_searches)

    def run_round(self) -> list[Hit]:
        """Evaluate one batch of events, and return the new distinct misoperations among them."""
        rng, kind_searches = self._rng, self._kind_searches
        if sum(len(kind_search.hit_points) for kind_search in kind_searches) >= _TARGET_HIT_COUNT:
            kind_searches = [
                kind_search
                for kind_search in kind_searches
                if len(kind_search.hit_points) < _MIN_HITS_PER_KIND
            ]
        if not kind_searches:
            return []
        for kind_search in kind_searches:
            if not kind_search.evaluated_count:
                return kind_search.evaluate_points(
                    rng.random((_INITIAL_POINT_COUNT, len(kind_search.space.names))),
                    self._evaluate_margins,
                    rng,
                )
        size = min(max(_MIN_ROUND_SIZE, self.evaluated_count // 25), _MAX_ROUND_SIZE)
        proposals = [kind_search.propose_points(size, rng) for kind_search in kind_searches]
        min_priority = np.sort(np.concatenate([priorities for _, priorities in proposals]))[-size:].min(
            initial=np.inf
        )
        return [
            hit
            for kind_search, (points, priorities) in zip(kind_searches, proposals, strict=True)
            if (priorities >= min_priority).any()
            for hit in kind_search.evaluate_points(
                points[priorities >= min_priority], self._evaluate_margins, rng
            )
        ]
