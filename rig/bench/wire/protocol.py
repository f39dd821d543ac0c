"""The wire protocol's constants, shared with the firmware and gateware. See docs/protocol.md."""

from enum import IntEnum, IntFlag

MIN_VERSION, VERSION = 1, 2
BAUD = 921_600
UART_BITS_PER_BYTE = 10
#: Type, sequence number, body and CRC, before COBS.
MAX_FRAME_BYTES = 254
REPLY_FLAG = 0x80
NEVER = 0xFFFF_FFFF
PROBE_FEATURES = 64
#: In analog mode, the periods from the sync edge to sample 0.
ANALOG_LEAD_SAMPLES = 32
#: A device ends its shot and opens its outputs after this time without a valid request.
HOST_TIMEOUT_S = 5
#: Every edge log holds at least this many unread records. One sample adds at most two.
MIN_EDGE_LOG_RECORDS = 64
#: The most edge records in one reply.
MAX_REPLY_EDGES = 16
#: An edge record has its ticks in this many low bits, and the outputs above them.
EDGE_TICK_BITS = 24
#: The outputs that the shipped devices declare. Output k of a table drives output k of the device.
TABLE_DEVICE_OUTPUTS = ("trip", "aux1", "aux2", "aux3", "aux4", "aux5", "aux6", "aux7")


class Request(IntEnum):
    HELLO = 1
    LOAD = 2
    COMMIT = 3
    START = 4
    SAMPLES = 5
    FINISH = 6
    STATUS = 7
    STOP = 8
    GROUP = 9
    PROBE = 10
    KEEP_ALIVE = 11
    EDGES = 12


class Result(IntEnum):
    OK = 0
    UNSUPPORTED = 1
    MALFORMED = 2
    OUT_OF_ORDER = 3
    TOO_LARGE = 4
    BAD_CRC = 5
    BAD_TABLE = 6
    NO_TABLE = 7
    NOT_RUNNING = 8


class State(IntFlag):
    FRESH = 1
    TABLE = 2
    RUNNING = 4
    TRIP = 8
    EDGE_OVERFLOW = 16


class Capability(IntFlag):
    TABLES = 1
    TIMED = 2
    ANALOG = 4
    EDGES = 8


class Mode(IntFlag):
    TIMED = 1
    END_AT_TRIP = 2
    ANALOG = 4


#: The fixed part of each body, as (field, struct code). Every field is little-endian, with no padding.
BODIES = {
    "ack": (("result", "B"), ("state", "B"), ("count", "I")),
    "identity": (
        ("version", "H"),
        ("capabilities", "H"),
        ("tick_hz", "I"),
        ("clock_ppm", "I"),
        ("table_bytes", "I"),
        ("window", "H"),
        ("queue_samples", "H"),
    ),
    "status": (
        ("taken", "I"),
        ("trip_sample", "I"),
        ("trip_ticks", "I"),
        ("release_sample", "I"),
        ("worst_ticks", "I"),
        ("sync_sample", "I"),
        ("sync_ticks", "I"),
        ("digest", "I"),
        ("table_crc", "I"),
        ("overruns", "H"),
        ("underruns", "H"),
        ("last_class", "H"),
        ("group", "H"),
    ),
    "load": (("offset", "I"),),
    "start": (("mode", "H"), ("group", "H"), ("period_ticks", "I"), ("marker_sample", "I")),
    "samples": (("first", "I"),),
    "group": (("at_sample", "I"), ("group", "H")),
    "probe": (("first", "H"),),
    "edges": (("first", "I"),),
    "edge": (("sample", "I"), ("ticks_and_outputs", "I")),
}
