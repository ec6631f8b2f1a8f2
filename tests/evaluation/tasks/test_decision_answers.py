import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import bayesmill
from bayesmill.evaluation.tasks.decision.answers import DecisionQuery, extract_answer, grade_decision
from bayesmill.evaluation.tasks.decision.exact_answers import build_problem
from bayesmill.evaluation.tolerance import Tolerance
from bayesmill.network.formats import deserialize_model, serialize_network
from support.diagrams import build_random_diagram, count_policies, solve_by_brute_force

OIL = bayesmill.load("oil_wildcatter")
RULES = "Policy:\ntest=yes\nIf seismic=diffuse then drill=no\ndrill=yes\n"


def grade_reply(reply, diagram=OIL, truth=22.5):
    problem = build_problem(diagram)
    answer = extract_answer(reply, DecisionQuery(problem.states, diagram.decisions))
    return grade_decision(answer, problem, truth, Tolerance(absolute=0.01))


@pytest.mark.parametrize(
    "policy",
    [
        RULES,
        "Policy:\ndrill=yes\nIf seismic=diffuse then drill=no\ntest=yes",
        "**Optimal policy:**\n1. **Test = Yes**\n"
        "2. If `seismic` = closed or open, then drill = yes; otherwise drill = no.",
        "Policy: test=yes; drill=yes if seismic is closed or seismic is open, drill=no if seismic is diffuse",
        "### Policy\n- test: yes\n- drill: no if seismic=diffuse, yes otherwise",
        "Policy:\ntest → yes\ndrill:\n  - seismic=closed -> yes (EU = 77.5)\n"
        "  - seismic=open -> yes\n  - seismic=diffuse -> no",
        "Policy for test: choose yes\n\nPolicy for drill (given test, seismic):\n* seismic ≠ diffuse: yes\n* else: no",
        "Policy:\ntest=yes\n\n| test | seismic | Best drill | EU |\n|--|--|--|--|\n| yes | closed | **yes** | 77.5 |\n"
        "| yes | open | yes | 22.9 |\n| yes | diffuse | no | -10 |\n| no | any | yes | 20 |",
        "Policy:\ntest=yes\nIf test=yes:\n  If seismic in {closed, open} then drill=yes\n  else drill=no\n"
        "If test=no:\n  drill=no",
        '{"policy": {"test": [{"test": "yes"}], "drill": [{\n"seismic": "diffuse",\n"drill": "no"\n},\n'
        '{"seismic": "open", "drill": "yes"}, {"seismic": "closed", "drill": "yes"}]}}',
        "{'policy': {'test': 'yes', 'drill': {'seismic=closed': 'yes', 'seismic=open': 'yes', "
        "'seismic=diffuse': 'no'}}}",
        r"Policy: $\text{test}^* = \text{yes}$"
        "\n"
        r"$\text{seismic} = \text{diffuse} \Rightarrow \text{drill} = \text{no}$, else yes",
        "Policy:\ntest=yes\n" r"$\text{seismic} \in \{\text{closed}, \text{open}\} \to \text{drill} = yes$, else no",
        "Policy:\ntest=yes\n" r"If $seismic \notin \{closed, open\}$ then drill=no, else yes",
        "Policy:\ntest=yes\nIf seismic is not in {closed, open} then drill=no, else yes",
        "Policy:\ntest=yes\n" r"$\text{if}\ seismic \not= diffuse\ \text{then}\ drill=yes$, else no",
        f"A first policy:\ntest=no\ndrill=yes\nThat gives 20.\n\n{RULES}\nThat is all.\nWith test=no we get less.",
        f"{RULES}If test=no then drill does not matter",
        f"{RULES}If test=no and seismic=none then drill=either",
        f"{RULES}\n| test | seismic | drill |\n|-|-|-|\n| no | none | n/a |",
        "Policy:\ntest=yes → EU 22.5\ndrill:\ntest=no → never happens\nseismic=diffuse → no\notherwise yes",
        f"{RULES}since EU(test=no, drill=yes) = 20 is lower",
    ],
)
def test_an_optimal_policy_is_read_in_any_common_layout(policy):
    grades = grade_reply(f"{policy}\n\nFinal Answer: 22.5")
    assert (grades["regret"], grades["correct"]) == (0, True)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"{RULES}**Final Answer:** $\\boxed{{22.5000}}$", 22.5),
        (f"Final Answer: 22\n{RULES}", 22),
        (f"{RULES}Final Answer: MEU = 45/2 (by testing first)", 22.5),
        (f"{RULES}Final Answer: −1,250.5", -1250.5),
        (f"Final Answer:\n{RULES}Maximum expected utility: 22.5", 22.5),
        ("Final Answer: 22.5, with test=yes", 22.5),
        ('{"expected_utility": 22.5, "policy": {}}', 22.5),
        (f"{RULES}22.5\n", 22.5),
        (f"{RULES}Final Answer: 20 or 22.5", None),
        (f"The expected utility given seismic=open is 22.86.\n{RULES}", None),
    ],
)
def test_the_value_is_read_unless_it_is_ambiguous(reply, expected):
    assert grade_reply(reply)["answer"] == expected


