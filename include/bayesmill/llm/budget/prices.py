"""Finds a model's price, in its spec, in the bundled list prices or in its endpoint's model list."""

from contextlib import suppress
from typing import Any

from bayesmill.errors import InputError
from bayesmill.llm.budget.list_prices import find_list_price, get_premium_options
from bayesmill.llm.budget.rates import ListPrice, RateOverride, compute_max_price
from bayesmill.llm.connection import EndpointConnection
from bayesmill.llm.endpoints import find_endpoint
from bayesmill.llm.faults import Fault
from bayesmill.llm.spec import ModelSpec, Price

_TIMEOUT_SECONDS = 20
_OPT_IN_TIERS = ("priority", "fast", "ultrafast")
_PRICING_KEYS = {
    "input": "prompt",
    "output": "completion",
    "cached_input": "input_cache_read",
    "cache_write": "input_cache_write",
}
_PROVIDERS_WITHOUT_LISTING = ("anthropic", "bedrock")


async def find_price(model: ModelSpec) -> Price | None:
    """Return None if no price is known. Raise `Fault` if the model list is unreachable. No model is called."""
    # The bundled list has the price of one OpenRouter provider, which does not bound that of the others.
    if (model.price or model.provider != "openrouter") and (price := find_list_price(model)):
        return price
    has_listing = model.is_endpoint and model.provider not in _PROVIDERS_WITHOUT_LISTING
    return await _fetch_listed_price(model) if has_listing else None


async def find_highest_price(model: ModelSpec) -> Price:
    """Return the price to reserve. OpenRouter may route to a provider that charges more than the spec's `price`."""
    price = await require_price(model)
    if model.price and model.provider == "openrouter":
        with suppress(Fault):
            if listed := await _fetch_listed_price(model):
                return compute_max_price([price, listed])
    return price


async def _fetch_listed_price(model: ModelSpec) -> Price | None:
    connection = EndpointConnection(find_endpoint(model.provider), _TIMEOUT_SECONDS)
    try:
        offers: list[Any] = []
        if model.provider == "openrouter":
            # /models shows one provider's price, and a call may be routed to a more expensive one.
            model_id = model.model.removesuffix(":nitro").removesuffix(":floor")
            with suppress(LookupError, TypeError):
                offers = (await _fetch_listing(connection, f"models/{model_id}/endpoints"))["endpoints"]
        with suppress(LookupError, TypeError):
            offers = offers or [
                offer for offer in await _fetch_listing(connection, "models") if offer["id"] == model.model
            ]
        return _find_max_price(offers, model)
    finally:
        await connection.close_session()


async def require_price(model: ModelSpec) -> Price:
    if price := await find_price(model):
        return price
    raise InputError(
        f"The budget is in dollars, and the endpoint lists no price for {model.name}. Check the name, give the "
        "model `price: {input: 0.40, output: 1.75}` in dollars per million tokens, or use `budget: {calls: 1000}`."
    )


async def _fetch_listing(connection: EndpointConnection, path: str) -> Any:
    response = await connection.send_request(path)
    if response.status == 401:
        raise Fault("The API key was refused (HTTP 401). Correct it, then resume the run.", "fatal")
    if response.status == 429 or (response.status >= 500 and response.status != 501):
        raise Fault(f"Cannot read the price list of {connection.host} (HTTP {response.status}).")
    return response.body["data"]


def _is_eligible(offer: Any, model: ModelSpec) -> bool:
    """OpenRouter routes to the endpoint of a premium tier only if the request opts in to it."""
    tier = offer.get("service_tier") or str(offer.get("tag")).partition("/")[2].rpartition("/")[2]
    if tier not in _OPT_IN_TIERS:
        return True
    routing = model.extra.get("provider")
    slugs = [str(routing.get(key)) for key in ("order", "only")] if isinstance(routing, dict) else []
    has_tier_slug = any(f"/{name}" in slug for name in _OPT_IN_TIERS for slug in slugs)
    return has_tier_slug or bool(get_premium_options(model)) or ":nitro" in model.model


def _find_max_price(offers: list[Any], model: ModelSpec) -> Price | None:
    # A negative price, which OpenRouter lists for routers whose price varies, fails validation.
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        eligible_offers = [offer for offer in offers if _is_eligible(offer, model)] or offers
        return compute_max_price(_parse_pricing(offer["pricing"]) for offer in eligible_offers)
    return None


def _parse_pricing(pricing: dict[str, Any]) -> ListPrice:
    """An override for a time of day is taken to apply all day, which bounds the cost."""

    def parse_rates(override: dict[str, Any]) -> Price:
        values = {field: override.get(key) or pricing.get(key) for field, key in _PRICING_KEYS.items()}
        return Price(**{field: float(value) * 1e6 for field, value in values.items() if value is not None})

    overrides = tuple(
        RateOverride(parse_rates(override), int(override.get("min_prompt_tokens") or 0))
        for override in pricing.get("overrides") or ()
    )
    return ListPrice(**parse_rates({}).model_dump(), overrides=overrides)
