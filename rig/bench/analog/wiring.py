"""The wiring test: a table that measures the device's inputs, its burst, and the evaluation of its readings.

Each input has a time slot with two cycles of a sine. The table stores every input's reading in every slot,
and trips at a known sample after the last slot.
"""

import cmath
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from rig.bench.analog.bursts import Burst, BurstBuilder
from rig.bench.findings import Finding
from rig.bench.wire.protocol import ANALOG_LEAD_SAMPLES
from rig.relay import layout
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.layout import Op
from rig.relay.program import Program
from rig.relay.table import Feature, SettingGroup, Table, TableDescription
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition, AcquisitionRule

GAIN_TOLERANCE = 0.03
PHASE_TOLERANCE_DEG = 3.0
_SAMPLES_PER_CYCLE = 20
_SAMPLES_PER_SLOT = 2 * _SAMPLES_PER_CYCLE
#: The samples of a slot at which the half-cycle difference is -2 cos and 2 sin of the phase lag.
_IN_PHASE_SAMPLE, _QUADRATURE_SAMPLE = 35, 30
#: Configures the same measurement in the firmware of a C relay, which takes no table.
METER_FIELDS = {
    "slot_samples": _SAMPLES_PER_SLOT,
    "half_cycle_samples": _SAMPLES_PER_CYCLE // 2,
    "in_phase_sample": _IN_PHASE_SAMPLE,
    "quadrature_sample": _QUADRATURE_SAMPLE,
}
#: A reading below this fraction of the signal is crosstalk.
_CROSSTALK_FRACTION = 0.15


def compute_trip_sample(input_count: int) -> int:
    return input_count * _SAMPLES_PER_SLOT


def build_test_table(input_count: int = 1) -> Table:
    """Return a measuring table with `input_count` inputs, for checking a bench when the user gives none."""
    rule = AcquisitionRule(full_scale={f"input {number}": 1.0 for number in range(1, input_count + 1)})
    frequency_hz = 50.0
    return build_meter_table(rule.resolve_settings({"frequency_hz": frequency_hz}, "check"), frequency_hz)


