"""Compares evaluations on the questions that they share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import pandas as pd

from bayesmill.errors import InputError
from bayesmill.evaluation.statistics.intervals import apply_holm_correction
from bayesmill.evaluation.statistics.paired import estimate_clustered_difference
from bayesmill.evaluation.statistics.scores import ARM_COLUMNS, list_differing_axes
from bayesmill.steps.evaluation.cross_run import SuiteFields, describe_provider_change, get_arm_settings, read_results
from bayesmill.store.base import Store
from bayesmill.store.open import open_store
from bayesmill.store.tables import read_table

_DETAIL_COLUMNS = ["result_id", "query_id", "served_by", "status"]
_QUESTION_COLUMNS = [
    *("question_id", "replicate", "first_result_id", "second_result_id", "first_status", "second_status"),
    *("first_served_by", "second_served_by"),
]


@dataclass(frozen=True)
class RunComparison:
    #: A row for each compared pair of arms. `difference` is the second run's accuracy minus the first's.
    differences: pd.DataFrame
    #: A row for each pair of results of which exactly one is correct.
    changed_questions: pd.DataFrame


class _EvaluatedRun(NamedTuple):
    run_id: str
    spec: SuiteFields
    results: pd.DataFrame

    def get_settings(self, arm_results: pd.DataFrame) -> tuple[object, ...]:
        return get_arm_settings(self.spec, *arm_results.iloc[0][["model", "mode", "prompt_version"]])


def compare_runs(run_ids: Sequence[str], store: str | Path | Store | None = None) -> RunComparison:
    """Compare each later run of a list with the first, on the questions that both graded.

    An arm is compared with the same arm in the first run. If only one run has it, it is compared with the other run's
    arms that differ in one of model, mode, prompt and format, and `versus` holds the first run's value.

    Parameters
    ----------
    run_ids
        The IDs of at least two published evaluations.
    store
        A directory, an `s3://` URL or an open store. The default is `$BAYESMILL_STORE`, or else `./store`.

    Returns
    -------
    RunComparison
        The paired `differences` with 95% intervals, and the `changed_questions`.

    Raises
    ------
    InputError
        If a run is not a published evaluation, or has nothing to compare with the first.

    Examples
    --------
    >>> import bayesmill
    >>> for model in ("prior", "exact"):
    ...     suite = {"name": "first", "models": [f"baseline/{model}"], "networks": [{"published": "asia"}]}
    ...     run = bayesmill.evaluate(suite, "store", model)
    >>> bayesmill.compare_runs(["prior", "exact"], "store").differences[["versus", "difference"]].to_numpy().tolist()
    [['baseline/prior', 1.0]]
    """
    store = open_store(store)
    if isinstance(run_ids, str) or len(set(run_ids)) < max(2, len(run_ids)):
        raise InputError(f"run_ids must list at least two runs, each once, but it is {run_ids!r}.")
    runs = read_table(store, "runs", run_ids, ["run_id", "kind", "spec"]).set_index("run_id")
    kinds = runs.kind.to_dict()
    for run_id in run_ids:
        if kinds.get(run_id) != "evaluate":
            cause = f"is of kind {kinds[run_id]!r}, not 'evaluate'" if run_id in kinds else "is unknown or unpublished"
            raise InputError(f"The run {run_id} {cause}, so it cannot be compared.")
    first, *later_runs = (
        _EvaluatedRun(run_id, orjson.loads(runs.spec[run_id]), read_results(store, [run_id], _DETAIL_COLUMNS))
        for run_id in run_ids
    )
    differences, changes = [], []
    for second in later_runs:
        if not (compared := list(_compare_arms(first, second))):
            raise InputError(
                f"The runs {first.run_id} and {second.run_id} graded no common question in comparable arms. "
                "Reuse a run to ask its questions again."
            )
        differences += [difference for difference, _ in compared]
        changes += [changed for _, changed in compared]
    table, changed = pd.DataFrame(differences), pd.concat(changes, ignore_index=True)
    table.insert(list(table).index("p_value") + 1, "p_adjusted", apply_holm_correction(table.p_value))
    questions = read_table(store, "queries", [first.run_id], ["query_id", "question"]).set_index("query_id").question
    return RunComparison(table, changed.assign(question=changed.pop("first_query_id").map(questions)))


def _compare_arms(first: _EvaluatedRun, second: _EvaluatedRun) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    for first_rows, second_rows, key in _match_arms(first, second):
        sides = [rows.set_index(["question_id", "replicate"]) for rows in (first_rows, second_rows)]
        pairs = sides[0].add_prefix("first_").join(sides[1].add_prefix("second_"), how="inner").reset_index()
        if pairs.empty:
            continue
        signs = pairs.second_correct.astype(int) - pairs.first_correct.astype(int)
        estimate, p_value = estimate_clustered_difference(signs, pairs.first_cluster)
        has_same_origin = pairs.first_reused_from.fillna(first.run_id) == pairs.second_reused_from.fillna(second.run_id)
        has_same_settings = first.get_settings(first_rows) == second.get_settings(second_rows)
        notes = [
            not (key["versus"] or has_same_settings) and "The model, prompt or sandbox settings differ.",
            first.spec["tolerance"] != second.spec["tolerance"] and "The tolerances differ.",
            not key["versus"] and has_same_origin.any() and "The runs share reused replies.",
            not key["versus"] and describe_provider_change(pairs.first_served_by, pairs.second_served_by),
        ]
        difference = key | {
            "baseline": bool(second_rows.baseline.iloc[0]),
            "pairs": len(pairs),
            "networks": pairs.first_cluster.nunique(),
            "first_accuracy": pairs.first_correct.astype(float).mean(),
            "second_accuracy": pairs.second_correct.astype(float).mean(),
            "difference": estimate.value,
            "difference_low": estimate.low,
            "difference_high": estimate.high,
            "p_value": p_value,
            "right_to_wrong": int((signs < 0).sum()),
            "wrong_to_right": int((signs > 0).sum()),
            "note": " ".join(note for note in notes if note) or None,
        }
        changed = pairs.assign(**key, change=signs.map({-1: "right_to_wrong", 1: "wrong_to_right"}))[signs != 0]
        yield difference, changed[[*key, "change", *_QUESTION_COLUMNS, "first_query_id"]]


def _match_arms(first: _EvaluatedRun, second: _EvaluatedRun) -> Iterator[tuple[Any, Any, dict[str, Any]]]:
    first_arms, second_arms = (
        dict(iter(run.results.dropna(subset="correct").groupby(ARM_COLUMNS, sort=False))) for run in (first, second)
    )
    for (second_arm, second_rows), (first_arm, first_rows) in product(second_arms.items(), first_arms.items()):
        axes = list_differing_axes(first_arm, second_arm)
        is_unmatched = first_arm not in second_arms or second_arm not in first_arms
        is_same_kind = first_rows.baseline.iloc[0] == second_rows.baseline.iloc[0]
        if not axes or (len(axes) == 1 and is_unmatched and is_same_kind):
            arm = dict(zip(ARM_COLUMNS, second_arm, strict=True))
            versus = first_arm[axes[0]] if axes else None
            yield (
                first_rows,
                second_rows,
                {"first_run": first.run_id, "second_run": second.run_id, **arm, "versus": versus},
            )
