"""Extracts the joint assignment that a reply or a script's output gives as its answer. Ambiguous text gives None."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from bayesmill.evaluation.extraction.labels import LabelMatcher
from bayesmill.evaluation.extraction.latex import convert_latex

#: Bounds the parsing time for a long reply. It is added to the length of a whole assignment.
_MAX_SEARCHED_CHARACTERS = 8000
_MAX_LABELS_SEARCHED = 8
#: In order of decreasing explicitness.
_LABELS = [
    re.compile(r"final[\s_-]?answer|\\boxed|\\fbox", re.IGNORECASE),
    re.compile(
        r"\b(?:answer|therefore|thus|hence|most (?:probable|likely)|best|highest|largest|(?:arg ?)?max(?:imum)?)\b"
        r"|\b(?-i:MAP|MPE)\b",
        re.IGNORECASE,
    ),
]
_MARKUP_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"np\.str_\(('[^']*')\)", r"\1"),
        (r"<(\w+)>", r"\1"),
        (r"[\"'*‘’“”]", ""),
        (r"[{}]", " "),
        # In `CO2=>7.5` the state starts with the sign, so an ASCII arrow must be followed by a space.
        (r"[-=]> |→|:=|==", "="),
    ]
]
#: A probability expression mentions states without asserting them.
_PROBABILITY_EXPRESSION = re.compile(r"\bPr?\([^()\n]*\)")
_TUPLE = r"[(\[]([^()\[\]\n]+)[)\]]"
_TUPLE_EQUATION = re.compile(rf"{_TUPLE} *(?:=|is|:) *{_TUPLE}")
_WIDE_TABLE = re.compile(r"^ *\|(.+)\| *\n[-:| ]+\n *\|(.+)\| *$(?!\n *\|)", re.MULTILINE)
_ALTERNATIVE = re.compile(r"[ ,)\]]*+\(?(?:or\b|∨)", re.IGNORECASE)


def extract_assignment(
    text: str, states_by_variable: Mapping[str, Sequence[str]], is_stdout: bool = False
) -> dict[str, str] | None:
    """Return the last complete assignment that `text` labels as its answer, or that a script printed last.

    >>> extract_assignment(r"So \\boxed{V_1 = s_0,\\; V_2 = s_1}", {"V1": ["s0", "s1"], "V2": ["s0", "s1"]})
    {'V1': 's0', 'V2': 's1'}
    """
    reader = _build_reader(tuple((name, tuple(states)) for name, states in states_by_variable.items()))
    text = _remove_markup(text[-_MAX_SEARCHED_CHARACTERS - 4 * reader.max_length :])
    text = _TUPLE_EQUATION.sub(lambda match: reader.zip_cells(match, ","), text)
    text = _WIDE_TABLE.sub(lambda match: reader.zip_cells(match, "|"), text)
    final_ends, weak_ends = ([match.end() for match in label.finditer(text)] for label in _LABELS)
    for end in reversed(final_ends[-_MAX_LABELS_SEARCHED:]):
        # An incomplete or hedged final answer is not replaced by an earlier candidate.
        if (assignment := reader.read_first(text[end:])) != {}:
            return assignment
    if is_stdout and (assignment := reader.read_last_line(text)):
        return assignment
    for end in reversed(weak_ends[-_MAX_LABELS_SEARCHED:]):
        if assignment := reader.read_first(text[end:]):
            return assignment
    return reader.read_only(text)


def _remove_markup(text: str) -> str:
    text = convert_latex(text)
    for pattern, replacement in _MARKUP_RULES:
        text = pattern.sub(replacement, text)
    return text


class _AssignmentReader:
    _SEPARATOR = re.compile(r" *+(?:[=:|(]|is\b|should be\b|[-–—] ) *+")

    def __init__(self, variables: Sequence[tuple[str, Sequence[str]]]) -> None:
        self._states = {name: LabelMatcher(states, _remove_markup) for name, states in variables}
        self._names = LabelMatcher(self._states, _remove_markup)
        self.max_length = sum(len(name) + max(map(len, states)) + 3 for name, states in variables)

    def zip_cells(self, match: re.Match[str], separator: str) -> str:
        """Rewrite a row of names and a row of states as pairs. Other rows are unchanged."""
        names, states = ([cell.strip() for cell in row.split(separator)] for row in match.groups())
        if len(names) != len(states) or not any(map(self._names.pattern.fullmatch, names)):
            return match[0]
        return ", ".join(f"{name}={state}" for name, state in zip(names, states, strict=True))

    def read_first(self, text: str) -> dict[str, str] | None:
        """Return the assignment that starts `text`: empty if there is none, and None if it is partial or hedged."""
        if bare_states := self._read_bare_states(text):
            return bare_states
        text = _PROBABILITY_EXPRESSION.sub("", text)
        assignment: dict[str, str] = {}
        for name, state, end in self._find_pairs(text):
            if assignment.setdefault(name, state) != state or _ALTERNATIVE.match(text, end):
                return None
            if len(assignment) == len(self._states):
                return {name: assignment[name] for name in self._states}
        return None if assignment else {}

    def read_last_line(self, text: str) -> dict[str, str] | None:
        """Return the assignment on the last line, unless that line also has a number, as a row of a ranking does."""
        line = text.rstrip().removesuffix("\nNone").rpartition("\n")[2]
        return self.read_first(line) if not re.search(r"\d\.\d{3}", line) else None

    def read_only(self, text: str) -> dict[str, str] | None:
        """Return the assignment in `text` if no variable is given two states."""
        assignment = self.read_first(text)
        pairs = self._find_pairs(_PROBABILITY_EXPRESSION.sub("", text))
        return assignment if assignment and all(assignment[name] == state for name, state, _ in pairs) else None

    def _find_pairs(self, text: str) -> Iterable[tuple[str, str, int]]:
        end = 0
        for name_match in self._names.pattern.finditer(text):
            name, separator = self._names.get_label(name_match), self._SEPARATOR.match(text, name_match.end())
            if name_match.start() < end or not separator:
                continue
            if state_match := self._states[name].pattern.match(text, separator.end()):
                end = state_match.end()
                yield name, self._states[name].get_label(state_match), end

    def _read_bare_states(self, text: str) -> dict[str, str] | None:
        """Read states without names, in the order of the question."""
        cells = text.lstrip(": \n").partition("\n")[0].strip(" .()[]").split(",")
        if len(cells) != len(self._states):
            return None
        assignment = {}
        for (name, matcher), cell in zip(self._states.items(), cells, strict=True):
            if not (match := matcher.pattern.fullmatch(cell.strip())):
                return None
            assignment[name] = matcher.get_label(match)
        return assignment


_build_reader = lru_cache(maxsize=256)(_AssignmentReader)
