"""Renders the templates with autoescaping. The Content-Security-Policy allows only their own style and script."""

import base64
import hashlib
import json
import re
import textwrap
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from bayesmill.report import formatting
from bayesmill.report.figures import Figure, estimate_text_width, register_figure
from bayesmill.report.graphs import BOX_HEIGHT

_STYLE_SHEET, _FRAME_SCRIPT = (
    (files(__package__) / "templates" / name).read_text(encoding="utf-8") for name in ("style.css", "frame.js")
)
_STYLE_HASH, _SCRIPT_HASH = (
    base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in (_STYLE_SHEET, _FRAME_SCRIPT)
)
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; script-src 'sha256-{_SCRIPT_HASH}'; form-action 'self'; "
    "base-uri 'none'"
)

#: The light-theme colour of each colour class, such as "c0" and "baseline dark".
_COLOURS = {
    selector.strip(" .").replace(".", " "): colour
    for selectors, colour in re.findall(r"([.\w, ]+) \{ --c: (?:light-dark\()?(#\w+)", _STYLE_SHEET)
    for selector in selectors.split(",")
}
# XML forbids these characters, even as references.
_INVALID_XML_PATTERN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

#: Registered as filters, and as globals so that a template can pass one to a macro.
_FORMATTERS = {name: function for name, function in vars(formatting).items() if name.startswith("format_")}

_environment = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(
    _FORMATTERS, truncate_text=formatting.truncate_text, wrap_text=textwrap.wrap, from_json=json.loads
)
_environment.tests.update(known=formatting.is_known, model_name_error=formatting.is_model_name_error)
_environment.globals.update(
    _FORMATTERS,
    STYLE_SHEET=Markup(_STYLE_SHEET),
    CONTENT_SECURITY_POLICY=CONTENT_SECURITY_POLICY,
    BOX_HEIGHT=BOX_HEIGHT,
    REFRESH_SECONDS=10,
    FRAME_SCRIPT=Markup(_FRAME_SCRIPT),
    COLOURS=_COLOURS,
    register_figure=register_figure,
    estimate_text_width=estimate_text_width,
)


def render_template(template_name: str, **context: Any) -> str:
    return _environment.get_template(f"{template_name}.html").render(context)


def render_figure(figure: Figure) -> str:
    """Return a stand-alone SVG document."""
    return _INVALID_XML_PATTERN.sub("", render_template(figure.template_name, title=figure.title, **figure.context))
