import pickle

import numpy as np
import pytest

from rig.errors import InputError
from rig.records import encode_csv, load_plan, read_rows
from rig.records.interpolation import interpolate
from rig.records.prefault import prepend_prefault
from rig.records.splits import find_groups

INPUTS = ("ia", "ib", "ic")
TIME = np.arange(400) / 1000


@pytest.fixture
def load_event(write_plan_rows):
    """Return a function that loads a plan row as an event and its sample times on the record's axis."""

    def load_row(row, frequency_hz=50):
        (events,) = load_plan(write_plan_rows(row), INPUTS, frequency_hz).batches([0])
        time = np.arange(events.waveforms.shape[2]) / events.rate_hz
        return events, time - events.parameters["lead_in_ms"][0] / 1e3

    return load_row


@pytest.mark.parametrize("rate", [600, 1000, 4800, 48_000, 250_000])
def test_resampling_adds_no_pre_ringing_or_delay(write_cfg, make_currents, load_event, rate):
    time = np.arange(rate // 5) / rate
    write_cfg(make_currents(time, 0.1003), time)
    events, target_times = load_event("r.cfg,trip,100.3,Ia,Ib,Ic")
    error = np.abs(events.waveforms[0] - make_currents(target_times, 0.1003)).max(axis=0)
    assert error[target_times <= 0.10029].max() < 0.3
    assert error[target_times > 0.1003 + 2 / rate].max() < 6  # A shift of 10 us would be more.
    assert events.inception_s[0] + target_times[0] == pytest.approx(0.1003)
    assert events.inception_s[0] >= 0.3


def test_step_has_no_pre_ringing_without_a_stated_inception():
    target_times = np.arange(8000) / 20_000
    values = interpolate(TIME, 1000.0 * (TIME > 0.2005), target_times, 50)
    assert np.abs(values[target_times <= 0.2]).max() < 1e-6


@pytest.mark.parametrize(("harmonic", "loss"), [(0, 1e-3), (1, 1e-6), (2, 0.005), (5, 0.08)])
def test_harmonic_attenuation_is_bounded_at_twenty_samples_per_cycle(harmonic, loss):
    target_times = np.arange(2000, 6000) / 20_000
    values = interpolate(TIME, np.cos(2 * np.pi * 50 * harmonic * TIME + 0.4), target_times, 50)
    phasor = np.mean(values * np.exp(-1j * (2 * np.pi * 50 * harmonic * target_times + 0.4)))
    expected = 0.5 if harmonic else np.cos(0.4) * np.exp(-0.4j)
    assert abs(phasor / expected - 1) < loss


@pytest.mark.parametrize(("fault_ms", "frequency_hz"), [(8, 50), (18, 50), (30, 50), (70, 49.2), (70, 50.9)])
def test_short_prefault_is_continued_in_phase(write_cfg, make_currents, load_event, fault_ms, frequency_hz):
    write_cfg(make_currents(TIME, fault_ms / 1e3, frequency_hz), TIME)
    events, target_times = load_event(f"r.cfg,trip,{fault_ms},1,2,3")
    before = target_times < fault_ms / 1e3
    np.testing.assert_allclose(
        events.waveforms[0][:, before], make_currents(target_times[before], frequency_hz=frequency_hz), atol=2
    )


def test_extending_a_batch_moves_its_inception(write_cfg, make_currents, load_event):
    write_cfg(make_currents(TIME, 0.1), TIME)
    events, target_times = load_event("r.cfg,trip,100,1,2,3")
    extended = prepend_prefault(events, round(0.2125 * events.rate_hz))
    assert extended.inception_s[0] == pytest.approx(0.5125)
    target_times = np.arange(extended.waveforms.shape[2]) / extended.rate_hz - 0.4125
    np.testing.assert_allclose(
        extended.waveforms[0][:, target_times < 0.1],
        make_currents(target_times[target_times < 0.1]),
        atol=0.5,
    )


@pytest.mark.parametrize(
    ("unit", "tail", "factor", "references"),
    [
        ("kA", "400,1,P", 1e3, "1,2,3"),
        ("Amps", "400,5,S", 80, "ia,IB,Ic"),
        ("mA", "2000,1,s", 2, "1,2,3"),
        ("\N{CYRILLIC SMALL LETTER KA}\N{CYRILLIC CAPITAL LETTER A}", "1,1,P", 1e3, "1,2,3"),
        ("A", "1,1,P", -1, "-Ia,-2,=-Ic"),
        ("V", "9,1,S", -120, "-Ia*120,-Ib * 600/5,-3*1.2e2"),
    ],
)
def test_values_become_primary_amperes(write_cfg, make_currents, load_event, unit, tail, factor, references):
    write_cfg(make_currents(TIME) / factor, TIME, unit=unit, tail=tail, step=1e-6)
    events, target_times = load_event(f"r.cfg,restrain,,{references}")
    np.testing.assert_allclose(events.waveforms[0], make_currents(target_times), atol=0.3)


def test_channel_skew_is_compensated(write_cfg, make_currents, load_event):
    skews = (0, 400, 1500)
    write_cfg(
        np.array([make_currents(TIME + skew_us * 1e-6)[index] for index, skew_us in enumerate(skews)]),
        TIME,
        skews=skews,
    )
    events, target_times = load_event("r.cfg,restrain,,1,2,3")
    np.testing.assert_allclose(events.waveforms[0], make_currents(target_times), atol=0.3)


@pytest.mark.parametrize("rates", [[(4000, 401), (1000, 601)], [(4000, 400), (1000, 601)], [(0, 601)]])
def test_multiple_rates_and_time_stamps_give_the_same_time_axis(write_cfg, make_currents, load_event, rates):
    time = np.concatenate([np.arange(401) / 4000, 0.1 + np.arange(1, 201) / 1000])
    write_cfg(make_currents(time), time, rates=rates)
    events, target_times = load_event("r.cfg,restrain,,1,2,3")
    assert target_times[-1] == pytest.approx(0.3)
    np.testing.assert_allclose(events.waveforms[0], make_currents(target_times), atol=0.3)


@pytest.mark.parametrize(
    ("defect", "cause"),
    [
        ("missing", "missing"),
        ("placeholder", "missing"),
        ("splice", "splices"),
        ("slow", "under 4"),
        ("rms", "magnitudes"),
    ],
)
def test_only_the_valid_part_is_played_and_reported(write_cfg, make_currents, load_event, defect, cause):
    time, values, rates = TIME.copy(), make_currents(TIME, 0.1), None
    if defect in ("missing", "placeholder"):
        values[1, 250:255] = np.nan if defect == "missing" else 99999.9
    elif defect == "splice":
        time[250:] += 7.003
    else:
        rates = [(1000, 250), (50 if defect == "slow" else 500, 400)]
        time[250:], values[:, 250:] = 0.249 + np.arange(1, 151) / rates[1][0], 70.0
    write_cfg(values, time, kind="ASCII", step=0.1, rates=rates)
    events, target_times = load_event("r.cfg,trip,100,1,2,3")
    assert target_times[-1] == pytest.approx(0.249)
    assert events.parameters["played"][0].startswith("only 0.0 to 249.0 ms")
    assert cause in events.parameters["played"][0]
    assert events.limit_s[0] == pytest.approx(0.149, abs=1e-4)


def test_part_after_missing_samples_keeps_the_record_time_axis(write_cfg, make_currents, load_event):
    values = make_currents(TIME, 0.3)
    values[:, 100:203] = np.nan
    write_cfg(values, TIME)
    events, target_times = load_event("r.cfg,trip,300,1,2,3")
    np.testing.assert_allclose(
        events.waveforms[0][:, target_times < 0.3], make_currents(target_times[target_times < 0.3]), atol=0.5
    )
    with pytest.raises(InputError, match=r"no waveform at 150\.0 ms, because of missing values"):
        load_event("r.cfg,trip,150,1,2,3")


@pytest.mark.parametrize(("stated", "cause"), [(60, "states 60 Hz"), (0, "of 60.0 Hz"), (50, "of 60.0 Hz")])
def test_record_of_another_system_frequency_is_rejected(write_cfg, make_currents, load_event, stated, cause):
    write_cfg(make_currents(TIME, frequency_hz=60), TIME, frequency_hz=stated)
    with pytest.raises(InputError, match=f"{cause}, but the relay is set for 50 Hz"):
        load_event("r.cfg,restrain,,1,2,3")


def test_all_invalid_rows_are_reported_in_one_error(write_cfg, make_currents, write_plan_rows):
    values = np.vstack([make_currents(TIME, 0.1), np.full((3, 400), 900.0)])
    write_cfg(values, TIME, names=("Ia", "Ib", "Ic", "I rms", "U", "U"), unit=list("AAAAVV"))
    rows = {
        "r.cfg,,100,1,2,": "fill in expect, ic",
        "r.cfg,trip,,1,2,3": "fill in inception_ms",
        "r.cfg,maybe,,1,2,3": "trip or restrain",
        "gone.cfg,restrain,,1,2,3": "no such file",
        "r.cfg,trip,900,1,2,3": "ends at 399.0 ms",
        "r.cfg,trip,1,1,2,3": "before the inception",
        "r.cfg,trip,395,1,2,3": "after the inception",
        "r.cfg,trip,100,1,2,Ix": "no analog channel 'Ix'",
        "r.cfg,trip,100,1,2,2": "both ib and ic",
        "r.cfg,trip,100,1,2,4": "holds magnitudes",
        "r.cfg,trip,100,1,2,5": "ic needs A",
        "r.cfg,trip,100,1,2,U": "5 and 6 are all named",
    }
    with pytest.raises(InputError, match="12 of 13 rows") as raised:
        load_plan(write_plan_rows(*rows, "r.cfg,trip,100,1,2,3"), INPUTS, 50)
    for line, (text, cause) in enumerate(
        zip(str(raised.value).splitlines()[1:], rows.values(), strict=True), 2
    ):
        assert text.startswith(f"  line {line} (")
        assert cause in text


def test_plan_from_a_spreadsheet_equals_the_clean_one(write_cfg, make_currents, write_plan_rows, tmp_path):
    write_cfg(make_currents(TIME, 0.1), TIME)
    clean = load_plan(write_plan_rows("r.cfg,trip,100.5,Ia,Ib,Ic"), INPUTS, 50).get_provenance()
    text = "Feeder 4, faults;;\r\n;;\r\nRECORD;Expect;Inception (ms);IA;Ib;ic;Notes\r\n\r\n"
    text += "r.cfg; TRIP ;100,5;Ia;Ib;Ic;é\r\n"
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / "saved.csv").write_bytes(text.encode(encoding))
        assert load_plan(tmp_path / "saved.csv", INPUTS, 50).get_provenance() == clean


