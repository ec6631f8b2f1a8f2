"""Scores a network on survey responses by total variation distance: toplines, subgroups and associations.

An axis named "variants" has the survey itself first, then its bootstrap replicates.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from bayesmill.errors import InputError, TooLarge
from bayesmill.inference.method_selection import is_exact_inference_tractable
from bayesmill.inference.pair_marginals import PairMarginals
from bayesmill.inference.posterior import compute_posterior
from bayesmill.network.fitted_nodes import list_question_names
from bayesmill.network.model import Network
from bayesmill.progress import track_progress
from bayesmill.seeding import create_rng
from bayesmill.simulation.analysis import agreement
from bayesmill.simulation.analysis.survey import SurveyResponses

#: A subgroup or pair with a smaller effective sample size is not scored.
MIN_RESPONDENTS = 30
MAX_VARIABLES = 250
_SAMPLE_ROW_COUNT = 1_000_000
_BLOCK_COUNT, _REPLICATE_COUNT = 200, 100


@dataclass(frozen=True)
class Bootstrap:
    """A Bayesian bootstrap of random blocks of respondents, whose cost does not grow with the survey."""

    #: Each respondent's block.
    block_ids: np.ndarray
    #: Shape (variants, blocks).
    multipliers: np.ndarray


def draw_bootstrap(respondent_count: int, rng: np.random.Generator) -> Bootstrap:
    multipliers = np.vstack([np.ones(_BLOCK_COUNT), rng.exponential(size=(_REPLICATE_COUNT, _BLOCK_COUNT))])
    return Bootstrap(rng.permutation(respondent_count) % _BLOCK_COUNT, multipliers)


def select_variables(
    network: Network, survey: SurveyResponses, by: Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """Return the variables to score, and those that define subgroups."""
    if len(survey.columns) > MAX_VARIABLES:
        raise TooLarge(f"`survey` has {len(survey.columns):,} of the variables, and the limit is {MAX_VARIABLES}.")
    # A study's context variables come from data, so scoring them would overstate the teacher's accuracy.
    fitted_names = list_question_names(network)
    if not (questions := [name for name in fitted_names if name in survey.columns]):
        raise InputError(f"`survey` has no column for any of the network's questions: {', '.join(fitted_names[:12])}.")
    if not by:
        return questions, [name for name in survey.columns if name not in questions] or questions
    for name in (group_names := [by] if isinstance(by, str) else list(dict.fromkeys(by))):
        if network[name].variable.name not in survey.columns:
            raise InputError(f"`survey` has no column {name}. Remove it from `by`.")
    return questions, group_names


class SurveyScorer:
    """In a check's record, each distance is an array over the variants, and each sampling error is a number."""

    def __init__(self, network: Network, survey: SurveyResponses, bootstrap: Bootstrap, seed: int) -> None:
        self._network, self._survey, self._bootstrap = network, survey, bootstrap
        self._compute_joint, self._rng = _build_joint_function(network, survey, seed), create_rng(seed, "backtest")

    def iterate_checks(self, questions: Sequence[str], group_names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yield the record of each check. That of a topline or subgroup has its states' records under "shares"."""
        pairs = [pair for pair in combinations(self._survey.columns, 2) if set(pair) & set(questions)]
        with track_progress("Backtest", len(questions) + len(pairs)) as advance:
            for name in questions:
                counts, squares = self._sum_weights([name])
                if counts.any():
                    key = {"check": "toplines", "variable": name}
                    yield key | self._score_shares(name, counts, squares, self._compute_joint(name))
                for group_name in (other for other in group_names if other != name):
                    yield from self._score_subgroups(name, group_name)
                advance(1)
            for pair in pairs:
                yield from self._score_association(*pair)
                advance(1)

    def _score_shares(self, name: str, counts: np.ndarray, squares: np.ndarray, mass: np.ndarray) -> dict[str, Any]:
        observed, predicted, marginal = map(_normalize_mass, (counts, mass, self._compute_joint(name)))
        size = _compute_kish_size(counts[0], squares)
        states = [self._network.states(name)[code] for code in self._survey.response_codes[name]]
        shares = [
            {"state": state, "survey": survey_share, "network": network_share}
            for state, survey_share, network_share in zip(states, observed[0], predicted, strict=True)
        ]
        distances = agreement.compute_share_distances(observed, predicted, marginal, size, self._rng)
        return {"respondents": size, "shares": shares, **distances}

    def _score_subgroups(self, name: str, group_name: str) -> Iterator[dict[str, Any]]:
        (counts, squares), joint = self._sum_weights([group_name, name]), self._compute_joint(group_name, name)
        if (total_size := _compute_kish_size(counts[0], squares)) < MIN_RESPONDENTS:
            return
        centered, centered_baseline = agreement.compute_centered_distances(counts, joint)
        for index, code in enumerate(self._survey.response_codes[group_name]):
            if _compute_kish_size(counts[0, index], squares[index]) < MIN_RESPONDENTS:
                continue
            record = self._score_shares(name, counts[:, index], squares[index], joint[index])
            # A subgroup is part of the topline, so the two share some of their sampling error.
            group_share = counts[0, index].sum() / counts[0].sum()
            variance_ratio = 1 - 2 * group_share + record["respondents"] / total_size
            yield record | {
                "check": "subgroups",
                "variable": name,
                "by": group_name,
                "group": self._network.states(group_name)[code],
                "centered": centered[:, index],
                "centered_independence": centered_baseline[:, index],
                "centered_sampling_error": record["sampling_error"] * np.sqrt(max(0, variance_ratio)),
            }

    def _score_association(self, first: str, second: str) -> Iterator[dict[str, Any]]:
        counts, squares = self._sum_weights([first, second])
        size, is_observed = _compute_kish_size(counts[0], squares), counts[0] > 0
        if size >= MIN_RESPONDENTS and min(is_observed.any(axis=0).sum(), is_observed.any(axis=1).sum()) > 1:
            joint, observed = self._compute_joint(first, second), counts / counts.sum(axis=(1, 2), keepdims=True)
            yield (
                {"check": "associations", "variable": second, "by": first, "respondents": size}
                | agreement.compute_association_distances(observed, joint, size, self._rng)
                | {"survey_v": agreement.compute_cramers_v(counts[0]), "network_v": agreement.compute_cramers_v(joint)}
            )

    def _sum_weights(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return per cell the weights' sum in each variant, and their sum of squares, over those who answered."""
        survey, bootstrap = self._survey, self._bootstrap
        # Index 0 of each axis collects those who did not answer.
        shape = [len(survey.response_codes[name]) + 1 for name in names]
        cells, cell_count = np.zeros(len(survey.weights), np.intp), math.prod(shape)
        for name, size in zip(names, shape, strict=True):
            cells = cells * size + survey.columns[name] + 1
        by_block = np.bincount(bootstrap.block_ids * cell_count + cells, survey.weights, _BLOCK_COUNT * cell_count)
        answered = (slice(1, None),) * len(names)
        by_block = by_block.reshape(_BLOCK_COUNT, *shape)[:, *answered]
        counts = (bootstrap.multipliers @ by_block.reshape(_BLOCK_COUNT, -1)).reshape(-1, *by_block.shape[1:])
        return counts, np.bincount(cells, survey.weights**2, cell_count).reshape(shape)[answered]


def _compute_kish_size(weight_sums: np.ndarray, squared_weight_sums: np.ndarray) -> float:
    return weight_sums.sum() ** 2 / squared_weight_sums.sum() if weight_sums.any() else 0


def _build_joint_function(network: Network, survey: SurveyResponses, seed: int) -> Callable[..., np.ndarray]:
    """Return a cached function from variable names to their joint mass, restricted to `survey.response_codes`."""

    @cache
    def sample_pairs() -> PairMarginals:
        return PairMarginals(network, list(survey.columns), _SAMPLE_ROW_COUNT, seed)

    @cache
    def compute_joint(*names: str) -> np.ndarray:
        if is_exact_inference_tractable(network, names, {}):
            table = compute_posterior(network, names, {}).probabilities
        else:
            table = sample_pairs().get_table(names)
        return table[np.ix_(*(survey.response_codes[name] for name in names))]

    return compute_joint


def _normalize_mass(mass: np.ndarray) -> np.ndarray:
    """`mass` is all zeros, and stays so, for a surveyed subgroup that has probability 0 in the network."""
    return mass / mass.sum(axis=-1, keepdims=True) if mass.any() else mass
