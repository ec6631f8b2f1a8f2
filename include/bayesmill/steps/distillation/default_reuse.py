"""Chooses the run that a study reuses if it names none, so that a correction does not pay for every reply again."""

from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from bayesmill.distillation.study import Study
from bayesmill.network.formats import serialize_network
from bayesmill.network.model import Network
from bayesmill.steps.distillation.workspace import CONTEXT_KEY, RUN_KIND
from bayesmill.steps.runs.catalog import hash_model, read_catalog
from bayesmill.steps.runs.run import Run
from bayesmill.store.base import Store
from bayesmill.store.runs import read_manifest

#: The value of `reuse` that asks for fresh replies.
NO_REUSE = "none"


def resolve_reuse(store: Store, study: Study, context: Network, resumed_run: Run | None) -> Study:
    """Return `study` with the ID of a run, or None, as its `reuse`."""
    run_id = study.reuse
    if run_id is None and resumed_run:
        run_id = resumed_run.spec.get("study", {}).get("reuse")
    elif run_id is None and study.teacher.is_endpoint:
        run_id = _find_previous_version(store, study, context)
    return study.model_copy(update={"reuse": None if run_id and run_id.casefold() == NO_REUSE else run_id})


def _find_previous_version(store: Store, study: Study, context: Network) -> str | None:
    """Return the latest run that differs from `study` at most in its questions, respondents, experiment and families.

    Reuse keeps that run's profiles and sample sizes, which would not suit another context or `training`. The teacher's
    `label` and `max_tokens` may differ, since they change no usable reply.
    """
    fields = _select_design_fields(study.model_dump(mode="json", exclude_none=True))
    context_hash = sha256(serialize_network(context, CONTEXT_KEY)).hexdigest() if study.context else None
    teacher_hash = hash_model(study.teacher.get_identity())
    for entry in read_catalog(store):
        is_candidate = (entry.kind, entry.name) == (RUN_KIND, study.name) and teacher_hash in entry.model_hashes
        if not (is_candidate and (manifest := read_manifest(store, entry.run_id))):
            continue
        has_same_fields = _select_design_fields(manifest.spec["study"]) == fields
        is_match = has_same_fields and manifest.inputs.get(CONTEXT_KEY) == context_hash
        # A run that stopped before it stored anything would hide the designs of the run before it.
        if is_match and Run(store, manifest, {}).list_files("teacher/"):
            return manifest.run_id
    return None


def _select_design_fields(study: Mapping[str, Any]) -> dict[str, Any]:
    training = {key: value for key, value in study["training"].items() if key != "families"}
    return {"training": training} | {key: study.get(key) for key in ("seed", "population", "elicitation")}
