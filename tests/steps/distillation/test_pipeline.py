import json
from unittest.mock import AsyncMock

import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.network.formats import serialize_network
from bayesmill.steps.distillation import pipeline
from bayesmill.steps.distillation.planning import forecast_calls, plan_distillation
from bayesmill.steps.distillation.training import TeacherSession
from bayesmill.steps.distillation.workspace import DistillationWorkspace
from bayesmill.store.open import open_store
from support import studies
from support.brute_force import enumerate_posterior
from support.studies import QUESTIONS, TEACHER_CALLS, compute_true_probabilities, write_study

EXTRA_QUESTION = {"name": "extra", "text": "Anything else?", "options": ["Yes", "No"]}


@pytest.fixture(autouse=True)
def _clear_teacher_calls():
    TEACHER_CALLS.clear()


@pytest.fixture(autouse=True)
def _count_paid_calls_only(monkeypatch):
    """The teacher simulates a paid model here. `test_edited_teacher` covers the free calls that verify a function."""
    monkeypatch.setattr(TeacherSession, "verify_replies", AsyncMock())


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """A finished run, its study's path and the calls that it made."""
    directory = tmp_path_factory.mktemp("first")
    TEACHER_CALLS.clear()
    run = bayesmill.distill(write_study(directory), store=directory / "store", run_id="first")
    return run, directory / "study.yaml", list(TEACHER_CALLS)


def serialize_nodes(network):
    return serialize_network(bayesmill.Network(network.nodes), "n.json")


def test_the_network_recovers_the_teacher(first_run):
    network = first_run[0].network
    profile = {"region": "West", "age": "old", "sex": "F", "uses_ai": "Yes", "helpful": "Very"}
    assert enumerate_posterior(network, ["rules"], profile) == pytest.approx(
        compute_true_probabilities("rules", profile), abs=0.02
    )
    scores = first_run[0].table("fidelity").query("split == 'holdout'")
    assert scores["node"].dropna().tolist() == ["uses_ai", "helpful", "rules"]
    assert scores[["kl_skill", "spearman"]].min().min() > 0.97
    assert scores["held_out"].all()


def test_skipped_profiles_get_not_asked_and_cost_no_call(first_run):
    run, _, calls = first_run
    assert enumerate_posterior(run.network, ["helpful"], {"uses_ai": "No"}).tolist() == [0, 0, 0, 1]
    assert enumerate_posterior(run.network, ["helpful"], {"uses_ai": "Yes"})[3] == 0
    assert {dict(profile)["uses_ai"] for question, profile in calls if question == "helpful"} == {"Yes"}


def test_no_profile_is_paid_for_twice_or_both_trained_on_and_scored(first_run):
    run, path, calls = first_run
    replies = run.table("elicitations").drop_duplicates(["node", "split", "profile_id"])
    trained = replies["split"] == "train"
    assert not len(replies[trained].merge(replies[~trained], on=["node", "profile"]))
    assert len(calls) == len(set(calls)) == run.table("runs")["calls"].item()
    nodes = run.table("nodes").query("kind == 'question'")
    assert nodes["parameters"].tolist() == [7, 14, 22]
    assert trained.sum() == nodes["training_calls"].sum() == 2 * 43
    assert len(calls) <= forecast_calls(pipeline.read_study(path)).call_count == 2 * 43 + 3 * 8 + 20


def test_the_published_scores_follow_from_the_published_replies(first_run):
    run = first_run[0]
    rows = run.table("elicitations").query("split == 'reverse'")
    for (name, profile), reply in rows.groupby(["node", "profile"]):
        expected = enumerate_posterior(run.network, [name], json.loads(profile))
        assert reply["student"].tolist() == pytest.approx(expected[: len(reply)])
    replies = rows.assign(gap=(rows.adjusted - rows.student).abs() / 2).groupby(["node", "profile_id"])
    distance = np.average(replies["gap"].sum(), weights=replies["weight"].first())
    assert run.table("fidelity").query("split == 'reverse'")["tvd"].item() == pytest.approx(distance)


def test_the_learning_curve_ends_at_the_published_fidelity(first_run):
    curve = first_run[0].table("learning_curves").query("node.isna()")
    assert curve["multiple"].tolist() == [0.5, 1, 1.5, 2]
    assert curve["kl_skill"].iloc[0] < curve["kl_skill"].iloc[-1]
    assert curve["kl_skill"].iloc[-1] == first_run[0].table("fidelity").query("node.isna()")["kl_skill"].iloc[0]


def test_the_publication_records_its_origin_and_is_found_by_name(first_run):
    run, path, calls = first_run
    metadata = bayesmill.load("small", store=run.store).metadata
    assert (metadata["teacher"], metadata["seed"], metadata["calls"]) == (
        "python/support.studies:answer_profiles",
        3,
        len(calls),
    )
    assert set(metadata["prompts"]) == {"uses_ai", "helpful", "rules"}
    assert str(path.parent) not in json.dumps(metadata)
    shares = pd.read_parquet(path.parent / "store/tables/marginals").query("run_id == 'first' and variable == 'rules'")
    assert shares["share"].tolist() == pytest.approx(enumerate_posterior(run.network, ["rules"]), abs=0.005)


