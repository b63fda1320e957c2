"""`nnkiln inspect`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import AsJson, option, with_options
from nnkiln.driver.options import TO_COMPILE, Options
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located

if TYPE_CHECKING:
    from nnkiln.frontends.detect import Source
    from nnkiln.frontends.options import ModelOptions


@with_options(TO_COMPILE)
@files.mapping()
def inspect(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A model or a parameter file.")],
    options: Options,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, option("OUT", "Write a page with the graph, the memory plan and the cost.")
    ] = None,
) -> None:
    """Show a model's inputs, outputs, state, memory and layers.

    Of a model that cannot be compiled, it shows what the file lists, and what is missing.

    Example: nnkiln inspect model.onnx --target avx2 --html model.html
    """
    from nnkiln import targets
    from nnkiln.cli import findings, gnam_report, page, report
    from nnkiln.formats.gnam.binary import MAGIC

    targets.find(options.target)
    source, extra, as_text = options.open(), {}, not (as_json or html)
    if html:
        files.check_output(html, _companions(source, options))
    if source.starts_with(MAGIC):
        data = bytes(source.data)
        with located(source.label):
            if as_text:
                # One after the other, so that a truncated file still shows its header.
                feedback.answer(f"{gnam_report.header_text(data)}\n")
                feedback.answer(f"{gnam_report.body_text(data)}\n")
            extra["gnam"] = gnam_report.as_data(data)

    found = findings.examine(source, options)
    if html:
        files.write(html, page.as_html(file.name, found))
    if as_json:
        feedback.answer(json.dumps(report.as_data(found) | extra, indent=2))
    elif html:
        feedback.say(f"wrote {typer.format_filename(html)}")
    else:
        feedback.answer(report.as_text(found))


def _companions(source: Source, options: ModelOptions) -> list[Path]:
    """The model's other files. A parameter file has none; a missing one is reported later."""
    try:
        return source.companions(options)
    except NnkilnError:
        return []
