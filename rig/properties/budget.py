"""The time and trial limits of a search."""

import math
import time
from collections.abc import Callable

#: The fraction of the time that is reserved for shrinking the last failure.
_SHRINK_TIME_FRACTION = 0.15


class Budget:
    """A limit of `seconds` from now and of `max_trials`. Every query calls `on_progress`."""

    def __init__(
        self,
        seconds: float = math.inf,
        max_trials: float | None = None,
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.seconds, self.max_trials = seconds, math.inf if max_trials is None else max_trials
        self._start_time, self._on_progress = time.monotonic(), on_progress

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._start_time

    def split_time(self, part_count: int) -> Budget:
        """Return a budget with one of `part_count` equal parts of the remaining time, and the same trials."""
        return Budget((self.seconds - self.elapsed_s) / part_count, self.max_trials, self._on_progress)

    def restart(self) -> Budget:
        """Return a budget with the same limits, whose time counts from now."""
        return Budget(self.seconds, self.max_trials, self._on_progress)

    def can_search(self, trial_count: int) -> bool:
        """Return whether a search that has made `trial_count` trials may continue."""
        self._on_progress()
        return trial_count < self.max_trials and self.elapsed_s < self.seconds * (1 - _SHRINK_TIME_FRACTION)

    def can_shrink(self) -> bool:
        self._on_progress()
        return self.elapsed_s < self.seconds
