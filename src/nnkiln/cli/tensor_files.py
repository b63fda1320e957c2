"""Finds the files of a model's inputs and writes those of its outputs, named as nnc names them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from nnkiln.cli import utterances
from nnkiln.cli.samples import Samples, as_samples
from nnkiln.formats import tensor_formats
from nnkiln.formats.tensor_formats import DECODERS, format_of
from nnkiln.frontends.builder import unique_names
from nnkiln.frontends.detect import refuse_failed_download
from nnkiln.ir.types import BOOL, Array
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require

T = TypeVar("T")

_MAX_STEM_BYTES = 240
"""File systems allow names of 255 bytes, and the suffix has to fit too."""


def stems(names: Iterable[str]) -> list[str]:
    """For each tensor, a file name of its own, less the suffix."""
    safe = (re.sub(r"[/\\\0]|\A\.\Z", "_", name).encode(errors="replace") for name in names)
    return unique_names((name[:_MAX_STEM_BYTES].decode(errors="ignore") for name in safe), "tensor")


def read_inputs(inputs: Sequence[TensorInfo], folder: Path) -> dict[str, Array]:
    """The first sample in a folder."""
    return read_sequence(inputs, folder)[0]


def read_sequence(
    inputs: Sequence[TensorInfo], folder: Path, given: Iterable[str] = ()
) -> list[dict[str, Array]]:
    """The inputs of each run, whether the files have tensors or utterances."""
    paths = locate(inputs, folder, given)
    if are_utterances(inputs, paths):
        return utterances.samples(inputs, list(filter(None, paths)))
    return read_samples(inputs, paths).each


def locate(
    inputs: Sequence[TensorInfo], folder: Path, given: Iterable[str] = ()
) -> list[Path | None]:
    """For each input, the file that `given` has as `[NAME=]FILE`, or else the folder's, if any."""
    named, unnamed = {}, []
    for text in given:
        starts = (info.name for info in inputs if text.startswith(f"{info.name}="))
        if name := max(starts, key=len, default=None):
            require(name not in named, f"--input is given twice for '{name}'")
            named[name] = Path(text[len(name) + 1 :])
        else:
            name, equals, _ = text.partition("=")
            is_file = not equals or os.path.lexists(text)
            require(
                is_file, f"--input names '{name}', but there is no such input", _listing(inputs)
            )
            unnamed.append(Path(text))
    require(len(unnamed) <= 1, "only one --input can go without NAME=", _listing(inputs))
    return [
        named.get(info.name)
        or (unnamed[0] if unnamed else _find_file(folder, info, stem, position))
        for position, (info, stem) in enumerate(_with_stems(inputs))
    ]


def are_utterances(inputs: Sequence[TensorInfo], paths: Sequence[Path | None]) -> bool:
    """Whether the files have matrices of frames under keys of their own, rather than tensors."""

    def has_keys(path: Path | None, names: set[str]) -> bool:
        if path and format_of(path) == "npz":
            arrays = tensor_formats.read(path)
            has_frames = any(array.ndim == 2 for array in arrays.values())
            return has_frames and names.isdisjoint(arrays) and arrays.keys() != {"arr_0"}
        return path is not None and format_of(path) == "ark"

    names = {name for info, stem in _with_stems(inputs) for name in (info.name, stem)}
    count = sum(has_keys(path, names) for path in paths)
    require(
        count in (0, len(inputs)),
        f"the model has {len(inputs)} inputs, but has utterances for {count}",
        "give each input an .ark or .npz file, or take it away with --state or --constant",
        "in an .npz file, a tensor has to have its input's name",
    )
    return count > 0


def read_samples(inputs: Sequence[TensorInfo], paths: Sequence[Path | None]) -> Samples:
    arrays = []
    for (info, stem), path in zip(_with_stems(inputs), paths, strict=True):
        if path is None:
            raise NnkilnError(
                f"input {info}, but there is no file for it",
                f"put {stem}.npy, .npz, .hdf5, .pb or raw {stem}.dat in the --input-dir folder",
            )
        is_raw = format_of(path) == "dat"
        arrays.append((path, _read_raw(path, info) if is_raw else _read_typed(path, info, stem)))
    return as_samples(inputs, arrays)


def _with_stems(inputs: Sequence[TensorInfo]) -> list[tuple[TensorInfo, str]]:
    return list(zip(inputs, stems(info.name for info in inputs), strict=True))


