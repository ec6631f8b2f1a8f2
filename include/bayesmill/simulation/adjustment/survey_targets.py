"""Targets from a table of respondents: each question's weighted shares, with their effective sample size."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmill.errors import InputError
from bayesmill.network.fitted_nodes import list_question_names
from bayesmill.network.items import list_items
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode
from bayesmill.simulation.analysis.respondent_overlap import build_respondent_sketch
from bayesmill.simulation.analysis.survey import SurveyResponses


class SurveyTargetSpecs(dict[str, Any]):
    """Target specs that also know which respondents they summarize."""

    def __init__(self, network: Network, survey: SurveyResponses) -> None:
        questions = [name for name in list_question_names(network) if not is_deterministic(network, name)]
        specs = {name: build_target_spec(network, survey, name) for name in questions if name in survey.columns}
        super().__init__({name: spec for name, spec in specs.items() if spec})
        if not self:
            raise InputError(f"The respondents in `targets` have no answers to any of {', '.join(questions[:12])}.")
        self._sketch = build_respondent_sketch(survey)

    def record_sketch(self, adjusted: Network) -> Network:
        """Add the sketch to the last adjustment, so that a backtest can recognize these respondents."""
        *earlier, last = adjusted.metadata["adjustments"]
        adjustments = [*earlier, {**last, "sketch": self._sketch}]
        return replace(adjusted, metadata={**adjusted.metadata, "adjustments": adjustments})


def build_target_spec(
    network: Network, survey: SurveyResponses, name: str, given: Mapping[str, str] | None = None
) -> dict[str, Any] | None:
    """Return the shares of `name` among those who answered it in the subgroup `given`, or None if nobody did."""
    is_counted = (survey.columns[name] >= 0) & (survey.weights > 0)
    for other, code in network.encode_evidence(given).items():
        if code not in survey.response_codes.get(other, ()):
            return None
        is_counted &= survey.columns[other] == survey.response_codes[other].index(code)
    if not is_counted.any():
        return None
    weights, codes = survey.weights[is_counted], survey.response_codes[name]
    shares = np.bincount(survey.columns[name][is_counted], weights, len(codes)) / weights.sum()
    return {
        "shares": {network.states(name)[code]: f"{share:.12f}" for code, share in zip(codes, shares, strict=True)},
        "given": dict(given or {}),
        "among": "asked",
        "sample_size": max(1.0, float(weights.sum() ** 2 / (weights @ weights))),
    }


def is_deterministic(network: Network, name: str) -> bool:
    """Calibration cannot move such a variable, which follows its parents."""
    node = network[name]
    if isinstance(node, TableNode):
        return bool(np.all(node.table.max(axis=-1) == 1))
    if any(item.exclusive and item.variables[-1] == name for item in list_items(network)):
        return True
    return any(np.all(np.isfinite(term.values).sum(axis=-1) == 1) for term in node.terms)
