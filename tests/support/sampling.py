"""Networks that are hard to sample, and a goodness-of-fit test against an exact distribution."""

from dataclasses import replace

import numpy as np
from scipy.stats import chi2

from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from support.brute_force import enumerate_joint, generate_dense_network


def make_binary_variable(name):
    return Variable(name, ("no", "yes"))


def make_bernoulli_node(name, probability):
    return TableNode(make_binary_variable(name), (), np.array([1 - probability, probability]))


def compute_conditional_joint(network, evidence):
    """Return the joint distribution given `evidence`, and P(evidence)."""
    table = enumerate_joint(network)
    grid = dict(zip(network.names, np.indices(table.shape, sparse=True), strict=True))
    for name, code in evidence.items():
        table = table * (grid[name] == code)
    return table / (table.sum() or 1), table.sum()


def assert_matches_distribution(columns, table):
    """Pearson's chi-squared test with the rare cells pooled. No row may be in a cell of probability 0."""
    counts = np.bincount(np.ravel_multi_index(list(columns.values()), table.shape), minlength=table.size)
    expected = table.ravel() * counts.sum()
    assert not counts[expected == 0].any()
    is_rare = expected < 10
    counts, expected = (np.append(cells[~is_rare], cells[is_rare].sum()) for cells in (counts, expected))
    statistic = (np.square(counts - expected) / np.maximum(expected, 10)).sum()
    assert chi2.sf(statistic, len(counts)) > 1e-5


def find_rarest_evidence(network, names):
    table = enumerate_joint(network)
    table = np.einsum(table, range(table.ndim), [network.names.index(name) for name in names])
    codes = np.unravel_index(np.where(table > 0, table, 1).argmin(), table.shape)
    return dict(zip(names, map(int, codes), strict=True))


def add_random_tilts(network, seed, scale):
    rng = np.random.default_rng(seed)
    scopes = [*((name,) for name in network.names[1:]), (network.names[-1], network.names[0])]
    return replace(network, tilts=tuple(Term(s, rng.normal(0, scale, (*network.get_shape(s), 1))) for s in scopes))


def build_rare_cause_network(cause_count, probability):
    """An AND gate, `alarm`, with a leak as probable as all its causes. Likelihood weighting samples only the leak."""
    names = tuple(f"cause{index}" for index in range(cause_count))
    leak = probability**cause_count
    table = np.tile([1 - leak, leak], (2,) * cause_count + (1,))
    table[(1,) * cause_count] = [0, 1]
    causes = (make_bernoulli_node(name, probability) for name in names)
    return Network((*causes, TableNode(make_binary_variable("alarm"), names, table)))


def build_skip_logic_network(size):
    """A dense network with a filter question, `gate`, and a question, `detail`, that is skipped if `gate` is no."""
    dense = generate_dense_network(3, size, scale=0.4)
    rng = np.random.default_rng(0)

    def generate_terms(state_count):
        return tuple(Term((name,), rng.normal(0, 0.4, (*dense.get_shape([name]), state_count))) for name in dense.names)

    rule = Term(("gate",), np.array([[-np.inf, -np.inf, 0], [0, 0, -np.inf]]), role="rule")
    gate = LogitNode(make_binary_variable("gate"), dense.names, generate_terms(2))
    detail = LogitNode(Variable("detail", ("a", "b", "skipped")), (*dense.names, "gate"), (*generate_terms(3), rule))
    return Network((*dense.nodes, gate, detail))
