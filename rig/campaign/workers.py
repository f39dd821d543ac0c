"""Distributing a job over processes or a Dask cluster. Each worker opens its own bench.

Blocks are returned in shot order, so the log does not depend on which worker played them.
"""

import os
import pickle
import pkgutil
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing import Pipe
from typing import Any

import rig
from rig.campaign.blocks import BlockScheduler
from rig.campaign.log import Entry
from rig.campaign.player import Job, Player
from rig.errors import InputError, RigError, require_extra
from rig.events import RecordSource

#: A shorter job finishes before a new process has imported its libraries.
_MIN_WORK_PER_PROCESS_S = 4.0
_MIN_QUEUE_LENGTH = 4
_CLUSTER_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class WorkerSetup:
    """The job that a worker needs to play blocks."""

    job: Job
    #: The identities that its bench must read back, and the required version of rig.
    identities: dict[str, str]
    version: str = rig.__version__


#: A block's entries, its number of shots, and the CPU seconds that they took.
_BlockResult = tuple[list[Entry], int, float]

#: In a worker, by thread: the pickled setup, its player, and the stack that closes its bench.
_open_benches: dict[int, tuple[bytes, Player, ExitStack]] = {}
#: In a worker of the process pool: its pickled setup, which is sent only once since it can hold a data set.
_process_setup = b""


def _play_block(pickled_setup: bytes, shot_numbers: range, pickled_records: bytes = b"") -> _BlockResult:
    """In a worker, play `shot_numbers`. The bench of `pickled_setup` stays open for later blocks."""
    thread_id = threading.get_ident()
    if thread_id in _open_benches and _open_benches[thread_id][0] != pickled_setup:
        _open_benches.pop(thread_id)[2].close()
    if thread_id not in _open_benches:
        setup: WorkerSetup = pickle.loads(pickled_setup)
        with ExitStack() as stack:
            bench = stack.enter_context(setup.job.bench.open(arm=False))
            actual = (rig.__version__, dict(bench.load(setup.job.relay).identities))
            if actual != (setup.version, setup.identities):
                raise RigError(f"A worker has {actual}, but this run has {setup.version, setup.identities}.")
            _open_benches[thread_id] = (pickled_setup, Player(bench, setup.job), stack.pop_all())
    player, start_s = _open_benches[thread_id][1], time.thread_time()
    if pickled_records:
        player.import_records(pickle.loads(pickled_records))
    return list(player.play_shots(shot_numbers)), len(shot_numbers), time.thread_time() - start_s


def _close_benches(pickled_setup: bytes | None = None) -> None:
    """Close this worker's benches for `pickled_setup`, or all of them."""
    for thread_id, (open_setup, _, stack) in list(_open_benches.items()):
        if pickled_setup in (None, open_setup):
            del _open_benches[thread_id]
            stack.close()


def _play_process_block(shot_numbers: range) -> _BlockResult:
    return _play_block(_process_setup, shot_numbers)


def _initialize_worker(parent_pipe: Any, pickled_setup: bytes) -> None:
    """Keep `pickled_setup`, ignore SIGINT, and exit when `parent_pipe` closes, even if by a kill."""
    global _process_setup
    _process_setup = pickled_setup

    def exit_worker(*_signal: object) -> None:
        _close_benches()
        os._exit(0)

    def wait_for_parent_exit() -> None:
        with suppress(EOFError, OSError):
            parent_pipe.recv()
        # On POSIX the main thread closes the benches, since it may be playing a shot.
        signal.pthread_kill(main_thread_id, signal.SIGTERM) if os.name == "posix" else exit_worker()

    main_thread_id = threading.get_ident()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, exit_worker)
    threading.Thread(target=wait_for_parent_exit, daemon=True).start()


@dataclass(frozen=True)
class _Pool:
    submit_block: Callable[[range], Any]
    get_result: Callable[[Any], _BlockResult]
    count_workers: Callable[[], int]


@contextmanager
def _open_process_pool(pickled_setup: bytes, process_count: int) -> Iterator[_Pool]:
    """Start `process_count` worker processes for `pickled_setup`, and stop them on exit."""
    # Unlike multiprocessing's spawn method, loky does not import the caller's script again.
    from joblib.externals.loky import ProcessPoolExecutor

    def call_executor(call: Callable[[], Any]) -> Any:
        try:
            return call()
        except BrokenExecutor:
            raise RigError("A worker process died, perhaps for lack of memory.") from None

    parent_pipe, pipe_writer = Pipe(duplex=False)
    single_thread_environment = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    executor = ProcessPoolExecutor(
        process_count,
        initializer=_initialize_worker,
        initargs=(parent_pipe, pickled_setup),
        env=single_thread_environment,
    )

    def submit_block(shot_numbers: range) -> Any:
        return call_executor(lambda: executor.submit(_play_process_block, shot_numbers))

    try:
        # No block goes to a worker that is still starting: the log would have to wait for it.
        startup_futures = [submit_block(range(0)) for _ in range(process_count)]
        yield _Pool(
            submit_block,
            lambda future: call_executor(future.result),
            lambda: len([call_executor(future.result) for future in startup_futures if future.done()]),
        )
    finally:
        executor.shutdown(kill_workers=True)
        pipe_writer.close()
        parent_pipe.close()


