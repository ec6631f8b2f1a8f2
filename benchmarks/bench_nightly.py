"""CPU time of the steps that read a year of nightly runs."""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import bayesmill
from bayesmill.report.urls import UrlBuilder
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.evaluation.history import ScoreHistory
from bayesmill.steps.evaluation.planning import load_suite
from bayesmill.store.open import open_store
from bayesmill.web.suite_pages import SuitePageRenderer
from benchmarks.endpoint import ScriptedEndpoint
from benchmarks.measure import Measurement, measure_min_time
from benchmarks.nightly_store import RUN_COUNT, backfill_daily_runs

_NIGHTLY_SUITE = {
    "name": "nightly",
    "models": [f"fake/{name}" for name in "abcdef"],
    "formats": ["tables", "sentences", "bif"],
    "fresh": 0.25,
    "budget": {"calls": 10**6},
    "backend": "elimination",
    "networks": [{"generate": {"nodes": [4, 8, 16], "treewidth": [2, 3], "count": 4, "queries": 5}}],
}


def measure_nightly_steps(directory: Path) -> Iterator[Measurement]:
    store = open_store(directory)
    with ScriptedEndpoint(priced=False) as server, patch.dict(os.environ, server.environment()):
        bayesmill.evaluate(_NIGHTLY_SUITE, store, "first")
        # The second run's verdicts are `steady`, as those of most nights are.
        second = bayesmill.evaluate(_NIGHTLY_SUITE, store, "second")
        backfill_daily_runs(second, RUN_COUNT - 3, ["scores", "results", "drift"])
        run = pipeline.plan_run(store, load_suite(_NIGHTLY_SUITE), "last")
        pipeline.generate_networks(run)
        pipeline.write_exact_answers(run)
        for unit in pipeline.list_unit_references(run):
            pipeline.ask_unit(run, unit)
        pipeline.grade_run(run)
    pages = SuitePageRenderer(store, UrlBuilder("/bayesmill"), ScoreHistory(store))
    steps = {
        "the publish step": lambda: pipeline.publish_run(run),
        "`build_leaderboard`": lambda: bayesmill.build_leaderboard("nightly", store),
        "`compare_runs`": lambda: bayesmill.compare_runs(["first", "last"], store),
        "the suite page's first view": lambda: pages.render_suite(lambda *run: True, "nightly"),
    }
    for name, step in steps.items():
        seconds, detail = measure_min_time(step, 1, time.process_time), "18 arms of 120 questions a night"
        yield Measurement(f"{RUN_COUNT} nightly runs: {name}", "CPU time", seconds, None, " s", False, detail)


def run_benchmark() -> Iterator[Measurement]:
    with TemporaryDirectory() as directory:
        yield from measure_nightly_steps(Path(directory))
