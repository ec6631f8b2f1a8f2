"""Chooses a node's family by cross-validation on its training replies."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesmill.distillation.families.ensemble import Ensemble
from bayesmill.distillation.fitting.latent_classes import LatentClasses, fit_latent_classes
from bayesmill.distillation.fitting.omitted_interactions import add_omitted_interactions
from bayesmill.distillation.fitting.regression import compute_kl_divergence
from bayesmill.distillation.fitting.training_data import NodeContext, NodeFit, TeacherAnswers, TrainingData
from bayesmill.distillation.study import ENSEMBLE_FAMILY
from bayesmill.registry import load_plugin

_FOLD_COUNT = 5
#: A difference in mean KL below the precision of any reply.
_TIE_TOLERANCE = 1e-6


def fit_node(node_context: NodeContext, answers: TeacherAnswers, families: Sequence[str]) -> NodeFit:
    return add_omitted_interactions(node_context, answers, fit_best_family(node_context, answers, families))


def fit_best_family(node_context: NodeContext, answers: TeacherAnswers, families: Sequence[str]) -> NodeFit:
    """Fit the family with the lowest validation loss. A tie goes to the first in `families`."""
    losses = np.zeros(len(families))
    if len(families) > 1 and len(answers) > 1:
        folds = np.arange(len(answers)) % _FOLD_COUNT
        for fold in np.unique(folds):
            training_data = TrainingData(node_context, answers[folds != fold], needs_draws=False)
            validation = answers[folds == fold]
            fits = (fit_family(family, training_data) for family in families)
            losses += [_compute_validation_loss(node_context, fit, validation) for fit in fits]
    best_index = int(np.argmax(losses <= losses.min() + _TIE_TOLERANCE * len(answers)))
    return fit_family(families[best_index], TrainingData(node_context, answers))


def update_latent_classes(node_context: NodeContext, replies: Mapping[str, TeacherAnswers]) -> LatentClasses | None:
    """Return the model for the next question. `replies` are those of this question and of every earlier one."""
    if not node_context.is_efficient:
        return None
    network = node_context.network.replace_node(node_context.blank)
    return fit_latent_classes(network, replies, node_context.latent_classes, node_context.seed)


def fit_family(family: str, training_data: TrainingData) -> NodeFit:
    fit: NodeFit = (Ensemble if family == ENSEMBLE_FAMILY else load_plugin("nodes", family))().fit(training_data)
    return replace(fit, node=replace(fit.node, family=family))


def _compute_validation_loss(node_context: NodeContext, fit: NodeFit, answers: TeacherAnswers) -> float:
    teacher = answers.remove_order_effect(node_context.is_ordinal, fit.order_effect).probabilities
    student = node_context.predict_probabilities(fit.node, answers.profiles)
    return float(answers.weights @ compute_kl_divergence(teacher, student))
