from urllib.parse import parse_qsl, urlsplit

import pytest

import bayesmill
from bayesmill.report.urls import UrlBuilder
from bayesmill.store.open import open_store
from bayesmill.web.access import PageNotFoundError
from bayesmill.web.pages import PageRenderer
from benchmarks.bench_pages import allow_all
from benchmarks.endpoint import build_error_response
from support.html import HtmlPage, get_text
from support.nightly_runs import serve_nightly_models
from support.scripted_models import ADVERSARIAL_TEXT
from support.suites import build_suite, fake_endpoint  # noqa: F401


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    store = open_store(tmp_path_factory.mktemp("store"))
    with serve_nightly_models(store) as run_nightly_suite:
        run_nightly_suite("first")
        run_nightly_suite("hidden")
        run_nightly_suite("dropped", "ab", "Beta")
        run_nightly_suite("added", reuse="dropped", models=["fake/a", "fake/c"])
    return PageRenderer(store, UrlBuilder("/root"))


def deny_hidden(run_id, kind, name):
    return run_id != "hidden"


def find_link_query(html, text):
    link = next(link for link in HtmlPage(html).root.iter("a") if text in get_text(link))
    return dict(parse_qsl(urlsplit(link.get("href")).query))


def test_a_drift_notice_leads_to_the_two_replies(pages):
    overview, suite_page = pages.render_run(allow_all, "dropped"), pages.suites.render_suite(allow_all, "nightly")
    assert 'href="/root/suites/nightly"' in overview
    assert 'href="/root/suites/nightly"' in pages.render_run_list(allow_all, {})
    assert "provider changed from Alpha (100%) to Beta (100%)" in suite_page
    assert "restarted by drift" in suite_page
    query = find_link_query(overview, "right to wrong")
    assert query == find_link_query(suite_page, "right to wrong")
    assert (query["first"], query["second"], query["model"]) == ("hidden", "dropped", "fake/a")
    comparison = pages.suites.render_comparison(allow_all, query)
    assert "16 in all" in comparison
    text = HtmlPage(pages.suites.render_replies(allow_all, find_link_query(comparison, "P("))).text
    assert text.index("served by Alpha") < text.index("Final Answer") < text.index("served by Beta")
    assert ADVERSARIAL_TEXT in text


def test_reused_results_are_no_point_of_the_trend(pages):
    assert "reuses 16 results" in pages.render_run(allow_all, "added")
    tooltips = [title.text for title in HtmlPage(pages.suites.render_suite(allow_all, "nightly")).root.iter("title")]
    assert sum(tooltip.startswith("fake/a:") for tooltip in tooltips) == 3


def test_a_run_that_the_user_may_not_read_is_neither_shown_nor_counted(pages):
    def count_results(can_view):
        rows = HtmlPage(pages.suites.render_suite(can_view, "nightly")).root.iter("tr")
        return next(get_text(row[-2]) for row in rows if get_text(row[1]).startswith("fake/b"))

    assert (count_results(allow_all), count_results(deny_hidden)) == ("48", "32")
    for html in (pages.suites.render_suite(deny_hidden, "nightly"), pages.suites.render_comparison(deny_hidden, {})):
        assert "hidden" not in html.partition("<main>")[2].replace("aria-hidden", "")
    assert find_link_query(pages.render_run(deny_hidden, "dropped"), "right to wrong")["first"] == "first"
    assert "leaderboard.csv" in pages.render_downloads(allow_all, "dropped")
    query = {"first": "hidden", "second": "dropped", "first_result": "0-0-0", "second_result": "0-0-0"}
    for render in (pages.suites.render_comparison, pages.suites.render_replies):
        with pytest.raises(PageNotFoundError):
            render(deny_hidden, query)
    with pytest.raises(PageNotFoundError):
        pages.stream_file(deny_hidden, "dropped", "leaderboard.csv")
    with pytest.raises(PageNotFoundError):
        pages.suites.render_suite(lambda *run: False, "nightly")


def test_a_mistyped_model_leads_to_reuse(tmp_path, endpoint):
    endpoint.answer = lambda body: build_error_response(404, "No such model")
    run = bayesmill.evaluate(build_suite(), tmp_path, "typo")
    text = HtmlPage(PageRenderer(run.store, UrlBuilder("")).render_run(allow_all, "typo")).text
    assert "(No such model). Next step." in text
    assert "typo under Run to reuse" in text
