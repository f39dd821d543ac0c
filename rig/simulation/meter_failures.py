"""Failures of a meter's secondary circuit during a record. The primary network does not change."""

import math
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from rig.simulation.circuit import ChannelFilter
from rig.simulation.element import BuildContext, Fraction, PhaseSet, Timed, expand_text_values
from rig.simulation.elements import Ct, Meter, Vt
from rig.simulation.modes import Array


def _scale_after_start(
    waveform: NDArray[np.float32], parameters: Array, initial_sine: float, omega: float, step_s: float
) -> None:
    start_s, factor = parameters
    waveform[math.ceil(start_s / step_s) :] *= factor


class MeterFailure(Timed):
    build_order = 3
    meter_type: ClassVar[type[Meter]]
    meter: str
    phases: PhaseSet
    #: The fraction of the signal that still reaches the relay.
    remaining_pu: Fraction = 0.0

    def add_to_circuit(self, name: str, context: BuildContext) -> None:
        meter, channels = context.get_element(self.meter, self.meter_type), context.circuit.channels
        has_failed = dict(zip(meter.channels, expand_text_values(self.phases).T, strict=True))
        for index, channel in enumerate(channels):
            if channel.name in has_failed:
                factor = np.where(has_failed[channel.name], self.remaining_pu, 1.0)
                failure = ChannelFilter(_scale_after_start, (self.start_ms / 1000, factor))
                channels[index] = replace(channel, filters=(*channel.filters, failure))


class VtFuseFailure(MeterFailure):
    meter_type = Vt


class OpenCt(MeterFailure):
    meter_type = Ct
