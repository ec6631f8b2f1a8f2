"""Divides the unspent budget among the units of a run that uses batches.

A batch takes hours, so its model cannot be paced call by call. Instead, each pass asks every model only the questions
that the budget is expected to cover for all of them.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from bayesmill.errors import Error
from bayesmill.llm.budget.accounts import BudgetAccounts, CallStatistics, get_budget_cap, read_accounts
from bayesmill.llm.budget.billing import compute_reservation_price
from bayesmill.llm.budget.prices import find_highest_price
from bayesmill.llm.service_tiers import get_reservation_tier
from bayesmill.llm.spec import FIXED_MAX_TOKENS, Budget, ModelSpec, Price
from bayesmill.steps.evaluation.pacing import ASSUMED_INPUT_TOKENS, count_max_calls_per_question, is_budgeted
from bayesmill.steps.evaluation.workspace import EvaluationWorkspace, WorkUnit
from bayesmill.steps.runs.model_calls import get_current_model, get_model_key
from bayesmill.store.ledger import NANOS_PER_USD


@dataclass(frozen=True)
class BudgetShare:
    #: The fraction of the unspent budget that the unit's next batch may reserve.
    fraction: float = 1.0
    #: Questions from this index on are deferred. The index counts a model's questions over its shards.
    question_limit: float = math.inf


@dataclass(frozen=True)
class _ModelProgress:
    finished_count: float
    #: Both are expected values for one more question.
    call_count: float
    usd: float


async def compute_budget_shares(
    workspace: EvaluationWorkspace, finished_counts: Mapping[str, int]
) -> dict[str, BudgetShare]:
    """`finished_counts` has the questions of each unit that need no more calls. Both mappings are by unit name."""
    run = workspace.run
    budget, accounts = Budget.model_validate(run.settings["budget"]), read_accounts(run.store, run.run_id)
    units = [unit for unit in workspace.list_units() if is_budgeted(unit.model, budget)]
    model_counts: Counter[int] = Counter()
    for unit in units:
        model_counts[unit.model_index] += finished_counts[unit.name]
    progress, worst_cases = [], {}
    for model_index, finished_count in model_counts.items():
        model = get_current_model(run, workspace.suite.models[model_index])
        price = await _find_reservation_price(model, budget)
        progress.append(_estimate_progress(workspace, accounts, model, price, finished_count))
        # One fraction applies to both limits, and a limit on calls must be divided by the question counts alone.
        is_in_dollars = budget.calls is None
        worst_cases[model_index] = price.compute_cost(ASSUMED_INPUT_TOKENS, model.token_cap) if is_in_dollars else 1
    limit = _compute_question_limit(workspace, budget, accounts, progress)

    def count_remaining(unit: WorkUnit) -> float:
        return max(0, min(workspace.count_items(unit), limit - workspace.get_offset(unit)) - finished_counts[unit.name])

    weights = {unit.name: count_remaining(unit) * worst_cases[unit.model_index] for unit in units}
    total = sum(weights.values())
    # A unit that costs nothing needs no limit on its reservation.
    return {name: BudgetShare(weight / total if weight else 1.0, limit) for name, weight in weights.items()}


def count_affordable_questions(models: Sequence[tuple[float, float]], amount: float, max_count: int) -> int:
    """Return the most questions that `amount` lets every model finish, from its finished count and cost of one more."""

    def compute_cost(question_count: int) -> float:
        return sum(max(0, question_count - finished_count) * cost for finished_count, cost in models)

    return bisect_right(range(1, max_count + 1), amount, key=compute_cost)


def _compute_question_limit(
    workspace: EvaluationWorkspace, budget: Budget, accounts: BudgetAccounts, progress: Sequence[_ModelProgress]
) -> float:
    total = sum(workspace.shard_sizes) * workspace.suite.questions_per_query
    if len(progress) < 2:
        return math.inf
    unspent = get_budget_cap(budget) - accounts.spent
    call_counts = [(model.finished_count, model.call_count) for model in progress]
    costs = [(model.finished_count, model.usd) for model in progress]
    affordable_count = min(
        count_affordable_questions(call_counts, unspent.calls, total),
        count_affordable_questions(costs, unspent.nanos / NANOS_PER_USD, total),
    )
    # The slowest model always tries its next question, so only the budget itself ends the run.
    return max(affordable_count, int(min(model.finished_count for model in progress)) + 1)


def _estimate_progress(
    workspace: EvaluationWorkspace, accounts: BudgetAccounts, model: ModelSpec, price: Price, finished_count: float
) -> _ModelProgress:
    statistics = accounts.models.get(get_model_key(model), CallStatistics())
    max_call_count = count_max_calls_per_question(workspace.suite)
    if not statistics.calls:
        # Not the sum, which could defer questions although the budget covers their worst case.
        output_usd = price.compute_cost(0, min(model.token_cap, FIXED_MAX_TOKENS))
        usd = max(output_usd, price.compute_cost(ASSUMED_INPUT_TOKENS, 0))
        return _ModelProgress(finished_count, max_call_count, max_call_count * usd)
    # The replies of a batch that was just collected are not yet in `finished_count`.
    finished_count = max(finished_count, statistics.calls / max_call_count)
    call_count = max(1, statistics.calls / finished_count)
    return _ModelProgress(finished_count, call_count, call_count * statistics.nanos / statistics.calls / NANOS_PER_USD)


async def _find_reservation_price(model: ModelSpec, budget: Budget) -> Price:
    if budget.usd is not None and not model.is_free:
        # A model whose price cannot be read fails when it is asked, and spends nothing.
        with suppress(Error):
            price = await find_highest_price(model)
            return compute_reservation_price(price, ASSUMED_INPUT_TOKENS, get_reservation_tier(model))
    return Price(input=0, output=0)
