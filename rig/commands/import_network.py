"""`rig init --network`: convert a pandapower or OpenDSS network into a study file."""

from dataclasses import dataclass
from pathlib import Path

from rig.commands.init import write_project_files
from rig.errors import InputError
from rig.reprs import format_repr
from rig.simulation.importers.opendss import read_opendss_network
from rig.simulation.importers.pandapower_json import read_pandapower_network
from rig.simulation.importers.study_text import build_study_text

_READERS = {".json": read_pandapower_network, ".dss": read_opendss_network}


@dataclass(frozen=True)
class NetworkImport:
    study_path: Path
    bench_path: Path
    #: One sentence for each reason why elements were omitted or approximated, with their names.
    changes: tuple[str, ...]

    __repr__ = format_repr


def import_network(
    file: str | Path, out: str | Path = ".", *, line: str | None = None, bench: str | None = None
) -> NetworkImport:
    """Write `study.toml` and `bench.toml` into `out`, for the pandapower or OpenDSS network in `file`.

    The relay is at the source end of `line`; by default, of the longest run of lines.
    """
    path = Path(file)
    if path.suffix.lower() not in _READERS:
        raise InputError(f"{path}: a network is a .json file of pandapower or a .dss script of OpenDSS.")
    network = _READERS[path.suffix.lower()](path)
    text = build_study_text(network, path, line)
    study_path, bench_path = write_project_files(Path(out), text.encode(), bench, {})
    return NetworkImport(study_path, bench_path, tuple(network.list_changes()))
