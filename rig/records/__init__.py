"""Reading and writing of field records (COMTRADE and CSV) and plans.

`__init__.pyi` lists the public names. They are imported on first use, since plans need the whole simulator.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
