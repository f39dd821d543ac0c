"""Three-zone distance relays on three phase and three earth loops: a mho circle and a quadrilateral."""

import cmath
import math
from collections.abc import Callable

from rig.errors import InputError
from rig.relay.conventional_relay import ConventionalRelay
from rig.relay.features import Inputs, Output
from rig.relay.fuse_failure import detect_fuse_failure
from rig.relay.library.line import LinePhasors
from rig.relay.phasors import Phasor
from rig.relay.signals import Condition, Signal, maximum, minimum, where
from rig.relay.timers import delay_pickup
from rig.simulation.acquisition import FULL_SCALE_CODE, AcquisitionRule

_ACQUISITION = AcquisitionRule(
    full_scale=dict.fromkeys(("ia", "ib", "ic"), "full_scale_a")
    | dict.fromkeys(("va", "vb", "vc"), "1.6 * sqrt(2 / 3) * 1000 * kv")
)
_SETTINGS = {
    "frequency_hz": 50.0,
    "kv": 110.0,
    "full_scale_a": 80_000.0,
    "line_angle_deg": 73.3,
    "k0": 0.67,
    "k0_angle_deg": 0.0,
    "least_a": 50.0,
    "half_cycles": 2.0,
    # With zone 1 at 80 % of the line, zone 2 covers 120 % and zone 3 covers 200 %.
    "zone2_reach_factor": 1.5,
    "zone2_delay_ms": 300.0,
    "zone3_reach_factor": 2.5,
    "zone3_delay_ms": 800.0,
    "trip_zones": 1.0,
    "fuse_failure_blocking": 1.0,
    "auxiliary_outputs": 1.0,
}
_SETTING_LIMITS = {
    **dict.fromkeys(("zone2_reach_factor", "zone3_reach_factor"), (1, 20)),
    **dict.fromkeys(("zone2_delay_ms", "zone3_delay_ms"), (0, 60_000)),
}
_SETTING_CHOICES = {
    "half_cycles": (1, 2),
    "trip_zones": (1, 2, 3),
    **dict.fromkeys(("fuse_failure_blocking", "auxiliary_outputs"), (0, 1)),
}
_OUTPUT_NAMES = ("zone1", "zone2", "zone3", "fuse_failure")
_POSITIVE_SETTINGS = ("kv", "full_scale_a", "least_a", "line_angle_deg")
_TUNING_RANGES = {"confirm": (1, 24), "half_cycles": (1, 2)}
#: An earth loop is enabled while the residual and its phase current exceed these fractions of the largest
#: phase current. Otherwise the healthy phases would see faults behind the relay.
_MIN_RESIDUAL_RATIO, _MIN_PHASE_RATIO = 0.1, 0.5
#: The directional lines of the quadrilateral, from the R axis.
FORWARD_DEG = (-15, 115)
#: Impedances saturate at no less than this multiple of zone 3's reach, so a saturated one is in no zone.
_RANGE_FACTOR = 1.2

#: Returns how far an impedance lies inside a zone, given the loop's setting prefix and the zone's number.
type _MarginFunction = Callable[[Phasor, str, int], Signal]


def _define_zone_features(
    inputs: Inputs, range_ohm: float, compute_margin: _MarginFunction
) -> dict[str, Output]:
    """Return the margins that vote to trip, and the features of `_OUTPUT_NAMES`."""
    get_setting = inputs.get_numeric_setting
    if get_setting("zone3_reach_factor") < get_setting("zone2_reach_factor"):
        raise InputError(
            f"The setting zone3_reach_factor ({get_setting('zone3_reach_factor'):g}) must be at least "
            f"zone2_reach_factor ({get_setting('zone2_reach_factor'):g})."
        )
    phasors = LinePhasors.from_inputs(inputs, get_setting("half_cycles") / 2)
    fuse_failure = detect_fuse_failure(inputs, phasors, get_setting("least_a"))
    loops = _measure_loops(inputs, phasors, range_ohm)

    def compute_loop_margins(zone: int) -> dict[str, Signal]:
        margins = {}
        for name, (z, is_enabled) in loops.items():
            margin = compute_margin(z, "earth_" if name.endswith("g") else "", zone)
            margins[name] = margin if is_enabled is None else where(is_enabled, margin, -range_ohm)
        return margins

    def apply_blocking(margin: Signal) -> Signal:
        if not get_setting("fuse_failure_blocking"):
            return margin
        return where(fuse_failure.is_blocking, -range_ohm, margin)

    features = {
        f"{name}_inside": Output(apply_blocking(margin), range_ohm, "ohm")
        for name, margin in compute_loop_margins(1).items()
    }
    # A margin below one count of its 16-bit feature is no vote.
    is_in_zone1 = maximum(*(output.signal for output in features.values())) > range_ohm / FULL_SCALE_CODE
    features["zone1"] = Output(delay_pickup(is_in_zone1, get_setting("confirm") - 1), 1)
    for zone in (2, 3):
        is_in_zone = apply_blocking(maximum(*compute_loop_margins(zone).values())) > 0
        delay_samples = get_setting(f"zone{zone}_delay_ms") * inputs.acquisition.rate_hz / 1000
        has_operated = delay_pickup(is_in_zone, delay_samples)
        features[f"zone{zone}"] = Output(has_operated, 1)
        if zone <= get_setting("trip_zones"):
            features[f"zone{zone}_vote"] = Output(where(has_operated, 1, -1), 1)
    return features | {"fuse_failure": Output(fuse_failure.is_sealed, 1)}


