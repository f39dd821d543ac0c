"""A bench file with its streams and outputs resolved, from its own keys, its SCL file or a relay."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from rig.bench.iec61850.scl import SclFile
from rig.bench.iec61850.sections import (
    PROFILES,
    SLOTS,
    BenchFile,
    OutputSection,
    Profile,
    Slot,
    StreamSection,
)
from rig.errors import InputError
from rig.events import TRIP, get_input_unit
from rig.files import Section, validate_model
from rig.relay.interface import RelayUnderTest

_LIVE_PREFAULT_S = 1.0
_MAX_RATE_HZ = 0xFFFF  # smpCnt has 16 bits.
_MAX_ASDU_COUNT = 8


@dataclass(frozen=True)
class Subscription:
    """One GOOSE control block, with the indices in its data set of each output that it carries."""

    gocb_ref: str
    app_id: int
    mac: str | None
    conf_rev: int | None
    members: Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class BusSetup:
    path: Path
    file: BenchFile
    profile: Profile
    #: Each has its sv_id, app_id and mac.
    streams: tuple[StreamSection, ...]
    subscriptions: tuple[Subscription, ...]
    frequency_hz: float | None
    scl_identity: str | None

    @classmethod
    def from_bench_file(cls, path: Path, bench_file: BenchFile) -> Self:
        bus = bench_file.process_bus
        scl = SclFile(path.parent / bus.scl) if bus.scl else None
        profiles = {"process_bus.profile": PROFILES[bus.profile]} if bus.profile else {}
        streams = []
        for number, stream in enumerate(bench_file.streams, 1):
            location = f"{path}: streams[{number}]"
            defaults: dict[str, Any] = {}
            if stream.control:
                defaults, profile = _require_scl(scl, location).find_stream(stream.control, location)
                profiles |= {stream.control: profile} if profile else {}
            elif bench_file.virtual:
                defaults = _get_virtual_address(number)
            streams.append(_complete_section(stream, defaults, ("sv_id", "app_id", "mac"), location))
        if len({stream.sv_id for stream in streams}) < len(streams):
            raise InputError(f"{path}: two streams have the same sv_id.")
        return cls(
            path.absolute(),
            bench_file,
            _select_profile(profiles, bench_file.frequency_hz or 50, path),
            tuple(streams),
            _resolve_subscriptions(bench_file.outputs, scl, path),
            bench_file.frequency_hz,
            f"{scl.path.name}, SHA-256 {scl.sha256}" if scl else None,
        )

    @property
    def rate_hz(self) -> int:
        assert self.frequency_hz
        return self.profile.compute_rate_hz(self.frequency_hz)

    @property
    def prefault_s(self) -> float:
        """The least time from a shot's first frame to inception. A simulated relay needs no recovery."""
        prefault_s = self.file.process_bus.prefault_s
        return prefault_s if prefault_s is not None else 0.0 if self.file.virtual else _LIVE_PREFAULT_S

    @property
    def signal_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for stream in self.streams for name in stream.signals.values()))

    @property
    def output_names(self) -> tuple[str, ...]:
        names = (name for subscription in self.subscriptions for name in subscription.members)
        return tuple(dict.fromkeys((TRIP, *names)))

    def describe_streams(self) -> dict[str, str]:
        """Return each stream's address, rate, marks and signals, for reports and dry runs."""
        bus = self.file.process_bus
        marks = " and ".join(name for name in ("test", "simulation") if getattr(bus, name))
        return {
            f"stream {stream.sv_id}": f"{stream.mac}, APPID 0x{stream.app_id:04X}, {self.rate_hz} samples/s, "
            f"{self.profile.asdu_count} per frame, smpSynch {bus.smp_synch}, "
            f"{f'marked as {marks}' if marks else 'NOT marked as test or simulation'}: "
            f"{' '.join(stream.signals.values())}"
            for stream in self.streams
        }

    def complete_for_relay(self, relay: RelayUnderTest) -> Self:
        """Return this virtual bench with the streams and outputs of `relay` where the file lists none."""
        location = self.path.name
        if positions := [name for name in relay.input_names if not get_input_unit(name)]:
            raise InputError(
                f"{location}: Sampled Values cannot carry the breaker position {positions[0]}. "
                f"Give --bench {relay.default_bench}."
            )
        frequency_hz = relay.frequency_hz or self.frequency_hz or 50.0
        if self.frequency_hz not in (None, frequency_hz):
            raise InputError(
                f"{location}: has frequency_hz = {self.frequency_hz}, but the relay is set for "
                f"{frequency_hz:g} Hz."
            )
        members = {name: (index,) for index, name in enumerate(relay.output_names)}
        default_subscription = Subscription("RIG_RELAYLD0/LLN0$GO$gcbOutputs", 1, None, 1, members)
        setup = replace(
            self,
            frequency_hz=frequency_hz,
            streams=self.streams or _assign_streams(relay.input_names),
            subscriptions=self.subscriptions or (default_subscription,),
        )
        if names := [name for name in relay.input_names if name not in setup.signal_names]:
            raise InputError(f"{location}: no stream carries the relay's inputs {', '.join(names)}.")
        if names := [name for name in setup.output_names if name not in relay.output_names]:
            raise InputError(
                f"{location}: outputs.{names[0]}: the relay has no such output, only "
                f"{', '.join(relay.output_names)}."
            )
        return setup


