"""The distillation DAGs, and their approval of costs."""

import json

import pandas as pd
import pytest
from markdown_it import MarkdownIt

import bayesmill
from benchmarks.endpoint import API_KEY, build_error_response
from benchmarks.forecaster import forecast_shares
from support.dag_outcomes import assert_failed_at_once, assert_succeeded, get_listed_state, open_results_tab
from support.html import HtmlPage
from support.meal_kits import check_meal_kit_rules, write_meal_kit_study
from support.results_client import get_page, stop_dag_run
from support.small_project import PAID_STUDY, SHARE_USING_AI


def test_no_approval_is_offered_below_the_lowest_estimate(airflow, endpoint):
    costly = "{name: fake/costly, price: {input: 100000, output: 100000}}"
    outcome = airflow.run("distill", {"study": PAID_STUDY, "teacher": costly, "budget_usd": 6}, answer="Approve")
    assert_failed_at_once(outcome, "approve_cost", "below the lowest estimate")
    assert (outcome.approval, endpoint.requests) == ({}, [])


def test_a_study_is_distilled_node_by_node_with_no_approval_when_it_is_free(airflow, distilled):
    assert_succeeded(distilled)
    assert distilled.approval == {}
    network = bayesmill.load("small", airflow.store.location)
    assert bayesmill.query(network, "uses_ai").probability[0] == pytest.approx(SHARE_USING_AI, abs=0.03)


def test_a_network_is_announced_once_even_if_its_tasks_are_cleared(airflow, distilled):
    assert distilled.partition_keys == [distilled.run_id]
    cleared = airflow.run("distill_small", again=distilled)
    assert_succeeded(cleared)
    assert (cleared.run_id, cleared.partition_keys) == (distilled.run_id, [])


def test_a_pasted_study_of_unknown_cost_waits_for_approval_and_its_words_stay_text(airflow, endpoint):
    endpoint.priced = False
    words = "{{ 7*7 }} ``` ![x](x.png) <b>bold</b>"
    outcome = airflow.run("distill", {"study": PAID_STUDY.replace("More rules?", words)}, answer="Reject")
    assert_failed_at_once(outcome, "approve_cost", "rejected")
    assert get_listed_state(airflow, outcome) == "rejected"
    assert "Clear Task Instance to be asked again" in open_results_tab(airflow, outcome).text
    assert endpoint.requests == []
    assert outcome.pools["elicit_and_fit"] == "bayesmill_fake"

    page = MarkdownIt().render(outcome.approval["body"])
    assert "{{ 7*7 }} ``` ![x](x.png) &lt;b&gt;bold&lt;/b&gt;" in page
    assert "unknown cost" in page
    assert "500 calls" in page
    assert page.count('<code class="language-text">') == 2


def test_a_cleared_approval_shows_the_changed_budget(airflow, endpoint):
    endpoint.priced = False
    (path := airflow.project / "include/studies/raised.yaml").write_text(PAID_STUDY)
    rejected = airflow.run("distill_raised", answer="Reject")
    path.write_text(PAID_STUDY.replace("calls: 500", "calls: 9000"))
    cleared = airflow.run("distill_raised", again=rejected, answer="Reject")
    assert (cleared.failed, endpoint.requests) == (["approve_cost"], [])
    assert "9,000 calls" in cleared.approval["body"]


def test_an_approved_study_that_runs_out_of_budget_is_continued_without_pasting_it_again(airflow, endpoint):
    costly = "{name: fake/teacher, price: {input: 1, output: 1000}}"
    stopped = airflow.run("distill", {"study": PAID_STUDY, "teacher": costly, "budget_calls": 4}, answer="Approve")
    assert_failed_at_once(stopped, "elicit_and_fit", "Run to continue")
    assert "$" in stopped.approval["body"]
    assert len(endpoint.requests) == 4
    assert get_listed_state(airflow, stopped) == "failed"
    page = open_results_tab(airflow, stopped)
    assert "The budget of 4 calls cannot cover" in page.get_alert_text()
    assert "with its ID under Run to continue" in page.text
    assert page.get_rows("models") == [["fake/teacher", "4", "0", ""]]

    continued = airflow.run("distill", {"resume": stopped.run_id, "budget_calls": 500}, answer="Approve")
    assert_succeeded(continued)
    assert get_listed_state(airflow, stopped) == "complete"
    assert open_results_tab(airflow, stopped).find_by_id("execution") is None
    assert continued.partition_keys == [stopped.run_id]
    assert len({json.dumps(body) for body in endpoint.requests}) == len(endpoint.requests)
    assert airflow.table("runs", stopped).calls[0] == len(endpoint.requests)

    endpoint.requests, endpoint.priced = [], False
    calibrated = PAID_STUDY.replace("small", "refitted").replace("No]}", "No], topline: {Yes: 10%}}", 1)
    refitted = airflow.run("distill", {"study": calibrated, "refit": stopped.run_id})
    assert_succeeded(refitted)
    assert (refitted.approval, endpoint.requests) == ({}, [])
    network = bayesmill.load("refitted", airflow.store.location)
    assert bayesmill.query(network, "uses_ai").probability[0] == pytest.approx(0.1, abs=1e-3)


