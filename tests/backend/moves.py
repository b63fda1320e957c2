"""Random layers that move elements. Each takes a sketch and a tensor, and gives a tensor."""

import numpy as np
from backend.sketch import MAX_ELEMENTS, count, each, is_fixed, least, most, need

from nnkiln.ir.types import BOOL, F32, I32, I64, replaced

_FAR = 2**62


def transpose(g, x):
    need(x.rank > 1)
    return g.transpose(x, g.random.sample(range(x.rank), x.rank))


def regroup(g, x):
    """Join a run of axes, and split it anew."""
    low = g.between(0, x.rank)
    high = g.between(low, x.rank)
    rest, sizes = count(x.shape[low:high]), []
    for _ in range(g.between(0, 3) if is_fixed(rest) and rest else 0):
        sizes.append(g.pick(*(n for n in range(1, rest + 1) if rest % n == 0)))
        rest //= sizes[-1]
    shape = (*x.shape[:low], *sizes, rest, *x.shape[high:])
    return g.reshape(x, shape)


def squeeze(g, x):
    axis = g.pick(*(axis for axis, size in enumerate(x.shape) if size == 1))
    return g.node("Squeeze", x, g.ints([axis]), shape=x.shape[:axis] + x.shape[axis + 1 :])


def unsqueeze(g, x):
    axis = g.between(0, x.rank)
    return g.node("Unsqueeze", x, g.ints([axis]), shape=(*x.shape[:axis], 1, *x.shape[axis:]))


