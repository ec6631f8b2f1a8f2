"""A default study against the published recipe, its intervals and scores, and its overhead on a slow endpoint."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from threadpoolctl import threadpool_limits

from bayesmill.distillation.elicitation.allocation import count_default_reverse_calls
from bayesmill.distillation.fidelity.scoring import TableRow, compute_forward_fidelity
from bayesmill.steps.distillation.pipeline import read_study
from benchmarks import distilling, teachers
from benchmarks.endpoint import ScriptedEndpoint
from benchmarks.forecaster import forecast_shares
from benchmarks.measure import Measurement

#: None of these seeds was used in tuning.
SEEDS = range(100, 104)
TEACHERS = {
    "latent classes fitted to the GSS": teachers.build_latent_class_teacher,
    "hidden traits": teachers.build_latent_trait_teacher,
    "random tanh networks": teachers.build_tanh_teacher,
    "rules of thumb (never tuned on)": teachers.build_rule_mixture_teacher,
    "main effects alone (never tuned on)": teachers.build_log_linear_teacher,
}
#: Each metric's column in `fidelity`, and its index in the result of `score_nodes`.
METRICS = {"KL skill": ("kl_skill", 0), "Spearman": ("spearman", 2)}
#: These teachers have one joint distribution, so they can answer the reverse check.
_JOINT_TEACHERS = (teachers.build_latent_class_teacher, teachers.build_latent_trait_teacher)
_REVERSE_CHECK_COUNT = 50


def run_benchmark() -> Iterator[Measurement]:
    with threadpool_limits(1):
        for title, build in TEACHERS.items():
            if build is not teachers.build_latent_class_teacher or teachers.GSS_PATH.exists():
                yield from measure_default_study(title, build)
    yield measure_study_overhead(concurrency=64)


def measure_study_overhead(concurrency: int, delay: float = 2.0) -> Measurement:
    """Time the example study of 16 questions through the CLI, from process start to exit."""
    study = read_study(teachers.PROJECT_DIRECTORY / "include/studies/ai-opinion.yaml")
    changes = {"teacher": {"name": "bench/teacher", "concurrency": concurrency}, "budget": {"calls": 10_000}}
    with TemporaryDirectory() as directory, ScriptedEndpoint(forecast_shares, delay=delay) as server:
        path = Path(directory, "study.json")
        path.write_text(json.dumps(study.model_dump(mode="json", exclude_none=True) | changes))
        command = [sys.executable, "-m", "bayesmill", "distill", path, "--store", Path(directory, "store")]
        start = time.perf_counter()
        subprocess.run(command, env=os.environ | server.environment("bench"), capture_output=True, check=True)
        seconds, call_count = time.perf_counter() - start, len(server.requests)
    # Each question's calls depend on the previous question's replies, and the reverse check's on the last one's.
    floor_seconds = (len(study.questions) + 1) * delay
    return Measurement(
        f"Time of a 16-question study on a {delay:g} s endpoint, {concurrency} calls at a time",
        "its calls alone",
        seconds / (call_count * delay / concurrency),
        1.25,
        higher_is_better=False,
        detail=f"{seconds:.0f} s for {call_count:,} calls; the sequential batches take {floor_seconds:g} s",
    )


def measure_default_study(title: str, build: Callable[[int], teachers.SyntheticTeacher]) -> Iterator[Measurement]:
    references, defaults, reported, intervals, reverse_rows, reverse_scores = [], [], [], [], [], []
    for seed in SEEDS:
        teacher = build(seed)
        nodes = [*distilling.train_nodes(teacher, teacher.study.training, seed)]
        references.append(distilling.score_reference(teacher, seed))
        defaults.append(distilling.score_nodes(teacher, nodes))
        defaults[-1][-1] += count_default_reverse_calls(teacher.study) * len(nodes)
        reported.append(compute_forward_fidelity(nodes, teacher.study.training)[-1])
        intervals += [distilling.check_subgroup_intervals(teacher, node) for node in nodes]
        if build in _JOINT_TEACHERS:
            *checks, large = distilling.run_reverse_checks(teacher, nodes, seed, _REVERSE_CHECK_COUNT)
            reverse_rows += checks
            reverse_scores += [[large["kl_skill"], large["tvd"], large["spearman"]]] * len(checks)
    yield from compare_methods(title, np.array(defaults), np.array(references))
    yield from compare_reported_scores(f"{title}, cross-validated", reported, np.array(defaults))
    if reverse_rows:
        yield from compare_reported_scores(f"{title}, reverse", reverse_rows, np.array(reverse_scores))
    for kind, (coverage, width) in zip(("shares", "differences"), np.mean(intervals, axis=0).T, strict=True):
        name, detail = f"Distilling {title}: 95% intervals that cover subgroups' {kind}", f"mean width {width:.3f}"
        yield Measurement(name, "the teacher's formula", 100 * coverage, 90, unit="%", detail=detail)


def compare_methods(title: str, defaults: np.ndarray, references: np.ndarray) -> Iterator[Measurement]:
    """Both arrays have a row of `score_nodes` for each seed."""
    default, reference, baseline = defaults.mean(axis=0), references.mean(axis=0), "the published recipe at 4p"
    name, percentage = f"Distilling {title}: calls, scoring included", 100 * default[-1] / reference[-1]
    detail = f"{default[-1]:.0f} against {reference[-1]:.0f}"
    yield Measurement(name, baseline, percentage, 30, unit="%", higher_is_better=False, detail=detail)
    for metric, (_, index) in METRICS.items():
        gains = defaults[:, index] - references[:, index]
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        detail = f"{default[index]:.3f} against {reference[index]:.3f}; standard error {error:.4f}"
        name = f"Distilling {title}: gain in {metric}"
        yield Measurement(name, baseline, float(gains.mean()), -0.005, unit="", detail=detail)


def compare_reported_scores(title: str, rows: Sequence[TableRow], scores: np.ndarray) -> Iterator[Measurement]:
    """`scores` has, for each of `rows`, the same metrics on a large sample."""
    for metric, (column, index) in METRICS.items():
        estimates, low, high = (np.array([row[column + end] for row in rows]) for end in ("", "_low", "_high"))
        errors, covered = estimates - scores[:, index], (low <= scores[:, index]) & (scores[:, index] <= high)
        yield Measurement(
            f"Distilling {title}: absolute bias of the reported {metric}",
            "a large sample",
            abs(float(errors.mean())),
            0.02,
            unit="",
            higher_is_better=False,
            detail=f"{errors.mean():+.4f}, standard error {errors.std(ddof=1) / np.sqrt(len(rows)):.4f}; "
            f"{covered.sum()} of {len(rows)} intervals cover, mean width {(high - low).mean():.3f}",
        )
