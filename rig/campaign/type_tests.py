"""The figures that only type tests have: pickup and drop-off values, and false trips per hour."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rig.campaign.manifest import Origin, Role
from rig.campaign.rows import normalize_text
from rig.campaign.run_directory import Run


@dataclass(frozen=True)
class RampResult:
    """A ramp's value at pickup and drop-off, NaN if the output did not switch, and its accepted band."""

    #: The shot's row in the log.
    row: dict[str, str]
    pickup: float
    dropoff: float
    accepted_band: tuple[float, float]

    @property
    def error(self) -> float:
        """The pickup error, as a fraction of the midpoint of the accepted band."""
        midpoint = sum(self.accepted_band) / 2
        return self.pickup / midpoint - 1 if midpoint else math.nan

    @property
    def reset_ratio(self) -> float:
        return self.dropoff / self.pickup if self.pickup else math.nan


def get_ramp_quantities(origin: Origin) -> dict[str, str]:
    """Return the ramped quantity of each ramp kind, by the kind's name in the shot log."""
    return {normalize_text(kind): name for kind, name in origin.provenance.get("ramps", {}).items()}


def read_rows_of_kind(run: Run, kind: str, role: Role = "relay") -> Iterator[dict[str, str]]:
    """Yield the log rows of `kind`, except rig errors."""
    return (row for row in run.read_rows(role) if row["kind"] == kind and row["outcome"] != "rig_error")


def iter_ramp_results(run: Run, kind: str, role: Role = "relay") -> Iterator[RampResult]:
    """Yield the measured pickup and drop-off of each shot of the ramp `kind`."""
    from rig.simulation.injection import interpolate_ramp

    for row in read_rows_of_kind(run, kind, role):
        band_entry_ms = float(row["inception_at_ms"])
        times_ms = (
            row["trip_at_ms"],
            row["release_at_ms"],
            band_entry_ms,
            band_entry_ms + float(row["allowed_ms"]),
        )
        pickup, dropoff, *band_limits = (
            math.nan if time_ms == "" else interpolate_ramp(row["ramp"], float(time_ms))
            for time_ms in times_ms
        )
        yield RampResult(row, pickup, dropoff, (min(band_limits), max(band_limits)))


def _compute_range(values: list[float]) -> dict[str, Any]:
    """Return the count, minimum, median and maximum of `values`, ignoring NaN."""
    measured_values = [value for value in values if not math.isnan(value)]
    figures = (
        [float(f"{value:.7g}") for value in np.percentile(measured_values, [0, 50, 100])]
        if measured_values
        else [None] * 3
    )
    return {"n": len(measured_values), **dict(zip(("min", "median", "max"), figures, strict=True))}


def _compute_false_trip_rate(run: Run, kind: str, role: Role) -> dict[str, Any]:
    """Return the false trips per hour of `kind`. A shot's observation time ends at its trip."""
    trip_count, hours = 0, 0.0
    for row in read_rows_of_kind(run, kind, role):
        trip_count += row["outcome"] == "false_trip"
        hours += float(row["trip_at_ms"] or row["end_at_ms"]) / 3.6e6
    return {
        "false_trips": trip_count,
        "hours": round(hours, 9),
        "per_hour": round(trip_count / hours, 6) if hours else None,
    }


def compute_type_test_figures(run: Run, role: Role) -> dict[str, Any]:
    """Return the ramp and false-trip-rate figures of `role`, if the run has such kinds."""
    origin, ramps = run.manifest.origin, {}
    for kind, quantity in get_ramp_quantities(origin).items():
        results = list(iter_ramp_results(run, kind, role))
        names = ("pickup", "dropoff", "error", "reset_ratio")
        ramps[kind] = {"quantity": quantity} | {
            name: _compute_range([getattr(result, name) for result in results]) for name in names
        }
    false_trip_rates = {
        kind: _compute_false_trip_rate(run, kind, role)
        for kind in map(normalize_text, origin.provenance.get("quiet", ()))
    }
    return {name: figures for name, figures in (("ramps", ramps), ("quiet", false_trip_rates)) if figures}
