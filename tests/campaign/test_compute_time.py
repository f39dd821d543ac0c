"""Compute time and board fit, as `rig compare`, `rig inspect` and the model card give them."""

import re

import pytest

import rig
from rig.relay.boards import evaluate_boards
from rig.reporting.model_card import describe_board_fit, render_card_markdown
from rig.reporting.terminal import format_comparison_lines


def test_compare_fails_on_compute_time_only_beyond_the_limit(tmp_path):
    options = {"bench": "virtual-mcu", "shots": 1, "report": False}
    short_run = rig.run("line-tap", "mho", settings={"auxiliary_outputs": 0}, out=tmp_path / "a", **options)
    long_run = rig.run("line-tap", "mho", out=tmp_path / "b", **options)
    a_us, b_us = (run.columns("compute_us")["compute_us"].max() for run in (short_run, long_run))
    change_percent = 100 * (b_us - a_us) / a_us
    result = rig.compare(short_run, long_run)
    assert result["compute_us"] == pytest.approx({"a": a_us, "b": b_us, "change_percent": change_percent})
    assert not result["regression"]
    assert f"{b_us:,.1f} us in B" in "".join(format_comparison_lines(result))
    assert not rig.compare(short_run, long_run, slower_compute_percent=change_percent + 1)["regression"]
    (reason,) = rig.compare(short_run, long_run, slower_compute_percent=change_percent - 1)["reasons"]
    assert "compute time rose" in reason
    assert not rig.compare(long_run, short_run, slower_compute_percent=0)["regression"]


def test_compute_limit_is_rejected_if_no_compute_time_was_measured(tmp_path):
    run = rig.run("line-tap", "mho", bench="reference", shots=1, report=False, out=tmp_path)
    assert rig.compare(run, run)["compute_us"] is None
    with pytest.raises(rig.InputError, match="measured no compute time"):
        rig.compare(run, run, slower_compute_percent=5)


def test_card_and_inspection_give_the_same_compute_times():
    pattern = r"compute time ([\d,.]+) us"
    card_times = re.findall(pattern, render_card_markdown(rig.load_table("line-tap")))
    assert len(card_times) == 3
    assert re.findall(pattern, str(rig.inspect("line-tap"))) == card_times


def test_memory_and_sample_period_have_separate_verdicts():
    fit = evaluate_boards(rig.load_table("overcurrent"))[0]
    assert re.match(
        r"fits its memory .*, and MISSES", describe_board_fit(fit | {"busy_s": 1.01 * fit["period_s"]})
    )
    full_memory = [{"needed": 101, "available": 100}]
    assert re.match(
        r"DOES NOT FIT its memory \(101 %\), and meets", describe_board_fit(fit | {"memory": full_memory})
    )
