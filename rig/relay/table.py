"""A table and its file format: feature program, trees and trip logic. See docs/table-format.md."""

import hashlib
import json
import operator
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rig.errors import InputError
from rig.events import TRIP
from rig.files import Section, read_bytes, require_new_file, validate_model, write_atomically
from rig.relay import layout
from rig.relay.condition import select_reported_condition
from rig.relay.ensemble import Ensemble
from rig.relay.program import Program, validate_count
from rig.relay.reference import iter_shot_traces
from rig.relay.trace import ShotTrace
from rig.settings import Settings
from rig.simulation.acquisition import Acquisition, AcquisitionRule

MAX_FILE_BYTES = 64_000_000


class Feature(Section):
    name: str
    unit: str = ""
    #: The physical value of one count of the device's 16-bit feature, in `unit`.
    step: float = Field(1.0, gt=0)


class FeatureDefinition(Section):
    """A feature that a user writes as an expression."""

    value: str
    #: The largest magnitude to represent; beyond it the feature saturates.
    range: float = Field(gt=0)
    unit: str = ""


class FeatureChoice(Section):
    """The `[features]` section of a study."""

    sets: tuple[str, ...] = ()
    define: dict[str, FeatureDefinition] = Field(default_factory=dict)


class FeatureRecipe(Section):
    """The definitions needed to rebuild the feature program for other settings."""

    acquisition: AcquisitionRule
    features: FeatureChoice


class TableDescription(Section):
    """The part of a table that only the host needs."""

    name: str
    acquisition: Acquisition
    frequency_hz: float = Field(gt=0)
    features: tuple[Feature, ...]
    #: The label of each class. Two classes may share one.
    classes: tuple[str, ...]
    groups: tuple[str, ...] = ("default",)
    # These two are omitted when empty, so that a table with only a trip stays a version 1 file.
    #: The names of the outputs other than `trip`.
    auxiliary_outputs: tuple[str, ...] = Field((), exclude_if=operator.not_)
    #: Whether a device that has only a trip output may run the table without the other outputs.
    auxiliary_outputs_optional: bool = Field(False, exclude_if=operator.not_)
    settings: dict[str, float | str] = Field(default_factory=dict)
    recipe: FeatureRecipe | None = None
    #: The model card: provenance and limits, as JSON values.
    card: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class SettingGroup:
    """One setting group: trees and trip logic."""

    ensemble: Ensemble
    trip_mask: int = 0b10
    confirm: int = 1
    #: Consecutive samples without a trip vote that reopen the output. 0 latches it.
    release: int = 0

    def __post_init__(self) -> None:
        validate_count("trip mask", self.trip_mask, 0, 0xFFFF)
        validate_count("confirm", self.confirm, 1, 0xFFFF)
        validate_count("release", self.release, 0, 0xFFFF)


