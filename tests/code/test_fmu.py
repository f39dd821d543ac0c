"""FMUs that pythonfmu (FMI 2) and pythonfmu3 (FMI 3) export."""

import zipfile

import numpy as np
import pytest

import rig


@pytest.mark.slow
def test_fmu_trips_at_the_closed_form_time_and_forgets_it_by_the_next_shot(fmu_path, assert_level_detector):
    assert_level_detector(fmu_path)


@pytest.mark.slow
def test_crash_fails_the_relay_and_not_rig(fmu_path, run_relay, step_plan):
    run = run_relay(fmu_path, step_plan, settings={"crash_a": 2000})
    assert run.verdict == "fail"
    assert "failed on shot 0 (crash)" in run.summary["reason"]


def test_fmu_without_a_binary_for_this_platform_gets_one_line(fmu_path, run_relay, tmp_path):
    with zipfile.ZipFile(fmu_path) as original, zipfile.ZipFile(tmp_path / "other.fmu", "w") as copy:
        copy.writestr("modelDescription.xml", original.read("modelDescription.xml"))
        copy.writestr("binaries/win32/Level.dll", b"")
    with pytest.raises(rig.InputError, match=r"^[^\n]*other\.fmu: has no binary for .*only win32: export it"):
        run_relay(tmp_path / "other.fmu")


def test_file_that_is_no_fmu_is_named(need, run_relay, write_file):
    need(module="fmpy")
    with pytest.raises(rig.InputError, match=r"text\.fmu: is not a valid FMU"):
        run_relay(write_file("text.fmu", "text"))


@pytest.mark.parametrize(("name", "extra"), [("relay.fmu", "fmu"), ("relay.onnx", "onnx")])
def test_missing_extra_gives_the_install_command(run_relay, write_file, monkeypatch, name, extra):
    monkeypatch.setattr("rig.errors.find_spec", lambda _: None)
    with pytest.raises(rig.InputError, match=rf'pip install "(\.|relay-rig)\[{extra}\]'):
        run_relay(write_file(name, ""))


@pytest.mark.slow
def test_fmu_can_be_swept_and_viewed(fmu_path, assert_views_and_sweep):
    for trace in assert_views_and_sweep(fmu_path, "pickup_a"):
        np.testing.assert_allclose(trace.signals["magnitude_a"], np.abs(trace.inputs["ia"]), rtol=1e-6)