def test_identical_records_share_a_group_and_a_modified_record_is_rejected(
    write_cfg, make_currents, write_plan_rows
):
    for name, fault_s in (("a", 0.1), ("b", 0.2), ("c", 0.1)):
        write_cfg(make_currents(TIME, fault_s), TIME, name)
    plan = load_plan(write_plan_rows(*(f"{name},restrain,,1,2,3" for name in "abc")), INPUTS, 50)
    assert find_groups(pickle.loads(pickle.dumps(plan))) == (0, 1, 0)
    write_cfg(make_currents(TIME), TIME, "b")
    with pytest.raises(InputError, match="has changed"):
        next(plan.batches([1]))


def test_formulas_are_escaped_and_round_trip(tmp_path):
    references = ["=1+1", "-Ia", "@x", "-3.5", "'=y", "ток"]
    (tmp_path / "t.csv").write_bytes(content := encode_csv([list("abcdef"), references]))
    assert "'=1+1,'-Ia,'@x,-3.5," in content.decode()
    assert [row for _, row in read_rows(tmp_path / "t.csv", expected_columns="a")] == [references]


def test_waveform_frequency_overrides_the_stated_one_despite_a_fault(write_cfg, make_currents, load_event):
    write_cfg(make_currents(TIME, 0.15, frequency_hz=50), TIME, frequency_hz=60)
    with pytest.raises(InputError, match=r"waveforms of 50\.\d Hz, but the relay is set for 60 Hz"):
        load_event("r.cfg,restrain,,1,2,3", frequency_hz=60)
    events, _ = load_event("r.cfg,restrain,,1,2,3", frequency_hz=50)
    assert "states 60 Hz, but has waveforms of 50.0 Hz" in events.parameters["played"][0]


def test_offset_of_a_dead_line_is_played_as_a_waveform(write_cfg, make_currents, load_event):
    write_cfg(make_currents(TIME) * (TIME >= 0.2) + np.array([[6], [9], [4]]), TIME)
    events, _ = load_event("r.cfg,trip,200,1,2,3")
    assert events.parameters["played"][0] == "the whole record"


def test_secondary_values_without_a_ratio_are_a_defect_unless_a_factor_is_given(
    write_cfg, make_currents, load_event
):
    write_cfg(make_currents(TIME), TIME, tail="1,1,S")
    assert load_event("r.cfg,restrain,,1,2,3")[0].source_defects[0].code == "missing_ratio"
    assert load_event("r.cfg,restrain,,1*1,2*1,3*1")[0].source_defects[0] is None
