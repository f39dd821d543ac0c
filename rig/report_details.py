"""The `[report]` section: who a report is for, and which device it is about. It affects no result."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, StringConstraints

from rig.errors import InputError
from rig.files import Section, read_toml, validate_model

#: A TOML file with `[report]`, or the keys of that section.
type ReportSource = str | Path | Mapping[str, Any]


def _convert_integer(value: Any) -> Any:
    """Return an integer `value` as text. A float stays an error, since 2027.10 would lose its last digit."""
    return str(value) if type(value) is int else value


type _Line = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=300), BeforeValidator(_convert_integer)
]


class ReportDetails(Section):
    customer: _Line = ""
    project: _Line = ""
    report_number: _Line = ""
    device_serial: _Line = ""
    remarks: Annotated[str, StringConstraints(strip_whitespace=True, max_length=20_000)] = ""

    def apply_overrides(self, overrides: ReportDetails) -> ReportDetails:
        """Return a copy with each key that `overrides` states."""
        return ReportDetails(**self.model_dump(exclude_unset=True) | overrides.model_dump(exclude_unset=True))


def load_report_details(source: ReportSource | None) -> ReportDetails | None:
    """Read `source`, whose keys are either under `report` or at its top level."""
    if source is None:
        return None
    location, content = (
        ("report", source) if isinstance(source, Mapping) else (source, read_toml(Path(source)))
    )
    if "report" in content:
        if misplaced_keys := content.keys() & ReportDetails.model_fields.keys():
            raise InputError(
                f"{location}: {min(misplaced_keys)} is outside [report]. Move it below that line."
            )
        return validate_model(ReportDetails, content["report"], f"{location}: [report]")
    return validate_model(ReportDetails, content, location)
