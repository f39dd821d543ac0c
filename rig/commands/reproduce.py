"""`rig reproduce`: runs a paper's experiments, and reports the published and the reproduced figures."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from rig.bench.catalogue import DEFAULT_BENCH
from rig.campaign.event_set import build_study_event_set
from rig.commands.run import run
from rig.errors import InputError, RigError
from rig.files import require_new_file, write_atomically
from rig.relay.boards import Board, find_board
from rig.relay.registry import get_table_settings, load_table
from rig.reporting import line_paper, transformer_paper
from rig.reporting.paper_page import render_paper_page
from rig.settings import Settings
from rig.simulation.study import load_study
from rig.training.papers import line, transformer
from rig.training.papers.compared_models import ComparedModel

STUDIES = ("line-tap", "transformer")
BOARD_NAME = "nucleo"
DEFAULT_SHOTS = 1000
MIN_CASES, MAX_CASES = 200, 100_000
REPORT_FILE_NAME, FIGURES_FILE_NAME = "report.html", "figures.json"


def reproduce(
    study: str,
    *,
    out: str | Path | None = None,
    cases: int | None = None,
    shots: int | None = None,
    search: bool = False,
    seed: int = 1,
    settings: Settings | None = None,
) -> dict[str, Any]:
    """Write `report.html` and `figures.json` into the directory `out`, and return the figures.

    With `search`, the first paper's grids are searched again instead of using its published parameters.
    """
    if study not in STUDIES:
        raise InputError(f"{study}: has no paper. The papers' studies are {' and '.join(STUDIES)}.")
    if search and study != "line-tap":
        raise InputError("--search is for line-tap. The second paper searches no grid.")
    if cases is not None and not MIN_CASES <= cases <= MAX_CASES:
        raise InputError(f"--cases must be at least {MIN_CASES} and at most {MAX_CASES:,}, not {cases:,}.")
    output_directory = Path(out or f"reproduce-{study}")
    for path in (output_directory / REPORT_FILE_NAME, output_directory / FIGURES_FILE_NAME):
        require_new_file(path)
    # The papers have ideal signals.
    loaded_study = load_study(study, settings, measuring_chain=False)
    shipped_table = load_table(
        study,
        {
            name: loaded_study.settings[name]
            for name in loaded_study.settings.keys() & get_table_settings(study)
        },
    )
    board, shots = find_board(BOARD_NAME), DEFAULT_SHOTS if shots is None else shots
    build_study_event_set(
        loaded_study, seed, shots
    )  # Validates the shot count and the criteria before training.

    if study == "line-tap":
        line_results = line.run_line_experiments(
            loaded_study,
            lambda ohm: load_study(
                study, {**loaded_study.settings, line.SWEPT_SETTING: ohm}, measuring_chain=False
            ),
            board,
            seed,
            cases or line.TRAINING_CASES,
            search,
        )
        citation, compared_models = line_paper.CITATION, line_results.compared_models
        sections, figures = (
            line_paper.build_line_sections(line_results),
            line_paper.summarize_line_results(line_results),
        )
    else:
        transformer_results = transformer.run_transformer_experiments(
            loaded_study, board, seed, cases or transformer.DEFAULT_CASE_COUNT
        )
        citation, compared_models = transformer_paper.CITATION, transformer_results.compared_models
        sections = transformer_paper.build_transformer_sections(transformer_results)
        figures = transformer_paper.summarize_transformer_results(transformer_results)

    evaluations = [
        _evaluate_as_relay(study, model, board, shots, seed, settings)
        for model in (*compared_models, ComparedModel(f"Shipped {study}", shipped_table))
    ]
    device = {key: evaluations[-1][1][key] for key in ("bench", "clock", "simulated")}
    device |= {"board": board.name, "period_us": 1e6 / shipped_table.acquisition.rate_hz}
    result = {
        "version": 1,
        "study": study,
        "seed": seed,
        "shots": shots,
        "report": str(output_directory / REPORT_FILE_NAME),
        **figures,
    }
    result |= {"device": device, "relays": [relay for relay, _ in evaluations]}
    write_atomically(output_directory / REPORT_FILE_NAME, render_paper_page(citation, sections, result))
    write_atomically(output_directory / FIGURES_FILE_NAME, json.dumps(result, indent=2).encode() + b"\n")
    return result


def _evaluate_as_relay(
    study: str, model: ComparedModel, board: Board, shots: int, seed: int, settings: Settings | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Run `model` on the firmware, or on the host if it exceeds `board`. Return its figures and summary."""
    table, problems = model.table, board.evaluate_fit(model.table).problems
    bench = "reference" if problems else DEFAULT_BENCH
    with TemporaryDirectory() as run_directory:
        relay_run = run(
            study,
            table,
            bench=bench,
            shots=shots,
            seed=seed,
            settings=settings,
            out=run_directory,
            report=False,
        )
        summary = relay_run.summary
    if summary["verdict"] == "rig_error":
        raise RigError(f"{model.title}: {summary['reason']}")
    relay = {
        "model": model.title,
        "bytes": len(table.image),
        "confirm": table.groups[0].confirm,
        "problems": problems,
    }
    relay |= {"compute_us": summary["worst_compute_us"], "D": summary["D"], "F": summary["F"]}
    relay |= {"median_ms": summary["operate_ms"]["median"], "early": summary["outcomes"]["early"]}
    return relay, summary
