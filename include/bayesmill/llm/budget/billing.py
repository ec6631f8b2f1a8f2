"""Computes what a reply costs, and the most that a call can cost, from a price and a service tier."""

from functools import lru_cache

from bayesmill.llm.budget.rates import ListPrice, get_cache_rates
from bayesmill.llm.messages import Reply, ServiceTier
from bayesmill.llm.spec import Price

#: The fraction of the standard price that each tier costs.
TIER_FACTORS: dict[ServiceTier, float] = {"standard": 1.0, "flex": 0.5, "batch": 0.5}
# Every call reserves one, and validating it takes longer than the rest of the reservation.
_build_flat_price = lru_cache(Price)


def compute_reply_cost(price: Price, reply: Reply) -> float | None:
    """Return the dollars that `reply` costs at the tier that served it, or None if it lacks a token count."""
    if reply.input_tokens is None or reply.output_tokens is None:
        return None
    rates = price.select_rates(reply.input_tokens)
    read_tokens = min(reply.cached_input_tokens or 0, reply.input_tokens)
    written_tokens = min(reply.cache_write_tokens or 0, reply.input_tokens - read_tokens)
    read_rate, write_rate = get_cache_rates(rates)
    usd = rates.compute_cost(reply.input_tokens - read_tokens - written_tokens, reply.output_tokens)
    usd += written_tokens * write_rate / 1e6
    tier = reply.service_tier or "standard"
    return usd * TIER_FACTORS[tier] + read_tokens * read_rate * _get_cache_read_factor(price, tier) / 1e6


def _get_cache_read_factor(price: Price, tier: ServiceTier) -> float:
    listed_factors = dict(price.cache_read_factors) if isinstance(price, ListPrice) else {}
    return listed_factors.get(tier, TIER_FACTORS[tier])


def compute_reservation_price(price: Price, input_tokens: float, service_tier: ServiceTier) -> Price:
    """Return flat rates whose `compute_cost` bounds the cost of any call with at most `input_tokens`."""
    candidates = price.list_possible_rates(input_tokens)
    # A provider may serve a flex request at the standard tier, and bill it as such.
    tier: ServiceTier = "batch" if service_tier == "batch" else "standard"
    factor, read_factor = TIER_FACTORS[tier], _get_cache_read_factor(price, tier)
    read_rate, write_rate = map(max, zip(*map(get_cache_rates, candidates), strict=True))
    return _build_flat_price(
        input=max(factor * max(write_rate, *(rates.input for rates in candidates)), read_factor * read_rate),
        output=factor * max(rates.output for rates in candidates),
    )
