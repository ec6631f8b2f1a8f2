"""Registers the results pages, their navigation entries and the link on each task.

Every Airflow process loads this module, each task's included, so the web app is imported by its first request.
"""

import asyncio
from importlib import import_module
from typing import Any
from urllib.parse import quote

from airflow.plugins_manager import AirflowPlugin
from airflow.sdk import BaseOperatorLink

from bayesmill.airflow.results.urls import DAG_RUN_TAB, PREFIX, build_airflow_path, build_results_tab_path

_ICON = "data:image/svg+xml," + quote(
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" fill="none" stroke="#5b8fd0" stroke-width="2">'
    '<circle cx="5" cy="5" r="3"/><circle cx="19" cy="5" r="3"/><circle cx="12" cy="19" r="3"/>'
    '<path d="M8 5h8M6.4 7.7l4.2 8.6M17.6 7.7l-4.2 8.6"/></svg>'
)


class LazyApp:
    _app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self._app is None:
            # In a thread, so that the API server keeps answering its workers meanwhile.
            self._app = (await asyncio.to_thread(import_module, "bayesmill.airflow.results.app")).app
        await self._app(scope, receive, send)


class TrailingSlashMiddleware:
    """Airflow mounts the pages at /bayesmill/, and would answer /bayesmill with its own "not found"."""

    def __init__(self, app: Any) -> None:
        self._app, self._root = app, build_airflow_path(PREFIX)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from starlette.responses import RedirectResponse

        is_bare = scope["type"] == "http" and scope["path"] in (PREFIX, self._root)
        await (RedirectResponse(f"{self._root}/") if is_bare else self._app)(scope, receive, send)


class ResultsLink(BaseOperatorLink):
    """Computed by the API server, so it is available while a task runs and after it fails."""

    name = "Results"

    @property
    def operators(self) -> list[type]:  # type: ignore[override]
        from bayesmill.airflow.dags.approval import CostApproval
        from bayesmill.airflow.dags.step import Step

        return [Step, CostApproval]

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        return build_results_tab_path(ti_key.dag_id, ti_key.run_id)


class ResultsPlugin(AirflowPlugin):
    name = "bayesmill"

    def __init__(self) -> None:
        root = build_airflow_path(PREFIX)
        self.fastapi_apps = [{"name": "bayesmill results", "app": LazyApp(), "url_prefix": PREFIX}]
        self.fastapi_root_middlewares = [{"name": "bayesmill slash", "middleware": TrailingSlashMiddleware}]
        self.operator_extra_links = [ResultsLink()]
        self.external_views = [
            {
                "destination": "nav",
                "name": "Bayesmill",
                "url_route": "bayesmill",
                "href": f"{root}/",
                "icon": _ICON,
                "nav_top_level": True,
            },
            {
                "destination": "dag_run",
                "name": "Results",
                "url_route": DAG_RUN_TAB,
                "icon": _ICON,
                "href": f"{root}/dag-run?dag_id={{DAG_ID}}&dag_run_id={{RUN_ID}}",
            },
        ]
