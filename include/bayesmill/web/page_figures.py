"""Serves the figures of a page that has no Downloads tab. A figure's URL is its page's, plus the parameter `figure`."""

from typing import Any
from urllib.parse import urlencode

from bayesmill.report.figures import collect_figures
from bayesmill.report.rendering import render_figure, render_template
from bayesmill.web.access import PageNotFoundError

FIGURE_PARAMETER = "figure"


def render_page_or_figure(template_name: str, page_url: str, figure_filename: str | None, /, **context: Any) -> str:
    """Return the HTML of the page at `page_url`, or the SVG of its figure `figure_filename` if that is not None."""
    prefix = page_url + ("&" if "?" in page_url else "?")
    with collect_figures(lambda filename: prefix + urlencode({FIGURE_PARAMETER: filename})) as figures:
        page = render_template(template_name, **context)
    if figure_filename is None:
        return page
    if figure_filename not in figures:
        raise PageNotFoundError(f"This page has no figure {figure_filename[:80]!r}.")
    return render_figure(figures[figure_filename])
