"""Measures re-identification from a seed network on synthetic people, and the fit that smoothing costs."""

import time
from collections.abc import Callable, Iterator
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmill
from bayesmill.distillation.context.seed_network import build_exact_network, build_seed_network
from bayesmill.distillation.study import ContextSpec
from bayesmill.inputs.tables import UserTable, read_user_table
from bayesmill.network.chains import multiply_chain
from bayesmill.network.model import Network
from benchmarks.measure import Measurement

SURVEY_DIRECTORY = Path(__file__).parents[2] / "shared" / "surveys"
ATTRIBUTES = ["age", "county", "job", "sex", "condition"]
_SEED_COUNT = 5


def generate_microdata(row_count: int, seed: int) -> pd.DataFrame:
    """About 5% have the condition, at a rate that rises with age. Most records are unique on the other attributes."""
    rng = np.random.default_rng(seed)
    age, county, sex = (
        rng.integers(18, 68, row_count),
        rng.integers(20, size=row_count),
        rng.integers(2, size=row_count),
    )
    job = np.where(rng.random(row_count) < 0.3, county % 6 + 6 * sex, rng.integers(12, size=row_count))
    condition = np.where(rng.random(row_count) < (age - 13) / 600, "yes", "no")
    return pd.DataFrame(dict(zip(ATTRIBUTES, (age, county, job, sex, condition), strict=True))).astype(str)


def build_network(
    microdata: pd.DataFrame,
    weight: str | None = None,
    build: Callable[[ContextSpec, UserTable], Network] = build_seed_network,
) -> Network:
    context = ContextSpec(file="unread", attributes=[name for name in microdata if name != weight], weight=weight)
    return build(context, read_user_table(microdata, columns=list(microdata)))


def get_cell_shares(network: Network, microdata: pd.DataFrame) -> np.ndarray:
    """The probability of each row's combination, or NaN if the network lacks one of its levels."""
    codes = np.array(
        [pd.Index(network.states(name)).get_indexer(microdata[name].astype(str)) for name in network.names]
    )
    return np.where((codes >= 0).all(axis=0), multiply_chain(network.nodes)[tuple(codes)], np.nan)


def compute_margin_error(network: Network, exact: Network) -> float:
    difference, axes = multiply_chain(network.nodes) - multiply_chain(exact.nodes), set(range(len(network)))
    return max(np.abs(difference.sum(axis=tuple(axes - set(pair)))).max() for pair in combinations(axes, 2))


def measure_attack(network: Network, microdata: pd.DataFrame) -> list[float]:
    """Percentages: cases identified, cases among the top-ranked people, and simulated rows that match a person."""
    risk = bayesmill.predict(network, microdata, "condition")["yes"].to_numpy()
    is_case = (microdata["condition"] == "yes").to_numpy()
    top_ranked = np.argsort(-risk, kind="stable")[: is_case.sum()]
    simulated = bayesmill.simulate(network, 5000).to_pandas().astype(str)
    is_real = pd.MultiIndex.from_frame(simulated).isin(pd.MultiIndex.from_frame(microdata[ATTRIBUTES]))
    return [100 * float(values.mean()) for values in (risk[is_case] > 0.5, is_case[top_ranked], is_real)]


def run_benchmark() -> Iterator[Measurement]:
    results, errors = [], []
    for seed in range(_SEED_COUNT):
        microdata = generate_microdata(2000, seed)
        exact, smoothed = build_network(microdata, build=build_exact_network), build_network(microdata)
        baseline = build_network(generate_microdata(2000, _SEED_COUNT + seed))
        results.append([measure_attack(network, microdata) for network in (exact, smoothed, baseline)])
        errors.append(100 * compute_margin_error(smoothed, exact))
    labels = ["Cases with P(condition) > 0.5", "Cases among the top-ranked", "Simulated rows that match a person"]
    for label, (before, after, independent) in zip(labels, np.mean(results, axis=0).T, strict=True):
        detail = f"exact joint {before:.1f}%, independent sample {independent:.1f}%"
        yield Measurement(label, "2,000 synthetic people", after, None, "%", False, detail)
    yield Measurement("Largest error of a two-way margin", "The exact joint", max(errors), 0.5, " points", False)
    yield from _measure_likelihood("cces-2016.csv.gz", ["age", "female", "college", "race", "income", "religion"])
    yield from _measure_likelihood("gss-2018-spending.csv", ["sex", "degree", "race", "partyid", "wrkstat"])
    rng = np.random.default_rng(0)
    levels = np.clip(10 + 3 * (rng.normal(size=(100_000, 1)) + rng.normal(size=(100_000, 5))), 0, 20).astype(int)
    start = time.process_time()
    build_network(pd.DataFrame(levels, columns=list("abcde")))
    yield Measurement("Smoothing 4.1M cells", "CPU time", time.process_time() - start, None, " s", False)


def _measure_likelihood(file_name: str, attributes: list[str]) -> Iterator[Measurement]:
    if not (SURVEY_DIRECTORY / file_name).exists():
        return
    microdata = (
        pd.read_csv(SURVEY_DIRECTORY / file_name)[attributes].dropna().astype(int).sample(frac=1, random_state=0)
    )
    training, held_out = microdata[: len(microdata) // 2][:2000], microdata[len(microdata) // 2 :]
    exact = build_network(training, build=build_exact_network)
    smoothed, unsmoothed = get_cell_shares(build_network(training), held_out), get_cell_shares(exact, held_out)
    # The exact joint scores minus infinity, so it is mixed with independence at the best mixing weight.
    independent = np.prod(
        [training[name].value_counts(normalize=True).reindex(held_out[name]) for name in microdata], 0
    )
    mixed = max(np.nanmean(np.log(w * independent + (1 - w) * unsmoothed)) for w in np.linspace(0.02, 1, 50))
    detail = (
        f"exact joint: {np.mean(unsmoothed == 0):.1%} impossible; its best mixture with independence {mixed:.3f}; "
        f"independence {np.nanmean(np.log(independent)):.3f}"
    )
    score = float(np.nanmean(np.log(smoothed)))
    yield Measurement("Held-out log likelihood", f"{file_name}, {len(training):,} rows", score, None, "", True, detail)
