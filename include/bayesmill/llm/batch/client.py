"""Serves a request from the ledger, or queues it for the unit's next batch.

No coroutine waits for a batch. A step runs to its end with placeholder replies, the queue is submitted, and the step is
run again once the results are in the ledger. So each turn of a conversation takes one batch.
"""

import asyncio
import math
from contextlib import aclosing
from dataclasses import dataclass, replace
from secrets import token_hex

from bayesmill.llm.batch.apis import MAX_BATCH_BYTES, open_batch_api
from bayesmill.llm.batch.collection import reject_batch
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.batch.records import BatchItem, BatchManifest, BatchRecords
from bayesmill.llm.batch.sizing import choose_max_tokens, get_min_tokens
from bayesmill.llm.budget.accounts import BudgetAccounts, CallStatistics, get_budget_cap
from bayesmill.llm.budget.billing import compute_reservation_price
from bayesmill.llm.budget.cost_estimate import bound_input_tokens, describe_in_doubt
from bayesmill.llm.budget.prices import find_highest_price
from bayesmill.llm.client import StoredReplies, build_error_reply, build_over_budget_reply
from bayesmill.llm.faults import Fault
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.service_tiers import MAX_BATCH_REQUESTS, get_reservation_tier
from bayesmill.llm.spec import Budget, ModelSpec, Price
from bayesmill.progress import logger
from bayesmill.seeding import hash_value
from bayesmill.store.ledger import NANOS_PER_USD, Amount

#: Missing data, so that it is neither graded nor stored as final.
PENDING_REPLY = Reply("over_budget", error="Waiting for a batch.")
#: An upper bound on the bytes of a request besides its prompt.
_ENVELOPE_BYTES = 2000


@dataclass(frozen=True)
class BatchContext:
    records: BatchRecords
    ledger_name: str
    model_key: str
    epoch: str
    #: The fraction of the unspent budget that one batch may reserve, so that other units can run concurrently.
    budget_share: float


