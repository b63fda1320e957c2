"""nnc's command line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer

from nnkiln.cli import feedback
from nnkiln.cli.application import Command, launch, new_app
from nnkiln.cli.nnc.arguments import normalized
from nnkiln.cli.options import option, with_options
from nnkiln.driver.options import TO_COMPILE, Options
from nnkiln.frontends import detect
from nnkiln.support import files
from nnkiln.support.errors import located, require

_CPUS = {"x86-c++": "x86-64", "arm-c++": "generic"}
"""Our target for each of nnc's. They name no processor, so both have to run on any of its kind,
which for Arm includes 32-bit ones."""

app = new_app()


class _Command(Command):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Caffe2 is refused first, since it comes with flags of its own."""
        args = list(normalized(args))
        require(
            "--caffe2" not in args,
            "Caffe2 models are not supported",
            "convert the model to ONNX with PyTorch 1's caffe2.python.onnx, and give --onnx",
        )
        return super().parse_args(ctx, args)


def _target(name: str) -> str:
    require(
        name != "arm-gpu-c++",
        "the target arm-gpu-c++ is not supported: nnkiln writes code for CPUs only",
        "use --target arm-c++, with --cpu neon on AArch64; it needs no Arm Compute Library",
    )
    if name not in (*_CPUS, "interpreter"):
        raise typer.BadParameter(f"'{name}' is not one of {', '.join(_CPUS)}, interpreter")
    return name


@app.command(cls=_Command)
@feedback.with_feedback
@with_options(TO_COMPILE, without=("target",), also=("force",))
def nnc(
    nnmodel: Annotated[Path, option("FILE", "The model.", "--nnmodel", "-m")],
    options: Options,
    target: Annotated[
        str,
        typer.Option(metavar="x86-c++|arm-c++|interpreter", parser=_target, help="What to make."),
    ],
    onnx: Annotated[bool, typer.Option("--onnx", help="It is an ONNX model.")] = False,
    tflite: Annotated[bool, typer.Option("--tflite", help="It is a TFLite model.")] = False,
    caffe: Annotated[bool, typer.Option("--caffe", help="It is a Caffe model.")] = False,
    output: Annotated[str, option("NAME", "Starts the file names.", "--output", "-o")] = "nnmodel",
    output_dir: Annotated[Path, option("DIR", "Where to write.", "--output-dir", "-d")] = Path(),
    input_data_dir: Annotated[Path, option("DIR", "The interpreter's NAME.dat files.")] = Path(),
    _: Annotated[bool, typer.Option("-O", help="No effect: the code is always optimised.")] = False,
    dump: Annotated[
        bool, typer.Option("--dump", "-D", help="Write the graph after each pass.")
    ] = False,
    outputs_only: Annotated[
        bool, typer.Option("--outputs-only", help="No getters for inner tensors: faster code.")
    ] = False,
    cpu: Annotated[str | None, option("NAME", "One of nnkiln's targets, such as neon.")] = None,
) -> None:
    """Compile a model to NAME.h, NAME.cpp and NAME.params, or interpret it, as nnc does.

    Example: nnc --onnx -m model.onnx --target x86-c++ -o model -d out
    """
    flags = {detect.ONNX: onnx, detect.TFLITE: tflite, detect.CAFFE: caffe}
    if sum(flags.values()) != 1:
        raise typer.BadParameter("give exactly one of --onnx, --tflite and --caffe")
    source = options.open()
    with located(source.label):
        require(
            flags.get(source.format),
            f"the model's format is {source.format.title}, which is not what the flag says",
            f"give --{source.format.package}" if source.format in flags else "use `nnkiln compile`",
        )

    files.note_inputs(source.companions(options))

    from nnkiln.cli.nnc import backends

    if target == "interpreter":
        backends.interpret(options, input_data_dir, output_dir, dump)
    else:
        base = Path(f"{output_dir}/{output}")
        is_name = output.rpartition("/")[2].strip(".") and base.name.isprintable()
        require(is_name and not {'"', "\\"} & set(base.name), f"{output!r} cannot name a header")
        options = replace(options, target=cpu or _CPUS[target], name=base.name, lang="c++")
        options = replace(options, dump_ir=output_dir if dump else None)
        backends.generate(options, base.parent, not outputs_only)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    launch(app, "nnc", arguments, "see `nnc --help`")
