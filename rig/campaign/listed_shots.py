"""The misoperations that a report lists, and for which a run stores a view."""

from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest

from rig.campaign.tally import MAX_EXAMPLES, Tally


def interleave_shots(shot_lists: Iterable[list[int]]) -> Iterator[int]:
    """Yield the first shot of each of `shot_lists`, then the second of each, and so on."""
    return (shot for shots in zip_longest(*shot_lists) for shot in shots if shot is not None)


def select_trip_misoperations(tally: Tally, expect: str) -> list[int]:
    """Return misoperations of `trip` with the expectation `expect`, from as many kinds as fit."""
    shots_by_kind = [
        shots
        for (kind, outcome), shots in sorted(
            tally.misoperations.items(), key=lambda item: -tally.count_outcomes(item[0][0])[item[0][1]]
        )
        if (outcome == "false_trip") == (expect == "restrain")
    ]
    return list(islice(interleave_shots(shots_by_kind), MAX_EXAMPLES))


def select_listed_shots(tally: Tally) -> list[int]:
    """Return the listed misoperations of `trip`, and the first of all outputs that have their own window."""
    windowed_shots = {
        shot
        for output_tally in (tally, *tally.outputs.values())
        for (kind, _), shots in output_tally.misoperations.items()
        if output_tally is not tally or kind in tally.kinds_with_trip_window
        for shot in shots
    }
    trip_shots = (
        shot for expect in ("trip", "restrain") for shot in select_trip_misoperations(tally, expect)
    )
    return sorted({*trip_shots, *sorted(windowed_shots)[:MAX_EXAMPLES]})
