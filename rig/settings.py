"""Named settings of a study or table, and their overrides from `--set`."""

import math
import re
from collections.abc import Collection, Mapping

from rig.errors import InputError

type Settings = Mapping[str, float | str]

#: Within these magnitudes, the products of settings that scale a feature stay finite.
_MIN_MAGNITUDE, _MAX_MAGNITUDE = 1e-15, 1e15


def match_setting_names(names: Collection[str], overrides: Settings | None) -> dict[str, float | str]:
    """Return `overrides` with each lowercase key replaced by its spelling in `names`."""
    spellings = {name.lower(): name for name in names} | {name: name for name in names}
    return {spellings.get(name, name): value for name, value in (overrides or {}).items()}


def normalize_choice(text: str) -> str:
    """Return the value `text` of a setting in lower case, with hyphens between its words."""
    return re.sub(r"[\s_]+", "-", text.strip().lower())


def apply_overrides(settings: Settings, overrides: Settings | None, location: str) -> dict[str, float | str]:
    """Return `settings` with `overrides` applied.

    Numeric settings stay numeric. `location` prefixes errors.
    """
    result = dict(settings)
    for name, value in match_setting_names(settings, overrides).items():
        if name not in settings:
            raise InputError(f"{location}: has no setting {name!r}. It has {', '.join(settings) or 'none'}.")
        if isinstance(settings[name], str):
            result[name] = str(value)
            continue
        try:
            number = float(value)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise InputError(
                f"{location}: the setting {name} must be a number such as 1250.5, not {value!r}."
            )
        if number and not _MIN_MAGNITUDE <= abs(number) <= _MAX_MAGNITUDE:
            raise InputError(
                f"{location}: the setting {name} must be 0, or from {_MIN_MAGNITUDE:g} to "
                f"{_MAX_MAGNITUDE:g} in magnitude, not {value}."
            )
        result[name] = number
    return result
