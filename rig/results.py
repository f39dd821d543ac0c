"""The types of the results that are plain JSON values. `--json` prints them as they are."""

from typing import Any, Literal, NotRequired, TypedDict

type Verdict = Literal["pass", "fail", "inconclusive", "rig_error"]


class Verification(TypedDict):
    """The result of `rig.verify`."""

    intact: bool
    #: One message for each modification.
    problems: list[str]
    files: list[str]


class RunEstimate(TypedDict):
    """The result of `rig.run` or `rig.qualify` with `dry_run`."""

    name: str
    bench: str
    shots: int
    criteria: list[dict[str, Any]]
    shots_needed: int | None
    real_time_s: float
    real_time_needed_s: float | None
    emulated_s: float | None
    generators: dict[str, Any] | None


class PairedTest(TypedDict):
    """How many shots became incorrect and correct, with McNemar's p-value."""

    worse: int
    better: int
    p: float


class ShotChange(TypedDict):
    """A shot whose outcome is `a` in one run and `b` in the other."""

    shot: int
    kind: str
    expect: str
    #: Absent for `trip`.
    output: NotRequired[str]
    a: str
    b: str


class OutputDifference(TypedDict):
    """The first sample of a shot at which an output is closed in only one of two runs."""

    shot: int
    kind: str
    output: str
    sample: int
    at_ms: float
    closed_in: Literal["a", "b"]


class Comparison(TypedDict):
    """The result of `rig.compare`."""

    regression: bool
    reasons: list[str]
    shots: int
    a: dict[str, Any]
    b: dict[str, Any]
    D: PairedTest
    F: PairedTest
    accuracy: PairedTest
    operate_ms: dict[str, float | None]
    #: The longest compute time in `a` and in `b`, and `change_percent`. None unless both runs measured it.
    compute_us: dict[str, float] | None
    new_device_faults: int
    #: For each listed output other than `trip`.
    outputs: dict[str, PairedTest]
    changed: list[ShotChange]
    #: None unless both relays were fed sample by sample at one rate.
    differences: list[OutputDifference] | None


class BenchCheck(TypedDict):
    """The result of `rig.check`."""

    bench: str
    verdict: Verdict
    simulated: bool
    identities: dict[str, str]
    findings: list[dict[str, Any]]
    loop_delay_us: float | None


class UnexecutedLine(TypedDict):
    line: int
    #: Empty if rig does not have the source.
    text: str


class FileCoverage(TypedDict):
    #: Whether the file belongs to a C relay, and not to rig's firmware.
    is_relay_source: bool
    file: str
    #: The number of lines that have machine code.
    lines: int
    unexecuted_lines: list[UnexecutedLine]
    #: Two for each conditional branch.
    branch_outcomes: int
    reached_branch_outcomes: int
    #: The lines with a branch that went only one way.
    one_way_lines: list[int]


class CoverageSummary(TypedDict):
    image_bytes: int
    executed_bytes: int
    #: Empty for an image without an ELF file.
    files: list[FileCoverage]


class StressSummary(TypedDict):
    """The result of `rig.stress`."""

    version: int
    verdict: Verdict
    study: str
    relay: str
    table_sha256: str | None
    relay_files: dict[str, str]
    bench: str
    simulated: bool
    seed: int
    seconds: float
    folder: str | None
    families: dict[str, dict[str, Any]]
    groups: list[dict[str, Any]]
    groups_not_selected: list[str]
    not_run: list[str]
    #: Only for the microcontroller emulator.
    coverage: CoverageSummary | None
    failures: list[dict[str, Any]]
