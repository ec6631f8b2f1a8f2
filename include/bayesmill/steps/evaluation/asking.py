"""The step that sends questions to models, and stores their attempts."""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from functools import partial
from itertools import groupby
from typing import Any

from bayesmill.evaluation.baselines import build_baseline_data
from bayesmill.evaluation.modes import MISSING_STATUSES, Attempt, run_script
from bayesmill.evaluation.questions import EvaluationItem
from bayesmill.llm.batch.pending import BatchPendingError
from bayesmill.llm.event_loop import run_async
from bayesmill.llm.messages import Reply, Request
from bayesmill.llm.spec import ModelSpec
from bayesmill.progress import track_progress
from bayesmill.sandbox.runner import Sandbox, ScriptResult
from bayesmill.steps.evaluation.budget_shares import BudgetShare, compute_budget_shares
from bayesmill.steps.evaluation.pacing import DEFERRED_REPLY, Pacer, build_pacer
from bayesmill.steps.evaluation.planning import open_sandbox
from bayesmill.steps.evaluation.unfinished_attempts import get_script_key
from bayesmill.steps.evaluation.workspace import (
    ATTEMPT_BATCH_SIZE,
    EvaluationWorkspace,
    WorkUnit,
    read_attempts,
    write_lines,
)
from bayesmill.steps.runs.batches import collect_batches
from bayesmill.steps.runs.concurrency import run_jobs
from bayesmill.steps.runs.model_calls import ModelHandle, get_current_model, open_ledger, open_model
from bayesmill.steps.runs.run import Run
from bayesmill.store.ledger import retry_store_write

#: Scripts and stored attempts are processed concurrently even if the model's `concurrency` is 1.
_MIN_CONCURRENCY = 8
AdvanceProgress = Callable[[int], None]


def ask_unit(run: Run, unit: Mapping[str, Any]) -> dict[str, Any]:
    """Ask the unit's missing questions, and return its report. Provider and budget errors are reported, not raised.

    Questions that the budget may not cover for every model are left to `ask_deferred`. `BatchPendingError` is raised
    while the unit waits for a batch.
    """
    workspace = EvaluationWorkspace(run)
    work_unit = workspace.find_unit(unit)
    if not _is_done(run, work_unit):
        collect_batches(run, work_unit.name)
        with open_sandbox(workspace.suite) as sandbox:
            ask_units(workspace, [work_unit], sandbox, may_defer=True)
    _require_no_waiting(run, [work_unit])
    return run.read_json(_get_report_key(work_unit))


def ask_deferred(run: Run) -> None:
    """Spend the remaining budget on all models in lockstep. Call it after `ask_unit` has run for every unit.

    It also continues the units that wait for a batch, and raises `BatchPendingError` if any still does.
    """
    workspace = EvaluationWorkspace(run)
    uses_batches = _uses_batches(workspace)
    earlier_counts: list[list[int]] = []
    while True:
        reports = [(unit, _read_report(run, unit) or {}) for unit in workspace.list_units()]
        unfunded_units = [unit for unit, report in reports if report.get("deferred") or report.get("over_budget")]
        counts = [_count_finished(report) for _, report in reports]
        # An ended batch releases most of its reservation, which may cover a unit that was over budget.
        may_progress = uses_batches or any(report.get("deferred") for _, report in reports)
        if not (unfunded_units and may_progress) or counts in earlier_counts:
            return
        with open_sandbox(workspace.suite) as sandbox:
            ask_units(workspace, unfunded_units, sandbox)
        _require_no_waiting(run, unfunded_units)
        # With batches, each pass has a limit on its questions, which rises as the slowest model advances.
        if not uses_batches:
            return
        earlier_counts.append(counts)


