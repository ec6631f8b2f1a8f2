"""Checks on the outcome of `dag_runner.execute_dag`, and on the run's pages."""

from urllib.parse import urlencode

from support.html import HtmlPage
from support.results_client import get_page

DATABASE_PASSWORD = "canary-database-password"


def assert_succeeded(outcome):
    assert set(outcome.states.values()) == {"success"}, outcome.log[-6000:]


def assert_failed_at_once(outcome, task, *phrases):
    assert outcome.failed == [task], outcome.log[-6000:]
    assert outcome.tries[task] == 1
    for phrase in phrases:
        assert phrase in outcome.log, outcome.log[-6000:]
    assert "bayesmill/steps" not in outcome.log


def open_results_tab(airflow, outcome):
    query = urlencode({"dag_id": outcome.dag_id, "dag_run_id": outcome.dag_run_id})
    return HtmlPage(airflow.call(get_page, f"/bayesmill/dag-run?{query}", "root", "admin")[1])


def get_listed_state(airflow, outcome):
    rows = HtmlPage(airflow.call(get_page, "/bayesmill/", "root", "admin")[1]).get_rows("runs")
    return next(row[3] for row in rows if row[0].endswith(outcome.run_id))
