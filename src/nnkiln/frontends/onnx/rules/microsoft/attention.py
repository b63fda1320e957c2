"""Attention, written as `softmax(q @ k * scale + mask) @ v`, as an exporter would write it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.frontends.onnx.arguments import Scalar, Setting, Site, ranked, widened
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.microsoft.hybrid import matmul_integer_to_float
from nnkiln.frontends.onnx.rules.windows import biased
from nnkiln.frontends.signatures import Group
from nnkiln.ir import sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F32, I64, replaced
from nnkiln.ir.values import Value, aligned, conformed, literal, require_equal
from nnkiln.nn import activations
from nnkiln.support.errors import require

_LOWEST = float(np.finfo(F32).min)
_SHARED_CACHE = (
    "a cache that is updated in place, for onnxruntime's own search loops, is not supported",
    "convert the model without past_present_share_buffer",
)
_LIMITS = "no past_present_share_buffer, do_rotary or mask of rank 4"


@dataclass(frozen=True, kw_only=True)
class Heads(Group):
    """What all attention operators share. Tensors are `[batch, heads, tokens, depth]` here."""

    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    """0 stands for `1 / sqrt(depth)`."""
    unidirectional: bool = False

    def split(self, x: Value) -> Value:
        """From `[batch, tokens, heads * depth]`."""
        batch, tokens, width = ranked(x, "a projection", 3).shape
        fits = self.num_heads > 0 and isinstance(width, int) and width % self.num_heads == 0
        require(fits and width, f"{x.type} cannot be split into {self.num_heads} heads")
        x = x.reshape((batch, tokens, self.num_heads, width // self.num_heads))
        return x.transpose((0, 2, 1, 3))

    def attend(
        self, q: Value, k: Value, v: Value, mask: Value | None, bias: Value | None
    ) -> tuple[Value, Value]:
        """The result as `[batch, tokens, heads * depth]`, and the scores before the softmax."""
        batch, heads, tokens, depth = q.shape
        k = conformed(k, replaced(q.shape, 2, k.shape[2]))
        v = conformed(v, replaced(k.shape, 3, v.shape[3]))
        scores = widened(q) @ widened(k).mT * (self.scale or sizes.fixed(depth) ** -0.5)
        if (offsets := self._offsets(scores, mask, bias)) is not None:
            scores = scores + offsets
        y = (activations.softmax(scores, -1) @ widened(v)).transpose((0, 2, 1, 3))
        y = y.reshape((batch, tokens, heads * v.shape[3]))
        return y.astype(q.dtype), scores.astype(q.dtype)

    def _offsets(self, scores: Value, mask: Value | None, bias: Value | None) -> Value | None:
        """What is added to the scores. Padding lowers a score, and the future is hidden for good.

        The difference shows in a row that sees only padding, as those of left-padded text do.
        """
        batch, _, tokens, keys = scores.shape
        offsets = None
        if mask is not None and (visible := _visible(mask, batch, tokens, keys)) is not None:
            offsets = tensor.where(visible, literal(0, scores.dtype), self.mask_filter_value)
        if self.unidirectional and tokens != 1:
            future = tensor.positions(scores, -1) > tensor.positions(scores, -2) + (keys - tokens)
            seen = literal(0, scores.dtype) if offsets is None else offsets
            offsets = tensor.where(future, _LOWEST, seen)
        if bias is not None:
            bias = widened(aligned(ranked(bias, "the attention bias", 4), scores.shape))
            offsets = bias if offsets is None else bias + offsets
        return offsets


def _visible(mask: Value, batch: Size, tokens: Size, keys: Size) -> Value | None:
    """Which keys a padding mask keeps, to broadcast against the scores. None is all of them."""
    require(mask.dtype.kind == "i", f"the mask is {mask.type}, but needs integers")
    require(
        1 <= mask.rank <= 3,
        f"the mask is {mask.type}, but needs rank 1 to 3",
        "optimise the model for the CPU, where onnxruntime has the same limit",
    )
    if mask.rank == 3:
        return tensor.unsqueeze(conformed(mask, (batch, tokens, keys)), 1) > 0
    if mask.rank == 2:  # a single column stands for all keys, and a softmax cancels it
        is_flat = mask.shape[1] == 1
        return None if is_flat else tensor.unsqueeze(conformed(mask, (batch, keys)), 1, 2) > 0
    # A vector has each sequence's end. Then may come each one's start, or offsets for a GPU kernel.
    (length,) = mask.shape
    if length not in (2 * batch, 3 * batch + 2):
        mask = conformed(mask, (batch,))

    def bound(first: Size) -> Value:
        return tensor.unsqueeze(tensor.narrow(mask, 0, first, batch).astype(I64), 1, 2, 3)

    at = tensor.iota(keys)
    return (at < bound(0)) & (at >= bound(batch)) if length == 2 * batch else at < bound(0)


def _thirds(widths: int | Sequence[Size], *stacked: Value | None) -> Iterable[tuple[Any, ...]]:
    """The queries', keys' and values' columns of each tensor. They share a scalar, or None.

    With a product of its own, each is written straight into the layout that its heads need.
    """
    split = ([x] * 3 if x is None or not x.rank else tensor.split(x, -1, widths) for x in stacked)
    return zip(*split, strict=True)


def _after(past: Value | None, new: Value) -> Value:
    return new if past is None else tensor.concat([ranked(past, "the past", 4), new], 2)


@dataclass(frozen=True, kw_only=True)
class SelfAttention(Heads):
    """The operators that project their own queries, keys and values, and stack their cache."""

    do_rotary: bool = False
    past_present_share_buffer: bool = False

    def of_projections(
        self,
        projections: Iterable[Value],
        mask: Value | None,
        past: Value | None,
        bias: Value | None,
    ) -> list[Value]:
        require(not self.past_present_share_buffer, *_SHARED_CACHE)
        require(
            not self.do_rotary,
            "do_rotary is not supported",
            "optimise the model for the CPU, where onnxruntime has the same limit",
        )
        q, k, v = map(self.split, projections)
        if past is not None:
            past = conformed(past, replaced(ranked(past, "the past", 5).shape, 0, 2))
            k, v = _after(tensor.select(past, 0, 0), k), _after(tensor.select(past, 0, 1), v)
        y, _ = self.attend(q, k, v, mask, bias)
        return [y, tensor.stack([k, v])] if k.shape[3] == v.shape[3] else [y]


@onnx_op("Attention", domain=MICROSOFT, limits=_LIMITS)
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_sequence_length: Value | None = None,
    *,
    heads: SelfAttention,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
) -> list[Value]:
    """`rotary_embedding_dim` concerns `do_rotary` alone, which is refused."""
    require(past_sequence_length is None, *_SHARED_CACHE)
    widths = qkv_hidden_sizes
    require(len(widths) in (0, 3), f"qkv_hidden_sizes {list(widths)} are not three sizes")
    parts = _thirds(widths or 3, ranked(weights, "the weight", 2), bias)
    projections = (biased(x @ w, b) for w, b in parts)
    return heads.of_projections(projections, mask, past, attention_bias)


@onnx_op("QAttention", domain=MICROSOFT, limits=_LIMITS)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Scalar,
    weight_scale: Setting,
    mask: Value | None = None,
    x_zero_point: Scalar | None = None,
    weight_zero_point: Setting | None = None,
    past: Value | None = None,
    *,
    heads: SelfAttention,
) -> list[Value]:
    parts = _thirds(3, ranked(weights, "the weight", 2), weight_scale, weight_zero_point, bias)
    projections = (
        matmul_integer_to_float(x, w, x_scale, scale, x_zero_point, zero_point, b)
        for w, scale, zero_point, b in parts
    )
    return heads.of_projections(projections, mask, past, None)


@onnx_op(
    "MultiHeadAttention", domain=MICROSOFT, limits="no past_sequence_length or cache_indirection"
)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_sequence_length: Value | None = None,
    cache_indirection: Value | None = None,
    *,
    heads: Heads,
    site: Site,
) -> list[Value]:
    require(past_sequence_length is None and cache_indirection is None, *_SHARED_CACHE)
    require((past_key is None) == (past_value is None), "it has only one half of its past")
    require(
        past_key is None or site.outputs >= 3,
        "it has a past but no present outputs, and onnxruntime then leaves the past out",
        "give the node its outputs present_key and present_value",
    )
    parts = _unpacked(query, key, value, heads.num_heads)
    widths = [x.shape[-1] * (heads.num_heads if x.rank == 4 else 1) for x in parts]
    biases = [None] * 3 if bias is None else tensor.split(bias, 0, widths)
    # Keys and values that are already split into heads come from a cache, and have had their bias.
    pairs = zip(parts, biases, strict=True)
    q, k, v = (x if x.rank == 4 else heads.split(biased(x, own)) for x, own in pairs)
    if heads.unidirectional and q.shape[2] != 1:
        require_equal(q.shape[2], k.shape[2], "the lengths of unidirectional queries and keys")
    k, v = _after(past_key, k), _after(past_value, v)
    y, scores = heads.attend(q, k, v, mask, attention_bias)
    return [y, k, v, scores]


def _unpacked(query: Value, key: Value | None, value: Value | None, heads: int) -> list[Value]:
    """Queries, keys and values. Several may be packed as `[batch, tokens, heads, which, depth]`."""

    def apart(packed: Value, count: int) -> list[Value]:
        batch, tokens, _, _, depth = ranked(packed, "a packed input", 5).shape
        parts = tensor.split(conformed(packed, (batch, tokens, heads, count, depth)), 3, count)
        return [part.reshape((batch, tokens, heads * depth)) for part in parts]

    if key is None:
        require(value is None, "it has a value, but no key")
        return apart(query, 3)
    ranked(query, "the query", 3)
    if value is None:
        return [query, *apart(key, 2)]
    return [query, ranked(key, "the key", 3, 4), ranked(value, "the value", key.rank)]
