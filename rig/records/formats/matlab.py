"""MATLAB and Simulink files (.mat) of every version, including ATP's export in version 4."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np

from rig.errors import InputError
from rig.files import read_bytes
from rig.records.formats.matlab_hdf5 import read_hdf5_variables
from rig.records.formats.matlab_v5 import read_v5_variables
from rig.records.formats.variables import build_record_from_variables
from rig.records.record import MAX_CHANNELS, MAX_DATA_BYTES, Record

SUFFIXES: tuple[str, ...] = (".mat",)

_V4_HEADER = struct.Struct("<5i")
_V4_DTYPES = ("<f8", "<f4", "<i4", "<i2", "<u2", "u1")
#: A type letter and the capitalised node names, as in vX0004a and iBusaLinea.
_ATP_NAME = re.compile(r"t|[a-z][A-Z0-9_]\w*")


def find_files(path: Path) -> tuple[Path, ...]:
    return (path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    (path,) = files
    with path.open("rb") as file:
        header = file.read(128)
    units: dict[str, str] = {}
    if 0 in header[:4]:  # Later versions start with text.
        version, variables, object_names = "4", _read_v4_variables(path), list[str]()
        if "t" in variables and all(map(_ATP_NAME.fullmatch, variables)):
            units = {name: {"i": "A", "v": "V"}.get(name[0], "") for name in variables}
    elif header[124:] == b"\0\x02IM":
        version, (variables, object_names) = "7.3", read_hdf5_variables(path)
    else:
        version, (variables, object_names) = "5 to 7", read_v5_variables(path)
    note = (
        f"objects are not read ({', '.join(object_names[:12])}): save a timeseries as arrays, as in "
        "time = ts.Time; Iabc = ts.Data; save('run.mat', 'time', 'Iabc')"
    )
    return build_record_from_variables(
        path, f"MATLAB {version}", variables, units, (note,) if object_names else ()
    )


def _read_v4_variables(path: Path) -> dict[str, Any]:
    """Return the real matrices of a little-endian version 4 file. scipy rejects the type that ATP writes."""
    content = read_bytes(path, MAX_DATA_BYTES)
    variables: dict[str, Any] = {}
    offset = 0
    while offset < len(content):
        if offset + _V4_HEADER.size > len(content):
            raise InputError(f"{path}: is truncated at byte {len(content):,}, in the header of a variable.")
        type_code, row_count, column_count, is_complex, name_length = _V4_HEADER.unpack_from(content, offset)
        # The decimal digits of the type are the storage order, the number format and the kind of matrix.
        is_row_major, format_index, kind = type_code // 100, type_code // 10 % 10, type_code % 10
        if not (
            is_row_major in (0, 1)
            and format_index < len(_V4_DTYPES)
            and is_complex in (0, 1)
            and min(row_count, column_count) >= 0
            and 1 < name_length < 256
            and len(variables) <= MAX_CHANNELS
        ):
            raise InputError(
                f"{path}: byte {offset:,} does not start one of at most {MAX_CHANNELS:,} little-endian "
                "variables of a version 4 .mat file."
            )
        dtype, start = np.dtype(_V4_DTYPES[format_index]), offset + _V4_HEADER.size + name_length
        name = content[start - name_length : start].partition(b"\0")[0].decode("latin-1")
        offset = start + row_count * column_count * dtype.itemsize * (1 + is_complex)
        if offset > len(content):
            raise InputError(
                f"{path}: is truncated at byte {len(content):,}, in {name!r}, which ends at {offset:,}."
            )
        if name in variables:
            raise InputError(f"{path}: byte {start - name_length:,} repeats the variable name {name!r}.")
        if kind == 0:
            values = np.frombuffer(content, dtype, row_count * column_count, start)
            matrix = values.reshape(row_count, column_count, order="C" if is_row_major else "F")
            variables[name] = matrix.astype(np.complex64) if is_complex else matrix
    return variables
