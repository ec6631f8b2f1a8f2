import pytest

import bayesmill
from bayesmill.inference import method_selection
from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.inference.plan import MAX_CELLS, EliminationProblem, QueryPlan
from support.brute_force import generate_dense_network
from support.networks import build_diamond_network, build_many_parents_network


def build_problem(network, work, memory=1):
    return EliminationProblem(get_graph(network), {}, [len(network) - 1], (0,), [], memory, work)


@pytest.mark.parametrize(
    ("work", "memory", "expected"),
    [(10**9, MAX_CELLS, "elimination"), (10**9 + 1, 1, "sampling"), (1, MAX_CELLS + 1, "sampling")],
)
def test_auto_samples_if_either_problem_exceeds_the_budget(work, memory, expected):
    network = build_diamond_network()
    small, large = build_problem(network, 1), build_problem(network, work, memory)
    for plan in (QueryPlan(small, large), QueryPlan(large, small)):
        assert method_selection.select_backend(plan) == expected
        assert method_selection.select_backend(plan, "pgmpy") == "pgmpy"


@pytest.mark.parametrize(
    ("is_fitted", "work", "profile_count", "std_error", "can_split", "expected"),
    [
        (False, 100, 300, 0.001, True, "batch"),
        (False, 10**6, 300, 0.001, True, "kernel"),
        (False, 10**6, 299, 0.001, True, "split"),
        (True, 10**6, 300, 0.001, True, "split"),
        (False, 10**10, 1, 0.001, True, "split"),
        (False, 10**10, 1, 0.001, False, "sampling"),
        (False, 10**8, 1, 0.005, False, "batch"),
        (True, 10**8, 1, 0.001, False, "batch"),
        (True, 10**8, 1, 0.005, False, "sampling"),
        (True, 10**6, 1, 0.5, False, "batch"),
        (True, 10**8, 20, 0.001, True, "split"),
        (True, 10**8, 300, 0.001, True, "sampling"),
    ],
)
def test_batch_method_depends_on_cost(is_fitted, work, profile_count, std_error, can_split, expected):
    problem = build_problem(build_many_parents_network() if is_fitted else build_diamond_network(), work)
    options = {"can_compile": True, "can_split": can_split}
    assert method_selection.select_batch_method(problem, profile_count, profile_count, std_error, **options) == expected


def test_enumeration_counts_only_unobserved_states():
    network, names = bayesmill.load("asia"), ["smoke", "lung", "xray"]
    assert not method_selection.can_enumerate(network, names, {}, max_rows=4)
    assert method_selection.can_enumerate(network, names, {"smoke": 0}, max_rows=4)


def test_a_fitted_ancestor_of_a_sampled_variable_is_sampled_too():
    network = generate_dense_network(0, 30)
    assert method_selection.select_sampled_variables(network, ["v1"], {}) == set()
    assert method_selection.select_sampled_variables(network, ["v29", "v1"], {}) == {"v29", "v1"}
