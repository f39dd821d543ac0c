"""The closed loop: breakers against closed forms, the reclosing suite, and benches that do not repeat."""

import math
from dataclasses import replace

import numpy as np
import pytest

import rig
from rig.bench.interface import Response
from rig.campaign.closed_loop import apply_logged_switching, play_events
from rig.campaign.run_directory import Run
from rig.campaign.verification import find_all_problems
from rig.errors import InputError
from rig.events import OutputEdge
from rig.simulation.study import load_study

STUDY = """
format = 1
conditions = ["healthy", "fault"]
trip_conditions = ["fault"]
settings = {{ record_ms = 600 }}
parameters = {{ inception_ms = 50, inception_deg = 20 }}
[network]
grid = {{ type = "source", bus = "a", kv = 20, short_circuit_mva = 100, x_over_r = 10 }}
cb = {{ type = "breaker", buses = ["a", "b"], {breaker} }}
ct = {{ type = "ct", bus = "a", into = "cb", channels = ["ia", "ib", "ic"] }}
fault = {{ type = "fault", bus = "b", {fault} }}
[kinds.only]
share = 1
condition = "fault"
"""
BREAKER = 'trip_output = "trip", close_output = "reclose", opening_delay_ms = 30, closing_delay_ms = 50'


@pytest.fixture
def write_study(tmp_path):
    def write_file(breaker=BREAKER, fault='phases = "ABCG"'):
        (tmp_path / "study.toml").write_text(STUDY.format(breaker=breaker, fault=fault))
        return tmp_path / "study.toml"

    return write_file


@pytest.fixture
def create_event(write_study):
    return lambda **keys: load_study(write_study(**keys)).realise("only", {})


def create_edges(**times_ms):
    return {
        name: tuple(OutputEdge(time / 1e3, is_rising=index % 2 == 0) for index, time in enumerate(times))
        for name, times in times_ms.items()
    }


def simulate_commands(event, **times_ms):
    loop = event.closed_loops[0]
    return loop.simulate_switching(loop.plan_switching(create_edges(**times_ms)))


def compute_peak(event, waveform, start_ms, end_ms):
    return np.abs(
        waveform[..., round(start_ms * event.rate_hz / 1e3) : round(end_ms * event.rate_hz / 1e3)]
    ).max()


def test_each_pole_opens_at_its_first_current_zero_after_the_delay(create_event):
    event = create_event()
    waveforms, clearing_time_s = simulate_commands(event, trip=[60])
    # With Z0 = Z1 and an earthed fault, each phase is a series R-L circuit of its own.
    time_s, omega = np.arange(0.04, 0.07, 1e-6), 100 * math.pi
    zeros_s = []
    for pole in range(3):
        angle = math.radians(20 - 120 * pole) - math.atan(10)
        current = np.sin(omega * time_s + angle) - math.sin(angle) * np.exp(-omega * time_s / 10)
        zeros_s.append(time_s[np.flatnonzero(np.diff(np.sign(current)))[0]])
        last_sample = np.flatnonzero(np.abs(waveforms[pole]) > 0.01)[-1]
        assert last_sample / event.rate_hz - 0.05 == pytest.approx(zeros_s[-1], abs=1 / event.rate_hz)
    assert clearing_time_s == pytest.approx(max(zeros_s), abs=1 / event.rate_hz)


@pytest.mark.parametrize(
    "extra_elements", ["", '}\nbank = { type = "capacitor", bus = "a", kv = 20, mvar = 2']
)
@pytest.mark.parametrize(("reclose_ms", "restrikes"), [(230, True), (260, False)])
def test_fault_restrikes_unless_it_had_time_to_deionise(create_event, extra_elements, reclose_ms, restrikes):
    # The current stops at 90 to 105 ms, and the contacts close 50 ms after the command.
    event = create_event(fault=f'phases = "BC", deionisation_ms = 200 {extra_elements}')
    waveforms, _ = simulate_commands(event, trip=[60, 120], reclose=[reclose_ms])
    assert compute_peak(event, waveforms, 110, reclose_ms + 49) < 1
    assert (compute_peak(event, waveforms, reclose_ms + 49, 600) > 1) == restrikes


def test_single_pole_trip_leaves_other_poles_closed(create_event):
    event = create_event(
        breaker='trip_output = ["a", "b", "c"], position_channel = ["a_closed", "b_closed", "c_closed"]'
    )
    waveforms, clearing_time_s = simulate_commands(event, b=[60])
    assert event.channels[3:] == ("a_closed", "b_closed", "c_closed")
    assert [compute_peak(event, row, 130, 600) > 1000 for row in waveforms[:3]] == [True, False, True]
    assert waveforms[3:].sum(axis=1) / event.rate_hz == pytest.approx([0.6, 0.1, 0.6], abs=1e-4)
    assert clearing_time_s is None


