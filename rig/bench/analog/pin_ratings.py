"""The voltage at a board's analog pin, and its validation against the pin's rating."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rig.bench.analog.setup import BenchSetup
from rig.bench.pinouts import Pinout
from rig.errors import InputError
from rig.simulation.acquisition import Acquisition

if TYPE_CHECKING:
    from rig.bench.analog.bursts import Channel

#: How far the zero and the full scale may differ from the converter's, as a fraction of its full scale.
_SCALE_TOLERANCE = 0.01
_ROUNDING_V = 1e-6


class AnalogPin:
    """The pin of `pinout` that `channel` drives, as the input `index` with the primary `full_scale`.

    The pin follows the generator, unless an input stage scales, shifts and limits the signal. On a board
    that `is_simulated`, a stage that the signal needs is simulated too.
    """

    def __init__(
        self, pinout: Pinout, index: int, channel: Channel, full_scale: float, is_simulated: bool
    ) -> None:
        self.name, self.converter, self.channel = pinout.analog_inputs[index], pinout.converter, channel
        #: The voltage that must read as full scale, ahead of any input stage.
        self.input_full_scale_v = full_scale / channel.ratio
        signal, converter = channel.signal, self.converter
        is_scaled = not converter.zero_v and math.isclose(self.input_full_scale_v, converter.full_scale_v)
        #: Whether the wiring sheet has an input stage, and whether that is known to be fitted.
        self.has_input_stage = signal.input_stage or (signal.offset_v is None and not is_scaled)
        self._is_stage_fitted = self.has_input_stage and (signal.input_stage or is_simulated)

    @property
    def stage_gain(self) -> float:
        return self.converter.full_scale_v / self.input_full_scale_v if self.has_input_stage else 1.0

    def compute_range_v(self, amplitude_v: float) -> tuple[float, float]:
        """Return the pin's lowest and highest voltage if the generator swings by `amplitude_v` each way."""
        if not self.has_input_stage:
            return self._compute_direct_range_v(amplitude_v)
        converter, swing_v = self.converter, amplitude_v * abs(self.channel.signal.transfer) * self.stage_gain
        low_v, high_v = converter.zero_v - swing_v, converter.zero_v + swing_v
        return max(low_v, converter.stage_rails_v[0]), min(high_v, converter.stage_rails_v[1])

    def _compute_direct_range_v(self, amplitude_v: float) -> tuple[float, float]:
        signal = self.channel.signal
        idle_v, swing_v = signal.idle_v * signal.transfer, amplitude_v * abs(signal.transfer)
        return idle_v - swing_v, idle_v + swing_v

    def validate_scaling(self, location: str) -> None:
        """Raise InputError if a pin without an input stage would get the wrong zero or full scale."""
        converter, signal = self.converter, self.channel.signal
        if self.has_input_stage:
            return
        prefix = f"{location}: signals.{self.channel.key}:"
        rating = f"The pin is rated for {converter.min_v:g} to {converter.max_v:g} V."
        idle_v, tolerance_v = signal.idle_v * signal.transfer, _SCALE_TOLERANCE * converter.full_scale_v
        if not math.isclose(idle_v, converter.zero_v, abs_tol=tolerance_v):
            raise InputError(
                f"{prefix} offset_v gives {idle_v:.4g} V at the pin {self.name}, but {converter.name} reads "
                f"zero at {converter.zero_v:g} V. {rating} Set offset_v = "
                f"{converter.zero_v / signal.transfer + 0.0:.4g}. No output was switched on."
            )
        if not math.isclose(self.input_full_scale_v, converter.full_scale_v, abs_tol=tolerance_v):
            low_v, high_v = idle_v - self.input_full_scale_v, idle_v + self.input_full_scale_v
            raise InputError(
                f"{prefix} full scale would be {low_v:.4g} to {high_v:.4g} V at the pin {self.name}. "
                f"{rating} With offset_v no input stage scales the signal, so set full_scale_v = "
                f"{converter.full_scale_v:g}, and give a divider as gain. No output was switched on."
            )

    def validate_amplitude(self, amplitude_v: float, location: str, label: str) -> None:
        """Raise InputError if a burst of `amplitude_v`, named `label`, would exceed the pin's rating."""
        if self._is_stage_fitted:
            return
        converter, (low_v, high_v) = self.converter, self._compute_direct_range_v(amplitude_v)
        if low_v < converter.min_v - _ROUNDING_V or high_v > converter.max_v + _ROUNDING_V:
            confirmation = f"set input_stage = true in signals.{self.channel.key}"
            remedy = (
                f"Fit the input stage of the wiring sheet, and {confirmation}"
                if self.has_input_stage
                else f"Use a table with a larger full scale or smaller events, or {confirmation}, without "
                "offset_v, and fit the input stage of the wiring sheet"
            )
            raise InputError(
                f"{location}: {self.channel.name} would swing from {low_v:.4g} to {high_v:.4g} V at the pin "
                f"{self.name} on {label}, beyond its rating of {converter.min_v:g} to {converter.max_v:g} V. "
                f"{remedy}. It was not played."
            )


def assign_pins(
    pinout: Pinout | None, channels: Sequence[Channel], acquisition: Acquisition | None, setup: BenchSetup
) -> dict[str, AnalogPin]:
    """Return the validated pin of each of `channels` by name; none unless the board and scales are known."""
    if pinout is None or acquisition is None:
        return {}
    location, is_simulated = setup.location, bool(setup.file.device and setup.file.device.simulated)
    if len(channels) > len(pinout.analog_inputs):
        raise InputError(
            f"{location}: the relay needs {len(channels)} analog inputs, and the {pinout.title} has "
            f"{len(pinout.analog_inputs)}."
        )
    pins = {
        channel.name: AnalogPin(pinout, index, channel, acquisition.full_scale[channel.name], is_simulated)
        for index, channel in enumerate(channels)
    }
    for pin in pins.values():
        pin.validate_scaling(location)
    return pins
