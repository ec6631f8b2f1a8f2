import numpy as np
import pytest

from bayesmill.distillation.questions import build_unfitted_network
from bayesmill.distillation.study import Study
from bayesmill.distillation.toplines import check_toplines
from bayesmill.errors import InputError
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable

CONTEXT = Network((TableNode(Variable("sex", ("F", "M")), (), np.array([0.6, 0.4])),))
VOTED = {"topline": {"Yes": 0.7, "No": 0.3}}
VOTERS = {"ask_if": {"voted": "Yes"}}


def check_study(voted, choice):
    study = {
        "name": "s",
        "population": "adults",
        "teacher": "fake/model",
        "context": {"file": "unread.csv", "attributes": ["sex"]},
        "questions": [
            {"name": "voted", "text": "Voted?", "options": ["Yes", "No"], **voted},
            {"name": "choice", "text": "For whom?", "options": ["A", "B", "C"], **choice},
        ],
    }
    check_toplines(study := Study.model_validate(study), build_unfitted_network(study, CONTEXT))


def build_rule(options, **when):
    return {"impossible": [{"options": options, "when": when}]}


def build_subgroup_targets(name, **shares):
    return [{"given": {name: state}, "shares": {"A": share}} for state, share in shares.items()]


@pytest.mark.parametrize(
    ("voted", "choice", "feasible_value", "infeasible_value", "cause"),
    [
        (
            {},
            lambda x: build_rule("A", sex="M") | {"topline": {"A": x}},
            0.59,
            0.61,
            "'A' gets at most 60.0%, not 61.0%",
        ),
        ({}, lambda x: build_rule(["B", "C"], sex="M") | {"topline": {"A": x}}, 0.41, 0.39, "'A' gets at least 40.0%"),
        ({}, lambda x: build_rule(["A", "B"], sex="M") | {"topline": {"A": 0.3, "B": x}}, 0.29, 0.31, "contradict"),
        ({}, lambda x: {"topline": [*build_subgroup_targets("sex", F=0.5, M=0.25), {"A": x}]}, 0.4, 0.41, "contradict"),
        (
            {},
            lambda x: {"topline": [*build_subgroup_targets("voted", Yes=0.5, No=0.2), {"A": x}]},
            0.49,
            0.51,
            "contradict",
        ),
        (VOTED, lambda x: build_rule("A", voted="No") | {"topline": {"A": x}}, 0.7, 0.71, "at most 70.1%"),
        (VOTED, lambda x: VOTERS | {"topline": {"not asked": x}}, 0.3, 0.4, "'not asked' gets at most 30.1%"),
        (
            build_rule("Yes", sex="M"),
            lambda x: build_rule("A", voted="No") | {"topline": {"A": x}},
            0.6,
            0.61,
            "at most 60.0%",
        ),
        ({}, lambda x: VOTERS | {"topline": {"given": {"voted": x}, "shares": {"A": 1}}}, "Yes", "No", "probability 0"),
    ],
)
def test_a_topline_is_rejected_just_past_its_bound(voted, choice, feasible_value, infeasible_value, cause):
    check_study(voted, choice(feasible_value))
    with pytest.raises(InputError, match=f"topline of choice cannot be met.*{cause}"):
        check_study(voted, choice(infeasible_value))
