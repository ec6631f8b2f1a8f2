"""Groups concurrent requests into batches, for in-process providers."""

import asyncio
from collections.abc import Callable, Iterator, Sequence

from bayesmill.llm.messages import Reply, Request

# Requests that were started together arrive within this interval of each other.
_GATHER_SECONDS = 0.002

#: Yields each request's index and reply as soon as it is ready, in any order.
BatchFunction = Callable[[Sequence[Request]], Iterator[tuple[int, Reply]]]


class RequestBatcher:
    """Runs one batch at a time in a thread. Requests that arrive meanwhile form the next batch."""

    def __init__(self, process_batch: BatchFunction) -> None:
        self._process_batch = process_batch
        self._queue: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._task: asyncio.Task[None] | None = None

    async def submit_request(self, request: Request) -> Reply:
        future = asyncio.get_running_loop().create_future()
        self._queue.append((request, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain_queue())
        return await future

    async def _drain_queue(self) -> None:
        while self._queue:
            queue_length = 0
            while queue_length < len(self._queue):
                queue_length = len(self._queue)
                await asyncio.sleep(_GATHER_SECONDS)
            requests, futures = zip(*self._queue, strict=True)
            self._queue = []
            await asyncio.to_thread(self._run_batch, requests, futures)

    def _run_batch(self, requests: Sequence[Request], futures: Sequence[asyncio.Future[Reply]]) -> None:
        loop = futures[0].get_loop()
        try:
            for index, reply in self._process_batch(requests):
                if futures[index].cancelled():
                    return
                loop.call_soon_threadsafe(_resolve_future, futures[index], reply)
        except Exception as error:
            for future in futures:
                loop.call_soon_threadsafe(_resolve_future, future, error)


def _resolve_future(future: asyncio.Future[Reply], outcome: Reply | Exception) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
