"""The setting groups of a table, each with the study and the settings for which it was trained."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from rig.errors import InputError
from rig.relay.interface import DEFAULT_GROUP, RelayUnderTest
from rig.relay.table import Table
from rig.settings import Settings, match_setting_names
from rig.simulation.study import Study, list_shipped_studies, load_study


@dataclass(frozen=True)
class SettingGroup:
    index: int
    name: str
    study: Study
    #: The study settings that differ from the study's file or between the table's groups.
    settings: Settings


def load_groups(
    study: Study, relay: RelayUnderTest, indices: Sequence[int], overrides: Settings | None
) -> list[SettingGroup]:
    """Return the groups of `relay` at `indices`, each with `study` under its trained settings.

    `overrides` are the user's own settings, which `study` has already and which take precedence.
    """
    names = relay.group_names
    if not isinstance(relay, Table) or names == (DEFAULT_GROUP,):
        return [SettingGroup(0, DEFAULT_GROUP, study, {})]
    card = relay.description.card
    trained = {name: card.get("groups", {}).get(name, {}).get("settings", {}) for name in names}
    groups = []
    for index in indices:
        name = names[index]
        source = _find_group_study(card, name, study)
        # A study that was given in Python has no file to load again.
        reference = study if source == study.location and not study.has_file else source
        default_settings = load_study(reference).settings
        is_trained_study = source != study.location or study.name == card.get("study")
        distinct_keys = {
            key
            for key, value in trained[name].items()
            if any(other.get(key, value) != value for other in trained.values())
        }
        # On another study, only what tells the groups apart carries over.
        changes = {
            key: value for key, value in trained[name].items() if is_trained_study or key in distinct_keys
        }
        changes |= match_setting_names(default_settings, overrides)
        changes = {key: value for key, value in changes.items() if key in default_settings}
        group_study = load_study(reference, changes)
        settings = {
            key: value
            for key, value in group_study.settings.items()
            if key in distinct_keys or value != default_settings[key]
        }
        groups.append(SettingGroup(index, name, group_study, settings))
    return groups


def _find_group_study(card: Mapping[str, Any], group_name: str, study: Study) -> str:
    """Return the name or path of the group's study: `study`, unless `card` shows `--group NAME:STUDY`."""
    for option, argument in pairwise(shlex.split(card.get("command") or "")):
        name, _, source = argument.partition(":")
        if option != "--group" or name != group_name or not source or "=" in source:
            continue
        if Path(source).stem == study.name:
            return study.location
        if source in list_shipped_studies():
            return source
        for path in (Path(source), Path(study.location).with_name(Path(source).name)):
            if path.is_file():
                return str(path)
        raise InputError(
            f"The setting group {name} was trained on the study {source}, which was not found. "
            f"Copy that file beside {study.location}, or select another group with --group."
        )
    return study.location
