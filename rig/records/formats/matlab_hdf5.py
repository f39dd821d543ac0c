"""The variables of a .mat file of version 7.3, which is HDF5 with transposed arrays."""

from pathlib import Path
from typing import Any

import numpy as np

from rig.errors import InputError, require_extra
from rig.records.formats.matlab_v5 import MAX_ARRAY_COUNT, MAX_NESTING_DEPTH
from rig.records.record import MAX_DATA_BYTES

_ARRAY_CLASSES = ("struct", "cell", "char", "logical", "double", "single", "int", "uint", "canonical empty")


def read_hdf5_variables(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Return the variables of the file at `path`, and the names of the objects in it."""
    require_extra("h5py", "matlab", f"{path}: is of version 7.3. Save it with -v7, or else reading it")
    import h5py

    object_names, remaining_bytes, array_count, location = (
        [],
        MAX_DATA_BYTES,
        0,
        "the HDF5 data from byte 512",
    )

    def convert_node(node: Any, name: str, depth: int) -> Any:
        nonlocal remaining_bytes, array_count, location
        location, array_count = f"the variable {name[:80]}", array_count + 1
        if depth > MAX_NESTING_DEPTH or array_count > MAX_ARRAY_COUNT:
            raise ValueError(f"the file exceeds {MAX_NESTING_DEPTH} levels or {MAX_ARRAY_COUNT:,} arrays")
        array_class = np.asarray(node.attrs.get("MATLAB_class", "struct")).astype(str).item()
        if not array_class.startswith(_ARRAY_CLASSES) or "MATLAB_sparse" in node.attrs:
            object_names.append(name)
            return None
        if isinstance(node, h5py.Group):
            # Soft and external links, like external storage, could name any other file.
            keys = [
                key
                for key in node
                if key[0] != "#" and isinstance(node.get(key, getlink=True), h5py.HardLink)
            ]
            fields = {key: convert_node(node[key], f"{name}.{key}".lstrip("."), depth + 1) for key in keys}
            # Each field of a structure array is a list of references without a class.
            if keys and all(isinstance(fields[key], list) and not node[key].attrs for key in keys):
                return [dict(zip(keys, values, strict=True)) for values in zip(*fields.values(), strict=True)]
            return fields
        if node.external or node.is_virtual:
            raise ValueError("its values are stored in another file")
        if node.attrs.get("MATLAB_empty"):
            return None
        remaining_bytes -= node.nbytes
        if remaining_bytes < 0:
            raise ValueError(f"the file unpacks to more than the limit of {MAX_DATA_BYTES:,} bytes")
        if h5py.check_ref_dtype(node.dtype):
            if node.size > MAX_ARRAY_COUNT:
                raise ValueError(f"it has more than the limit of {MAX_ARRAY_COUNT:,} members")
            return [convert_node(node.file[reference], name, depth + 1) for reference in node[...].ravel()]
        array = node[...].T
        if array_class == "char":
            return array.astype("<u2").tobytes().decode("utf-16-le", "replace")
        return array["real"] + 1j * array["imag"] if array.dtype.names == ("real", "imag") else array

    try:
        with h5py.File(path, "r", locking=False) as file:
            return dict(convert_node(file, "", 0)), object_names
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, AttributeError) as error:
        raise InputError(f"{path}: {location} cannot be read: {str(error)[:200]}.") from None
