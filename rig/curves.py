"""The overcurrent time curves of IEC 60255-151 and IEEE C37.112, for a time multiplier of 1."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rig.settings import normalize_choice

DEFINITE_TIME = "definite-time"


@dataclass(frozen=True)
class TimeCurve:
    """At M times the pickup, the operate time is `scale_s` / (M ** `exponent` - 1) + `offset_s`."""

    scale_s: float
    exponent: float
    offset_s: float = 0.0
    #: The inverse reset time is `reset_s` / (1 - M ** 2). NaN if the standard defines none.
    reset_s: float = math.nan


TIME_CURVES = {
    DEFINITE_TIME: TimeCurve(0, 1, 1),
    "iec-standard-inverse": TimeCurve(0.14, 0.02),
    "iec-very-inverse": TimeCurve(13.5, 1),
    "iec-extremely-inverse": TimeCurve(80, 2),
    "iec-long-time-inverse": TimeCurve(120, 1),
    "ieee-moderately-inverse": TimeCurve(0.0515, 0.02, 0.114, reset_s=4.85),
    "ieee-very-inverse": TimeCurve(19.61, 2, 0.491, reset_s=21.6),
    "ieee-extremely-inverse": TimeCurve(28.2, 2, 0.1217, reset_s=29.1),
}


def compute_operate_ms(curve_name: str, multiple: ArrayLike) -> NDArray[np.float64]:
    """Return the operate time of the curve at `multiple` times the pickup; NaN unless that is above 1."""
    curve = _get_curve(curve_name)
    denominator = np.where(np.greater(multiple, 1), multiple, np.nan) ** curve.exponent - 1
    return 1000 * (curve.scale_s / denominator + curve.offset_s)


def compute_reset_ms(curve_name: str, multiple: ArrayLike) -> NDArray[np.float64]:
    """Return the inverse reset time at `multiple` times the pickup; NaN unless that is below 1."""
    return 1000 * _get_curve(curve_name).reset_s / (1 - np.where(np.less(multiple, 1), multiple, np.nan) ** 2)


def _get_curve(name: str) -> TimeCurve:
    if (curve := TIME_CURVES.get(normalize_choice(str(name)))) is None:
        raise ValueError(f"there is no time curve {name!r}; there are {', '.join(TIME_CURVES)}")
    return curve
