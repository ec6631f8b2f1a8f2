import logging
from itertools import count
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import bayesmill
from bayesmill.cli.evaluate import app
from bayesmill.evaluation.statistics.drift import DriftError
from bayesmill.steps.evaluation import pipeline
from bayesmill.steps.report import write_report
from bayesmill.steps.runs.run import open_run
from bayesmill.store.open import open_store
from benchmarks.endpoint import build_error_response
from support.suites import FAKE_MODEL, build_suite, fake_endpoint  # noqa: F401

CORRECT, WRONG = "Final Answer: 0.79", "Final Answer: 0.2"


def read_report(run):
    return Path(write_report(run)).read_text()


def run_command(spec, directory):
    (directory / "suite.yaml").write_text(yaml.safe_dump(spec))
    arguments = ["evaluate", str(directory / "suite.yaml"), "--store", str(directory), "--run-id", "run"]
    return CliRunner().invoke(app, arguments).stdout, open_run(open_store(directory), "run")


def test_every_summary_shows_truncations(tmp_path, endpoint, caplog):
    endpoint.answer = lambda body: {"content": "Let me think", "finish_reason": "length"}
    with caplog.at_level(logging.WARNING):
        output, run = run_command(build_suite(replicates=3), tmp_path)
    assert run.table("scores").truncated.tolist() == [3]
    assert "3 of 3 replies were truncated" in caplog.text
    assert "truncated" in output
    assert "3 truncated</span>" in read_report(run)


def test_a_model_with_three_of_forty_answers_is_not_ranked(tmp_path, endpoint):
    counters = {"sparse": count(), "full": count()}

    def respond_by_model(body):
        index = next(counters[body["model"]])
        if body["model"] == "sparse":
            return CORRECT if index < 3 else build_error_response(400, "Rejected")
        return CORRECT if index < 30 else WRONG

    endpoint.answer = respond_by_model
    output, run = run_command(build_suite(["fake/sparse", "fake/full"], replicates=40), tmp_path)
    scores = run.table("scores").set_index("model")
    assert scores.graded.to_dict() == {"fake/sparse": 3, "fake/full": 40}
    assert scores["rank"].dropna().to_dict() == {"fake/full": 1}
    for text in (output, read_report(run).partition('id="leaderboard"')[2]):
        assert text.index("fake/full") < text.index("fake/sparse") < text.rindex("not ranked")


def test_losing_fifteen_percent_of_the_answers_fails_the_check(tmp_path, endpoint):
    counter = count()
    endpoint.answer = lambda body: build_error_response(400, "Rejected") if next(counter) in (5, 10, 15) else CORRECT
    with pytest.raises(pipeline.MissingResultsError, match=r"outage\. 3 of 20"):
        pipeline.check_drift(bayesmill.evaluate(build_suite(replicates=20), tmp_path))


def test_a_drop_after_a_gap_stays_flagged_until_it_is_accepted(tmp_path, endpoint, monkeypatch):
    for package in ("evaluation.statistics", "steps.evaluation"):
        monkeypatch.setattr(f"bayesmill.{package}.drift.MAX_REFERENCE_RUNS", 2)

    def run_suite(reply, model=FAKE_MODEL, **keys):
        endpoint.answer = lambda body: reply
        run = bayesmill.evaluate(build_suite([model], replicates=10, **keys), tmp_path)
        return run, run.table("drift").verdict[0]

    run_suite(CORRECT)
    # The gap is longer than the reference.
    for _ in range(3):
        run_suite(CORRECT, "fake/other")
    (first, first_verdict), (second, second_verdict) = run_suite(WRONG), run_suite(WRONG)
    assert (first_verdict, second_verdict) == ("drift", "drift")
    with pytest.raises(DriftError, match=f"Flagged since {first.run_id}") as raised:
        pipeline.check_drift(second)
    assert run_suite(WRONG, accept_drift={FAKE_MODEL: "typo"})[1] == "drift"
    assert run_suite(WRONG, **yaml.safe_load(str(raised.value).splitlines()[-1]))[1] == "steady"
    assert run_suite(WRONG)[1] == "steady"


def test_an_unchecked_model_is_not_shown_under_steady(tmp_path, endpoint):
    bayesmill.evaluate(build_suite([FAKE_MODEL, "fake/other"]), tmp_path)
    page = read_report(
        bayesmill.evaluate(build_suite([FAKE_MODEL, {"name": "fake/other", "temperature": 1}]), tmp_path)
    )
    assert '<summary>Drift check <span class="badge warn">1 of 2 not checked' in page


def test_scripts_with_former_pgmpy_names_run(tmp_path, endpoint):
    modules = {
        "BayesianNetwork": "models",
        "BayesianModel": "models.BayesianModel",
        "DiscreteBayesianNetwork": "models",
    }
    endpoint.answer = lambda body: (
        f"""```python
from pgmpy.{modules[body["model"]]} import {body["model"]} as Model
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
model = Model([("A", "B")])
model.add_cpds(TabularCPD("A", 2, [[0.5], [0.5]]), TabularCPD("B", 2, [[0.21, 0.5], [0.79, 0.5]], ["A"], [2]))
print(VariableElimination(model).query(["B"], {{"A": 0}}).values[1])
```"""
    )
    run = bayesmill.evaluate(build_suite([f"fake/{name}" for name in modules], modes="code"), tmp_path)
    results = run.table("results")
    assert results.correct.all()
    assert results.former_names.fillna("").tolist() == ["BayesianNetwork", "BayesianModel", ""]
