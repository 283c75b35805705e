"""Running independent Polars calls in threads; Polars releases the GIL."""

import atexit
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import polars as pl

from id3_polars._core.tuning import TUNING

_MAX_SLICE_VALUES = 2**25  # bounds the memory that a slice of a wide table takes
_POLL_INTERVAL_SECONDS = 0.1  # long enough for a busy thread to be scheduled on a loaded machine
_MAX_IDLE_CPU_SECONDS = 0.001  # per interval; sleeping itself takes some CPU time
_MAX_POLL_COUNT = 30  # the application's own threads may never be idle


def run_in_parallel[Result](
    tasks: Sequence[Callable[[], Result]], rows_per_task: int
) -> list[Result]:
    """Return the results of `tasks` in order. Small tasks run in the calling thread."""
    if len(tasks) < 2 or rows_per_task < TUNING.min_rows_per_thread or pl.thread_pool_size() < 2:
        return [task() for task in tasks]
    futures = [_get_thread_pool().submit(task) for task in tasks]
    try:
        # This thread runs the tasks that the pool has not started, so nested calls cannot deadlock.
        inline_results = {
            index: tasks[index]()
            for index in reversed(range(len(tasks)))
            if futures[index].cancel()
        }
        return [
            inline_results[index] if index in inline_results else future.result()
            for index, future in enumerate(futures)
        ]
    finally:
        for future in futures:
            future.cancel()


@cache
def _get_thread_pool() -> ThreadPoolExecutor:
    # Long-lived threads reuse their memory; page faults cost more than the arithmetic on the pages.
    return ThreadPoolExecutor(pl.thread_pool_size() - 1, thread_name_prefix="id3_polars")


def map_slices(function: Callable[[pl.DataFrame], pl.Series], rows: pl.DataFrame) -> pl.Series:
    """Apply the row-wise `function` to slices of `rows` that fit the processor's cache."""
    slice_rows = min(TUNING.slice_rows, _MAX_SLICE_VALUES // rows.width + 1)
    if rows.height <= slice_rows:
        return function(rows)
    tasks = [partial(function, row_slice) for row_slice in rows.iter_slices(slice_rows)]
    return pl.concat(run_in_parallel(tasks, slice_rows))


@cache
def wait_for_query_at_exit() -> None:
    """Delay the interpreter's exit until Polars is idle. Call this before raising inside a query.

    Polars raises at once, while its other threads finish their batches. A thread that calls Python
    during interpreter shutdown aborts the process, and Polars has no way to join its threads.
    """
    atexit.register(_wait_until_idle)


def _wait_until_idle() -> None:
    for _ in range(_MAX_POLL_COUNT):
        start_cpu_time = time.process_time()
        time.sleep(_POLL_INTERVAL_SECONDS)
        if time.process_time() - start_cpu_time < _MAX_IDLE_CPU_SECONDS:
            return
