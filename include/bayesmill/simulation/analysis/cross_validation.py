"""Finds which of a network's fits used a survey's respondents, and repeats those fits on part of the survey."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.seeding import create_rng, derive_seed
from bayesmill.simulation.adjustment.survey_targets import build_target_spec
from bayesmill.simulation.analysis.respondent_overlap import may_overlap
from bayesmill.simulation.analysis.survey import SurveyResponses

type Record = Mapping[str, Any]
#: The index of an adjustment, then a target's variable, subgroup and `among`.
type TargetKey = tuple[int, str, tuple[tuple[str, str], ...], str]

_SHUFFLE_COUNT = 2
#: Targets that equal the survey's shares count as derived from it, if chance would do that less often than this.
_SIGNIFICANCE_LEVEL = 0.02


@dataclass(frozen=True)
class Overlap:
    """The fits that may have used a survey's respondents."""

    includes_respondent_fit: bool
    target_keys: frozenset[TargetKey]
    training_count: int

    def describe_method(self) -> str:
        verb = "fitted" if self.includes_respondent_fit else "calibrated"
        return (
            f"The survey may include respondents that the network was {verb} to, so it was cross-validated: {verb} "
            f"again to {self.training_count:,} respondents and scored on the others, in {2 * _SHUFFLE_COUNT} splits."
        )


