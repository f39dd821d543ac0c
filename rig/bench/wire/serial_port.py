"""Opening a serial port or a pyserial URL for the wire protocol."""

import sys
from contextlib import suppress

import serial

from rig.bench.wire.link import READ_TIMEOUT_S
from rig.errors import RigError

_WRITE_TIMEOUT_S = 2.0

#: What pyserial raises for a setting that the port's driver rejects.
_SETTING_ERRORS: tuple[type[Exception], ...] = (ValueError, NotImplementedError)
if sys.platform != "win32":
    import termios

    _SETTING_ERRORS += (termios.error,)


def open_port(name: str, baud: int) -> serial.Serial:
    """Open the port or URL `name` at `baud`, 8N1, with no flow control. Raise RigError on failure."""
    # pyserial's RFC 2217 client rejects a write timeout. Its socket has a timeout of its own.
    write_timeout_s = None if name.lower().startswith("rfc2217://") else _WRITE_TIMEOUT_S
    try:
        port = serial.serial_for_url(
            name, baud, timeout=READ_TIMEOUT_S, write_timeout=write_timeout_s, exclusive=True
        )
    except OSError as error:
        raise RigError(f"{name}: cannot be opened: {error.strerror or error}.") from None
    except _SETTING_ERRORS as error:
        raise RigError(
            f"{name}: cannot be opened at {baud:,} baud: {error.args[-1] if error.args else 'unsupported'}. "
            "Check port and baud in the bench file."
        ) from None
    if sys.platform == "linux" and isinstance(port, serial.Serial):
        # This lowers an FTDI bridge's latency timer from 16 ms to 1 ms. Drivers with no timer may reject it.
        with suppress(ValueError):
            port.set_low_latency_mode(True)
    return port
