"""Loading of any study: a simulated one, one with `[records]`, or a plan with a template study."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from rig.errors import InputError
from rig.events import LINE_INPUTS, TRANSFORMER_INPUTS, get_input_unit
from rig.files import Section, hash_bytes, validate_model
from rig.records.data_study import DataSetStudy
from rig.records.plan import Plan, list_stated_values, load_plan
from rig.records.plan_source import PlanReference, PlanSource, StudyOrPlan, is_plan, open_plan_source
from rig.records.splits import find_groups
from rig.settings import Settings, apply_overrides, match_setting_names
from rig.simulation.acquisition import AcquisitionRule
from rig.simulation.measuring_chain import read_measuring_chain
from rig.simulation.study import Study, StudyReference, load_study, normalize_study, read_study_text
from rig.simulation.study_file import DEFAULT_SETTINGS, SharedSections
from rig.simulation.study_text import StudyText

#: The splits of a plan that is used only for training.
TRAINING_FRACTIONS = {"train": 2 / 3, "validation": 1 / 3, "test": 0.0}

#: The sections that describe simulated events.
_SIMULATION_SECTIONS = ("parameters", "network", "signals", "noise_rms", "kinds")
#: Without `[acquisition]`, an input's full scale is at least this multiple of the largest recorded value.
_RANGE_HEADROOM = 1.5
_DEFAULT_STUDY_TEXT = """\
format = 1

[baseline]
relay = "overcurrent"
trials = 30

[criteria]
d_min = 0.98
f_max = 0.02
"""


class RecordsSection(Section):
    plan: str
    encoding: str | None = None
    validation_fraction: float = Field(0.2, gt=0, lt=1)
    test_fraction: float = Field(0.3, ge=0, lt=1)

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction must add up to less than 1")
        return self

    @property
    def fractions(self) -> dict[str, float]:
        training_fraction = 1 - self.validation_fraction - self.test_fraction
        return {
            "train": training_fraction,
            "validation": self.validation_fraction,
            "test": self.test_fraction,
        }


class DataSetFile(SharedSections):
    records: RecordsSection
    conditions: list[str] = Field(["restrain", "trip"], min_length=2, max_length=16)
    trip_conditions: list[str] = Field(["trip"], min_length=1)


def open_study(
    source: StudyOrPlan,
    settings: Settings | None = None,
    *,
    template: StudyReference | None = None,
    ignore_unknown_settings: bool = False,
) -> Study:
    """Load the study `source`. If it is a plan, the study `template` gives all but the events.

    `ignore_unknown_settings` skips those of `settings` that the study lacks, which can be a relay's.
    """
    source, template = normalize_study(source), normalize_study(template)
    plan_source = open_plan_source(source) if is_plan(source) else None
    if template is not None and not plan_source:
        raise InputError(f"--study is for a plan, but {source} is a study itself.")
    if plan_source and template is None and find_standard_inputs(plan_source) == TRANSFORMER_INPUTS:
        template = "transformer"
    study_name = template if plan_source else source
    assert not isinstance(study_name, PlanSource)
    study_text, content, path = read_study_text(
        StudyText("", _DEFAULT_STUDY_TEXT) if study_name is None else study_name
    )
    if ignore_unknown_settings:
        stated = content.get("settings")
        names = [*DEFAULT_SETTINGS, *(stated if isinstance(stated, dict) else ())]
        settings = {
            name: value for name, value in match_setting_names(names, settings).items() if name in names
        }
    if study_name is not None and not (plan_source or "records" in content):
        return load_study(study_name, settings)

    location, text = str(study_name or source), study_text.text
    sections = {key: value for key, value in content.items() if key not in _SIMULATION_SECTIONS}
    if (
        "records" in content
        and "kinds" not in content
        and (unused := content.keys() & {"network", "signals", "noise_rms"})
    ):
        raise InputError(
            f"{location}: [{min(unused)}] has no effect beside [records]. Remove it, or add [kinds] to mix "
            "simulated events into training."
        )
    if plan_source and "records" not in sections:
        # The template's note and frequency describe its own network.
        sections |= {"records": {"plan": ""}, "note": ""}
        if frequency_hz := _find_stated_frequency(plan_source):
            settings = {"frequency_hz": frequency_hz, **(settings or {})}
    file = validate_model(DataSetFile, sections, location)
    if not plan_source:
        plan_source = open_plan_source(
            (path.parent if path else Path()) / file.records.plan.replace("\\", "/")
        )
    study = _build_study(file, plan_source, settings, location, text, "records" in content)
    if study_name and "records" in content and "kinds" in content:
        study = replace(
            study, simulated_study=load_study(path or study_text, study.settings, ignore_records=True)
        )
    return replace(study, name=plan_source.path.stem if is_plan(source) else study_text.name)


def attach_records(study: Study, source: PlanReference, encoding: str | None) -> DataSetStudy:
    """Return `study` with the records of `source` as its events, a third of them for validation."""
    plan_source = open_plan_source(source)
    acquisition = study.acquisition.resolve_settings(study.settings, study.location)
    plan = load_plan(plan_source, acquisition.channels, float(study.settings["frequency_hz"]), encoding)
    fields: dict[str, Any] = {name: getattr(study, name) for name in Study.__dataclass_fields__}
    fields |= {"kinds": {}, "baseline": {}, "note": ""}
    return DataSetStudy(
        **fields,
        plan=plan,
        groups=find_groups(plan),
        fractions=TRAINING_FRACTIONS,
        plan_path=plan_source.reload_path,
    )


def _build_study(
    file: DataSetFile,
    source: PlanSource,
    overrides: Settings | None,
    location: str,
    text: str,
    is_strict: bool,
) -> DataSetStudy:
    """Return the study of `file` and the plan `source`. `is_strict` checks the plan's conditions."""
    stated_hz = None if "frequency_hz" in file.settings else _find_stated_frequency(source)
    defaults = DEFAULT_SETTINGS | ({"frequency_hz": stated_hz} if stated_hz else {})
    settings = apply_overrides({**defaults, **file.settings}, overrides, location)
    frequency_hz = settings["frequency_hz"]
    if isinstance(frequency_hz, str) or not 10 <= frequency_hz <= 400:
        raise InputError(
            f"{location}: the setting frequency_hz must be from 10 to 400, not {frequency_hz!r}."
        )
    shared_fields = file.read_shared_fields(settings, location)
    limit_ms = shared_fields["limit_ms"]
    channels = tuple(file.acquisition.full_scale) if file.acquisition else find_standard_inputs(source)
    if not channels:
        raise InputError(
            f"{source}: must fill in the inputs ia, ib and ic, or those of a transformer, in every row. "
            "Other inputs are named under [acquisition] full_scale in the study."
        )
    plan = load_plan(source, channels, frequency_hz, file.records.encoding, default_limit_ms=limit_ms)
    if is_strict and "conditions" in file.model_fields_set:
        _validate_conditions(plan, file, location)
    plan = _fill_in_kinds(plan)

    rule = file.acquisition or AcquisitionRule(full_scale=_choose_full_scale(plan, channels))
    chain = read_measuring_chain(
        file.measuring_chain,
        settings,
        location,
        adc_bits=file.stated_adc_bits,
        full_scale=rule.resolve_settings(settings, location).full_scale,
    )
    default_sets = {LINE_INPUTS: "line", LINE_INPUTS[:3]: "currents", TRANSFORMER_INPUTS: "transformer"}
    default_set = next((name for inputs, name in default_sets.items() if {*inputs} == {*channels}), None)
    identity = [
        hash_bytes(source.content),
        [row.sha256 for row in plan.rows],
        limit_ms,
        file.records.fractions,
    ]
    identity += [file.conditions, file.trip_conditions, chain and chain.get_provenance()]
    return DataSetStudy(
        **shared_fields,
        name=source.path.stem,
        text=text,
        channels=channels,
        kinds={},
        _acquisition=rule.model_copy(update={"bits": chain.adc_bits}) if chain else rule,
        measuring_chain=chain,
        features=file.features or ({"sets": [default_set]} if default_set else {}),
        digest=hashlib.sha256(json.dumps(identity).encode()).hexdigest(),
        plan=plan,
        groups=find_groups(plan),
        fractions=file.records.fractions,
        plan_path=source.reload_path,
        encoding=file.records.encoding,
    )


