"""Conditions on variables: each is one state, or any of several."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term, Variable

#: One code, or two or more in increasing order.
type Condition = int | tuple[int, ...]
type Conditions = Mapping[str, Condition]

_TILT_ROLE = "given"
#: Iterable, but one state. A tuple, because building a union takes a tenth as long as a small query.
_SINGLE_STATE_TYPES = (str, bytes, Mapping)


def encode_condition(variable: Variable, states: object) -> Condition:
    """`states` is one state, or a collection of which any may hold."""
    if isinstance(states, _SINGLE_STATE_TYPES) or not isinstance(states, Iterable):
        return variable.encode_state(states)
    codes = sorted({variable.encode_state(state) for state in states})
    if not codes:
        raise InputError(f"`given` has an empty list of states for {variable.name}. List a state, or remove the entry.")
    return codes[0] if len(codes) == 1 else tuple(codes)


def encode_conditions(network: Network, given: Mapping[str, object] | None) -> dict[str, Condition]:
    """As `Network.encode_evidence`, but a value may be a list of states."""
    if given is None or not hasattr(given, "items"):
        return dict(network.encode_evidence(given))
    return {str(name): encode_condition(network[str(name)].variable, states) for name, states in given.items()}


def decode_conditions(network: Network, conditions: Conditions) -> dict[str, str | list[str]]:
    return {
        name: [network.states(name)[code] for code in codes]
        if isinstance(codes, tuple)
        else network.states(name)[codes]
        for name, codes in conditions.items()
    }


def list_codes(condition: Condition) -> tuple[int, ...]:
    return condition if isinstance(condition, tuple) else (condition,)


def intersect_conditions(first: Conditions, second: Conditions) -> dict[str, Condition] | None:
    """Return the conjunction, or None if the two exclude each other."""
    conjunction = {**first, **second}
    for name in first.keys() & second.keys():
        codes = tuple(code for code in list_codes(first[name]) if code in list_codes(second[name]))
        if not codes:
            return None
        conjunction[name] = codes if len(codes) > 1 else codes[0]
    return conjunction


def apply_conditions(network: Network, conditions: Conditions) -> tuple[Network, dict[str, int]]:
    """Return a network and evidence whose posterior is that of `network` given `conditions`.

    A set of states becomes a tilt that excludes the other states, which every backend and sampler supports.
    """
    evidence = {name: code for name, code in conditions.items() if not isinstance(code, tuple)}
    if len(evidence) == len(conditions):
        return network, evidence
    tilts = [
        Term((name,), np.where(np.isin(range(len(network.states(name))), codes), 0, -np.inf)[:, None], role=_TILT_ROLE)
        for name, codes in conditions.items()
        if name not in evidence
    ]
    return replace(network, tilts=(*network.tilts, *tilts)), evidence


def describe_state_sets(network: Network) -> list[str]:
    """Describe the sets of states that `apply_conditions` added to `network`, for error messages."""
    return [
        format_given({name: [network.states(name)[code] for code in np.flatnonzero(tilt.values == 0)]})
        for tilt in network.tilts
        if tilt.role == _TILT_ROLE
        for name in tilt.parents
    ]


def format_given(given: Mapping[str, str | list[str]]) -> str:
    """
    >>> format_given({"sex": "Female", "region": ["North", "West"]})
    'sex=Female, region=North or West'
    """
    return ", ".join(
        f"{name}={states if isinstance(states, str) else ' or '.join(states)}" for name, states in given.items()
    )
