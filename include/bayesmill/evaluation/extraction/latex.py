"""Converts the LaTeX around names, states and logic to plain Unicode text."""

import re
import unicodedata

_TEXT_COMMAND = re.compile(r"\\(?:text\w*+|math\w++|operatorname)\s*+\{([^{}]*+)\}")
_WORD_START = re.compile(r"[^\W_]|\\[a-zA-Z]")
_SYMBOL_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"\\\\", "\n"),
        (r"_\{\s*+(\w++)\s*+\}", r"_\1"),
        (r"\\([_{}])", r"\1"),
        (r"\\(?:[rR]ightarrow|to|mapsto|implies)\b|[⇒↦]", "→"),
        (r"\\(?:not ?=|neq?\b)", "≠"),
        (r"\\not ?\\?in\b", "∉"),
        (r"\\in\b", "∈"),
        (r"\\(?:lor|vee)\b", "∨"),
        (r"\\(?:neg|lnot)\b", "¬"),
        (r"\\mid\b", "|"),
        (r"\\[,;: ]|\\q?quad\b|&", " "),
        (r"\^\{?\*\}?|\\(?:left|right)\b|\\[()\[\]!]|[$`]", ""),
    ]
]


def convert_latex(text: str) -> str:
    """Return `text` in NFKC, without delimiters and font commands. Other commands are unchanged.

    >>> convert_latex(r"$\\text{V}_{1} \\notin \\{s_0\\}$")
    'V_1 ∉ {s_0}'
    """
    text = _TEXT_COMMAND.sub(_unwrap_text_command, unicodedata.normalize("NFKC", text))
    for pattern, replacement in _SYMBOL_RULES:
        text = pattern.sub(replacement, text)
    return text


def _unwrap_text_command(match: re.Match[str]) -> str:
    """Keep the argument apart from an adjacent word, but not from its subscript."""
    follows_word = match.string[match.start() - 1 : match.start()].isalnum()
    return " " * follows_word + match[1] + " " * bool(_WORD_START.match(match.string, match.end()))
