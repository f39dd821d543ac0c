"""VT fuse-failure supervision: detects a loss of voltage that the currents do not explain."""

from dataclasses import dataclass

from rig.relay.features import Inputs
from rig.relay.filters import filter_low_pass, peak_hold
from rig.relay.library.line import LinePhasors
from rig.relay.phasors import Phasor, compute_sequence_components
from rig.relay.signals import Condition, maximum, minimum, sqrt
from rig.relay.timers import delay_dropout, delay_pickup, latch_condition

# Voltages are fractions of the recent healthy voltage, so that no rating has to be set.
_SUDDEN_DROP, _SAG_LEVEL, _SEAL_LEVEL, _RESTORED_LEVEL, _MIN_NEGATIVE_SEQUENCE = 0.1, 0.9, 0.6, 0.8, 0.15
#: The time constant with which the healthy voltage is forgotten.
_VOLTAGE_MEMORY_CYCLES = 500
#: Below this fraction of the input's full scale, a voltage never counts as restored.
_MIN_RESTORED_FRACTION = 0.05
#: A change or an unbalance of current counts above these fractions of the load. A frequency error of 2 %
#: turns a steady phasor by 0.126 of its magnitude in a cycle.
_CHANGE_TOLERANCE, _UNBALANCE_TOLERANCE = 0.15, 0.08
_SEAL_CYCLES = 2


@dataclass(frozen=True)
class FuseFailure:
    #: True from the first suspicion, before an impedance can enter a zone. A fault current cancels it.
    is_blocking: Condition
    #: True once the loss has lasted `_SEAL_CYCLES`, until the voltages return, whatever the currents.
    is_sealed: Condition


def detect_fuse_failure(inputs: Inputs, phasors: LinePhasors, min_current_a: float) -> FuseFailure:
    """Return the supervision of `phasors`. `min_current_a` is the least loop current of the blocked zones.

    It compares with low-pass filtered values, since delayed ones would lengthen the relay's settling time.
    """
    cycle = inputs.samples_per_cycle
    i0, i1, i2 = compute_sequence_components(*phasors.currents.values())
    previous_i1 = Phasor(filter_low_pass(i1.real, cycle), filter_low_pass(i1.imag, cycle))
    load_a = abs(previous_i1)
    has_changed = abs(i1 - previous_i1) > load_a * _CHANGE_TOLERANCE + min_current_a
    # The weakest fault that a loop measures has 0.29 to 0.33 of `min_current_a` in the negative sequence.
    unbalance_a = sqrt(maximum(i2.squared_magnitude, i0.squared_magnitude))
    is_unbalanced = unbalance_a > load_a * _UNBALANCE_TOLERANCE + min_current_a / 4
    is_disturbed = delay_dropout(has_changed | is_unbalanced, cycle)

    squared_voltages = [voltage.squared_magnitude for voltage in phasors.voltages.values()]
    min_v, max_v = sqrt(minimum(*squared_voltages)), sqrt(maximum(*squared_voltages))
    remembered_v = peak_hold(min_v, _VOLTAGE_MEMORY_CYCLES * cycle)
    healthy_v = maximum(remembered_v, max_v)
    is_sag = min_v < remembered_v * _SAG_LEVEL

    # Without load, a loss of all three voltages cannot be told from a dead line or a weak infeed.
    is_unloaded = delay_dropout(load_a < min_current_a / 2, cycle)
    is_explained = is_disturbed | is_unloaded
    is_explained_sag = is_explained | latch_condition(is_explained, reset=~is_sag)
    is_sudden_loss = latch_condition(
        filter_low_pass(min_v, cycle) - min_v > remembered_v * _SUDDEN_DROP, reset=~is_sag | is_explained_sag
    )
    _, _, v2 = compute_sequence_components(*phasors.voltages.values())
    is_unbalanced_loss = (abs(v2) > healthy_v * _MIN_NEGATIVE_SEQUENCE) & ~is_disturbed

    is_suspected = is_sudden_loss | is_unbalanced_loss
    is_sealed = latch_condition(
        delay_pickup(is_suspected, _SEAL_CYCLES * cycle) & (min_v < healthy_v * _SEAL_LEVEL),
        reset=min_v > maximum(healthy_v * _RESTORED_LEVEL, inputs["va"].range * _MIN_RESTORED_FRACTION),
    )
    return FuseFailure(is_suspected | is_sealed, is_sealed)
