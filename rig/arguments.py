"""Validation of the public functions' arguments against their annotations."""

import annotationlib
import functools
import inspect
import numbers
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

from rig.errors import InputError

_TYPE_DESCRIPTIONS: dict[Any, str] = {
    NoneType: "None",
    bool: "True or False",
    int: "an integer",
    float: "a number",
    str: "text",
    Path: "a path",
    os.PathLike: "a path",
    Callable: "a function or class",
    Mapping: "a dict",
    Sequence: "a list",
}
#: For a rejected value with this attribute, the advice to add.
_ADVICE_BY_ATTRIBUTE = {
    "process_sample": "For a relay, give its class, not an instance.",
    "ndim": "To play arrays, wrap them as rig.DataSet(waveforms, rate_hz=..., channels=..., expect=...).",
}


class _MismatchError(Exception):
    """A value does not match an annotation."""


def _list_alternatives(annotation: Any) -> Iterator[Any]:
    """Yield the members of the union `annotation`, with aliases resolved."""
    if isinstance(annotation, TypeAliasType):
        yield from _list_alternatives(
            annotationlib.call_evaluate_function(annotation.evaluate_value, annotationlib.Format.FORWARDREF)
        )
    elif isinstance(get_origin(annotation), TypeAliasType):
        yield from _list_alternatives(get_origin(annotation))
    elif get_origin(annotation) is Union:
        for member in get_args(annotation):
            yield from _list_alternatives(member)
    else:
        yield NoneType if annotation is None else annotation


def _convert_scalar(value: Any, expected_type: type) -> Any:
    """Return `value` as `expected_type`, if it is of that type or a lossless equivalent, such as numpy's."""
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        value = value.item()
    if expected_type is bool and isinstance(value, int) and value in (0, 1):
        return bool(value)
    if expected_type is int and isinstance(value, numbers.Real):
        if isinstance(value, bool) or value % 1:  # The remainder of NaN or infinity is NaN, which is true.
            raise _MismatchError
        return int(value)  # type: ignore[call-overload]
    if expected_type is float and isinstance(value, numbers.Real):
        return value if isinstance(value, int) else float(value)
    if isinstance(value, expected_type):
        return value
    if expected_type is Path and isinstance(value, os.PathLike):
        return Path(value)
    raise _MismatchError


def _convert_alternative(value: Any, annotation: Any) -> Any:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Literal:
        if not any(type(value) is type(choice) and value == choice for choice in arguments):
            raise _MismatchError
        return value
    if origin is Mapping and isinstance(value, Mapping):
        return {_convert(key, arguments[0]): _convert(item, arguments[1]) for key, item in value.items()}
    if origin is Sequence:
        # Text is a sequence of its characters, which no caller means.
        if isinstance(value, str | bytes | Mapping | type) or not isinstance(value, Iterable):
            raise _MismatchError
        return [_convert(item, arguments[0]) for item in value]
    # A name that is imported only for type checkers, or a protocol, cannot be tested here.
    if origin is Any or not isinstance(origin, type) or getattr(origin, "_is_protocol", False):
        return value
    return _convert_scalar(value, origin)


def _convert(value: Any, annotation: Any) -> Any:
    alternatives = list(_list_alternatives(annotation))
    if type(value) in alternatives:
        return value
    for alternative in alternatives:
        try:
            return _convert_alternative(value, alternative)
        except _MismatchError, TypeError:  # An array without dimensions claims to be iterable.
            continue
    raise _MismatchError


def _describe_annotation(annotation: Any) -> str:
    descriptions: list[str] = []
    for alternative in _list_alternatives(annotation):
        origin, arguments = get_origin(alternative) or alternative, get_args(alternative)
        if origin is Literal:
            descriptions += map(repr, arguments)
        elif origin in (Mapping, Sequence) and arguments[-1] is not Any:
            descriptions.append(f"{_TYPE_DESCRIPTIONS[origin]} of ({_describe_annotation(arguments[-1])})")
        else:
            descriptions.append(_TYPE_DESCRIPTIONS.get(origin) or f"a {getattr(origin, '__name__', origin)}")
    *others, last = dict.fromkeys(descriptions)
    return f"{', '.join(others)} or {last}" if others else last


def validate_arguments[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Return `function` with a check that raises InputError for an argument of a wrong type.

    It receives numpy scalars as Python's, an integral float as an integer, and any iterable as a list.
    """

    @functools.cache
    def get_signature() -> inspect.Signature:
        return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)

    def convert_argument(value: Any, parameter: inspect.Parameter) -> Any:
        try:
            return _convert(value, parameter.annotation)
        except _MismatchError:
            advice = (text for name, text in _ADVICE_BY_ATTRIBUTE.items() if getattr(value, name, None))
            raise InputError(
                f"rig.{function.__qualname__.removesuffix('.__init__')}: {parameter.name} must be "
                f"{_describe_annotation(parameter.annotation)}, not the {type(value).__name__} "
                f"{reprlib.repr(value)}. {next(advice, '')}".rstrip()
            ) from None

    @functools.wraps(function)
    def call_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        bound = get_signature().bind(*args, **kwargs)
        for name, value in bound.arguments.items():
            parameter = bound.signature.parameters[name]
            if parameter.kind is parameter.VAR_POSITIONAL:
                bound.arguments[name] = tuple(convert_argument(item, parameter) for item in value)
            elif parameter.annotation is not parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
                bound.arguments[name] = convert_argument(value, parameter)
        return function(*bound.args, **bound.kwargs)

    return call_function
