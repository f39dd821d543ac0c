"""Realistic defects, each injected into a copy of the firmware's or the gateware's sources as it is built."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from rig.bench.firmware import compile_image, read_sources
from rig.shipped import TARGETS


@dataclass(frozen=True)
class Fault:
    #: Below targets/.
    file: str
    old: str
    new: str

    @property
    def is_gateware(self):
        return self.file.startswith("fpga/")

    def apply_patch(self):
        text = (TARGETS / self.file).read_text("utf-8")
        assert text.count(self.old) == 1, f"{self.file} has {self.old!r} {text.count(self.old)} times"
        return text.replace(self.old, self.new)

    def build_bench(self, directory):
        """Build it in `directory`, and return a bench file that runs it."""
        directory, name = Path(directory), self.file.partition("/")[2]
        if self.is_gateware:
            from rig.bench.emulators.gateware import build_simulator

            sources = shutil.copytree(
                TARGETS / "fpga", directory / "fpga", ignore=shutil.ignore_patterns("__py*")
            )
            (sources / name).write_text(self.apply_patch(), "utf-8")
            emulator, image = "gateware", build_simulator(sources=sources)
        else:
            emulator, image = "unicorn", directory / "planted.bin"
            image.write_bytes(compile_image(read_sources() | {name: self.apply_patch().encode()}))
        (directory / "planted.toml").write_text(
            f"[device]\nemulator = '{emulator}'\nimage = '{image}'\n", "utf-8"
        )
        return directory / "planted.toml"


def _patch_core(file, old, new):
    directory = "table" if (TARGETS / "mcu" / "table" / file).exists() else "core"
    return Fault(f"mcu/{directory}/{file}", old, new)


FIRMWARE = {
    "less_for_at_most": _patch_core(
        "trees.c",
        "(uint64_t)word * skip_multiplier",
        "((uint64_t)word + (~word & 1) * 256) * skip_multiplier",
    ),
    "tie_goes_to_trip": _patch_core("trees.c", "traversal.sum > bias_margin", "traversal.sum >= bias_margin"),
    "tie_goes_to_last_class": _patch_core(
        "trees.c", "scores[index] > top_score", "scores[index] >= top_score"
    ),
    "walk_ends_too_early": _patch_core(
        "trees.c", "margin > stage->max_remaining_score", "margin > stage->max_remaining_score / 4"
    ),
    "threaded_tie_goes_to_trip": _patch_core("threaded.c", "2 * (bias_margin + 1)", "2 * bias_margin"),
    "threaded_walk_ends_too_early": _patch_core(
        "threaded.c",
        "builder, tree->max_remaining_score, block",
        "builder, tree[1].max_remaining_score, block",
    ),
    "shared_split_ignores_threshold": _patch_core("threaded.c", "word % (1u << SKIP_SHIFT)", "word % 256"),
    "wrapping_sum": _patch_core(
        "native.c", "emit_saturating(QADD, R0, R1)", "emit_shifted(ADD, R0, R0, R1, LSL, 0)"
    ),
    "abs_of_most_negative": _patch_core(
        "native.c",
        "        emit_saturating(QSUB, R0, R1);",
        "        emit_shifted(SUBS, R0, R0, R1, LSL, 0);",
    ),
    "feature_wraps": _patch_core("native.c", "        emit_saturation(R0, 16, 0);\n", ""),
    "gate_opens_at_zero": _patch_core("native.c", "CMP_R1_ZERO, IT_LE", "CMP_R1_ZERO, IT_LT"),
    "root_not_corrected": _patch_core("program.c", "root - (root * root > square)", "root"),
    "slow_root": _patch_core(
        "program.c",
        "    root = (root + square / root) / 2;\n    return",
        '    for (root = 1; root * root <= square; root++)\n        __asm__ volatile("");\n    return',
    ),
    "ring_does_not_wrap": _patch_core("program.c", "ring[0] = ring[RING_CELLS];", "ring[0] = 0;"),
    "ring_moved_short": _patch_core("program.c", "row = RING_ROWS; row--;", "row = RING_ROWS; --row;"),
    "stale_ring_after_start": _patch_core("program.c", "        ring[cell] = 0;", "        continue;"),
    "confirmation_off_by_one": _patch_core(
        "algorithm.c", "state.vote_count >= group->confirm", "state.vote_count > group->confirm"
    ),
    "votes_need_not_be_in_a_row": _patch_core("algorithm.c", "        state.vote_count = 0;\n", ""),
    "release_off_by_one": _patch_core(
        "algorithm.c", "state.no_vote_count >= group->release", "state.no_vote_count > group->release"
    ),
    "group_switches_late": _patch_core(
        "relay.c", "index >= relay->switch_sample", "index > relay->switch_sample"
    ),
    "trip_pin_stays_after_stop": _patch_core("relay.c", "    board_set_trip(false);\n", ""),
    "auxiliary_pins_stay_after_stop": _patch_core("relay.c", "    board_set_auxiliary_outputs(0);\n", ""),
    "output_closes_at_zero": _patch_core("algorithm.c", "[index]) > 0", "[index]) >= 0"),
    "edge_overflow_is_silent": _patch_core("relay.c", "log->has_overflowed = true;", ""),
    "frame_crc_skipped": _patch_core("frame.c", "is_complete && reader->crc == CRC_RESIDUE", "is_complete"),
    "frame_length_unchecked": _patch_core(
        "frame.c", "reader->length < MAX_FRAME_BYTES", "reader->length < 4 * MAX_FRAME_BYTES"
    ),
    "table_crc_skipped": _patch_core("table.c", "table.crc != image[payload_bytes / 4]", "false"),
    "upload_length_unchecked": _patch_core("table.c", "length > MCU_TABLE_BYTES - uploaded_bytes", "false"),
    "old_table_stays_during_upload": _patch_core("table.c", "        commit_result = RESULT_NO_TABLE;\n", ""),
    "unknown_op_accepted": _patch_core("program.c", "op > OP_OUTPUT ||", "op > OP_END ||"),
    "tree_may_lead_outside": _patch_core(
        "trees.c", "max_jump >= count - offset", "max_jump > count - offset"
    ),
    "repeated_samples_taken_again": _patch_core(
        "device.c", "if (first != shot.received)", "if (first > shot.received)"
    ),
    "clock_drifts": _patch_core(
        "pacing.c", "+= shot->relay.period_ticks;", "+= shot->relay.period_ticks + 1;"
    ),
    "clock_stalls_at_timer_wrap": _patch_core(
        "pacing.c", "(int32_t)(board_ticks() - instant_ticks) < 0", "board_ticks() < instant_ticks"
    ),
    "time_counts_from_the_decision": _patch_core(
        "pacing.c", "process_next_sample(shot, instant_ticks);", "process_next_sample(shot, board_ticks());"
    ),
    "trip_sample_has_16_bits": _patch_core(
        "relay.c", "trip_sample = status->taken;", "trip_sample = (uint16_t)status->taken;"
    ),
    "marker_one_sample_late": _patch_core(
        "relay.c", "index == relay->marker_sample", "index && index - 1 == relay->marker_sample"
    ),
    "queue_overflows": _patch_core(
        "pacing.c",
        "shot_get_queue_length(shot) == QUEUE_SAMPLES",
        "shot_get_queue_length(shot) > QUEUE_SAMPLES",
    ),
    "stale_state_after_reset": _patch_core(
        "table.c", "static uint8_t commit_result = RESULT_NO_TABLE;", "static uint8_t commit_result;"
    ),
}

GATEWARE = {
    "less_for_at_most": Fault("fpga/lane.py", "+ feature.data)[16]", "+ feature.data + 1)[16]"),
    "tie_goes_to_last_class": Fault("fpga/engine.py", "total > max_total", "total >= max_total"),
    "wrapping_sum": Fault(
        "fpga/executor.py", "alu_result.eq(total)", "alu_result.eq(total[:32].as_signed())"
    ),
    "frame_crc_skipped": Fault("fpga/link.py", " & (crc == _CRC_RESIDUE)", ""),
    "confirmation_off_by_one": Fault(
        "fpga/microcode/pacer.py", "reg.vote_count >= reg.confirm", "reg.vote_count > reg.confirm"
    ),
    "stale_votes_after_start": Fault(
        "fpga/microcode/pacer.py",
        "reg.vote_count = reg.no_vote_count = reg.persistent_bits = 0",
        "reg.no_vote_count = reg.persistent_bits = 0",
    ),
}

FAULTS = {f"mcu-{name}": fault for name, fault in FIRMWARE.items()}
FAULTS |= {f"fpga-{name}": fault for name, fault in GATEWARE.items()}