def find_standard_inputs(source: PlanSource) -> tuple[str, ...]:
    """Return the largest standard set of inputs that every row of the plan `source` fills in."""
    values = list_stated_values(source, (*LINE_INPUTS, *TRANSFORMER_INPUTS))
    for inputs in (TRANSFORMER_INPUTS, LINE_INPUTS, LINE_INPUTS[:3]):
        if all("" not in values[name] for name in inputs):
            return inputs
    return LINE_INPUTS[:3] if any(values["ia"]) else ()


def _find_stated_frequency(source: PlanSource) -> float | None:
    """Return the value of the plan's `frequency_hz` column, if all rows that have one agree."""
    texts = {text.replace(",", ".") for text in list_stated_values(source, ["frequency_hz"])["frequency_hz"]}
    values = {float(text) for text in texts if text.replace(".", "", 1).isdecimal()}
    return values.pop() if len(values) == 1 else None


def _validate_conditions(plan: Plan, file: DataSetFile, location: str) -> None:
    for row in plan.rows:
        prefix = f"{plan.path}: line {row.line} ({row.record}): the condition {row.condition!r}"
        if row.condition and row.condition not in file.conditions:
            raise InputError(
                f"{prefix} is not one of {', '.join(file.conditions)}, as {location} lists them."
            )
        if row.condition and row.must_trip != (row.condition in file.trip_conditions):
            raise InputError(f"{prefix} contradicts its expect, by the trip_conditions of {location}.")


def _fill_in_kinds(plan: Plan) -> Plan:
    """Give each row without a kind its condition, or else its expectation, as its kind."""
    rows = (
        row
        if row.kind != "record"
        else replace(row, kind=row.condition or ("trip" if row.must_trip else "restrain"))
        for row in plan.rows
    )
    return replace(plan, rows=tuple(rows))


def _choose_full_scale(plan: Plan, channels: tuple[str, ...]) -> dict[str, float | str]:
    """Return for each input a round value above the peak of all inputs of its side and unit."""
    peaks: Mapping[tuple[str, str], list[float]] = {_get_side_and_unit(name): [1e-3] for name in channels}
    for index, name in enumerate(channels):
        peaks[_get_side_and_unit(name)].append(max(row.summary.peaks[index] for row in plan.rows))
    full_scale: dict[str, float | str] = {}
    for name in channels:
        minimum = _RANGE_HEADROOM * max(peaks[_get_side_and_unit(name)])
        decade = 10.0 ** math.floor(math.log10(minimum))
        full_scale[name] = next(step * decade for step in (1, 2, 5, 10) if step * decade >= minimum)
    return full_scale


def _get_side_and_unit(name: str) -> tuple[str, str]:
    return name.rpartition("_")[0], get_input_unit(name)
