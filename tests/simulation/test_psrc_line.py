"""The shipped study psrc-line against the reference model's line constants, and its table."""

import math

import numpy as np
import pytest

import rig
from rig.shipped import MODELS
from rig.simulation.study import load_study
from rig.training import baseline


def test_lines_have_the_transposed_constants_of_the_reference_line():
    """The report's line 3 is 15 miles long. Its self terms come first, and then its mutual ones."""
    ohms = np.mean(
        [
            [2.747 + 19.814j, 2.768 + 19.789j, 2.79 + 19.763j],
            [1.326 + 8.823j, 1.336 + 7.549j, 1.347 + 8.798j],
        ],
        axis=1,
    )
    nanofarads = np.mean([[182.2, 193.8, 192.0], [-45.5, -21.5, -41.3]], axis=1)
    elements = load_study("psrc-line").kinds["line_fault"].elements
    for name in ("near1", "far1", "near2", "far2", "spur"):
        line = elements[name]
        actual = [line.z1_ohm_per_km, line.z0_ohm_per_km, line.c_nf_per_km, line.c0_nf_per_km]
        expected = [
            totals @ [1, factor] / (15 * 1.609344) for totals in (ohms, nanofarads) for factor in (-1, 2)
        ]
        assert actual == pytest.approx(expected, rel=2e-3)


def test_opening_the_parallel_line_reverses_the_relay_current():
    values = {"position": 0.1, "phases": "ABC", "inception_ms": 50, "clearing_ms": 50, "s2_angle_deg": 0}
    waveforms = load_study("psrc-line").realise("parallel_line_fault", values).waveforms[0]
    # The current of a forward fault lags its voltage by about a quarter of a cycle, which is 60 samples.
    before, after = (
        waveforms[0, end - 240 : end] @ waveforms[3, end - 300 : end - 60] for end in (1440, 2400)
    )
    assert (math.copysign(1, before), math.copysign(1, after)) == (-1, 1)


def test_card_describes_the_table_and_a_distance_relay_tuned_for_this_study(monkeypatch):
    table = rig.load_table("psrc-line")
    assert f"`{table.sha256}`" in (MODELS / "psrc-line.md").read_text(encoding="utf-8")
    monkeypatch.setattr(baseline, "tune_baseline", lambda *_: None)
    assert baseline.build_baseline_table(load_study("psrc-line"), table=table) is not None
