"""Tells a model's format by its content, and hands it to that format's frontend."""

from __future__ import annotations

import importlib
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeVar, cast

from nnkiln.frontends.options import ModelOptions
from nnkiln.frontends.outline import Outline
from nnkiln.support import files, progress
from nnkiln.support.errors import NnkilnError, located, require, warn
from nnkiln.support.limits import folding_budget, within_memory

if TYPE_CHECKING:
    from nnkiln.ir.model import Model


AnyOptions = TypeVar("AnyOptions", bound=ModelOptions)


class Frontend(Protocol):
    """What the package of each format provides."""

    def recognizes(self, data: files.Contents, /) -> bool: ...

    def load(self, data: files.Contents, path: Path | None, options: ModelOptions, /) -> Model: ...

    def outline(
        self, data: files.Contents, path: Path | None, options: ModelOptions, /
    ) -> Outline: ...

    def companions(
        self, data: files.Contents, path: Path | None, options: ModelOptions, /
    ) -> list[Path]: ...


@dataclass(frozen=True)
class Format:
    title: str
    package: str
    suffix: str
    looks_beside: bool = False
    """Whether it reads a file next to the model unasked, as Caffe does the prototxt."""
    has_aliases: bool = False
    """Whether its inputs and outputs may have a second name."""

    @property
    def frontend(self) -> Frontend:
        """Imported only when asked for, since each brings libraries of its own."""
        return cast("Frontend", importlib.import_module(f"nnkiln.frontends.{self.package}"))


TFLITE = Format("TFLite", "tflite", ".tflite", has_aliases=True)
ONNX = Format("ONNX", "onnx", ".onnx")
CAFFE = Format("Caffe", "caffe", ".caffemodel", looks_beside=True)
GNAM = Format("GNAM", "gnam", ".gna")
FORMATS = (GNAM, TFLITE, ONNX, CAFFE)

_FROM_TORCH = "export the model with torch.onnx.export"
_FROM_KERAS = "export the model with model.export(path, format='onnx'), or convert it to TFLite"
_FAILED_DOWNLOADS = (
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml-stylesheet|!--)",
        "a web page",
        "download the file itself, through the site's 'raw' or 'download' link",
    ),
)
"""What a failed download gives instead of the file: its first bytes, what it is, and a hint."""
_FOREIGN = (
    *_FAILED_DOWNLOADS,
    (rb"PK\x03\x04.{26,200}data\.pkl|\x80[\x02-\x05]", "a PyTorch or pickle file", _FROM_TORCH),
    (rb".{2}\0{6}\{\s*\"", "a safetensors file, which has weights but no graph", _FROM_TORCH),
    (rb"PK\x03\x04.{26}(metadata|config)\.json|\x89HDF", "a Keras or HDF5 file", _FROM_KERAS),
    (rb"PK\x03\x04.{26,200}\.npy", "NumPy arrays", "the model comes first; give data with --input"),
    (rb"PK\x03\x04|\x1f\x8b|\xfd7zXZ|BZh\d|.{257}ustar", "an archive", "unpack it first"),
    (rb"GGUF", "a GGUF file, which has weights but no graph", _FROM_TORCH),
    (rb"\x93NUMPY", "a NumPy array", "the model comes first; give data with --input"),
    (rb"\s*(<\?xml[^>]*>\s*)?<net\b", "an OpenVINO graph", "give the model that it was made from"),
    (rb"NNMP", "a parameter file", "give the model that it was compiled from"),
    (
        rb"[\t\n\r -~]*?\blayers?\s*:?\s*\{",
        "a Caffe network definition, which has no weights",
        "give the .caffemodel, and this file with --prototxt",
    ),
)
"""Other files that people mistake for a model: their first bytes, what they are, and a hint."""


