"""The routes under /bayesmill/. Airflow leaves a plugin's routes public, so the app itself requires authentication."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Annotated
from urllib.parse import quote, urlencode

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, StreamingResponse
from sqlalchemy import select

from bayesmill.airflow.continuations import find_run_id
from bayesmill.airflow.results import editor_routes, run_actions
from bayesmill.airflow.results.access import AuthenticatedUser, ForbiddenError
from bayesmill.airflow.results.cross_origin import reject_cross_origin_write
from bayesmill.airflow.results.editor_form import MalformedFormError
from bayesmill.airflow.results.executions import describe_dag_run, find_executions
from bayesmill.airflow.results.responses import HEADERS, LINKS, build_response
from bayesmill.airflow.results.urls import PREFIX, build_airflow_path
from bayesmill.airflow.run_ids import PASTED_STUDY_DAG, build_run_id
from bayesmill.airflow.storage import open_airflow_store
from bayesmill.errors import Error, TooLarge
from bayesmill.report.rendering import render_template
from bayesmill.store.base import Store
from bayesmill.web.access import PageNotFoundError
from bayesmill.web.downloads import MEDIA_TYPES
from bayesmill.web.pages import PageRenderer

app = FastAPI(
    dependencies=[Depends(AuthenticatedUser), Depends(reject_cross_origin_write)],
    openapi_url=None,
    redirect_slashes=False,
)
app.include_router(editor_routes.router)
app.include_router(run_actions.router)
UserDependency = Annotated[AuthenticatedUser, Depends()]


@app.get("/")
def get_runs_page(request: Request, user: UserDependency) -> HTMLResponse:
    page = _get_pages().render_run_list(user.can_read_run, request.query_params)
    return build_response(run_actions.add_editor_link(page, user))


@app.get("/runs/{run_id}")
def get_run_page(run_id: str, user: UserDependency) -> HTMLResponse:
    page = _get_pages().render_run(user.can_read_run, run_id)
    return build_response(run_actions.add_run_actions(page, user, run_id))


@app.get("/runs/{run_id}/results")
def get_results_page(run_id: str, request: Request, user: UserDependency) -> HTMLResponse:
    return build_response(_get_pages().render_result_list(user.can_read_run, run_id, request.query_params))


@app.get("/runs/{run_id}/result")
def get_result_page(run_id: str, user: UserDependency, id: str = "", figure: str | None = None) -> Response:
    return _build_page_or_figure(_get_pages().render_result(user.can_read_run, run_id, id, figure), figure)


@app.get("/runs/{run_id}/explorer/{tool}")
def get_explorer_page(
    run_id: str, tool: str, request: Request, user: UserDependency, figure: str | None = None
) -> Response:
    text = _get_pages().render_explorer(user.can_read_run, run_id, tool, request.query_params)
    return _build_page_or_figure(text, figure)


@app.get("/runs/{run_id}/downloads")
def get_downloads_page(run_id: str, user: UserDependency) -> HTMLResponse:
    return build_response(_get_pages().render_downloads(user.can_read_run, run_id))


@app.get("/runs/{run_id}/downloads/{filename}")
def get_file(run_id: str, filename: str, user: UserDependency) -> StreamingResponse:
    return _build_attachment(_get_pages().stream_file(user.can_read_run, run_id, filename), f"{run_id}-{filename}")


@app.get("/runs/{run_id}/workbook")
def get_workbook(run_id: str, request: Request, user: UserDependency) -> StreamingResponse:
    workbook = _get_pages().build_workbook(user.can_read_run, run_id, request.query_params)
    return _build_attachment([workbook], f"{run_id}-tables.xlsx")


@app.get("/suites/{name}")
def get_suite_page(name: str, user: UserDependency, figure: str | None = None) -> Response:
    return _build_page_or_figure(_get_pages().suites.render_suite(user.can_read_run, name, figure), figure)


@app.get("/compare")
def get_comparison_page(request: Request, user: UserDependency, figure: str | None = None) -> Response:
    return _build_page_or_figure(_get_pages().suites.render_comparison(user.can_read_run, request.query_params), figure)


@app.get("/compare/replies")
def get_replies_page(request: Request, user: UserDependency) -> HTMLResponse:
    return build_response(_get_pages().suites.render_replies(user.can_read_run, request.query_params))


@app.get("/dag-run")
def get_dag_run_page(user: UserDependency, dag_id: str = "", dag_run_id: str = "") -> HTMLResponse:
    """Render the Results tab of a DAG run."""
    with create_session() as session:
        found = session.scalar(select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id == dag_run_id))
        if found is None or not user.can_read_dag(dag_id):
            raise PageNotFoundError("There is no such DAG run, or you may not read its DAG.")
        execution = describe_dag_run(found, session)
    try:
        run_id = find_run_id(open_airflow_store(), found)
        return get_run_page(run_id, user)
    except Error as error:
        # A store that cannot be opened may be the reason why the first task failed.
        if not (isinstance(error, PageNotFoundError) or execution.error):
            raise
        page = render_template("unstarted", links=LINKS, execution=execution)
        if dag_id == PASTED_STUDY_DAG and (found.conf or {}).get("study"):
            page = run_actions.add_editor_link(page, user, build_run_id(dag_id, dag_run_id))
        return build_response(page)


@app.get("/{path:path}")
def reject_unknown_path(path: str) -> HTMLResponse:
    raise PageNotFoundError("There is no such page.")


@app.exception_handler(HTTPException)
def show_login_page(request: Request, error: HTTPException) -> HTMLResponse:
    if request.method == "POST":
        # A login link would leave this page, and with it the browser's copy of the form.
        advice = "Log in to Airflow in another tab. Then reload this frame or page, which sends the form again."
        return _render_message(error.status_code, error.detail, advice)
    page_path = request.url.path.partition(PREFIX + "/")[2]
    next_url = LINKS.build_run_list_url() + quote(page_path) + (request.url.query and f"?{request.url.query}")
    login = build_airflow_path(f"/api/v2/auth/login?{urlencode({'next': next_url})}")
    return _render_message(error.status_code, error.detail, "These pages need an Airflow login.", login=login)


@app.exception_handler(Error)
def show_error(request: Request, error: Error) -> HTMLResponse:
    if isinstance(error, PageNotFoundError):
        return _render_message(404, "Not found", str(error))
    if isinstance(error, ForbiddenError):
        return _render_message(403, "Not allowed", str(error))
    if isinstance(error, MalformedFormError):
        return _render_message(400, "Bad request", str(error))
    if isinstance(error, TooLarge):
        return _render_message(422, "Too large", str(error))
    if error.retryable:
        return _render_message(503, "Please wait", f"{error} This page will try again by itself.", waiting=True)
    return _render_message(500, "The results cannot be read", str(error))


def _get_pages() -> PageRenderer:
    return _create_pages(open_airflow_store())


@lru_cache(maxsize=1)
def _create_pages(store: Store) -> PageRenderer:
    return PageRenderer(store, LINKS, partial(find_executions, store))


def _render_message(
    status: int, title: str, text: str, *, waiting: bool = False, login: str | None = None
) -> HTMLResponse:
    links = None if login else LINKS
    return build_response(
        render_template("message", title=title, text=text, waiting=waiting, login=login, links=links), status
    )


def _build_page_or_figure(text: str, figure_filename: str | None) -> Response:
    return build_response(text) if figure_filename is None else _build_attachment([text.encode()], figure_filename)


def _build_attachment(chunks: Iterable[bytes], filename: str) -> StreamingResponse:
    """`filename` is made of names from the store, so it holds only letters, digits, dots, dashes and underscores."""
    headers = {**HEADERS, "Content-Disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(chunks, headers=headers, media_type=MEDIA_TYPES[filename.rpartition(".")[2]])
