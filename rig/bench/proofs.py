"""Proofs: shots with a known result, which show that a black box receives its signals and is observed."""

import cmath
import math
from collections.abc import Sequence
from itertools import combinations
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.events import TRIP
from rig.files import Section

#: Primary rms, and the angle in degrees.
Phasor = tuple[Annotated[float, Field(ge=0)], float]


class ProofSection(Section):
    """A shot with a known result on a correctly wired bench. Signals that it omits are zero."""

    expect: Literal["trip", "restrain"] = "trip"
    healthy: dict[str, Phasor] = Field(default_factory=dict)
    #: The signals that change at inception.
    fault: dict[str, Phasor] = Field(min_length=1)
    duration_s: float = Field(0.2, gt=0, le=60)
    #: What other outputs must do. "trip" is to close.
    outputs: dict[str, Literal["trip", "restrain"]] = Field(default_factory=dict)

    @property
    def expected(self) -> dict[str, str]:
        return {TRIP: self.expect, **self.outputs}

    def compute_waveforms(
        self, names: Sequence[str], frequency_hz: float, rate_hz: float, prefault_count: int
    ) -> NDArray[np.float64]:
        """Return the primary values (signal, sample) of `names`, with inception at `prefault_count`."""
        indices = np.arange(-prefault_count, self.duration_s * rate_hz)
        unit_phasors = np.exp(2j * np.pi * frequency_hz * indices / rate_hz)
        waveforms = np.empty((len(names), len(indices)))
        for waveform, name in zip(waveforms, names, strict=True):
            healthy = self.healthy.get(name, (0.0, 0.0))
            before, after = (
                cmath.rect(math.sqrt(2) * rms, math.radians(angle_deg))
                for rms, angle_deg in (healthy, self.fault.get(name, healthy))
            )
            waveform[:] = (np.where(indices < 0, before, after) * unit_phasors).imag
        return waveforms


def list_unverified_signals(proofs: Sequence[ProofSection], names: Sequence[str]) -> list[str]:
    """Return those of `names` whose disconnection no proof would detect."""
    faulted_signals = [list(proof.fault) for proof in proofs if proof.expect == "trip"]
    return [name for name in names if [name] not in faulted_signals]


def list_unverified_output_pairs(proofs: Sequence[ProofSection], names: Sequence[str]) -> list[str]:
    """Return the pairs of the outputs `names` of which no proof requires one closed and the other open."""
    return [
        " and ".join(pair)
        for pair in combinations(names, 2)
        if not any(set(map(proof.expected.get, pair)) == {"trip", "restrain"} for proof in proofs)
    ]
