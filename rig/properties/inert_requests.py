"""The requests that must have no effect in a device's current state, each with the reply that it must get."""

from collections.abc import Iterator
from typing import NamedTuple

from rig.bench.wire import frames
from rig.bench.wire.device import Identity
from rig.bench.wire.protocol import NEVER, PROBE_FEATURES, VERSION, Capability, Mode, Request, Result
from rig.properties.shot_model import ShotModel
from rig.relay.table import Table

#: Added to a valid value, these give values that a field of too few bits would take for the valid one.
_ALIASES = (1 << 8, 1 << 16, 1 << 31)


class InertRequest(NamedTuple):
    type: int
    body: bytes
    #: Any one of them is correct, where the request breaks several rules.
    results: tuple[Result, ...]
    #: The ack's count, if the protocol defines it.
    ack_count: int | None = 0


type _Entries = Iterator[tuple[str, InertRequest]]


def list_inert_requests(
    identity: Identity, table: Table | None, shot: ShotModel | None
) -> dict[str, InertRequest]:
    """Return the requests by description, for a device that holds `table` and runs `shot`."""
    entries = [*_list_general_requests(identity), *_list_starts(identity, table), *_list_samples(shot)]
    if identity.capabilities & Capability.TABLES:
        entries += _list_table_requests(table, shot)
    return dict(entries)


def _list_general_requests(identity: Identity) -> _Entries:
    for number in (0, max(Request) + 1, 16 + Request.STOP, 32 + Request.STOP, 64 + Request.STOP, 0x7F):
        yield f"a request of the unknown type {number}", InertRequest(number, b"", (Result.UNSUPPORTED,))
    yield "HELLO", InertRequest(Request.HELLO, b"", (Result.OK,))
    sizes = {Request.HELLO: 0, Request.STATUS: 0, Request.STOP: 0, Request.START: 12}
    if identity.version == VERSION:
        yield "KEEP_ALIVE", InertRequest(Request.KEEP_ALIVE, b"", (Result.OK, Result.UNSUPPORTED))
        yield (
            "KEEP_ALIVE with a body",
            InertRequest(Request.KEEP_ALIVE, b"\0", (Result.MALFORMED, Result.UNSUPPORTED)),
        )
    if identity.capabilities & Capability.EDGES:
        sizes[Request.EDGES] = 4
        for first in (1 << 24, 1 << 31, NEVER):
            body = frames.pack("edges", first=first)
            yield f"EDGES from {first}", InertRequest(Request.EDGES, body, (Result.OUT_OF_ORDER,), None)
    if identity.capabilities & Capability.TABLES:
        sizes |= {Request.COMMIT: 0, Request.PROBE: 2}
    for request, size in sizes.items():
        for length in (size - 1, size + 1, size + 4, size + 128)[size == 0 :]:
            yield (
                f"{request.name} of {length} bytes",
                InertRequest(request, bytes(length), (Result.MALFORMED,)),
            )


def _list_starts(identity: Identity, table: Table | None) -> _Entries:
    lacks_table = bool(identity.capabilities & Capability.TABLES) and not table

    def create_entry(result: Result, mode: int = 0, group: int = 0, period_ticks: int = 1000) -> _Entries:
        body = frames.pack("start", mode=mode, group=group, period_ticks=period_ticks, marker_sample=0)
        results = (result, Result.NO_TABLE) if lacks_table else (result,)
        yield (
            f"START with mode {mode}, group {group} and period {period_ticks}",
            InertRequest(Request.START, body, results),
        )

    if lacks_table:
        yield from create_entry(Result.NO_TABLE)
    for bit in range(len(Mode), 16):
        yield from create_entry(Result.UNSUPPORTED, mode=1 << bit)
    for group in (len(table.groups) if table else 1, 8, 1 << 8, 1 << 15):
        yield from create_entry(Result.MALFORMED, group=group)
    input_count = table.program.input_count if table else 0
    for mode in (Mode.TIMED, Mode.ANALOG):
        lacks_inputs = mode == Mode.ANALOG and input_count > identity.analog_input_count
        if not identity.capabilities & Capability[str(mode.name)] or lacks_inputs:
            yield from create_entry(Result.UNSUPPORTED, mode.value)
        elif mode == Mode.TIMED or table:
            yield from create_entry(Result.MALFORMED, mode.value, period_ticks=0)


def _list_samples(shot: ShotModel | None) -> _Entries:
    if shot is None:
        yield "FINISH", InertRequest(Request.FINISH, b"", (Result.NOT_RUNNING,))
        yield "SAMPLES", InertRequest(Request.SAMPLES, bytes(4), (Result.NOT_RUNNING,))
        return
    yield "FINISH with a body", InertRequest(Request.FINISH, b"\0", (Result.MALFORMED,))
    sample = b"\x7f" * 2 * shot.codes.shape[1]
    if shot.start.analog:
        yield "SAMPLES", InertRequest(Request.SAMPLES, bytes(4) + sample, (Result.UNSUPPORTED,))
        return
    # After a trip that ends the shot, the host cannot know how many of its frames had arrived.
    if shot.start.end_at_trip:
        return
    received_count = shot.received_count
    header = frames.pack("samples", first=received_count)
    yield "SAMPLES with no sample", InertRequest(Request.SAMPLES, header, (Result.OK,), received_count)
    for length in {0, 2, 3, 5, 3 + len(sample), 5 + len(sample), 2 + len(sample)} - {4}:
        body = (header + 2 * sample)[:length]
        yield f"SAMPLES of {length} bytes", InertRequest(Request.SAMPLES, body, (Result.MALFORMED,), None)
    for first in {0, received_count - 1, received_count + 1, *(received_count + k for k in _ALIASES)}:
        if 0 <= first != received_count:
            result = Result.OK if first < received_count else Result.OUT_OF_ORDER
            body = frames.pack("samples", first=first) + 2 * sample
            yield f"SAMPLES from {first}", InertRequest(Request.SAMPLES, body, (result,), received_count)


def _list_table_requests(table: Table | None, shot: ShotModel | None) -> _Entries:
    for first in (1, PROBE_FEATURES - 1, PROBE_FEATURES + 1, 2 * PROBE_FEATURES, 1 << 8, 1 << 15):
        body = frames.pack("probe", first=first)
        yield f"PROBE from {first}", InertRequest(Request.PROBE, body, (Result.MALFORMED,))
    for length in (0, 3, 5, 6, 7):
        yield f"LOAD of {length} bytes", InertRequest(Request.LOAD, bytes(length), (Result.MALFORMED,))
    if table:
        yield "COMMIT again", InertRequest(Request.COMMIT, b"", (Result.OK,), table.crc)
        for offset in (4, len(table.image), *_ALIASES):
            body = frames.pack("load", offset=offset) + bytes(4)
            yield f"LOAD at {offset}", InertRequest(Request.LOAD, body, (Result.OUT_OF_ORDER,), None)
    if not (shot and table):
        yield "GROUP", InertRequest(Request.GROUP, bytes(6), (Result.NOT_RUNNING,))
        return
    for length in (5, 7):
        yield f"GROUP of {length} bytes", InertRequest(Request.GROUP, bytes(length), (Result.MALFORMED,))
    for group in (len(table.groups), 1 << 8, 1 << 15):
        body = frames.pack("group", at_sample=0, group=group)
        yield f"GROUP {group}", InertRequest(Request.GROUP, body, (Result.MALFORMED,))
