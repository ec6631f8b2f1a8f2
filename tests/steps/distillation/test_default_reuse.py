import pytest

import bayesmill
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.distillation.pipeline import forecast_calls, read_study
from support.calls import serve_endpoint
from support.scripted_models import ScriptedModels
from support.studies import QUESTIONS, write_study

STUDY = {"teacher": "fake/teacher", "budget": {"calls": 900}, "questions": QUESTIONS[:1]}


@pytest.fixture
def teacher(tmp_path):
    """The store holds one run, `first`."""
    with serve_endpoint(ScriptedModels(), priced=False) as server:
        bayesmill.distill(write_study(tmp_path, **STUDY), tmp_path / "store", "first")
        server.requests.clear()
        yield server


def test_a_corrected_study_pays_only_for_what_changed_and_resumes(teacher, tmp_path):
    path = write_study(tmp_path, **STUDY | {"questions": [QUESTIONS[0] | {"topline": {"Yes": 0.3}}]})
    assert "replies of the run first are reused" in forecast_calls(read_study(path), tmp_path / "store").text
    for run_id in ("second", "third", "second"):
        run = bayesmill.distill(path, tmp_path / "store", run_id)
    assert teacher.requests == []
    assert bayesmill.query(run.network, "uses_ai")["probability"][0] == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("change", [{"reuse": "none"}, {"name": "other"}, {"training": {"multiple": 3}}])
def test_fresh_replies_are_paid_for_on_request_or_for_another_study(teacher, tmp_path, change):
    run = bayesmill.distill(write_study(tmp_path, **STUDY | change), tmp_path / "store")
    assert run.table("nodes")["reused_from"].isna().all()
    assert teacher.requests


def test_a_simulation_takes_a_run_id_and_a_grouped_row_count(teacher, tmp_path):
    assert bayesmill.load("first", tmp_path / "store").name == "small"
    assert [SimulationSpec(network="first", rows=text).rows for text in ("100,000", "1 000 000")] == [10**5, 10**6]
    with pytest.raises(ValueError, match="rows"):
        SimulationSpec(network="first", rows="10,00")


@pytest.mark.parametrize(
    "change",
    [
        {"teacher": {"name": "fake/teacher", "max_tokens": 30_000}},
        {"teacher": {"name": "fake/teacher", "label": "Renamed"}},
        {"training": {"multiple": 2, "holdout": 8, "reverse_holdout": 20, "families": ["main_effects"]}},
    ],
)
def test_a_setting_that_changes_no_usable_reply_pays_nothing(teacher, tmp_path, change):
    run = bayesmill.distill(write_study(tmp_path, **STUDY | change), tmp_path / "store")
    assert teacher.requests == []
    assert run.table("nodes")["reused_from"].dropna().tolist() == ["first"]


def test_an_unfinished_question_keeps_its_replies_under_a_new_label(tmp_path):
    with serve_endpoint(ScriptedModels(), priced=False) as server:
        with pytest.raises(bayesmill.Error, match="budget"):
            bayesmill.distill(write_study(tmp_path, **STUDY | {"budget": {"calls": 5}}), tmp_path / "store")
        paid_prompts = [body["messages"] for body in server.requests]
        server.requests.clear()
        teacher = {"name": "fake/teacher", "label": "Renamed"}
        bayesmill.distill(write_study(tmp_path, **STUDY | {"teacher": teacher}), tmp_path / "store")
    assert len(paid_prompts) == 5
    assert [body for body in server.requests if body["messages"] in paid_prompts] == []
