"""The history of the ports' waves, from which their EMFs follow."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rig.simulation.modes import Array, jit_inline, jit_internal
from rig.simulation.stepped.algebra import Phasors, compute_rotation
from rig.simulation.stepped.simd import LANE_COUNT, TAP_COUNT, allocate_aligned, filter_waves
from rig.simulation.stepped.tables import DELAY_STEPS, FAR_PORT, REFLECTION

#: Columns of `Delays.offsets`.
_FILTERED_WAVE, _WINDOW_START = range(2)
#: The history is moved to the start of its buffer once in this many steps, or more for a long line.
_MIN_FREE_ROWS = 128


class Delays(NamedTuple):
    """The history is a flat array of the rows that `filter_waves` writes.

    The present row is `max_lag` + step % `free_rows`.
    """

    #: (tap, port), flat and padded to `width` ports: the taps, newest first, and then the weight of each step
    #: in the mean of the port's own wave. Both ends of a line have the same.
    weights: Array
    width: int
    #: By port: the flat indices, in step 0, of its far port's filtered wave and of its own running sum before
    #: its window.
    offsets: NDArray[np.uint64]
    #: By port: the tap on the far port's wave of the same step, which a delay below two steps needs.
    implicit_taps: Array
    max_lag: int
    free_rows: int


@jit_internal
def compute_delays(ports: Array) -> Delays:
    """Return the Lagrange interpolator of each port's delay, and the window of its reflection.

    It is cubic, and quadratic below one step: only those two never amplify, which keeps a line passive.
    """
    port_count, max_lag = ports.shape[1], 2 * TAP_COUNT
    for port in range(port_count):
        max_lag = max(max_lag, int(2 * ports[DELAY_STEPS, port]) + 2 * TAP_COUNT)
    width = port_count + -port_count % LANE_COUNT
    weights, offsets = allocate_aligned((TAP_COUNT + 1) * width), np.zeros((port_count, 2), np.uint64)
    implicit_taps = np.zeros(port_count)
    for port in range(port_count):
        delay, reflection = ports[DELAY_STEPS, port], ports[REFLECTION, port]
        first_lag, lag_count = max(int(delay) - 1, 0), TAP_COUNT if delay >= 1 else TAP_COUNT - 1
        newest_lag, window = max(first_lag, 1), max(int(2 * delay - 0.5), 1)
        offsets[port, _FILTERED_WAVE] = (3 * (max_lag - newest_lag) + 1) * width + int(ports[FAR_PORT, port])
        offsets[port, _WINDOW_START] = (3 * (max_lag - window - 1) + 2) * width + port
        weights[TAP_COUNT * width + port] = reflection / window
        for lag in range(first_lag, first_lag + lag_count):
            weight = 1 - reflection
            for other_lag in range(first_lag, first_lag + lag_count):
                if other_lag != lag:
                    weight *= (delay - other_lag) / (lag - other_lag)
            if lag == 0:
                implicit_taps[port] = weight
            else:
                weights[(lag - newest_lag) * width + port] = weight
    return Delays(weights, width, offsets, implicit_taps, max_lag, max(_MIN_FREE_ROWS, 2 * max_lag))


@jit_internal
def compute_port_gains(delays: Delays, port: int, step_angle: float) -> tuple[complex, complex]:
    """Return the phasor gains from the port's own wave, and from the far port's, to its delayed EMF."""
    newest_lag = delays.max_lag - np.int64(delays.offsets[port, _FILTERED_WAVE]) // (3 * delays.width)
    window = delays.max_lag - 1 - np.int64(delays.offsets[port, _WINDOW_START]) // (3 * delays.width)
    window_gain = (1 - compute_rotation(-step_angle * window)) / (compute_rotation(step_angle) - 1)
    far_gain = 0j
    for tap in range(TAP_COUNT):
        far_gain += delays.weights[tap * delays.width + port] * compute_rotation(
            -step_angle * (newest_lag + tap)
        )
    return delays.weights[TAP_COUNT * delays.width + port] * window_gain, far_gain


@jit_internal
def initialise_history(delays: Delays, wave_phasors: Phasors, step_angle: float) -> Array:
    """Return the history of the steady state before step 0."""
    width = delays.width
    history, waves = allocate_aligned((delays.max_lag + delays.free_rows) * 3 * width), np.zeros(width)
    for row in range(TAP_COUNT - 1, delays.max_lag):
        rotation = compute_rotation(step_angle * (row - delays.max_lag))
        for port in range(len(delays.offsets)):
            waves[port] = (wave_phasors[port] * rotation).real
        for port in range(0, width, LANE_COUNT):
            filter_waves(waves, delays.weights, history, row * 3 * width, width, port)  # type: ignore[call-arg]
    return history


@jit_inline
def read_port_emfs(delays: Delays, history: Array, row: int, emfs: Array) -> None:
    """Write each port's delayed EMF into `emfs`. `row` is the step modulo `Delays.free_rows`."""
    base = np.uint64(row * 3 * delays.width)
    latest_sums = np.uint64((3 * (delays.max_lag + row) - 1) * delays.width)
    for port in range(len(delays.offsets)):
        emfs[port] = (
            history[base + delays.offsets[port, _FILTERED_WAVE]]
            - history[base + delays.offsets[port, _WINDOW_START]]
            + history[latest_sums + np.uint64(port)]
        )


@jit_inline
def record_waves(delays: Delays, history: Array, row: int, waves: Array) -> int:
    """Append `waves`, which may be read up to `Delays.width`, to `history`. Return the next step's `row`."""
    row_size = 3 * delays.width
    for block in range(delays.width // LANE_COUNT):
        filter_waves(  # type: ignore[call-arg]  # numba passes the first argument.
            waves,
            delays.weights,
            history,
            (delays.max_lag + row) * row_size,
            delays.width,
            block * LANE_COUNT,
        )
    if row + 1 == delays.free_rows:
        for index in range(delays.max_lag * row_size):
            history[index] = history[np.uint64(delays.free_rows * row_size + index)]
    return (row + 1) * (row + 1 < delays.free_rows)
