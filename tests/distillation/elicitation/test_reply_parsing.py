import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesmill.distillation.elicitation.reply_parsing import parse_distribution

OPTIONS = ["Yes", "No, never", "Don't know"]


def test_every_sample_reply_parses_to_its_expected_distribution(shared):
    for line in (shared / "replies/distributions.jsonl").read_text().splitlines():
        case = json.loads(line)
        distribution = parse_distribution(case["reply"], case["options"])
        assert (
            distribution is None
            if case["distribution"] is None
            else distribution == pytest.approx(case["distribution"])
        ), case


@pytest.mark.parametrize(
    "reply",
    [
        """{"Don't know": 0.2, "Yes": 0.5, "No, never": 0.3}""",
        """{'Yes': '50%', 'No, never': '30%', 'Don't know': '20%'}""",
        """{'Yes': .5, 'No, never': .3, "Don't know": .2,}""",
        """{"yes": 50%, "no, never": 30 %, "Don’t know": 20%}""",
        """{"Yes":"0,5","No, never":"0,3","Don't know":"0,2"}""",
        """{"Yes":5e-1,"No, never":0.3,"Don\\u0027t know":0.2}""",
        """{"why": "They lean: yes", "shares": {"Yes": 0.5, "No, never": 0.3, "Don't know": 0.2}, "confidence": 0.9}""",
        """{\n  "Yes": 0.5, // most\n  "No, never": 0.3,\n  "Don't know": 0.2\n}""",
        "Here you go:\n- **Yes**: 50%\n- **No, never**: 30%\n- **Don't know**: 20%",
        "Yes: 0.5\r\nNo, never: 0.3\r\nDon't know: 0.2\r\n",
        """<think>{"Yes": 1, "No, never": 0, "Don't know": 0}</think>{"Yes": 50, "No, never": 30, "Don't know": 20}""",
        """{"Yes": 1, "No, never": 0, "Don't know": 0} Or rather {"Yes": 0.5, "No, never": 0.3, "Don't know": 0.2}""",
    ],
)
def test_shares_are_parsed_in_every_notation(reply):
    assert parse_distribution(reply, OPTIONS) == pytest.approx([0.5, 0.3, 0.2])


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "I cannot forecast that.",
        "[0.5, 0.3, 0.2]",
        """{"Yes": 0, "No, never": 0, "Don't know": 0}""",
        """{"Yes": 0.7, "No, never": 0.3}""",
        """{"Yes": 0.9, "No, never": 0.8, "Don't know": 0.7}""",
        """{"Yes": 1.2, "No, never": -0.2, "Don't know": 0}""",
        """{"Yes": NaN, "No, never": 0.8, "Don't know": 0.2}""",
        """{"Yes": 1e999, "No, never": 0.8, "Don't know": 0.2}""",
        """{"Yes": "0.5%", "No, never": "0.3%", "Don't know": "0.2%"}""",
        """{"Yes": "50-60%", "No, never": "30%", "Don't know": "20%"}""",
        """{"Yes": 1/2, "No, never": 0, "Don't know": 0}""",
        """{"Yes": 0.5, "Yes": 0.1, "No, never": 0.3, "Don't know": 0.2}""",
        """{"Yes": 0.4, "No, never": 0.2, "Don't know": 0.1, "Maybe": 0.3}""",
        """<think>Perhaps {"Yes": 0.5, "No, never": 0.3, "Don't know": 0.2}""",
        """{"Yes": 1, "No, never": 0, "Don't know": 0} Or rather {"Yes": 0.5, "No, ne""",
    ],
)
def test_an_ambiguous_reply_returns_none(reply):
    assert parse_distribution(reply, OPTIONS) is None


@given(
    st.lists(st.text(min_size=1, max_size=20), min_size=2, max_size=6, unique=True),
    st.integers(0, 99),
    st.booleans(),
    st.sampled_from([None, 2]),
)
def test_json_with_any_labels_round_trips(options, seed, ascii_only, indent):
    shares = np.random.default_rng(seed).dirichlet(np.ones(len(options)))
    reply = json.dumps(dict(zip(options, shares, strict=True)), ensure_ascii=ascii_only, indent=indent)
    assert parse_distribution(reply, options) == pytest.approx(shares)


@given(st.text(st.sampled_from([*"{}\"':,%.-e019 \nAB\\"]), max_size=60))
def test_any_text_returns_a_distribution_or_none(reply):
    distribution = parse_distribution(reply, ["A", "B"])
    assert distribution is None or (distribution.min() >= 0 and distribution.sum() == pytest.approx(1))


@pytest.mark.parametrize(
    "text",
    [
        '{"men": {"Yes": 0.6, "No": 0.4}, "women": {"Yes": 0.3, "No": 0.7}}',
        '[{"sex": "men", "Yes": 0.6, "No": 0.4},\n {"sex": "women", "Yes": 0.3, "No": 0.7}]',
    ],
)
def test_a_breakdown_by_subgroup_returns_none(text):
    assert parse_distribution(text, ["Yes", "No"]) is None
