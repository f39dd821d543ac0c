"""Signals written as formulas, as a test set injects them: a sequence of states, with steps and ramps."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.expressions import evaluate_expression
from rig.files import Section
from rig.simulation.parameters import FUNCTIONS, Scope
from rig.simulation.windings import parse_vector_group

MAX_STATES = 200
_TIMING_KEYS = ("at_ms", "ramp_ms")

Rule = float | str
#: The breakpoints of a piecewise linear quantity: (time in ms, value).
type Trajectory = list[tuple[float, float]]


class Ramp(Section):
    """The quantity whose value at the trip is the result, and the band in which that must lie."""

    quantity: str
    accept: tuple[Rule, Rule]


@dataclass(frozen=True)
class InjectedEvent:
    """The signals of one event."""

    #: (channel, sample)
    waveforms: NDArray[np.float64]
    noise_rms: list[float]
    #: Of a ramp: when it enters its band and how long it stays there, in ms, and its trajectory as text.
    band_crossing: tuple[float, float, str] | None = None


def interpolate_ramp(trajectory: str, at_ms: float) -> float:
    """Return a ramp's value at `at_ms`. `trajectory` is the `ramp` column of its shot."""
    times, values = zip(*(map(float, point.split(":")) for point in trajectory.split()), strict=True)
    return float(np.interp(at_ms, times, values))


def expand_phases(rules: Mapping[str, Rule]) -> dict[str, Rule]:
    """Return `rules` by channel. A name that ends in i or v, such as hv_i, expands to three phases."""
    return {
        name + phase: rule for name, rule in rules.items() for phase in ("abc" if name[-1:] in "iv" else [""])
    }


