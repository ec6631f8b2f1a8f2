"""Builds the template context of a simulation's page."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesmill.report.shares import PopulationShares, build_scenario_cards, build_share_cards


def build_simulation_context(
    marginals: pd.DataFrame,
    summary: Mapping[str, Any],
    not_asked_states: Mapping[str, str | None],
    interventions: Mapping[str, str],
) -> dict[str, Any]:
    """Return the context of `simulation.html`. With a context table, the rows can differ from the network's shares.

    `not_asked_states` maps a variable to its `not_asked` state, which a share among those asked needs.
    """
    ordered = marginals.sort_values("position").assign(not_asked=marginals["variable"].map(not_asked_states))
    ordered["role"] = ordered["role"].mask(ordered["variable"].isin(interventions), "set for everyone")
    baseline, scenario = (ordered[ordered["scenario"] == name] for name in ("baseline", "scenario"))
    sampled = baseline.assign(
        share=(baseline if scenario.empty else scenario)["population_share"].to_numpy(), low=None, high=None
    )
    baseline_cards = build_share_cards(PopulationShares("Share", "c0", baseline))
    return {
        "shares": baseline_cards if scenario.empty else build_scenario_cards(baseline, scenario),
        "context_shares": build_share_cards(
            PopulationShares("The network's people", "grey", baseline), PopulationShares("Your people", "c0", sampled)
        ),
        "interventions": interventions,
        "targets": [_complete_residual(record, summary, scenario) for record in summary["residuals"]],
    }


def _complete_residual(record: Mapping[str, Any], summary: Mapping[str, Any], scenario: pd.DataFrame) -> dict[str, Any]:
    """Return the residual `record` plus `population_share`, the target's share in the output rows or None."""
    target = {**record, "population_share": _compute_share(record, summary["given"], scenario, "population_share")}
    if "achieved_without_given" not in record:
        # Release 0.1.0 stored `achieved` as measured immediately after the record's operation, and without `given`.
        is_last_operation = record["operation"] == summary["operations"][-1]
        if summary["given"] or not is_last_operation:
            target["achieved"] = _compute_share(record, summary["given"], scenario, "share")
        without_given = record["achieved"] if is_last_operation else None
        target["achieved_without_given"] = without_given if summary["given"] else target["achieved"]
    return target


def _compute_share(
    record: Mapping[str, Any], given: Mapping[str, str], scenario: pd.DataFrame, column: str
) -> float | None:
    """Compute the share of `record` from `scenario[column]`. Return None if `given` does not imply its subgroup."""
    if not record["given"].items() <= given.items():
        return None
    rows = scenario[scenario["variable"] == record["variable"]]
    if record["among"] == "asked":
        # With an unknown `not_asked` state no row remains, and the result is None.
        rows = rows[rows["not_asked"].notna() & (rows["state"] != rows["not_asked"])]
    shares = rows.set_index("state")[column]
    return float(shares[record["state"]] / shares.sum()) if shares.sum() > 0 else None
