"""The fitting shared by node families: a family builds `Features`, and `fit_features` returns the fitted node."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import linalg

from bayesmill.distillation.fitting.priors import GaussianPrior, PriorCovariance
from bayesmill.distillation.fitting.regression import (
    RegressionProblem,
    RegressionSolution,
    solve_regression,
)
from bayesmill.distillation.fitting.training_data import FittedRegression, NodeContext, NodeFit, TrainingData
from bayesmill.network.nodes import HiddenUnits, LogitNode, Term
from bayesmill.seeding import create_rng

#: Draws are most of a stored network, and rounding them cuts its size by two thirds. A pair's are the most numerous.
_DRAW_DECIMALS, _PAIR_DRAW_DECIMALS = 3, 2


@dataclass(frozen=True, eq=False)
class Features:
    """Functions of the parents, each of which gets a weight for every option."""

    #: Their outputs are summed. The last axis is over features, where a node's is over options.
    summands: tuple[Term | HiddenUnits, ...]
    #: The priors of the weights. Together their directions must span all the features.
    priors: tuple[GaussianPrior, ...]

    @property
    def count(self) -> int:
        return len(self.priors[0].directions)

    def evaluate_profiles(self, node_context: NodeContext, profiles: np.ndarray) -> np.ndarray:
        columns = node_context.to_columns(profiles)
        values = np.zeros((len(profiles), self.count))
        for summand in self.summands:
            values += summand.evaluate_rows(columns)
        return values


_INTERCEPT = Features((Term((), np.ones(1)),), (GaussianPrior(np.eye(1), 25.0, None),))


@cache
def build_helmert_matrix(level_count: int) -> np.ndarray:
    """Return orthonormal contrasts of shape (levels - 1, levels). The array is shared, so it is read-only."""
    matrix = linalg.helmert(level_count)
    matrix.flags.writeable = False
    return matrix


def evaluate_training_features(training_data: TrainingData, features: Features) -> np.ndarray:
    """Return `features` at the profiles of the replies. Nested fits share the result."""
    values = training_data.cache.setdefault("feature_values", {})
    if features not in values:
        values[features] = features.evaluate_profiles(training_data.setting, training_data.answers.profiles)
    return values[features]


def interaction(node_context: NodeContext, *names: str) -> Features:
    """Build the interaction features of some parents, excluding their lower-order effects.

    Parameters
    ----------
    node_context
        The `setting` of the training data that a family's `fit` receives.
    *names
        The names of the parents.

    Returns
    -------
    Features
        The products of the parents' centered contrasts, to pass to `fit_features`.
    """
    values = np.ones(1)
    for name in names:
        contrasts = build_centered_contrasts(node_context, name)
        values = np.einsum("...f,lg->...lfg", values, contrasts).reshape(*values.shape[:-1], len(contrasts), -1)
    return Features((Term(names, values),), (GaussianPrior(np.eye(values.shape[-1]), 0.03, "interaction"),))


def build_centered_contrasts(node_context: NodeContext, name: str) -> np.ndarray:
    """Return Helmert contrasts of shape (levels, levels - 1), centered over the candidate profiles."""
    shares = node_context.level_shares[name]
    contrasts = build_helmert_matrix(len(shares)).T * (name not in node_context.redundant_parents)
    return contrasts - shares @ contrasts


def _build_arm_features(node_context: NodeContext) -> list[Features]:
    """Let the effect of an experiment's stimulus vary with each parent that precedes it."""
    if "arm_features" not in node_context.cache:
        pairs = [pair for pair in node_context.arm_interactions if len(node_context.network.states(pair[0])) > 1]
        node_context.cache["arm_features"] = [
            replace(features, priors=(replace(features.priors[0], group="arm"),))
            for features in (interaction(node_context, *pair) for pair in pairs)
        ]
    return list(node_context.cache["arm_features"])


