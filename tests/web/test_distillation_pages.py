import io
import multiprocessing

import openpyxl
import pytest

import bayesmill
from bayesmill.errors import InputError
from bayesmill.report.rendering import render_template
from bayesmill.report.urls import UrlBuilder
from bayesmill.simulation.spec import SimulationSpec
from bayesmill.steps.distillation.pipeline import distill, plan_distillation, read_study, run_elicit_step
from bayesmill.steps.report import render_report
from bayesmill.steps.runs.published_run import PublishedRun
from bayesmill.steps.simulate import run_simulation
from bayesmill.store.open import open_store
from bayesmill.web import explorer_process
from bayesmill.web.pages import PageNotFoundError, PageRenderer
from benchmarks.bench_pages import allow_all
from benchmarks.endpoint import ScriptedEndpoint
from support.brute_force import enumerate_joint, enumerate_posterior
from support.html import HtmlPage, get_text
from support.scripted_models import ADVERSARIAL_TEXT, ScriptedModels
from support.studies import QUESTIONS, write_study

ADVERSARIAL_QUESTION = {
    "name": ADVERSARIAL_TEXT,
    "text": ADVERSARIAL_TEXT,
    "options": [ADVERSARIAL_TEXT, "01"],
    "parents": ["age"],
}
STUDY = {"teacher": "scripted/teacher", "budget": {"calls": 900}, "questions": [*QUESTIONS, ADVERSARIAL_QUESTION]}
# Variable indices: 0 region, 1 age, 2 sex, 3 uses_ai, 4 helpful, 5 rules, 6 ADVERSARIAL_QUESTION.


