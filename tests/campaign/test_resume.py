import errno
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

import rig
from rig.campaign.log import LogWriter
from rig.campaign.run_directory import Run
from rig.output_directory import OutputDirectory, lock_directory


def read_result_files(run):
    return [(run.directory / name).read_bytes() for name in ("shots.csv", "summary.json")]


def read_all_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def create_interrupt_hook(shot_number):
    def interrupt_shot(bench, shot, is_zero):
        if shot == shot_number:
            raise KeyboardInterrupt

    return interrupt_shot


def test_ctrl_c_closes_the_bench_and_resume_plays_remaining_shots(
    run_scripted, reference_run, tmp_path, read_csv
):
    with pytest.raises(KeyboardInterrupt):
        run_scripted(create_interrupt_hook(33))
    assert not run_scripted.bench.is_open
    attempted_shots = [
        row["shot"] for row in read_csv(tmp_path / "run/attempts.csv") if "trip" in row["result"]
    ]
    assert attempted_shots == [str(shot) for shot in range(33)]
    logged_count = len(read_csv(tmp_path / "run/shots.csv"))
    assert read_result_files(run_scripted(resume=True)) == read_result_files(reference_run)
    assert 25 <= logged_count <= 33
    assert run_scripted.bench.played_shots == list(range(logged_count, 60))


@pytest.mark.skipif(os.name != "posix", reason="Windows does not call SIGTERM handlers")
def test_sigterm_closes_the_bench(run_scripted):
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit, match="143"):
        run_scripted(lambda bench, shot, _: shot == 3 and os.kill(os.getpid(), signal.SIGTERM))
    assert not run_scripted.bench.is_open
    assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.parametrize("keep_bytes", [0, 17, 3000, -1])
def test_truncated_log_resumes_to_the_same_result(run_scripted, reference_run, tmp_path, keep_bytes):
    with pytest.raises(KeyboardInterrupt):
        run_scripted(create_interrupt_hook(50))
    for name in ("shots.csv", "attempts.csv"):
        path = tmp_path / "run" / name
        path.write_bytes(path.read_bytes()[:keep_bytes])
    run = run_scripted(resume=True)
    assert read_result_files(run) == read_result_files(reference_run)
    assert rig.verify(run)["intact"]


def test_full_disk_is_a_resumable_rig_error(run_scripted, reference_run, monkeypatch):
    write, free_bytes = LogWriter.write, 6000

    def write_until_disk_full(log, line):
        nonlocal free_bytes
        write(log, line[:free_bytes])
        free_bytes -= len(line)
        if free_bytes < 0:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(LogWriter, "write", write_until_disk_full)
        with pytest.raises(rig.RigError, match=r"No space left on device.*--resume"):
            run_scripted()
    assert read_result_files(run_scripted(resume=True)) == read_result_files(reference_run)


def test_resume_without_a_manifest_starts_a_new_run(run_scripted, reference_run, tmp_path):
    (tmp_path / "run/inputs").mkdir(parents=True)
    OutputDirectory(tmp_path / "run").write_file("inputs/study.toml", b"from a run that did not start")
    assert read_result_files(run_scripted(resume=True)) == read_result_files(reference_run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": "quadrilateral"}, "the relay's table was mho"),
        ({"settings": {"reach_ohm": 30}}, "the relay's table"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"shots": 61}, "number of shots"),
        ({"baseline": "overcurrent"}, "the baseline's table"),
        ({"resume": False}, "holds a run already"),
        ({"criteria": "f_max = 0.9"}, "the study's SHA-256"),
        ({"build": "other"}, "the relay's build was .* and is now other"),
    ],
)
def test_resume_with_different_inputs_is_rejected(
    run_scripted, write_study, tmp_path, monkeypatch, change, message
):
    with pytest.raises(KeyboardInterrupt):
        run_scripted(create_interrupt_hook(10))
    if "criteria" in change:
        change = {"study": write_study(change["criteria"])}
    if "build" in change:
        monkeypatch.setattr("rig.bench.reference.__version__", change["build"])
        change = {}
    expected_files = read_all_files(tmp_path / "run")
    with pytest.raises(rig.InputError, match=message):
        run_scripted(**{"resume": True, **change})
    assert read_all_files(tmp_path / "run") == expected_files


@pytest.mark.parametrize("resume", [False, True])
def test_directory_with_user_files_is_not_modified(run_scripted, tmp_path, resume):
    (tmp_path / "shots.csv").write_text("mine")
    with pytest.raises(rig.InputError, match="is not empty"):
        run_scripted(out=tmp_path, resume=resume)
    assert read_all_files(tmp_path) == {tmp_path / "shots.csv": b"mine"}


def test_locked_run_rejects_a_second_writer(run_scripted, copied_run_directory):
    with lock_directory(copied_run_directory), pytest.raises(rig.InputError, match="another process"):
        run_scripted(out=copied_run_directory, resume=True)


def test_edited_log_cannot_be_resumed(run_scripted, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_scripted(create_interrupt_hook(30))
    path = tmp_path / "run/shots.csv"
    path.write_bytes(path.read_bytes().replace(b"false_trip", b"restrained"))
    with pytest.raises(rig.InputError, match="was changed"):
        run_scripted(resume=True)


@pytest.mark.slow
def test_sigkill_leaves_no_worker_and_resume_gives_the_same_result(tmp_path):
    options = {"shots": 1200, "report": False}
    script = f"import rig; rig.run('line-tap', 'mho', out={str(tmp_path / 'run')!r}, jobs=2, **{options})"
    (tmp_path / "script.py").write_text(script)  # No main guard, as users write them.
    process = psutil.Popen([sys.executable, tmp_path / "script.py"], stderr=subprocess.DEVNULL)
    shots = tmp_path / "run/shots.csv"
    try:
        while not (shots.exists() and shots.read_bytes().count(b"\n") > 500):
            assert process.poll() is None
            time.sleep(0.01)
        workers = process.children(recursive=True)
    finally:
        process.kill()
        process.wait()
    assert workers
    assert not Run(tmp_path / "run").has_checksums
    remaining_workers = psutil.wait_procs(workers, timeout=10)[1]
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in remaining_workers)
    resumed = rig.run("line-tap", "mho", out=tmp_path / "run", resume=True, jobs=1, **options)
    assert read_result_files(resumed) == read_result_files(
        rig.run("line-tap", "mho", out=tmp_path / "whole", jobs=1, **options)
    )
