"""A file of the first native version, which every later release must open with the same meaning. Never edit it."""

import json
from itertools import product
from math import exp, tanh
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.network.formats import serialize_network
from bayesmill.network.nodes import Variable

FILE = Path(__file__).with_name("version_1.json")
NAMES = ["age", "area", "uses", "likes"]


def compute_expected_joint(intercept=0.0, readout=0.0, tilt=0.0):
    """Evaluate the file's parameters in closed form. The arguments are the deviations of one draw."""
    joint = np.zeros((2, 3, 2, 3))
    for old, area in product(range(2), range(3)):
        prior = [0.6, 0.4][old] * [[0.7, 0.3, 0], [0.5, 0.25, 0.25]][old][area] * ([1, exp(-1), 0][area] if old else 1)
        uses = 1 / (1 + exp(0.125 - (0.5 + intercept - old)))
        little = exp(0.5 * tanh(0.2 - 0.9 * old))
        much = exp(0.1 * (1 + 2 * area + old) + (1 + readout) * tanh(0.1 + 0.7 * old) - 0.5 * [0, 1.5, -2][area] ** 2)
        joint[old, area, 0, :2] = prior * uses * exp(0.3 + tilt) * np.array([little, much]) / (little + much)
        joint[old, area, 1, 2] = prior * (1 - uses)
    return joint / joint.sum()


@pytest.mark.parametrize(("draw", "deviations"), [(None, ()), (0, (0.25, 0.25, 0.1)), (1, (-0.5, -0.75, -0.2))])
def test_every_node_term_unit_tilt_and_draw_keeps_its_meaning(draw, deviations):
    network = bayesmill.load(FILE)
    rows = bayesmill.query(network if draw is None else network.select_draw(draw), NAMES)
    np.testing.assert_allclose(rows.probability, compute_expected_joint(*deviations).ravel(), atol=1e-14)


def test_wording_roles_and_bins_keep_their_meaning():
    network = bayesmill.load(FILE)
    likes = network["likes"]
    assert (network.name, network.draw_count, likes.family) == ("survey", 2, "interactions")
    assert likes.variable == Variable("likes", ("Little", "Much", "Not asked"), True, "How much?", "Not asked")
    assert [term.role for term in (*network["uses"].terms[1:], likes.terms[0])] == ["effect", "calibration", "rule"]
    weights = compute_expected_joint().sum(axis=(1, 3))
    rows = bayesmill.predict(network, pd.DataFrame({"age": [44, 45]}), "uses")
    np.testing.assert_allclose(rows, weights / weights.sum(axis=1, keepdims=True))


def test_serialization_reproduces_the_version_1_file():
    assert json.loads(serialize_network(bayesmill.load(FILE), "f.json")) == json.loads(FILE.read_bytes())


def test_steering_with_fewer_draws_than_the_fit_limits_their_count(tmp_path):
    document = json.loads(FILE.read_bytes())
    del document["tilts"][0]["draws"][1]
    (tmp_path / "f.json").write_text(json.dumps(document))
    assert bayesmill.load(tmp_path / "f.json").draw_count == 1
