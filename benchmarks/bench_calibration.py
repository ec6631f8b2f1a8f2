"""Calibrating 16 questions of a dense network, against a NumPy solver whose sample size gives the same accuracy."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import bayesmill
from bayesmill.inference.sampling.forward import sample_codes
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term, Variable
from benchmarks.measure import Measurement, measure_min_time

CONTEXT_COUNT, QUESTION_COUNT = 5, 16
PILOT_ROWS = 50_000
CHECK_ROWS, CHECK_BLOCKS = 2_000_000, 15
TargetShares = Mapping[str, np.ndarray]


def build_dense_network(seed: int, scale: float) -> Network:
    rng = np.random.default_rng(seed)
    variables = [
        Variable(f"q{index}", tuple("abcde"[: rng.integers(2, 6)])) for index in range(CONTEXT_COUNT + QUESTION_COUNT)
    ]
    nodes = []
    for index, variable in enumerate(variables):
        scopes = [(), *((parent,) for parent in variables[:index])]
        terms = tuple(
            Term(tuple(v.name for v in scope), rng.normal(0, scale, [len(v.states) for v in (*scope, variable)]))
            for scope in scopes
        )
        nodes.append(LogitNode(variable, tuple(parent.name for parent in variables[:index]), terms))
    return Network(tuple(nodes))


def calibrate_with_numpy(
    network: Network, targets: TargetShares, row_count: int, seed: int
) -> tuple[Network, np.ndarray]:
    """One-hot products in single precision, averaged probabilities, and Newton's method on each intercept.

    Also returns each targeted state's variance across rows, from which its standard error follows.
    """
    rng = np.random.default_rng(seed)
    one_hot = np.zeros((sum(network.get_shape(network.names)), row_count), dtype=np.float32)
    offset, variances, nodes = 0, [], []
    for node in network.nodes:
        assert isinstance(node, LogitNode)
        intercept, *effects = (term.values.astype(np.float32) for term in node.terms)
        slopes = np.vstack(effects) if effects else np.zeros((0, len(intercept)), dtype=np.float32)
        shares = np.exp(slopes.T @ one_hot[:offset] + intercept[:, None])
        shares /= shares.sum(axis=0)
        shift = np.zeros(len(intercept))
        if (target_shares := targets.get(node.variable.name)) is not None:
            while np.abs(target_shares - (mean := shares.mean(axis=1))).max() > 2e-5:
                covariance = np.diag(mean) - shares @ shares.T / row_count
                step = np.clip(np.linalg.pinv(covariance, rcond=1e-4) @ (target_shares - mean), -2, 2)
                shares *= np.exp(step)[:, None].astype(np.float32)
                shares /= shares.sum(axis=0)
                shift += step
            variances.append(shares[:, :PILOT_ROWS].var(axis=1))
        uniforms, codes = rng.random(row_count, dtype=np.float32), np.zeros(row_count, dtype=np.int8)
        for probabilities in shares[:-1]:
            uniforms -= probabilities
            codes += uniforms >= 0
        one_hot[offset : offset + len(shares)] = codes == np.arange(len(shares), dtype=np.int8)[:, None]
        offset += len(shares)
        nodes.append(replace(node, terms=(*node.terms, Term((), shift))))
    return Network(tuple(nodes)), np.concatenate(variances)


def compute_max_residual(network: Network, targets: TargetShares) -> float:
    """Estimate the largest absolute residual from state counts in an independent sample."""
    counts = {name: np.zeros(len(target_shares)) for name, target_shares in targets.items()}
    for block in range(CHECK_BLOCKS):
        columns = sample_codes(network, CHECK_ROWS, seed=99, start=block * CHECK_ROWS)
        for name in counts:
            counts[name] += np.bincount(columns[name], minlength=len(counts[name]))
    return max(np.abs(counts[name] / counts[name].sum() - shares).max() for name, shares in targets.items())


def measure_command_time(network: Network, target_specs: Mapping[str, Mapping[str, float]]) -> float:
    """CPU time of the whole command: start-up, file I/O and the scenario report."""
    with tempfile.TemporaryDirectory() as directory:
        bayesmill.save(network, Path(directory, "in.json"))
        Path(directory, "targets.json").write_text(json.dumps(target_specs))
        command = [sys.executable, "-m", "bayesmill", "calibrate", "in.json", "targets.json", "--out", "out.json"]
        return measure_min_time(
            lambda: subprocess.run(command, cwd=directory, check=True, capture_output=True),
            clock=lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]),
        )


def compare_solvers(label: str, seed: int, scale: float) -> Iterator[Measurement]:
    network, rng = build_dense_network(seed, scale), np.random.default_rng(seed)
    targets = {name: rng.dirichlet(np.full(len(network.states(name)), 8)) for name in network.names[CONTEXT_COUNT:]}
    target_specs = {name: dict(zip(network.states(name), targets[name].tolist(), strict=True)) for name in targets}
    calibrated = bayesmill.calibrate(network, target_specs)
    seconds = measure_min_time(lambda: bayesmill.calibrate(network, target_specs), clock=time.process_time)
    # The peer's sample size gives it the same maximum standard error. It does not verify its result on new rows.
    max_std_error = max(record["std_error"] for record in calibrated.metadata["adjustments"][-1]["residuals"])
    row_count = int(calibrate_with_numpy(network, targets, PILOT_ROWS, 1)[1].max() / max_std_error**2)
    start = time.process_time()
    peer_calibrated, _ = calibrate_with_numpy(network, targets, row_count, 2)
    peer_seconds = time.process_time() - start
    residual, peer_residual = compute_max_residual(calibrated, targets), compute_max_residual(peer_calibrated, targets)
    accuracy = f"largest residual {residual:.5f} against {peer_residual:.5f}"
    detail = f"{seconds:.2f} s against {peer_seconds:.1f} s on {row_count:,} rows; {accuracy}"
    peer = "NumPy solver at equal accuracy"
    yield Measurement(f"Calibrating 16 questions, {label}", peer, peer_seconds / seconds, 10, detail=detail)
    command_seconds = measure_command_time(network, target_specs)
    detail = f"{command_seconds:.2f} s with start-up and report, against {peer_seconds:.1f} s without either"
    yield Measurement(f"`bayesmill calibrate`, {label}", peer, peer_seconds / command_seconds, 10, detail=detail)


def run_benchmark() -> Iterator[Measurement]:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        yield from compare_solvers("moderate effects", seed=11, scale=0.25)
        yield from compare_solvers("strong effects", seed=12, scale=0.6)
