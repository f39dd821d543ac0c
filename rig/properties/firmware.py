"""A device's random searches. Hypothesis generates sessions; those that reach new code are mutated."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.errors import FlakyStrategyDefinition
from hypothesis.stateful import run_state_machine_as_test

from rig.errors import RigError
from rig.properties.budget import Budget
from rig.properties.guidance import InputPool, mutate_session
from rig.properties.machine import DeviceMachine, draw_table_and_codes, group_index_strategy
from rig.properties.runner import Counterexample, SessionRunner
from rig.properties.session import Session
from rig.properties.steps import Step
from rig.properties.violations import ViolationError
from rig.relay.layout import RING_CELLS
from rig.relay.table import Table

#: A search is many short runs. A long one spends most of its examples on variations of earlier ones.
_ROUND_SESSION_COUNT = 10
_SETTINGS = hypothesis.settings(
    max_examples=_ROUND_SESSION_COUNT,
    stateful_step_count=16,
    deadline=None,
    database=None,
    derandomize=False,
    # Pruning the steps takes far fewer sessions than shrinking the choices behind them.
    phases=(hypothesis.Phase.generate,),
    suppress_health_check=list(hypothesis.HealthCheck),
    verbosity=hypothesis.Verbosity.quiet,
)

type _Seeder = Callable[[Any], Any]


class _SearchEnded(BaseException):
    """It is not an Exception, which Hypothesis would treat as a failure and replay."""


class DeviceSearch:
    """One search of one device. The user's `table` is tested along with generated ones."""

    def __init__(
        self, runner: SessionRunner, pool: InputPool, table: Table | None, seed: int, budget: Budget
    ) -> None:
        self._runner, self._pool, self.table, self._seed, self._budget = runner, pool, table, seed, budget
        self.session_count = 0
        self._counterexample: Counterexample | None = None
        self._error: RigError | None = None
        self._has_ended = False

    def search_equivalence(self, kept_inputs: Iterable[Sequence[Step]]) -> Counterexample | None:
        """Search for a counterexample among complete shots over a fault-free link."""

        def run_shots(data: st.DataObject) -> None:
            session = self.start_session()
            steps = _draw_shots(data, session, self.table)
            with self.capture_violation(session):
                session.execute_steps(filter(session.can_execute, steps))
            self.end_session(session)

        return self._run_rounds(
            kept_inputs, lambda seeded: seeded(_SETTINGS(hypothesis.given(st.data())(run_shots)))()
        )

    def search_robustness(self, kept_inputs: Iterable[Sequence[Step]]) -> Counterexample | None:
        """Search for a counterexample among requests in any order, with link faults."""
        return self._run_rounds(
            kept_inputs,
            lambda seeded: run_state_machine_as_test(seeded(lambda: DeviceMachine(self)), settings=_SETTINGS),
        )

    def start_session(self) -> Session:
        self._count_session()
        try:
            return Session(self._runner.connection)
        except RigError as error:
            self._error = error
            raise self._end_search() from None

    @contextmanager
    def capture_violation(self, session: Session) -> Iterator[None]:
        try:
            yield
        except ViolationError as violation:
            self._counterexample = self._runner.create_counterexample(session, violation)
            raise self._end_search() from None

    def end_session(self, session: Session) -> None:
        if not self._has_ended:
            with self.capture_violation(session):
                self._runner.end_session()
            self._pool.offer_input(session.steps)

    def _end_search(self) -> _SearchEnded:
        self._has_ended = True
        return _SearchEnded()

    def _count_session(self) -> None:
        if self._has_ended or not self._budget.can_search(self.session_count):
            raise self._end_search()
        self.session_count += 1

    def _run_rounds(
        self, kept_inputs: Iterable[Sequence[Step]], run_hypothesis: Callable[[_Seeder], None]
    ) -> Counterexample | None:
        rng = np.random.default_rng(self._seed)
        with suppress(_SearchEnded):
            for steps in kept_inputs:
                self._run_steps(steps, is_saved=False)
            for round_index in count():
                # Hypothesis takes an example that the search's end or a real link cuts short for a flaky one.
                with suppress(FlakyStrategyDefinition):
                    run_hypothesis(hypothesis.seed(f"{self._seed} {round_index}"))
                for _ in range(_ROUND_SESSION_COUNT // 2 if self._pool.inputs else 0):
                    self._run_steps(
                        mutate_session(self._pool.choose_input(rng), self._pool.choose_input(rng), rng)
                    )
        if self._error:
            raise self._error
        return self._counterexample

    def _run_steps(self, candidate: Iterable[Step], is_saved: bool = True) -> None:
        self._count_session()
        steps, self._counterexample = self._runner.run_scenario(lambda _: candidate)
        if self._counterexample:
            raise self._end_search()
        self._pool.offer_input(steps, is_saved)


def _draw_shots(data: st.DataObject, session: Session, user_table: Table | None) -> list[Step]:
    # A long stream wraps the ring buffer once.
    max_samples = data.draw(st.sampled_from([60, 60, 300, 60, 60, 300, RING_CELLS + 100]))
    table, codes = data.draw(draw_table_and_codes(session, user_table, max_samples))
    steps = [Step(action="upload", table=table)] if table else []
    samples, groups = st.integers(0, len(codes)), group_index_strategy(table)
    # A second shot detects state left by the first.
    for _ in range(data.draw(st.integers(1, 2))):
        is_timed = codes.size <= 300 and data.draw(
            st.sampled_from([False] * 5 + [session.connection.can_time])
        )
        end_at_trip = data.draw(st.sampled_from([False, False, True]))
        group, sample = data.draw(groups), data.draw(samples)
        steps.append(
            Step(action="start", group=group, sample=sample, end_at_trip=end_at_trip, timed=is_timed)
        )
        if table and data.draw(st.booleans()):
            steps.append(Step(action="switch", group=data.draw(groups), sample=data.draw(samples)))
        steps += Step(action="send", codes=codes), Step(action="finish")
    return steps
