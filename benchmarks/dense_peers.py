"""A dense network shaped like a distilled study, and a NumPy baseline sampler for it."""

from collections.abc import Mapping

import numpy as np

from bayesmill.network.model import Network
from bayesmill.network.nodes import HiddenUnits, LogitNode, Term, Variable

#: The fastest size for NumPy: its arrays stay in the CPU cache.
_CHUNK_ROWS = 4096


def build_dense_network(seed: int, units: int = 0, size: int = 21, scale: float = 0.4) -> Network:
    """Every attribute has two to six states and depends on all earlier ones."""
    rng = np.random.default_rng(seed)
    variables = [Variable(f"q{i}", tuple(f"answer {k}" for k in range(rng.integers(2, 7)))) for i in range(size)]

    def generate_terms(parents: list[Variable], outputs: int) -> tuple[Term, ...]:
        effects = (Term((parent.name,), rng.normal(0, scale, (len(parent.states), outputs))) for parent in parents)
        return (Term((), rng.normal(0, scale, outputs)), *effects)

    nodes = []
    for index, variable in enumerate(variables):
        parents, state_count = variables[:index], len(variable.states)
        parent_names, layers = tuple(parent.name for parent in parents), ()
        if units:
            layers = (HiddenUnits(generate_terms(parents, units), "tanh", rng.normal(0, scale, (units, state_count))),)
        nodes.append(LogitNode(variable, parent_names, generate_terms(parents, state_count), layers))
    return Network(tuple(nodes), "dense")


def sample_with_numpy(network: Network, row_count: int, evidence: Mapping[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Likelihood weighting with a one-hot matrix product per node. Return codes (variables, rows) and weights."""
    rng = np.random.default_rng(0)
    starts = np.cumsum([1, *network.get_shape(network.names)])

    def stack_effects(terms: tuple[Term, ...], index: int) -> np.ndarray:
        """Return the intercept and the main effects, with one row for each one-hot input of node `index`."""
        stacked = np.zeros((starts[index], terms[0].values.shape[-1]))
        for term in (term for term in terms if len(term.parents) < 2):
            start = starts[network.names.index(term.parents[0])] if term.parents else 0
            stacked[start : start + len(np.atleast_2d(term.values))] += term.values
        return stacked

    layers = []
    for index, node in enumerate(network.nodes):
        is_logit = isinstance(node, LogitNode)
        terms = node.active_terms if is_logit else (Term(node.parents, np.log(node.table.clip(1e-300))),)
        hidden = [(stack_effects(units.terms, index), units.readout) for units in (node.units if is_logit else ())]
        layers.append((stack_effects(terms, index), hidden, [term for term in terms if len(term.parents) > 1]))
    codes, weights = np.empty((len(network), row_count), np.int8), np.ones(row_count)
    for offset in range(0, row_count, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, row_count - offset)
        one_hot = np.zeros((count, starts[-1]))
        one_hot[:, 0] = 1
        for index, (name, (effects, hidden, interactions)) in enumerate(zip(network.names, layers, strict=True)):
            inputs = one_hot[:, : starts[index]]
            logits = inputs @ effects
            for unit_effects, readout in hidden:
                logits += np.tanh(inputs @ unit_effects) @ readout
            for term in interactions:
                logits += term.evaluate_rows(dict(zip(network.names, codes[:, offset : offset + count], strict=True)))
            masses = np.exp(logits - logits.max(axis=1, keepdims=True))
            cdf = masses.cumsum(axis=1)
            if name in evidence:
                code = evidence[name]
                weights[offset : offset + count] *= masses[:, code] / cdf[:, -1]
            else:
                code = (cdf[:, :-1] <= rng.random((count, 1)) * cdf[:, -1:]).sum(axis=1)
            codes[index, offset : offset + count] = code
            one_hot[np.arange(count), starts[index] + code] = 1
    return codes, weights
