"""Polls a unit's open batch, and moves the results of an ended one into the ledger and the budget."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import aclosing, closing
from dataclasses import replace

from bayesmill.errors import Error
from bayesmill.llm.batch.apis import (
    SUBMIT_TIMEOUT_SECONDS,
    BatchApi,
    BatchNotFoundError,
    BatchResults,
    BatchTooLargeError,
    open_batch_api,
)
from bayesmill.llm.batch.records import BatchItem, BatchManifest, BatchRecords, RetryState
from bayesmill.llm.budget.accounts import BatchAccount, CallStatistics
from bayesmill.llm.budget.admission import Reservation
from bayesmill.llm.budget.billing import compute_reply_cost
from bayesmill.llm.budget.lease import hold_lease
from bayesmill.llm.budget.list_prices import find_list_price
from bayesmill.llm.budget.settlement import apply_price, compute_settlement, has_reached_cap
from bayesmill.llm.context_overflow import find_lower_cap, is_overflow
from bayesmill.llm.error_classification import RequestRejectedError
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Reply, add_timestamp
from bayesmill.llm.spec import ModelSpec, Price
from bayesmill.progress import logger
from bayesmill.store.ledger import Amount, Ledger

#: A batch that the provider does not list this long after its reservation was never accepted.
SUBMISSION_GRACE_SECONDS = SUBMIT_TIMEOUT_SECONDS + 300.0
_CLOCK_SKEW_SECONDS = 3600
#: The shortest time for which a provider keeps results.
_RETENTION_SECONDS = 29 * 86_400
#: A poll that fails for a batch older than this raises its fault. The slowest provider takes four days.
_MAX_WAIT_SECONDS = 5 * 86_400
Outcome = Reply | Fault


async def poll_batch(records: BatchRecords, account: BatchAccount) -> str | None:
    """Collect the batch and return None if it has ended. Otherwise return a message on its progress."""
    manifest = await asyncio.to_thread(records.read_manifest, account.token)
    model = ModelSpec.model_validate(manifest.model)
    try:
        async with aclosing(open_batch_api(model)) as api:
            if account.batch_id:
                results = await _fetch_results(api, account, manifest, account.batch_id)
            else:
                results = await _recover_batch(api, records, account, manifest)
    except Fault as fault:
        message = f"{model.title}: cannot read batch {account.batch_id or account.token}. {fault}"
        if not fault.retryable or time.time() - account.created_at > _MAX_WAIT_SECONDS:
            raise Fault(f"{message} The batch is not submitted again.", fault.kind) from None
        return message
    if isinstance(results, str):
        return f"{model.title}: {results}"
    # The lease excludes a worker that is still submitting this batch, or is collecting it.
    async with hold_lease(records.store, records.run_id, records.unit):
        current = (await asyncio.to_thread(records.read_accounts)).batches.get(records.unit)
        if current == account:
            await asyncio.to_thread(_store_results, records, manifest, results)
    return None


def reject_batch(records: BatchRecords, manifest: BatchManifest, fault: Fault) -> None:
    """Release the reservation of a batch that the provider did not accept."""
    _store_results(records, manifest, BatchResults({}, fault))


async def _fetch_results(
    api: BatchApi, account: BatchAccount, manifest: BatchManifest, batch_id: str
) -> BatchResults | str:
    try:
        status = await api.fetch_status(batch_id)
        if status.has_ended:
            return await api.fetch_results(status)
    except BatchNotFoundError as error:
        if time.time() - account.created_at < _RETENTION_SECONDS:
            raise
        logger.warning("The provider no longer has the results of batch %s. Its worst case counts as spent.", batch_id)
        return BatchResults({}, Fault(str(error)), billed_count=len(manifest.items))
    return (
        f"batch {batch_id} is {status.state}, with {status.finished_count:,} of {len(manifest.items):,} requests done."
    )


async def _recover_batch(
    api: BatchApi, records: BatchRecords, account: BatchAccount, manifest: BatchManifest
) -> BatchResults | str:
    """Search the provider's list for a batch whose submission was interrupted.

    Only OpenAI stores the token with the batch. Elsewhere it is visible in the results, once the batch has ended.
    """
    # Read before the list, so that a batch accepted within the grace period is always listed.
    is_undecided = time.time() < account.created_at + SUBMISSION_GRACE_SECONDS
    known_ids = {other.batch_id for other in (await asyncio.to_thread(records.read_accounts)).batches.values()}
    fallback = BatchResults({}, Fault("The provider did not receive the batch."))
    async for status in api.iterate_batches():
        if status.created_at < account.created_at - _CLOCK_SKEW_SECONDS:
            break
        if status.token == account.token:
            await asyncio.to_thread(records.store_batch_id, account.token, status.batch_id)
            return f"found batch {status.batch_id}, whose submission was interrupted."
        is_too_late = status.created_at > account.created_at + SUBMISSION_GRACE_SECONDS + _CLOCK_SKEW_SECONDS
        # The count is 0 while a provider validates the batch.
        has_same_count = status.request_count == len(manifest.items) or not (status.request_count or status.has_ended)
        if api.stores_token or is_too_late or not has_same_count or status.batch_id in known_ids:
            continue
        try:
            status = await api.fetch_status(status.batch_id)
            results = await api.fetch_results(status) if status.has_ended else None
        except BatchNotFoundError as error:
            results = BatchResults({}, Fault(str(error)), billed_count=len(manifest.items))
        if results is None:
            is_undecided = True
        elif manifest.get_custom_id(0) in results.outcomes:
            return results
        elif not results.outcomes and results.billed_count > fallback.billed_count:
            # It has no results to compare, and may be this batch, so the budget counts it.
            fallback = replace(results, cost_usd=None)
    if time.time() - account.created_at > _RETENTION_SECONDS:
        fallback = replace(fallback, billed_count=len(manifest.items))
    return "a batch submission was interrupted. Waiting to see if the provider has it." if is_undecided else fallback


def _store_results(records: BatchRecords, manifest: BatchManifest, results: BatchResults) -> None:
    """Write the ledger, the retry state and the accounts, in that order. Each ignores what it already holds."""
    if _is_behind_open_batch(records, results):
        records.settle_batch(manifest, Amount(), Amount(), CallStatistics())
        return
    model = ModelSpec.model_validate(manifest.model)
    price = find_list_price(model) or (Price.model_validate(manifest.price) if manifest.price else None)
    outcomes = _apply_prices(results, price)
    retries = records.read_retry_state(manifest.epoch)
    spent = lost = Amount()
    statistics, reply_count = CallStatistics(), 0
    unanswered: list[Amount] = []
    with closing(Ledger(records.store, records.run_id, manifest.ledger_name)) as ledger:
        for index, item in enumerate(manifest.items):
            if (outcome := outcomes.get(custom_id := manifest.get_custom_id(index))) is None:
                outcome = results.fault
                unanswered.append(item.worst_case)
            elif isinstance(outcome, Fault) and outcome.may_be_billed and not outcome.billed_usage:
                lost += item.worst_case
            if _is_prompt_too_long(outcome, item):
                outcome = Reply("prompt_too_long", error=str(outcome), cost_usd=0.0)
            if isinstance(outcome, Fault):
                _record_failure(retries, item, outcome, model.retries)
            else:
                reply_count += 1
            if billed := outcome.billed_usage if isinstance(outcome, Fault) else outcome:
                usage, counted, call_statistics = compute_settlement(
                    billed, Reservation(item.max_tokens, item.worst_case)
                )
                is_truncated = item.is_cap_lowered and has_reached_cap(billed, item.max_tokens)
                if is_truncated:
                    # The next batch's `max_tokens` is a multiple of this.
                    call_statistics = replace(call_statistics, max_output_tokens=item.max_tokens)
                spent, statistics = spent + counted, statistics + call_statistics
                # A billed call with no usable reply is stored under its `custom_id`, so that it is counted once.
                is_usable = isinstance(outcome, Reply) and not is_truncated
                if ledger.get_reply(key := item.key if is_usable else custom_id) is None:
                    ledger.add_reply(
                        key, add_timestamp(outcome) if isinstance(outcome, Reply) and is_usable else {}, usage
                    )
    lost += _count_unanswered(unanswered, results)
    if retries.last_token != manifest.token:
        _record_batch(retries, manifest, results, reply_count, model.retries)
        records.write_retry_state(retries)
    records.settle_batch(manifest, spent + lost, lost, statistics)
    logger.info(
        "%s: a batch ended, with %s of %s replies.", model.title, f"{reply_count:,}", f"{len(manifest.items):,}"
    )


def _is_behind_open_batch(records: BatchRecords, results: BatchResults) -> bool:
    """Whether an account's queue limit rejected the batch while an earlier one of the run is open.

    That uses no retry, because the queue can stay full for hours.
    """
    if results.outcomes or results.billed_count or results.fault.kind != "rate_limit":
        return False
    batches = records.read_accounts().batches
    own = batches.get(records.unit)
    return own is not None and any(other.created_at < own.created_at for other in batches.values())


def _apply_prices(results: BatchResults, price: Price | None) -> Mapping[str, Outcome]:
    """Price each reply at the batch tier. A cost that the provider reports for the whole batch is split pro rata."""
    replies = {
        custom_id: replace(reply, service_tier="batch")
        for custom_id, outcome in results.outcomes.items()
        if (reply := outcome.billed_usage if isinstance(outcome, Fault) else outcome)
    }
    if results.cost_usd is not None:
        weights = {key: _get_cost_weight(reply, price) for key, reply in replies.items()}
        if total_weight := sum(weights.values()):
            usd_per_weight = results.cost_usd / total_weight
            replies = {key: replace(reply, cost_usd=usd_per_weight * weights[key]) for key, reply in replies.items()}
    outcomes = dict(results.outcomes)
    for custom_id, reply in replies.items():
        if isinstance(outcome := outcomes[custom_id], Fault):
            outcome.billed_usage = apply_price(reply, price)
        else:
            outcomes[custom_id] = apply_price(reply, price)
    return outcomes


def _get_cost_weight(reply: Reply, price: Price | None) -> float:
    cost = compute_reply_cost(price if price and price.output else Price(input=1, output=1), reply)
    return 1e-9 if cost is None else cost


def _count_unanswered(worst_cases: list[Amount], results: BatchResults) -> Amount:
    """Return what the budget counts for the requests that the provider ran, but whose results it did not return."""
    billed = sorted(worst_cases, key=lambda amount: -amount.nanos)[: max(0, results.billed_count)]
    if billed and not results.outcomes and results.cost_usd is not None:
        return replace(Amount.from_call(results.cost_usd), calls=len(billed))
    return sum(billed, Amount())


def _is_prompt_too_long(outcome: Outcome, item: BatchItem) -> bool:
    if not isinstance(outcome, RequestRejectedError) or outcome.billed_usage:
        return False
    return is_overflow(outcome.server_message) and not find_lower_cap(outcome.server_message, item.max_tokens)


def _record_failure(retries: RetryState, item: BatchItem, fault: Fault, max_retries: int) -> None:
    if isinstance(fault, RequestRejectedError) and fault.kind == "request" and not fault.billed_usage:
        if lower_cap := find_lower_cap(fault.server_message, item.max_tokens):
            if is_overflow(fault.server_message):
                retries.request_caps[item.key] = lower_cap
            else:
                retries.model_cap = lower_cap
            return
        if item.has_schema:
            retries.supports_schema = False
            return
    failure_count = retries.failure_counts[item.key] = retries.failure_counts.get(item.key, 0) + 1
    if fault.kind == "fatal":
        retries.stop_reason = str(fault)
    elif not fault.retryable or failure_count > max_retries:
        retries.errors[item.key] = str(fault)


def _record_batch(
    retries: RetryState, manifest: BatchManifest, results: BatchResults, reply_count: int, max_retries: int
) -> None:
    retries.last_token = manifest.token
    has_failed = not reply_count and any(item.key in retries.failure_counts for item in manifest.items)
    retries.failed_batch_count = retries.failed_batch_count + 1 if has_failed else 0
    fault = next((outcome for outcome in results.outcomes.values() if isinstance(outcome, Error)), results.fault)
    if retries.failed_batch_count > max_retries:
        retries.stop_reason = retries.stop_reason or f"{retries.failed_batch_count} consecutive batches failed. {fault}"
    if not results.outcomes and (results.fault.kind == "rate_limit" or isinstance(results.fault, BatchTooLargeError)):
        # An account's limit on enqueued tokens rejects a whole batch.
        retries.max_request_count = max(1, len(manifest.items) // 2)
