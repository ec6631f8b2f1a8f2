"""Builds the template context of a backtest's page."""

from typing import Any

import pandas as pd

from bayesmill.network.interval_scope import describe_interval_scopes
from bayesmill.report.charts import build_linear_axis
from bayesmill.report.formatting import format_percent
from bayesmill.report.shares import PopulationShares, build_share_cards

_MAX_LISTED_SUBGROUPS = 10


def build_backtest_context(verdicts: pd.DataFrame, checks: pd.DataFrame, shares: pd.DataFrame) -> dict[str, Any]:
    """Errors are averaged over the folds. Shares are those of the first fold, since their mean would be in-sample."""
    toplines = checks[checks["check"] == "toplines"].groupby("variable", sort=False)
    subgroups = checks[checks["check"] == "subgroups"]
    errors = subgroups.groupby("variable")[["centered", "centered_independence"]].mean()
    by_subgroup = subgroups.groupby(["variable", "by", "group"], as_index=False).mean(numeric_only=True)
    excess = by_subgroup["centered"] - by_subgroup["centered_sampling_error"]
    topline_shares = shares[(shares["check"] == "toplines") & (shares["fold"] == 0)]
    survey = topline_shares.rename(columns={"survey": "share", "survey_low": "low", "survey_high": "high"})
    network = topline_shares.assign(share=topline_shares["network"], low=None, high=None)
    return {
        "verdicts": verdicts,
        "error_axis": build_linear_axis("", [0, *verdicts["error_high"], *verdicts["baseline_error"]], format_percent),
        "scope_notes": describe_interval_scopes(verdicts["interval_scope"]),
        "questions": toplines[["respondents", "network", "uniform", "sampling_error"]].mean().join(errors),
        "worst_subgroups": by_subgroup.loc[excess.nlargest(_MAX_LISTED_SUBGROUPS).index],
        "shares": build_share_cards(
            PopulationShares("Survey", "grey", survey), PopulationShares("Network", "c0", network)
        ),
    }
