"""Tests a run's fixed core against earlier runs, stratified by question.

Under the null hypothesis runs are exchangeable: given a question's total of correct results, the current run's count is
hypergeometric. The sum over questions has an exact distribution, so the test keeps its level for any mix of question
difficulties and any number of earlier runs.

Flagged runs never join the reference, so a lasting drop stays flagged until the model recovers or the user accepts it.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import gammaln, softmax

from bayesmill.errors import Error

#: The family-wise error rate of one run, over all models, modes and tasks.
FALSE_ALARM_RATE = 0.01
MAX_REFERENCE_RUNS = 14
#: A run is not tested if more than this share of the core is missing.
OUTAGE_SHARE = 0.2
#: The significance level of the tests that keep or clear an open alarm. They never open one.
CONFIRMATION_LEVEL = 0.05
#: `steady` needs a reference for at least this share of the graded core.
MIN_PAIRED_SHARE = 0.5
TESTED_VERDICTS = ("steady", "drift")
UNCHECKED_REASONS = {
    "no_history": "no earlier run asked these questions with the same model settings, prompt and tolerance",
    "inconclusive": "too few results have a counterpart in an earlier run",
    "outage": "too many results were lost to provider errors",
    "over_budget": "too many results were lost to the budget",
}


class DriftError(Error):
    """A model's accuracy on the fixed core dropped significantly."""


class _PairedTest(NamedTuple):
    pair_count: int
    accuracy: float
    accuracy_before: float
    #: One-sided p-values of the number of correct results.
    p_lower: float
    p_higher: float
    #: The value of `p_lower` if every result were incorrect.
    p_minimum: float


