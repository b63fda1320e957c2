"""Gives attention over a cache one version for a single token, and another for many.

One token reads each key once, so it takes them as they lie, with the lanes along their depth. Many
tokens gain from a copy of the keys in panels, with the lanes across the keys. Either way, heads
that share their keys read the same memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from nnkiln.analysis.appending import is_cached
from nnkiln.analysis.axis_dependence import is_row_wise
from nnkiln.ir import control, ops, sizes, tensor
from nnkiln.ir.tracing import origin
from nnkiln.ir.values import Value, apply, size_value
from nnkiln.passes.rewriting import Uses
from nnkiln.passes.tiling.tile_and_fuse import band_of, grown, run_ending_at

_MAX_FEW = 4
"""Up to this many tokens, packing the keys takes longer than it saves."""


def attend_to_cache(value: Value, uses: Uses) -> Value | None:
    anchors, epilogue = run_ending_at(value, uses, lambda x: x.op == ops.MatMul())
    if len(anchors) != 1 or not is_cached(anchors[0].args[1]):
        return None
    run, weights = [*anchors, *epilogue], anchors[0].args[0]
    chain = grown(value, uses, lambda member: member in run or is_row_wise(member, weights))
    scores = [x for x in chain if x.op == ops.MatMul() and x not in run]
    if len(scores) != 1 or (keys := _untransposed(scores[0].args[1])) is None:
        return None
    axis, tokens = value.rank - 2, value.shape[-2]
    is_repeated = keys[0].type.size != scores[0].args[1].type.size
    if sizes.lower(tokens) > _MAX_FEW and not is_repeated:  # It is a product like any other.
        return None

    def version(count: sizes.Size, laid_out: Callable[[Value], Value]) -> list[Value]:
        with origin(*scores[0].node.origin):
            k = _viewed(laid_out(keys[0]), keys[1])
        # Views are made anew inside a branch, since it would be given copies of those from outside.
        fresh = {scores[0]: k, anchors[0]: _remade(anchors[0].args[1])}
        band, copies = band_of(value, chain, axis, count), dict[Value, Value]()
        for member, whole in band.originals.items():
            args = [copies.get(arg, arg) for arg in member.args]
            copies[member] = member.with_args(
                *args[:1], *([fresh[whole]] if whole in fresh else args[1:])
            )
        return [tensor.restated(copies[band.root], value.shape)]

    many = _in_place if sizes.upper(tokens) <= _MAX_FEW else _in_panels
    if not sizes.lower(tokens) <= 1 < sizes.upper(tokens):
        return version(tokens, many)[0]
    is_many = ~tensor.equal(size_value(tokens), 1)
    return control.branch(is_many, lambda: version(tokens, many), lambda: version(1, _in_place))[0]


def _in_place(keys: Value) -> Value:
    return apply(ops.Strided((*range(keys.rank - 2), keys.rank - 1, keys.rank - 2)), keys)


def _in_panels(keys: Value) -> Value:
    return apply(ops.Packed(), keys.mT)


def _untransposed(k: Value) -> tuple[Value, list[Value]] | None:
    """The cache `[..., keys, depth]` that `k` is the transpose of, and the views that repeat it."""
    views, transposes = list[Value](), 0
    while isinstance(k.op, ops.Reshape | ops.Broadcast | ops.Transpose):
        (x,) = k.args
        if k.op == ops.Transpose((*range(k.rank - 2), k.rank - 1, k.rank - 2)):
            transposes += 1
        elif isinstance(k.op, ops.Transpose) or x.shape[-2:] != k.shape[-2:]:
            return None
        else:
            views.insert(0, k)
        k = x
    return (k, views) if transposes == 1 and is_cached(k) else None


def _viewed(k: Value, views: Sequence[Value]) -> Value:
    for view in views:
        shape = (*view.shape[:-2], *k.shape[-2:])
        k = k.reshape(shape) if isinstance(view.op, ops.Reshape) else tensor.broadcast_to(k, shape)
    return k


def _remade(x: Value) -> Value:
    return apply(x.op, _remade(*x.args)) if isinstance(x.op, ops.View) else x
