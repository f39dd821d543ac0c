"""The back-to-back test: the first sample of a shot at which the outputs of two relays differ."""

import math
from dataclasses import dataclass
from itertools import zip_longest

from rig.bench.interface import WAVEFORM_PACINGS
from rig.campaign.output_columns import EDGES_SUFFIX
from rig.campaign.rows import Row
from rig.campaign.run_directory import Run
from rig.results import OutputDifference

#: In samples: the log rounds times to 0.1 us, which may put an edge just before its sample's instant.
_ROUNDING_TOLERANCE = 0.01


def find_causing_sample(time_s: float, rate_hz: float) -> int:
    """Return the sample that caused an edge at `time_s`. A decision takes less than a period, or overruns."""
    return math.floor(time_s * rate_hz + _ROUNDING_TOLERANCE)


@dataclass(frozen=True)
class EdgeComparison:
    """The outputs that two runs both logged, and the sample rate of both relays."""

    output_names: tuple[str, ...]
    rate_hz: float
    #: How many edges of each output both runs observed; None for all.
    max_edge_count: int | None

    @classmethod
    def from_runs(cls, run_a: Run, run_b: Run) -> EdgeComparison | None:
        """Return None unless both relays were fed sample by sample at one rate."""
        relay_a, relay_b = (run.manifest.relays["relay"] for run in (run_a, run_b))
        pacings = {relay_a.bench.pacing, relay_b.bench.pacing}
        if not (relay_a.acquisition and relay_b.acquisition) or pacings & WAVEFORM_PACINGS:
            return None
        if relay_a.acquisition.rate_hz != relay_b.acquisition.rate_hz:
            return None
        names_a, names_b = (
            [
                name.removesuffix(EDGES_SUFFIX)
                for name in run.read_column_types()
                if name.endswith(EDGES_SUFFIX)
            ]
            for run in (run_a, run_b)
        )
        # The shots of a relay with one output end at its trip.
        max_edge_count = None if (len(names_a) > 1) == (len(names_b) > 1) else 1
        return cls(
            tuple(name for name in names_a if name in names_b), relay_a.acquisition.rate_hz, max_edge_count
        )

    def find_first_difference(self, row_a: Row, row_b: Row) -> OutputDifference | None:
        """Return the earliest difference between two rows of one shot, ignoring computing time."""
        differences = []
        for name in self.output_names:
            edge_pairs = zip_longest(
                self._read_samples(row_a, name), self._read_samples(row_b, name), fillvalue=math.inf
            )
            for edge_index, (sample_a, sample_b) in enumerate(edge_pairs):
                if sample_a != sample_b:
                    sample, is_rising = int(min(sample_a, sample_b)), edge_index % 2 == 0
                    is_a_closed = (sample_a < sample_b) == is_rising
                    differences.append(
                        OutputDifference(
                            shot=int(row_a["shot"]),
                            kind=row_a["kind"],
                            output=name,
                            sample=sample,
                            at_ms=round(1e3 * sample / self.rate_hz, 4),
                            closed_in="a" if is_a_closed else "b",
                        )
                    )
                    break
        return min(differences, key=lambda difference: difference["sample"], default=None)

    def _read_samples(self, row: Row, output_name: str) -> list[float]:
        """Return the sample of each edge."""
        times_ms = row[f"{output_name}{EDGES_SUFFIX}"].split()[: self.max_edge_count]
        return [find_causing_sample(float(time_ms) / 1e3, self.rate_hz) for time_ms in times_ms]
