"""Parses a probability distribution from a teacher's reply. An ambiguous reply gives None."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from bayesmill.inputs.labels import build_label_matcher
from bayesmill.inputs.numbers import NumberFormat
from bayesmill.llm.reasoning_tags import split_reasoning

#: The maximum absolute difference between the sum of the shares and 1, to allow for rounding.
_SUM_TOLERANCE = 0.05
_MAX_SCANNED_CHARACTERS = 30_000
# An unquoted comma separates entries, so a decimal comma must be inside a quoted value.
_NUMBER_FORMAT = NumberFormat(signs="+-−", decimal_comma_lookahead="%?[\"']", max_digits=300, max_exponent_digits=3)
# Every quantifier is possessive or bounded, so matching takes linear time.
_VALUE_PATTERN = rf"""\s{{0,40}}+:[ \t*]{{0,300}}+\s?["']?(?P<number>(?>{_NUMBER_FORMAT.pattern}))
    \ ?(?P<percent>%)?["']?[ \t*]*+(?=[,;]\D|[}}\r\n]|//|\#|\.?$)"""
#: Sibling objects in one JSON value are shares by subgroup, not a draft and its correction.
_SIBLING_OBJECTS = re.compile(r'\}\s*+,\s*+(?:"[^"\n]{0,300}+"\s*+:\s*+)?\{')
# In order of precedence: JSON keys, Python string keys, one option per line, and unquoted keys within a line.
_PAIR_PATTERNS = [
    re.compile(key + _VALUE_PATTERN, re.VERBOSE)
    for key in (
        r"""(?<![^\s{,])(?:"|(?P<curly>“))(?P<key>(?:(?(curly)(?!“))[^"”\\\n]|\\.)*+)["”]""",
        r"""(?<![^\s{,])(?P<quote>["'])(?P<key>(?:(?!(?P=quote)\s{0,40}+:)[^\n]){1,300}+)(?P=quote)""",
        r"(?<![^\n])[ \t*•]*+(?:-\ [*]*+)?(?P<key>[^\n]{1,300}?)[*]{0,8}+",
        r"(?<![^\n{,;])[ ]*+(?P<key>[^\n{},;:]{1,300}+)",
    )
]


def parse_distribution(text: str, options: Sequence[str]) -> np.ndarray | None:
    """Return the last set of shares in `text`, in the order of `options` and normalized to sum to 1."""
    answer = split_reasoning(text, allow_mentions=False)[1][-_MAX_SCANNED_CHARACTERS:]
    match_option = build_label_matcher(options)
    for pattern in _PAIR_PATTERNS:
        candidates = []
        for group in _iterate_pair_groups(pattern, answer):
            encoded = ((match_option(key), number, is_percent) for key, number, is_percent in group)
            if entries := [entry for entry in encoded if entry[0] is not None]:
                candidates.append(tuple(sorted(entries)))
        if candidates and [code for code, _, _ in candidates[-1]] == list(range(len(options))):
            is_breakdown = len(set(candidates)) > 1 and _SIBLING_OBJECTS.search(answer)
            return None if is_breakdown else _normalize_shares(*np.array(candidates[-1], float)[:, 1:].T)
    return None


def _iterate_pair_groups(pattern: re.Pattern[str], text: str) -> Iterator[list[tuple[str, float, bool]]]:
    """Yield consecutive (key, number, is_percent) entries. A brace or a word between two entries ends a group."""
    group: list[tuple[str, float, bool]] = []
    end = 0
    for match in pattern.finditer(text):
        if re.search(r"[{}\w]", re.sub(r"(//|#).*", "", text[end : match.start()])):
            yield group
            group = []
        key, end = match["key"], match.end()
        with suppress(ValueError):
            key = json.loads(f'"{key}"')
        group.append((key, _NUMBER_FORMAT.parse_number(match["number"]), bool(match["percent"])))
    yield group


def _normalize_shares(numbers: np.ndarray, is_percent: np.ndarray) -> np.ndarray | None:
    if (numbers < 0).any():
        return None
    for shares in (np.where(is_percent, numbers / 100, numbers), numbers / 100):
        if abs(shares.sum() - 1) <= _SUM_TOLERANCE + 1e-9:
            return shares / shares.sum()
    return None
