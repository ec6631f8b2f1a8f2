"""The part of a distillation that calls the teacher."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from bayesmill.distillation.elicitation.elicitor import ElicitationBatch, Elicitor, TeacherError, UnusableRepliesError
from bayesmill.distillation.elicitation.paired_profiles import choose_paired_profiles
from bayesmill.distillation.elicitation.profile_selection import choose_profiles
from bayesmill.distillation.fidelity.full_conditionals import (
    choose_reverse_profiles,
    compute_full_conditionals,
    list_other_variables,
)
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.providers import build_provider
from bayesmill.network.model import Network
from bayesmill.progress import logger, track_progress
from bayesmill.steps.distillation.fitting import calibrate_to_topline
from bayesmill.steps.distillation.workspace import DistillationWorkspace, Split, read_profiles
from bayesmill.steps.runs.model_calls import get_current_model, open_model

#: All steps share one ledger, so a request is paid for once whichever step sends it.
_LEDGER_UNIT = "teacher"


class TeacherSession:
    """Elicits splits in background tasks, so that held-out calls overlap the design and fit of later nodes."""

    def __init__(self, workspace: DistillationWorkspace, elicitor: Elicitor) -> None:
        self._workspace, self._elicitor, self._study = workspace, elicitor, workspace.study
        self._must_verify = self._study.teacher.provider == "python" and (
            workspace.reused_run is not None or bool(workspace.run.list_files("ledger/"))
        )
        self.tasks: list[asyncio.Task[None]] = []

    async def start_question(self, name: str, network: Network | None = None) -> list[asyncio.Task[None]]:
        """Start the question's calls in `tasks`, and return the tasks that store its training replies.

        `network` has the earlier questions' nodes. By default they are read from the workspace.
        """
        training_batch, holdout_batch = await asyncio.to_thread(self._build_forward_batches, name, network)
        tasks = [self._start_batch(training_batch, "train"), self._start_batch(holdout_batch, "holdout")]
        return tasks[: len(self._workspace.training_splits)]

    async def start_reverse(self, network: Network | None = None) -> None:
        """Start the calls of the reverse check in `tasks`. `network` is as in `start_question`."""
        for batch in await asyncio.to_thread(self._build_reverse_batches, network):
            self._start_batch(batch, "reverse")

    def _build_forward_batches(self, name: str, network: Network | None) -> list[ElicitationBatch]:
        workspace, plan, question = self._workspace, self._workspace.plan, self._study.get_question(name)
        node_context = workspace.get_design_context(name, network)
        if not workspace.has_artifact(name, "design"):
            if question.constraining_variables:
                # A topline's feasibility depends on the earlier fits only, so it is checked before these calls.
                calibrate_to_topline(workspace, node_context, node_context.blank)
            counts = plan.allocations[name].draw_count, plan.allocations[name].holdout_count
            if question.arm_variable:
                design = choose_paired_profiles(node_context, question.arm_variable, *counts)
            else:
                design = choose_profiles(node_context, *counts)
            workspace.write_profiles(name, "design", design)
        return [
            ElicitationBatch.from_node_context(question, node_context, profiles)
            for profiles in read_profiles(workspace.run, plan.get_key(name, "design"))
        ]

    def _build_reverse_batches(self, network: Network | None) -> list[ElicitationBatch]:
        workspace, plan = self._workspace, self._workspace.plan
        network = workspace.load_network() if network is None else network
        names = plan.question_names
        if missing_names := [name for name in names if not workspace.has_artifact(name, "reverse_design")]:
            training_profiles = {name: workspace.read_training_answers(name).profiles for name in names}
            designs = choose_reverse_profiles(self._study, network, training_profiles, plan.reverse_quota)
            for name in missing_names:
                workspace.write_profiles(name, "reverse_design", [designs[name]])
        batches, networks = [], plan.restrict_to_reverse_scopes(plan.unfitted_network)
        designs = {name: read_profiles(workspace.run, plan.get_key(name, "reverse_design"))[0] for name in names}
        conditionals = compute_full_conditionals(networks, {name: design.codes for name, design in designs.items()})
        for name, network in networks.items():
            variables = [network[other].variable for other in list_other_variables(network, name)]
            batches.append(
                ElicitationBatch(self._study.get_question(name), variables, designs[name], conditionals[name] > 0)
            )
        return batches

    def _start_batch(self, batch: ElicitationBatch, split: Split) -> asyncio.Task[None]:
        async def elicit_split() -> None:
            if not self._workspace.has_artifact(batch.question.name, split):
                result = await self._elicitor.elicit_batch(batch, is_high_priority=split == "train")
                await asyncio.to_thread(self._workspace.write_replies, batch.question.name, split, result)
            if self._must_verify:
                await self.verify_replies(batch, split)

        self.tasks.append(asyncio.create_task(elicit_split()))
        return self.tasks[-1]

    async def verify_replies(self, batch: ElicitationBatch, split: Split) -> None:
        """Call a `python/` teacher again, which is free, in case its code, its imports or its data have changed."""
        name = batch.question.name
        current = await self._uncached_elicitor.elicit_batch(batch, is_high_priority=split == "train")
        stored = self._workspace.read_replies(name, split)
        if not np.array_equal(current.answers.probabilities, stored.answers.probabilities):
            if split == "train":
                logger.info("%s now gives other probabilities for %s. Using those.", self._study.teacher.name, name)
            await asyncio.to_thread(self._workspace.write_replies, name, split, current)

    @cached_property
    def _uncached_elicitor(self) -> Elicitor:
        teacher = get_current_model(self._workspace.run, self._study.teacher)
        return Elicitor(self._study, build_provider(teacher).complete, teacher.concurrency, lambda _: None)


@asynccontextmanager
async def open_teacher_session(
    workspace: DistillationWorkspace, names: Sequence[str], *, include_reverse: bool
) -> AsyncIterator[TeacherSession]:
    """Open the model only if a reply is missing, so that a refit needs no API key and loads no model."""
    study, allocations = workspace.study, workspace.plan.allocations
    reverse_names = workspace.plan.question_names if include_reverse else []
    workspace.copy_reused_artifacts(names, "design")
    workspace.copy_reused_artifacts(reverse_names, "reverse_design")
    call_count = sum(
        allocations[name].max_training_calls * (not workspace.has_artifact(name, "train"))
        + allocations[name].max_holdout_calls * (not workspace.has_artifact(name, "holdout"))
        for name in names
    )
    call_count += workspace.plan.count_reverse_calls(
        [name for name in reverse_names if not workspace.has_artifact(name, "reverse")]
    )
    async with AsyncExitStack() as stack:
        # The matrices are small: more BLAS threads are slower, and would change the last digits.
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        advance_progress = stack.enter_context(track_progress(f"Asking {study.teacher.name}", call_count))
        client, elicitor = None, Elicitor(study, _reject_request, 1, advance_progress)
        if call_count:
            model = open_model(workspace.run, study.teacher, _LEDGER_UNIT, replies_from=workspace.list_reused_runs())
            client = await stack.enter_async_context(model)
            elicitor = Elicitor(study, client, client.concurrency, advance_progress, workspace.read_failed_attempts())
        session = TeacherSession(workspace, elicitor)
        try:
            yield session
            await asyncio.gather(*session.tasks)
        except BaseException as error:
            elicitor.failure = elicitor.failure or error
            # After an error the calls in flight finish here. After an interrupt, `open_model` stores them.
            for task in () if isinstance(error, Exception) else session.tasks:
                task.cancel()
            await asyncio.gather(*session.tasks, return_exceptions=True)
            if isinstance(error, UnusableRepliesError):
                workspace.write_failed_attempts(elicitor.failed_attempts)
            if isinstance(error, TeacherError):
                run_error = type(error)(f"Run {workspace.run.run_id}: {error}")
                run_error.retryable = error.retryable and client is not None and client.retryable
                raise run_error from None
            raise


async def _reject_request(request: Request) -> Reply:
    raise AssertionError("The teacher was called, but the planned call count is 0.")
