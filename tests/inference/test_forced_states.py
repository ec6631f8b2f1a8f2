"""The last exclusive option of a multi-select that is too long for its rule to be one table."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.distillation.questions import build_unfitted_network
from bayesmill.errors import ImpossibleEvidence
from bayesmill.network.model import Network
from bayesmill.network.nodes import Term
from support.questionnaires import parse_study

LABELS = [f"o{index}" for index in range(22)]


def build_network(labels):
    study = parse_study(f"""
questions:
  - {{name: allergic, text: "Allergic?", options: [Yes, No]}}
  - name: pets
    type: multi_select
    text: Which pets?
    options: [{", ".join(labels)}, none]
    exclusive: [none]
    impossible: [{{options: [o0], when: {{allergic: [Yes]}}}}]
  - {{name: why, text: "Why none?", options: [Cost, Time], ask_if: {{pets: [none]}}}}
  - {{name: walks, text: "Do you walk?", options: [Yes, No]}}
""")
    network = build_unfitted_network(study, Network(()))
    effects = tuple(Term((parent,), np.eye(len(network.states(parent)), 2) / 9) for parent in network["walks"].parents)
    return network.replace_node(replace(network["walks"], terms=effects))


def omit_keys(evidence, *names):
    return {name: state for name, state in evidence.items() if name not in names}


ROUTES = {
    "query": lambda network, given: bayesmill.query(network, "walks", given),
    "sampling": lambda network, given: bayesmill.query(network, "walks", given, backend="sampling", std_error=0.02),
    "map": lambda network, given: bayesmill.find_map(network, ["walks"], given),
    "predict": lambda network, given: bayesmill.predict(network, pd.DataFrame([{"allergic": "No"}, given]), "walks"),
    "simulate": lambda network, given: bayesmill.simulate(network, 4, given=given),
    "context": lambda network, given: bayesmill.simulate(network, 4, context=pd.DataFrame([{"allergic": "No"}, given])),
}


@pytest.mark.parametrize("route", ROUTES)
def test_an_empty_selection_is_refused(route):
    # With 22 options `predict` uses its particle kernel, but the exact programs of a context take seconds.
    labels = LABELS[: 15 if route == "context" else None]
    network, unselected = build_network(labels), {f"pets.{label}": "No" for label in labels}
    empty = unselected | {"pets.none": "No"}
    for given in (empty, omit_keys(empty, "pets.o0") | {"allergic": "Yes"}, unselected | {"why": "not asked"}):
        with pytest.raises(ImpossibleEvidence):
            ROUTES[route](network, given)
    for given in (omit_keys(empty, "pets.o0"), empty | {"pets.o7": "Yes"}, unselected):
        assert len(ROUTES[route](network, given))


def test_the_only_unobserved_option_is_selected():
    network, given = build_network(LABELS), {f"pets.{label}": "No" for label in (*LABELS, "none") if label != "o5"}
    assert set(bayesmill.simulate(network, 200, given=given).to_pandas()["pets.o5"]) == {"Yes"}


@pytest.mark.parametrize("labels", [LABELS[:3], LABELS[:14]], ids=len)
def test_a_survey_changes_the_last_exclusive_option_only_through_the_others(labels):
    network, is_selected = build_network(labels), np.random.default_rng(0).random((200, len(labels))) < 0.2
    cells = np.where(np.column_stack([is_selected, ~is_selected.any(axis=1)]), "Yes", "No")
    survey = pd.DataFrame(cells, columns=[f"pets.{label}" for label in (*labels, "none")])
    assert bayesmill.fit_respondents(network, survey)["pets.none"].terms == network["pets.none"].terms
    shares = bayesmill.query(bayesmill.calibrate(network, survey), "pets.o1")["probability"]
    assert shares[0] == pytest.approx(is_selected[:, 1].mean(), abs=0.002)
