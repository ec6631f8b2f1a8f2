"""`predict`, and `simulate` with a context, on distilled networks whose records have empty cells.

Slow cases are timed on fewer rows, and all ratios compare CPU time per row. The target is the last question.
"""

import json
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import bayesmill
from bayesmill.inference.method_selection import DEFAULT_STD_ERROR
from bayesmill.network.model import Network
from benchmarks.large_studies import QUESTION_COUNTS, get_network_path
from benchmarks.measure import Measurement
from benchmarks.release import RELEASE_COMMIT, run_python

ROW_COUNT = 10_000
_NUMPY_ROWS, _NUMPY_SAMPLES = 8, 4096
#: Times each case until a CPU timer stops it, after a call that loads the compiled kernels.
_RELEASE_SCRIPT = """
import json, signal, sys, time, bayesmill, pandas
def raise_timeout(*_): raise KeyboardInterrupt
signal.signal(signal.SIGPROF, raise_timeout)
network, results = bayesmill.load(sys.argv[1]), []
bayesmill.query(network, network.names[0], backend="sampling", std_error=0.1)
bayesmill.simulate(network, 10)
for command, path, row_count, timeout in json.loads(sys.argv[2]):
    frame, start, is_stopped = pandas.read_csv(path, dtype=str, nrows=row_count), time.process_time(), False
    try:
        signal.setitimer(signal.ITIMER_PROF, timeout)
        if command == "predict": bayesmill.predict(network, frame, network.names[-1])
        else: bayesmill.simulate(network, context=frame, threads=1)
        signal.setitimer(signal.ITIMER_PROF, 0)
    except KeyboardInterrupt:
        is_stopped = True
    results.append([time.process_time() - start, is_stopped])
print(json.dumps(results))
"""


@dataclass(frozen=True)
class Case:
    command: str
    question_count: int
    empty_fraction: float
    row_count: int
    release_row_count: int
    release_timeout: int = 3
    has_cli_run: bool = False

    @property
    def label(self) -> str:
        return f"`{self.command}`, {self.question_count} questions, {self.empty_fraction:.0%} of cells empty"

    @property
    def target(self) -> float | None:
        return 50 if self.empty_fraction >= 0.3 else None


CASES = (
    Case("predict", 16, 0.05, ROW_COUNT, ROW_COUNT),
    Case("predict", 16, 0.3, ROW_COUNT, 400, 15, has_cli_run=True),
    Case("predict", 16, 0.8, 400, 5, 4, has_cli_run=True),
    Case("simulate", 16, 0.05, ROW_COUNT, 50, 1, has_cli_run=True),
    Case("simulate", 16, 0.3, ROW_COUNT, 10, 1),
    Case("simulate", 16, 0.8, 2000, 10, 1),
    Case("predict", 60, 0.05, 2000, 100),
    Case("predict", 60, 0.3, 400, 4, has_cli_run=True),
    Case("predict", 60, 0.8, 50, 2, 12),
    Case("simulate", 60, 0.05, 2000, 4, 1, has_cli_run=True),
    Case("simulate", 60, 0.3, 500, 4),
    Case("simulate", 60, 0.8, 300, 4, 6),
)


@cache
def load_network(question_count: int) -> Network:
    return bayesmill.load(get_network_path(question_count))


@cache
def build_profiles(question_count: int, empty_fraction: float) -> pd.DataFrame:
    frame = bayesmill.simulate(load_network(question_count), ROW_COUNT, seed=21).to_pandas()
    return frame.mask(np.random.default_rng(21).random(frame.shape) < empty_fraction)


@cache
def run_case(case: Case, row_count: int) -> tuple[float, object]:
    """Return the CPU seconds per row, and the result."""
    network, profiles = load_network(case.question_count), build_profiles(case.question_count, case.empty_fraction)
    start = time.process_time()
    if case.command == "predict":
        result = bayesmill.predict(network, profiles[:row_count], network.names[-1])
    else:
        result = bayesmill.simulate(network, context=profiles[:row_count])
    return (time.process_time() - start) / row_count, result


def weight_with_numpy(network: Network, evidence: dict[str, int]) -> tuple[np.ndarray, np.ndarray]:
    """Likelihood weighting. Return weights with mean 1, and the last variable's distribution in each sample."""
    rng, columns, weights = np.random.default_rng(0), dict(evidence), np.ones(_NUMPY_SAMPLES)
    for node in network.nodes:
        probabilities = node.compute_probabilities(columns)
        if (name := node.variable.name) in evidence:
            weights *= probabilities[..., evidence[name]]
        else:
            columns[name] = (probabilities.cumsum(axis=-1)[..., :-1] <= rng.random((_NUMPY_SAMPLES, 1))).sum(axis=1)
    return weights / weights.mean(), probabilities