def _measure_loops(
    inputs: Inputs, phasors: LinePhasors, range_ohm: float
) -> dict[str, tuple[Phasor, Condition | None]]:
    """Return each loop's impedance, and the condition that enables it if it has one."""
    min_current_a = inputs.get_numeric_setting("least_a")
    k0 = cmath.rect(
        inputs.get_numeric_setting("k0"), math.radians(inputs.get_numeric_setting("k0_angle_deg"))
    )
    max_current_squared = maximum(*(current.squared_magnitude for current in phasors.currents.values()))
    is_earth_fault = phasors.residual.squared_magnitude > maximum(
        max_current_squared * _MIN_RESIDUAL_RATIO**2, min_current_a**2
    )
    loops: dict[str, tuple[Phasor, Condition | None]] = {
        name: (z, None) for name, z in phasors.compute_phase_impedances(range_ohm, min_current_a).items()
    }
    for name, z in phasors.compute_earth_impedances(k0, range_ohm, min_current_a).items():
        is_faulted_phase = (
            phasors.currents[name[0]].squared_magnitude > max_current_squared * _MIN_PHASE_RATIO**2
        )
        loops[name] = z, is_earth_fault & is_faulted_phase
    return loops


def _get_reach_factor(inputs: Inputs, zone: int) -> float:
    return 1.0 if zone == 1 else inputs.get_numeric_setting(f"zone{zone}_reach_factor")


def _define_mho_features(inputs: Inputs) -> dict[str, Output]:
    reach_ohm = inputs.get_numeric_setting("reach_ohm")
    line_angle = math.radians(inputs.get_numeric_setting("line_angle_deg"))

    def compute_margin(z: Phasor, _: str, zone: int) -> Signal:
        if zone == 1:
            return reach_ohm / 2 - abs(z - cmath.rect(reach_ohm / 2, line_angle))
        # A timer needs only the sign, and this form of the circle needs no square root.
        along_line = (z * cmath.rect(1, -line_angle)).real
        return along_line * _get_reach_factor(inputs, zone) - z.squared_magnitude / reach_ohm

    range_ohm = reach_ohm * max(3, _RANGE_FACTOR * _get_reach_factor(inputs, 3))
    return _define_zone_features(inputs, range_ohm, compute_margin)


def _define_quadrilateral_features(inputs: Inputs) -> dict[str, Output]:
    get_setting = inputs.get_numeric_setting

    def compute_margin(z: Phasor, setting_prefix: str, zone: int) -> Signal:
        def compute_left_offset(degrees: float) -> Signal:
            return (z * cmath.rect(1, -math.radians(degrees))).imag

        # The zones share the blinders, which load limits. Only zone 1 needs a tilt against overreach.
        return minimum(
            get_setting(f"{setting_prefix}r_ohm") + compute_left_offset(get_setting("line_angle_deg")),
            get_setting("left_r_ohm") - compute_left_offset(get_setting("left_angle_deg")),
            compute_left_offset(FORWARD_DEG[0]),
            -compute_left_offset(FORWARD_DEG[1]),
            get_setting(f"{setting_prefix}x_ohm") * _get_reach_factor(inputs, zone)
            - compute_left_offset(get_setting("tilt_deg") if zone == 1 else 0),
        )

    x_ohm, r_ohm = (max(get_setting(name), get_setting(f"earth_{name}")) for name in ("x_ohm", "r_ohm"))
    range_ohm = max(4 * x_ohm, 4 * r_ohm, _RANGE_FACTOR * _get_reach_factor(inputs, 3) * x_ohm)
    return _define_zone_features(inputs, range_ohm, compute_margin)


RELAYS = [
    ConventionalRelay(
        name="mho",
        summary="A self-polarised mho circle at the line angle, on the phase and earth loops.",
        settings=_SETTINGS | {"reach_ohm": 41.0},
        acquisition=_ACQUISITION,
        define_margins=_define_mho_features,
        tuning_ranges=_TUNING_RANGES | {"reach_ohm": (5.0, 80.0)},
        positive_settings=(*_POSITIVE_SETTINGS, "reach_ohm"),
        setting_limits=_SETTING_LIMITS,
        setting_choices=_SETTING_CHOICES,
        output_names=_OUTPUT_NAMES,
    ),
    ConventionalRelay(
        name="quadrilateral",
        summary="A directional quadrilateral with a tilted reactance line and two blinders, "
        "on the phase and earth loops.",
        settings=_SETTINGS
        | {"x_ohm": 39.27, "r_ohm": 20.0, "earth_x_ohm": 39.27, "earth_r_ohm": 40.0}
        | {"tilt_deg": 0.0, "left_r_ohm": 2.0, "left_angle_deg": 73.3},
        acquisition=_ACQUISITION,
        define_margins=_define_quadrilateral_features,
        tuning_ranges=_TUNING_RANGES
        | {
            "x_ohm": (5.0, 60.0),
            "r_ohm": (2.0, 60.0),
            "earth_x_ohm": (5.0, 80.0),
            "earth_r_ohm": (5.0, 120.0),
        }
        | {"tilt_deg": (-30.0, 45.0), "left_r_ohm": (0.0, 8.0), "left_angle_deg": (55.0, 90.0)},
        positive_settings=(*_POSITIVE_SETTINGS, "x_ohm", "r_ohm", "earth_x_ohm", "earth_r_ohm"),
        setting_limits=_SETTING_LIMITS,
        setting_choices=_SETTING_CHOICES,
        output_names=_OUTPUT_NAMES,
    ),
]
