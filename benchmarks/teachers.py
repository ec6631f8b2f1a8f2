"""Synthetic noisy teachers, each with its study."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayesmill.distillation.context.seed_network import build_seed_network
from bayesmill.distillation.study import Study
from bayesmill.inputs.tables import read_user_table
from bayesmill.network.model import Network
from benchmarks.release import PROJECT_DIRECTORY

GSS_PATH = PROJECT_DIRECTORY.parent / "shared/surveys/gss-2018-spending.csv"
CENSUS_CONTEXT = {
    "file": str(PROJECT_DIRECTORY / "include/studies/us-adult-citizens-2018.csv"),
    "attributes": ["region", "sex", "age", "education"],
    "weight": "people",
}
#: The option count of each question in the synthetic studies.
OPTION_COUNTS = (3, 2, 5, 4, 2, 3, 4, 3, 2, 4)
Columns = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class SyntheticTeacher:
    study: Study
    context: Network
    #: Maps a question's name and the parents' codes to probabilities of shape (profiles, options).
    conditional: Callable[[str, Columns], np.ndarray]

    def sample_replies(self, name: str, columns: Columns, rng: np.random.Generator) -> np.ndarray:
        """Imitate a language model: logit noise of 0.1, and probabilities rounded to 0.02."""
        shares = self.conditional(name, columns)
        noisy = np.round(softmax(np.log(shares + 1e-12) + rng.normal(0, 0.1, shares.shape), axis=1) * 50)
        return noisy / noisy.sum(axis=1, keepdims=True)


def _build_study(context: dict, options: Mapping[str, int], ordinal: Callable[[int], bool]) -> tuple[Study, Network]:
    questions = [
        {"name": name, "text": f"{name}?", "options": [f"o{k}" for k in range(count)], "ordinal": ordinal(count)}
        for name, count in options.items()
    ]
    study = Study.model_validate(
        {"name": "bench", "population": "adults", "teacher": "bench/model", "context": context, "questions": questions}
    )
    columns = [*context["attributes"], *([context["weight"]] if "weight" in context else [])]
    return study, build_seed_network(study.context, read_user_table(context["file"], columns=columns))


def _build_census_study() -> tuple[Study, Network, dict[str, int]]:
    options = {f"q{index}": count for index, count in enumerate(OPTION_COUNTS)}
    study, context = _build_study(CENSUS_CONTEXT, options, lambda count: count == 5)
    return study, context, {name: len(context.states(name)) for name in context.names} | options


def _build_mixture_conditional(
    prior: np.ndarray, tables: Mapping[str, np.ndarray]
) -> Callable[[str, Columns], np.ndarray]:
    """Bayes' rule over latent classes. Each table has shape (states, classes)."""
    log_tables = {name: np.log(table) for name, table in tables.items()}

    def compute_conditional(name: str, columns: Columns) -> np.ndarray:
        responsibilities = softmax(
            np.log(prior) + sum(log_tables[parent][codes] for parent, codes in columns.items()), axis=1
        )
        return responsibilities @ tables[name].T

    return compute_conditional


def build_latent_class_teacher(seed: int) -> SyntheticTeacher:
    """Eight latent classes fitted by EM to NORC's General Social Survey 2018."""
    survey = pd.read_csv(GSS_PATH)
    survey["age"] = np.digitize(survey.age, [30, 45, 65]) + 0 * survey.age
    survey["polviews"] = survey.polviews.clip(2, 6)
    for name in ("natheal", "nateduc", "natchld"):
        survey[name] = survey[name].clip(0, 1)
    attributes = ["age", "sex", "degree", "race", "partyid"]
    items = ["envir", "heal", "race", "arms", "educ", "fare", "city", "chld", "enrgy"]
    questions = ["polviews", *(f"nat{item}" for item in items)]
    codes = {name: pd.factorize(survey[name], sort=True)[0] for name in attributes + questions}
    # A missing context cell is a level of its own, as in the seed network. A missing answer is left out.
    cells = {
        name: np.eye(column.max() + 2)[column][:, : column.max() + 1 + (name in attributes and column.min() < 0)]
        for name, column in codes.items()
    }
    responsibilities = np.random.default_rng(seed).dirichlet(np.ones(8), len(survey))
    for _ in range(60):
        counts = {name: cell.T @ responsibilities + 0.5 for name, cell in cells.items()}
        tables = {name: count / count.sum(axis=0) for name, count in counts.items()}
        prior = responsibilities.mean(axis=0)
        responsibilities = softmax(np.log(prior) + sum(cells[name] @ np.log(tables[name]) for name in cells), axis=1)
    context = {"file": str(GSS_PATH), "attributes": attributes, "bins": {"age": [30, 45, 65]}}
    options = {name: len(tables[name]) for name in questions}
    return SyntheticTeacher(
        *_build_study(context, options, lambda count: count > 2), _build_mixture_conditional(prior, tables)
    )