def test_a_mistyped_teacher_is_corrected_and_a_stopped_run_is_continued(airflow, endpoint):
    endpoint.faults = [build_error_response(404, "No such model") for _ in range(100)]
    outcome = airflow.run("distill", {"study": PAID_STUDY.replace("small", "mistyped")}, answer="Approve")
    text = open_results_tab(airflow, outcome).text
    assert "(No such model)" in text and "correct it and trigger distill again" in text
    # The scheduler may record a DAG run as a success after its last task was skipped.
    for state in ("failed", "success"):
        airflow.call(stop_dag_run, outcome, "fidelity", state)
        assert get_listed_state(airflow, outcome) == "stopped"
        assert "Next step. Continue this run" in open_results_tab(airflow, outcome).text


def test_a_study_with_respondents_is_backtested_and_its_page_links_to_that(airflow):
    (airflow.project / "include/studies/pilot.csv").write_text("sex,uses_ai\n" + "F,Yes\nM,No\nF,Yes\nM,Yes\n" * 40)
    study = PAID_STUDY.replace("small", "piloted") + "respondents: {file: pilot.csv}\n"
    outcome = airflow.run("distill", {"study": study}, answer="Approve")
    assert_succeeded(outcome)
    notice = open_results_tab(airflow, outcome).find_by_id("backtest")
    assert notice.find("b").text == "Backtest on 160 respondents, cross-validated."
    # This user may read only the DAG `distill`.
    page = HtmlPage(airflow.call(get_page, notice.find("a").get("href"), "distill")[1])
    assert "fitted again to 80 respondents" in page.text
    assert [link.get("href") for link in page.find_by_id("related").iter("a")] == [f"/bayesmill/runs/{outcome.run_id}"]


def test_a_cheap_teacher_needs_no_approval_and_a_bad_key_is_not_retried(airflow, endpoint):
    endpoint.priced, endpoint.faults = False, ["bad_key"] * 50
    cheap = "{name: fake/teacher, max_tokens: 100, price: {input: 1, output: 1}}"
    outcome = airflow.run("distill_small", {"teacher": cheap, "budget_usd": 1, "reuse": "none"})
    assert outcome.approval == {}
    assert_failed_at_once(outcome, "elicit_uses_ai", "key")
    assert outcome.pools["elicit_uses_ai"] == "bayesmill_fake"
    assert API_KEY not in outcome.log


def test_a_run_finishes_from_its_frozen_study_after_the_file_has_changed(airflow, endpoint):
    path = airflow.project / "include/studies/edited.yaml"
    path.write_text(PAID_STUDY.replace("name: small", "name: edited"))
    stopped = airflow.run("distill_edited", {"budget_calls": 0}, answer="Approve")
    path.write_text(PAID_STUDY.replace("uses_ai", "renamed"))
    assert_succeeded(airflow.run("distill_edited", {"resume": stopped.run_id, "budget_calls": 500}, answer="Approve"))
    assert "uses_ai" in bayesmill.load("edited", airflow.store.location).names


def test_a_questionnaire_with_every_type_is_distilled_and_simulated(airflow, endpoint, monkeypatch):
    monkeypatch.setattr(endpoint, "answer", forecast_shares)
    endpoint.priced = False
    path = write_meal_kit_study(airflow.project / "include/studies", teacher="fake/teacher")
    study = path.read_text()
    # Its own DAG would have 77 tasks. The form's DAG does the same work in 6.
    path.unlink()
    outcome = airflow.run("distill", {"study": study, "budget_calls": 2000}, answer="Approve")
    assert_succeeded(outcome)
    assert "28 items give 45 variables, of which 36 need calls" in outcome.approval["body"]
    assert set(airflow.table("lifts", outcome)["arm"]) == {"time", "price"}
    simulated = airflow.run("simulate", {"network": "meal-kits", "rows": "5000"})
    assert_succeeded(simulated)
    check_meal_kit_rules(pd.read_parquet(airflow.store.get_address(f"populations/meal-kits/{simulated.run_id}")))
