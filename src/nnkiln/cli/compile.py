"""`nnkiln compile`."""

from __future__ import annotations

import io
import re
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nnkiln.cli import feedback
from nnkiln.cli.application import Force
from nnkiln.cli.options import ModelFile, TargetName, option, with_model_options
from nnkiln.errors import require
from nnkiln.files import attempting
from nnkiln.request import ModelOptions, Request
from nnkiln.tuning import Tuning

if TYPE_CHECKING:
    from nnkiln.artifacts.bundle import Bundle, Part


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(?i)(\d{1,18}) ?(?:([KMG])i?)?B?", re.sub("[,_]", "", text))
    if not found:
        raise typer.BadParameter(f"write '{text}' like 65536, 64K or 2M")
    return int(found[1]) << 10 * " KMG".index((found[2] or " ").upper())


@with_model_options
def compile(
    model: ModelFile,
    options: ModelOptions,
    tuning: Tuning,
    output_dir: Annotated[
        Path | None, option("DIR", "Where to write the files.", "--output-dir", "-o")
    ] = None,
    name: Annotated[
        str, option("NAME", "Starts each file name and C identifier.", "--name")
    ] = "net",
    target: TargetName = "native",
    lang: Annotated[Literal["c", "c++"], typer.Option(help="C++ adds the class NNModel.")] = "c",
    embed: Annotated[bool, typer.Option("--embed", help="Put the weights in the code.")] = False,
    max_ram: Annotated[
        int | None,
        typer.Option(
            metavar="BYTES", parser=_bytes, help="Fail if arena, inputs and outputs take more."
        ),
    ] = None,
    cmake: Annotated[bool, typer.Option("--cmake", help="Add a CMakeLists.txt.")] = False,
    library: Annotated[
        Literal["shared", "static"] | None, typer.Option(help="Build a library too.")
    ] = None,
    self_test: Annotated[
        bool, typer.Option("--self-test", help="Add a program that checks stored vectors.")
    ] = False,
    input_dir: Annotated[
        Path | None, option("DIR", "The self-test's inputs, as for `nnkiln run`.")
    ] = None,
    stdout: Annotated[
        Literal["header", "code", "params"] | None,
        typer.Option(help="Print this alone, and write no files."),
    ] = None,
    dump_ir: Annotated[
        Path | None, option("DIR", "Write the graph after each pass, as text and Graphviz.")
    ] = None,
    force: Force = False,
) -> None:
    """Write a model as a header, a C or C++ source file and a parameter file.

    Example: nnkiln compile model.onnx -o out --dim seq=1..512
    """
    if (output_dir is None) == (stdout is None):
        raise typer.BadParameter("give either --output-dir DIR (-o DIR) or --stdout PART")
    require(self_test or not input_dir, "--input-dir is for the self-test", "add --self-test")
    has_extras = cmake or library or self_test
    require(output_dir or not has_extras, "--cmake, --library and --self-test need -o DIR")
    require(stdout != "params" or not embed, "with --embed the parameters are in the code")

    from nnkiln.cli import compile_report, tensor_files
    from nnkiln.runtime import shipping

    inputs = partial(tensor_files.read_inputs, folder=input_dir) if input_dir else self_test
    order = shipping.Order(name, lang, embed, cmake, library, inputs, max_ram, dump_ir, force)
    request = Request.of(model, options)
    if output_dir:
        bundle, written = shipping.generate(request, target, tuning, order, output_dir)
        feedback.say(compile_report.as_text(bundle, written, library))
    elif stdout:
        _print(shipping.prepare(request, target, tuning, order), stdout)


def _print(bundle: Bundle, part: Part) -> None:
    is_fit = part != "params" or not sys.stdout.isatty()
    require(is_fit, "the parameters are binary", "send them to a file or a pipe")
    # A pipe cannot seek, and the parameter file's header is written last.
    bundle.write_part(part, buffer := io.BytesIO())
    with attempting("write to standard output"):
        sys.stdout.buffer.write(buffer.getbuffer())
        sys.stdout.buffer.flush()
