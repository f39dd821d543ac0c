"""Runs as earlier releases wrote them, each with its study, bench file and tables. Never regenerate them."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import rig
from rig.campaign.run_directory import Run


@pytest.fixture(params=sorted(Path(__file__).parent.glob("version-*")), ids=lambda path: path.name)
def run_directory(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_stored_run_verifies_and_renders_with_the_same_summary(run_directory):
    expected_summary = Run(run_directory).summary
    assert rig.verify(run_directory)["problems"] == []
    assert rig.report(run_directory).summary == expected_summary
    assert "Relay test report" in (run_directory / "report.html").read_text("utf-8")


def test_stored_inputs_reproduce_the_outcomes_and_times(run_directory, tmp_path):
    input_directory, stored_run = run_directory / "inputs", Run(run_directory)
    new_run = rig.run(
        input_directory / "study.toml",
        input_directory / "relay.table",
        bench=input_directory / "bench.toml",
        shots=stored_run.summary["shots"],
        out=tmp_path / "new",
        report=False,
    )
    actual, expected = new_run.columns(), stored_run.columns()
    assert np.isfinite(expected["operate_ms"]).any()
    for name in ("outcome", "position", "trip_sample", "inception_at_ms", "allowed_ms", "end_at_ms"):
        np.testing.assert_array_equal(actual[name], expected[name], name)
    # A trip time is its sample's instant plus the firmware's computing time, which a release may shorten.
    tripped = np.isfinite(expected["trip_at_ms"])
    sample_at_ms = 1e3 * expected["trip_sample"] / stored_run.read_table().acquisition.rate_hz
    assert (actual["trip_at_ms"] > sample_at_ms)[tripped].all()
    assert (actual["trip_at_ms"] <= expected["trip_at_ms"] + 0.05)[tripped].all()
    np.testing.assert_allclose(
        actual["trip_at_ms"] - actual["operate_ms"],
        expected["trip_at_ms"] - expected["operate_ms"],
        atol=2e-4,
    )
