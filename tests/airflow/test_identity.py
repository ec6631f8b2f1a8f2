from hypothesis import given
from hypothesis import strategies as st

from bayesmill.airflow.run_ids import build_dag_id, build_run_id, get_owner_dag_id
from bayesmill.store.runs import check_run_id

dag_ids = st.builds(build_dag_id, st.sampled_from(["evaluate", "distill"]), st.text(min_size=1, max_size=300))


@given(dag_ids | st.sampled_from(["distill", "simulate"]), st.text(min_size=1, max_size=250))
def test_any_dag_run_gets_a_valid_run_id_that_leads_back_to_its_dag(dag_id, dag_run_id):
    run_id = check_run_id(build_run_id(dag_id, dag_run_id))
    assert get_owner_dag_id(run_id, "distill", "a-name-that-the-form-chose") == dag_id


def test_dag_runs_in_the_same_second_get_different_runs():
    first, second = (build_run_id("distill", f"manual__2026-03-01T02:00:00.{part}+00:00") for part in ("1", "2"))
    assert first != second
    assert first.startswith("distill--20260301-020000-")


def test_a_dag_run_that_resumes_works_on_the_earlier_run():
    assert build_run_id("distill", "manual__1", {"resume": " earlier "}) == "earlier"
    assert build_run_id("distill", "manual__1", {"resume": None}) == build_run_id("distill", "manual__1")


def test_a_form_may_name_a_run_by_the_id_of_its_dag_run():
    earlier = "manual__2026-03-01T02:00:00.1+00:00"
    assert build_run_id("distill", "manual__1", {"resume": earlier}) == build_run_id("distill", earlier)


def test_a_studys_backtest_is_governed_by_the_dag_of_its_distillation():
    assert get_owner_dag_id(build_run_id("distill", "manual__1") + "-backtest", "backtest", "pilot") == "distill"
    assert get_owner_dag_id("first-backtest", "backtest", "pilot") == "distill_pilot"


def test_a_run_from_the_command_line_is_governed_by_the_dag_of_its_spec():
    assert get_owner_dag_id("nightly-20260301-020000-ab12", "evaluate", "nightly") == "evaluate_nightly"
    assert get_owner_dag_id("mine", "simulate", "anything") == "simulate"
