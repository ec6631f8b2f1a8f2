"""Retry policy: exponential backoff, `Retry-After` and a circuit breaker."""

import asyncio
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from bayesmill.llm.faults import Fault
from bayesmill.progress import logger

FIRST_DELAY_SECONDS = 0.5
_MAX_DELAY_SECONDS = 60.0
_MAX_RETRY_AFTER_SECONDS = 900.0
# Consecutive failed calls after which later calls are not retried, and after which the model is stopped.
_FAILURES_TO_DISABLE_RETRIES, _FAILURES_TO_STOP = 3, 100


class RetryController:
    """Backoff and circuit-breaker state for one model. A failed call is retried at most `max_retries` times."""

    def __init__(self, title: str, max_retries: int) -> None:
        self._title, self._max_retries = title, max_retries
        #: None until the model is stopped.
        self.stop_reason: str | None = None
        #: Whether `stop_reason`, such as an invalid API key, will still hold when the task is retried.
        self.is_permanently_stopped = False
        self._stop_event = asyncio.Event()
        self._resume_at = 0.0
        self._success_count = self._consecutive_failures = 0
        self._in_flight: set[object] = set()

    def stop_calls(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason
        self._stop_event.set()

    @contextmanager
    def track_call(self) -> Iterator[None]:
        self._in_flight.add(call := object())
        try:
            yield
        finally:
            self._in_flight.remove(call)

    def record_success(self) -> None:
        self._success_count += 1
        self._consecutive_failures = 0

    async def wait_for_retry_after(self) -> None:
        """Wait until the last `Retry-After` has elapsed. It applies to every call to the model."""
        while not self.stop_reason and (delay := self._resume_at - time.monotonic()) > 0:
            await self.sleep_unless_stopped(delay)

    async def handle_failure(self, fault: Fault, retry_count: int) -> int | None:
        """Back off and return the new `retry_count`, or return None if the call must not be retried."""
        if fault.kind == "unsupported":
            return None
        if fault.kind == "fatal" or (fault.retry_after or 0) > _MAX_RETRY_AFTER_SECONDS:
            advice = (
                f" It asks for a wait of {fault.retry_after:,.0f} s: resume the run then." if fault.retry_after else ""
            )
            self.is_permanently_stopped = True
            self._stop_with_warning(f"{fault}{advice}")
            return None
        if fault.retry_after:
            self._resume_at = max(self._resume_at, time.monotonic() + fault.retry_after)
        allowed_retries = self._max_retries if self._consecutive_failures < _FAILURES_TO_DISABLE_RETRIES else 0
        if fault.kind == "request" or retry_count >= allowed_retries:
            self._consecutive_failures += 1
            if self._consecutive_failures >= _FAILURES_TO_STOP:
                self._stop_with_warning(f"{_FAILURES_TO_STOP} consecutive calls failed. {fault}")
            elif self._consecutive_failures == 1:
                logger.warning("%s: a call failed and is not retried. %s", self._title, fault)
            return None
        success_count, in_flight = self._success_count, set(self._in_flight)
        # Most rate limits are per minute, so without `Retry-After` the retries must span more than 60 s.
        backoff_factor = 3 if fault.kind == "rate_limit" and fault.retry_after is None else 2
        delay = min(_MAX_DELAY_SECONDS, FIRST_DELAY_SECONDS * backoff_factor**retry_count)
        await self.sleep_unless_stopped(delay * random.uniform(0.5, 1))
        await self.wait_for_retry_after()
        # While other calls succeed or are in flight, a rate limit acts as a queue and does not exhaust the retries.
        if fault.kind == "rate_limit" and (self._success_count > success_count or in_flight & self._in_flight):
            return min(retry_count + 1, self._max_retries // 2)
        return retry_count + 1

    def _stop_with_warning(self, reason: str) -> None:
        if not self.stop_reason:
            logger.warning("%s is stopped. %s", self._title, reason)
        self.stop_calls(reason)

    async def sleep_unless_stopped(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stop_event.wait(), seconds)