def build_latent_trait_teacher(seed: int) -> SyntheticTeacher:
    """Every attribute reflects three continuous traits, as in item response theory."""
    rng, (study, context, sizes) = np.random.default_rng(seed), _build_census_study()
    traits = rng.normal(size=(3, 300)) * [[1.2], [0.8], [0.5]]
    tables = {}
    for name, size in sizes.items():
        slopes = np.outer(np.linspace(-1.5, 1.5, size), rng.normal(size=3)) if size == 5 else rng.normal(size=(size, 3))
        strength = 0.5 if name in context else 1.0
        tables[name] = softmax(strength * slopes @ traits + rng.normal(0, 0.5, (size, 1)), axis=0)
    return SyntheticTeacher(study, context, _build_mixture_conditional(np.full(300, 1 / 300), tables))


def build_tanh_teacher(seed: int) -> SyntheticTeacher:
    """An independent random tanh network for each question."""
    rng, (study, context, sizes) = np.random.default_rng(seed), _build_census_study()
    layers = {}
    for name in (question.name for question in study.questions):
        parents = list(sizes)[: list(sizes).index(name)]
        strengths = rng.exponential(size=len(parents))
        strengths *= 1.1 / np.linalg.norm(strengths)
        inputs = {p: s * rng.normal(size=(sizes[p], 6)) for p, s in zip(parents, strengths, strict=True)}
        layers[name] = inputs, rng.normal(0, 0.5, 6), rng.normal(0, 0.5, (6, sizes[name]))

    def compute_conditional(name: str, columns: Columns) -> np.ndarray:
        inputs, offsets, readout = layers[name]
        return softmax(np.tanh(offsets + sum(inputs[p][codes] for p, codes in columns.items())) @ readout, axis=1)

    return SyntheticTeacher(study, context, compute_conditional)


def build_rule_mixture_teacher(seed: int) -> SyntheticTeacher:
    """A mixture of eight tables, each over one or two parents. No hyperparameter was tuned on this teacher."""
    rng, (study, context, sizes) = np.random.default_rng(seed), _build_census_study()
    rules = {}
    for name in (question.name for question in study.questions):
        parents = list(sizes)[: list(sizes).index(name)]
        intercepts = rng.normal(0, 0.5, sizes[name])
        rules[name] = []
        for weight, count in zip(rng.dirichlet(np.full(8, 1.5)), (1, 1, 1, 1, 1, 1, 2, 2), strict=True):
            rule_parents = rng.choice(parents, count, replace=False)
            table = softmax(
                intercepts + rng.normal(0, 2.5 / count, [*(sizes[p] for p in rule_parents), sizes[name]]), axis=-1
            )
            rules[name].append((rule_parents, weight * table))

    def compute_conditional(name: str, columns: Columns) -> np.ndarray:
        return sum(table[tuple(columns[parent] for parent in rule_parents)] for rule_parents, table in rules[name])

    return SyntheticTeacher(study, context, compute_conditional)


def build_log_linear_teacher(seed: int) -> SyntheticTeacher:
    """The reference method's best case: main effects of equal variance, independent between questions."""
    rng, (study, context, sizes) = np.random.default_rng(seed), _build_census_study()
    weights = {
        (question.name, parent): rng.normal(0, 0.15, (sizes[parent], sizes[question.name]))
        for question in study.questions
        for parent in sizes
    }

    def compute_conditional(name: str, columns: Columns) -> np.ndarray:
        return softmax(sum(weights[name, parent][codes] for parent, codes in columns.items()), axis=1)

    return SyntheticTeacher(study, context, compute_conditional)
