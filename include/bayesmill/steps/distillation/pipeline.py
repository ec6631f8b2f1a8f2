"""The steps of a distillation: plan, then elicit and fit for each question, then fidelity and publish."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from bayesmill.distillation import tables
from bayesmill.distillation.elicitation.prompts import PROMPT_VERSION, format_request, select_prompt_style
from bayesmill.distillation.fidelity.scoring import (
    TrainedNode,
    compute_forward_fidelity,
    compute_learning_curves,
    compute_reverse_fidelity,
)
from bayesmill.distillation.study import Study
from bayesmill.errors import InputError
from bayesmill.inputs.specs import SpecOrigin, read_spec, validate_spec
from bayesmill.llm.event_loop import run_async
from bayesmill.network.model import Network
from bayesmill.progress import logger
from bayesmill.steps.distillation.asking import fit_question, open_teacher_session
from bayesmill.steps.distillation.planning import build_sample_prompt, forecast_calls, plan_distillation
from bayesmill.steps.distillation.privacy import get_publishable_workspace, omit_real_profiles
from bayesmill.steps.distillation.workspace import DistillationWorkspace
from bayesmill.steps.networks import build_network_key, load, publish_network
from bayesmill.steps.runs.run import Run
from bayesmill.store.base import Store
from bayesmill.store.ledger import sum_usage
from bayesmill.store.open import open_store

__all__ = [
    "DistillationRun",
    "distill",
    "forecast_calls",
    "plan_distillation",
    "read_study",
    "run_elicit_step",
    "run_fidelity_step",
    "run_fit_step",
    "run_publish_step",
    "run_training_step",
]
_SCORES = "scores.json"


class DistillationRun(Run):
    """A finished run, with its network."""

    @property
    def address(self) -> str:
        return self.store.get_address(build_network_key(self.name, self.run_id))

    @cached_property
    def network(self) -> Network:
        return load(self.address)


def distill(
    study: str | Path | Mapping[str, Any] | Study,
    store: str | Path | Store | None = None,
    run_id: str | None = None,
    *,
    reuse: str | None = None,
    refit: str | None = None,
) -> DistillationRun:
    """Runs a study to its end, or resumes the run with this ID.

    `reuse` names an earlier run whose replies serve wherever the prompts are unchanged. `refit` does the same, and
    refuses a study that would need any new call.
    """
    run = plan_distillation(open_store(store), read_study(study, reuse, refit), run_id, refit=refit is not None)
    if not run.finished:
        logger.info("Run ID: %s. If the run stops, give this ID again to resume it.", run.run_id)
        work = DistillationWorkspace(run)
        run_async(_carry_out(work, work.plan.question_names, score=True))
        _publish(work)
    return DistillationRun(run.store, run.manifest, run.settings)


def read_study(
    study: str | Path | Mapping[str, Any] | Study, reuse: str | None = None, refit: str | None = None
) -> Study:
    if reuse and refit:
        raise InputError("Name a run to reuse or a run to refit, not both.")
    if isinstance(study, str | Path):
        study = read_spec(study, Study)
    elif not isinstance(study, Study):
        study = validate_spec(study, Study, SpecOrigin("The study"))
    return study.model_copy(update={"reuse": reuse or refit or study.reuse})


def run_elicit_step(run: Run, question: str) -> None:
    """Asks the teacher about one question's training and held-out profiles. Earlier questions must be fitted."""

    async def ask(work: DistillationWorkspace) -> None:
        async with open_teacher_session(work, [question], reverse=False) as teacher:
            await teacher.elicit_question(question)

    if not run.finished:
        run_async(ask(DistillationWorkspace(run)))


def run_fit_step(run: Run, question: str) -> None:
    """Fits one question's node, and calibrates it to its topline."""
    if not run.finished:
        fit_question(DistillationWorkspace(run), question)


def run_training_step(run: Run) -> None:
    """Elicits and fits every question in order. A second try goes on where the first stopped."""
    if not run.finished:
        work = DistillationWorkspace(run)
        run_async(_carry_out(work, work.plan.question_names, score=False))


