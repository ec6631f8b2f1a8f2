"""Runs chunks of rows on threads that end with the call. A longer-lived pool would make `fork` unsafe."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

#: Small enough to stay in the CPU cache, and large enough to amortize the overhead of a call.
CHUNK_ROWS = 2**16


def run_in_chunks(function: Callable[[int, int], None], row_count: int, threads: int | None, chunk_rows: int) -> None:
    """Call `function(offset, count)` for each chunk. `threads` defaults to the number of available CPUs."""
    offsets = range(0, row_count, chunk_rows)
    counts = (min(chunk_rows, row_count - offset) for offset in offsets)
    threads = min(threads or os.process_cpu_count() or 1, len(offsets))
    if threads <= 1:
        list(map(function, offsets, counts, strict=True))
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(function, offsets, counts))