def build_meter_table(acquisition: Acquisition, frequency_hz: float) -> Table:
    """Return the measuring table. Feature 0 counts samples.

    Each slot adds the in-phase reading of every input, then the quadrature reading of the driven input.
    """
    input_count = len(acquisition.channels)
    instructions: list[tuple[int, int, int, int, int]] = []
    next_cell = feature_count = 0

    def emit_instruction(op: Op, a: int = 0, b: int = 0, history: int = 0) -> int:
        nonlocal next_cell
        cell, next_cell = next_cell, next_cell + 1 + history
        instructions.append((op, 0, cell, a, b))
        return cell

    def emit_accumulator(cell: int, sign: int, shift: int) -> int:
        nonlocal feature_count
        total = emit_instruction(Op.ADD, cell, next_cell + 1, history=1)
        instructions.append((Op.OUTPUT, shift, feature_count, total, sign))
        feature_count += 1
        return total

    def emit_sample_gate(sample: int) -> int:
        return emit_instruction(
            Op.SUB,
            one,
            emit_instruction(
                Op.ABS, emit_instruction(Op.SUB, sample_counter, emit_instruction(Op.CONST, sample + 1))
            ),
        )

    one = emit_instruction(Op.CONST, 1)
    sample_counter = emit_accumulator(one, 1, 0)
    input_cells = [
        emit_instruction(Op.INPUT, b=number, history=_SAMPLES_PER_CYCLE // 2) for number in range(input_count)
    ]
    # A difference over half a cycle cancels any DC offset.
    differences = [emit_instruction(Op.SUB, cell, cell + _SAMPLES_PER_CYCLE // 2) for cell in input_cells]
    for slot_index in range(input_count):
        gate = emit_sample_gate(slot_index * _SAMPLES_PER_SLOT + _IN_PHASE_SAMPLE)
        for difference in differences:
            emit_accumulator(emit_instruction(Op.GATE, difference, gate), -1, 1)
        emit_accumulator(
            emit_instruction(
                Op.GATE,
                differences[slot_index],
                emit_sample_gate(slot_index * _SAMPLES_PER_SLOT + _QUADRATURE_SAMPLE),
            ),
            1,
            1,
        )

    description = TableDescription(
        name="wiring check",
        acquisition=acquisition.model_copy(update={"rate_hz": _SAMPLES_PER_CYCLE * frequency_hz}),
        frequency_hz=frequency_hz,
        features=tuple(Feature(name=f"reading {number}") for number in range(feature_count)),
        classes=("waiting", "done"),
    )
    trees = Ensemble.from_nodes([Split(0, compute_trip_sample(input_count), Leaf({}), Leaf({1: 1}))], (0, 0))
    return Table(
        Program(np.array(instructions, layout.INSTRUCTION), 0, input_count, feature_count),
        (SettingGroup(trees),),
        0,
        description,
    )


class WiringTest:
    def __init__(self, burst_builder: BurstBuilder, acquisition: Acquisition, frequency_hz: float) -> None:
        self.table = build_meter_table(acquisition, frequency_hz)
        self._channels, self._frequency_hz = burst_builder.channels, frequency_hz
        full_scale = np.array(list(acquisition.full_scale.values()))
        # Within both the limit and the converter's range even if it arrives doubled.
        peaks = (
            np.minimum(
                full_scale,
                [
                    burst_builder.get_max_amplitude_v(channel) / abs(channel.volts_per_unit)
                    for channel in self._channels
                ],
            )
            * 0.4
        )
        self._peak_codes = peaks / full_scale * FULL_SCALE_CODE
        ratio = frequency_hz / acquisition.cutoff_hz
        self._filter_response = 1 / complex(1 - ratio**2, math.sqrt(2) * ratio)

        points_per_cycle = 200
        slot_values = np.kron(
            np.diag(peaks), np.sin(2 * np.pi * np.arange(2 * points_per_cycle) / points_per_cycle)
        )
        primary_values = np.pad(slot_values, ((0, 0), (0, points_per_cycle)))
        start_s = ANALOG_LEAD_SAMPLES / self.table.acquisition.rate_hz
        self.burst: Burst = burst_builder.build_burst(
            primary_values, points_per_cycle * frequency_hz, start_s, 0, "the wiring check"
        )

    def evaluate_readings(self, features: NDArray[np.int16], clock_ppm: float) -> tuple[list[Finding], float]:
        """Return a finding for each signal from `features`, and the mean delay from generator to
        converter.
        """
        readings = features[1:].reshape(len(self._channels), -1) / self._peak_codes[:, None]
        phasors = readings.diagonal() - 1j * readings[:, -1]
        drift_deg = 360 * self._frequency_hz * self.burst.end_s * clock_ppm * 1e-6
        findings = []
        for slot_index, channel in enumerate(self._channels):
            relative_phasor = complex(phasors[slot_index]) / self._filter_response
            faults = list(
                self._find_faults(slot_index, readings[slot_index, :-1].tolist(), relative_phasor, drift_deg)
            )
            phase_deg = math.degrees(cmath.phase(relative_phasor))
            text = "; ".join(faults) or f"gain {abs(relative_phasor):.3f}, phase {phase_deg:+.1f} deg"
            findings.append(Finding(f"{channel.name} ({channel.output_label})", not faults, text))
        return findings, float(-np.angle(phasors).mean() / (2 * np.pi * self._frequency_hz))

    def _find_faults(
        self, slot_index: int, readings: Sequence[float], relative_phasor: complex, drift_deg: float
    ) -> Iterator[str]:
        """Yield the faults of input `slot_index`.

        `relative_phasor` is its reading divided by the expected one.
        """
        other_inputs = [
            channel.name
            for index, channel in enumerate(self._channels)
            if index != slot_index and abs(readings[index]) > _CROSSTALK_FRACTION
        ]
        gain = abs(relative_phasor)
        if gain < _CROSSTALK_FRACTION:
            yield (
                f"is swapped: it arrives at {' and '.join(other_inputs)}"
                if other_inputs
                else "does not arrive. Check its cable, its amplifier and the generator's trigger cable"
            )
            return
        if other_inputs:
            yield f"also arrives at {' and '.join(other_inputs)}"
        if relative_phasor.real < 0:
            relative_phasor = -relative_phasor
            yield "has inverted polarity"
        if abs(gain - 2) < 0.2:
            yield f"has a doubled amplitude (x {gain:.2f}). Check load_ohm and any 50 ohm terminator"
        elif abs(gain - 1) > GAIN_TOLERANCE:
            yield f"has {gain:.2f} times its amplitude. Check gain, load_ohm, and ratio or full_scale_v"
        lag_deg = -math.degrees(cmath.phase(relative_phasor))
        if abs(lag_deg) > PHASE_TOLERANCE_DEG + drift_deg:
            lag_us = lag_deg / 360 / self._frequency_hz * 1e6
            direction = "late" if lag_us > 0 else "early"
            yield f"is {abs(lag_us):.0f} us {direction}. Check delay_s and the input filter"
