"""Fixtures for all tests: external tools, the public records and progress."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest


def report_missing(message):
    """Skip the test with `message`, or fail it in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


@pytest.fixture(scope="session")
def need():
    """`need(program="ngspice")` or `need(module="ziglang")`: a missing tool skips, but fails in CI."""

    def require_tool(*, program=None, module=None):
        if not (shutil.which(program) if program else find_spec(module)):
            report_missing(f"{program or module} is not installed")

    return require_tool


@pytest.fixture(scope="session")
def public_records():
    directory = Path(__file__).parents[2] / "shared" / "records"
    if not directory.is_dir():
        report_missing("the public COMTRADE records are not in ../shared/records")
    return directory


@pytest.fixture(autouse=True)
def hide_progress(monkeypatch):
    """Keep progress lines, which depend on the computer's speed, out of the output that tests compare."""
    monkeypatch.setattr("rig.progress._DISPLAY_DELAY_S", 3600)
