from dataclasses import replace

import numpy as np
import pytest

import bayesmill
from bayesmill.cli.output import print_rows
from bayesmill.network.interval_scope import describe_interval_scopes, get_interval_scopes
from bayesmill.network.model import Network
from bayesmill.network.nodes import LogitNode, TableNode, Term, Variable
from bayesmill.simulation.marginals import marginals
from bayesmill.simulation.scenarios import scenario_report

YES_NO = ("Yes", "No")


@pytest.fixture
def distilled():
    rng = np.random.default_rng(0)

    def build_question(name, parent):
        term = Term((parent,), rng.normal(size=(2, 2)), rng.normal(0, 0.05, (50, 2, 2)))
        return LogitNode(Variable(name, YES_NO), (parent,), (term,))

    context = [TableNode(Variable(name, YES_NO), (), np.array([0.4, 0.6])) for name in ("young", "urban")]
    return Network((*context, build_question("cycles", "young"), build_question("helmet", "cycles")))


@pytest.fixture
def fitted(distilled):
    respondents = {"count": 200, "questions": {"cycles": 200}, "variables": ["young", "cycles"]}
    return replace(distilled, metadata={"respondents": respondents})


def get_scopes_by_variable(frame):
    return frame.groupby("variable")["interval_scope"].agg(set).to_dict()


def test_a_network_without_draws_has_the_sampling_scope(distilled):
    assert set(marginals(bayesmill.load("asia"))["interval_scope"]) == {"sampling"}
    assert set(marginals(distilled, intervals=False)["interval_scope"]) == {"sampling"}
    assert set(marginals(distilled)["interval_scope"]) == {"teacher"}


def test_only_surveyed_questions_and_subgroups_have_the_population_scope(fitted):
    scopes = get_scopes_by_variable(marginals(fitted))
    assert scopes == {"young": {"teacher"}, "urban": {"teacher"}, "cycles": {"population"}, "helmet": {"teacher"}}
    assert set(bayesmill.crosstab(fitted, "cycles", by="young")["interval_scope"]) == {"population"}
    assert set(bayesmill.crosstab(fitted, "cycles", by="urban")["interval_scope"]) == {"teacher"}


def test_a_difference_has_the_weaker_scope_of_its_two_shares(fitted):
    rows = bayesmill.compare(fitted, [{"urban": "Yes"}, {"young": "Yes"}], "cycles")
    assert rows["interval_scope"].tolist() == ["teacher", "teacher", "population", "population"]
    assert rows["difference_interval_scope"].fillna("").tolist() == ["", "", "teacher", "teacher"]


def test_an_assumed_share_overrides_respondents_but_post_stratification_does_not(fitted):
    report = scenario_report(fitted, bayesmill.calibrate(fitted, {"cycles": {"Yes": 0.9}})).query(
        "variable == 'cycles'"
    )
    scopes = report[["baseline_interval_scope", "interval_scope", "change_interval_scope"]].drop_duplicates()
    assert scopes.values.tolist() == [["population", "teacher", "teacher"]]
    assert get_interval_scopes(bayesmill.calibrate(fitted, {"young": {"Yes": 0.2}}), "cycles", {})[0] == "population"
    assert get_interval_scopes(bayesmill.calibrate(fitted, {"helmet": {"Yes": 0.2}}), "cycles", {})[0] == "population"
    assert get_interval_scopes(bayesmill.steer(fitted, {"helmet": {"Yes": 0.2}}), "cycles", {})[0] == "teacher"


def test_each_distinct_scope_is_described_once():
    sentences = describe_interval_scopes(["population", None, "teacher", "teacher"])
    assert [sentence.split()[4] for sentence in sentences] == ["teacher", "population"]


def test_a_target_with_no_sample_size_prints_no_interval(distilled, capsys):
    calibrated = bayesmill.calibrate(distilled, {"cycles": {"Yes": 0.286667}})
    print_rows(marginals(calibrated).query("state == 'Yes'"))
    lines = {line.split()[0]: line.split()[3:] for line in capsys.readouterr().out.splitlines()}
    assert lines["cycles"] == ["-", "-", "0", "none:", "assumed", "exact"]
    assert float(lines["helmet"][0]) < float(lines["helmet"][1])


@pytest.mark.parametrize(
    ("variables", "name", "do", "expected"),
    [
        (["young", "cycles"], "cycles", "helmet", "population"),
        (["young", "cycles"], "cycles", "young", "population"),
        (["young", "cycles", "helmet"], "helmet", "young", "population"),
        (["young", "helmet"], "helmet", "young", "teacher"),
        (["cycles"], "cycles", "young", "teacher"),
        (["young", "cycles"], "cycles", "cycles", "teacher"),
    ],
)
def test_an_intervention_has_the_population_scope_where_respondents_determine_it(
    distilled, variables, name, do, expected
):
    respondents = {
        "questions": {question: 200 for question in variables if question != "young"},
        "variables": variables,
    }
    network = replace(distilled, metadata={"respondents": respondents})
    rows = bayesmill.query(network, name, do={do: "Yes"}, intervals=True)
    assert set(rows["interval_scope"]) == {expected}


@pytest.mark.parametrize(("do", "expected"), [("helmet", "population"), ("young", "teacher")])
def test_a_sampled_target_keeps_its_scope_unless_the_intervention_moves_it(distilled, do, expected):
    calibrated = bayesmill.calibrate(distilled, {"cycles": {"shares": {"Yes": 0.3}, "sample_size": 800}})
    assert set(bayesmill.query(calibrated, "cycles", do={do: "Yes"}, intervals=True)["interval_scope"]) == {expected}
