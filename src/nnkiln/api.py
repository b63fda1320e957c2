"""The functions that the package exports. Each imports only the stages that it needs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from nnkiln import files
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
    optimize: str | None = None,
    **options: Unpack[ModelOptions],
) -> Runner:
    """Compile a model to C, build that, and load it into this process. Builds are cached.

    `model` is the path of an ONNX, TFLite, Caffe or GNAM file, or an `onnx.ModelProto`. Large
    steps are split among `threads`. `winograd=False` keeps products direct, and
    `weights="float16"` stores float weights at half their size. `optimize` is "speed" or "memory".
    The model's options:

    - `input_shapes={"x": (1, 3, 224, 224)}` overrides the file's shapes; a string names a size.
    - `dims={"seq": (1, 512)}` lets a named size vary within bounds; a number fixes it.
    - `constants={"sr": 16000}` pins an input to a value.
    - `state={"h": "h_next"}` feeds an output back into an input, starting from zeros.
    - `output_tensors=["pool5"]` makes inner tensors outputs too.
    - `prototxt` is a Caffe model's definition, and `signature` chooses one of a TFLite model's.
    - `rounding="tflite-micro"` matches that runtime's integer kernels instead of LiteRT's.
    """
    from nnkiln.runtime.compiled import CompiledRunner

    tuning = Tuning(threads, winograd, weights, optimize)
    return CompiledRunner(Request.of(model, options), target, tuning)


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
    optimize: str | None = None,
    lang: str = "c",
    embed: bool = False,
    max_ram: int | None = None,
    cmake: bool = False,
    library: str | None = None,
    self_test: bool | Mapping[str, Any] = False,
    dump_ir: PathLike | None = None,
    force: bool = False,
    **options: Unpack[ModelOptions],
) -> list[Path]:
    """Write `<name>.h`, `<name>.c` and `<name>.params` into `out_dir`, and give their paths.

    `lang="c++"` makes the code `<name>.cpp`, with a class. With `embed` the weights are in the
    code, and there is no parameter file. It fails if the arena, the inputs and the outputs take
    more than `max_ram` bytes. `cmake` adds a CMakeLists.txt, `library` a "shared" or a "static"
    one, and `self_test` a program that checks stored vectors: seeded ones, or the inputs given.
    `dump_ir` is a folder for the graph after each pass. The other arguments are those of `compile`.

    A file that nnkiln did not write is replaced only with `force`, and an input never is. Files of
    an earlier call that do not fit the new code, such as its library, are removed.
    """
    from nnkiln.runtime import shipping

    inputs = (lambda _: self_test) if isinstance(self_test, Mapping) else bool(self_test)
    dumps = None if dump_ir is None else Path(dump_ir)
    order = shipping.Order(name, lang, embed, cmake, library, inputs, max_ram, dumps, force)
    tuning = Tuning(threads, winograd, weights, optimize)
    with files.session():
        request = Request.of(model, options)
        _, written = shipping.generate(request, target, tuning, order, Path(out_dir))
    return written
