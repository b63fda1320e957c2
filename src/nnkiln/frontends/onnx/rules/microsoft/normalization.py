"""Layer norms with the residual sum, or the embeddings, in front of them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from nnkiln.frontends.onnx.arguments import Scalar, ranked, widened
from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import MICROSOFT, onnx_op
from nnkiln.frontends.onnx.rules.normalization import rms_normalization, stashed
from nnkiln.frontends.onnx.rules.quantized import dequantize_linear
from nnkiln.frontends.onnx.rules.windows import biased
from nnkiln.ir import tensor
from nnkiln.ir.types import F32, I32
from nnkiln.ir.values import Value, aligned, conformed
from nnkiln.nn import normalization
from nnkiln.support.errors import NnkilnError, require

_EPSILON = 1e-12


def _inverse_rms(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return normalization.rsqrt(tensor.mean(x * x, axes, keep=True) + epsilon)


def _scaled(y: Value, gamma: Value, beta: Value | None) -> Value:
    return biased(y * conformed(gamma, y.shape[-1:]), beta)


@onnx_op("SimplifiedLayerNormalization", is_extension=True)
def simplified_layer_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    """RMSNormalization under the name it had before the standard did, in the default domain."""
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    inverse = _inverse_rms(stashed(x, stash_type), range(x.axis(axis), x.rank), epsilon)
    return y, inverse.astype(element_type(stash_type))


def _skip_norm(
    is_centred: bool,
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = _EPSILON,
) -> Sequence[Value]:
    """The norm, the mean, the inverse standard deviation, and the sum that was normalised."""
    total = biased(ranked(x, "the input", 2, 3), bias) + aligned(skip, x.shape)
    wide = widened(total)
    if is_centred:
        mean = tensor.mean(wide, [-1], keep=True)
        wide = wide - mean
    else:
        mean = tensor.full((*x.shape[:-1], 1), 0, F32)
    inverse = _inverse_rms(wide, [-1], epsilon)
    y = _scaled((wide * inverse).astype(x.dtype), gamma, beta)
    return y, mean.astype(F32), inverse.astype(F32), total


onnx_op("SkipLayerNormalization", domain=MICROSOFT)(partial(_skip_norm, True))


@onnx_op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None = None, *, epsilon: float = _EPSILON
) -> Sequence[Value]:
    return _skip_norm(False, x, skip, gamma, None, bias, epsilon=epsilon)


def _looked_up(table: Value, ids: Value) -> Value:
    rows = ranked(table, "an embedding", 2).shape[0]
    return tensor.take(table, tensor.checked_indices(ids, rows, from_end=False), 0)


def _embeddings(
    ids: Value,
    segment_ids: Value | None,
    position_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
) -> list[Value]:
    """The rows of the word, position and segment tables. They broadcast to the words' shape."""
    _, length = ranked(ids, "input_ids", 2).shape
    found = [_looked_up(words, ids)]
    if position_ids is None:
        rows = ranked(positions, "an embedding", 2).shape[0]
        tensor.require_at_most(length, rows, f"it has {length} tokens, but {rows} positions")
        found.append(tensor.narrow(positions, 0, 0, length))
    else:
        found.append(_looked_up(positions, aligned(position_ids, ids.shape)))
    if segments is not None and segment_ids is not None:
        return [*found, _looked_up(segments, conformed(segment_ids, ids.shape))]
    require(segments is segment_ids, "it has only one of segment_ids and segment_embedding")
    return found


def _embedding_norm(
    terms: Sequence[Value], gamma: Value, beta: Value, mask: Value | None, epsilon: float
) -> Sequence[Value]:
    """The norm, how many tokens of each sequence the mask keeps, and the sum of the embeddings."""
    total = sum(terms[1:], terms[0])
    y = normalization.layer_norm(widened(total), [-1], epsilon).astype(total.dtype)
    mask = tensor.full(total.shape[:2], 0, I32) if mask is None else mask
    kept = tensor.equal(conformed(mask, total.shape[:2]), 1).astype(I32)
    return _scaled(y, gamma, beta), tensor.reduce("add", kept, [1]), total


@onnx_op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: bool = True,
) -> Sequence[Value]:
    """`mask_index_type` only tells shape inference whether anything reads the second output."""
    terms = _embeddings(ids, segment_ids, position_ids, words, positions, segments)
    return _embedding_norm(terms, gamma, beta, mask, epsilon)


@onnx_op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Scalar,
    position_scale: Scalar,
    segment_scale: Scalar | None,
    gamma_scale: Scalar,
    beta_scale: Scalar,
    word_zero_point: Scalar,
    position_zero_point: Scalar,
    segment_zero_point: Scalar | None,
    gamma_zero_point: Scalar,
    beta_zero_point: Scalar,
    *,
    epsilon: float = _EPSILON,
) -> Sequence[Value]:
    """Rows are dequantised once they are looked up, so that the tables stay narrow."""
    word, position, *segment = _embeddings(ids, segment_ids, None, words, positions, segments)
    terms = [
        dequantize_linear(word, word_scale, word_zero_point),
        dequantize_linear(position, position_scale, position_zero_point),
    ]
    if segment:
        if segment_scale is None:
            raise NnkilnError("its input 'segment_scale' is missing")
        terms.append(dequantize_linear(segment[0], segment_scale, segment_zero_point))
    gamma = dequantize_linear(gamma, gamma_scale, gamma_zero_point)
    beta = dequantize_linear(beta, beta_scale, beta_zero_point)
    return _embedding_norm(terms, gamma, beta, mask, epsilon)[:2]
