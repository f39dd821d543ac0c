"""Labels of records from their paths: directory names, or the fields of a file-name pattern."""

import re
from collections.abc import Collection, Sequence
from pathlib import PurePosixPath

from rig.errors import InputError
from rig.records.csv_layout import normalize_column_name
from rig.records.plan_columns import EXPECTATION_BY_SPELLING, SPLIT_BY_SPELLING

MAX_PATTERN_FIELDS = 12

_TOKEN = re.compile(r"\{([^{}]*)\}|\*+|.", re.S)
#: The columns that name a record's class, by precedence.
_LABEL_COLUMNS = ("expect", "condition", "kind")


class PathPattern:
    """A pattern such as `{kind}/run{split_group}_R{fault_ohm}_*`, which matches the end of a path."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._names: list[str] = []
        self._segments: list[re.Pattern[str]] = []
        for segment in text.replace("\\", "/").strip("/").split("/"):
            tokens = list(_TOKEN.finditer(segment))
            if any(token[0] in ("{", "}") for token in tokens):
                raise InputError(f"--pattern {text}: has an unpaired brace. Write a field as {{kind}}.")
            self._names += [normalize_column_name(token[1]) for token in tokens if token[1] is not None]
            self._segments.append(re.compile(_translate_tokens(tokens), re.I | re.S))
        if not 0 < len(self._names) <= MAX_PATTERN_FIELDS or len({*self._names} - {"", "record"}) < len(
            self._names
        ):
            raise InputError(
                f"--pattern {text}: needs 1 to {MAX_PATTERN_FIELDS} fields with different column names other "
                "than record, as in {kind}_{split_group}_*."
            )

    def extract_fields(self, path: PurePosixPath) -> dict[str, str] | None:
        """Return the value of each field in `path`, or None if it does not match. The suffix is optional."""
        for candidate in (path.with_suffix(""), path):
            parts = candidate.parts[-len(self._segments) :]
            matches = [segment.fullmatch(part) for segment, part in zip(self._segments, parts, strict=False)]
            if len(parts) == len(self._segments) and all(matches):
                values = (value for match in matches if match for value in match.groups())
                return dict(zip(self._names, values, strict=True))
        return None


def _translate_tokens(tokens: Sequence[re.Match[str]]) -> str:
    """Return the regular expression of one path segment. A field ends at the first match of the next text."""
    pieces = [""]
    for token in tokens:
        if token[1] is not None or token[0].startswith("*"):
            pieces.append(".*?" if token[1] is None else "(.+?)")
        else:
            pieces[-1] += re.escape(token[0])
    # Atomic groups keep the matching time linear in the number of fields.
    return "".join(f"(?>{piece})" for piece in pieces[:-1]) + pieces[-1]


def extract_directory_labels(path: PurePosixPath) -> dict[str, str]:
    """Return the columns that the directories of `path` give: `split` by name, `kind` from the rest."""
    directories = path.parent.parts
    splits = [SPLIT_BY_SPELLING[name.lower()] for name in directories if name.lower() in SPLIT_BY_SPELLING]
    kind = "/".join(name for name in directories if name.lower() not in SPLIT_BY_SPELLING)
    return {"kind": kind} | ({"split": splits[-1]} if splits else {})


def get_label(fields: dict[str, str]) -> str:
    """Return the value of the first of the label columns that `fields` has."""
    return next((fields[name] for name in _LABEL_COLUMNS if name in fields), "")


def find_expectation(fields: dict[str, str], trip: Collection[str], restrain: Collection[str]) -> str | None:
    """Return trip or restrain for the label in `fields`, or None if it has neither or both.

    A name in `trip` or `restrain` matches the label or one of its directories. If only one list is
    given, every other label has the opposite expectation.
    """
    names = split_label(get_label(fields))
    if not (trip or restrain):
        spellings = (
            EXPECTATION_BY_SPELLING if "expect" in fields else {"trip": "trip", "restrain": "restrain"}
        )
        expectations = {spellings[name] for name in names if name in spellings}
    else:
        lists = {"trip": trip, "restrain": restrain}
        expectations = {key for key, listed in lists.items() if names & {name.lower() for name in listed}}
        if names and not expectations:
            expectations = {key for key, listed in lists.items() if not listed}
    return expectations.pop() if len(expectations) == 1 else None


def split_label(label: str) -> set[str]:
    """Return `label` and each of its directories, in lower case."""
    return {label.lower(), *label.lower().split("/")} - {""}
