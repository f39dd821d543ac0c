"""Arrays that `numpy.savez` wrote. Pickled objects are never loaded."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np

from rig.errors import InputError
from rig.records.formats.variables import build_record_from_variables
from rig.records.record import MAX_CHANNELS, MAX_DATA_BYTES, Record

SUFFIXES: tuple[str, ...] = (".npz",)


def find_files(path: Path) -> tuple[Path, ...]:
    return (path,)


def read_files(files: tuple[Path, ...], encoding: str | None) -> Record:
    (path,) = files
    variables, notes = {}, []
    location = f"the zip directory before byte {path.stat().st_size:,}"
    try:
        with ZipFile(path) as archive:
            entries = archive.infolist()
            size = sum(entry.file_size for entry in entries)
            if size > MAX_DATA_BYTES or len(entries) > MAX_CHANNELS:
                raise InputError(
                    f"{path}: unpacks to {size:,} bytes in {len(entries):,} arrays, above the limit of "
                    f"{MAX_DATA_BYTES:,} bytes or {MAX_CHANNELS:,} arrays."
                )
            for entry in entries:
                name = entry.filename.removesuffix(".npy")
                location = f"the array {name[:40]!r} at byte {entry.header_offset:,}"
                with archive.open(entry) as file:
                    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
                    shape, _, dtype = (
                        np.lib.format.read_array_header_1_0
                        if is_version_1
                        else np.lib.format.read_array_header_2_0
                    )(file)
                    if dtype.hasobject:
                        notes.append(f"{name} holds pickled objects, which are never loaded")
                        continue
                    # numpy allocates the declared shape before it reads the values.
                    if np.prod(shape, dtype=float) * max(dtype.itemsize, 1) > entry.file_size:
                        raise ValueError(f"the shape {shape} exceeds its {entry.file_size:,} bytes")
                    file.seek(0)
                    variables[name] = np.lib.format.read_array(file, allow_pickle=False)
    except InputError:
        raise
    except Exception as error:  # zipfile, its codecs and numpy each have their own exception types.
        raise InputError(f"{path}: {location} is truncated or corrupt: {str(error)[:200]}.") from None
    if any(np.squeeze(array).ndim == 3 for array in variables.values()):
        notes.append("an array of many events is not one record: pass it to rig.DataSet")
    return build_record_from_variables(path, "numpy arrays", variables, {}, tuple(notes))
