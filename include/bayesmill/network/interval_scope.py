"""What an interval covers: Monte Carlo error, the fit to the teacher, or a real population.

The scope is derived from the network's provenance, for each share separately. Where provenance is not sufficient to
show that people stand behind a share, the weaker scope is reported.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from bayesmill.network.conditions import encode_conditions
from bayesmill.network.intervention import INTERVENTIONS
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term

if TYPE_CHECKING:
    import pandas as pd

type IntervalScope = Literal["sampling", "teacher", "population"]
type TargetRecord = Mapping[str, Any]

#: In order of increasing strength.
_DESCRIPTIONS: dict[str, str] = {
    "sampling": "sampling error only, with the network taken as exact; not a margin of error for real people",
    "teacher": "the fit to the teacher; not a margin of error for real people",
    "population": "the real population, based on respondents or a stated sample size",
}


def get_interval_scopes(
    network: Network, name: str, evidence: Mapping[str, object], *, intervals: bool = True, among_asked: bool = False
) -> list[IntervalScope]:
    """Return the scope of the interval of each state of `name`.

    `evidence` maps each conditioning variable to its code, or to several codes. `intervals` is whether the interval
    includes the parameter draws, and `among_asked` whether the denominator excludes those who were not asked.
    """
    states = network.states(name)
    if not (intervals and network.draw_count):
        return ["sampling"] * len(states)
    measured_states = _find_measured_states(network, name, evidence, among_asked)
    fallback: IntervalScope = "teacher" if _has_fitted_draws(network) else "sampling"
    return ["population" if state in measured_states else fallback for state in states]


def get_weakest_scope(scopes: Iterable[str]) -> str:
    """Return the scope of a quantity that combines shares of the given `scopes`, such as their difference."""
    return min(scopes, key=list(_DESCRIPTIONS).index)


def describe_interval_scope(scope: str) -> str:
    """Return a phrase that completes "The 95% interval covers …"."""
    return _DESCRIPTIONS[scope]


def describe_interval_scopes(scopes: Iterable[object]) -> list[str]:
    """Return one sentence for each distinct scope in `scopes`. Null values, which older tables have, are skipped."""
    present = set(scopes)
    return [
        f"95% intervals of scope {scope} cover {description}."
        for scope, description in _DESCRIPTIONS.items()
        if scope in present
    ]


def mask_assumed_intervals(rows: pd.DataFrame) -> pd.DataFrame:
    """For printing, replace each interval of no width around an assumed share, such as a target with no sample size."""
    low, high = rows["low"], rows["high"]
    is_assumed = (rows["interval_scope"] == "teacher") & (high - low <= 0.002 * (low * (1 - low)) ** 0.5)
    scopes = rows["interval_scope"].mask(is_assumed, "none: assumed exact")
    return rows.assign(low=low.mask(is_assumed), high=high.mask(is_assumed), interval_scope=scopes)


def _has_fitted_draws(network: Network) -> bool:
    """Return whether any parameter has draws of its own, as opposed to those that a target's sample size adds."""
    return any(
        summand.draws is not None and not (isinstance(summand, Term) and summand.role == "calibration")
        for node in network.nodes
        if isinstance(node, LogitNode)
        for summand in node.summands
    )


def _find_measured_states(network: Network, name: str, evidence: Mapping[str, object], among_asked: bool) -> set[str]:
    """Replay the fit to respondents and the adjustments, and return the states whose share people stand behind."""
    respondents = network.metadata.get("respondents") or {}
    fitted = {question for question, count in respondents.get("questions", {}).items() if count}
    surveyed = fitted.union(respondents.get("variables", ()))
    is_fitted = name in fitted and name not in evidence and surveyed.issuperset(evidence)
    ancestors = network.find_ancestors([name, *(other for other in evidence if other in network)])
    target_states: set[str] = set()
    if causes := ancestors.intersection(network.metadata.get(INTERVENTIONS, ())):
        # The share is a function of the respondents' conditionals only if the survey has every confounder and mediator,
        # and everyone in it could have had the assigned states.
        is_fitted &= name not in causes and surveyed.issuperset(ancestors)
        is_fitted &= all(network[cause].variable.not_asked is None for cause in causes)
    for adjustment in network.metadata.get("adjustments", [])[respondents.get("adjustment_count", 0) :]:
        # Calibration changes only descendants, unless a tilt makes every variable depend on the others.
        records = [record for record in adjustment["residuals"] if network.tilts or record["variable"] in ancestors]
        own_records = [
            record
            for record in records
            if record["variable"] == name and encode_conditions(network, record["given"]) == dict(evidence)
        ]
        if not records or any(record["role"] == "held" for record in own_records):
            continue
        target_states = _find_target_states(network, name, own_records, among_asked)
        # Known shares of a surveyed attribute only post-stratify the fit. Those of a question override it.
        is_fitted &= all(
            record["variable"] in surveyed and (record.get("sample_size") or record["variable"] not in fitted)
            for record in records
            if record["role"] == "target"
        )
    if is_fitted:
        return set(network.states(name))
    # A target's sample was not drawn under the intervention.
    return set() if causes else target_states


def _find_target_states(network: Network, name: str, records: Sequence[TargetRecord], among_asked: bool) -> set[str]:
    """Return the states whose share `records` determine from a sample."""
    variable = network[name].variable
    is_among_asked = among_asked and variable.not_asked is not None
    base = set(variable.states) - ({variable.not_asked} if is_among_asked else set())
    sampled = [record for record in records if record.get("sample_size")]
    states = {record["state"] for record in sampled if (record["among"] == "asked") == is_among_asked}
    if len(base - states) <= 1 and states:
        return base
    unconditional_states = {record["state"] for record in sampled if record["among"] == "everyone"}
    return base if unconditional_states >= base else states
