"""`rig stress` finds injected defects, and none in the unmodified images. The benchmark injects them all."""

import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import rig
from rig.cli import build_application
from rig.errors import InputError
from rig.shipped import TARGETS
from tests.planted.faults import FAULTS, FIRMWARE, GATEWARE

# The searches are bounded by their number of sessions, so that a slow machine finds the same.
NO_TIME_LIMIT = {"seconds": 3600, "seed": 1}


def test_every_patch_applies_to_the_sources():
    assert len(FIRMWARE) >= 15
    assert len(GATEWARE) >= 5
    for fault in FAULTS.values():
        assert fault.apply_patch()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "family", "property_text"),
    [
        ("mcu-confirmation_off_by_one", "equivalence", "equal the reference's"),
        ("mcu-wrapping_sum", "equivalence", "equal the reference's"),
        ("mcu-trip_pin_stays_after_stop", "robustness", "outputs follow the shot"),
        ("mcu-time_counts_from_the_decision", "robustness", "Reported times equal those at the pins"),
        ("mcu-table_crc_skipped", "conformance", "only COMMIT makes a table active"),
        ("fpga-frame_crc_skipped", "conformance", "damaged is dropped"),
    ],
)
def test_injected_defect_is_found_saved_and_replayed(need, tmp_path, name, family, property_text):
    need(module="amaranth" if FAULTS[name].is_gateware else "ziglang")
    bench, out = FAULTS[name].build_bench(tmp_path), tmp_path / "cases"
    result = rig.stress("line-tap", "mho", bench=bench, only=family, shots=150, out=out, **NO_TIME_LIMIT)
    failure = next(failure for failure in result["failures"] if property_text in failure["property"])
    case, log = map(Path, failure["files"])
    assert len(failure["case"]) <= 5
    assert "\n> " in log.read_text()
    assert CliRunner().invoke(build_application(), shlex.split(failure["replay"])[1:]).exit_code == 1
    assert rig.stress("line-tap", "mho", bench="virtual-mcu", replay=case)["verdict"] == "pass"


@pytest.mark.slow
def test_saved_case_fails_in_pytest_until_the_sources_are_corrected(need, tmp_path):
    need(module="ziglang")
    fault, sources = FAULTS["mcu-tie_goes_to_trip"], shutil.copytree(TARGETS / "mcu", tmp_path / "mcu")
    (tmp_path / fault.file).write_text(fault.apply_patch(), "utf-8")
    options = {"firmware": sources, "only": "equivalence", "shots": 100, "out": tmp_path / "cases"}
    (failure,) = rig.stress("line-tap", "mho", **options, **NO_TIME_LIMIT)["failures"]
    (repeated,) = rig.stress("line-tap", "mho", **options | {"shots": 1}, **NO_TIME_LIMIT)["failures"][:1]
    assert (failure["new"], repeated["new"], repeated["files"]) == (True, False, failure["files"])

    command = [sys.executable, "-m", *shlex.split(failure["pytest"])]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed" in process.stdout
    assert "is {actual} and should be {expected}".format(**failure["difference"]) in process.stdout
    shutil.copy(TARGETS / fault.file, tmp_path / fault.file)
    assert "1 passed" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["operator", "constant", "boundary", "width", "statement"])
def test_first_mutants_of_each_kind_are_found(need, kind):
    need(module="ziglang")
    need(module="tree_sitter_c")
    from benchmarks import mutation

    trials = mutation.run_sample("firmware", "tuning", 2, [kind], shots=1, **NO_TIME_LIMIT)
    assert len(trials) == 2
    assert [bool(trial.finding) for trial in trials] == [
        trial.mutant.key not in mutation.read_equivalents() for trial in trials
    ]


def test_firmware_directory_without_the_sources_is_rejected(tmp_path):
    (tmp_path / "main.c").write_text("int main(void) {}")
    with pytest.raises(InputError, match="takes a copy of targets/mcu"):
        rig.stress("line-tap", "mho", firmware=tmp_path, out=tmp_path / "cases")
    assert not (tmp_path / "cases").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bench", "sessions", "tool"),
    [
        ("virtual-mcu", 80, {"module": "unicorn"}),
        ("virtual-fpga", 10, {"module": "amaranth"}),
        ("qemu", 3, {"program": "qemu-system-arm"}),
    ],
)
def test_unmodified_images_violate_no_property(need, tmp_path, bench, sessions, tool):
    need(**tool)
    families = ("equivalence", "robustness")
    result = rig.stress(
        "line-tap", "line-tap", bench=bench, only=families, shots=sessions, out=tmp_path, **NO_TIME_LIMIT
    )
    assert (result["verdict"], result["failures"]) == ("pass", [])
    assert [entry["counts"]["sessions"] for entry in result["families"].values()] == [sessions, sessions]
