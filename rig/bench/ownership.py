"""Locks that give a serial port or an instrument one owner, however its address is spelled."""

import hashlib
import re
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import filelock

from rig.errors import RigError
from rig.shipped import get_cache_directory

#: An instrument that answers as a VXI-11 or HiSLIP device also answers on one of these raw SCPI ports.
_SCPI_PORTS = (5025, 5555)


def create_lock(key: str) -> filelock.BaseFileLock:
    """Return this user's lock for `key`. The operating system releases it when its process ends."""
    return filelock.FileLock(
        get_cache_directory("owners") / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.lock"
    )


@contextmanager
def lock_address(address: str) -> Iterator[None]:
    """Lock the port or instrument at `address`. Raise RigError if another run of this user has it."""
    with ExitStack() as stack:
        for key in _compute_lock_keys(address):
            try:
                stack.enter_context(create_lock(key).acquire(blocking=False))
            except filelock.Timeout:
                raise RigError(
                    f"{address}: is in use by another run. Wait for it to end, or stop it."
                ) from None
        yield


def _compute_lock_keys(address: str) -> list[str]:
    """Return the canonical names of `address`: a pyserial URL, a VISA resource or a serial port."""
    with suppress(ValueError):  # Opening a malformed address reports the cause.
        if "://" in address:
            url = urlsplit(address)
            return [_format_tcp_key(url.hostname, url.port)] if url.hostname and url.port else [address]
        if "::" in address or address.upper().startswith("ASRL"):
            return _compute_visa_keys(address)
    return [_format_serial_key(address)]


def _compute_visa_keys(address: str) -> list[str]:
    from pyvisa import rname

    match resource := rname.parse_resource_name(address.upper()):
        case rname.TCPIPSocket():
            return [_format_tcp_key(resource.host_address, int(resource.port))]
        case rname.TCPIPInstr() if resource.lan_device_name.upper() in ("INST0", "HISLIP0"):
            return [_format_tcp_key(resource.host_address, port) for port in _SCPI_PORTS]
        case rname.TCPIPInstr():
            return [_format_tcp_key(resource.host_address, resource.lan_device_name)]
        case rname.USBInstr():
            vendor_id, product_id = int(resource.manufacturer_id, 0), int(resource.model_code, 0)
            return [f"usb:{vendor_id}:{product_id}:{resource.serial_number}"]
        case rname.ASRLInstr():
            port = address[len("ASRL") :].partition("::")[0]
            return [_format_serial_key(f"COM{port}" if port.isdecimal() else port)]
    return [str(resource)]


def _format_tcp_key(host: str, endpoint: int | str) -> str:
    with suppress(OSError):
        host = socket.gethostbyname(host)
    return f"tcp:{host.lower()}:{endpoint}"


def _format_serial_key(port: str) -> str:
    windows_port = re.fullmatch(r"(?:\\\\\.\\)?(COM\d+):?", port.upper())
    return windows_port[1] if windows_port else str(Path(port).resolve())
