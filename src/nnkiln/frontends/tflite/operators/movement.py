"""Operators that make or rearrange tensors. Quantised elements move as they are."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nnkiln.frontends.tflite.file_format import MirrorPadMode
from nnkiln.frontends.tflite.fused import NONE, activate
from nnkiln.frontends.tflite.rules import (
    Site,
    any_form,
    either,
    plain,
    require_rank,
    require_type,
)
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size, at_most
from nnkiln.ir.types import I32, I64, replaced
from nnkiln.ir.values import Liftable, Value, common_shape, conformed, literal
from nnkiln.nn import indexing, lengths, resize, windows
from nnkiln.support.errors import require

# Shapes


@any_form("SHAPE")
def shape_of(x: Value, *, site: Site, out_type: int = 0) -> Value:
    return tensor.size_vector(x.shape).astype(site.output.dtype)


@either("RANK")
def rank_of(x: Value) -> Value:
    return literal(x.rank, I32)


@plain("BROADCAST_ARGS")
def broadcast_args(a: list[Size], b: list[Size], *, site: Site) -> Value:
    return tensor.size_vector(common_shape(tuple(a), tuple(b))).astype(site.output.dtype)


@any_form("RESHAPE")
def reshape(
    x: Value, shape: Value | None = None, *, site: Site, new_shape: Sequence[int] = ()
) -> Value:
    """Old files have the shape in the options, where `[0]` is a scalar, or only on the output."""
    given = site.operator.inputs[1] if shape is not None else None
    if shape is not None and given and (len(given.shape) == 1 or not new_shape):
        return indexing.reshaped(x, shape)
    return x.reshape(() if new_shape == (0,) else new_shape or site.output.shape)


@any_form("SQUEEZE")
def squeeze(x: Value, *, squeeze_dims: Sequence[int] = ()) -> Value:
    return tensor.squeeze(x, *squeeze_dims) if squeeze_dims else indexing.squeeze_ones(x)


@any_form("EXPAND_DIMS")
def expand_dims(x: Value, axis: int) -> Value:
    return tensor.unsqueeze(x, axis)


@either("DENSIFY")
def densify(x: Value) -> Value:
    """The identity, since the reader has already made every sparse constant dense."""
    return x


# Sources


@either("FILL")
def fill(shape: list[Size], value: Value) -> Value:
    return tensor.broadcast_to(value.reshape(()), shape)


@plain("RANGE")
def arange(start: Value, limit: Value, delta: Value) -> Value:
    require_type(delta, start.dtype)
    start, limit, delta = (x.reshape(()) for x in (start, limit, delta))
    wide = start.dtype if start.type.is_float else I64
    steps = indexing.count_steps(limit.astype(wide) - start.astype(wide), delta)
    count = tensor.non_negative(lengths.length_of(steps), "its step leads away from its limit")
    return start + tensor.iota(count).astype(start.dtype) * delta


# Rearranging


@any_form("TRANSPOSE")
def transpose(x: Value, perm: list[int]) -> Value:
    return x.transpose(perm)


@either("BROADCAST_TO")
def broadcast_to(x: Value, shape: list[Size]) -> Value:
    return tensor.broadcast_to(x, shape)


@either("TILE")
def tile(x: Value, multiples: list[Size]) -> Value:
    return tensor.tile(x, multiples)


@either("REVERSE_V2")
def reverse(x: Value, axes: list[int]) -> Value:
    for axis in axes:
        x = tensor.flip(x, axis)
    return x


@plain("CONCATENATION")
def concatenation(*parts: Value, axis: int = 0, fused_activation_function: int = NONE) -> Value:
    return activate(tensor.concat(parts, axis), fused_activation_function)


@either("PACK")
def pack(*parts: Value, values_count: int, axis: int) -> Value:
    require(values_count == len(parts), f"it has {len(parts)} inputs, not {values_count}")
    return tensor.stack(parts, axis)


@either("UNPACK")
def unpack(x: Value, *, site: Site, num: int, axis: int) -> list[Value]:
    x = conformed(x, replaced(x.shape, x.axis(axis), _parts(num, site)))
    return [tensor.select(x, axis, at) for at in range(num)]


@either("SPLIT")
def split(axis: int, x: Value, *, site: Site, num_splits: int) -> list[Value]:
    return tensor.split(x, axis, _parts(num_splits, site))


@either("SPLIT_V")
def split_v(x: Value, counts: list[Size], axis: int, *, site: Site, num_splits: int) -> list[Value]:
    require(len(counts) == _parts(num_splits, site), f"{counts} are not {num_splits} sizes")
    rest = x.shape[x.axis(axis)] - sizes.total(count for count in counts if count != -1)
    return tensor.split(x, axis, [rest if count == -1 else count for count in counts])


def _parts(count: int, site: Site) -> int:
    outputs = len(site.operator.outputs)
    require(count == outputs, f"it makes {count} parts, but has {outputs} outputs")
    return count


# Padding and blocks


@either("PAD", "PADV2")
def pad(x: Value, amounts: list[Size], fill: Value | None = None, *, site: Site) -> Value:
    before, after = _sides(amounts, x.rank)
    filler: Liftable = site.output.zero_point if fill is None else fill.reshape(())
    return tensor.pad(x, before, after, filler)


@either("MIRROR_PAD")
def mirror_pad(x: Value, amounts: list[Size], *, mode: int = MirrorPadMode.REFLECT) -> Value:
    require(mode in (MirrorPadMode.REFLECT, MirrorPadMode.SYMMETRIC), f"it has mode {mode}")
    edge = int(mode == MirrorPadMode.REFLECT)
    for axis, (before, after) in enumerate(zip(*_sides(amounts, x.rank), strict=True)):
        size = x.shape[axis]
        if (before, after) != (0, 0):
            message = f"an axis of size {size} cannot be mirrored by {before} and {after}"
            tensor.require_at_most(sizes.maximum(before, after), size - edge, message)
            head = tensor.narrow(x, axis, edge, before)
            tail = tensor.narrow(x, axis, size - edge - after, after)
            x = tensor.concat([tensor.flip(head, axis), x, tensor.flip(tail, axis)], axis)
    return x


def _sides(amounts: list[Size], rank: int) -> tuple[list[Size], list[Size]]:
    fits = len(amounts) == 2 * rank and all(at_most(0, amount) for amount in amounts)
    require(fits, f"{amounts} are not amounts for both ends of {rank} axes")
    return amounts[::2], amounts[1::2]


@either("SPACE_TO_DEPTH")
def space_to_depth(x: Value, *, block_size: int) -> Value:
    return resize.space_to_depth(x, (block_size, block_size))


@either("DEPTH_TO_SPACE")
def depth_to_space(x: Value, *, block_size: int) -> Value:
    return resize.depth_to_space(x, (block_size, block_size))


@either("SPACE_TO_BATCH_ND")
def space_to_batch(x: Value, block: list[int], amounts: list[Size], *, site: Site) -> Value:
    pads = list(zip(*_sides(amounts, len(block)), strict=True))
    require(
        not (site.is_micro and site.output.zero_point and any(n != 0 for n in amounts)),
        "tflite-micro does not pad this operator with the zero point, so its results are wrong",
        "use --rounding litert",
    )
    y = resize.space_to_depth(windows.pad_space(x, pads, site.output.zero_point), block)
    y = tensor.move_axis(y.reshape((*y.shape[:-1], math.prod(block), x.shape[-1])), -2, 0)
    return y.reshape((y.shape[0] * y.shape[1], *y.shape[2:]))


@either("BATCH_TO_SPACE_ND")
def batch_to_space(x: Value, block: list[int], crops: list[Size]) -> Value:
    require_rank(x, len(block) + 2)
    require(min(block, default=0) > 0, f"{block} is not a block")
    count = math.prod(block)
    y = tensor.move_axis(x.reshape((count, x.shape[0] // count, *x.shape[1:])), 0, -2)
    y = resize.depth_to_space(y.reshape((*y.shape[:-2], count * x.shape[-1])), block)
    return windows.pad_space(y, [(-a, -b) for a, b in zip(*_sides(crops, len(block)), strict=True)])
