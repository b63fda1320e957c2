"""Builds HTML and SVG as a tree, so that a model's text can only ever be text."""

from __future__ import annotations

from xml.etree.ElementTree import Element

from nnkiln.cli.feedback import printable


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """`kind` is the attribute `class`. In other attributes, `_` stands for `-`."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        element.set("class" if key == "kind" else key.replace("_", "-"), text)
    for item in content:
        if not isinstance(item, str):
            element.append(item)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + printable(item)
        else:
            element.text = (element.text or "") + printable(item)
    return element


def bar(share: float) -> Element:
    return tag("span", tag("span", style=f"width:{share:.1%}"), kind="bar")
