"""C relays on the host and on the emulated Cortex-M4."""

import csv

import numpy as np
import pytest

import rig
from rig.bench.catalogue import load_bench
from rig.errors import InputError
from rig.relay.code.c import read_source
from rig.relay.loading import load_factory, load_study_and_relays
from rig.shipped import EXAMPLES

EXAMPLE = EXAMPLES / "distance"
#: The first build for the Cortex-M4 compiles its C library.
MCU = pytest.param("virtual-mcu", marks=pytest.mark.slow)
QEMU = pytest.param("qemu", marks=pytest.mark.slow)


@pytest.fixture(autouse=True)
def require_tools(need, request):
    need(module="ziglang")
    if "bench" in request.fixturenames and request.getfixturevalue("bench") == "qemu":
        need(program="qemu-system-arm")


@pytest.fixture
def write_relay(write_file):
    """Return a function that writes a relay whose `body` is on line 8, and returns its path."""

    def write_source(body, declarations="", reset="", outputs="trip"):
        lines = [
            "#include <math.h>",
            '#include "rig_relay.h"',
            f"RIG_INPUTS(ia, ib, ic) RIG_OUTPUTS({outputs})",
            "RIG_SETTING(pickup_a, 9 * 100.0f)",
            declarations,
            f"void rig_reset_state(void) {{ {reset} }}",
            "uint32_t rig_process_sample(const float input[]) {",
            body,
            "}",
        ]
        return write_file("relay.c", "\n".join(lines))

    return write_source


def read_rows(run):
    with (run.directory / "shots.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("bench", ["reference", MCU, QEMU])
def test_settings_and_output_order_give_the_closed_form_operate_time(
    write_relay, run_relay, step_plan, bench
):
    relay = write_relay("return fabsf(input[0]) > pickup_a ? 3 : 1;", outputs="healthy, trip")
    # The fault current passes 1,000 A after 1.4 ms and 3,000 A after 3.1 ms, with the filter's delay.
    for pickup_a, expected_ms in ((1000, 2), (3000, 4)):
        run = run_relay(relay, step_plan, bench=bench, settings={"pickup_a": pickup_a})
        fault_row, load_row = read_rows(run)
        assert float(fault_row["operate_ms"]) == pytest.approx(expected_ms, abs=0.01)
        assert load_row["outcome"] == "restrained"


@pytest.mark.parametrize("bench", ["reference", MCU])
def test_static_variables_are_restored_before_each_shot(write_relay, run_relay, bench):
    relay = write_relay("static int total; return ++count + ++total > 250;", "static int count = 50;")
    assert {row["trip_sample"] for row in read_rows(run_relay(relay, bench=bench, shots=4))} == {"100"}


def test_library_is_loaded_again_if_it_has_thread_local_variables(write_relay, run_relay):
    relay = write_relay("static _Thread_local int count; return ++count > 100;")
    assert {row["trip_sample"] for row in read_rows(run_relay(relay, bench="reference"))} == {"100"}


FAULTS = {
    "null write": ("*(volatile int *)0 = 1;", "crash", "crashed"),
    "write outside RAM": ("*(volatile int *)0x20018000 = 1;", "crash", "crashed"),
    "assert": ("assert(count < 0);", "crash", "crashed"),
    "recursion": ("recurse(0);", "crash", "stack overflow"),
    "endless loop": ("while (input[0] == input[0]) {}", "timeout", "endless loop"),
}


@pytest.mark.parametrize("bench", ["reference", MCU, QEMU])
@pytest.mark.parametrize(
    "fault_name", [*list(FAULTS)[:-1], pytest.param("endless loop", marks=pytest.mark.slow)]
)
def test_fault_fails_the_relay_and_names_the_shot(write_relay, run_relay, bench, fault_name):
    statement, expected_fault, expected_text = FAULTS[fault_name]
    relay = write_relay(
        f"static int count; if (++count > 7) {{ {statement} }} return 0;",
        "#include <assert.h>\n"
        "static int recurse(int n) { volatile int a[50] = {n}; "
        "return n < 0 ? 0 : recurse(n + 1) + a[n & 7]; }",
    )
    run = run_relay(relay, bench=bench, shots=3)
    (row,) = read_rows(run)
    assert (run.verdict, row["shot"], row["device_fault"]) == ("fail", "0", expected_fault)
    assert row["outcome"] not in ("restrained", "rig_error")
    if bench != "reference":
        assert "At sample 7" in row["remark"]
        assert expected_text in row["remark"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reset", "statement", "message"),
    [
        ("volatile float local[6000]; local[0] = 1;", "", "rig_reset_state had a stack overflow"),
        ("for (;;) {}", "", "rig_reset_state did not return"),
        ("", "for (volatile int k = 0; k < 12000; k++) {}", "the sample period is 1,000 us"),
    ],
)
def test_failed_reset_or_late_decision_fails_the_relay(write_relay, run_relay, reset, statement, message):
    run = run_relay(write_relay(f"{statement} return 0;", reset=reset))
    assert run.verdict == "fail"
    assert message in run.summary["reason"]


def test_compiler_error_names_the_users_line(write_relay, run_relay):
    relay = write_relay("return undeclared_value;")
    with pytest.raises(InputError) as error:
        run_relay(relay, bench="reference")
    assert f"{relay}:8:8: error: use of undeclared identifier" in str(error.value)


def test_undefined_function_names_its_first_use(write_relay, run_relay):
    with pytest.raises(InputError, match=r"relay\.c:5: apply_filter is not defined"):
        run_relay(write_relay("return apply_filter();", "int apply_filter(void);"), bench="reference")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RIG_INPUTS(ia) /* RIG_OUTPUTS(trip) */", r"a line such as RIG_OUTPUTS\(trip\)"),
        ("RIG_INPUTS(ia, ia)", r"relay\.c:2: RIG_INPUTS: lists ia twice"),
        ('RIG_INPUTS("ia")', "without quotes"),
        ("RIG_OUTPUTS(alarm)", "of which one is trip"),
        ("RIG_SETTING(delay, RIG_RATE_HZ / 2)", "do not depend on the study"),
        ("RIG_SETTING(delay, 1e39)", "fits a float"),
        ('#include "absent.h"', r"relay\.c:2:10: fatal error: 'absent\.h' file not found"),
    ],
)
def test_invalid_declaration_is_rejected(write_file, text, message):
    with pytest.raises(InputError, match=message):
        read_source([write_file("relay.c", f'#include "rig_relay.h"\n{text}\n')])


