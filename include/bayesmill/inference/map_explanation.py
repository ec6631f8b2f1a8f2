"""A step-by-step text trace of `find_map`."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesmill.inference.exact.factors import align_factor, merge_scopes, sum_out_variables
from bayesmill.inference.exact.indexed_graph import Factor, Scope
from bayesmill.inference.explain import EliminationTrace
from bayesmill.inference.map_query import MapAssignment, MapPlan, find_map, plan_map
from bayesmill.network.conditions import apply_conditions, encode_conditions
from bayesmill.network.context_support import extend_context_support
from bayesmill.network.model import Network


def explain_map(
    network: Network, variables: str | Sequence[str] | None = None, given: Mapping[str, object] | None = None
) -> str:
    """Describe each step of `find_map`, which takes the same arguments."""
    assignment = find_map(network, variables, given)
    network, evidence = apply_conditions(extend_context_support(network), encode_conditions(network, given))
    return format_map_trace(plan_map(network, list(assignment), evidence), assignment)


def format_map_trace(plan: MapPlan, assignment: MapAssignment) -> str:
    trace = _MaxProductTrace(plan.problem)
    trace.run_max_product(plan, assignment)
    cost = f"Induced width: {plan.induced_width}. Multiplications: {plan.multiplications:,}."
    return "\n".join([*trace.lines, "", f"Its probability is {assignment.probability:.6g}.", cost]).strip()


class _MaxProductTrace(EliminationTrace):
    def run_max_product(self, plan: MapPlan, assignment: Mapping[str, str]) -> None:
        sum_out_variables(self.sum_out_hidden_variables(), plan.max_order, self._maximize_variable)
        self._write_heading("Read back the state that gave each maximum, in reverse order")
        names = [self.graph.names[node] for node in reversed(plan.max_order)]
        self.lines += [f"  {name}={assignment[name]}" for name in names]

    def _maximize_variable(self, bucket: list[Factor], output_scope: Scope) -> np.ndarray:
        (node,) = set(merge_scopes(scope for scope, _ in bucket)) - set(output_scope)
        name = self.graph.names[node]
        self._write_heading(f"Maximise over {name}")
        product_factor = self._multiply_factors(bucket) if len(bucket) > 1 else bucket[0]
        log_values = np.array(align_factor(product_factor, (*output_scope, node)).max(axis=-1))
        formula = f"max_{name} {self._factor_names[id(product_factor[1])]}"
        self._write_factor((output_scope, log_values), formula, "Maximise: ")
        return log_values
