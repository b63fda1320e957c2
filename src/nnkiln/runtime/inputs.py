"""Checks the arrays that a caller gives against the inputs that a model has."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nnkiln.formats.nnmp.description import DynamicSize, Endpoint
from nnkiln.ir import size_parser
from nnkiln.ir.size_solver import solve
from nnkiln.ir.sizes import Dimension, Size, Symbol, substitute
from nnkiln.ir.types import Array, DType, type_text
from nnkiln.support.errors import NnkilnError, require


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A quantised one stands for `scale * (element - zero_point)`."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]
    """A dynamic axis is the name of its size, or a formula of such names."""
    max_shape: tuple[int, ...]
    scale: float | None
    zero_point: int | None
    time_axis: int | None = None
    """Set if the tensor is a block of a stream."""
    delay: int = 0
    """With the blocks of such an output joined, `streamed[delay + t]` is `offline[t]`."""

    @staticmethod
    def of(endpoint: Endpoint) -> TensorInfo:
        quantization = (endpoint.scale, endpoint.zero_point) if endpoint.scale else (None, None)
        dtype = np.dtype(endpoint.dtype)
        info = TensorInfo(endpoint.name, dtype, endpoint.axes, endpoint.shape, *quantization)
        axis = None if endpoint.time_axis < 0 else endpoint.time_axis
        return replace(info, time_axis=axis, delay=endpoint.delay)

    def shape_at(self, sizes: Mapping[str, Size]) -> tuple[Size, ...]:
        """The shape of an input, given the value of each dynamic size."""
        return tuple(
            axis if isinstance(axis, int) else _axis_at(axis, sizes) for axis in self.shape
        )

    @property
    def quantizing(self) -> str:
        """The hint for a user who passes floats to this quantised input."""
        shift = f"{self.zero_point or 0:+}"
        formula = f"round(x / {self.scale}) {shift[0]} {shift[1:]}"
        return f"quantise it: {formula}, clipped to {self.dtype}"

    def __str__(self) -> str:
        return f"'{self.name}' is {type_text(self.dtype, self.shape)}"


class OutOfBoundsError(NnkilnError):
    """The inputs give a dynamic size a value that it cannot have."""


def checked(
    given: Mapping[str, Any], inputs: Sequence[TensorInfo], sizes: Sequence[DynamicSize]
) -> tuple[list[Array], list[int]]:
    """The inputs in order, each aligned and row-major, and the `sizes` that they imply."""
    _check_names(given, inputs)
    arrays = [_converted(given[info.name], info) for info in inputs]
    for info, array in zip(inputs, arrays, strict=True):
        if not fits(array.shape, info):
            raise _mismatch(array, info, _shape_hint(array.shape, info))
    return arrays, _sizes_of(arrays, inputs, sizes) if sizes else []


def _sizes_of(
    arrays: Sequence[Array], inputs: Sequence[TensorInfo], sizes: Sequence[DynamicSize]
) -> list[int]:
    """Takes each size from one axis, and then checks all the axes against them."""
    symbols = {size.name: Dimension(size.name, size.low, size.high).size for size in sizes}
    shapes = [info.shape_at(symbols) for info in inputs]
    values: dict[Symbol, int] = {}
    owners: dict[str, str] = {}
    steps = {size.name: size.step for size in sizes}
    for solution in solve(shapes):
        name, (low, high) = solution.symbol.name, solution.symbol.bounds
        value = solution.value([array.shape for array in arrays], values)
        owner = inputs[solution.input].name
        require(
            value % steps[name] == 0,
            f"input '{owner}' makes '{name}' {value}, but the hop is {steps[name]}",
            "give a multiple of it, and keep the rest for the next block",
        )
        if not low <= value <= high:
            wider = shlex.quote(f"{name}={min(value, low)}..{max(value, high)}")
            raise OutOfBoundsError(
                f"input '{owner}' makes '{name}' {value}, which is outside {low}..{high}",
                f"widen the bounds with --dim {wider}" if value >= 0 else "give a longer input",
            )
        values[solution.symbol], owners[name] = value, owner
    found = {symbol.name: size for symbol, size in values.items()}
    for info, array, shape in zip(inputs, arrays, shapes, strict=True):
        for axis, size, length in zip(info.shape, shape, array.shape, strict=True):
            if (wanted := substitute(size, values)) == length:
                continue
            if axis in owners:
                raise _mismatch(
                    array, info, f"'{axis}' is already {wanted} in input '{owners[axis]}'"
                )
            parts = (
                f"'{n}' is {found[n]} by input '{owners[n]}'"
                for n in size_parser.names_in(str(axis))
            )
            raise _mismatch(
                array,
                info,
                f"'{axis}' has to be {wanted}, not {length}, since {' and '.join(parts)}",
                "if the formula is wrong, give --dim for all of it, as the file spells it",
            )
    return [found[size.name] for size in sizes]


def _axis_at(axis: str, sizes: Mapping[str, Size]) -> Size:
    """`axis` is a name, or a formula as `ir.sizes` spells it: there, `/` rounds down."""
    size = sizes[axis] if axis in sizes else size_parser.evaluate(axis.replace("/", "//"), sizes)
    if size is None:
        raise NnkilnError(
            f"the size '{axis}' of an input is too intricate to check",
            "give that axis a name of its own with --input-shape",
        )
    return size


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
        hint = info.quantizing if is_real else f"convert it with .astype(np.{info.dtype})"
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
    sizes = ",".join(map(str, shape))
    return f"give an array of that shape, or compile with --input-shape {info.name}={sizes}"


def _channels_hint(shape: tuple[int, ...], info: TensorInfo) -> str | None:
    """Suggest a move between channels first and last, if that fits. Axis 0 may count samples."""
    for where, source, place in (("first", -1, 1), ("last", 1, -1)) if len(shape) > 2 else ():
        moved = list(shape)
        moved.insert(place % len(shape), moved.pop(source))
        if fits(moved, info) or fits((1, *moved[1:]), info):
            return f"the model takes channels {where}: use np.moveaxis(x, {source}, {place})"
    return None


def _mismatch(array: Array, info: TensorInfo, *hints: str) -> NnkilnError:
    return NnkilnError(f"input {info}, but {type_text(array.dtype, array.shape)} is given", *hints)
