"""An XML parser that records line numbers and rejects entity declarations."""

import html
import re
from dataclasses import dataclass, field
from xml.parsers import expat

from bayesmill.errors import InputError
from bayesmill.network.formats.builder import NetworkBuilder

MAX_DEPTH = 100
_FORBIDDEN_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
# aGrUM 2.1.0 to 2.2.1 writes a comment with single dashes, on one line. That is never valid XML.
_MALFORMED_COMMENT = re.compile(rb"<!-(?!-)[^<\n]*?->")


@dataclass(slots=True)
class XmlElement:
    #: In lower case, as are the keys of `attributes`.
    tag: str
    attributes: dict[str, str]
    line: int
    children: list[XmlElement] = field(default_factory=list)
    text_chunks: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        text = "".join(self.text_chunks)
        return text if self.attributes.get("xml:space") == "preserve" else text.strip()

    def find_children(self, *tags: str) -> list[XmlElement]:
        return [child for child in self.children if child.tag in tags]

    def get_only_child(self, tag: str, builder: NetworkBuilder) -> XmlElement:
        if len(children := self.find_children(tag)) != 1:
            raise builder.build_error(self.line, f"<{self.tag}> needs one <{tag}>, but has {len(children)}.")
        return children[0]


def parse_xml(data: bytes, root_tag: str, builder: NetworkBuilder) -> XmlElement:
    parser = expat.ParserCreate()
    stack = [XmlElement("", {}, 0)]

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if len(stack) > MAX_DEPTH:
            raise builder.build_error(parser.CurrentLineNumber, f"elements are nested more than {MAX_DEPTH} deep.")
        element = XmlElement(
            tag.lower(), {key.lower(): value for key, value in attributes.items()}, parser.CurrentLineNumber
        )
        stack[-1].children.append(element)
        stack.append(element)

    def reject_entity(name: str, *_: object) -> None:
        raise builder.build_error(
            parser.CurrentLineNumber, f"XML entities such as {name!r} are not expanded. Replace it with its value."
        )

    parser.buffer_text = True
    parser.StartElementHandler = start_element
    parser.EndElementHandler = lambda _: stack.pop()
    parser.CharacterDataHandler = lambda text: stack[-1].text_chunks.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = reject_entity
    try:
        parser.Parse(_MALFORMED_COMMENT.sub(b"", data), True)
    except expat.ExpatError as error:
        raise builder.build_error(
            error.lineno, f"the file is truncated or is not XML: {expat.ErrorString(error.code)}."
        ) from None
    except LookupError, ValueError:
        raise builder.build_error(
            1, "the encoding that the file declares is not supported. Save it as UTF-8."
        ) from None
    (element,) = stack[0].children
    if element.tag != root_tag:
        raise builder.build_error(
            element.line, f"expected <{root_tag}>, but found <{element.tag}>. Check the file's suffix."
        )
    return element


def format_text_element(tag: str, text: str, filename: str, attributes: str = "") -> str:
    """Return an element from which `parse_xml` recovers exactly `text`."""
    if _FORBIDDEN_CHARACTERS.search(text):
        raise InputError(f"{filename} cannot hold the control character in {text!r}. Save it as .json, .bif or .net.")
    if text != text.strip():
        attributes += ' xml:space="preserve"'
    escaped = html.escape(text, quote=False).replace("\r", "&#13;")
    return f"<{tag}{attributes}>{escaped}</{tag}>"
