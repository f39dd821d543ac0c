"""The events of a run, from the test split of a study or from a plan, with their criteria."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import singledispatch
from pathlib import Path
from typing import Any

from rig.campaign.criteria import Criteria
from rig.campaign.manifest import Origin
from rig.campaign.statistics import compute_design_effect
from rig.errors import InputError
from rig.events import TRIP, EventSource
from rig.files import validate_model
from rig.records.data_study import DataSetStudy
from rig.records.plan import load_plan
from rig.records.plan_source import PlanReference, open_plan_source
from rig.records.recorded_plan import load_recorded_plan
from rig.records.study_loading import open_study
from rig.simulation.study import Study, load_study

DEFAULT_SHOTS = 2000
MAX_SHOTS = 100_000_000
_CLOSED_LOOP_NOTE = (
    "The loop is closed by replaying each shot until its breaker operations follow the relay's outputs: "
    "exactly on a deterministic bench, and otherwise within replay_tolerance_ms, by default 2 ms."
)


@dataclass(frozen=True)
class EventSet:
    source: EventSource
    origin: Origin
    criteria: Criteria
    #: The content of the study or plan file, which the run stores.
    file_content: bytes
    #: For a random sample: the probability of each (output, must close), for outputs other than `trip`.
    output_distribution: dict[tuple[str, bool], float] = field(default_factory=dict)
    #: For a random sample, the fraction of its events by (kind, must trip).
    kind_fractions: dict[tuple[str, bool], float] = field(default_factory=dict)
    #: By whether they must trip, how many events count as one independent event.
    design_effects: dict[bool, float] = field(default_factory=dict)
    #: The shortest time before an inception. A plan has no limit, since its records get a lead-in.
    min_prefault_ms: float = math.inf
    #: The ADC resolution, if the study states one.
    adc_bits: int | None = None


def _get_provenance(source: EventSource) -> dict[str, Any]:
    """Return the provenance of `source` after a JSON round trip, so that it equals a stored one."""
    return json.loads(json.dumps(source.get_provenance()))


def _build_event_set(source: EventSource, criteria: Criteria, file_content: bytes, **origin: Any) -> EventSet:
    validated_origin = Origin(
        shots=len(source),
        to_end=source.to_end,
        random=source.random,
        provenance=_get_provenance(source),
        sha256=hashlib.sha256(file_content).hexdigest(),
        **origin,
    )
    return EventSet(source, validated_origin, criteria, file_content)


def _estimate_output_distribution(study: Study, criteria: Criteria) -> dict[tuple[str, bool], float]:
    """Return the probability of each (output, must close). Reject an output or criterion that none tests."""
    distribution = defaultdict[tuple[str, bool], float](float)
    for (name, kind, must_close), fraction in study.estimate_output_fractions().items():
        if name != TRIP and (study.grid_shots or study.kinds[kind].probability):
            distribution[name, must_close] += fraction * study.kinds[kind].probability
    for name in study.listed_outputs:
        if name != TRIP and not distribution.keys() & {(name, True), (name, False)}:
            raise InputError(
                f"{study.name}: no event evaluates the output {name}, so it cannot fail. Check its ignore_if "
                "and the share of its kinds."
            )
    for name in criteria.output:
        prefix = f"{study.name}: [criteria.output.{name}]"
        if name == TRIP:
            raise InputError(f"{prefix}: give the limits of trip in [criteria].")
        if name not in study.listed_outputs:
            raise InputError(f"{prefix}: no kind lists that output. Add {name} to a [kinds.KIND.expect].")
    for criterion in criteria.iter_criteria():
        if criterion.output and (criterion.output, criterion.must_trip) not in distribution:
            raise InputError(
                f"{study.name}: [criteria.output.{criterion.output}]: its limit on {criterion.figure} cannot "
                "fail, since no event requires the output to "
                f"{'close' if criterion.must_trip else 'stay open'}. Check its expect_if."
            )
    return dict(distribution)


def _read_criteria(study: Study, kinds: Collection[str]) -> Criteria:
    criteria = validate_model(Criteria, study.criteria, f"{study.name}: [criteria]")
    if unknown_kinds := [kind for kind in criteria.kind if kind not in kinds]:
        raise InputError(
            f"{study.name}: [criteria.kind.{unknown_kinds[0]}] names no kind of event. "
            f"The study has {', '.join(kinds)}."
        )
    criteria.validate_can_fail(study.name)
    return criteria


@singledispatch
def build_study_event_set(study: Study, seed: int, shot_count: int | None) -> EventSet:
    """Return `shot_count` test events of `study` for `seed`, and validate its criteria."""
    if study.grid_shots and shot_count not in (None, study.grid_shots):
        raise InputError(
            f"{study.name}: a type test plays all its {study.grid_shots:,} shots. Leave out --shots."
        )
    shot_count = study.grid_shots or DEFAULT_SHOTS if shot_count is None else shot_count
    if shot_count % 1 or not 1 <= shot_count <= MAX_SHOTS:
        raise InputError(f"--shots must be an integer from 1 to {MAX_SHOTS:,}, not {shot_count:,}.")
    criteria = _read_criteria(study, study.kinds)
    source = study.events("test", seed, int(shot_count))
    event_set = _build_event_set(
        source,
        criteria,
        study.text.encode(),
        kind="study",
        name=study.name,
        note=f"{study.note} {_CLOSED_LOOP_NOTE}".strip() if study.control_outputs else study.note,
        frequency_hz=study.settings["frequency_hz"],
        arguments={"settings": dict(study.settings), "seed": seed},
    )
    return replace(
        event_set,
        output_distribution=_estimate_output_distribution(study, criteria),
        kind_fractions={(name, kind.must_trip): kind.probability for name, kind in study.kinds.items()},
        min_prefault_ms=study.prefault_ms,
        adc_bits=study.stated_adc_bits,
    )


@build_study_event_set.register
def _build_data_set_event_set(study: DataSetStudy, seed: int, shot_count: int | None) -> EventSet:
    criteria = _read_criteria(study, dict.fromkeys(row.kind for row in study.plan.rows))
    record_count = len(study.list_rows("test", seed))
    if record_count and shot_count is not None and (shot_count % 1 or not 1 <= shot_count <= record_count):
        raise InputError(
            f"{study.name}: its test split has {record_count:,} records, and each is played once. "
            f"--shots must be from 1 to that number, not {shot_count:,}."
        )
    source = study.events("test", seed, int(shot_count or record_count))
    event_set = _build_event_set(
        source,
        criteria,
        study.text.encode(),
        kind="data set",
        name=study.name,
        note=study.note,
        frequency_hz=study.settings["frequency_hz"],
        arguments={"settings": dict(study.settings), "seed": seed, "path": study.plan_path},
    )
    counts = Counter((row.kind, row.must_trip) for row in source.plan.rows)
    output_counts = Counter(
        (name, bool(expectation.windows))
        for row in source.plan.rows
        for name, expectation in row.outputs.items()
        if expectation and name != TRIP
    )
    for criterion in criteria.iter_criteria():
        if criterion.output and (criterion.output, criterion.must_trip) not in output_counts:
            raise InputError(
                f"{study.name}: [criteria.output.{criterion.output}]: its limit on {criterion.figure} cannot "
                f"fail, since no test record has {criterion.output}_expect = "
                f"{'trip' if criterion.must_trip else 'restrain'}."
            )
    return replace(
        event_set,
        output_distribution={key: count / len(source) for key, count in output_counts.items()},
        design_effects={
            must_trip: compute_design_effect(
                Counter(
                    group
                    for group, row in zip(source.groups, source.plan.rows, strict=True)
                    if row.must_trip == must_trip
                ).values()
            )
            for must_trip in (False, True)
        },
        kind_fractions={key: count / len(source) for key, count in counts.items()},
        adc_bits=study.stated_adc_bits,
    )


def load_plan_event_set(
    source: PlanReference, channels: Sequence[str], frequency_hz: float, encoding: str | None
) -> EventSet:
    """Load the plan `source` for a relay with the inputs `channels`, set for `frequency_hz`."""
    source = open_plan_source(source)
    arguments: dict[str, Any] = {
        "channels": list(channels),
        "frequency_hz": frequency_hz,
        "encoding": encoding,
    }
    return _build_event_set(
        load_plan(source, **arguments),
        Criteria(),
        source.content,
        kind="plan",
        name=source.path.stem,
        frequency_hz=frequency_hz,
        arguments={"path": source.reload_path, **arguments},
    )


def load_recorded_event_set(
    source: PlanReference, channels: Sequence[str], frequency_hz: float | None, encoding: str | None
) -> tuple[EventSet, tuple[str, ...]]:
    """Load the plan `source` with its recorded responses, and return it with the names of their outputs.

    `channels` and `frequency_hz` are those of a baseline that is to play the records, if there is one.
    """
    source = open_plan_source(source)
    recorded_plan = load_recorded_plan(source, channels, frequency_hz, encoding)
    event_set = _build_event_set(
        recorded_plan,
        Criteria(),
        source.content,
        kind="plan",
        name=source.path.stem,
        frequency_hz=recorded_plan.plan.frequency_hz,
        arguments={
            "path": source.reload_path,
            "channels": list(channels),
            "encoding": encoding,
            "recorded": True,
        },
    )
    return event_set, recorded_plan.output_names


def _get_plan_path(origin: Origin) -> str:
    if origin.arguments["path"] is None:
        raise InputError(f"{origin.name}: was arrays in memory, so its waveforms cannot be loaded again.")
    return str(origin.arguments["path"])


def _reload_study(origin: Origin, stored_path: Path) -> EventSource:
    study = replace(load_study(stored_path, origin.arguments["settings"]), name=origin.name)
    return study.events("test", origin.arguments["seed"], origin.shots)


def _reload_plan(origin: Origin, stored_path: Path) -> EventSource:
    arguments = origin.arguments
    load = load_recorded_plan if arguments.get("recorded") else load_plan
    return load(_get_plan_path(origin), arguments["channels"], origin.frequency_hz, arguments["encoding"])


def _reload_data_set(origin: Origin, stored_path: Path) -> EventSource:
    study = open_study(_get_plan_path(origin), origin.arguments["settings"], template=stored_path)
    return study.events("test", origin.arguments["seed"], origin.shots)


#: The loader of each of `SOURCE_KINDS`, which takes the origin and the path of its stored file.
_LOADERS: dict[str, Callable[[Origin, Path], EventSource]] = {
    "study": _reload_study,
    "plan": _reload_plan,
    "data set": _reload_data_set,
}


def reload_source(origin: Origin, run_directory: Path) -> EventSource:
    """Load the events of a stored run. A plan and its records must be at their original paths."""
    source = _LOADERS[origin.kind](origin, run_directory / origin.source_kind.stored_file)
    if _get_provenance(source) != origin.provenance:
        raise InputError(f"The events of the {origin.kind} {origin.name} have changed since this run.")
    return source
