"""A model and its options as a user gives them, checked and put in one form."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar

from nnkiln import files
from nnkiln.errors import NnkilnError, require
from nnkiln.frontends import detect
from nnkiln.frontends.options import Options

if TYPE_CHECKING:
    from onnx import ModelProto

T = TypeVar("T")
PathLike: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = "PathLike | ModelProto"


class ModelOptions(TypedDict, total=False):
    """The keyword arguments that every entry point takes. `Options` says what each means."""

    input_shapes: Mapping[str, Iterable[int | str]] | None
    dims: Mapping[str, int | tuple[int, int]] | None
    constants: Mapping[str, Any] | None
    state: Mapping[str, str] | None
    output_tensors: Iterable[str] | None
    prototxt: PathLike | None
    signature: str | None
    rounding: str | None


@dataclass(frozen=True)
class Request:
    model: Path | bytes
    """A file, or a serialised ONNX model."""
    options: Options

    @staticmethod
    def of(model: ModelLike, given: ModelOptions) -> Request:
        known = ", ".join(ModelOptions.__annotations__)
        for name in given:
            is_known = name in ModelOptions.__annotations__
            require(is_known, f"there is no option '{name}'", f"the model options are {known}")
        prototxt = given.get("prototxt")
        options = Options(
            input_shapes=_entries(given, "input_shapes", _shape, "{'x': (1, 3, 224, 224)}"),
            dims=_entries(given, "dims", _bounds, "{'seq': (1, 512)}"),
            constants=_entries(given, "constants", lambda value: value, "{'sr': 16000}"),
            state=_entries(given, "state", str, "{'h': 'h_next'}"),
            output_tensors=_names(given.get("output_tensors") or ()),
            prototxt=None if prototxt is None else Path(prototxt),
            signature=given.get("signature"),
            rounding=given.get("rounding") or Options.rounding,
        )
        if isinstance(model, str | os.PathLike):
            return Request(Path(model), options)
        return Request(_serialised(model), options)

    def anchored(self) -> Request:
        """The same from any working folder, as in another process."""
        model, prototxt = self.model, self.options.prototxt
        return Request(
            model.absolute() if isinstance(model, Path) else model,
            replace(self.options, prototxt=prototxt and prototxt.absolute()),
        )

    def canonical(self) -> Request:
        """The same with each tensor under its own name, where an option gave it by an alias."""
        return Request(self.model, self.open().canonical(self.options))

    def open(self) -> detect.Source:
        if isinstance(self.model, Path):
            return detect.Source(files.read(self.model), self.model)
        return detect.Source(self.model, None)


def _entries(
    given: Mapping[str, Any], option: str, convert: Callable[[Any], T], example: str
) -> dict[str, T]:
    entries = given.get(option) or {}
    try:
        return {name: convert(value) for name, value in dict(entries).items()}
    except (TypeError, ValueError) as error:
        raise NnkilnError(f"{option} is {entries!r}", f"write it like {example}") from error


def _names(given: object) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    are_names = all(isinstance(name, str) for name in names)
    require(are_names, f"output_tensors is {given!r}", "write it like ['conv1', 'pool5']")
    return tuple(map(str, names))


def _shape(sizes: Iterable[Any]) -> tuple[int | str, ...]:
    if isinstance(sizes, str):
        raise TypeError
    return tuple(size if isinstance(size, str) else operator.index(size) for size in sizes)


def _bounds(span: Any) -> tuple[int, int]:
    low, high = span if isinstance(span, Iterable) else (span, span)
    return operator.index(low), operator.index(high)


def _serialised(model: object) -> bytes:
    from google.protobuf.message import EncodeError
    from onnx import ModelProto

    if not isinstance(model, ModelProto):
        raise NnkilnError(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    try:
        return bytes(model.SerializeToString(deterministic=True))
    except (EncodeError, ValueError) as error:
        raise NnkilnError(
            "the model is too large to pass as a ModelProto",
            "save it with onnx.save(..., save_as_external_data=True) and give its path",
        ) from error
