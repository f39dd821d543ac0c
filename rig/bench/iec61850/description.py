"""A validated bench file with a process bus: its dry run, its check, and opening the bench."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from rig.bench.connection import DeviceSection
from rig.bench.findings import EquipmentCheck, Finding
from rig.bench.iec61850.bench import ProcessBusBench, bind_setup, sample_event
from rig.bench.iec61850.faults import FAULTS
from rig.bench.iec61850.sections import BenchFile
from rig.bench.iec61850.setup import BusSetup
from rig.bench.interface import GeneratorEstimate
from rig.errors import InputError
from rig.events import Events
from rig.files import validate_model
from rig.relay.interface import BuiltInRelay, RelayUnderTest
from rig.shutdown import close_on_exit


def parse_description(name: str, path: Path, text: str, values: Mapping[str, Any]) -> _Description:
    """Validate `values`, read from the bench file at `path`, and return the description."""
    setup = BusSetup.from_bench_file(path, validate_model(BenchFile, values, path))
    return (VirtualDescription if setup.file.virtual else LiveDescription)(name, text, setup)


@dataclass(frozen=True)
class _Description:
    name: str
    text: str
    setup: BusSetup

    #: A relay can trip although it ignores one of the streams.
    trip_verifies_inputs = False
    transport_faults = tuple(FAULTS)

    def get_built_in_relay(self) -> BuiltInRelay:
        setup = self.setup
        return BuiltInRelay(self.name, setup.signal_names, setup.output_names, setup.frequency_hz)

    def connect_built_in_relay(self) -> BuiltInRelay:
        relay = self.get_built_in_relay()
        self.bind_relay(relay)
        return relay

    def bind_relay(self, relay: RelayUnderTest) -> Self:
        bind_setup(self.setup, relay)
        return self


class VirtualDescription(_Description):
    """The host executes the relay behind a simulated subscriber. No socket is opened."""

    simulated = True
    parallel = True
    min_block_size = 1
    device = DeviceSection(emulator="reference")

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> None:
        """Do nothing: no equipment is at risk, and each shot is validated as it is played."""

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> EquipmentCheck:
        with self.open() as bench:
            identities = bench.load(relay).identities if relay else {}
        return EquipmentCheck(identities, [Finding("process bus", None, "is simulated, and has no wiring")])

    @contextmanager
    def open(self, arm: bool = False) -> Iterator[ProcessBusBench]:
        yield ProcessBusBench(self.name, self.setup, None)


class LiveDescription(_Description):
    """A black box on an Ethernet port."""

    simulated = False
    parallel = False
    #: A trip path check takes as long as a few shots.
    min_block_size = 25
    device = None

    def validate_run(self, relay: RelayUnderTest, batches: Iterable[Events]) -> GeneratorEstimate:
        duration_s = 0.0
        for events in batches:
            for index in range(len(events)):
                duration_s += sample_event(self.setup, relay, events[index : index + 1])[0].duration_s
        commands = [
            f"{self.setup.file.process_bus.interface}: {name}: {text}"
            for name, text in self.setup.describe_streams().items()
        ]
        return {"peak_v": {}, "limit_v": {}, "duration_s": duration_s, "commands": commands}

    def check_equipment(self, relay: RelayUnderTest | None, arm: bool) -> EquipmentCheck:
        relay = relay or self.get_built_in_relay()
        self.bind_relay(relay)
        with self._open_port() as bench:
            identities, findings = bench.load(relay).identities, [bench.check_publishers()]
            if arm:
                findings += bench.check_wiring()
            else:
                findings.append(Finding("streams", None, "testing them publishes frames, which needs --arm"))
        return EquipmentCheck(identities, findings, is_complete=arm)

    @contextmanager
    def open(self, arm: bool = False) -> Iterator[ProcessBusBench]:
        if not arm:
            raise InputError(
                f"{self.setup.path.name}: publishes fault currents on "
                f"{self.setup.file.process_bus.interface}, "
                "which can trip every relay that subscribes. Isolate that network from any substation, see "
                "the streams with --dry-run, then allow it with --arm. No frame was sent."
            )
        with self._open_port() as bench:
            yield bench

    @contextmanager
    def _open_port(self) -> Iterator[ProcessBusBench]:
        from rig.bench.iec61850.live import EthernetPort

        with close_on_exit(EthernetPort(str(self.setup.file.process_bus.interface))) as port:
            yield ProcessBusBench(self.name, self.setup, port)