def _require_scl(scl: SclFile | None, location: str) -> SclFile:
    if scl is None:
        raise InputError(f"{location}: control names a block in an SCL file. Give process_bus.scl.")
    return scl


def _complete_section[Model: Section](
    section: Model, defaults: Mapping[str, Any], required_keys: Sequence[str], location: str
) -> Model:
    """Return `section` with `defaults` for the keys that the bench file omits."""
    values = {key: value for key, value in defaults.items() if value is not None}
    values |= section.model_dump(exclude_unset=True)
    if missing_keys := [key for key in required_keys if key not in values]:
        raise InputError(
            f"{location}: needs {', '.join(missing_keys)}, or a control whose address is in the SCL file."
        )
    return validate_model(type(section), values, location)


def _select_profile(profiles: Mapping[str, Profile], frequency_hz: float, path: Path) -> Profile:
    """Return the profile that all sources in `profiles` agree on; 9-2LE if there is none."""
    layouts = {name: (item.compute_rate_hz(frequency_hz), item.asdu_count) for name, item in profiles.items()}
    is_valid = all(
        0 < rate_hz <= _MAX_RATE_HZ and 0 < count <= _MAX_ASDU_COUNT and rate_hz % count == 0
        for rate_hz, count in layouts.values()
    )
    if len(set(layouts.values())) > 1 or not is_valid:
        details = "; ".join(
            f"{name} has {rate_hz} samples/s and {count} per frame"
            for name, (rate_hz, count) in layouts.items()
        )
        raise InputError(
            f"{path}: all streams need one rate, of at most {_MAX_RATE_HZ} samples/s and a multiple of the "
            f"1 to {_MAX_ASDU_COUNT} samples per frame, but {details}."
        )
    return next(iter(profiles.values()), PROFILES["9-2LE"])


def _resolve_subscriptions(
    outputs: Mapping[str, OutputSection], scl: SclFile | None, path: Path
) -> tuple[Subscription, ...]:
    members_by_block: dict[tuple[Any, ...], dict[str, tuple[int, ...]]] = {}
    for name, output in outputs.items():
        location, defaults = f"{path}: outputs.{name}", {}
        if output.control:
            defaults = _require_scl(scl, location).find_output(output.control, output.member, location)
        member = defaults.get("member", output.member)
        if isinstance(member, str):
            raise InputError(f"{location}: a member's name needs a control. Give one, or the member's index.")
        output = _complete_section(output, defaults, ("gocb_ref", "app_id"), location)
        members = members_by_block.setdefault(
            (output.gocb_ref, output.app_id, output.mac, output.conf_rev), {}
        )
        indices = (member,) if isinstance(member, int) else member
        if others := [
            other for other, used in members.items() if used[: len(indices)] == indices[: len(used)]
        ]:
            raise InputError(f"{location}: has the same member as outputs.{others[0]}.")
        members[name] = indices
    return tuple(
        Subscription(gocb_ref, app_id, mac, conf_rev, members)
        for (gocb_ref, app_id, mac, conf_rev), members in members_by_block.items()
    )


def _get_virtual_address(number: int) -> dict[str, Any]:
    return {
        "sv_id": f"RIG_MU{number:02d}01",
        "app_id": 0x3FFF + number,
        "mac": f"01:0c:cd:04:00:{number:02x}",
    }


def _assign_streams(input_names: Sequence[str]) -> tuple[StreamSection, ...]:
    """Return one stream for each prefix, as in hv_ia and lv_ia, and one for each other input."""
    signals_by_prefix: dict[tuple[str, bool], dict[Slot, str]] = {}
    for name in input_names:
        default_slot: Slot = "va" if get_input_unit(name) == "V" else "ia"
        slot = next((slot for slot in SLOTS if re.search(f"(^|_){slot}$", name)), None)
        key = (name[:-2], True) if slot else (name, False)
        signals_by_prefix.setdefault(key, {})[slot or default_slot] = name
    return tuple(
        StreamSection(signals=signals, **_get_virtual_address(number))
        for number, signals in enumerate(signals_by_prefix.values(), 1)
    )
