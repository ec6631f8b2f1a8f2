import asyncio
import json
from collections import Counter

import numpy as np
import pytest

from bayesmill.distillation.elicitation.elicitor import ElicitationBatch, Elicitor, TeacherError
from bayesmill.distillation.elicitation.profile_selection import choose_profiles
from bayesmill.distillation.elicitation.prompts import format_request
from bayesmill.llm.messages import Reply
from support.studies import build_single_question_study

SHARES = {"o0": 0.5, "o1": 0.3, "o2": 0.2}
VALID_REPLY = Reply(text=json.dumps(SHARES))


def build_batch(count, elicitation="auto", **options):
    study, node_context = build_single_question_study([4, 5, 6], **options)
    profiles, _ = choose_profiles(node_context, count, 0)
    study = study.model_copy(update={"elicitation": elicitation})
    return study, ElicitationBatch.from_node_context(study.questions[0], node_context, profiles)


def run_elicitor(study, batch, build_reply, requests=None):
    async def send_request(request):
        if requests is not None:
            requests.append(request)
        await asyncio.sleep(0)
        return build_reply(request)

    return asyncio.run(Elicitor(study, send_request, 2, lambda count: None).elicit_batch(batch))


def test_unordered_options_take_every_order_and_scales_only_two():
    def collect_orders(ordinal):
        study, batch = build_batch(60, ordinal=ordinal)
        return {batch.build_row_prompt(study, row).option_codes for row in range(60)}

    assert len(collect_orders(False)) == 6
    assert collect_orders(True) == {(0, 1, 2), (2, 1, 0)}


def test_the_instructions_and_the_question_are_a_shared_prefix():
    study, batch = build_batch(10)
    (shared,) = {format_request(batch.build_row_prompt(study, row).request).partition("- A0:")[0] for row in range(10)}
    assert "adults" in shared
    assert "JSON" in shared
    assert "Well?" in shared


def test_replies_are_in_study_order_and_record_the_listed_positions():
    requests = []
    answers = run_elicitor(*build_batch(10), lambda request: VALID_REPLY, requests).answers
    assert answers.probabilities == pytest.approx(np.tile([0.5, 0.3, 0.2], (10, 1)))
    for request, positions in zip(requests, answers.positions, strict=True):
        listed = [line[2:] for line in request.messages[-1]["content"].splitlines()[-3:]]
        assert listed == [f"o{code}" for code in np.argsort(positions)] == list(request.json_schema["properties"])


def test_token_probabilities_are_mapped_back_from_the_letters():
    def build_reply(request):
        lines = request.messages[-1]["content"].splitlines()[-3:]
        assert [line[0] for line in lines] == list(request.choices)
        return Reply(probabilities=tuple(0.9 * SHARES[line[3:]] for line in lines))

    answers = run_elicitor(*build_batch(10, "token_probabilities"), build_reply).answers
    assert answers.probabilities == pytest.approx(np.tile([0.5, 0.3, 0.2], (10, 1)))


def test_an_impossible_answer_is_not_offered():
    study, batch = build_batch(20, impossible=[{"options": "o1", "when": {"a0": ["s0", "s1"]}}])
    offered = ["o1" in format_request(batch.build_row_prompt(study, row).request) for row in range(20)]
    assert offered == (batch.profiles.codes[:, 0] > 1).tolist()


def test_an_unusable_reply_is_retried_and_counted():
    truncated = Reply(text=VALID_REPLY.text, finish_reason="length")
    result = run_elicitor(
        *build_batch(5), lambda request: [Reply(refusal="No."), truncated, VALID_REPLY][request.replicate]
    )
    assert (result.attempt_counts.tolist(), result.unusable_count, result.dropped_count) == ([3] * 5, 10, 0)


def test_a_profile_with_no_usable_reply_is_dropped_and_not_imputed():
    study, batch = build_batch(20)
    failing_data, requests = batch.build_row_prompt(study, 4).request.data, []
    result = run_elicitor(
        study, batch, lambda request: Reply(text="Hmm.") if request.data == failing_data else VALID_REPLY, requests
    )
    assert (len(result.answers), result.dropped_count, result.unusable_count, len(requests)) == (19, 1, 3, 22)
    assert batch.profiles.codes[4].tolist() not in result.answers.profiles.tolist()


def test_too_many_unusable_replies_stop_the_calls_early():
    requests = []
    with pytest.raises(TeacherError, match=r"no usable distribution.*I would rather not"):
        run_elicitor(*build_batch(100), lambda request: Reply(text="I would rather not."), requests)
    assert len(requests) <= 36


@pytest.mark.parametrize(("status", "retryable"), [("provider_error", True), ("over_budget", False)])
def test_a_missing_reply_raises_a_resumable_error_with_its_reason(status, retryable):
    requests = []
    with pytest.raises(TeacherError, match="the reason") as caught:
        run_elicitor(*build_batch(20), lambda request: Reply(status=status, error="the reason"), requests)
    assert (caught.value.retryable, len(requests)) == (retryable, 2)
    assert caught.value.is_resumable


def test_high_priority_calls_run_first_within_max_concurrency():
    (study, low_priority), (_, high_priority) = build_batch(8), build_batch(6, name="q", text="Urgent?")
    order, in_flight = [], Counter()

    async def send_request(request):
        order.append("Urgent?" in format_request(request))
        in_flight["now"] += 1
        in_flight["max"] = max(in_flight["max"], in_flight["now"])
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        in_flight["now"] -= 1
        return VALID_REPLY

    async def elicit_both():
        elicitor = Elicitor(study, send_request, 2, lambda count: None)
        await asyncio.gather(
            elicitor.elicit_batch(low_priority, is_high_priority=False), elicitor.elicit_batch(high_priority)
        )

    asyncio.run(elicit_both())
    assert order == [False] * 2 + [True] * 6 + [False] * 6
    assert in_flight["max"] == 2