def test_separate_steps_give_the_same_network_and_are_idempotent(first_run, tmp_path):
    run = plan_distillation(open_store(tmp_path / "store"), pipeline.read_study(first_run[1]))
    for question in ["uses_ai", "uses_ai", "helpful", "rules", "helpful"]:
        pipeline.run_elicit_step(run, question)
        pipeline.run_fit_step(run, question)
    pipeline.run_fidelity_step(run)
    assert serialize_nodes(bayesmill.load(pipeline.run_publish_step(run))) == serialize_nodes(first_run[0].network)
    assert sorted(TEACHER_CALLS) == sorted(first_run[2])


def test_a_run_stopped_by_its_budget_resumes_to_the_same_network(first_run, tmp_path):
    with pytest.raises(bayesmill.Error, match="budget") as caught:
        bayesmill.distill(write_study(tmp_path, budget={"calls": 50}), store=tmp_path / "store", run_id="r")
    assert caught.value.is_resumable
    assert 0 < len(TEACHER_CALLS) <= 50
    assert not (tmp_path / "store/networks").exists()
    run = bayesmill.distill(write_study(tmp_path), store=tmp_path / "store", run_id="r")
    assert serialize_nodes(run.network) == serialize_nodes(first_run[0].network)
    assert sorted(TEACHER_CALLS) == sorted(first_run[2])


def test_a_finished_run_makes_no_call_and_rejects_another_study(first_run, tmp_path):
    run, path, _ = first_run
    assert bayesmill.distill(path, store=run.store, run_id="first").finished
    with pytest.raises(bayesmill.InputError, match="seed"):
        bayesmill.distill(write_study(tmp_path, seed=4), store=run.store, run_id="first")
    assert not TEACHER_CALLS


def test_reuse_pays_only_for_the_questions_that_changed(first_run, tmp_path):
    edited = [*QUESTIONS[:2], QUESTIONS[2] | {"text": "Stricter rules?"}, EXTRA_QUESTION]
    path = write_study(tmp_path, name="more", questions=edited, training={"holdout": 8, "reverse_holdout": 0})
    forecast = forecast_calls(pipeline.read_study(path, reuse="first"), first_run[0].store)
    run = bayesmill.distill(path, store=first_run[0].store, reuse="first")
    assert {question for question, _ in TEACHER_CALLS} <= {"rules", "extra"}
    assert len(TEACHER_CALLS) <= forecast.call_count
    assert forecast.stored_questions == ("uses_ai", "helpful")
    assert run.table("nodes").query("reused_from == 'first'")["node"].tolist() == ["uses_ai", "helpful"]
    assert (run.network.get_table("helpful") == first_run[0].network.get_table("helpful")).all()


def test_has_artifact_writes_nothing_and_copying_is_explicit(first_run, tmp_path):
    study = pipeline.read_study(write_study(tmp_path, name="copy"), reuse="first")
    workspace = DistillationWorkspace(plan_distillation(first_run[0].store, study))
    assert not workspace.has_artifact("uses_ai", "train")
    assert not workspace.run.list_files("teacher/")
    workspace.copy_reused_artifacts(["uses_ai"], "design")
    assert all(workspace.has_artifact("uses_ai", artifact) for artifact in ("design", "train", "holdout"))
    assert len(workspace.run.list_files("teacher/")) == 3

    workspace.write_profiles("rules", "design", [])
    workspace.copy_reused_artifacts(["rules"], "design")
    assert not workspace.has_artifact("rules", "train")


def test_a_refit_applies_a_new_topline_with_no_call_and_scores_the_fit_before_it(first_run, tmp_path):
    questions = [QUESTIONS[0], QUESTIONS[1], QUESTIONS[2] | {"topline": {"More": "70%"}}]
    run = bayesmill.distill(write_study(tmp_path, name="re", questions=questions), first_run[0].store, refit="first")
    assert not TEACHER_CALLS
    assert enumerate_posterior(run.network, ["rules"])[0] == pytest.approx(0.7, abs=0.001)
    assert run.table("fidelity")["kl_skill"].tolist() == first_run[0].table("fidelity")["kl_skill"].tolist()
    with pytest.raises(bayesmill.InputError, match="no replies that fit extra"):
        bayesmill.distill(
            write_study(tmp_path, questions=[*QUESTIONS, EXTRA_QUESTION]), first_run[0].store, refit="first"
        )


def test_more_training_after_a_refit_does_not_pay_again_for_the_first_runs_replies(first_run, tmp_path):
    run, _, calls = first_run
    bayesmill.distill(write_study(tmp_path, name="again"), run.store, "again", refit="first")
    training = {"multiple": 3, "holdout": 8, "reverse_holdout": 0}
    bayesmill.distill(write_study(tmp_path, name="longer", training=training), run.store, reuse="again")
    assert TEACHER_CALLS
    assert not set(TEACHER_CALLS) & set(calls)


