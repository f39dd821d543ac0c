"""Checks that a relay's outputs depend only on the present shot, and only on its samples so far."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay.code.interface import Algorithm
from rig.relay.trace import RelayFaultError, ShotTrace

#: Factors on the samples after a cut: the signal almost vanishes, or grows as in a fault.
_TAIL_FACTORS = (1e-3, -20.0)
#: The first shots are all checked, at many cuts. Of the later ones, one in `_CHECK_INTERVAL` is.
_DENSE_SHOT_COUNT = 8
_DENSE_CUT_COUNT = 12
_CHECK_INTERVAL = 64


@dataclass
class CheckedAlgorithm:
    """`algorithm`, with a sample of its shots played again to check them."""

    algorithm: Algorithm
    name: str
    #: Code that gets one sample at a time cannot look ahead.
    check_causality: bool
    _shot_count: int = field(default=0, init=False)
    #: The inputs and trace of the shot that is next checked for repeatability.
    _earlier_shot: tuple[NDArray[np.float64], ShotTrace] | None = field(default=None, init=False)

    def process_shots(self, inputs: NDArray[np.float64], with_signals: bool) -> Iterator[ShotTrace]:
        for shot_inputs, trace in zip(
            inputs, self.algorithm.process_shots(inputs, with_signals), strict=True
        ):
            is_dense = self._shot_count < _DENSE_SHOT_COUNT
            if is_dense or self._shot_count % _CHECK_INTERVAL == 0:
                # An exception on samples that the check made up is no result of this shot.
                with suppress(RelayFaultError):
                    if self._earlier_shot:
                        validate_repeatability(self.algorithm, self.name, *self._earlier_shot)
                    if self.check_causality:
                        cut_count = _DENSE_CUT_COUNT if is_dense else 1
                        validate_causality(self.algorithm, self.name, shot_inputs, trace, cut_count)
                self._earlier_shot = (shot_inputs.copy(), trace)
            self._shot_count += 1
            yield trace


def find_first_difference(
    actual: ShotTrace, expected: ShotTrace, sample_count: int
) -> tuple[str, int] | None:
    """Return the output and sample at which two traces first differ within `sample_count` samples."""
    differences = [
        (int(differs.argmax()), name)
        for name, levels in expected.outputs.items()
        if (differs := np.not_equal(actual.outputs.get(name, False), levels)[:sample_count]).any()
    ]
    return min(differences)[::-1] if differences else None


def _select_cuts(trace: ShotTrace, sample_count: int, extra_cut_count: int) -> Iterator[int]:
    """Yield counts of leading samples: up to each output's first edges, and evenly spaced ones."""
    for levels in trace.outputs.values():
        yield from (np.flatnonzero(np.diff(levels, prepend=False))[:2] + 1).tolist()
    yield from np.linspace(0, sample_count, extra_cut_count + 2, dtype=int)[1:-1].tolist()


def validate_causality(
    algorithm: Algorithm, name: str, inputs: NDArray[np.float64], trace: ShotTrace, extra_cut_count: int
) -> None:
    """Raise InputError if changing the later samples of `inputs` changes the earlier outputs in `trace`.

    `inputs` is one shot as (sample, input). The changed shots keep its length.
    """
    cuts = sorted({cut for cut in _select_cuts(trace, len(inputs), extra_cut_count) if 0 < cut < len(inputs)})
    variants = [(cut, factor) for cut in cuts for factor in _TAIL_FACTORS]
    changed_inputs = np.repeat(inputs[None], len(variants), axis=0)
    for shot_inputs, (cut, factor) in zip(changed_inputs, variants, strict=True):
        shot_inputs[cut:] *= factor
    for (cut, _), changed_trace in zip(variants, algorithm.process_shots(changed_inputs, False), strict=True):
        if difference := find_first_difference(changed_trace, trace, cut):
            validate_repeatability(algorithm, name, inputs, trace)
            raise InputError(
                f"{name}: is not causal. Its output {difference[0]} at sample {difference[1]} changes when "
                f"only the samples from {cut} on change, so its operate times would be too short. Look for "
                "a centred "
                'window (mode="same", filtfilt, np.gradient) or a statistic of the whole shot.'
            )


def validate_repeatability(
    algorithm: Algorithm, name: str, inputs: NDArray[np.float64], trace: ShotTrace
) -> None:
    """Raise InputError if the shot `inputs`, which gave `trace` earlier, now gives other outputs."""
    repeated_trace = next(algorithm.process_shots(inputs[None], False))
    if difference := find_first_difference(repeated_trace, trace, len(inputs)):
        raise InputError(
            f"{name}: gave two results for the same shot, first for {difference[0]} at sample "
            f"{difference[1]}. It keeps state between shots, as in a global or class variable, or draws "
            "unseeded random numbers."
        )
