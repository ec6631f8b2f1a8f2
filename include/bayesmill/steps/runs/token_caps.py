"""Lets a resume raise `max_tokens`. The manifest keeps the initial values, and the run's settings each change."""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any

from bayesmill.llm.spec import ModelSpec

#: The key of the changes in a run's settings: a list of `{"path": [...], "max_tokens": ...}`, oldest first.
CAP_CHANGES_KEY = "max_tokens_changes"
CapChange = Mapping[str, Any]
ModelPath = list[str | int]
#: The defaults of release 0.1.0, at which the replies of a stored run without `max_tokens` may be truncated.
_FIRST_LOCAL_DEFAULT, _FIRST_DEFAULT = 512, 16_384


def find_raised_caps(current_identity: Any, requested_identity: Any) -> list[CapChange]:
    requested_models = {tuple(path): model for path, model in list_models(requested_identity)}
    changes: list[CapChange] = []
    for path, current in list_models(current_identity):
        requested = requested_models.get(tuple(path), current)
        max_tokens = requested.get("max_tokens")
        if max_tokens != current.get("max_tokens"):
            default = _FIRST_LOCAL_DEFAULT if current["name"].startswith("local/") else _FIRST_DEFAULT
            requested_cap = max_tokens or ModelSpec.model_validate(requested["name"]).token_cap
            if requested_cap > current.get("max_tokens", default):
                changes.append({"path": path, "max_tokens": max_tokens})
    return changes


def apply_cap_changes(spec: Any, changes: Sequence[CapChange]) -> Any:
    """A copy of a run's spec or identity, with the changed caps."""
    if not changes:
        return spec
    spec = deepcopy(spec)
    for change in changes:
        # A study's spec nests what its identity has at the top level.
        model: Any = reduce(getitem, change["path"], spec.get("study", spec))
        model.pop("max_tokens", None)
        if change["max_tokens"] is not None:
            model["max_tokens"] = change["max_tokens"]
    return spec


def list_caps(first_identity: Any, changes: Sequence[CapChange]) -> list[int | None]:
    """Every `max_tokens` that a model of the run has had, newest first."""
    first_caps = [model.get("max_tokens") for _, model in list_models(first_identity)]
    return list(dict.fromkeys([*(change["max_tokens"] for change in reversed(changes)), *first_caps]))


def list_models(identity: Any) -> Iterator[tuple[ModelPath, dict[str, Any]]]:
    if not isinstance(identity, dict):
        return
    for index, model in enumerate(identity.get("models", ())):
        if isinstance(model, dict):
            yield ["models", index], model
    for role in ("judge", "teacher"):
        if isinstance(identity.get(role), dict):
            yield [role], identity[role]
