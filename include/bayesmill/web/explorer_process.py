"""Runs the explorer's tools in a worker process, since the running time of a scenario is unpredictable."""

import multiprocessing
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from bayesmill.errors import TooLarge
from bayesmill.network import formats
from bayesmill.network.items import list_items
from bayesmill.network.model import Network
from bayesmill.report.urls import EXPLORER_TOOLS
from bayesmill.web.page_figures import FIGURE_PARAMETER, render_page_or_figure
from bayesmill.web.worker_process import WorkerProcess

TIMEOUT_SECONDS = 45


class ExplorerProcess:
    def __init__(self) -> None:
        self._worker = WorkerProcess("The explorer")

    def render_page(self, network_json: bytes, tool: str, fields: Mapping[str, str], **context: Any) -> str:
        """`context` holds the template variables `run` and `links`, which must be picklable."""
        context |= {"tool": tool, "fields": dict(fields)}
        try:
            return self._call_in_worker(_render_in_worker, network_json, context)
        except multiprocessing.TimeoutError:
            advice = "Set fewer fields, or run the simulate DAG."
            problem = f"The request timed out after {TIMEOUT_SECONDS} seconds. {advice}"
            return _render_explorer(_parse_network(network_json), context | {"problem": problem})

    def build_workbook(self, network_json: bytes, fields: Mapping[str, str]) -> bytes:
        try:
            return self._call_in_worker(_build_workbook_in_worker, network_json, dict(fields))
        except multiprocessing.TimeoutError:
            raise TooLarge(f"The workbook timed out after {TIMEOUT_SECONDS} seconds. Select fewer breaks.") from None

    def _call_in_worker[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return self._worker.call_function(function, *arguments, timeout_seconds=TIMEOUT_SECONDS)


def _render_in_worker(network_json: bytes, context: dict[str, Any]) -> str:
    from bayesmill.web.explorer import run_explorer_tool

    network = _parse_network(network_json)
    return _render_explorer(network, context | run_explorer_tool(network, context["tool"], context["fields"]))


def _build_workbook_in_worker(network_json: bytes, fields: dict[str, str]) -> bytes:
    from bayesmill.web.explorer import build_workbook

    return build_workbook(_parse_network(network_json), fields)


def _render_explorer(network: Network, context: dict[str, Any]) -> str:
    url = context["links"].build_explorer_url(context["run"]["run_id"], context["tool"], context["fields"])
    context = context | {"network": network, "items": list_items(network), "tabs": EXPLORER_TOOLS}
    return render_page_or_figure("explorer", url, context["fields"].get(FIGURE_PARAMETER), **context)


@lru_cache(maxsize=4)
def _parse_network(network_json: bytes) -> Network:
    return formats.deserialize_network(network_json, "network.json")
