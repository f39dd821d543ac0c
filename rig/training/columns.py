"""Matches the column names of users' data and models to features, by name and unit."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass

from rig.errors import InputError
from rig.relay.table import Feature

_BRACKETED_UNIT_PATTERN = re.compile(r"(.*?)[\s_]*[(\[]\s*(.*?)\s*[)\]]\s*")
_UNIT_ALIASES = {"\N{GREEK SMALL LETTER OMEGA}": "ohm", "ohms": "ohm", "p.u.": "pu", "degrees": "deg"}
#: Only these take "M" for mega. Elsewhere a change of letter case would turn milli into mega.
_POWER_UNITS = ("w", "var", "va")


@dataclass(frozen=True)
class Column:
    name: str
    #: Converts the column's values to the feature's unit. None if the column names no unit.
    factor: float | None


def format_column_name(feature: Feature) -> str:
    """Return the name of `feature` with its unit, in a form that XGBoost and LightGBM preserve."""
    return f"{feature.name}_{feature.unit}" if feature.unit else feature.name


def match_column(text: str, units: Mapping[str, str], location: str) -> Column | None:
    """Return the feature that the header `text` names, or None. `units` maps feature names to units.

    `x_ab_ohm`, `X_AB (ohm)` and `x_ab [kohm]` all match `x_ab`.
    """
    text = unicodedata.normalize("NFKC", text)
    names_by_key = {name.lower(): name for name in units}

    def normalize_name(raw_name: str) -> str:
        return re.sub(r"[\s_]+", "_", raw_name.strip().lower())

    if normalize_name(text) in names_by_key:
        name = names_by_key[normalize_name(text)]
        return Column(name, None if units[name] else 1.0)
    bracketed = _BRACKETED_UNIT_PATTERN.fullmatch(text)
    parts = bracketed or re.fullmatch(r"(.*)[\s_]([^\s_]+)", text.strip())
    if not parts or normalize_name(parts[1]) not in names_by_key:
        return None
    name = names_by_key[normalize_name(parts[1])]
    factor = _compute_unit_factor(parts[2].replace(" ", ""), units[name])
    if factor is None and bracketed:
        raise InputError(
            f"{location}: {text!r} is in {parts[2] or 'no unit'}, "
            f"but {name} is in {units[name] or 'no unit'}."
        )
    return Column(name, factor) if factor else None


def _compute_unit_factor(column_unit: str, unit: str) -> float | None:
    def normalize_unit(text: str) -> str:
        return _UNIT_ALIASES.get(text.lower(), text.lower())

    if normalize_unit(column_unit) == normalize_unit(unit):
        return 1.0
    if unit and normalize_unit(column_unit[1:]) == normalize_unit(unit):
        return {"k": 1e3, "K": 1e3, "M": 1e6 if normalize_unit(unit) in _POWER_UNITS else None}.get(
            column_unit[:1]
        )
    return None


def reject_duplicate_columns(columns: list[Column], location: str) -> None:
    names = [column.name for column in columns]
    if duplicates := sorted({name for name in names if names.count(name) > 1}):
        raise InputError(f"{location}: more than one column holds {', '.join(duplicates)}.")
