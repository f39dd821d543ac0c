import threading
import time

import psutil
import pytest

import rig
from rig.campaign.player import Player

pytestmark = pytest.mark.slow
SHOT_COUNT = 8000


def run_and_read_results(out, **options):
    run = rig.run("line-tap", "mho", bench="reference", shots=SHOT_COUNT, out=out, report=False, **options)
    return [(run.directory / name).read_bytes() for name in ("shots.csv", "summary.json")]


@pytest.fixture(scope="module")
def single_process_results(tmp_path_factory):
    return run_and_read_results(tmp_path_factory.mktemp("alone"), jobs=1)


def test_shots_do_not_depend_on_the_number_of_processes(single_process_results, tmp_path, monkeypatch):
    play, local_shots = Player.play_shots, []

    def play_slowly_until_a_worker_starts(player, shot_numbers):
        local_shots.extend(shot_numbers)
        if len(local_shots) == shot_numbers.stop:
            time.sleep(1)
        return play(player, shot_numbers)

    monkeypatch.setattr("rig.campaign.blocks.MAX_BLOCK_SIZE", 40)
    monkeypatch.setattr(Player, "play_shots", play_slowly_until_a_worker_starts)
    assert run_and_read_results(tmp_path, jobs=3) == single_process_results
    assert 0 < len(local_shots) < SHOT_COUNT


def test_cluster_results_are_identical_after_a_worker_is_killed(need, single_process_results, tmp_path):
    need(module="distributed")
    from distributed import Client, LocalCluster

    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        worker_process = psutil.Process(next(iter(cluster.workers.values())).pid)
        shot_log_path, line_counts_at_kill = tmp_path / "shots.csv", []

        def kill_worker_during_run():
            deadline = time.monotonic() + 120
            while time.monotonic() < deadline and not line_counts_at_kill:
                if shot_log_path.exists() and (line_count := shot_log_path.read_bytes().count(b"\n")) > 100:
                    worker_process.kill()
                    line_counts_at_kill.append(line_count)
                time.sleep(0.01)

        kill_thread = threading.Thread(target=kill_worker_during_run, daemon=True)
        kill_thread.start()
        assert run_and_read_results(tmp_path, scheduler=client.scheduler.address) == single_process_results
        assert line_counts_at_kill[0] < SHOT_COUNT
