"""The native JSON format, which is lossless. Negative infinity is serialized as null."""

import gc
import math
from typing import Any

import numpy as np
import orjson

from bayesmill.errors import InputError, format_unknown_name_message
from bayesmill.inputs.files import decode_utf8
from bayesmill.network.diagram import DecisionNode, InfluenceDiagram, UtilityNode
from bayesmill.network.formats.builder import NetworkBuilder
from bayesmill.network.model import MAX_TABLE_CELLS, Network
from bayesmill.network.nodes import HiddenUnits, LogitNode, Node, Term, Variable

FORMAT, VERSION = "bayesmill-network", 1
DIAGRAM_FORMAT = "bayesmill-diagram"
#: No sum or square of weights below this can overflow.
_MAX_WEIGHT = 1e100
_TYPE_NAMES = {str: "a string", list: "a list", dict: "an object", bool: "true or false", int: "an integer"}
_NODE_KEYS = ("name", "states", "ordinal", "text", "not_asked", "parents")
_REQUIRED: Any = object()


def write_network(network: Network | InfluenceDiagram, filename: str) -> bytes:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "name": network.name,
        "metadata": dict(network.metadata),
        "nodes": [_serialize_node(node) for node in network.nodes],
    }
    if isinstance(network, InfluenceDiagram):
        document |= {"format": DIAGRAM_FORMAT, "memory": network.memory}
    else:
        document["tilts"] = [_serialize_term(tilt) for tilt in network.tilts]
    try:
        return orjson.dumps(document, default=_serialize_array, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError as error:
        raise InputError(f"Cannot write {filename}: {error.__cause__ or error}.") from None


def _serialize_array(value: object) -> object:
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"JSON cannot hold a {type(value).__name__}")
    if isinstance(value, np.ndarray) and not (value < np.inf).all():
        raise ValueError("the network holds a weight that is not a number")
    if value.ndim and value.dtype == np.float64:
        # The same text as from `tolist`, without creating a Python object for each weight.
        return orjson.Fragment(orjson.dumps(np.ascontiguousarray(value), option=orjson.OPT_SERIALIZE_NUMPY))
    return value.tolist()


def _serialize_node(node: Node | DecisionNode | UtilityNode) -> dict[str, Any]:
    fields = {key: value for key, value in vars(node.variable).items() if value is not None and value is not False}
    fields["parents"] = node.parents
    if isinstance(node, DecisionNode):
        return {**fields, "type": "decision"}
    if isinstance(node, UtilityNode):
        return {
            "name": node.variable.name,
            "type": "utility",
            "parents": node.parents,
            "table": np.atleast_1d(node.table),
        }
    if not isinstance(node, LogitNode):
        return {**fields, "table": node.table}
    units = [{**vars(units), "terms": [_serialize_term(term) for term in units.terms]} for units in node.units]
    return {**fields, "family": node.family, "terms": [_serialize_term(term) for term in node.terms], "units": units}


def _serialize_term(term: Term) -> dict[str, Any]:
    return {"parents": term.parents, "role": term.role, "values": term.values, "draws": term.draws}


def read_network(data: bytes, filename: str) -> Network | InfluenceDiagram:
    # A large file parses to a million lists without cycles, which the garbage collector would scan repeatedly.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        return _parse_document(data, filename)
    finally:
        if was_enabled:
            gc.enable()


