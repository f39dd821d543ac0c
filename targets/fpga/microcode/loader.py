"""LOAD and COMMIT. The loader validates each word on arrival, and assigns trees to lanes round-robin.

It is a coroutine: "read image word" replies when the frame is exhausted, and the next LOAD resumes it.
Only COMMIT activates a table. `rig.relay.boards.fpga` predicts the lane of each tree.
"""

from rig.bench.wire import frames
from rig.bench.wire.protocol import Request, Result, State
from rig.relay import layout
from rig.relay.boards.fpga import MAX_BUNDLE_TREES, MAX_CHAINED_WORDS, PROGRAM_ADDRESS, Fpga
from rig.relay.layout import Op

from ..sequencer import LANE_SHIFT
from .assembler import ALL_ONES, Assembler, Condition, Operand
from .replies import reject_request
from .state import DIRECTORY_ROW_SIZE, OUTPUT_FEATURES_ADDRESS, ArrayAddresses


def _reject_image(code: Assembler, when: Condition) -> None:
    code.goto("discard image", when)


def _require_range(code: Assembler, value: Operand, minimum: int, maximum: int) -> None:
    _reject_image(code, (value - minimum if minimum else value) > maximum - minimum)


def emit_loader(code: Assembler, board: Fpga, arrays: ArrayAddresses) -> None:
    code.declare("uploading uploaded image_bytes image_crc previous_crc last_word features operand remaining")
    code.declare("commit_result", Result.NO_TABLE)
    _emit_load_and_commit(code, board)
    code.label("check image")
    _emit_header_parser(code)
    _emit_outputs_parser(code)
    _emit_program_parser(code)
    _emit_group_parser(code, board, arrays)


def _emit_load_and_commit(code: Assembler, board: Fpga) -> None:
    reg = code.reg
    code.label(Request.LOAD.name)
    reject_request(code, Result.MALFORMED, reg.length == 0)
    reject_request(code, Result.MALFORMED, reg.length.has_bits(3))
    reg.length -= frames.LAYOUTS["load"].size
    with code.when(reg.first_word == 0):
        code.call("stop")
        reg.state &= ~int(State.TABLE)
        reg.table_crc = reg.uploaded = reg.last_word = 0
        reg.uploading = 1
        reg.image_crc = reg.previous_crc = ALL_ONES
        reg.commit_result = Result.BAD_TABLE
        code.goto("check image")
    reject_request(code, Result.OUT_OF_ORDER, reg.uploading == 0)
    reg.count = reg.uploaded
    reject_request(code, Result.OUT_OF_ORDER, reg.first_word > reg.uploaded)
    code.goto("reply", reg.first_word < reg.uploaded)
    reject_request(code, Result.TOO_LARGE, reg.uploaded + reg.length > board.table_bytes)

    with code.subroutine("read image word"):
        reg.count = reg.uploaded
        code.goto("reply", reg.length == 0)
        reg.length -= 4
        reg.uploaded += 4
        code.call("read body word")
        reg.last_word = reg.word
        reg.previous_crc = reg.image_crc
        reg.crc = reg.image_crc ^ reg.word
        for _ in range(4):
            code.call("update crc")
        reg.image_crc = reg.crc

    code.label(Request.COMMIT.name)
    reject_request(code, Result.MALFORMED, reg.length != 0)
    with code.when(reg.uploading != 0):
        reg.uploading = 0
        with code.when(reg.uploaded != reg.image_bytes):
            reg.commit_result = Result.BAD_TABLE
        with code.when(reg.previous_crc ^ ALL_ONES != reg.last_word):
            reg.commit_result = Result.BAD_CRC
        with code.when(reg.commit_result == Result.OK):
            reg.state |= State.TABLE
            reg.table_crc = reg.last_word
    reg.result = reg.commit_result
    with code.when(reg.commit_result != Result.NO_TABLE):
        reg.count = reg.previous_crc ^ ALL_ONES
    code.goto("reply")


def _emit_header_parser(code: Assembler) -> None:
    reg = code.reg
    code.call("read image word")
    _reject_image(code, reg.word != int.from_bytes(layout.MAGIC, "little"))

    code.call("read image word")
    code.declare("version")
    reg.version = reg.word & 0xFF
    _require_range(code, reg.version, layout.TRIP_ONLY_VERSION, layout.VERSION)
    for byte, name, minimum, maximum in (
        (1, "inputs", 1, layout.MAX_INPUTS),
        (2, "features", 0, layout.MAX_FEATURES),
        (3, "classes", 2, layout.MAX_CLASSES),
    ):
        setattr(reg, name, reg.word.extract_field(byte, 1))
        _require_range(code, getattr(reg, name), minimum, maximum)
    reg.LAST_CLASS = reg.classes - 1

    code.call("read image word")
    reg.image_bytes = reg.word

    code.call("read image word")
    reg.remaining = reg.word & 0xFFFF
    _require_range(code, reg.remaining, 0, layout.MAX_INSTRUCTIONS)
    _reject_image(code, reg.word.extract_field(2, 2) > reg.remaining)
    reg.PROGRAM = reg.word + (PROGRAM_ADDRESS << 16 | PROGRAM_ADDRESS)

    code.call("read image word")
    reg.settle = reg.word & 0xFFFF
    reg.groups = reg.word.extract_field(2, 2)
    _require_range(code, reg.groups, 1, layout.MAX_GROUPS)
    code.call("read image word")


