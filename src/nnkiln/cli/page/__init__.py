"""What `nnkiln inspect --html` writes: one page that has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from nnkiln.cli import report
from nnkiln.cli.findings import Findings
from nnkiln.cli.page import charts
from nnkiln.cli.page.graph import graph
from nnkiln.cli.page.markup import bar, tag
from nnkiln.formats.nnmp.description import Description

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_COSTLIEST = 8
_GRAPH_LEGEND = (
    "Fused layers share a step. A bar is the work of a layer's steps. A shape is what the last of "
    "them stores, which has its channels last and may be a band of rows."
)


def as_html(title: str, found: Findings) -> bytes:
    style = tag("style")
    style.text = resources.files(__name__).joinpath("style.css").read_text("ascii")
    head = (
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", f"{title}: nnkiln"),
        style,
    )
    body = tag("body", tag("h1", title), *_sections(found))
    page = tostring(tag("html", tag("head", *head), body, lang="en"), "unicode", method="html")
    return f"<!doctype html>\n{page}\n".encode()


def _sections(found: Findings) -> Iterator[Element]:
    summary, interface, details = report.tables(found)
    yield tag("div", _table(summary), _table(interface), kind="columns")
    if found.problem:
        yield tag("h2", "Why it cannot be compiled")
        yield tag("div", *(tag("div", line) for line in found.problem.splitlines()), kind="problem")
    about = found.layout.description if found.layout else None
    if about and about.steps:
        yield from _cost(about)
        peak = max(range(len(about.steps)), key=lambda at: about.steps[at].live_bytes)
        yield tag("h2", "Memory over time")
        yield tag(
            "p",
            "Each box is a buffer, at its offset in the arena. " * bool(found.occupied),
            f"The line is the bytes that are live: at most {about.steps[peak].live_bytes:,}, in ",
            tag("a", f"step {peak}", href=f"#step{peak}"),
            ".",
        )
        yield charts.memory_plan(about, found.occupied)
    if found.outline:
        yield tag("h2", "Graph")
        if about:
            yield tag("p", _GRAPH_LEGEND)
        yield graph(found.outline, about.steps if about else ())
    yield tag("h2", "Steps" if about else "Operators")
    yield _table(details, anchor="step" if about else "operator")


def _cost(about: Description) -> Iterator[Element]:
    steps = about.steps
    macs = [step.macs for step in steps]
    weights = [sum(block.bytes for block in step.parameters) for step in steps]
    yield tag("h2", "Where the cost is")
    rows, total = [], sum(macs)
    for at in sorted(range(len(steps)), key=lambda at: -macs[at])[:_COSTLIEST]:
        if macs[at]:
            link, share = tag("a", f"step {at}", href=f"#step{at}"), macs[at] / total
            layers = tag("div", ", ".join(steps[at].layers))
            cells = (link, steps[at].operation, bar(share), f"{share:.1%}", layers)
            rows.append(tag("tr", *(tag("td", cell) for cell in cells)))
    yield tag("table", *rows, kind="costliest")
    for amounts, unit in ((macs, "Multiply-accumulates"), (weights, "Bytes of weights")):
        if any(amounts):
            yield from (tag("h3", unit), charts.cost(steps, amounts, unit.lower()))


def _table(table: report.Table, anchor: str | None = None) -> Element:
    """With `anchor`, the first row is a heading, and links can go to the others."""
    rows = []
    for number, texts in enumerate(table.rows):
        cells = (
            tag("th" if anchor and not number else "td", text, kind="right" * (side == ">"))
            for text, side in zip(texts, table.alignments, strict=True)
        )
        rows.append(tag("tr", *cells, **({"id": f"{anchor}{number - 1}"} if anchor else {})))
    return tag("div", tag("table", *rows), kind="details" if anchor else "facts")
