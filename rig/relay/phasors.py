"""Rms phasors from sliding Fourier filters, sequence components and impedances."""

import cmath
import math
from dataclasses import dataclass, replace

from rig.errors import InputError
from rig.relay.filters import make_periodic_signal, moving_sum
from rig.relay.signals import (
    Signal,
    as_signal,
    delay,
    divide,
    multiply,
    sqrt,
    validate_sample_count,
    where,
    within_range,
)


@dataclass(frozen=True, eq=False)
class Phasor:
    """An rms phasor. It is constant in steady state, and its angle is relative to a cosine at sample 0."""

    real: Signal
    imag: Signal

    def __add__(self, other: Phasor | complex) -> Phasor:
        return Phasor(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Phasor | complex) -> Phasor:
        return Phasor(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Phasor:
        return self * -1

    def __mul__(self, other: Phasor | complex) -> Phasor:
        re, im = self.real, self.imag
        if isinstance(other, Phasor) or (other.real and other.imag):
            return Phasor(re * other.real - im * other.imag, im * other.real + re * other.imag)
        if other.imag:
            return Phasor(im * -other.imag, re * other.imag)
        return Phasor(re * other.real, im * other.real)

    def __truediv__(self, other: complex) -> Phasor:
        if isinstance(other, Phasor):
            raise InputError("a quotient of phasors needs its range: write impedance(v, i, range, least_a)")
        return self * (1 / other)

    def __abs__(self) -> Signal:
        return sqrt(self.squared_magnitude)

    __rmul__ = __mul__

    @property
    def squared_magnitude(self) -> Signal:
        return self.real * self.real + self.imag * self.imag

    def conjugate(self) -> Phasor:
        return Phasor(self.real, -self.imag)

    def delay_by(self, samples: float) -> Phasor:
        return Phasor(delay(self.real, samples), delay(self.imag, samples))

    def within_range(self, range: float) -> Phasor:
        return Phasor(within_range(self.real, range), within_range(self.imag, range))


def fourier(x: Signal, harmonic: float = 1, cycles: float = 1, dc_cycles: float = 0) -> Phasor:
    """Return the phasor of `harmonic` in `x`, over a window of `cycles`, a multiple of 0.5.

    With `dc_cycles`, a mimic filter first removes a DC offset with that time constant. The filter's gain and
    phase shift are compensated.
    """
    x = as_signal(x)
    samples_per_cycle, harmonic = x.samples_per_cycle, validate_sample_count(harmonic, 1)
    if 2 * harmonic >= samples_per_cycle:
        raise InputError(
            f"harmonic {harmonic} needs more than {2 * harmonic} samples a cycle, not {samples_per_cycle}"
        )
    if not (0 < cycles <= 8 and (2 * cycles) % 1 == 0):
        raise InputError(f"a Fourier window is a multiple of 0.5 cycles up to 8, not {cycles:g}")
    radians_per_sample, gain, peak = 2 * math.pi * harmonic / samples_per_cycle, 1 + 0j, x.range
    if dc_cycles * samples_per_cycle > 0.05:  # A shorter time constant decays within one sample.
        weight = 1 / math.expm1(1 / (dc_cycles * samples_per_cycle))
        x, gain = x + (x - delay(x, 1)) * weight, 1 + weight * (1 - cmath.exp(-1j * radians_per_sample))

    cosine = make_periodic_signal(
        [math.cos(radians_per_sample * n + cmath.phase(gain)) for n in range(samples_per_cycle)]
    )
    quadrature_lag = next(
        (
            n
            for n in range(samples_per_cycle // 2 + 1)
            if 4 * harmonic * n % (2 * samples_per_cycle) == samples_per_cycle
        ),
        None,
    )
    if quadrature_lag is None:
        sine = make_periodic_signal(
            [math.sin(radians_per_sample * n + cmath.phase(gain)) for n in range(samples_per_cycle)]
        )
    else:
        sine = replace(cosine, lag=quadrature_lag) * round(math.sin(radians_per_sample * quadrature_lag))

    def correlate_with(basis: Signal) -> Signal:
        # Windows are sums of half-cycle windows, so that filters of different lengths share instructions.
        half_cycle_sum = moving_sum(multiply(x, basis, bits=22), samples_per_cycle // 2)
        total = sum(
            (delay(half_cycle_sum, k * samples_per_cycle // 2) for k in range(1, round(2 * cycles))),
            half_cycle_sum,
        )
        return total * (math.sqrt(2) / (samples_per_cycle * cycles * abs(gain)))

    # A full-scale square wave has a fundamental of 0.9 times its peak, rms.
    return Phasor(correlate_with(cosine), -correlate_with(sine)).within_range(peak)


def compute_sequence_components(a: Phasor, b: Phasor, c: Phasor) -> tuple[Phasor, Phasor, Phasor]:
    """Return the zero, positive and negative sequence components of the phases `a`, `b` and `c`."""
    alpha, beta = a - (b + c) * 0.5, (b - c) * (0.5j * math.sqrt(3))
    zero, positive, negative = (
        (total / 3).within_range(a.real.range) for total in (b + c + a, alpha + beta, alpha - beta)
    )
    return zero, positive, negative


def impedance(voltage: Phasor, current: Phasor, range: float, least_a: float) -> Phasor:
    """Return `voltage` / `current`, with each component clamped to +-`range`.

    Below `least_a` both components exceed +`range`, so that a loop without current is not measured as a short
    circuit.
    """
    power, current_squared = voltage * current.conjugate(), current.squared_magnitude
    open_circuit = where(current_squared < least_a**2, 2 * range)
    return Phasor(
        *(divide(component, current_squared, range) + open_circuit for component in (power.real, power.imag))
    )
