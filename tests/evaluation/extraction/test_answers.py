import json
from itertools import product

import pyagrum
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pgmpy.inference import VariableElimination

import bayesmill
from bayesmill.evaluation.extraction.answers import extract_reply_answer, extract_stdout_answer
from bayesmill.evaluation.modes import Attempt
from bayesmill.evaluation.tasks.probability.queries import ProbabilityQuery
from bayesmill.llm.reasoning_tags import split_reasoning
from bayesmill.simulation.export.tabulation import to_pgmpy, to_pyagrum
from support.suites import SUITES_DIRECTORY, grade_against_truth

QUERY = ProbabilityQuery({"V3": "s1"}, {"V1": "s0"})


def test_extracts_the_answers_of_the_sample_replies(shared):
    for line in (shared / "replies" / "answers.jsonl").read_text().splitlines():
        case = json.loads(line)
        attempt = Attempt("", reply=case["reply"], finish_reason=case["finish_reason"])
        row = grade_against_truth(attempt, "raw", QUERY, 0.79)
        assert row["answer"] == (case["answer"] and pytest.approx(case["answer"])), case["why"]
        assert (row["status"] == "truncated") == ("truncated" in case["why"])


@pytest.mark.parametrize(
    "reply",
    [
        "Final Answer: 0.79",
        "**Final Answer**: **0.79**",
        "__Final answer:__ *0.79*",
        "final answer is `0.79`.",
        "FINAL ANSWER - 0.79",
        "Final Answer：0.79",
        "Final Answer: <0.79>",
        "Final Answer: [0.79]",
        "Final Answer: .79",
        "Final Answer: 0,79",
        "Final Answer: $0{,}79$",
        "Final Answer: ~0.79",
        "Final Answer: approximately 79 percent",
        "Final Answer: 79,0 %",
        r"Final Answer: \(79\%\)",
        r"Final Answer: $7.9 \times 10^{-1}$",
        "Final Answer: 7.9 × 10⁻¹",
        "Final Answer: 7.9E−1",
        r"Final Answer: $\dfrac{79}{100}$",
        "Final Answer: 1 - 0.21",
        "Final Answer: 0.79 (79%)",
        "Final Answer: 0.79, or about 79%",
        "Final Answer: 0.7900 (rounded to 4 decimal places)",
        "Final Answer: 0.7900, to 4 decimal places",
        "Final Answer (4 decimals): 0.7900",
        "Final Answer: 0.79 ± 0.01",
        "Final Answer: 0.7900...",
        "Final Answer: 0.79, since P(V1=s0) = 0.1924",
        "Final Answer: 0.79. The other state has 0.21.",
        "Final Answer: 0.79\n\nNote that P(V3=s0 | V1=s0) = 0.21.",
        "Final Answer: 0.79\nI am confident that my final answer is right.",
        "Final Answer: the probability that V3=s1 given V1=s0 is 0.79",
        "Final Answer: 0.79 for V3=s1",
        "Final Answer: P(V3=s1 | V1=s0) = P(V3=s1, V1=s0) / P(V1=s0) = 0.152/0.1924 ≈ 0.79",
        "### Final Answer\r\n\r\n0.79\r\n",
        "## Final Answer:\n- P(V3=s1 | V1=s0) = 0.79",
        "Final Answer:\n$$\nP(V_3=s_1 \\mid V_1=s_0)\n= \\frac{0.152}{0.1924}\n\\approx 0.79\n$$",
        "Final Answer:\n```\n0.79\n```",
        r"\boxed{P(V_3 = s_1 \mid V_1 = s_0) \approx 0.79}",
        r"\boxed{\text{Final Answer: } 0.79}",
        r"\textbf{Final Answer:} \(\mathbf{0.79}\)",
        r"The evidence has \boxed{0.1924}, so we get \boxed{\frac{79}{100}}.",
        r"\boxed{79}\%",
        "Final Answer: The final answer is $\\boxed{0.79}$. I hope it is correct.",
        "<answer>0.79</answer>",
        '{"answer": 0.79, "confidence": 0.9}',
        '```json\n{"final_answer": "0.79"}\n```',
        "The answer is 0.79.",
        "0.79",
        "Final Answer 0.79",
        "Final Answer → ０．７９",
        "Final Answer: 79 out of 100",
        "Final Answer: 0.79, not 0.21",
        "The probability is 0.79.\n\nHope this helps!",
        "## Final Answer\n\nAfter step 1 we have the result.\n\n**0.79**",
        "## Final Answer\nThe evidence has P(V1=s0) = 0.1924.\nSo P(V₃=s₁ | V₁=s₀) = 0.79",
        "Final Answer:\nDividing by 0.1924 gives:\n1. 0.79",
        "So P(V3 = s1 | V1 = s0) ≈ 0.79 and P(V3=s0 | V1=s0) ≈ 0.21",
        "P(V3=s1 | V1=s0) = 0.79\nP(V3=s0 | V1=s0) = 0.21",
        "Therefore the probability is about **0.79**.",
        "Maybe 0.5. Final Answer: 0.5</think>Final Answer: 0.79",
        "Final Answer: <|begin_of_box|>0.7900<|end_of_box|>",
        r"Final Answer: 0.78\overline{9}",
        r"Final Answer: \frac{7{,}900}{10{,}000}",
        "Final Answer: 0.79\nI hope the final answer is 100% clear.",
        "Final Answer: 0.79\nSanity check: \\boxed{1.0}",
        "$\\boxed{0.79}$\nand the complement is $\\boxed{0.21}$",
        "Numerator: \\boxed{0.152}\n\nAnswer: 0.79",
        "\\boxed{0.152}\nDividing the numerator by the denominator: \\boxed{0.79}",
        "\\boxed{0.152}\nDividing by P(V1=s0) gives \\boxed{0.79}",
        r"The check passed: \boxed{0.79}",
        r"So $\boxed{0.1924}$ normalises it, and P(V3=s1 | V1=s0) = 0.79",
        "\\boxed{0.79}\nAs expected, P(V3=s1 | V1=s0) = 1 - P(V3=s0 | V1=s0).",
        "To get the final answer: divide 0.152 by the evidence.\nSo P(V3=s1|V1=s0) = 0.79",
        "### Step 5: Final probability\nNumerator = 0.152\nDenominator = 0.1924\nRatio = 0.79",
        "### Final result\nP(V1=s0) = 0.1924\nP(V3=s1, V1=s0) = 0.152\n\nDividing gives 0.79.",
        "## Final Answer\n| V3 | P |\n|---|---|\n| s0 | 0.21 |\n| s1 | 0.79 |",
        "Final Answer:\nThe sum is 0.79",
        "Final Answer:\n| Query | Probability |\n|---|---|\n| P(V3=s1 \\| V1=s0) | 0.79 |",
        "0.55\nCompared to the prior the posterior probability is 0.79",
        "Final Answer:\n- s0: 21%\n- s1: 79%",
        "The probability is 0.79.\n\nNote that the prior probability is 0.55.",
        "Final Answer: The probability of V3 being s1 given V1 being s0 is approximately 0.79",
        "Final Answer: 0.79 | Confidence: 0.95",
        "Final Answer: 0.79 Confidence: 95%",
        '{"final_answer": 0.79, "numerator": 0.152, "denominator": 0.1924}',
        "Final Answer: s1: 0.79, s0: 0.21",
        "Final Answer: 0.79—much higher than the prior of 0.55",
        "Final Answer: 0.79, up from 0.55",
        "Final Answer: 0.79\n\nThe final probability is higher than the prior of 0.55.",
        "Final Answer: 0.79\n\nThe final result is found by dividing by 0.1924.",
        "Final Answer: 0.21\n\nWait, I misread the table. The correct answer is 0.79.",
        "Final Answer: 0.21\nOn reflection the final answer is 0.79",
        "Final Answer: 0.21\nNo:\n\\boxed{0.79}",
        "P(V3=s1 | V1=s0) = 0.69\n   + 0.1\n   = 0.79",
        "Final Answer: 0.79\nA common mistake is to ignore V0, and then the answer is 0.55.",
        "Final Answer: 0.79\nThe final answer should be between 0 and 1.",
        "The probability is 0.79.\nThe result would be different with a prior of 0.3.",
        "My final answer would be 0.79.",
        "So the required probability equals 0.79.",
        "Therefore, P(D=1 | B=0) ≈ 0.79",
        "| Final Answer | 0.79 |",
        "最终答案：0.79",
        r"Final Answer: \<0.79\>",
        '<b>Final Answer:</b> <span style="color:red">0.79</span>',
        r"\boxed{0.790\,000}",
        "Final Answer: 0.790\u202f000",
        "Final Answer: 7.9*10**-1",
        "Final Answer: 7.9e\u20111",
        "Final Answer: 7.9 × 10<sup>-1</sup>",
        r"Final Answer: $1.58 \div 2$",
        r"Final Answer: 0.78\bar{9}",
        "So the result is 0.79.\nCheck: probability sum = 0.79 + 0.21 = 1.0",
    ],
)
def test_extracts_the_answer_in_each_notation(reply):
    assert extract_reply_answer(reply, QUERY) == pytest.approx(0.79)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "Final Answer: <probability>",
        "Final Answer: 0.xxxx",
        "Final Answer: between 0.7 and 0.8",
        "Final Answer: 0.7-0.8",
        "Final Answer: 0.8-0.7 or so, maybe 0.5",
        "Final Answer: 0.7–0.8",
        "Final Answer: 0.21 (or 0.79)",
        "Final Answer: 0.001 or 0.004",
        "Final Answer: < 0.01",
        "Final Answer: either 0 or 1",
        "Final Answer: see step 1",
        r"Final Answer: $\boxed{0.21}$ or $\boxed{0.79}$",
        "Final Answer: more than 0.5",
        "Final Answer: 120%",
        "Final Answer: 79",
        "Final Answer: 1/0",
        "Final Answer: nan",
        "Final Answer: 1e999",
        "Final Answer: 9^9^9^9",
        "Final Answer: P(V3=1 | V1=0)",
        "Final Answer: 0.79\nFinal Answer: 7.9",
        "Final Answer: 0.5\nThat was wrong.\nFinal Answer: cannot be determined",
        "<think>Final Answer: 0.79</think>",
        "<think>Final Answer: 0.79",
        "First, P(V1=s0) = 0.1924",
        "The probability of the evidence is P(V1=s0) = 0.1924",
        "Let me begin with step 1",
    ],
)
def test_an_absent_or_ambiguous_answer_is_none(reply):
    assert extract_reply_answer(reply, QUERY) is None


