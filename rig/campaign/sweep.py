"""The result of a sweep: one run for each value of a setting."""

from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

from rig.campaign.criteria import EXIT_STATUS
from rig.campaign.run_directory import Run
from rig.campaign.statistics import Proportion
from rig.relay.code.interface import SettingValue
from rig.results import Verdict

SWEEP_PAGE_FILE, SWEEP_SUMMARY_FILE = "sweep.html", "sweep.json"


@dataclass(frozen=True)
class SweepPoint:
    """The figures at one value, as in the summary of its `run`."""

    value: SettingValue
    verdict: Verdict
    reason: str
    D: Proportion
    F: Proportion
    operate_ms: dict[str, Any]
    run: Run

    @classmethod
    def from_run(cls, value: SettingValue, run: Run) -> SweepPoint:
        summary = run.summary
        return cls(
            value=value,
            run=run,
            **{key: summary[key] for key in ("verdict", "reason", "D", "F", "operate_ms")},
        )

    def __repr__(self) -> str:
        return f"<SweepPoint {self.value!r}: {self.verdict}, D {self.D['value']}, F {self.F['value']}>"


@dataclass(frozen=True)
class Sweep:
    """The runs of one relay on the same shots, at several values of the setting `name`."""

    name: str
    #: Numbers are in ascending order, and other values in the order given.
    points: tuple[SweepPoint, ...]
    directory: Path

    def __repr__(self) -> str:
        return (
            f"<Sweep of {self.name}: {len(self.points)} values, passing {self.passing_ranges}, "
            f"in {self.directory}>"
        )

    @property
    def is_numeric(self) -> bool:
        return not any(isinstance(point.value, str | bool) for point in self.points)

    @property
    def passing_ranges(self) -> list[tuple[SettingValue, SettingValue]]:
        """The first and last of each series of adjacent numbers that pass. Any other value stands alone."""
        series = [list(points) for _, points in groupby(self.points, lambda point: point.verdict == "pass")]
        if not self.is_numeric:
            series = [[point] for point in self.points]
        return [(points[0].value, points[-1].value) for points in series if points[0].verdict == "pass"]

    @property
    def verdict(self) -> Verdict:
        """A pass if any value passes, and a failure only if all fail. A rig error overrides both."""
        verdicts = {point.verdict for point in self.points}
        order: tuple[Verdict, ...] = ("rig_error", "pass", "inconclusive", "fail")
        return next(verdict for verdict in order if verdict in verdicts)

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def summary(self) -> dict[str, Any]:
        """The content of sweep.json."""
        return {
            "version": 1,
            "setting": self.name,
            "verdict": self.verdict,
            "passing_ranges": [list(bounds) for bounds in self.passing_ranges],
            "points": [vars(point) | {"run": point.run.directory.name} for point in self.points],
        }
