"""Rotary position embeddings: each pair of a head's channels turns by an angle of its position."""

from __future__ import annotations

from nnkiln.frontends.onnx.arguments import ranked, widened
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.microsoft.attention import Heads
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import I64
from nnkiln.ir.values import Value, conformed
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import require


def rows_from(cache: Value, start: Size, count: Size) -> Value:
    """The cosines or sines of consecutive positions."""
    rows = ranked(cache, "a rotary cache", 2).shape[0]
    message = f"it has {start + count} positions, but its rotary caches have {rows}"
    tensor.require_at_most(start + count, rows, message, ops.Fault.BAD_INDEX)
    return tensor.narrow(cache, 0, start, count)


def rows_at(cache: Value, positions: Value) -> Value:
    """The cosines or sines of `positions[batch, tokens]`, as `[batch, 1, tokens, pairs]`."""
    rows = ranked(cache, "a rotary cache", 2).shape[0]
    found = tensor.take(cache, tensor.checked_indices(positions, rows, from_end=False), 0)
    return tensor.unsqueeze(found, 1)


def counted_from(first: Value, tokens: Size) -> Value:
    """The positions `[1, tokens]` that start at a single number."""
    return first.reshape((1, 1)).astype(I64) + tensor.iota(tokens)


def rotated(x: Value, cos: Value, sin: Value, is_interleaved: bool) -> Value:
    """Turn the first channels of `x[batch, heads, tokens, depth]`, two for each cosine.

    The two channels of a pair are neighbours if `is_interleaved`, and else lie in two halves.
    """
    pairs, depth = fixed_size(cos, -1), fixed_size(x, -1)
    require(0 < 2 * pairs <= depth, f"{pairs} pairs of channels do not fit heads of {depth}")
    cos, sin = widened(cos), widened(conformed(sin, cos.shape))
    second, step = (1, 2) if is_interleaved else (pairs, 1)
    a, b = (tensor.narrow(widened(x), -1, start, pairs, step) for start in (0, second))
    parts = [(a * cos - b * sin).astype(x.dtype), (b * cos + a * sin).astype(x.dtype)]
    if is_interleaved:
        parts = [tensor.stack(parts, -1).reshape((*x.shape[:-1], 2 * pairs))]
    if 2 * pairs < depth:
        parts.append(tensor.narrow(x, -1, 2 * pairs, depth - 2 * pairs))
    return tensor.concat(parts, -1)


@onnx_op("RotaryEmbedding", domain=MICROSOFT, limits="no is_packed_batching")
def rotary_embedding(
    x: Value,
    position_ids: Value,
    cos_cache: Value,
    sin_cache: Value,
    *,
    interleaved: bool = False,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: bool = False,
    scale: float = 1.0,
) -> Value:
    """onnxruntime reads `scale`, but does not apply it."""
    require(
        not is_packed_batching,
        "is_packed_batching is not supported",
        "export the model with a padded batch",
    )
    caches = [ranked(cache, "a rotary cache", 2) for cache in (cos_cache, sin_cache)]
    pairs = fixed_size(cos_cache, 1)
    width = rotary_embedding_dim or 2 * pairs
    require(width % 2 == 0 and 0 < width <= 2 * pairs, f"{cos_cache.type} cannot turn {width}")
    heads = x
    if ranked(x, "the input", 3, 4).rank == 3:
        count = num_heads if rotary_embedding_dim else fixed_size(x, 2) // width
        heads = Heads(num_heads=count).split(x)
    batch, _, tokens, depth = heads.shape
    require(rotary_embedding_dim or depth == width, f"{cos_cache.type} does not fit {x.type}")
    if position_ids.rank < 2:
        positions = counted_from(position_ids, tokens)
    else:
        positions = conformed(position_ids, (batch, tokens))
    cos, sin = (rows_at(tensor.narrow(cache, 1, 0, width // 2), positions) for cache in caches)
    y = rotated(heads, cos, sin, interleaved)
    return y if x.rank == 4 else y.transpose((0, 2, 1, 3)).reshape(x.shape)
