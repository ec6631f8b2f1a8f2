"""Shares a run's budget, so that its models answer the same questions before it is exhausted.

Every model gets the questions in the same order. Within one process, a model may lead the slowest by as many questions
as the remaining budget covers for all models. An Airflow task has one unit and cannot wait for tasks that may not have
started, so it defers the questions that the budget may not cover for all models. One process asks those at the end.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace

from bayesmill.errors import Error
from bayesmill.evaluation.suite import Suite
from bayesmill.llm.budget.accounts import BudgetAccounts, read_accounts
from bayesmill.llm.budget.prices import find_price
from bayesmill.llm.messages import Reply
from bayesmill.llm.spec import FIXED_MAX_TOKENS, Budget, ModelSpec
from bayesmill.steps.evaluation.workspace import EvaluationWorkspace, WorkUnit
from bayesmill.steps.runs.model_calls import get_current_model, get_model_key
from bayesmill.store.ledger import NANOS_PER_USD, Amount

#: Costs are estimates, so only this fraction of the budget is allotted at a time.
_SAFE_FRACTION = 0.5
_REFRESH_INTERVAL_SECONDS = 1.0
#: The assumed input of a model that has not replied yet. The assumed output is `FIXED_MAX_TOKENS`.
ASSUMED_INPUT_TOKENS = 4000
DEFERRED_REPLY = Reply("over_budget", error="The budget may not cover this question for every model.")


class Pacer:
    """Decides when a call may be sent; this base class admits all. `index` counts a model's questions over shards."""

    async def admit_call(self, unit: WorkUnit, index: int) -> Reply | None:
        """Return None once the call may be sent, or the `over_budget` reply that replaces it."""
        return None

    def record_reply(self, unit: WorkUnit, index: int, reply: Reply) -> None:
        """Account for the cost of a reply that was not served from the ledger."""

    def record_progress(self, unit: WorkUnit, question_count: float) -> None:
        """`question_count` of the model's questions are finished. It is infinite once the model asks no more."""


async def build_pacer(workspace: EvaluationWorkspace, units: list[WorkUnit], may_defer: bool) -> Pacer:
    limits = workspace.run.settings.get("budget")
    if not limits or workspace.regrade_of:
        return Pacer()
    costs = _CostTracker(workspace, Budget.model_validate(limits))
    if len(costs.models) < 2:
        return Pacer()
    await costs.load_prices()
    return _DeferringPacer(costs) if may_defer else _LockstepPacer(costs, units)


def is_budgeted(model: ModelSpec, budget: Budget) -> bool:
    return not model.is_baseline and (budget.calls is not None or not model.is_free)


def count_max_calls_per_question(suite: Suite) -> float:
    return sum(suite.max_turns if mode == "tools" else 1 for mode in suite.modes) / len(suite.modes)


