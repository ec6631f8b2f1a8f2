"""Decides when a call may be sent under a budget in dollars, and with what `max_tokens`."""

import asyncio
from dataclasses import dataclass

from bayesmill.llm.budget.billing import compute_reservation_price
from bayesmill.llm.budget.lease import BudgetLease
from bayesmill.llm.spec import FIXED_MAX_TOKENS, ModelSpec, Price
from bayesmill.store.ledger import NANOS_PER_USD, Amount

#: The assumed worst case of a call if the endpoint ignores `max_tokens`, or charges more than its price.
_UNCAPPED_OUTPUT_TOKENS, _UNCAPPED_MIN_USD = 262_144, 1.0
#: Reservations in flight take at most this fraction of the remaining budget, so a kill leaves the rest.
_IN_FLIGHT_FRACTION = 0.5
#: A default `max_tokens` is lowered for concurrency to no less than this multiple of the longest reply.
_HEADROOM_FACTOR = 8
#: Before the first reply, a default `max_tokens` goes below this only if the budget cannot cover it.
FIRST_MAX_TOKENS = 64_000
MIN_MAX_TOKENS = 1024


@dataclass(frozen=True, slots=True)
class Reservation:
    max_tokens: int
    amount: Amount


class AdmissionController:
    """Reserves the worst case of each call to one model."""

    def __init__(self, model: ModelSpec, lease: BudgetLease, price: Price | None, has_usd_budget: bool) -> None:
        self._model, self._lease, self._price = model, lease, price
        self._is_limited = has_usd_budget and not model.is_free
        self._in_flight = Amount()
        self._released = asyncio.Event()

    async def reserve_call(self, input_tokens: int, truncated_at: int = 0) -> tuple[Reservation, bool]:
        """Return the reservation that the call needs, and whether the budget covers it.

        `truncated_at` is the lowered `max_tokens` at which an earlier reply to the same request was truncated.
        """
        while True:
            reservation = self._plan_reservation(input_tokens, truncated_at)
            if self._is_limited and self._in_flight.calls and not self._has_capacity(reservation, input_tokens):
                self._released.clear()
                await self._released.wait()
                continue
            self._in_flight += reservation.amount
            is_reserved = False
            try:
                is_reserved = await self._lease.reserve_amount(reservation.amount)
            finally:
                if not is_reserved:
                    self._release_reservation(reservation)
            # Other workers may have spent meanwhile, and a lower cap may still fit.
            if is_reserved or self._plan_reservation(input_tokens, truncated_at).max_tokens >= reservation.max_tokens:
                return reservation, is_reserved

    def settle_call(self, reservation: Reservation, spent: Amount) -> None:
        self._lease.settle_amount(reservation.amount, spent)
        self._release_reservation(reservation)

    def _release_reservation(self, reservation: Reservation) -> None:
        self._in_flight -= reservation.amount
        self._released.set()

    @property
    def _usd_per_worker(self) -> float:
        return self._lease.available_usd / self._lease.live_worker_count

    def _has_capacity(self, reservation: Reservation, input_tokens: int) -> bool:
        statistics, usd = self._lease.statistics, self._usd_per_worker
        if (self._in_flight + reservation.amount).nanos > _IN_FLIGHT_FRACTION * usd * NANOS_PER_USD:
            return False
        if statistics.calls and not statistics.overrun_count:
            return True
        listed_usd = self._price.compute_cost(input_tokens, _UNCAPPED_OUTPUT_TOKENS) if self._price else 0
        uncapped_usd = max(listed_usd, _UNCAPPED_MIN_USD, 2 * statistics.max_nanos / NANOS_PER_USD)
        # The first call is sent alone, unless the budget covers `concurrency` calls that exceed their reservations.
        call_count = self._in_flight.calls + 1 if statistics.calls else self._model.concurrency
        return call_count * uncapped_usd <= usd

    def _plan_reservation(self, input_tokens: int, truncated_at: int) -> Reservation:
        if self._price is None:
            return Reservation(self._model.token_cap, Amount.from_call(None))
        price = compute_reservation_price(self._price, input_tokens, self._model.service_tier)
        max_tokens = self._choose_max_tokens(price, input_tokens, truncated_at)
        # An endpoint can charge more than the spec's `price`.
        usd = max(price.compute_cost(input_tokens, max_tokens), self._lease.statistics.max_nanos / NANOS_PER_USD)
        return Reservation(max_tokens, Amount.from_call(usd))

    def _choose_max_tokens(self, price: Price, input_tokens: int, truncated_at: int) -> int:
        model, statistics = self._model, self._lease.statistics
        if not (self._is_limited and price.output and model.has_adaptive_cap):
            return model.token_cap

        def count_tokens(usd: float) -> int:
            return int((usd - price.compute_cost(input_tokens, 0)) / price.compute_cost(0, 1)) - 1

        available_usd, longest_reply = self._lease.available_usd, statistics.max_output_tokens
        in_flight_usd = _IN_FLIGHT_FRACTION * self._usd_per_worker
        if truncated_at:
            preferred = model.token_cap
        elif statistics.calls and not longest_reply:
            # The endpoint reports no tokens, so the budget counts each call's whole reservation.
            preferred = FIXED_MAX_TOKENS
        elif longest_reply:
            # Halved, so that `concurrency` calls still fit as the remaining budget falls.
            tokens_per_slot = count_tokens(in_flight_usd / 2 / model.concurrency)
            min_preferred = min(FIXED_MAX_TOKENS, count_tokens(in_flight_usd))
            preferred = max(min_preferred, _HEADROOM_FACTOR * longest_reply, tokens_per_slot)
        else:
            preferred = max(FIRST_MAX_TOKENS, count_tokens(in_flight_usd))
        # Below this, the call would probably be billed and truncated.
        minimum = max(MIN_MAX_TOKENS, longest_reply * 5 // 4, truncated_at * 5 // 4)
        return min(model.token_cap, max(minimum, min(preferred, count_tokens(available_usd))))
