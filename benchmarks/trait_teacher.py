"""An instant `python/` teacher for studies of any length. It imports no bayesmill, so every release can call it."""

from functools import cache
from zlib import crc32

import numpy as np
from scipy.special import softmax

CONTEXT_ATTRIBUTES = ("region", "sex", "age", "education")
_OPTION_COUNTS = (3, 2, 5, 4, 2, 3, 4, 5, 2, 4)
#: Quadrature points of three latent traits of decreasing strength.
_TRAITS = np.random.default_rng(0).normal(size=(3, 200)) * [[1.0], [0.7], [0.5]]


def list_options(question: str) -> list[str]:
    """`question` is a letter, which seeds its parameters, and an index, as in `q7`. The members of `q1` are binary."""
    item, _, member = question.partition(".")
    if member and item == "q1":
        return ["Yes", "No"]
    return [f"option {index}" for index in range(_OPTION_COUNTS[int(item[1:]) % len(_OPTION_COUNTS)])]


def _create_rng(*key: str) -> np.random.Generator:
    return np.random.default_rng(crc32(repr(key).encode()))


@cache
def _compute_response_curves(question: str) -> np.ndarray:
    rng, option_count = _create_rng(question), len(list_options(question))
    logits = rng.normal(0, 0.7, (option_count, 3)) @ _TRAITS + rng.normal(0, 0.5, (option_count, 1))
    return softmax(logits, axis=0)


@cache
def _compute_log_likelihood(name: str, state: str) -> np.ndarray:
    if name in (*CONTEXT_ATTRIBUTES, "arm") or state == "not asked":
        return _create_rng(name, state).normal(0, 0.25, 3) @ _TRAITS
    return np.log(_compute_response_curves(name)[list_options(name).index(state)])


def predict_answers(question, profiles):
    """Apply Bayes' rule over the traits, and add logit noise of 0.1."""
    log_posterior = np.zeros((len(profiles), _TRAITS.shape[1]))
    for name, cells in profiles.items():
        codes, states = cells.factorize()
        log_posterior += np.array([_compute_log_likelihood(name, state) for state in states])[codes]
    shares = softmax(log_posterior, axis=1) @ _compute_response_curves(question).T
    return softmax(np.log(shares) + _create_rng(question, "noise").normal(0, 0.1, shares.shape), axis=1)
