"""BIF parsing, single queries and batch prediction, compared with pgmpy and pyAgrum."""

import gzip
import signal
import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import pyagrum as gum
from pgmpy.inference import VariableElimination
from pgmpy.readwrite import BIFReader

import bayesmill
from bayesmill.inference.backends.pgmpy import build_pgmpy_model
from bayesmill.inference.backends.pyagrum import build_pyagrum_model
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.formats import deserialize_network
from bayesmill.network.model import Network
from bayesmill.network.repository import list_published_files, load_published_network
from benchmarks.measure import Measurement, measure_min_time
from benchmarks.release import run_python

#: Each network, and its usual prediction target.
NETWORKS = {"alarm": "HYPOVOLEMIA", "hepar2": "Cirrhosis", "andes": "SNode_47", "pathfinder": "Fault"}
#: The query kernel was not tuned on these.
HELD_OUT_NETWORKS = ("child", "win95pts", "sachs")
#: pgmpy's BIF reader is stopped after this multiple of bayesmill's time, which makes the ratio a lower bound.
MAX_PARSING_RATIO = 25
QUERY_COUNT, ROUND_COUNT, OBSERVATION_COUNTS = 120, 3, (0, 1, 2, 3, 5, 10)
PROFILE_COUNT, MISSING_FRACTION, BASELINE_PROFILE_COUNT = 10_000, 0.3, 300
OTHER_PREDICTIONS = (("andes", "SNode_47", 0.9), ("win95pts", "Problem1", 0.1), ("hailfinder", "R5Fcst", 0.6))

BenchmarkQuery = tuple[str, dict[str, str]]
measure_cpu_time = partial(measure_min_time, clock=time.process_time)


def run_benchmark() -> Iterator[Measurement]:
    gum.setNumberOfThreads(1)
    yield from benchmark_bif_parsing()
    for name in NETWORKS:
        yield from benchmark_library_backends(load_published_network(name))
    for name in (*NETWORKS, *HELD_OUT_NETWORKS):
        yield benchmark_new_queries(load_published_network(name))
    yield measure_kernel_loading()
    for name, target in NETWORKS.items():
        yield benchmark_predictions(load_published_network(name), target, MISSING_FRACTION)
    for name, target, missing_fraction in OTHER_PREDICTIONS:
        yield benchmark_predictions(load_published_network(name), target, missing_fraction)


class CpuTimeout(BaseException):
    """Not an `Exception`, which the interrupted code might catch."""


def measure_limited_cpu_time(function: Callable[[], object], timeout: float) -> float:
    """Call `function` once, and interrupt it after `timeout` CPU seconds."""

    def raise_timeout(*_: object) -> None:
        raise CpuTimeout

    signal.signal(signal.SIGPROF, raise_timeout)
    signal.setitimer(signal.ITIMER_PROF, timeout)
    try:
        return measure_cpu_time(function, 1)
    except CpuTimeout:
        return timeout
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def benchmark_bif_parsing() -> Iterator[Measurement]:
    ratios = {}
    for name, path in list_published_files().items():
        data = gzip.decompress(path.read_bytes())
        seconds = measure_cpu_time(partial(deserialize_network, data, "network.bif"))
        timeout = MAX_PARSING_RATIO * seconds
        peer_seconds = measure_limited_cpu_time(lambda data=data: BIFReader(string=data.decode()).get_model(), timeout)
        ratios[name] = peer_seconds / seconds
    stopped_count = sum(ratio > MAX_PARSING_RATIO - 1e-9 for ratio in ratios.values())
    detail = f"pgmpy was stopped at {MAX_PARSING_RATIO}× on {stopped_count} networks, whose ratios are lower bounds"
    label = f"Reading BIF, worst of {len(ratios)} networks"
    yield Measurement(label, "pgmpy", min(ratios.values()), 20, detail=detail)


def draw_rows(network: Network, row_count: int, seed: int = 1) -> pd.DataFrame:
    columns = sample_codes(network, row_count, seed)
    return pd.DataFrame({name: np.array(network.states(name))[columns[name]] for name in network.names})


def generate_queries(network: Network, seed: int = 1) -> list[BenchmarkQuery]:
    """Return random targets with evidence taken from sampled rows, so that it is always possible."""
    rng, workload = np.random.default_rng(seed), []
    for index, row in enumerate(draw_rows(network, QUERY_COUNT, seed).to_dict("records")):
        observation_count = OBSERVATION_COUNTS[index % len(OBSERVATION_COUNTS)]
        target, *observed = rng.permutation(network.names)[: 1 + observation_count].tolist()
        workload.append((target, {name: row[name] for name in observed}))
    return workload


def build_pyagrum_callers(
    network: Network, engine_class: type = gum.LazyPropagation
) -> list[Callable[[str, dict[str, str]], np.ndarray]]:
    """Return the two usual ways to call pyAgrum: a new engine per query, and one reused engine."""
    model = build_pyagrum_model(network)
    reused = engine_class(model)

    def run_query(engine: gum.LazyPropagation, target: str, given: dict[str, str]) -> np.ndarray:
        engine.setEvidence(given)
        engine.setTargets({target})
        return engine.posterior(target).toarray().copy()

    return [lambda target, given: run_query(engine_class(model), target, given), partial(run_query, reused)]


