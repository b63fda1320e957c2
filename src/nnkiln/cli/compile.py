"""`nnkiln compile`."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import ModelFile, option, with_options
from nnkiln.driver.options import TO_PACKAGE, Options
from nnkiln.support import files
from nnkiln.support.errors import require

if TYPE_CHECKING:
    from nnkiln.backend.package.bundle import Bundle
    from nnkiln.backend.package.parts import Part


@with_options(TO_PACKAGE)
def compile(
    model: ModelFile,
    options: Options,
    output_dir: Annotated[
        Path | None, option("DIR", "Where to write the files.", "--output-dir", "-o")
    ] = None,
    input_dir: Annotated[
        Path | None, option("DIR", "The self-test's inputs, as for `nnkiln run`.")
    ] = None,
    depfile: Annotated[
        Path | None, option("FILE", "Write a rule for make or ninja that lists the files read.")
    ] = None,
    stdout: Annotated[
        Literal["header", "code", "params"] | None,
        typer.Option(help="Print this alone, and write no files."),
    ] = None,
) -> None:
    """Write a model as a header, a C or C++ source file and a parameter file.

    Example: nnkiln compile model.onnx -o out --dim seq=1..512
    """
    if (output_dir is None) == (stdout is None):
        raise typer.BadParameter("give either --output-dir DIR (-o DIR) or --stdout PART")
    require(
        options.self_test or not input_dir, "--input-dir is for the self-test", "add --self-test"
    )
    has_extras = options.cmake or options.library or options.self_test
    require(output_dir or not has_extras, "--cmake, --library and --self-test need -o DIR")
    require(output_dir or not depfile, "--depfile needs -o DIR")
    require(stdout != "params" or not options.embed, "with --embed the parameters are in the code")

    from nnkiln.cli import compile_report, tensor_files
    from nnkiln.driver.generate import generate, prepare

    if input_dir:
        options = replace(options, self_test=partial(tensor_files.read_inputs, folder=input_dir))
    if output_dir:
        if depfile:
            files.check_output(depfile, [model])
        bundle, written = generate(options, output_dir)
        if depfile:
            files.write(depfile, _make_rule(written, sorted(files.inputs())))
        feedback.say(compile_report.as_text(bundle, written, options.library))
    elif stdout:
        with files.mapping():
            _print(prepare(options), stdout)


def _make_rule(outputs: Iterable[Path], inputs: Iterable[Path]) -> bytes:
    def listed(paths: Iterable[Path]) -> str:
        return " ".join(re.sub("[ #]", r"\\\g<0>", x.as_posix()).replace("$", "$$") for x in paths)

    return os.fsencode(f"{listed(outputs)}: {listed(inputs)}\n")


def _print(bundle: Bundle, part: Part) -> None:
    is_fit = part != "params" or not sys.stdout.isatty()
    require(is_fit, "the parameters are binary", "send them to a file or a pipe")
    # A pipe cannot seek, and the parameter file's header is written last.
    bundle.write_part(part, buffer := io.BytesIO())
    files.check_unchanged()
    with files.attempting("write to standard output"):
        sys.stdout.buffer.write(buffer.getbuffer())
        sys.stdout.buffer.flush()
