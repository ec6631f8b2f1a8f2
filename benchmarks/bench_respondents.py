"""Measures `fit_respondents` on real surveys. Its prior was designed for CCES, and not changed for GSS or Pew."""

import sys
from itertools import cycle

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from bayesmill.simulation.marginals import estimate_marginals
from benchmarks.measure import Measurement
from benchmarks.survey_teachers import (
    SURVEY_DIRECTORY,
    build_teacher,
    estimate_weight_reliability,
    fit_true_weights,
    read_cces,
    read_gss,
    score_network,
    score_tuned_ridge,
    simulate_population,
)

SAMPLE_COUNT, COVERAGE_SAMPLE_COUNT, SUBGROUPS_PER_SAMPLE = 3, 12, 2
PEW_RESPONDENT_COUNT = 200
#: A verbalised share of 0 is replaced by this, since a distilled network has no zeros outside its rules.
MIN_TEACHER_SHARE = 0.005


def measure_log_losses(survey, true_weights):
    rng, losses = np.random.default_rng(1), {}
    for _ in range(SAMPLE_COUNT):
        rows = survey.training_rows.sample(1000, random_state=rng)
        for count in (200, 600, 1000):
            losses.setdefault(f"ridge {count}", []).append(score_tuned_ridge(survey, rows[:count]))
        for kind, correlation in {"biased": 0.85, "useless": 0.0, "misleading": -0.5}.items():
            fitted = bayesmill.fit_respondents(build_teacher(survey, true_weights, correlation, rng), rows[:200])
            losses.setdefault(kind, []).append(score_network(survey, fitted))
    for kind, count in (("biased", 600), ("biased", 1000), ("useless", 200), ("misleading", 200)):
        fitted, ridge = np.array(losses[kind]), np.array(losses[f"ridge {count}"])
        std_error = (fitted - ridge).std(ddof=1) / np.sqrt(SAMPLE_COUNT)
        yield Measurement(
            f"{survey.name}: excess log loss of 200 respondents and a {kind} teacher",
            f"Tuned ridge on {count:,} respondents",
            float((fitted - ridge).mean()),
            0,
            " nats",
            higher_is_better=False,
            detail=f"{fitted.mean():.3f} against {ridge.mean():.3f}; standard error {std_error:.3f}",
        )


def check_coverage(survey, network, given):
    """Return whether each share's interval holds the share in the full survey."""
    rows = survey.codes[(survey.codes[list(given)] == list(given.values())).all(axis=1)] if given else survey.codes
    truth = np.concatenate([np.bincount(rows[name], minlength=survey.count_levels(name)) for name in survey.questions])
    low, high = estimate_marginals(network, survey.questions, given, True, 0.002, 0).compute_interval()
    return (low <= truth / len(rows)) & (truth / len(rows) <= high)


def measure_coverage(survey, true_weights, counts=(100, 1000)):
    subgroups = [{name: code} for name in survey.context for code in range(survey.count_levels(name))]
    for count in counts:
        rng = np.random.default_rng(2)
        is_covered = {"toplines": [], "subgroups": []}
        # Every subgroup is scored at least once.
        indices = np.resize(rng.permutation(len(subgroups)), (COVERAGE_SAMPLE_COUNT, SUBGROUPS_PER_SAMPLE))
        for chosen in indices:
            # Sampling with replacement makes the full survey the population.
            sample = survey.codes.sample(count, replace=True, random_state=rng)
            fitted = bayesmill.fit_respondents(build_teacher(survey, true_weights, 0.85, rng), sample)
            is_covered["toplines"].extend(check_coverage(survey, fitted, {}))
            for index in chosen:
                is_covered["subgroups"].extend(check_coverage(survey, fitted, subgroups[index]))
        for kind, values in is_covered.items():
            yield Measurement(
                f"{survey.name}: coverage of {kind} at {count:,} respondents",
                "The full survey",
                100 * float(np.mean(values)),
                90,
                "%",
                detail=f"{len(values):,} intervals from {COVERAGE_SAMPLE_COUNT} samples",
            )


