"""Simulation and sampled posteriors, against pyAgrum, pgmpy, NumPy and pyarrow."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import bayesmill
from bayesmill.inference.backends.pgmpy import build_pgmpy_model
from bayesmill.inference.backends.pyagrum import build_pyagrum_model
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.model import Network
from bayesmill.network.repository import load_published_network
from bayesmill.steps.population import save_population
from benchmarks.dense_peers import build_dense_network, sample_with_numpy
from benchmarks.measure import Measurement, measure_min_time

TABLE_NETWORKS = ("alarm", "hepar2", "insurance", "hailfinder", "win95pts", "barley")
ROW_COUNT = 2_000_000


def run_benchmark() -> Iterator[Measurement]:
    with threadpool_limits(1), TemporaryDirectory() as directory:
        dense, with_units = build_dense_network(11), build_dense_network(12, units=8)
        bayesmill.simulate(dense, 1)
        yield from map(measure_table_network, TABLE_NETWORKS)
        for label, network in (("dense", dense), ("dense with 8 units a node", with_units)):
            yield measure_dense_network(label, network)
            yield measure_thread_scaling(label, network)
            yield measure_parquet_output(label, network, Path(directory))
            yield measure_posterior(label, network)
        yield measure_parquet_output("alarm", load_published_network("alarm"), Path(directory))
        yield measure_rare_evidence(dense)
        yield from measure_cli(dense, Path(directory))


def measure_cpu_rate(function: Callable[[int], object], row_count: int, repeats: int = 3) -> float:
    return row_count / measure_min_time(partial(function, row_count), repeats, time.process_time)


def format_rates(**rates: float) -> str:
    return ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())


def measure_table_network(name: str) -> Measurement:
    import pyagrum
    from pgmpy.sampling import BayesianModelSampling

    network = load_published_network(name)
    agrum_model, pgmpy_sampler = build_pyagrum_model(network), BayesianModelSampling(build_pgmpy_model(network))
    samplers = (
        (partial(bayesmill.simulate, network, threads=1), ROW_COUNT),
        (lambda rows: pyagrum.BNDatabaseGenerator(agrum_model).drawSamples(rows), 20_000),
    )
    # Interleaved, so that changes in machine load affect both equally.
    rate, agrum = np.max([[measure_cpu_rate(*sampler, 1) for sampler in samplers] for _ in range(4)], axis=0)
    pgmpy = measure_cpu_rate(lambda rows: pgmpy_sampler.forward_sample(rows, show_progress=False, n_jobs=1), 10_000, 1)
    detail = format_rates(bayesmill=rate, pyAgrum=agrum, pgmpy=pgmpy)
    workload = f"Simulate {name}, per CPU second"
    return Measurement(workload, "the faster of pyAgrum and pgmpy", rate / max(agrum, pgmpy), 100, detail=detail)


def measure_dense_network(label: str, network: Network) -> Measurement:
    rate = measure_cpu_rate(partial(bayesmill.simulate, network, threads=1), ROW_COUNT)
    baseline = measure_cpu_rate(lambda rows: sample_with_numpy(network, rows, {}), 100_000)
    detail = format_rates(bayesmill=rate, NumPy=baseline)
    return Measurement(f"Simulate {label}, per CPU second", "vectorised NumPy", rate / baseline, 15, detail=detail)


def measure_thread_scaling(label: str, network: Network) -> Measurement:
    run_simulation = partial(bayesmill.simulate, network, ROW_COUNT)
    one, two = (ROW_COUNT / measure_min_time(partial(run_simulation, threads=threads)) for threads in (1, 2))
    return Measurement(f"Two threads, {label}", "one thread", two / one, 1.7, detail=format_rates(two=two, one=one))


@cache
def measure_pyarrow_rate(network: Network, directory: Path) -> float:
    table = bayesmill.simulate(network, ROW_COUNT)
    return ROW_COUNT / measure_min_time(lambda: pq.write_table(table, directory / "baseline.parquet"), 2)


def measure_parquet_output(label: str, network: Network, directory: Path) -> Measurement:
    row_count, path = 3 * ROW_COUNT, directory / "population.parquet"
    rate = row_count / measure_min_time(lambda: save_population(network, path, row_count, threads=2), 2)
    baseline = measure_pyarrow_rate(network, directory)
    workload, detail = f"Into Parquet on two threads, {label}", format_rates(bayesmill=rate, pyarrow=baseline)
    return Measurement(workload, "pyarrow writing a ready table", rate / baseline, 0.8, detail=detail)


def sample_late_evidence(network: Network) -> dict[str, int]:
    """Return the last six variables of one sampled row."""
    row = sample_codes(network, 1, seed=5)
    return {name: int(row[name][0]) for name in network.names[-6:]}


def decode_evidence(network: Network, evidence: dict[str, int]) -> dict[str, str]:
    return {name: network.states(name)[code] for name, code in evidence.items()}


def measure_posterior(label: str, network: Network) -> Measurement:
    """Time a default query, including training. Its effective sample size is derived from its standard error."""
    evidence, target = sample_late_evidence(network), network.names[2]
    run_query = partial(bayesmill.query, network, target, decode_evidence(network, evidence))
    answer = run_query()
    assert answer.attrs["method"] == "sampling"
    mode = answer.loc[answer["probability"].idxmax()]
    effective_size = mode["probability"] * (1 - mode["probability"]) / mode["std_error"] ** 2
    rate = effective_size / measure_min_time(run_query, 3, time.process_time)
    _, weights = sample_with_numpy(network, 200_000, evidence)
    efficiency = weights.mean() ** 2 / np.square(weights).mean()
    baseline = efficiency * measure_cpu_rate(lambda rows: sample_with_numpy(network, rows, evidence), 100_000)
    workload = f"Effective rows per CPU second, six late attributes observed, {label}"
    detail = format_rates(bayesmill=rate, NumPy=baseline)
    return Measurement(workload, "NumPy likelihood weighting", rate / baseline, 10, detail=detail)


def measure_rare_evidence(network: Network) -> Measurement:
    columns = sample_codes(network, 10_000)
    evidence = {name: int(np.bincount(columns[name]).argmin()) for name in network.names[-6:]}
    given = decode_evidence(network, evidence)
    rate = measure_cpu_rate(partial(bayesmill.simulate, network, given=given, threads=1), 100_000, 1)
    probability = sample_with_numpy(network, 100_000, evidence)[1].mean()
    detail = f"the evidence has probability {probability:.0e}"
    return Measurement("Simulate dense given rare evidence", "", rate, None, " rows/s", detail=detail)


def run_command(*arguments: object, **environment: str) -> tuple[float, float]:
    """Return wall seconds and peak MB. A small launcher runs the command, as a child inherits its parent's peak RSS."""
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, capture_output=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "bayesmill", *map(str, arguments)]
    seconds, peak = subprocess.check_output(command, env=os.environ | environment).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def measure_cli(network: Network, directory: Path) -> Iterator[Measurement]:
    bayesmill.save(network, path := directory / "dense.json")

    def run_simulate(row_count: int, **environment: str) -> tuple[float, float]:
        output = directory / "population.parquet"
        return run_command("simulate", path, "--rows", row_count, "--threads", 2, "--out", output, **environment)

    cold, warm = (run_simulate(1000, NUMBA_CACHE_DIR=str(directory / "kernels"))[0] for _ in range(2))
    detail = f"{cold:.1f} s the first time, which compiles"
    yield Measurement("`simulate --rows 1000`, whole command", "", warm, None, " s", False, detail)
    (short, _), (long, peak) = run_simulate(10_000_000), run_simulate(100_000_000)
    yield Measurement("`simulate` of 100 million dense rows, peak memory", "", peak, 1000, " MB", False)
    detail = f"{long:.1f} s and {short:.1f} s"
    workload = "`simulate` of 100 million rows, time for each"
    yield Measurement(workload, "10 million", long / short / 10, 1.1, "×", False, detail)
    rate, baseline = 100_000_000 / long, measure_pyarrow_rate(network, directory)
    workload, detail = "`simulate` of 100 million rows into Parquet", format_rates(bayesmill=rate, pyarrow=baseline)
    yield Measurement(workload, "pyarrow writing a ready table", rate / baseline, 0.8, detail=detail)
