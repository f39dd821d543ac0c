"""A shot in the impedance or the differential plane, with a conventional relay's characteristic.

The trajectories are computed from the inputs in floating point, so they exist for any relay.
"""

import cmath
import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS
from rig.relay.conventional.distance import FORWARD_DEG
from rig.relay.library.line import DC_CYCLES
from rig.settings import Settings
from rig.simulation.windings import parse_vector_group

type Points = NDArray[np.complexfloating]

_RATING_SETTINGS = ("mva", "hv_kv", "lv_kv")
_MIN_SAMPLES_PER_CYCLE = 8


@dataclass(frozen=True)
class Plane:
    """Points are complex numbers: the real part is on the horizontal axis."""

    title: str
    axis_labels: tuple[str, str]
    #: One point for each sample; NaN where it is undefined.
    trajectories: Mapping[str, Points]
    outlines: Mapping[str, Points]
    method: str
    has_equal_scales: bool = False


def _compute_phasors(
    values: NDArray[np.floating], samples_per_cycle: float, cycles: float = 1, dc_cycles: float = 0
) -> Points:
    """Return the rms phasor over the last `cycles` at each sample. `dc_cycles` adds a mimic filter."""
    radians_per_sample, length = 2 * math.pi / samples_per_cycle, round(cycles * samples_per_cycle)
    weight = 1 / math.expm1(1 / (dc_cycles * samples_per_cycle)) if dc_cycles else 0.0
    gain = 1 + weight * (1 - cmath.exp(-1j * radians_per_sample))
    filtered = values + weight * np.diff(values, prepend=0)
    sums = np.cumsum(filtered * np.exp(-1j * radians_per_sample * np.arange(len(values))))
    phasors = np.full(len(values), complex(math.nan, math.nan))
    phasors[length:] = (sums[length:] - sums[:-length]) * math.sqrt(2) / (length * gain)
    return phasors


def _build_quadrilateral(
    settings: Mapping[str, float], prefix: str, factor: float, tilt_deg: float
) -> Points:
    """Return the closed polygon in which offset + Im(z * direction) is positive for each side."""
    sides = [
        (offset, sign * cmath.rect(1, -math.radians(degrees)))
        for offset, sign, degrees in (
            (settings[f"{prefix}r_ohm"], 1, settings["line_angle_deg"]),
            (settings["left_r_ohm"], -1, settings["left_angle_deg"]),
            (0, 1, FORWARD_DEG[0]),
            (0, -1, FORWARD_DEG[1]),
            (settings[f"{prefix}x_ohm"] * factor, -1, tilt_deg),
        )
    ]
    intersections = [
        (offset_a * b.conjugate() - offset_b * a.conjugate()) / determinant
        for (offset_a, a), (offset_b, b) in combinations(sides, 2)
        if abs(determinant := (b * a.conjugate()).imag) > 1e-9
    ]
    corners = np.array([z for z in intersections if all(d + (z * u).imag > -1e-6 for d, u in sides)])
    corners = corners[np.argsort(np.angle(corners - corners.mean()))]
    return np.append(corners, corners[:1])


def _build_zone_outlines(settings: Mapping[str, float]) -> dict[str, Points]:
    outlines: dict[str, Points] = {}
    for zone in (1, 2, 3):
        if not (factor := settings.get(f"zone{zone}_reach_factor", zone == 1)):
            continue
        if {"reach_ohm", "line_angle_deg"} <= settings.keys():
            centre = cmath.rect(settings["reach_ohm"] * factor / 2, math.radians(settings["line_angle_deg"]))
            outlines[f"zone {zone}"] = centre + abs(centre) * np.exp(2j * np.pi * np.linspace(0, 1, 121))
        elif {"x_ohm", "earth_x_ohm", "left_r_ohm", "tilt_deg"} <= settings.keys():
            tilt_deg = settings["tilt_deg"] if zone == 1 else 0
            for prefix, label in (("", "phase"), ("earth_", "earth")):
                outlines[f"zone {zone}, {label}"] = _build_quadrilateral(settings, prefix, factor, tilt_deg)
    return outlines


