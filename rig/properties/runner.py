"""Runs sessions on a device, and turns a violation into the smallest counterexample."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from rig.errors import InputError, RigError
from rig.properties.budget import Budget
from rig.properties.connection import FaultyConnection
from rig.properties.pruning import Pruner
from rig.properties.sanitizers import SanitizedProgram, check_received_bytes
from rig.properties.session import Session
from rig.properties.steps import Step
from rig.properties.violations import ViolationError

MAX_SHRINKS = 600


@dataclass(frozen=True)
class Counterexample:
    """The steps of a session up to a violation."""

    steps: Sequence[Step]
    violation: ViolationError
    #: The byte log.
    transcript: str


class _ShrinkingEnded(Exception):
    pass


@dataclass
class SessionRunner:
    """`get_core` returns the native build of the device's firmware, which receives each session's bytes."""

    connection: FaultyConnection
    get_core: Callable[[], SanitizedProgram] | None = None

    def create_counterexample(self, session: Session, violation: ViolationError) -> Counterexample:
        return Counterexample(session.steps, violation, self.connection.format_log())

    def end_session(self) -> None:
        """Raise ViolationError if the sanitizers object to the session that has just run."""
        if self.get_core:
            chunks = (chunk for direction, chunk in self.connection.log if direction == ">")
            check_received_bytes(self.get_core(), chunks)

    def run_scenario(
        self, generate_steps: Callable[[Session], Iterable[Step]], skips_steps: bool = True
    ) -> tuple[Sequence[Step], Counterexample | None]:
        """Run a new session, and return its steps and any counterexample.

        A step that the device cannot take is left out with `skips_steps`, and otherwise raises InputError.
        """
        session = Session(self.connection)
        try:
            for step in generate_steps(session):
                if not skips_steps or session.can_execute(step):
                    session.execute_step(step)
            self.end_session()
        except ViolationError as violation:
            return session.steps, self.create_counterexample(session, violation)
        return session.steps, None

    def replay_steps(self, steps: Sequence[Step]) -> Counterexample | None:
        return self.run_scenario(lambda _: steps, skips_steps=False)[1]

    def confirm_timeout(self, counterexample: Counterexample) -> None:
        """Raise RigError if a timeout on a physical port does not recur, as the link may be its cause."""
        is_doubtful = self.connection.section.port and counterexample.violation.is_timeout
        if is_doubtful and not self.replay_steps(counterexample.steps):
            raise RigError(f"{counterexample.violation.finding} It did not recur, so the link may be faulty.")

    def shrink_counterexample(self, counterexample: Counterexample, budget: Budget) -> Counterexample:
        """Return the smallest counterexample that `budget` lets pruning reach."""
        trial_count = 0

        def find_failing_prefix(steps: list[Step]) -> Sequence[Step] | None:
            nonlocal counterexample, trial_count
            trial_count += 1
            if trial_count > min(MAX_SHRINKS, budget.max_trials) or not budget.can_shrink():
                raise _ShrinkingEnded
            with suppress(InputError):
                if smaller := self.replay_steps(steps):
                    counterexample = smaller
                    return smaller.steps
            return None

        with suppress(_ShrinkingEnded, RigError):
            Pruner(counterexample.steps, find_failing_prefix).prune_session()
        return counterexample
