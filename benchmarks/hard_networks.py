"""Networks with multimodal posteriors, each with its exact marginals."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit
from scipy.stats import binom

from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from benchmarks.dense_peers import build_dense_network


@dataclass(frozen=True)
class PosteriorCase:
    network: Network
    evidence: dict[str, int]
    truth: dict[str, np.ndarray]


def build_threshold_case(probability: float, threshold: int, leak_ratio: float, slope: float = 10) -> PosteriorCase:
    """`gate` is yes if at least `threshold` of 30 causes are, and `alarm` is `gate` ORed with a leak."""
    names, counts = tuple(f"cause{index}" for index in range(30)), np.arange(31)
    prior, p_gate = binom.pmf(counts, 30, probability), expit(slope * (counts - threshold + 0.5))
    leak = leak_ratio * prior @ p_gate
    effects = (Term((name,), np.array([[0, 0], [0.0, slope]])) for name in names)
    intercept = Term((), np.array([0, slope * (0.5 - threshold)]))
    gate = LogitNode(Variable("gate", ("no", "yes")), names, (intercept, *effects))
    nodes = (
        *(_make_binary_node(name, (), np.array(probability)) for name in names),
        gate,
        _make_binary_node("alarm", ("gate",), np.array([leak, 1])),
    )
    mass = prior * (p_gate + leak * (1 - p_gate))
    shares = {"cause0": mass @ counts / 30 / mass.sum(), "gate": prior @ p_gate / mass.sum()}
    truth = {name: np.array([1 - share, share]) for name, share in shares.items()}
    return PosteriorCase(Network(nodes), {"alarm": 1}, truth)


def build_diagnosis_case(seed: int) -> PosteriorCase:
    """Twenty rare diseases and fourteen noisy-OR findings, most of them present."""
    rng = np.random.default_rng(seed)
    nodes = [_make_binary_node(f"d{index}", (), np.array(10 ** rng.uniform(-4, -1.5))) for index in range(20)]
    for index in range(14):
        causes, absent = rng.choice(20, 8, replace=False), np.array(1 - 10 ** rng.uniform(-4, -2))
        for _ in causes:
            absent = np.multiply.outer(absent, [1, rng.choice([0.02, 0.2, 0.5, 0.8, 0.97])])
        nodes.append(_make_binary_node(f"f{index}", tuple(f"d{cause}" for cause in causes), 1 - absent))
    return _solve_by_enumeration(Network(tuple(nodes)), {f"f{index}": int(rng.random() < 0.7) for index in range(14)})


def build_near_deterministic_case(seed: int) -> PosteriorCase:
    """A dense network with ten times the usual effects, given three late answers at random."""
    network, rng = build_dense_network(seed, size=11, scale=4.0), np.random.default_rng(seed)
    evidence = {name: int(rng.integers(len(network.states(name)))) for name in network.names[-3:]}
    return _solve_by_enumeration(network, evidence)


def _make_binary_node(name: str, parents: tuple[str, ...], p_yes: np.ndarray) -> TableNode:
    return TableNode(Variable(name, ("no", "yes")), parents, np.stack([1 - p_yes, p_yes], axis=-1))


def _solve_by_enumeration(network: Network, evidence: dict[str, int]) -> PosteriorCase:
    hidden = [name for name in network.names if name not in evidence]
    grid = dict(zip(hidden, np.indices(network.get_shape(hidden), sparse=True), strict=True))
    grid |= {name: np.full((1,) * len(hidden), code) for name, code in evidence.items()}

    def compute_factor(name: str) -> np.ndarray:
        shares = network[name].compute_probabilities(grid)
        return sum(shares[..., code] * (grid[name] == code) for code in range(shares.shape[-1]))

    mass = math.prod(map(compute_factor, network.names))
    truth = {name: np.einsum(mass, range(mass.ndim), [axis]) / mass.sum() for axis, name in enumerate(hidden)}
    return PosteriorCase(network, evidence, truth)
