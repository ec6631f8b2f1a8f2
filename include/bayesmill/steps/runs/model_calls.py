"""Connects a model to a run's ledger and budget."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, closing, suppress
from typing import Any, Protocol

from bayesmill.errors import InputError
from bayesmill.llm.batch.apis import check_batch_support
from bayesmill.llm.batch.client import BatchClient, BatchContext
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.batch.records import BatchRecords
from bayesmill.llm.budget.cost_estimate import describe_in_doubt
from bayesmill.llm.budget.lease import hold_lease
from bayesmill.llm.budget.prices import require_price
from bayesmill.llm.client import ModelClient, StoredReplies
from bayesmill.llm.event_loop import run_async
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Reply, Request, add_timestamp
from bayesmill.llm.providers import build_provider
from bayesmill.llm.spec import Budget, ModelSpec, require_budget
from bayesmill.progress import logger
from bayesmill.seeding import hash_value
from bayesmill.steps.runs.activity import report_activity
from bayesmill.steps.runs.catalog import hash_model
from bayesmill.steps.runs.run import Run
from bayesmill.steps.runs.token_caps import list_caps, list_models
from bayesmill.store.ledger import Ledger, ReplyIndex
from bayesmill.store.lock import lock_run
from bayesmill.store.tables import read_runs_row


class ModelHandle(Protocol):
    """An `Ask` that exposes its concurrency and its stored replies."""

    concurrency: int

    @property
    def retryable(self) -> bool:
        """False after a fault that only the user can fix, such as an invalid API key or no credit."""

    async def __call__(self, request: Request) -> Reply: ...

    def find_reply(self, request: Request) -> Reply | None:
        """Return the stored reply, if any, without calling the model."""


def check_models(models: Sequence[ModelSpec], budget: Budget | None, *, can_wait_for_batches: bool = False) -> None:
    """Raise an `Error` for an unusable model or a missing budget or price, before any paid call."""
    require_budget(models, budget)
    for model in models:
        if model.service_tier == "batch":
            if not can_wait_for_batches:
                raise InputError(
                    f"{model.title} has service_tier 'batch', which a study cannot use: each question depends on the "
                    "earlier ones, so it would wait up to 24 hours for each. Use flex or standard."
                )
            check_batch_support(model)
        build_provider(model)
        if budget and budget.usd is not None:
            # An outage or a rejected key stops only that model, at its first call, so that the others finish.
            with suppress(Fault):
                run_async(require_price(model))


def build_call_settings(
    models: Iterable[ModelSpec], budget: Budget | None, planned_calls: int | None = None
) -> dict[str, Any]:
    """Return the run settings that `open_model` reads. All of them may change when the run resumes."""
    return {
        "budget": budget.model_dump() if budget else None,
        "planned_calls": planned_calls,
        "transport": {get_model_key(model): model.get_transport_settings() for model in models},
    }


def get_current_model(run: Run, model: ModelSpec) -> ModelSpec:
    """Return `model` with the run's latest price, concurrency and other transport settings."""
    transport = run.settings.get("transport", {}).get(get_model_key(model))
    return model.apply_transport_settings(transport) if transport else model


