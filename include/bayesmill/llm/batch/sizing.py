"""Chooses the `max_tokens` of a batch. The worst cases of all its requests are reserved at once."""

from collections.abc import Sequence

from bayesmill.llm.budget.accounts import CallStatistics
from bayesmill.llm.budget.admission import FIRST_MAX_TOKENS, MIN_MAX_TOKENS
from bayesmill.llm.spec import FIXED_MAX_TOKENS

#: Before the first reply, `max_tokens` is lowered until this many requests fit. They measure the length of replies.
_PILOT_REQUEST_COUNT = 8
#: `max_tokens` is at least this multiple of the longest reply, before and after `_LARGE_SAMPLE_SIZE` replies.
_SMALL_SAMPLE_HEADROOM, _LARGE_SAMPLE_HEADROOM = 4, 2
_LARGE_SAMPLE_SIZE = 100


def get_min_tokens(statistics: CallStatistics) -> int:
    """Return the `max_tokens` below which a call would probably be billed and truncated."""
    return max(MIN_MAX_TOKENS, statistics.max_output_tokens * 5 // 4)


def choose_max_tokens(
    costs: Sequence[tuple[float, float]], statistics: CallStatistics, share_usd: float, available_usd: float
) -> int:
    """Return the highest `max_tokens` at which `share_usd` covers every request, unless that risks truncation.

    `costs` holds each request's worst-case input cost and its cost per output token, which must be positive.
    """

    def count_tokens(request_count: int, usd: float) -> int:
        input_usd, usd_per_token = map(sum, zip(*costs[:request_count], strict=True))
        return int((usd - input_usd) / usd_per_token) - 1

    if longest_reply := statistics.max_output_tokens:
        is_large_sample = statistics.calls >= _LARGE_SAMPLE_SIZE
        preferred = longest_reply * (_LARGE_SAMPLE_HEADROOM if is_large_sample else _SMALL_SAMPLE_HEADROOM)
    else:
        pilot_tokens = max(FIXED_MAX_TOKENS, count_tokens(_PILOT_REQUEST_COUNT, share_usd))
        preferred = min(FIRST_MAX_TOKENS, pilot_tokens)
    preferred = min(max(preferred, count_tokens(len(costs), share_usd)), count_tokens(1, available_usd))
    return max(get_min_tokens(statistics), preferred)
