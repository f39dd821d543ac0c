"""`rig stress --relay` on C: memory faults, coverage, and the search that coverage guides."""

import json
from pathlib import Path

import pytest

import rig
from rig.reporting.coverage_section import format_coverage

pytestmark = pytest.mark.slow
DISTANCE_RELAY = Path(__file__).with_name("distance_relay.c")
NO_TIME_LIMIT = {"seconds": 3600, "seed": 1}


@pytest.fixture(autouse=True)
def require_compilers(need):
    need(module="ziglang", program="cc")


def write_relay(directory, *body):
    """Write a relay whose `body` starts on line 6, and return its path."""
    header = [
        '#include "rig_relay.h"',
        "RIG_INPUTS(ia, ib, ic)",
        "RIG_OUTPUTS(trip)",
        "void rig_reset_state(void) {}",
    ]
    lines = [*header, "uint32_t rig_process_sample(const float input[]) {", *body, "}"]
    (directory / "relay.c").write_text("\n".join(lines))
    return directory / "relay.c"


@pytest.mark.parametrize(
    ("statement", "bench", "cause"),
    [
        (
            "static volatile char bins[4]; bins[input[0] > 2000 ? 4 : 0] = 1;",
            "reference",
            "index 4 out of bounds",
        ),
        (
            "static char bins[4], *volatile p = bins; p[input[0] > 2000 ? 5 : 0] = 1;",
            "reference",
            "buffer-overflow",
        ),
        (
            "volatile int square = (int)input[0] * (int)input[0] * 512;",
            "reference",
            "signed integer overflow",
        ),
        (
            "if (sizeof(void *) == 4 && input[0] > 2000) *(volatile int *)0x20018000 = 1;",
            "virtual-mcu",
            "a write to 0x20018000, outside RAM",
        ),
    ],
)
def test_memory_fault_is_reported_with_its_line_and_one_sample(tmp_path, statement, bench, cause):
    relay = write_relay(tmp_path, statement, "return 0;")
    family = "robustness" if bench == "reference" else "equivalence"
    options = {"relay": relay, "bench": bench, **NO_TIME_LIMIT}
    (failure,) = rig.stress("line-tap", only=family, shots=64, out=tmp_path / "cases", **options)["failures"]
    assert failure["property"] == "No memory fault or undefined behaviour occurs"
    assert cause in failure["finding"]
    assert f"{relay}:6" in failure["finding"]
    (step,) = json.loads(Path(failure["files"][0]).read_text())["steps"]
    assert len(step["codes"]) == 1
    assert rig.stress("line-tap", replay=failure["files"][0], **options)["verdict"] == "fail"


def test_report_lists_the_lines_that_never_ran(tmp_path):
    relay = write_relay(
        tmp_path,
        "static volatile int count, total;",
        "if (input[0] > 1e9f) {",
        "    while (count < 5) total += count++;",
        "}",
        "if (input[1] > 1e9f)",
        "    total = 77;",
        "if (input[2] > 100)",
        "    total = 3;",
        "return input[0] > 2000;",
    )
    result = rig.stress(
        "line-tap", relay=relay, only="equivalence", shots=32, out=tmp_path / "cases", **NO_TIME_LIMIT
    )
    file = result["coverage"]["files"][0]
    assert (result["verdict"], file["file"]) == ("pass", str(relay))
    assert [entry["line"] for entry in file["unexecuted_lines"]] == [8, 11]
    assert format_coverage(result["coverage"]).endswith(f"of the relay. Never executed: {relay}:8, 11")
    assert "while (count &lt; 5) total" in (tmp_path / "cases" / "report.html").read_text()


def test_coverage_leads_the_search_through_a_sequence_that_no_event_has(tmp_path):
    """The fault needs five conditions in turn, each on a sample of its own, and only the device has it."""
    relay = write_relay(
        tmp_path,
        "static volatile int stage, first, second, third, fourth;",
        "float a = input[0], b = input[1], c = input[2];",
        "if (stage == 0 && a > 15000 && b > 15000) { stage = 1; first++; }",
        "else if (stage == 1 && b < -15000 && c < -15000) { stage = 2; second++; }",
        "else if (stage == 2 && c > 15000 && a > 15000) { stage = 3; third++; }",
        "else if (stage == 3 && a < -15000 && b < -15000) { stage = 4; fourth++; }",
        "return stage == 4 && b > 15000 && c > 15000 && sizeof(void *) == 4;",
    )
    options = {"relay": relay, "only": "equivalence", "out": tmp_path / "cases", **NO_TIME_LIMIT}
    (failure,) = rig.stress("line-tap", shots=6000, **options)["failures"]
    assert failure["difference"]["actual"] == "closed"
    assert len(json.loads(Path(failure["files"][0]).read_text())["steps"][0]["codes"]) <= 5
    assert len(list((tmp_path / "cases").glob("input-*.json"))) >= 4


def test_relay_of_another_design_passes_and_is_covered(tmp_path):
    families = ("equivalence", "robustness")
    result = rig.stress(
        "line-tap", relay=DISTANCE_RELAY, only=families, shots=8, out=tmp_path, **NO_TIME_LIMIT
    )
    assert (result["verdict"], result["failures"]) == ("pass", [])
    assert result["coverage"]["files"][0]["unexecuted_lines"] == []
