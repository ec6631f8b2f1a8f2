"""Collects the figures of a page as it is rendered, and renders each as a stand-alone SVG file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from unicodedata import east_asian_width

_MAX_NAME_LENGTH = 60


@dataclass(frozen=True)
class Figure:
    title: str
    #: The name of a template that extends `figure.html`, and its variables.
    template_name: str
    context: dict[str, Any]


@dataclass
class FigureCollection:
    #: Maps a file name to its URL. None if the page is not served.
    build_url: Callable[[str], str] | None = None
    #: By file name, in page order.
    figures: dict[str, Figure] = field(default_factory=dict)


# A context variable, because an imported Jinja macro cannot read the variables of its page.
_current_collection: ContextVar[FigureCollection | None] = ContextVar("figures", default=None)


@contextmanager
def collect_figures(build_url: Callable[[str], str] | None = None) -> Iterator[dict[str, Figure]]:
    """Yield a mapping that receives the figures of every page that is rendered inside the block."""
    with _current_collection.set(collection := FigureCollection(build_url)):
        yield collection.figures


def register_figure(title: str, template_name: str, **context: Any) -> str | None:
    """Add a figure to the current collection, and return its URL if it has one. Templates call this."""
    if (collection := _current_collection.get()) is None:
        return None
    stem = re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")[:_MAX_NAME_LENGTH] or "figure"
    filename = f"{len(collection.figures) + 1:02d}-{stem}.svg"
    collection.figures[filename] = Figure(title, template_name, context)
    return collection.build_url(filename) if collection.build_url else None


def estimate_text_width(texts: Iterable[str]) -> int:
    """Return the width in pixels that the widest of `texts` needs in a 12-pixel sans-serif font."""
    return max((sum(map(_estimate_character_width, text)) for text in texts), default=0)


def _estimate_character_width(character: str) -> int:
    if east_asian_width(character) in ("W", "F"):
        return 12
    return 10 if character.isupper() or character in "mw%" else 4 if character in " .,:/()fijlrt" else 7
