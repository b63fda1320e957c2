"""Runs a model over utterances: matrices under keys, whose rows are frames."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nnkiln import files
from nnkiln.cli import tensor_files
from nnkiln.cli.calibrating import check_output
from nnkiln.cli.feedback import tracked
from nnkiln.cli.tensor_formats import format_of
from nnkiln.errors import located, require
from nnkiln.ir.scalars import convert
from nnkiln.ir.types import F32, Array
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.runner import Runner

Utterances: TypeAlias = dict[str, Array]


def score(runner: Runner, paths: Sequence[Path], folder: Path, format: str) -> list[Path]:
    """Write a file for each output."""
    stems = tensor_files.stems(info.name for info in runner.outputs)
    for stem in stems:
        check_output(folder / f"{stem}.{format}", paths)
    features = list(map(_read, paths))
    for path, utterances in zip(paths, features, strict=True):
        for key in utterances.keys() ^ features[0].keys():
            require(False, f"utterance {key!r} is in only one of {paths[0]} and {path}")
    scores: dict[str, Utterances] = {stem: {} for stem in stems}
    keys = list(features[0])
    # To HDF5, a / in a key would start a group.
    names = tensor_files.stems(keys) if format == "hdf5" else keys
    for key, name in zip(tracked(keys, "scoring"), names, strict=True):
        with located(f"{paths[0]}: utterance {key!r}"):
            results = _run(runner, [utterances[key] for utterances in features])
        for stem, result in zip(stems, results, strict=True):
            scores[stem][name] = result
    return tensor_files.write_groups(scores, folder, format)


def _read(path: Path) -> Utterances:
    """In the order of an archive, or in sorted order."""
    from nnkiln.calibration import ark, data

    content, utterances = files.read(path), {}
    with located(str(path)):
        is_ark = format_of(path) == "ark"
        listed = ark.read_archive(content) if is_ark else sorted(data.read_arrays(content).items())
        for key, frames in listed:
            require(key not in utterances, f"there are two utterances {key!r}")
            require(
                frames.ndim == 2 and frames.size and frames.dtype.kind in "biuf",
                f"utterance {key!r} is {frames.dtype}{list(frames.shape)}, not frames of numbers",
                "give each utterance as a matrix with a row for each frame",
                "a single tensor goes in a .npy file",
            )
            utterances[key] = frames
        require(utterances, "it has no utterances")
    return utterances


def _run(runner: Runner, features: Sequence[Array]) -> list[Array]:
    """One utterance from a fresh state, with as many frames in each run as fill the inputs."""
    pairs = list(zip(runner.inputs, features, strict=True))
    counts = {(len(frames), _group_size(info, frames.shape[1])) for info, frames in pairs}
    require(len(counts) == 1, "the inputs differ in their frames, or in how many a run takes")
    ((count, group),) = counts
    typed = {info: _as_input(info, frames) for info, frames in pairs}
    runner.reset()
    parts = []
    for first in range(0, count, group):
        inputs = {i.name: _filled(i, frames[first : first + group]) for i, frames in typed.items()}
        given = next(iter(inputs.values())).size // features[0].shape[1]
        outputs = zip(runner.outputs, runner.run(inputs).values(), strict=True)
        parts.append([_as_rows(info, y, given)[: count - first] for info, y in outputs])
    return [np.concatenate(rows) for rows in zip(*parts, strict=True)]


def _group_size(info: TensorInfo, width: int) -> int:
    """A frame is the input's last axes, and the axes before those count the frames of a run."""
    shape = info.max_shape
    widths = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
    require(width in widths, f"its frames have {width} values, but input {info}")
    return math.prod(shape) // width


def _as_input(info: TensorInfo, frames: Array) -> Array:
    if info.scale and frames.dtype.kind == "f" and info.dtype.kind != "f":
        return convert(np.rint(frames / info.scale) + (info.zero_point or 0), info.dtype)
    with np.errstate(all="ignore"):
        typed = frames.astype(info.dtype)
    fits = info.dtype.kind == "f" or np.array_equal(typed, frames)
    require(fits, f"input {info}, and the frames hold numbers that do not fit that type")
    return typed


def _filled(info: TensorInfo, frames: Array) -> Array:
    """A short group shortens an axis that varies; without one, its last frame is repeated."""
    shape = list(info.max_shape)
    varying = [axis for axis, size in enumerate(info.shape) if isinstance(size, str)]
    if varying and frames.size % (unit := math.prod(shape) // shape[varying[0]]) == 0:
        shape[varying[0]] = frames.size // unit
    missing = math.prod(shape) // frames.shape[1] - len(frames)
    return (np.pad(frames, ((0, missing), (0, 0)), "edge") if missing else frames).reshape(shape)


def _as_rows(info: TensorInfo, y: Array, frames: int) -> Array:
    leading = {math.prod(y.shape[:axis]) for axis in range(y.ndim + 1)}
    require(
        frames in leading,
        f"a run takes {frames} frames, but output {info}, which has no row for each",
        "join the frames of one run into one row of the features",
    )
    if info.scale and info.dtype.kind != "f":
        y = (y.astype(F32) - (info.zero_point or 0)) * F32.type(info.scale)
    return y.reshape(frames, -1)
