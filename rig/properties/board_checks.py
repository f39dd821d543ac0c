"""Conformance checks that need an emulated board, because they break a part of it or watch its registers."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import unicorn

from rig.bench.emulators.microcontroller import Microcontroller
from rig.bench.emulators.virtual_port import VirtualPort
from rig.bench.interface import DeviceFaultError
from rig.bench.wire.device import Device
from rig.bench.wire.link import Link
from rig.bench.wire.protocol import Capability, Mode
from rig.properties import start_up
from rig.properties.checker import Checker

#: The watchdog's period is 0.5 s.
_RECOVERY_S = 0.7


def _get_nucleo(checker: Checker) -> Microcontroller | None:
    """Return the emulator, if its image declares itself as built on the Nucleo's board file."""
    return checker.connection.microcontroller if checker.identity.name == "nucleo" else None


def check_start_up(checker: Checker) -> None:
    """The board starts correctly, also without its external clock or its PLL"""
    monitor = checker.connection.monitor
    # The firmware of protocol version 1 has fewer pins.
    if not (monitor and _get_nucleo(checker) and checker.identity.version > 1):
        return
    for has_crystal, has_pll in ((True, True), (False, True), (True, False)):
        board, writes = Microcontroller(monitor.image, crystal=has_crystal), list[tuple[int, int]]()
        board.has_pll = has_pll
        monitor.attach_emulator(board)
        board.processor.engine.hook_add(
            unicorn.UC_HOOK_MEM_WRITE,
            lambda _engine, _access, address, _size, value, log: log.append((address, value & 0xFFFF_FFFF)),
            writes,
            start_up.PERIPHERAL_ADDRESSES[0],
            start_up.PERIPHERAL_ADDRESSES[-1],
        )
        identity = Device(Link(VirtualPort(board), checker.device.link.name)).identity
        start_up.check_start_up(writes, identity, has_crystal, has_pll)


def _check_recovery(checker: Checker, cause_failure: Callable[[], None], timeout_s: float) -> None:
    connection = checker.connection
    codes = np.full((1, checker.load_relay()), 30_000, np.int16)
    checker.device.start(marker_sample=0)
    checker.device.send_samples(codes)
    cause_failure()
    connection.wait_ticks(timeout_s * checker.identity.tick_hz)
    connection.take_pin_edges()
    checker.assert_equal(f"after {timeout_s:g} s, the set of closed pins", sorted(connection.closed_pins), [])
    with suppress(DeviceFaultError):
        checker.device.status()
        checker.assert_equal("the FRESH bit", False, True)
    connection.reconnect()


def check_watchdog(checker: Checker) -> None:
    """A hang resets the board, which opens its outputs"""
    if board := _get_nucleo(checker):
        _check_recovery(checker, board.halt, _RECOVERY_S)


def check_fault_handler(checker: Checker) -> None:
    """A processor fault resets the board at once, which opens its outputs"""
    if board := _get_nucleo(checker):
        _check_recovery(checker, board.raise_fault, 1e-3)


def check_converter_failure(checker: Checker) -> None:
    """A converter that does not work gives no samples, so it never reads as a quiet line"""
    connection = checker.connection
    is_own_board = checker.identity.name == connection.section.board_name
    if not (connection.emulator and is_own_board and checker.identity.capabilities & Capability.ANALOG):
        return
    if checker.load_relay() > checker.identity.analog_input_count:
        return
    checker.device.start(Mode.ANALOG, period_ticks=checker.period_ticks)
    connection.emulator.disconnect_adc()
    connection.pulse_sync()
    connection.wait_ticks(60 * checker.period_ticks)
    with suppress(DeviceFaultError):
        status = checker.device.status()
        checker.assert_equal("taken", status.taken, 0)
        checker.assert_equal("the presence of underruns", status.underruns > 0, True)
    connection.restart_device()