def _build_impedance_plane(
    inputs: Mapping[str, NDArray[np.floating]], samples_per_cycle: float, settings: Mapping[str, float]
) -> Plane:
    cycles = settings.get("half_cycles", 2) / 2
    k0 = cmath.rect(settings.get("k0", 0), math.radians(settings.get("k0_angle_deg", 0)))
    i = {p: _compute_phasors(inputs[f"i{p}"], samples_per_cycle, cycles, DC_CYCLES) for p in "abc"}
    v = {p: _compute_phasors(inputs[f"v{p}"], samples_per_cycle, cycles) for p in "abc"}
    loops: dict[str, tuple[Points, Points]] = {
        f"{p}{q}".upper(): (v[p] - v[q], i[p] - i[q]) for p, q in ("ab", "bc", "ca")
    }
    loops |= {f"{p}g".upper(): (v[p], i[p] + k0 * sum(i.values())) for p in "abc"}
    with np.errstate(invalid="ignore"):
        trajectories = {
            name: voltage / np.where(abs(current) > settings.get("least_a", 1e-6), current, np.nan)
            for name, (voltage, current) in loops.items()
        }
    method = (
        f"Computed from the inputs with a {cycles:g}-cycle Fourier filter, a mimic filter on the currents, "
        f"and k0 = {abs(k0):g} on the earth loops."
    )
    return Plane(
        "Impedance plane", ("R (ohm)", "X (ohm)"), trajectories, _build_zone_outlines(settings), method, True
    )


def _build_differential_plane(
    inputs: Mapping[str, NDArray[np.floating]],
    samples_per_cycle: float,
    settings: Mapping[str, float],
    vector_group: str,
) -> Plane:
    group = parse_vector_group(vector_group)
    hv_lag = 11 if group.hv.connection == "y" else 0
    sides = []
    for side, lag in (("hv", hv_lag), ("lv", hv_lag - group.clock)):
        rated_a = 1000 * settings["mva"] / (math.sqrt(3) * settings[f"{side}_kv"])
        phasors = np.array([_compute_phasors(inputs[f"{side}_i{p}"], samples_per_cycle) for p in "abc"])
        # This matrix removes the zero sequence, and delays the positive sequence by `lag` times 30 degrees.
        phase_steps = np.arange(3)[:, None] - np.arange(3)
        sides.append(2 / 3 * np.cos(np.radians(30 * lag + 120 * phase_steps)) @ phasors / rated_a)
    points = (abs(sides[0]) + abs(sides[1])) / 2 + 1j * abs(sides[0] + sides[1])
    outlines = {}
    if {"pickup_pu", "slope_1", "slope_2", "break_pu", "unrestrained_pu"} <= settings.keys():
        bias = np.linspace(0, max(2 * settings["break_pu"], 1.1 * np.nan_to_num(points.real).max()), 400)
        second_slope = (bias - settings["break_pu"]).clip(0) * (settings["slope_2"] - settings["slope_1"])
        operate = (bias * settings["slope_1"] + second_slope).clip(settings["pickup_pu"])
        outlines["biased"] = bias + 1j * operate
        outlines["unrestrained"] = bias[[0, -1]] + 1j * settings["unrestrained_pu"]
    method = (
        f"Computed from the inputs with a 1-cycle Fourier filter, compensated for {vector_group} at "
        f"{settings['mva']:g} MVA. Harmonic blocking and the external-fault slope are not drawn."
    )
    labels = ("Bias current (pu)", "Differential current (pu)")
    return Plane("Differential plane", labels, dict(zip("ABC", points, strict=True)), outlines, method)


def build_plane(
    inputs: Mapping[str, NDArray[np.floating]], samples_per_cycle: float, settings: Settings
) -> Plane | None:
    """Return the plane that suits `inputs`, or None. A conventional relay's `settings` add its outlines."""
    numbers = {name: float(value) for name, value in settings.items() if not isinstance(value, str)}
    if samples_per_cycle < _MIN_SAMPLES_PER_CYCLE:
        return None
    if inputs.keys() >= set(LINE_INPUTS):
        return _build_impedance_plane(inputs, samples_per_cycle, numbers)
    if inputs.keys() >= set(TRANSFORMER_INPUTS) and all(
        numbers.get(name, 0) > 0 for name in _RATING_SETTINGS
    ):
        try:
            return _build_differential_plane(
                inputs, samples_per_cycle, numbers, str(settings.get("vector_group", ""))
            )
        except ValueError:  # The settings state no valid vector group.
            return None
    return None
