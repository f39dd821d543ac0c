"""Finds where a run uses a table outside the range that it was trained for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from rig.campaign.manifest import Origin
from rig.campaign.run_directory import Run
from rig.relay.table import Table
from rig.shipped import MODELS
from rig.simulation.windings import parse_vector_group


def _classify_vector_group(text: str) -> str:
    group = parse_vector_group(text)
    has_delta = "d" in (group.hv.connection, group.lv.connection)
    return f"transformers {'with' if has_delta else 'without'} a delta winding"


#: A table's other settings only rescale its inputs. These also select the physics that its trees assume.
_SETTING_CLASSIFIERS: dict[str, Callable[[str], str]] = {"vector_group": _classify_vector_group}
#: A longer record shows more of the same events.
_IGNORED_SETTINGS = ("record_ms",)


def _format_value(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _find_differences(table: Table, group: int, settings: Mapping[str, Any], origin: Origin) -> Iterator[str]:
    """Yield each way in which `origin` and the table's `settings` differ from the training of `table`."""
    card = table.description.card
    entry = card["groups"][table.description.groups[group]]
    trained_settings = [entry["settings"]]
    trained_settings += [entry["settings"] | extra["settings"] for extra in entry.get("extra_studies", ())]
    for name, classify_value in _SETTING_CLASSIFIERS.items():
        if name in settings and name in entry["settings"]:
            trained_classes = sorted({classify_value(values[name]) for values in trained_settings})
            if classify_value(settings[name]) not in trained_classes:
                yield f"it was trained on {' and '.join(trained_classes)}, and {name} is {settings[name]}"
    if origin.source_kind.has_records or not origin.random:
        return
    # The hash of the file identifies a renamed copy, and that of the events one with other criteria.
    study_hashes = {card["study_sha256"], entry.get("events_sha256")}
    is_extra_study = origin.name in [extra["study"] for extra in entry.get("extra_studies", ())]
    if not is_extra_study and study_hashes.isdisjoint({origin.sha256, origin.provenance["study_sha256"]}):
        yield f"it was trained on {card['study']}, whose events or measuring chain differ from this run's"
        return
    if "measuring_chain" in origin.provenance and "events_sha256" not in entry:
        yield "it was trained without a measuring chain"
    for name, value in origin.arguments["settings"].items():
        trained_values = [values[name] for values in trained_settings if name in values]
        if name in settings or name in _IGNORED_SETTINGS or not trained_values:
            continue
        is_in_range = not isinstance(value, str) and min(trained_values) <= value <= max(trained_values)
        if not is_in_range and value not in trained_values:
            trained_text = " and ".join(dict.fromkeys(map(_format_value, trained_values)))
            yield f"it was trained with {name} = {trained_text}, and this run has {_format_value(value)}"


def _list_differences(
    table: Table, group: int, settings: Mapping[str, Any], origin: Origin
) -> list[str] | None:
    """Return the differences, or None if the model card describes no training on a study."""
    with suppress(AttributeError, KeyError, TypeError, ValueError):
        return list(_find_differences(table, group, settings, origin))
    return None


def _describe_range_violation(table: Table, group: int, origin: Origin) -> str | None:
    """Return a warning with its remedy if `origin` is outside the training range of `table`, else None."""
    settings = table.description.settings
    if not (differences := _list_differences(table, group, settings, origin)):
        return None
    card = table.description.card
    trained_settings = card["groups"][table.description.groups[group]]["settings"]
    run_settings = origin.arguments["settings"] if origin.source_kind.is_study else settings
    study = origin.name if origin.source_kind.is_study and origin.random else card["study"]
    options = [
        f" --set {name}={_format_value(value)}"
        for name, value in run_settings.items()
        if trained_settings.get(name, value) != value and name not in _IGNORED_SETTINGS
    ]
    study += "" if (MODELS / f"{study}.toml").exists() else ".toml"
    text = f"The table {table.name} is used outside its training range: {'; '.join(differences)}. "
    for shipped_table in map(Table.read, sorted(MODELS.glob("*.table"))):
        is_compatible = shipped_table.description.card.get("study") == study.removesuffix(".toml")
        if is_compatible and _list_differences(shipped_table, 0, settings, origin) == []:
            text += f"The shipped table {shipped_table.name} covers it. "
            break
    return f"{text}To train one: rig train {study} --thorough{''.join(options)} --out my.table"


def list_range_warnings(run: Run) -> list[str]:
    """Return a warning for each table of `run` that was used outside its training range."""
    warnings = (
        _describe_range_violation(table, relay.group, run.manifest.origin)
        for role, relay in run.manifest.relays.items()
        if (table := run.read_table(role))
    )
    return list(filter(None, warnings))
