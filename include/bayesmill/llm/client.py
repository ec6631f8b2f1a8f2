"""Serves a request from the ledger, or sends it once, with a budget reservation, retries and bounded concurrency."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from bayesmill.llm.budget.admission import AdmissionController, Reservation
from bayesmill.llm.budget.cost_estimate import bound_input_tokens, describe_in_doubt, format_dollars
from bayesmill.llm.budget.lease import BudgetLease
from bayesmill.llm.budget.list_prices import find_list_price
from bayesmill.llm.budget.prices import find_highest_price
from bayesmill.llm.budget.settlement import apply_price, compute_settlement, has_reached_cap
from bayesmill.llm.faults import Fault
from bayesmill.llm.in_flight import InFlightCalls
from bayesmill.llm.messages import Reply, Request, ToolCall, add_timestamp
from bayesmill.llm.providers import Provider, build_provider
from bayesmill.llm.providers.endpoint import EndpointProvider
from bayesmill.llm.retries import RetryController
from bayesmill.llm.spec import Budget, ModelSpec, Price
from bayesmill.progress import logger
from bayesmill.seeding import hash_value
from bayesmill.store.ledger import NANOS_PER_USD, Amount, BilledUsage, Ledger, ReplyIndex

_STORE_POLL_SECONDS = 0.05


class _BudgetTruncationError(Exception):
    """A reply was truncated at a default `max_tokens` that the budget had lowered, so it must not be graded."""

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens


class StoredReplies:
    """A unit's ledger, and the replies of other ledgers that it may copy at no cost."""

    def __init__(self, ledger: Ledger, reusable_replies: ReplyIndex) -> None:
        self._ledger, self._reusable_replies = ledger, reusable_replies

    def find_reply(self, key: str) -> Reply | None:
        fields = self._ledger.get_reply(key)
        if fields is None and (fields := self._reusable_replies.get_reply(key)) is not None:
            self._ledger.add_reply(key, fields)
        return None if fields is None else deserialize_reply(fields)


