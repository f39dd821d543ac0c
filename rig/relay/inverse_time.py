"""The fixed-point approximation of an inverse-time curve."""

import numpy as np

from rig.curves import compute_operate_ms
from rig.relay.signals import Signal, minimum

#: Above this multiple of the pickup the operate time is constant.
MAX_MULTIPLE = 50.0
#: The largest relative gap between a curve's rate and its chords. Centring the chords halves the error.
_CHORD_TOLERANCE = 0.004


def approximate_rate(curve_name: str, excess: Signal) -> Signal:
    """Return 1 / operate time, in 1/s, for a positive `excess`, which is M ** 2 - 1.

    The rate is concave in `excess` for any exponent up to 2, so it is the minimum of its chords. That
    needs no logarithm, and is accurate close to the pickup, where a 15-bit quotient or root is not.
    """
    grid = np.r_[0, np.geomspace(1e-3, MAX_MULTIPLE**2 - 1, 600)]
    rates = np.r_[0, 1000 / compute_operate_ms(curve_name, np.sqrt(1 + grid[1:]))]
    chords, start = [], 0
    while start < len(grid) - 1:
        slopes = (rates[start + 1 :] - rates[start]) / (grid[start + 1 :] - grid[start])
        # A chord's slope falls with its length. Each point that it passes sets a lower bound for it.
        min_slopes = np.maximum.accumulate(
            slopes - _CHORD_TOLERANCE * rates[start + 1 :] / (grid[start + 1 :] - grid[start])
        )
        length = int(np.count_nonzero(slopes >= min_slopes))
        slope = float(slopes[length - 1])
        chords.append(excess * slope + float(rates[start] - slope * grid[start]))
        start += length
    return minimum(*chords, float(rates[-1])) * (1 + _CHORD_TOLERANCE / 2)
