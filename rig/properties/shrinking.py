"""Shrinks a misoperation to the simplest event that still shows it.

Hypothesis shrinks one example at a time, but events are simulated far faster in batches.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from rig.properties.events import Case
from rig.properties.search import Hit, MarginFunction

_MAX_DESCENT_ROUNDS, _NEIGHBOUR_COUNT = 8, 12
#: A simpler event must keep this fraction of the negative margin, so that it fails on other equipment too.
_MIN_MARGIN_FRACTION = 0.3


def minimise_margin(
    hit: Hit, evaluate_margins: MarginFunction, can_continue: Callable[[], bool]
) -> tuple[Case, float]:
    """Return the case with the lowest margin near `hit`, and that margin, which is negative only if
    it fails.
    """
    rng, point = np.random.default_rng(hit.case.number), hit.point
    margin = float(np.nan_to_num(evaluate_margins([hit.case])[0], nan=np.inf))
    for round_index in range(_MAX_DESCENT_ROUNDS):
        if (margin < 0 and round_index) or not can_continue():
            break
        points = hit.space.perturb_points(np.tile(point, (_NEIGHBOUR_COUNT, 1)), 0.02, rng)
        margins = np.nan_to_num(
            evaluate_margins([hit.space.create_case(neighbour) for neighbour in points]), nan=np.inf
        )
        if margins.min() < margin:
            point, margin = points[margins.argmin()], float(margins.min())
    return hit.space.create_case(point, hit.case.number), margin


def simplify_case(
    hit: Hit, case: Case, margin: float, evaluate_margins: MarginFunction, can_continue: Callable[[], bool]
) -> Case:
    """Return `case` with as many typical parameters as possible, and the rest rounded within their ranges."""
    space = hit.space
    typical = space.create_case(space.typical_point).values
    bounds = space.compute_values(np.array([[0.0], [1.0]]).repeat(len(space.names), axis=1))
    for digits in (None, None, None, 1, 2, 3):
        changes = dict(typical)
        for name, value in case.values.items() if digits else ():
            is_fixed = value == typical[name] or space.is_choice[space.names.index(name)]
            changes[name] = value if is_fixed else float(np.clip(float(f"{value:.{digits}g}"), *bounds[name]))
        changes = {name: value for name, value in changes.items() if value != case.values[name]}
        if changes and can_continue():
            case = _apply_changes(case, changes, _MIN_MARGIN_FRACTION * margin, evaluate_margins)
    return case


def _apply_changes(
    case: Case, changes: Mapping[str, float | str], max_margin: float, evaluate_margins: MarginFunction
) -> Case:
    """Return `case` with those `changes` that keep its margin at most `max_margin`, alone and
    cumulatively.
    """

    def create_variant(names: list[str]) -> Case:
        return replace(case, values={**case.values, **{name: changes[name] for name in names}})

    single_margins = dict(
        zip(changes, evaluate_margins([create_variant([name]) for name in changes]), strict=True)
    )
    accepted_names = sorted(
        (name for name in changes if single_margins[name] <= max_margin), key=single_margins.__getitem__
    )
    cumulative_cases = [create_variant(accepted_names[: count + 1]) for count in range(len(accepted_names))]
    failing_indices = np.flatnonzero(
        evaluate_margins(cumulative_cases) <= max_margin if cumulative_cases else False
    )
    return cumulative_cases[failing_indices[-1]] if len(failing_indices) else case