@pytest.mark.parametrize("bench", ["reference", MCU])
def test_directory_may_use_the_cores_file_and_function_names(tmp_path, write_file, run_relay, bench):
    (tmp_path / "model/include").mkdir(parents=True)
    write_file("model/include/relay.h", "void reset(void); int shot_start(void);")
    write_file("limit.h", "#define LIMIT (5 * RIG_SAMPLES_PER_CYCLE)")
    write_file("model/main.c", '#include <stdio.h>\nint main(void) { puts("unused"); }')
    write_file(
        "model/relay.c",
        "static double n; void reset(void) { n = 0; } int shot_start(void) { return n++; }",
    )
    write_file(
        "model/adapter.c",
        '\ufeff#include "rig_relay.h"\r\n#include "relay.h"\r\n#include "../limit.h"\r\n'
        "#if RIG_RATE_HZ != 1200\r\n#error The model needs 1200 Hz.\r\n#endif\r\n"
        "RIG_INPUTS(ia);\r\nRIG_OUTPUTS(trip);\r\nvoid rig_reset_state(void) { reset(); }\r\n"
        "uint32_t rig_process_sample(const float *input) { return shot_start() >= LIMIT; }",
    )
    run = run_relay(tmp_path / "model", bench=bench, shots=2, settings={"frequency_hz": 60})
    assert {row["trip_sample"] for row in read_rows(run)} == {"100"}
    assert len(list(run.directory.rglob("*.[ch]"))) == 5
    with pytest.raises(InputError, match="The model needs 1200 Hz"):
        run_relay(tmp_path / "model", bench=bench)


