"""A latent class model of all the replies so far, from which later nodes take a prior and hidden units.

A profile's class probabilities are the softmax of one loading for each parent's state, and its reply is the mixture of
the classes' answer distributions. By Bayes' rule, an answer's loading is the log of its probability in each class. The
prior is centered on that, so a question's replies inform its effect on later questions before any of those is asked.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import optimize, sparse
from scipy.special import log_softmax, softmax

from bayesmill.network.model import Network
from bayesmill.seeding import create_rng

if TYPE_CHECKING:
    from bayesmill.distillation.fitting.training_data import TeacherAnswers

CLASS_COUNT = 10
#: The replies that one update reads, divided equally among the questions. It bounds the time of a long study.
_MAX_REPLY_COUNT = 2000
#: One more question changes the model less the more it has, so the iterations fall from the first number to the second.
_MAX_ITERATIONS, _MIN_ITERATIONS = 40, 8
_DISPERSION = 0.02
#: The prior standard deviation of an answer's loading around Bayes' rule. Every other parameter's is 1.
_ANSWER_DEVIATION = 0.22
#: New parameters start at random, since classes that are equal stay equal.
_INITIAL_DEVIATION = 0.3


@dataclass(frozen=True, eq=False)
class LatentClasses:
    """Every array has a last axis of length `CLASS_COUNT`."""

    intercepts: np.ndarray
    #: For each variable: its states' loadings, minus the part that Bayes' rule gives.
    free_loadings: Mapping[str, np.ndarray]
    #: For each question: its options' logits in each class.
    answer_logits: Mapping[str, np.ndarray]

    def compute_loadings(self, name: str, state_count: int) -> np.ndarray:
        """Return an array of shape (states, classes), which is 0 for a variable that no reply involves."""
        loadings = np.zeros((state_count, CLASS_COUNT)) + self.free_loadings.get(name, 0)
        if (logits := self.answer_logits.get(name)) is not None:
            loadings[: len(logits)] += log_softmax(logits, axis=0)
        return loadings

    def serialize_arrays(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        """Read the JSON of `serialize_arrays`."""
        loadings, logits = (
            {name: np.array(rows) for name, rows in record[key].items()} for key in ("free_loadings", "answer_logits")
        )
        return cls(np.array(record["intercepts"]), loadings, logits)


def fit_latent_classes(
    network: Network, replies: Mapping[str, TeacherAnswers], start: LatentClasses | None, seed: int
) -> LatentClasses:
    """Improve `start` by a bounded number of L-BFGS iterations. `network` gives the questions' parents and states."""
    objective = _Objective(network, replies)
    result = optimize.minimize(
        objective.compute_loss_and_gradient,
        objective.pack_model(start, create_rng(seed, "latent classes")),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": np.clip(8 * _MAX_ITERATIONS // len(replies), _MIN_ITERATIONS, _MAX_ITERATIONS)},
    )
    return objective.unpack_model(result.x)


