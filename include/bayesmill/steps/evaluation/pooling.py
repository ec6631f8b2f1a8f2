"""Selects the results that a leaderboard pools: each reply once, and each arm since its last restart."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesmill.evaluation.statistics.scores import ARM_COLUMNS
from bayesmill.steps.evaluation.cross_run import SuiteFields, get_arm_settings, get_model_fields

DRIFT_KEY_COLUMNS = ["run_id", "model", "mode", "task"]
#: The values of `ARM_COLUMNS`.
type _Arm = tuple[str, ...]


@dataclass
class _Pool:
    settings: object
    #: For each run, the row indices of its results.
    row_indices: list[np.ndarray] = field(default_factory=list)
    restarted_by: str | None = None
    #: The last row of `drift` that flagged the arm, while its alarm is open.
    alarm: Mapping[str, Any] | None = None

    def add_run(self, row_indices: np.ndarray, settings: object, check: Mapping[str, Any]) -> None:
        """`check` is the arm's row of `drift` in that run, and is empty if the run did not test it."""
        cause = None
        if settings != self.settings:
            cause, self.settings, self.alarm = "settings", settings, None
        elif self.alarm and check.get("accepted_run") not in (None, self.alarm["accepted_run"]):
            self.alarm = None
        elif self.alarm and check.get("verdict") == "steady":
            cause, self.alarm = "recovery", None
        if check.get("verdict") == "drift":
            cause, self.alarm = cause or (None if self.alarm else "drift"), check
        if cause and self.row_indices:
            self.row_indices, self.restarted_by = [], cause
        self.row_indices.append(row_indices)


def select_pooled_results(
    results: pd.DataFrame,
    specs: Mapping[str, SuiteFields],
    counted_ids: Collection[str],
    drift: Iterable[Mapping[str, Any]],
) -> tuple[pd.DataFrame, dict[_Arm, str | None]]:
    """Return the pooled rows of `results`, and each arm's `restarted_by`.

    `specs` has the suite of each run to pool, oldest first. Replies that were reused from `counted_ids` are left out.
    """
    checks = {tuple(map(row.get, DRIFT_KEY_COLUMNS)): row for row in drift}
    is_copy, is_graded = results.reused_from.isin(counted_ids).to_numpy(), results.correct.notna().to_numpy()
    pools: dict[_Arm, _Pool] = {}
    for run_id, arm, prompt_version, indices in _iterate_arms(results, specs):
        model, mode, *_, task = arm
        settings = get_arm_settings(specs[run_id], model, mode, prompt_version)
        if arm not in pools and is_copy[indices].any():
            _relabel_pool(pools, arm, settings, get_model_fields(specs[run_id]))
        # An arm without a reply, such as one with a mistyped setting, must not discard its earlier runs.
        if is_graded[indices := indices[~is_copy[indices]]].any():
            check = checks.get((run_id, model, mode, task), {})
            pools.setdefault(arm, _Pool(settings)).add_run(indices, settings, check)
    if not pools:
        return results.head(0), {}
    indices_by_pool = [np.concatenate(pool.row_indices) for pool in pools.values()]
    pooled = results.take(np.concatenate(indices_by_pool)).reset_index(drop=True)
    pooled["model"] = pd.Categorical([arm[0] for arm in pools]).repeat(list(map(len, indices_by_pool)))
    # Two runs may have reused the same run of another suite.
    is_repeated = pooled.dropna(subset="reused_from").duplicated(
        [*ARM_COLUMNS, "question_id", "replicate", "reused_from"]
    )
    if is_repeated.any():
        pooled = pooled.drop(is_repeated.index[is_repeated])
    return pooled, {arm: pool.restarted_by for arm, pool in pools.items()}


def _iterate_arms(results: pd.DataFrame, run_ids: Iterable[str]) -> Iterator[tuple[str, _Arm, str, np.ndarray]]:
    """Yield the run ID, arm, prompt version and row indices of each arm, in the order of `run_ids`."""
    run_indices = {run_id: index for index, run_id in enumerate(run_ids)}
    groups: dict[Any, Any] = results.groupby(["run_id", "prompt_version", *ARM_COLUMNS]).indices
    keys = [key for key in groups if key[0] in run_indices]
    for key in sorted(keys, key=lambda key: (run_indices[key[0]], groups[key][0])):
        yield key[0], key[2:], key[1], groups[key]


def _relabel_pool(pools: dict[_Arm, _Pool], arm: _Arm, settings: object, titles: Collection[str]) -> None:
    """Move to `arm` the pool whose replies it reuses under a new label. `titles` are those of its run's models."""
    for other, pool in pools.items():
        if other[0] not in titles and other[1:] == arm[1:] and pool.settings == settings:
            pools[arm] = pools.pop(other)
            return