class BatchClient:
    """An `Ask` for one model and one unit of work. The caller must hold the unit's lease."""

    retryable = True

    def __init__(self, model: ModelSpec, budget: Budget, replies: StoredReplies, context: BatchContext) -> None:
        self.concurrency = model.concurrency
        self._model, self._budget, self._replies, self._context = model, budget, replies, context
        self._cap, self._tier = get_budget_cap(budget), get_reservation_tier(model)
        self._accounts = context.records.read_accounts()
        self._retries = context.records.read_retry_state(context.epoch)
        self._price: Price | None = None
        self._price_lock = asyncio.Lock()
        #: The request and its `bound_input_tokens`, by ledger key.
        self._queue: dict[str, tuple[Request, int]] = {}
        self._queued_bytes = 0

    def find_reply(self, request: Request) -> Reply | None:
        return self._replies.find_reply(hash_value(request))

    async def __call__(self, request: Request) -> Reply:
        key = hash_value(request)
        if (stored_reply := self._replies.find_reply(key)) is not None:
            return stored_reply
        if error := self._retries.errors.get(key) or await self._load_price():
            return build_error_reply(self._model, error)
        input_tokens = bound_input_tokens(request)
        if not self._queue:
            worst_case = self._plan_item(key, request, input_tokens, get_min_tokens(self._statistics)).worst_case
            if not self._cap.can_cover(self._accounts.committed + worst_case):
                in_doubt = describe_in_doubt(self._accounts.in_doubt)
                return build_over_budget_reply(self._model, self._budget, worst_case, [in_doubt])
        # `input_tokens` is at least the prompt's length in bytes.
        byte_count = input_tokens + _ENVELOPE_BYTES
        has_capacity = len(self._queue) < (self._retries.max_request_count or MAX_BATCH_REQUESTS[self._model.provider])
        if not self._queue or (has_capacity and self._queued_bytes + byte_count <= MAX_BATCH_BYTES):
            self._queue[key] = (request, input_tokens)
            self._queued_bytes += byte_count
        return PENDING_REPLY

    async def submit_queue(self) -> None:
        """Submit the queued requests that the budget covers. Raise `BatchPendingError` if any request was queued."""
        if not self._queue:
            return
        # A cancellation must not lose the ID of a batch that the provider is about to accept.
        submission = asyncio.create_task(self._submit_batch())
        try:
            await asyncio.shield(submission)
        except asyncio.CancelledError:
            await submission
            raise
        raise BatchPendingError(f"{self._model.title}: waiting for a batch.")

    async def _submit_batch(self) -> None:
        model, context, records = self._model, self._context, self._context.records
        self._accounts = await asyncio.to_thread(records.read_accounts)
        if not (items := self._plan_items(self._accounts)):
            return
        manifest = BatchManifest(
            token=token_hex(8),
            ledger_name=context.ledger_name,
            model_key=context.model_key,
            model=model.model_dump(mode="json", exclude_none=True),
            price=self._price.model_dump(mode="json", include=set(Price.model_fields)) if self._price else None,
            epoch=context.epoch,
            items=items,
        )
        async with aclosing(open_batch_api(model)) as api:
            bodies = {
                manifest.get_custom_id(index): api.build_body(self._get_request(item), item.max_tokens)
                for index, item in enumerate(items)
            }
            if not await asyncio.to_thread(records.reserve_batch, manifest, self._cap):
                return
            try:
                batch_id = await api.submit_batch(manifest.token, bodies)
            except Fault as fault:
                logger.warning("%s: a batch submission failed. %s", model.title, fault)
                # If the provider may have accepted it, the reservation stays, and the next poll searches for it.
                if not fault.may_be_billed:
                    await asyncio.to_thread(reject_batch, records, manifest, fault)
                return
            await asyncio.to_thread(records.store_batch_id, manifest.token, batch_id)
        max_tokens = max(item.max_tokens for item in items)
        message = "%s: submitted batch %s, with %s of %s queued requests at max_tokens %s."
        logger.info(message, model.title, batch_id, f"{len(items):,}", f"{len(self._queue):,}", f"{max_tokens:,}")

    def _get_request(self, item: BatchItem) -> Request:
        request = self._queue[item.key][0]
        return request if item.has_schema else replace(request, json_schema=None)

    async def _load_price(self) -> str | None:
        """Return the reason why no batch can be submitted, if any."""
        async with self._price_lock:
            if self._price is None and not self._retries.stop_reason:
                try:
                    has_usd_budget = self._budget.usd is not None
                    self._price = await find_highest_price(self._model) if has_usd_budget else self._model.price
                except Fault as fault:
                    self._retries.stop_reason = str(fault)
        return self._retries.stop_reason

    @property
    def _statistics(self) -> CallStatistics:
        return self._accounts.models.get(self._context.model_key, CallStatistics())

    def _plan_items(self, accounts: BudgetAccounts) -> list[BatchItem]:
        """Return the longest prefix of the queue that the unit's share of the budget covers, or else its first item."""
        available, unspent, fraction = (
            self._cap - accounts.committed,
            self._cap - accounts.spent,
            self._context.budget_share,
        )
        share = Amount(
            min(available.calls, math.ceil(fraction * unspent.calls)),
            min(available.nanos, int(fraction * unspent.nanos)),
        )
        max_tokens = self._model.token_cap
        if self._budget.usd is not None and self._price and self._price.output and self._model.has_adaptive_cap:
            prices = [
                (compute_reservation_price(self._price, tokens, self._tier), tokens)
                for _, tokens in self._queue.values()
            ]
            costs = [(price.compute_cost(tokens, 0), price.compute_cost(0, 1)) for price, tokens in prices]
            share_usd, available_usd = share.nanos / NANOS_PER_USD, available.nanos / NANOS_PER_USD
            max_tokens = choose_max_tokens(costs, self._statistics, share_usd, available_usd)
        items: list[BatchItem] = []
        held = Amount()
        for key, (request, input_tokens) in self._queue.items():
            item = self._plan_item(key, request, input_tokens, max_tokens)
            if not (share if items else available).can_cover(held := held + item.worst_case):
                break
            items.append(item)
        return items

    def _plan_item(self, key: str, request: Request, input_tokens: int, affordable_tokens: int) -> BatchItem:
        model, retries = self._model, self._retries
        cap = min(filter(None, [model.token_cap, retries.model_cap, retries.request_caps.get(key)]))
        max_tokens = min(cap, affordable_tokens) if model.has_adaptive_cap else cap
        usd = None
        if self._price is not None:
            usd = compute_reservation_price(self._price, input_tokens, self._tier).compute_cost(
                input_tokens, max_tokens
            )
            if self._statistics.overrun_count:
                usd = max(usd, self._statistics.max_nanos / NANOS_PER_USD)
        has_schema = request.json_schema is not None and retries.supports_schema
        return BatchItem(key, max_tokens, max_tokens < cap, Amount.from_call(usd), has_schema)