class _Objective:
    """The negative log posterior. Its point is a matrix with a standard normal prior, and one column for each class.

    The rows are the variables' states, then the intercept, then the questions' options.
    """

    def __init__(self, network: Network, replies: Mapping[str, TeacherAnswers]) -> None:
        involved_names = {name for question in replies for name in (*network[question].parents, question)}
        state_counts = {name: len(network.states(name)) for name in network.names if name in involved_names}
        self._states = _assign_rows(state_counts, 0)
        self._intercept_row = sum(state_counts.values())
        option_counts = {name: answers.probabilities.shape[1] for name, answers in replies.items()}
        self._options = _assign_rows(option_counts, self._intercept_row + 1)
        self._answer_rows = np.concatenate([self._states[name][:count] for name, count in option_counts.items()])
        self._option_counts = np.array(list(option_counts.values()))
        self._first_options = np.cumsum(self._option_counts) - self._option_counts
        self._scales = np.ones((self._intercept_row + 1 + len(self._answer_rows), 1))
        self._scales[self._answer_rows] = _ANSWER_DEVIATION
        self._means = np.zeros_like(self._scales)
        # A question's randomly drawn profiles are last, so the last rows represent its population best.
        row_limit, self._targets, columns = max(_MAX_REPLY_COUNT // len(replies), 1), [], []
        for name, answers in replies.items():
            self._targets.append(answers.probabilities[-row_limit:].T.copy())
            self._means[self._options[name], 0] = np.log(answers.probabilities.mean(axis=0) + 1e-3)
            offsets = [*(self._states[parent][0] for parent in network[name].parents), self._intercept_row]
            columns += list(np.pad(answers.profiles[-row_limit:], ((0, 0), (0, 1))) + offsets)
        row_starts = np.cumsum([0, *map(len, columns)])
        entries = (np.ones(row_starts[-1]), np.concatenate(columns), row_starts)
        self._indicators = sparse.csr_array(entries, (len(columns), self._intercept_row + 1))

    def pack_model(self, model: LatentClasses | None, rng: np.random.Generator) -> np.ndarray:
        values = self._means + rng.normal(0, _INITIAL_DEVIATION, (len(self._means), CLASS_COUNT))
        values[self._answer_rows] = 0
        if model is not None:
            values[self._intercept_row] = model.intercepts
            for rows, arrays in ((self._states, model.free_loadings), (self._options, model.answer_logits)):
                for name in rows.keys() & arrays.keys():
                    values[rows[name]] = arrays[name]
        return ((values - self._means) / self._scales).ravel()

    def _unpack_values(self, point: np.ndarray) -> np.ndarray:
        return self._means + self._scales * point.reshape(-1, CLASS_COUNT)

    def unpack_model(self, point: np.ndarray) -> LatentClasses:
        values = self._unpack_values(point)
        loadings, logits = (
            {name: values[rows] for name, rows in each.items()} for each in (self._states, self._options)
        )
        return LatentClasses(values[self._intercept_row], loadings, logits)

    def _sum_over_options(self, values: np.ndarray) -> np.ndarray:
        """Give each option's row the sum over its question."""
        return np.add.reduceat(values, self._first_options).repeat(self._option_counts, axis=0)

    def compute_loss_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        loadings, logits = np.split(self._unpack_values(point), [self._intercept_row + 1])
        tables = np.exp(logits.clip(-50, 50))
        tables /= self._sum_over_options(tables)
        loadings[self._answer_rows] += np.log(tables)
        # Classes are on the first axis, where NumPy reduces fastest.
        memberships = softmax((self._indicators @ loadings).T.copy(), axis=0)
        # The gradients of the log likelihood: in `memberships`, then in `tables`.
        class_scores, table_scores = np.empty_like(memberships), np.empty_like(tables)
        log_likelihood, end = 0.0, 0
        for first, targets in zip(self._first_options, self._targets, strict=True):
            options, rows = slice(first, first + len(targets)), slice(end, end := end + targets.shape[1])
            predicted = tables[options] @ memberships[:, rows]
            log_likelihood += np.vdot(targets, np.log(predicted))
            ratios = targets / predicted
            class_scores[:, rows], table_scores[options] = tables[options].T @ ratios, ratios @ memberships[:, rows].T
        # Each reply sums to 1, so the mean of its `class_scores` over the classes is 1.
        loading_scores = self._indicators.T @ (memberships * (class_scores - 1)).T
        logit_scores = tables * table_scores + loading_scores[self._answer_rows]
        logit_scores -= tables * self._sum_over_options(logit_scores)
        scores = self._scales * np.vstack([loading_scores, logit_scores])
        return float(point @ point / 2 - log_likelihood / _DISPERSION), point - scores.ravel() / _DISPERSION


def _assign_rows(counts: Mapping[str, int], first_row: int) -> dict[str, np.ndarray]:
    ends = first_row + np.cumsum(list(counts.values()))
    return {name: np.arange(end - count, end) for (name, count), end in zip(counts.items(), ends, strict=True)}
