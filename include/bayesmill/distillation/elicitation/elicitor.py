"""Sends profiles to the teacher. An unusable reply is retried and counted, and never imputed."""

import asyncio
import heapq
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesmill.distillation.elicitation.profile_selection import WeightedProfiles
from bayesmill.distillation.elicitation.prompts import ElicitationPrompt, build_prompt
from bayesmill.distillation.elicitation.reply_parsing import parse_distribution
from bayesmill.distillation.fitting.training_data import NodeContext, TeacherAnswers
from bayesmill.distillation.questionnaire.expansion import Question
from bayesmill.distillation.study import Study
from bayesmill.errors import Error
from bayesmill.llm.messages import Ask, Reply
from bayesmill.network.nodes import Variable
from bayesmill.seeding import hash_value

#: Per profile, for a non-deterministic teacher.
MAX_ATTEMPTS = 3
#: The run stops when a larger fraction of a batch's profiles has no usable reply.
MAX_DROPPED_FRACTION = 0.1
#: A small batch may drop this many profiles, provided that a training batch keeps 80%.
_SMALL_BATCH_MAX_DROPPED = 3
#: With less probability on the options' letters, the model's first token is not an answer.
_MIN_LETTER_MASS = 0.5


class TeacherError(Error):
    """The teacher cannot give the replies that the study needs."""


class MissingReplyError(TeacherError):
    """A call was not answered, for example because the budget is exhausted."""

    is_resumable = True


class TeacherUnavailableError(MissingReplyError):
    retryable = True


class UnusableRepliesError(TeacherError):
    is_resumable = True


@dataclass(frozen=True, eq=False)
class ElicitationResult:
    answers: TeacherAnswers
    #: One for each row of `answers`.
    attempt_counts: np.ndarray
    #: Profiles with no usable reply.
    dropped_count: int
    #: Replies with no usable distribution.
    unusable_count: int

    @property
    def profile_count(self) -> int:
        return len(self.answers) + self.dropped_count


@dataclass(frozen=True, eq=False)
class ElicitationBatch:
    question: Question
    #: One for each column of `profiles.codes`.
    variables: Sequence[Variable]
    profiles: WeightedProfiles
    #: Shape (profiles, options). True where the rules allow the option.
    option_mask: np.ndarray

    @classmethod
    def from_node_context(cls, question: Question, node_context: NodeContext, profiles: WeightedProfiles) -> Self:
        return cls(question, node_context.parents, profiles, node_context.compute_option_mask(profiles.codes))

    def build_row_prompt(self, study: Study, row: int) -> ElicitationPrompt:
        codes = self.profiles.codes[row].tolist()
        profile = {variable.name: variable.states[code] for variable, code in zip(self.variables, codes, strict=True)}
        if (context := study.context) is not None:
            # An attribute's text may be a variable label from an SPSS or Stata file, which the study does not have.
            texts = {each.name: each.text for each in self.variables if each.text and each.name in context.attributes}
            if not texts.keys() <= context.text.keys():
                study = study.model_copy(update={"context": context.model_copy(update={"text": texts})})
        return build_prompt(study, self.question, profile, np.flatnonzero(self.option_mask[row]).tolist())


def get_max_attempts(study: Study, prompt: ElicitationPrompt) -> int:
    """In-process scoring is deterministic, so a retry would return the same reply."""
    return 1 if study.teacher.is_free and prompt.request.choices else MAX_ATTEMPTS


