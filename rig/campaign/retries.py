"""The policy for a shot that fails: retries, and whether the rig or the relay is at fault.

Runs, the stress search and the pytest fixture all apply it.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rig.bench.interface import Bench, DeviceFaultError, Response
from rig.campaign.closed_loop import play_events
from rig.campaign.log import Attempt
from rig.errors import RigError
from rig.events import Events
from rig.relay.trace import RelayFaultError

#: How many times a shot is retried after a failure.
MAX_RETRIES = 2


@dataclass(frozen=True)
class ShotFault:
    """The relay did not finish a shot, and the rig was shown to work. It counts as a misoperation."""

    #: hang, reset or overrun for a device; exception, crash or timeout for code.
    name: str
    message: str

    @classmethod
    def from_error(cls, error: RelayFaultError) -> ShotFault:
        return cls(error.fault, str(error))


class RetryingBench:
    """An open bench with its relay loaded. `log_attempt` receives each failure and control shot."""

    def __init__(
        self,
        bench: Bench,
        group: int = 0,
        to_end: bool = False,
        log_attempt: Callable[[Attempt], object] = lambda _: None,
    ) -> None:
        self.bench, self.group, self.to_end, self._log_attempt = bench, group, to_end, log_attempt
        self.needs_recovery = False

    def play_shot(self, event: Events) -> Response | ShotFault:
        """Play the one `event`, with retries. Raise RigError if the rig keeps failing."""
        self.recover_if_needed()
        try:
            return self._play_once(event)
        except RigError as error:
            return self.retry_shot(event, self.record_failure(int(event.number[0]), error, was_playing=True))

    def recover_if_needed(self) -> None:
        """After a failure, reconnect and verify the trip path."""
        if self.needs_recovery:
            self.bench.recover_connection()
            self.bench.verify_trip_path()
            self.needs_recovery = False

    def record_failure(self, shot_number: int, error: RigError, was_playing: bool) -> str | None:
        """Log `error` and mark the bench for recovery. Return the device fault that a shot caused, if any."""
        fault = error.fault if was_playing and isinstance(error, DeviceFaultError) else None
        self.needs_recovery = True
        self._log_attempt(Attempt(shot_number, fault or "rig_error", str(error)))
        return fault

    def retry_shot(self, event: Events, previous_fault: str | None) -> Response | ShotFault:
        """Play `event` between two trip path checks. Raise the last RigError if every retry fails.

        The device is at fault only if the same fault occurs twice in a row, and a control shot completes.
        """
        shot_number, errors = int(event.number[0]), []
        for _ in range(MAX_RETRIES):
            is_playing = False
            try:
                self.recover_if_needed()
                is_playing = True
                result = self._play_once(event)
                is_playing = False
                self.bench.verify_trip_path()
            except RigError as error:
                errors.append(error)
                has_recovery_failed = self.needs_recovery
                fault = self.record_failure(shot_number, error, is_playing)
                if fault and fault == previous_fault and self._play_control_shot(event):
                    return ShotFault(
                        fault,
                        f"The device's {fault} repeats on this shot although the link works. No trip was "
                        "observed.",
                    )
                if has_recovery_failed:
                    break
                previous_fault = fault
            else:
                return result
        raise errors[-1]

    def _play_once(self, event: Events) -> Response | ShotFault:
        try:
            (response,) = play_events(self.bench, event, self.group, self.to_end)
        except RelayFaultError as error:
            return ShotFault.from_error(error)
        return response

    def _play_control_shot(self, event: Events) -> bool:
        """Play `event` with zero signal, and return whether it completes, which verifies the link."""
        zero_event = replace(
            event,
            waveforms=np.zeros_like(event.waveforms),
            noise_rms=np.zeros_like(event.noise_rms),
            measuring_errors=None,
        )
        shot_number, is_playing = int(event.number[0]), False
        try:
            self.recover_if_needed()
            is_playing = True
            list(self.bench.play(zero_event, group=self.group, to_end=True))
        except RigError as error:
            # The device itself reports an overrun, so receiving the report verifies the link.
            if not (is_playing and isinstance(error, DeviceFaultError) and error.fault == "overrun"):
                self.record_failure(shot_number, error, was_playing=False)
                return False
            self.needs_recovery = True
        self._log_attempt(Attempt(shot_number, "control", "A control shot with zero signal completed."))
        return True