@asynccontextmanager
async def open_model(
    run: Run, model: ModelSpec, unit: str, *, replies_from: Sequence[Run] = (), budget_share: float = 1.0
) -> AsyncIterator[ModelHandle]:
    """Yield a client of `model` that uses the ledger and budget of `run`. All replies are stored on exit.

    Replies for the same model and `unit` in the runs `replies_from` are reused at no cost. So are replies under another
    `max_tokens`, unless they were truncated below the current one.

    At the batch tier, the client queues what the ledger lacks. On exit it submits a batch that reserves at most
    `budget_share` of the unspent budget, and raises `BatchPendingError`. So does entry, while `unit` has an open batch.
    """
    model = get_current_model(run, model)
    if model.is_baseline:
        yield _BaselineClient(model)
        return
    budget = Budget.model_validate(limits) if (limits := run.settings.get("budget")) else None
    require_budget([model], budget)
    ledger_name = build_ledger_name(unit, model.get_identity())
    async with AsyncExitStack() as stack:
        model_key = get_model_key(model)
        # One lease covers the unit's ledgers under every `max_tokens`. None of them is read before it is held.
        lease = await stack.enter_async_context(hold_lease(run.store, run.run_id, unit, budget, model_key))
        await asyncio.to_thread(run.require_current_caps)
        # At any tier, because a resume may have changed it.
        if unit in lease.units_with_batches:
            raise BatchPendingError(f"{model.title}: waiting for a batch.")
        if budget and (in_doubt := describe_in_doubt(lease.in_doubt)) and not run.has_logged_in_doubt:
            run.has_logged_in_doubt = True
            logger.warning("%s", in_doubt)
        reusable_replies = stack.enter_context(closing(ReplyIndex()))
        await asyncio.to_thread(_load_reusable_replies, reusable_replies, run, model, unit, replies_from)
        ledger = await asyncio.to_thread(stack.enter_context, run.open_ledger(ledger_name))
        if model.service_tier == "batch" and budget:
            # A run that is resumed after it was published retries its failed requests again.
            published_at = (read_runs_row(run.store, run.run_date, run.run_id) or {}).get("finished_at")
            records, epoch = BatchRecords(run.store, run.run_id, unit), f"{ledger_name} {published_at}"
            context = BatchContext(records, ledger_name, model_key, epoch, budget_share)
            yield (batch_client := BatchClient(model, budget, StoredReplies(ledger, reusable_replies), context))
            await batch_client.submit_queue()
            return
        client = ModelClient(model, budget, lease, ledger, reusable_replies)
        await stack.enter_async_context(report_activity(run.store, run.run_id, ledger_name, model_key, client))
        should_abandon = False
        try:
            yield client
        except BaseException as error:
            # Wait for paid calls while the ledger can store them. Free calls must not delay an interrupt.
            should_abandon = ledger.has_failed or (model.is_free and not isinstance(error, Exception))
            raise
        finally:
            await client.shut_down(should_abandon)


def _load_reusable_replies(
    replies: ReplyIndex, run: Run, model: ModelSpec, unit: str, other_runs: Sequence[Run]
) -> None:
    if run.cap_changes:
        _load_other_caps(replies, run, model, unit)
    for source in other_runs:
        load_run_replies(replies, source, model, unit)


def load_run_replies(replies: ReplyIndex, run: Run, model: ModelSpec, unit: str) -> None:
    """Index what `run` stored for `unit` under any `label` and `max_tokens`, unless truncated below the current cap."""
    model_hash = hash_model(model.get_identity())
    labels = [other.get("label") for _, other in list_models(run.identity) if hash_model(other) == model_hash]
    for label in dict.fromkeys([model.label, *labels]):
        relabelled = model.model_copy(update={"label": label})
        replies.load_ledger(run.store, run.run_id, build_ledger_name(unit, relabelled.get_identity()))
        _load_other_caps(replies, run, relabelled, unit)


def _load_other_caps(replies: ReplyIndex, run: Run, model: ModelSpec, unit: str) -> None:
    for cap in list_caps(run.manifest.identity, run.cap_changes):
        if cap != model.max_tokens:
            other_name = build_ledger_name(unit, model.model_copy(update={"max_tokens": cap}).get_identity())
            replies.load_ledger(run.store, run.run_id, other_name, model.token_cap)


def open_ledger(run: Run, unit: str) -> AbstractContextManager[Ledger]:
    """Open a key-value log, as durable as the replies, for values that later requests quote."""
    return run.open_ledger(build_ledger_name(unit, None))


def run_with_lock[T](run: Run, step: Callable[[], T]) -> T:
    """Call `step` under the run's lock. Two workers that publish concurrently could mix their tables."""
    with lock_run(run.store, run.run_id):
        run.require_current_caps()
        return step()


class _BaselineClient:
    """A baseline is computed, not called: it needs no ledger and spends no budget."""

    retryable = True

    def __init__(self, model: ModelSpec) -> None:
        self.concurrency, self._provider = model.concurrency, build_provider(model)

    async def __call__(self, request: Request) -> Reply:
        return add_timestamp(await self._provider.complete(request))

    def find_reply(self, request: Request) -> None:
        return None


def get_model_key(model: ModelSpec) -> str:
    return f"{model.title} {hash_value(model.get_identity())[:8]}"


def build_ledger_name(unit: str, identity: object) -> str:
    return f"{re.sub(r'[^A-Za-z0-9]+', '-', unit)[:60]}-{hash_value([unit, identity])[:16]}"
