"""The sequencer's program. One thread answers the link and loads tables; the other paces a shot."""

from rig.relay.boards.fpga import Fpga

from .assembler import Assembler
from .loader import emit_loader
from .pacer import emit_pacer
from .replies import emit_replies
from .requests import emit_requests, encode_identity
from .state import IDENTITY_ADDRESS, declare_state


def assemble(board: Fpga, build: str) -> tuple[list[int], list[int]]:
    """Return the instruction words and initial register values for `board`, with the identifier `build`."""
    code = Assembler()
    arrays = declare_state(code, board)
    code.goto("link")
    emit_pacer(code, board, arrays)
    code.begin_thread()
    emit_replies(code)
    emit_requests(code, board, len(encode_identity(board, build)), arrays)
    emit_loader(code, board, arrays)
    return code.finish()


def build_initial_data(board: Fpga, build: str) -> list[int]:
    """Return the initial words of the data memory."""
    return [0] * IDENTITY_ADDRESS + encode_identity(board, build)
