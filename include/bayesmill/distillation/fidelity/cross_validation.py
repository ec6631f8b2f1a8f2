"""Predicts each randomly drawn reply from a fit without it, so that the final fit can use every reply."""

import math

import numpy as np

from bayesmill.distillation.elicitation.allocation import count_reserved_profiles
from bayesmill.distillation.fitting.family_selection import fit_family
from bayesmill.distillation.fitting.training_data import NodeContext, TeacherAnswers, TrainingData

#: A fold omits at most this fraction of the replies, so that its fit is nearly as good as the final one.
_MAX_FOLD_FRACTION = 0.07
_MAX_FOLD_COUNT = 4


def predict_out_of_fold(
    node_context: NodeContext, family: str, designed: TeacherAnswers, validation: TeacherAnswers
) -> np.ndarray | None:
    """Return probabilities for the profiles of `validation`, or None if the node has too few for a random sample."""
    if not count_reserved_profiles(len(node_context.distinct_candidates[0]), len(validation)):
        return None
    fraction, rows = len(validation) / (len(designed) + len(validation)), np.arange(len(validation))
    predictions = np.zeros(validation.probabilities.shape)
    # Folds are contiguous, since the arms of one profile are adjacent.
    for fold in np.array_split(rows, min(math.ceil(fraction / _MAX_FOLD_FRACTION), _MAX_FOLD_COUNT, len(rows))):
        answers = designed.append_validation(validation[~np.isin(rows, fold)])
        fit = fit_family(family, TrainingData(node_context, answers, needs_draws=False))
        predictions[fold] = node_context.predict_probabilities(fit.node, validation.profiles[fold])
    return predictions
