"""What `nnkiln inspect --html` writes: one page that has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import jinja2

from nnkiln.cli import layer_table, report
from nnkiln.cli.feedback import printable
from nnkiln.cli.findings import Findings
from nnkiln.cli.page import charts
from nnkiln.cli.page.graph import lay_out
from nnkiln.formats.nnmp.description import StepRecord

_MAX_COSTLIEST = 8


def as_html(title: str, found: Findings) -> bytes:
    *facts, details = report.tables(found)
    about = found.layout.description if found.layout else None
    steps = about.steps if about else ()
    layers = {layer.name: layer for layer in found.layers}
    macs = {name: sum(steps[at].macs for at in layer.steps) for name, layer in layers.items()}
    ranked = sorted(filter(macs.get, macs), key=lambda name: -macs[name])[:_MAX_COSTLIEST]
    page = _template().render(
        title=title,
        found=found,
        facts=facts,
        details=details,
        rows=report.layer_rows(found) if about else map(layer_table.Row, details.rows[1:]),
        steps=steps,
        layers=layers,
        macs=macs,
        most_macs=max(macs.values(), default=0) or 1,
        costliest=[(macs[name] / sum(macs.values()), layers[name]) for name in ranked],
        cost_charts=_cost_charts(steps),
        memory_chart=about and charts.memory_plan(about, found.occupied),
        graph=found.outline and lay_out(found.outline),
    )
    return page.encode()


def _cost_charts(steps: Sequence[StepRecord]) -> Iterator[charts.Chart]:
    for amounts, unit in (
        ([step.macs for step in steps], "Multiply-accumulates"),
        ([step.weights_bytes for step in steps], "Bytes of weights"),
    ):
        if any(amounts):
            yield charts.cost(steps, amounts, unit)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        undefined=jinja2.StrictUndefined,
        autoescape=True,
        finalize=_displayed,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "count": "{:,}".format,
        "percent": "{:.1%}".format,
        "tensors": layer_table.tensors,
    }
    return environment.get_template("page.html.j2")


def _displayed(value: object) -> object:
    """Applied to each value before it is escaped. A macro's result is a subclass of `str`."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return printable(value) if type(value) is str else value
