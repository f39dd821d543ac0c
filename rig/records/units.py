"""Units of records: `parse_unit` interprets every spelling, and `split_heading` locates one in a heading."""

import re
import unicodedata
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

type Quantity = Literal["A", "V", "s", "pu"]

_PREFIX_FACTORS = {
    **dict.fromkeys(("k", "к", "kilo", "кило", "千"), 1e3),
    **dict.fromkeys(("m", "м", "milli", "毫"), 1e-3),
    **dict.fromkeys(("u", "μ", "мк", "micro", "微"), 1e-6),
    **dict.fromkeys(("n", "nano"), 1e-9),
    "": 1.0,
}
_SECONDARY = r"sec|secondary|sek|sekundär|втор|二次"
_QUALIFIER = rf"(?P<secondary>{_SECONDARY})|pri|prim|primary|primär|перв|一次|ac|pk|peak"
# The case of a prefix matters only for M, which is mega before A and V.
_UNIT = re.compile(
    rf"(?-i:(?![MМU][AVАВav]\b))(?P<prefix>{'|'.join(_PREFIX_FACTORS)})[ -]?"  # noqa: RUF001
    r"(?:(?P<A>a|а|amps?|amp[eè]res?|ампер|安培?)|(?P<V>v|в|volts?|вольт|伏特?)"  # noqa: RUF001
    r"|(?P<s>s|с|сек|secs?|seconds?|sekunden?|秒))"  # noqa: RUF001
    rf"(?:[ _.,-]*\(?(?:{_QUALIFIER})\.?\)?)?\.?",
    re.I,
)
_PER_UNIT = re.compile(r"p\.? ?u\.?|per[ _-]?unit|%|percent|о\.? ?е\.?|标幺值?", re.I)  # noqa: RUF001
_BRACKETS = str.maketrans("【〔{】〕}", "[[[]]]")  # noqa: RUF001
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]")
_TRAILING_UNIT = re.compile(r"(/| in |,) *((?:(?! in )[^/,()\[\]])+)$")
_WORD = re.compile(r"p\.u\.?|per[ _-]unit|%|[^\W_]+", re.I)
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=\b[IUV][abcABC])(?=k[AV])|(?<=\b[Tt]ime)(?=[A-Z][a-z])")
_SECONDARY_WORD = re.compile(rf"(?<![^\W_])[iuv]?(?:{_SECONDARY})(?![^\W_])(?![ _.]*\d)|二次", re.I)
_TIME_NAME = re.compile(
    r"(t|tout|time|times|timestamp|domain|x[\W_]axis|zeit|temps|tiempo|tempo|время|时间)([\W_].*)?", re.I
)
_UNSUPPORTED_TIME_UNIT = re.compile(r"min|mins|minutes?|h|hours?|cyc|cycles?|deg|degrees?|ticks?", re.I)


@dataclass(frozen=True)
class Unit:
    quantity: Quantity
    #: The factor to amperes, volts or seconds.
    factor: float = 1.0
    #: Whether the unit is qualified as that of a CT's or VT's secondary winding, like `A sec`.
    secondary: bool = False


@dataclass(frozen=True)
class Heading:
    name: str
    #: As spelled. It is empty if none is stated, and may be one that `parse_unit` does not recognise.
    unit: str = ""
    secondary: bool = False


@lru_cache(1024)
def parse_unit(text: str) -> Unit | None:
    """Return the unit that `text` spells, such as `kA`, `(msecs)` or `p.u.`, or None if unrecognised."""
    text = _normalize_unicode(text)
    if match := _BRACKETED.fullmatch(text):
        text = match[1]
    if _PER_UNIT.fullmatch(text):
        return Unit("pu")
    if not (match := _UNIT.fullmatch(text)):
        return None
    quantity: Quantity = "A" if match["A"] else "V" if match["V"] else "s"
    factor = _PREFIX_FACTORS.get(match["prefix"].lower())
    return Unit(quantity, factor, bool(match["secondary"])) if factor else None


def parse_quantity(text: str) -> Quantity | None:
    """Return the quantity of the unit that `text` spells, or None if unrecognised."""
    unit = parse_unit(text)
    return unit.quantity if unit else None


