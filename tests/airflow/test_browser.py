"""A user's whole path in Chromium, against a real Airflow under a base URL, on an S3 store."""

import io
import re
from datetime import UTC, datetime
from urllib.parse import quote

import openpyxl
import pandas as pd
import pytest
import yaml
from playwright.sync_api import expect, sync_playwright

from bayesmill.airflow.local.client import AirflowClient
from bayesmill.airflow.run_ids import build_run_id
from bayesmill.steps.networks import load
from bayesmill.store.open import open_store
from benchmarks.endpoint import ScriptedEndpoint
from support.airflow_server import (
    make_project,
    serve_airflow,
    wait_for_approval,
    wait_for_dag,
    wait_for_end,
    wait_until,
)
from support.brute_force import enumerate_posterior
from support.nightly_runs import SUITE, serve_nightly_models
from support.programs import require_program
from support.s3 import BUCKET
from support.scripted_models import ADVERSARIAL_TEXT, ScriptedModels
from support.small_project import FREE_SUITE
from support.studies import QUESTIONS, write_study

pytestmark = pytest.mark.outside
TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def teacher():
    # With no listed price the cost is unknown, and so needs approval.
    with ScriptedEndpoint(ScriptedModels(), priced=False) as server:
        yield server


@pytest.fixture(scope="module")
def store(s3_server):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in s3_server.environment.items():
            patch.setenv(name, value)
        yield open_store(f"s3://{BUCKET}/browser")


@pytest.fixture(scope="module")
def run_nightly_suite(store):
    with serve_nightly_models(store) as run_nightly_suite:
        yield run_nightly_suite


@pytest.fixture(scope="module")
def airflow(tmp_path_factory, teacher, store, run_nightly_suite):
    """Inherits the environment that `store` and `run_nightly_suite` set."""
    project = make_project(tmp_path_factory.mktemp("project"), {"nightly.yaml": yaml.safe_dump(SUITE)})
    # The published network would start a simulation, which is no part of this path.
    (project / "dags/simulate.py").unlink()
    with serve_airflow(project, store.location, teacher.environment("scripted"), "/airflow") as instance:
        yield instance


@pytest.fixture
def page():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"), args=["--disable-gpu"])
        page = browser.new_context(viewport={"width": 1400, "height": 900}).new_page()
        page.context.set_default_timeout(TIMEOUT_MS)
        yield page
        browser.close()


def test_a_user_starts_approves_and_explores_a_distillation_without_a_terminal(airflow, teacher, page):
    fetched, browser_errors, results = [], [], page.frame_locator("iframe")
    page.on("request", lambda request: fetched.append(request))
    page.on("dialog", lambda dialog: browser_errors.append(dialog.message))
    page.on(
        "console", lambda message: "Content Security Policy" in message.text and browser_errors.append(message.text)
    )
    client = AirflowClient(airflow)

    assert page.goto(f"{airflow.url}/bayesmill").status == 401
    expect(page.locator("main")).to_contain_text("These pages need an Airflow login")
    page.get_by_role("link", name="Log in to Airflow").click()
    log_in(page, airflow, "admin")
    expect(page.get_by_role("link", name="New study")).to_be_visible()

    wait_for_dag(client, "distill")
    questions = [*QUESTIONS[:2], {**QUESTIONS[2], "text": ADVERSARIAL_TEXT}]
    study = write_study(airflow.project / "include/studies", teacher="scripted/teacher", questions=questions)
    pasted = study.read_text()
    study.unlink()
    check_trigger_form(page, airflow)
    start_study(page, airflow, pasted + "budget: {calls: 500}\n")
    dag_run_id = client.get_json("/dags/distill/dagRuns")["dag_runs"][0]["dag_run_id"]
    dag_run = f"{airflow.url}/dags/distill/runs/{quote(dag_run_id, safe='')}"

    wait_for_approval(client, "distill", dag_run_id)
    expect(results.locator("#progress")).to_contain_text("awaiting approval")
    results.get_by_role("link", name="Review the cost").click()
    page.wait_for_url("**/approve_cost/required_actions")
    expect(page.get_by_role("button", name="Approve")).to_be_visible()
    page.goto(f"{dag_run}/tasks/approve_cost/details")
    page.get_by_role("link", name="Results").click()
    expect(results.locator("main")).to_contain_text("0 of about")
    page.get_by_role("button", name="Required Action (1)").click()
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Estimate.*500 calls.*Sample prompt", re.DOTALL))
    assert not teacher.requests
    with page.expect_response(lambda response: response.request.method == "PATCH"):
        page.get_by_role("button", name="Approve").click()
    assert wait_for_end(client, "distill", dag_run_id) == "success"

    page.goto(dag_run)
    page.get_by_role("link", name="Results").click()
    expect(results.locator("#fidelity")).to_contain_text("Whole study")
    expect(results.locator(".tile", has_text="Teacher calls")).to_contain_text(str(len(teacher.requests)))
    expect(results.locator("#variable-5")).to_contain_text(ADVERSARIAL_TEXT)
    # The style sheet applies only if the policy's hash is right.
    expect(results.locator("#graph")).to_have_css("border-radius", "12px")
    check_printing(page)
    check_explorer(results, load("small", airflow.store))

    page.reload()
    expect(results.get_by_label("uses_ai: Yes")).to_have_value("85")
    results.get_by_role("link", name="Crosstab").click()
    results.get_by_role("checkbox", name="sex").check()
    results.get_by_role("button", name="Show").click()
    workbook = download_file(page, results.get_by_role("link", name="Excel workbook"))
    assert "4 uses_ai" in openpyxl.load_workbook(workbook).sheetnames

    shared_link = page.url
    page.context.clear_cookies()
    address = page.frames[1].url
    refused = page.context.request.get(address)
    assert (refused.status, "uses_ai" in refused.text()) == (401, False)
    page.goto("about:blank")
    page.goto(shared_link)
    log_in(page, airflow, "viewer")
    expect(results.get_by_role("checkbox", name="sex")).to_be_checked()
    page.get_by_role("link", name="Bayesmill", exact=True).click()
    results.get_by_role("link", name="small").click()
    expect(results.locator("#fidelity")).to_be_visible()
    expect(results.get_by_role("link", name="Edit study")).to_have_count(0)

    assert not browser_errors
    assert all(request.url.startswith((airflow.url, "data:", "blob:")) for request in fetched)


