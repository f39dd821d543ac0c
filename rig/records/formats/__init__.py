"""The registry of record formats."""

from rig.records.formats import atp, comtrade, matlab, npz, pscad, sel, text
from rig.records.formats.interface import RecordFormat

#: Of two formats that share a suffix, the first whose `find_files` accepts a file reads it.
FORMATS: tuple[RecordFormat, ...] = (pscad, comtrade, sel, atp, matlab, npz, text)
