import json

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.network.model import Network
from bayesmill.network.nodes import TableNode, Variable
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.report import render_report
from bayesmill.steps.simulate import run_simulation
from support.html import HtmlPage


@pytest.fixture
def run(tmp_path):
    variable = Variable("answer", ("yes", "no", "skipped"), not_asked="skipped")
    bayesmill.save(Network((TableNode(variable, (), np.array([0.25, 0.25, 0.5])),)), path := tmp_path / "poll.json")
    targets = {"answer": {"shares": {"yes": 0.8}, "among": "asked"}}
    return run_simulation(SimulationSpec(network=str(path), rows=1000, steer=targets), tmp_path / "store")


def test_a_share_among_those_asked_excludes_the_variables_own_not_asked_state(run):
    answers = pd.read_parquet(json.loads(run.table("runs")["summary"][0])["population"])["answer"]
    expected = (answers[answers != "skipped"] == "yes").mean()
    assert HtmlPage(render_report(run)).get_rows("targets")[0][-1] == f"{expected:.2%}"


def test_a_share_among_those_asked_is_missing_if_the_scenario_network_was_deleted(run, tmp_path):
    (path,) = tmp_path.glob("store/scenarios/*/*.json")
    path.unlink()
    assert HtmlPage(render_report(run)).get_rows("targets")[0][-1] == "–"


def test_an_intervention_lists_only_the_descendants_as_changed(tmp_path):
    run = run_simulation(SimulationSpec(network="asia", rows=0, do={"lung": "yes"}), tmp_path)
    page = HtmlPage(render_report(run))
    assert {row[0] for row in page.get_rows("moves")} == {"either", "xray", "dysp"}
    assert "lung set for everyone" in page.text