@pytest.fixture(scope="module")
def teacher():
    with ScriptedEndpoint(ScriptedModels(), priced=False) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment("scripted").items():
            patch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def run(teacher, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    return distill(write_study(directory, **STUDY), directory / "store", "small")


@pytest.fixture(scope="module")
def pages(run):
    return PageRenderer(run.store, UrlBuilder("/bayesmill"))


def open_explorer(pages, tool, **fields):
    page = HtmlPage(pages.render_explorer(allow_all, "small", tool, fields))
    page.assert_no_active_content()
    return page


def parse_shares(page, variable, population_index):
    return [float(shares[population_index].strip("<>%")) / 100 for shares in page.get_cards()[variable].values()]


def test_the_overview_shows_each_questions_fidelity_and_distinguishes_it_from_accuracy(run, pages):
    page = HtmlPage(pages.render_run(allow_all, "small"))
    fidelity = run.table("fidelity").query("split == 'holdout'").set_index("node")
    for name, row in zip(["uses_ai", "helpful", "rules", ADVERSARIAL_TEXT], page.get_rows("fidelity"), strict=False):
        assert row[0].startswith(name)
        assert float(row[3].split()[0]) == pytest.approx(fidelity.tvd[name], abs=5e-4)
    assert "copies its teacher, scripted/teacher . That says nothing of how well" in page.text
    assert "in sample" in page.get_rows("fidelity")[3][0]


def test_the_overview_renders_every_section_and_escapes_labels(run, pages):
    for html in (pages.render_run(allow_all, "small"), render_report(run)):
        page = HtmlPage(html)
        page.assert_no_active_content()
        edge_count = sum(len(run.network[name].parents) for name in run.network.names[3:])
        assert len(page.find_by_id("graph").findall(".//path")) == edge_count
        assert page.find_by_id("learning").findall(".//polyline")
        assert len(page.find_by_id("agreement").findall(".//figure")) == 4
        assert page.get_rows("effects")
        assert all(float(row[2].split()[0]) > 0 for row in page.get_rows("order") if row[0] != ADVERSARIAL_TEXT)
        assert list(page.get_cards()[ADVERSARIAL_TEXT]) == [ADVERSARIAL_TEXT, "01"]


def test_the_explorer_shows_the_marginals_and_the_posteriors(run, pages):
    page = open_explorer(pages, "answers", a5="2", a6="0")
    for name in ("age", "uses_ai"):
        assert parse_shares(page, name, 0) == pytest.approx(enumerate_posterior(run.network, [name]), abs=1e-3)
        assert parse_shares(page, name, 1) == pytest.approx(
            enumerate_posterior(run.network, [name], {"rules": "Fewer", ADVERSARIAL_TEXT: ADVERSARIAL_TEXT}), abs=1e-3
        )


def test_each_state_is_a_link_that_toggles_its_evidence(pages):
    card = open_explorer(pages, "answers", a1="2", a3="0").find_by_id("variable-3")
    links = [link.get("href") for link in card.findall(".//td/a")]
    assert links == [f"/bayesmill/runs/small/explorer/answers?{query}#variable-3" for query in ("a1=2", "a1=2&a3=1")]


def test_the_comparison_shows_the_posteriors_of_both_profiles(run, pages):
    page = open_explorer(pages, "profiles", a1="1", b1="2", b2="0")
    for population_index, given in enumerate([{"age": "old"}, {"age": "young", "sex": "F"}]):
        assert parse_shares(page, "rules", population_index) == pytest.approx(
            enumerate_posterior(run.network, ["rules"], given), abs=1e-3
        )
    assert "B: age = young, sex = F" in page.text


def test_a_scenario_meets_its_target_and_reweights_other_variables_without_a_causal_claim(run, pages):
    page = open_explorer(pages, "scenario", **{"t3.0": "85"})
    pair_joint = enumerate_joint(run.network).sum(axis=(0, 1, 2, 4, 6))
    expected = [0.85, 0.15] @ (pair_joint / pair_joint.sum(axis=1, keepdims=True))
    assert parse_shares(page, "uses_ai", 1) == pytest.approx([0.85, 0.15], abs=1e-3)
    assert parse_shares(page, "rules", 1) == pytest.approx(expected, abs=1e-3)
    assert "do not say what an intervention would cause" in get_text(page.find_by_id("moves"))


def test_a_held_variable_keeps_its_marginal(pages):
    page = open_explorer(pages, "scenario", **{"t3.0": "85", "h1": "on"})
    assert parse_shares(page, "age", 1) == pytest.approx(parse_shares(page, "age", 0), abs=2e-3)


@pytest.mark.parametrize(
    ("tool", "fields", "message"),
    [
        ("answers", {"a3": "1", "a4": "0"}, "probability zero"),
        ("profiles", {"b3": "1", "b4": "0"}, "Profile B"),
        ("answers", {"a3": "7"}, "a3 is '7', which is not a state index of uses_ai"),
        ("scenario", {"t3.0": "nan"}, "from 0 to 100"),
        ("scenario", {"t3.0": "<b>"}, "'<b>'"),
        ("scenario", {"t5.0": "70", "t5.1": "70"}, "rules"),
        ("scenario", {"t3.0": "10", "t4.2": "60"}, "helpful"),
        ("scenario", {"t3.0": "10", "h3": "on"}, "also held"),
    ],
)
def test_invalid_fields_show_an_error_and_keep_the_form(pages, tool, fields, message):
    page = open_explorer(pages, tool, **fields)
    assert message in page.get_alert_text()
    assert page.root.find(".//form") is not None
    assert not page.get_cards()


def test_a_timeout_terminates_the_worker_and_the_next_request_succeeds(pages, monkeypatch):
    open_explorer(pages, "answers")
    workers = set(multiprocessing.active_children())
    with monkeypatch.context() as patch:
        patch.setattr(explorer_process, "TIMEOUT_SECONDS", 0)
        assert "timed out after 0 seconds" in open_explorer(pages, "scenario", **{"t3.0": "70"}).get_alert_text()
    assert len(workers - set(multiprocessing.active_children())) == 1
    assert parse_shares(open_explorer(pages, "answers", a3="0"), "uses_ai", 1) == [1, 0]


def test_a_page_of_another_kind_of_run_is_not_found(pages):
    with pytest.raises(PageNotFoundError):
        pages.render_result_list(allow_all, "small", {})
    with pytest.raises(PageNotFoundError):
        pages.render_explorer(allow_all, "small", "other", {})


def test_an_active_run_shows_its_call_count_and_cost_and_has_no_report(teacher, tmp_path):
    store, initial_request_count = open_store(tmp_path / "store"), len(teacher.requests)
    run = plan_distillation(store, read_study(write_study(tmp_path, **STUDY)), "in-progress")
    run_elicit_step(run, "uses_ai")
    call_count, pages = len(teacher.requests) - initial_request_count, PageRenderer(store, UrlBuilder(""))
    (row,) = HtmlPage(pages.render_run_list(allow_all, {})).get_rows("under-way")
    assert row[-2].startswith(f"{call_count} of about ")
    assert float(row[-1].split()[0][1:]) == pytest.approx(call_count * 40e-5, rel=0.05)
    assert f"Calls {call_count} of about" in HtmlPage(pages.render_run(allow_all, "in-progress")).text
    with pytest.raises(InputError, match="has not finished"):
        render_report(run)


def test_an_empty_store_shows_the_empty_state(tmp_path):
    pages = PageRenderer(open_store(tmp_path), UrlBuilder(""))
    assert "No run has finished yet" in HtmlPage(pages.render_run_list(allow_all, {})).text


@pytest.mark.parametrize("scenario", [{}, {"steer": {"rules": {"More": 0.7}}}])
def test_a_simulation_shows_its_marginals_and_any_scenario_beside_them(run, scenario):
    page = HtmlPage(render_report(run_simulation(SimulationSpec(network="small", rows=100, **scenario), run.store)))
    page.assert_no_active_content()
    assert parse_shares(page, "rules", 0) == pytest.approx(enumerate_posterior(run.network, ["rules"]), abs=1e-3)
    if scenario:
        assert parse_shares(page, "rules", 1)[0] == pytest.approx(0.7, abs=1e-3)
        assert [row[:6] for row in page.get_rows("targets")] == [
            ["steer", "rules", "More", "everyone", "70.00%", "70.00%"]
        ]
    else:
        assert page.find_by_id("moves") is None


def test_a_simulation_with_a_context_table_shows_the_shares_of_its_rows(run, tmp_path):
    (panel := tmp_path / "panel.csv").write_text("sex\nF\nF\nF\nF\nM\n")
    simulation = run_simulation(SimulationSpec(network="small", rows=10, context=str(panel)), run.store)
    page = HtmlPage(render_report(simulation))
    assert [page.get_cards()["sex"][sex][-1] for sex in "FM"] == ["80.0%", "20.0%"]
    assert "Your people panel.csv" in page.text


def test_lost_calls_are_shown_separately_from_the_cost(run):
    template_name, context = PublishedRun(run.store, run.run_id).build_overview(None, None)
    assert "cut off" not in HtmlPage(render_template(template_name, **context)).text
    context["run"] = context["run"]._replace(lost_calls=4, lost_usd=0.5)
    text = HtmlPage(render_template(template_name, **context)).text
    assert "Up to 4 further calls" in text
    assert "charged up to $0.50 for them" in text


def test_the_crosstab_and_its_workbook_give_shares_among_those_asked(run, pages):
    assert "Select at least one break" in open_explorer(pages, "crosstab").text
    page = open_explorer(pages, "crosstab", q="4", c2="on")
    first_answer = run.network.states("helpful")[0]
    expected = [
        enumerate_posterior(run.network, ["helpful"], {"uses_ai": "Yes", **given})[0]
        for given in ({}, *({"sex": sex} for sex in run.network.states("sex")))
    ]
    (row,) = (row for row in page.get_rows("item-0") if row[0] == first_answer)
    assert [float(cell.partition("%")[0]) / 100 for cell in row[1:]] == pytest.approx(expected, abs=1e-3)
    assert page.root.find(".//a[@href='/bayesmill/runs/small/workbook?q=4&c2=on']") is not None

    workbook = openpyxl.load_workbook(io.BytesIO(pages.build_workbook(allow_all, "small", {"c2": "on"})))
    (row,) = (row for row in workbook["5 helpful"].values if row[0] == first_answer and isinstance(row[1], float))
    assert row[1:] == pytest.approx(expected, abs=1e-6)


def test_a_question_with_skip_logic_shows_shares_among_those_asked(run, pages):
    expected = enumerate_posterior(run.network, ["helpful"], {"uses_ai": "Yes"})[:-1]
    simulation = run_simulation(SimulationSpec(network="small", rows=0), run.store)
    for html in (pages.render_run(allow_all, "small"), render_report(simulation)):
        assert parse_shares(HtmlPage(html), "helpful", 0)[:-1] == pytest.approx(expected, abs=1e-3)
    stored = run.table("marginals").dropna(subset="share_among_asked")
    assert stored["share_among_asked"].tolist() == pytest.approx(expected)
    reference = bayesmill.crosstab(run.network, "helpful", "uses_ai").query("group == 'uses_ai=Yes'")[:-1]
    assert stored["low_among_asked"].tolist() == pytest.approx(reference["low"].tolist(), abs=0.01)


def test_the_comparison_shows_the_difference_among_those_asked(run, pages):
    cells = open_explorer(pages, "profiles", a1="1", b1="2").get_cards()["helpful"]
    first, second = (
        enumerate_posterior(run.network, ["helpful"], {"uses_ai": "Yes", "age": age}) for age in ("old", "young")
    )
    differences = [float(row[2].split()[0].replace("−", "-")) / 100 for row in cells.values()]
    assert differences[:-1] == pytest.approx((second - first)[:-1], abs=1e-3)
