"""`rig compare` of two implementations of one relay."""

import numpy as np

import rig
from rig.reporting.terminal import format_comparison_lines


def detect_fault(ia, *, pickup_a=1000.0, start_a=1000.0):
    return {"trip": np.maximum.accumulate(np.abs(ia) > pickup_a), "start": np.abs(ia) > start_a}


def test_first_differing_sample_and_output_are_listed(run_relay, step_plan):
    original = run_relay(detect_fault, step_plan)
    inception_sample = round(original.columns("inception_at_ms")["inception_at_ms"][0])
    assert rig.compare(original, run_relay(detect_fault, step_plan))["differences"] == []

    # The filtered fault current exceeds 1,000 A from its second sample on, and 3,000 A from its fourth.
    result = rig.compare(original, run_relay(detect_fault, step_plan, settings={"start_a": 3000}))
    (difference,) = result["differences"]
    assert (difference["shot"], difference["output"], difference["closed_in"]) == (0, "start", "a")
    assert difference["sample"] == inception_sample + 2
    assert not result["changed"]
    assert "The outputs differ on 1 shot." in format_comparison_lines(result)


def test_computing_time_is_no_difference(run_relay):
    runs = [run_relay("overcurrent", bench=bench, shots=10) for bench in ("reference", "virtual-mcu")]
    result = rig.compare(*runs)
    assert result["operate_ms"]["min"] > 0
    assert result["differences"] == []
