"""No command deletes or overwrites a file that it did not write, and a failed export leaves nothing."""

import errno
import os
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from xml.etree import ElementTree

import pytest

import rig
from rig.bench.toolchain.images import write_image
from rig.errors import InputError
from rig.files import read_bytes, require_new_file, write_atomically
from rig.output_directory import JOURNAL_NAME

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX links, pipes and permissions")
RUN_OPTIONS = {"bench": "reference", "shots": 6, "report": False}
STRESS_OPTIONS = {"bench": "reference", "shots": 3, "seconds": 1, "settings": {"pickup_a": 50}}


def read_tree(directory):
    """Return the content of each visible file below `directory`, by relative path."""
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def resume_run(directory):
    return rig.run("line-tap", "mho", out=directory, resume=True, **RUN_OPTIONS)


def run_stress(directory):
    return rig.stress("line-tap", "overcurrent", out=directory, **STRESS_OPTIONS)


@pytest.fixture(scope="module")
def templates(tmp_path_factory):
    directory = tmp_path_factory.mktemp("templates")
    resume_run(directory / "run")
    assert run_stress(directory / "stress")["failures"]
    return directory


@pytest.fixture
def run_directory(templates, tmp_path):
    return shutil.copytree(templates / "run", tmp_path / "run")


@pytest.fixture
def stress_directory(templates, tmp_path):
    return shutil.copytree(templates / "stress", tmp_path / "stress")


def test_write_rejects_an_existing_file_and_ignores_similar_names(tmp_path):
    (tmp_path / "a.table.partial").write_text("notes")
    write_atomically(tmp_path / "a.table", b"first")
    with pytest.raises(InputError, match="exists already"):
        write_atomically(tmp_path / "a.table", b"second")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.table", "a.table.partial"]
    assert read_tree(tmp_path) == {"a.table": b"first", "a.table.partial": b"notes"}


@posix_only
def test_broken_symbolic_link_is_neither_replaced_nor_followed(tmp_path):
    (tmp_path / "study.toml").symlink_to("elsewhere.toml")
    with pytest.raises(InputError, match="exists already"):
        rig.init(tmp_path)
    assert [path.is_symlink() for path in tmp_path.iterdir()] == [True]


def test_overlong_file_name_is_rejected_before_any_work(tmp_path):
    with pytest.raises(InputError, match="cannot be written"):
        require_new_file(tmp_path / ("x" * 300))


@pytest.mark.parametrize("name", ["report.pdf", "junit.xml"])
@pytest.mark.parametrize("command", [rig.report, resume_run])
def test_file_added_to_a_finished_run_is_kept(run_directory, name, command):
    (run_directory / name).write_text("signed copy")
    expected = read_tree(run_directory)
    with pytest.raises(InputError, match=name):
        command(run_directory)
    assert read_tree(run_directory) == expected


@pytest.mark.parametrize("name", ["summary.json", "waveforms.npz", "report.html"])
def test_resume_keeps_a_users_file_in_an_unfinished_run(run_directory, name):
    (run_directory / "summary.json").unlink()
    (run_directory / "SHA256SUMS").unlink()
    (run_directory / "shots.csv").write_bytes(read_tree(run_directory)["shots.csv"][:-10])
    (run_directory / name).write_text("mine")
    expected = read_tree(run_directory)
    with pytest.raises(InputError, match=name):
        resume_run(run_directory)
    assert read_tree(run_directory) == expected


def test_resume_replaces_its_own_files_after_a_crash_while_publishing(run_directory):
    (run_directory / "SHA256SUMS").unlink()
    assert rig.verify(resume_run(run_directory))["intact"]


def test_resume_rejects_a_directory_with_a_users_inputs(tmp_path):
    write_atomically(tmp_path / "inputs/study.toml", b"mine")
    write_atomically(tmp_path / "run.json.partial", b"{")
    with pytest.raises(InputError, match="is not empty"):
        resume_run(tmp_path)
    assert read_tree(tmp_path) == {"inputs/study.toml": b"mine", "run.json.partial": b"{"}