@pytest.mark.parametrize(
    ("policy", "regret"),
    [
        ("test=no, drill=yes", 2.5),
        ("test=yes\ndrill=yes", 12.5),
        ("test=yes\nIf seismic=closed then drill=yes\ndrill=no", 11.5),
    ],
)
def test_a_right_value_with_a_worse_policy_is_incorrect(policy, regret):
    grades = grade_reply(f"Policy:\n{policy}\nFinal Answer: 22.5")
    assert grades["regret"] == pytest.approx(regret)
    assert (grades["value_correct"], grades["policy_correct"], grades["correct"]) == (True, False, False)


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        ("test=no\nIf oil=dry then drill=no\ndrill=yes", "drill does not observe oil"),
        ("test=yes\nIf seismic=closed then drill=yes", "incomplete"),
        ("test=yes", "No policy"),
        ("test=yes\ntest=no\ndrill=yes", "No policy"),
        ("test=yes\ndrill=yes unless seismic=diffuse", "No policy"),
        ("test=yes\nIf seismic=fuzzy then drill=no\nIf seismic=open then drill=yes", "No policy"),
        ("test=yes\nIf test=no or seismic=closed then drill=yes\ndrill=no", "No policy"),
        ("test=yes\nIf $test=no \\lor seismic=closed$ then drill=yes\ndrill=no", "No policy"),
        ("test=yes\nIf $\\neg (seismic=diffuse)$ then drill=yes\ndrill=no", "No policy"),
        ("test=yes\nIf seismic ∈ {fuzzy} then drill=no", "No policy"),
    ],
)
def test_an_invalid_or_ambiguous_policy_has_no_regret_and_says_why(policy, reason):
    grades = grade_reply(f"Policy:\n{policy}\nFinal Answer: 22.5")
    assert (grades["regret"], grades["correct"]) == (None, False)
    assert reason in grades["answer_text"]


def test_subscripts_are_read_as_digits():
    states = {"V0": ["s0", "s1"], "D1": ["a0", "a1"], "D2": ["a0", "a1"]}
    reply = "Policy:\n\\(D_1 = a_{1}\\)\nIf V₀ = s₁ then D₂ = a₀"
    rules = extract_answer(reply, DecisionQuery(states, ["D1", "D2"])).rules
    assert rules == [("D1", {}, "a1"), ("D2", {"V0": ["s1"]}, "a0")]


def test_every_tied_policy_is_correct():
    # At this cost, the test is worth exactly its price.
    diagram = deserialize_model(serialize_network(OIL, "d.json").replace(b"[-10.0,", b"[-12.5,"), "d.json")
    for policy in (RULES, "Policy:\ntest=no\ndrill=yes\n"):
        assert grade_reply(f"{policy}Final Answer: 20", diagram, 20)["correct_strict"]


@given(st.integers(0, 10**6), st.sampled_from(["limited", "no_forgetting"]))
def test_backward_induction_matches_brute_force_and_its_answer_reads_back(seed, memory):
    diagram = build_random_diagram(seed, memory)
    assume(diagram.decisions and count_policies(diagram) <= 256)
    problem = build_problem(diagram)
    reply = problem.format_answer(*problem.find_policy())
    assert grade_reply(reply, diagram, solve_by_brute_force(diagram))["correct_strict"]


@given(
    st.lists(
        st.sampled_from([*OIL.names, "yes", "no", "open", "Policy", "If ", " or ", *'=:,;|{}\n ≠→"1']), max_size=40
    )
)
def test_no_reply_raises(tokens):
    assert not grade_reply("Policy:\n" + " ".join(tokens))["correct"]
