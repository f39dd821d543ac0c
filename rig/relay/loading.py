"""Turns the relays that a user names into relays under test, with `--set` applied."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from rig.errors import InputError
from rig.relay.code.registry import CodeReference, is_code, load_code_factory
from rig.relay.interface import RelayFactory, RelayUnderTest
from rig.relay.registry import TableSource, get_table_settings, is_shipped_table, load_table
from rig.relay.table import Table
from rig.settings import Settings, match_setting_names

if TYPE_CHECKING:
    from rig.records.plan_source import StudyOrPlan
    from rig.simulation.study import Study, StudyReference

type RelayReference = TableSource | CodeReference


def filter_settings(settings: Settings, names: Mapping[str, object]) -> dict[str, float | str]:
    """Return those of `settings` that `names` has, in its spelling."""
    return {name: value for name, value in match_setting_names(names, settings).items() if name in names}


@dataclass(frozen=True)
class TableFactory:
    """A shipped table inherits the study's settings and ADC resolution. A table file does not."""

    table: TableSource

    default_study = None

    @property
    def default_settings(self) -> Settings:
        return get_table_settings(self.table)

    def build_relay(self, overrides: Settings, study: Study | None) -> Table:
        if study is None or not is_shipped_table(self.table):
            return load_table(self.table, overrides)
        table = load_table(
            self.table, filter_settings(study.settings, self.default_settings) | dict(overrides)
        )
        if (bits := study.stated_adc_bits) is None:
            return table
        acquisition = table.acquisition.model_copy(update={"bits": bits})
        return replace(table, description=table.description.model_copy(update={"acquisition": acquisition}))


def load_factory(reference: RelayReference, study: StudyReference | None = None) -> RelayFactory:
    """Return the factory of the table or code that `reference` names. `study` is that of `--study`."""
    if isinstance(reference, list | tuple) and len(reference) == 1:
        reference = reference[0]
    if not is_shipped_table(reference) and is_code(reference):
        return replace(load_code_factory(cast(CodeReference, reference)), acquisition_study=study)
    if isinstance(reference, str | Path | Table):
        return TableFactory(reference)
    remedy = (
        "its class, not an instance"
        if hasattr(reference, "process_sample")
        else "a path, a class or a function"
    )
    raise InputError(f"relay: cannot be of the type {type(reference).__name__}. Give {remedy}.")


def select_factory(
    table: TableSource | None, relay: RelayReference | None, study: StudyReference | None = None
) -> RelayFactory | None:
    """Return the factory for `--table` or `--relay`; None if the bench has the relay built in."""
    if table is not None and relay is not None:
        raise InputError("Give --table or --relay, not both. A second relay goes in --baseline.")
    if table is None:
        return None if relay is None else load_factory(relay, study)
    if not is_shipped_table(table) and is_code(table):
        raise InputError(f"--table {table}: is code, not a table. Give it with --relay.")
    return load_factory(table)


def load_study_and_relays(
    study_name: StudyOrPlan | None,
    factories: Sequence[RelayFactory | None],
    settings: Settings | None,
    template: StudyReference | None = None,
) -> tuple[Study | None, list[RelayUnderTest | None]]:
    """Load a study and the relay of each of `factories`. Each of `settings` goes to all that have it.

    If `study_name` is a plan, the study `template` gives all but its events.
    """
    settings, study = settings or {}, None
    if study_name is not None:
        from rig.records.study_loading import open_study

        study = open_study(study_name, settings, template=template, ignore_unknown_settings=True)
    known_names = dict.fromkeys(study.settings if study else ())
    for factory in filter(None, factories):
        known_names |= dict.fromkeys(factory.default_settings)
    if unknown_names := [
        name for name in match_setting_names(known_names, settings) if name not in known_names
    ]:
        raise InputError(
            f"--set {unknown_names[0]}: there is no such setting. There are "
            f"{', '.join(known_names) or 'none'}."
        )
    return study, [
        factory.build_relay(filter_settings(settings, factory.default_settings), study) if factory else None
        for factory in factories
    ]


def find_group_index(relay: RelayUnderTest, group: int | str) -> int:
    """Return the index of the setting group of `relay` that has the name or the number `group`."""
    names = relay.group_names
    for index, name in enumerate(names):
        if group == name or (group not in names and str(group) == str(index)):
            return index
    raise InputError(f"--group {group}: the relay's setting groups, numbered from 0, are {', '.join(names)}.")
