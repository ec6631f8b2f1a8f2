"""Answers marginal queries: exactly where that is tractable, and otherwise to a given standard error."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesmill.errors import ImpossibleEvidence, TooLarge
from bayesmill.inference.marginal_query import MarginalQuery
from bayesmill.inference.method_selection import is_exact_inference_tractable, select_sampled_variables
from bayesmill.inference.posterior import compute_posterior
from bayesmill.inference.sampling.lattice.control_variates import ControlVariateEstimator, estimate_ratios
from bayesmill.inference.sampling.lattice.sampler import BATCH_ROWS, BatchShape, LatticeSampler
from bayesmill.network.conditions import apply_conditions
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from bayesmill.progress import logger

#: With fewer replicates, the variance between them is too noisy to give a standard error.
_MIN_REPLICATES = 12
#: On a large network, that many full lattices are far more accurate than a calibration needs.
_LARGE_NETWORK_SHAPE = BatchShape(point_count=2039, replicate_count=4)
#: This many batches take less time than training an importance sampling proposal.
_BREAK_EVEN_BATCHES = 100
_MIN_EFFECTIVE_SIZE = 5_000


@dataclass(frozen=True)
class MarginalQueryResult:
    #: One value per queried state. NaN if the query's base has probability 0.
    shares: np.ndarray
    std_errors: np.ndarray
    is_exact: bool


def group_by_evidence[Q: MarginalQuery](
    network: Network, queries: Iterable[Q]
) -> list[tuple[Network, dict[str, int], list[Q]]]:
    """Group `queries` by subgroup, each with the network and evidence that condition on it."""
    groups: dict[frozenset, list[Q]] = {}
    for query in queries:
        groups.setdefault(frozenset(query.given.items()), []).append(query)
    return [(*apply_conditions(network, group[0].given), group) for group in groups.values()]


def condition_on_base(network: Network, query: MarginalQuery) -> Network:
    """Add a tilt that gives probability 0 to the states outside `query.base`."""
    base_tilt = Term((query.name,), np.where(query.base, 0, -np.inf)[:, None])
    return replace(network, tilts=(*network.tilts, base_tilt))


def estimate_shares[Q: MarginalQuery](
    network: Network, queries: Sequence[Q], std_error: float, rng: np.random.Generator
) -> dict[Q, MarginalQueryResult]:
    """Answer each query by the first method that applies: elimination, quasi-Monte Carlo, importance sampling."""
    results: dict[Q, MarginalQueryResult] = {}
    positions = {name: index for index, name in enumerate(network.order)}
    for conditioned, given, group in group_by_evidence(network, queries):
        pending = sorted(group, key=lambda query: -positions[query.name])
        sampled_names = select_sampled_variables(conditioned, [query.name for query in pending], given)
        results |= {
            query: _compute_exact(conditioned, query, given) for query in pending if query.name not in sampled_names
        }
        if not (pending := [query for query in pending if query not in results]):
            continue
        results |= _estimate_by_lattice(LatticeSampler(conditioned, sampled_names, given), pending, std_error, rng)
        for query in pending:
            if query not in results and is_exact_inference_tractable(conditioned, [query.name], given):
                results[query] = _compute_exact(conditioned, query, given)
        if pending := [query for query in pending if query not in results]:
            results |= _estimate_by_importance_sampling(conditioned, given, pending, std_error, rng)
    return results


def _compute_exact(network: Network, query: MarginalQuery, evidence: Mapping[str, int]) -> MarginalQueryResult:
    try:
        mass = compute_posterior(network, [query.name], evidence).probabilities
    except ImpossibleEvidence:
        mass = np.zeros(len(query.base))
    return MarginalQueryResult(query.compute_shares(mass), np.zeros(len(query.states)), is_exact=True)


def _estimate_by_importance_sampling[Q: MarginalQuery](
    network: Network, given: Mapping[str, int], queries: list[Q], std_error: float, rng: np.random.Generator
) -> dict[Q, MarginalQueryResult]:
    """Slower to start than the lattice, but the proposal adapts to a subgroup of any probability."""
    # Deferred because it imports numba, which the other methods do not need.
    from bayesmill.inference.sampling.posterior import estimate_posterior_marginals

    groups = [(condition_on_base(network, query), [query]) for query in queries if query.among_asked]
    if full_base_queries := [query for query in queries if not query.among_asked]:
        groups.append((network, full_base_queries))
    results = {}
    for conditioned, group in groups:
        names = [query.name for query in group]
        logger.info("Estimating %s to a standard error of %.2g", ", ".join(map(str, group)), std_error)
        try:
            estimates = estimate_posterior_marginals(conditioned, given, std_error, int(rng.integers(2**62)), names)
        except ImpossibleEvidence:
            estimates = {name: (np.zeros(network.get_shape([name])),) * 2 for name in names}
        except TooLarge:
            raise TooLarge(
                f"Estimating {group[0]} to a standard error of {std_error:.2g} would take too many rows. "
                "Set fewer targets at once, or targets closer to the network's current shares."
            ) from None
        for query in group:
            mass, errors = estimates[query.name]
            results[query] = MarginalQueryResult(query.compute_shares(mass), errors[query.states], is_exact=False)
    return results


def _estimate_by_lattice[Q: MarginalQuery](
    lattice: LatticeSampler, queries: list[Q], std_error: float, rng: np.random.Generator
) -> dict[Q, MarginalQueryResult]:
    """Omits each query that needs more lattice rows than independent draws from its subgroup would."""
    if (pilot := lattice.draw_sample(rng)).has_rare_evidence:
        return {}
    estimator = ControlVariateEstimator(lattice, [(query.name,) for query in queries], pilot)
    max_batches = max(_BREAK_EVEN_BATCHES, 0.25 / std_error**2 / BATCH_ROWS)
    shape = _LARGE_NETWORK_SHAPE if lattice.layout.uses_kernel else BatchShape()
    batch_count = _MIN_REPLICATES // shape.replicate_count
    while True:
        for _ in range(batch_count - estimator.batch_count):
            estimator.add_batch(lattice.draw_sample(rng, shape))
        results, required_batches = {}, {}
        for query in queries:
            masses = estimator.get_masses((query.name,))
            results[query] = result = _estimate_query(query, masses)
            # When a few rows hold all of the base's weight, the batches can agree by chance.
            effective_size = estimator.effective_size * masses[:, query.base].sum() / (estimator.weight_sum or 1)
            size_ratio = _MIN_EFFECTIVE_SIZE / effective_size if effective_size > 0 else np.inf
            required_batches[query] = batch_count * max(size_ratio, (result.std_errors.max() / std_error) ** 2)
        queries = [query for query in queries if required_batches[query] <= max_batches]
        if (max_required := max((required_batches[query] for query in queries), default=0)) <= batch_count:
            return {query: results[query] for query in queries}
        # An early estimate of the error is noisy, so draw only half of the missing batches before checking again.
        batch_count = min(2 * batch_count, batch_count + 1 + int((max_required - batch_count) / 2))


def _estimate_query(query: MarginalQuery, masses: np.ndarray) -> MarginalQueryResult:
    _, std_errors = estimate_ratios(masses[:, query.states], masses[:, query.base].sum(axis=1, keepdims=True))
    return MarginalQueryResult(query.compute_shares(masses.sum(axis=0).clip(0)), std_errors, is_exact=False)
