"""Evaluate language models on Bayesian-network inference, and distill them into networks."""

from annotationlib import Format
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from inspect import signature
from typing import TYPE_CHECKING, Any

from bayesmill.errors import Error, ImpossibleEvidence, InputError, TooLarge

# Imported on first access, so that parsing a DAG file or printing help loads no numerical library.
_MODULE_BY_NAME = {
    "Network": "network.model",
    "InfluenceDiagram": "network.diagram",
    "load": "steps.loading",
    "save": "steps.networks",
    "query": "inference.query",
    "solve_diagram": "inference.decisions.solution",
    "find_map": "inference.map_query",
    "predict": "inference.predict",
    "simulate": "steps.population",
    "calibrate": "steps.adjustment",
    "steer": "steps.adjustment",
    "fit_respondents": "steps.respondents",
    "backtest": "steps.backtests",
    "crosstab": "simulation.analysis.crosstabs",
    "compare": "simulation.analysis.crosstabs",
    "banner": "steps.banner",
    "to_pgmpy": "simulation.export.tabulation",
    "to_pyagrum": "simulation.export.tabulation",
    "evaluate": "steps.evaluation.pipeline",
    "compare_runs": "steps.evaluation.run_comparison",
    "build_leaderboard": "steps.evaluation.standing",
    "export_run": "steps.export",
    "distill": "steps.distillation.pipeline",
}

if TYPE_CHECKING:
    from bayesmill.inference.decisions.solution import solve_diagram as solve_diagram
    from bayesmill.inference.map_query import find_map as find_map
    from bayesmill.inference.predict import predict as predict
    from bayesmill.inference.query import query as query
    from bayesmill.network.diagram import InfluenceDiagram as InfluenceDiagram
    from bayesmill.network.model import Network as Network
    from bayesmill.simulation.analysis.crosstabs import compare as compare
    from bayesmill.simulation.analysis.crosstabs import crosstab as crosstab
    from bayesmill.simulation.export.tabulation import to_pgmpy as to_pgmpy
    from bayesmill.simulation.export.tabulation import to_pyagrum as to_pyagrum
    from bayesmill.steps.adjustment import calibrate as calibrate
    from bayesmill.steps.adjustment import steer as steer
    from bayesmill.steps.backtests import backtest as backtest
    from bayesmill.steps.banner import banner as banner
    from bayesmill.steps.distillation.pipeline import distill as distill
    from bayesmill.steps.evaluation.pipeline import evaluate as evaluate
    from bayesmill.steps.evaluation.run_comparison import compare_runs as compare_runs
    from bayesmill.steps.evaluation.standing import build_leaderboard as build_leaderboard
    from bayesmill.steps.export import export_run as export_run
    from bayesmill.steps.loading import load as load
    from bayesmill.steps.networks import save as save
    from bayesmill.steps.population import simulate as simulate
    from bayesmill.steps.respondents import fit_respondents as fit_respondents
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> Any:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'bayesmill' has no attribute {name!r}")
        value = getattr(import_module(f"bayesmill.{_MODULE_BY_NAME[name]}"), name)
        if next(iter(signature(value, annotation_format=Format.STRING).parameters)) == "network":
            value = _add_network_check(value)
        globals()[name] = value
        return value


__all__ = ["Error", "ImpossibleEvidence", "InputError", "TooLarge", *_MODULE_BY_NAME]


def _add_network_check(function: Callable[..., Any]) -> Callable[..., Any]:
    from bayesmill.network.diagram import InfluenceDiagram
    from bayesmill.network.model import Network

    @wraps(function)
    def call_with_check(network: Any, *arguments: Any, **options: Any) -> Any:
        if isinstance(network, InfluenceDiagram):
            if function.__name__ != "save":
                raise InputError(
                    f"{function.__name__} takes a Bayesian network, but {network.name!r} is an influence diagram. "
                    "Solve it with bayesmill.solve_diagram."
                )
        elif not isinstance(network, Network):
            raise InputError(
                f"{function.__name__} takes a network first, not a {type(network).__name__}. Get one from "
                "bayesmill.load, or from a distillation's .network."
            )
        return function(network, *arguments, **options)

    call_with_check.__module__ = __name__  # So that pickle finds the wrapper, not `function`.
    return call_with_check


def __dir__() -> list[str]:
    return sorted(__all__)
