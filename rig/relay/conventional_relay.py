"""A conventional relay as a table: its features are margins, and any positive one is a trip vote."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from rig.errors import InputError
from rig.relay.ensemble import Ensemble, Leaf, Split
from rig.relay.feature_builder import build_features
from rig.relay.features import FeatureFunction
from rig.relay.table import FeatureChoice, SettingGroup, Table
from rig.settings import Settings, apply_overrides, normalize_choice
from rig.simulation.acquisition import AcquisitionRule


@dataclass(frozen=True)
class ConventionalRelay:
    """The definition of a conventional relay, from which a table is built for given settings."""

    name: str
    #: One sentence for the report.
    summary: str
    #: The defaults, including `frequency_hz`.
    settings: Settings
    acquisition: AcquisitionRule
    define_margins: FeatureFunction
    #: The settings that tuning may change, with their bounds. Integer bounds mean an integer setting.
    tuning_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: The settings that must be above zero.
    positive_settings: tuple[str, ...] = ()
    #: The settings for which 0 disables an element. They cannot be negative.
    optional_settings: tuple[str, ...] = ()
    #: The inclusive bounds of other numeric settings.
    setting_limits: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    #: The settings that take one of a few values.
    setting_choices: Mapping[str, tuple[float | str, ...]] = field(default_factory=dict)
    #: The features of `define_margins` that do not vote. Each drives the output of its name while positive.
    #: If the relay has the setting `auxiliary_outputs`, a value of 0 omits them.
    output_names: tuple[str, ...] = ()

    @property
    def defaults(self) -> dict[str, float | str]:
        """The default settings. `confirm` and `release` are sample counts, as in any table."""
        return {"confirm": 2.0, "release": 0.0, **self.settings}

    def get_tuning_ranges(self, settings: Settings) -> dict[str, tuple[float, float]]:
        """Return `tuning_ranges` without the elements that `settings` disable."""
        return {
            name: bounds
            for name, bounds in self.tuning_ranges.items()
            if name not in self.optional_settings or settings[name]
        }

    def build_table(
        self,
        settings: Settings | None = None,
        rule: AcquisitionRule | None = None,
        context: Settings | None = None,
    ) -> Table:
        """Return the relay's table, with `settings` overriding the defaults.

        `rule` replaces the relay's acquisition chain, and `context` holds the settings that `rule` refers to.
        """
        relay_settings = apply_overrides(self.defaults, settings, self.name)
        for name in self.setting_choices:
            if isinstance(value := relay_settings[name], str):
                relay_settings[name] = normalize_choice(value)
        self._validate_settings(relay_settings)
        confirm, release = float(relay_settings["confirm"]), float(relay_settings["release"])
        all_settings = {**(context or {}), **relay_settings}
        features = build_features(
            FeatureChoice(), rule or self.acquisition, all_settings, self.name, self.define_margins
        )
        tree: Split | Leaf = Leaf({})
        for feature_index, name in reversed(list(enumerate(features.outputs))):
            if name not in self.output_names:
                tree = Split(feature_index, 0, tree, Leaf({1: 1}))
        group = SettingGroup(Ensemble.from_nodes([tree], (0, 0)), confirm=int(confirm), release=int(release))
        features = replace(features, settings={**features.settings, **relay_settings})
        output_names = self.output_names if relay_settings.get("auxiliary_outputs", 1) else ()
        card = {"model": "hand-set", "summary": self.summary}
        return features.build_table(
            self.name,
            {"default": group},
            ("restrain", "trip"),
            card,
            output_features={name: name for name in output_names},
            outputs_optional=True,
        )

    def _validate_settings(self, relay_settings: Settings) -> None:
        for name in ("frequency_hz", "confirm", *self.positive_settings):
            if float(relay_settings[name]) <= 0:
                raise InputError(
                    f"{self.name}: the setting {name} must be above 0, not {relay_settings[name]:g}."
                )
        confirm, release = float(relay_settings["confirm"]), float(relay_settings["release"])
        if confirm % 1 or release % 1:
            raise InputError(
                f"{self.name}: the settings confirm and release must be whole numbers of samples, "
                f"not {confirm:g} and {release:g}."
            )
        for name in self.optional_settings:
            if float(relay_settings[name]) < 0:
                raise InputError(
                    f"{self.name}: the setting {name} must be above 0, or 0 to disable its element, "
                    f"not {relay_settings[name]:g}."
                )
        for name, (low, high) in self.setting_limits.items():
            if not low <= float(relay_settings[name]) <= high:
                raise InputError(
                    f"{self.name}: the setting {name} must be from {low:,} to {high:,}, "
                    f"not {relay_settings[name]:g}."
                )
        for name, choices in self.setting_choices.items():
            if relay_settings[name] not in choices:
                raise InputError(
                    f"{self.name}: the setting {name} must be one of {', '.join(map(str, choices))}, "
                    f"not {relay_settings[name]!r}."
                )