def fit_features(training_data: TrainingData, feature_sets: Sequence[Features]) -> NodeFit:
    """Fit a logit node by minimizing the forward KL divergence from the teacher.

    The intercept, the question's rules, an experiment's interactions and the effect of option order are added.

    Parameters
    ----------
    training_data
        The argument of a family's `fit`.
    feature_sets
        The results of `main_effects` and `interaction`, or other `Features`.

    Returns
    -------
    NodeFit
        The fitted node with its posterior draws, which is what a family's `fit` returns.

    Examples
    --------
    >>> from bayesmill.distillation.families.main_effects import main_effects
    >>> class FirstTwoInteract:
    ...     def fit(self, training_data):
    ...         setting = training_data.setting
    ...         pair = interaction(setting, *setting.blank.parents[:2])
    ...         return fit_features(training_data, [main_effects(setting), pair])
    """
    return build_node_fit(training_data, feature_sets, solve_features(training_data, feature_sets))


def _add_required_features(node_context: NodeContext, feature_sets: Sequence[Features]) -> list[Features]:
    return [_INTERCEPT, *_build_arm_features(node_context), *feature_sets]


def solve_features(
    training_data: TrainingData, feature_sets: Sequence[Features], start: RegressionSolution | None = None
) -> RegressionSolution:
    """`start` is the solution for a prefix of `feature_sets`. The features of `feature_sets` are the last rows."""
    node_context, answers = training_data.setting, training_data.answers
    feature_sets = _add_required_features(node_context, feature_sets)
    if "option_mask" not in training_data.cache:
        training_data.cache["option_mask"] = node_context.compute_option_mask(answers.profiles)
    problem = RegressionProblem(
        np.hstack([evaluate_training_features(training_data, features) for features in feature_sets]),
        answers.build_position_features(node_context.is_ordinal),
        training_data.cache["option_mask"],
        answers.probabilities,
        answers.weights,
    )
    prior = PriorCovariance([features.priors for features in feature_sets])
    return solve_regression(
        problem, prior, node_context.is_ordinal, node_context.is_efficient, node_context.off_scale_count, start
    )


def build_node_fit(
    training_data: TrainingData,
    feature_sets: Sequence[Features],
    solution: RegressionSolution,
    dropped_sets: Container[Features] = (),
) -> NodeFit:
    """Convert the result of `solve_features` to a node without `dropped_sets`, and with draws if they are needed."""
    node_context = training_data.setting
    draws, order_draws = np.zeros((0, *solution.coefficients.shape)), np.zeros((0, len(solution.order_effect)))
    if training_data.needs_draws:
        draws, order_draws = solution.sample_deviations(create_rng(node_context.seed, "draws"))

    def build_node(extra_draws: np.ndarray | float = 0.0) -> LogitNode:
        weights = np.concatenate([solution.coefficients[None], draws + extra_draws])
        return _build_node(node_context, _add_required_features(node_context, feature_sets), weights, dropped_sets)

    return NodeFit(build_node(), solution.order_effect, order_draws, FittedRegression(solution.linearize, build_node))


def round_draws(draws: np.ndarray, parents: Sequence[str] = ()) -> np.ndarray:
    # Adding 0 turns -0.0 into 0.0, which is shorter.
    return draws.round(_PAIR_DRAW_DECIMALS if len(parents) > 1 else _DRAW_DECIMALS) + 0.0


def _build_node(
    node_context: NodeContext, feature_sets: Sequence[Features], weights: np.ndarray, dropped_sets: Container[Features]
) -> LogitNode:
    """`weights` has the estimate, then its posterior draws."""
    blank = node_context.blank
    # "Not asked" gets a zero weight, since only the rules determine it.
    weights = np.pad(weights, ((0, 0), (0, 0), (0, len(blank.variable.states) - node_context.option_count)))
    tables: dict[tuple[str, ...], np.ndarray] = {}
    units = []
    ends = np.cumsum([features.count for features in feature_sets])
    for features, block in zip(feature_sets, np.split(weights, ends[:-1], axis=1), strict=True):
        for summand in () if features in dropped_sets else features.summands:
            if isinstance(summand, HiddenUnits):
                readouts = summand.readout @ block
                units.append(replace(summand, readout=readouts[0], draws=round_draws(readouts[1:])))
            elif node_context.redundant_parents.isdisjoint(summand.parents):
                shape = summand.values.shape[:-1]
                values = (summand.values.reshape(math.prod(shape), -1) @ block).reshape(len(block), *shape, -1)
                tables[summand.parents] = tables.get(summand.parents, 0) + values
    terms = [Term(parents, values[0].copy(), round_draws(values[1:], parents)) for parents, values in tables.items()]
    return replace(blank, terms=(*terms, *blank.terms), units=tuple(units))
