"""Parses a page into an element tree, so that tests can assert on its visible text."""

from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

_VOID_ELEMENTS = {"meta", "br", "input"}


class HtmlPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self._builder = TreeBuilder()
        self.feed(html)
        self.root = self._builder.close()

    def handle_starttag(self, tag, attributes):
        self._builder.start(tag, {name: value or "" for name, value in attributes})
        if tag in _VOID_ELEMENTS:
            self._builder.end(tag)

    def handle_endtag(self, tag):
        assert self._builder.end(tag).tag == tag, f"</{tag}> closes another element"

    def handle_data(self, data):
        self._builder.data(data)

    @property
    def text(self):
        return get_text(self.root.find(".//main"))

    def find_by_id(self, element_id):
        return self.root.find(f".//*[@id='{element_id}']")

    def get_rows(self, element_id=None):
        """Return the cell texts of each table row, excluding header rows."""
        container = self.find_by_id(element_id) if element_id else self.root
        return [cells for row in container.iter("tr") if (cells := [get_text(cell) for cell in row.findall("td")])]

    def get_cards(self):
        """Return a mapping of variable → state → the formatted share of each population."""
        sections = self.root.findall(".//div[@class='cards']/section")
        return {
            card.find("h3").text.strip(): {row[0]: row[2:] for row in self.get_rows(card.get("id"))}
            for card in sections
        }

    def get_alert_text(self):
        return get_text(self.root.find(".//*[@role='alert']"))

    def assert_no_active_content(self):
        """Assert that the page has no scripts, inline styles or external resources."""
        for element in self.root.iter():
            assert element.tag not in ("script", "link", "img", "iframe", "object", "embed", "image", "use")
            assert not [name for name in element.attrib if name in ("src", "style") or name.startswith("on")]
            assert element.get("href", "#").startswith(("#", "/"))
        assert "url(" not in self.root.find(".//style").text


def get_text(element):
    return " ".join(" ".join(element.itertext()).split())
