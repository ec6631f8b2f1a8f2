"""Sampled posteriors: by likelihood weighting where that is enough, and otherwise by importance sampling."""

from collections.abc import Mapping, Sequence

from bayesmill.inference.exact.indexed_graph import get_graph
from bayesmill.inference.sampling.accumulator import PosteriorEstimate
from bayesmill.inference.sampling.lattice.posterior import estimate_by_likelihood_weighting
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng


def estimate_posteriors(
    network: Network, scopes: Sequence[tuple[str, ...]], evidence: Mapping[str, int], std_error: float, seed: int
) -> list[PosteriorEstimate]:
    """Return P(scope | evidence) for each of `scopes`, from one sample, with standard errors of at most `std_error`."""
    # On tables alone, the importance sampler is faster per row, and usually needs no training.
    if get_graph(network).untabulated:
        rng = create_rng(seed, "likelihood weighting")
        if estimates := estimate_by_likelihood_weighting(network, scopes, evidence, std_error, rng):
            return estimates
    # Deferred because it imports numba.
    from bayesmill.inference.sampling.posterior import estimate_scopes

    return estimate_scopes(network, scopes, evidence, std_error, seed)
