"""The one object that says what to compile and how. Each stage sees the part that it declares."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from nnkiln.backend.package.options import PackageOptions
from nnkiln.frontends import detect
from nnkiln.frontends.options import ModelOptions
from nnkiln.passes.options import CodeOptions
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.options import Option, declared

if TYPE_CHECKING:
    from onnx import ModelProto

    from nnkiln.ir.model import Model

PathLike: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = "PathLike | ModelProto"

TO_IMPORT = (ModelOptions,)
TO_COMPILE = (*TO_IMPORT, CodeOptions)
TO_PACKAGE = (*TO_COMPILE, PackageOptions)
"""The groups of options needed to import a model, to compile it, and to write its files."""


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions, CodeOptions, PackageOptions):
    model: Path | bytes
    """A file, or a serialised ONNX model."""

    @staticmethod
    def of(
        model: ModelLike, given: Mapping[str, Any], groups: tuple[type, ...] = TO_PACKAGE
    ) -> Options:
        """Check and convert a user's keywords, which have to be of `groups`. None means default."""
        known = {option.name: option for option in declared(*groups)}
        for name in given:
            listed = ", ".join(known)
            require(name in known, f"there is no option '{name}'", f"the options are {listed}")
        values = {name: _checked(known[name], x) for name, x in given.items() if x is not None}
        is_path = isinstance(model, str | os.PathLike)
        return Options(model=Path(model) if is_path else _serialized(model), **values)

    def values(self, groups: tuple[type, ...]) -> dict[str, Any]:
        fields = (field for group in groups for field in dataclasses.fields(group))
        return {field.name: getattr(self, field.name) for field in fields}

    def anchored(self) -> Self:
        """With absolute paths, so that another process can use them from any working folder."""
        model = self.model.absolute() if isinstance(self.model, Path) else self.model
        return replace(self, model=model, prototxt=self.prototxt and self.prototxt.absolute())

    def canonical(self) -> Self:
        """With aliases, such as a TFLite signature's names, replaced by the tensors' names."""
        return self.open().canonical(self)

    def open(self) -> detect.Source:
        if isinstance(self.model, Path):
            return detect.Source(files.contents(self.model), self.model)
        return detect.Source(self.model, None)

    def load(self, source: detect.Source | None = None) -> Model:
        """The imported model, in its streaming form if that is asked for."""
        source = source or self.open()
        if self.stream is None:
            return source.load(self)
        from nnkiln.driver.streaming import load_streamed

        return load_streamed(source, self)


def _checked(option: Option, given: Any) -> Any:
    if option.choices and given not in option.choices:
        raise NnkilnError(f"{option.name} is {given!r}", f"choose {' or '.join(option.choices)}")
    try:
        return option.convert(given)
    except (TypeError, ValueError) as error:
        example = option.example or "a path"
        raise NnkilnError(f"{option.name} is {given!r}", f"write it like {example}") from error


def _serialized(model: object) -> bytes:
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
