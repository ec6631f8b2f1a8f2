"""Networks shared by the file format and inference tests."""

import numpy as np

from bayesmill.inference.conformance import build_table_node
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term, Variable

DIAMOND_POSTERIOR = 0.7899679579812788


def build_diamond_network():
    """Return the four-node network in which P(V3=s1 | V1=s0) is DIAMOND_POSTERIOR."""
    v3_table = [[[0.0607, 0.9393], [0.8173, 0.1827]], [[0.8890, 0.1110], [0.2251, 0.7749]]]
    return Network(
        (
            build_table_node("V0", [], [0.5072, 0.4928]),
            build_table_node("V1", ["V0"], [[0.3110, 0.6890], [0.0704, 0.9296]]),
            build_table_node("V2", ["V0"], [[0.8950, 0.1050], [0.0562, 0.9438]]),
            build_table_node("V3", ["V0", "V1"], v3_table),
        ),
        "diamond",
    )


def build_uncertain_coin_network(spread=0.5, draws=400):
    """Return one logit node whose log-odds draws are normal, with mean 0 and standard deviation `spread`."""
    deviations = np.random.default_rng(0).normal(0, spread, (draws, 1)) * [1, 0]
    return Network((LogitNode(Variable("coin", ("heads", "tails")), (), (Term((), np.zeros(2), deviations),)),))


def build_many_parents_network(size=30):
    """Return a logit node `vote` with `size` binary parents, too many to tabulate. P(vote=yes) is 0.5."""
    coins = [build_table_node(f"c{index}", [], [0.5, 0.5]) for index in range(size)]
    terms = tuple(Term((coin.variable.name,), np.array([[0.3, 0], [-0.3, 0]])) for coin in coins)
    return Network((*coins, LogitNode(Variable("vote", ("yes", "no")), tuple(t.parents[0] for t in terms), terms)))
