"""Reads published evaluations in the form that comparisons across runs need."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import orjson
import pandas as pd

from bayesmill.evaluation.questions import NetworkRecord
from bayesmill.evaluation.results import get_model_settings
from bayesmill.evaluation.statistics.scores import ARM_COLUMNS
from bayesmill.llm.spec import ModelSpec
from bayesmill.seeding import hash_value
from bayesmill.store.base import Store
from bayesmill.store.tables import read_arrow, read_table

#: The columns of `results` that `read_results` always returns.
RESULT_COLUMNS = [
    *ARM_COLUMNS,
    *("run_id", "question_id", "replicate", "cluster", "core", "baseline", "prompt_version", "reused_from", "correct"),
]
#: A change in the providers' shares of at least this total variation distance is reported.
_MIN_PROVIDER_SHIFT = 0.25

type SuiteFields = Mapping[str, Any]


def get_model_fields(spec: SuiteFields) -> dict[str, Any]:
    """Return the models of a stored suite, by title."""
    return {model.get("label", model["name"]): model for model in spec["models"]}


def get_arm_settings(spec: SuiteFields, title: str, mode: str, prompt_version: str) -> tuple[object, ...]:
    """Return a value that is equal for two arms if their model, prompt and sandbox settings are."""
    return _hash_model(orjson.dumps(get_model_fields(spec)[title])), prompt_version, mode != "raw" and spec["sandbox"]


@lru_cache(maxsize=1024)
def _hash_model(model_json: bytes) -> str:
    return hash_value(get_model_settings(ModelSpec.model_validate(orjson.loads(model_json))))


def read_results(store: Store, run_ids: Sequence[str], other_columns: Sequence[str] = ()) -> pd.DataFrame:
    """Read rows of `results`, deriving the `question_id` that the tables of release 0.1.0 lack."""
    results = read_table(store, "results", run_ids, [*RESULT_COLUMNS, *other_columns])
    if (is_old := results.question_id.isna()).any():
        results.loc[is_old, "question_id"] = _derive_question_ids(store, list(results.run_id[is_old].unique()))
    return results


def _derive_question_ids(store: Store, run_ids: Sequence[str]) -> list[str]:
    """Return the `question_id` of each of the runs' results, in the table's order."""
    # The fixed core recurs in every run, so it is parsed once.
    load_record = lru_cache(maxsize=1024)(lambda network_json: NetworkRecord({"network_json": network_json}))
    networks = read_arrow(store, "networks", run_ids, ["run_id", "network_id", "network_json"]).to_pylist()
    texts = {(row["run_id"], row["network_id"]): row["network_json"] for row in networks}
    queries = read_arrow(store, "queries", run_ids, ["run_id", "network_id", "query_id", "target", "given"])
    question_ids = {
        (row["run_id"], row["query_id"]): load_record(texts[row["run_id"], row["network_id"]]).compute_question_id(row)
        for row in queries.to_pylist()
    }
    keys = read_arrow(store, "results", run_ids, ["run_id", "query_id"]).to_pydict()
    return [question_ids[key] for key in zip(*keys.values(), strict=True)]


def describe_provider_change(before: pd.Series, after: pd.Series) -> str | None:
    """Return a sentence if the `served_by` values `after` have a new provider, or very different shares."""
    old_shares, new_shares = (values.value_counts(normalize=True) for values in (before, after))
    if old_shares.empty or new_shares.empty:
        return None
    distance = old_shares.sub(new_shares, fill_value=0).abs().sum() / 2
    if distance < _MIN_PROVIDER_SHIFT and set(new_shares.index) <= set(old_shares.index):
        return None
    old, new = (", ".join(f"{name} ({share:.0%})" for name, share in side.items()) for side in (old_shares, new_shares))
    return f"The serving provider changed from {old} to {new}."