def find_overlap(network: Network, survey: SurveyResponses) -> Overlap | None:
    targets, adjustments = _group_target_records(network), network.metadata.get("adjustments", [])
    sketches = {index: entry["sketch"] for index, entry in enumerate(adjustments) if "sketch" in entry}
    sample_counts = {index: sketch["count"] for index, sketch in sketches.items() if may_overlap(sketch, survey)}
    keys = {key for key in targets if key[0] in sample_counts} | _find_copied_targets(network, survey, targets)
    fit_sketch = (network.metadata.get("respondents") or {}).get("sketch")
    includes_fit = bool(fit_sketch and may_overlap(fit_sketch, survey))
    if not (keys or includes_fit):
        return None
    if (half_count := len(survey.weights) // 2) < 1:
        raise InputError("`survey` has one respondent, whom the network may have been fitted to. Give a larger survey.")
    fitted_counts = [*sample_counts.values(), *([fit_sketch["count"]] if fit_sketch and includes_fit else [])]
    return Overlap(includes_fit, frozenset(keys), min(half_count, max(fitted_counts, default=half_count)))


def iterate_folds(
    network: Network, survey: SurveyResponses, overlap: Overlap, seed: int
) -> Iterator[tuple[Network, np.ndarray]]:
    """Yield a network that was refitted to some rows of `survey`, and the indices of the other rows."""
    rng, count = create_rng(seed, "folds"), overlap.training_count
    for shuffle in range(_SHUFFLE_COUNT):
        order = rng.permutation(len(survey.weights))
        for start in (0, count):
            training = survey.select_rows(order[start : start + count])
            refitted = _refit_network(network, training, overlap, derive_seed(seed, shuffle, start))
            yield refitted, np.delete(order, slice(start, start + count))


def _refit_network(network: Network, training: SurveyResponses, overlap: Overlap, seed: int) -> Network:
    """Repeating an adjustment replaces its shifts, because both lie in the same exponential family."""
    # Deferred, since most backtests refit nothing.
    from bayesmill.simulation.adjustment.calibration import calibrate_network
    from bayesmill.simulation.adjustment.steering import steer_network
    from bayesmill.simulation.adjustment.targets import resolve_targets
    from bayesmill.simulation.respondents.fitting import fit_responses

    adjustments, targets = network.metadata.get("adjustments", []), _group_target_records(network)
    indices = [key[0] for key in overlap.target_keys]
    if overlap.includes_respondent_fit:
        network, indices = fit_responses(network, training, seed, replay_targets=False), [0]
    for index in range(min(indices, default=len(adjustments)), len(adjustments)):
        specs: dict[str, list[dict[str, Any]]] = {}
        for key, records in targets.items():
            if key[0] == index and (spec := _rebuild_spec(network, records, training, key in overlap.target_keys)):
                specs.setdefault(key[1], []).append(spec)
        if not specs:
            continue
        resolved = resolve_targets(specs, {node.variable.name: node.variable for node in network.nodes}, "A fold")
        if adjustments[index]["operation"] == "steer":
            held = [record["variable"] for record in adjustments[index]["residuals"] if record["role"] == "held"]
            network = steer_network(network, resolved, held, seed)
        else:
            network = calibrate_network(network, resolved, seed)
    return network


def _rebuild_spec(
    network: Network, records: Sequence[Record], training: SurveyResponses, is_from_survey: bool
) -> dict[str, Any] | None:
    """Return the spec of the target that `records` describe, with the shares of `training` if it came from there."""
    first = records[0]
    if not (is_from_survey and first["variable"] in training.columns):
        shares = {record["state"]: f"{record['target']:.12f}" for record in records}
        return {"shares": shares, "given": first["given"], "among": first["among"]}
    if not (spec := build_target_spec(network, training, first["variable"], first["given"])):
        return None
    # A state that the target excluded has probability 0, and cannot get a share again.
    states = {record["state"] for record in records if record["target"] > 0}
    return spec | {"shares": {state: share for state, share in spec["shares"].items() if state in states}}


def _group_target_records(network: Network) -> dict[TargetKey, list[Record]]:
    targets: dict[TargetKey, list[Record]] = {}
    for index, adjustment in enumerate(network.metadata.get("adjustments", [])):
        for record in (record for record in adjustment["residuals"] if record["role"] == "target"):
            key = index, record["variable"], tuple(record["given"].items()), record["among"]
            targets.setdefault(key, []).append(record)
    return targets


def _find_copied_targets(
    network: Network, survey: SurveyResponses, targets: Mapping[TargetKey, Sequence[Record]]
) -> set[TargetKey]:
    """Return the targets that equal the survey's own shares too closely for chance. They come with no sketch."""
    chances = {
        key: _compute_match_probability(network, survey, records)
        for key, records in targets.items()
        if key[1] in survey.columns
    }
    matches = {key: chance for key, chance in chances.items() if chance is not None}
    if math.prod(matches.values()) < _SIGNIFICANCE_LEVEL / math.comb(len(chances), len(matches)):
        return set(matches)
    return {key for key, chance in matches.items() if chance < _SIGNIFICANCE_LEVEL / len(chances)}


def _compute_match_probability(network: Network, survey: SurveyResponses, records: Sequence[Record]) -> float | None:
    """Return how likely an independent survey is to match a true target up to its rounding, or None if this differs."""
    if not (spec := build_target_spec(network, survey, records[0]["variable"], records[0]["given"])):
        return None
    if not (answered := [record for record in records if record["state"] in spec["shares"]]):
        return None
    targets = np.array([record["target"] for record in answered])
    targets /= (1 - sum(record["target"] for record in records if record not in answered)) or 1
    shares = np.array([float(spec["shares"][record["state"]]) for record in answered])
    error, size = np.abs(targets - shares).max(), spec["sample_size"]
    # Shares may be rounded to a hundredth, a tenth or a whole percentage point, and rescaled if they then miss 100%.
    rounding_errors = 1.1e-4, 6e-4, 0.0051 + 0.01 * targets.max() * (len(targets) > 2)
    if (rounding_error := next((bound for bound in rounding_errors if error <= bound), None)) is None:
        return None
    if math.isclose(records[0].get("sample_size") or 0, size, rel_tol=0.01):
        return 0.0
    free_shares = shares[(shares > 0) & (shares < 1)]
    free_shares = free_shares[: len(free_shares) - int(math.isclose(shares.sum(), 1))]
    densities = np.sqrt(size / (2 * np.pi * free_shares * (1 - free_shares)))
    return float(np.minimum(2 * rounding_error * densities, 1).prod())
