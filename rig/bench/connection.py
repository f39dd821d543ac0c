"""The `[device]` section of a bench file, and connecting to the device that it describes."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from rig.bench.emulators.virtual_port import VirtualPort
from rig.bench.ownership import lock_address
from rig.bench.pinouts import PINOUTS
from rig.bench.wire import protocol
from rig.bench.wire.device import Device
from rig.bench.wire.link import Link
from rig.bench.wire.serial_port import open_port
from rig.errors import InputError, RigError
from rig.files import Section
from rig.shutdown import defer_signals, handle_exit_signals

if TYPE_CHECKING:
    from rig.bench.toolchain.relay_firmware import RelayFirmware

#: How long a lost port may take to return, as after a USB reset.
RECONNECT_TIMEOUT_S = 10.0
_RECONNECT_INTERVAL_S = 0.25
_STOP_ATTEMPTS = 3
MICROCONTROLLER_EMULATORS = ("unicorn", "qemu")
#: Each has `create_emulator(section)`. They are slow to import, so they are imported on demand.
_IN_PROCESS_EMULATOR_MODULES = {
    "unicorn": "rig.bench.emulators.microcontroller",
    "gateware": "rig.bench.emulators.gateware",
}


class DeviceSection(Section):
    #: A real board's serial port, or a pyserial URL.
    port: str | None = Field(None, min_length=1)
    baud: int = Field(protocol.BAUD, ge=300, le=20_000_000)
    emulator: Literal["reference", "unicorn", "qemu", "gateware"] | None = None
    #: The image that the emulator runs instead of the shipped one.
    image: Path | None = None
    #: The board that the gateware is simulated for, or that is on `port`.
    board: str | None = None
    #: By default timed on a port, if the device can, and stepped in an emulator.
    pacing: Literal["stepped", "timed"] | None = None
    #: Whether `port` connects to an emulator instead of a physical board.
    emulated: bool = False
    #: Not a path, so that a worker on another computer can build it.
    _firmware: RelayFirmware | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _validate_keys(self) -> Self:
        if (self.port is None) == (self.emulator is None):
            raise ValueError('give either port, such as "COM5" or "/dev/ttyACM0", or emulator')
        if self.image and self.emulator in (None, "reference"):
            raise ValueError("image needs an emulator that runs it. `rig flash` puts an image on a board")
        if self.board and self.emulator not in ("gateware", None):
            raise ValueError('board is for a port, or for emulator = "gateware"')
        if self.board and self.port and self.board.lower() not in PINOUTS:
            raise ValueError(f"board must be one of {', '.join(PINOUTS)}. Omit it for a board of your own")
        if self.pacing == "timed" and self.emulator in ("reference", "qemu"):
            raise ValueError(f'the emulator "{self.emulator}" has only stepped pacing')
        return self

    @property
    def simulated(self) -> bool:
        return self.emulated or self.emulator is not None

    @property
    def board_name(self) -> str | None:
        """The board, as far as the bench file determines it."""
        default = {"unicorn": "nucleo", "qemu": "nucleo", "gateware": "icebreaker"}.get(self.emulator or "")
        return self.board.lower() if self.board else default

    def validate_arming(self, arm: bool, bench_name: str) -> None:
        """Raise InputError if the device is physical and `arm` is not set."""
        if not (arm or self.simulated):
            raise InputError(
                f"{bench_name}: shots switch the trip and marker pins of the device on {self.port}. "
                "Isolate them from any breaker, then allow this with --arm. If an emulator is behind that "
                "port, set emulated = true under [device]. No output was switched on."
            )

    def with_firmware(self, firmware: RelayFirmware | None) -> Self:
        """Return a copy whose emulator runs `firmware`, unless the bench file names an image."""
        section = self.model_copy()
        section._firmware = firmware if self.emulator in MICROCONTROLLER_EMULATORS else None
        return section

    def find_image(self) -> Path | None:
        """Return the image that the emulator runs, building it if necessary; None for the shipped one."""
        return self.image or (self._firmware.build_image().path if self._firmware else None)

    def resolve_image_path(self, bench_file: Path) -> Self:
        """Return a copy whose image path is absolute, resolved from the directory of `bench_file`."""
        return self.model_copy(update={"image": self.image and (bench_file.parent / self.image).absolute()})


@contextmanager
def connect(section: DeviceSection, timeout_s: float = 0.0) -> Iterator[Device]:
    """Open the port or start the emulator of `section`, and yield its device. Leaving sends STOP to a port.

    A port that cannot be opened, or does not answer HELLO, is tried again for `timeout_s`.
    """
    with handle_exit_signals(), ExitStack() as stack:
        if section.port:
            stack.enter_context(lock_address(section.port))
            yield _wait_for_device(stack, section.port, section.baud, timeout_s)
        elif section.emulator == "qemu":
            from rig.bench.emulators import qemu

            port = stack.enter_context(
                open_port(stack.enter_context(qemu.run_qemu(section.find_image())), section.baud)
            )
            yield Device(Link(port, "QEMU", qemu.EXTRA_TIMEOUT_S), qemu.CLOCK_DESCRIPTION, qemu.TICK_HZ)
        else:
            emulator = import_module(_IN_PROCESS_EMULATOR_MODULES[str(section.emulator)]).create_emulator(
                section
            )
            virtual_port = stack.enter_context(VirtualPort(emulator, section.baud))
            yield Device(Link(virtual_port, f"The emulated device ({section.emulator})"), emulator.clock)


def _wait_for_device(stack: ExitStack, port_name: str, baud: int, timeout_s: float) -> Device:
    deadline_s = time.monotonic() + timeout_s
    while True:
        try:
            return stack.enter_context(_open_device(port_name, baud))
        except RigError as error:
            if not timeout_s:
                raise
            if time.monotonic() >= deadline_s:
                raise RigError(f"{error} Reconnecting was tried for {timeout_s:g} s.") from None
        time.sleep(_RECONNECT_INTERVAL_S)


@contextmanager
def _open_device(port_name: str, baud: int) -> Iterator[Device]:
    with open_port(port_name, baud) as port:
        device = Device(Link(port, port_name))
        try:
            yield device
        finally:
            # A new Link bypasses any faults that a stress test injects into the device's link.
            link = Link(port, port_name)
            with defer_signals(), suppress(RigError):
                for _ in range(_STOP_ATTEMPTS):
                    if link.exchange_frame(protocol.Request.STOP):
                        break
