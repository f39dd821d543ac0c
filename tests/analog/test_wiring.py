"""`rig check` detects each wiring fault that a bench can observe."""

import math

import pytest
from typer.testing import CliRunner

import rig
from rig.cli import build_application
from rig.errors import InputError, RigError

#: The phase delay at 50 Hz of a second-order Butterworth filter at 350 Hz.
FILTER_US = math.atan2(math.sqrt(2) / 7, 1 - 1 / 49) / (2 * math.pi * 50) * 1e6


def collect_faults(result):
    return {
        finding["what"].split(" (")[0]: finding["text"]
        for finding in result["findings"]
        if finding["sound"] is False
    }


def test_correct_wiring_passes_and_loop_delay_equals_the_filter_delay():
    result = rig.check("virtual-analog")
    assert result["verdict"] == "pass"
    assert {"device", "generator a", "generator b", "generator c", "trip sensor"} <= set(result["identities"])
    assert result["loop_delay_us"] == pytest.approx(FILTER_US, abs=15)


def test_undeclared_amplifier_delay_adds_to_the_loop_delay(write_device_bench):
    delays = ", ".join(f"{n} = 0.0001" for n in range(1, 7))
    result = rig.check(write_device_bench(("[virtual]", f"[virtual]\ndelay_s = {{ {delays} }}")))
    assert result["loop_delay_us"] == pytest.approx(FILTER_US + 100, abs=15)


@pytest.mark.parametrize(
    ("wiring_faults", "expected"),
    [
        ('swap = ["2", "3"]', {"ib": "swapped: it arrives at ic", "ic": "swapped: it arrives at ib"}),
        ("gain = { 1 = -1, 2 = 2, 3 = 0.9 }", {"ia": "inverted", "ib": "doubled", "ic": "0.90 times"}),
        ('untriggered = ["b"]\ndelay_s = { 1 = 0.0005 }', {"ia": "us late", "ic": "does not arrive"}),
        ('trip_wire = "cut"', {"trip sensor 53230A": "is cut"}),
        ('untriggered = ["sensor"]', {"trip sensor 53230A": "is cut"}),
    ],
)
def test_each_wiring_fault_is_attributed_to_its_signal(write_device_bench, wiring_faults, expected):
    result = rig.check(write_device_bench(("[virtual]", f"[virtual]\n{wiring_faults}")), table="overcurrent")
    actual = collect_faults(result)
    assert result["verdict"] == "rig_error"
    assert set(actual) == set(expected)
    assert all(fragment in actual[subject] for subject, fragment in expected.items())


@pytest.mark.parametrize(
    ("sensor", "wiring_fault", "message"),
    [
        ("53230A", 'trip_wire = "stuck"', "53230A .*is stuck"),
        ("53230A", 'untriggered = ["device"]', "no edge on its sync input"),
        ("DS1054Z", 'untriggered = ["sensor"]', "DS1054Z .*no start edge"),
    ],
)
def test_a_fault_that_stops_the_test_is_a_rig_error(write_device_bench, sensor, wiring_fault, message):
    path = write_device_bench(
        ("[virtual]", f"[virtual]\n{wiring_fault}"), ('"53230A"', f'"{sensor}"\nreset_s = 0.1')
    )
    with pytest.raises(RigError, match=message):
        rig.check(path, table="overcurrent")


def test_a_signal_with_a_ratio_is_tested_within_its_limit_and_needs_the_table(write_device_bench):
    path = write_device_bench(
        ("1 = {", "ia = {"), ("full_scale_v = 2.5, limit_v = 10", "ratio = 10000, limit_v = 0.5")
    )
    assert rig.check(path, table="overcurrent")["verdict"] == "pass"
    with pytest.raises(InputError, match="--table"):
        rig.check(path)


@pytest.mark.parametrize(
    ("wiring_fault", "proofs"),
    [("", ""), ("gain = { ib = 2 }", "4"), ('untriggered = ["b"]', "3"), ('trip_wire = "cut"', "123")],
)
def test_proofs_detect_wiring_faults_of_a_black_box(write_device_bench, wiring_fault, proofs):
    path = write_device_bench(
        ("\n[virtual.relay]", f"\n[virtual]\n{wiring_fault}\n[virtual.relay]"),
        ("version = 1", "prefault_s = 0.1"),
        shipped="virtual-black-box",
    )
    result = CliRunner().invoke(build_application(), ["check", str(path)])
    assert result.exit_code == (4 if proofs else 0)
    assert [line.split()[2] for line in result.stdout.splitlines() if line.startswith("FAULT")] == list(
        proofs
    )


def test_check_works_on_a_bench_without_instruments():
    assert rig.check("virtual-mcu")["identities"]["device"] == "nucleo"
