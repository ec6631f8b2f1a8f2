"""CPU time of each feature as a command and from Python, and of the same command in release 0.1.0."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import bayesmill
from benchmarks.measure import Measurement
from benchmarks.release import run_python
from benchmarks.sample_project import SIZES, write_project

ROUND_COUNT = 3


@dataclass(frozen=True)
class Feature:
    #: In both templates, {size} is a key of `SIZES` and {n} is the matching entry of `values`.
    command: str
    #: May use `bayesmill`, `store`, and `network`, which is the plain study's.
    statement: str
    values: tuple[object, object] = ("", "")
    is_in_release: bool = True


def build_evaluation(kind: str) -> Feature:
    suite = f"include/suites/{kind}-{{size}}.yaml"
    return Feature(
        f"evaluate {suite} --run-id {kind}-{{size}}",
        f"bayesmill.evaluate('{suite}', store, run_id='{kind}-{{size}}')",
        is_in_release=kind == "probability",
    )


def build_distillation(kind: str) -> Feature:
    study = f"include/studies/{kind}-{{size}}.yaml"
    return Feature(f"distill {study}", f"bayesmill.distill('{study}', store)", is_in_release=kind == "plain")


def build_network_feature(command: str, statement: str, **options: object) -> Feature:
    name, _, arguments = command.partition(" ")
    return Feature(f"{name} plain-{{size}} {arguments}", f"bayesmill.{statement}", **options)


_SUITE = "include/suites/probability-{size}.yaml"
FEATURES = {
    **{f"evaluate: {kind}": build_evaluation(kind) for kind in ("probability", "intervention", "map", "decision")},
    "evaluate: adaptive": build_evaluation("adaptive"),
    "evaluate --reuse": Feature(
        f"evaluate {_SUITE} --reuse probability-{{size}} --run-id again-{{size}}",
        f"bayesmill.evaluate('{_SUITE}', store, 'again-{{size}}', reuse='probability-{{size}}')",
        is_in_release=False,
    ),
    "compare-runs": Feature(
        "compare-runs probability-{size} again-{size}",
        "bayesmill.compare_runs(['probability-{size}', 'again-{size}'], store)",
        is_in_release=False,
    ),
    "leaderboard": Feature(
        "leaderboard probability-{size}",
        "bayesmill.build_leaderboard('probability-{size}', store)",
        is_in_release=False,
    ),
    "export": Feature(
        "export probability-{size} --out paper-{size}",
        "bayesmill.export_run('probability-{size}', 'python-{size}', store)",
        is_in_release=False,
    ),
    **{f"distill: {kind}": build_distillation(kind) for kind in ("plain", "questionnaire", "fitted")},
    "simulate": build_network_feature(
        "simulate --rows {n} --out people.parquet", "simulate(network, {n})", values=(10**6, 10**7)
    ),
    "query": build_network_feature("query q0 --given 'q4=option 1'", "query(network, 'q0', {{'q4': 'option 1'}})"),
    "predict": build_network_feature(
        "predict survey-{size}.csv q0 --out predicted.csv", "predict(network, 'survey-{size}.csv', 'q0')"
    ),
    "backtest": build_network_feature("backtest survey-{size}.csv", "backtest(network, 'survey-{size}.csv')"),
    **{
        name: build_network_feature(
            f"{name} targets-{{size}}.json --out moved.json", f"{name}(network, 'targets-{{size}}.json')"
        )
        for name in ("calibrate", "steer")
    },
    "crosstab": build_network_feature("crosstab q4 --by age", "crosstab(network, 'q4', 'age')"),
    "fit-respondents": build_network_feature(
        "fit-respondents pilot-{size}.csv --out fitted.json",
        "fit_respondents(network, 'pilot-{size}.csv')",
        is_in_release=False,
    ),
    "banner": build_network_feature(
        "banner --by age --by region --out tables.xlsx",
        "banner(network, ['age', 'region'], 'tables.xlsx')",
        is_in_release=False,
    ),
    "query: published": Feature(
        "query {n}",
        "bayesmill.query(bayesmill.load('{n}'.split()[0]), '{n}'.split()[1])",
        ("alarm BP", "munin DIFFN_TYPE"),
    ),
    "convert": Feature(
        "convert {n} converted.xdsl", "bayesmill.save(bayesmill.load('{n}'), 'converted.xdsl')", ("alarm", "munin")
    ),
    "find-map": Feature("find-map {n}", "bayesmill.find_map(bayesmill.load('{n}'))", ("alarm", "andes"), False),
    "solve-diagram": Feature(
        "solve-diagram diagram-{size}.json",
        "bayesmill.solve_diagram(bayesmill.load('diagram-{size}.json'))",
        is_in_release=False,
    ),
}


def time_command(line: str, *, is_release: bool = False, round_index: int = 0) -> float:
    """Each version and round has its own store, so it works on the networks that it distilled, and resumes no run."""
    with patch.dict(os.environ, BAYESMILL_STORE=f"{'release' if is_release else 'current'}{round_index}"):
        return run_python(["-m", "bayesmill", *shlex.split(line)], is_release=is_release).cpu_seconds


def time_statement(statement: str, size: str) -> float:
    names = {"bayesmill": bayesmill, "store": "python"}
    if "(network" in statement:
        names["network"] = bayesmill.load(f"plain-{size}", "python")
    start = time.process_time()
    exec(statement, names)
    return time.process_time() - start


def measure_feature(label: str, feature: Feature) -> Measurement:
    seconds: dict[str, list[float]] = {"command": [], "Python": [], "0.1.0": []}
    for size, value in zip(SIZES, feature.values, strict=True):
        line = feature.command.format(size=size, n=value)
        seconds["Python"].append(time_statement(feature.statement.format(size=size, n=value), size))
        if not feature.is_in_release:
            seconds["command"].append(time_command(line))
            continue
        # The versions alternate, so that changes in machine load affect both equally.
        rounds = [
            [time_command(line, is_release=is_release, round_index=index) for is_release in (False, True)]
            for index in range(ROUND_COUNT)
        ]
        for name, times in zip(("command", "0.1.0"), zip(*rounds, strict=True), strict=True):
            seconds[name].append(min(times))
    detail = "; ".join(f"{name} {times[0]:.2f} and {times[1]:.2f} s" for name, times in seconds.items() if times)
    if not feature.is_in_release:
        return Measurement(f"`{label}`", "", seconds["command"][0], None, " s", False, detail)
    ratio = max(now / before for now, before in zip(seconds["command"], seconds["0.1.0"], strict=True))
    return Measurement(f"`{label}`, time at the worse size", "Release 0.1.0", ratio, 1, "×", False, detail)


def run_benchmark() -> Iterator[Measurement]:
    with TemporaryDirectory() as directory, chdir(directory):
        write_project(Path(directory))
        # Only the first commands after an install compile the kernels.
        for is_release in (False, True):
            time_command("simulate asia --rows 10 --given xray=yes --out people.parquet", is_release=is_release)
        for label, feature in FEATURES.items():
            yield measure_feature(label, feature)
