"""Small studies written by the tests themselves."""

import itertools
import subprocess

import numpy as np
import pytest

from rig.simulation.study import load_study


@pytest.fixture
def build_study(tmp_path):
    """Return a function that loads a study with one kind, "only", from the text of its [network] table."""
    paths = (tmp_path / f"study-{n}.toml" for n in itertools.count())

    def write_study(network, *, inception_ms=40.03, inception_deg=20, **settings):
        path = next(paths)
        path.write_text(f"""
            format = 1
            conditions = ["healthy", "fault"]
            trip_conditions = ["fault"]
            parameters = {{ inception_ms = {inception_ms}, inception_deg = {inception_deg} }}
            kinds.only = {{ share = 1, condition = "fault" }}
            acquisition.full_scale.ia = 1000
            [network]
            {network}
        """)
        return load_study(path, settings)

    return write_study


@pytest.fixture
def run_ngspice(need, tmp_path):
    need(program="ngspice")

    def run(lines, probes, times_s, step_s=1e-5):
        vectors = " ".join(probes)
        control = f".control\ntran {step_s} {times_s[-1] + 1e-3} 0 {step_s} uic\n"
        control += f"wrdata out.txt {vectors}\nquit\n.endc\n.end\n"
        (tmp_path / "in.cir").write_text(
            "\n".join(["oracle", ".options method=gear reltol=1e-4", *lines, control])
        )
        subprocess.run(
            ["ngspice", "-b", "in.cir"], cwd=tmp_path, check=True, capture_output=True, timeout=120
        )
        table = np.loadtxt(tmp_path / "out.txt")
        assert table[-1, 0] >= times_s[-1]
        return np.array([np.interp(times_s, table[:, 0], column) for column in table[:, 1::2].T])

    return run


@pytest.fixture
def compute_phasors():
    """Return a function that gives the rms phasors (event, channel) of the last cycle, relative to time 0."""

    def compute_last_cycle_phasors(events):
        samples_per_cycle = round(events.rate_hz / events.frequency_hz[0])
        angle = 2 * np.pi * np.arange(events.waveforms.shape[2])[-samples_per_cycle:] / samples_per_cycle
        return (
            events.waveforms[:, :, -samples_per_cycle:] @ np.exp(-1j * angle) * np.sqrt(2) / samples_per_cycle
        )

    return compute_last_cycle_phasors
