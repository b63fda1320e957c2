"""Fits arrays from files to a model's inputs, and runs it on each sample that they hold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nnkiln.cli.feedback import tracked
from nnkiln.formats import saved_state
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import TensorInfo, checked, fits
from nnkiln.runtime.runner import Runner
from nnkiln.support.errors import NnkilnError, located, require


@dataclass(frozen=True)
class Samples:
    each: list[dict[str, Array]]
    are_many: bool = False
    """Whether some file has an extra axis of samples, so that the outputs get one too."""
    fill_batch: bool = False
    """Whether that axis takes the place of the model's batch axis of 1, or comes before it."""

    def run(self, runner: Runner, reset_state: bool = False) -> dict[str, Array]:
        """State is carried from each sample to the next, unless it is to be reset."""
        if not self.are_many:
            return runner.run(self.each[0])
        results = []
        for number, sample in enumerate(tracked(self.each, "running")):
            if reset_state:
                runner.reset()
            with located(f"sample {number}"):
                results.append(runner.run(sample))
        return {name: self._joined(name, [each[name] for each in results]) for name in results[0]}

    def summary(self, runner: Runner, reset_state: bool) -> str:
        """The message for the user after `run` has run many samples."""
        ran = f"ran {len(self.each):,} samples"
        if len(self.each) < 2 or len(runner.save_state()) == saved_state.HEADER.size:
            return ran
        if reset_state:
            return f"{ran}, each from the initial state"
        return (
            f"{ran} as one sequence: the model's state was carried from each to the next\n"
            "  if they are independent, give `nnkiln run` the option --reset-state"
        )

    def _joined(self, name: str, parts: list[Array]) -> Array:
        require(
            len({part.shape for part in parts}) == 1,
            f"output '{name}' differs in shape from sample to sample, so they cannot share a file",
            "run them one at a time",
        )
        has_batch = self.fill_batch and parts[0].shape[:1] == (1,)
        return np.concatenate(parts) if has_batch else np.stack(parts)


def as_samples(inputs: Sequence[TensorInfo], given: Sequence[tuple[Path, Array]]) -> Samples:
    """An input that is given once serves every sample."""
    single, many, fill_batch = {}, {}, False
    for info, (path, stored) in zip(inputs, given, strict=True):
        with located(str(path)):
            array = _converted(stored, info)
            if fits((1, *array.shape), info):
                single[info.name] = array[np.newaxis]
            elif array.ndim and fits(array.shape[1:], info):
                many[info.name] = array
            elif not fits(array.shape, info) and array.ndim and fits((1, *array.shape[1:]), info):
                many[info.name], fill_batch = array[:, np.newaxis], True
            else:
                single[info.name] = array
                checked({info.name: array}, [info], ())
            require(info.name in single or len(array), "it has no samples")
    counts = {len(array) for array in many.values()}
    listed = ", ".join(f"'{name}' has {len(array)}" for name, array in many.items())
    require(len(counts) <= 1, f"the inputs differ in their number of samples: {listed}")
    each = [
        single | {name: array[at, ...] for name, array in many.items()}
        for at in range(max(counts, default=1))
    ]
    return Samples(each, bool(many), fill_batch)


def _converted(array: Array, info: TensorInfo) -> Array:
    """Cast to the input's type. A cast that loses more than a float's last digits is refused."""
    require(array.dtype.kind in "biuf", f"input {info}, but the file holds {array.dtype}")
    if info.scale and array.dtype.kind == "f":
        raise NnkilnError(f"input {info}, but the file holds {array.dtype}", info.quantizing)
    with np.errstate(all="ignore"):
        cast = array.astype(info.dtype, copy=False)
        if array.dtype.kind == info.dtype.kind == "f":
            kept = np.isfinite(cast) == np.isfinite(array)
        else:
            kept = (cast.astype(array.dtype) == array) & (cast == array)
    if not kept.all():
        at = tuple(map(int, np.argwhere(~kept)[0]))
        raise NnkilnError(
            f"input {info}, and the cast from {array.dtype.name} would be lossy: "
            f"{array[at]!s} at {list(at)} does not fit",
            f"round, scale or clip the data, and save it as {info.dtype}",
        )
    return cast
