"""Fixed logit terms that bias the hidden variables towards the evidence, before a proposal is trained."""

from collections.abc import Iterable, Sequence

import numpy as np

from bayesmill.inference.exact.factors import log_sum_exp
from bayesmill.inference.sampling.assembler import build_code_grid, get_family
from bayesmill.inference.sampling.conditions import (
    ConditionedNetwork,
    LogTable,
    compute_log_factor,
    get_constraints,
    restrict_table,
)
from bayesmill.inference.sampling.program import SamplingProgram
from bayesmill.network.nodes import LogitNode, Node, Term
from bayesmill.seeding import create_rng

#: For each hidden variable, in sampling order, the terms to add to its logits.
ProposalTerms = dict[str, list[Term]]

#: Replaces -inf in a proposal, which must still be able to complete a row of weight 0.
_LOG_ZERO = -1e4
_MAX_TABLE_CELLS, _MAX_MESSAGE_CELLS = 4096, 2**23
#: A message whose log-values have a smaller range is nearly constant, and is dropped.
_MIN_LOG_RANGE = 0.05
_PRIOR_ROWS, _MIN_PRIOR = 256, 1e-30


def build_local_terms(model: ConditionedNetwork) -> ProposalTerms:
    """Assign each likelihood table to the last of its variables to be sampled, where it is exact."""
    terms: ProposalTerms = {name: [] for name in model.hidden}
    ranks = {name: rank for rank, name in enumerate(terms)}
    for table in [*model.likelihoods, *_restrict_constraints(model, model.observed_logits)]:
        _assign_table(table, terms, ranks)
    return terms


def build_untrained_program(model: ConditionedNetwork, outputs: Iterable[str] = ()) -> SamplingProgram:
    """Likelihood weighting. No weight exceeds the product of the largest entries of `model.likelihoods`."""
    builder = model.start_program()
    for name, terms in build_local_terms(model).items():
        if terms:
            builder.draw_from_proposal(model.network[name], terms)
        else:
            builder.draw_node(model.network[name])
    model.score_likelihoods(builder)
    model.draw_remaining(builder, outputs)
    return builder.build_program()


def build_mini_bucket_terms(model: ConditionedNetwork, profiles: np.ndarray) -> ProposalTerms | None:
    """Propagate the likelihood tables to their ancestors. Return None if no table has a hidden variable.

    This is mini-bucket elimination in reverse sampling order. It sums over every cell, so it finds a mode that needs
    many rare states at once, which training would never sample.
    """
    tabulated = [node for node in model.observed_logits if not is_too_large_to_tabulate(model, node)]
    tables = [*model.likelihoods, *(compute_log_factor(model, node) for node in tabulated)]
    tables += _restrict_constraints(model, (node for node in model.observed_logits if node not in tabulated))
    order = _sort_depth_first(model, [name for names, _ in tables for name in names])
    terms: ProposalTerms = {name: [] for name in order}
    ranks = {name: rank for rank, name in enumerate(order)}
    for table in tables:
        _assign_table(table, terms, ranks)
    if not any(terms.values()):
        return None
    log_priors, remaining_cells = _estimate_log_priors(model, profiles), _MAX_MESSAGE_CELLS
    for name in reversed(order):
        node = model.network[name]
        for bucket in _partition_terms(model, node, terms[name]) if remaining_cells > 0 else ():
            # A node that is too large for its mini-bucket is treated as independent of its parents.
            can_join = _can_multiply(model, node, bucket)
            names, values = compute_log_factor(model, node) if can_join else ((name,), log_priors[name])
            message = _sum_out_last_axis(model, [Term(names[:-1], values), *bucket])
            if np.ptp(message[1]) > _MIN_LOG_RANGE:
                _assign_table(message, terms, ranks)
                remaining_cells -= message[1].size
    return terms