@cache
def estimate_numpy_times(question_count: int, empty_fraction: float) -> dict[str, float]:
    """Return each command's seconds per row, from a pilot sample that is scaled to bayesmill's accuracy.

    A row costs as many samples as it needs, or as its hidden variables have joint states if that is fewer.
    """
    network, times = load_network(question_count), {"predict": 0.0, "simulate": 0.0}
    for _, row in build_profiles(question_count, empty_fraction).iloc[:_NUMPY_ROWS, :-1].iterrows():
        evidence, start = network.encode_evidence(row.dropna().to_dict()), time.process_time()
        weights, probabilities = weight_with_numpy(network, evidence)
        seconds = (time.process_time() - start) / _NUMPY_SAMPLES / _NUMPY_ROWS
        residuals = weights[:, None] * (probabilities - (weights[:, None] * probabilities).mean(axis=0))
        state_count = math.prod(network.get_shape(row.index[row.isna()]))
        times["predict"] += seconds * min(residuals.var(axis=0).max() / DEFAULT_STD_ERROR**2 + 1, state_count)
        # A Metropolis chain of 7 times the largest weight is within 0.001 of the posterior. The pilot is not counted.
        times["simulate"] += seconds * min(7 * weights.max(), state_count)
    return times


def time_cli(case: Case, path: Path) -> float:
    network_path, output = get_network_path(case.question_count), ["--out", path.with_name("output.csv")]
    last_name = load_network(case.question_count).names[-1]
    inputs = [path, last_name] if case.command == "predict" else ["--context", path]
    return run_python(["-m", "bayesmill", case.command, network_path, *inputs, *output], is_release=False).cpu_seconds


def compare_cases(question_count: int, directory: Path) -> Iterator[Measurement]:
    cases = [case for case in CASES if case.question_count == question_count]
    paths = [directory / f"{index}.csv" for index in range(len(cases))]
    for case, path in zip(cases, paths, strict=True):
        build_profiles(question_count, case.empty_fraction)[: case.row_count].to_csv(path, index=False)
    jobs = [
        [c.command, str(path), c.release_row_count, c.release_timeout] for c, path in zip(cases, paths, strict=True)
    ]
    arguments = ["-c", _RELEASE_SCRIPT, get_network_path(question_count), json.dumps(jobs)]
    results = run_python(arguments, is_release=True).parse_json()
    for case, path, (release_seconds, is_stopped) in zip(cases, paths, results, strict=True):
        seconds, release_per_row = run_case(case, case.row_count)[0], release_seconds / case.release_row_count
        outcome = "stopped at" if is_stopped else "took"
        release = f"{RELEASE_COMMIT} {outcome} {release_seconds:.1f} s for {case.release_row_count:,} rows"
        baseline = RELEASE_COMMIT + " (a lower bound)" * is_stopped
        detail = f"{seconds * case.row_count:.1f} s for {case.row_count:,} rows; {release}"
        yield Measurement(case.label, baseline, release_per_row / seconds, case.target, detail=detail)
        if case.has_cli_run:
            cli_seconds = time_cli(case, path)
            # Start-up is paid once, so the rows that were not run are added at the time per row of Python.
            total_seconds = cli_seconds + (ROW_COUNT - case.row_count) * seconds
            detail = f"{cli_seconds:.1f} s for {case.row_count:,} rows, scaled to {ROW_COUNT:,}; {release} in Python"
            ratio = release_per_row * ROW_COUNT / total_seconds
            yield Measurement(f"{case.label}, CLI", baseline, ratio, case.target, detail=detail)
        numpy_seconds = estimate_numpy_times(question_count, case.empty_fraction)[case.command]
        detail = f"NumPy {numpy_seconds * 1000:,.2f} ms a row, scaled from a pilot on {_NUMPY_ROWS} rows"
        yield Measurement(case.label, "NumPy likelihood weighting", numpy_seconds / seconds, None, detail=detail)


def measure_linearity(case: Case) -> Measurement:
    small, large = (run_case(case, count)[0] for count in (case.row_count // 5, case.row_count))
    label = f"{case.label}: time per row at {case.row_count:,} rows"
    return Measurement(label, f"{case.row_count // 5:,} rows", large / small, 1.3, higher_is_better=False)


def measure_coverage(case: Case) -> Measurement:
    """Compare with variable elimination, on rows that are large enough to be sampled and small enough to eliminate."""
    network, predictions = load_network(case.question_count), run_case(case, case.row_count)[1]
    profiles = build_profiles(case.question_count, case.empty_fraction).iloc[:, :-1]
    state_counts = np.where(profiles.isna(), network.get_shape(profiles.columns), 1).prod(axis=1)
    rows = profiles[(state_counts > 40_000) & (state_counts < 200_000)][:100]
    query = partial(bayesmill.query, network, network.names[-1], backend="elimination")
    exact = [query(row.dropna().to_dict()).probability for _, row in rows.iterrows()]
    errors = np.abs(predictions.loc[rows.index].to_numpy() - exact)
    coverage = 100 * (errors <= 1.96 * predictions.attrs["std_error"]).mean()
    detail = f"{len(rows)} sampled rows; root mean square error {np.sqrt((errors**2).mean()):.2g}"
    return Measurement(f"{case.label}: 95% intervals that cover", "Elimination", coverage, 95, "%", detail=detail)


def run_benchmark() -> Iterator[Measurement]:
    for case in CASES[:4]:  # Loads or compiles the kernels.
        run_case(case, 40 if case.empty_fraction > 0.05 else 3000)
    with TemporaryDirectory() as directory:
        for question_count in QUESTION_COUNTS:
            yield from compare_cases(question_count, Path(directory))
    yield from map(measure_linearity, (CASES[1], CASES[4]))
    yield measure_coverage(CASES[1])
