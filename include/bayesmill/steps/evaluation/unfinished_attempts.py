"""Copies the paid turns of an interrupted or truncated attempt to another run's ledgers, so that it can continue."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, TypedDict

from bayesmill.evaluation.modes import MISSING_STATUSES, Attempt
from bayesmill.evaluation.questions import EvaluationItem
from bayesmill.evaluation.suite import Suite
from bayesmill.llm.client import deserialize_reply
from bayesmill.llm.event_loop import run_async
from bayesmill.llm.messages import Reply, Request
from bayesmill.sandbox.runner import ScriptResult
from bayesmill.seeding import hash_value
from bayesmill.steps.evaluation.workspace import EvaluationWorkspace, WorkUnit
from bayesmill.steps.runs.model_calls import build_ledger_name, load_run_replies, open_ledger
from bayesmill.steps.runs.run import Run
from bayesmill.store.ledger import Ledger, ReplyIndex


class PaidTurns(TypedDict):
    #: The fields of each `Reply`, by ledger key.
    replies: dict[str, Any]
    #: The fields of each `ScriptResult`, by script. The next request quotes them, and a rerun may print other text.
    scripts: dict[str, Any]


class _EndOfTurns(Exception):
    """Ends a replay at the first reply or script result that is not to be copied."""


def get_script_key(index: int, code: str) -> str:
    return hash_value([index, code])


def iterate_with_paid_turns(
    workspace: EvaluationWorkspace, unit: WorkUnit
) -> Iterator[tuple[EvaluationItem, Attempt, PaidTurns | None]]:
    """Yield each item and attempt of `unit`, with its turns if a higher budget or `max_tokens` would continue it."""
    run, ledgers = workspace.source_run, None
    with ExitStack() as stack:
        for index, (_, item, attempt) in enumerate(workspace.iterate_attempts(unit)):
            if not (attempt.turns and (attempt.status in MISSING_STATUSES or attempt.finish_reason == "length")):
                yield item, attempt, None
                continue
            if ledgers is None:
                load_run_replies(replies := stack.enter_context(closing(ReplyIndex())), run, unit.model, unit.name)
                ledgers = replies, stack.enter_context(open_ledger(run, unit.script_ledger_name))
            yield item, attempt, run_async(_replay_attempt(workspace.suite, index, item, attempt, *ledgers))


def write_paid_turns(run: Run, unit: WorkUnit, turns_by_index: Mapping[int, PaidTurns]) -> None:
    """Add turns to the ledgers of `unit`, at no cost. The keys of `turns_by_index` are the items' indices."""
    with (
        run.open_ledger(build_ledger_name(unit.name, unit.model.get_identity())) as replies,
        open_ledger(run, unit.script_ledger_name) as scripts,
    ):
        for index, turns in turns_by_index.items():
            for key, fields in turns["replies"].items():
                replies.add_reply(key, fields)
            for code, fields in turns["scripts"].items():
                scripts.add_reply(get_script_key(index, code), fields)


async def _replay_attempt(
    suite: Suite, index: int, item: EvaluationItem, attempt: Attempt, replies: ReplyIndex, scripts: Ledger
) -> PaidTurns:
    turns = PaidTurns(replies={}, scripts={})

    async def read_reply(request: Request) -> Reply:
        # If `attempt` is a regrade's, the ledger may have gained later turns since.
        if len(turns["replies"]) == attempt.turns or (fields := replies.get_reply(key := hash_value(request))) is None:
            raise _EndOfTurns
        turns["replies"][key] = fields
        return deserialize_reply(fields)

    async def read_script_result(code: str) -> ScriptResult:
        if (fields := scripts.get_reply(get_script_key(index, code))) is None:
            raise _EndOfTurns
        turns["scripts"][code] = fields
        return ScriptResult(**fields)

    with suppress(_EndOfTurns):
        await item.run_attempt(suite, read_reply, read_script_result)
    return turns
