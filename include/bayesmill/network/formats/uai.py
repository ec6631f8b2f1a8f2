"""The format of the UAI inference competitions. It has no names: variables and states are numbered from 0."""

import math
import re
from itertools import islice

import numpy as np

from bayesmill.errors import InputError
from bayesmill.inputs.files import decode_utf8
from bayesmill.network.formats.builder import NetworkBuilder
from bayesmill.network.formats.writing import format_rows, tabulate_nodes
from bayesmill.network.model import Network
from bayesmill.network.nodes import Variable
from bayesmill.progress import logger

#: pyAgrum's files are identifiable only by the comment with the variable's name after each family.
_PYAGRUM_FAMILY = re.compile(r"(?m)^[0-9]++(?: [0-9]++)++   # \S")


class _UaiReader(NetworkBuilder):
    """Reads whitespace-separated tokens. A location is a token index, whose offset is computed only for an error."""

    def __init__(self, text: str, filename: str) -> None:
        super().__init__(filename, text, self._find_offset)
        self.text, self.tokens, self.last_index = text, text.split(), -1

    def _find_offset(self, index: int) -> int:
        token = next(islice(re.finditer(r"\S+", self.text), index, None), None)
        return token.start() if token else len(self.text.rstrip())

    def build_token_error(self, message: str) -> InputError:
        return self.build_error(self.last_index, message)

    def read_tokens(self, count: int, description: str) -> list[str]:
        start, self.last_index = self.last_index + 1, self.last_index + count
        if self.last_index >= len(self.tokens):
            raise self.build_error(len(self.tokens), f"the file ends before {description}. It may be truncated.")
        return self.tokens[start : start + count]

    def read_integer(self, description: str) -> int:
        (token,) = self.read_tokens(1, description)
        if not re.fullmatch("[0-9]{1,15}", token):
            raise self.build_token_error(f"expected {description}, but found {token[:40]!r}.")
        return int(token)


def read_network(data: bytes, filename: str) -> Network:
    text = decode_utf8(data, filename)
    reader = _UaiReader(re.sub("#[^\n]*", "", text), filename)
    if (kind := reader.read_tokens(1, "the keyword BAYES")[0]).upper() != "BAYES":
        raise reader.build_token_error(f"expected BAYES, but found {kind[:40]!r}. No other model type is supported.")
    total_state_count = 0
    for index in range(reader.read_integer("the number of variables")):
        state_count = reader.read_integer(f"the number of states of variable {index}")
        if (total_state_count := total_state_count + state_count) > len(reader.tokens):
            raise reader.build_token_error("the file declares more states than it has numbers. It may be truncated.")
        reader.declare_variable(Variable(str(index), tuple(map(str, range(state_count)))), reader.last_index)
    families = []
    for index in range(reader.read_integer("the number of tables")):
        count = reader.read_integer(f"the number of variables in table {index}")
        if not count:
            raise reader.build_token_error(f"table {index} has no variables.")
        families.append([str(reader.read_integer(f"a variable of table {index}")) for _ in range(count)])
    for *parents, name in families:
        count, token_index = reader.read_integer(f"the size of the table of {name}"), reader.last_index
        values = reader.parse_numbers(reader.read_tokens(count, f"the end of the table of {name}"), name, token_index)
        try:
            reader.add_table(name, parents, values, token_index)
        except InputError as error:
            if parents and _is_transposed(values, reader.get_table_shape(name, parents, token_index)):
                raise InputError(
                    f"{error} The table is transposed, as pgmpy writes it. Save the network from pgmpy as .bif."
                ) from None
            raise
    if reader.last_index + 1 < len(reader.tokens):
        raise reader.build_error(reader.last_index + 1, "the file has extra tokens after its last table.")
    if len(_PYAGRUM_FAMILY.findall(text)) == len(families):
        reader.validate_pyagrum_parent_order()
    return reader.build_network(None)


def _is_transposed(values: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Return whether `values` are distributions in column-major order, and not in row-major order."""
    if values.size != math.prod(shape):
        return False
    shares = np.nan_to_num(values).clip(0, 2)
    by_column, by_row = shares.reshape(shape[-1], -1).sum(axis=0), shares.reshape(-1, shape[-1]).sum(axis=1)
    return np.allclose(by_column, 1, atol=1e-3) and not np.allclose(by_row, 1, atol=1e-3)


def write_network(network: Network, filename: str) -> bytes:
    nodes = tabulate_nodes(network, filename)
    index_by_name = {name: str(index) for index, name in enumerate(network.names)}
    lines = ["BAYES", str(len(nodes)), " ".join(map(str, network.get_shape(network.names))), str(len(nodes))]
    for node in nodes:
        family = [index_by_name[name] for name in (*node.parents, node.variable.name)]
        lines.append(" ".join([str(len(family)), *family]))
    for node in nodes:
        lines += ["", str(node.table.size), *format_rows(node.table)]
    labels = (network.names, *map(network.states, network.names))
    if any(label != str(index) for group in labels for index, label in enumerate(group)):
        logger.warning("%s cannot hold names. Its variables and states are numbered from 0, in their order.", filename)
    return "\n".join([*lines, ""]).encode()
