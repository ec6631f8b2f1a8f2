"""Compares by simulation the capacity from an adaptive run of 156 questions with that from all 468 of sweep.yaml."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bayesmill.evaluation.adaptive.generation import generate_case
from bayesmill.evaluation.adaptive.spec import AdaptiveSpec
from bayesmill.evaluation.cases import SuiteCase, build_cases
from bayesmill.evaluation.statistics.capacity import estimate_capacity
from bayesmill.evaluation.tasks.probability.exact_answers import estimate_reference_tokens
from bayesmill.steps.evaluation.planning import load_suite
from benchmarks.measure import Measurement
from benchmarks.simulated_adaptive import CURVES, ResponseCurve, contains_capacity, simulate_adaptive_run

_SWEEP_PATH = Path(__file__).parents[1] / "include" / "suites" / "sweep.yaml"
_SPEC = AdaptiveSpec(max_questions=156)
_MODEL_COUNT, _QUESTIONS_PER_LEVEL = 200, 2
#: In log2(multiplications): capacities well inside the sweep's range, and above its hardest query.
_INNER_RANGE, _SATURATING_RANGE = (5, 12), (15, 17)
#: A simulated model writes the reference solution, up to this `max_tokens`.
_MAX_OUTPUT_TOKENS = 64_000
_TOKEN_COLUMNS = ["input_tokens", "output_tokens"]


def run_benchmark() -> Iterator[Measurement]:
    suite = load_suite(_SWEEP_PATH)
    sweep = _measure_questions(build_cases(suite, {}, "2027-01-01"))
    generated = _measure_questions(
        generate_case(suite, "probability", level, index)
        for level in _SPEC.levels
        for index in range(_QUESTIONS_PER_LEVEL)
    )
    yield from compare_designs(sweep, generated)


def compare_designs(sweep: pd.DataFrame, generated: pd.DataFrame) -> Iterator[Measurement]:
    rng, coverages, sweep_coverages = np.random.default_rng(0), {}, {}
    for name, curve in CURVES.items():
        models = _simulate_models(curve, _INNER_RANGE, sweep, generated, rng)
        adaptive_error, sweep_error = np.sqrt((models[["error", "sweep_error"]].dropna() ** 2).mean())
        coverages[name], sweep_coverages[name] = 100 * models[["is_covered", "is_covered_by_sweep"]].mean()
        detail = (
            f"{adaptive_error:.2f} against {sweep_error:.2f} doublings; coverage {coverages[name]:.1f}% against "
            f"{models.is_covered_by_sweep.mean():.1%}; {_describe_usage(models, sweep)}"
        )
        yield Measurement(
            f"Capacity error: {name}", "sweep.yaml", adaptive_error / sweep_error, 1.15, "×", False, detail
        )
    for design, shares in (("Adaptive", coverages), ("Sweep's", sweep_coverages)):
        detail = f"{len(CURVES)} curves of {_MODEL_COUNT} models; the lowest is {min(shares.values()):.1f}%"
        mean = np.mean([*shares.values()])
        yield Measurement(f"{design} capacity interval, mean coverage", "nominal 95%", mean, 94, "%", True, detail)

    models = _simulate_models(CURVES["logistic, slope 1.2"], _SATURATING_RANGE, sweep, generated, rng)
    detail = (
        f"the sweep: {models.sweep_error.notna().mean():.0%}; error {np.sqrt((models.error**2).mean()):.2f} doublings; "
        f"coverage {models.is_covered.mean():.1%}; {_describe_usage(models, sweep)}"
    )
    share = 100 * models.error.notna().mean()
    yield Measurement("Models above the sweep's range that get a capacity", "all", share, 99, "%", True, detail)


def _measure_questions(cases: Iterable[SuiteCase]) -> pd.DataFrame:
    rows = []
    for cluster, suite_case in enumerate(cases):
        task, case = suite_case.task, suite_case.case
        input_tokens = estimate_reference_tokens(task.render_network(case.network, "tables"))
        rows += [
            (cluster, np.log2(row["multiplications"]), input_tokens, min(row["reference_tokens"], _MAX_OUTPUT_TOKENS))
            for row in task.solve_queries(case.network, case.queries, "elimination")
        ]
    return pd.DataFrame(rows, columns=["cluster", "position", "input_tokens", "output_tokens"])


def _simulate_models(
    curve: ResponseCurve,
    capacity_range: tuple[int, int],
    sweep: pd.DataFrame,
    generated: pd.DataFrame,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return a row for each model. An error is in doublings, and is NaN if the design gave no capacity."""
    tokens = generated.groupby(generated.index // _QUESTIONS_PER_LEVEL)[_TOKEN_COLUMNS].mean().to_numpy()
    positions, clusters, rows = sweep.position.to_numpy(), sweep.cluster.to_numpy(), []
    for log_capacity in rng.uniform(*capacity_range, _MODEL_COUNT):
        estimate, asked = simulate_adaptive_run(_SPEC, curve, log_capacity, rng)
        outcomes = curve.draw_outcomes(log_capacity, positions, clusters, rng)
        sweep_estimate = estimate_capacity(outcomes, 2**positions, clusters)
        rows.append(
            {
                "error": np.log2(estimate.value or np.nan) - log_capacity,
                "sweep_error": np.log2(sweep_estimate.value or np.nan) - log_capacity,
                "is_covered": contains_capacity(estimate, log_capacity),
                "is_covered_by_sweep": contains_capacity(sweep_estimate, log_capacity),
                "calls": len(asked),
                **dict(zip(_TOKEN_COLUMNS, tokens[asked.astype(int) - _SPEC.levels.start].sum(axis=0), strict=True)),
            }
        )
    return pd.DataFrame(rows)


def _describe_usage(models: pd.DataFrame, sweep: pd.DataFrame) -> str:
    input_share, output_share = (models[name].mean() / sweep[name].sum() for name in _TOKEN_COLUMNS)
    call_share = models.calls.mean() / len(sweep)
    return f"{call_share:.0%} of the calls, {input_share:.0%} of the input and {output_share:.0%} of the output tokens"
