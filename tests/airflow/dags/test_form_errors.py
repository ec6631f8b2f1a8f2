"""An invalid form fails the first task of any DAG."""

import pytest

from support.dag_outcomes import DATABASE_PASSWORD, assert_failed_at_once
from support.small_project import PAID_STUDY, STUDY


@pytest.mark.parametrize(
    ("dag_id", "form", "message"),
    [
        ("distill", {}, "'Study' is empty"),
        ("distill", {"study": PAID_STUDY.replace("options:", "optoins:", 1)}, "'Study', line 9"),
        ("distill", {"study": STUDY}, "cannot name a python/ model"),
        (
            "distill",
            {"study": PAID_STUDY.replace("cells.csv", "../../airflow_settings.yaml")},
            "only files in include/",
        ),
        ("distill_small", {"teacher": "python/teacher:other"}, "cannot name a python/ model"),
        ("distill_small", {"teacher": "local/../../plugins"}, "cannot name a model "),
        ("distill_small", {"teacher": "fake/teacher", "reuse": "none"}, "needs a budget"),
        ("distill_small", {"budget_usd": "2,50"}, "The field 'Budget in dollars'"),
        ("distill_small", {"resume": "nothing"}, "Unknown run 'nothing'"),
        ("evaluate_free", {"models": ["warehouse/model"], "budget_calls": 5}, "not of the type"),
        ("evaluate_free", {"budget_ussd": 1}, "Did you mean 'budget_usd'?"),
        ("evaluate_paid", {"budget_usd": "2,50"}, "not '2,50'"),
        ("simulate", {}, "'Network' is empty"),
        ("simulate", {"network": "small", "rows": "50.000"}, "as 50000"),
        ("simulate", {"network": "small", "given": "sex=F"}, "such as 'sex: Female' on each line"),
        ("simulate", {"network": "../network.bif"}, "only files in include/"),
        ("simulate", {"network": "small", "calibrate": "../targets.yaml"}, "only files in include/"),
        ("simulate", {"network": "small", "steer": "uses_ai: {Yse: 30%}"}, "Did you mean 'Yes'?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_form_fails_the_first_task_with_its_fix(airflow, endpoint, distilled, dag_id, form, message):
    outcome = airflow.run(dag_id, form)
    assert_failed_at_once(outcome, "plan", message)
    assert endpoint.requests == []
    assert DATABASE_PASSWORD not in outcome.log


def test_a_form_cannot_continue_the_run_of_another_dag(airflow, distilled):
    outcome = airflow.run("distill", {"resume": distilled.run_id, "budget_usd": 100})
    assert_failed_at_once(outcome, "plan", "belongs to the DAG distill_small")
