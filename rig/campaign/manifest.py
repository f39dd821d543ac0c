"""`run.json`: the events, relays, bench and criteria of a run. It is written before the first shot."""

import platform
import re
from collections.abc import Mapping
from importlib.metadata import version
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

import rig
from rig.bench.interface import BenchInfo
from rig.campaign.criteria import Criteria
from rig.campaign.output_columns import ColumnType, get_output_columns
from rig.campaign.rows import LEADING_COLUMNS, TRAILING_COLUMNS
from rig.campaign.source_kinds import SOURCE_KINDS, SourceKind
from rig.events import TRIP
from rig.files import Section, hash_bytes
from rig.relay.interface import BuiltInRelay, RelayUnderTest
from rig.relay.table import Table
from rig.simulation.acquisition import Acquisition

type Role = Literal["relay", "baseline"]


def _validate_stored_path(path: str) -> str:
    if not path.startswith("inputs/") or ".." in re.split(r"[/\\]", path):
        raise ValueError(f"{path!r} is not inside inputs/")
    return path


type StoredPath = Annotated[str, AfterValidator(_validate_stored_path)]


class Origin(Section):
    """The source of a run's events, and the arguments that load it again."""

    #: A key of `SOURCE_KINDS`.
    kind: str
    name: str
    note: str = ""
    shots: int
    frequency_hz: float
    #: Whether the events are independent random draws, so that confidence bounds apply.
    random: bool
    to_end: bool = False
    #: The keyword arguments that load the source.
    arguments: dict[str, Any]
    provenance: dict[str, Any]
    #: The SHA-256 of the study or plan file.
    sha256: str

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in SOURCE_KINDS:
            raise ValueError(f"must be one of {', '.join(SOURCE_KINDS)}")
        return kind

    @property
    def source_kind(self) -> SourceKind:
        return SOURCE_KINDS[self.kind]


class TableIdentity(Section):
    name: str
    sha256: str
    crc: str


class BenchIdentity(Section):
    """The stored form of a `BenchInfo`."""

    name: str
    simulated: bool
    deterministic: bool
    clock: str
    pacing: str
    identities: dict[str, str]
    uncertainty_s: dict[str, float]
    channels: tuple[str, ...]
    frequency_hz: float | None
    outputs: tuple[str, ...] = (TRIP,)


class RelayIdentity(Section):
    name: str
    kind: str
    #: Set if the relay is a table.
    table: TableIdentity | None
    #: The SHA-256 of each file that defines the relay, by its path in the run.
    files: dict[StoredPath, str] = Field(default_factory=dict)
    settings: dict[str, bool | int | float | str] = Field(default_factory=dict)
    acquisition: Acquisition | None = None
    bench: BenchIdentity
    group: int = 0

    @model_validator(mode="before")
    @classmethod
    def _migrate_version_1(cls, values: Any) -> Any:
        """Version 1 stored only a table, or null for a relay that is built into the bench."""
        if not isinstance(values, dict) or "kind" in values:
            return values
        if isinstance(table := values.get("table"), dict):
            return {"name": table.get("name"), "kind": Table.kind, **values}
        return {"name": BuiltInRelay.name, "kind": BuiltInRelay.kind, **values}

    @classmethod
    def from_relay(cls, relay: RelayUnderTest, role: Role, group: int, bench_info: BenchInfo) -> Self:
        table = None
        if isinstance(relay, Table):
            table = TableIdentity(name=relay.name, sha256=relay.sha256, crc=f"{relay.crc:08x}")
        return cls(
            name=relay.name,
            kind=relay.kind,
            table=table,
            files={path: hash_bytes(content) for path, content in get_relay_files(relay, role).items()},
            settings=dict(relay.settings),
            acquisition=relay.acquisition,
            bench=BenchIdentity(**{name: getattr(bench_info, name) for name in BenchIdentity.model_fields}),
            group=group,
        )


def get_relay_files(relay: RelayUnderTest, role: Role) -> Mapping[str, bytes]:
    """Return the files that a run stores for `relay`, by their path in the run."""
    return relay.get_stored_files(f"inputs/{role}")


def _get_software_versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("numpy", "scipy", "numba", "scikit-learn", "unicorn")}
    system = f"{platform.system()} {platform.machine()}"
    return {"rig": rig.__version__, "Python": platform.python_version(), **packages, "system": system}


class Manifest(Section):
    #: Version 2 adds the validation step, and its `defects` column.
    version: Literal[1, 2] = 2
    started: str
    origin: Origin
    criteria: Criteria
    parameters: dict[str, ColumnType]
    #: The outputs that the events give an expectation of their own.
    listed_outputs: tuple[str, ...] = ()
    relays: dict[Role, RelayIdentity]
    bench_sha256: str
    #: The training options of `rig qualify`.
    training: dict[str, Any] | None = None
    software: dict[str, str] = Field(default_factory=_get_software_versions)

    @field_validator("relays")
    @classmethod
    def _validate_relay_order(cls, relays: dict[Role, RelayIdentity]) -> dict[Role, RelayIdentity]:
        if list(relays)[:1] != ["relay"]:
            raise ValueError("the relay under test must come first")
        return relays

    @property
    def columns(self) -> dict[str, ColumnType]:
        """The columns that this release writes. A stored log's own header says which ones it has."""
        observed = (name for relay in self.relays.values() for name in relay.bench.outputs)
        outputs = get_output_columns(observed, self.listed_outputs) if self.version > 1 else {}
        return LEADING_COLUMNS | self.parameters | outputs | TRAILING_COLUMNS | self.parameters

    def list_differences(self, other: Manifest) -> list[str]:
        """Return the differences that prevent `other` from resuming this run."""
        stored, requested = self._get_identity(), other._get_identity()
        return [
            f"{name} was {stored.get(name, 'absent')} and is now {requested.get(name, 'absent')}"
            for name in stored | requested
            if stored.get(name) != requested.get(name)
        ]

    def _get_identity(self) -> dict[str, Any]:
        """Return the values that determine the run's results, by their description."""
        origin = self.origin
        identity: dict[str, Any] = {
            f"the {origin.kind}'s SHA-256": origin.sha256,
            "the number of shots": origin.shots,
            **{f"the events' {key}": value for key, value in origin.provenance.items()},
            "the bench file's SHA-256": self.bench_sha256,
            "the training": self.training,
            "the run format version": self.version,
            "the version of rig": self.software["rig"],
        }
        for role, relay in self.relays.items():
            identity[f"the {role}'s table"] = relay.table and f"{relay.table.name} ({relay.table.sha256})"
            if not relay.table:
                identity[f"the {role}"] = f"the {relay.kind} {relay.name}"
                identity |= {f"the SHA-256 of {path}": sha256 for path, sha256 in relay.files.items()}
                identity |= {f"the {role}'s setting {name}": value for name, value in relay.settings.items()}
                identity[f"the {role}'s acquisition"] = relay.acquisition
            identity[f"the {role}'s setting group"] = relay.group
            identity[f"the {role}'s outputs"] = ", ".join(relay.bench.outputs)
            identity[f"the {role}'s pacing"] = relay.bench.pacing
            identity |= {f"the {role}'s {key}": value for key, value in relay.bench.identities.items()}
        return identity
