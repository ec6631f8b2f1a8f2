"""Marginal distributions, with intervals for parameter uncertainty and sampling error."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesmill.errors import ImpossibleEvidence, InputError
from bayesmill.inference.intervals import compute_interval
from bayesmill.inference.marginal_estimation import estimate_shares
from bayesmill.inference.marginal_query import MarginalQuery
from bayesmill.inference.method_selection import is_exact_inference_tractable
from bayesmill.inference.parameter_uncertainty import estimate_marginals_by_draw
from bayesmill.inference.posterior import compute_posterior
from bayesmill.inference.sampled_posterior import estimate_posteriors
from bayesmill.network.conditions import (
    Condition,
    Conditions,
    apply_conditions,
    encode_condition,
    encode_conditions,
    intersect_conditions,
)
from bayesmill.network.interval_scope import get_interval_scopes, get_weakest_scope
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

DEFAULT_MARGINAL_STD_ERROR = 0.002


@dataclass(frozen=True)
class MarginalEstimate:
    """Values, their standard errors, and their deviations under each parameter draw (one row per draw)."""

    values: np.ndarray
    std_errors: np.ndarray
    deviations: np.ndarray
    method: str
    #: The scope of each value's interval.
    scopes: tuple[str, ...]

    def __sub__(self, other: MarginalEstimate) -> MarginalEstimate:
        """Draws are paired, so the uncertainty that both sides share cancels."""
        draw_count = min(filter(None, (len(self.deviations), len(other.deviations))), default=0)
        # A side without draws is constant, as after an intervention on the only fitted variable.
        first, second = (side.deviations[:draw_count] if len(side.deviations) else 0 for side in (self, other))
        uncertain_sides = [side for side in (self, other) if len(side.deviations)] or [self, other]
        return MarginalEstimate(
            self.values - other.values,
            np.hypot(self.std_errors, other.std_errors),
            np.zeros((draw_count, len(self.values))) + first - second,
            combine_methods([self, other]),
            tuple(map(get_weakest_scope, zip(*(side.scopes for side in uncertain_sides), strict=True))),
        )

    def compute_interval(self, lower_bound: float = 0) -> tuple[np.ndarray, np.ndarray]:
        return compute_interval(self.values, self.values + self.deviations, self.std_errors, (lower_bound, 1))


def combine_methods(estimates: Iterable[MarginalEstimate]) -> str:
    return "exact" if all(estimate.method == "exact" for estimate in estimates) else "sampling"


def marginals(
    network: Network,
    given: Mapping[str, object] | None = None,
    *,
    intervals: bool = True,
    std_error: float = DEFAULT_MARGINAL_STD_ERROR,
    seed: int = 0,
) -> pd.DataFrame:
    """Compute the marginal distribution of every variable.

    Parameters
    ----------
    network
        The network to query.
    given
        Maps each observed variable's name to its state, or to a list of which any may hold.
    intervals
        Whether `low` and `high` include parameter uncertainty. If False, they cover only sampling error.
    std_error
        The maximum standard error of a sampled share, from 0.00001 to below 1.
    seed
        The random seed for sampling.

    Returns
    -------
    pandas.DataFrame
        One row per `variable` and `state`, with `share`, the 95% interval `low` to `high`, `std_error`, and
        `interval_scope`, which is "sampling", "teacher" or "population". `attrs["method"]` is "exact" or "sampling".
        A network with skip logic also has `share_among_asked`, `low_among_asked` and `high_among_asked`.

    Raises
    ------
    InputError
        If a name or state is unknown, or `std_error` is out of range.
    ImpossibleEvidence
        If `given` has probability 0.

    Examples
    --------
    >>> import bayesmill
    >>> marginals(bayesmill.load("asia")).query("variable == 'lung'")["share"].round(3).tolist()
    [0.055, 0.945]
    """
    estimate = estimate_marginals(network, network.names, encode_conditions(network, given), intervals, std_error, seed)
    return build_marginal_table(network, estimate)


def build_marginal_table(network: Network, estimate: MarginalEstimate) -> pd.DataFrame:
    """Return the table of `marginals`, for an `estimate` of every variable."""
    frame = build_share_frame(network, network.names, estimate)
    skipped_states = frame["variable"].map(lambda name: network[name].variable.not_asked)
    if (is_answer := skipped_states.notna() & (frame["state"] != skipped_states)).any():
        asked = restrict_to_asked(network, estimate)
        for name, values in zip(("share", "low", "high"), (asked.values, *asked.compute_interval()), strict=True):
            frame[f"{name}_among_asked"] = np.where(is_answer, values, np.nan)
    return frame


def restrict_to_asked(network: Network, estimate: MarginalEstimate) -> MarginalEstimate:
    """Divide each answer by the share that is asked, in every draw. A `not_asked` state keeps its share of everyone."""
    variants = np.vstack([estimate.values, estimate.values + estimate.deviations])
    bases, start = np.ones_like(variants), 0
    for variable in (node.variable for node in network.nodes):
        if variable.not_asked:
            answers = [start + code for code, state in enumerate(variable.states) if state != variable.not_asked]
            bases[:, answers] = variants[:, answers].sum(axis=1, keepdims=True)
        start += len(variable.states)
    bases[bases <= 0] = np.nan
    ratios = variants / bases
    return replace(
        estimate, values=ratios[0], std_errors=estimate.std_errors / bases[0], deviations=ratios[1:] - ratios[0]
    )


def build_share_frame(network: Network, names: Iterable[str], estimate: MarginalEstimate) -> pd.DataFrame:
    labels = [(name, state) for name in names for state in network.states(name)]
    low, high = estimate.compute_interval()
    frame = pd.DataFrame(labels, columns=["variable", "state"])
    frame = frame.assign(share=estimate.values, low=low, high=high, std_error=estimate.std_errors)
    frame["interval_scope"] = list(estimate.scopes)
    frame.attrs["method"] = estimate.method
    return frame


def validate_marginal_std_error(std_error: float) -> None:
    if not 1e-5 <= std_error < 1:
        raise InputError(f"`std_error` must be between 0.00001 and 1, not {std_error}.")


def estimate_marginals(
    network: Network,
    names: Iterable[str],
    conditions: Conditions,
    intervals: bool,
    std_error: float,
    seed: int,
    among_asked: bool = False,
) -> MarginalEstimate:
    """Estimate the shares of all states of `names`, concatenated in that order.

    With `among_asked`, they are also conditioned on each of `names` having been asked.
    """
    validate_marginal_std_error(std_error)
    names, bases = list(names), dict[str, Condition]()
    for variable in (network[name].variable for name in names if among_asked):
        bases[variable.name] = encode_condition(variable, set(variable.states) - {variable.not_asked})
    if (all_conditions := intersect_conditions(conditions, bases)) is None:
        raise ImpossibleEvidence(f"Nobody who matches `given` was asked {', '.join(names)}.")
    conditioned, evidence = apply_conditions(network, all_conditions)
    estimates = _estimate_shares_and_errors(conditioned, names, evidence, std_error, seed)
    shares, errors = (np.concatenate([estimates[name][part] for name in names]) for part in (0, 1))
    method = "sampling" if errors.any() else "exact"
    deviations = np.zeros((0, len(shares)))
    if intervals and network.draw_count:
        by_draw = estimate_marginals_by_draw(conditioned, names, evidence, create_rng(seed, "draws"))
        variants = np.hstack([by_draw[name] for name in names])
        deviations = variants[1:] - variants[0]
    scopes = [
        scope
        for name in names
        for scope in get_interval_scopes(network, name, conditions, intervals=intervals, among_asked=among_asked)
    ]
    return MarginalEstimate(shares, errors, deviations, method, tuple(scopes))


def _estimate_shares_and_errors(
    network: Network, names: list[str], evidence: Mapping[str, int], std_error: float, seed: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    if not evidence and not network.tilts:
        queries = [MarginalQuery(network[name].variable, np.arange(len(network.states(name)))) for name in names]
        results = estimate_shares(network, queries, std_error, create_rng(seed, "marginals"))
        return {query.name: (result.shares, result.std_errors) for query, result in results.items()}
    tractable = [name for name in names if is_exact_inference_tractable(network, [name], evidence)]
    exact = {name: compute_posterior(network, [name], evidence)[:2] for name in tractable}
    if len(exact) == len(names):
        return exact
    estimates = estimate_posteriors(network, [(name,) for name in names], evidence, std_error, seed)
    return dict(zip(names, estimates, strict=True)) | exact