def run_fidelity_step(run: Run) -> None:
    """Makes the calls of the reverse check, and scores the network."""
    if not run.finished:
        run_async(_carry_out(DistillationWorkspace(run), [], score=True))


def run_publish_step(run: Run) -> str:
    """Publishes the network and the tables, and returns the network's address."""
    if not run.finished:
        _publish(DistillationWorkspace(run))
    return DistillationRun(run.store, run.manifest, run.settings).address


async def _carry_out(work: DistillationWorkspace, names: list[str], score: bool) -> None:
    async with open_teacher_session(work, names, reverse=score) as teacher:
        for name in names:
            await teacher.elicit_question(name)
            await asyncio.to_thread(fit_question, work, name)
        if not score:
            return
        forward = list(teacher.tasks)
        await teacher.elicit_reverse()
        await asyncio.gather(*forward)
        nodes = await asyncio.to_thread(work.load_trained_nodes)
        curves = await asyncio.to_thread(compute_learning_curves, nodes, work.study.training)
    replies = {name: work.read_replies(name, "reverse") for name in work.plan.question_names}
    rows = [
        *compute_forward_fidelity(nodes, work.study.training),
        *compute_reverse_fidelity(nodes, _fitted(work, nodes), replies),
    ]
    work.run.write_json(_SCORES, {"fidelity": rows, "learning_curves": curves})


def _fitted(work: DistillationWorkspace, nodes: list[TrainedNode]) -> Network:
    """The network before any calibration to toplines."""
    return Network((*work.plan.context.nodes, *(node.fit.node for node in nodes)))


def _publish(work: DistillationWorkspace) -> None:
    from bayesmill.simulation.marginals import marginals

    work = get_publishable_workspace(work)
    run, study, names = work.run, work.study, work.plan.question_names
    if not run.has_file(_SCORES):
        raise InputError(f"The run {run.run_id!r} has not been scored yet. Run its fidelity step first.")
    nodes, scores, usage = work.load_trained_nodes(), run.read_json(_SCORES), sum_usage(run.store, run.run_id)
    reverse = {name: work.read_replies(name, "reverse") for name in names}
    details = {
        name: {
            "parameters": work.plan.allocations[name].parameter_count,
            "reused_from": None if payer == run.run_id else payer,
        }
        for name, payer in zip(names, map(work.read_paying_run_id, names), strict=True)
    }
    summary = {
        "teacher": study.teacher.name,
        "method": study.training.method,
        "parameters": sum(allowance.parameter_count for allowance in work.plan.allocations.values()),
        "training_calls": sum(node.train.profile_count for node in nodes),
        "unusable_replies": sum(
            part.unusable_count
            for node in nodes
            for part in (node.train, node.holdout, reverse[node.node_context.name])
        ),
        "fidelity": {row["split"]: row for row in scores["fidelity"] if row["node"] is None},
    }
    record = {
        **summary,
        "run_id": run.run_id,
        "version": run.manifest.version,
        "population": study.population,
        "seed": study.seed,
        "elicitation": select_prompt_style(study),
        "prompt_version": PROMPT_VERSION,
        "prompts": {
            node.node_context.name: format_request(build_sample_prompt(study, node.node_context).request)
            for node in nodes
        },
        "calls": usage.paid.calls,
        "cost_usd": usage.paid.usd,
        "study": run.spec["study"],
    }
    network = work.load_network()
    network = replace(network, metadata={**network.metadata, **record})
    with threadpool_limits(1, user_api="blas"):
        shares = marginals(network, seed=study.seed)
    publish_network(run.store, study.name, run.run_id, network)
    run.publish_table("nodes", tables.iterate_node_rows(network, nodes, details))
    run.publish_table(
        "elicitations", omit_real_profiles(work, tables.iterate_elicitation_rows(_fitted(work, nodes), nodes, reverse))
    )
    run.publish_table("coefficients", tables.iterate_coefficient_rows(network))
    run.publish_table("fidelity", scores["fidelity"])
    run.publish_table("learning_curves", scores["learning_curves"])
    run.publish_table("marginals", shares.assign(network=study.name, scenario="baseline", position=range(len(shares))))
    run.publish_summary(summary)