def _parse_document(data: bytes, filename: str) -> Network | InfluenceDiagram:
    builder = NetworkBuilder(filename)
    try:
        document = orjson.loads(decode_utf8(data, filename))
    except orjson.JSONDecodeError as error:
        raise builder.build_error(error.lineno, f"the file is truncated or is not JSON: {error.msg}.") from None
    if not isinstance(document, dict) or document.get("format") not in (FORMAT, DIAGRAM_FORMAT):
        raise builder.build_error(None, f'this is not a bayesmill network: it lacks "format": "{FORMAT}".')
    root = _JsonObject(document, "", builder)
    if (version := root.get_value("version", int)) > VERSION:
        raise builder.build_error(
            None, f"the file has version {version}, and this release reads {VERSION}. Upgrade bayesmill."
        )
    if version != VERSION:
        raise root.build_error("version", f"must be {VERSION}")
    if document["format"] == DIAGRAM_FORMAT:
        return _parse_diagram(root, builder)
    root.validate_keys("format", "version", "name", "metadata", "nodes", "tilts")
    nodes = [(fields, _declare_variable(fields, builder)) for fields in root.get_objects("nodes")]
    for fields, variable in nodes:
        parents = fields.get_strings("parents")
        if "table" in fields.values:
            fields.validate_keys(*_NODE_KEYS, "table")
            shape = builder.get_table_shape(variable.name, parents, None)
            builder.add_table(variable.name, parents, fields.get_array("table", shape), None)
        else:
            builder.add_node(_parse_logit_node(fields, variable, parents), None)
    tilts = tuple(_parse_term(fields, 1) for fields in root.get_objects("tilts", []))
    if any(np.isneginf(tilt.values).all() for tilt in tilts):
        raise root.build_error("tilts", "rule out every state")
    if any(tilt.underflows for tilt in tilts):
        raise root.build_error(
            "tilts", "hold weights that differ by a factor of over 1e308. Write null to rule a state out"
        )
    return builder.build_network(
        root.get_value("name", str, None), tilts=tilts, metadata=root.get_value("metadata", dict, {})
    )


def _parse_diagram(root: _JsonObject, builder: NetworkBuilder) -> InfluenceDiagram:
    root.validate_keys("format", "version", "name", "metadata", "nodes", "memory")
    nodes = [(fields, fields.get_value("type", str, "chance")) for fields in root.get_objects("nodes")]
    for fields, kind in nodes:
        if kind == "utility":
            fields.validate_keys("name", "type", "parents", "table")
            builder.declare_variable(Variable(fields.get_value("name", str), ()), None, is_utility=True)
        elif kind in ("chance", "decision"):
            fields.validate_keys(*_NODE_KEYS, "type", *(["table"] if kind == "chance" else []))
            _declare_variable(fields, builder)
        else:
            raise fields.build_error("type", f"must be 'chance', 'decision' or 'utility', not {kind!r}")
    for fields, kind in nodes:
        name, parents = fields.get_value("name", str), fields.get_strings("parents")
        if kind == "decision":
            builder.add_decision(name, parents, None)
        else:
            add_node = builder.add_utility if kind == "utility" else builder.add_table
            add_node(
                name, parents, fields.get_array("table", builder.get_table_shape(name, parents, None) or (1,)), None
            )
    return builder.build_diagram(
        root.get_value("name", str, None), root.get_value("memory", str), metadata=root.get_value("metadata", dict, {})
    )


class _JsonObject:
    """A JSON object with typed accessors, whose errors name the JSON path."""

    def __init__(self, values: dict[str, Any], path: str, builder: NetworkBuilder) -> None:
        self.values, self.path, self.builder = values, path, builder

    def build_error(self, key: str, problem: str) -> InputError:
        return self.builder.build_error(None, f"{self.path}{key} {problem}.")

    def validate_keys(self, *keys: str) -> None:
        """Ignoring a misspelled key would drop its weights and change the posteriors."""
        for key in self.values:
            if key not in keys:
                raise self.builder.build_error(
                    None, format_unknown_name_message(f"key in {self.path[:-1] or 'the network'}", key, keys)
                )

    def get_value(self, key: str, value_type: type, default: Any = _REQUIRED) -> Any:
        value = self.values.get(key)
        if value is None and default is not _REQUIRED:
            return default
        if not isinstance(value, value_type):
            raise self.build_error(key, "is missing" if value is None else f"must be {_TYPE_NAMES[value_type]}")
        return value

    def get_strings(self, key: str) -> tuple[str, ...]:
        if not all(isinstance(item, str) for item in self.get_value(key, list)):
            raise self.build_error(key, "must hold only strings")
        return tuple(self.values[key])

    def get_objects(self, key: str, default: Any = _REQUIRED) -> list[_JsonObject]:
        items = self.get_value(key, list, default)
        if not all(isinstance(item, dict) for item in items):
            raise self.build_error(key, "must hold only objects")
        return [_JsonObject(item, f"{self.path}{key}[{index}].", self.builder) for index, item in enumerate(items)]

    def get_array(self, key: str, shape: tuple[int, ...], *, allow_null: bool = False) -> np.ndarray:
        try:
            values = np.array(self.get_value(key, list), dtype=float)
        except ValueError, TypeError:
            raise self.build_error(key, "must hold only numbers, in rows of equal length") from None
        if values.shape != shape:
            raise self.build_error(key, f"has the shape {values.shape}, but needs {shape}")
        if np.abs(values).max(initial=0) < _MAX_WEIGHT:
            return values
        is_null = np.isnan(values) & allow_null
        if not ((np.abs(values) < _MAX_WEIGHT) | is_null).all():
            raise self.build_error(key, f"must hold only numbers below {_MAX_WEIGHT:g}")
        values[is_null] = -np.inf
        return values

    def get_draws(self, shape: tuple[int, ...]) -> np.ndarray | None:
        count = len(self.get_value("draws", list, []))
        return self.get_array("draws", (count, *shape)) if count else None


