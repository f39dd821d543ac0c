"""Readable names with units for the keys of parameters, settings and channels."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

#: The unit of each key suffix. A longer suffix precedes those that it ends with.
_UNITS = {
    "ohm_per_km": "\u03a9/km", "nf_per_km": "nF/km", "ohm": "\u03a9", "deg": "\u00b0", "ms": "ms",
    "us": "\u00b5s", "s": "s", "hz": "Hz", "mva": "MVA", "mvar": "Mvar", "mw": "MW", "kv": "kV", "v": "V",
    "ka": "kA", "a": "A", "va": "VA", "km": "km", "pu": "pu", "percent": "%", "lsb": "counts",
}  # fmt: skip
#: The quantity to name when the unit alone would leave it out, as in `load_mva`.
_QUANTITIES = {
    "deg": "angle",
    "mva": "power",
    "kv": "voltage",
    "hz": "frequency",
    "a": "current",
    "v": "voltage",
}
#: The (name, unit) of keys that the general rule does not explain.
_KNOWN_KEYS = {
    "position": ("Fault position", "pu"),
    "phases": ("Faulted phases", ""),
    "fault_ohm": ("Fault resistance", "\u03a9"),
    "inception_ms": ("Inception time", "ms"),
    "record_ms": ("Record length", "ms"),
    "frequency_pu": ("Frequency", "pu"),
    "sir": ("Source impedance ratio", ""),
    "source_mva": ("Source fault level", "MVA"),
    "remote_mva": ("Remote fault level", "MVA"),
    "confirm": ("Confirmation count", "samples"),
    "release": ("Release count", "samples"),
    "line_fault_ohm": ("Line fault resistance", "\u03a9"),
    "tap_fault_ohm": ("Tap fault resistance", "\u03a9"),
    "least_a": ("Minimum current", "A"),
    "k0": ("Residual compensation k0", ""),
    "half_cycles": ("Phasor window", "half cycles"),
    "mva": ("Rated power", "MVA"),
    "kv": ("Rated voltage", "kV"),
}
#: A key of one phase. In any other, the suffix `_a` means amperes.
_PHASE_KEY = re.compile(r"(.*(?:gain|flux|remanence|_pu|_ms|_deg|_ohm)|.+(?=_[bc]$))_([abc])")
_WORDS = {
    "ct": "CT", "cts": "CTs", "vt": "VT", "cvt": "CVT", "emf": "EMF", "hv": "HV", "lv": "LV", "dc": "DC",
    "r": "resistance", "x": "reactance", "r0": "zero-sequence resistance", "x0": "zero-sequence reactance",
    "max": "maximum", "min": "minimum", "thd": "THD",
}  # fmt: skip


def split_key(key: str) -> tuple[str, str]:
    """Return the readable name and the unit of `key`."""
    if key in _KNOWN_KEYS:
        return _KNOWN_KEYS[key]
    if match := _PHASE_KEY.fullmatch(key):
        name, unit = split_key(match[1])
        return f"{name}, phase {match[2].upper()}", unit
    suffix = next((suffix for suffix in _UNITS if key.endswith(f"_{suffix}")), "")
    stem = (key.removesuffix(f"_{suffix}") if suffix else key).replace("x_over_r", "X/R ratio")
    words = [_WORDS.get(word, word) for word in re.sub(r"zone(\d)", r"zone \1", stem).split("_") if word]
    if (quantity := _QUANTITIES.get(suffix)) and quantity not in words:
        words.append(quantity)
    name = " ".join(words) or key
    return name[:1].upper() + name[1:], _UNITS.get(suffix, "")


def format_label(key: str) -> str:
    """Return `key` for an axis or a table, as `Inception time (ms)` for `inception_ms`."""
    name, unit = split_key(key)
    return f"{name} ({unit})" if unit else name


def format_value(value: Any, digit_count: int = 6) -> str:
    """Return a number with up to `digit_count` significant digits and no exponent, or any other as text."""
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        return str(value)
    return np.format_float_positional(float(value), digit_count, fractional=False, trim="-")


def format_name(key: str) -> str:
    """Return the name of `key` without its unit, for use inside a sentence."""
    name = split_key(key)[0]
    return name[0].lower() + name[1:] if name[1:2].islower() else name


def format_quantity(key: str, value_text: str) -> str:
    """Return the name of `key` with `value_text` and its unit, for use inside a sentence."""
    unit = split_key(key)[1]
    return f"{format_name(key)} {value_text}{'' if unit in ('', '\u00b0') else ' '}{unit}"


def format_quantities(values: Mapping[str, Any]) -> str:
    return ", ".join(format_quantity(key, format_value(value)) for key, value in values.items())
