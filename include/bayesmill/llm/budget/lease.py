"""Enforces a run's budget across processes and kills.

A call reserves its worst case before it is sent. Reservations are drawn from a lease that the worker has already
written to the run's accounts, so the store is accessed about twice a second instead of once per call. The leases of all
workers never sum to more than the cap, and a killed worker's lease counts as spent.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from secrets import token_hex

from bayesmill.llm.budget.accounts import BudgetAccounts, CallStatistics, WorkerAccount, get_budget_cap, update_accounts
from bayesmill.llm.spec import Budget
from bayesmill.progress import logger
from bayesmill.store.base import Store
from bayesmill.store.ledger import NANOS_PER_USD, Amount, retry_store_write
from bayesmill.store.lock import HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT_SECONDS

# Multiplied by the number of live workers, to bound the write rate of their shared record.
RENEWAL_INTERVAL_SECONDS = 0.5
# A worker leases at most 1/16 of the remaining budget in advance, because a kill forfeits its lease.
_HEADROOM_DIVISOR = 16


@dataclass(frozen=True)
class _LeaseGrant:
    #: The limit on this worker's spent plus reserved amount.
    limit: Amount
    #: The cap minus what the other workers have committed.
    available: Amount
    #: The limit if the other live workers' leases were returned unspent.
    max_available: Amount
    live_worker_count: int


class BudgetLease:
    """One worker's share of the budget. `acquire_lease` waits while another live worker has the same unit."""

    def __init__(self, store: Store, run_id: str, unit: str, budget: Budget | None, model_key: str = "") -> None:
        """`model_key` names the model's `CallStatistics`, which all workers and resumes of the run share."""
        self._model_key = model_key
        #: The units that had an open batch when the lease was acquired.
        self.units_with_batches: frozenset[str] = frozenset()
        #: `statistics` has the calls of all workers, and includes the other two, which are not yet stored.
        self.statistics = self._renewing_statistics = self._new_statistics = CallStatistics()
        self._lost = self._earlier_in_doubt = Amount()
        self._store, self._run_id, self._unit, self._worker_id = store, run_id, unit, token_hex(6)
        self._cap = get_budget_cap(budget)
        self._spent = self._reserved = self._spent_at_renewal = self._limit = Amount()
        self._grant = _LeaseGrant(Amount(), self._cap, self._cap, 1)
        self._renewed_at = time.monotonic()
        self._waiters: deque[tuple[Amount, asyncio.Future[bool]]] = deque()
        self._renewal_requested = asyncio.Event()
        # A dedicated thread keeps renewals in order, and independent of the load on the default executor.
        self._executor = ThreadPoolExecutor(1)

    @property
    def available_usd(self) -> float:
        """The remaining budget, if every live worker's lease were returned unspent."""
        return (self._grant.max_available.nanos - self._spent.nanos) / NANOS_PER_USD

    @property
    def live_worker_count(self) -> int:
        return self._grant.live_worker_count

    @property
    def in_doubt(self) -> Amount:
        return self._earlier_in_doubt + self._lost

    def record_call(self, statistics: CallStatistics) -> None:
        self.statistics += statistics
        self._new_statistics += statistics

    def record_lost_call(self, worst_case: Amount) -> None:
        self._lost += worst_case

    async def acquire_lease(self) -> None:
        is_unit_in_use = False

        def register_worker(accounts: BudgetAccounts) -> None:
            nonlocal is_unit_in_use
            others = (worker for name, worker in accounts.workers.items() if name != self._worker_id)
            is_unit_in_use = any(worker.ledger == self._unit and worker.is_alive for worker in others)
            if not is_unit_in_use:
                accounts.workers.pop(self._worker_id, None)
                max_available = self._cap - accounts.committed + accounts.leased
                worker_count = sum(worker.is_alive for worker in accounts.workers.values()) + 1
                self._grant = _LeaseGrant(Amount(), max_available, _take_maximum(max_available, Amount()), worker_count)
                self.statistics = accounts.models.get(self._model_key, CallStatistics())
                self._earlier_in_doubt, self.units_with_batches = accounts.in_doubt, frozenset(accounts.batches)
                accounts.workers[self._worker_id] = self._build_account(Amount(), Amount())

        await self._update_accounts(register_worker, should_retry=False)
        if is_unit_in_use:
            logger.info("Another worker is at the same step of this run. Waiting for it.")
        while is_unit_in_use:
            await asyncio.sleep(RENEWAL_INTERVAL_SECONDS * 2)
            await self._update_accounts(register_worker)
        self._renewal_task = asyncio.create_task(self._run_renewal_loop())

    async def release_lease(self) -> None:
        def close_account(accounts: BudgetAccounts) -> None:
            if accounts.workers.pop(self._worker_id, None):
                accounts.closed += spent
                accounts.lost += self._lost
                # A renewal that was cancelled may still have been written, with its statistics.
                is_stored = last_write.done() and not (last_write.cancelled() or last_write.exception())
                unstored = CallStatistics() if is_stored else self._renewing_statistics
                self._merge_statistics(accounts, unstored + self._new_statistics)

        spent = self._spent + self._reserved
        self._renewal_task.cancel()
        await asyncio.gather(self._renewal_task, return_exceptions=True)
        last_write = self._last_write
        await self._update_accounts(close_account, should_retry=False)
        self._executor.shutdown()

    async def reserve_amount(self, worst_case: Amount) -> bool:
        """Return whether `worst_case` was reserved. Wait while only other reservations prevent it."""
        if not self._waiters and (is_reserved := self._try_reserve(worst_case)) is not None:
            return is_reserved
        if self._renewal_task.done():
            self._renewal_task.result()
        future = asyncio.get_running_loop().create_future()
        self._waiters.append((worst_case, future))
        self._serve_waiters()
        try:
            return await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled() and not future.exception() and future.result():
                self.settle_amount(worst_case, Amount())
            raise

    def settle_amount(self, reserved: Amount, spent: Amount) -> None:
        self._reserved -= reserved
        self._spent += spent
        self._serve_waiters()

    def _try_reserve(self, worst_case: Amount) -> bool | None:
        if self._limit.can_cover(self._spent + self._reserved + worst_case):
            self._reserved += worst_case
            return True
        return None if self._grant.max_available.can_cover(self._spent + worst_case) else False

    def _serve_waiters(self) -> None:
        while self._waiters:
            worst_case, future = self._waiters[0]
            if not future.done():
                if (is_reserved := self._try_reserve(worst_case)) is None:
                    if self._grant.available.can_cover(self._spent + self._reserved + worst_case):
                        self._renewal_requested.set()
                    return
                future.set_result(is_reserved)
            self._waiters.popleft()

    async def _run_renewal_loop(self) -> None:
        try:
            while True:
                try:
                    await asyncio.wait_for(self._renewal_requested.wait(), self._renewal_interval)
                except TimeoutError:
                    # An idle worker returns its headroom, which another worker may be waiting for.
                    has_headroom = not self._reserved.calls and self._limit.calls > self._spent.calls
                    is_idle = not (self._waiters or has_headroom) and self._spent == self._spent_at_renewal
                    if is_idle and time.monotonic() - self._renewed_at < HEARTBEAT_SECONDS:
                        continue
                await self._renew_lease()
        except Exception as error:
            self._limit = Amount()
            for _, future in self._waiters:
                if not future.done():
                    future.set_exception(error)
            raise

    async def _renew_lease(self) -> None:
        spent, in_use = self._spent, self._spent + self._reserved
        requested = [worst_case for worst_case, _ in self._waiters]
        headroom = self._compute_headroom(len(requested))
        # Calls continue during the update, so they may use only what both the old and the new lease cover. With
        # waiters, no headroom is retained: two workers could deadlock, each holding half of what one call needs.
        retained = self._limit = _take_minimum(self._limit, in_use if requested else in_use + headroom)
        self._spent_at_renewal, self._renewed_at = spent, time.monotonic()

        grant, statistics = self._grant, self.statistics
        self._renewing_statistics, self._new_statistics = self._new_statistics, CallStatistics()

        def renew_account(accounts: BudgetAccounts) -> None:
            nonlocal grant, statistics
            statistics = self._merge_statistics(accounts, self._renewing_statistics)
            accounts.workers.pop(self._worker_id, None)
            live_workers = [worker for worker in accounts.workers.values() if worker.is_alive]
            available = _take_maximum(self._cap - accounts.committed, in_use)
            limit, granted_count = in_use, 0
            while granted_count < len(requested) and available.can_cover(limit + requested[granted_count]):
                limit, granted_count = limit + requested[granted_count], granted_count + 1
            if granted_count == len(requested):
                remaining = available - limit
                max_headroom = Amount(remaining.calls // _HEADROOM_DIVISOR, remaining.nanos // _HEADROOM_DIVISOR)
                limit += _take_minimum(headroom, max_headroom)
            elif not live_workers and granted_count:
                # The only live worker may lease the remainder, which avoids a renewal for each of the last calls.
                limit = _take_minimum(available, limit + requested[granted_count])
            limit = _take_maximum(limit, retained)
            max_available = self._cap - accounts.committed + accounts.leased
            grant = _LeaseGrant(limit, available, _take_maximum(max_available, Amount()), len(live_workers) + 1)
            accounts.workers[self._worker_id] = self._build_account(spent, limit - spent)

        await self._update_accounts(renew_account)
        self._grant, self._limit = grant, grant.limit
        self.statistics, self._renewing_statistics = statistics + self._new_statistics, CallStatistics()
        self._renewal_requested.clear()
        self._serve_waiters()

    def _merge_statistics(self, accounts: BudgetAccounts, new: CallStatistics) -> CallStatistics:
        merged = accounts.models.get(self._model_key, CallStatistics()) + new
        if merged.calls:
            accounts.models[self._model_key] = merged
        return merged

    def _compute_headroom(self, waiter_count: int) -> Amount:
        """Return the amount for the calls expected before the next renewal, at the mean cost so far."""
        recent_calls = (self._spent - self._spent_at_renewal).calls
        rate_scale = self._renewal_interval / max(time.monotonic() - self._renewed_at, self._renewal_interval / 8)
        # Slow calls tend to finish together, and their successors should not wait for the store.
        call_count = round(1.5 * max(recent_calls * rate_scale, self._reserved.calls + waiter_count))
        return Amount(call_count, call_count * self._spent.nanos // max(1, self._spent.calls))

    @property
    def _renewal_interval(self) -> float:
        return RENEWAL_INTERVAL_SECONDS * self._grant.live_worker_count

    def _build_account(self, spent: Amount, held: Amount) -> WorkerAccount:
        expires = time.time() + HEARTBEAT_TIMEOUT_SECONDS + 2 * self._renewal_interval
        return WorkerAccount(self._unit, spent, held, expires=expires)

    async def _update_accounts(self, change: Callable[[BudgetAccounts], None], should_retry: bool = True) -> None:
        write = partial(update_accounts, self._store, self._run_id, change)
        future = self._executor.submit(retry_store_write, write) if should_retry else self._executor.submit(write)
        self._last_write: Future[None] = future
        await asyncio.wrap_future(future)


@asynccontextmanager
async def hold_lease(
    store: Store, run_id: str, unit: str, budget: Budget | None = None, model_key: str = ""
) -> AsyncIterator[BudgetLease]:
    lease = BudgetLease(store, run_id, unit, budget, model_key)
    await lease.acquire_lease()
    try:
        yield lease
    finally:
        await lease.release_lease()


def _take_minimum(first: Amount, second: Amount) -> Amount:
    return Amount(min(first.calls, second.calls), min(first.nanos, second.nanos), first.unpriced)


def _take_maximum(first: Amount, second: Amount) -> Amount:
    return Amount(max(first.calls, second.calls), max(first.nanos, second.nanos), first.unpriced)