def _declare_variable(fields: _JsonObject, builder: NetworkBuilder) -> Variable:
    variable = Variable(
        fields.get_value("name", str),
        fields.get_strings("states"),
        ordinal=fields.get_value("ordinal", bool, False),
        text=fields.get_value("text", str, None),
        not_asked=fields.get_value("not_asked", str, None),
    )
    if variable.not_asked not in (None, *variable.states):
        raise fields.build_error("not_asked", "must be one of the states")
    builder.declare_variable(variable, None)
    return variable


def _parse_term(fields: _JsonObject, output_count: int, *, allow_null: bool = True) -> Term:
    fields.validate_keys("parents", "role", "values", "draws")
    parents = fields.get_strings("parents")
    if len(set(parents)) < len(parents):
        raise fields.build_error("parents", "names a variable twice")
    shape = (*(len(fields.builder.get_states(parent, None)) for parent in parents), output_count)
    values = fields.get_array("values", shape, allow_null=allow_null)
    return Term(parents, values, fields.get_draws(shape), fields.get_value("role", str, "effect"))


def _parse_units(fields: _JsonObject, output_count: int) -> HiddenUnits:
    fields.validate_keys("terms", "activation", "readout", "draws")
    shape = (len(fields.get_value("readout", list)), output_count)
    if (activation := fields.get_value("activation", str)) not in ("tanh", "square"):
        raise fields.build_error("activation", "must be 'tanh' or 'square'")
    terms = tuple(_parse_term(term, shape[0], allow_null=False) for term in fields.get_objects("terms"))
    if not terms:
        raise fields.build_error("terms", "is empty")
    return HiddenUnits(terms, activation, fields.get_array("readout", shape), fields.get_draws(shape))


def _parse_logit_node(fields: _JsonObject, variable: Variable, parents: tuple[str, ...]) -> LogitNode:
    fields.validate_keys(*_NODE_KEYS, "family", "terms", "units")
    output_count = len(variable.states)
    if "terms" not in fields.values:
        raise fields.build_error("table", "is missing. A node needs a table or terms")
    terms = tuple(_parse_term(term, output_count) for term in fields.get_objects("terms"))
    if _has_impossible_row(terms, output_count, fields.builder):
        raise fields.build_error("terms", f"rule out every state of {variable.name} for some states of its parents")
    units = tuple(_parse_units(units, output_count) for units in fields.get_objects("units", []))
    return LogitNode(variable, parents, terms, units, fields.get_value("family", str, "main_effects"))


def _has_impossible_row(terms: tuple[Term, ...], output_count: int, builder: NetworkBuilder) -> bool:
    rules = [term for term in terms if term.values.min() == -np.inf]
    parents = list(dict.fromkeys(parent for rule in rules for parent in rule.parents))
    shape = [len(builder.get_states(parent, None)) for parent in parents]
    if not rules or len(shape) > 32 or math.prod(shape) * output_count > MAX_TABLE_CELLS:
        return False
    columns = dict(zip(parents, np.indices(shape, sparse=True), strict=True))
    is_impossible = np.zeros((*shape, output_count), dtype=bool)
    for rule in rules:
        is_impossible |= np.isneginf(rule.evaluate_rows(columns))
    return bool(is_impossible.all(axis=-1).any())