class _CostTracker:
    """Estimates the cost of one question over all the models that use the budget. Mappings are by model index."""

    def __init__(self, workspace: EvaluationWorkspace, budget: Budget) -> None:
        self._run, self.budget, suite = workspace.run, budget, workspace.suite
        # A model at the batch tier cannot keep pace with the others. `budget_shares` limits their lead over it.
        self.models = {
            model_index: model
            for model_index, model in enumerate(get_current_model(workspace.run, model) for model in suite.models)
            if is_budgeted(model, budget) and model.service_tier != "batch"
        }
        self._model_keys = {model_index: get_model_key(model) for model_index, model in self.models.items()}
        self._calls_per_question = count_max_calls_per_question(suite)
        self._assumed_usd: dict[int, float] = {}
        self._accounts, self._refreshed_at = BudgetAccounts(), 0.0
        #: The amounts that this process has paid since it last read the accounts.
        self._paid = dict.fromkeys(self.models, Amount())

    async def load_prices(self) -> None:
        await self.refresh_accounts()
        for model_index, model in self.models.items():
            if self.budget.usd is not None and self._model_keys[model_index] not in self._accounts.models:
                # A model whose price cannot be read fails when it is asked, and spends nothing.
                with suppress(Error):
                    if price := await find_price(model):
                        output_tokens = min(model.token_cap, FIXED_MAX_TOKENS)
                        self._assumed_usd[model_index] = price.compute_cost(ASSUMED_INPUT_TOKENS, output_tokens)

    async def refresh_accounts(self) -> None:
        if not self._refreshed_at or time.monotonic() - self._refreshed_at > _REFRESH_INTERVAL_SECONDS:
            self._refreshed_at = time.monotonic()
            self._accounts = await asyncio.to_thread(read_accounts, self._run.store, self._run.run_id)
            self._paid = dict.fromkeys(self.models, Amount())

    def record_reply(self, model_index: int, reply: Reply) -> None:
        if model_index in self._paid and reply.status == "ok":
            usd = self._assumed_usd.get(model_index, 0) if reply.cost_usd is None else reply.cost_usd
            self._paid[model_index] += Amount.from_call(usd)

    @property
    def spent(self) -> Amount:
        held_by_dead_workers = (worker.held for worker in self._accounts.workers.values() if not worker.is_alive)
        return sum([*self._paid.values(), *held_by_dead_workers], self._accounts.spent)

    def count_safe_questions(self, spent: Amount) -> float:
        """Return the number of questions that the budget, minus `spent`, safely covers for every model."""
        call_counts = [math.inf]
        if self.budget.calls is not None:
            call_counts.append((self.budget.calls - spent.calls) / len(self.models))
        if self.budget.usd is not None and (usd := sum(map(self._get_mean_usd, self.models))):
            call_counts.append((self.budget.usd - spent.nanos / NANOS_PER_USD) / usd)
        return _SAFE_FRACTION * min(call_counts) / self._calls_per_question

    def _get_mean_usd(self, model_index: int) -> float:
        paid = self._paid[model_index]
        if statistics := self._accounts.models.get(self._model_keys[model_index]):
            paid += Amount(statistics.calls, statistics.nanos)
        return paid.nanos / paid.calls / NANOS_PER_USD if paid.calls else self._assumed_usd.get(model_index, 0)


class _DeferringPacer(Pacer):
    def __init__(self, costs: _CostTracker) -> None:
        self._costs = costs

    async def admit_call(self, unit: WorkUnit, index: int) -> Reply | None:
        if unit.model_index not in self._costs.models:
            return None
        await self._costs.refresh_accounts()
        return None if index + 1 <= self._costs.count_safe_questions(Amount()) else DEFERRED_REPLY

    def record_reply(self, unit: WorkUnit, index: int, reply: Reply) -> None:
        self._costs.record_reply(unit.model_index, reply)


class _LockstepPacer(Pacer):
    def __init__(self, costs: _CostTracker, units: list[WorkUnit]) -> None:
        self._costs = costs
        self._progress: dict[int, float] = {unit.model_index: 0 for unit in units if unit.model_index in costs.models}
        self._progressed = asyncio.Event()
        #: The lowest question index at which any model exceeded the budget, and the reply for all later calls.
        self._stop_index, self._stop_reply = math.inf, DEFERRED_REPLY

    async def admit_call(self, unit: WorkUnit, index: int) -> Reply | None:
        if unit.model_index not in self._progress:
            return None
        while index < self._stop_index:
            lead = index - min(self._progress.values())
            if lead <= 0 or lead + 1 <= self._costs.count_safe_questions(self._costs.spent):
                return None
            self._progressed.clear()
            await self._progressed.wait()
        return self._stop_reply

    def record_reply(self, unit: WorkUnit, index: int, reply: Reply) -> None:
        self._costs.record_reply(unit.model_index, reply)
        if reply.status == "over_budget" and unit.model_index in self._progress and index < self._stop_index:
            error = f"All models stop at the same question. {reply.error}"
            self._stop_index, self._stop_reply = index, replace(reply, error=error)
            self._progressed.set()

    def record_progress(self, unit: WorkUnit, question_count: float) -> None:
        if unit.model_index in self._progress:
            self._progress[unit.model_index] = question_count
            self._progressed.set()
