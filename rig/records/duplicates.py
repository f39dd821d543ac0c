"""Detection of records that hold the same waveforms, also under another name, format, scale or sign.

A short fingerprint finds candidates in O(n log n). A candidate is a copy only if every sample agrees within
the rounding of the two files, so neighbouring cases of a parameter sweep stay distinct.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rig.records.signals import Signals

_PROJECTION_COUNT = 3
_FINGERPRINT_RADIUS = 5e-3
_NEIGHBOUR_COUNT = 4
#: The rounding of six significant digits in each of two files.
_RELATIVE_ROUNDING = 1e-5
_MAX_DECIMALS = 6


def compute_fingerprint(signals: Signals) -> tuple[float, ...]:
    """Return a point that changes little with rounding, and not with the scale of currents or voltages.

    Steady sinusoids of one phase all have the same shape, so their fingerprint includes their amplitude.
    """
    fingerprint = [float(len(signals.time))]
    for unit in "AV":
        values = signals.values[signals.find_rows(unit)]
        norm = float(np.linalg.norm(values))
        # Chirps are nearly orthogonal to each other, and no waveform is orthogonal to all of them.
        squares = np.arange(values.size) ** 2.0
        weights = np.cos(np.sqrt([2, 3, 5][:_PROJECTION_COUNT])[:, None] * squares)
        fingerprint += np.abs(weights @ values.ravel() / (norm or 1)).tolist()
        fingerprint.append(math.log(norm) if norm and _is_steady(signals) else 0.0)
    return tuple(fingerprint)


def _estimate_rounding(signals: Signals) -> NDArray[np.float64]:
    """Return an upper bound on the rounding error of each sample of `signals`."""
    steps = signals.step.copy()
    for row, values in enumerate(signals.values):
        # Text has a fixed number of decimals, which a factor of 1000 turns into trailing zeros.
        candidates = 10.0 ** np.arange(1, -_MAX_DECIMALS - 1, -1)[:, None]
        sample = values[:: max(1, len(values) // 64)]
        errors = np.abs(sample - np.rint(sample / candidates) * candidates)
        is_multiple = (errors <= 2e-7 * np.abs(sample)).all(axis=1)
        if not steps[row] and is_multiple.any() and sample.any():
            steps[row] = candidates[np.argmax(is_multiple), 0]
    peaks = np.abs(signals.values).max(axis=1, keepdims=True)
    return steps[:, None] / 2 + _RELATIVE_ROUNDING / 2 * np.abs(signals.values) + 1e-7 * peaks


def _is_steady(signals: Signals) -> bool:
    """Return whether every channel is one sinusoid, for which x[n-1] + x[n+1] is proportional to x[n]."""
    values = signals.values
    sums, middles = values[:, :-2] + values[:, 2:], values[:, 1:-1]
    ratio = np.vdot(sums, middles) / (np.vdot(middles, middles) or 1)
    errors = np.abs(sums - ratio * middles).max(axis=1)
    if (errors > 0.05 * np.abs(values).max(axis=1)).any():
        return False
    return bool((errors <= 5 * _estimate_rounding(signals).max(axis=1)).all())


def is_copy(first: Signals, second: Signals) -> bool:
    """Return whether `second` is `first` with currents and voltages each rescaled, within rounding."""
    if first.values.shape != second.values.shape:
        return False
    first_rounding, second_rounding = _estimate_rounding(first), _estimate_rounding(second)
    is_steady = _is_steady(first)
    for rows in map(first.find_rows, "AV"):
        expected, actual = first.values[rows], second.values[rows]
        factor = np.vdot(expected, actual) / (np.vdot(expected, expected) or 1)
        factor = np.sign(factor) if is_steady else factor
        tolerance = 1.5 * (abs(factor) * first_rounding[rows] + second_rounding[rows])
        if (np.abs(actual - factor * expected) > tolerance).any() or (not factor and expected.any()):
            return False
    return True


def find_copies(
    fingerprints: Sequence[tuple[float, ...]],
    load_signals: Callable[[int], Signals],
    is_joined: Callable[[int, int], bool],
) -> Iterator[tuple[int, int]]:
    """Yield index pairs of records that are copies. Pairs for which `is_joined` holds are not compared."""
    from scipy.spatial import KDTree

    points = np.array(fingerprints)
    # Of exactly equal points the tree needs only one.
    _, first_indices, inverse = np.unique(points, axis=0, return_index=True, return_inverse=True)
    _, neighbours = KDTree(points[first_indices]).query(
        points[first_indices], _NEIGHBOUR_COUNT + 1, distance_upper_bound=_FINGERPRINT_RADIUS
    )
    pairs = {(int(first_indices[unique_index]), index) for index, unique_index in enumerate(inverse)}
    for row, column in np.argwhere(neighbours < len(first_indices)):
        first, second = sorted(first_indices[[row, neighbours[row, column]]].tolist())
        pairs.add((first, second))
    for first, second in sorted(pairs):
        if not is_joined(first, second) and is_copy(load_signals(first), load_signals(second)):
            yield first, second
