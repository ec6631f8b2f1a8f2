"""The explorer's tools. Each maps form fields to the template context of `explorer.html`.

Fields identify variables and states by index, so that no label has to be encoded in a URL:

    a3=1, b3=0    profile A has state 1 of variable 3, and profile B has state 0
    t3.1=60       the scenario's target for state 1 of variable 3 is 60%
    m3=asked      the `among` of variable 3's targets, if it has skip logic
    h2=on         the scenario holds the marginal of variable 2 fixed
    c1=on, q=3    the crosstab has variable 1 as a break, and shows the item of variable 3
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import pandas as pd

from bayesmill.errors import Error, InputError
from bayesmill.network.items import list_items
from bayesmill.network.model import Network
from bayesmill.report.crosstab import build_crosstab_context
from bayesmill.report.shares import PopulationShares, build_scenario_cards, build_share_cards
from bayesmill.seeding import derive_seed
from bayesmill.simulation.marginals import MarginalEstimate, build_marginal_table, estimate_marginals, restrict_to_asked
from bayesmill.simulation.scenarios import compute_residuals, scenario_report
from bayesmill.steps.adjustment import steer
from bayesmill.steps.banner import banner, build_banner_workbook

type FormFields = Mapping[str, str]
#: Pairs of variable and state. Unlike a dict, a tuple can be a cache key.
type EvidencePairs = tuple[tuple[str, str], ...]

#: Larger than the CLI's default, to keep the response time interactive.
STD_ERROR = 0.005


def run_explorer_tool(network: Network, tool: str, fields: FormFields) -> dict[str, Any]:
    """Return the template context. An `Error` is returned under `problem`, so that the page keeps its form."""
    handlers = {
        "answers": _apply_evidence,
        "profiles": _compare_profiles,
        "crosstab": _tabulate_item,
        "scenario": _steer_scenario,
    }
    try:
        return handlers[tool](network, fields) | {"problem": None, "std_error": STD_ERROR}
    except Error as error:
        return {"problem": str(error)}


def _apply_evidence(network: Network, fields: FormFields) -> dict[str, Any]:
    evidence = _parse_profile(network, fields, "a")
    populations = [PopulationShares("Everyone", "grey" if evidence else "c0", _compute_marginals(network, ()))]
    if evidence:
        label = f"Those with {_format_evidence(evidence)}"
        populations.append(PopulationShares(label, "c0", _compute_marginals(network, evidence)))
    return _build_comparison(network, populations, {name: "fixed" for name, _ in evidence})


def _compare_profiles(network: Network, fields: FormFields) -> dict[str, Any]:
    populations, estimates = [], []
    for letter, colour in (("A", "c0"), ("B", "c1")):
        evidence = _parse_profile(network, fields, letter.lower())
        try:
            shares = _compute_marginals(network, evidence)
            estimates.append(restrict_to_asked(network, _estimate_marginals(network, evidence)))
        except Error as error:
            raise InputError(f"Profile {letter}: {error}") from error
        populations.append(PopulationShares(f"{letter}: {_format_evidence(evidence) or 'everyone'}", colour, shares))
    context, difference = _build_comparison(network, populations, {}), estimates[1] - estimates[0]
    values = zip(difference.values, *difference.compute_interval(lower_bound=-1), strict=True)
    context["shares"]["differences"] = dict(
        zip(zip(shares["variable"], shares["state"], strict=True), values, strict=True)
    )
    return context


def _tabulate_item(network: Network, fields: FormFields) -> dict[str, Any]:
    if not (breaks := _parse_breaks(network, fields)):
        return {"crosstab": None}
    names = {str(index): name for index, name in enumerate(network.names)}
    name = names.get(fields.get("q", ""), network.names[-1])
    item = next(item for item in list_items(network) if name in item.variables)
    return {"crosstab": build_crosstab_context(banner(network, breaks, variables=item.name))}


def build_workbook(network: Network, fields: FormFields) -> bytes:
    """Return the workbook of every item, by the breaks of the crosstab's form."""
    if not (breaks := _parse_breaks(network, fields)):
        raise InputError("No break is selected. Select one on the Crosstab tab.")
    return build_banner_workbook(network, breaks)


def _parse_breaks(network: Network, fields: FormFields) -> list[str]:
    """A multi-select is one break, selected by any of its variables. Each row of a grid is its own."""
    selected = {name for index, name in enumerate(network.names) if fields.get(f"c{index}")}
    return [
        item.name if item.type == "multi_select" else name
        for item in list_items(network)
        for name in item.variables
        if name in selected
    ]


def _steer_scenario(network: Network, fields: FormFields) -> dict[str, Any]:
    targets, held_variables = {}, []
    for index, name in enumerate(network.names):
        texts = {state: fields.get(f"t{index}.{code}", "") for code, state in enumerate(network.states(name))}
        if shares := {state: _parse_target_share(name, state, text) for state, text in texts.items() if text.strip()}:
            targets[name] = {"shares": shares, "among": fields.get(f"m{index}") or None}
        if fields.get(f"h{index}"):
            held_variables.append(name)
    if not targets:
        return _apply_evidence(network, {})
    scenario = steer(network, targets, held_variables, tolerance=STD_ERROR)
    report = scenario_report(network, scenario, std_error=STD_ERROR)
    baseline = report.assign(
        share=report["baseline"],
        **{column: report[f"baseline_{column}"] for column in ("low", "high", "interval_scope")},
    )
    return {
        "shares": build_scenario_cards(baseline, report),
        "targets": compute_residuals(network, scenario),
        "is_exact": report.attrs["method"] == "exact",
    }


def _build_comparison(network: Network, populations: list[PopulationShares], badges: dict[str, str]) -> dict[str, Any]:
    is_exact = all(population.shares.attrs["method"] == "exact" for population in populations)
    return {"shares": build_share_cards(*populations, network=network) | {"badges": badges}, "is_exact": is_exact}


def _format_evidence(evidence: EvidencePairs) -> str:
    return ", ".join(f"{name} = {state}" for name, state in evidence)


def _compute_marginals(network: Network, evidence: EvidencePairs) -> pd.DataFrame:
    return build_marginal_table(network, _estimate_marginals(network, evidence))


@lru_cache(maxsize=64)
def _estimate_marginals(network: Network, evidence: EvidencePairs) -> MarginalEstimate:
    # One seed for each profile, since a difference treats their sampling errors as independent.
    seed = derive_seed(0, str(evidence)) if evidence else 0
    return estimate_marginals(network, network.names, network.encode_evidence(dict(evidence)), True, STD_ERROR, seed)


def _parse_profile(network: Network, fields: FormFields, prefix: str) -> EvidencePairs:
    evidence = []
    for index, name in enumerate(network.names):
        if text := fields.get(f"{prefix}{index}"):
            states = {str(code): state for code, state in enumerate(network.states(name))}
            if text not in states:
                raise InputError(
                    f"The URL parameter {prefix}{index} is {text[:40]!r}, which is not a state index of {name}. "
                    "Select an answer from the list."
                )
            evidence.append((name, states[text]))
    return tuple(evidence)


def _parse_target_share(name: str, state: str, text: str) -> float:
    with suppress(ValueError):
        if 0 <= (percentage := float(text)) <= 100:
            return percentage / 100
    raise InputError(f"The target for {name} = {state} is {text[:40]!r}. Give a percentage from 0 to 100.")
