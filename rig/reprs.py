"""Short reprs of public objects, for prompts, notebooks and tracebacks."""

import reprlib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import PurePath
from typing import Any

MAX_REPR_LENGTH = 480


class _ValueFormatter(reprlib.Repr):
    def repr_ndarray(self, array: Any, level: int) -> str:
        return f"<{array.dtype} array {array.shape}>"

    def repr_instance(self, value: Any, level: int) -> str:
        if isinstance(value, PurePath | Mapping):
            return self.repr1(str(value) if isinstance(value, PurePath) else dict(value), level)
        return super().repr_instance(value, level)


_formatter = _ValueFormatter(maxlevel=1, maxstring=70, maxother=120, maxlist=3, maxdict=3)


def format_summary(type_name: str, values: Mapping[str, Any]) -> str:
    """Return `type_name` with as many of `values` as fit in `MAX_REPR_LENGTH`, each abbreviated."""
    terms: list[str] = []
    for name, value in values.items():
        term = f"{name}={_formatter.repr(value)}"
        if len(", ".join([type_name, *terms, term, "..."])) >= MAX_REPR_LENGTH:
            terms.append("...")
            break
        terms.append(term)
    return f"{type_name}({', '.join(terms)})"


def format_repr(instance: Any) -> str:
    """Return the short repr of the dataclass `instance`. Assign it to `__repr__` in the class body."""
    values = {item.name: getattr(instance, item.name) for item in fields(instance) if item.repr}
    return format_summary(type(instance).__name__, values)


class JsonResult(dict[str, Any]):
    """A result of JSON values. Its repr is short, and `print` or `dict` shows all of it."""

    def __repr__(self) -> str:
        return format_summary("JsonResult", self)

    def __str__(self) -> str:
        return super().__repr__()
