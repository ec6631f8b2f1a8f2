"""Reads the policy that a reply states, as rules, a Markdown table or JSON. Ambiguous text gives None."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bayesmill.evaluation.extraction.labels import LabelMatcher
from bayesmill.evaluation.extraction.latex import convert_latex

#: Bound the parsing time for a long reply.
_MAX_CHARACTERS, _MAX_HEADINGS = 20_000, 12
_HEADING = re.compile(r"(?:polic(?:y|ies)|strateg(?:y|ies)|rules?|final answer)\b(?=[^\n:.]{0,40}(?::|$))", re.I | re.M)
_MARKUP_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r"[-=]>", "→"),
        (r"!=", "≠"),
        (r"\*\*|\\[a-zA-Z]+", ""),
        # Probabilities and expected utilities mention assignments, but are not rules.
        (r"\b(?:M?EU|E|P)\s?(?:\([^()\n]{0,200}\)|\[[^\[\]\n]{0,200}\])", " "),
        # A record that is printed over several lines.
        (r"\{\s*+[\"'][^{}]{0,2000}+\}", lambda match: " ".join(match[0].split())),
    ]
]
_QUOTES = r"[\s\"']{0,8}+"
_OPERATOR = re.compile(
    rf"\*?{_QUOTES}(?:(?P<negation>[≠∉]|(?:is )?not in\b|is not\b)|(?P<equals>==?|∈)|[:→]|is\b|in\b)", re.I
)
_BEFORE_STATE = re.compile(r"(?:[\s\"'{(\[]|(?:always|choose|either)\b){0,12}", re.I)
_STATE_SEPARATOR = re.compile(rf"{_QUOTES}(?:or\b|/|(?P<comma>,)){_QUOTES}", re.I)
_WILDCARD = re.compile(r"any\w*|either|\*|[-–—](?!\w)", re.I)
_BEFORE_ACTION = r"(?:^|[→:,=•*-]|\b(?:then|choose|pick|take|select|else|otherwise|always))[\s\"']{0,8}+"
_AFTER_ACTION = r"(?=\s*+(?:$|[^\w\s]|(?:if|when|for|otherwise|else|regardless|always)\b))"
_LEADING_CONDITION = re.compile(r"[\W\d]*(?:else )?(?:if|when|given|for|after)\b", re.I)
_CONSEQUENT_MARKER = re.compile(r"\bthen\b|→", re.I)
_CONDITION_MARKER = re.compile(r"\b(?:if|when|given|for|after)\b|[→|]", re.I)
_UNSUPPORTED_LOGIC = re.compile(r"\b(?:unless|except)\b|(?:\bnot|\bor|[∨¬])\W*$", re.I)
_CLAUSE_BREAK = re.compile(r";|\. (?=[A-Z])|(?=\b(?:else|Else|Otherwise)\b)|(?<=,)(?= otherwise\b)")


class PolicyRule(NamedTuple):
    decision: str
    #: The states of each variable in which the rule applies.
    conditions: dict[str, list[str]]
    action: str


class _AmbiguousPolicyError(Exception):
    """The text states a rule that cannot be read with certainty."""


@dataclass
class _Statement:
    assignments: dict[str, list[str]] = field(default_factory=dict)
    is_ambiguous: bool = False
    #: The variables before `then`, which are conditions even if no action follows. None until that is known.
    antecedents: set[str] | None = None


def parse_policy(text: str, states: Mapping[str, Sequence[str]], decisions: Sequence[str]) -> list[PolicyRule] | None:
    """Return the rules of the last policy in `text` that covers all of `decisions`, which are in topological order.

    >>> parse_policy("Policy: go=yes if rain=no", {"rain": ["yes", "no"], "go": ["yes", "no"]}, ["go"])
    [PolicyRule(decision='go', conditions={'rain': ['no']}, action='yes')]
    """
    text = _remove_markup(text[-_MAX_CHARACTERS:])
    offsets = [match.end() for match in _HEADING.finditer(text)][-_MAX_HEADINGS:]
    # Without a heading, the policy may only be in the last two paragraphs.
    for block in [text[offset:] for offset in reversed(offsets)] or ["\n".join(text.strip().split("\n\n")[-2:])]:
        try:
            rules = _PolicyParser(states, decisions).parse_block(block)
        except _AmbiguousPolicyError:
            return None
        if {rule.decision for rule in rules} == set(decisions):
            return rules
    return None


def _remove_markup(text: str) -> str:
    text = convert_latex(text)
    for pattern, replacement in _MARKUP_RULES:
        text = pattern.sub(replacement, text)  # type: ignore[call-overload]
    return text


class _PolicyParser:
    def __init__(self, states: Mapping[str, Sequence[str]], decisions: Sequence[str]) -> None:
        self._states, self._decisions = states, list(decisions)
        self._names = LabelMatcher(states, _remove_markup)
        self._state_matchers = {name: LabelMatcher(labels, _remove_markup) for name, labels in states.items()}
        #: The decision to which an action without a name belongs.
        self._subject: str | None = None
        self._has_heading = False
        self._rules: dict[tuple[str, str], PolicyRule] = {}

    def parse_block(self, block: str) -> list[PolicyRule]:
        # The conditions of each enclosing `If ...:` line, by its indentation.
        contexts: dict[int, dict[str, list[str]]] = {}
        for line in self._expand_tables(filter(str.strip, block.splitlines())):
            indentation = len(line) - len(line.lstrip(" \t-*•"))
            contexts = {level: conditions for level, conditions in contexts.items() if level < indentation}
            context = {name: states for conditions in contexts.values() for name, states in conditions.items()}
            rule_count = len(self._rules)
            if _LEADING_CONDITION.match(line) and line.rstrip().endswith(":"):
                contexts[indentation] = self._parse_statements(line)[-1].assignments
                continue
            for clause in _CLAUSE_BREAK.split(line):
                is_conditional = bool(_CONDITION_MARKER.search(clause))
                for statement in self._parse_statements(clause):
                    self._add_rules(statement, context, is_conditional)
            is_prose = (
                len(self._rules) == rule_count and not self._names.pattern.search(line) and re.search(r"\w", line)
            )
            if is_prose and len({decision for decision, _ in self._rules}) == len(self._decisions):
                break
        return list(self._rules.values())

    def _expand_tables(self, lines: Iterable[str]) -> Iterator[str]:
        """Rewrite each row of a Markdown table as assignments to the variables that its header names."""
        columns: list[str] | None = None
        for line in lines:
            cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
            if not line.lstrip().startswith("|"):
                columns = None
                yield line
            elif columns is None:
                columns = [self._parse_column_header(cell) for cell in cells]
            elif re.search(r"\w", line):
                yield "if " + ", ".join(column + cell for column, cell in zip(columns, cells, strict=False))

    def _parse_column_header(self, cell: str) -> str:
        if re.search(r"utility|\bM?EU\b|value|probab", cell, re.I) and not self._names.pattern.fullmatch(cell):
            return "number "
        names = [match[0] for match in self._names.pattern.finditer(cell)]
        return f"{names[0]}=" if len(names) == 1 and "=" not in cell else ""

    def _parse_statements(self, clause: str) -> list[_Statement]:
        """Split the assignments of `clause` wherever a variable repeats."""
        statements, offset = [_Statement()], 0

        def add_assignment(name: str, states: list[str], preceding_text: str) -> None:
            assignments = statements[-1].assignments
            if name == next(reversed(assignments), None) and re.fullmatch(r"\s*or\s*", preceding_text, re.I):
                assignments[name] += states
                return
            if _UNSUPPORTED_LOGIC.search(preceding_text):
                raise _AmbiguousPolicyError
            if name in assignments:
                statements.append(_Statement())
            statements[-1].assignments[name] = states

        def mark_antecedents() -> None:
            statement = statements[-1]
            is_other_decision = self._has_heading and self._subject not in statement.assignments
            if statement.antecedents is None and (is_other_decision or _LEADING_CONDITION.match(clause)):
                statement.antecedents = set(statement.assignments)

        while True:
            match = self._names.pattern.search(clause, offset)
            gap = clause[offset : match.start() if match else None]
            if _CONSEQUENT_MARKER.search(gap):
                mark_antecedents()
            for subject, action in self._find_unnamed_actions(gap):
                add_assignment(subject, [action], "")
            if not match:
                return statements
            name = self._names.get_label(match)
            operator = _OPERATOR.match(clause, match.end())
            states, offset = self._parse_states(name, clause, operator) if operator else ([], match.end())
            if states:
                add_assignment(name, states, gap)
                if name in self._decisions:
                    self._subject = max(self._subject or name, name, key=self._decisions.index)
            elif name in self._decisions and (operator or not self._names.pattern.search(clause, 0, match.start())):
                if operator and operator["equals"]:
                    mark_antecedents()
                self._subject, self._has_heading, offset = name, True, match.end()
                statements.append(_Statement())
            elif operator and (operator["equals"] or operator["negation"]):
                statements[-1].is_ambiguous = True

    def _parse_states(self, name: str, clause: str, operator: re.Match[str]) -> tuple[list[str], int]:
        """Return the states after `operator`, and the offset of their end."""
        prefix = _BEFORE_STATE.match(clause, operator.end())
        assert prefix
        matcher, start, end = self._state_matchers[name], prefix.end(), operator.end()
        states: list[str] = []
        while match := matcher.pattern.match(clause, start):
            states.append(matcher.get_label(match))
            separator = _STATE_SEPARATOR.match(clause, end := match.end())
            if not separator or (separator["comma"] and not re.search(r"[{(\[]", prefix[0])):
                break
            start = separator.end()
        may_be_wildcard = not states and (name not in self._decisions or operator["equals"])
        if may_be_wildcard and (wildcard := _WILDCARD.match(clause, start)):
            return list(self._states[name]), wildcard.end()
        if states and operator["negation"]:
            states = [state for state in self._states[name] if state not in states]
        return states, end

    def _find_unnamed_actions(self, text: str) -> list[tuple[str, str]]:
        subject = self._subject or (self._decisions[0] if len(self._decisions) == 1 else None)
        if subject is None:
            return []
        matcher = self._state_matchers[subject]
        matches = re.finditer(f"(?i:{_BEFORE_ACTION}){matcher.source}(?i:{_AFTER_ACTION})", text)
        return [(subject, matcher.get_label(match)) for match in matches]

    def _add_rules(self, statement: _Statement, context: dict[str, list[str]], is_conditional: bool) -> None:
        assignments = statement.assignments
        assigned = [name for name in self._decisions if name in assignments]
        if not assigned or assigned[-1] in (statement.antecedents or ()):
            return
        if statement.is_ambiguous:
            raise _AmbiguousPolicyError
        # `D1=a0, D2=a1` is two rules.
        is_list = len(assigned) == len(assignments) and not is_conditional and not self._has_heading
        for decision in assigned if is_list else assigned[-1:]:
            own = {} if is_list else {name: states for name, states in assignments.items() if name != decision}
            # Of tied actions, the first is taken.
            rule = PolicyRule(decision, context | own, assignments[decision][0])
            if self._rules.setdefault((decision, repr(sorted(rule.conditions.items()))), rule) != rule:
                raise _AmbiguousPolicyError
