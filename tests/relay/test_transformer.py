"""The shipped transformer table and the differential relay, on several ratings and on field records."""

import math
from dataclasses import replace

import numpy as np
import pytest

from rig.errors import InputError
from rig.events import TRANSFORMER_INPUTS
from rig.records import load_plan
from rig.relay.boards import list_boards
from rig.relay.feature_builder import build_features
from rig.relay.reference import execute_table
from rig.relay.registry import load_table
from rig.relay.table import FeatureChoice
from rig.simulation.study import load_study

RELAYS = ("transformer", "differential")
ANGLE = 2 * np.pi * np.arange(2400) / 240
IS_AFTER_INCEPTION = 6 * np.pi <= ANGLE


def compute_trip_samples(table, events):
    return execute_table(table, table.acquisition.sample_events(events).codes).trip_sample


def build_feature_set(name, study):
    return build_features(FeatureChoice(sets=[name]), study.acquisition, study.settings, "test")


def make_balanced_currents(pu, harmonic=1):
    return pu * np.sin(harmonic * (ANGLE - 2 * np.pi / 3 * np.arange(3)[:, None]))


@pytest.fixture(scope="module")
def inject_currents():
    """Return a function that says whether `differential`, on a 40 MVA Yy0 unit, trips on per-unit
    currents.
    """
    template = load_study("transformer").realise("load_step", {"noise_pu": 0})

    def is_tripped(hv, lv, **settings):
        waveforms = np.concatenate([hv * 296.9, lv * 2969])[None].astype(np.float32)
        table = load_table("differential", {"vector_group": "Yy0", **settings})
        return compute_trip_samples(table, replace(template, waveforms=waveforms))[0] >= 0

    return is_tripped


@pytest.mark.parametrize(("bias_pu", "threshold_pu"), [(0.3, 0.2), (2, 0.5), (5, 2.15)])
def test_differential_relay_follows_dual_slope_characteristic(inject_currents, bias_pu, threshold_pu):
    settings = {"pickup_pu": 0.2, "slope_1": 0.25, "slope_2": 0.7, "break_pu": 3, "unrestrained_pu": 8}
    for factor in (0.97, 1.03):
        half_differential_pu = factor * threshold_pu / 2
        assert inject_currents(
            make_balanced_currents(bias_pu + half_differential_pu),
            -make_balanced_currents(bias_pu - half_differential_pu),
            **settings,
        ) == (factor > 1)


@pytest.mark.parametrize(("harmonic", "setting"), [(2, "second_harmonic"), (5, "fifth_harmonic")])
def test_harmonic_above_setting_blocks_only_biased_element(inject_currents, harmonic, setting):
    def is_tripped(pu, harmonic_ratio):
        hv = make_balanced_currents(pu) + make_balanced_currents(pu * harmonic_ratio, harmonic)
        return inject_currents(hv, 0 * hv, unrestrained_pu=8, **{setting: 0.2})

    assert [is_tripped(2, 0.19), is_tripped(2, 0.21), is_tripped(7.8, 0.3), is_tripped(8.2, 0.3)] == [
        True,
        False,
        False,
        True,
    ]


def test_external_fault_detector_restrains_during_delayed_ct_error(inject_currents):
    hv = make_balanced_currents(6) * IS_AFTER_INCEPTION
    lv = -hv * np.where(8 * np.pi <= ANGLE, 0.3, 1)
    assert not inject_currents(hv, lv, external_pu=0.8, external_slope=1.6, external_cycles=10, slope_2=0.7)
    assert inject_currents(hv, lv, external_pu=30, slope_2=0.7)


@pytest.mark.parametrize(
    "group", ["YNd1", "Yd5", "Yd11", "Dyn7", "Dyn11", "YNyn0", "Yy6", "Dd2", "Dzn10", "Yzn5"]
)
def test_through_faults_leave_no_differential_current_in_any_vector_group(group):
    study = load_study("transformer", {"vector_group": group, "mva": 2.5, "hv_kv": 20, "lv_kv": 0.4})
    ideal = {
        "hv_ct_factor": 1e5,
        "lv_ct_factor": 1e5,
        "tap_pu": 1,
        "noise_pu": 0,
        "knee_pu": 4,
        "poor_cts": 0,
    }
    ideal |= {f"{side}_ct_gain_{p}": 1 for side in ("hv", "lv") for p in "abc"} | {"most_remanence_pu": 0}
    ideal |= {"hv_ct_lead_deg": 0, "lv_ct_lead_deg": 0}
    sample_features = build_feature_set("transformer-samples", study)
    for kind, phases in (("external_lv_fault", "BCG"), ("external_hv_fault", "AG")):
        events = study.realise(
            kind, ideal | {"phases": phases, "fault_pu": 0.05, "neutral_open": 0, "loaded": 1}
        )
        assert (
            np.abs(
                sample_features.compute_values(sample_features.acquisition.sample_events(events).codes)
            ).max()
            * sample_features.features[0].step
            < 0.02
        )


