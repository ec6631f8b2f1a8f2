"""The Bayesian Interchange Format, in the dialects of JavaBayes, bnlearn, pgmpy and pyAgrum."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import count, product

import numpy as np

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.inputs.files import decode_utf8
from bayesmill.network.formats.builder import NetworkBuilder
from bayesmill.network.formats.quoting import QUOTED_STRING, quote_string, unquote_string
from bayesmill.network.formats.writing import format_rows, tabulate_nodes
from bayesmill.network.model import Network
from bayesmill.network.nodes import Variable

_COMMENT_BODY = r"(?:/[^\n]*|\*[\s\S]*?(?:\*/|\Z))"
# The slashes of an unquoted URL do not start a comment.
_STRING_OR_COMMENT = re.compile(QUOTED_STRING + r"|/(?<!:/)" + _COMMENT_BODY)
_STRING_OR_SEPARATE_COMMENT = re.compile(QUOTED_STRING + r"|/(?<![^\s;,{}()]/)" + _COMMENT_BODY)
_BLOCK = re.compile(r"(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}[\s;]*+")
_TYPE_DECLARATION = re.compile(r"(?:^|;)\s*+type\s++discrete\s*+\[\s*+([0-9]{1,9})\s*+\]\s*+\{([^{}]*+)\}")
_KEYWORD = re.compile(r"(table|default)\b")
_ROW_ON_NEW_LINE = re.compile(r"\n[ \t]*+\([^()]*+\)\s*+[0-9.]")
_UNQUOTED_LABEL = re.compile(r"(?!(?:network|variable|probability|property|type|discrete|table|default)$)[\w.+\-]+")
_PLACEHOLDER = re.compile("\0([0-9]+)\0")
#: Maps "table" or "default" to the index of its statement and its numbers.
type _KeywordValues = dict[str, tuple[int, np.ndarray]]


def read_network(data: bytes, filename: str) -> Network:
    text = decode_utf8(data, filename)
    try:
        return _BifParser(text, filename, _STRING_OR_COMMENT).parse_network()
    except InputError:
        # pgmpy writes labels such as a//b unquoted. Read as comments, they make the file invalid.
        if re.search(r"[^\s;,{}():]/[/*]", text):
            with suppress(InputError):
                return _BifParser(text, filename, _STRING_OR_SEPARATE_COMMENT).parse_network()
        raise


def write_network(network: Network, filename: str) -> bytes:
    lines = [f"network {_format_label(network.name)} {{", "}"]
    nodes = tabulate_nodes(network, filename)
    states = {node.variable.name: [_format_label(state) for state in node.variable.states] for node in nodes}
    for name, labels in states.items():
        declaration = f"  type discrete [ {len(labels)} ] {{ {', '.join(labels)} }};"
        lines += [f"variable {_format_label(name)} {{", declaration, "}"]
    for node in nodes:
        given = f" | {', '.join(map(_format_label, node.parents))}" if node.parents else ""
        lines.append(f"probability ( {_format_label(node.variable.name)}{given} ) {{")
        keys = product(*(states[parent] for parent in node.parents))
        for key, row in zip(keys, format_rows(node.table, ", "), strict=True):
            lines.append(f"  ({', '.join(key)}) {row};" if key else f"  table {row};")
        lines.append("}")
    return "\n".join([*lines, ""]).encode()


def _format_label(label: str) -> str:
    return label if _UNQUOTED_LABEL.fullmatch(label) else quote_string(label)


class _BifParser(NetworkBuilder):
    """Splits on punctuation, after removing comments and replacing each quoted string with a numbered placeholder."""

    def __init__(self, text: str, filename: str, string_or_comment: re.Pattern[str]) -> None:
        if "\0" in text:
            builder = NetworkBuilder(filename, text)
            raise builder.build_error(text.index("\0"), "the file contains a NUL byte. Save it as UTF-8 text.")
        self.strings: list[str] = []
        self.variables_with_quoted_states: set[str] = set()
        self.text = string_or_comment.sub(self._replace_string_or_comment, text) if '"' in text or "/" in text else text
        super().__init__(filename, self.text)

    def parse_network(self) -> Network:
        name, tables = None, []
        for block in self._iterate_blocks():
            if block[1] == "variable":
                self._parse_variable(block)
            elif block[1] == "probability":
                tables.append(block)
            else:
                name = self._parse_label(block[2])
        for block in tables:
            self._parse_probability(block)
        return self.build_network(None if name == "unknown" else name)

    def _replace_string_or_comment(self, match: re.Match[str]) -> str:
        if match[0][0] == "/":
            return " " + "\n" * match[0].count("\n")
        if not match["closed"]:
            return match[0]
        self.strings.append(unquote_string(match[0]))
        return f"\0{len(self.strings) - 1}\0"

    def _parse_label(self, token: str) -> str:
        token = token.strip()
        if "\0" not in token:
            return token
        if placeholder := _PLACEHOLDER.fullmatch(token):
            return self.strings[int(placeholder[1])]
        return _PLACEHOLDER.sub(lambda part: quote_string(self.strings[int(part[1])]), token)

    def _parse_labels(self, text: str, expected_count: int) -> list[str]:
        """Split on commas, so labels may contain spaces. If that misses `expected_count`, split on spaces too."""
        tokens = text.split(",")
        if len(tokens) != expected_count or not tokens[-1].strip():
            tokens = text.replace(",", " ").split()
        return [self._parse_label(token) for token in tokens]

    def _iterate_blocks(self) -> Iterator[re.Match[str]]:
        offset = len(self.text) - len(self.text.lstrip())
        while offset < len(self.text):
            block = _BLOCK.match(self.text, offset)
            if block is None:
                found = self._parse_label(self.text[offset:].partition("\n")[0])[:40]
                if found.startswith(("network", "variable", "probability")):
                    raise self.build_error(offset, f"the block {found!r} is not closed. The file may be truncated.")
                raise self.build_error(offset, f"expected 'network', 'variable' or 'probability', but found {found!r}.")
            yield block
            offset = block.end()

    def _parse_variable(self, block: re.Match[str]) -> None:
        name, declaration = self._parse_label(block[2]), _TYPE_DECLARATION.search(block[3])
        if declaration is None:
            raise self.build_error(
                block.start(), f"{name} needs 'type discrete [ N ] {{ states }};'. No other kind is supported."
            )
        states = self._parse_labels(declaration[2], int(declaration[1]))
        if len(states) != int(declaration[1]):
            raise self.build_error(block.start(), f"{name} declares {declaration[1]} states, but lists {len(states)}.")
        if "\0" in declaration[2]:
            self.variables_with_quoted_states.add(name)
        self.declare_variable(Variable(name, tuple(states)), block.start())

    def _parse_family(self, block: re.Match[str]) -> list[str]:
        """Return the variable's name, followed by its parents' names."""
        header = block[2].strip()
        inside = header[1:-1].replace("|", ",")
        if header[:1] != "(" or header[-1:] != ")" or not inside.replace(",", " ").strip():
            raise self.build_error(block.start(), "expected 'probability ( variable | parents )'.")
        family: list[str] = []
        for part in inside.split(","):
            label = self._parse_label(part)
            family += [label] if part.strip() and label in self.variables else map(self._parse_label, part.split())
        return family

    def _parse_probability(self, block: re.Match[str]) -> None:
        name, *parents = self._parse_family(block)
        shape = self.get_table_shape(name, parents, block.start())
        state_count, row_count = shape[-1], math.prod(shape[:-1])
        statements = block[3].split(";")

        def get_offset(index: int) -> int:
            length = sum(map(len, statements[: index + 1])) + index
            return block.start(3) + length - len(statements[index].lstrip())

        # Fast path: most files format row keys as "(a, b)", which one dictionary lookup resolves.
        row_by_key: dict[str, int] = {}
        if parents and len(statements) > row_count and self.variables_with_quoted_states.isdisjoint(parents):
            keys = product(*(self.variables[parent].states for parent in parents))
            row_by_key = {"(" + ", ".join(key): row for row, key in enumerate(keys)}
        codes: list[dict[str, int]] = []
        statement_by_row: dict[int, int] = {}
        tokens: list[str] = []
        keyword_values: _KeywordValues = {}
        for index, statement in enumerate(statements):
            key, _, rest = statement.lstrip().rpartition(")")
            row = row_by_key.get(key)
            if row is None:
                if key[:1] != "(":
                    if statement.strip() and not statement.lstrip().startswith("property"):
                        self._parse_keyword_statement(name, statement.strip(), index, get_offset(index), keyword_values)
                    elif _ROW_ON_NEW_LINE.search(statement):
                        raise self.build_error(
                            get_offset(index), f"a property of {name} continues into a row. End it with ';'."
                        )
                    continue
                codes = codes or [dict(zip(self.variables[parent].states, count())) for parent in parents]
                if isinstance(row_or_error := self._find_row_index(name, parents, codes, key[1:]), str):
                    raise self.build_error(get_offset(index), row_or_error)
                row = row_or_error
            entries = rest.replace(",", " ").split()
            if (is_repeated := row in statement_by_row) or len(entries) != state_count:
                problem = "appears twice" if is_repeated else f"has {len(entries)} numbers, but needs {state_count}"
                raise self.build_error(get_offset(index), f"{self.describe_row(name, parents, row)} {problem}.")
            statement_by_row[row] = index
            tokens += entries

        table = self._initialize_table(name, keyword_values, shape, block.start())
        if "table" in keyword_values and statement_by_row:
            raise self.build_error(block.start(), f"{name} has both a 'table' and single rows. Keep one.")
        if not keyword_values and len(statement_by_row) < row_count:
            missing = next(row for row in range(row_count) if row not in statement_by_row)
            raise self.build_error(block.start(), f"{self.describe_row(name, parents, missing)} is missing.")
        if tokens:
            table[list(statement_by_row)] = self.parse_numbers(tokens, name, block.start()).reshape(-1, state_count)
        fallback = next((index for index, _ in keyword_values.values()), 0)
        self.add_table(name, parents, table, block.start(), lambda row: get_offset(statement_by_row.get(row, fallback)))

    def _find_row_index(self, name: str, parents: list[str], codes: list[dict[str, int]], key: str) -> int | str:
        """Return the index of the row with `key`, or an error message."""
        labels = self._parse_labels(key, len(parents))
        if len(labels) != len(parents):
            return f"a row of {name} names {len(labels)} states, but {name} has {len(parents)} parents."
        row = 0
        for parent, code_by_state, label in zip(parents, codes, labels, strict=True):
            if label not in code_by_state:
                return format_unknown_name_message(f"state of {parent}", label, code_by_state)
            row = row * len(code_by_state) + code_by_state[label]
        return row

    def _parse_keyword_statement(
        self, name: str, statement: str, index: int, offset: int, keyword_values: _KeywordValues
    ) -> None:
        keyword = _KEYWORD.match(statement)
        if keyword is None:
            found = self._parse_label(statement)[:40]
            raise self.build_error(offset, f"expected a row, 'table' or 'default' for {name}, but found {found!r}.")
        if keyword_values:
            raise self.build_error(offset, f"{name} has more than one 'table' or 'default'.")
        tokens = statement[keyword.end() :].replace(",", " ").split()
        keyword_values[keyword[1]] = index, self.parse_numbers(tokens, name, offset)

    def _initialize_table(
        self, name: str, keyword_values: _KeywordValues, shape: tuple[int, ...], offset: int
    ) -> np.ndarray:
        table = np.empty((math.prod(shape[:-1]), shape[-1]))
        for keyword, (_, values) in keyword_values.items():
            if values.size != (size := shape[-1] if keyword == "default" else table.size):
                raise self.build_error(offset, f"the {keyword} of {name} has {values.size} numbers, but needs {size}.")
            # In a flat table the variable's own state varies slowest.
            table[:] = values.reshape(shape[-1], -1).T
        return table
