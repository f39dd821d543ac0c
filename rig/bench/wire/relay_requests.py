"""The requests that only the firmware of a C relay has. See "C relays" in docs/protocol.md."""

from enum import IntEnum

#: The digest of the settings is d = d * DIGEST_MULTIPLIER + word for each, modulo 2^32.
DIGEST_MULTIPLIER = 0x9E37_79B1


class RelayRequest(IntEnum):
    SETTING = 64
    DIAGNOSTICS = 65
    METER = 66


class Fault(IntEnum):
    """Why the relay's code caused the board's last reset."""

    NONE = 0
    CRASH = 1
    STACK_OVERFLOW = 2
    TIMEOUT = 3


#: The fields of each body. Each is a little-endian u32.
BODIES = {
    "setting": ("index", "value"),
    "diagnostics": ("settings_digest", "stack_bytes", "fault", "fault_sample"),
    "meter": ("slot_samples", "half_cycle_samples", "in_phase_sample", "quadrature_sample"),
}
