"""A study that is given in Python, as the TOML text that a run stores."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from rig.errors import InputError
from rig.files import MAX_TOML_BYTES

#: The name of a study that is a dict, and the prefix of its error messages.
DICT_STUDY_NAME = "study"


@dataclass(frozen=True)
class StudyText:
    name: str
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.name


def _convert_to_json_value(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"a value is of the type {type(value).__name__}, but must be a number, text, list or dict"
    )


def _convert_to_inline_value(value: Any, key: str) -> Any:
    """Return `value` with its dicts as inline tables, which unlike sections keep the order of their keys."""
    if value is None:
        raise InputError(f"{DICT_STUDY_NAME}: {key} is None. Give a value, or leave the key out.")
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(_convert_to_inline_value(item, key) for item in value)
        return array
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({name: _convert_to_inline_value(item, f"{key}.{name}") for name, item in value.items()})
        return table
    return value


def convert_dict_to_text(content: Mapping[str, Any]) -> StudyText:
    """Return the study whose file would parse to `content`. Its `format` is optional."""
    try:
        plain_content = json.loads(json.dumps({"format": 1, **content}, default=_convert_to_json_value))
        document = {
            key: {name: _convert_to_inline_value(item, f"{key}.{name}") for name, item in value.items()}
            if isinstance(value, dict)
            else _convert_to_inline_value(value, key)
            for key, value in plain_content.items()
        }
        text = tomlkit.dumps(document)
        byte_count = len(text.encode())
    except InputError:
        raise
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{DICT_STUDY_NAME}: the dict cannot be stored as TOML: {error}.") from None
    if byte_count > MAX_TOML_BYTES:
        raise InputError(
            f"{DICT_STUDY_NAME}: has {byte_count:,} bytes as TOML, above the limit of {MAX_TOML_BYTES:,}."
        )
    return StudyText(DICT_STUDY_NAME, text)