@pytest.mark.parametrize(
    ("commands", "expected_ms"),
    [
        ({"trip": [60], "reclose": [200]}, [90, 250, 280]),  # Trip-free.
        ({"trip": [60, 120], "reclose": [70]}, [90]),  # A close command before the contacts part.
        ({"trip": [60, 120, 300, 350], "reclose": [200]}, [90, 250, 330]),  # A held command does not pump.
    ],
)
def test_mechanism_is_trip_free_and_does_not_pump(create_event, commands, expected_ms):
    schedule = create_event().closed_loops[0].plan_switching(create_edges(**commands))
    assert 1e3 * np.array(schedule["cb.C"][1:]) == pytest.approx(expected_ms)


@pytest.mark.parametrize(
    ("breaker", "message"),
    [
        ('trip_output = ["a", "b"]', "trip_output: must be a name, or a list of three"),
        ("opening_delay_ms = 40", "opening_delay_ms has no effect without trip_output"),
        ('trip_output = "trip", opening_delay_ms = -1', "opening_delay_ms: must be from 0 to 10000"),
        ('position_channel = "cb"', "position_channel must end in _closed"),
    ],
)
def test_invalid_breaker_is_rejected(write_study, breaker, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(breaker))


def test_relay_without_control_output_is_rejected(write_study, tmp_path):
    with pytest.raises(InputError, match="reclose"):
        rig.run(write_study(), "overcurrent", shots=1, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


class JitteryBench:
    """A relay that trips at the next of `trip_times_ms` in each play."""

    def __init__(self, trip_times_ms):
        self.trip_times_ms = iter(trip_times_ms)

    def play(self, events, group, to_end):
        yield Response(create_edges(trip=next(self.trip_times_ms)), events.duration_s)


@pytest.mark.parametrize(
    ("trip_times_ms", "converges"),
    [([[60], [61.9]], True), ([[60], [62.1]], False), ([[60], [57.9]], False), ([[60], []], False)],
)
def test_replay_converges_only_within_tolerance(create_event, trip_times_ms, converges):
    bench = JitteryBench([*trip_times_ms, *[[60], [70]] * 30])
    (response,) = play_events(bench, create_event(), 0, False)
    assert [defect.code for defect in response.defects] == ([] if converges else ["loop_not_converged"])
    assert (response.clearing_time_s is not None) == converges


def test_run_that_does_not_converge_never_passes(tmp_path, monkeypatch):
    from rig.bench.reference import ReferenceBench

    play_exactly, offsets_s = ReferenceBench.play, iter([0, 0.003] * 1000)

    def play_with_jitter(self, events, **options):
        for response in play_exactly(self, events, **options):
            offset_s = next(offsets_s)
            edges = {
                name: tuple(replace(edge, at_s=edge.at_s + offset_s) for edge in output_edges)
                for name, output_edges in response.edges.items()
            }
            yield replace(response, edges=edges)

    monkeypatch.setattr(ReferenceBench, "play", play_with_jitter)
    run = run_short_suite(tmp_path, "recloser")
    assert run.summary["verdict"] == "inconclusive"
    assert any("loop_not_converged" in row["defects"] for row in run.read_rows())


def run_short_suite(directory, table=None, **options):
    """Run the reclosing suite with one shot of each kind."""
    text = load_study("reclosing").text
    for old, new in {
        "[0.05, 0.5, 0.95]": "[0.5]",
        "[0.05, 0.95]": "[0.5]",
        '["AG", "BC", "CAG", "ABC"]': '["CAG"]',
        '["AG", "ABCG"]': '["AG"]',
        "[0, 90]": "[90]",
    }.items():
        text = text.replace(old, new)
    (directory / "short.toml").write_text(text)
    options = {"bench": "reference", "out": directory / "run", "jobs": 1, "report": False, **options}
    return rig.run(directory / "short.toml", table, **options)


def test_trace_follows_the_logged_breaker_operations(tmp_path):
    run = run_short_suite(tmp_path, "recloser")
    row = next(row for row in run.read_rows() if row["clearing_time_ms"])
    trace = run.read_trace(int(row["shot"]))
    assert not trace.notes  # The host's execution on these inputs gives every logged edge.
    cleared_s = (float(row["inception_at_ms"]) + float(row["clearing_time_ms"])) / 1e3
    currents = abs(trace.inputs["ia"])
    assert currents[trace.time_s > cleared_s + 0.01][:10].max() < 0.05 * currents.max()
    rig.inspect(run.directory, shot=int(row["shot"]), out=tmp_path / "shot.html")


def test_recloser_passes_and_its_log_reproduces_the_waveforms(tmp_path):
    run = run_short_suite(tmp_path, "recloser")
    assert run.summary["verdict"] == "pass"
    rows = {row["kind"]: row for row in run.read_rows()}
    for kind, delay_ms in {"transient_fault": 40, "permanent_fault": 40, "stuck_pole": 190}.items():
        assert 0 < float(rows[kind]["clearing_time_ms"]) - float(rows[kind]["operate_ms"]) - delay_ms < 20
    # 16,330 V across the source, the line and the load: 61.8 + j33.6 ohm.
    for kind, final_peak_a in {"transient_fault": 232.1, "permanent_fault": 0}.items():
        event = apply_logged_switching(next(run.load_source().batches([int(rows[kind]["shot"])])), rows[kind])
        assert compute_peak(event, event.waveforms[0, :3], 1300, 1400) == pytest.approx(final_peak_a, abs=0.2)


RECLOSER = """
class Recloser:
    def __init__(self, *, rate_hz, dead_ms=300.0, shots=1.0, failure_ms=150.0, needs_trip=1.0, latches=0.0):
        self.__dict__.update(locals())
        self.now, self.fault_at, self.trip_at, self.open_at = 0, -100, None, None
        self.trips, self.locked = 0, False

    def process_sample(self, ia, ib, ic, cb_closed):
        self.now += 1000 / self.rate_hz
        if max(abs(ia), abs(ib), abs(ic)) > 1300:
            self.fault_at = self.now
        trip = self.now - self.fault_at < 25 or bool(self.latches and self.trips)
        if trip and self.trip_at is None:
            self.trips += 1
        self.trip_at = (self.trip_at or self.now) if trip else None
        self.open_at = (self.open_at or self.now) if cb_closed < 0.5 else None
        failed = trip and self.now - self.trip_at > self.failure_ms
        self.locked |= failed or self.trips > self.shots
        is_due = self.open_at is not None and self.now - self.open_at > self.dead_ms
        reclose = is_due and not self.locked and self.trips >= self.needs_trip
        return {"trip": trip, "reclose": reclose, "lockout": self.locked, "breaker_failure": failed}
"""


@pytest.mark.parametrize(
    ("settings", "failing_kinds"),
    [
        ({}, set()),
        ({"dead_ms": 200}, {"transient_fault", "permanent_fault"}),
        ({"shots": 2}, {"permanent_fault"}),
        ({"failure_ms": 5000}, {"stuck_pole"}),
        ({"needs_trip": 0}, {"manual_opening"}),
        ({"latches": 1}, {"transient_fault", "permanent_fault"}),
    ],
)
def test_faulty_python_recloser_fails_the_suite(tmp_path, settings, failing_kinds):
    (tmp_path / "my_recloser.py").write_text(RECLOSER)
    run = run_short_suite(tmp_path, relay=tmp_path / "my_recloser.py", settings=settings)
    assert run.summary["verdict"] == ("fail" if failing_kinds else "pass")
    outcome_columns = ("outcome", "reclose_outcome", "lockout_outcome", "breaker_failure_outcome")
    assert failing_kinds == {
        row["kind"]
        for row in run.read_rows()
        if any(row[name] not in ("tripped", "restrained", "") for name in outcome_columns)
    }


@pytest.mark.slow
def test_emulators_and_workers_close_the_loop_like_the_reference(tmp_path):
    def run_suite(bench, jobs):
        run = run_short_suite(tmp_path, "recloser", bench=bench, jobs=jobs, out=tmp_path / f"{bench}{jobs}")
        assert run.summary["verdict"] == "pass"
        return [(row["trip_sample"], float(row["clearing_time_ms"] or 0)) for row in run.read_rows()]

    expected = run_suite("reference", 1)
    assert run_suite("reference", 2) == expected
    for bench in ("virtual-mcu", "virtual-fpga"):
        actual = run_suite(bench, 1)
        assert [sample for sample, _ in actual] == [sample for sample, _ in expected]
        assert [time_ms for _, time_ms in actual] == pytest.approx(
            [time_ms for _, time_ms in expected], abs=10
        )


@pytest.mark.slow
def test_interrupted_run_resumes_with_the_same_log(tmp_path, monkeypatch):
    from rig.bench.reference import ReferenceBench

    expected = list(run_short_suite(tmp_path, "recloser", out=tmp_path / "whole").read_rows())
    play_events = ReferenceBench.play

    def play_until_stuck_pole(self, events, **options):
        if "stuck_pole" in events.kind:
            raise KeyboardInterrupt
        return play_events(self, events, **options)

    with monkeypatch.context() as patch:
        patch.setattr(ReferenceBench, "play", play_until_stuck_pole)
        with pytest.raises(KeyboardInterrupt):
            run_short_suite(tmp_path, "recloser")
    assert list(run_short_suite(tmp_path, "recloser", resume=True).read_rows()) == expected
    assert not find_all_problems(Run(tmp_path / "run"))
