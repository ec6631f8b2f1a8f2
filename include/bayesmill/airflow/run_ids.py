"""Maps between bayesmill's run IDs and Airflow's DAG and DAG run IDs."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

PASTED_STUDY_DAG = "distill"
SIMULATE_DAG = "simulate"
#: The form field that names an earlier run to continue.
RESUME_FIELD = "resume"
#: The XCom in which a failed task leaves its error for the results pages.
ERROR_XCOM_KEY = "bayesmill_error"
#: Follows a distillation's run ID in that of its backtest.
BACKTEST_SUFFIX = "-backtest"

_MAX_NAME_LENGTH = 100
_OWN_RUN_ID = re.compile(r"(?P<dag_id>(?:evaluate|distill|simulate)[\w.-]*)--[\w-]+-[0-9a-f]{8}", re.ASCII)
_TIMESTAMP = re.compile(r"(\d{4})-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)", re.ASCII)
_DAG_RUN_ID = re.compile(f"(manual|scheduled?)__{_TIMESTAMP.pattern}", re.ASCII)


def build_dag_id(kind: str, name: str) -> str:
    """Return the DAG ID for a spec file's `kind` (`evaluate`, `schedule` or `distill`) and stem `name`."""
    return f"{kind}_{re.sub(r'[^A-Za-z0-9_-]+', '_', name)[:_MAX_NAME_LENGTH]}"


def build_run_id(dag_id: str, dag_run_id: str, conf: Mapping[str, Any] | None = None) -> str:
    """Return the ID of the run that `conf` resumes, or else an ID derived from `dag_run_id`.

    >>> build_run_id("evaluate_nightly", "scheduled__2026-03-01T02:00:00+00:00")[:-8]
    'evaluate_nightly--20260301-020000-'
    """
    if resumed := resolve_run_id(dag_id, (conf or {}).get(RESUME_FIELD)):
        return resumed
    if timestamp := _TIMESTAMP.search(dag_run_id):
        label = "{}{}{}-{}{}{}".format(*timestamp.groups())
    else:
        label = re.sub(r"[^A-Za-z0-9]+", "_", dag_run_id)[:40]
    return f"{dag_id}--{label}-{hashlib.sha256(dag_run_id.encode()).hexdigest()[:8]}"


def resolve_run_id(dag_id: str, field_value: object) -> str | None:
    """Return the run ID for `field_value`, which is a run ID or the ID of a DAG run."""
    text = str(field_value or "").strip()
    return build_run_id(dag_id, text) if _DAG_RUN_ID.match(text) else text or None


def is_derived_run_id(run_id: str) -> bool:
    return bool(_OWN_RUN_ID.fullmatch(run_id))


def get_owner_dag_id(run_id: str, kind: str, name: str) -> str:
    """Return the DAG whose permissions apply to a run. For a run started outside Airflow, that is its spec's DAG."""
    if kind == "backtest" and run_id.endswith(BACKTEST_SUFFIX):
        return get_owner_dag_id(run_id.removesuffix(BACKTEST_SUFFIX), "distill", name)
    if match := _OWN_RUN_ID.fullmatch(run_id):
        return match["dag_id"]
    kind = "evaluate" if kind == "adaptive" else kind
    return build_dag_id(kind, name) if kind in ("evaluate", "distill") else SIMULATE_DAG
