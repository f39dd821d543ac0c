"""The variables of a .mat file of version 5 to 7, which scipy reads once its structure has been validated.

scipy trusts the type codes and the sizes in a file, so a corrupt one can crash it or exhaust memory.
"""

import io
import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.record import MAX_DATA_BYTES

MAX_NESTING_DEPTH = 16
MAX_ARRAY_COUNT = 200_000

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED, _UTF16 = 14, 15, 17
_ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8, 16: 1, 17: 2, 18: 4}
_CELL, _STRUCT, _CHAR, _OPAQUE = 1, 2, 4, 17
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800


def read_v5_variables(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the variables of the file at `path`, and the names of those that are or contain objects."""
    from scipy.io import loadmat

    content = read_bytes(path, MAX_DATA_BYTES)
    if content[124:_HEADER_BYTES] not in (b"\0\x01IM", b"\x01\0MI"):
        raise InputError(
            f"{path}: has no .mat version at byte 124 of its {len(content):,}. If it is text, name it .txt."
        )
    validator = _Validator("<" if content[126:128] == b"IM" else ">")
    variables: dict[str, Any] = {}
    object_names, offset = [], _HEADER_BYTES
    try:
        for type_code, data, next_offset in validator.iter_elements(memoryview(content), _HEADER_BYTES):
            if type_code == _COMPRESSED:
                type_code, data, _ = next(validator.iter_elements(validator.decompress(data)), (0, data, 0))
            validator.has_object = False
            name, parts = validator.rebuild_matrix(type_code, data, 0)
            if validator.has_object:
                object_names.append(name)
            if name and len(parts) > 1:
                with warnings.catch_warnings(action="ignore"):
                    stream = io.BytesIO(b"".join([content[:_HEADER_BYTES], *parts]))
                    variables[name] = _convert_value(loadmat(stream)[name])
            offset = next_offset
    except (ValueError, TypeError, LookupError, OSError, struct.error, zlib.error) as error:
        raise InputError(f"{path}: the variable at byte {offset:,} cannot be read: {error}.") from None
    return variables, object_names


def _convert_value(value: Any) -> Any:
    """Return scipy's `value` with structures as dicts, cells as lists, and a single string as a str."""
    if value.dtype.names:
        return [{name: _convert_value(item[name]) for name in value.dtype.names} for item in value.ravel()]
    if value.dtype.hasobject:
        return [_convert_value(item) for item in value.ravel() if isinstance(item, np.ndarray)]
    return str(value.item()) if value.dtype.kind == "U" and value.size == 1 else value


class _Validator:
    """Checks the elements of one file against their sizes and the limits. Raises ValueError."""

    def __init__(self, byte_order: str) -> None:
        self._byte_order, self._remaining_bytes, self._array_count = byte_order, MAX_DATA_BYTES, 0
        self.has_object = False

    def iter_elements(self, view: memoryview, offset: int = 0) -> Iterator[tuple[int, memoryview, int]]:
        """Yield the type code, the data and the end offset of each element of `view` from `offset`."""
        while offset < len(view):
            if offset + 8 > len(view):
                raise ValueError("it is truncated inside a tag")
            type_code, size = struct.unpack_from(f"{self._byte_order}2I", view, offset)
            start, offset = offset + 8, offset + 8 + size + (0 if type_code == _COMPRESSED else -size % 8)
            if type_code >> 16:  # Up to four bytes share the tag.
                type_code, size, start, offset = type_code & 0xFFFF, type_code >> 16, start - 4, start
            if start + size > min(len(view), offset):
                raise ValueError(
                    f"it is truncated, with {len(view) - start:,} of an element's {size:,} bytes"
                )
            yield type_code, view[start : start + size], offset

    def decompress(self, data: memoryview) -> memoryview:
        decompressor = zlib.decompressobj()
        # The inner tag declares the size, so an oversized variable is rejected before it is unpacked.
        (size,) = struct.unpack_from(f"{self._byte_order}I", zlib.decompressobj().decompress(data, 8), 4)
        self._remaining_bytes -= size
        if self._remaining_bytes < 0:
            raise ValueError(f"the file unpacks to more than the limit of {MAX_DATA_BYTES:,} bytes")
        content = decompressor.decompress(data, size + 16)
        if not decompressor.eof:
            raise ValueError("its compressed data do not match their declared size")
        return memoryview(content)

    def rebuild_matrix(self, type_code: int, view: memoryview, depth: int) -> tuple[str, list[Any]]:
        """Return the name and the bytes of a matrix element, with each object replaced by an empty matrix."""
        self._array_count += 1
        if type_code != _MATRIX:
            raise ValueError(f"it has the type {type_code} where a matrix belongs")
        if depth > MAX_NESTING_DEPTH or self._array_count > MAX_ARRAY_COUNT:
            raise ValueError(f"the file exceeds {MAX_NESTING_DEPTH} levels or {MAX_ARRAY_COUNT:,} arrays")
        empty_matrix = [struct.pack(f"{self._byte_order}2I", _MATRIX, 0)]
        if not len(view):
            return "", empty_matrix
        elements = self.iter_elements(view)

        def read_element() -> tuple[int, memoryview, int]:
            element = next(elements, (0, view, 0))
            if element[0] not in _ITEM_BYTES:
                raise ValueError(f"it has the type {element[0]} where numbers belong")
            return element

        flags, _ = struct.unpack(f"{self._byte_order}2I", read_element()[1])
        array_class = flags & 0xFF
        shape: Any = (
            [] if array_class == _OPAQUE else np.frombuffer(read_element()[1], f"{self._byte_order}u4")
        )
        _, name_bytes, stop = read_element()
        name, item_count = bytes(name_bytes).decode("latin-1"), math.prod(map(int, shape[:32]))
        if array_class not in (_CELL, _STRUCT, _CHAR, *_NUMERIC_CLASSES):
            self.has_object = True
            return name, empty_matrix
        if not 0 < len(shape) <= 32 or max(shape) > max(len(view), MAX_ARRAY_COUNT):
            raise ValueError("its dimensions exceed its data")
        children = []
        if array_class in (_CELL, _STRUCT):
            field_count = 1
            if array_class == _STRUCT:
                (name_length,) = struct.unpack(f"{self._byte_order}i", read_element()[1])
                _, field_names, stop = read_element()
                if name_length <= 0 or not (field_count := len(field_names) // name_length):
                    return name, empty_matrix
            rebuilt = [self.rebuild_matrix(code, data, depth + 1)[1] for code, data, _ in elements]
            if len(rebuilt) != item_count * field_count:
                raise ValueError(f"it has {len(rebuilt):,} of {item_count * field_count:,} members")
            children = [part for parts in rebuilt for part in parts]
        else:
            for _ in range(2 if flags & _COMPLEX_FLAG else 1):
                data_type, data, stop = read_element()
                if array_class == _CHAR and (not len(data) or data_type == _UTF16):
                    return name, empty_matrix  # scipy miscounts surrogate pairs.
                if len(data) < item_count * _ITEM_BYTES[data_type]:
                    raise ValueError(f"it has {len(data):,} bytes for {item_count:,} values")
        parts = [view[:stop], bytes(stop - len(view[:stop])), *children]
        return name, [struct.pack(f"{self._byte_order}2I", _MATRIX, sum(map(len, parts))), *parts]
