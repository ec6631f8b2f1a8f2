"""pyAgrum: variable elimination for one target, lazy propagation for several, and tensor algebra for a given order."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import mul
from typing import Any

import numpy as np
import pyagrum as gum

from bayesmill.inference.backends.library import LibraryBackend
from bayesmill.inference.exact.factors import sum_out_variables
from bayesmill.inference.exact.indexed_graph import Scope
from bayesmill.network.model import Network


def build_pyagrum_model(network: Network) -> gum.BayesNet:
    """Tabulate every node, keeping variable names and state labels. Tilts are not included."""
    model = gum.BayesNet(network.name)
    for name in network.names:
        variable = gum.LabelizedVariable(name, name, 0)
        for state in network.states(name):
            variable.addLabel(state)
        model.add(variable)
    for name in network.order:
        # In a pyAgrum table the node changes fastest, and then each parent in the order of its arc.
        for parent in reversed(network[name].parents):
            model.addArc(parent, name)
        model.cpt(name).fillWith(network.get_table(name).ravel().tolist())
    return model


class _PyAgrumModel:
    def __init__(self, network: Network) -> None:
        self.network = build_pyagrum_model(network)
        #: pyAgrum looks up a node faster by ID than by name.
        self.node_ids = {name: self.network.idFromName(name) for name in network.names}
        #: A pool of engines that no thread is using. Creating one takes a quarter of the time of a small query.
        self.idle_engines: list[gum.VariableElimination] = []

    def get_node_ids(self, names: Sequence[str]) -> Scope:
        return tuple(self.node_ids[name] for name in names)

    def create_engine(self, engine_class: type) -> Any:
        engine = engine_class(self.network)
        # Once pyAgrum 3.3 has used several threads, it hangs in any process forked from this one.
        engine.setNumberOfThreads(1)
        return engine

    def set_evidence(self, engine: Any, evidence: Mapping[str, int]) -> None:
        engine.eraseAllEvidence()
        engine.eraseAllTargets()
        for name, code in evidence.items():
            engine.addEvidence(self.node_ids[name], code)


class PyAgrumBackend(LibraryBackend[_PyAgrumModel]):
    def build(self, network: Network) -> _PyAgrumModel:
        return _PyAgrumModel(network)

    def infer(self, model: _PyAgrumModel, targets: Sequence[str], evidence: Mapping[str, int]) -> np.ndarray:
        if len(targets) > 1:
            model.set_evidence(engine := model.create_engine(gum.LazyPropagation), evidence)
            engine.addJointTarget(set(targets))
            return _to_array(engine.jointPosterior(set(targets)), targets)
        try:
            engine = model.idle_engines.pop()
        except IndexError:
            engine = model.create_engine(gum.VariableElimination)
        model.set_evidence(engine, evidence)
        engine.addTarget(target := model.node_ids[targets[0]])
        probabilities = engine.posterior(target).toarray()
        model.idle_engines.append(engine)
        return probabilities

    def infer_in_order(
        self, model: _PyAgrumModel, targets: Sequence[str], evidence: Mapping[str, int], order: Sequence[str]
    ) -> np.ndarray:
        """Uses tensor algebra, because pyAgrum's engines accept no order, and theirs can exhaust memory on a grid."""

        def combine_tensors(factors: list[tuple[Scope, Any]], output_scope: Scope) -> gum.Tensor:
            product = reduce(mul, sorted((tensor for _, tensor in factors), key=gum.Tensor.domainSize))
            summed = [name for name in product.names if model.node_ids[name] not in output_scope]
            return product.sumOut(summed) if summed else product

        tables = (model.network.cpt(name) for name in model.node_ids)
        restricted = (
            table.extract({name: evidence[name] for name in table.names if name in evidence}) for table in tables
        )
        factors = [(model.get_node_ids(tensor.names), tensor) for tensor in restricted]
        factors = sum_out_variables(factors, model.get_node_ids(order), combine_tensors)
        joint = combine_tensors([factor for factor in factors if factor[0]], model.get_node_ids(targets))
        return _to_array(joint.normalize(), targets)


def _to_array(tensor: gum.Tensor, names: Sequence[str]) -> np.ndarray:
    axes = list(reversed(tensor.names))
    return tensor.toarray().transpose([axes.index(name) for name in names])


def compute_mpe_log_posterior(network: Network, evidence: Mapping[str, int], order: Sequence[str]) -> float:
    """Return the largest log P(x | evidence) over the assignments x of all variables, eliminating them in `order`.

    It uses tensor algebra, because `mpe` in pyAgrum 3.3 raises on some evidence.
    """
    model, restricted, log_constant = build_pyagrum_model(network), [], 0.0
    for name in network.names:
        # Scopes are tracked here, because `Tensor.names` takes longer than a small product.
        table, scope = model.cpt(name), {name, *network[name].parents}
        observed = {key: evidence[key] for key in scope if key in evidence}
        if len(observed) == len(scope):
            log_constant += math.log(table[observed])
        else:
            restricted.append((scope - observed.keys(), table.extract(observed)))

    def eliminate_all(reduction: str) -> float:
        factors, log_total = restricted, log_constant
        for name in dict.fromkeys([*order, *(name for name in network.names if name not in evidence)]):
            scopes, tensors = zip(*(factor for factor in factors if name in factor[0]), strict=True)
            product, scope = reduce(mul, tensors), set().union(*scopes) - {name}
            factors = [factor for factor in factors if name not in factor[0]]
            # Rescaled at each step, so that a long product does not underflow.
            scale = product.sum() if not scope and reduction == "sumOut" else product.max()
            log_total += math.log(scale)
            if scope:
                factors.append((scope, getattr(product, reduction)([name]).scale(1 / scale)))
        return log_total

    return eliminate_all("maxOut") - eliminate_all("sumOut")
