"""Hardware-in-the-loop test rig controller for protection relays. See docs/api.md.

`__init__.pyi` lists the public names. They are imported on first use, which keeps `import rig` fast.
"""

from types import FunctionType

import lazy_loader

from rig.cache import redirect_library_caches

__version__ = "0.1.0"

redirect_library_caches()

_import_attribute, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    attribute = _import_attribute(name)
    if isinstance(attribute, FunctionType):
        from rig.public_api import wrap_public_function

        attribute = globals()[name] = wrap_public_function(attribute)
    return attribute
