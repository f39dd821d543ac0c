"""Every speed target, measured beside its peer. Each public module here defines `measure()`."""

import os
from dataclasses import dataclass

#: Set by `--smoke`. An environment variable also reaches the processes that a benchmark starts.
SMOKE_VARIABLE = "RIG_BENCHMARK_SMOKE"


def select_size[Size](full: Size, *, smoke: Size) -> Size:
    """Return the `full` problem size, or `smoke` in a run that only checks that the benchmarks execute."""
    return smoke if os.environ.get(SMOKE_VARIABLE) else full


@dataclass(frozen=True)
class Row:
    """One target. `name` ends with the unit of `ours` and `peer`; `peer` is None for an absolute target."""

    name: str
    ours: float
    peer: float | None
    target: str
    met: bool
