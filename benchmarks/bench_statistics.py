"""Measures by simulation the coverage of the evaluation's intervals, and the level and power of its drift test."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product
from statistics import fmean

from benchmarks.measure import Measurement
from benchmarks.simulated_adaptive import CURVES
from benchmarks.simulated_results import (
    PAIRED_POPULATIONS,
    POPULATIONS,
    measure_accuracy_coverage,
    measure_capacity_coverage,
    measure_difference_coverage,
    measure_flagged_share,
    measure_rejection_rate,
)

_NETWORK_COUNTS = (1, 3, 10, 30, 78)
_NOMINAL = "nominal 95%"
_SMOOTH_CURVE_NAMES = ("logistic, slope 0.4", "logistic, slope 1.2")
_ABRUPT_CURVE_NAMES = [name for name in CURVES if ", then " in name]


def run_benchmark() -> Iterator[Measurement]:
    accuracy = {
        (name, count): measure_accuracy_coverage(name, count, 1500) for name in POPULATIONS for count in _NETWORK_COUNTS
    }
    worst, unclustered = (100 * min(side) for side in zip(*accuracy.values(), strict=True))
    detail = f"{len(accuracy)} settings of 1,500 trials; ignoring networks covers as little as {unclustered:.0f}%"
    yield Measurement("Accuracy interval, lowest coverage", _NOMINAL, worst, 95, "%", detail=detail)

    yield _measure_lowest_paired_coverage()

    ratio = measure_difference_coverage("networks differ", 26, 3000)[1]
    yield Measurement("Paired interval, width on 26 networks", "clustered t interval", ratio, None, "×", False)

    for label, names in (("smooth curves", _SMOOTH_CURVE_NAMES), ("abrupt limits", _ABRUPT_CURVE_NAMES)):
        coverages = [100 * measure_capacity_coverage(count, CURVES[name], 250) for name in names for count in (10, 78)]
        detail = f"{len(coverages)} settings of 250 trials; the lowest is {min(coverages):.1f}%"
        yield Measurement(
            f"Capacity interval, mean coverage: {label}", _NOMINAL, fmean(coverages), 95, "%", True, detail
        )

    rates = {
        (arm_count, run_count): measure_rejection_rate(200, arm_count, run_count, 0, 1000)
        for arm_count, run_count in ((1, 14), (1, 1), (6, 7))
    }
    detail = "; ".join(
        f"{arm_count} tests, {run_count} earlier runs: {rate:.1%}" for (arm_count, run_count), rate in rates.items()
    )
    yield Measurement(
        "Drift false alarms, worst share of runs", "at most 1%", 100 * max(rates.values()), 1, "%", False, detail
    )

    detail = "one test, 200 questions, 50 series of 60 runs"
    share = 100 * measure_flagged_share(200, 0, 50)
    yield Measurement("Runs flagged in a series with no drop", "at most 1%", share, 1, "%", False, detail)
    share, detail = 100 * measure_flagged_share(200, 0.1, 5), "the same, with 5 series"
    yield Measurement("Runs flagged after a lasting drop of 10 points", "all", share, None, "%", detail=detail)

    for question_count in (100, 400):
        points = _find_detectable_drop(question_count)
        detail = "accuracy 70%, 6 tests, 14 earlier runs, 300 trials"
        workload = f"Drop detected on a core of {question_count}"
        yield Measurement(workload, "80% power on the first run", points, None, " points", False, detail)


def _measure_lowest_paired_coverage() -> Measurement:
    """The minimum of noisy estimates is biased low, so the lowest settings are measured again on new draws."""
    settings = list(product(PAIRED_POPULATIONS, _NETWORK_COUNTS[1:]))
    lowest = sorted(settings, key=lambda setting: measure_difference_coverage(*setting, 1500)[0])[:2]
    coverages = {setting: measure_difference_coverage(*setting, 25_000, seed=1)[0] for setting in lowest}
    detail = f"the lowest 2 of {len(settings)} settings, with 25,000 trials each: " + "; ".join(
        f"{name}, {count} networks: {coverage:.2%}" for (name, count), coverage in coverages.items()
    )
    worst = 100 * min(coverages.values())
    return Measurement("Paired difference interval, lowest coverage", _NOMINAL, worst, 95, "%", detail=detail)


def _find_detectable_drop(question_count: int) -> int:
    return bisect_left(
        range(32), 0.8, lo=1, key=lambda points: measure_rejection_rate(question_count, 6, 14, points / 100, 300)
    )
