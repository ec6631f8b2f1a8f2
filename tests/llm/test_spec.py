import pytest

from bayesmill import InputError
from bayesmill.inputs.specs import SpecOrigin, parse_spec
from bayesmill.llm.budget.cost_estimate import CostEstimate, estimate_calls
from bayesmill.llm.spec import Budget, ModelSpec, require_budget
from support.calls import serve_endpoint


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("gpt-5", "provider/model"),
        ("https://host/v1/model", "holds no address"),
        ("python/teacher", "package.module:function"),
        ("{name: a/b, extra: {max_tokens: 999999}}", "extra cannot set max_tokens"),
        ("{name: a/b, extra: {n: 8, model: other}}", "extra cannot set model, n"),
        ("{name: a/b, max_token: 5}", "Did you mean 'max_tokens'"),
    ],
)
def test_an_invalid_model_names_the_fix(text, advice):
    with pytest.raises(InputError, match=advice):
        parse_spec(text, ModelSpec, SpecOrigin())


@pytest.mark.parametrize(
    "name", ["python/os:getcwd", "local//models/mine", "local/../mine", "local/~/mine", "local/mine"]
)
def test_a_form_cannot_name_code_or_a_directory(tmp_path, name):
    (tmp_path / "mine").mkdir()
    form = SpecOrigin("the form", tmp_path, allowed_roots=(str(tmp_path),))
    assert parse_spec("local/HuggingFaceTB/SmolLM2-135M-Instruct", ModelSpec, form).is_free
    with pytest.raises(InputError, match="from a form"):
        parse_spec(name, ModelSpec, form)


def test_identity_covers_what_changes_a_reply_and_nothing_else():
    default_identity = ModelSpec(name="a/b").get_identity()
    assert (
        ModelSpec(name="a/b", concurrency=3, timeout=5, retries=0, price={"input": 1, "output": 2}).get_identity()
        == default_identity
    )
    for change in ({"temperature": 0}, {"max_tokens": 5}, {"reasoning_effort": "low"}, {"extra": {"top_p": 1}}):
        assert ModelSpec(name="a/b", **change).get_identity() != default_identity


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("{name: local/gpt2, service_tier: batch}", "needs an endpoint"),
        ("{name: a/b, service_tier: flex, extra: {service_tier: priority}}", "extra cannot set service_tier"),
        ("{name: a/b, price: {input: 3, output: 15, cached_input: 0.0000003}}", "per million tokens"),
    ],
)
def test_a_tier_or_rate_that_cannot_apply_is_rejected(text, advice):
    with pytest.raises(InputError, match=advice):
        parse_spec(text, ModelSpec, SpecOrigin())


def test_only_an_endpoint_needs_a_budget():
    require_budget([ModelSpec(name="local/gpt2"), ModelSpec(name="baseline/prior")], None)
    require_budget([ModelSpec(name="a/b")], Budget(calls=1))
    with pytest.raises(InputError, match="needs a budget"):
        require_budget([ModelSpec(name="a/b")], None)
    with pytest.raises(InputError, match="needs usd or calls"):
        parse_spec("{}", Budget, SpecOrigin())


def test_an_estimate_ranges_from_no_reasoning_to_full_reasoning_and_calls_no_model():
    with serve_endpoint() as server:
        estimate = estimate_calls(
            ModelSpec(name="fake/model", max_tokens=10_000), 100, input_chars=4000, output_tokens=250
        )
    assert server.requests == []
    assert estimate.low_usd == pytest.approx(100 * (1000 * 1 + 250 * 4) / 1e6)
    assert 100 * 10_000 * 4 / 1e6 < estimate.high_usd < 4.5


def test_openrouter_is_priced_at_the_maximum_over_its_providers():
    offers = [{"pricing": {"prompt": "0", "completion": price}} for price in ("0.000001", "0.000009")]
    with serve_endpoint(provider="openrouter") as server:
        server.pages["/v1/models/a/b/endpoints"] = {"data": {"endpoints": offers}}
        estimate = estimate_calls(ModelSpec(name="openrouter/a/b", max_tokens=1000), 1, input_chars=1, output_tokens=1)
    assert estimate.high_usd == pytest.approx(0.009)


def test_an_unknown_price_makes_the_total_unknown():
    with serve_endpoint(priced=False):
        unknown = estimate_calls(ModelSpec(name="fake/model"), 5, input_chars=10, output_tokens=10)
    assert unknown + CostEstimate(2, 1.0, 2.0) == CostEstimate(7, None, None, None)
