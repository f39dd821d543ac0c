"""`rig compare`: pair two runs of the same events."""

from pathlib import Path
from typing import cast

from rig.campaign.comparison import compare_runs
from rig.campaign.run_directory import Run
from rig.results import Comparison


def compare(
    a: str | Path | Run,
    b: str | Path | Run,
    *,
    strict: bool = False,
    slower_ms: float = 0.5,
    slower_compute_percent: float | None = None,
) -> Comparison:
    """Return the differences of run `b` from run `a`. The key `regression` says whether `b` is worse.

    With `strict`, one new misoperation is a regression, even if it is not statistically significant.
    `slower_ms` is the allowed increase in mean operate time. `slower_compute_percent` is that in the
    longest compute time, which without it is compared but never a regression.
    """
    return cast(Comparison, compare_runs(Run(a), Run(b), strict, slower_ms, slower_compute_percent))