def test_report_keeps_a_signed_pdf_and_times_the_junit_cases(run_directory):
    rig.report(run_directory)
    root = ElementTree.parse(run_directory / "junit.xml").getroot()
    assert all(float(element.get("time")) >= 0 for element in (root, root[0], *root.iter("testcase")))
    failures = list(root.iter("failure"))
    assert failures
    assert all(failure.text == failure.get("message") != "" for failure in failures)

    with (run_directory / "report.pdf").open("ab") as file:
        file.write(b"% signature")
    with pytest.raises(InputError, match=r"report\.pdf: differs from the file that rig wrote"):
        rig.report(run_directory)
    assert (run_directory / "report.pdf").read_bytes().endswith(b"% signature")


@pytest.mark.parametrize("name", ["plan.csv", "report.html", "stress.json"])
def test_stress_keeps_an_edited_result_file(stress_directory, name):
    with (stress_directory / name).open("a") as file:
        file.write("mine.cfg,trip\n")
    expected = read_tree(stress_directory)
    with pytest.raises(InputError, match=name):
        run_stress(stress_directory)
    assert read_tree(stress_directory) == expected


def test_stress_without_a_journal_keeps_earlier_results_under_new_names(stress_directory):
    (stress_directory / JOURNAL_NAME).unlink()
    (stress_directory / "report.html").write_text("annotated")
    assert run_stress(stress_directory)["verdict"] == "fail"
    assert (stress_directory / "report-2.html").read_text() == "annotated"


def test_build_replaces_only_an_unchanged_earlier_build(tmp_path, monkeypatch):
    images = iter([b"first", b"second"])

    class Target:
        def build_image(self, board, out):
            return write_image(out, board, f"{board}.bin", next(images), "0", "test", {})

    monkeypatch.setattr(import_module("rig.commands.build"), "find_toolchain", lambda board: Target())
    rig.build("nucleo", out=tmp_path)
    rig.build("nucleo", out=tmp_path, replace=True)
    assert (tmp_path / "nucleo.bin").read_bytes() == b"second"
    for name in ("nucleo.bin", "nucleo.json"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError, match=name):
            rig.build("nucleo", out=tmp_path, replace=True)
        assert (tmp_path / name).read_text() == "mine"


def test_flash_keeps_an_existing_file_on_the_drive(tmp_path):
    (tmp_path / "MBED.HTM").touch()
    (tmp_path / "rig.bin").write_text("mine")
    rig.flash("nucleo", to=tmp_path)
    assert (tmp_path / "rig.bin").read_text() == "mine"
    assert (tmp_path / "rig-2.bin").stat().st_size > 1000


def test_full_disk_names_the_file_and_leaves_no_partial_export(tmp_path, monkeypatch):
    replace = Path.replace

    def fail_on_third_record(self, target):
        if target.stem == "event-00002":
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    monkeypatch.setattr(Path, "replace", fail_on_third_record)
    with pytest.raises(OSError, match=r"No space left.*event-00002"):
        rig.simulate("line-tap", events=4, out=tmp_path / "new/records")
    assert not list(tmp_path.iterdir())


@posix_only
def test_devices_and_pipes_are_rejected_without_reading(run_directory, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", Path("/dev/zero")):
        with pytest.raises(InputError, match=r"device or a pipe.*limit of 1,000 bytes"):
            read_bytes(path, 1000)
    (tmp_path / "pipe").replace(run_directory / "shots.csv")
    with pytest.raises(InputError, match="not a regular file"):
        rig.verify(run_directory)


@pytest.mark.parametrize("options", [{"cases": 10**9}, {"shots": 10**12}])
def test_reproduce_rejects_an_excessive_count_before_training(tmp_path, options):
    with pytest.raises(InputError, match="100,000"):
        rig.reproduce("transformer", out=tmp_path, **options)


@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME is specific to Linux")
def test_compiled_functions_load_without_a_writable_cache(tmp_path):
    # A file in place of each cache directory is unwritable for root too.
    for name in ("home", "__pycache__"):
        (tmp_path / name).touch()
    (tmp_path / "kernel.py").write_text("import numba\n\n@numba.njit(cache=True)\ndef f(): pass\n")
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "home/cache"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-c", "import numba, rig, kernel"]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
