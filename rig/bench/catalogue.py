"""The registry of bench kinds and shipped benches, and loading of bench files. See docs/benches.md."""

from importlib import import_module
from pathlib import Path

from rig.bench.interface import BenchDescription
from rig.errors import InputError
from rig.files import read_toml

SHIPPED_DIRECTORY = Path(__file__).with_name("shipped")
DEFAULT_BENCH = "virtual-mcu"
#: The first of these sections that a bench file has selects the module whose `parse_description` reads it.
_MODULE_BY_SECTION = {
    "process_bus": "rig.bench.iec61850.description",
    "recorded": "rig.bench.recorded",
    "generators": "rig.bench.analog.description",
    "signals": "rig.bench.analog.description",
    "trip": "rig.bench.analog.description",
    "device": "rig.bench.serial_bench",
}


def list_shipped_benches() -> list[str]:
    return sorted(path.stem for path in SHIPPED_DIRECTORY.glob("*.toml"))


def is_bench(name_or_path: str | Path) -> bool:
    """Return whether `name_or_path` is a shipped bench, or a TOML file with a bench's sections only."""
    path = Path(name_or_path)
    if not path.exists():
        return str(name_or_path) in list_shipped_benches()
    sections = read_toml(path).keys() if path.is_file() and path.suffix.lower() == ".toml" else set()
    return bool(sections & _MODULE_BY_SECTION.keys()) and not sections & {"format", "kinds", "records"}


def load_bench(name_or_path: str | Path = DEFAULT_BENCH) -> BenchDescription:
    """Read and validate the shipped bench or bench file `name_or_path`."""
    shipped_names = list_shipped_benches()
    path = SHIPPED_DIRECTORY / f"{name_or_path}.toml" if name_or_path in shipped_names else Path(name_or_path)
    if not path.exists():
        raise InputError(
            f"{name_or_path}: is neither a bench file nor a shipped bench ({', '.join(shipped_names)})."
        )
    values = read_toml(path)
    section = next((name for name in _MODULE_BY_SECTION if name in values), "device")
    description: BenchDescription = import_module(_MODULE_BY_SECTION[section]).parse_description(
        path.stem, path, path.read_text("utf-8-sig"), values
    )
    return description
