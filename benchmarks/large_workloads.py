"""Work on a distilled network, which runs under the current source and under release 0.1.0.

`python -m benchmarks.large_workloads NETWORK DIRECTORY LIMIT` prints the CPU seconds of each Python call as JSON.
With `NETWORK` alone, it prints those of the explorer's pages.
"""

import json
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any

import bayesmill

CONTEXT_COUNT, RESPONDENT_COUNT, STATE = 4, 2_000, "option 0"


class CpuLimitReached(BaseException):
    pass


class Workloads:
    """Each task, as a Python call and as the arguments of a command."""

    def __init__(self, network: Any, directory: Path) -> None:
        questions = network.names[CONTEXT_COUNT:]
        self.target, self.last_question, self._directory = questions[1], questions[-1], directory
        self.given = dict.fromkeys(questions[-2:], STATE)
        self._targets = {questions[len(questions) * quarter // 4 - 1]: {STATE: 0.3} for quarter in (1, 2, 4)}

    def write_inputs(self, network: Any) -> None:
        (self._directory / "targets.json").write_text(json.dumps(self._targets))
        bayesmill.simulate(network, RESPONDENT_COUNT, seed=1).to_pandas().to_csv(self._survey_path, index=False)

    @property
    def _survey_path(self) -> Path:
        return self._directory / "survey.csv"

    def list_calls(self) -> dict[str, Callable[[Any], object]]:
        return {
            "query": lambda network: bayesmill.query(network, self.target, self.given),
            "calibrate": lambda network: bayesmill.calibrate(network, self._targets),
            "steer": lambda network: bayesmill.steer(network, self._targets),
            "crosstab": lambda network: bayesmill.crosstab(network, self.last_question, "sex"),
            "backtest": lambda network: bayesmill.backtest(network, self._survey_path),
        }

    def list_arguments(self) -> dict[str, list[str]]:
        """The arguments after the network, with paths relative to the directory."""
        return {
            "query": [self.target, *(f"--given={name}={state}" for name, state in self.given.items())],
            "calibrate": ["targets.json", "--out", "adjusted.json"],
            "steer": ["targets.json", "--out", "adjusted.json"],
            "crosstab": [self.last_question, "--by", "sex"],
            "backtest": [self._survey_path.name],
        }


def measure_call(function: Callable[[Any], object], argument: object, cpu_limit: float) -> float:
    """Return the CPU seconds of the call, or `cpu_limit` if it was stopped there."""

    def raise_limit(*_: object) -> None:
        raise CpuLimitReached

    signal.signal(signal.SIGPROF, raise_limit)
    start = time.process_time()
    with suppress(CpuLimitReached):
        signal.setitimer(signal.ITIMER_PROF, cpu_limit)
        function(argument)
        signal.setitimer(signal.ITIMER_PROF, 0)
        return time.process_time() - start
    return cpu_limit


def measure_explorer_pages(network_path: Path) -> dict[str, float]:
    """Time what the explorer's worker does for a page, once it has served other pages. No profile is repeated."""
    try:
        render_page = import_module("bayesmill.web.explorer_process")._render_in_worker
        links = import_module("bayesmill.report.urls").UrlBuilder("")
    except ModuleNotFoundError:
        render_page = import_module("bayesmill.steps.explorer_process")._explored
        links = import_module("bayesmill.report.links").Links("")
    network_json, last = network_path.read_bytes(), len(bayesmill.load(network_path)) - 1
    run = {"name": "study", "run_id": "run", "kind": "distill", "status": "complete", "started_at": datetime.now(UTC)}

    def list_pages(code: str) -> dict[str, tuple[str, dict[str, str]]]:
        return {
            "two late answers": ("answers", {f"a{last}": code, f"a{last - 1}": code}),
            "two profiles": ("profiles", {"a0": code, "b2": code, f"b{last - 4}": code}),
            "a scenario": ("scenario", {f"t{last - 2}.{code}": "40"}),
        }

    def render_tool(page: tuple[str, dict[str, str]]) -> None:
        html = render_page(network_json, {"links": links, "run": run, "tool": page[0], "fields": page[1]})
        assert "standard error" in html, "The page shows no sampled shares."

    for page in list_pages("1").values():
        render_tool(page)
    return {name: measure_call(render_tool, page, 60) for name, page in list_pages("0").items()}


def measure_calls(network_path: Path, directory: Path, cpu_limit: float) -> dict[str, float]:
    """Imports and the loading of compiled code are excluded. Each call gets a newly loaded network."""
    network = bayesmill.load(network_path)
    bayesmill.crosstab(network, network.names[14], "sex", std_error=0.05)
    asia = bayesmill.load("asia")
    bayesmill.backtest(bayesmill.steer(asia, {"smoke": {"yes": 0.2}}), bayesmill.simulate(asia, 100).to_pandas())
    calls = Workloads(network, directory).list_calls()
    return {name: measure_call(call, bayesmill.load(network_path), cpu_limit) for name, call in calls.items()}


if __name__ == "__main__":
    path, *options = sys.argv[1:]
    seconds = (
        measure_calls(Path(path), Path(options[0]), float(options[1]))
        if options
        else measure_explorer_pages(Path(path))
    )
    print(json.dumps(seconds))
