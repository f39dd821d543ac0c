from .csv_syntax import encode_csv, escape_formula
from .plan import Plan, load_plan
from .reading import read_record
from .record import Record
from .rows import CsvTable, read_rows
from .writing import write_events, write_plan, write_record

__all__ = [
    "CsvTable",
    "Plan",
    "Record",
    "encode_csv",
    "escape_formula",
    "load_plan",
    "read_record",
    "read_rows",
    "write_events",
    "write_plan",
    "write_record",
]
