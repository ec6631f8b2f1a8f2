"""The editor, the form that continues a run, and the links between runs, through Airflow's API app."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from bayesmill.airflow.run_ids import build_run_id
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.distillation.pipeline import distill
from bayesmill.steps.evaluation.pipeline import evaluate
from bayesmill.steps.runs.run import start_run
from bayesmill.steps.simulate import run_simulation
from bayesmill.store.open import open_store
from bayesmill.store.tables import read_runs_row, write_table
from support.airflow_server import make_project
from support.dag_runner import start_airflow_process
from support.editor_client import list_dag_runs, post_form, register_dags
from support.html import HtmlPage
from support.results_client import add_dag_run, get_page
from support.scripted_models import ADVERSARIAL_TEXT
from support.studies import QUESTIONS, write_study

EDITOR = "/bayesmill/studies/new"
STUDY = """\
# A comment, which is kept.
name: pets
population: adults
teacher: {name: unset/model, price: {input: 1, output: 2}}
budget: {usd: 3}
context:
  file: cells.csv
  attributes: [sex]
  weight: people
questions:
  - name: has_dog
    text: Do you have a dog?
    options: [Yes, No]
"""
CELLS = b"sex,people\nwomen,30\nmen,10\n"
SUITE = {"name": "nightly", "backend": "elimination", "models": ["baseline/prior"], "networks": [{"published": "asia"}]}
PASTED, STOPPED = build_run_id("distill", "by-hand"), build_run_id("distill", "stopped")


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("project"), {"nightly.yaml": yaml.safe_dump(SUITE)})
    store = open_store(project / "store")
    study = write_study(project / "include/studies", questions=QUESTIONS[:1], training={"method": "reference"})
    (project / "secret.csv").write_text("sex,people\nCANARY,1\n")
    run = distill(study, store, "version-1")
    start_run(store, "distill", "small", run.spec, identity={}, settings={}, inputs={}, run_id=PASTED)
    start_run(store, "distill", "other", run.spec, identity={}, settings={}, inputs={}, run_id=STOPPED)
    run_simulation(SimulationSpec(network="small", rows=0, name="baseline"), store, "simulation-1")
    run = evaluate(SUITE, store, "night-1")
    row = read_runs_row(store, run.run_date, run.run_id) | {"status": "incomplete", "missing": "1 over_budget"}
    write_table(store, "runs", run.run_date, run.run_id, [row])
    with start_airflow_process(project) as call:
        call(register_dags)
        call(add_dag_run, "distill", "stopped", "failed")
        yield SimpleNamespace(call=call, project=project, store=store)


def open_page(airflow, path, user="root", role="admin"):
    status, body, _ = airflow.call(get_page, path, user, role)
    assert status == 200
    return HtmlPage(body)


def read_fields(page, form_id="editor"):
    """Return what a browser would submit."""
    form = page.find_by_id(form_id)
    fields = {field.get("name"): field.get("value") for field in form.iter("input") if field.get("type") != "file"}
    fields |= {
        field.get("name"): field.text.removeprefix("\n").replace("\n", "\r\n") for field in form.iter("textarea")
    }
    for field in form.iter("select"):
        fields[field.get("name")] = next((option.get("value") for option in field if "selected" in option.attrib), "")
    return fields


def read_study(page):
    return read_fields(page)["study"].replace("\r\n", "\n")


def check_study(airflow, study=STUDY, files=None, fields=None, **options):
    return HtmlPage(airflow.call(post_form, EDITOR, {"study": study, **(fields or {})}, files, **options)[1])


def test_a_check_shows_levels_prompt_and_cost_and_start_triggers_once_as_the_user(airflow):
    keys, dag_runs = airflow.store.list_keys(), airflow.call(list_dag_runs)
    study = STUDY.replace("Do you have a dog?", yaml.safe_dump(ADVERSARIAL_TEXT, default_style='"', width=999).strip())
    files = {"context_upload": ("../My cells.csv", CELLS), "respondents_upload": ("pilot.csv", b"has_dog\nYes\nNo\n")}
    page = check_study(airflow, study, files)
    assert page.get_rows("levels") == [["sex", "men 25.0% women 75.0%"]]
    assert ADVERSARIAL_TEXT in page.find_by_id("prompt").text
    assert "Cost, at most $3.00" in page.text
    assert "unless the workers are set up for this: Unknown provider 'unset'" in page.text
    assert len(page.root.findall(".//script")) == 1
    edited = yaml.safe_load(read_study(page))
    assert Path(edited["context"]["file"]).read_bytes() == CELLS
    assert sorted(airflow.store.get_address(key) for key in set(airflow.store.list_keys()) - set(keys)) == [
        edited["context"]["file"],
        edited["respondents"]["file"],
    ]
    assert airflow.call(list_dag_runs) == dag_runs

    fields = read_fields(page) | {"action": "start"}
    responses = [airflow.call(post_form, EDITOR, fields, user="distill", role="user") for _ in range(2)]
    assert [status for status, _, _ in responses] == [303, 303]
    assert airflow.call(list_dag_runs) == [*dag_runs, ("distill", {"study": read_study(page)}, "distill", "distill")]
    progress = open_page(airflow, responses[0][2]["location"])
    assert "The DAG run is queued" in progress.text
    # No run is frozen yet, as after a failed `plan`.
    assert read_study(open_page(airflow, progress.root.find(".//a[@class='button']").get("href"))) == read_study(page)


def test_a_study_that_changed_after_its_check_is_checked_instead_of_started(airflow):
    dag_runs, fields = airflow.call(list_dag_runs), read_fields(check_study(airflow)) | {"action": "start"}
    page = check_study(airflow, fields=fields | {"study": STUDY.replace("usd: 3", "usd: 4, calls: 1")})
    assert "so it was not started" in page.text
    assert "`budget.calls` is 1, below the estimate" in page.text
    assert airflow.call(list_dag_runs) == dag_runs


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("  weight:", "  wieght:", "line 9 (context.wieght): Unknown key 'wieght'. Did you mean 'weight'?"),
        ("[sex]", "[gender]", "gender"),
        ("budget: {usd: 3}", "", "the run needs a budget"),
        ("unset/model", "python/os:abort", "cannot name a python/ model"),
        ("unset/model", "local//tmp", "cannot name a model directory"),
        ("cells.csv", "../../secret.csv", "only files in include/ or in the store"),
        ("name: pets", "name: pets\nrespondents: {file: absent.csv}", "absent.csv: No such file"),
        ("name: pets", "name: pets\nreuse: version-1", "not a distillation that you may read"),
    ],
)
def test_a_validation_error_is_reported_and_the_text_is_kept(airflow, old, new, expected):
    study = STUDY.replace(old, new)
    page = check_study(airflow, study, user="distill", role="user")
    assert expected in page.get_alert_text()
    assert (read_study(page), page.root.find(".//button[@value='start']")) == (study, None)
    assert "CANARY" not in page.text


def test_a_selected_file_has_the_limits_of_a_typed_one(airflow):
    page = check_study(airflow, fields={"context_file": str(airflow.project / "secret.csv")})
    assert "only files in include/ or in the store" in page.get_alert_text()


def test_an_upload_survives_invalid_yaml(airflow):
    page = check_study(airflow, STUDY.replace("[sex]", "[sex"), {"context_upload": ("a.csv", CELLS)})
    assert "not valid YAML" in page.get_alert_text()
    assert page.root.find(".//*[@role='alert']/pre").text == "  weight: people"
    page = check_study(airflow, fields=read_fields(page) | {"study": STUDY})
    assert page.get_rows("levels") == [["sex", "men 25.0% women 75.0%"]]


@pytest.mark.parametrize(
    ("upload", "patches", "expected"),
    [
        (("teacher.py", b"print()"), {}, "Its name must end in .csv"),
        (("large.csv", b"x" * (2**20 + 1)), {"bayesmill.web.editor.uploads.MAX_UPLOAD_MIB": 1}, "the limit is 1 MiB"),
        (("huge.csv", b"x" * 9000), {"bayesmill.airflow.results.editor_form._MAX_BODY_BYTES": 5000}, "larger than"),
    ],
    ids=["suffix", "file size", "body size"],
)
def test_a_rejected_upload_keeps_the_text_and_the_other_upload(airflow, upload, patches, expected):
    files = {"context_upload": ("a.csv", CELLS), "respondents_upload": upload}
    page = check_study(airflow, files=files, patches=patches)
    assert expected in page.get_alert_text()
    assert read_study(page).replace(yaml.safe_load(read_study(page))["context"]["file"], "cells.csv") == STUDY
    assert "uploads/a-" in read_study(page)
    assert not airflow.store.list_keys(f"uploads/{Path(upload[0]).stem}")


@pytest.mark.parametrize(
    ("options", "expected_status"),
    [
        ({"user": None}, 401),
        ({"user": "evaluate_nightly", "role": "viewer"}, 403),
        ({"headers": {"Sec-Fetch-Site": "cross-site", "Origin": "http://testserver"}}, 403),
        ({"headers": {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver:81"}}, 403),
        ({"headers": {"Origin": "http://testserver:81"}}, 403),
        ({"headers": {"Origin": "null"}}, 403),
        ({"headers": {}}, 403),
    ],
)
def test_a_write_needs_the_permission_and_the_same_origin(airflow, options, expected_status):
    start_fields = read_fields(check_study(airflow, headers={"Origin": "http://testserver"})) | {"action": "start"}
    keys, dag_runs = airflow.store.list_keys(), airflow.call(list_dag_runs)
    for arguments in (
        (EDITOR, {"study": STUDY}, {"context_upload": ("refused.csv", CELLS)}),
        (EDITOR, start_fields),
        ("/bayesmill/runs/night-1/continue", {"dag_run_id": start_fields["dag_run_id"]}),
    ):
        assert airflow.call(post_form, *arguments, **options)[0] == expected_status
    assert (airflow.store.list_keys(), airflow.call(list_dag_runs)) == (keys, dag_runs)


def test_a_viewer_is_offered_no_action(airflow):
    assert airflow.call(get_page, EDITOR, "distill")[0] == 403
    assert "New study" in open_page(airflow, "/bayesmill/").text
    assert "New study" not in open_page(airflow, "/bayesmill/", "distill", "viewer").text
    for run_id, dag_id in (("night-1", "evaluate_nightly"), (STOPPED, "distill")):
        assert "Continue this run" in open_page(airflow, f"/bayesmill/runs/{run_id}").text
        page = open_page(airflow, f"/bayesmill/runs/{run_id}", dag_id, "viewer")
        assert not page.root.findall(".//form[@method='post']") + page.root.findall(".//a[@class='button']")


def test_the_editor_starts_only_from_what_the_user_may_read(airflow):
    assert read_study(open_page(airflow, EDITOR)) == (airflow.project / "include/studies/study.yaml").read_text()
    assert (
        yaml.safe_load(read_study(open_page(airflow, f"{EDITOR}?source=run:version-1")))["questions"] == QUESTIONS[:1]
    )
    options = open_page(airflow, EDITOR, "distill", "user").root.findall(".//select[@name='source']//optgroup/option")
    assert [option.get("value") for option in options] == [f"run:{STOPPED}", f"run:{PASTED}"]
    for source in ("example:study.yaml", "run:version-1", "example:../../secret.csv"):
        assert airflow.call(get_page, f"{EDITOR}?source={source}", "distill", "user")[0] == 404


def test_versions_and_simulations_link_to_each_other_for_those_who_may_read_them(airflow):
    def list_linked_runs(run_id, *user):
        related = open_page(airflow, f"/bayesmill/runs/{run_id}", *user).find_by_id("related")
        return [] if related is None else [link.get("href").rpartition("/")[2] for link in related.iter("a")]

    assert list_linked_runs("version-1") == [PASTED, "simulation-1"]
    assert list_linked_runs("simulation-1") == [PASTED, "version-1"]
    assert list_linked_runs(PASTED) == ["version-1", "simulation-1"]
    assert list_linked_runs("version-1", "distill_small", "viewer") == []
    assert list_linked_runs("simulation-1", "simulate", "viewer") == []


def test_continuing_a_run_triggers_its_dag_once_with_the_new_budget(airflow):
    dag_runs, page = airflow.call(list_dag_runs), open_page(airflow, "/bayesmill/runs/night-1")
    path, fields = page.find_by_id("continue").get("action"), read_fields(page, "continue")
    status, body, _ = airflow.call(post_form, path, fields | {"budget_usd": "2,50"})
    assert (status, read_fields(HtmlPage(body), "continue")["budget_usd"]) == (422, "2,50")
    assert "valid number" in HtmlPage(body).get_alert_text()
    # The second form stands for another browser tab.
    for form in (fields, read_fields(HtmlPage(body), "continue")):
        status, _, headers = airflow.call(post_form, path, form | {"budget_usd": "2.50"})
        assert status == 303
    expected = ("evaluate_nightly", {"resume": "night-1", "budget_usd": "2.50"}, "root", "root")
    assert airflow.call(list_dag_runs) == [*dag_runs, expected]
    assert "The DAG run is queued" in open_page(airflow, headers["location"]).text


def test_a_check_that_times_out_keeps_the_text_and_the_upload(airflow):
    patches = {"bayesmill.airflow.results.editor_routes.CHECK_TIMEOUT_SECONDS": 0}
    page = check_study(airflow, files={"context_upload": ("a.csv", CELLS)}, patches=patches)
    assert "timed out" in page.get_alert_text()
    assert (read_study(page), Path(read_fields(page)["context_file"]).read_bytes()) == (STUDY, CELLS)
