"""The columns of a plan that describe a row without changing its replay: split, group and parameters."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rig.errors import InputError
from rig.events import EFFECTS_PARAMETER, LINE_INPUTS, TRANSFORMER_INPUTS
from rig.records.plan_columns import BLANK_VALUES, COLUMNS, SPLIT_BY_SPELLING
from rig.records.rows import CsvTable

MAX_PARAMETERS = 500

#: The parameters that a replay adds itself.
_RESERVED_NAMES = ("played", "lead_in_ms", EFFECTS_PARAMETER)
#: The shot log keeps seven digits of a number, so a longer integer is an identifier and stays text.
_IDENTIFIER = re.compile(r"\d{8,}|0\d+")
_MISNAMED_COLUMN = re.compile(r"(data_?)?splits?|subset|partition|split_?groups?|group_?split")


class RowLabels(NamedTuple):
    #: Empty if the row does not state it.
    split: str = ""
    split_group: str = ""
    #: The values of the plan's parameter columns, in their order.
    parameters: tuple[float | str, ...] = ()


class LabelReader:
    """Reads the labels of each row. A parameter column is numeric if all its fields are numbers or blank."""

    def __init__(self, table: CsvTable, rows: Sequence[Sequence[str]], used_columns: Collection[str]) -> None:
        self._table = table
        excluded_names = {"", *COLUMNS, *LINE_INPUTS, *TRANSFORMER_INPUTS, *used_columns}
        self._is_numeric: dict[str, bool] = {}
        for index, name in enumerate(table.names):
            fields = {row[index] for row in rows}
            if name in excluded_names or not any(fields):
                continue
            if _MISNAMED_COLUMN.fullmatch(name) and not {"split", "split_group"} <= set(table.names):
                raise InputError(
                    f"{table.path}: the column {table.header[index]!r} reads as split or split_group, but "
                    "only those names are applied. Rename it."
                )
            if table.names.count(name) == 1:
                self._is_numeric[name] = all(map(self._is_number, fields))
        if len(self._is_numeric) > MAX_PARAMETERS:
            raise InputError(f"{table.path}: has more than the limit of {MAX_PARAMETERS} parameter columns.")

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(f"plan_{name}" if name in _RESERVED_NAMES else name for name in self._is_numeric)

    def read_labels(self, fields: Mapping[str, str]) -> RowLabels:
        split = fields.get("split", "").lower()
        if split and split not in SPLIT_BY_SPELLING:
            raise InputError(f"split must be train, validation, test or blank, not {fields['split'][:40]!r}.")
        parameters = tuple(
            self._parse_number(fields[name]) if is_numeric else fields[name]
            for name, is_numeric in self._is_numeric.items()
        )
        return RowLabels(SPLIT_BY_SPELLING.get(split, ""), fields.get("split_group", ""), parameters)

    def _parse_number(self, field: str) -> float:
        return math.nan if field.lower() in BLANK_VALUES else self._table.parse_field(field, "")

    def _is_number(self, field: str) -> bool:
        try:
            self._parse_number(field)
        except InputError:
            return False
        return not _IDENTIFIER.fullmatch(field)