def test_a_viewer_follows_a_drift_alarm_and_only_an_admin_continues_a_run(airflow, run_nightly_suite, page):
    run_nightly_suite("first")
    run_nightly_suite("dropped", "ab", "Beta")
    stopped = run_nightly_suite("stopped", models=["fake/b"], budget={"calls": 5})
    results, client = page.frame_locator("iframe"), AirflowClient(airflow)

    page.goto(f"{airflow.url}/plugin/bayesmill")
    log_in(page, airflow, "viewer")
    results.locator("#suites").get_by_role("link", name="nightly").click()
    expect(results.locator("#leaderboard")).to_contain_text("restarted by drift")
    expect(results.locator(".notice.bad")).to_contain_text("provider changed from Alpha")
    assert b"fake/a" in download_file(page, results.locator("#trend .download").first).read()
    results.get_by_role("link", name="went from right to wrong").click()
    expect(results.locator("#questions")).to_contain_text("16 in all")
    results.locator("#questions td a").first.click()
    expect(results.locator("section")).to_contain_text(["served by Alpha", "served by Beta"])

    stopped_url = f"{airflow.url}/bayesmill/runs/stopped"
    page.goto(stopped_url)
    expect(page.locator("#missing")).to_contain_text("11 not covered by the budget")
    expect(page.get_by_role("button", name="Continue this run")).to_have_count(0)
    page.get_by_role("link", name="Downloads").click()
    table = download_file(page, page.get_by_role("row", name="results").get_by_role("link", name="CSV"))
    assert pd.read_csv(table)["result_id"].tolist() == stopped.table("results")["result_id"].tolist()

    page.context.clear_cookies()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(stopped_url)
    page.get_by_role("link", name="Log in to Airflow").click()
    log_in(page, airflow, "admin")
    page.get_by_label("Budget in calls").fill("20")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    wait_for_dag(client, "evaluate_nightly")
    page.get_by_role("button", name="Continue this run").click()
    expect(page.locator("#progress")).to_be_visible()
    expect(page.locator(".tile", has_text="none missing")).to_be_visible(timeout=4 * TIMEOUT_MS)
    expect(page.locator(".tile", has_text="Calls").locator("b")).to_have_text("16")
    expect(page.locator("#execution, #missing")).to_have_count(0)


