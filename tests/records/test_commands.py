"""Import and export of records in complete runs, and the output of `inspect`."""

import json
from dataclasses import replace

import comtrade
import numpy as np
import pytest
from typer.testing import CliRunner

import rig
from rig.cli import build_application
from rig.errors import InputError
from rig.records import load_plan, write_events
from rig.relay.boards import list_boards

TIME = np.arange(600) / 2000


def load_with_comtrade_package(path):
    return comtrade.load(str(path), use_numpy_arrays=True, use_double_precision=True)


def test_exported_events_round_trip_within_one_count_and_give_equal_outcomes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    events = rig.simulate("line-tap", events=8, seed=3).events
    assert not list(tmp_path.iterdir())
    plan = rig.simulate("line-tap", events=8, seed=3, out="out", prefault_s=0).plan
    for number, waveforms in enumerate(events.waveforms):
        record = load_with_comtrade_package(plan.parent / f"event-{number:05d}.cfg")
        counts = np.array([[channel.a] for channel in record.cfg.analog_channels])
        assert (np.abs(np.array(record.analog) - waveforms) <= counts).all()
        assert record.time[-1] == pytest.approx((waveforms.shape[1] - 1) / events.rate_hz)
        assert record.trigger_time == pytest.approx(events.inception_s[number], abs=2e-6)
    options = {"table": "overcurrent", "bench": "reference", "report": False}
    direct = rig.run("line-tap", shots=8, seed=3, **options).columns("outcome", "operate_ms")
    replayed = rig.run(plan, **options).columns("outcome", "operate_ms")
    assert list(replayed["outcome"]) == list(direct["outcome"])
    np.testing.assert_allclose(replayed["operate_ms"], direct["operate_ms"], atol=1.01)
    with pytest.raises(InputError, match="exists already"):
        rig.simulate("line-tap", events=1, out="out")


def test_shot_is_exported_with_its_trip_trace_and_clipping_is_reported(
    write_cfg, make_currents, write_plan_rows, tmp_path
):
    write_cfg(make_currents(TIME, 0.1), TIME)
    plan = write_plan_rows(
        "r.cfg,trip,100,1,2,3",
        "r.cfg,trip,100,1*2,2,3",
        "r.cfg,restrain,,1*0.1,2,3",
        "r.cfg,trip,100,1*30,2,3",
    )
    run = rig.run(plan, table="overcurrent", bench="reference", out=tmp_path / "run", report=False)
    shots = run.columns("operate_ms", "clipped")
    assert list(shots["clipped"]) == ["", "", "", "yes"]
    rig.inspect(run.directory, shot=1, out=tmp_path / "shot.cfg")
    record = load_with_comtrade_package(tmp_path / "shot.cfg")
    tripped_s = record.time[np.argmax(record.status[record.status_channel_ids.index("TRIP")])]
    assert (tripped_s - record.trigger_time) * 1e3 == pytest.approx(shots["operate_ms"][1], abs=0.06)
    rig.inspect(run.directory, shot=2, out=tmp_path / "quiet")
    assert not np.any(load_with_comtrade_package(tmp_path / "quiet" / "shot-2.cfg").status)
    assert rig.inspect(run.directory).metadata["shots"] == 4
    with pytest.raises(InputError, match="no shot 4"):
        rig.inspect(run.directory, shot=4)


@pytest.mark.parametrize("bench", ["reference", "virtual-mcu"])
@pytest.mark.parametrize(
    ("row", "pickup_a", "operate_ms"),
    [
        ("selkovevgeny+RelayLab/two_phase_fault.cfg,trip,175.3,4,5,6", 1000, 3),
        ("yonwoo9+go-comtrade/test1.cfg,trip,971.5,1,2,3", 1000, 12),
        ("Esticonv+Wisp.Comtrade/3.cfg,trip,461.5,1,2,3", 500, 15),
        ("Esticonv+Wisp.Comtrade/3.cfg,restrain,461.5,1,2,3", 1000, np.nan),
        ("drewsilcock+comtrade/real_1999_bin.cfg,restrain,,1,2,3", 1000, np.nan),
    ],
)
def test_public_records_have_their_known_outcomes(
    public_records, write_plan_rows, tmp_path, bench, row, pickup_a, operate_ms
):
    plan, settings = write_plan_rows(f"{public_records}/{row}"), {"pickup_a": pickup_a}
    run = rig.run(
        plan, table="overcurrent", settings=settings, bench=bench, out=tmp_path / "run", report=False
    )
    assert run.verdict == "pass"
    # The known times are a bare Fourier filter's. The anti-alias filter and the sampling add to them.
    np.testing.assert_allclose(run.columns("operate_ms")["operate_ms"], [operate_ms + 1], atol=1.5)


def test_inspect_prints_and_plots_a_record_without_overwriting(
    write_cfg, make_currents, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_cfg(make_currents(TIME, 0.1), TIME, names=("$a", "\x1b[2Jb", "Ic"))
    (tmp_path / "r.png").write_text("mine")
    output = CliRunner().invoke(build_application(), ["inspect", "r.cfg"], catch_exceptions=False).stdout
    assert "600 over 299.500 ms, at 2000 Hz" in output
    assert "70.71" in output
    assert "\x1b" not in output
    assert (tmp_path / "r.png").read_text() == "mine"
    assert (tmp_path / "r-2.png").read_bytes().startswith(b"\x89PNG")


def test_inspect_gives_a_tables_settings_and_its_fit_on_every_board(tmp_path):
    arguments = [
        "inspect",
        "overcurrent",
        "--set",
        "pickup_a=700",
        "--json",
        "--out",
        str(tmp_path / "t.png"),
    ]
    metadata = json.loads(CliRunner().invoke(build_application(), arguments, catch_exceptions=False).stdout)
    assert metadata["settings"]["pickup_a"] == 700
    assert [fit["board"] for fit in metadata["boards"] if fit["fits"] and fit["latency_s"] > 0] == list(
        list_boards()
    )
    assert (tmp_path / "t.png").exists()


def test_export_states_the_ct_and_vt_ratios_of_the_study(tmp_path):
    rig.simulate("line-tap", events=1, out=tmp_path / "out")
    channels = load_with_comtrade_package(tmp_path / "out" / "event-00000.cfg").cfg.analog_channels
    assert [channel.primary / channel.secondary for channel in channels] == [1200 / 5] * 3 + [110e3 / 100] * 3
    assert {channel.pors for channel in channels} == {"P"}


def test_export_with_non_ascii_channel_names_replays(tmp_path):
    names = ("ia", "ib", "ic", "uä", "uж", "u甲")
    events = replace(rig.simulate("line-tap", events=1).events, channels=names)
    plan = load_plan(write_events(tmp_path / "out", [events]), names, 50)
    assert rig.read_record(tmp_path / "out" / plan.rows[0].record).analog_names == list(names)