@dataclass(frozen=True)
class Injection:
    """The signal expressions and the sequence of states of one kind."""

    signals: Mapping[str, Rule]
    noise_rms: Mapping[str, Rule]
    states: tuple[Mapping[str, Rule], ...]
    ramp: Ramp | None
    location: str

    def __post_init__(self) -> None:
        initial_state = self.states[0] if self.states else {}
        if len(self.states) > MAX_STATES:
            raise InputError(
                f"{self.location}: has {len(self.states)} states, above the limit of {MAX_STATES}."
            )
        if any(key in initial_state for key in _TIMING_KEYS) or any(
            "at_ms" not in state for state in self.states[1:]
        ):
            raise InputError(
                f"{self.location}: the first state holds from the start, and each later one needs at_ms."
            )
        variable_names = {name for state in self.states for name in state if name not in _TIMING_KEYS}
        if missing := sorted(
            (variable_names | {self.ramp.quantity} if self.ramp else variable_names) - initial_state.keys()
        ):
            raise InputError(f"{self.location}: the first state must give {missing[0]} its starting value.")
        if unknown_channels := sorted(expand_phases(self.noise_rms).keys() - set(self.channels)):
            raise InputError(
                f"{self.location}: noise_rms names {unknown_channels[0]}, which is not among the signals."
            )

    @property
    def channels(self) -> tuple[str, ...]:
        return tuple(expand_phases(self.signals))

    def generate_event(self, scope: Scope, time_ms: NDArray[np.float64]) -> InjectedEvent:
        """Return the event whose parameters are in `scope`, at the evenly spaced times `time_ms`."""
        trajectories = self._compute_trajectories(scope)
        variables: dict[str, Any] = {
            name: np.interp(time_ms, *np.transpose(trajectory)) for name, trajectory in trajectories.items()
        }
        variables["time_ms"] = time_ms
        inception_ms = float(scope["inception_ms"])
        frequency_hz = (
            scope["frequency_hz"]
            * variables.get("frequency_pu", scope["frequency_pu"])
            * np.ones_like(time_ms)
        )
        cycles = np.r_[0, np.cumsum((frequency_hz[1:] + frequency_hz[:-1]) / 2 * np.diff(time_ms) / 1000)]
        angle_deg = 360 * (cycles - np.interp(inception_ms, time_ms, cycles)) + scope["inception_deg"]

        waveforms = np.empty((len(self.channels), len(time_ms)))
        for row, (name, rule) in enumerate(expand_phases(self.signals).items()):
            location, phase = f"{self.location}: signals.{name}", max(0, "abc".find(name[-1]))
            functions = FUNCTIONS | _create_signal_functions(angle_deg - 120 * phase)
            with np.errstate(all="ignore"):
                value = np.asarray(
                    evaluate_expression(
                        str(rule), scope.bind_names(variables | {"phase": phase}), functions, location
                    )
                )
            if value.dtype.kind not in "iuf" or not (np.abs(value) < 1e12).all():
                raise InputError(f"{location}: {rule!r} does not always give a number below 1e12.")
            waveforms[row] = value
        noise = expand_phases(self.noise_rms)
        noise_rms = [
            float(scope.evaluate_number(noise.get(name, 0), f"{self.location}: noise_rms"))
            for name in self.channels
        ]
        if self.ramp is None:
            return InjectedEvent(waveforms, noise_rms)
        trajectory = trajectories[self.ramp.quantity]
        enters_ms, leaves_ms = self._find_band_crossing(self.ramp, trajectory, scope)
        text = " ".join(f"{at_ms:.8g}:{value:.7g}" for at_ms, value in trajectory)
        return InjectedEvent(waveforms, noise_rms, (enters_ms, leaves_ms - enters_ms, text))

    def _compute_trajectories(self, scope: Scope) -> dict[str, Trajectory]:
        """Return the trajectory of each state variable, for the event in `scope`."""
        trajectories: dict[str, Trajectory] = {}
        for number, state in enumerate(self.states, 1):
            location = f"{self.location}: states[{number}]"
            values = {
                name: float(scope.evaluate_number(rule, f"{location}.{name}")) for name, rule in state.items()
            }
            at_ms, ramp_ms = (values.pop(key, 0.0) for key in _TIMING_KEYS)
            if not (ramp_ms >= 0 and at_ms + ramp_ms <= scope["record_ms"]):
                raise InputError(f"{location}: must lie within record_ms, {scope['record_ms']:g}.")
            for name, value in values.items():
                trajectory = trajectories.setdefault(name, [(0.0, value)])
                if at_ms < trajectory[-1][0]:
                    raise InputError(
                        f"{location}: changes {name} at {at_ms:g} ms, before its last change has ended."
                    )
                trajectory += [(at_ms, trajectory[-1][1]), (at_ms + ramp_ms, value)] if number > 1 else []
        return trajectories

    def _find_band_crossing(self, ramp: Ramp, trajectory: Trajectory, scope: Scope) -> tuple[float, float]:
        """Return when the first segment of `trajectory` that crosses the whole accepted band enters and
        leaves it.
        """
        low, high = sorted(
            float(scope.evaluate_number(end, f"{self.location}: ramp.accept")) for end in ramp.accept
        )
        for (from_ms, start), (to_ms, end) in pairwise(trajectory):
            if to_ms > from_ms and min(start, end) < low < high < max(start, end):
                times = [
                    from_ms + (to_ms - from_ms) * (level - start) / (end - start) for level in (low, high)
                ]
                return min(times), max(times)
        raise InputError(f"{self.location}: no ramp of {ramp.quantity} crosses all of {low:g} to {high:g}.")


def _create_signal_functions(angle_deg: NDArray[np.float64]) -> dict[str, Any]:
    """Return the functions that a signal expression may call, for the phase angle `angle_deg`."""

    def wave(rms: Any, degrees: Any = 0, harmonic: Any = 1) -> Any:
        return math.sqrt(2) * rms * np.sin(np.radians(harmonic * angle_deg + degrees))

    return {"wave": wave, "exp": lambda x: np.exp(x), "clock": lambda text: parse_vector_group(text).clock}
