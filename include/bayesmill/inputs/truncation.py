"""Detects unquoted scalars that are valid YAML, but are truncated at a comma or a #."""

import re
from collections.abc import Iterator
from itertools import pairwise

import yaml

_BEFORE_THOUSANDS = re.compile(r"(?<![\d.])[1-9]\d{0,2}$")
_THOUSANDS = re.compile(r"\d{3}(?!\d)")
_HASHTAG = re.compile(r" #\w+")
_COMMA_HINT = "Quote text that contains a comma, omit thousands separators, and put a space between items."


def find_truncated_scalars(node: yaml.Node, text: str) -> Iterator[tuple[yaml.Node, str]]:
    """Yield each probably truncated scalar in or at `node`, with an error message."""
    if _is_unquoted_scalar(node) and " " in node.value and (tag := _HASHTAG.match(text, node.end_mark.index)):
        yield node, f"YAML takes {tag[0].strip()!r} for a comment. Put quotes around the text, or a space after the #."
    if isinstance(node, yaml.SequenceNode) and node.flow_style:
        pairs = list(pairwise(node.value))
        is_spaced = any(not _is_adjacent(*pair) for pair in pairs)
        for first, second in (pair for pair in pairs if _is_unquoted_scalar(pair[0])):
            if _has_unclosed_delimiter(first.value) or _is_split_number(first, second, is_spaced):
                yield first, f"the comma after {first.value[-60:]!r} starts another item. {_COMMA_HINT}"


def _is_unquoted_scalar(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style


def _is_adjacent(first: yaml.Node, second: yaml.Node) -> bool:
    return bool(second.start_mark.index == first.end_mark.index + 1)


def _has_unclosed_delimiter(value: str) -> bool:
    """As in `Other (radio, print)`, or inside typographic quotes."""
    return value.count("(") > value.count(")") or value.count("“") > value.count("”")


def _is_split_number(first: yaml.Node, second: yaml.Node, is_spaced: bool) -> bool:
    """`[50,100]` is two numbers, but `[$5,000]` and `[$2,500, more]` each split one number."""
    if not (_is_unquoted_scalar(second) and _is_adjacent(first, second)):
        return False
    is_grouped = _BEFORE_THOUSANDS.search(first.value) and _THOUSANDS.match(second.value)
    return bool(is_grouped and (is_spaced or second.value.startswith("0")))
