"""The estimates of `--dry-run`: the shot count that the criteria need, and the run's duration."""

import math
import time
from typing import Any

from rig.campaign.campaign import Campaign
from rig.campaign.criteria import Criterion
from rig.campaign.event_set import EventSet
from rig.campaign.player import Player
from rig.campaign.statistics import compute_allowed_failures, compute_required_events, compute_required_shots
from rig.results import RunEstimate

_TIMING_SHOT_COUNT = 50


def _estimate_requirement(criterion: Criterion, event_set: EventSet) -> dict[str, Any]:
    """Return the event and shot counts that `criterion` needs, and the failures that it allows."""
    fraction = sum(
        kind_fraction
        for (kind, must_trip), kind_fraction in event_set.kind_fractions.items()
        if criterion.kind in (None, kind) and must_trip == criterion.must_trip
    )
    if criterion.output:
        fraction = event_set.output_distribution.get((criterion.output, criterion.must_trip), 0.0)
    required_count, expected_count = (
        compute_required_events(criterion.max_failure_fraction),
        round(fraction * event_set.origin.shots),
    )
    # The records of one group count as fewer independent events.
    design_effect = event_set.design_effects.get(criterion.must_trip, 1.0)
    required_count = required_count and math.ceil(required_count * design_effect)
    return {
        "criterion": criterion.text,
        "events_needed": required_count,
        "shots_needed": compute_required_shots(required_count, fraction)
        if required_count and fraction
        else None,
        "events_expected": expected_count,
        "failures_allowed": compute_allowed_failures(
            int(expected_count / design_effect), criterion.max_failure_fraction
        ),
    }


def _compute_signal_duration_s(campaign: Campaign) -> float:
    """Return the total duration of the events of `campaign`."""
    source = campaign.event_set.source
    if campaign.event_set.origin.random and not campaign.event_set.origin.source_kind.has_records:
        return campaign.first_event.duration_s * len(source)
    return sum(events.duration_s * len(events) for events in source.batches(range(len(source))))


def _estimate_emulation_time_s(campaign: Campaign) -> float | None:
    """Extrapolate the run's time on one core from a few shots. Return None if the bench has equipment."""
    if not (campaign.bench.parallel and campaign.relay.acquisition):
        return None
    total_s, shot_count = 0.0, len(campaign.event_set.source)
    timed_shots = range(min(shot_count, _TIMING_SHOT_COUNT))
    for job in map(campaign.create_job, campaign.relays):
        with job.bench.open() as bench:
            bench.load(job.relay)
            player = Player(bench, job)
            list(player.play_shots(range(1)))  # Exclude JIT compilation from the timing.
            start_s = time.perf_counter()
            list(player.play_shots(timed_shots))
            total_s += (time.perf_counter() - start_s) * shot_count / len(timed_shots)
    return total_s


def estimate_run(campaign: Campaign, relay_count: int, measure_time: bool = True) -> RunEstimate:
    """Return the dry-run estimates of `campaign`. `relay_count` is 2 if there is a baseline.

    Clear `measure_time` if the campaign's table is a placeholder for one that is yet to be trained.
    """
    event_set = campaign.event_set
    requirements = [
        _estimate_requirement(criterion, event_set)
        for criterion in event_set.criteria.iter_criteria()
        if event_set.origin.random
    ]
    shot_counts = [requirement["shots_needed"] for requirement in requirements]
    required_shot_count = max(shot_counts) if shot_counts and None not in shot_counts else None
    generators = campaign.validate_bench_limits()
    real_time_s = relay_count * (
        generators["duration_s"] if generators else _compute_signal_duration_s(campaign)
    )
    return {
        "name": event_set.origin.name,
        "bench": campaign.bench.name,
        "shots": event_set.origin.shots,
        "criteria": requirements,
        "shots_needed": required_shot_count,
        "real_time_s": real_time_s,
        "real_time_needed_s": required_shot_count
        and real_time_s * required_shot_count / event_set.origin.shots,
        "emulated_s": _estimate_emulation_time_s(campaign) if measure_time else None,
        "generators": dict(generators) if generators else None,
    }
