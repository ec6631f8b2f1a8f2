"""Every plot on a page has a stand-alone SVG file with the same values."""

from urllib.parse import parse_qsl, urlsplit
from xml.etree import ElementTree

import pytest

import bayesmill
from bayesmill.report.urls import UrlBuilder
from bayesmill.store.open import open_store
from bayesmill.web.pages import PageNotFoundError, PageRenderer
from benchmarks.bench_pages import allow_all
from support.html import HtmlPage, get_text
from support.nightly_runs import serve_nightly_models
from support.studies import QUESTIONS, write_study

SVG = "{http://www.w3.org/2000/svg}"
RENDERERS = {
    "evaluation": lambda pages, query: pages.render_run(allow_all, "second"),
    "study": lambda pages, query: pages.render_run(allow_all, "study"),
    "experiment": lambda pages, query: pages.render_run(allow_all, "experiment"),
    "backtest": lambda pages, query: pages.render_run(allow_all, "backtest"),
    "suite": lambda pages, query: pages.suites.render_suite(allow_all, "nightly", query.get("figure")),
    "comparison": lambda pages, query: pages.suites.render_comparison(allow_all, query),
    "result": lambda pages, query: pages.render_result(allow_all, "first", query["id"], query.get("figure")),
    "scenario": lambda pages, query: pages.render_explorer(allow_all, "study", "scenario", query),
}
QUERIES = {"comparison": {"first": "first", "second": "second"}, "result": {"id": "0-0-0"}, "scenario": {"t3.0": "45"}}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    store = open_store((directory := tmp_path_factory.mktemp("project")) / "store")
    with serve_nightly_models(store) as run_nightly_suite:
        run_nightly_suite("first")
        run_nightly_suite("second", "ab")
    network = bayesmill.distill(write_study(directory), store, "study").network
    bayesmill.backtest(network, bayesmill.simulate(network, 200).to_pandas(), store=store, run_id="backtest")
    experiment = {"name": "message", "arms": {"control": None, "offer": "It is free."}, "before": "uses_ai"}
    study = write_study(directory, name="tested", questions=QUESTIONS[:1], experiment=experiment)
    bayesmill.distill(study, store, "experiment")
    return store


@pytest.fixture(scope="module")
def pages(store):
    return PageRenderer(store, UrlBuilder(""))


def download_figures(pages, page_name, element):
    for link in element.findall(".//a[@class='download']"):
        url = urlsplit(link.get("href"))
        if url.query:
            document = RENDERERS[page_name](pages, dict(parse_qsl(url.query)))
        else:
            _, _, run_id, _, filename = url.path.split("/")
            document = b"".join(pages.stream_file(allow_all, run_id, filename))
        yield ElementTree.fromstring(document)


@pytest.mark.parametrize("page_name", RENDERERS)
def test_every_section_with_a_plot_offers_it_with_all_its_rows(pages, page_name):
    page = HtmlPage(RENDERERS[page_name](pages, QUERIES.get(page_name, {})))
    sections = [section for section in page.root.iter("section") if section.find(".//svg") is not None]
    assert sections
    for section in sections:
        figures = list(download_figures(pages, page_name, section))
        assert figures, get_text(section)[:80]
        if points := section.findall(".//svg[@aria-hidden]/circle"):
            assert sum(len(figure.findall(f"{SVG}circle")) for figure in figures) == len(points)


def test_a_card_draws_shares_of_those_asked_to_scale(store, pages):
    card = HtmlPage(pages.render_run(allow_all, "study")).find_by_id("variable-4")
    (figure,) = download_figures(pages, "study", card)
    network = bayesmill.load("small", store)
    expected = bayesmill.query(network, "helpful", given={"uses_ai": "Yes"})["probability"][:3].tolist()
    widths = [float(rect.get("width")) for rect in figure.findall(f"{SVG}rect")[1:]]
    assert [bar / track for track, bar in zip(widths[::2], widths[1::2], strict=True)] == pytest.approx(
        expected, abs=1e-3
    )
    assert f"{expected[0]:.1%}" in get_text(figure)
    assert "shares of those asked" in get_text(figure)


def test_a_difference_is_drawn_at_its_tick(pages):
    section = HtmlPage(RENDERERS["comparison"](pages, QUERIES["comparison"])).root.find(".//section")
    (figure,) = download_figures(pages, "comparison", section)
    ticks = {text.text: text.get("x") for text in figure.findall(f"{SVG}text[@text-anchor='middle']")}
    assert [circle.get("cx") for circle in figure.iter(f"{SVG}circle")] == [ticks["−100.0"], ticks["0.0"]]


@pytest.mark.parametrize("page_name", ["suite", "comparison", "result", "scenario"])
@pytest.mark.parametrize("filename", ["", '"\r\n.svg', "99-none.svg"])
def test_an_unknown_figure_is_not_found(pages, page_name, filename):
    with pytest.raises(PageNotFoundError, match="has no figure"):
        RENDERERS[page_name](pages, QUERIES.get(page_name, {}) | {"figure": filename})
