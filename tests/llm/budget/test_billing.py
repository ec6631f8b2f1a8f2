import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesmill.llm.budget.billing import compute_reply_cost, compute_reservation_price
from bayesmill.llm.messages import Reply
from bayesmill.llm.spec import ModelSpec, Price

PRICE = Price(input=3, cached_input=0.3, cache_write=3.75, output=15)


@pytest.mark.parametrize(("tier", "expected"), [(None, 0.0276), ("flex", 0.0138), ("batch", 0.0138)])
def test_a_reply_is_priced_by_token_type_and_tier(tier, expected):
    reply = Reply(
        input_tokens=7000, cached_input_tokens=2000, cache_write_tokens=4000, output_tokens=600, service_tier=tier
    )
    assert compute_reply_cost(PRICE, reply) == pytest.approx(expected)


def test_cache_rates_default_to_the_input_rate():
    reply = Reply(input_tokens=1000, cached_input_tokens=600, cache_write_tokens=100, output_tokens=0)
    assert compute_reply_cost(Price(input=2, output=8), reply) == pytest.approx(0.002)
    assert compute_reply_cost(PRICE, Reply(input_tokens=5)) is None


@settings(derandomize=True, max_examples=100)
@given(st.lists(st.integers(0, 10**6), min_size=4, max_size=4), st.sampled_from(["standard", "flex", "batch"]))
def test_a_reservation_covers_any_reply(token_counts, tier):
    input_tokens, read_tokens, written_tokens, output_tokens = token_counts
    reply = Reply(
        input_tokens=input_tokens,
        cached_input_tokens=read_tokens,
        cache_write_tokens=written_tokens,
        output_tokens=output_tokens,
        service_tier="batch" if tier == "batch" else "standard",
    )
    reserved_usd = compute_reservation_price(PRICE, input_tokens, tier).compute_cost(input_tokens, output_tokens)
    assert compute_reply_cost(PRICE, reply) <= reserved_usd + 1e-12


def test_the_service_tier_is_not_part_of_the_identity():
    model = ModelSpec(name="a/b", price=PRICE)
    assert model.model_copy(update={"service_tier": "batch"}).get_identity() == {"name": "a/b"}
    stored = {"concurrency": 2, "price": {"input": 1, "output": 2}, "timeout": 5, "retries": 1, "folder": "."}
    assert model.apply_transport_settings(stored).service_tier == "standard"
