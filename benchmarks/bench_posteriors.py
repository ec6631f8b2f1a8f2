"""The coverage of sampled posteriors' standard errors, on multimodal networks."""

from collections.abc import Iterable, Iterator
from itertools import product
from unittest.mock import patch

import numpy as np

from bayesmill.inference.sampling import posterior
from benchmarks.hard_networks import (
    PosteriorCase,
    build_diagnosis_case,
    build_near_deterministic_case,
    build_threshold_case,
)
from benchmarks.measure import Measurement

STD_ERROR = 0.002
SEEDS = range(1000, 1100)
#: (the prior of each cause, the number of causes that open the gate)
GATES = ((0.01, 6), (0.05, 10), (0.05, 16), (0.3, 22), (0.5, 28))


def measure_coverage(label: str, cases: Iterable[PosteriorCase]) -> Measurement:
    deviations, std_errors = [], []
    for case in cases:
        estimates = posterior.estimate_posterior_marginals(case.network, case.evidence, STD_ERROR, 0)
        for name, expected in case.truth.items():
            deviations += list(np.abs(estimates[name][0] - expected))
            std_errors += list(estimates[name][1])
    z = np.divide(deviations, std_errors)
    outliers = np.array(deviations)[z > 5]
    detail = f"{len(outliers)} of {len(z):,} shares are over five errors out, by at most {outliers.max(initial=0):.4f}"
    return Measurement(f"Coverage of 95% intervals, {label}", "", 100 * (z < 1.96).mean(), None, "%", detail=detail)


def run_benchmark() -> Iterator[Measurement]:
    # These networks are small enough to eliminate, which would bypass the proposals.
    with patch.object(posterior, "build_exact_program", lambda *_: None):
        yield measure_coverage("noisy-OR diagnoses", map(build_diagnosis_case, SEEDS))
        yield measure_coverage("nearly deterministic", map(build_near_deterministic_case, SEEDS))
        gate_cases = (build_threshold_case(*gate, leak_ratio) for gate, leak_ratio in product(GATES, (0.3, 3, 30)))
        yield measure_coverage("sharp gates", gate_cases)
