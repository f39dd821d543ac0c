"""The CI job in docs/runs.md, executed with stand-ins for git, make and rig."""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest

STAND_INS = """
git() { :; }
make() { :; }
rig() { case "$*" in *"--out before") return $BASE_STATUS ;; compare*) echo compared ;; esac; }
"""


@pytest.mark.parametrize(
    ("base_status", "is_compared"), [(0, True), (1, True), (3, True), (2, False), (4, False)]
)
def test_job_compares_unless_the_base_run_has_an_error(need, base_status, is_compared):
    need(program="bash")
    manual = (Path(__file__).parents[1] / "docs/runs.md").read_text("utf-8")
    step = re.search(r"- run: \|\n((?: {10}.*\n)+)", manual)[1]
    script = f"BASE_STATUS={base_status}" + STAND_INS + re.sub(r"\$\{\{.*?}}", "sha", textwrap.dedent(step))
    result = subprocess.run(["bash", "-e", "-c", script], capture_output=True, text=True)
    assert (result.returncode == 0, "compared" in result.stdout) == (is_compared, is_compared)
