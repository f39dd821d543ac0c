"""A study's events as points of a search space, and the Hypothesis strategy that draws them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import Events
from rig.simulation.kinds import Kind
from rig.simulation.parameters import Choice, LogUniform, Scope
from rig.simulation.study import Study, load_study

MAX_BEYOND = 1.0
#: These parameters, and those specific to a kind, describe the fault and not the network.
_FAULT_PARAMETERS = ("phases", "position", "fault_ohm", "inception_deg")
#: Two values of a parameter differ if their quantiles differ by more than this.
MIN_DISTINCT_DISTANCE = 0.1
_STRATEGY_STEPS = 1000


@dataclass(frozen=True)
class Case:
    """One event of a study. `number` seeds its noise."""

    kind: str
    values: Mapping[str, float | str]
    number: int = 0


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """One kind of event. A point has a coordinate from 0 to 1 for each random parameter.

    Within the study's ranges a coordinate is the parameter's quantile, so uniform points have the study's
    distribution. `beyond` widens each range by that fraction at both ends, where the network allows it.
    """

    study: Study
    kind: Kind
    beyond: float = 0.0

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.kind.parameters)

    @cached_property
    def is_choice(self) -> NDArray[np.bool_]:
        return np.array([isinstance(rule, Choice) for rule in self.kind.parameters.values()], np.bool_)

    @cached_property
    def is_angle(self) -> NDArray[np.bool_]:
        """Whether each coordinate is periodic, covering 360 degrees."""
        rules = self.kind.parameters.items()
        is_periodic = [
            name.endswith("_deg") and not isinstance(rule, Choice) and rule.high - rule.low == 360
            for name, rule in rules
        ]
        return np.array(is_periodic, np.bool_)

    @cached_property
    def is_fault_parameter(self) -> NDArray[np.bool_]:
        """Whether each parameter describes the fault, and not the network."""
        kinds = self.study.kinds.values()
        return np.array(
            [
                name in _FAULT_PARAMETERS or any(other.parameters.get(name) != rule for other in kinds)
                for name, rule in self.kind.parameters.items()
            ],
            np.bool_,
        )

    @cached_property
    def _quantile_bounds(self) -> NDArray[np.float64]:
        """(parameter, 2): the quantiles at the coordinates 0 and 1."""
        bounds = np.tile([0.0, 1.0], (len(self.names), 1))
        for column, name in enumerate(self.names if self.beyond else ()):
            if self.is_choice[column] or self.is_angle[column] or name == "inception_ms":
                continue
            for side, bound in enumerate((-self.beyond, 1 + self.beyond)):
                quantiles = np.full((1, len(self.names)), 0.5)
                quantiles[0, column] = bound
                scope_values = {**self.study.settings, **self._evaluate_quantiles(quantiles)}
                with suppress(InputError):
                    self.kind.build_circuit(Scope(scope_values, self.kind.derived, self.kind.location), 1)
                    bounds[column, side] = bound
        return bounds

    def _evaluate_quantiles(self, quantiles: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        values = {}
        for (name, rule), quantile in zip(self.kind.parameters.items(), quantiles.T, strict=True):
            if isinstance(rule, Choice | LogUniform):
                values[name] = rule.compute_quantile(quantile)
            else:
                clipped = quantile.clip(0, 1)
                values[name] = rule.compute_quantile(clipped) + (quantile - clipped) * (rule.high - rule.low)
        return values

    def compute_values(self, points: NDArray[np.float64]) -> dict[str, NDArray[Any]]:
        """Return each parameter's value at each of `points`, an array (point, coordinate)."""
        low, high = self._quantile_bounds.T
        return self._evaluate_quantiles(low + points * (high - low))

    def create_case(self, point: NDArray[np.float64], number: int = 0) -> Case:
        values = self.compute_values(point[None])
        return Case(self.kind.name, {name: value[0].item() for name, value in values.items()}, number)

    @cached_property
    def typical_point(self) -> NDArray[np.float64]:
        """The point at the middle of every range, with the most probable choices and angles of zero."""
        point = np.where(
            self.is_angle, 0.0, (0.5 - self._quantile_bounds[:, 0]) / np.diff(self._quantile_bounds)[:, 0]
        )
        for column, rule in enumerate(self.kind.parameters.values()):
            if isinstance(rule, Choice):
                point[column] = np.cumsum(rule.weights)[np.argmax(rule.weights)] - max(rule.weights) / 2
        return point

    def _canonicalise_choices(self, points: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return `points` with each choice's coordinate moved to the centre of its interval."""
        points = points.copy()
        for column, rule in enumerate(self.kind.parameters.values()):
            if isinstance(rule, Choice):
                upper_bounds = np.cumsum(rule.weights)
                choice_indices = np.searchsorted(upper_bounds[:-1], points[:, column], side="right")
                points[:, column] = (upper_bounds - np.array(rule.weights) / 2)[choice_indices]
        return points

    def perturb_points(
        self, points: NDArray[np.float64], deviation: float, rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """Return `points` plus Gaussian noise of standard deviation `deviation`, with the same choices."""
        moved = points + rng.normal(0, deviation, points.shape) * ~self.is_choice
        return np.where(self.is_angle, moved % 1, (1 - np.abs(1 - np.abs(moved))).clip(0))

    def is_distinct(self, points: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return whether each of `points` is distinct from all of `others`.

        Two events are distinct if they differ in at least half of all parameters, and in a fault parameter.
        """
        distances = np.abs(
            self._canonicalise_choices(points)[:, None] - self._canonicalise_choices(others)[None]
        )
        distances = np.where(self.is_angle, np.minimum(distances, 1 - distances), distances)
        is_different = distances > np.where(self.is_choice, 0, MIN_DISTINCT_DISTANCE)
        is_compared = self.is_fault_parameter if self.is_fault_parameter.any() else ~self.is_fault_parameter
        return (
            (2 * is_different.sum(axis=2) >= len(self.names)) & is_different[..., is_compared].any(axis=2)
        ).all(axis=1)


def create_spaces(study: Study, beyond: float = 0.0) -> list[SearchSpace]:
    """Return the search space of each random kind of `study`, widened by `beyond`."""
    if not 0 <= beyond <= MAX_BEYOND:
        raise InputError(f"beyond is a fraction of each range, from 0 to {MAX_BEYOND:g}, not {beyond:g}.")
    spaces = [SearchSpace(study, kind, beyond) for kind in study.kinds.values() if kind.probability > 0]
    if not spaces:
        raise InputError(
            f"{study.location}: has a fixed list of shots and no ranges to search. Use `rig run`."
        )
    return spaces


def simulate_cases(study: Study, cases: Sequence[Case]) -> Iterator[Events]:
    """Yield the events of `cases` in order, one batch per consecutive kind.

    They belong to the search split.
    """
    for kind, kind_cases in groupby(cases, lambda case: case.kind):
        batch = list(kind_cases)
        values = {name: [case.values[name] for case in batch] for name in batch[0].values}
        yield study.realise(kind, values, numbers=[case.number for case in batch])


def events(
    study: str | Path | Study,
    *,
    kinds: Sequence[str] | None = None,
    must_trip: bool | None = None,
    beyond: float = 0.0,
) -> st.SearchStrategy[Events]:
    """Single events of a study. They shrink towards the middle of every range.

    `beyond=0.2` widens each range by a fifth at both ends. An event still expects what its kind does.
    """
    loaded_study = study if isinstance(study, Study) else load_study(study)
    if unknown := set(kinds or ()) - set(loaded_study.kinds):
        raise InputError(
            f"{loaded_study.location}: has no kind {min(unknown)!r}. It has {', '.join(loaded_study.kinds)}."
        )
    spaces = [
        space
        for space in create_spaces(loaded_study, beyond)
        if (kinds is None or space.kind.name in kinds) and must_trip in (None, space.kind.must_trip)
    ]
    if not spaces:
        raise InputError(f"{loaded_study.location}: no kind of event is left to draw from.")
    half = _STRATEGY_STEPS // 2

    @st.composite
    def draw_event(draw: st.DrawFn) -> Events:
        space = draw(st.sampled_from(spaces))
        steps = np.array([draw(st.integers(-half, half)) for _ in space.names], np.float64)
        point = space.typical_point + steps / _STRATEGY_STEPS
        point = np.where(space.is_angle | (point < 0) | (point > 1), point % 1, point)
        try:
            drawn_event = next(
                simulate_cases(loaded_study, [space.create_case(point, draw(st.integers(0, 2**16)))])
            )
        except InputError:
            if not beyond:
                raise
            reject()  # Each widened end is possible alone, but not always with the others.
        if must_trip not in (None, drawn_event.must_trip[0]):
            reject()
        return drawn_event

    return draw_event()