def force_state(model: ConditionedNetwork, terms: ProposalTerms, name: str, code: int) -> ProposalTerms:
    """Return `terms` with one more, which samples `name` as `code` wherever that state is possible."""
    is_other_state = np.arange(len(model.network.states(name))) != code
    return terms | {name: [*terms[name], Term((), _LOG_ZERO * is_other_state)]}


def is_too_large_to_tabulate(model: ConditionedNetwork, node: Node) -> bool:
    return isinstance(node, LogitNode) and model.count_cells(get_family(node)) > _MAX_TABLE_CELLS


def _restrict_constraints(model: ConditionedNetwork, nodes: Iterable[Node]) -> list[LogTable]:
    return [restrict_table(table, model.evidence) for node in nodes for table in get_constraints(node)]


def _assign_table(table: LogTable, terms: ProposalTerms, ranks: dict[str, int]) -> None:
    """Append `table` to the terms of its hidden variable of highest rank."""
    names, values = table
    if hidden := [name for name in names if name in ranks]:
        last = max(hidden, key=ranks.__getitem__)
        logits = np.moveaxis(np.where(values > -np.inf, values, _LOG_ZERO), names.index(last), -1)
        terms[last].append(Term(tuple(name for name in names if name != last), logits))


def _sort_depth_first(model: ConditionedNetwork, start_names: Sequence[str]) -> list[str]:
    """Return a topological order that keeps each hidden variable near its parents, and so the messages small."""
    unvisited, order = set(model.hidden), []
    stack = [(name, False) for name in reversed([*start_names, *model.hidden])]
    while stack:
        name, is_expanded = stack.pop()
        if is_expanded:
            order.append(name)
        elif name in unvisited:
            unvisited.remove(name)
            stack += [(name, True), *((parent, False) for parent in reversed(model.network[name].parents))]
    return order


def _can_multiply(model: ConditionedNetwork, node: Node, terms: Sequence[Term]) -> bool:
    """Whether the product has at most `_MAX_TABLE_CELLS` cells, or is no larger than one of its factors."""
    sizes = [term.values.size for term in terms] + ([] if isinstance(node, LogitNode) else [node.table.size])
    names = [*get_family(node), *(name for term in terms for name in term.parents)]
    return model.count_cells(names) <= max(_MAX_TABLE_CELLS, *sizes)


def _partition_terms(model: ConditionedNetwork, node: Node, terms: Iterable[Term]) -> list[list[Term]]:
    buckets: list[list[Term]] = []
    for term in terms:
        if bucket := next((bucket for bucket in buckets if _can_multiply(model, node, [*bucket, term])), None):
            bucket.append(term)
        else:
            buckets.append([term])
    return buckets


def _sum_out_last_axis(model: ConditionedNetwork, terms: Sequence[Term]) -> LogTable:
    parents = tuple(dict.fromkeys(parent for term in terms for parent in term.parents))
    grid = build_code_grid(model.network, parents)
    return parents, log_sum_exp(np.asarray(sum(term.evaluate_rows(grid) for term in terms)), (len(parents),))


def _estimate_log_priors(model: ConditionedNetwork, profiles: np.ndarray) -> dict[str, np.ndarray]:
    """Rao-Blackwellized marginals of the hidden variables. Counts of sampled states would miss the rare ones."""
    rng, log_priors = create_rng(0, "priors"), {}
    columns = {name: np.full(_PRIOR_ROWS, code) for name, code in model.evidence.items()}
    columns |= {name: np.resize(codes, _PRIOR_ROWS) for name, codes in zip(model.context_names, profiles, strict=True)}
    for name in model.hidden:
        probabilities = np.atleast_2d(model.network[name].compute_probabilities(columns))
        columns[name] = (probabilities.cumsum(axis=1)[:, :-1] <= rng.random((_PRIOR_ROWS, 1))).sum(axis=1)
        log_priors[name] = np.log(probabilities.mean(axis=0) + _MIN_PRIOR)
    return log_priors