@lru_cache(1024)
def split_heading(heading: str, *, is_time: bool = False) -> Heading:
    """Split a column `heading` into name and unit: `Ia (kA) CT1` is `Ia CT1` in kA.

    A delimited unit is removed from the name. One that is a bare word, as in `Ia_kA`, stays in it.
    `is_time` selects units of time, because `sec` after a current means secondary.
    """
    text = _normalize_unicode(heading)
    quantities = ("s",) if is_time else ("A", "V", "pu")
    secondary = not is_time and _SECONDARY_WORD.search(text) is not None
    delimited = [(match, match[1]) for match in _BRACKETED.finditer(text)]
    if match := _TRAILING_UNIT.search(text):
        delimited.append((match, match[2]))

    def remove_span(match: re.Match[str]) -> str:
        return f"{text[: match.start()].rstrip(' _,')} {text[match.end() :].lstrip()}".strip()

    candidates = [
        Heading(remove_span(match), unit, secondary)
        for match, unit in reversed(delimited)
        if parse_quantity(unit) in quantities
    ]
    bare_units = _find_bare_units(text, quantities)
    candidates += [Heading(heading, unit, secondary) for unit in bare_units if parse_unit(unit)]
    if candidates:
        # A single letter can also be a phase, as in `Current (kA) phase (A)`, so a longer unit overrides it.
        return min(candidates, key=lambda candidate: len(candidate.unit) == 1 and candidate.unit != "%")
    for match, unit in reversed(delimited):
        if _is_unrecognised_unit(match, unit):
            return Heading(remove_span(match), unit, secondary)
    return Heading(heading, bare_units[0] if bare_units else "", secondary)


@lru_cache(1024)
def is_time_heading(heading: str) -> bool:
    """Return whether `heading` is named as a time or has a unit of time, and has no electrical unit."""
    channel, time = split_heading(heading), split_heading(heading, is_time=True)
    if parse_quantity(channel.unit) in ("A", "V", "pu"):
        return False
    if _TIME_NAME.fullmatch(_CAMEL_CASE_BOUNDARY.sub(" ", _normalize_unicode(heading))):
        return True
    is_secondary_channel = channel.secondary and re.match(r"[iuv]", heading, re.I)
    return (
        parse_quantity(time.unit) == "s"
        and not is_secondary_channel
        and (time.name != heading or parse_unit(heading) is not None or "time" in heading.lower())
    )


def _normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_BRACKETS).strip()


def _find_bare_units(text: str, quantities: tuple[str, ...]) -> list[str]:
    """Return the words of `text` that state a unit, last first. An ambiguous one keeps its context."""
    text = _CAMEL_CASE_BOUNDARY.sub(" ", text)
    units = []
    for match in _WORD.finditer(text):
        word, prefix, suffix = match[0], text[: match.start()], text[match.end() :]
        unit = parse_unit(word.lower() if word == "MA" else word)
        if "s" in quantities:
            if (unit and unit.quantity == "s") or _UNSUPPORTED_TIME_UNIT.fullmatch(word):
                units.append(word)
        elif not unit or unit.quantity not in quantities or re.match(r"/(s|div|[av])\b", suffix, re.I):
            continue
        elif (len(word) == 1 and word != "%") or word[0].lower() in "un":
            # V_A is the voltage of phase A, and Ua is no microampere: only Ia_A and Ua_V state a unit.
            if re.fullmatch(
                r"(?:i_?[abc][_ -](?=[un]?a)|[uv]_?[abc][_ -](?=[un]?v))\w+", prefix + word, re.I
            ):
                units.append(word)
        elif number := re.search(r"(\d[\d.,^]*\d)[_ ]$", prefix):
            # `Va 110 kV` is a rated voltage or a unit. After a current it can only be a rating.
            if unit.quantity != "V" or not re.search(
                r"(?<![^\W_])(i_?l?[abc123]\b|i_?[abc]_|curr)", text, re.I
            ):
                units.append(f"{number[1]} {word}")
        else:
            units.append(word.lower() if word == "MA" else word)
    return units[::-1]


def _is_unrecognised_unit(match: re.Match[str], content: str) -> bool:
    """Return whether the delimited `content` stands where a unit does, and is no index or winding side."""
    if content.isdigit() or re.fullmatch(_QUALIFIER, content, re.I):
        return False
    is_last = match.end() == len(match.string)
    if match.re is _BRACKETED and is_last:
        return len(content) <= 12
    if len(content) > 4 or any(character.isdigit() or character.isspace() for character in content):
        return False
    return not content.isascii() or (match[1] in ("/", " in ") and len(content) <= 3)
