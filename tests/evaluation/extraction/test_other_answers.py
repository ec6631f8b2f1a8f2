"""Assignments, yes or no, and the answers to interventions, in the forms that models write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesmill
from bayesmill.evaluation.extraction.answers import extract_reply_answer, extract_stdout_answer
from bayesmill.evaluation.extraction.assignments import extract_assignment
from bayesmill.evaluation.extraction.yes_no import extract_yes_no
from bayesmill.evaluation.tasks.intervention.queries import InterventionQuery

STATES = {"V1": ["s0", "s1"], "V10": ["s0", "s1"]}
EXPECTED = {"V1": "s1", "V10": "s0"}
CHILD = bayesmill.load("child")
CANDIDATES = "| V1 | V10 | p |\n|---|---|---|\n| s0 | s0 | 0.1 |\n| s1 | s1 | 0.2 |\nV1=s0, V10=s0: 0.1\n"


@pytest.mark.parametrize(
    "ending",
    [
        "Final Answer: V1=s1, V10=s0",
        "**Final Answer:** `V10 = s0`, `V1 = s1`.",
        "### Final answer\n\n- **V1**: s1\n- **V10**: s0\n\nIt beats V1=s0, V10=s0 by 0.2.",
        r"$$\boxed{V_{1} = s_1,\; V_{10} = \text{s0}}$$",
        "Final Answer: V₁ = s₁ and V₁₀ = s₀ (probability 0.41)",
        'Final Answer:\n```json\n{"V1": "s1", "V10": "s0"}\n```',
        "Final Answer: (V1, V10) = (s1, s0)",
        "Final Answer: (s1, s0)",
        "Final Answer: <V1>=<s1>, <V10>=<s0>",
        "Final answer:\n| Variable | State |\n|---|---|\n| V1 | s1 |\n| V10 | s0 |",
        "Final answer:\n| V1 | V10 |\n|---|---|\n| s1 | s0 |",
        "Final Answer: V1=s0, V10=s0\nWait, I misread a table.\nFinal Answer: V1=s1, V10=s0",
        "Final Answer: V1=s1, V10=s0\nThat is my final answer, as P(V1=s0, V10=s0) is smaller.",
        "So the most probable assignment has V1 is s1 and V10 is s0.",
    ],
)
def test_an_assignment_is_read_from_the_answer_and_not_from_the_candidates(ending):
    assert extract_assignment(CANDIDATES + ending, STATES) == EXPECTED


@pytest.mark.parametrize(
    "ending",
    [
        "V1=s1, V10=s0: 0.4",
        "The best is V1=s1, V10=s0.\nFinal Answer: V1=s1",
        "Final Answer: V1=s1 or s0, V10=s0",
        "Final Answer: V1=s1, V10=s0 or V1=s0, V10=s1",
        "Final Answer: V1=s1, V1=s0, V10=s0",
        "Final Answer: V1=s1, V10=s2",
        r"Final Answer: $V_1=s_1, V_{10}=s_0 \lor s_1$",
    ],
)
def test_a_partial_hedged_or_unlabelled_assignment_is_no_answer(ending):
    assert extract_assignment(CANDIDATES + ending, STATES) is None


@pytest.mark.parametrize(
    "stdout",
    [
        "best so far: V1=s0, V10=s0\nV1=s1, V10=s0\n",
        "{'V10': np.str_('s0'), 'V1': np.str_('s1')}\nNone\n",
        "MAP: <V1:s1|V10:s0>\nprobability 0.41237\n",
        "V1: s1\nV10: s0\n",
    ],
)
def test_an_assignment_is_read_from_a_scripts_output(stdout):
    assert extract_assignment(stdout, STATES, is_stdout=True) == EXPECTED


@given(st.fixed_dictionaries({name: st.sampled_from(CHILD.states(name)) for name in CHILD.names}))
def test_states_with_symbols_are_read_back(assignment):
    text = "Final Answer: " + ", ".join(f"{name}={state}" for name, state in assignment.items())
    assert extract_assignment(text, {name: CHILD.states(name) for name in CHILD.names}) == assignment


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yes, it would seem so at first. But no effect remains.\n\n**Final Answer:** No", "no"),
        (r"\boxed{\text{Yes}}", "yes"),
        ("Yes.\n\nThe difference is 0.18, so there is no reason to doubt it.", "yes"),
        ("No effect would give 0. Here it is 0.2, so the answer is yes.", "yes"),
        ("0.53 > 0.35\nTrue\n", "yes"),
        ("It is 0.2. Therefore, no, the horn does not matter.", "no"),
        ("Yes.\nFinal Answer: yes or no", None),
        ("No data are given on that.", None),
        ("Final Answer: 0.4", None),
    ],
)
def test_yes_or_no_is_read_from_the_verdict(text, expected):
    assert extract_yes_no(text) == expected


def test_the_observational_probability_is_not_taken_for_the_answer():
    query = InterventionQuery({"Y": "s1"}, {"Z": "s0"}, {"X": "s1"})
    reply = r"Thus $P(Y=s1 \mid Z=s0, \mathrm{do}(X=s1)) \approx 0.4812$, whereas" "\nP(Y=s1 | X=s1, Z=s0) = 0.7."
    assert extract_reply_answer(reply, query) == 0.4812
    assert extract_stdout_answer(f"{query} = 0.4812\nP(Y=s1 | X=s1, Z=s0) = 0.7\n", query) == 0.4812