def test_a_numeric_state_is_not_an_answer():
    query = ProbabilityQuery({"X": "1"}, {"Y": "0"})
    assert extract_reply_answer("Final Answer: 0.25 for X=1 given Y=0", query) == 0.25
    assert extract_reply_answer("Final Answer: X=1", query) is None
    assert extract_reply_answer("Final Answer: 1", query) == 1


@pytest.mark.parametrize(
    ("stdout", "answer"),
    [
        ("0.79\n", 0.79),
        ("numerator 0.152\n7.9e-01\n\n", 0.79),
        ("P(V3=s1 | V1=s0) = 0.79\nP(V3=s0 | V1=s0) = 0.21\n", 0.79),
        ("np.float64(0.79)\n", 0.79),
        ("Fraction(79, 100)\n", 0.79),
        ("posterior 0.79\n", 0.79),
        ("[0.79]\n", 0.79),
        ("1.0000000000000002\n", 1),
        ("[0.21 0.79]\n", None),
        ("{'s0': 0.21, 's1': 0.79}\n", 0.79),
        ("{'s1': np.float64(0.79), 's0': np.float64(0.21)}\n", 0.79),
        ("V3=s1: 0.79\nV3=s0: 0.21\n", 0.79),
        ("s0: 0.5\ns1: 0.5\nPosterior: 0.79\n", 0.79),
        ("| V3(0) | 0.21 |\n| V3(1) | 0.79 |\n", None),
        ("P(V3=1 | V1=0) = 0.79\nP(V3=0 | V1=0) = 0.21\n", 0.79),
        ("0.79\nDone in 0.25 seconds\n", 0.79),
        ("V3\ns1    0.79\ns0    0.21\ndtype: float64\n", 0.79),
        ("0.3\nP(V3=True | V1=False) = 0.79\n", 0.79),
        ("0.3\nP(V3=s1; V1=s0) = 0.79\n", 0.79),
        ("0.79\nSum check: 1.0\n", 0.79),
        ("0.79\nModel valid: True\n=====\n", 0.79),
        ("Probability: 0.79\nP(evidence) = 0.1924\n", 0.79),
        ("Result: 0.79\nElapsed: 0.003 s\n", 0.79),
        ("pgmpy: 0.79\npyAgrum: 0.79\nDifference: 1.1e-16\n", 0.79),
        ("Z = 0.1924\nnumerator / denominator = 0.79\n", 0.79),
        ("Sum over the hidden variables: 0.79\n", 0.79),
        ("P(V3=s1 | V1=s0) = 0.79\n0.789968\n", 0.789968),
        ("Unnormalized P(V3=s1 | V1=s0) = 0.152\n0.79\n", 0.79),
        ("Sampled P(V3=s1 | V1=s0) = 0.7712\nExact:\n0.79\n", 0.79),
        ("P(V3=s1 | V1=s0) = 0.789968\n0.79\n", 0.789968),
        ("Final Answer: 0.79\n1.0\n", 0.79),
        ("0.79\nNone\n", 0.79),
        ("\x1b[92m0.79\x1b[0m\n", 0.79),
        ("{'probability': 0.79, 'evidence': 0.1924}\n", 0.79),
        ("Result: 0.79\nTotal probability: 1.0\nNumber of terms: 16\n", 0.79),
        ("State s1: 0.79\nState s0: 0.21\n", 0.79),
        ("{np.str_('s1'): np.float64(0.79), np.str_('s0'): np.float64(0.21)}\n", 0.79),
        ("[0.21 0.79]\n0.79\n", 0.79),
        ("[0. 1.]\n", None),
        ("[0.1 0.2 0.3\n 0.4]\n", None),
        ("[[0.05 0.16]\n [0.69 0.1 ]]\n", None),
        ("0.1924\ninf\n", None),
        ("0.5\nnan\n", None),
        ("", None),
    ],
)
def test_extracts_the_answer_from_stdout(stdout, answer):
    assert extract_stdout_answer(stdout, QUERY) == (answer and pytest.approx(answer))


