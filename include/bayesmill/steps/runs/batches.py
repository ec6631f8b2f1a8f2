"""Polls a run's open batches, and repeats a step until it needs no more of them."""

import time
from collections.abc import Callable

from bayesmill.llm.batch.collection import poll_batch
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.batch.records import BatchRecords
from bayesmill.llm.budget.accounts import read_accounts
from bayesmill.llm.event_loop import run_async
from bayesmill.progress import logger
from bayesmill.steps.runs.run import Run

FIRST_POLL_SECONDS, MAX_POLL_SECONDS = 2.0, 60.0
#: An unchanged progress message is repeated at this interval.
_LOG_INTERVAL_SECONDS = 600


def collect_batches(run: Run, unit: str | None = None) -> None:
    """Collect the ended batches of `unit`, or of all units. Raise `BatchPendingError` if all are still open."""
    messages = [
        run_async(poll_batch(BatchRecords(run.store, run.run_id, name), account))
        for name, account in read_accounts(run.store, run.run_id).batches.items()
        if unit in (None, name)
    ]
    if messages and all(messages):
        raise BatchPendingError("\n".join(filter(None, messages)))


def wait_for_batches(run: Run, step: Callable[[], None]) -> None:
    """Call `step` until it does not raise `BatchPendingError`."""
    delay, last_message, logged_at = FIRST_POLL_SECONDS, None, 0.0
    while True:
        try:
            return step()
        except BatchPendingError as pending:
            message = str(pending)
        if last_message is None:
            logger.info(
                "A batch can take 24 hours. Ctrl-C leaves it running: resume with --run-id %s to collect it.",
                run.run_id,
            )
        if message != last_message or time.monotonic() - logged_at > _LOG_INTERVAL_SECONDS:
            last_message, logged_at = message, time.monotonic()
            logger.info("%s", message)
        time.sleep(delay)
        delay = min(2 * delay, MAX_POLL_SECONDS)
