import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import rel_entr

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from bayesmill.simulation.export import tabulation
from bayesmill.simulation.export.tabulation import tabulate
from support.brute_force import enumerate_joint, enumerate_posterior, generate_dense_network, generate_table_network
from support.scenarios import build_poll_network, disable_exact_inference, generate_targets

POLL = build_poll_network()


def compute_true_kl(original, pruned):
    return rel_entr(enumerate_joint(original), enumerate_joint(pruned)).sum()


@given(st.integers(0, 10_000), st.booleans())
def test_steered_networks_become_tables_with_the_same_joint(seed, is_dense):
    network = generate_dense_network(seed, 5) if is_dense else generate_table_network(seed)
    network = bayesmill.steer(network, generate_targets(network, ["v3"], seed) | {"v4": {"s0": 0}})
    tables, loss = tabulate(network)
    assert all(isinstance(node, TableNode) for node in tables.nodes)
    assert not tables.tilts
    assert loss.empty
    assert enumerate_joint(tables) == pytest.approx(enumerate_joint(network), abs=1e-12)


@pytest.mark.parametrize("max_parents", [0, 1, 2])
@pytest.mark.parametrize("is_sampled", [False, True])
def test_reported_loss_is_the_kl_divergence(max_parents, is_sampled, monkeypatch):
    if is_sampled:
        disable_exact_inference(monkeypatch)
    network = generate_dense_network(max_parents, 6, units=2)
    pruned, loss = tabulate(network, max_parents)
    assert max(len(node.parents) for node in pruned.nodes) == max_parents
    assert loss["kl"].sum() == pytest.approx(compute_true_kl(network, pruned), rel=0.02 if is_sampled else 1e-9)
    last = pruned["v5"]
    family = enumerate_posterior(network, [*last.parents, "v5"])
    expected = family / family.sum(axis=-1, keepdims=True)
    assert (np.abs(last.table - expected) * family).sum() < (0.003 if is_sampled else 1e-12)


def test_steered_network_too_large_to_fold_is_pruned_from_a_sample(monkeypatch):
    network = bayesmill.steer(generate_dense_network(3, 6), {"v4": {"s0": 0.7}})
    monkeypatch.setattr(tabulation, "MAX_TABLE_CELLS", 150)
    pruned, loss = tabulate(network, 2)
    assert loss["kl"].sum() == pytest.approx(compute_true_kl(network, pruned), rel=0.03)
    assert loss["variable"].iloc[-1].startswith("(all that steering")


def test_pruning_keeps_the_parents_with_highest_mutual_information():
    roots = [TableNode(Variable(f"c{index}", ("0", "1")), (), np.array([0.5, 0.5])) for index in range(4)]
    terms = tuple(Term((f"c{index}",), np.eye(2) * size) for index, size in enumerate([0.1, 2, 0.2, 1]))
    network = Network((*roots, LogitNode(Variable("x", ("0", "1")), ("c0", "c1", "c2", "c3"), terms)))
    assert tabulate(network, 2)[1].loc[0, ["kept", "dropped"]].tolist() == ["c1, c3", "c0, c2"]


@pytest.mark.parametrize("is_sampled", [False, True])
def test_pruning_preserves_skip_logic(is_sampled, monkeypatch):
    if is_sampled:
        disable_exact_inference(monkeypatch)
    pruned, _ = tabulate(POLL, 1)
    assert enumerate_posterior(pruned, ["helpful"], {"uses": "No"})[:3].tolist() == [0, 0, 0]


def test_oversized_tables_raise_and_suggest_pruning():
    with pytest.raises(bayesmill.TooLarge, match="max-parents"):
        tabulate(generate_dense_network(0, 25))


def test_both_libraries_give_the_steered_posterior():
    import pyagrum
    from pgmpy.inference import VariableElimination

    network = bayesmill.steer(POLL, {"regulate": {"More": 0.7}})
    expected = enumerate_posterior(network, ["age"], {"helpful": "Very"})
    from_pgmpy = VariableElimination(bayesmill.to_pgmpy(network)).query(["age"], {"helpful": "Very"})
    model = bayesmill.to_pyagrum(network)
    assert from_pgmpy.values == pytest.approx(expected)
    assert pyagrum.getPosterior(model, target="age", evs={"helpful": "Very"}).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("method", ["exact", "sampled", "too large to fold"])
def test_pruning_preserves_zeros_from_steering_and_skip_logic(method, monkeypatch):
    network = bayesmill.steer(POLL, {"regulate": {"More": 0.7, "Same": 0.3, "Less": 0}})
    if method != "exact":
        disable_exact_inference(monkeypatch)
    if method == "too large to fold":
        monkeypatch.setattr(tabulation, "MAX_TABLE_CELLS", 20)
    pruned = tabulate(network, 1)[0]
    assert enumerate_posterior(pruned, ["sex"], {"uses": "No", "helpful": "Very"}) is None
    assert enumerate_posterior(pruned, ["sex"], {"regulate": "Less"}) is None
