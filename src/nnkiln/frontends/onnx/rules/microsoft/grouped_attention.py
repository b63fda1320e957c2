"""Attention in which a group of query heads shares one head of keys and values.

Queries are `[batch, kv_heads, group, tokens, depth]`, and keys and values broadcast over the group.
"""

from __future__ import annotations

import math

import numpy as np

from nnkiln.frontends.onnx.arguments import ranked, widened
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.microsoft import rotary
from nnkiln.frontends.onnx.rules.microsoft.attention import Heads
from nnkiln.ir import ops, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I32, I64
from nnkiln.ir.values import (
    Value,
    aligned,
    conformed,
    elementwise,
    lift,
    literal,
    require_equal,
    size_value,
)
from nnkiln.nn import activations, lengths
from nnkiln.nn.indexing import fixed_size
from nnkiln.support.errors import NnkilnError, require

_LIMITS = (
    "the cache grows with each run, and is neither quantised nor a window; "
    "a run stops if a batch has padding after its first tokens"
)
_LOWEST = float(np.finfo(F32).min)
_PLAIN_CACHE = "export the model with a float cache that holds all its tokens"


@onnx_op("GroupQueryAttention", domain=MICROSOFT, limits=_LIMITS)
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    seqlens_k: Value,
    total_sequence_length: Value,
    cos_cache: Value | None = None,
    sin_cache: Value | None = None,
    position_ids: Value | None = None,
    attention_bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: bool = True,
    local_window_size: int = -1,
    do_rotary: bool = False,
    rotary_interleaved: bool = False,
    smooth_softmax: int = 0,
    sliding_window_cache: bool = False,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_output: int = 0,
    qk_norm_epsilon: float = 0.0,
) -> list[Value]:
    """The last two attributes concern an output and inputs that the rule does not have."""
    is_plain = k_quant_type == v_quant_type == "NONE" and not kv_cache_bit_width
    require(is_plain, "a quantised cache is not supported", _PLAIN_CACHE)
    require(not sliding_window_cache, "sliding_window_cache is not supported", _PLAIN_CACHE)
    require((past_key is None) == (past_value is None), "it has only one half of its past")
    q, k, v = _heads(query, key, value, num_heads, kv_num_heads)
    (batch, _, tokens, _), depth = q.shape, fixed_size(q, 3)
    keys = k.shape[2] + (0 if past_key is None else ranked(past_key, "the past", 4).shape[2])
    start = tensor.non_negative(keys - tokens, f"it has {tokens} queries, but {keys} keys")
    last = _last_keys(conformed(seqlens_k.reshape((-1,)), (batch,)), start, keys)
    _require_growth(total_sequence_length, keys)

    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise NnkilnError("it has do_rotary, but lacks cos_cache or sin_cache")
        cos, sin = (_angles(cache, position_ids, start, q) for cache in (cos_cache, sin_cache))
        q = rotary.rotated(q, cos, sin, rotary_interleaved)
        k = k if k.shape[2] == 0 else rotary.rotated(k, cos, sin, rotary_interleaved)
    if past_key is not None and past_value is not None:
        k, v = tensor.concat([past_key, k], 2), tensor.concat([past_value, v], 2)

    def grouped(x: Value) -> Value:
        """Split the axis of query heads, unless it broadcasts."""
        heads = (1, 1) if x.shape[1] == 1 else (kv_num_heads, num_heads // kv_num_heads)
        return widened(x).reshape((x.shape[0], *heads, *x.shape[2:]))

    shape = (batch, kv_num_heads, keys, depth)
    shared_k, shared_v = (tensor.unsqueeze(widened(conformed(x, shape)), 2) for x in (k, v))
    scores = grouped(q) @ shared_k.mT * (scale or depth**-0.5)
    if softcap > 0:
        scores = activations.tanh(scores / softcap) * softcap
    bias = literal(0, scores.dtype)
    if attention_bias is not None:
        bias = _bias(attention_bias, keys)
        bias = grouped(aligned(bias, (batch, num_heads, tokens, keys)))
    visible = _visible(scores, start, last, causal, local_window_size)
    offsets = tensor.where(visible, bias, -math.inf)
    scores = scores + offsets
    if head_sink is not None:
        sink = grouped(conformed(head_sink, (num_heads,)).reshape((1, num_heads, 1, 1)))
        weights = _softmax_with_sink(scores, sink)
    elif smooth_softmax == 1:  # exporters also write -1 for "no"
        weights = _softmax_with_sink(scores, literal(0, scores.dtype))
    else:
        weights = activations.softmax(scores, -1)
    y = weights @ shared_v
    if attention_bias is not None:  # a query from which it hides every key gets zeros, not NaN
        y = tensor.where(tensor.reduce("max", offsets, [-1], keep=True) <= _LOWEST, 0, y)
    y = y.transpose((0, 3, 1, 2, 4)).reshape((batch, tokens, num_heads * depth))
    return [y.astype(query.dtype), k, v]


def _heads(
    query: Value, key: Value | None, value: Value | None, heads: int, kv_heads: int
) -> list[Value]:
    """Queries, keys and values as `[batch, heads, tokens, depth]`. They may come as one tensor."""
    fits = 0 < kv_heads <= heads and heads % kv_heads == 0
    require(fits, f"{heads} heads cannot be split into {kv_heads} groups")
    require(query.type.is_float, f"the query is {query.type}, but needs floats")
    counts = heads, kv_heads, kv_heads
    if key is None or value is None:
        require(key is value, "it has only one of key and value")
        depth = fixed_size(ranked(query, "the query", 3), 2) // sum(counts)
        parts = tensor.split(query, 2, [count * depth for count in counts])
    else:
        batch, tokens, width = ranked(query, "the query", 3).shape
        # A layer that reuses another layer's cache has no keys of its own.
        new = 0 if ranked(key, "the key", 3).shape[1] == 0 else tokens
        shape = (batch, new, width // heads * kv_heads)
        parts = [query, conformed(key, shape), conformed(value, shape)]
    return [Heads(num_heads=count).split(x) for count, x in zip(counts, parts, strict=True)]


def _require_growth(total: Value, keys: Size) -> None:
    """The past has to be full. onnxruntime also takes a buffer with room, and writes into it."""
    require(total.type.size == 1, f"total_sequence_length is {total.type}, but needs one number")
    size = lengths.formula_of(total)
    require(
        not (isinstance(size, int) and isinstance(keys, int)) or size == keys,
        f"total_sequence_length is {size}, but the past and the new tokens are {keys}",
        "a cache in a buffer of fixed length is not supported: give the past its own length",
    )
    if size is None:
        tensor.check(tensor.equal(total.astype(I64), size_value(keys)), ops.Fault.BAD_SIZE)
    else:
        require_equal(size, keys, "total_sequence_length and the past with the new tokens")


def _last_keys(seqlens_k: Value, start: Size, keys: Size) -> Value:
    """The position of each sequence's last key. Only the first tokens may end in padding.

    Later, onnxruntime writes a shorter sequence's new keys over its padding. Here they are always
    appended, so the run stops.
    """
    require(seqlens_k.dtype == I32, f"seqlens_k is {seqlens_k.type}, but needs int32")
    end = lift(keys - 1, I32)
    least = tensor.where(tensor.equal(size_value(start), 0), 0, end)
    tensor.check((seqlens_k >= least) & (seqlens_k <= end), ops.Fault.BAD_SIZE)
    return tensor.unsqueeze(seqlens_k, 1, 2, 3, 4)


def _angles(cache: Value, position_ids: Value | None, start: Size, q: Value) -> Value:
    """The rows of a rotary cache. Without a past, only the first of `position_ids` counts."""
    batch, _, tokens, _ = q.shape
    if position_ids is None:
        return rotary.rows_from(cache, start, tokens)
    given = conformed(position_ids, (batch, tokens)).astype(I64)
    counted = rotary.counted_from(tensor.select(given.reshape((-1,)), 0, 0), tokens)
    return rotary.rows_at(cache, tensor.where(tensor.equal(size_value(start), 0), counted, given))


def _bias(bias: Value, keys: Size) -> Value:
    """It may have columns to spare."""
    columns = ranked(bias, "the attention bias", 4).shape[3]
    tensor.require_at_most(keys, columns, f"the attention bias {bias.type} lacks some of the keys")
    return tensor.narrow(bias, 3, 0, keys)


def _visible(scores: Value, start: Size, last: Value, is_causal: bool, window: int) -> Value:
    """Which keys each query sees. A query in the padding sees what the last real one does."""
    is_valid = window == -1 or (is_causal and 0 < window < 2**31)
    require(is_valid, f"local_window_size is {window}, but needs to be -1, or positive and causal")
    key = tensor.positions(scores, -1, I32)
    if is_causal:
        last = tensor.minimum(tensor.positions(scores, -2, I32) + start, last)
    return key <= last if window == -1 else (key <= last) & (key > last - window)


def _softmax_with_sink(scores: Value, sink: Value) -> Value:
    """A softmax over the keys and one more score, whose share goes to no value."""
    peak = tensor.maximum(tensor.reduce("greatest", scores, [-1], keep=True), sink)
    powers = elementwise("exp", scores - peak)
    total = tensor.reduce("add", powers, [-1], keep=True) + elementwise("exp", sink - peak)
    return powers / total
