"""A seed's questions must never change: drift checks and leaderboards pair results by question."""

import pytest

from bayesmill.evaluation.cases import build_cases
from bayesmill.seeding import hash_value
from bayesmill.steps.evaluation.planning import load_suite
from support.suites import build_suite

RECIPE = {"nodes": [12, 20], "treewidth": 4, "max_parents": 2, "states": [2, 3], "deterministic": [0, 0.3]}


@pytest.mark.parametrize(
    ("task", "expected_digest"),
    [("probability", "73cc4f3b359a"), ("intervention", "02a112cd98fb"), ("map", "3100de086c45")],
)
def test_a_seed_gives_the_pinned_networks_and_queries(task, expected_digest):
    suite = load_suite(build_suite(["baseline/prior"], networks=[{"generate": RECIPE | {"task": task, "queries": 4}}]))
    cases = build_cases(suite, {}, "2027-01-01")
    questions = [[item.task.hash_network(item.case.network), *map(str, item.case.queries)] for item in cases]
    assert hash_value(questions)[:12] == expected_digest
