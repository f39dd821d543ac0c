"""Finds the settings of a conventional relay that maximise D within a maximum F.

D and F are step functions with many local optima. A global search by differential evolution, on a subset of
the events, finds the region. A local random descent on all events refines the result.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from rig.progress import track_progress
from rig.settings import Settings
from rig.training.operating_point import OutcomeCounts

#: Integer bounds mean an integer setting.
type TuningRanges = Mapping[str, tuple[float, float]]
#: Evaluates settings on the given fraction of the events.
type SettingsEvaluator = Callable[[Settings, float], OutcomeCounts]

#: The cost of a false trip above the maximum F, in missed trips. A high penalty in the global search would
#: collapse every zone before its shape is optimised.
_GLOBAL_F_PENALTY, _LOCAL_F_PENALTY = 2.0, 30.0
#: Operate time only breaks near-ties: a millisecond costs as much as 0.02 % of D.
_PENALTY_PER_MS = 2e-4
_GLOBAL_TRIAL_FRACTION, _GLOBAL_EVENT_FRACTION = 0.7, 0.25
_POPULATION_PER_SETTING = 3
_MIN_GENERATIONS = 4
#: The descent's steps, as fractions of each range: the first without and after a global search, and the last.
_FIRST_STEP, _FIRST_STEP_AFTER_GLOBAL, _LAST_STEP = 0.3, 0.08, 0.004


def tune_settings(
    evaluate_settings: SettingsEvaluator,
    initial_settings: Settings,
    ranges: TuningRanges,
    max_f: float,
    trial_count: int,
    seed: int,
) -> tuple[dict[str, float | str], OutcomeCounts]:
    """Return the best settings within `ranges` after `trial_count` evaluations, and their outcome counts.

    The result is never worse than `initial_settings`. An initial value outside its range widens the range.
    """
    if not ranges:
        return dict(initial_settings), evaluate_settings(initial_settings, 1)
    rng = np.random.default_rng(seed)
    initial_values = np.array([float(initial_settings[name]) for name in ranges])
    low, high = np.array(list(ranges.values()), float).T
    low, high = np.minimum(low, initial_values), np.maximum(high, initial_values)
    is_integer = np.array([all(isinstance(bound, int) for bound in bounds) for bounds in ranges.values()])

    def make_settings(values: NDArray[np.float64]) -> dict[str, float | str]:
        return {
            **initial_settings,
            **{name: float(f"{value:.4g}") for name, value in zip(ranges, values, strict=True)},
        }

    with track_progress("Tuning the conventional relay", trial_count) as advance:

        def compute_cost(
            values: NDArray[np.float64], f_penalty: float = _LOCAL_F_PENALTY, event_fraction: float = 1
        ) -> float:
            counts = evaluate_settings(make_settings(values), event_fraction)
            advance(1)
            errors = 1 - counts.d + 0.5 * counts.f + f_penalty * max(counts.f - max_f, 0)
            return errors + _PENALTY_PER_MS * (counts.median_ms or 0)

        starts, population_size = [initial_values], max(8, _POPULATION_PER_SETTING * len(ranges))
        generation_count = int(_GLOBAL_TRIAL_FRACTION * trial_count / population_size)
        if generation_count >= _MIN_GENERATIONS:
            from scipy.optimize import differential_evolution

            global_result = differential_evolution(
                compute_cost,
                list(zip(low, high, strict=True)),
                (_GLOBAL_F_PENALTY, _GLOBAL_EVENT_FRACTION),
                "best1bin",
                maxiter=generation_count - 1,
                tol=0,
                mutation=(0.4, 0.9),
                seed=rng,
                polish=False,
                init=np.vstack([initial_values, rng.uniform(low, high, (population_size - 1, len(ranges)))]),
                integrality=is_integer,
            )
            starts, trial_count = [initial_values, global_result.x], trial_count - global_result.nfev

        min_cost, best_values = min(
            ((compute_cost(values), values) for values in starts), key=lambda pair: pair[0]
        )
        step = None
        first_step = _FIRST_STEP_AFTER_GLOBAL if len(starts) > 1 else _FIRST_STEP
        for step_size in np.geomspace(first_step, _LAST_STEP, max(trial_count - len(starts), 0)):
            if step is None:
                is_perturbed = rng.permutation(len(ranges)) < rng.integers(1, 4)
                step = is_perturbed * rng.normal(size=len(ranges)) * step_size * (high - low)
                step = np.where(is_integer, np.sign(step) * np.ceil(np.abs(step)), step)
            # A step that lowered the cost is repeated, which follows a valley of two correlated settings.
            values = np.clip(best_values + step, low, high)
            if (trial_cost := compute_cost(values)) < min_cost:
                min_cost, best_values = trial_cost, values
            else:
                step = None
    return make_settings(best_values), evaluate_settings(make_settings(best_values), 1)
