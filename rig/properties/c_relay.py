"""Properties of a C relay: its reset clears all state, and the microcontroller agrees with the host."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np
from numpy.typing import NDArray

from rig.bench.interface import DeviceFaultError
from rig.bench.streamed import StreamedBench
from rig.bench.wire.edges import read_shot_edges
from rig.errors import InputError
from rig.properties.budget import Budget
from rig.properties.guidance import InputPool, mutate_codes
from rig.properties.monitor import ImageMonitor
from rig.properties.pruning import delete_items
from rig.properties.runner import MAX_SHRINKS, Counterexample
from rig.properties.steps import Step
from rig.properties.violations import ViolationError, create_violation
from rig.relay.code.c import CSource
from rig.relay.code.relay import CodeRelay
from rig.relay.code.validation import find_first_difference
from rig.relay.interface import RelayUnderTest
from rig.relay.trace import RelayFaultError, ShotTrace
from rig.simulation.study import Study

RESET_PROPERTY = "No state survives rig_reset_state"
COMPLETION_PROPERTY = "The relay finishes every shot in time"
AGREEMENT_PROPERTY = "The microcontroller gives the same outputs as the host"
_BATCH_SIZE = 32
#: One batch of a study's events is followed by this many of mutated shots.
_MUTANT_BATCH_COUNT = 2

#: ADC codes, shaped (shot, sample, input).
type Shots = NDArray[np.int16]
#: Plays shots in order, and returns the index of the first that violates a property, with the violation.
type Check = Callable[[Shots], tuple[int, ViolationError] | None]


def find_c_relay(relay: RelayUnderTest) -> CodeRelay | None:
    return relay if isinstance(relay, CodeRelay) and isinstance(relay.source, CSource) else None


def _compare_traces(
    actual_traces: Iterator[ShotTrace], relay: CodeRelay, shots: Shots, property_text: str, context: str
) -> tuple[int, ViolationError] | None:
    """Compare `actual_traces` with those of `relay` from its initial memory on the host, as a `Check` does.

    `context` says how `actual_traces` were produced.
    """
    expected_traces = relay.process_shots(shots)
    for index in range(len(shots)):
        try:
            expected = next(expected_traces)
        except RelayFaultError as error:
            return index, ViolationError(COMPLETION_PROPERTY, str(error))
        try:
            actual = next(actual_traces)
        except ViolationError as fault:
            return index, fault
        except (RelayFaultError, DeviceFaultError) as error:
            if isinstance(error, DeviceFaultError) and error.fault != "overrun":
                raise
            return index, ViolationError(COMPLETION_PROPERTY, f"{context}: {error}")
        if difference := find_first_difference(actual, expected, shots.shape[1]):
            name, sample = difference
            actual_level, expected_level = (
                ("open", "closed") if expected.outputs[name][sample] else ("closed", "open")
            )
            quantity = f"{context}, {name} at sample {sample} of the last shot"
            violation = create_violation(property_text, quantity, actual_level, expected_level)
            violation.finding += " That is its level on the host, from the initial memory."
            return index, violation
    return None


def create_reset_check(relay: CodeRelay) -> Check:
    """Return the check that shots give the same outputs if only `rig_reset_state` separates them."""
    assert isinstance(relay.source, CSource)
    unrestored = replace(
        relay, algorithm=relay.source.create_algorithm(relay.configuration, keeps_memory=True)
    )
    context = "after the earlier shots and rig_reset_state"
    return lambda shots: _compare_traces(
        unrestored.process_shots(shots), relay, shots, RESET_PROPERTY, context
    )


def create_agreement_check(
    relay: CodeRelay, bench: StreamedBench, monitor: ImageMonitor | None, pool: InputPool
) -> Check:
    """Return the check that the device of `bench` changes each output on the same samples as the host.

    It offers each shot to `pool`.
    """
    bench.load(relay)
    emulator = getattr(bench.device.link.port, "emulator", None)
    if monitor and emulator:
        monitor.attach_emulator(emulator)

    def play_shots(shots: Shots) -> Iterator[ShotTrace]:
        bench.load(relay)
        for codes in shots:
            try:
                status = bench.play_samples(codes, to_end=True)
            except RelayFaultError, DeviceFaultError:
                bench.device.hello()
                raise
            finally:
                if monitor and emulator:
                    monitor.check_faults(emulator)
            pool.offer_input([Step(action="shot", codes=codes)])
            changes = np.zeros((len(relay.output_names), len(codes)), np.bool_)
            for edge in read_shot_edges(bench.device, status, len(changes))[0]:
                changes[edge.output_index, edge.sample] = True
            yield ShotTrace(dict(zip(relay.output_names, np.logical_xor.accumulate(changes, 1), strict=True)))

    return lambda shots: _compare_traces(play_shots(shots), relay, shots, AGREEMENT_PROPERTY, "on the device")


@dataclass
class ShotSearch:
    """Applies `checks` to sequences of shots: a study's events, and mutants of the shots in `pool`."""

    relay: CodeRelay
    checks: Sequence[Check]
    pool: InputPool
    shot_count: int = 0

    def replay_steps(self, steps: Sequence[Step]) -> Counterexample | None:
        input_count = len(self.relay.input_names)
        if any(
            step.action != "shot" or step.codes.shape != (len(steps[0].codes), input_count) for step in steps
        ):
            raise InputError(f"its steps must be shots of one length, with {input_count} inputs.")
        return self._check_shots(np.array([step.codes for step in steps]))

    def find_counterexample(
        self, study: Study, kept_inputs: Iterable[Sequence[Step]], seed: int, budget: Budget
    ) -> Counterexample | None:
        """Play `kept_inputs` and then new shots, until one violates a property or `budget` ends."""
        for steps in kept_inputs:
            # They may be those of another relay.
            with suppress(InputError):
                if counterexample := self.replay_steps(steps):
                    return counterexample
        # State can survive only from one shot to a second.
        batch_size = int(max(2, min(_BATCH_SIZE, budget.max_trials)))
        for shots in self._generate_batches(study, seed, batch_size):
            if self.shot_count and not budget.can_search(self.shot_count):
                break
            self.shot_count += len(shots)
            if counterexample := self._check_shots(shots):
                return counterexample
        return None

    def shrink_counterexample(self, counterexample: Counterexample, budget: Budget) -> Counterexample:
        """Remove shots, and then samples of each shot, for as long as a property is violated."""
        trial_count = 0

        def get_shots() -> Shots:
            return np.array([step.codes for step in counterexample.steps])

        def try_deletion(axis: int, deletion: slice) -> bool:
            nonlocal counterexample, trial_count
            if trial_count >= MAX_SHRINKS or not budget.can_shrink():
                return False
            trial_count += 1
            shots = np.delete(get_shots(), deletion, axis)
            smaller = self._check_shots(shots) if shots.size else None
            counterexample = smaller or counterexample
            return smaller is not None

        for axis in (0, 1):
            delete_items(partial(lambda axis: get_shots().shape[axis], axis), partial(try_deletion, axis))
        return counterexample

    def _check_shots(self, shots: Shots) -> Counterexample | None:
        for check in self.checks:
            if result := check(shots):
                steps = [Step(action="shot", codes=codes) for codes in shots[: result[0] + 1]]
                return Counterexample(steps, result[1], f"{result[1]}\n")
        return None

    def _generate_batches(self, study: Study, seed: int, batch_size: int) -> Iterator[Shots]:
        rng = np.random.default_rng(seed)
        for round_index in count():
            source = study.events("search", seed + round_index, max(batch_size, study.grid_shots or 0))
            numbers = np.sort(rng.choice(len(source), batch_size, replace=False)).tolist()
            for events in source.batches(numbers):
                shots = rng.permutation(self.relay.acquisition.sample_events(events).codes)
                # A shot that ends early leaves buffers and timers in other states.
                yield shots[:, : rng.integers(shots.shape[1]) + 1] if round_index % 2 else shots
            for _ in range(_MUTANT_BATCH_COUNT):
                parents = [
                    self.pool.choose_input(rng)[0].codes if self.pool.inputs else rng.choice(shots)
                    for _ in range(batch_size)
                ]
                shape = max(len(parent) for parent in parents), shots.shape[2]
                yield np.array([mutate_codes(np.resize(parent, shape), rng) for parent in parents])
