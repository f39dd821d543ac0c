"""Hypothesis strategies for raw samples that no network produces, but an ADC can."""

import numpy as np
from hypothesis import strategies as st
from numpy.typing import NDArray

from rig.properties.tables import INT16_VALUES, draw_raw_samples

_RAILS = (-32768, 32767)
type Waveform = NDArray[np.float64]


def square_wave_strategy(sample_count: int) -> st.SearchStrategy[Waveform]:
    """Return a strategy for square waves between the limits of the ADC's range."""
    return st.integers(1, 24).map(
        lambda half_period: np.take(_RAILS, np.arange(sample_count) // half_period % 2) * 1.0
    )


def dc_strategy(sample_count: int) -> st.SearchStrategy[Waveform]:
    return INT16_VALUES.map(lambda level: np.full(sample_count, float(level)))


def step_strategy(sample_count: int) -> st.SearchStrategy[Waveform]:
    def generate_step(step_index: int, before: int, after: int) -> Waveform:
        return np.where(np.arange(sample_count) < step_index, float(before), float(after))

    return st.builds(generate_step, st.integers(0, sample_count - 1), INT16_VALUES, INT16_VALUES)


def noise_strategy(sample_count: int) -> st.SearchStrategy[Waveform]:
    def generate_noise(seed: int, bits: int) -> Waveform:
        return np.random.default_rng(seed).integers(-(2**bits), 2**bits, sample_count).astype(np.float64)

    return st.builds(generate_noise, st.integers(0, 2**16), st.sampled_from([15, 1, 8]))


@st.composite
def draw_sine(draw: st.DrawFn, sample_count: int, samples_per_cycle: float = 20) -> Waveform:
    """Draw a sine that may clip, with harmonics, a decaying offset and a frequency drift of up to 10 %."""
    sample_indices, peak = np.arange(sample_count), draw(st.integers(0, 50_000))
    frequency_pu = 1 + draw(st.integers(-10, 10)) / 100 * sample_indices / sample_count
    angle = 2 * np.pi * np.cumsum(frequency_pu) / samples_per_cycle + np.radians(draw(st.integers(0, 359)))
    wave = np.sin(angle) + draw(st.integers(-10, 10)) / 10 * np.exp(-sample_indices / samples_per_cycle / 2)
    for order, percent in draw(st.lists(st.tuples(st.integers(2, 9), st.integers(1, 60)), max_size=2)):
        wave += percent / 100 * np.sin(order * angle)
    return peak * wave


@st.composite
def streams(
    draw: st.DrawFn, inputs: int, max_samples: int = 300, samples_per_cycle: float = 20
) -> NDArray[np.int16]:
    """Draw an array (sample, input) with one of the waveforms above on each input.

    One input may drop to zero.
    """
    if draw(st.integers(0, 5)) == 5:
        return draw(draw_raw_samples(inputs, min(max_samples, 8)))
    sample_count = min(draw(st.integers(1, 40) | st.integers(1, 2 * max_samples)), max_samples)
    shapes = (
        dc_strategy(sample_count),
        noise_strategy(sample_count),
        draw_sine(sample_count, samples_per_cycle),
        step_strategy(sample_count),
        square_wave_strategy(sample_count),
    )
    waves = np.column_stack([draw(st.one_of(shapes)) for _ in range(inputs)])
    if draw(st.integers(0, 3)) == 3:
        waves[draw(st.integers(0, sample_count - 1)) :, draw(st.integers(0, inputs - 1))] = 0
    return np.rint(waves).clip(*_RAILS).astype(np.int16)
