"""Rendering time of the results pages, in a store that holds a year of nightly runs."""

import tempfile
import time
from collections.abc import Callable, Iterator

from bayesmill.report.urls import UrlBuilder
from bayesmill.steps.evaluation.pipeline import evaluate
from bayesmill.web.pages import PageRenderer
from benchmarks.measure import Measurement, measure_min_time
from benchmarks.nightly_store import RUN_COUNT, backfill_daily_runs

SUITE = {
    "name": "nightly",
    "models": ["baseline/prior", "baseline/exact"],
    "formats": ["tables", "sentences", "bif"],
    "networks": [{"generate": {"nodes": [4, 8, 16], "treewidth": [2, 3], "count": 5, "queries": 5}}],
}


def allow_all(run_id: str, kind: str, name: str) -> bool:
    return True


def run_benchmark() -> Iterator[Measurement]:
    with tempfile.TemporaryDirectory() as directory:
        latest = evaluate(SUITE, directory)
        result_id = latest.table("results")["result_id"].iloc[-1]
        backfill_daily_runs(latest, RUN_COUNT - 1)
        pages = PageRenderer(latest.store, UrlBuilder("/bayesmill"))
        renderers: dict[str, Callable[[], str]] = {
            "list of runs": lambda: pages.render_run_list(allow_all, {}),
            "evaluation with its trend": lambda: pages.render_run(allow_all, latest.run_id),
            "list of results": lambda: pages.render_result_list(allow_all, latest.run_id, {"outcome": "wrong"}),
            "one result": lambda: pages.render_result(allow_all, latest.run_id, result_id),
        }
        for name, render_page in renderers.items():
            start = time.perf_counter()
            page_length = len(render_page())
            cold_seconds = time.perf_counter() - start
            yield Measurement(
                f"Results page, {RUN_COUNT} nightly runs: {name}",
                "a fixed limit",
                1000 * measure_min_time(render_page),
                200,
                unit=" ms",
                higher_is_better=False,
                detail=f"first view after a restart {1000 * cold_seconds:,.0f} ms; {page_length / 1000:,.0f} kB",
            )
