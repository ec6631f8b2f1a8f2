"""The evaluation DAGs."""

import json
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from benchmarks.endpoint import API_KEY
from support import dag_runner
from support.batch_server import serve_batches
from support.batch_suites import build_batch_suite
from support.dag_outcomes import assert_failed_at_once, assert_succeeded, open_results_tab
from support.small_project import FREE_SUITE, PAID_SUITE


def test_an_evaluation_publishes_its_tables_and_report(airflow):
    outcome = airflow.run("evaluate_free")
    assert_succeeded(outcome)
    results = airflow.table("results", outcome)
    assert results.groupby("model").size().to_dict() == {"baseline/exact": 6, "baseline/prior": 6}
    assert results[results.model == "baseline/exact"].correct.all()
    assert airflow.store.has_object(f"reports/{outcome.run_id}.html")
    assert set(outcome.pools.values()) == {"default_pool"}


def test_an_evaluation_out_of_budget_is_continued_from_the_form_and_pays_for_nothing_twice(airflow, endpoint):
    stopped = airflow.run("evaluate_paid", {"budget_calls": "5"})
    assert_failed_at_once(stopped, "check_drift", "budget ran out", f"{stopped.run_id} under 'Run to continue'")
    assert len(endpoint.requests) == 5
    text = open_results_tab(airflow, stopped).text
    assert "not covered by the budget" in text and "Run to continue" in text
    assert "--run-id" not in text and "over_budget" not in text

    continued = airflow.run("evaluate_paid", conf := {"resume": stopped.run_id, "budget_calls": 50})
    assert_succeeded(continued)
    assert airflow.table("results", stopped).status.tolist() == ["answered"] * 12
    assert continued.pools["ask[0]"] == continued.pools["ask[1]"] == "bayesmill_fake"

    assert_succeeded(airflow.run("evaluate_paid", conf, again=continued))
    assert len(endpoint.requests) == 12
    assert endpoint.headers["Authorization"] == f"Bearer {API_KEY}"


def test_a_continuing_dag_runs_id_continues_the_run_with_the_budget_raised_in_its_file(airflow, endpoint):
    (path := airflow.project / "include/suites/raised.yaml").write_text(PAID_SUITE.replace("size: 6", "size: 12"))
    stopped = airflow.run("evaluate_raised", {"budget_calls": 5})
    unchanged = airflow.run("evaluate_raised", {"resume": stopped.run_id})
    assert len(endpoint.requests) == 5

    path.write_text(path.read_text().replace("calls: 100", "calls: 200"))
    assert_succeeded(raised := airflow.run("evaluate_raised", {"resume": unchanged.dag_run_id}))
    assert len(endpoint.requests) == 12
    assert stopped.run_id in open_results_tab(airflow, raised).text


def test_a_run_is_graded_again_from_the_form_and_only_its_new_judge_is_paid(airflow, endpoint):
    (path := airflow.project / "include/suites/lenient.yaml").write_text(PAID_SUITE)
    first = airflow.run("evaluate_lenient")
    path.write_text(f"{PAID_SUITE}tolerance: 0.3\njudge: fake/judge\n")
    endpoint.requests = []
    again = airflow.run("evaluate_lenient", {"regrade": f" {first.run_id} "})
    assert_succeeded(again)
    before = airflow.table("results", first)
    assert airflow.table("results", again).correct.tolist() == ((before.answer - before.truth).abs() <= 0.3).tolist()
    assert {body["model"] for body in endpoint.requests} == {"judge"}
    assert again.pools["grade"] == "bayesmill_fake"
    assert (
        f"grades the replies of <code>{first.run_id}"
        in airflow.store.read_object(f"reports/{again.run_id}.html").decode()
    )


def test_a_run_is_reused_from_the_form_and_only_its_new_model_is_paid(airflow, endpoint):
    (airflow.project / "include/suites/growing.yaml").write_text(PAID_SUITE)
    first = airflow.run("evaluate_growing", {"models": ["fake/a"]})
    endpoint.requests = []
    second = airflow.run("evaluate_growing", {"models": ["fake/a", "fake/b"], "reuse": first.run_id})
    assert_succeeded(second)
    assert [body["model"] for body in endpoint.requests] == ["b"] * len(airflow.table("results", first))


def test_models_from_the_form_get_their_own_pools_and_a_key_reaches_no_log_or_xcom(airflow, endpoint):
    endpoint.faults = ["bad_key"] * 50
    outcome = airflow.run(
        "evaluate_free", {"models": ["baseline/exact", "", "{name: fake/a, label: a}"], "budget_usd": 1}
    )
    assert_failed_at_once(outcome, "check_drift", "outage")
    assert (outcome.pools["ask[0]"], outcome.pools["ask[1]"]) == ("default_pool", "bayesmill_fake")
    assert airflow.table("results", outcome).groupby("model").status.first().to_dict() == {
        "a": "provider_error",
        "baseline/exact": "answered",
    }
    stored = b"".join(airflow.store.read_object(key) for key in airflow.store.list_keys(""))
    assert API_KEY not in outcome.log + json.dumps(outcome.xcoms) + stored.decode("latin-1")
    assert max(len(json.dumps(value)) for value in outcome.xcoms) < 400


def test_a_task_is_rescheduled_while_its_batch_is_open(airflow):
    networks = [{"generate": {"nodes": 5, "treewidth": 2, "count": 2, "queries": 2}}]
    suite = build_batch_suite("openai", name="batch", networks=networks, replicates=1, shard_size=2)
    (airflow.project / "include/suites/batch.yaml").write_text(json.dumps(suite))
    with serve_batches() as server:
        server.polls_to_end, arguments = 1, ("evaluate_batch", server.build_environment())
        assert_succeeded(outcome := airflow.call(dag_runner.execute_batch_dag, *arguments))
        assert_succeeded(airflow.call(dag_runner.execute_batch_dag, *arguments, again=outcome))
    assert "In all: 4 calls, $" in outcome.log
    assert "UP_FOR_RESCHEDULE" in outcome.log
    assert outcome.tries["ask[0]"] == outcome.tries["ask[1]"] == 1
    assert [len(batch.bodies) for batch in server.batches] == [2, 2]
    assert airflow.table("runs", outcome).calls.tolist() == [4]


def test_a_broken_suite_fails_its_first_task_with_the_line(airflow):
    (airflow.project / "include/suites/broken.yaml").write_text(f"{FREE_SUITE}tolerance: much\n")
    assert_failed_at_once(outcome := airflow.run("evaluate_broken"), "plan", "broken.yaml, line 6")
    page = open_results_tab(airflow, outcome)
    assert "broken.yaml, line 6" in page.get_alert_text()
    assert "Correct that, and trigger evaluate_broken again" in page.text


@pytest.mark.parametrize(("minutes_late", "clear_count", "is_skipped"), [(1, 0, False), (60, 0, True), (60, 1, False)])
def test_a_scheduled_run_is_skipped_only_if_it_is_late(airflow, minutes_late, clear_count, is_skipped):
    due = datetime(2026, 3, 1, 2, tzinfo=UTC)
    dag_run = SimpleNamespace(
        run_type="scheduled", run_after=due, start_date=due + timedelta(minutes=minutes_late), clear_number=clear_count
    )
    assert airflow.call(dag_runner.is_missed, dag_run) == is_skipped
