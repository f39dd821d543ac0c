"""Executes a Python relay: a class sample by sample, or a function over a whole shot."""

import inspect
import math
import pickle
import reprlib
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.events import TRIP
from rig.relay.trace import RelayFaultError, ShotTrace

_OWN_DIRECTORY = Path(__file__).parent
_load_code = lru_cache(maxsize=8)(pickle.loads)


def format_user_traceback(error: BaseException) -> str:
    """Return the traceback of `error` without rig's own frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if Path(frame.filename).parent != _OWN_DIRECTORY]
    return "".join(report.format()).rstrip()


@dataclass(frozen=True)
class PythonAlgorithm:
    name: str
    pickled_code: bytes
    arguments: Mapping[str, Any]

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        try:
            code = _load_code(self.pickled_code)
        except ImportError as error:
            raise InputError(f"{self.name}: a worker cannot load it: {error}. Install that there.") from None
        process_shot = self._process_samples if inspect.isclass(code) else self._process_arrays
        # The copy makes each input contiguous, and lets the relay write to its arguments.
        for shot_inputs in inputs.transpose(0, 2, 1).copy():
            yield process_shot(code, shot_inputs, with_signals)

    def _process_arrays(
        self, function: Callable[..., Any], inputs: NDArray[np.float64], with_signals: bool
    ) -> ShotTrace:
        try:
            result = function(*inputs, **self.arguments)
        except (Exception, SystemExit) as error:
            raise RelayFaultError("exception", format_user_traceback(error)) from None
        return self._create_trace(result if isinstance(result, Mapping) else {TRIP: result}, inputs.shape[1])

    def _process_samples(
        self, relay_class: Any, inputs: NDArray[np.float64], with_signals: bool
    ) -> ShotTrace:
        results: list[Any] = []
        try:
            process_sample = relay_class(**self.arguments).process_sample
            for result in map(process_sample, *inputs.tolist(), strict=True):
                # The relay may return the same dict each time.
                results.append(result.copy() if isinstance(result, dict) else result)
        except (Exception, SystemExit) as error:
            raise RelayFaultError(
                "exception", f"At sample {len(results)}:\n{format_user_traceback(error)}"
            ) from None
        result_types = set(map(type, results))
        if not any(issubclass(result_type, dict) for result_type in result_types):
            return self._create_trace({TRIP: results}, len(results))
        if result_types != {dict}:
            results = [result if isinstance(result, dict) else {TRIP: result} for result in results]
        columns = {TRIP: [result.get(TRIP) for result in results]}
        for name in dict.fromkeys(chain.from_iterable(results)):
            if name == TRIP:
                continue
            # A relay may omit entries on some samples, as while its filters fill.
            is_output = isinstance(
                next(result[name] for result in results if name in result), bool | np.bool_
            )
            if is_output or with_signals:
                columns[name] = [result.get(name, False if is_output else math.nan) for result in results]
        return self._create_trace(columns, len(results))

    def _create_trace(self, columns: Mapping[str, Any], sample_count: int) -> ShotTrace:
        if TRIP not in columns:
            raise InputError(f'{self.name}: returned a dict of {list(columns)}. It must have the key "trip".')
        outputs, signals = {}, {}
        for name, column in columns.items():
            values = self._convert_column(name, column, sample_count)
            if values.dtype.kind == "b":
                outputs[name] = values
            elif name != TRIP:
                signals[name] = values.astype(np.float64, copy=False)
            elif (is_invalid := (values != 0) & (values != 1)).any():
                raise InputError(
                    f"{self.name}: trip is {values[is_invalid][0]} at sample {is_invalid.argmax()}. It must "
                    'be True or False. Give a number its own key, as in {"trip": ..., "trip_margin": ...}.'
                )
            else:
                outputs[name] = values != 0
        return ShotTrace(outputs, signals)

    def _convert_column(self, name: str, column: Any, sample_count: int) -> NDArray[Any]:
        """Return `column` as a new array of booleans or real numbers, one for each sample."""
        try:
            values = np.array(column)
        except ValueError:
            values = np.array(None)
        if values.dtype.kind not in "biuf":
            elements = column if isinstance(column, list | np.ndarray) else [column]
            invalid = next((x for x in elements if not isinstance(x, int | float | np.bool_)), column)
            raise InputError(
                f"{self.name}: returned {reprlib.repr(invalid)} for {name}. Return True or False for an "
                "output, and a real number for a signal, on every sample."
            )
        if values.shape != (sample_count,):
            raise InputError(
                f"{self.name}: returned the shape {values.shape} for {name}. It must have one value for "
                f"each of the {sample_count} samples."
            )
        return values
