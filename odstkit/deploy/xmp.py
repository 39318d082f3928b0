"""Add keywords to an XMP packet, and keep all else that it holds."""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
DUBLIN_CORE = "http://purl.org/dc/elements/1.1/"
HIERARCHIES = (
    ("http://ns.adobe.com/lightroom/1.0/", "hierarchicalSubject", "|"),
    ("http://www.digikam.org/ns/1.0/", "TagsList", "/"),
    ("http://ns.microsoft.com/photo/1.0/", "LastKeywordXMP", "/"),
)
"""Lists that programs read in place of dc:subject if a packet has them: each one's namespace, name and separator."""
BLANK = f'<x:xmpmeta xmlns:x="adobe:ns:meta/">\n<rdf:RDF xmlns:rdf="{RDF}">\n</rdf:RDF>\n</x:xmpmeta>'.encode()


def with_keywords(packet: bytes, keywords: Sequence[str]) -> bytes:
    """Add the keywords to dc:subject and to each other list that the packet has. Raises ValueError if it is no XMP."""
    root = _parse(packet)
    holders = _find(list(root.iter()), root, RDF, "RDF")
    if not holders:
        raise ValueError("it holds no RDF")
    holder, rdf = holders[0], holders[0].tag.removesuffix("RDF")
    descriptions = _find(list(holder), root, RDF, "Description")
    properties = [each for description in descriptions for each in description]
    subjects = _find(properties, root, DUBLIN_CORE, "subject")
    if not subjects:
        about = descriptions[0].get(f"{rdf}about", "") if descriptions else ""  # All descriptions must agree on it.
        description = SubElement(holder, f"{rdf}Description", {f"{rdf}about": about, "xmlns:dc": DUBLIN_CORE})
        subjects = [SubElement(description, "dc:subject")]
    _extend(subjects[0], rdf, keywords)
    for namespace, name, separator in HIERARCHIES:
        for found in _find(properties, root, namespace, name):
            _extend(found, rdf, [keyword.replace(separator, "-") for keyword in keywords])
    return ElementTree.tostring(root, encoding="utf-8").replace(b"\r", b"&#13;") + b"\n"


def _parse(packet: bytes) -> Element:
    """Parse with each name's prefix left as it is written. ElementTree's own parser would give it another."""

    def refuse(*_: object) -> None:
        raise ValueError("it declares a document type")

    builder, parser = ElementTree.TreeBuilder(insert_comments=True), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.CommentHandler = builder.data, builder.comment
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(packet.rstrip(b"\0"), True)
    except expat.ExpatError as error:
        raise ValueError(str(error)) from None
    return builder.close()


def _find(elements: list[Element], root: Element, namespace: str, name: str) -> list[Element]:
    """The `elements` of this name, under any prefix that the document gives the namespace."""
    declared = (key for each in root.iter() for key, value in each.items() if value == namespace)
    tags = {f"{key.removeprefix('xmlns:')}:{name}" for key in declared if key.startswith("xmlns:")}
    return [each for each in elements if each.tag in tags]


def _extend(keyword_list: Element, rdf: str, keywords: Sequence[str]) -> None:
    """Add the keywords that the list lacks. `rdf` is the prefix of RDF's names."""
    items = next((each for each in keyword_list if isinstance(each.tag, str)), None)
    if items is None:  # Some programs write a single keyword as plain text.
        keywords = [*filter(None, [(keyword_list.text or "").strip()]), *keywords]
        items, keyword_list.text = SubElement(keyword_list, f"{rdf}Bag"), None
    for keyword in keywords:
        if keyword not in [each.text for each in items]:
            SubElement(items, f"{rdf}li").text = keyword
