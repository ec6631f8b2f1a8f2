"""Separates the reasoning that a model writes into its reply, between tags or in channels, from its answer."""

import re

_TAG_NAME = r"(?:seed:)?(?:think|thinking|thoughts?|reasoning)"
#: A gpt-oss message header up to the channel's name, and the remainder after it.
_CHANNEL_PREFIX = r"(?:<\|end\|>\s*+)?(?:<\|start\|>assistant[^<\n]{0,80}+)?<\|channel\|>"
_CHANNEL_SUFFIX = r"[^<\n]{0,80}+(?:<\|constrain\|>[^<\n]{0,80}+)?<\|message\|>"
_DELIMITER_PATTERN = re.compile(
    # The lookahead lists every first character, which skips the alternatives at most positions of a long reply.
    r"(?=[<\[◁]|assistant|\A)(?:"
    rf"(?P<tag>(?i:<{_TAG_NAME}>|\[think\]|◁think▷))"
    rf"|(?P<closing>(?i:</{_TAG_NAME}>|\[/think\]|◁/think▷)|<\|(?:end_of_thought|END_THINKING)\|>|<channel\|>"
    rf"|{_CHANNEL_PREFIX}final{_CHANNEL_SUFFIX}|assistantfinal)"
    rf"|<\|(?:begin_of_thought|START_THINKING)\|>|<\|channel>thought|{_CHANNEL_PREFIX}{_CHANNEL_SUFFIX}"
    # A server that strips special tokens leaves the channel's name attached to the text.
    r"|assistant(?:analysis|commentary)|\A\s*+analysis(?=[A-Z]|(?s:.*?)assistantfinal))"
)
_END_TOKENS = ("<|return|>", "<|end|>")


def split_reasoning(text: str | None, *, allow_mentions: bool = True) -> tuple[str, str]:
    """Return the reasoning and the remaining text.

    With `allow_mentions`, a tag that opens within a line and never closes is ordinary text, as in a script's comment.

    >>> split_reasoning("<think>Perhaps 0.5.</think> 0.79")
    ('Perhaps 0.5.', '0.79')
    """
    text = text or ""
    reasoning: list[str] = []
    answer: list[str] = []
    delimiters = list(_DELIMITER_PATTERN.finditer(text))
    last_closing = max((match.start() for match in delimiters if match["closing"]), default=-1)
    start, previous_end, is_open = 0, 0, False
    for match in delimiters:
        _, newline, prefix = text[previous_end : match.start()].rpartition("\n")
        starts_line = not prefix.strip() and (newline or previous_end == start)
        previous_end = match.end()
        if allow_mentions and match["tag"] and match.start() > last_closing and not starts_line:
            continue
        (reasoning if is_open else answer).append(text[start : match.start()])
        if match["closing"] and not is_open:
            # Some chat templates open the tag in the prompt, so the reply only closes it.
            reasoning += answer
            answer = []
        start, is_open = match.end(), not match["closing"]
    if not start:
        return "", text
    remainder = text[start:].rstrip()
    for token in _END_TOKENS:
        remainder = remainder.removesuffix(token)
    (reasoning if is_open else answer).append(remainder)
    return _join_segments(reasoning), _join_segments(answer)


def _join_segments(segments: list[str]) -> str:
    return "\n".join(filter(None, map(str.strip, segments)))
