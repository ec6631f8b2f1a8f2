"""Fake solver, judge and teacher models, whose replies populate every section of the results pages."""

import json
import math
import random
import re

import numpy as np

from benchmarks.endpoint import build_error_response, build_json_response

#: A long string with HTML, Jinja, TeX, a spreadsheet formula and two non-Latin scripts. It must render literally.
ADVERSARIAL_TEXT = "<script>alert(1)</script>\"'&{{7*7}} $x^{$ =1+1 日本語 مرحبا " + "long" * 30
#: The multiplication count at which each solver's accuracy is 50%.
_CAPACITIES = {"large": 200, "medium": 60, "small": 20}
_TOKEN_PRICES = {"large": 8e-6, "medium": 2e-6}
_STRATEGIES = ["enumeration", "enumeration_shared_terms", "cutset_conditioning", "variable_elimination"]


class ScriptedModels:
    """A request handler for `ScriptedEndpoint`. The model `small` reports no cost, and `down` always returns 503."""

    def __init__(self, queries=None, reply_prefix=""):
        self.queries_by_question = {} if queries is None else {row.question: row for row in queries.itertuples()}
        self.reply_prefix = reply_prefix

    def __call__(self, request):
        model, prompt = request["model"], request["messages"][-1]["content"]
        if model == "down":
            return build_error_response(503, "The provider is down")
        if model == "judge":
            return _build_completion(_label_strategy(prompt))
        if model == "teacher":
            return _build_completion(_generate_teacher_reply(prompt), token_price=1e-5)
        return self._solve_query(model, prompt)

    def _solve_query(self, model, prompt):
        query = self.queries_by_question[re.search(r"^Compute (P\(.*\))\.$", prompt, re.MULTILINE)[1]]
        rng, is_code_mode = random.Random(f"{model}{prompt}"), "Python script" in prompt
        odds = (_CAPACITIES[model] * (3 if is_code_mode else 1) / max(query.multiplications, 1)) ** 1.5
        is_correct = rng.random() < odds / (1 + odds)
        answer = query.truth if is_correct else (query.truth + rng.uniform(0.05, 0.5)) % 1
        text = f"```python\nimport math\nprint({answer!r})\n```" if is_code_mode else f"Final Answer: {answer:.5f}"
        if not is_correct and rng.random() < 0.2:
            text = "I am not certain."
        strategy = _STRATEGIES[min(rng.randrange(3) + (model == "large"), 3)]
        token_count = round(
            math.sqrt(_CAPACITIES[model] * (query.multiplications + 5)) * rng.uniform(10, 30) / (1 + is_code_mode)
        )
        return _build_completion(
            f"{self.reply_prefix}\n{text}", f"I will use {strategy}.", token_count, _TOKEN_PRICES.get(model)
        )


def _label_strategy(prompt):
    strategy = re.search(r"I will use (\w+)\.", prompt)
    other_labels = {
        "verification_loop": False,
        "verification_quote": None,
        "solved_by_hand": False,
        "by_hand_quote": None,
    }
    return json.dumps({"strategy": strategy[1], "strategy_quote": strategy[0], **other_labels})


def _generate_teacher_reply(prompt):
    """Return probabilities that are log-linear in the profile's lines, with a bias toward the first option."""
    description, _, option_list = prompt.partition("\n\nAnswers:\n")
    question, _, _, *profile_lines = description.splitlines()
    options = [line.removeprefix("- ") for line in option_list.splitlines()]
    logits = [
        sum(random.Random(f"{question}{line}{option}").gauss(0, 0.35) for line in profile_lines) for option in options
    ]
    weights = np.exp(logits) * [1.2, *[1] * (len(options) - 1)]
    return json.dumps(dict(zip(options, np.round(weights / weights.sum(), 2).tolist(), strict=True)))


def _build_completion(text, reasoning=None, token_count=40, token_price=None):
    usage = {
        "prompt_tokens": 500,
        "completion_tokens": token_count,
        **({"cost": token_count * token_price} if token_price else {}),
    }
    message = {"role": "assistant", "content": text, "reasoning": reasoning}
    return build_json_response({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}], "usage": usage})
