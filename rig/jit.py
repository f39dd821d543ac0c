"""numba's `njit` with a deferred import of numba, which a command that executes no kernel then omits."""

import functools
import threading
from collections.abc import Callable
from typing import Any

_lock = threading.Lock()


class _Kernel:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        functools.update_wrapper(self, function)
        self._function, self._options = function, options
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any) -> Any:
        return (self._dispatcher or self._create_dispatcher())(*arguments)

    @property
    def _numba_type_(self) -> Any:
        """The type that numba gives this object, so that one kernel can call another."""
        return self._create_dispatcher()._numba_type_

    def _create_dispatcher(self) -> Any:
        with _lock:
            if self._dispatcher is None:
                import numba

                self._dispatcher = numba.njit(cache=True, **self._options)(self._function)
        return self._dispatcher


def define_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Return a decorator like `numba.njit(cache=True, **options)`. A kernel takes positional arguments."""
    return functools.partial(_Kernel, options=options)  # type: ignore[return-value]
