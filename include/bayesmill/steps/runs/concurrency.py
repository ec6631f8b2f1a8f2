"""Runs coroutines with bounded concurrency."""

import asyncio
from collections.abc import AsyncGenerator, Coroutine, Iterable
from itertools import islice
from typing import Any


async def run_jobs[T](jobs: Iterable[Coroutine[Any, Any, T]], limit: int) -> AsyncGenerator[T]:
    """Yield results in order of completion. At most `limit` jobs are drawn at a time, which bounds memory."""
    pending_jobs = iter(jobs)
    running: set[asyncio.Task[T]] = set()
    done: asyncio.Queue[asyncio.Task[T]] = asyncio.Queue()
    try:
        while True:
            for job in islice(pending_jobs, limit - len(running)):
                running.add(task := asyncio.create_task(job))
                task.add_done_callback(done.put_nowait)
            if not running:
                return
            running.remove(task := await done.get())
            yield task.result()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)
