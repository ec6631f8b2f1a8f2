import json

import pytest

from bayesmill.distillation.elicitation.reply_parsing import parse_distribution
from bayesmill.evaluation.extraction.answers import extract_reply_answer
from bayesmill.evaluation.extraction.scripts import find_former_names, find_script
from bayesmill.evaluation.tasks.probability.queries import ProbabilityQuery
from bayesmill.llm.reasoning_tags import split_reasoning

QUERY = ProbabilityQuery({"V3": "s1"}, {"V1": "s0"})
SCRIPT = "x = 0.79\nprint(x)"
REASONING_FORMATS = [
    "<think>DRAFT</think>ANSWER",
    "<thought>DRAFT</thought>ANSWER",
    "<Thinking>\nDRAFT\n</Thinking>\nANSWER",
    "<seed:think>DRAFT</seed:think>ANSWER",
    "[THINK]DRAFT[/THINK]ANSWER",
    "◁think▷DRAFT◁/think▷ANSWER",
    "<|begin_of_thought|>DRAFT<|end_of_thought|>ANSWER",
    "<|channel>thought\nDRAFT<channel|>ANSWER",
    "<|channel|>analysis<|message|>DRAFT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER<|return|>",
    "<|channel|>commentary<|message|>DRAFT<|end|><|start|>assistant<|channel|>final <|constrain|>x<|message|>ANSWER",
    "DRAFT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER",
    "analysisDRAFTassistantfinalANSWER",
]


def test_every_line_of_the_second_sample_is_read(shared):
    for line in (shared / "replies/answers-2.jsonl").read_text().splitlines():
        case = json.loads(line)
        assert extract_reply_answer(case["reply"], QUERY) == pytest.approx(case["answer"]), case


@pytest.mark.parametrize("template", REASONING_FORMATS)
def test_a_draft_is_never_read_as_an_answer_or_a_distribution(template):
    def build_reply(draft, answer):
        return template.replace("DRAFT", draft).replace("ANSWER", answer)

    assert split_reasoning(build_reply("First", "second")) == ("First", "second")
    assert extract_reply_answer(build_reply("Final Answer: 0.1\n", "The probability is 0.79."), QUERY) == 0.79
    assert extract_reply_answer(build_reply("Final Answer: 0.1\n", ""), QUERY) is None
    draft = 'Try {"A": 0.9, "B": 0.1}'
    assert parse_distribution(build_reply(draft, "A: 0.3\nB: 0.7"), ["A", "B"]) == pytest.approx([0.3, 0.7])
    assert parse_distribution(build_reply(draft, "I cannot say."), ["A", "B"]) is None


@pytest.mark.parametrize("opening", ["<thought>", "<|channel|>analysis<|message|>", "analysis"])
def test_unterminated_reasoning_has_no_answer(opening):
    assert extract_reply_answer(f"{opening}Final Answer: 0.1", QUERY) is None
    assert parse_distribution(opening + 'Try {"A": 0.9, "B": 0.1}', ["A", "B"]) is None


@pytest.mark.parametrize("text", ["analysis of the network gives 0.79", "print(1)  # no <thought> tag here"])
def test_a_mention_of_a_delimiter_is_ordinary_text(text):
    assert split_reasoning(text) == ("", text)
    assert split_reasoning(f"<think>a</think>{text}") == ("a", text)


@pytest.mark.parametrize(
    ("notation", "expected"),
    [
        ("0.8 Percent", 0.008),
        ("0.8 pct.", 0.008),
        ("8 per mille", 0.008),
        (r"0.8\text{‰}", 0.0008),
        ("0.5 basis points", 0.00005),
        ("0.5 ppm", 5e-7),
        ("0.8 per 1,000", 0.0008),
        (r"0.1\dot6", 1 / 6),
        (r"0.\dot{1}4285\dot{7}", 1 / 7),
        ("0.6\u0307", 2 / 3),
        ("0.2\u03057\u0305", 3 / 11),
        ("__79%__", 0.79),
        ("12½%", 0.125),
        ("66 2/3 percent", 2 / 3),
        (r"33\frac13\%", 1 / 3),
        (r"\frac{1}{2}\%", 0.005),
        (r"\dfrac{3}8", 0.375),
        (r"\frac 3 4", 0.75),
        ("1 1/2", None),
    ],
)
def test_units_and_notations_are_converted(notation, expected):
    assert extract_reply_answer(f"Final Answer: {notation}", QUERY) == pytest.approx(expected)


@pytest.mark.parametrize(
    "template",
    [
        "I will not use <code> tags.\n```python\nSCRIPT\n```",
        "No `<code>` here:\n```\nSCRIPT\n```\nand no `</code>`.",
        "<code> tags are not needed to print(x).\n```python\nSCRIPT\n```",
        "Here it is in <code> tags:\n<code>\nSCRIPT\n</code>",
        "It goes in <code>\nas you asked: <code>\nSCRIPT\n</code>",
        "<code>\nSCRIPT\n</code>\nIt ends with <code>print(x)</code>.",
        "<code>\n```python\nSCRIPT\n```\n</code>",
        "In <code> tags: <code>SCRIPT</code>",
        "<code>\nSCRIPT",
    ],
)
def test_a_mention_of_a_code_tag_does_not_hide_the_script(template):
    assert find_script(template.replace("SCRIPT", SCRIPT)) == SCRIPT


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("from pgmpy.models import BayesianNetwork as B\nB()", "BayesianNetwork"),
        ("from pgmpy.models import *\nBayesianModel()", "BayesianModel"),
        ("import pgmpy.models, pyAgrum\npgmpy.models.BayesianModel()", "BayesianModel, pyAgrum"),
        ("from pgmpy.models import DiscreteBayesianNetwork as BayesianNetwork\nBayesianNetwork()", None),
        ("class BayesianNetwork: ...\nBayesianNetwork()", None),
        ("try:\n import pyagrum\nexcept ImportError:\n import pyAgrum", None),
        ("try:\n import pyAgrum\nexcept ImportError:\n import pyagrum", None),
    ],
)
def test_only_required_former_names_are_recorded(script, expected):
    assert find_former_names([script]) == expected