def test_another_state_is_ignored_with_several_observations():
    query = ProbabilityQuery({"lung": "yes"}, {"xray": "yes", "smoke": "no"})
    reply = "P(lung=yes | xray=yes, smoke=no) = \\boxed{0.14}\nP(lung=no | xray=yes, smoke=no) = \\boxed{0.86}"
    assert extract_reply_answer(reply, query) == 0.14
    assert extract_stdout_answer("P(lung=True | e) = 0.14\nP(lung=False | e) = 0.86\n", query) == 0.14


def print_posterior_tables(network, variables, given):
    """Return the joint posterior, and its text as pgmpy and pyAgrum print it."""
    factor = VariableElimination(to_pgmpy(network)).query(variables, given)
    model = to_pyagrum(network)
    inference = pyagrum.LazyPropagation(model)
    inference.setEvidence(given)
    inference.addJointTarget(set(variables))
    return factor, [f"{factor}\n", f"{inference.jointPosterior(set(variables))}\n"]


@pytest.mark.parametrize(
    ("source", "variables", "observed"),
    [
        (SUITES_DIRECTORY / "diamond.bif", ["V3"], {"V1": "s0"}),
        (SUITES_DIRECTORY / "diamond.bif", ["V2", "V3"], {"V1": "s0"}),
        (SUITES_DIRECTORY / "diamond.bif", ["V0", "V2", "V3"], {"V1": "s0"}),
        ("alarm", ["INTUBATION"], {"SHUNT": "HIGH"}),
        ("alarm", ["INTUBATION", "PULMEMBOLUS"], {"SHUNT": "HIGH"}),
    ],
)
def test_extracts_each_cell_of_pgmpy_and_pyagrum_tables(source, variables, observed):
    network = bayesmill.load(source)
    factor, tables = print_posterior_tables(network, variables, observed)
    for states, table in product(product(*map(network.states, variables)), tables):
        target = dict(zip(variables, states, strict=True))
        assert extract_stdout_answer(table, ProbabilityQuery(target, observed)) == pytest.approx(
            factor.get_value(**target), abs=1e-4
        )


