"""The wrapper of each function in `__init__.pyi`: checked arguments, and a result with a short repr."""

import functools
from collections.abc import Callable
from typing import Any

from rig.arguments import validate_arguments
from rig.reprs import JsonResult


def wrap_public_function(function: Callable[..., Any]) -> Callable[..., Any]:
    validated_function = validate_arguments(function)

    @functools.wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        result = validated_function(*args, **kwargs)
        return JsonResult(result) if type(result) is dict else result

    call_function.__module__ = "rig"  # pickle finds a function by its module and name.
    return call_function
