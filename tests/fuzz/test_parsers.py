"""A short seeded pass of the fuzzer, and a check that it detects injected faults."""

import pytest

from rig.bench.firmware import read_sources
from tests.fuzz import fuzzing
from tests.planted.faults import FIRMWARE


def test_the_host_parses_a_corrupt_table_file_or_raises_an_input_error():
    assert 0 < fuzzing.fuzz_table_files(3000, seed=1) < 3000


@pytest.mark.slow
def test_firmware_and_host_survive_mutants_and_agree_on_them(need):
    need(program="cc")
    program = fuzzing.build_host_firmware()
    assert {"OK", "MALFORMED", "UNSUPPORTED", "OUT_OF_ORDER"} <= set(
        fuzzing.fuzz_frames(program, 10_000, seed=1)
    )
    result_counts = fuzzing.fuzz_tables(program, 10_000, seed=1)
    assert min(result_counts["OK"], result_counts["BAD_TABLE"]) > 1000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fuzz", "error_pattern"),
    [
        ("frame_length_unchecked", fuzzing.fuzz_frames, "Sanitizer|runtime error"),
        ("unknown_op_accepted", fuzzing.fuzz_tables, "only the host says"),
    ],
)
def test_the_fuzzer_detects_an_injected_fault(need, name, fuzz, error_pattern):
    need(program="cc")
    fault = FIRMWARE[name]
    program = fuzzing.build_host_firmware(
        read_sources() | {fault.file.removeprefix("mcu/"): fault.apply_patch().encode()}
    )
    with pytest.raises(AssertionError, match=error_pattern):
        fuzz(program, 5000, seed=1)