class ModelClient:
    """An `Ask` for one model and one unit of work."""

    def __init__(
        self, model: ModelSpec, budget: Budget | None, lease: BudgetLease, ledger: Ledger, reusable_replies: ReplyIndex
    ) -> None:
        self.concurrency = model.concurrency
        self._model, self._budget, self._lease = model, budget, lease
        self._ledger, self._replies = ledger, StoredReplies(ledger, reusable_replies)
        self._price = Price(input=0, output=0) if model.is_free else model.price
        self._provider: Provider | None = None
        self._provider_lock = asyncio.Lock()
        self._semaphore = asyncio.Semaphore(model.concurrency)
        self._retry_controller = RetryController(model.title, model.retries)
        self._pending_calls: dict[str, asyncio.Task[Reply]] = {}
        self.in_flight = InFlightCalls(model)
        #: The last failure, until a call succeeds.
        self.last_error: str | None = None
        self._last_lost_fault: Fault | None = None

    async def __call__(self, request: Request) -> Reply:
        key = hash_value(request)
        if (stored_reply := self._replies.find_reply(key)) is not None:
            return stored_reply
        if key not in self._pending_calls:
            self._pending_calls[key] = task = asyncio.create_task(self._call_with_retries(key, request))
            task.add_done_callback(lambda _: self._pending_calls.pop(key).cancelled() or task.exception())
        # Shielded, so that a billed reply reaches the ledger even if the awaiting task is cancelled.
        return await asyncio.shield(self._pending_calls[key])

    def find_reply(self, request: Request) -> Reply | None:
        return self._replies.find_reply(hash_value(request))

    @property
    def retryable(self) -> bool:
        return not self._retry_controller.is_permanently_stopped

    async def shut_down(self, should_abandon: bool) -> None:
        """Stop sending, and wait for the calls in flight unless `should_abandon` is true."""
        self._retry_controller.stop_calls("The run was stopped.")
        calls = list(self._pending_calls.values())
        for call in calls:
            if should_abandon or call not in self.in_flight.tasks:
                call.cancel()
        if self.in_flight.tasks and not should_abandon:
            logger.warning(
                "%s: stopping. Waiting for the calls in flight (%d), to store their replies. Ctrl-C abandons them, "
                "and the budget then counts them at their worst case.",
                self._model.title,
                len(self.in_flight.tasks),
            )
        try:
            await asyncio.gather(*calls, return_exceptions=True)
        finally:
            if close := getattr(self._provider, "close", None):
                await close()

    async def _call_with_retries(self, key: str, request: Request) -> Reply:
        retry_count: int | None = 0
        truncated_at = 0
        async with self._semaphore:
            while retry_count is not None:
                try:
                    return await self._attempt_call(key, request, truncated_at)
                except _BudgetTruncationError as truncation:
                    truncated_at = truncation.max_tokens
                except Fault as fault:
                    reason = self.last_error = str(fault)
                    retry_count = await self._retry_controller.handle_failure(fault, retry_count)
        return build_error_reply(self._model, self._retry_controller.stop_reason or reason)

    async def _attempt_call(self, key: str, request: Request, truncated_at: int) -> Reply:
        if self._budget and self._budget.calls == 0:
            return self._build_over_budget_reply(Amount())
        if self._retry_controller.stop_reason:
            return build_error_reply(self._model, self._retry_controller.stop_reason)
        provider = self._provider or await self._open_provider()
        reservation, is_reserved = await self._admission.reserve_call(bound_input_tokens(request), truncated_at)
        if not is_reserved:
            return self._build_over_budget_reply(reservation.amount)
        spent, is_lost = Amount(), False
        try:
            await self._retry_controller.wait_for_retry_after()
            while self._ledger.is_behind():
                await asyncio.sleep(_STORE_POLL_SECONDS)
            if self._retry_controller.stop_reason:
                return build_error_reply(self._model, self._retry_controller.stop_reason)
            # A sent call counts at its worst case until the provider reports its cost.
            spent, is_lost, started_at = reservation.amount, True, time.perf_counter()
            with self._retry_controller.track_call(), self.in_flight.track_call():
                if isinstance(provider, EndpointProvider):
                    reply = await provider.complete(request, reservation.max_tokens)
                else:
                    reply = await provider.complete(request)
            if reply.status == "provider_error":
                raise Fault(reply.error or "The provider failed.")
            latency = time.perf_counter() - started_at if reply.latency_s is None else reply.latency_s
            reply = add_timestamp(apply_price(reply, self._price), latency_s=latency)
            (usage, spent), is_lost = self._record_billing(reply, reservation), False
            self._retry_controller.record_success()
            self.last_error = None
            if reservation.max_tokens < self._model.token_cap and has_reached_cap(reply, reservation.max_tokens):
                self._ledger.add_usage(usage)
                raise _BudgetTruncationError(reservation.max_tokens)
            self._ledger.add_reply(key, reply, usage)
            return reply
        except Fault as fault:
            is_lost = fault.may_be_billed and not fault.billed_usage
            if fault.billed_usage:
                usage, spent = self._record_billing(apply_price(fault.billed_usage, self._price), reservation)
                self._ledger.add_usage(usage)
            elif fault.may_be_billed:
                self._last_lost_fault = fault
            else:
                spent = Amount()
            raise
        finally:
            if is_lost:
                self._lease.record_lost_call(spent)
            self._admission.settle_call(reservation, spent)

    async def _open_provider(self) -> Provider:
        """Called on the first ledger miss, so that stored replies need no API key, network or model."""
        async with self._provider_lock:
            if self._provider is None:
                has_usd_budget = self._budget is not None and self._budget.usd is not None
                reserved_price = await find_highest_price(self._model) if has_usd_budget else self._price
                # The list adds cache and long-context rates to a spec's `price`.
                self._price = (None if self._price else reserved_price) or find_list_price(self._model)
                self._admission = AdmissionController(self._model, self._lease, reserved_price, has_usd_budget)
                self._provider = build_provider(self._model)
            return self._provider

    def _record_billing(self, reply: Reply, reservation: Reservation) -> tuple[BilledUsage, Amount]:
        usage, counted, statistics = compute_settlement(reply, reservation)
        self._lease.record_call(statistics)
        return usage, counted

    def _build_over_budget_reply(self, worst_case: Amount) -> Reply:
        causes = [describe_in_doubt(self._lease.in_doubt), self._last_lost_fault]
        if self._budget and self._budget.usd is not None and (statistics := self._lease.statistics).overrun_count:
            highest_cost = format_dollars(statistics.max_nanos / NANOS_PER_USD)
            causes.append(f"The endpoint has billed past max_tokens or price, up to {highest_cost} for one call.")
        return build_over_budget_reply(self._model, self._budget, worst_case, causes)


def build_error_reply(model: ModelSpec, reason: str) -> Reply:
    return Reply("provider_error", error=f"{model.title}: {reason}")


def build_over_budget_reply(
    model: ModelSpec, budget: Budget | None, worst_case: Amount, causes: Iterable[object]
) -> Reply:
    usd, calls = (budget.usd, budget.calls) if budget else (None, None)
    limits = [*([] if usd is None else [format_dollars(usd)]), *([] if calls is None else [f"{calls:,} calls"])]
    message = f"The budget of {' and '.join(limits)} cannot cover another call to {model.title}"
    if usd is not None and worst_case.usd:
        message += f", which may cost {format_dollars(worst_case.usd)} at its max_tokens"
    explanation = "".join(f"{cause} " for cause in causes if cause)
    advice = "Raise the budget and resume under the same run ID: the replies so far are kept."
    return Reply("over_budget", error=f"{message}. {explanation}{advice}")


def deserialize_reply(fields: dict[str, Any]) -> Reply:
    fields["tool_calls"] = tuple(ToolCall(**call) for call in fields["tool_calls"])
    if fields["probabilities"] is not None:
        fields["probabilities"] = tuple(fields["probabilities"])
    return Reply(**fields)
