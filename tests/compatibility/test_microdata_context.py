"""Networks and runs in which release 0.1.0 stored the exact joint of microdata."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.network.chains import multiply_chain
from bayesmill.steps.distillation.pipeline import run_publish_step
from bayesmill.steps.distillation.workspace import DistillationWorkspace
from bayesmill.steps.report import write_report
from bayesmill.steps.runs.run import open_run
from bayesmill.store.open import open_store
from benchmarks.endpoint import ScriptedEndpoint
from support.release_store import build_reply

PROJECT = Path(__file__).parent / "format_1/project"
RUN_ID = "study-interrupted"


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(PROJECT, tmp_path / "project"))
    with ScriptedEndpoint(build_reply) as endpoint:
        for name, value in endpoint.environment("fake").items():
            monkeypatch.setenv(name, value)
        yield endpoint


def test_a_stored_network_answers_for_a_combination_that_its_seed_file_lacked():
    workspace = DistillationWorkspace(open_run(open_store("store"), RUN_ID))
    network = replace(
        workspace.load_network(1), metadata={**workspace.plan.context.metadata, "study": workspace.run.spec["study"]}
    )
    names, joint = network.names[:3], multiply_chain(workspace.plan.context.nodes)
    cells = np.array(list(np.ndindex(joint.shape)))
    profiles = pd.DataFrame({name: np.array(network.states(name))[cells[:, axis]] for axis, name in enumerate(names)})
    expected = network.get_table("uses_ai").reshape(-1, 2)
    np.testing.assert_allclose(bayesmill.predict(network, profiles, "uses_ai"), expected, rtol=1e-12)
    unseen = np.flatnonzero(joint.ravel() == 0)[0]
    given = profiles.iloc[unseen].to_dict()
    np.testing.assert_allclose(bayesmill.query(network, "uses_ai", given)["probability"], expected[unseen])
    simulated = bayesmill.simulate(network, 20_000, given=given).to_pandas()
    assert (simulated["uses_ai"] == "Yes").mean() == pytest.approx(expected[unseen, 0], abs=0.015)


def test_stored_census_cells_keep_their_structural_zeros():
    network = bayesmill.load("store/networks/census/study-complete.json")
    with pytest.raises(bayesmill.ImpossibleEvidence):
        bayesmill.query(network, "rules", {"region": "North", "sex": "M", "age": "old"})


def test_a_changed_seed_file_does_not_resume():
    Path("panel.csv").write_text(Path("panel.csv").read_text().replace("East,F,34", "East,M,34"))
    with pytest.raises(bayesmill.InputError, match=r"changed: file\.context\.json"):
        bayesmill.distill("panel.yaml", "store", RUN_ID)


def test_a_refit_publishes_a_smoothed_context_with_no_call(server):
    bayesmill.distill("panel.yaml", "store", RUN_ID)
    request_count = len(server.requests)
    network = bayesmill.distill("panel.yaml", "store", refit=RUN_ID).network
    assert len(server.requests) == request_count
    assert multiply_chain(network.nodes[:3]).min() > 0


def test_a_resumed_run_and_its_refits_publish_no_real_record():
    fresh = bayesmill.distill("panel.yaml", "new-store")
    assert len(fresh.table("elicitations")) > 0
    resumed = bayesmill.distill("panel.yaml", "store", RUN_ID)
    refitted = bayesmill.distill("panel.yaml", "store", refit=RUN_ID)
    for run in (resumed, refitted, bayesmill.distill("panel.yaml", "store", refit=refitted.run_id)):
        np.testing.assert_allclose(multiply_chain(run.network.nodes[:3]), multiply_chain(fresh.network.nodes[:3]))
        assert bayesmill.query(run.network, "uses_ai")["probability"][0] == pytest.approx(0.4, abs=1e-5)
        assert run.network.metadata["prompts"]["uses_ai"] == fresh.network.metadata["prompts"]["uses_ai"]
        assert run.table("elicitations").empty
        assert run.run_id in Path(write_report(run)).read_text()


def test_a_stored_run_is_not_published_before_its_plan_step_has_run_again():
    with pytest.raises(bayesmill.InputError, match="Run its plan step again"):
        run_publish_step(open_run(open_store("store"), RUN_ID))