@contextmanager
def connect_cluster(address: str) -> Iterator[Any]:
    """Connect to the Dask scheduler at `address`, and yield its client."""
    require_extra("distributed", "cluster", "--scheduler")
    from distributed import Client

    try:
        client = Client(address, timeout=10, set_as_default=False)
    except ValueError as error:
        raise InputError(f"--scheduler {address}: {error}. Write tcp://HOST:PORT.") from None
    except OSError:
        raise RigError(f"The Dask scheduler at {address} does not answer.") from None
    with client:
        _validate_installations(client, address)
        yield client


def _validate_installations(client: Any, address: str) -> None:
    """Raise InputError unless the scheduler, which unpickles each task, and all workers can import rig."""
    for role, run_remotely in (("the scheduler", client.run_on_scheduler), ("every worker", client.run)):
        try:
            run_remotely(pkgutil.resolve_name, "rig:__version__")
        except ImportError, AttributeError:
            raise InputError(
                f"--scheduler {address}: install rig {rig.__version__} in the Python environment of {role}, "
                'with the "cluster" extra.'
            ) from None


@contextmanager
def _open_cluster_pool(setup: WorkerSetup, client: Any) -> Iterator[_Pool]:
    """Yield a pool that plays the blocks of `setup` on the workers of `client`, which need no records."""
    from distributed import KilledWorker
    from distributed.client import ClosedClientError, FutureCancelledError

    def count_threads() -> int:
        return sum(client.nthreads().values())

    def wait_for_result(future: Any) -> _BlockResult:
        # The scheduler reassigns a lost worker's blocks, but waits indefinitely if no worker is left.
        while True:
            with suppress(TimeoutError):
                return future.result(_CLUSTER_TIMEOUT_S)
            if not count_threads():
                raise RigError(f"The Dask cluster has had no workers for {_CLUSTER_TIMEOUT_S:g} s.")

    def submit_block(shot_numbers: range) -> Any:
        records = (
            pickle.dumps(source.export_records(shot_numbers)) if isinstance(source, RecordSource) else b""
        )
        return client.submit(
            _play_block, setup_future, shot_numbers, records, pure=False, priority=-shot_numbers.start
        )

    if isinstance(source := setup.job.source, RecordSource):
        setup = replace(setup, job=replace(setup.job, source=source.import_records({})))
    pickled_setup = pickle.dumps(setup)
    try:
        # A task's result reaches each worker once and, unlike scattered data, survives the loss of a worker.
        setup_future = client.submit(bytes, pickled_setup, pure=False)
        yield _Pool(submit_block, wait_for_result, lambda: max(1, count_threads()))
    except (ClosedClientError, FutureCancelledError, KilledWorker, OSError) as error:
        raise RigError(f"The Dask cluster failed: {str(error).rstrip('.')}.") from None
    with suppress(OSError):  # All results were received, so a cluster failure is harmless.
        client.run(_close_benches, pickled_setup, on_error="ignore")


def _iter_blocks_in_order(
    scheduler: BlockScheduler, pool: _Pool, player: Player | None
) -> Iterator[Iterable[Entry]]:
    """Submit blocks to `pool` and yield their entries in order. `player`, if given, plays while waiting."""
    queue: deque[Any] = deque()  # Futures, and the entries of blocks played in this process.
    while scheduler.remaining_shots or queue:
        worker_count = pool.count_workers()
        max_queue_length = _MIN_QUEUE_LENGTH + 4 * worker_count
        pending_count = sum(not (isinstance(item, list) or item.done()) for item in queue)
        for _ in range(min(2 * worker_count - pending_count, max_queue_length - len(queue))):
            if scheduler.remaining_shots:
                queue.append(pool.submit_block(scheduler.take_block()))
        if player and not queue:
            yield scheduler.play_next_block(player)
        elif isinstance(queue[0], list):
            yield queue.popleft()
        elif player and scheduler.remaining_shots and len(queue) < max_queue_length and not queue[0].done():
            queue.append(list(scheduler.play_next_block(player)))
        else:
            entries, shot_count, elapsed_s = pool.get_result(queue.popleft())
            scheduler.update_block_size(shot_count, elapsed_s)
            yield entries


def play_blocks(
    player: Player, setup: WorkerSetup, shot_numbers: range, jobs: int | None, cluster: Any = None
) -> Generator[Iterable[Entry]]:
    """Yield the log entries of `shot_numbers` by block. Consume each block before requesting the next."""
    scheduler = BlockScheduler(shot_numbers, setup.job.bench)
    # The first block fills the JIT cache for the workers. The next ones measure the time per shot.
    yield player.play_shots(scheduler.take_block())
    while scheduler.remaining_shots and scheduler.is_growing:
        yield scheduler.play_next_block(player)
    if not setup.job.bench.parallel:
        jobs = 1
    elif jobs is None:
        from joblib import cpu_count

        jobs = min(
            cpu_count(),
            int(scheduler.shot_duration_s * len(scheduler.remaining_shots) / _MIN_WORK_PER_PROCESS_S) + 1,
        )
    if scheduler.remaining_shots and cluster is not None:
        with _open_cluster_pool(setup, cluster) as pool:
            yield from _iter_blocks_in_order(scheduler, pool, None)
    elif scheduler.remaining_shots and jobs > 1:
        with _open_process_pool(pickle.dumps(setup), min(jobs - 1, len(scheduler.remaining_shots))) as pool:
            yield from _iter_blocks_in_order(scheduler, pool, player)
    while scheduler.remaining_shots:
        yield scheduler.play_next_block(player)