@dataclass(frozen=True)
class Source:
    """A model's bytes, and the file that they come from. A model without a file is ONNX."""

    data: files.Contents
    path: Path | None

    @cached_property
    def format(self) -> Format:
        if self.path is None:
            return ONNX
        require(self.data, "the file is empty", "copy or download it again")
        # A SavedModel starts as an ONNX model does.
        require(
            self.path.name.lower() != "saved_model.pb",
            "this is a TensorFlow SavedModel",
            "convert its folder with tf.lite.TFLiteConverter.from_saved_model",
        )
        # The suffix only saves time: it says which frontend to import first.
        suffix = self.path.suffix.lower()
        for format in sorted(FORMATS, key=lambda format: format.suffix != suffix):
            if format.frontend.recognizes(self.data):
                return format
        raise _diagnosis(self.data, suffix)

    def starts_with(self, magic: bytes) -> bool:
        return self.data[: len(magic)] == magic

    @property
    def label(self) -> str:
        return str(self.path or "the model")

    @contextmanager
    def limited(self, options: ModelOptions) -> Iterator[None]:
        """A scope for work on this model: errors name the file, and memory limits apply."""
        others = (path.stat().st_size for path in self.companions(options) if path.is_file())
        stored = len(self.data) + sum(others)
        with located(self.label), within_memory(), folding_budget(stored):
            yield

    def load(self, options: ModelOptions) -> Model:
        require(
            options.stream is None,
            "this works on the offline model, and takes no --stream",
            "give --stream when you compile or run its result",
        )
        model = self.load_quietly(options)
        self.warn(model.warnings)
        return model

    def load_quietly(self, options: ModelOptions) -> Model:
        """The offline model. Its warnings are left to the caller."""
        # Imported late: these load NumPy, which `nnkiln --help` should not wait for.
        from nnkiln.frontends.identity import identity
        from nnkiln.ir.tracing import collecting_warnings

        options = self.canonical(options)
        with self.limited(options), progress.stage(f"importing {self.label}"):
            for flag, value, owner in (
                ("--prototxt", options.prototxt, CAFFE),
                ("--signature", options.signature, TFLITE),
            ):
                fits = value is None or self.format == owner
                require(fits, f"{flag} is for {owner.title} models; this is {self.format.title}")
            frontend = self.format.frontend
            with collecting_warnings() as warnings:
                model = frontend.load(self.data, self.path, options)
            companions = frontend.companions(self.data, self.path, options)
            number = identity(self.data, companions, options, model.states)
        return replace(model, identity=number, warnings=tuple(dict.fromkeys(warnings)))

    def warn(self, warnings: Iterable[str]) -> None:
        for message in warnings:
            warn(f"{self.label}: {message}")

    def canonical(self, options: AnyOptions) -> AnyOptions:
        """The options, with aliases and patterns replaced by the names of the tensors."""
        with located(self.label):
            if not (options.has_patterns or (options.names_tensors and self.format.has_aliases)):
                return options
            outline = self.format.frontend.outline(self.data, self.path, options)
            inputs = [*(x.name for x in outline.inputs), *outline.input_aliases]
            outputs = [*(x.name for x in outline.outputs), *outline.output_aliases]
            options = options.expanded(inputs, outputs)
            return options.renamed(outline.input_aliases, outline.output_aliases)

    def outline(self, options: ModelOptions) -> Outline:
        with located(self.label):
            return self.format.frontend.outline(self.data, self.path, options)

    def companions(self, options: ModelOptions) -> list[Path]:
        """The other files that `load` would read."""
        with located(self.label):
            return self.format.frontend.companions(self.data, self.path, options)


def refuse_failed_download(data: files.Contents, wanted: str) -> None:
    """Refuse a Git LFS pointer or a web page, where there should be `wanted`."""
    if error := _mistaken(data, wanted, _FAILED_DOWNLOADS):
        raise error


def _mistaken(
    data: files.Contents, wanted: str, kinds: Iterable[tuple[bytes, str, str]]
) -> NnkilnError | None:
    for start, what, hint in kinds:
        if re.match(start, data[:4096], re.DOTALL):
            return NnkilnError(f"this is not {wanted} but {what}", hint)
    return None


def _diagnosis(data: files.Contents, suffix: str) -> NnkilnError:
    if error := _mistaken(data, "a model", _FOREIGN):
        return error
    for format in FORMATS:
        if suffix == format.suffix:
            return NnkilnError(
                f"its {len(data):,} bytes are not a valid {format.title} model",
                "it is truncated, damaged or of another format; copy or export it again",
            )
    known = ", ".join(f"{format.title} ({format.suffix})" for format in FORMATS)
    return NnkilnError("this is not a model of a known format", f"nnkiln reads {known}")
