"""The parts of a run's page that depend on its viewer: links to related runs, and the form that continues the run.

An overview is cached for all users, so its template has comments that mark where these parts go. Autoescaping keeps
any text from a user or a model from forming such a comment.
"""

from functools import lru_cache
from types import SimpleNamespace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData

from bayesmill.airflow.results.access import AuthenticatedUser
from bayesmill.airflow.results.executions import find_executions
from bayesmill.airflow.results.responses import HEADERS, LINKS, build_response
from bayesmill.airflow.results.triggers import generate_dag_run_id, trigger_dag
from bayesmill.airflow.run_ids import PASTED_STUDY_DAG, RESUME_FIELD, get_owner_dag_id
from bayesmill.airflow.storage import open_airflow_store
from bayesmill.errors import Error
from bayesmill.inputs.specs import SpecOrigin, validate_spec
from bayesmill.llm.spec import Budget
from bayesmill.report.rendering import render_template
from bayesmill.steps.runs.status import get_run_status
from bayesmill.store.base import Store
from bayesmill.store.runs import read_settings
from bayesmill.store.tables import read_arrow
from bayesmill.web.access import PageNotFoundError
from bayesmill.web.run_index import IndexedRun, RunIndex, list_versions

_RELATED_SLOT, _CONTINUE_SLOT, _EDITOR_SLOT = "<!--related-->", "<!--continue-->", "<!--editor-->"
_BACKTEST_SLOT = "<!--backtest-->"

router = APIRouter()


def list_readable_runs(user: AuthenticatedUser) -> list[IndexedRun]:
    return _create_index(open_airflow_store()).list_runs(user.can_read_run)


@lru_cache(maxsize=1)
def _create_index(store: Store) -> RunIndex:
    return RunIndex(store)


def add_editor_link(page: str, user: AuthenticatedUser, run_id: str | None = None) -> str:
    """Link to the editor, which starts from the study of `run_id` if that is given."""
    if _EDITOR_SLOT not in page or not user.can_trigger_dag(PASTED_STUDY_DAG):
        return page
    return page.replace(_EDITOR_SLOT, render_template("editor_link", links=LINKS, run_id=run_id))


def add_run_actions(page: str, user: AuthenticatedUser, run_id: str) -> str:
    if _RELATED_SLOT not in page and _CONTINUE_SLOT not in page:
        return page
    runs = list_readable_runs(user)
    if (run := _find_run(runs, run_id)) is None:
        return page
    related = render_template("related_runs", links=LINKS, run=run, versions=list_versions(runs, run))
    page = page.replace(_RELATED_SLOT, related)
    if _BACKTEST_SLOT in page:
        page = page.replace(_BACKTEST_SLOT, _render_latest_backtest(runs, run))
    if _CONTINUE_SLOT in page and _is_resumable(run):
        if user.can_trigger_dag(dag_id := _get_dag_id(run)):
            form = render_template("continue_form", **_build_form_context(run, {}))
        else:
            form = render_template("continue_forbidden", dag_id=dag_id)
        page = page.replace(_CONTINUE_SLOT, form, 1)
    return add_editor_link(page, user, run_id) if run.kind == "distill" else page


def _render_latest_backtest(runs: list[IndexedRun], run: IndexedRun) -> str:
    run_ids = [other.run_id for other in runs if other.kind == "backtest" and other.source_run_id == run.run_id]
    rows = read_arrow(open_airflow_store(), "runs", run_ids[:1], ["run_id", "summary"]).to_pylist()
    return render_template("backtest_notice", links=LINKS, **rows[0]) if rows else ""


async def _read_form(request: Request) -> FormData:
    return await request.form(max_files=0, max_fields=5, max_part_size=1000)


@router.post("/runs/{run_id}/continue")
def resume_run(
    run_id: str,
    request: Request,
    user: Annotated[AuthenticatedUser, Depends()],
    form: Annotated[FormData, Depends(_read_form)],
) -> Response:
    if (run := _find_run(list_readable_runs(user), run_id)) is None or not _is_resumable(run):
        raise PageNotFoundError("There is no such run to continue, or you may not read its DAG.")
    user.require_trigger_permission(_get_dag_id(run))
    store = open_airflow_store()
    status = SimpleNamespace(**get_run_status(store, run_id) or {})
    execution = find_executions(store, [status]).get(run_id)
    if status.status == "complete" or (execution and execution.is_active):
        return RedirectResponse(LINKS.build_run_url(run_id), 303, HEADERS)
    caps = {unit: text for unit in Budget.model_fields if (text := str(form.get(f"budget_{unit}", "")).strip())}
    try:
        if caps:
            validate_spec(caps, Budget, SpecOrigin("The budget"))
        conf = {RESUME_FIELD: run_id, **{f"budget_{unit}": text for unit, text in caps.items()}}
        return trigger_dag(request, user, _get_dag_id(run), str(form.get("dag_run_id", "")), conf)
    except Error as error:
        return build_response(render_template("continue", **_build_form_context(run, caps), error=str(error)), 422)


def _find_run(runs: list[IndexedRun], run_id: str) -> IndexedRun | None:
    return next((run for run in runs if run.run_id == run_id), None)


def _get_dag_id(run: IndexedRun) -> str:
    return get_owner_dag_id(run.run_id, run.kind, run.name)


def _is_resumable(run: IndexedRun) -> bool:
    """The form of `simulate` has no run to continue."""
    return run.kind != "backtest" and _get_dag_id(run).startswith(("evaluate", "distill"))


def _build_form_context(run: IndexedRun, caps: dict[str, str]) -> dict[str, Any]:
    budget = read_settings(open_airflow_store(), run.run_id).get("budget") or {}
    return {"links": LINKS, "run": run, "budget": budget, "caps": caps, "dag_run_id": generate_dag_run_id()}
