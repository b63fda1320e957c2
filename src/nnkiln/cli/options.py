"""The arguments that several commands share."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import typer

from nnkiln.cli.feedback import showing_warnings
from nnkiln.errors import NnkilnError, require
from nnkiln.ir import size_parser
from nnkiln.request import ModelOptions
from nnkiln.tuning import Tuning

T = TypeVar("T")


def option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


ModelFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX, TFLite, Caffe or GNAM file.")
]
TargetName: TypeAlias = Annotated[
    str, option("NAME", "The processor to write code for, such as generic, avx2 or avx512.")
]
AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Repeated: TypeAlias = list[str] | None
InputFiles: TypeAlias = Annotated[
    Repeated, option("[NAME=]FILE", "An input's file, or one for all inputs.", "--input", "-i")
]


def parse_options(
    input_shape: Annotated[
        Repeated, option("NAME=1,3,224,224", "An input's shape. A word names a size for --dim.")
    ] = None,
    dim: Annotated[
        Repeated, option("NAME=1..512", "The bounds of a named size, or one number to fix it.")
    ] = None,
    constant: Annotated[
        Repeated, option("NAME=VALUE", "Pin an input to a number, a JSON list or a .npy file.")
    ] = None,
    state: Annotated[
        Repeated, option("INPUT=OUTPUT", "Feed an output back into an input, starting from zeros.")
    ] = None,
    output_tensor: Annotated[
        Repeated, option("NAME", "Make an inner tensor an output too; '*' is all of them.")
    ] = None,
    prototxt: Annotated[
        Path | None, option("FILE", "Caffe: the definition, if it is not beside the model.")
    ] = None,
    signature: Annotated[str | None, option("NAME", "TFLite: the signature to take.")] = None,
    rounding: Annotated[
        str | None, option("litert|tflite-micro", "TFLite: whose integer kernels to match.")
    ] = None,
) -> ModelOptions:
    return ModelOptions(
        input_shapes=_pairs("--input-shape", input_shape, _shape, "x=1,3,224,224"),
        dims=_pairs("--dim", dim, _bounds, "seq=128 or seq=1..512"),
        constants=_pairs("--constant", constant, _value, "sr=16000, v=[1,2] or v=values.npy"),
        state=_pairs("--state", state, str, "h=h_next"),
        output_tensors=output_tensor,
        prototxt=prototxt,
        signature=signature,
        rounding=rounding,
    )


def parse_tuning(
    threads: Annotated[int, option("N", "How many threads a run may use.")] = 1,
    winograd: Annotated[
        bool, typer.Option(help="Whether to save multiplications by Winograd's algorithms.")
    ] = True,
    weights: Annotated[str, option("float32|float16", "How to store float weights.")] = "float32",
    optimize: Annotated[
        str | None, option("speed|memory", "What to favour. Microcontrollers default to memory.")
    ] = None,
) -> Tuning:
    return Tuning(threads, winograd, weights, optimize)


_PARSERS: dict[str, Callable[..., object]] = {"tuning": parse_tuning, "options": parse_options}


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show a command's parameters `options` and `tuning` to Typer as those of their parsers."""
    shown = _parameters(command)
    groups = {name: _parameters(parse) for name, parse in _PARSERS.items() if name in shown}
    for name, group in groups.items():
        del shown[name]
        shown |= group

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def wrapper(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = _PARSERS[name](**{member: arguments.pop(member) for member in group})
        with showing_warnings():
            command(**arguments)

    wrapper.__signature__ = inspect.Signature([*shown.values()])  # type: ignore[attr-defined]
    wrapper.__annotations__ = {name: each.annotation for name, each in shown.items()}
    return wrapper


def _parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function, eval_str=True).parameters)


def _pairs(flag: str, given: Repeated, parse: Callable[[str], T], example: str) -> dict[str, T]:
    pairs: dict[str, T] = {}
    for text in given or ():
        name, _, value = text.rpartition("=")
        problem = (f"cannot make sense of {flag} {text}", f"write it like {example}")
        require(name, *problem)
        require(name not in pairs, f"{flag} is given twice for '{name}'")
        try:
            pairs[name] = parse(value)
        except ValueError as error:
            raise NnkilnError(*problem) from error
    return pairs


def _shape(text: str) -> tuple[int | str, ...]:
    inside = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    sizes = [size.strip() for size in inside.split(",") if size.strip()]
    return tuple(s if s.isidentifier() or size_parser.names_in(s) else int(s) for s in sizes)


def _bounds(text: str) -> tuple[int, int]:
    low, dots, high = text.partition("..")
    return int(low), int(high if dots else low)


def _value(text: str) -> object:
    from nnkiln.cli.tensor_formats import read_one

    return read_one(Path(text)) if text.lower().endswith(".npy") else json.loads(text)
