"""Scores the fitted nodes against held-out replies, before calibration to toplines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmill.distillation.elicitation.allocation import count_reserved_profiles
from bayesmill.distillation.elicitation.elicitor import ElicitationResult
from bayesmill.distillation.fidelity import jackknife, metrics
from bayesmill.distillation.fidelity.full_conditionals import compute_full_conditionals
from bayesmill.distillation.fitting.family_selection import fit_family
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TeacherAnswers, TrainingData
from bayesmill.distillation.study import TrainingSpec
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode
from bayesmill.seeding import create_rng

TableRow = dict[str, Any]
_CURVE_FRACTIONS = (0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True, eq=False)
class TrainedNode:
    node_context: NodeContext
    fit: NodeFit
    train: ElicitationResult
    holdout: ElicitationResult
    #: Whether `fit` was trained on `holdout` too.
    is_cross_validated: bool = False
    #: Predictions for `holdout` by fits without those replies, if it is a random sample that `fit` was trained on.
    out_of_fold: np.ndarray | None = None

    @property
    def training_call_count(self) -> int:
        return self.train.profile_count + self.is_cross_validated * self.holdout.profile_count

    @property
    def name(self) -> str:
        return self.node_context.name

    def adjust_probabilities(self, answers: TeacherAnswers) -> np.ndarray:
        """Remove the fitted effect of option order from the teacher's probabilities."""
        return answers.remove_order_effect(self.node_context.is_ordinal, self.fit.order_effect).probabilities


@dataclass(frozen=True, eq=False)
class _TestSet:
    node: TrainedNode
    profiles: np.ndarray
    teacher: np.ndarray
    #: Row 0 has the profiles' weights, and the other rows are replicates: jackknife if cross-validated, else bootstrap.
    weights: np.ndarray
    is_held_out: bool

    def score_node(self, node: LogitNode) -> np.ndarray:
        student = self.node.out_of_fold if node is self.node.fit.node else None
        if student is None:
            student = self.node.node_context.predict_probabilities(node, self.profiles)
        return metrics.compute_metrics(metrics.compute_sufficient_statistics(self.teacher, student, self.weights))


def compute_forward_fidelity(nodes: Sequence[TrainedNode], training: TrainingSpec) -> list[TableRow]:
    """Return a row per question, then their mean. In-sample scores enter the mean only if none is held out."""
    test_sets = list(_iterate_test_sets(nodes, training))
    scores = {test_set: test_set.score_node(test_set.node.fit.node) for test_set in test_sets}

    def build_row(name: str | None, group: list[_TestSet]) -> TableRow:
        counts = {"profiles": sum(len(test_set.profiles) for test_set in group), "held_out": group[0].is_held_out}
        summary = _summarize_mean([scores[test_set] for test_set in group], training)
        return {"node": name, "split": "holdout", **counts, **summary}

    rows = [build_row(test_set.node.name, [test_set]) for test_set in test_sets]
    held_out_sets = [test_set for test_set in test_sets if test_set.is_held_out]
    return [*rows, build_row(None, held_out_sets or test_sets)] if rows else []


def _summarize_mean(scores: Sequence[np.ndarray], training: TrainingSpec) -> TableRow:
    """Summarize the mean over questions. Each of `scores` has a question's estimate, then its replicates."""
    if not training.is_cross_validated:
        return metrics.summarize_metrics(metrics.average_finite_values(scores))
    estimates = np.array([rows[0] for rows in scores])
    counts = np.maximum(np.isfinite(estimates).sum(axis=0), 1)
    changes = [(rows[1:] - rows[0]) / counts for rows in scores]
    return jackknife.summarize_jackknife(metrics.average_finite_values(estimates), changes)


def fit_curve_nodes(node: TrainedNode) -> list[tuple[int, LogitNode]]:
    """Return a reply count and the node's family fitted to that many, for each of `_CURVE_FRACTIONS`."""
    cache, family = node.node_context.cache, node.fit.node.family
    reply_count = len(node.train.answers) + node.is_cross_validated * len(node.holdout.answers)
    subsets = [node.train.answers[: max(round(fraction * reply_count), 1)] for fraction in _CURVE_FRACTIONS[:-1]]
    if "curve_nodes" not in cache:
        fits = (fit_family(family, TrainingData(node.node_context, answers, needs_draws=False)) for answers in subsets)
        cache["curve_nodes"] = [fit.node for fit in fits]
    return [*zip(map(len, subsets), cache["curve_nodes"], strict=True), (reply_count, node.fit.node)]


