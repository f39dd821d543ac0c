"""The variables that the two threads share, and the arrays that the loader fills for the pacer."""

from dataclasses import dataclass

from rig.bench.wire.protocol import BODIES, NEVER
from rig.relay.boards.fpga import Fpga
from rig.relay.layout import MAX_CLASSES, MAX_FEATURES, MAX_GROUPS, MAX_OUTPUTS

from .assembler import Assembler

#: The status fields that START sets to NEVER. It sets the others to 0.
FIELDS_INITIALLY_NEVER = ("trip_sample", "release_sample", "sync_sample")

#: The data memory has 16-bit words. It holds the features, the feature index of each auxiliary output,
#: the identity, and in its upper half the edge log.
DATA_WORDS = 512
OUTPUT_FEATURES_ADDRESS = MAX_FEATURES + 1
IDENTITY_ADDRESS = OUTPUT_FEATURES_ADDRESS + MAX_OUTPUTS
EDGE_LOG_ADDRESS = DATA_WORDS // 2
EDGE_LOG_RECORDS = (DATA_WORDS - EDGE_LOG_ADDRESS) // 4


@dataclass(frozen=True)
class ArrayAddresses:
    #: Directly after the status fields, so that one loop clears both and one loop sends both.
    class_counts: int
    #: Rows of one register per group: the trip mask, confirm - 1, and release - 1.
    trip_logic: int
    #: Row `lane`, column `group`: where that directory begins. It ends where the next group's begins.
    directories: int


DIRECTORY_ROW_SIZE = MAX_GROUPS + 1


def declare_state(code: Assembler, board: Fpga) -> ArrayAddresses:
    for name, _ in BODIES["status"]:
        code.declare(name, NEVER if name in FIELDS_INITIALLY_NEVER else 0)
    class_counts = code.allocate_array([0] * MAX_CLASSES)
    # The loop that clears the status and the class counts also clears these.
    code.declare("outputs logged_edges released_edges edge_overflow")
    # From the table's header.
    code.declare("inputs classes settle groups auxiliary_count")
    # Written by the link thread. The pacer is `idle` between shots, and returns there on `stop_requested`.
    code.declare("mode period marker_sample received finishing next_group switch_sample stop_requested")
    code.declare("idle", 1)
    # Set by the pacer after a trip in END_AT_TRIP mode: it processes no more samples.
    code.declare("ended")
    return ArrayAddresses(
        class_counts,
        code.allocate_array([0] * 3 * MAX_GROUPS),
        code.allocate_array([0] * board.lanes * DIRECTORY_ROW_SIZE),
    )
