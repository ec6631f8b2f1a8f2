"""Strings in double quotes with backslash escapes, as BIF and Hugin NET write them."""

import re

#: Matches up to the end of the line when the closing quote is missing, so that no text is scanned twice.
QUOTED_STRING = r'"(?:[^"\\\n]|\\.)*+(?P<closed>")?'
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t", "\0": "\\0"}
_UNESCAPES = {escape: character for character, escape in _ESCAPES.items()}
_TRANSLATION = str.maketrans(_ESCAPES)


def quote_string(text: str) -> str:
    return f'"{text.translate(_TRANSLATION)}"'


def unquote_string(quoted: str) -> str:
    return re.sub(r"\\.", lambda escape: _UNESCAPES.get(escape[0], escape[0]), quoted[1:-1])