def compute_learning_curves(
    nodes: Sequence[TrainedNode], training: TrainingSpec, parameter_count: int
) -> list[TableRow]:
    """Refit each node's family to the first `_CURVE_FRACTIONS` of its training replies, and score each fit."""
    test_sets = [test_set for test_set in _iterate_test_sets(nodes, training) if test_set.is_held_out]
    multiple, rows = training.multiple or sum(node.training_call_count for node in nodes) / parameter_count, []
    curves = [fit_curve_nodes(test_set.node) for test_set in test_sets]
    for index, fraction in enumerate(_CURVE_FRACTIONS if test_sets else ()):
        points: list[tuple[str | None, int, Sequence[np.ndarray]]] = []
        for test_set, curve in zip(test_sets, curves, strict=True):
            call_count, fitted_node = curve[index]
            points.append((test_set.node.name, call_count, [test_set.score_node(fitted_node)]))
        _, call_counts, node_scores = zip(*points, strict=True)
        points.append((None, sum(call_counts), [scores for (scores,) in node_scores]))
        rows += [
            {"node": name, "multiple": fraction * multiple, "calls": count} | _summarize_mean(scores, training)
            for name, count, scores in points
        ]
    return rows


def compute_reverse_fidelity(
    nodes: Sequence[TrainedNode],
    training: TrainingSpec,
    networks: Mapping[str, Network],
    replies: Mapping[str, ElicitationResult],
) -> list[TableRow]:
    """Return at most one row. Each question has few profiles, so the statistics are pooled over questions."""
    statistics, profile_count = [], 0
    students = compute_full_conditionals(networks, {name: reply.answers.profiles for name, reply in replies.items()})
    for node in nodes:
        if answers := replies[node.name].answers:
            teacher, student = node.adjust_probabilities(answers), students[node.name]
            if training.reverse_holdout is None:
                weights = jackknife.omit_each_profile(answers.weights)
            else:
                rng = create_rng(node.node_context.seed, "reverse bootstrap")
                weights = metrics.resample_weights(answers.weights, rng)
            statistics.append(metrics.compute_sufficient_statistics(teacher, student, weights))
            profile_count += len(answers)
    if not statistics:
        return []
    if training.reverse_holdout is None:
        summary = jackknife.summarize_pooled_jackknife(statistics)
    else:
        summary = metrics.summarize_metrics(metrics.compute_metrics(np.sum(statistics, axis=0)))
    return [{"node": None, "split": "reverse", "profiles": profile_count, "held_out": True, **summary}]


def _iterate_test_sets(nodes: Sequence[TrainedNode], training: TrainingSpec) -> Iterator[_TestSet]:
    for node in nodes if training.holdout != 0 else ():
        train, holdout = node.train.answers, node.holdout.answers
        if node.out_of_fold is not None:
            weights = jackknife.omit_each_profile(holdout.weights)
            yield _TestSet(node, holdout.profiles, node.adjust_probabilities(holdout), weights, is_held_out=True)
            continue
        distinct, indices = node.node_context.distinct_candidates
        if count_reserved_profiles(len(distinct), training.holdout or 0) and holdout:
            weights = metrics.resample_weights(holdout.weights, create_rng(node.node_context.seed, "bootstrap"))
            yield _TestSet(node, holdout.profiles, node.adjust_probabilities(holdout), weights, is_held_out=True)
            continue
        # With no reserved profiles, all are scored by population share. That is not a sample, so it has no bootstrap.
        profiles = np.vstack([train.profiles, holdout.profiles])
        teacher = np.vstack([node.adjust_probabilities(train), node.adjust_probabilities(holdout)])
        frequencies = dict(zip(map(tuple, distinct.tolist()), np.bincount(indices), strict=True))
        weights = np.array([[frequencies.get(tuple(profile), 1) for profile in profiles.tolist()]], float)
        yield _TestSet(node, profiles, teacher, weights, is_held_out=False)
