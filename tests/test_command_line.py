"""Behaviour common to all commands: settings, output directories and printing."""

import io
import json
import os
import sys
from pathlib import Path

import pytest

import rig
from rig.campaign.run_directory import Run
from rig.cli import main


@pytest.fixture
def run_command(monkeypatch, tmp_path):
    """Return a function that runs a command in an empty directory and returns its exit status and output.

    The output is encoded as cp1252, like a pipe on Windows.
    """
    monkeypatch.chdir(tmp_path)

    def invoke_main(*arguments):
        pipe = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
        with monkeypatch.context() as patch:
            for name, value in {"argv": ["rig", *arguments], "stdout": pipe, "stderr": pipe}.items():
                patch.setattr(sys, name, value)
            with pytest.raises(SystemExit) as exit_info:
                main()
        return exit_info.value.code, pipe.buffer.getvalue().decode("cp1252")

    return invoke_main


def test_version_option_prints_version(run_command):
    assert run_command("--version") == (0, f"rig {rig.__version__}{os.linesep}")


def test_frequency_mismatch_error_names_the_required_setting(run_command):
    rig.load_table("mho", {"frequency_hz": 60}).save("mine.table")
    status, text = run_command("run", "line-tap", "--table", "mine.table", "--bench", "reference")
    assert status == 2
    assert "Give --set frequency_hz=50." in text


def test_unencodable_output_is_backslash_escaped(run_command):
    status, text = run_command("init", "\u6545\u969c")
    assert status == 0
    assert "\\u6545\\u969c" in text


@pytest.mark.parametrize(
    ("table", "setting"),
    [
        ("overcurrent", "frequency_hz=6000"),
        ("line-tap", "frequency_hz=6000"),
        ("overcurrent", "pickup_a=1e-308"),
        ("mho", "k0=1e300"),
    ],
)
def test_out_of_range_setting_exits_with_input_error(run_command, table, setting):
    status, text = run_command("inspect", table, "--set", setting)
    assert status == 2
    assert text.startswith(f"{table}: ")


def test_negligible_time_constant_compiles_like_zero():
    zero_table, negligible_table = (
        rig.load_table("overcurrent", {"dc_cycles": cycles}) for cycles in (0, 1e-6)
    )
    assert negligible_table.program.instructions.tobytes() == zero_table.program.instructions.tobytes()


def test_mixed_case_setting_can_be_overridden(run_command):
    study, _ = rig.init()
    study.write_text(study.read_text("utf-8").replace("tap_fault_ohm", "Tap_Ohm"), "utf-8")
    options = ("--table", "mho", "--bench", "reference", "--shots", "2", "--out", "run")
    run_command("run", "study.toml", *options, "--set", "Tap_Ohm=2.5")
    assert Run("run").load_source().study.settings["Tap_Ohm"] == 2.5


@pytest.mark.parametrize("name", ["train", "simulate"])
def test_output_path_below_a_file_is_rejected(run_command, name):
    Path("mine").write_text("mine")
    assert run_command(name, "line-tap", "--out", "mine/new") == (
        2,
        f"mine: is a file or a broken link, not a directory. Give another --out.{os.linesep}",
    )


@pytest.mark.parametrize(("name", "advice"), [("fault.cfg", "rig scan"), ("plan.xlsx", "Save it as CSV")])
def test_record_or_workbook_as_plan_error_names_the_remedy(run_command, name, advice):
    Path(name).write_bytes(b"PK\x03\x04")
    status, text = run_command("run", name, "--table", "overcurrent")
    assert status == 2
    assert advice in text


def test_directory_as_plan_error_suggests_scan(run_command):
    Path("records").mkdir()
    status, text = run_command("run", "records", "--table", "overcurrent")
    assert status == 2
    assert "rig scan" in text


def test_inconclusive_run_suggests_dry_run(run_command):
    status, text = run_command(
        "run", "line-tap", "--table", "line-tap", "--bench", "reference", "--shots", "4"
    )
    assert status == 3
    assert "--dry-run" in text


def test_flash_prints_json(run_command):
    Path("MBED.HTM").touch()
    status, text = run_command("flash", "nucleo", "--to", ".", "--json")
    assert (status, json.loads(text)["board"]) == (0, "nucleo")
