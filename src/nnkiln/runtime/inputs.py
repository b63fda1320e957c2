"""Checks the arrays that a caller gives against the inputs that a model has."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.artifacts.description import Endpoint, VaryingSize
from nnkiln.errors import NnkilnError, require
from nnkiln.ir.types import Array, DType


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A quantised one stands for `scale * (element - zero_point)`."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    """An axis that varies is the name of its size, or a formula of such names."""
    max_shape: tuple[int, ...]
    scale: float | None
    zero_point: int | None

    @staticmethod
    def of(endpoint: Endpoint) -> TensorInfo:
        quantisation = (endpoint.scale, endpoint.zero_point) if endpoint.scale else (None, None)
        dtype = np.dtype(endpoint.dtype)
        return TensorInfo(endpoint.name, dtype, endpoint.axes, endpoint.shape, *quantisation)

    @property
    def quantising(self) -> str:
        """What to tell someone who has real numbers for it."""
        shift = f"{self.zero_point or 0:+}"
        formula = f"round(x / {self.scale}) {shift[0]} {shift[1:]}"
        return f"quantise it: {formula}, clipped to {self.dtype}"

    def __str__(self) -> str:
        return f"'{self.name}' is {spelled(self.dtype, self.shape)}"


def spelled(dtype: DType | str, shape: Sequence[int | str]) -> str:
    return f"{dtype}[{', '.join(map(str, shape))}]"


def checked(
    given: Mapping[str, Any], inputs: Sequence[TensorInfo], sizes: Sequence[VaryingSize]
) -> tuple[list[Array], list[int]]:
    """The inputs in order, each aligned and row-major, and the values that they give `sizes`."""
    _check_names(given, inputs)
    arrays = [_converted(given[info.name], info) for info in inputs]
    found: dict[str, tuple[int, str]] = {}
    for info, array in zip(inputs, arrays, strict=True):
        if not fits(array.shape, info):
            raise _mismatch(array, info, _shape_hint(array.shape, info))
        for axis, size in zip(info.shape, array.shape, strict=True):
            if isinstance(axis, str):
                first, owner = found.setdefault(axis, (size, info.name))
                if first != size:
                    raise _mismatch(array, info, f"'{axis}' is already {first} in input '{owner}'")
    for varying in sizes:
        size, owner = found[varying.name]
        if not varying.low <= size <= varying.high:
            low, high = min(size, varying.low), max(size, varying.high)
            raise NnkilnError(
                f"input '{owner}' makes '{varying.name}' {size}, "
                f"which is outside {varying.low}..{varying.high}",
                f"widen the bounds with --dim {varying.name}={low}..{high}",
            )
    return arrays, [found[varying.name][0] for varying in sizes]


def _check_names(given: Mapping[str, Any], inputs: Sequence[TensorInfo]) -> None:
    names = dict.fromkeys(info.name for info in inputs)
    is_mapping = isinstance(given, Mapping)
    if is_mapping and given.keys() == names.keys():
        return
    hint = f"its inputs: {'; '.join(map(str, inputs)) or 'none'}"
    require(is_mapping, f"run takes a dict of name to array, not {type(given).__name__}", hint)
    for name in given:
        require(name in names, f"the model has no input '{name}'", hint)
    for name in names:
        require(name in given, f"input '{name}' is missing", hint)


def _converted(value: Any, info: TensorInfo) -> Array:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise NnkilnError(f"input {info}, but what is given is no array: {error}") from error
    if isinstance(value, list | tuple | int | float) and array.dtype.kind in "biuf":
        # Python's numbers have no width of their own, so they take the input's if they fit.
        with np.errstate(all="ignore"):
            cast = array.astype(info.dtype)
        array = cast if info.dtype.kind == "f" or np.array_equal(cast, array) else array
    if array.dtype != info.dtype and array.dtype != info.dtype.newbyteorder():
        is_real = info.scale and array.dtype.kind == "f"
        hint = info.quantising if is_real else f"convert it with .astype(np.{info.dtype})"
        raise _mismatch(array, info, hint)
    array = np.asarray(array, info.dtype, order="C")
    return array if array.flags.aligned else array.copy()


def fits(shape: Sequence[int], info: TensorInfo) -> bool:
    return len(shape) == len(info.shape) and all(
        isinstance(axis, str) or axis == size for axis, size in zip(info.shape, shape, strict=True)
    )


def _shape_hint(shape: tuple[int, ...], info: TensorInfo) -> str:
    rank = len(info.shape)
    if fits((1, *shape), info):
        return "add the batch axis with x[np.newaxis]"
    if hint := _channels_hint(shape, info):
        return hint
    if hint := _channels_hint((1, *shape), info):
        return f"add the batch axis with x[np.newaxis]; also, {hint}"
    if shape and fits(shape[1:], info):
        return "a run takes one sample: loop over the first axis"
    if len(shape) != rank:
        return f"give an array with {rank} axes"
    return f"give an array of that shape, or {_recompile(shape, info)}"


def _channels_hint(shape: tuple[int, ...], info: TensorInfo) -> str | None:
    """The first axis may count samples."""
    for where, source, place in (("first", -1, 1), ("last", 1, -1)) if len(shape) > 2 else ():
        moved = list(shape)
        moved.insert(place % len(shape), moved.pop(source))
        if fits(moved, info) or fits((1, *moved[1:]), info):
            return f"the model takes channels {where}: use np.moveaxis(x, {source}, {place})"
    return None


def _recompile(shape: tuple[int, ...], info: TensorInfo) -> str:
    return f"compile with --input-shape {info.name}={','.join(map(str, shape))}"


def _mismatch(array: Array, info: TensorInfo, hint: str) -> NnkilnError:
    return NnkilnError(f"input {info}, but {spelled(array.dtype, array.shape)} is given", hint)
