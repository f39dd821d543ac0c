"""The data from which a run's report sections are built, with a bounded sample of its shots."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from numpy.typing import NDArray

from rig.campaign.manifest import Manifest, Role
from rig.campaign.output_columns import EDGES_SUFFIX
from rig.campaign.rows import Row
from rig.campaign.run_directory import Run
from rig.campaign.tally import Tally
from rig.outcome import INCORRECT_OUTCOMES

#: Parameter plots use at most this many shots, evenly spaced.
MAX_PLOTTED_SHOTS = 20_000

type Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ShotSample:
    """The shot log columns of every `stride`-th shot."""

    columns: Columns
    stride: int

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name]

    def __len__(self) -> int:
        return len(self.columns["shot"])

    def select_shots(self, name: str, value: str) -> ShotSample:
        is_selected = self.columns[name] == value
        return ShotSample({name: column[is_selected] for name, column in self.columns.items()}, self.stride)


@dataclass(frozen=True)
class ReportData:
    run: Run
    summary: dict[str, Any]
    tallies: dict[Role, Tally]

    @property
    def manifest(self) -> Manifest:
        return self.run.manifest

    @property
    def misoperation_count(self) -> int:
        return sum(self.summary["outcomes"][outcome] for outcome in INCORRECT_OUTCOMES)

    @cached_property
    def shots(self) -> ShotSample:
        """A sample of the shots that did not end in a rig error."""
        rows = (row for row in self.run.read_rows() if row["outcome"] != "rig_error")
        return self._sample_rows(rows, self.summary["accuracy"]["n"], MAX_PLOTTED_SHOTS)

    def _sample_rows(self, rows: Iterator[Row], row_count: int, max_count: int) -> ShotSample:
        stride = max(1, math.ceil(row_count / max_count))
        names = [name for name in self.run.read_column_types() if name not in ("remark", "check")]
        names = [
            name for name in names if name in self.manifest.parameters or not name.endswith(EDGES_SUFFIX)
        ]
        return ShotSample(self.run.convert_to_arrays(islice(rows, 0, row_count, stride), names), stride)
