"""The simulation of one batch of a study's events, kind by kind."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rig.events import TRIP, Events
from rig.simulation.feedback import FeedbackEvent, list_control_outputs, needs_feedback
from rig.simulation.injection import Injection
from rig.simulation.kinds import Kind
from rig.simulation.parameters import Scope, draw_uniform

if TYPE_CHECKING:
    from rig.simulation.study import Study

type _Rows = NDArray[np.intp]


class _Batch:
    """The arrays of the events `numbers`, whose rows each kind fills in."""

    def __init__(
        self, study: Study, numbers: NDArray[np.int64], keys: NDArray[np.uint64], rate_hz: float
    ) -> None:
        self.study, self.numbers, self.keys, self.rate_hz = study, numbers, keys, rate_hz
        event_count, self.sample_count = len(keys), study.compute_sample_count(rate_hz)
        self.waveforms = np.empty((event_count, len(study.channels), self.sample_count), np.float32)
        self.noise_rms = np.zeros(self.waveforms.shape[:2])
        self.instrument_ratios = np.full(self.waveforms.shape[:2], np.nan)
        self.inception_ms, self.frequency_hz = np.empty(event_count), np.empty(event_count)
        self.limit_ms = np.full(event_count, study.limit_ms)
        self.condition, self.closed_loops = np.empty(event_count, object), np.full(event_count, None)
        self.listed_outputs = {name: np.full(event_count, None) for name in study.listed_outputs}
        #: Whether the measuring chain applies to an event, and whether it changed its frequency.
        self.is_affected, self.is_off_nominal = np.zeros((2, event_count), np.bool_)
        is_text_by_name = {
            name: kind.is_text(name)
            for kind in study.kinds.values()
            for name in (*kind.parameters, *kind.derived)
        }
        is_text_by_name |= {"ramp": True} if study.ramps else {}
        self.parameters = {
            name: np.full(event_count, "", object) if is_text else np.full(event_count, np.nan)
            for name, is_text in is_text_by_name.items()
        }

    def draw_parameters(
        self, kind: Kind, rows: _Rows, fixed_values: Mapping[str, NDArray[Any]], has_effects: bool
    ) -> Scope:
        """Draw the parameters of `rows` that are not in `fixed_values`, and return their scope."""
        study, keys, chain = self.study, self.keys[rows], self.study.measuring_chain
        sampled_values = {
            name: distribution.compute_quantile(draw_uniform(keys, name))
            for name, distribution in kind.parameters.items()
        }
        if chain and has_effects and (chain.includes_signals or not kind.injection):
            self.is_affected[rows] = True
            if kind.derived.get("frequency_pu") == 1 and "frequency_pu" not in fixed_values:
                sampled_values["frequency_pu"] = chain.draw_frequency_pu(keys)
                self.is_off_nominal[rows] = sampled_values["frequency_pu"] != 1
        scope = Scope({**study.settings, **sampled_values, **fixed_values}, kind.derived, kind.location)
        for name in (*kind.parameters, *kind.derived):
            self.parameters[name][rows] = scope[name]
        self.inception_ms[rows], self.condition[rows] = scope["inception_ms"], kind.condition
        self.frequency_hz[rows] = scope["frequency_pu"] * float(study.settings["frequency_hz"])
        return scope

    def generate_signals(self, injection: Injection, rows: _Rows, scope: Scope) -> None:
        time_ms = np.arange(self.sample_count) * 1000 / self.rate_hz
        for index, row in enumerate(rows):
            event = injection.generate_event(scope.select_event(index), time_ms)
            self.waveforms[row], self.noise_rms[row] = event.waveforms, event.noise_rms
            if event.band_crossing:
                self.inception_ms[row], self.limit_ms[row], self.parameters["ramp"][row] = event.band_crossing

    def solve_network(self, kind: Kind, rows: _Rows, scope: Scope) -> None:
        context, substeps = kind.build_circuit(scope, len(rows)), math.ceil(self.study.rate_hz / self.rate_hz)
        circuit, has_feedback = context.circuit, needs_feedback(kind)
        for index, channel in enumerate(circuit.channels):
            self.noise_rms[rows, index] = channel.noise_rms
            if channel.ratio is not None:
                self.instrument_ratios[rows, index] = channel.ratio
        if kind.if_saturated is not None or not has_feedback:
            outputs = [self.waveforms[row, : len(circuit.channels)] for row in rows]
            try:
                flux = circuit.solve_events(self.frequency_hz[rows], self.rate_hz, substeps, outputs)
            except ArithmeticError as error:
                raise kind.create_solver_error(self.numbers[rows[error.args[0]]]) from None
            if kind.if_saturated is not None:
                is_unsaturated = flux[:, context.cores[kind.if_saturated]].max(axis=1) < 1
                self.condition[rows[is_unsaturated]] = self.study.conditions[0]
        for index, row in enumerate(rows) if has_feedback else ():
            loop = FeedbackEvent(
                kind, scope.select_event(index), self.numbers[row], self.rate_hz, substeps, self.sample_count
            )
            self.waveforms[row] = loop.simulate_switching(loop.plan_switching({})).waveforms
            self.closed_loops[row] = loop if list_control_outputs(kind) else None

    def evaluate_expectations(self, kind: Kind, rows: _Rows, scope: Scope) -> None:
        must_trip = np.isin(self.condition[rows].astype(str), self.study.trip_conditions)
        available_ms = scope["record_ms"] - self.inception_ms[rows]
        expected = kind.outputs.evaluate_expectations(scope, must_trip, self.limit_ms[rows], available_ms)
        for name, expectations in expected.items():
            self.listed_outputs[name][rows] = expectations

    def build_events(self, kinds: NDArray[np.str_]) -> Events:
        study, labels, limit_s = self.study, self.condition.astype(str), self.limit_ms / 1000
        for index, expectation in enumerate(self.listed_outputs.get(TRIP, ())):
            if expectation and expectation.windows:
                limit_s[index] = expectation.windows[0].limit_s
        stated_ratios = np.array([study.ratios.get(name, np.nan) for name in study.channels])
        events = Events(
            channels=study.channels,
            rate_hz=self.rate_hz,
            waveforms=self.waveforms,
            number=self.numbers,
            kind=kinds,
            condition=labels,
            must_trip=np.isin(labels, study.trip_conditions),
            inception_s=self.inception_ms / 1000,
            limit_s=limit_s,
            frequency_hz=self.frequency_hz,
            noise_rms=self.noise_rms,
            noise_seed=self.keys,
            instrument_ratios=np.where(np.isnan(stated_ratios), self.instrument_ratios, stated_ratios),
            listed_outputs=self.listed_outputs,
            control_outputs=study.control_outputs,
            closed_loops=self.closed_loops if any(self.closed_loops) else None,
            parameters={
                name: column.astype(str) if column.dtype == object else column
                for name, column in self.parameters.items()
            },
        )
        chain = study.measuring_chain
        return (
            chain.attach_errors(events, self.keys, self.is_affected, self.is_off_nominal) if chain else events
        )


def simulate_batch(
    study: Study,
    numbers: NDArray[np.int64],
    keys: NDArray[np.uint64],
    kinds: NDArray[np.str_],
    fixed_values: Mapping[str, NDArray[Any]],
    rate_hz: float,
    has_effects: bool = True,
) -> Events:
    """Simulate the events `numbers` of `kinds`. Parameters not in `fixed_values` are drawn from `keys`."""
    batch = _Batch(study, numbers, keys, rate_hz)
    for kind in study.kinds.values():
        if len(rows := np.flatnonzero(kinds == kind.name)):
            scope = batch.draw_parameters(kind, rows, fixed_values, has_effects)
            if kind.injection:
                batch.generate_signals(kind.injection, rows, scope)
            else:
                batch.solve_network(kind, rows, scope)
            batch.evaluate_expectations(kind, rows, scope)
    return batch.build_events(kinds)
