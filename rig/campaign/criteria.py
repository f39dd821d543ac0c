"""The `[criteria]` section of a study, and the rule that converts shot counts into a verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from rig.campaign.statistics import compute_lower_bound, compute_upper_bound
from rig.errors import InputError
from rig.files import Section
from rig.results import Verdict

EXIT_STATUS: dict[str, int] = {"pass": 0, "fail": 1, "inconclusive": 3, "rig_error": 4}


class OperateLimit(Section):
    """At least `percentile` % of the must-trip events trip within `max_ms`. A miss counts as too slow."""

    percentile: float = Field(gt=0, le=100)
    max_ms: float = Field(gt=0)


class Limits(Section):
    d_min: float | None = Field(None, ge=0, le=1)
    f_max: float | None = Field(None, ge=0, le=1)
    operate: tuple[OperateLimit, ...] = ()


@dataclass(frozen=True)
class Criterion:
    """A limit on the fraction of must-trip or must-restrain events that trip."""

    figure: Literal["D", "F", "operate"]
    limit: float
    #: None for events of every kind.
    kind: str | None = None
    within_ms: float | None = None
    #: None for `trip`.
    output: str | None = None

    @property
    def text(self) -> str:
        percent = f"{100 * self.limit:.6g} %"
        rule = {
            "D": f"D >= {percent}" if self.limit < 1 else "every must-trip event trips in time",
            "F": f"F <= {percent}" if self.limit > 0 else "no must-restrain event trips",
            "operate": f"{percent} trip within {self.within_ms or 0:g} ms",
        }[self.figure]
        if self.output is not None:
            rule = {
                ("D", 1.0): "closes in time wherever it must",
                ("F", 0.0): "stays open wherever it must",
            }.get((self.figure, self.limit), rule)
            return f"output {self.output}: {rule.replace('trip within', 'close within')}"
        return rule if self.kind is None else f"{self.kind}: {rule}"

    @property
    def must_trip(self) -> bool:
        return self.figure != "F"

    @property
    def max_failure_fraction(self) -> float:
        return 1 - self.limit if self.must_trip else self.limit

    def judge_counts(self, k: int, n: int, is_random: bool, design_effect: float = 1.0) -> dict[str, Any]:
        """Judge `k` trips in `n` shots, by one-sided 95 % bounds if `is_random` and otherwise by the count.

        `design_effect` shots count as one independent shot.
        """
        lower = upper = value = k / n if n else None
        verdict: Verdict = "inconclusive"
        if value is not None:
            lower, upper = (
                (
                    compute_lower_bound(k / design_effect, n / design_effect),
                    compute_upper_bound(k / design_effect, n / design_effect),
                )
                if is_random
                else (value, value)
            )
            if lower >= self.limit if self.must_trip else upper <= self.limit:
                verdict = "pass"
            elif upper < self.limit if self.must_trip else lower > self.limit:
                verdict = "fail"
        bounds = {"lower_bound": lower, "upper_bound": upper} if is_random else {}
        return {"criterion": self.text, "k": k, "n": n, "value": value, **bounds, "verdict": verdict}


class Criteria(Limits):
    kind: dict[str, Limits] = Field(default_factory=dict)
    output: dict[str, Limits] = Field(default_factory=dict)

    def validate_can_fail(self, location: str) -> None:
        """Reject limits that any relay meets. Stored runs may have them, so the fields allow them."""
        sections = {"criteria": self, **{f"criteria.kind.{kind}": item for kind, item in self.kind.items()}}
        sections |= {f"criteria.output.{name}": limits for name, limits in self.output.items()}
        for section, limits in sections.items():
            prefix = f"{location}: [{section}]"
            if limits.f_max == 1:
                raise InputError(f"{prefix}: f_max = 1 cannot fail. It is a fraction: for 1 %, write 0.01.")
            if limits.d_min == 0:
                raise InputError(f"{prefix}: d_min = 0 cannot fail. Give a fraction such as 0.98.")
            for operate in limits.operate:
                if operate.percentile <= 1:
                    raise InputError(
                        f"{prefix}: percentile = {operate.percentile:g} means {operate.percentile:g} % of "
                        f"the events. It is a percentage, not a fraction: write {100 * operate.percentile:g}."
                    )

    def iter_criteria(self) -> Iterator[Criterion]:
        """Yield each limit as a `Criterion`: the overall ones, then those of each kind and each output."""
        scopes: list[tuple[str | None, str | None, Limits]] = [(None, None, self)]
        scopes += ((kind, None, limits) for kind, limits in self.kind.items())
        scopes += ((None, output, limits) for output, limits in self.output.items())
        for kind, output, limits in scopes:
            if limits.d_min is not None:
                yield Criterion("D", limits.d_min, kind, output=output)
            if limits.f_max is not None:
                yield Criterion("F", limits.f_max, kind, output=output)
            for operate in limits.operate:
                yield Criterion("operate", round(operate.percentile / 100, 12), kind, operate.max_ms, output)
