"""The shipped feature sets. Each module in this package lists its sets in `SETS`."""

import pkgutil
from importlib import import_module

from rig.errors import InputError
from rig.relay.features import FeatureFunction


def get_feature_function(name: str) -> FeatureFunction:
    functions_by_name: dict[str, FeatureFunction] = {}
    for module in pkgutil.iter_modules(__path__):
        functions_by_name |= getattr(import_module(f"{__name__}.{module.name}"), "SETS", {})
    if name not in functions_by_name:
        raise InputError(f"there is no set {name!r}; there are {', '.join(functions_by_name)}")
    return functions_by_name[name]