def measure_seconds_per_query(
    run_query: Callable[[str, dict[str, str]], object], workload: list[BenchmarkQuery]
) -> float:
    start = time.process_time()
    for query in workload:
        run_query(*query)
    return (time.process_time() - start) / len(workload)


def benchmark_library_backends(network: Network) -> Iterator[Measurement]:
    workload, engine = generate_queries(network), VariableElimination(build_pgmpy_model(network))
    fresh, reused = build_pyagrum_callers(network)
    callers = {
        "pgmpy directly": lambda target, given: engine.query([target], given, show_progress=False),
        "fresh engine": fresh,
        "reused engine": reused,
        "same engine": build_pyagrum_callers(network, gum.VariableElimination)[1],
        **{backend: partial(bayesmill.query, network, backend=backend) for backend in ("pgmpy", "pyagrum")},
    }
    # Interleaved, so that changes in machine load affect all callers equally.
    rounds = [
        {name: measure_seconds_per_query(run_query, workload) for name, run_query in callers.items()}
        for _ in range(ROUND_COUNT)
    ]
    best = {name: min(times[name] for times in rounds) for name in callers}
    direct = {"pgmpy": best["pgmpy directly"], "pyagrum": min(best["fresh engine"], best["reused engine"])}
    comparisons = [(backend, f"{backend} directly", seconds, 1.5) for backend, seconds in direct.items()]
    # The pyagrum backend uses VariableElimination, which is less common and faster for one target.
    comparisons.append(("pyagrum", "a reused pyAgrum VariableElimination", best["same engine"], None))
    for backend, peer, seconds, max_ratio in comparisons:
        label = f"Time of `query` on {network.name}, backend {backend}"
        detail = _format_milliseconds(best[backend], seconds)
        yield Measurement(label, peer, best[backend] / seconds, max_ratio, higher_is_better=False, detail=detail)


def benchmark_new_queries(network: Network) -> Measurement:
    """Each round draws new queries. Round 0 is a warm-up, which loads the kernel."""
    engines = (gum.LazyPropagation, gum.VariableElimination)
    peers = [caller for engine in engines for caller in build_pyagrum_callers(network, engine)]
    callers = [partial(bayesmill.query, network), *peers]
    warm_up, *workloads = (generate_queries(network, seed) for seed in range(ROUND_COUNT + 1))
    for query in warm_up:
        np.testing.assert_allclose(callers[0](*query)["probability"], peers[-1](*query), atol=1e-9)
    rounds = [[measure_seconds_per_query(caller, workload) for caller in callers] for workload in workloads]
    seconds, *peer_seconds = np.mean(rounds, axis=0)
    label, detail = f"`query` on {network.name}, backend auto", _format_milliseconds(seconds, min(peer_seconds))
    return Measurement(label, "pyAgrum's faster engine", min(peer_seconds) / seconds, 4, detail=detail)


def measure_kernel_loading() -> Measurement:
    script = (
        "import bayesmill, time; network = bayesmill.load('alarm'); bayesmill.query(network, 'BP');"
        "start = time.process_time(); [bayesmill.query(network, name) for name in network.names];"
        "print(time.process_time() - start)"
    )
    seconds = run_python(["-c", script], is_release=False).parse_json()
    return Measurement("Loading the cached query kernel, once per process", "", seconds, None, " s", False)


def benchmark_predictions(network: Network, target: str, missing_fraction: float) -> Measurement:
    profiles = draw_rows(network, PROFILE_COUNT).drop(columns=target)
    profiles = profiles.mask(np.random.default_rng(1).random(profiles.shape) < missing_fraction)
    baseline_queries = [(target, row.dropna().to_dict()) for _, row in profiles.head(BASELINE_PROFILE_COUNT).iterrows()]
    callers = build_pyagrum_callers(network)
    answers = bayesmill.predict(network, profiles, target)
    np.testing.assert_allclose(answers.head(20), [callers[0](*query) for query in baseline_queries[:20]], atol=1e-9)
    peer_seconds = PROFILE_COUNT * min(measure_seconds_per_query(run_query, baseline_queries) for run_query in callers)
    bayesmill_seconds = measure_cpu_time(partial(bayesmill.predict, network, profiles, target), 2)
    label = f"`predict` on {network.name}, {PROFILE_COUNT:,} profiles, {missing_fraction:.0%} of cells missing"
    detail = f"{bayesmill_seconds:.2f} s against {peer_seconds:.1f} s, scaled up from {BASELINE_PROFILE_COUNT} profiles"
    return Measurement(label, "a loop over pyAgrum", peer_seconds / bayesmill_seconds, 10, detail=detail)


def _format_milliseconds(bayesmill_seconds: float, peer_seconds: float) -> str:
    return f"{bayesmill_seconds * 1e3:.2f} ms against {peer_seconds * 1e3:.2f} ms a query"