def ask_units(
    workspace: EvaluationWorkspace, units: list[WorkUnit], sandbox: Sandbox | None, may_defer: bool = False
) -> None:
    """Ask all models concurrently. A model's shards run in sequence, so that its `concurrency` limit holds."""

    async def ask_model(shards: list[WorkUnit], pacer: Pacer, advance: AdvanceProgress) -> None:
        try:
            for unit in shards:
                share = budget_shares.get(unit.name, BudgetShare())
                await _UnitAsker(workspace, unit, sandbox, pool, pacer, share).ask_all(advance)
        finally:
            pacer.record_progress(shards[0], math.inf)

    async def ask_models(advance: AdvanceProgress) -> None:
        pacer = await build_pacer(workspace, units, may_defer)
        shards_by_model = [list(shards) for _, shards in groupby(units, lambda unit: unit.model_index)]
        errors: list[BaseException | None] = []
        # Batches are reserved first, because another model's lease could hold the budget that they need.
        for is_batch in (True, False):
            group = [shards for shards in shards_by_model if _is_batch_model(workspace, shards[0].model) == is_batch]
            # One model's failure must not cancel calls that the others are paying for.
            jobs = [ask_model(shards, pacer, advance) for shards in group]
            errors += await asyncio.gather(*jobs, return_exceptions=True)
        for error in filter(None, errors):
            raise error

    units = [unit for unit in units if not _is_done(workspace.run, unit)]
    item_count = sum(map(workspace.count_items, units))
    budget_shares: Mapping[str, BudgetShare] = {}
    if units and _uses_batches(workspace):
        counts = {unit.name: _count_finished(_read_report(workspace.run, unit)) for unit in workspace.list_units()}
        budget_shares = run_async(compute_budget_shares(workspace, counts))
    with track_progress("Asking", item_count) as advance, ThreadPoolExecutor(os.process_cpu_count()) as pool:
        run_async(ask_models(advance))


def _is_batch_model(workspace: EvaluationWorkspace, model: ModelSpec) -> bool:
    return get_current_model(workspace.run, model).service_tier == "batch"


def _uses_batches(workspace: EvaluationWorkspace) -> bool:
    return not workspace.regrade_of and any(_is_batch_model(workspace, model) for model in workspace.suite.models)


def _count_finished(report: Mapping[str, Any] | None) -> int:
    """Return the number of questions that wait for neither a batch nor the budget."""
    return int(report["asked"] - report.get("deferred", 0) - report.get("over_budget", 0)) if report else 0


def _require_no_waiting(run: Run, units: list[WorkUnit]) -> None:
    if messages := [message for unit in units if (message := (_read_report(run, unit) or {}).get("waiting"))]:
        raise BatchPendingError("\n".join(dict.fromkeys(messages)))


def _get_report_key(unit: WorkUnit) -> str:
    return f"asked/{unit.name}.json"


def _read_report(run: Run, unit: WorkUnit) -> dict[str, Any] | None:
    key = _get_report_key(unit)
    return run.read_json(key) if run.has_file(key) else None


def _is_done(run: Run, unit: WorkUnit) -> bool:
    if (report := _read_report(run, unit)) is None:
        return False
    has_old_cap = bool(run.cap_changes) and report.get("max_tokens", 0) != unit.model.max_tokens
    return not (report["missing"] or report.get("deferred") or has_old_cap)