def rake_shares(teacher, topline, group_shares):
    for _ in range(200):
        teacher = teacher * topline / np.maximum(group_shares @ teacher, 1e-12)
        teacher /= teacher.sum(axis=1, keepdims=True)
    return teacher


def compute_pew_errors(table, rng):
    """Return each method's mean total variation distance over one attribute's groups and all questions."""
    groups = tuple(table.group.unique())
    group_codes, group_shares = np.arange(PEW_RESPONDENT_COUNT) % len(groups), np.full(len(groups), 1 / len(groups))
    nodes, sample, shares = [TableNode(Variable("group", groups), (), group_shares)], {}, {}
    for question, rows in table.groupby("question"):
        wide = rows.pivot_table(["model_share", "human_share"], "group", "option").reindex(list(groups))
        if not wide.isna().any(axis=None):
            teacher, human = (
                np.maximum(wide["model_share"].to_numpy(), MIN_TEACHER_SHARE),
                wide["human_share"].to_numpy(),
            )
            shares[question] = teacher / teacher.sum(axis=1, keepdims=True), human / human.sum(axis=1, keepdims=True)
            variable = Variable(question, tuple(wide["model_share"].columns))
            nodes.append(LogitNode(variable, ("group",), (Term(("group",), np.log(teacher)),)))
            sample[question] = rng.multinomial(1, shares[question][1][group_codes])
    frame = {
        node.variable.name: np.array(node.variable.states)[sample[node.variable.name].argmax(1)] for node in nodes[1:]
    }
    fitted = bayesmill.fit_respondents(
        Network(tuple(nodes)), pd.DataFrame({"group": np.array(groups)[group_codes], **frame})
    )
    errors = []
    for question, (teacher, human) in shares.items():
        observed = np.array([sample[question][group_codes == code].mean(axis=0) for code in range(len(groups))])
        estimates = {
            "fit": fitted.get_table(question),
            "The teacher": teacher,
            "The sample": observed,
            "Raking": rake_shares(teacher, group_shares @ observed, group_shares),
        }
        errors.append({method: np.abs(values - human).sum(axis=1).mean() / 2 for method, values in estimates.items()})
    return pd.DataFrame(errors).mean()


def measure_pew():
    table, rng = pd.read_csv(SURVEY_DIRECTORY / "pew-model-and-human-shares.csv.gz"), np.random.default_rng(3)
    # Each attribute is paired with one teacher, in rotation.
    pairs = zip(cycle(sorted(table.model.unique())), sorted(table.attribute.unique()), strict=False)
    tables = [table[(table.model == model) & (table.attribute == attribute)] for model, attribute in pairs]
    errors = pd.DataFrame([compute_pew_errors(rows, rng) for rows in tables]) * 100
    for baseline in errors.columns.drop("fit"):
        yield Measurement(
            f"Pew: subgroup error with {PEW_RESPONDENT_COUNT} respondents",
            baseline,
            errors["fit"].mean() / errors[baseline].mean(),
            1,
            higher_is_better=False,
            detail=f"{errors['fit'].mean():.1f} points against {errors[baseline].mean():.1f}; "
            f"lower for {(errors['fit'] < errors[baseline]).sum()} of {len(errors)} pairs of teacher and attribute",
        )


def run_benchmark():
    if not SURVEY_DIRECTORY.exists():
        print(f"Skipped: {SURVEY_DIRECTORY} does not exist.", file=sys.stderr)
        return
    with threadpool_limits(1):
        for survey in (read_cces(), read_gss()):
            true_weights = fit_true_weights(survey)
            yield from measure_log_losses(survey, true_weights)
            yield from measure_coverage(survey, true_weights)
            reliability = estimate_weight_reliability(survey)
            yield Measurement(
                f"{survey.name}: the biased teacher's correlation", "The truth", 0.85 * reliability, None, ""
            )
        # The GSS is too small to reveal its true effects, so only here does its teacher correlate .85 with them.
        yield from measure_log_losses(simulate_population(survey, true_weights), true_weights)
        yield from measure_pew()
