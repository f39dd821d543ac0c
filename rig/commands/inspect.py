"""`rig inspect`: describe and plot a record, table, network, bench, run or shot."""

import glob
import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rig.bench.catalogue import is_bench, load_bench
from rig.errors import InputError
from rig.files import find_unused_path, require_new_file, roll_back_on_failure, write_atomically
from rig.records.reading import is_record, read_record
from rig.relay.code.registry import CodeReference
from rig.relay.registry import TableSource
from rig.reporting.document import Plot
from rig.reprs import format_repr
from rig.settings import Settings
from rig.shipped import MODELS


@dataclass(frozen=True)
class Inspection:
    #: JSON values.
    metadata: dict[str, Any]
    lines: list[str]
    output_path: Path | None = None

    __repr__ = format_repr

    def __str__(self) -> str:
        # Names come from untrusted files, so terminal control characters are removed.
        return "\n".join(
            "".join(character if character.isprintable() else " " for character in line)
            for line in self.lines
        )


def inspect(
    file: str | Path,
    *,
    shot: int | None = None,
    out: str | Path | None = None,
    settings: Settings | None = None,
    encoding: str | None = None,
    plot: bool = False,
    kind: str | None = None,
    relay: CodeReference | None = None,
    table: TableSource | None = None,
) -> Inspection:
    """Describe `file`: a record, a table, a study, a bench, or a run directory.

    A name that a shipped table and study share is the study's with the suffix .toml, with `kind`, or with a
    document as `out`. For a study, `kind` selects the network, and `out` is an .html, .pdf or .png.
    So it is for a bench's wiring sheet, to which `table` gives a device's inputs, scales and outputs.

    Otherwise `out` is a .png for the plot of a record or table; for `shot`, it is an .html for its view, a
    .cfg, or a directory that also receives a plan. `relay` is the code that the run tested, which is executed
    for the view's signals. With `plot` and no `out`, a record's plot gets an unused name in the current
    directory.
    """
    path, output_path = Path(file), None if out is None else Path(out)
    if shot is not None and not path.is_dir():
        raise InputError(f"{file}: --shot needs a run directory.")
    if relay is not None and not (shot is not None and _is_page(output_path)):
        raise InputError("--relay is for the view of a shot. Give it with --shot N and --out NAME.html.")
    if settings and (path.is_dir() or is_record(path)):
        raise InputError(f"{file}: --set needs a table or a study.")
    if kind is None and is_bench(file):
        return _inspect_bench(file, table, settings, output_path)
    if table is not None:
        raise InputError(f"{file}: --table is for the wiring sheet of a bench.")
    if study := _find_study(path, output_path, kind):
        return _inspect_study(study, settings, kind, output_path)
    if kind is not None:
        raise InputError(f"{file}: --kind needs a study.")
    if path.is_dir():
        return _inspect_run(path, shot, output_path, relay)
    # The views are imported lazily, so that invalid input is rejected without loading compiled code.
    if is_record(path):
        record = read_record(path, encoding)
        from rig.reporting.record_view import describe_record, format_record_lines, plot_record

        metadata = describe_record(record)
        output_path = output_path or (find_unused_path(Path(f"{path.stem}.png")) if plot else None)
        return Inspection(
            metadata,
            format_record_lines(metadata),
            _save_plot(output_path, lambda: plot_record(record, metadata)),
        )

    from rig.relay.registry import load_table
    from rig.reporting.table_view import collect_table_metadata, format_table_lines, plot_table_resources

    metadata = collect_table_metadata(load_table(file, settings))
    return Inspection(
        metadata,
        format_table_lines(metadata),
        _save_plot(output_path, lambda: plot_table_resources(metadata)),
    )


def _find_study(path: Path, output_path: Path | None, kind: str | None) -> str | None:
    """Return the study that `path` names, as `load_study` takes it, or None if it names something else."""
    is_toml = path.suffix.lower() == ".toml"
    if path.exists() or len(path.parts) > 1:
        return str(path) if is_toml else None
    if not any(MODELS.rglob(f"{glob.escape(path.stem)}.toml")):
        return str(path) if is_toml else None
    needs_study = is_toml or kind or (output_path and output_path.suffix.lower() != ".png")
    is_study_only = not path.suffix and not (MODELS / f"{path}.table").exists()
    return path.stem if needs_study or is_study_only else None


def _inspect_study(
    study: str, settings: Settings | None, kind: str | None, output_path: Path | None
) -> Inspection:
    from rig.reporting.network_view import format_network_lines, render_network_file
    from rig.simulation.network_analysis import analyse_network
    from rig.simulation.study import load_study

    if output_path:
        require_new_file(output_path)
    analysis = analyse_network(load_study(study, settings), kind)
    if output_path:
        write_atomically(output_path, render_network_file(analysis, output_path))
    return Inspection(asdict(analysis), format_network_lines(analysis), output_path)


def _inspect_bench(
    bench: str | Path, table: TableSource | None, settings: Settings | None, output_path: Path | None
) -> Inspection:
    from rig.bench.analog.connections import plan_wiring
    from rig.relay.registry import load_table
    from rig.reporting.wiring_sheet import format_wiring_lines, render_wiring_file

    if output_path:
        require_new_file(output_path)
    if settings and table is None:
        raise InputError("--set changes a table. Give one with --table.")
    plan = plan_wiring(load_bench(bench), None if table is None else load_table(table, settings))
    if output_path:
        write_atomically(output_path, render_wiring_file(plan, output_path))
    # The round trip turns tuples into lists, and the infinite resistance of an omitted part into null.
    metadata = json.loads(json.dumps(asdict(plan)), parse_constant=lambda _: None)
    return Inspection(metadata, format_wiring_lines(plan), output_path)


def _is_page(output_path: Path | None) -> bool:
    return output_path is not None and output_path.suffix.lower() in (".html", ".htm")


def _inspect_run(
    run_directory: Path, shot: int | None, output_path: Path | None, relay: CodeReference | None
) -> Inspection:
    from rig.campaign.run_directory import Run
    from rig.campaign.verification import require_intact, require_intact_inputs
    from rig.reporting.run_view import describe_run, describe_shot

    run = Run(run_directory)
    if shot is None:
        require_intact(run)
        if output_path:
            raise InputError(
                f"{run_directory}: give --shot with --out. The run's plots are in its report.html."
            )
        return Inspection(*describe_run(run))
    require_intact_inputs(run)
    row, lines = describe_shot(run, shot)
    if output_path is None:
        return Inspection(
            row, [*lines, "", "Add --out NAME.html to plot it, or NAME.cfg to export it as COMTRADE."]
        )
    if _is_page(output_path):
        from rig.campaign.traces import TraceReader
        from rig.reporting.shot_view import MAX_VIEW_SAMPLES, render_run_views

        require_new_file(output_path)
        write_atomically(output_path, render_run_views(TraceReader(run, relay), [shot], MAX_VIEW_SAMPLES))
        return Inspection(row, lines, output_path)
    from rig.reporting.shot_export import export_shot

    with roll_back_on_failure():
        export_shot(run, row, output_path)
    return Inspection(row, lines, output_path)


def _save_plot(output_path: Path | None, draw_plot: Callable[[], Plot]) -> Path | None:
    if output_path:
        if output_path.suffix.lower() != ".png":
            raise InputError(f"{output_path}: the name of a plot must end in .png.")
        require_new_file(output_path)
        write_atomically(output_path, draw_plot().png)
    return output_path