def test_a_table_that_needs_marginalizing_is_no_answer():
    _, tables = print_posterior_tables(bayesmill.load(SUITES_DIRECTORY / "diamond.bif"), ["V2", "V3"], {"V1": "s0"})
    assert [extract_stdout_answer(table, QUERY) for table in tables] == [None, None]


@given(st.floats(0, 1), st.sampled_from(["{!r}", "{:.12f}", "{:.12e}", "{:.10%}"]), st.text(max_size=200))
def test_any_probability_round_trips_after_any_prefix(value, pattern, prefix):
    assert extract_reply_answer(f"{prefix}\nFinal Answer: {pattern.format(value)}", QUERY) == pytest.approx(
        value, abs=1e-11
    )


@given(
    st.lists(st.sampled_from([*"01.%/()^{}=-e\n |:", "s1", "Final Answer:", r"\boxed{", r"\frac", "P(", "×"])).map(
        "".join
    )
)
def test_any_text_gives_a_probability_or_none(text):
    for answer in (extract_reply_answer(text, QUERY), extract_stdout_answer(text, QUERY)):
        assert answer is None or 0 <= answer <= 1


def test_tagged_reasoning_is_split_from_the_answer():
    assert split_reasoning("<think>a</think>\nb") == ("a", "b")
    assert split_reasoning("b") == ("", "b")
    assert split_reasoning("[THINK]a[/THINK]b") == ("a", "b")
    assert split_reasoning("a</think>b</think>c") == ("a\nb", "c")
    assert split_reasoning("<answer>1</answer><reasoning>a</reasoning>") == ("a", "<answer>1</answer>")
