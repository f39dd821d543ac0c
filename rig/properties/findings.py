"""What a family of properties has found and covered."""

from dataclasses import dataclass, field
from pathlib import Path

from rig.errors import InputError
from rig.properties.corpus import Family
from rig.properties.protection import Shot
from rig.properties.runner import Counterexample


@dataclass(frozen=True)
class Failure:
    """One violated property, with its saved case."""

    family: Family
    property_text: str
    finding: str
    #: The event as text, or each step of the session.
    description: list[str]
    path: Path
    #: Whether this search found it, and not an earlier one.
    is_new: bool
    evidence: Shot | Counterexample
    #: From the start of the stress test.
    found_after_s: float | None = None
    #: The setting group that misoperated.
    group: str | None = None


@dataclass
class FamilyResult:
    """The result of one family. It is updated during the search, so an error keeps the results so far."""

    counts: dict[str, int] = field(default_factory=dict)
    failures: dict[Path, Failure] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Whether at least one shot or session was run.
    has_trials: bool = False
    #: What the search left untested. Any entry keeps it from passing.
    coverage_gaps: list[str] = field(default_factory=list)
    group_shot_counts: dict[str, int] = field(default_factory=dict)
    error: str | None = None

    @property
    def has_new_failure(self) -> bool:
        return any(failure.is_new for failure in self.failures.values())

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def add_count(self, label: str, count: int = 1) -> None:
        self.counts[label] = self.counts.get(label, 0) + count

    def skip_case(self, path: Path, error: InputError, is_replay: bool) -> None:
        """Note that the case at `path` cannot be played. If it is the one to replay, raise InputError."""
        if is_replay:
            raise InputError(f"{path}: {error}")
        self.notes.append(f"{path.name} was not played: {error}")
