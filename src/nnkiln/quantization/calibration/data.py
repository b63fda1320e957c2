"""Reads calibration data, and checks it against a model's inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from nnkiln.formats import kaldi
from nnkiln.formats.numpy_files import read_arrays
from nnkiln.frontends.detect import refuse_failed_download
from nnkiln.ir.model import Model, Port
from nnkiln.ir.sizes import Size, Symbol, fixed_all, substitute
from nnkiln.ir.types import Array
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require


class Sample(NamedTuple):
    """The inputs of one run, and the dynamic sizes that their shapes imply."""

    inputs: tuple[Array, ...]
    sizes: Mapping[Symbol, int]
    starts_sequence: bool
    """Whether the state is reset first."""


Data: TypeAlias = Sequence[Sample]


def read_data(given: Path | Mapping[str, Any], model: Model) -> Data:
    """The samples in a file, or in arrays by the names of the inputs."""
    require(
        not model.cache_lengths,
        "a model with caches cannot be calibrated",
        "leave out --state, and give the caches as inputs; or compile it with --weights int8",
    )
    if not isinstance(given, Path):
        return from_arrays({name: _as_array(x) for name, x in given.items()}, model)
    content = files.read(given)
    with located(str(given)):
        refuse_failed_download(content, "calibration data")
        return from_bytes(content, model)


def _as_array(samples: Any) -> Array:
    try:
        return np.asarray(samples)
    except (TypeError, ValueError) as error:
        raise NnkilnError(
            f"the calibration data is no array: {error}", "stack samples of one shape with np.stack"
        ) from error


def from_bytes(content: bytes, model: Model) -> Data:
    """The samples in an `.npz` or a Kaldi `.ark`, which are told apart by their content."""
    require(content, "the calibration file is empty")
    if content.startswith((b"PK\x03\x04", b"PK\x05\x06", np.lib.format.MAGIC_PREFIX)):
        return from_arrays(read_arrays(content), model)
    require(
        kaldi.is_archive(content),
        "this is neither an .npz file nor a Kaldi archive of matrices",
        "save the samples with np.savez, one array for each input",
    )
    return _from_utterances(kaldi.read_archive(content), model)


def from_arrays(arrays: Mapping[str, Array], model: Model) -> Data:
    """The samples in one array for each input, whose first axis counts the samples.

    For a model with state they form one sequence, or several if there are two such axes.
    """
    require(model.inputs, "the model has no inputs to give the data to")
    if len(arrays) == len(model.inputs) == 1:
        arrays = {model.inputs[0].name: next(iter(arrays.values()))}
    columns, leading = [], {}
    for port in model.inputs:
        require(
            port.name in arrays,
            f"there is no array for input '{port.name}'",
            f"the file has: {', '.join(map(repr, arrays)) or 'nothing'}",
            "name each array as its input: np.savez(path, **{name: samples})",
        )
        with located(f"the data for input '{port.name}'"):
            array = arrays[port.name]
            leading[port.name] = _leading_axes(array.shape, port, bool(model.states))
            columns.append(_converted(array, port, "sample"))
    counts = ", ".join(f"'{name}' has {list(axes)}" for name, axes in leading.items())
    require(len(set(leading.values())) == 1, f"the inputs differ in their samples: {counts}")
    shapes = [x.shape[len(axes) :] for x, axes in zip(columns, leading.values(), strict=True)]
    sizes = _sizes_of(shapes, model)
    return [
        Sample(tuple(np.asarray(column[index]) for column in columns), sizes, index[-1] == 0)
        for index in np.ndindex(leading[model.inputs[0].name])
    ]


def _from_utterances(utterances: Sequence[tuple[str, Array]], model: Model) -> Data:
    """The samples in Kaldi matrices, whose rows are frames. A sample fills the model's input.

    Each utterance is a sequence. Its last frame is repeated to fill a short last sample.
    """
    require(
        len(model.inputs) == 1,
        f"a Kaldi archive feeds one input, but the model has {len(model.inputs)}",
        "give an .npz file, or take inputs away with --state or --constant",
    )
    (port,) = model.inputs
    about = f"input '{port.name}' is {port.type}"
    require(port.type.is_fixed, f"{about}, but frames need a fixed size", "fix it with --dim")
    shape = fixed_all(port.type.shape)
    samples = []
    for key, frames in utterances:
        require(frames.size, f"utterance '{key}' is empty")
        with located(f"utterance '{key}'"):
            short = -len(frames) % frames_per_run(shape, frames.shape[1], about)
            frames = np.pad(_converted(frames, port, "frame"), ((0, short), (0, 0)), "edge")
        samples += [Sample((x,), {}, at == 0) for at, x in enumerate(frames.reshape(-1, *shape))]
    return samples


def frames_per_run(shape: Sequence[int], width: int, about: str) -> int:
    """How many frames of `width` values fill an input of `shape`. `about` names it in errors."""
    widths = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
    require(width in widths and all(shape), f"its frames have {width} values, but {about}")
    return math.prod(shape) // width


def _leading_axes(shape: tuple[int, ...], port: Port, has_state: bool) -> tuple[int, ...]:
    """The axes of `shape` that count samples."""
    require(shape[:1] != (0,), "it has no samples")
    wanted, extra = port.type.shape, len(shape) - port.type.rank
    if not (extra in (1, 1 + has_state) and _fits(shape[extra:], wanted)):
        expected = ", ".join(map(str, ("samples", *wanted)))
        raise NnkilnError(
            f"its shape is {list(shape)}, but has to be [{expected}]", *_shape_hints(shape, wanted)
        )
    require(all(shape[:extra]), "it has no samples")
    return shape[:extra]


def _sizes_of(shapes: Sequence[Sequence[int]], model: Model) -> dict[Symbol, int]:
    """Solve for the dynamic sizes, from the shape of one sample of each input."""
    sizes: dict[Symbol, int] = {}
    for solution in model.size_solutions:
        size, (low, high) = solution.value(shapes, sizes), solution.symbol.bounds
        port = model.inputs[solution.input]
        made = f"the data for input '{port.name}': it makes '{solution.symbol}'"
        require(low <= size <= high, f"{made} {size}, which is outside {low}..{high}")
        sizes[solution.symbol] = size
    for port, shape in zip(model.inputs, shapes, strict=True):
        for axis, size in zip(port.type.shape, shape, strict=True):
            made, first = f"the data for input '{port.name}': it makes", substitute(axis, sizes)
            require(first == size, f"{made} '{axis}' {size}, which is already {first}")
    return sizes


def _fits(shape: Sequence[int], wanted: Sequence[Size]) -> bool:
    return len(shape) == len(wanted) and all(
        size == axis or not isinstance(axis, int) for size, axis in zip(shape, wanted, strict=True)
    )


def _shape_hints(shape: tuple[int, ...], wanted: Sequence[Size]) -> list[str]:
    if _fits((1, *shape[1:]), wanted):
        return ["each sample keeps the model's batch axis: add it with x[:, np.newaxis]"]
    if _fits(shape, wanted):
        return ["stack the samples on a new first axis, with np.stack"]
    if len(shape) > 3 and _fits((shape[1], shape[-1], *shape[2:-1]), wanted):
        return ["the model takes channels first: use np.moveaxis(x, -1, 2)"]
    if len(shape) > 3 and _fits((shape[1], *shape[3:], shape[2]), wanted):
        return ["the model takes channels last: use np.moveaxis(x, 2, -1)"]
    return []


def _converted(array: Array, port: Port, unit: str) -> Array:
    """Cast the array to the input's type. `unit` is what errors call a row: "sample" or "frame"."""
    dtype = port.type.dtype
    require(array.dtype.kind in "biuf", f"it holds {array.dtype}, not real numbers")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    kept = np.isfinite(converted) if dtype.kind == "f" else converted == array
    if not kept.all():
        index = tuple(np.argwhere(~kept)[0])
        found = "NaN" if np.isnan(array[index]) else array[index]
        raise NnkilnError(
            f"{unit} {index[0]} holds {found}, which is not a finite {dtype}",
            f"remove or repair that {unit}",
        )
    return converted