def test_fpga_is_rejected_with_the_nearest_bench(write_relay, run_relay, tmp_path):
    with pytest.raises(InputError, match="Give --bench virtual-mcu"):
        run_relay(write_relay("return 0;"), bench="virtual-fpga", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def list_edge_samples(reference, bench_name, study, shot_count):
    loaded_study, (relay,) = load_study_and_relays(study, [load_factory(reference)], {})
    (events,) = loaded_study.events("test", 1, shot_count).batches(range(shot_count))
    with load_bench(bench_name).open() as bench:
        bench.load(relay)
        return [
            {name: [edge.sample for edge in edges] for name, edges in response.edges.items()}
            for response in bench.play(events, to_end=True)
        ]


@pytest.mark.parametrize("bench", ["reference", MCU])
def test_example_in_c_agrees_with_the_example_in_python(bench):
    expected = list_edge_samples(EXAMPLE / "my_relay.py", "reference", EXAMPLE / "study.toml", 40)
    assert sum(bool(shot["zone1"]) for shot in expected) > 5
    assert list_edge_samples(EXAMPLE / "my_relay.c", bench, EXAMPLE / "study.toml", 40) == expected


@pytest.mark.slow
def test_last_bit_of_arithmetic_is_the_same_on_the_host_and_the_microcontroller(write_relay):
    relay = write_relay(
        "union { float value; uint32_t bits; } x = {input[0] * input[1] + sqrtf(fabsf(input[2])) / 3};"
        "return (x.bits & 1) | ((int)(input[0] * 1e7f) > 0) << 1 | ((char)(int)input[1] > 127) << 2;",
        outputs="trip, conversion, sign",
    )
    expected = list_edge_samples(relay, "reference", "line-tap", 3)
    assert len(expected[0]["trip"]) > 50
    assert list_edge_samples(relay, "virtual-mcu", "line-tap", 3) == expected


@pytest.mark.slow
def test_math_library_on_the_microcontroller_has_the_known_values(write_relay, run_relay):
    identities = {
        "atan2f(x, x)": np.pi / 4,
        "powf(x, 3)": 8,
        "hypotf(x, 1.5f)": 2.5,
        "acosf(1 / x)": np.pi / 3,
        "tanhf(x)": np.tanh(2),
        "log10(x * 50.0) + exp(x - 2.0) + sin(M_PI / x) + fmod(7, x)": 5,
        "cabsf(cexpf(I * x) * (x + 1.5f * I))": 2.5,
        "lroundf(x + 0.6f) + abs(-(int)x)": 5,
    }
    condition = " && ".join(f"fabs({text} - {value}) < 1e-5" for text, value in identities.items())
    relay = write_relay(
        "return is_correct;",
        "#include <complex.h>\n#include <stdlib.h>\nstatic int is_correct;",
        f"float x = pickup_a / 450; is_correct = {condition};",
    )
    assert read_rows(run_relay(relay, bench="virtual-mcu", shots=1))[0]["trip_sample"] == "0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("static volatile float history[30000]; return history[(int)input[0]];", "more than the .* of RAM"),
        ('printf("%f", input[0]); return 0;', r"relay\.c:9: printf is not defined(.|\n)*RIG_NATIVE"),
        ("static void *volatile p; p = malloc(4); return 0;", "malloc is not defined"),
    ],
)
def test_code_that_the_microcontroller_cannot_hold_is_rejected(write_relay, run_relay, body, message):
    with pytest.raises(InputError, match=message):
        run_relay(write_relay(body, "#include <stdio.h>\n#include <stdlib.h>"))


@pytest.mark.slow
def test_analog_bench_checks_its_wiring_without_a_table(run_relay):
    run = run_relay(EXAMPLE / "my_relay.c", bench="virtual-analog", shots=3)
    assert [row["outcome"] for row in read_rows(run)].count("rig_error") == 0
    assert "signals whose wiring no proof shows" not in run.manifest.relays["relay"].bench.identities


