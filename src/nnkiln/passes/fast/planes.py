"""Windows on channels-first data, with the lanes along the image's rows.

That spares a layer the transposes around it, and fills the lanes where there are few filters. A
pool is also separable: one pass down and one across take 2k loads for each result, and not k * k.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from nnkiln.ir import ops
from nnkiln.ir.sizes import upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32
from nnkiln.ir.values import Value, apply, literal
from nnkiln.passes.selection import Alternative, Layer, operations_of
from nnkiln.passes.tiling.tile_and_fuse import Rewrite, in_bands
from nnkiln.targets import Target


def on_planes(layer: Layer, target: Target) -> Iterator[Alternative]:
    anchor = layer.anchor
    if not (isinstance(anchor.op, ops.Conv | ops.Pool) and anchor.type.max_size):
        return
    is_separable = isinstance(anchor.op, ops.Pool) and sum(n > 1 for n in anchor.op.window) > 1
    if is_separable and anchor.dtype.kind in "iuf":
        yield Alternative(lambda: layer.with_anchor(_separated(anchor)))
    if anchor.dtype != F32 or upper(anchor.shape[-2]) < target.lanes or target.lanes == 1:
        return
    movements, channels = _movements(anchor.args[0]), anchor.rank - 1
    transposes = [x.op.perm for x in movements if isinstance(x.op, ops.Transpose)]
    is_planar = [ops.Transpose(perm).inverse for perm in transposes] == [
        _channels_first(anchor.rank)
    ]
    least = operations_of(anchor, target)
    if anchor.op.reaches(channels, *(arg.type for arg in anchor.args)):
        each = partial(_plane_by_plane, layer, movements)
        if is_planar:
            yield Alternative(partial(each, {}), least)
        if is_planar and is_separable:
            yield Alternative(partial(each, {anchor: _separated}))
    elif is_planar or upper(anchor.shape[-1]) <= target.lanes // 2:
        is_interleaved = anchor.op.needs_channels_together(anchor.args[0].type)
        yield from [Alternative(partial(_reading_planes, layer), least)] * is_interleaved


def _channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def _plane_by_plane(layer: Layer, movements: list[Value], changes: dict[Value, Rewrite]) -> Value:
    """Each plane's padded copy then stays in the cache."""
    first = ops.Transpose(_channels_first(layer.root.rank))
    planes = apply(first, layer.root)
    members, cuts = [planes, *layer.members, *movements], [(0, 1), (1, 1)]
    return in_bands(planes, members, cuts, lambda x: x.rebuilt(changes)).transpose(first.inverse)


def _movements(x: Value) -> list[Value]:
    """The pads and the transposes that lead to `x`, last first."""
    return [x, *_movements(x.args[0])] if isinstance(x.op, ops.Pad | ops.Transpose) else []


def _separated(pool: Value) -> Value:
    op, (x,) = pool.op, pool.args
    assert isinstance(op, ops.Pool)
    for axis in range(len(op.window)):
        strides, dilations, window = (
            tuple(n if at == axis else 1 for at, n in enumerate(numbers))
            for numbers in (op.strides, op.dilations, op.window)
        )
        with origin(*pool.node.origin):
            x = apply(replace(op, strides=strides, dilations=dilations, window=window), x)
    return x


def _reading_planes(layer: Layer) -> Value:
    """conv(pad(x)) -> conv(transpose(pad(transpose(x)))), where the outer transpose is a view."""
    conv, rank = layer.anchor, layer.anchor.rank
    (x, w), first = conv.args, _channels_first(rank)
    pad, (x, *fill) = (x.op, x.args) if isinstance(x.op, ops.Pad) else (None, (x,))
    with origin(*conv.node.origin):
        if isinstance(x.op, ops.Transpose):
            planes = x.args[0].transpose(x.op.perm[axis] for axis in first)
        else:
            planes = x.transpose(first)
        # Even without padding, a `Pad` has the planes stored.
        if pad or isinstance(planes.op, ops.Transpose):
            margins = (pad.before, pad.after) if pad else [(0,) * rank] * 2
            op = ops.Pad(*(tuple(margin[axis] for axis in first) for margin in margins))
            planes = apply(op, planes, *fill or [literal(0, F32)])
        seen = apply(ops.Strided(ops.Transpose(first).inverse), planes)
    return layer.with_anchor(conv.with_args(seen, w))
