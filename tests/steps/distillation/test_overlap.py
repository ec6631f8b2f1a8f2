import bayesmill
from bayesmill.network.formats import serialize_network
from bayesmill.network.model import Network
from bayesmill.steps.distillation import pipeline
from bayesmill.store.open import open_store
from support.studies import QUESTIONS, write_study


def test_designs_do_not_wait_for_stored_fits_and_equal_those_of_separate_steps(tmp_path, monkeypatch):
    questions = [
        QUESTIONS[0],
        QUESTIONS[1] | {"topline": {"Not at all": 0.5, "Not sure": 0.3, "Very": 0.2}},
        QUESTIONS[2],
    ]
    path = write_study(tmp_path, questions=questions, training=None)
    stepwise = pipeline.plan_distillation(open_store(tmp_path / "store"), pipeline.read_study(path))
    for question in questions:
        pipeline.run_elicit_step(stepwise, question["name"])
        pipeline.run_fit_step(stepwise, question["name"])
    pipeline.run_fidelity_step(stepwise)
    expected = bayesmill.load(pipeline.run_publish_step(stepwise))
    finish_fit, design_counts = pipeline.finish_fit, []

    def count_designs_and_finish(workspace, pending):
        design_counts.append(sum(key.endswith("design.json") for key in workspace.run.list_files("teacher/")))
        finish_fit(workspace, pending)

    monkeypatch.setattr(pipeline, "finish_fit", count_designs_and_finish)
    run = bayesmill.distill(path, tmp_path / "store")
    assert design_counts == [2, 3, 6]
    assert len({serialize_network(Network(each.nodes), "x.json") for each in (run.network, expected)}) == 1
    for name in ("elicitations", "learning_curves"):
        assert run.table(name).drop(columns="run_id").equals(stepwise.table(name).drop(columns="run_id"))
