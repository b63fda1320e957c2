"""The arguments that several commands share."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import typer

from nnkiln.cli.feedback import showing_warnings
from nnkiln.driver.options import TO_PACKAGE, Options
from nnkiln.ir import size_parser
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.options import Option, declared

T = TypeVar("T")


def option(metavar: str, help: str, *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help)


ModelFile: TypeAlias = Annotated[
    Path, typer.Argument(metavar="MODEL", help="An ONNX, TFLite, Caffe or GNAM file.")
]
AsJson: TypeAlias = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Repeated: TypeAlias = list[str] | None
InputFiles: TypeAlias = Annotated[
    Repeated, option("[NAME=]FILE", "An input's file, or one for all inputs.", "--input", "-i")
]


def with_options(
    groups: tuple[type, ...], without: tuple[str, ...] = (), also: tuple[str, ...] = ()
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command a flag for each option of the groups, less `without` and plus `also`.

    The command receives their values as `options`. Its first parameter has to be the model.
    """
    flags = [each for each in declared(*groups) if each.name not in without]
    flags += [each for each in declared(*TO_PACKAGE) if each.name in also]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        parameters = dict(inspect.signature(command, eval_str=True).parameters)
        del parameters["options"]
        model = next(iter(parameters))
        parameters |= {each.name: _flag(each) for each in flags}

        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def wrapper(**arguments: Any) -> None:
            given = parsed({each.name: arguments.pop(each.name) for each in flags})
            with showing_warnings():
                command(options=Options.of(arguments[model], given), **arguments)

        wrapper.__signature__ = inspect.Signature([*parameters.values()])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {name: each.annotation for name, each in parameters.items()}
        return wrapper

    return decorate


def _flag(about: Option) -> inspect.Parameter:
    """The Typer parameter for an option. A switch that is on by default gets a `--no-` form."""
    is_repeated = isinstance(about.default, dict | tuple)
    kind = Repeated if is_repeated else bool if isinstance(about.default, bool) else about.type
    # `Options` checks choices and sizes, in plainer words.
    kind = str | None if about.choices or about.metavar == "BYTES" else kind
    name = _flag_name(about) + f"/--no-{about.name}" * (about.default is True)
    metavar = "|".join(about.choices) or about.metavar
    flag = typer.Option(name, metavar=metavar, help=about.help)
    return inspect.Parameter(
        about.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None if is_repeated else about.default,
        annotation=Annotated[kind, flag],
    )


def _flag_name(about: Option) -> str:
    return about.flag or f"--{about.name.replace('_', '-')}"


def parsed(typed: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were typed, by name, as a Python caller would give them."""
    flags = {each.name: _flag_name(each) for each in declared(*TO_PACKAGE)}
    return {
        name: _pairs(flags[name], given, *_PAIRS[name]) if name in _PAIRS else given
        for name, given in typed.items()
    }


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
    from nnkiln.formats.tensor_formats import read_one

    return read_one(Path(text)) if text.lower().endswith(".npy") else json.loads(text)


_PAIRS: dict[str, tuple[Callable[[str], Any], str]] = {
    "input_shapes": (_shape, "x=1,3,224,224"),
    "dims": (_bounds, "seq=128 or seq=1..512"),
    "constants": (_value, "sr=16000, v=[1,2] or v=values.npy"),
    "state": (str, "h=h_next"),
}
"""For each option that is typed as NAME=VALUE, how to read the value, and an example."""