class _UnitAsker:
    def __init__(
        self,
        workspace: EvaluationWorkspace,
        unit: WorkUnit,
        sandbox: Sandbox | None,
        pool: ThreadPoolExecutor,
        pacer: Pacer,
        share: BudgetShare,
    ) -> None:
        self._workspace, self._run, self._unit = workspace, workspace.run, unit
        self._sandbox, self._pool, self._share = sandbox, pool, share
        self._regraded_run = workspace.open_regraded_run()
        self._pacer, self._offset = pacer, workspace.get_offset(unit)
        self._counts, self._has_asked = {"missing": 0, "over_budget": 0, "deferred": 0}, False
        self._error: str | None = None

    async def ask_all(self, advance: AdvanceProgress) -> None:
        key, item_count = _get_report_key(self._unit), self._workspace.count_items(self._unit)
        report = {"asked": item_count, "max_tokens": self._unit.model.max_tokens}
        try:
            await self._ask_items(advance)
        except BatchPendingError as pending:
            # A batch that was already open stops the unit before its first question.
            last_report = report | self._counts if self._has_asked else _read_report(self._run, self._unit)
            deferred_count = max(1, item_count - _count_finished(last_report))
            self._run.write_json(key, report | {"missing": 0, "deferred": deferred_count, "waiting": str(pending)})
        else:
            self._run.write_json(key, report | self._counts | {"error": self._error})

    async def _ask_items(self, advance: AdvanceProgress) -> None:
        item_count, finished_count, counts = self._workspace.count_items(self._unit), 0, self._counts
        open_batches: dict[int, dict[int, Attempt]] = defaultdict(dict)
        self._pacer.record_progress(self._unit, self._offset)
        async with (
            self._open_resources() as concurrency,
            aclosing(run_jobs(self._iterate_jobs(), concurrency)) as finished,
        ):
            self._has_asked = True
            async for index, attempt in finished:
                advance(1)
                finished_count += 1
                self._pacer.record_progress(self._unit, self._offset + finished_count)
                if attempt.error == DEFERRED_REPLY.error:
                    counts["deferred"] += 1
                elif attempt.status in MISSING_STATUSES:
                    counts["missing"] += 1
                    counts["over_budget"] += attempt.status == "over_budget"
                    self._error = attempt.error
                batch_index = index // ATTEMPT_BATCH_SIZE
                open_batches[batch_index][index] = attempt
                if len(open_batches[batch_index]) == min(
                    ATTEMPT_BATCH_SIZE, item_count - batch_index * ATTEMPT_BATCH_SIZE
                ):
                    attempts = [attempt for _, attempt in sorted(open_batches.pop(batch_index).items())]
                    write = partial(write_lines, self._run, self._unit.get_batch_key(batch_index), attempts)
                    await asyncio.to_thread(retry_store_write, write)

    @asynccontextmanager
    async def _open_resources(self) -> AsyncIterator[int]:
        """Open the model and the script ledger, and yield the number of items to process concurrently."""
        async with AsyncExitStack() as stack:
            concurrency = _MIN_CONCURRENCY
            if self._regraded_run is None:
                model = await stack.enter_async_context(
                    open_model(self._run, self._unit.model, self._unit.name, budget_share=self._share.fraction)
                )
                self._model: ModelHandle = model
                concurrency = max(concurrency, 2 * model.concurrency)
            if self._sandbox:
                self._script_ledger = stack.enter_context(open_ledger(self._run, self._unit.script_ledger_name))
            yield concurrency

    def _iterate_jobs(self) -> Iterator[Coroutine[Any, Any, tuple[int, Attempt]]]:
        stored_keys = set(self._run.list_files(f"attempts/{self._unit.name}/"))
        for batch_index, items in self._workspace.iterate_batches(self._unit):
            source_run = self._regraded_run or (
                self._run if self._unit.get_batch_key(batch_index) in stored_keys else None
            )
            attempts = read_attempts(source_run, self._unit, batch_index) if source_run else [None] * len(items)
            for index, (item, attempt) in enumerate(
                zip(items, attempts, strict=True), batch_index * ATTEMPT_BATCH_SIZE
            ):
                yield self._complete_attempt(index, item, attempt)

    async def _complete_attempt(self, index: int, item: EvaluationItem, stored: Attempt | None) -> tuple[int, Attempt]:
        run_code = partial(self._run_code, index)
        if stored and self._regraded_run:
            # The regrade may have higher sandbox limits.
            needs_rerun = item.mode == "code" and stored.code_status != "ok"
            return index, await run_script(stored, run_code) if needs_rerun else stored
        # If another model's `max_tokens` was raised, the retry of a truncated reply is served from the ledger.
        has_old_cap = bool(stored and stored.finish_reason == "length" and self._run.cap_changes)
        if has_old_cap and stored and stored.reused_from:
            # A reused attempt keeps its `reused_from` unless its own model's cap was raised.
            has_old_cap = any(change["path"] == ["models", self._unit.model_index] for change in self._run.cap_changes)
        if stored and stored.status not in MISSING_STATUSES and not has_old_cap:
            return index, stored

        ask_model = partial(self._ask_model, self._offset + index)
        data = build_baseline_data(item) if self._unit.model.is_baseline else None
        return index, await item.run_attempt(self._workspace.suite, ask_model, run_code, data)

    async def _ask_model(self, index: int, request: Request) -> Reply:
        if reply := self._model.find_reply(request):
            return reply
        if index >= self._share.question_limit:
            return DEFERRED_REPLY
        if (reply := await self._pacer.admit_call(self._unit, index)) is None:
            reply = await self._model(request)
            self._pacer.record_reply(self._unit, index, reply)
        return reply

    async def _run_code(self, index: int, code: str) -> ScriptResult:
        """Run `code` once and record the result: different output on a resume would make the next turn a new call."""
        assert self._sandbox is not None
        key = get_script_key(index, code)
        if recorded := self._script_ledger.get_reply(key):
            return ScriptResult(**recorded)
        result = await asyncio.get_running_loop().run_in_executor(self._pool, self._sandbox.run_script, code)
        self._script_ledger.add_reply(key, result)
        return result