def test_later_questions_are_sampled_from_the_calibrated_nodes(tmp_path):
    questions = [
        QUESTIONS[0] | {"topline": {"Yes": 1, "No": 0}},
        QUESTIONS[1] | {"topline": {"Not at all": 10, "Not sure": 20, "Very": 70}},
        QUESTIONS[2],
    ]
    run = bayesmill.distill(write_study(tmp_path, questions=questions), store=tmp_path / "store")
    assert {dict(profile)["uses_ai"] for question, profile in TEACHER_CALLS if question == "rules"} == {"Yes"}
    assert enumerate_posterior(run.network, ["helpful"]) == pytest.approx([0.1, 0.2, 0.7, 0], abs=0.001)


def test_a_node_with_few_profiles_is_scored_in_sample(tmp_path):
    path = write_study(tmp_path, context=None, questions=[QUESTIONS[0], QUESTIONS[2]])
    run = bayesmill.distill(path, store=tmp_path / "store")
    assert len(TEACHER_CALLS) == len(set(TEACHER_CALLS))
    assert not run.table("fidelity").query("split == 'holdout'")["held_out"].any()
    expected = compute_true_probabilities("rules", {"uses_ai": "No"})
    assert enumerate_posterior(run.network, ["rules"], {"uses_ai": "No"}) == pytest.approx(expected, abs=0.005)


def test_without_held_out_calls_there_are_no_scores(tmp_path):
    training = {"method": "reference", "multiple": 1, "holdout": 0, "reverse_holdout": 0}
    run = bayesmill.distill(write_study(tmp_path, training=training), store=tmp_path / "store")
    assert run.table("fidelity").empty
    assert run.table("elicitations").drop_duplicates(["node", "profile_id"])["weight"].sum() == 43


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"questions": [QUESTIONS[0], EXTRA_QUESTION | {"ask_if": {"age": "olde"}}]}, "Did you mean 'old'"),
        ({"questions": [QUESTIONS[0], EXTRA_QUESTION | {"topline": {"Yes": 0.9, "No": 0.5}}]}, "add up"),
        (
            {"questions": [*QUESTIONS[:2], EXTRA_QUESTION | {"ask_if": {"uses_ai": "No", "helpful": "Very"}}]},
            "have probability 0",
        ),
        ({"training": {"multiple": 0.01}}, "no training call"),
        ({"teacher": "openai/some-model"}, "budget"),
        ({"reuse": "absent"}, "Unknown run"),
    ],
)
def test_an_invalid_study_is_rejected_before_any_call(tmp_path, changes, message):
    with pytest.raises(bayesmill.InputError, match=message):
        bayesmill.distill(write_study(tmp_path, **changes), store=tmp_path / "store")
    assert not TEACHER_CALLS


def test_a_teacher_that_returns_zeros_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(studies, "compute_true_probabilities", lambda question, profile: np.zeros(2))
    with pytest.raises(bayesmill.Error, match="uses_ai"):
        bayesmill.distill(write_study(tmp_path), store=tmp_path / "store")
    assert not (tmp_path / "store/networks").exists()


def test_a_single_question_with_no_context_takes_one_call(tmp_path):
    run = bayesmill.distill(write_study(tmp_path, context=None, questions=[EXTRA_QUESTION]), store=tmp_path / "store")
    assert len(TEACHER_CALLS) == 1
    assert run.network.get_table("extra") == pytest.approx(compute_true_probabilities("extra", {}), abs=0.001)


def test_a_topline_infeasible_under_earlier_fits_stops_before_its_calls_and_keeps_replies(tmp_path):
    def write_topline_study(share):
        rule = {"options": ["More"], "when": {"uses_ai": ["No"]}}
        questions = [QUESTIONS[0], QUESTIONS[2] | {"impossible": [rule], "topline": {"More": share}}]
        return write_study(tmp_path, questions=questions)

    with pytest.raises(bayesmill.InputError, match=r"topline of rules.*reuse the run r"):
        bayesmill.distill(write_topline_study(0.99), tmp_path / "s", "r")
    assert {question for question, _ in TEACHER_CALLS} == {"uses_ai"}
    network = bayesmill.distill(write_topline_study(0.1), tmp_path / "s", reuse="r").network
    assert len(TEACHER_CALLS) == len(set(TEACHER_CALLS))
    assert enumerate_posterior(network, ["rules"])[0] == pytest.approx(0.1, abs=0.001)
    assert enumerate_posterior(network, ["rules"], {"uses_ai": "No"})[0] == 0


def test_an_infeasible_topline_is_rejected_by_the_dry_run_and_the_plan(tmp_path):
    constrained = QUESTIONS[2] | {
        "impossible": [{"options": ["More"], "when": {"sex": ["M"]}}],
        "topline": {"More": 0.9},
    }
    path = write_study(tmp_path, questions=[QUESTIONS[0], constrained])
    for start in (
        lambda: forecast_calls(pipeline.read_study(path)),
        lambda: bayesmill.distill(path, tmp_path / "s"),
    ):
        # The cells hold 252 women among 516 people.
        with pytest.raises(bayesmill.InputError, match=r"topline of rules.*'More' gets at most 48\.8%, not 90"):
            start()
    assert not TEACHER_CALLS
