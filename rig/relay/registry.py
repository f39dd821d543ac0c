"""Loads tables by name or path, and applies setting overrides."""

from dataclasses import replace
from pathlib import Path

from rig.errors import InputError
from rig.relay.conventional import RELAYS
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureSet
from rig.relay.table import Table
from rig.settings import Settings, apply_overrides
from rig.shipped import MODELS

type TableSource = str | Path | Table


def load_table(table: TableSource, settings: Settings | None = None) -> Table:
    """Return the table file, shipped table or conventional relay `table`, with `settings` applied."""
    if isinstance(table, str) and table.lower() in RELAYS:
        return RELAYS[table.lower()].build_table(settings)
    stored_table = _read_table(table)
    current_settings = _get_changeable_settings(stored_table)
    new_settings = apply_overrides(
        current_settings, settings, str(table) if stored_table is not table else stored_table.name
    )
    return stored_table if new_settings == current_settings else _apply_settings(stored_table, new_settings)


def get_table_settings(table: TableSource) -> dict[str, float | str]:
    """Return the settings that `load_table` accepts for `table`, with their current values."""
    if isinstance(table, str) and table.lower() in RELAYS:
        return RELAYS[table.lower()].defaults
    return _get_changeable_settings(_read_table(table))


def is_shipped_table(table: object) -> bool:
    """Return whether `table` is the name of a shipped table or a conventional relay."""
    return isinstance(table, str) and (
        table.lower() in RELAYS or table.lower() in (path.stem for path in MODELS.glob("*.table"))
    )


def _read_table(table: TableSource) -> Table:
    if isinstance(table, Table):
        return table
    shipped_paths = {path.stem: path for path in sorted(MODELS.glob("*.table"))}
    if isinstance(table, str) and table.lower() in shipped_paths:
        return Table.read(shipped_paths[table.lower()])
    if not Path(table).exists():
        raise InputError(
            f"{table}: there is no such file. Shipped tables are {', '.join([*shipped_paths, *RELAYS])}."
        )
    return Table.read(table)


def _get_changeable_settings(table: Table) -> dict[str, float | str]:
    """Return the program's settings and `release`, which lets a drop-off test unlatch the output."""
    program_settings = table.description.settings if table.description.recipe else {}
    return {**program_settings, "release": float(table.groups[0].release)}


def _apply_settings(table: Table, settings: dict[str, float | str]) -> Table:
    release = float(settings.pop("release"))
    if release % 1:
        raise InputError(f"{table.name}: the setting release must be a whole number of samples.")
    if release != table.groups[0].release:
        table = replace(table, groups=tuple(replace(group, release=int(release)) for group in table.groups))
    recipe = table.description.recipe
    if recipe is None or settings == table.description.settings:
        return table

    def rebuild_features(values: Settings) -> FeatureSet:
        feature_set = build_features(recipe.features, recipe.acquisition, values, table.name)
        return feature_set.select_features([feature.name for feature in table.description.features])

    if (
        rebuild_features(table.description.settings).program.instructions.tobytes()
        != table.program.instructions.tobytes()
    ):
        raise InputError(
            f"{table.name}: was built with different feature definitions, so its settings cannot "
            "be changed. Use it without --set, or train it again."
        )
    if float(settings["frequency_hz"]) <= 0:
        raise InputError(f"{table.name}: the setting frequency_hz must be above 0.")
    groups = dict(zip(table.description.groups, table.groups, strict=True))
    return rebuild_features(settings).build_table(
        table.name, groups, table.description.classes, table.description.card
    )
