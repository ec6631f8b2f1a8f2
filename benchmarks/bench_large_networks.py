"""Python calls and explorer pages on distilled networks of 16 and 60 questions, against release 0.1.0."""

import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode
from benchmarks.dense_peers import sample_with_numpy
from benchmarks.large_studies import QUESTION_COUNTS, get_network_path
from benchmarks.large_workloads import Workloads
from benchmarks.measure import Measurement
from benchmarks.release import run_python

CPU_LIMIT = 20
PEER_ROWS = 50_000


def measure_versions(*arguments: str | Path) -> list[dict[str, float]]:
    """Return the CPU seconds of the current source, then those of the release."""
    command = ["-m", "benchmarks.large_workloads", *arguments]
    return [run_python(command, is_release=is_release).parse_json() for is_release in (False, True)]


def count_weights(network: Network) -> int:
    nodes = [node for node in network.nodes if isinstance(node, LogitNode)]
    layers = [units for node in nodes for units in node.units]
    terms = [term for node in nodes for term in node.active_terms] + [term for units in layers for term in units.terms]
    return sum(term.values.size for term in terms) + sum(units.readout.size for units in layers)


def compare_with_numpy(label: str, network: Network, workloads: Workloads, seconds: float) -> Measurement:
    """The peer is timed on `PEER_ROWS` rows, and scaled to the rows that give the same standard error."""
    answer, start = workloads.list_calls()["query"](network), time.process_time()
    codes, weights = sample_with_numpy(network, PEER_ROWS, network.encode_evidence(workloads.given))
    peer_seconds = time.process_time() - start
    indicators = codes[network.names.index(workloads.target)] == np.arange(len(answer))[:, None]
    shares = indicators @ weights / weights.sum()
    errors = np.sqrt(np.square((indicators - shares[:, None]) * weights).sum(axis=1)) / weights.sum()
    assert (abs(answer["probability"] - shares) < 5 * np.hypot(errors, answer["std_error"])).all()
    scale = (errors.max() / answer["std_error"].max()) ** 2
    detail = f"{seconds:.2f} s against {scale * peer_seconds:.1f} s, scaled up from {PEER_ROWS:,} rows"
    peer = "NumPy likelihood weighting at equal accuracy"
    return Measurement(f"`query`, {label}", peer, scale * peer_seconds / seconds, None, detail=detail)


def run_benchmark() -> Iterator[Measurement]:
    by_size, weight_counts = [], []
    for question_count in QUESTION_COUNTS:
        path, label = get_network_path(question_count), f"{question_count} questions"
        network = bayesmill.load(path)
        with TemporaryDirectory() as directory:
            workloads = Workloads(network, Path(directory))
            workloads.write_inputs(network)
            current, release = measure_versions(path, directory, str(CPU_LIMIT))
        for name, seconds in current.items():
            target = (20 if name == "query" else 5) if question_count == max(QUESTION_COUNTS) else None
            detail = f"{seconds:.2f} s against {release[name]:.1f} s"
            detail += ", where it was stopped, so the ratio is a lower bound" if release[name] >= CPU_LIMIT else ""
            yield Measurement(f"`{name}`, {label}", "release 0.1.0", release[name] / seconds, target, detail=detail)
        yield compare_with_numpy(label, network, workloads, current["query"])
        by_size.append(current)
        weight_counts.append(count_weights(network))
    weight_ratio, detail = weight_counts[1] / weight_counts[0], "{:,} and {:,} weights".format(*weight_counts)
    for name, seconds in by_size[0].items():
        workload = "Growth of `{}` from {} to {} questions".format(name, *QUESTION_COUNTS)
        yield Measurement(
            workload, "the weights", by_size[1][name] / seconds, round(weight_ratio, 1), "×", False, detail
        )
    current, release = measure_versions(get_network_path(min(QUESTION_COUNTS)))
    for name, seconds in current.items():
        workload = f"Explorer page with {name}, {min(QUESTION_COUNTS)} questions"
        detail = f"{seconds:.2f} s against {release[name]:.2f} s"
        yield Measurement(workload, "release 0.1.0", release[name] / seconds, 2, detail=detail)