def _emit_outputs_parser(code: Assembler) -> None:
    reg = code.reg
    reg.auxiliary_count = 0
    with code.when(reg.version != layout.TRIP_ONLY_VERSION):
        code.call("read image word")
        _require_range(code, reg.word, 1, layout.MAX_OUTPUTS - 1)
        reg.operand = reg.word
        with code.repeat(until=reg.auxiliary_count == reg.operand):
            code.call("read image word")
            _reject_image(code, reg.word >= reg.features)
            reg.auxiliary_count += 1
            reg.POINTER = reg.auxiliary_count + OUTPUT_FEATURES_ADDRESS
            reg.DATA = reg.word


def _emit_program_parser(code: Assembler) -> None:
    reg = code.reg
    # The tree-memory address of the next word.
    code.declare("write_address")
    reg.write_address = PROGRAM_ADDRESS
    with code.repeat_while(reg.remaining != 0):
        code.call("read image word")
        reg.operand = reg.word & 0xFF
        _require_range(code, reg.operand, 0, max(Op))
        with code.when(reg.operand == Op.OUTPUT):
            _reject_image(code, reg.word.extract_field(2, 2) >= reg.features)
        reg.ADDRESS = reg.write_address
        reg.WORD = reg.word
        code.call("read image word")
        with code.when(reg.operand == Op.INPUT):
            _reject_image(code, reg.word.extract_field(2, 2) >= reg.inputs)
        reg.ADDRESS = reg.write_address + (1 << LANE_SHIFT)
        reg.WORD = reg.word
        reg.write_address += 1
        reg.remaining -= 1


def _emit_group_parser(code: Assembler, board: Fpga, arrays: ArrayAddresses) -> None:
    reg = code.reg
    # Per lane: the address of its next tree, and the lowest address of its directory, which grows downwards.
    write_addresses, directory_tops = (
        code.allocate_array([0] * board.lanes),
        code.allocate_array([0] * board.lanes),
    )
    code.declare("lane top group_index bias_address trees class_mask leaf_limit test_limit")
    # The trees remaining in the bundle; whether this tree continues it; whether it links to the next tree.
    code.declare("bundle_remaining continues_bundle chained")

    reg.lane = reg.operand = 0
    with code.repeat(until=reg.lane == board.lanes):
        with code.when(reg.lane == 2):
            reg.write_address = 0
        reg.POINTER = reg.lane + write_addresses
        reg.INDIRECT = reg.operand + reg.write_address
        reg.POINTER = reg.lane + directory_tops
        reg.INDIRECT = reg.operand + board.lane_words
        reg.operand += 1 << LANE_SHIFT
        reg.lane += 1
    reg.lane = board.lanes - 1
    reg.group_index = reg.bias_address = reg.bundle_remaining = 0

    # A word's low byte holds a class or a feature, doubled.
    reg.leaf_limit = reg.classes + reg.classes
    reg.test_limit = reg.features + reg.features
    reg.class_mask = 0
    with code.when(reg.classes != 2), code.repeat(until=reg.class_mask + 2 >= reg.leaf_limit):
        reg.class_mask = reg.class_mask + reg.class_mask + 2

    code.label("next group")
    reg.operand = directory_tops
    reg.remaining = reg.group_index + arrays.directories
    with code.repeat(until=reg.operand == directory_tops + board.lanes):
        reg.POINTER = reg.operand
        reg.top = reg.INDIRECT
        reg.POINTER = reg.remaining
        reg.INDIRECT = reg.top
        reg.remaining += DIRECTORY_ROW_SIZE
        reg.operand += 1
    with code.when(reg.group_index != reg.groups):
        _emit_group_header_parser(code, arrays)
        with code.repeat_while(reg.trees != 0):
            code.call("read image word")
            reg.remaining = reg.word
            _reject_image(code, reg.remaining == 0)
            _reject_image(code, (reg.image_bytes - reg.uploaded).shift_right().shift_right() < reg.remaining)
            _emit_lane_selection(code, board, write_addresses, directory_tops)
            _emit_tree_parser(code)
            reg.POINTER = reg.lane + write_addresses
            reg.INDIRECT = reg.write_address
            reg.trees -= 1
        reg.group_index += 1
        code.goto("next group")
    with code.when(reg.uploaded + 4 == reg.image_bytes):
        reg.commit_result = Result.OK
    code.label("discard image")
    code.call("read image word")
    code.goto("discard image")


