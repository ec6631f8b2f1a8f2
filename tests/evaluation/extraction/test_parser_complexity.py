"""Gives every reply parser inputs so long that a quadratic one would exceed the test timeout."""

import asyncio
import json
import random
from contextlib import suppress

import pytest
from jinja2 import Template

from bayesmill.distillation.elicitation.reply_parsing import parse_distribution
from bayesmill.evaluation.arithmetic import MAX_EXPRESSION_CHARACTERS, evaluate_expression
from bayesmill.evaluation.extraction.answers import extract_reply_answer, extract_stdout_answer
from bayesmill.evaluation.extraction.scripts import find_script
from bayesmill.evaluation.judge import label_trace
from bayesmill.evaluation.modes import Attempt
from bayesmill.evaluation.tasks.base import Task
from bayesmill.evaluation.tasks.probability.queries import ProbabilityQuery
from bayesmill.evaluation.tools import ToolExecutor
from bayesmill.llm.messages import Reply, ToolCall
from bayesmill.llm.reasoning_tags import split_reasoning

QUERY = ProbabilityQuery({"V3": "s1"}, {"V1": "s0"})
TOKENS = [
    *" \n\t*_{}[(\"'“:,.=|%\\<`1a│",
    *("0.5", "P(", "Final Answer: ", "\\boxed{", "\\frac{", "<code>", "```", "print(", "<think>", "</think>"),
    *("<|end|>", "<|channel|>", "analysis", '"A": '),
]
PREFIXES = ['{"A": 0.5, "B"', '{"A": ', "Final Answer: ", "```python\n", "<code>\n", "P(V3=s1 | V1=s0) = 1", ""]
_RANDOM = random.Random(0)
REPEATED_INPUTS = [(prefix, " ") for prefix in PREFIXES] + [
    (_RANDOM.choice(PREFIXES), "".join(_RANDOM.choices(TOKENS, k=_RANDOM.randint(1, 3)))) for _ in range(20)
]
LENGTH = 110_000
# A linear parser needs a fraction of a second, and a quadratic one about 10¹⁰ steps.
pytestmark = pytest.mark.timeout(30)


# Some parsers read a bounded window, so the shorter inputs keep the prefix inside it.
@pytest.mark.parametrize(("prefix", "unit"), REPEATED_INPUTS)
@pytest.mark.parametrize("length", [1_900, 29_000, LENGTH])
def test_an_answer_is_extracted_after_repeated_text(prefix, unit, length):
    text = prefix + unit * (length // len(unit)) + "x"
    assert sum(map(len, split_reasoning(text))) <= len(text)
    assert parse_distribution(text, ["A", "B"]) is None
    for value in (extract_reply_answer(text, QUERY), extract_stdout_answer(text, QUERY)):
        assert value is None or 0 <= value <= 1
    assert len(find_script(text) or "") <= len(text)
    with suppress(ValueError):
        evaluate_expression(text[:MAX_EXPRESSION_CHARACTERS])
    assert asyncio.run(ToolExecutor(["calculator"], None, None).execute_call(ToolCall("id", "calculator", text))).failed
    assert extract_reply_answer(f"{text}</think>Final Answer: 0.79", QUERY) == 0.79


def test_a_script_in_many_blocks_is_joined():
    steps = [f"x{index + 1} = x{index} + y{index}" for index in range(5_000)]
    blocks = ["x0 = " + " = ".join(f"y{index}" for index in range(5_000)) + " = 0", *steps, "print(x5000)"]
    assert find_script("".join(f"```python\n{block}\n```\n" for block in blocks)) == "\n\n".join(blocks)


def test_a_quote_of_very_many_fragments_is_unsupported():
    labels = {"strategy": "other", "strategy_quote": "ab..." * LENGTH, "verification_loop": False}
    labels |= {"verification_quote": None, "solved_by_hand": False, "by_hand_quote": None}

    async def ask_judge(request):
        return Reply(text=json.dumps(labels))

    attempt = Attempt("", reply="a" * 4 * LENGTH + "b")
    assert (
        asyncio.run(label_trace(ask_judge, Template(""), attempt, "", Task.strategies))["label_status"]
        == "quote_not_found"
    )
