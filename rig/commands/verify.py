"""`rig verify`: recompute a run's figures from its log, and check its hashes."""

from pathlib import Path

from rig.campaign.run_directory import Run
from rig.campaign.verification import find_all_problems
from rig.results import Verification


def verify(run: str | Path | Run) -> Verification:
    """Check `run`. Return `intact`, `files`, and in `problems` one message for each modification."""
    run = Run(run)
    problems = find_all_problems(run)
    return {"intact": not problems, "problems": problems, "files": run.list_files()}
