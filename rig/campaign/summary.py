"""The content of summary.json: every figure of a run, computed from its shot log."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rig.campaign.manifest import Role
from rig.campaign.measuring_effects import compute_effect_figures
from rig.campaign.overlap import count_training_shots
from rig.campaign.rows import normalize_text
from rig.campaign.run_directory import Run
from rig.campaign.statistics import compute_proportion
from rig.campaign.tally import MAXIMUM_COLUMNS, Tally, count_judged, tally_shots
from rig.campaign.type_tests import compute_type_test_figures
from rig.campaign.verdict import judge_run
from rig.outcome import CORRECT_OUTCOMES, OUTCOMES, find_output_name

#: Operate times are rounded to this step to compute their mode.
MODE_STEP_MS = 0.5


def compute_time_statistics(times_ms: NDArray[np.float64]) -> dict[str, Any]:
    """Return the count, percentiles, mean and mode of `times_ms`. Percentiles interpolate linearly."""
    percentiles = {"min": 0, "p5": 5, "median": 50, "p95": 95, "p99": 99, "max": 100}
    if not len(times_ms):
        return {"n": 0, **dict.fromkeys([*percentiles, "mean", "mode"])}
    figures = dict(zip(percentiles, np.percentile(times_ms, list(percentiles.values())), strict=True))
    steps, counts = np.unique(np.rint(times_ms / MODE_STEP_MS), return_counts=True)
    figures |= {"mean": times_ms.mean(), "mode": steps[counts.argmax()] * MODE_STEP_MS}
    return {"n": len(times_ms), **{name: round(float(value), 9) for name, value in figures.items()}}


def _compute_figures(tally: Tally, kind: str | None, has_bounds: bool) -> dict[str, Any]:
    """Return D, F, accuracy, operate times and outcome counts for `kind`, or for all kinds."""
    must_trip_outcomes, must_restrain_outcomes = (
        tally.count_outcomes(kind=kind, expect="trip"),
        tally.count_outcomes(kind=kind, expect="restrain"),
    )
    outcomes = must_trip_outcomes + must_restrain_outcomes
    return {
        "D": compute_proportion(
            must_trip_outcomes["tripped"],
            count_judged(must_trip_outcomes),
            has_bounds,
            tally.compute_design_effect(kind, "trip"),
        ),
        "F": compute_proportion(
            must_restrain_outcomes["false_trip"],
            count_judged(must_restrain_outcomes),
            has_bounds,
            tally.compute_design_effect(kind, "restrain"),
        ),
        "accuracy": compute_proportion(
            sum(outcomes[outcome] for outcome in CORRECT_OUTCOMES),
            count_judged(outcomes),
            has_bounds,
            tally.compute_design_effect(kind),
        ),
        "operate_ms": compute_time_statistics(tally.get_operate_times_ms(kind)),
        "outcomes": {outcome: outcomes[outcome] for outcome in OUTCOMES},
    }


def _compute_confusion_matrix(
    tally: Tally, labels: tuple[str, ...], has_bounds: bool
) -> dict[str, Any] | None:
    """Count true conditions (rows) against reported ones (columns). Return None for under 3 `labels`."""
    labels = tuple(dict.fromkeys(map(normalize_text, labels)))
    counts = np.zeros((len(labels), len(labels)), int)
    for category, shot_count in tally.iter_categories():
        if category.condition in labels and category.reported_condition in labels:
            counts[labels.index(category.condition), labels.index(category.reported_condition)] += shot_count
    if len(labels) <= 2 or not counts.any():
        return None
    accuracy = compute_proportion(
        int(counts.trace()), int(counts.sum()), has_bounds, tally.compute_design_effect()
    )
    return {"labels": list(labels), "counts": counts.tolist(), "accuracy": accuracy}


def _compute_output_figures(tally: Tally, has_bounds: bool) -> dict[str, Any]:
    """Return the figures of each observed output other than `trip`."""
    figures: dict[str, Any] = {}
    for observed_name, shot_count in tally.closed_shots.items():
        name = find_output_name(observed_name, tally.outputs) or observed_name
        figures[name] = {"evaluated": name in tally.outputs, "closed_shots": shot_count}
        if output := tally.outputs.get(name):
            kinds = {
                kind: _compute_figures(output, kind, has_bounds) for kind in sorted(output.counts_by_kind)
            }
            figures[name] |= _compute_figures(output, None, has_bounds) | {"kinds": kinds}
    return figures


def _compute_processor_figures(run: Run, role: Role, tally: Tally) -> dict[str, Any]:
    """Return the entry `processor` if the relay `role` was compiled into a firmware image."""
    relay = run.manifest.relays[role]
    if relay.acquisition is None or "flash_bytes" not in relay.bench.identities:
        return {}
    stack_bytes = tally.maxima.get("stack_bytes")
    figures = {
        "compute_us": tally.maxima.get("compute_us"),
        "sample_period_us": round(1e6 / relay.acquisition.rate_hz, 2),
        **{name: int(relay.bench.identities[name]) for name in ("flash_bytes", "static_ram_bytes")},
        "stack_bytes": stack_bytes and int(stack_bytes),
    }
    return {"processor": figures}


def _compute_relay_figures(run: Run, role: Role, tally: Tally) -> dict[str, Any]:
    """Return all figures of the relay `role` from its `tally`."""
    origin, identity, table = run.manifest.origin, run.manifest.relays[role].table, run.read_table(role)
    # A plan's records may or may not be a random sample. Only a type test is known not to be.
    has_bounds = origin.random or origin.source_kind.has_records
    return {
        **({"relay": run.manifest.relays[role].name} if run.manifest.version > 1 else {}),
        "table": identity and identity.model_dump(),
        **_compute_figures(tally, None, has_bounds),
        "unplayed": origin.shots - tally.count_outcomes().total(),
        "device_faults": tally.count_device_faults(),
        "clipped": tally.count_outcomes(clipped="yes").total(),
        "played_s": round(tally.played_s, 3),
        **{f"worst_{name}": tally.maxima.get(name) for name in MAXIMUM_COLUMNS},
        **_compute_processor_figures(run, role, tally),
        "kinds": {kind: _compute_figures(tally, kind, has_bounds) for kind in sorted(tally.counts_by_kind)},
        "confusion": table and _compute_confusion_matrix(tally, table.description.classes, has_bounds),
        **({"outputs": _compute_output_figures(tally, has_bounds)} if run.manifest.version > 1 else {}),
        **compute_type_test_figures(run, role),
        **compute_effect_figures(run.manifest, role, tally),
        **({"tuned": True} if table and "tuning" in table.description.card else {}),
    }


def build_summary(run: Run, tallies: dict[Role, Tally]) -> dict[str, Any]:
    """Return the content of summary.json. It has no timestamps, so equal shots give equal summaries."""
    manifest = run.manifest
    figures = {role: _compute_relay_figures(run, role, tally) for role, tally in tallies.items()}
    bench, table = manifest.relays["relay"].bench, run.read_table()
    training_shot_count = count_training_shots(manifest.origin, table) if table else 0
    judgement = judge_run(manifest, tallies, training_shot_count)
    return {
        "version": 1,
        "verdict": judgement.verdict,
        "reason": judgement.reason,
        "name": manifest.origin.name,
        "shots": manifest.origin.shots,
        "bench": bench.name,
        "simulated": bench.simulated,
        "clock": bench.clock,
        "pacing": bench.pacing,
        "criteria": judgement.criteria,
        **({"met_in_training": training_shot_count} if training_shot_count else {}),
        **figures["relay"],
        "baseline": figures.get("baseline"),
    }


def tally_all_relays(run: Run) -> dict[Role, Tally]:
    """Read the shot log of each relay in `run`, and return its counts by role."""
    return {role: tally_shots(run, role) for role in run.manifest.relays}