@pytest.mark.slow
def test_a_manual_run_leaves_the_schedule_off_and_logging_out_hides_its_results(tmp_path, page):
    project = make_project(tmp_path, {"nightly.yaml": FREE_SUITE})
    with serve_airflow(project) as airflow:
        client = AirflowClient(airflow)

        def list_runs(dag_id):
            return client.get_json(f"/dags/{dag_id}/dagRuns")["dag_runs"]

        wait_for_dag(client, "evaluate_nightly")
        # A schedule is added to a suite whose DAG is active, and it is due now.
        (project / "include/suites/nightly.yaml").write_text(f'{FREE_SUITE}schedule: "{datetime.now(UTC):%M} * * * *"')
        page.goto(airflow.url)
        log_in(page, airflow, "admin")
        expect(page.get_by_role("link", name="Bayesmill", exact=True)).to_be_visible()
        wait_for_dag(client, "schedule_nightly")
        page.goto(f"{airflow.url}/dags/evaluate_nightly")
        page.get_by_role("button", name="Trigger").first.click()
        page.get_by_role("dialog").get_by_role("button", name="Trigger").click()
        page.wait_for_url("**/runs/**")
        (manual,) = list_runs("evaluate_nightly")
        assert wait_for_end(client, "evaluate_nightly", manual["dag_run_id"]) == "success"
        assert client.get_json("/dags/schedule_nightly")["is_paused"]
        assert (len(list_runs("evaluate_nightly")), list_runs("schedule_nightly")) == (1, [])

        client.send_request("PATCH", "/dags/schedule_nightly", {"is_paused": False})
        (scheduled,) = wait_until(lambda: [run for run in list_runs("evaluate_nightly") if run["run_type"] != "manual"])
        assert wait_for_end(client, "evaluate_nightly", scheduled["dag_run_id"]) == "success"

        page.goto(f"{airflow.url}/bayesmill/runs/{build_run_id('evaluate_nightly', scheduled['dag_run_id'])}")
        expect(page.locator("main")).to_contain_text("baseline/exact")
        page.goto(f"{airflow.url}/api/v2/auth/logout")
        expect(page.locator("input[name=username]")).to_be_visible()
        while "/bayesmill/" not in page.url:
            page.go_back()
        expect(page.locator("main")).to_contain_text("These pages need an Airflow login", timeout=10_000)


def log_in(page, airflow, user):
    page.locator("input[name=username]").fill(user)
    page.locator("input[name=password]").fill(airflow.read_password(user))
    page.get_by_role("button", name="Sign in").click()


def download_file(page, link):
    with page.expect_download() as download:
        link.click()
    return io.BytesIO(download.value.path().read_bytes())


def check_printing(page):
    """The frame is under one sheet high, and a browser prints only the visible part of a frame."""
    assert page.pdf(format="A4").count(b"/Type /Page\n") >= 2
    expect(page.locator("#bayesmill-print")).to_have_count(0)


def check_trigger_form(page, airflow):
    page.goto(f"{airflow.url}/dags/distill")
    page.get_by_role("button", name="Trigger").first.click()
    form = page.get_by_role("dialog")
    # A number box would turn this into an empty field, and the run would take the study's budget.
    form.locator("#element_budget_usd").press_sequentially("2,50")
    expect(form.locator("#element_budget_usd")).to_have_value("2,50")


def start_study(page, airflow, study):
    editor = page.frame_locator("iframe")
    page.goto(airflow.url)
    page.get_by_role("link", name="Bayesmill", exact=True).click()
    editor.get_by_role("link", name="New study").click()
    editor.locator("#study").fill(study)
    editor.locator("[name=context_upload]").set_input_files(airflow.project / "include/studies/cells.csv")
    editor.get_by_role("button", name="Check").click()
    expect(editor.locator("#levels")).to_contain_text("North")
    editor.get_by_role("button", name="Start").click()
    expect(editor.locator("#execution")).to_be_visible()


def check_explorer(results, network):
    def read_shares(position):
        cells = results.locator(f"#variable-{position} td:nth-child(4)").all_inner_texts()
        return [float(text.strip("<>%")) / 100 for text in cells]

    def select_answers(**answers):
        for field, label in answers.items():
            results.locator(f"select[name={field}]").select_option(label=label)
        results.get_by_role("button", name="Show").click()

    results.get_by_role("link", name="Explorer").click()
    select_answers(a1="young")
    expect(results.locator(".legend")).to_contain_text("age = young")
    results.locator("#variable-3").get_by_role("link", name="No", exact=True).click()
    expect(results.locator(".legend")).to_contain_text("age = young, uses_ai = No")
    assert read_shares(5) == pytest.approx(
        enumerate_posterior(network, ["rules"], {"age": "young", "uses_ai": "No"}), abs=1e-3
    )
    select_answers(a4="Very")
    expect(results.get_by_role("alert")).to_contain_text("probability zero")

    results.get_by_role("link", name="Compare profiles").click()
    select_answers(a2="F", b2="M")
    expect(results.locator(".legend")).to_contain_text("B: sex = M")
    assert read_shares(5) == pytest.approx(enumerate_posterior(network, ["rules"], {"sex": "M"}), abs=1e-3)

    results.get_by_role("link", name="Try a scenario").click()
    results.locator("summary", has_text="uses_ai").click()
    results.get_by_label("uses_ai: Yes").fill("85")
    select_answers()
    expect(results.locator("#moves")).to_contain_text("What moved with the targets")
    assert read_shares(3) == pytest.approx([0.85, 0.15], abs=1e-3)
