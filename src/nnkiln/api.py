"""The functions that the package exports. Each imports only the stages that it needs."""

from __future__ import annotations

from pathlib import Path
from typing import Unpack

from nnkiln.request import ModelLike, ModelOptions, PathLike, Request
from nnkiln.runtime.runner import Runner
from nnkiln.tuning import Tuning


def compile(
    model: ModelLike,
    *,
    target: str = "native",
    threads: int = 1,
    winograd: bool = True,
    weights: str = "float32",
    **options: Unpack[ModelOptions],
) -> Runner:
    """Compile a model to C, build that, and load it into this process. Builds are cached.

    `model` is the path of an ONNX, TFLite, Caffe or GNAM file, or an `onnx.ModelProto`. Large
    steps are split among `threads`. `winograd=False` keeps convolutions direct, and
    `weights="float16"` stores float weights at half their size. The model's options:

    - `input_shapes={"x": (1, 3, 224, 224)}` overrides the file's shapes; a string names a size.
    - `dims={"seq": (1, 512)}` lets a named size vary within bounds; a number fixes it.
    - `constants={"sr": 16000}` pins an input to a value.
    - `state={"h": "h_next"}` feeds an output back into an input, starting from zeros.
    - `prototxt` is a Caffe model's definition, and `signature` chooses one of a TFLite model's.
    - `rounding="tflite-micro"` matches that runtime's integer kernels instead of LiteRT's.
    """
    from nnkiln.runtime.compiled import CompiledRunner

    return CompiledRunner(Request.of(model, options), target, Tuning(threads, winograd, weights))


def interpret(model: ModelLike, **options: Unpack[ModelOptions]) -> Runner:
    """Like `compile`, but the model runs in NumPy, as it was imported, with no C compiler."""
    from nnkiln.runtime.interpreted import InterpretedRunner

    return InterpretedRunner(Request.of(model, options))


def generate(
    model: ModelLike,
    out_dir: PathLike,
    name: str = "net",
    *,
    target: str = "native",
    threads: int = 1,
    winograd: bool = True,
    weights: str = "float32",
    embed: bool = False,
    dump_ir: PathLike | None = None,
    **options: Unpack[ModelOptions],
) -> list[Path]:
    """Write `<name>.h`, `<name>.c` and `<name>.params` into `out_dir`, and give their paths.

    With `embed` the weights are in the C file, and there is no parameter file. `dump_ir` is a
    folder for the graph after each pass. The other arguments are those of `compile`.
    """
    from nnkiln import targets
    from nnkiln.artifacts import unit, writing
    from nnkiln.pipeline import compile_program

    unit.check_name(name)
    request, chosen = Request.of(model, options), targets.find(target)
    dumps = None if dump_ir is None else Path(dump_ir)
    tuning = Tuning(threads, winograd, weights)
    program = compile_program(request.open(), request.options, chosen, tuning, dumps)
    return writing.write(unit.Unit(program, name, embed), Path(out_dir))
