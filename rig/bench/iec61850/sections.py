"""The schema of a bench file with a process bus. See docs/iec61850.md."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rig.bench.proofs import ProofSection
from rig.events import TRIP
from rig.expectations import OUTPUT_NAME
from rig.files import Section

#: The channels of a stream, in the order of its data set.
type Slot = Literal["ia", "ib", "ic", "in", "va", "vb", "vc", "vn"]
SLOTS: tuple[Slot, ...] = get_args(Slot.__value__)
MAX_STREAMS = 16
MAX_OUTPUTS = 16


class Profile(NamedTuple):
    #: For each cycle if `is_per_cycle`, and otherwise for each second.
    sample_count: int
    is_per_cycle: bool
    asdu_count: int

    def compute_rate_hz(self, frequency_hz: float) -> int:
        return round(self.sample_count * frequency_hz) if self.is_per_cycle else self.sample_count


PROFILES = {
    "9-2LE": Profile(80, True, 1),
    "9-2LE-256": Profile(256, True, 8),
    "61869-9": Profile(4800, False, 2),
    "61869-9-14400": Profile(14400, False, 6),
}


def _parse_profile(text: str) -> str:
    if text.upper() not in PROFILES:
        raise ValueError(f"must be one of {', '.join(PROFILES)}, not {text!r}")
    return text.upper()


def _parse_mac(text: str) -> str:
    if not re.fullmatch(r"[0-9A-Fa-f]{2}([:-][0-9A-Fa-f]{2}){5}", text.strip()):
        raise ValueError(f"{text!r} is not a MAC address such as 01:0C:CD:04:00:01")
    return text.strip().replace("-", ":").lower()


def _parse_app_id(value: object) -> object:
    """Read text as hexadecimal, as SCL files and relays' menus give an APPID."""
    if not isinstance(value, str):
        return value
    try:
        return int(value, 16)
    except ValueError:
        raise ValueError(f"{value!r} is not a hexadecimal APPID such as 0x4000") from None


Mac = Annotated[str, AfterValidator(_parse_mac)]
AppId = Annotated[int, Field(ge=0, le=0xFFFF), BeforeValidator(_parse_app_id)]
VisibleString = Annotated[str, Field(pattern=r"^[ -~]{1,129}$")]
Revision = Annotated[int, Field(ge=0, le=0xFFFFFFFF)]
MemberIndex = Annotated[int, Field(ge=0)]


class ProcessBusSection(Section):
    #: The Ethernet port, or None with [virtual].
    interface: str | None = Field(None, min_length=1, max_length=15)
    scl: Path | None = None
    #: By default that of the streams in `scl`, or else 9-2LE.
    profile: Annotated[str, AfterValidator(_parse_profile)] | None = None
    #: The test bit of each sample's quality, and the simulation bit of each frame's header.
    test: bool = True
    simulation: bool = True
    smp_synch: int = Field(2, ge=0, le=255)
    source_mac: Mac = "02:00:00:00:00:01"
    prefault_s: float | None = Field(None, ge=0, le=60)
    max_lateness_s: float = Field(250e-6, gt=0, le=1)
    max_prefault_lateness_s: float = Field(5e-3, gt=0, le=1)
    max_attempts: int = Field(20, ge=1, le=1000)
    goose_timeout_s: float = Field(5.0, gt=0, le=180)
    #: A bound on the delay between the kernel's timestamps and the relay's port, for both directions in sum.
    link_latency_s: float = Field(200e-6, ge=0, le=0.1)
    pcap_directory: Path | None = None


class StreamSection(Section):
    #: A SampledValueControl in the SCL file, which supplies the keys that are omitted here.
    control: str | None = None
    sv_id: VisibleString | None = None
    app_id: AppId | None = None
    mac: Mac | None = None
    conf_rev: Revision = 1
    vlan_id: int = Field(0, ge=0, le=4094)
    vlan_priority: int = Field(4, ge=0, le=7)
    #: The event's channel for each slot.
    signals: dict[Slot, str] = Field(min_length=1)


class OutputSection(Section):
    #: A GSEControl in the SCL file, which supplies the keys that are omitted here.
    control: str | None = None
    gocb_ref: VisibleString | None = None
    app_id: AppId | None = None
    mac: Mac | None = None
    conf_rev: Revision | None = None
    #: An index in the data set, indices into nested structures, or a name such as PTRC1.Tr.general.
    member: MemberIndex | Annotated[tuple[MemberIndex, ...], Field(min_length=1)] | str


class VirtualSection(Section):
    """The subscriber ahead of the simulated relay."""

    #: False takes samples in their order of arrival, whatever their smpCnt, quality and smpSynch.
    supervision: bool = True
    #: How long after its nominal time a frame is still used.
    buffer_s: float = Field(0.5e-3, ge=0, le=0.02)
    #: The longest run of missing samples that is interpolated. A longer one blocks the relay.
    max_gap_s: float = Field(0.5e-3, ge=0, le=1)


class BenchFile(Section):
    version: Literal[1] = 1
    frequency_hz: Literal[50, 60] | None = None
    process_bus: ProcessBusSection
    streams: tuple[StreamSection, ...] = Field((), max_length=MAX_STREAMS)
    outputs: dict[str, OutputSection] = Field(default_factory=dict, max_length=MAX_OUTPUTS)
    proof: tuple[ProofSection, ...] = ()
    virtual: VirtualSection | None = None

    @property
    def signal_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for stream in self.streams for name in stream.signals.values()))

    @model_validator(mode="after")
    def _validate_sections(self) -> Self:
        if (self.process_bus.interface is None) == (self.virtual is None):
            raise ValueError('give either process_bus.interface, such as "eth1", or [virtual]')
        if invalid_names := [name for name in self.outputs if not OUTPUT_NAME.fullmatch(name)]:
            raise ValueError(f"outputs.{invalid_names[0]}: a name has only letters, digits and underscores")
        if (self.outputs or not self.virtual) and TRIP not in self.outputs:
            raise ValueError("outputs.trip must give the GOOSE member that carries the trip")
        if self.virtual:
            if self.proof:
                raise ValueError("[[proof]] is for a relay on an interface. Remove it, or [virtual]")
            return self
        if not (self.streams and self.frequency_hz):
            raise ValueError("a relay on an interface needs frequency_hz and at least one [[streams]]")
        if not any(proof.expect == "trip" for proof in self.proof):
            raise ValueError(
                "a relay on an interface needs a [[proof]] that trips it. Otherwise a relay that ignores "
                "the streams would count as secure"
            )
        for number, proof in enumerate(self.proof, 1):
            if names := [name for name in (*proof.healthy, *proof.fault) if name not in self.signal_names]:
                raise ValueError(f"proof[{number}]: no stream carries the signal {names[0]}")
            if names := [name for name in proof.outputs if name not in self.outputs]:
                raise ValueError(f"proof[{number}]: [outputs] has no {names[0]}")
        return self
