"""Runs a model over utterances: matrices under keys, whose rows are frames."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from nnkiln.cli.feedback import tracked
from nnkiln.formats import kaldi
from nnkiln.formats.numpy_files import read_arrays
from nnkiln.formats.tensor_formats import format_of
from nnkiln.ir.scalars import convert
from nnkiln.ir.types import F32, Array
from nnkiln.quantization.calibration import data
from nnkiln.runtime.inputs import TensorInfo
from nnkiln.runtime.runner import Runner
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, located, require

Utterances: TypeAlias = dict[str, Array]
Features: TypeAlias = dict[str, list[Array]]
"""For each utterance's key, its frames in each input's file."""


def score(runner: Runner, features: Features, path: Path) -> dict[str, Utterances]:
    """For each output, a row for each frame. Each utterance starts from a fresh state.

    Errors name `path`.
    """
    scores: dict[str, Utterances] = {info.name: {} for info in runner.outputs}
    for key, matrices in tracked(list(features.items()), "scoring"):
        with located(f"{path}: utterance {key!r}"):
            for info, result in zip(runner.outputs, _run(runner, matrices), strict=True):
                scores[info.name][key] = result
    return scores


def samples(inputs: Sequence[TensorInfo], paths: Sequence[Path]) -> list[dict[str, Array]]:
    """The inputs of each run, for one utterance after the other."""
    found: list[dict[str, Array]] = []
    for key, features in read(paths).items():
        with located(f"{paths[0]}: utterance {key!r}"):
            found += _groups(inputs, features)
    return found


def read(paths: Sequence[Path]) -> Features:
    features = list(map(_read, paths))
    for path, utterances in zip(paths, features, strict=True):
        if odd := utterances.keys() ^ features[0].keys():
            raise NnkilnError(f"utterance {min(odd)!r} is in only one of {paths[0]} and {path}")
    return {key: [utterances[key] for utterances in features] for key in features[0]}


def _read(path: Path) -> Utterances:
    """An archive's utterances keep their order, and those of an .npz are sorted by key."""
    content, utterances = files.read(path), {}
    with located(str(path)):
        is_ark = format_of(path) == "ark"
        listed = kaldi.read_archive(content) if is_ark else sorted(read_arrays(content).items())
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
    runner.reset()
    (count, width), parts = features[0].shape, []
    for inputs in _groups(runner.inputs, features):
        given = next(iter(inputs.values())).size // width
        outputs = zip(runner.outputs, runner.run(inputs).values(), strict=True)
        parts.append([_as_rows(info, y, given) for info, y in outputs])
    return [np.concatenate(rows)[:count] for rows in zip(*parts, strict=True)]


def _groups(inputs: Sequence[TensorInfo], features: Sequence[Array]) -> Iterator[dict[str, Array]]:
    """For each run, as many frames as fill the inputs."""
    pairs = list(zip(inputs, features, strict=True))
    counts = {
        (len(frames), data.frames_per_run(info.max_shape, frames.shape[1], f"input {info}"))
        for info, frames in pairs
    }
    require(len(counts) == 1, "the inputs differ in their frames, or in how many a run takes")
    ((count, group),) = counts
    typed = {info: _as_input(info, frames) for info, frames in pairs}
    for first in range(0, count, group):
        yield {i.name: _filled(i, frames[first : first + group]) for i, frames in typed.items()}


def _as_input(info: TensorInfo, frames: Array) -> Array:
    if info.scale and frames.dtype.kind == "f" and info.dtype.kind != "f":
        return convert(np.rint(frames / info.scale) + (info.zero_point or 0), info.dtype)
    with np.errstate(all="ignore"):
        typed = frames.astype(info.dtype)
    fits = info.dtype.kind == "f" or np.array_equal(typed, frames)
    require(fits, f"input {info}, and the frames hold numbers that do not fit that type")
    return typed


def _filled(info: TensorInfo, frames: Array) -> Array:
    """Shape frames as the input. If they are too few, shorten a dynamic axis or repeat the last."""
    shape = list(info.max_shape)
    dynamic = [axis for axis, size in enumerate(info.shape) if isinstance(size, str)]
    if dynamic and frames.size % (unit := math.prod(shape) // shape[dynamic[0]]) == 0:
        shape[dynamic[0]] = frames.size // unit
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
