"""A short way to write HTML and SVG trees."""

from xml.etree.ElementTree import Element


def tag(selector: str, /, *children: Element | str, **attributes: str) -> Element:
    """`tag("td.number.faint", "3", colspan="2")`. Underscores in attributes become hyphens."""
    name, *classes = selector.split(".")
    element = Element(name, {key.replace("_", "-"): value for key, value in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element
