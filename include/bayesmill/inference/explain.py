"""A step-by-step text trace of variable elimination. Its wording determines an evaluation's `reference_tokens`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from bayesmill.errors import InputError
from bayesmill.inference.backends.elimination import EliminationBackend
from bayesmill.inference.exact.factors import (
    log_sum_exp,
    log_sum_product,
    merge_scopes,
    sum_out_variables,
    to_log_factors,
)
from bayesmill.inference.exact.indexed_graph import Factor, Scope
from bayesmill.inference.plan import (
    MAX_CELLS,
    EliminationProblem,
    build_memory_error,
    compute_elimination_cost,
    plan_query,
    validate_targets,
)
from bayesmill.inference.posterior import execute_plan
from bayesmill.inference.text_tables import MAX_TABLE_ROWS, format_table
from bayesmill.network.model import Network

_MAX_LISTED_NAMES = 40


@dataclass(frozen=True)
class Explanation:
    text: str
    #: One axis per target.
    probabilities: np.ndarray
    induced_width: int
    multiplications: int


def explain(
    network: Network,
    targets: str | Sequence[str],
    given: Mapping[str, object] | None = None,
    order: Sequence[str] | None = None,
) -> Explanation:
    """Compute P(targets | given) by variable elimination, and describe each step.

    Parameters
    ----------
    network
        The network to query.
    targets
        One variable name or several.
    given
        Maps each observed variable's name to its state.
    order
        Variables to sum out first. Any others follow in the planner's order.

    Returns
    -------
    Explanation
        The trace as `text`, with the posterior, the induced width and the number of multiplications.

    Raises
    ------
    InputError
        If a name or state is unknown, or `order` has a target, an observed variable or a duplicate.
    ImpossibleEvidence
        If `given` has probability 0.
    TooLarge
        If the elimination would exceed the memory limit.

    Examples
    --------
    >>> import bayesmill
    >>> explain(bayesmill.load("asia"), "lung", {"xray": "yes"}).text.splitlines()[0]
    'Query: P(lung | xray=yes)'
    """
    names = validate_targets(network, targets)
    evidence = network.encode_evidence(given)
    plan = plan_query(network, names, evidence, run_count=math.inf)
    plan.check_memory_limit()
    problem = plan.relevant
    if order:
        problem.order = _complete_order(network, problem, order, {*names, *evidence})
    width, multiplications, max_product_cells = compute_elimination_cost(problem, problem.order)
    if max_product_cells > MAX_CELLS:
        raise build_memory_error(max_product_cells)
    probabilities = execute_plan(plan, names, EliminationBackend())

    observations = ", ".join(f"{name}={network.states(name)[code]}" for name, code in evidence.items())
    question = f"P({', '.join(names)}{' | ' if evidence else ''}{observations})"
    trace = EliminationTrace(problem)
    trace.lines.append(f"Query: {question}")
    if problem.output_scope:
        trace.run_elimination()
    else:
        trace.lines.append("The state of each target is already known, so there is nothing to eliminate.")
    trace.lines += ["", f"  {question}"]
    trace.write_table(tuple(problem.graph.indices[name] for name in names), to_log_factors([((), probabilities)])[0][1])
    trace.lines += ["", f"Induced width: {width}. Multiplications: {multiplications:,}."]
    return Explanation("\n".join(trace.lines), probabilities, width, multiplications)


def _complete_order(network: Network, problem: EliminationProblem, order: Sequence[str], fixed: set[str]) -> list[int]:
    for position, name in enumerate(order):
        if network[name].variable.name in fixed:
            raise InputError(f"{name} is a target or is observed, so it cannot be summed out. Remove it from `order`.")
        if name in order[:position]:
            raise InputError(f"`order` lists {name} twice. Remove the duplicate.")
    hidden = set(problem.order)
    requested = [node for name in order if (node := problem.graph.indices[name]) in hidden]
    return list(dict.fromkeys([*requested, *problem.order]))


class EliminationTrace:
    """Eliminates in log space, so that no table shows an underflowed zero, and records each factor."""

    def __init__(self, problem: EliminationProblem) -> None:
        self.problem, self.graph = problem, problem.graph
        self.lines: list[str] = []
        self._step_count = 0
        self._factor_count = 0
        #: Each live factor's name, by the `id` of its array.
        self._factor_names: dict[int, str] = {}

    def sum_out_hidden_variables(self) -> list[Factor]:
        problem, kept = self.problem, set(self.problem.nodes)
        if dropped := [node for node in range(len(self.graph.nodes)) if node not in kept]:
            self._write_heading("Prune")
            names = self._format_names(dropped)
            self.lines.append(f"  The tables of {names} cannot change the answer, and are left out.")
        self._write_heading("Restrict each table to the evidence")
        factors = to_log_factors(problem.build_factors())
        for node, factor in zip(problem.nodes, factors, strict=True):
            self._write_factor(factor, self._format_conditional(node))
        if problem.order:
            self.lines += ["", f"Elimination order: {self._format_names(problem.order)}"]
        return sum_out_variables(factors, problem.order, self._eliminate_variable)

    def run_elimination(self) -> None:
        problem, remaining = self.problem, self.sum_out_hidden_variables()
        if len(remaining) > 1:
            self._write_heading("Multiply the remaining factors")
            remaining = [self._multiply_factors(remaining)]
        self._write_heading("Normalise")
        log_values = remaining[0][1]
        total = _format_from_log(float(log_sum_exp(log_values, tuple(range(len(problem.output_scope))))))
        self.lines.append(f"  Divide {self._factor_names[id(log_values)]} by its sum, Z = {total}.")

    def write_table(self, scope: Scope, log_values: np.ndarray) -> None:
        keys = product(*(self.graph.nodes[node].variable.states for node in scope))
        rows = [[*(self.graph.names[node] for node in scope), "value"]]
        cells = zip(log_values.flat[:MAX_TABLE_ROWS].tolist(), keys, strict=False)
        rows += [[*key, _format_from_log(log_value)] for log_value, key in cells]
        self.lines += format_table(rows, log_values.size)

    def _eliminate_variable(self, bucket: list[Factor], output_scope: Scope) -> np.ndarray:
        (node,) = set(merge_scopes(scope for scope, _ in bucket)) - set(output_scope)
        name = self.graph.names[node]
        self._write_heading(f"Eliminate {name}")
        product_factor = self._multiply_factors(bucket) if len(bucket) > 1 else bucket[0]
        log_values = np.array(log_sum_product([product_factor], output_scope))
        formula = f"Σ_{name} {self._factor_names[id(product_factor[1])]}"
        self._write_factor((output_scope, log_values), formula, "Sum out: ")
        return log_values

    def _multiply_factors(self, factors: list[Factor]) -> Factor:
        scope = merge_scopes(scope for scope, _ in factors)
        product_factor = scope, log_sum_product(factors, scope)
        formula = " × ".join(self._factor_names[id(log_values)] for _, log_values in factors)
        self._write_factor(product_factor, formula, "Multiply: ")
        return product_factor

    def _write_factor(self, factor: Factor, formula: str, action: str = "") -> None:
        self._factor_count += 1
        name = self._factor_names[id(factor[1])] = f"φ{self._factor_count}({self._format_names(factor[0])})"
        self.lines.append(f"  {action}{name} = {formula}")
        self.write_table(*factor)

    def _write_heading(self, title: str) -> None:
        self._step_count += 1
        self.lines += ["", f"Step {self._step_count}. {title}"]

    def _format_conditional(self, node: int) -> str:
        *parents, child = (self._format_variable(member) for member in self.graph.families[node])
        if node in self.graph.tilt_evidence:
            return f"the steering weight of {', '.join(parents)}"
        return f"P({child} | {', '.join(parents)})" if parents else f"P({child})"

    def _format_variable(self, node: int) -> str:
        variable = self.graph.nodes[node].variable
        evidence = self.problem.evidence
        return f"{variable.name}={variable.states[evidence[node]]}" if node in evidence else variable.name

    def _format_names(self, nodes: Sequence[int]) -> str:
        suffix = f" and {len(nodes) - _MAX_LISTED_NAMES:,} more" if len(nodes) > _MAX_LISTED_NAMES else ""
        return ", ".join(self.graph.names[node] for node in nodes[:_MAX_LISTED_NAMES]) + suffix


def _format_from_log(log_value: float) -> str:
    """Format exp(`log_value`) to six significant digits, even below the range of a float."""
    if log_value > -700 or log_value == -math.inf:
        return f"{math.exp(log_value):.6g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    return f"{10**fraction:.6g}e{exponent:.0f}"
