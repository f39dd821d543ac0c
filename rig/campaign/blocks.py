"""Splitting a run into blocks of about 0.5 s. One worker plays a block and then checks the trip path."""

import time
from collections.abc import Iterator

from rig.bench.interface import BenchDescription
from rig.campaign.log import Entry
from rig.campaign.player import Player

MAX_BLOCK_SIZE = 1024
_TARGET_BLOCK_DURATION_S = 0.5
_GROWTH_FACTOR = 4


class BlockScheduler:
    """Sizes each block from the last one's duration, so that one slow block has no lasting effect."""

    def __init__(self, shot_numbers: range, bench: BenchDescription) -> None:
        self.remaining_shots = shot_numbers
        self.shot_duration_s = 0.0
        #: Whether the block size is still far below its target.
        self.is_growing = True
        self._block_size = self._min_block_size = bench.min_block_size
        # Small blocks have more overhead per shot, so an emulator's are sized by CPU time, not system load.
        self._get_time_s = time.thread_time if bench.parallel else time.perf_counter

    def take_block(self) -> range:
        """Remove the next block from the remaining shots, and return its shot numbers."""
        block, self.remaining_shots = (
            self.remaining_shots[: self._block_size],
            self.remaining_shots[self._block_size :],
        )
        return block

    def update_block_size(self, shot_count: int, elapsed_s: float) -> None:
        """Resize the next block, given that `shot_count` shots took `elapsed_s`."""
        self.shot_duration_s = max(elapsed_s, 1e-6) / shot_count
        target_size, max_size = (
            round(_TARGET_BLOCK_DURATION_S / self.shot_duration_s),
            _GROWTH_FACTOR * self._block_size,
        )
        self.is_growing = max_size <= min(target_size, MAX_BLOCK_SIZE)
        self._block_size = max(min(target_size, max_size, MAX_BLOCK_SIZE), self._min_block_size)

    def play_next_block(self, player: Player) -> Iterator[Entry]:
        """Play the next block on `player`, and yield its log entries."""
        block, start_s = self.take_block(), self._get_time_s()
        yield from player.play_shots(block)
        self.update_block_size(len(block), self._get_time_s() - start_s)
