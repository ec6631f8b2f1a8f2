"""Real surveys as codes, ridge regression on them, and made-up teachers whose effects correlate with the real ones."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from bayesmill.network.chains import build_chain
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Term, Variable

SURVEY_DIRECTORY = Path(__file__).parents[2] / "shared" / "surveys"
PENALTIES = (100, 30, 10, 3, 1)
EXAGGERATION, INTERCEPT_BIAS = 1.4, 0.5


@dataclass(frozen=True)
class CodedSurvey:
    name: str
    #: Complete cases in random order. The context attributes come first.
    codes: pd.DataFrame
    context_count: int
    nominal: tuple[str, ...]
    #: The last rows, which are used only for scoring.
    test_count: int

    @property
    def questions(self):
        return list(self.codes.columns[self.context_count :])

    @property
    def context(self):
        return list(self.codes.columns[: self.context_count])

    @property
    def training_rows(self):
        return self.codes.iloc[: -self.test_count]

    @property
    def test_rows(self):
        return self.codes.iloc[-self.test_count :]

    def count_levels(self, name):
        return int(self.codes[name].max()) + 1

    def list_parents(self, name):
        return list(self.codes.columns[: self.codes.columns.get_loc(name)])

    def encode_parents(self, rows, name):
        blocks = [np.eye(self.count_levels(parent))[rows[parent]] for parent in self.list_parents(name)]
        return np.hstack([np.ones((len(rows), 1)), *blocks])


def read_cces():
    return CodedSurvey("CCES", pd.read_csv(SURVEY_DIRECTORY / "cces-2016.csv.gz"), 5, ("race", "religion"), 8000)


def read_gss():
    frame = pd.read_csv(SURVEY_DIRECTORY / "gss-2018-spending.csv")
    frame["age"] = pd.cut(frame.age, [0, 29, 44, 64, 120], labels=False)
    frame["partyid"] = frame.partyid.map({0: 0, 1: 1, 2: 1, 3: 2, 7: 2, 4: 3, 5: 3, 6: 4})
    frame["polviews"] = frame.polviews.map({1: 0, 2: 0, 3: 1, 4: 2, 5: 3, 6: 4, 7: 4})
    spending = ["natenvir", "natheal", "natcrime", "natdrug", "nateduc", "natarms", "natfare", "natsoc"]
    frame = frame[["age", "sex", "degree", "race", "partyid", "polviews", *spending]].dropna()
    codes = frame.apply(lambda column: np.unique(column, return_inverse=True)[1]).sample(frac=1, random_state=0)
    return CodedSurvey("GSS", codes.reset_index(drop=True), 4, ("race",), 600)


def fit_ridge(features, answers, option_count, penalty, start=None):
    """Return multinomial logistic weights. The intercept's penalty only keeps an unseen answer finite."""
    targets, penalties = np.eye(option_count)[answers], np.r_[0.05, np.full(features.shape[1] - 1, penalty)][:, None]
    # Centering makes the problem well conditioned, and does not change the fit.
    means = np.r_[0, features[:, 1:].mean(axis=0)]
    centered = features - means

    def compute_loss(flat):
        weights = flat.reshape(-1, option_count)
        log_shares = log_softmax(centered @ weights, axis=1)
        gradient = centered.T @ (np.exp(log_shares) - targets) + penalties * weights
        return (penalties * weights**2).sum() / 2 - (targets * log_shares).sum(), gradient.ravel()

    initial = np.zeros((features.shape[1], option_count)) if start is None else start.copy()
    initial[0] += means @ initial
    result = minimize(compute_loss, initial.ravel(), jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    weights = result.x.reshape(-1, option_count)
    weights[0] -= means @ weights
    return weights


def compute_ridge_loss(weights, features, answers):
    return -log_softmax(features @ weights, axis=1)[np.arange(len(answers)), answers].sum()


def score_tuned_ridge(survey, sample):
    """Return the test log loss under five-fold cross-validation: the better of one penalty and one per question."""
    folds = np.arange(len(sample)) % 5
    validation_losses, test_losses = np.zeros((2, len(survey.questions), len(PENALTIES)))
    for index, name in enumerate(survey.questions):
        features, answers = survey.encode_parents(sample, name), sample[name].to_numpy()
        test = survey.encode_parents(survey.test_rows, name), survey.test_rows[name].to_numpy()
        weights, option_count = None, survey.count_levels(name)
        for column, penalty in enumerate(PENALTIES):
            weights = fit_ridge(features, answers, option_count, penalty, weights)
            test_losses[index, column] = compute_ridge_loss(weights, *test) / survey.test_count
            for is_held_out in (folds == fold for fold in range(5)):
                fitted = fit_ridge(features[~is_held_out], answers[~is_held_out], option_count, penalty, weights)
                validation_losses[index, column] += compute_ridge_loss(
                    fitted, features[is_held_out], answers[is_held_out]
                )
    shared = test_losses[:, validation_losses.sum(axis=0).argmin()].sum()
    return min(shared, test_losses[np.arange(len(test_losses)), validation_losses.argmin(axis=1)].sum())


def fit_true_weights(survey):
    rows = survey.training_rows
    return {
        name: fit_ridge(survey.encode_parents(rows, name), rows[name].to_numpy(), survey.count_levels(name), 10)
        for name in survey.questions
    }


def build_teacher(survey, true_weights, correlation, rng):
    """The teacher exaggerates, has biased toplines, and has effects of the given correlation with `true_weights`."""
    variables = {
        name: Variable(name, tuple(map(str, range(survey.count_levels(name)))), ordinal=name not in survey.nominal)
        for name in survey.codes
    }
    joint = np.full([survey.count_levels(name) for name in survey.context], 1e-6)
    np.add.at(joint, tuple(survey.codes[name] for name in survey.context), 1)
    nodes = list(build_chain([variables[name] for name in survey.context], joint))
    for name, weights in true_weights.items():
        parents = survey.list_parents(name)
        splits = np.cumsum([survey.count_levels(parent) for parent in parents])[:-1]
        noise = np.vstack(
            [block - block.mean(axis=0) for block in np.split(rng.normal(size=weights[1:].shape), splits)]
        )
        noise -= noise.mean(axis=1, keepdims=True)
        noise *= weights[1:].std() / noise.std()
        effects = EXAGGERATION * (correlation * weights[1:] + np.sqrt(1 - correlation**2) * noise)
        means = survey.encode_parents(survey.training_rows, name).mean(axis=0)
        intercept = means @ weights - means[1:] @ effects + rng.normal(0, INTERCEPT_BIAS, weights.shape[1])
        terms = [Term((parent,), block) for parent, block in zip(parents, np.split(effects, splits), strict=True)]
        nodes.append(LogitNode(variables[name], tuple(parents), (Term((), intercept), *terms)))
    return Network(tuple(nodes), survey.name)


def simulate_population(survey, true_weights):
    """Return respondents whose true effects are exactly `true_weights`, with the survey's context."""
    rng = np.random.default_rng(4)
    codes = survey.codes[survey.context].sample(16_000, replace=True, random_state=rng).reset_index(drop=True)
    for name, weights in true_weights.items():
        logits = survey.encode_parents(codes, name) @ weights
        codes[name] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return replace(survey, name=f"{survey.name}, simulated", codes=codes, test_count=8000)


def estimate_weight_reliability(survey):
    """Estimate the correlation of `fit_true_weights` with the population's effects, by Spearman-Brown."""
    halves = (
        fit_true_weights(replace(survey, codes=pd.concat([survey.training_rows[start::2], survey.test_rows])))
        for start in (0, 1)
    )
    first, second = (np.concatenate([weights[1:].ravel() for weights in half.values()]) for half in halves)
    correlation = np.corrcoef(first, second)[0, 1]
    return float(np.sqrt(2 * correlation / (1 + correlation)))


def score_network(survey, network):
    """Return the mean test log loss, summed over the questions."""
    columns = {name: survey.test_rows[name].to_numpy() for name in survey.codes}
    rows = np.arange(survey.test_count)
    return -sum(
        np.log(network[name].compute_probabilities(columns)[rows, columns[name]]).mean() for name in survey.questions
    )
