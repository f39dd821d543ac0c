"""Named features, and their compilation to one feature program."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from rig.errors import InputError
from rig.relay import layout, signals
from rig.relay.graph import Node, assemble_program
from rig.relay.layout import Op
from rig.relay.program import Program, validate_count
from rig.relay.reference import compute_features
from rig.relay.signals import Condition, Ratio, Signal
from rig.relay.table import Feature, FeatureRecipe, SettingGroup, Table, TableDescription
from rig.settings import Settings
from rig.simulation.acquisition import FULL_SCALE_CODE, Acquisition


@dataclass(frozen=True)
class Output:
    """A feature: a signal, and the `range` of its 16-bit value, beyond which it saturates."""

    value: Signal | Ratio | Condition
    range: float
    unit: str = ""

    @cached_property
    def signal(self) -> Signal:
        if isinstance(self.value, Ratio):
            return signals.divide(self.value.numerator, self.value.denominator, self.range)
        if isinstance(self.value, Condition):
            return signals.where(self.value, 1.0)
        return signals.as_signal(self.value)


@dataclass(frozen=True)
class Inputs:
    """The channels and settings of a feature function. `inputs["ia"]` is in primary amperes or volts."""

    acquisition: Acquisition
    settings: Settings
    #: Samples in a power cycle.
    samples_per_cycle: int

    def __getitem__(self, name: str) -> Signal:
        channels = self.acquisition.channels
        if name not in channels:
            raise InputError(f"the input {name} is required, but the inputs are {', '.join(channels)}")
        step = self.acquisition.full_scale[name] / FULL_SCALE_CODE
        return Signal(
            Node(Op.INPUT, immediate=channels.index(name)), step, 2**15, 2**15, self.samples_per_cycle
        )

    def get_numeric_setting(self, setting: str, default: float | None = None) -> float:
        value = self.settings.get(setting, default)
        if not isinstance(value, int | float):
            raise InputError(f"the setting {setting} is required and must be a number")
        return value


type FeatureFunction = Callable[[Inputs], Mapping[str, Output]]


@dataclass(frozen=True)
class FeatureSet:
    outputs: Mapping[str, Output]
    acquisition: Acquisition
    #: The settings that the program or the acquisition chain depends on.
    settings: Settings
    #: The number of samples that the filters need to settle.
    settling_samples: int
    #: None if a feature comes from a Python function, which cannot be stored in a file.
    recipe: FeatureRecipe | None

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        return tuple(
            Feature(name=name, unit=output.unit, step=output.range / FULL_SCALE_CODE)
            for name, output in self.outputs.items()
        )

    @cached_property
    def program(self) -> Program:
        validate_count("features", len(self.outputs), 0, layout.MAX_FEATURES)
        output_nodes = [
            signals.rescale_signal(self.outputs[feature.name].signal, feature.step, Op.OUTPUT).node
            for feature in self.features
        ]
        return assemble_program(output_nodes, len(self.acquisition.channels))

    def compute_values(self, codes: NDArray[np.int16]) -> NDArray[np.int16]:
        """Return (shot, sample, feature) for `codes` (shot, sample, input), as a device does."""
        return compute_features(self.program, codes)

    def select_features(self, names: Sequence[str]) -> Self:
        """Return the subset `names`, in that order. The features' values stay bit-identical."""
        if missing := [name for name in names if name not in self.outputs]:
            raise InputError(
                f"There is no feature {', '.join(missing)}. There are {', '.join(self.outputs)}."
            )
        return replace(self, outputs={name: self.outputs[name] for name in names})

    def build_table(
        self,
        name: str,
        groups: Mapping[str, SettingGroup],
        classes: Sequence[str],
        card: Mapping[str, Any] | None = None,
        output_features: Mapping[str, str] | None = None,
        outputs_optional: bool = False,
    ) -> Table:
        """Return a table of the setting groups `groups`, without the features that nothing uses.

        `output_features` maps each output other than `trip` to the feature that closes it while positive.
        With `outputs_optional`, a device that has only a trip output runs the table without them.
        """
        output_features = output_features or {}
        self.select_features(list(output_features.values()))
        output_indices = [list(self.outputs).index(feature) for feature in output_features.values()]
        tested_indices = {int(index) for group in groups.values() for index in group.ensemble.feature_indices}
        used_indices = sorted(tested_indices.union(output_indices))
        used_features = self.select_features([self.features[index].name for index in used_indices])
        index_map = {old: new for new, old in enumerate(used_indices)}
        description = TableDescription(
            name=name,
            acquisition=self.acquisition,
            frequency_hz=float(self.settings["frequency_hz"]),
            features=used_features.features,
            classes=tuple(classes),
            groups=tuple(groups),
            auxiliary_outputs=tuple(output_features),
            auxiliary_outputs_optional=outputs_optional and bool(output_features),
            settings=dict(self.settings),
            recipe=self.recipe,
            card=dict(card or {}),
        )
        reindexed_groups = tuple(
            replace(g, ensemble=g.ensemble.reindex_features(index_map)) for g in groups.values()
        )
        return Table(
            used_features.program,
            reindexed_groups,
            self.settling_samples,
            description,
            tuple(index_map[index] for index in output_indices),
        )
