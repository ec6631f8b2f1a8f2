"""Groups marginal distributions into one card per variable for `templates/shares.html`."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from bayesmill.distillation.questionnaire.labels import NOT_ASKED
from bayesmill.network.interval_scope import describe_interval_scope, describe_interval_scopes
from bayesmill.network.model import Network
from bayesmill.report.charts import build_difference_axis

_MAX_LISTED_CHANGES = 10
_MIN_INTERVAL_WIDTH = 0.0005
_UNRECORDED_SCOPE = "the fit and sampling error; not a margin of error for real people"


@dataclass(frozen=True)
class PopulationShares:
    """The marginals of one of the populations that a page compares."""

    label: str
    colour: str
    #: One row per variable and state, with `share`, `low` and `high`.
    shares: pd.DataFrame


def build_share_cards(*populations: PopulationShares, network: Network | None = None) -> dict[str, Any]:
    """Under `cards`, map variable → state → one row from each of `populations`.

    The answers to a question with skip logic are shares of those asked. Without `network`, such a question is
    recognized by the state that a study gives it.
    """
    skipped_states = _find_skipped_states(populations[0].shares, network)
    populations = tuple(replace(each, shares=_restrict_to_asked(each.shares, skipped_states)) for each in populations)
    cards: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for population in populations:
        for row in population.shares.itertuples():
            cards[row.variable][row.state].append(row)
    return {
        "populations": populations,
        "cards": cards,
        "scope_notes": _describe_scopes(populations),
        "skipped_states": skipped_states,
    }


def _find_skipped_states(shares: pd.DataFrame, network: Network | None) -> dict[str, str]:
    if network is None:
        return dict.fromkeys(shares["variable"][shares["state"] == NOT_ASKED], NOT_ASKED)
    return {node.variable.name: node.variable.not_asked for node in network.nodes if node.variable.not_asked}


def _restrict_to_asked(shares: pd.DataFrame, skipped_states: Mapping[str, str]) -> pd.DataFrame:
    """The skipped state keeps its share of everyone. An answer has no interval unless `shares` has one for it."""
    is_answer = shares["variable"].isin(skipped_states) & (shares["state"] != shares["variable"].map(skipped_states))
    if not is_answer.any():
        return shares
    asked_shares = shares["share"].where(is_answer).groupby(shares["variable"].to_numpy()).transform("sum")
    columns = {"share": shares["share"] / asked_shares.where(asked_shares > 0)}
    columns |= {name: shares.get(f"{name}_among_asked", math.nan) for name in ("low", "high")}
    return shares.assign(**{name: shares[name].mask(is_answer, values) for name, values in columns.items()})


def _describe_scopes(populations: Sequence[PopulationShares]) -> dict[str, list[str]]:
    """Map each variable to a sentence for each scope of its intervals, which names its rows if the scopes differ."""
    labels: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for population in populations:
        rows = population.shares.dropna(subset=["low", "high"])
        scope_counts = rows.groupby("variable")["interval_scope"].nunique()
        for row in rows.itertuples():
            if row.high - row.low >= _MIN_INTERVAL_WIDTH:
                label = f"{population.label}: {row.state}" if scope_counts[row.variable] > 1 else population.label
                labels[row.variable][_describe_row_scope(row)][label] = None
    return {
        variable: [
            f"95% intervals{f' ({"; ".join(series)})' if len(by_scope) > 1 else ''} cover {description}."
            for description, series in by_scope.items()
        ]
        for variable, by_scope in labels.items()
    }


def _describe_row_scope(row: Any) -> str:
    # Release 0.1.0 stored no scope, and had no respondents or sample sizes.
    is_stored = isinstance(row.interval_scope, str)
    return describe_interval_scope(row.interval_scope) if is_stored else _UNRECORDED_SCOPE


def build_scenario_cards(baseline: pd.DataFrame, scenario: pd.DataFrame) -> dict[str, Any]:
    """Compare two tables of shares. `scenario` also needs the columns `role`, `change` and its interval."""
    free = scenario[(scenario["role"] == "free") & (scenario["change"].abs().round(9) > 0)]
    by_magnitude = free.iloc[(-free["change"].abs().round(9)).argsort(kind="stable")]
    changes = by_magnitude.drop_duplicates("variable").head(_MAX_LISTED_CHANGES)
    roles = dict(zip(scenario["variable"], scenario["role"], strict=True))
    populations = PopulationShares("Baseline", "grey", baseline), PopulationShares("Scenario", "c0", scenario)
    return build_share_cards(*populations) | {
        "badges": {variable: role for variable, role in roles.items() if role != "free"},
        "changes": changes,
        "change_scope_notes": describe_interval_scopes(changes["change_interval_scope"]),
        "change_axis": build_difference_axis([*changes["change"], *changes["change_low"], *changes["change_high"]]),
    }
