"""Measures the average effect of each parent on each question, on the probability scale.

Weights are not comparable across node families, but predictions are. So one parent is set to each of its levels in the
same sampled profiles, with the other parents fixed, and the mean predicted probabilities are compared.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.model import Network
from bayesmill.network.nodes import CodeColumns, LogitNode, Term, Variable
from bayesmill.report.distillation import MAX_LISTED_EFFECTS, ParentEffect

_SAMPLE_SIZE = 20_000
_MAX_PROFILE_COUNT = 500
#: Rarer levels are poorly estimated, and the maximum of many noisy differences is biased upward.
_MIN_LEVEL_SHARE = 0.01


class _TermSum:
    """A sum of finite terms at fixed profiles, in which setting one parent costs only that parent's terms."""

    def __init__(self, terms: Sequence[Term], profiles: CodeColumns) -> None:
        self._profiles, self._total = profiles, sum(term.evaluate_rows(profiles) for term in terms)
        self._terms_by_parent: dict[str, list[Term]] = {}
        for term in terms:
            for name in term.parents:
                self._terms_by_parent.setdefault(name, []).append(term)

    def evaluate_columns(self, columns: CodeColumns, changed_name: str) -> np.ndarray:
        """`columns` differs from the fixed profiles only in `changed_name`."""
        terms = self._terms_by_parent.get(changed_name, ())
        changes = (term.evaluate_rows(columns) - term.evaluate_rows(self._profiles) for term in terms)
        return np.asarray(sum(changes, self._total))


class _MeanPredictor:
    def __init__(self, node: LogitNode, profiles: CodeColumns) -> None:
        self.node, self.profiles = node, profiles
        self._constraints = [term for term in node.active_terms if term.values.min() == -np.inf]
        self._effects = _TermSum([term for term in node.active_terms if term not in self._constraints], profiles)
        self._unit_inputs = [_TermSum(units.terms, profiles) for units in node.units]

    def predict_means(self, name: str, levels: np.ndarray) -> np.ndarray:
        """Return the probabilities averaged over the profiles, with shape (level of the parent `name`, option)."""
        columns = {**self.profiles, name: levels[:, None]}
        logits = np.zeros((len(levels), len(self.profiles[name]), len(self.node.variable.states)))
        logits += sum(
            (term.evaluate_rows(columns) for term in self._constraints), self._effects.evaluate_columns(columns, name)
        )
        for units, inputs in zip(self.node.units, self._unit_inputs, strict=True):
            logits += units.apply_activation(inputs.evaluate_columns(columns, name)) @ units.readout
        # NumPy reduces a short axis fastest if it is first.
        return softmax(logits.transpose(2, 0, 1).copy(), axis=0).mean(axis=2).T


@dataclass(frozen=True)
class _Contrast:
    """The option whose mean probability varies most with `parent`, and the two levels at its extremes."""

    node: LogitNode
    parent: Variable
    option: int
    #: The level with the highest probability, then the one with the lowest.
    levels: np.ndarray
    size: float
    profiles: CodeColumns

    def to_effect(self, draw_count: int) -> ParentEffect:
        """Add the central 95% interval over `draw_count` parameter draws, which is NaN if `draw_count` is 0."""
        draws = map(self.node.select_draw, range(draw_count))
        means = (_MeanPredictor(draw, self.profiles).predict_means(self.parent.name, self.levels) for draw in draws)
        differences = [(highest - lowest)[self.option] for highest, lowest in means]
        low, high = np.quantile(differences or [np.nan], [0.025, 0.975])
        question = self.node.variable
        levels = tuple(self.parent.states[level] for level in self.levels)
        return ParentEffect(question.name, question.states[self.option], self.parent.name, levels, self.size, low, high)


def measure_effects(network: Network) -> list[ParentEffect]:
    """Return one effect per question and parent, largest first, over the profiles in which both are asked.

    Only the first `MAX_LISTED_EFFECTS` get an interval, because it costs one prediction per parameter draw.
    """
    sample = sample_codes(network, _SAMPLE_SIZE)
    questions = [node for node in network.nodes if isinstance(node, LogitNode)]
    asked_masks = {node.variable.name: _is_asked(node.variable, sample) for node in network.nodes}
    rules: dict[str, list[tuple[str, Term]]] = {name: [] for name in network.names}
    for node in questions:
        for rule in (term for term in node.terms if term.role == "rule"):
            for name in rule.parents:
                rules[name].append((node.variable.name, rule))
    contrasts = []
    for node in questions:
        # A derived variable has no weights, and may have none in a later node either.
        weighted_names = {name for term in node.terms if term.role != "rule" for name in term.parents}
        # Without skip logic, every parent has the same profiles.
        predictors: dict[bytes, _MeanPredictor] = {}
        for name in filter(weighted_names.__contains__, node.parents):
            parent = network[name].variable
            rows = np.flatnonzero(asked_masks[node.variable.name] & asked_masks[name])
            levels = np.flatnonzero(np.bincount(sample[name][rows]) > _MIN_LEVEL_SHARE * len(rows))
            # Skip logic can make a level impossible given the other parents. Such profiles are never elicited.
            for child, rule in rules[name]:
                if child in weighted_names:
                    profiles = {other: sample[other][rows] for other in (child, *rule.parents)}
                    rows = rows[_is_allowed_at_all_levels(rule, child, parent, levels, profiles)]
            if len(levels) > 1 and len(rows):
                rows = rows[:_MAX_PROFILE_COUNT]
                if (key := rows.tobytes()) not in predictors:
                    predictors[key] = _MeanPredictor(node, {other: sample[other][rows] for other in node.parents})
                contrasts.append(_find_largest_contrast(predictors[key], parent, levels))
    return [
        contrast.to_effect(network.draw_count if rank < MAX_LISTED_EFFECTS else 0)
        for rank, contrast in enumerate(sorted(contrasts, key=lambda contrast: -contrast.size))
    ]


def _find_largest_contrast(predictor: _MeanPredictor, parent: Variable, levels: np.ndarray) -> _Contrast:
    means = predictor.predict_means(parent.name, levels)
    # Both options of a binary question have the same range. Rounding makes that an exact tie, won by the first.
    option = int(np.ptp(means, axis=0).round(9).argmax())
    shares = means[:, option]
    extremes = levels[[shares.argmax(), shares.argmin()]]
    return _Contrast(predictor.node, parent, option, extremes, float(np.ptp(shares)), predictor.profiles)


def _is_allowed_at_all_levels(
    rule: Term, child: str, parent: Variable, levels: np.ndarray, profiles: CodeColumns
) -> np.ndarray:
    columns = {**profiles, parent.name: levels[:, None]}
    return np.isfinite(rule.values[tuple(columns[name] for name in (*rule.parents, child))]).all(axis=0)


def _is_asked(variable: Variable, profiles: CodeColumns) -> np.ndarray:
    not_asked_code = -1 if variable.not_asked is None else variable.encode_state(variable.not_asked)
    return profiles[variable.name].astype(int) != not_asked_code