def _emit_group_header_parser(code: Assembler, arrays: ArrayAddresses) -> None:
    reg = code.reg

    def store_trip_setting(row: int, value: Operand) -> None:
        reg.POINTER = reg.group_index + (arrays.trip_logic + row * layout.MAX_GROUPS)
        reg.INDIRECT = value

    code.call("read image word")
    reg.trees = reg.word & 0xFFFF
    store_trip_setting(0, reg.word.extract_field(2, 2))
    code.call("read image word")
    _reject_image(code, ~reg.word.has_bits(0xFFFF))
    store_trip_setting(1, (reg.word & 0xFFFF) - 1)
    # A release of 0, which latches, becomes a count that is never reached.
    store_trip_setting(2, reg.word.extract_field(2, 2) - 1)

    reg.ADDRESS = reg.bias_address
    reg.bias_address += layout.MAX_CLASSES
    reg.remaining = reg.classes
    with code.repeat(until=reg.remaining == 0):
        code.call("read image word")
        reg.WORD = reg.word
        reg.remaining -= 1


def _emit_lane_selection(code: Assembler, board: Fpga, write_addresses: int, directory_tops: int) -> None:
    """Emit code that selects a lane, and sets ADDRESS to the tree's start and `write_address` to its end.

    A chained tree reserves one word for an empty leaf, in case the next tree does not fit in its lane.
    """
    reg = code.reg
    code.goto("decide chaining", reg.bundle_remaining == 0)
    code.goto("decide chaining", reg.write_address + reg.remaining < reg.top)
    reg.WORD = layout.LEAF_FLAG
    reg.POINTER = reg.lane + write_addresses
    reg.INDIRECT = reg.write_address + 1
    reg.bundle_remaining = 0

    code.label("decide chaining")
    reg.continues_bundle = reg.bundle_remaining
    with code.when(reg.continues_bundle == 0):
        reg.bundle_remaining = reg.trees
        for _ in range(board.bundle_shift):
            reg.bundle_remaining = reg.bundle_remaining.shift_right()
        with code.when(reg.bundle_remaining > MAX_BUNDLE_TREES):
            reg.bundle_remaining = MAX_BUNDLE_TREES
    reg.chained = 0
    with code.when(reg.bundle_remaining > 1, reg.remaining < MAX_CHAINED_WORDS + 1):
        reg.chained = 1
    code.goto("lane selected", reg.continues_bundle != 0)

    reg.operand = board.lanes
    with code.repeat(until=reg.write_address + reg.remaining + reg.chained < reg.top):
        with code.when(reg.operand == 0):
            reg.commit_result = Result.TOO_LARGE
            code.goto("discard image")
        reg.operand -= 1
        reg.lane += 1
        with code.when(reg.lane == board.lanes):
            reg.lane = 0
        reg.POINTER = reg.lane + write_addresses
        reg.write_address = reg.INDIRECT
        reg.POINTER = reg.lane + directory_tops
        reg.top = reg.INDIRECT
    reg.top -= 1
    reg.INDIRECT = reg.ADDRESS = reg.top
    # The distance is negative: a lane's addresses wrap round.
    reg.WORD = (reg.write_address - reg.top).rotate_byte().rotate_byte().rotate_byte(
        0xFFFFFF00
    ) | layout.JUMP_TAG
    reg.ADDRESS = reg.write_address

    code.label("lane selected")
    reg.write_address += reg.remaining
    reg.bundle_remaining -= 1
    with code.when(reg.chained == 0):
        reg.bundle_remaining = 0


def _emit_tree_parser(code: Assembler) -> None:
    """Emit code that validates and stores one tree. `operand` holds a word's largest branch offset."""
    reg = code.reg
    with code.repeat(until=reg.remaining == 0):
        code.call("read image word")
        reg.operand = reg.word.extract_field(3, 1)
        with code.when(reg.word.has_bits(layout.LEAF_FLAG)):
            _reject_image(code, reg.word & reg.class_mask >= reg.leaf_limit)
            with code.when(reg.chained != 0, reg.operand == 0):
                reg.word = reg.remaining.rotate_byte() | reg.word
            code.goto("store word")
        with code.when(reg.word & 0xFF == layout.JUMP_TAG):
            reg.operand = reg.word.extract_field(1, 3)
            _reject_image(code, reg.operand == 0)
            code.goto("store word")
        _reject_image(code, reg.word & 0xFF >= reg.test_limit)
        _require_range(code, reg.operand, 1, layout.MAX_SKIP)
        reg.operand += 1
        code.label("store word")
        _reject_image(code, reg.operand >= reg.remaining)
        reg.WORD = reg.word
        reg.remaining -= 1
