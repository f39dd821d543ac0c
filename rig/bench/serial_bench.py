"""A bench file with one `[device]` and no instruments."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from rig.bench.connection import MICROCONTROLLER_EMULATORS, DeviceSection
from rig.bench.findings import EquipmentCheck, Finding
from rig.bench.interface import Bench, reject_relay
from rig.bench.reference import ReferenceBench
from rig.bench.relay_device import find_firmware
from rig.bench.streamed import StreamedBench
from rig.bench.wire.protocol import Capability
from rig.events import Events
from rig.files import Section, validate_model
from rig.relay.interface import BuiltInRelay, HostRelay, RelayUnderTest
from rig.relay.table import Table
from rig.shutdown import close_on_exit, handle_exit_signals


class _SerialBenchFile(Section):
    version: Literal[1] = 1
    device: DeviceSection


def bind_device(device: DeviceSection, relay: RelayUnderTest, bench_name: str) -> DeviceSection:
    """Return the `[device]` that runs `relay`, or raise InputError if `device` cannot."""
    if isinstance(relay, Table | BuiltInRelay):
        return device.with_firmware(None)
    firmware = find_firmware(relay)
    if firmware is None or not (device.port or device.emulator in MICROCONTROLLER_EMULATORS):
        reject_relay(bench_name, relay)
    firmware.build_image()
    return device.with_firmware(firmware)


@dataclass(frozen=True)
class SerialBenchDescription:
    name: str
    text: str
    device: DeviceSection

    min_block_size = 1
    trip_verifies_inputs = True
    transport_faults = ()

    @property
    def simulated(self) -> bool:
        return self.device.simulated

    @property
    def parallel(self) -> bool:
        return self.device.port is None

    def get_built_in_relay(self) -> BuiltInRelay:
        return BuiltInRelay(self.name)

    def connect_built_in_relay(self) -> BuiltInRelay:
        with self.open(arm=True) as bench:  # Reading a device's identity moves no pin.
            return bench.load(self.get_built_in_relay()).describe_built_in_relay()

    def bind_relay(self, relay: RelayUnderTest) -> Self:
        return type(self)(self.name, self.text, bind_device(self.device, relay, self.name))

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> None:
        """Do nothing: a serial link carries any sample."""

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> EquipmentCheck:
        from rig.bench.analog.wiring import build_test_table

        with self.open(arm=True) as bench:  # No shot starts, so no pin moves.
            has_own_algorithm = isinstance(bench, StreamedBench) and not (
                bench.device.identity.capabilities & Capability.TABLES
            )
            info = bench.load(
                relay or (self.get_built_in_relay() if has_own_algorithm else build_test_table())
            )
            bench.verify_trip_path()
        finding = Finding("device", True, "answers, and its trips are read over the same link")
        return EquipmentCheck(info.identities, [finding])

    @contextmanager
    def open(self, arm: bool = False) -> Iterator[Bench]:
        self.device.validate_arming(arm, self.name)
        with handle_exit_signals(), close_on_exit(StreamedBench(self.name, self.device)) as bench:
            yield bench


class ReferenceDescription(SerialBenchDescription):
    """The device `emulator = "reference"`, which is the host."""

    def bind_relay(self, relay: RelayUnderTest) -> Self:
        if not isinstance(relay, HostRelay):
            reject_relay(self.name, relay)
        return self

    @contextmanager
    def open(self, arm: bool = False) -> Iterator[Bench]:
        yield ReferenceBench(self.name)


def parse_description(name: str, path: Path, text: str, values: Mapping[str, Any]) -> SerialBenchDescription:
    """Validate `values`, read from the bench file at `path`, and return the description."""
    device = validate_model(_SerialBenchFile, values, path).device.resolve_image_path(path)
    description_class = ReferenceDescription if device.emulator == "reference" else SerialBenchDescription
    return description_class(name, text, device)
