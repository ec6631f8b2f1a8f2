"""Builds the template context of a distillation's overview."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bayesmill.network.model import Network
from bayesmill.report import charts
from bayesmill.report.charts import Chart, ChartPoint, ChartSeries
from bayesmill.report.formatting import format_decimal, format_integer, format_points, is_known
from bayesmill.report.graphs import build_arc_layout
from bayesmill.report.shares import PopulationShares, build_share_cards

#: The columns of `elicitations` that the overview reads.
ELICITATION_COLUMNS = ["node", "split", "adjusted", "student"]
MAX_LISTED_EFFECTS = 10
_MAX_SCATTER_POINTS = 300
_NODE_COLOURS = {"context": "grey", "question": "c0"}


@dataclass(frozen=True)
class DistillationTables:
    nodes: pd.DataFrame
    fidelity: pd.DataFrame
    learning_curves: pd.DataFrame
    elicitations: pd.DataFrame
    marginals: pd.DataFrame
    lifts: pd.DataFrame


@dataclass(frozen=True)
class ParentEffect:
    """`size` is the mean probability of `option` with `parent` at `levels[0]`, minus that at `levels[1]`."""

    question: str
    option: str
    parent: str
    levels: tuple[str, ...]
    size: float
    low: float
    high: float


def build_distillation_context(
    tables: DistillationTables, network: Network, effects: Sequence[ParentEffect]
) -> dict[str, Any]:
    """Return the context of `distillation.html`. `effects` must be sorted by descending size."""
    nodes = tables.nodes.sort_values("position")
    holdout = tables.fidelity[(tables.fidelity["split"] == "holdout") & tables.fidelity["node"].notna()]
    questions = nodes[nodes["kind"] == "question"].merge(holdout, on="node", how="left", suffixes=("", "_fidelity"))
    questions["in_sample"] = questions["held_out"].eq(False).fillna(False)
    edge_weights = {(parent, name): 0.0 for name in questions["node"] for parent in network[name].parents}
    edge_weights |= {(effect.parent, effect.question): effect.size for effect in effects}
    node_colours = {row.node: _NODE_COLOURS.get(row.kind, "c1") for row in nodes.itertuples()}
    listed_effects = effects[:MAX_LISTED_EFFECTS]
    effect_values = [value for effect in listed_effects for value in (effect.size, effect.low, effect.high)]
    order_biases = questions[questions["order_bias"].notna()]
    bias_values = order_biases[["order_bias", "order_bias_low", "order_bias_high"]].to_numpy().flat
    return {
        "network": network,
        "questions": questions,
        "fidelity_by_split": {row.split: row for row in tables.fidelity[tables.fidelity["node"].isna()].itertuples()},
        "skill_axis": charts.build_linear_axis("KL skill", [0, 1]),
        "layout": build_arc_layout(network, node_colours, edge_weights),
        "effects": listed_effects,
        "effect_axis": charts.build_linear_axis("Effect", [0, *effect_values], format_points),
        "learning_curves": _plot_learning_curves(tables.learning_curves, list(questions["node"])),
        "agreement_charts": _plot_agreement(tables.elicitations, questions),
        "order_biases": order_biases,
        "bias_axis": charts.build_difference_axis(bias_values),
        "has_unelicited_nodes": not nodes["kind"].isin(_NODE_COLOURS).all(),
        "lifts": (lifts := omit_complementary_states(tables.lifts)),
        "lift_axis": charts.build_difference_axis(
            lifts.loc[lifts["attribute"].isna(), ["lift_low", "lift_high"]].to_numpy().flat
        ),
        "shares": build_share_cards(PopulationShares("Share", "c0", tables.marginals.sort_values("position"))),
    }


def omit_complementary_states(lifts: pd.DataFrame) -> pd.DataFrame:
    """Drop the second state of each binary variable, whose lift mirrors that of the first."""
    states = lifts.groupby("variable")["state"]
    return lifts[(states.transform("nunique") > 2) | (lifts["state"] == states.transform("first"))]


def _plot_learning_curves(curves: pd.DataFrame, question_names: list[str]) -> list[Chart]:
    """Return the chart of the whole study, then one chart per question."""
    scored = curves[curves["kl_skill"].notna()].sort_values("multiple")
    x_axis = charts.build_linear_axis("Calls per free parameter", [0, *scored["multiple"]])
    groups = [("Whole study", "c1", scored[scored["node"].isna()])]
    groups += [(name, "c0", scored[scored["node"] == name]) for name in question_names]
    panels = []
    for title, colour, rows in groups:
        if points := [_build_curve_point(row) for row in rows.itertuples()]:
            y_axis = charts.build_linear_axis("KL skill", [0, 1, *rows["kl_skill"]])
            panels.append(Chart(title, x_axis, y_axis, [ChartSeries(title, colour, points)]))
    return panels


def _build_curve_point(row: Any) -> ChartPoint:
    suffix = f" after {format_integer(row.calls)} calls" if is_known(row.calls) else ""
    tooltip = format_decimal(row.kl_skill) + suffix
    return ChartPoint(row.multiple, row.kl_skill, row.kl_skill_low, row.kl_skill_high, tooltip)


def _plot_agreement(elicitations: pd.DataFrame, questions: pd.DataFrame) -> list[Chart]:
    """Return a scatter plot per question of the network's probabilities against the teacher's."""
    x_axis, y_axis = charts.build_share_axis("Teacher"), charts.build_share_axis("Network")
    panels = []
    for question in questions.itertuples():
        split = "train" if question.in_sample else "holdout"
        rows = elicitations[(elicitations["node"] == question.node) & (elicitations["split"] == split)]
        if pairs := rows[["adjusted", "student"]].dropna().head(_MAX_SCATTER_POINTS).to_numpy().tolist():
            title = question.node + (" (in sample)" if question.in_sample else "")
            series = ChartSeries(title, "c0", [ChartPoint(*pair) for pair in pairs])
            panels.append(Chart(title, x_axis, y_axis, [series]))
    return panels
