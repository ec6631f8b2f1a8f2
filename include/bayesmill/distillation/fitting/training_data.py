"""The inputs and output of a node's fit. Profiles are a matrix of state codes with one column per parent."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesmill.distillation.fitting.latent_classes import LatentClasses
from bayesmill.distillation.fitting.regression import LinearizedRegression
from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns, LogitNode, Variable


@dataclass(frozen=True, eq=False)
class NodeContext:
    """A question's node and the network fitted before it."""

    #: The preceding nodes.
    network: Network
    #: The node's variable, parents and rules, with no weights.
    blank: LogitNode
    #: On-policy samples of the profiles that have at least two allowed options, in the order drawn.
    candidate_profiles: np.ndarray
    #: True to learn the priors' variances; False for the fixed, weak prior of the reference method.
    is_efficient: bool
    seed: int
    #: For values that do not depend on the replies, since cross-validation fits each node many times.
    cache: dict[str, Any] = field(default_factory=dict)
    #: The number of options, at the end, that are outside an ordinal scale.
    off_scale_count: int = 0
    #: Derived parents that the other parents determine. Their features are zero.
    redundant_parents: frozenset[str] = frozenset()
    #: Pairs of a parent and an experiment's arm, whose interaction every family includes.
    arm_interactions: tuple[tuple[str, str], ...] = ()
    #: The parents of which every possible level gets a training call.
    covered_parents: frozenset[str] = frozenset()
    #: The model of the earlier questions' replies, if there are any.
    latent_classes: LatentClasses | None = None

    @property
    def name(self) -> str:
        return self.blank.variable.name

    @property
    def is_ordinal(self) -> bool:
        return self.blank.variable.ordinal

    @property
    def option_count(self) -> int:
        """Excludes the state "not asked"."""
        return len(self.blank.variable.states) - (self.blank.variable.not_asked is not None)

    @cached_property
    def parents(self) -> tuple[Variable, ...]:
        return tuple(self.network[name].variable for name in self.blank.parents)

    @cached_property
    def distinct_candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct `candidate_profiles` in lexicographic order, and each candidate's index among them."""
        # Sorting rows as byte strings is many times faster than np.unique along an axis. No row may be empty.
        rows = np.pad(self.candidate_profiles, ((0, 0), (0, 1))).astype(">u4", order="C")
        _, first_indices, indices = np.unique(rows.view(f"V{rows[0].nbytes}")[:, 0], True, True)
        return self.candidate_profiles[first_indices], indices

    @cached_property
    def level_shares(self) -> dict[str, np.ndarray]:
        """Each parent's distribution among the candidates."""
        pairs = zip(self.parents, self.candidate_profiles.T, strict=True)
        return {parent.name: np.bincount(codes, minlength=len(parent.states)) / len(codes) for parent, codes in pairs}

    def to_columns(self, profiles: np.ndarray) -> CodeColumns:
        return dict(zip(self.blank.parents, profiles.T, strict=True))

    def predict_probabilities(self, node: LogitNode, profiles: np.ndarray) -> np.ndarray:
        """Return an array of shape (profiles, options)."""
        shares = node.compute_probabilities(self.to_columns(profiles))[..., : self.option_count]
        return np.broadcast_to(shares, (len(profiles), self.option_count))

    def compute_option_mask(self, profiles: np.ndarray) -> np.ndarray:
        """Return True for each profile and option that the rules allow."""
        return self.predict_probabilities(self.blank, profiles) > 0


@dataclass(frozen=True, eq=False)
class TeacherAnswers:
    """The teacher's usable replies to one question, with one row per distinct profile."""

    profiles: np.ndarray
    #: The number of times that each profile was drawn.
    weights: np.ndarray
    #: Shape (profiles, options), in the study's option order. Rows sum to 1.
    probabilities: np.ndarray
    #: Each option's zero-based position in the prompt, or -1 if it was not listed.
    positions: np.ndarray

    def __len__(self) -> int:
        return len(self.profiles)

    def __getitem__(self, rows: np.ndarray | slice) -> TeacherAnswers:
        return TeacherAnswers(*(getattr(self, column.name)[rows] for column in fields(self)))

    def append_validation(self, validation: TeacherAnswers) -> TeacherAnswers:
        """Add randomly drawn replies for training. Each counts once, as a designed one does."""
        parts = (self, replace(validation, weights=np.ones(len(validation))))
        return TeacherAnswers(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(self)))

    def build_position_features(self, is_ordinal: bool) -> np.ndarray:
        """Return each option's one-hot position minus its expectation, with shape (profiles, options, positions)."""
        is_listed = self.positions >= 0
        position_range = np.arange(self.positions.max(initial=-1) + 1)
        counts = is_listed.sum(axis=1, keepdims=True)
        actual = (self.positions[..., None] == position_range).astype(float)
        if is_ordinal:
            expected = (actual + ((counts - 1 - self.positions)[..., None] == position_range)) / 2
        else:
            expected = ((position_range < counts) / np.maximum(counts, 1))[:, None, :]
        return (actual - expected) * is_listed[..., None]

    def remove_order_effect(self, is_ordinal: bool, order_effect: np.ndarray) -> TeacherAnswers:
        features = self.build_position_features(is_ordinal)[..., : len(order_effect)]
        shares = self.probabilities * np.exp(-features @ order_effect[: features.shape[-1]])
        return replace(self, probabilities=shares / shares.sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The input of a node family's `fit`. It never contains the replies that score that fit."""

    setting: NodeContext
    answers: TeacherAnswers
    #: For a fit that several families start from.
    cache: dict[str, Any] = field(default_factory=dict)
    #: False for a fit that is only scored.
    needs_draws: bool = True


@dataclass(frozen=True, eq=False)
class FittedRegression:
    """The regression behind a node, from which its posterior draws can be widened."""

    linearize: Callable[[], LinearizedRegression]
    #: Adds deviations of shape (draws, features, options) to the draws of the coefficients.
    build_node: Callable[[np.ndarray], LogitNode]


@dataclass(frozen=True, eq=False)
class NodeFit:
    """The result of a node family's `fit`."""

    node: LogitNode
    #: The logit offset of each list position. It is not part of `node`.
    order_effect: np.ndarray
    #: Posterior draws of the deviation from `order_effect`, as in `Term.draws`.
    order_draws: np.ndarray
    #: None unless `fit_features` returned this fit.
    regression: FittedRegression | None = None