class Elicitor:
    """Shares `max_concurrency` call slots among batches. A free slot goes to a high-priority batch first."""

    def __init__(
        self,
        study: Study,
        ask: Ask,
        max_concurrency: int,
        advance_progress: Callable[[int], None],
        previous_attempts: Mapping[str, int] | None = None,
    ) -> None:
        self._study, self._ask, self._advance_progress = study, ask, advance_progress
        # The ledger replays these failed attempts, so each such request gets new attempts after them.
        self._previous_attempts = previous_attempts or {}
        #: The attempt count of each dropped profile, by request hash.
        self.failed_attempts: dict[str, int] = {}
        self._free_slot_count, self._sequence_numbers = max_concurrency, itertools.count()
        self._waiters: list[tuple[bool, int, asyncio.Future[None]]] = []
        #: Once set, no call starts. Calls in flight are already billed, so they are not cancelled.
        self.failure: BaseException | None = None

    async def elicit_batch(self, batch: ElicitationBatch, is_high_priority: bool = True) -> ElicitationResult:
        shares, positions = np.zeros(batch.option_mask.shape), np.full(batch.option_mask.shape, -1)
        attempt_counts, dropped_replies = np.zeros(len(shares), int), list[Reply]()
        small_batch_limit = min(_SMALL_BATCH_MAX_DROPPED, len(shares) // (5 if is_high_priority else 1))
        max_dropped = max(MAX_DROPPED_FRACTION * len(shares), small_batch_limit)

        async def elicit_row(row: int) -> None:
            prompt = batch.build_row_prompt(self._study, row)
            key = hash_value(prompt.request)
            # A non-substantive option is always last, so the effect of its position cannot be estimated.
            codes = [code for code in prompt.option_codes if code < batch.question.substantive_count]
            for attempt in range(self._previous_attempts.get(key, 0) + get_max_attempts(self._study, prompt)):
                reply = await self._ask(replace(prompt.request, replicate=attempt))
                _check_reply_status(reply, batch.question)
                attempt_counts[row] += 1
                if (parsed := _parse_reply(reply, prompt, batch.question, batch.option_mask[row])) is not None:
                    shares[row] = parsed
                    positions[row, codes] = range(len(codes)) if prompt.is_listed else -1
                    return
            dropped_replies.append(reply)
            self.failed_attempts[key] = int(attempt_counts[row])
            if len(dropped_replies) > max_dropped:
                raise UnusableRepliesError(_describe_dropped_profiles(batch, dropped_replies))

        async def run_in_slot(row: int) -> None:
            await self._acquire_slot(is_high_priority)
            try:
                if self.failure is None:
                    await elicit_row(row)
                    self._advance_progress(1)
            except Exception as error:
                self.failure = self.failure or error
            finally:
                self._release_slot()

        await asyncio.gather(*map(run_in_slot, range(len(shares))))
        if self.failure is not None:
            raise self.failure
        is_usable = shares.sum(axis=1) > 0
        answers = TeacherAnswers(batch.profiles.codes, batch.profiles.weights, shares, positions)[is_usable]
        unusable_count = int(attempt_counts.sum() - is_usable.sum())
        return ElicitationResult(answers, attempt_counts[is_usable], len(dropped_replies), unusable_count)

    async def _acquire_slot(self, is_high_priority: bool) -> None:
        if self._free_slot_count:
            self._free_slot_count -= 1
            return
        waiter = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiters, (not is_high_priority, next(self._sequence_numbers), waiter))
        await waiter

    def _release_slot(self) -> None:
        while self._waiters:
            if not (waiter := heapq.heappop(self._waiters)[2]).cancelled():
                waiter.set_result(None)
                return
        self._free_slot_count += 1


def _check_reply_status(reply: Reply, question: Question) -> None:
    if reply.status == "prompt_too_long":
        raise TeacherError(f"A prompt for {question.name} is too long for the teacher. Give it fewer `parents`.")
    if reply.status != "ok":
        error_type = TeacherUnavailableError if reply.status == "provider_error" else MissingReplyError
        raise error_type(f"The teacher has not finished {question.name}. {reply.error}")


def _parse_reply(
    reply: Reply, prompt: ElicitationPrompt, question: Question, option_mask: np.ndarray
) -> np.ndarray | None:
    """Return the reply's distribution in the study's option order, or None if the reply is unusable."""
    codes = prompt.option_codes
    if prompt.request.choices is None:
        if not reply.text or reply.finish_reason == "length":
            return None
        if (values := parse_distribution(reply.text, [question.options[code] for code in codes])) is None:
            return None
    else:
        values = np.array(reply.probabilities or (), float)
        if len(values) != len(codes) and not prompt.request.messages:
            raise TeacherError(
                f"The teacher gave {len(values)} probabilities for {question.name}, which has {len(codes)} options."
            )
        is_valid = len(values) == len(codes) and (values >= 0).all() and np.isfinite(values).all()
        if not is_valid or (prompt.is_listed and values.sum() < _MIN_LETTER_MASS):
            return None
    shares = np.bincount(codes, values, len(option_mask)) * option_mask
    return shares / shares.sum() if shares.sum() > 0 else None


def _describe_dropped_profiles(batch: ElicitationBatch, replies: list[Reply]) -> str:
    reply = replies[-1]
    if reply.finish_reason == "length" and reply.probabilities is None:
        remedy = (
            "The last reply was truncated: raise the teacher's `max_tokens`, then resume under the same run ID. Only "
            "the truncated replies are requested again."
        )
    else:
        excerpt = str(reply.refusal or reply.text or reply.probabilities or "")[:200]
        remedy = (
            f"The last reply was {excerpt!r}. Change the question's `text`, `teacher` or `elicitation`, and start a "
            "run that reuses this one. If the failure was transient, resume this run to retry those profiles."
        )
    return (
        f"The teacher gave no usable distribution for {len(replies)} of {len(batch.option_mask)} profiles of "
        f"{batch.question.name}, which exceeds the limit. {remedy}"
    )