@pytest.mark.slow
def test_report_gives_the_processor_resources(write_relay, run_relay):
    def measure_resources(count):
        relay = write_relay(
            f"volatile float local[{count}]; static volatile float history[{count}];"
            f"for (int k = 0; k < {count}; k++) history[k] = local[k] = table[k]; return 0;",
            f"static const float table[{count}] = {{1, 2, 3}};",
        )
        run = run_relay(relay, shots=2, report=True)
        assert "peak stack" in (run.directory / "report.html").read_text("utf-8")
        return run.summary["processor"]

    small, large = measure_resources(200), measure_resources(1200)
    for name in ("flash_bytes", "static_ram_bytes", "stack_bytes"):
        assert large[name] - small[name] == pytest.approx(4 * 1000, abs=300)
    # Each further element takes at least three instructions of two cycles at 84 MHz.
    assert 1000 * 3 * 2 / 84 < large["compute_us"] - small["compute_us"] < large["sample_period_us"] == 1000


@pytest.mark.slow
def test_built_image_takes_new_settings_and_must_match_the_source(
    write_relay, write_file, run_relay, step_plan, tmp_path
):
    relay = write_relay("return fabsf(input[0]) > pickup_a;")
    rig.build("nucleo", relay=relay, study="line-tap", settings={"pickup_a": 3000}, out=tmp_path)
    bench = write_file("board.toml", '[device]\nemulator = "unicorn"\nimage = "nucleo.bin"')
    for source, settings, expected_ms in ((None, {}, 4), (relay, {"pickup_a": 1000}, 2)):
        run = run_relay(source, step_plan, bench=bench, settings=settings)
        assert float(read_rows(run)[0]["operate_ms"]) == pytest.approx(expected_ms, abs=0.01)
    with pytest.raises(InputError, match="Run `rig build nucleo`"):
        run_relay(write_relay("return 1;"), bench=bench)


#: Trips once the mean of |ia| over a cycle has been above the pickup for five samples.
MEAN_BODY = (
    "sum += fabsf(input[0]) - window[index]; window[index] = fabsf(input[0]); index = (index + 1) % 20;"
    "count = sum > 20 * pickup_a ? count + 1 : 0; return count > 5;"
)
MEAN_STATE = "static float window[20], sum; static int index, count;"
CLEAR_WINDOW = "sum = 0; for (int k = 0; k < 20; k++) window[k] = 0;"


@pytest.mark.slow
def test_stress_finds_state_that_survives_the_reset(write_relay, tmp_path):
    def search_robustness(reset, **options):
        relay = write_relay(MEAN_BODY, MEAN_STATE, reset)
        return rig.stress("line-tap", relay=relay, bench="reference", shots=64, **options)

    (failure,) = search_robustness("count = 0;", only="robustness", out=tmp_path / "cases")["failures"]
    assert (failure["family"], failure["property"]) == ("robustness", "No state survives rig_reset_state")
    assert len(failure["case"]) == 2
    assert search_robustness("count = 0;", replay=failure["files"][0])["verdict"] == "fail"
    # A stale count shows only in a shot that starts above the pickup, which no event of the study does.
    assert search_robustness(CLEAR_WINDOW, only="robustness", out=tmp_path / "count")["verdict"] == "fail"
    # A stale index cannot be observed once the window is clear.
    summary = search_robustness(f"count = 0; {CLEAR_WINDOW}", only="robustness", out=tmp_path / "cases")
    assert (summary["verdict"], summary["families"]["robustness"]["counts"]["shots"]) == ("pass", 64)


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "expected_verdict"), [("4", "pass"), ("sizeof(void *)", "fail")])
def test_stress_compares_the_microcontroller_with_the_host(write_relay, tmp_path, limit, expected_verdict):
    relay = write_relay(MEAN_BODY.replace("> 5", f"> {limit}"), MEAN_STATE, CLEAR_WINDOW)
    summary = rig.stress("line-tap", relay=relay, only="equivalence", shots=8, out=tmp_path / "cases")
    assert summary["verdict"] == expected_verdict


@pytest.mark.slow
def test_firmware_of_a_relay_conforms_to_the_protocol(tmp_path):
    summary = rig.stress(
        EXAMPLE / "study.toml", relay=EXAMPLE / "my_relay.c", only="robustness", shots=5, out=tmp_path
    )
    assert (summary["verdict"], summary["failures"]) == ("pass", [])