@dataclass(frozen=True, eq=False)
class Table:
    """A relay as data, which the host, the firmware and the gateware all execute. It is a `HostRelay`."""

    program: Program
    groups: tuple[SettingGroup, ...]
    #: The number of samples that the filters need to settle.
    settling_samples: int
    description: TableDescription
    #: For each auxiliary output, the feature that closes it while positive.
    output_features: tuple[int, ...] = ()

    kind = "table"
    default_bench = "virtual-mcu"

    def __post_init__(self) -> None:
        validate_count("setting groups", len(self.groups), 1, layout.MAX_GROUPS)
        validate_count("settling samples", self.settling_samples, 0, 0xFFFF)
        description = self.description
        for name, described_items, image_count in (
            ("inputs", description.acquisition.channels, self.program.input_count),
            ("features", description.features, self.program.feature_count),
            ("auxiliary outputs", description.auxiliary_outputs, len(self.output_features)),
            ("groups", description.groups, len(self.groups)),
            *(("classes", description.classes, group.ensemble.class_count) for group in self.groups),
        ):
            if len(described_items) != image_count:
                raise InputError(
                    f"{len(described_items)} {name} are described, but the image has {image_count}."
                )
        if any((group.ensemble.feature_indices >= self.program.feature_count).any() for group in self.groups):
            raise InputError("a tree tests a feature that does not exist.")
        validate_count("outputs", len(self.output_names), 1, layout.MAX_OUTPUTS)
        for name, feature_index in zip(description.auxiliary_outputs, self.output_features, strict=True):
            if not (name.isascii() and name.isidentifier()) or self.output_names.count(name) > 1:
                raise InputError(f"the output name {name!r} is repeated, or is not an ASCII identifier.")
            if not 0 <= feature_index < self.program.feature_count:
                raise InputError(f"the output {name} follows feature {feature_index}, which does not exist.")

    def __repr__(self) -> str:
        return (
            f"<Table {self.name[:60]!r}: {self.program.input_count} inputs at {self.acquisition.rate_hz:g} "
            f"Hz, {self.program.feature_count} features, {len(self.groups[0].ensemble.trees)} trees, "
            f"{len(self.groups)} setting group(s), CRC {self.crc:08x}>"
        )

    def _repr_html_(self) -> str:
        from rig.reporting.notebook import render_table_fragment

        return render_table_fragment(self)

    @property
    def name(self) -> str:
        return self.description.name

    @property
    def acquisition(self) -> Acquisition:
        return self.description.acquisition

    @property
    def class_count(self) -> int:
        return self.groups[0].ensemble.class_count

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.acquisition.channels

    @property
    def output_names(self) -> tuple[str, ...]:
        return (TRIP, *self.description.auxiliary_outputs)

    def remove_auxiliary_outputs(self) -> Self:
        """Return a copy with only the trip output, which behaves as in this table."""
        changes = {"auxiliary_outputs": (), "auxiliary_outputs_optional": False}
        return replace(self, description=self.description.model_copy(update=changes), output_features=())

    @property
    def group_names(self) -> tuple[str, ...]:
        return self.description.groups

    @property
    def frequency_hz(self) -> float:
        return self.description.frequency_hz

    @property
    def settling_time_s(self) -> float:
        return (self.settling_samples - 1) / self.acquisition.rate_hz

    @property
    def settings(self) -> Settings:
        return self.description.settings

    def get_stored_files(self, stem: str) -> Mapping[str, bytes]:
        return {f"{stem}.table": self.to_bytes()}

    def get_confirmation_time_s(self, group: int) -> float:
        return (self.groups[group].confirm - 1) / self.acquisition.rate_hz

    def get_reported_condition(self, class_counts: Sequence[int], tripped: bool, group: int) -> str:
        return select_reported_condition(self, class_counts, tripped, group) if class_counts else ""

    def process_shots(
        self, codes: NDArray[np.int16], group: int = 0, with_signals: bool = False, until_trip: bool = False
    ) -> Iterator[ShotTrace]:
        return iter_shot_traces(self, codes, group, with_signals, until_trip)

    @cached_property
    def _description_bytes(self) -> bytes:
        return self.description.model_dump_json().encode()

    @cached_property
    def image(self) -> bytes:
        """The bytes that are loaded into a device."""
        program = self.program
        output_words = (len(self.output_features), *self.output_features) if self.output_features else ()
        parts = [np.array(output_words, "<u4").tobytes(), program.instructions.tobytes()]
        for group in self.groups:
            trees = group.ensemble.trees
            parts.append(layout.GROUP_HEADER.pack(len(trees), group.trip_mask, group.confirm, group.release))
            parts.append(np.array(group.ensemble.bias, "<i4").tobytes())
            parts += [struct.pack("<I", len(tree)) + tree.astype("<u4").tobytes() for tree in trees]
        body = b"".join(parts)
        header = layout.HEADER.pack(
            layout.MAGIC,
            layout.VERSION if self.output_features else layout.TRIP_ONLY_VERSION,
            program.input_count,
            program.feature_count,
            self.class_count,
            layout.HEADER.size + len(body) + 4,
            len(program.instructions),
            program.setup_count,
            self.settling_samples,
            len(self.groups),
            zlib.crc32(self._description_bytes),
        )
        return header + body + struct.pack("<I", zlib.crc32(header + body))

    @property
    def crc(self) -> int:
        """The checksum of the image, which a device reports after loading it."""
        return int.from_bytes(self.image[-4:], "little")

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    def to_bytes(self) -> bytes:
        return self.image + self._description_bytes

    def save(self, path: str | Path) -> None:
        require_new_file(Path(path))
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def read(cls, path: str | Path) -> Self:
        return cls.from_bytes(read_bytes(Path(path), MAX_FILE_BYTES), str(path))

    @classmethod
    def from_bytes(cls, content: bytes, location: str = "table") -> Self:
        try:
            return cls._parse_bytes(content)
        except InputError as error:
            raise InputError(f"{location}: {error}") from None
        except struct.error, ValueError, RecursionError:
            raise InputError(f"{location}: its sections do not match the counts in its header.") from None

    @classmethod
    def _parse_bytes(cls, content: bytes) -> Self:
        if len(content) < layout.HEADER.size or not content.startswith(layout.MAGIC):
            raise InputError("is not a table. `rig train` and `rig compile` make tables.")
        (
            _,
            version,
            input_count,
            feature_count,
            class_count,
            image_size,
            instruction_count,
            setup_count,
            settling_samples,
            group_count,
            description_crc,
        ) = layout.HEADER.unpack_from(content)
        if not layout.TRIP_ONLY_VERSION <= version <= layout.VERSION:
            raise InputError(
                f"has format version {version}, but this rig reads {layout.TRIP_ONLY_VERSION} to "
                f"{layout.VERSION}. Upgrade rig."
            )
        if image_size > len(content):
            raise InputError(
                f"is cut short: {len(content):,} bytes found, more than {image_size:,} expected."
            )
        image, description = content[:image_size], content[image_size:]
        if (
            image[-4:] != struct.pack("<I", zlib.crc32(image[:-4]))
            or zlib.crc32(description) != description_crc
        ):
            raise InputError("is damaged: its checksum does not match its content.")

        offset, output_features = layout.HEADER.size, ()
        if version != layout.TRIP_ONLY_VERSION:
            (output_count,) = struct.unpack_from("<I", image, offset)
            validate_count("auxiliary outputs", output_count, 1, layout.MAX_OUTPUTS - 1)
            output_features = struct.unpack_from(f"<{output_count}I", image, offset + 4)
            offset += 4 + 4 * output_count
        instructions = np.frombuffer(image, layout.INSTRUCTION, instruction_count, offset).copy()
        offset += instructions.nbytes
        validate_count("setting groups", group_count, 1, layout.MAX_GROUPS)
        groups = []
        for _ in range(group_count):
            tree_count, *trip_logic = layout.GROUP_HEADER.unpack_from(image, offset)
            bias = struct.unpack_from(f"<{class_count}i", image, offset + layout.GROUP_HEADER.size)
            offset += layout.GROUP_HEADER.size + 4 * class_count
            trees = []
            for _ in range(tree_count):
                trees.append(
                    np.frombuffer(image, "<u4", struct.unpack_from("<I", image, offset)[0], offset + 4)
                )
                offset += 4 + trees[-1].nbytes
            groups.append(SettingGroup(Ensemble(tuple(trees), bias), *trip_logic))
        if offset != image_size - 4:
            raise InputError(
                f"its sections end at byte {offset:,}, but its checksum is at byte {image_size - 4:,}."
            )

        parsed_description = validate_model(TableDescription, json.loads(description), "description")
        table = cls(
            Program(instructions, setup_count, input_count, feature_count),
            tuple(groups),
            settling_samples,
            parsed_description,
            output_features,
        )
        # Keep the stored bytes instead of serialising again, so that a table's hashes never change.
        table.__dict__["_description_bytes"] = description
        return table