def test_sample_features_are_one_cycle_of_phase_with_highest_peak():
    study = load_study("transformer", {"vector_group": "Dd0"})
    sample_features = build_feature_set("transformer-samples", study)
    ramp = np.arange(40) * 30
    codes = np.zeros((1, 40, 6), np.int16)
    codes[0, :, :3] = np.outer(ramp, [1, -2, 1])
    assert sample_features.compute_values(codes)[0, -1] == pytest.approx(-2 * ramp[-16:], abs=1)


def test_features_are_symmetric_in_hv_and_lv_sides():
    study = load_study("transformer", {"vector_group": "Dd0"})
    features = build_feature_set("transformer", study)
    (events,) = study.events("test", 5, 12).batches(range(12))
    codes = features.acquisition.sample_events(events).codes
    forward, backward = (features.compute_values(c).astype(int) for c in (codes, np.roll(codes, 3, axis=2)))
    assert np.mean(np.abs(forward - backward) > 300) < 0.002


@pytest.mark.parametrize(
    "settings",
    [{}, {"mva": 630, "hv_kv": 345, "lv_kv": 22, "vector_group": "Dyn5", "frequency_hz": 60}],
)
def test_shipped_table_meets_d_and_f_for_other_ratings(settings):
    source = load_study("transformer", settings).events("test", 77, 500)
    (events,) = source.batches(range(400))
    tripped = compute_trip_samples(load_table("transformer", settings), events) >= 0
    assert tripped[events.must_trip].mean() > 0.96
    assert tripped[~events.must_trip].mean() < 0.015


def test_shipped_table_fits_every_board_and_half_nucleo_sample_period():
    fits = {name: board.evaluate_fit(load_table("transformer")) for name, board in list_boards().items()}
    assert not any(fit.problems for fit in fits.values())
    assert fits["nucleo"].busy_s <= fits["nucleo"].period_s / 2


@pytest.mark.parametrize("relay", RELAYS)
def test_relay_restrains_on_recorded_inrush_and_external_fault(public_records, tmp_path, relay):
    directory = public_records / "selkovevgeny+RelayLab"
    rows = [
        f"{directory / name}.cfg,restrain,1,2,3,4,5,6"
        for name in ("transformer_inrush", "transformer_short_circuit_out_zone")
    ]
    (tmp_path / "plan.csv").write_text("\n".join(["record,expect," + ",".join(TRANSFORMER_INPUTS), *rows]))
    table = load_table(relay, {"mva": 16, "hv_kv": 115, "lv_kv": 11, "vector_group": "Yd11"})
    inrush, external = load_plan(tmp_path / "plan.csv", TRANSFORMER_INPUTS, 50).batches([0, 1])
    assert compute_trip_samples(table, inrush)[0] == compute_trip_samples(table, external)[0] == -1

    # The same fault with nothing leaving the transformer is an internal one.
    fault_index = np.flatnonzero(np.abs(external.waveforms[0, :3]).max(axis=0) > 1.3 * 80.3 * math.sqrt(2))[0]
    external.waveforms[0, 3:, fault_index:] = 0
    assert (
        0
        <= compute_trip_samples(table, external)[0] / table.acquisition.rate_hz
        - fault_index / external.rate_hz
        < 0.1
    )


@pytest.mark.parametrize("relay", RELAYS)
@pytest.mark.parametrize(
    ("settings", "message"), [({"vector_group": "Yd0"}, "odd clock"), ({"mva": 0}, "mva|positive")]
)
def test_invalid_transformer_settings_are_rejected(relay, settings, message):
    with pytest.raises(InputError, match=message):
        load_table(relay, settings)
