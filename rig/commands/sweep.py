"""`rig run --sweep`: play the same shots at several values of one setting of a relay."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rig.campaign.execution import RunOptions
from rig.campaign.lockstep import execute_in_lockstep
from rig.campaign.run_directory import acquire_run_directory
from rig.campaign.sweep import SWEEP_PAGE_FILE, SWEEP_SUMMARY_FILE, Sweep, SweepPoint
from rig.commands.run import prepare_campaign
from rig.errors import InputError
from rig.files import write_atomically
from rig.records.plan_source import StudyOrPlan
from rig.relay.code.interface import SettingValue
from rig.relay.interface import RelayFactory, RelayUnderTest
from rig.relay.loading import RelayReference, filter_settings, load_factory
from rig.reporting.publishing import publish_run
from rig.settings import Settings
from rig.shutdown import handle_exit_signals
from rig.simulation.study import Study, StudyReference, normalize_study

MAX_VALUES = 64


@dataclass(frozen=True)
class _SweptFactory:
    """`factory` with the setting `name` at `value`. A study's setting of that name is not changed."""

    factory: RelayFactory
    name: str
    value: SettingValue

    @property
    def default_settings(self) -> Mapping[str, object]:
        return self.factory.default_settings

    @property
    def default_study(self) -> str | None:
        return self.factory.default_study

    def build_relay(self, overrides: Settings, study: Study | None) -> RelayUnderTest:
        return self.factory.build_relay({**overrides, self.name: self.value}, study)


def _validate_values(name: str, values: Iterable[object]) -> list[SettingValue]:
    """Return `values` as built-in numbers, booleans or strings."""
    valid_values = []
    for value in [values] if isinstance(values, str) else values:
        item = value.item() if isinstance(value, np.generic) else value
        if not isinstance(item, int | float | str):
            raise InputError(f"--sweep {name}: each value must be a number or text, not {item!r:.60}.")
        valid_values.append(item)
        if len(valid_values) > MAX_VALUES:
            break
    if not 2 <= len(valid_values) <= MAX_VALUES:
        raise InputError(f"--sweep {name}: give from 2 to {MAX_VALUES} values, as in {name}=400,600,800.")
    return valid_values


def sweep_setting(
    study_or_plan: StudyOrPlan,
    relay: RelayReference,
    name: str,
    values: Iterable[float | str],
    *,
    study: StudyReference | None = None,
    bench: str | Path | None = None,
    shots: int | None = None,
    seed: int = 1,
    out: str | Path | None = None,
    settings: Settings | None = None,
    group: int | str = 0,
    arm: bool = False,
    encoding: str | None = None,
) -> Sweep:
    """Play the same shots on `relay`, a table or code, with its setting `name` at each of `values`.

    The directory `out` receives a run for each value, sweep.html and sweep.json. The other parameters are
    those of `run`.
    """
    with handle_exit_signals():
        factory, swept_values = load_factory(relay, study), _validate_values(name, values)
        setting_name = next(iter(filter_settings({name: 0, name.lower(): 0}, factory.default_settings)), None)
        if setting_name is None:
            raise InputError(
                f"--sweep {name}: the relay has no such setting. It has "
                f"{', '.join(factory.default_settings) or 'none'}. A study's setting changes the shots: give "
                "it with --set, in separate runs."
            )
        overrides = filter_settings(settings or {}, factory.default_settings)
        if setting_name in overrides:
            raise InputError(f"--sweep {name}: --set gives this setting too. Leave out one of them.")
        factories = [_SweptFactory(factory, setting_name, value) for value in swept_values]
        first_campaign, loaded_study = prepare_campaign(
            normalize_study(study_or_plan),
            [factories[0], None],
            RunOptions(arm),
            study=study,
            bench=bench,
            shots=shots,
            seed=seed,
            settings=settings,
            group=group,
            encoding=encoding,
        )
        campaigns = {}
        for item in factories:
            built_relay = item.build_relay(overrides, loaded_study)
            # A trained table's `release` is part of its trip logic, and not among its settings.
            value = (
                built_relay.settings[item.name] if item.name in built_relay.settings else float(item.value)
            )
            if value in campaigns:
                raise InputError(f"--sweep {name}: the value {item.value} is given twice.")
            campaigns[value] = replace(first_campaign, relay=built_relay)
        if not any(isinstance(value, str) for value in campaigns):
            campaigns = dict(sorted(campaigns.items(), key=lambda entry: entry[0]))

        from rig.reporting.sweep_report import render_sweep_page

        event_set = first_campaign.event_set
        with acquire_run_directory(out, f"{event_set.origin.name}-sweep", resume=False) as directory:
            run_directories = [
                directory / f"{number:02d}-{re.sub(r'[^\w.-]+', '-', str(value).removesuffix('.0'))[:40]}"
                for number, value in enumerate(campaigns, 1)
            ]
            runs = execute_in_lockstep(run_directories, list(campaigns.values()), arm)
            for run, campaign in zip(runs, campaigns.values(), strict=True):
                publish_run(run, event_set.source, False, campaign.relays)
            sweep = Sweep(
                setting_name, tuple(map(SweepPoint.from_run, campaigns, runs, strict=True)), directory
            )
            write_atomically(
                directory / SWEEP_SUMMARY_FILE, json.dumps(sweep.summary, indent=2).encode() + b"\n"
            )
            write_atomically(directory / SWEEP_PAGE_FILE, render_sweep_page(sweep))
        return sweep