def compute_drift_verdicts(
    results: pd.DataFrame, history: pd.DataFrame, accepted_runs: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Return a row of `drift` for each model, mode and task.

    `history` holds earlier results, oldest first: `run_id`, `pair_key` and `correct`, and optionally the `verdict` and
    `accepted_run` of their row in `drift`. `accepted_runs` maps a model to the flagged run whose level is accepted.
    """
    defaults = {name: value for name, value in (("verdict", "steady"), ("accepted_run", None)) if name not in history}
    history = history.dropna(subset="correct").astype({"correct": int}).assign(**defaults)
    axes = [name for name in ("model", "mode", "task") if name in results]
    groups = results[results.core].groupby(axes, sort=False)
    # Baselines are deterministic, so the Bonferroni correction does not count them.
    threshold = FALSE_ALARM_RATE / max(1, int((~groups.baseline.first()).sum()))
    verdicts = []
    for values, rows in groups:
        arm = dict(zip(axes, values, strict=True))
        arm_history = history[history.pair_key.isin(rows.pair_key)]
        reference, flagged, accepted_run = _split_history(arm_history, (accepted_runs or {}).get(arm["model"]))
        verdict = _compute_verdict(rows, reference, flagged, threshold)
        verdicts.append({**arm, "accepted_run": accepted_run, **verdict})
    return pd.DataFrame(verdicts)


def compute_null_distribution(
    current_counts: np.ndarray, total_counts: np.ndarray, correct_counts: np.ndarray
) -> np.ndarray:
    """Return the null PMF of the current run's correct count. Each argument has one entry per question."""
    probabilities = np.ones(1)
    offset = 0
    for current, total, correct in np.column_stack([current_counts, total_counts, correct_counts]).tolist():
        min_count, masses = _compute_hypergeometric(current, total, correct)
        offset += min_count
        if len(masses) > 1:
            probabilities = np.convolve(probabilities, masses)
    return np.concatenate([np.zeros(offset), probabilities])


@lru_cache(maxsize=4096)
def _compute_hypergeometric(current: int, total: int, correct: int) -> tuple[int, np.ndarray]:
    """Return the smallest possible count of correct results among `current`, and the PMF from there on."""
    counts = np.arange(max(0, current - (total - correct)), min(current, correct) + 1)
    cells = [counts, correct - counts, current - counts, total - correct - current + counts]
    return int(counts[0]), softmax(-gammaln(np.array(cells) + 1).sum(axis=0))


def _split_history(history: pd.DataFrame, requested_run: str | None) -> tuple[pd.DataFrame, pd.DataFrame, str | None]:
    """Return one arm's reference results, the results flagged since its last steady run, and its accepted run."""
    runs = history.drop_duplicates("run_id")
    # An acceptance is stored in `drift`, so it outlasts its entry in the suite.
    candidates = {requested_run, *runs.accepted_run.dropna()}
    # The accepted run may be older than all of `history`.
    accepted_run = next(iter(runs.accepted_run.head(1).dropna()), None)
    reference_ids: list[str] = []
    flagged_ids: list[str] = []
    for run_id, verdict, stored_accepted_run in zip(runs.run_id, runs.verdict, runs.accepted_run, strict=True):
        if verdict == "drift" and run_id in candidates:
            accepted_run, reference_ids, flagged_ids = run_id, [run_id], []
        elif verdict == "drift":
            # An alarm against a level that has since been replaced is closed.
            if accepted_run in (None, stored_accepted_run):
                flagged_ids.append(run_id)
        elif verdict == "steady" or not flagged_ids:
            reference_ids.append(run_id)
            flagged_ids = []
    reference = history[history.run_id.isin(reference_ids)]
    run_index = reference.run_id.map({run_id: index for index, run_id in enumerate(reference_ids)})
    is_recent = run_index.groupby(reference.pair_key).rank(method="dense", ascending=False) <= MAX_REFERENCE_RUNS
    return reference[is_recent], history[history.run_id.isin(flagged_ids)], accepted_run


def _compute_verdict(
    rows: pd.DataFrame, reference: pd.DataFrame, flagged: pd.DataFrame, threshold: float
) -> dict[str, Any]:
    missing_statuses = rows.status[rows.correct.isna()]
    counts = {"questions": len(rows), "missing": len(missing_statuses), "pairs": 0, "nights": 0}
    if len(missing_statuses) > OUTAGE_SHARE * len(rows):
        return {"verdict": "over_budget" if (missing_statuses == "over_budget").mean() > 0.5 else "outage", **counts}

    graded = rows.dropna(subset="correct").astype({"correct": int})
    if (test := _compare_results(graded, reference)) is None:
        return {"verdict": "no_history", **counts}
    is_lasting = not flagged.empty and not _has_recovered(test, graded, reference, flagged)
    if is_lasting or test.p_lower <= threshold:
        verdict = "drift"
    elif test.pair_count < MIN_PAIRED_SHARE * len(graded) or (_is_lower(test) and test.p_minimum > threshold):
        verdict = "inconclusive"
    else:
        verdict = "steady"
    return {
        "verdict": verdict,
        **counts,
        "pairs": test.pair_count,
        "nights": reference.run_id[reference.pair_key.isin(graded.pair_key)].nunique(),
        "accuracy": test.accuracy,
        "accuracy_before": test.accuracy_before,
        "p_value": test.p_lower,
        "threshold": threshold,
        "flagged_since": flagged.run_id.iloc[0] if is_lasting else None,
    }


def _is_lower(test: _PairedTest) -> bool:
    return test.accuracy < test.accuracy_before - 1e-12


def _has_recovered(test: _PairedTest, graded: pd.DataFrame, reference: pd.DataFrame, flagged: pd.DataFrame) -> bool:
    """`test` compares `graded` with the reference."""
    if not _is_lower(test):
        return True
    # Against a short reference that was high by chance, single runs would confirm a false alarm indefinitely.
    pooled = _compare_results(pd.concat([flagged, graded])[["pair_key", "correct"]], reference)
    if pooled is not None and pooled.p_lower > FALSE_ALARM_RATE:
        return True
    if test.p_lower <= CONFIRMATION_LEVEL:
        return False
    # A single flagged run may be a false alarm. A confirmed drop is cleared only by evidence of an improvement.
    if flagged.run_id.nunique() == 1:
        return True
    improvement = _compare_results(graded, flagged)
    return improvement is not None and improvement.p_higher <= FALSE_ALARM_RATE


def _compare_results(graded: pd.DataFrame, earlier: pd.DataFrame) -> _PairedTest | None:
    """Return None if `graded` and `earlier` share no question."""
    earlier = earlier[earlier.pair_key.isin(graded.pair_key)]
    if earlier.empty:
        return None
    previous = earlier.groupby("pair_key").correct.agg(["size", "sum"])
    current = graded.groupby("pair_key").correct.agg(["size", "sum"]).loc[previous.index]
    current_count, pooled = current["size"].to_numpy(), previous + current
    probabilities = compute_null_distribution(current_count, pooled["size"].to_numpy(), pooled["sum"].to_numpy())
    pair_count, correct = int(current_count.sum()), int(current["sum"].sum())
    # The hypergeometric probability that all of a question's correct results fall on the earlier runs.
    earlier_count, correct_count = previous["size"].to_numpy(), previous["sum"].to_numpy()
    total_count = earlier_count + current_count
    log_all_wrong = gammaln(earlier_count + 1) - gammaln(earlier_count - correct_count + 1)
    log_all_wrong -= gammaln(total_count + 1) - gammaln(total_count - correct_count + 1)
    return _PairedTest(
        pair_count=pair_count,
        accuracy=correct / pair_count,
        accuracy_before=float(np.average(previous["sum"] / previous["size"], weights=current_count)),
        p_lower=min(1.0, float(probabilities[: correct + 1].sum())),
        p_higher=float(probabilities[correct:].sum()),
        p_minimum=float(np.exp(log_all_wrong.sum())),
    )
