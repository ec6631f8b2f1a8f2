"""The package logger and progress reporting: a bar on a terminal, and periodic log lines elsewhere."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

logger = logging.getLogger("bayesmill")
_LOG_INTERVAL_SECONDS = 10


@contextmanager
def track_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a callback that takes the number of newly completed items."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(title), total=total)
            yield lambda count: bar.advance(task, count)
        return

    completed_count, last_log_time = 0, time.monotonic()

    def advance_progress(count: int) -> None:
        nonlocal completed_count, last_log_time
        completed_count += count
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            logger.info("%s: %s of %s", title, f"{completed_count:,}", f"{total:,}")

    yield advance_progress
