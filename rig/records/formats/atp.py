"""ATP's plot files (.pl4) in the PISA binary form."""

import struct
from pathlib import Path

import numpy as np

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.formats.columns import build_record
from rig.records.record import MAX_CHANNELS, MAX_DATA_BYTES, Channel, Record

SUFFIXES: tuple[str, ...] = (".pl4",)

_SIGNATURE = b"\x84"
_HEADER_BYTES = 80
_COUNTS_OFFSET = 48
_CHANNEL = struct.Struct("3xc6s6s")
#: The name prefix and the unit of each type digit: node voltage, branch voltage, branch current, TACS.
_TYPES = {b"4": ("v", "V"), b"8": ("v", "V"), b"9": ("i", "A"), b"2": ("tacs", "")}


def find_files(path: Path) -> tuple[Path, ...]:
    return (path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    (path,) = files
    content = read_bytes(path, MAX_DATA_BYTES)
    if not content.startswith(_SIGNATURE):
        raise InputError(
            f"{path}: byte 0 is not 0x84, so this is not a .pl4 file in the PISA form. "
            "Set NEWPL4 to 2 in ATP's STARTUP file, or export it as .MAT or COMTRADE."
        )
    if len(content) < _HEADER_BYTES:
        raise InputError(f"{path}: is truncated at byte {len(content)}, inside its header.")
    # The offsets count from 1, as Fortran does.
    doubled_count, start, stop = struct.unpack_from("<3I", content, _COUNTS_OFFSET)
    channel_count, start, stop = doubled_count // 2, start - 1, stop - 1
    names_stop = _HEADER_BYTES + channel_count * _CHANNEL.size
    if doubled_count % 2 or not 0 < channel_count <= MAX_CHANNELS or not names_stop <= start <= stop:
        raise InputError(
            f"{path}: the header at byte {_COUNTS_OFFSET} is corrupt: it declares {doubled_count / 2:g} "
            f"channels, with samples from byte {start:,} to {stop:,}."
        )
    if len(content) < stop:
        raise InputError(f"{path}: is truncated at byte {len(content):,} of the {stop:,} that it declares.")
    row_bytes = 4 * (channel_count + 1)
    row_count, stray_bytes = divmod(stop - start, row_bytes)
    if stray_bytes or content[stop:].strip(b"\0\x1a"):
        raise InputError(
            f"{path}: has stray data from byte {stop - stray_bytes:,}, after {row_count:,} rows of "
            f"{row_bytes} bytes. Its header does not match its samples."
        )
    rows = np.frombuffer(content, "<f4", row_count * (channel_count + 1), start).reshape(-1, row_bytes // 4)
    return build_record(
        files,
        "ATP PL4",
        [
            _build_channel(type_digit, from_node, to_node, encoding or "latin-1")
            for type_digit, from_node, to_node in _CHANNEL.iter_unpack(content[_HEADER_BYTES:names_stop])
        ],
        rows[:, 0],
        rows[:, 1:].T,
        lambda index: f"{path}: byte {start + index * row_bytes:,}",
        started=content[1:20].decode("latin-1").strip(" \0"),
    )


def _build_channel(type_digit: bytes, from_node: bytes, to_node: bytes, encoding: str) -> Channel:
    prefix, unit = _TYPES.get(type_digit, ("signal", ""))
    nodes = [name for node in (from_node, to_node) if (name := node.decode(encoding, "replace").strip(" \0"))]
    # ATPDraw appends the phase to a node's name.
    phase = next((node[-1] for node in nodes if node[-1] in "ABC"), "")
    return Channel(f"{prefix}:{'-'.join(nodes)}", unit, phase, needs_factor=not unit)