def cut(g, x):
    for _ in range(g.pick(1, 1, 2)):
        axis, step = g.axis(x), g.pick(1, 1, 1, 1, 2, 3, -1, -2)
        size = least(x.shape[axis])
        low = g.between(0, size // 2)
        high = g.pick(_FAR, -1, g.between(min(low + 1, size), most(x.shape[axis])))
        if step < 0:
            need(size)
            low, high = -1 - min(low, size - 1), g.pick(-_FAR, 0)
        x = g.slice(x, axis, low, high, step)
    return x


def split(g, x):
    axis = g.axis(x)
    need(is_fixed(x.shape[axis]))
    first = g.between(1, x.shape[axis] - 1)
    sizes = (first, x.shape[axis] - first)
    parts = [g.like(x, shape=replaced(x.shape, axis, size)) for size in sizes]
    g.emit("Split", [x, g.ints(sizes)], parts, axis=axis)
    g.pool.append(parts[0])
    return parts[1]


def concat(g, x):
    axis, parts = g.axis(x), [x]
    for _ in range(g.between(1, 3)):
        size = g.pick(x.shape[axis], x.shape[axis], g.between(0, 9))
        parts.append(g.partner(replaced(x.shape, axis, size), x.dtype))
    g.random.shuffle(parts)
    length = each(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    return g.node("Concat", *parts, shape=replaced(x.shape, axis, length), axis=axis)


def pad(g, x):
    need(x.rank and x.dtype.itemsize != 2 and least(count(x.shape)))
    mode = g.pick("constant", "constant", "constant", "reflect", "edge")
    sides = [
        [min(g.pick(0, 0, 0, 1, 1, 2), least(n) - 1 if mode == "reflect" else 2) for n in x.shape]
        for _ in range(2)
    ]
    shape = [each(lambda *n: sum(n), *sizes) for sizes in zip(x.shape, *sides, strict=True)]
    fill = g.pick(None, g.literal(1, x.dtype), g.partner((), x.dtype))
    return g.node("Pad", x, g.ints(sides[0] + sides[1]), fill, shape=shape, mode=mode)


def expand(g, x):
    sizes = [g.between(1, 5) if size == 1 else 1 for size in (1,) * g.between(0, 1) + x.shape]
    old = (1,) * (len(sizes) - x.rank) + x.shape
    shape = [new if size == 1 else size for size, new in zip(old, sizes, strict=True)]
    return g.node("Expand", x, g.ints(sizes), shape=shape)


def tile(g, x):
    need(x.rank and x.dtype.itemsize != 2)
    repeats = [g.pick(1, 1, 2, 3) for _ in x.shape]
    shape = [each(lambda a, b: a * b, *pair) for pair in zip(x.shape, repeats, strict=True)]
    return g.node("Tile", x, g.ints(repeats), shape=shape)


def _indices(g, shape, size):
    need(least(size))

    def data(shape, dtype):
        return np.asarray(g.numbers.integers(-least(size), least(size), shape), dtype)

    if is_fixed(*shape) and g.chance(0.5):
        return g.constant(data(shape, I64))
    return g.input(shape, g.pick(I32, I64), data)


def gather(g, x):
    axis = g.axis(x)
    if g.chance(0.25):
        step = g.pick(1, 2, -1)
        indices = g.ints(range(g.between(1, least(x.shape[axis])))[::step])
    else:
        indices = _indices(g, g.shape(g.pick(0, 1, 1, 2)), x.shape[axis])
    shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
    return g.node("Gather", x, indices, shape=shape, axis=axis)


def gather_elements(g, x):
    axis = g.axis(x)
    indices = _indices(g, replaced(x.shape, axis, g.between(1, 9)), x.shape[axis])
    return g.node("GatherElements", x, indices, shape=indices.shape, axis=axis)


def scatter_sums(g, x):
    need(x.dtype in (F32, I32, I64))
    axis = g.axis(x)
    indices = _indices(g, replaced(x.shape, axis, g.between(1, 5)), x.shape[axis])
    operands = (x, indices, g.partner(indices.shape, x.dtype))
    how = g.pick("add", "max")
    return g.node("ScatterElements", *operands, rounds=True, axis=axis, reduction=how)


def assign(g, x):
    """`x[a:b, c:d] = y`, as exporters write it."""
    depth = g.between(1, min(x.rank, 3))
    starts = [g.between(0, least(size) - 1) for size in x.shape[:depth]]
    spans = [
        np.arange(start, g.between(start + 1, least(size)), g.pick(1, 1, 1, 2))
        for start, size in zip(starts, x.shape, strict=False)
    ]
    indices = np.stack(np.meshgrid(*spans, indexing="ij"), -1)
    updates = g.partner(indices.shape[:-1] + x.shape[depth:], x.dtype)
    return g.node("ScatterND", x, g.constant(indices, I64), updates)


def compress(g, x):
    """A size that the data decides. It is summed away, since a sketch cannot know it."""
    axis = g.axis(x)
    need(x.dtype in (F32, I32) and least(count(x.shape)))
    flags = g.input([x.shape[axis]], BOOL)
    kept = g.node("Abs", g.node("Compress", x, flags, axis=axis))
    if not g.depth:
        g.outputs.append(kept)
    return g.node("ReduceSum", kept, g.ints([axis]), shape=replaced(x.shape, axis, 1), rounds=True)


def resize(g, x):
    need(x.rank == 4 and x.dtype == F32 and least(count(x.shape)) and is_fixed(*x.shape[2:]))
    need(most(count(x.shape)) < MAX_ELEMENTS // 4)
    scales, mode = (1, 1, g.between(1, 3), g.between(1, 2)), g.pick("nearest", "linear")
    shape = (*x.shape[:2], x.shape[2] * scales[2], x.shape[3] * scales[3])
    return g.node("Resize", x, None, g.constant(scales, F32), shape=shape, rounds=True, mode=mode)


def depth_to_space(g, x):
    need(x.rank == 4 and x.dtype == F32 and is_fixed(x.shape[1]) and x.shape[1] % 4 == 0)
    shape = (x.shape[0], x.shape[1] // 4, *(each(lambda n: 2 * n, size) for size in x.shape[2:]))
    return g.node("DepthToSpace", x, shape=shape, blocksize=2, mode=g.pick("DCR", "CRD"))


def positions(g, x):
    """Add each element's index on an axis, from the shape at run time."""
    need(x.dtype in (F32, I32, I64))
    axis, zero, one = g.axis(x), g.literal(0, I64), g.literal(1, I64)
    shape = g.node("Shape", x, shape=[x.rank], dtype=I64)
    length = g.node("Gather", shape, g.literal(axis, I64), shape=())
    ramp = g.node("Range", zero, length, one, shape=[x.shape[axis]])
    ramp = g.reshape(ramp, (x.shape[axis], *(1 for _ in x.shape[axis + 1 :])))
    return g.node("Add", x, g.cast(g.node("Mod", ramp, g.literal(5, I64)), x.dtype), rounds=True)


MOVES = {
    transpose: 8,
    regroup: 8,
    squeeze: 2,
    unsqueeze: 1,
    cut: 7,
    split: 2,
    concat: 7,
    pad: 5,
    expand: 2,
    tile: 1,
    gather: 4,
    gather_elements: 1,
    scatter_sums: 1,
    assign: 2,
    compress: 1,
    resize: 2,
    depth_to_space: 3,
    positions: 1,
}
"""With how often each is tried."""
