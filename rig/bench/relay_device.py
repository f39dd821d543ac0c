"""A device whose firmware contains a user's C relay: its settings, its stack and the faults of that code."""

import struct
from typing import NamedTuple

from rig.bench.toolchain.relay_firmware import STACK_BYTES, RelayFirmware
from rig.bench.wire.device import Device
from rig.bench.wire.protocol import NEVER, Result
from rig.bench.wire.relay_requests import BODIES, DIGEST_MULTIPLIER, Fault, RelayRequest
from rig.errors import InputError, RigError
from rig.relay.code.c import CSource
from rig.relay.code.relay import CodeRelay
from rig.relay.interface import RelayUnderTest
from rig.relay.trace import RelayFault, RelayFaultError

_FAULT_DESCRIPTIONS: dict[int, tuple[RelayFault, str]] = {
    Fault.CRASH: ("crash", "crashed (an invalid address or instruction, or a failed assert)"),
    Fault.STACK_OVERFLOW: ("crash", f"had a stack overflow (the stack has {STACK_BYTES:,} bytes)"),
    Fault.TIMEOUT: ("timeout", "did not return within about 0.5 s (an endless loop)"),
}


class Diagnostics(NamedTuple):
    settings_digest: int
    #: The peak since the last START.
    stack_bytes: int
    fault: int
    fault_sample: int


def find_firmware(relay: RelayUnderTest) -> RelayFirmware | None:
    """Return the firmware that contains `relay`, or None unless it is C source."""
    if isinstance(relay, CodeRelay) and isinstance(relay.source, CSource):
        return RelayFirmware(relay.source, relay.configuration, relay.acquisition)
    return None


def install_relay(device: Device, firmware: RelayFirmware) -> dict[str, str]:
    """Verify that `device` runs `firmware`, send the settings, and return the image's sizes by name."""
    if device.identity.build != firmware.build_id:
        raise InputError(
            f"{device.link.name}: runs the build {device.identity.build}, but {firmware.source.name} with "
            f"this study is the build {firmware.build_id}. Run `rig build nucleo` with the same --relay, "
            "--study and --set, then `rig flash nucleo --image build/nucleo.bin`."
        )
    select_meter(device, slot_samples=0)
    for index, word in enumerate(firmware.setting_words.tolist()):
        _send_request(device, RelayRequest.SETTING, index=index, value=word)
    measure_stack(device, firmware)
    image = firmware.build_image()
    return {"flash_bytes": str(image.flash_bytes), "static_ram_bytes": str(image.ram_bytes)}


def measure_stack(device: Device, firmware: RelayFirmware) -> int:
    """Return the last shot's peak stack in bytes. Raise RigError unless the device has the settings."""
    diagnostics, expected_digest = _read_diagnostics(device), 0
    for word in firmware.setting_words.tolist():
        expected_digest = (expected_digest * DIGEST_MULTIPLIER + word) % 2**32
    if diagnostics.settings_digest != expected_digest:
        raise RigError(f"{device.link.name}: the device does not hold the settings that were sent to it.")
    return diagnostics.stack_bytes


def raise_relay_fault(device: Device) -> None:
    """After `device` has reset, raise RelayFaultError if the relay's code was the cause."""
    device.hello()
    diagnostics = _read_diagnostics(device)
    if diagnostics.fault in _FAULT_DESCRIPTIONS:
        fault, description = _FAULT_DESCRIPTIONS[diagnostics.fault]
        location = (
            "rig_reset_state"
            if diagnostics.fault_sample == NEVER
            else f"At sample {diagnostics.fault_sample}, rig_process_sample"
        )
        raise RelayFaultError(fault, f"{location} {description}, and the device reset.")


def select_meter(device: Device, **fields: int) -> None:
    """Run the wiring test's meter in the next shot instead of the relay, unless `slot_samples` is 0."""
    _send_request(device, RelayRequest.METER, **(dict.fromkeys(BODIES["meter"], 0) | fields))


def _read_diagnostics(device: Device) -> Diagnostics:
    payload = _send_request(device, RelayRequest.DIAGNOSTICS)
    try:
        values = struct.unpack(f"<{len(BODIES['diagnostics'])}I", payload)
    except struct.error:
        raise RigError(f"{device.link.name}: the reply to DIAGNOSTICS has {len(payload)} bytes.") from None
    return Diagnostics(**dict(zip(BODIES["diagnostics"], values, strict=True)))


def _send_request(device: Device, request: RelayRequest, **fields: int) -> bytes:
    """Send `request` with `fields` as its body, and return the payload of the reply."""
    values = [fields[name] for name in BODIES[request.name.lower()]] if fields else []
    reply = device.link.send_request(request, struct.pack(f"<{len(values)}I", *values))
    if reply.result != Result.OK:
        raise RigError(f"{device.link.name}: the device rejected {request.name} with result {reply.result}.")
    return reply.payload
