"""pgmpy's variable elimination."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from networkx import DiGraph

from bayesmill.inference.backends.library import LibraryBackend
from bayesmill.network.model import Network

# pgmpy 1.1 warns of a deprecation in its own imports.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork


def build_pgmpy_model(network: Network, model_class: type = DiscreteBayesianNetwork) -> DiscreteBayesianNetwork:
    """Tabulate every node, keeping variable names and state labels. Tilts are not included."""
    model = model_class()
    model.add_nodes_from(network.names)
    # `network` is acyclic and has one table per node. pgmpy's methods would check that again, in quadratic time.
    DiGraph.add_edges_from(model, [(parent, name) for name in network.order for parent in network[name].parents])
    for name in network.names:
        parents, table = list(network[name].parents), network.get_table(name)
        cpd = TabularCPD(
            name,
            table.shape[-1],
            table.reshape(-1, table.shape[-1]).T.copy(),
            evidence=parents or None,
            evidence_card=table.shape[:-1] or None,
            state_names={member: list(network.states(member)) for member in (name, *parents)},
        )
        model.cpds.append(cpd)
    return model


class _ValidatedModel(DiscreteBayesianNetwork):
    """Omits the validation that a `Network` has already passed, which takes longer than a small query."""

    def check_model(self) -> bool:
        return True

    def _check_cycles(self) -> None:
        """pgmpy calls this for both subgraphs of each query."""


class PgmpyBackend(LibraryBackend[VariableElimination]):
    def build(self, network: Network) -> VariableElimination:
        return VariableElimination(build_pgmpy_model(network, _ValidatedModel))

    def infer(self, model: VariableElimination, targets: Sequence[str], evidence: Mapping[str, int]) -> np.ndarray:
        return _run_query(model, targets, evidence, "greedy")

    def infer_in_order(
        self, model: VariableElimination, targets: Sequence[str], evidence: Mapping[str, int], order: Sequence[str]
    ) -> np.ndarray:
        # Given an order, pgmpy 1.1 drops one of two equal factors. `LibraryBackend` has already merged those.
        return _run_query(model, targets, evidence, list(order))


def _run_query(
    model: VariableElimination, targets: Sequence[str], evidence: Mapping[str, int], order: str | list[str]
) -> np.ndarray:
    labels = {name: model.model.get_cpds(name).state_names[name][code] for name, code in evidence.items()}
    with np.errstate(invalid="ignore"):
        joint = model.query(list(targets), labels, elimination_order=order, show_progress=False)
    return joint.values.transpose([joint.variables.index(name) for name in targets])
