"""Checks whether a table fits a board's memory and sample period.

Each module in this package describes one family of boards and lists them in `BOARDS`.
"""

import pkgutil
from dataclasses import asdict, dataclass
from importlib import import_module
from typing import Any, Protocol

from rig.errors import InputError
from rig.relay.table import Table


@dataclass(frozen=True)
class MemoryUsage:
    """The amount of one memory that a table requires."""

    needed: int
    available: int
    unit: str


@dataclass(frozen=True)
class BoardFit:
    board: str
    memory: tuple[MemoryUsage, ...]
    #: Worst-case time from a sample to the trip pin.
    latency_s: float
    #: Worst-case processing time of one sample, link handling included.
    busy_s: float
    period_s: float
    #: How the times were calculated.
    basis: str

    @property
    def problems(self) -> list[str]:
        messages = [
            f"it needs {usage.needed:,} {usage.unit} and the board has {usage.available:,}"
            for usage in self.memory
            if usage.needed > usage.available
        ]
        if self.busy_s > self.period_s:
            messages.append(
                f"a sample can take {self.busy_s * 1e6:,.0f} us and the sample period is "
                f"{self.period_s * 1e6:,.0f} us ({self.basis})"
            )
        return messages


class Board(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def toolchain_module(self) -> str:
        """The module that builds and flashes its images."""

    def evaluate_fit(self, table: Table) -> BoardFit: ...


def list_boards() -> dict[str, Board]:
    families = (import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return {board.name: board for family in families for board in family.BOARDS}


def evaluate_boards(table: Table) -> list[dict[str, Any]]:
    """Return the fit of `table` on each board, as JSON values."""
    return [
        asdict(fit) | {"fits": not fit.problems, "problems": fit.problems}
        for fit in (board.evaluate_fit(table) for board in list_boards().values())
    ]


def find_board(name: str) -> Board:
    boards_by_name = list_boards()
    if name.lower() not in boards_by_name:
        raise InputError(f"There is no board {name!r}. There are {', '.join(boards_by_name)}.")
    return boards_by_name[name.lower()]


def require_fit(table: Table, board: Board) -> None:
    """Raise `InputError` if `table` exceeds the memory or the sample period of `board`."""
    if problems := board.evaluate_fit(table).problems:
        raise InputError(
            f"The table {table.name} does not fit the {board.name}: {'; '.join(problems)}.\n"
            f"Use fewer or shallower trees, or train with --fit {board.name}."
        )