def _listing(inputs: Sequence[TensorInfo]) -> str:
    return f"the model's inputs: {'; '.join(map(str, inputs)) or 'none'}"


def _find_file(folder: Path, info: TensorInfo, stem: str, position: int) -> Path | None:
    """The file that has the input's name; else one that holds it; else ONNX's `input_0.pb`."""

    def holds_it(path: Path) -> bool:
        # A separate file session, so that a file which is only searched is not noted as an input.
        with suppress(NnkilnError), files.session():
            return not {info.name, stem}.isdisjoint(tensor_formats.read(path))
        return False

    with files.attempting(f"look in {folder}", "--input-dir takes a folder, and --input a file"):
        paths = sorted(folder.iterdir())
    typed = [path for path in paths if format_of(path) in DECODERS]
    untyped = [path for path in paths if format_of(path) in ("dat", "ark")]
    found = (
        sorted(path for path in typed + untyped if path.stem == stem)
        or [path for path in typed if format_of(path) != "npy" and holds_it(path)]
        or [path for path in typed if path.name.lower() == f"input_{position}.pb"]
    )
    if len(found) > 1:
        raise NnkilnError(
            f"both {found[0]} and {found[1]} hold '{info.name}'",
            "remove one of them, or choose with --input",
        )
    return found[0] if found else None


def _read_typed(path: Path, info: TensorInfo, stem: str) -> Array:
    arrays = tensor_formats.read(path)
    for name in (info.name, stem, *(arrays if len(arrays) == 1 else ())):
        if name in arrays:
            return arrays[name]
    raise NnkilnError(
        f"{path} has no tensor for input '{info.name}'",
        f"it has {', '.join(map(repr, arrays)) or 'none'}; name one as the input",
    )


def _read_raw(path: Path, info: TensorInfo) -> Array:
    data = files.read(path)
    fixed = [size for size in info.shape if isinstance(size, int)]
    unit, dynamic = math.prod(fixed) * info.dtype.itemsize, len(info.shape) - len(fixed)
    with located(str(path)):
        refuse_failed_download(data, "a tensor")
        require(not data.startswith(b"\x93NUMPY"), "this is NumPy's format", "rename it to .npy")
        require(
            dynamic <= 1, f"input {info}, and raw data cannot tell its shape", "give a .npy file"
        )
        count = len(data) // unit if dynamic and unit else 1
        require(
            len(data) == count * unit,
            f"the file has {len(data)} bytes, but input {info}, "
            f"which takes {'a multiple of ' * dynamic}{unit} bytes",
            f"write the raw elements with x.astype(np.{info.dtype}).tofile(path)",
            "for another type, such as float64, or for many samples, give a .npy file",
        )
    shape = [size if isinstance(size, int) else count for size in info.shape]
    if info.dtype == BOOL:
        return np.frombuffer(data, np.uint8).reshape(shape).astype(BOOL)
    return np.frombuffer(data, info.dtype).reshape(shape)


def groups_of(outputs: Mapping[str, T], format: str) -> dict[str, dict[str, T]]:
    """The outputs by file stem and key. An .npz holds them all; other formats hold one each."""
    named = dict(zip(stems(outputs), outputs.values(), strict=True))
    return {"outputs": named} if format == "npz" else {s: {s: x} for s, x in named.items()}


def score_groups(scores: Mapping[str, Mapping[str, T]], format: str) -> dict[str, dict[str, T]]:
    """Like `groups_of`, with a file for each output and a key for each utterance."""
    keys = stems if format == "hdf5" else list  # In HDF5, a / in a key would start a group.
    return {
        stem: dict(zip(keys(matrices), matrices.values(), strict=True))
        for stem, matrices in zip(stems(scores), scores.values(), strict=True)
    }


def write_outputs(outputs: Mapping[str, Array], folder: Path, format: str) -> list[Path]:
    """Write the outputs, and return the files' paths."""
    return write_groups(groups_of(outputs, format), folder, format)


def write_groups(
    groups: Mapping[str, Mapping[str, Array]], folder: Path, format: str
) -> list[Path]:
    """A file for each group, named by its key."""
    with files.staged(folder) as stage:
        for stem, arrays in groups.items():
            # "x" catches names that only a file system which ignores case takes for one.
            with (stage / f"{stem}.{format}").open("xb") as file:
                file.write(tensor_formats.encode(arrays, format))
    return [folder / f"{stem}.{format}" for stem in groups]
