"""Freezes a study's respondents with its run, fits the distilled network to them, and backtests that fit."""

from dataclasses import asdict, replace
from pathlib import PurePath
from typing import Any

import numpy as np
import orjson

from bayesmill.network.model import Network
from bayesmill.simulation.analysis.survey import SurveyResponses
from bayesmill.simulation.respondents.fitting import fit_responses, validate_responses
from bayesmill.simulation.respondents.teacher_errors import log_fit_notices
from bayesmill.steps.backtests import publish_backtest
from bayesmill.steps.distillation.workspace import DistillationPlan, DistillationWorkspace
from bayesmill.steps.networks import build_network_key, load
from bayesmill.steps.respondents import load_survey
from bayesmill.steps.runs.run import Run, find_run

RESPONDENTS_KEY = "respondents.json"


def freeze_respondents(plan: DistillationPlan, frozen_study: dict[str, Any]) -> dict[str, bytes]:
    """Validate the survey before any call, and return the run's input. It has only answer codes and weights.

    The file's directory is removed from `frozen_study`.
    """
    if (spec := plan.study.respondents) is None:
        return {}
    frozen_study["respondents"]["file"] = PurePath(spec.file).name
    # A study's `context.labels` are read from the metadata.
    network = replace(plan.unfitted_network, metadata={**plan.unfitted_network.metadata, "study": frozen_study})
    survey = load_survey(network, spec.file, spec.weight, spec.encoding)
    validate_responses(network, survey)
    return {RESPONDENTS_KEY: orjson.dumps(asdict(survey), option=orjson.OPT_SERIALIZE_NUMPY)}


def fit_frozen_respondents(workspace: DistillationWorkspace, network: Network) -> Network:
    """Return `network` fitted to the run's respondents, or unchanged if the study has none."""
    if workspace.study.respondents is None:
        return network
    fitted = fit_responses(network, _read_frozen_respondents(workspace.run), workspace.study.seed)
    log_fit_notices(network, fitted)
    return fitted


def backtest_frozen_respondents(run: Run, backtest_run_id: str) -> Run | None:
    """Publish a cross-validated backtest of `run` on its respondents. Return None if its study has none."""
    from bayesmill.simulation.analysis.backtest import run_backtest

    study = run.spec["study"]
    if not study.get("respondents"):
        return None
    if (existing := find_run(run.store, backtest_run_id)) and existing.finished:
        return existing
    network = load(run.store.get_address(build_network_key(run.name, run.run_id)))
    result = run_backtest(network, _read_frozen_respondents(run), None, study["seed"])
    return publish_backtest(run.store, network, study["respondents"]["file"], result, backtest_run_id)


def _read_frozen_respondents(run: Run) -> SurveyResponses:
    record = orjson.loads(run.read_input(RESPONDENTS_KEY))
    columns = {name: np.array(codes) for name, codes in record["columns"].items()}
    return SurveyResponses(**record | {"columns": columns, "weights": np.array(record["weights"])})
