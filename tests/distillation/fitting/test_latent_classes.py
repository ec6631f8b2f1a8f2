from dataclasses import replace

import numpy as np
import orjson
import pytest
from scipy import optimize
from scipy.special import softmax

from bayesmill.distillation.fitting import latent_classes
from bayesmill.distillation.fitting.family_selection import fit_family
from bayesmill.distillation.fitting.latent_classes import LatentClasses, fit_latent_classes
from bayesmill.distillation.fitting.regression import compute_kl_divergence
from bayesmill.distillation.fitting.training_data import NodeContext, TeacherAnswers, TrainingData
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, Variable

NAMES = [f"v{index}" for index in range(9)]
CONTEXT_SIZE, CLASS_COUNT = 4, 4


def build_network(parents=None):
    return Network(
        tuple(
            LogitNode(Variable(name, ("a", "b", "c")), (parents or {}).get(name, tuple(NAMES[:index])), ())
            for index, name in enumerate(NAMES)
        )
    )


def sample_replies(network, name, row_count, seed):
    """Return exact replies of a teacher that applies Bayes' rule over equally likely classes."""
    tables = dict(zip(NAMES, np.random.default_rng(0).dirichlet([1] * 3, (len(NAMES), CLASS_COUNT)), strict=True))
    rng, parents = np.random.default_rng([seed, NAMES.index(name)]), network[name].parents
    classes = rng.integers(CLASS_COUNT, size=row_count)
    profiles, logits = np.zeros((row_count, len(parents)), int), np.zeros((row_count, CLASS_COUNT))
    for index, parent in enumerate(parents):
        profiles[:, index] = rng.multinomial(1, tables[parent][classes]).argmax(axis=1)
        logits += np.log(tables[parent].T[profiles[:, index]])
    shares = softmax(logits, axis=1) @ tables[name]
    return TeacherAnswers(profiles, np.ones(row_count), shares, np.full(shares.shape, -1))


def test_the_gradient_matches_finite_differences():
    network = build_network({"v1": (), "v5": ("v4", "v0")})
    replies = {name: sample_replies(network, name, 7, 0) for name in ("v1", "v4", "v5")}
    objective = latent_classes._Objective(network, replies)
    point = objective.pack_model(None, np.random.default_rng(0))
    expected = optimize.approx_fprime(point, lambda point: objective.compute_loss_and_gradient(point)[0], 1e-6)
    assert objective.compute_loss_and_gradient(point)[1] == pytest.approx(expected, abs=1e-3)


def test_earlier_replies_lower_a_later_questions_error_after_a_round_trip_through_json():
    network, replies, model = build_network(), {}, None
    for name in NAMES[CONTEXT_SIZE:-1]:
        replies[name] = sample_replies(network, name, 50, 0)
        model = fit_latent_classes(network, replies, model, 0)
        record = orjson.dumps(model.serialize_arrays(), option=orjson.OPT_SERIALIZE_NUMPY)
        model = LatentClasses.from_record(orjson.loads(record))
    answers, test = sample_replies(network, NAMES[-1], 30, 0), sample_replies(network, NAMES[-1], 1000, 1)
    alone = NodeContext(replace(network, nodes=network.nodes[:-1]), network.nodes[-1], test.profiles, True, 0)
    losses = []
    for node_context in (alone, replace(alone, latent_classes=model, cache={})):
        node = fit_family("ensemble", TrainingData(node_context, answers)).node
        student = node_context.predict_probabilities(node, test.profiles)
        losses.append(compute_kl_divergence(test.probabilities, student).mean())
    assert losses[1] < 0.6 * losses[0]
