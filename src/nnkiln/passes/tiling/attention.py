"""Runs attention in bands of queries, so that only a few rows of its scores ever exist.

A band also leaves out the last keys if a mask hides them from all its rows: half of them under a
causal mask, and the padding of a short sentence. How many is measured at run time, so the mask may
be of any origin. That is exact if each hidden score's exponential is 0, and its key and value are
finite. If a bound on the scores cannot show as much, no key is left out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from nnkiln.analysis.axis_dependence import is_row_wise
from nnkiln.ir import ops, sizes, tensor
from nnkiln.ir.sizes import Size, Symbol, upper
from nnkiln.ir.tracing import origin
from nnkiln.ir.types import F32, I32, I64
from nnkiln.ir.values import Value, apply, elementwise, lift, perform
from nnkiln.passes.fast.outliers import magnitude
from nnkiln.passes.rewriting import Rule, Uses
from nnkiln.passes.tiling.tile_and_fuse import Band, cuts_within, grown, in_bands, run_ending_at
from nnkiln.targets import Target

_BLOCK, _MIN_KEYS = 64, 128
"""Keys are left out in whole blocks."""
_MIN_ROWS = 8
"""With fewer, the bound on the scores takes as long to find as they do to compute."""
_ROWS_UNDER_A_MASK = 48
"""A taller band would keep much of what a causal mask hides from its first rows."""
_HIDING = 5000
"""How far below the largest of its row an element of a mask has to be to count as hiding."""
_UNDERFLOW = 110
"""exp(-110) is 0 in float32."""


def band_products(target: Target) -> Rule:
    budget = target.machine.cache_bytes // 4

    def band_products(value: Value, uses: Uses) -> Value | None:
        """Tile two products and the large tensors between them, as in softmax(q @ k) @ v."""
        anchors, epilogue = run_ending_at(value, uses, lambda x: isinstance(x.op, ops.MatMul))
        if not anchors:
            return None
        run, rows = [anchors[0], *epilogue], anchors[0].args[0]
        if rows.type.max_bytes <= max(budget, value.type.max_bytes):
            return None

        chain = grown(value, uses, lambda member: member in run or is_row_wise(member, rows))
        products = [member for member in chain if isinstance(member.op, ops.MatMul)]
        weights = sum(x.args[1].type.max_bytes for x in products if x.args[1].node.is_static)
        if len(products) < 2 or weights > budget or rows.shape[:-1] != value.shape[:-1]:
            return None
        is_tall = upper(rows.shape[-2]) >= _MIN_ROWS
        if not is_tall or (masked := _Masked.of(anchors[0], chain)) is None:
            return in_bands(value, chain, cuts_within(rows.type, budget))
        visible, has_rows = masked.visible_keys(), masked.mask.shape[-2] != 1
        most = _ROWS_UNDER_A_MASK * upper(rows.shape[-1]) * F32.itemsize if has_rows else budget
        cuts = cuts_within(rows.type, min(budget, most))
        return in_bands(value, chain, cuts, lambda band: masked.shortened(band, visible))

    return band_products


@dataclass(frozen=True)
class _Masked:
    """`exp(masked - max(masked)) @ v`, where `masked` is `q @ k * scales + mask`."""

    scores: Value
    scalings: list[Value]
    """The multiplications and divisions by a scalar that follow the product."""
    mask: Value
    weighted: Value
    wide: frozenset[Value]
    """The members of the chain that have an element for each key."""

    @staticmethod
    def of(weighted: Value, chain: Sequence[Value]) -> _Masked | None:
        if (powers := weighted.args[0]).op != ops.Map("exp_nonpositive"):
            return None
        # `fill_nan_rows` puts a selection before the exponential. Such a row hides no key.
        (exponent,) = powers.args
        match centred := exponent.args[1] if exponent.op == ops.Map("select") else exponent:
            case Value(ops.Map("sub"), (masked, peak)):
                is_by_row = peak.op in [
                    ops.Reduce(x, (peak.rank - 1,)) for x in ("max", "greatest")
                ]
                found = _scores_and_mask(masked, chain) if is_by_row else None
            case _:
                return None
        if found is None or powers.dtype != F32 or upper(powers.shape[-1]) < _MIN_KEYS:
            return None
        (scores, mask), scalings = found, []
        while scores.op in (ops.Map("mul"), ops.Map("div")) and scores.args[1].type.size == 1:
            scalings.append(scores)
            scores = scores.args[0]
        wide = frozenset((scores, *scalings, masked, centred, exponent, powers))
        total = (ops.Reduce("add", (peak.rank - 1,)), (powers,))
        others = (x for x in chain if x not in wide and not wide.isdisjoint(x.args))
        is_closed = all(x in (peak, weighted) or (x.op, x.args) == total for x in others)
        is_whole = wide <= set(chain) and {x.shape for x in wide} == {powers.shape}
        if not (scores.op == ops.MatMul() and is_closed and is_whole and peak in chain):
            return None
        is_outside = not any(x in chain for x in (*scores.args, weighted.args[1]))
        is_by_key = mask.shape[-1:] == powers.shape[-1:]
        return _Masked(scores, scalings, mask, weighted, wide) if is_outside and is_by_key else None

    @cached_property
    def keys(self) -> Size:
        return self.scores.shape[-1]

    def visible_keys(self) -> Value:
        """For each row of the mask, how many keys are needed. Layers that share a mask share all
        but the bound on their scores."""
        with origin(*self.weighted.node.origin):
            drop = tensor.reduce("max", self.mask, [-1], keep=True) - self.mask
            ends = tensor.where(drop > _HIDING, 0, tensor.positions(drop, -1, I32) + 1)
            visible = tensor.reduce("max", ends, [-1], keep=True)
            least_drop = tensor.reduce("min", tensor.where(drop > _HIDING, drop, math.inf))
            q, k, v = map(_largest, (*self.scores.args, self.weighted.args[1]))
            bound = q * k * self.scores.args[0].shape[-1]
            for scaling in reversed(self.scalings):
                bound = scaling.with_args(bound, elementwise("abs", scaling.args[1].reshape(())))
            # Twice the bound would do, but for rounding. A NaN or an infinity fails the test.
            is_exact = (4 * bound + _UNDERFLOW) + (v - v) < least_drop
            return tensor.where(is_exact, visible, lift(self.keys, I32))

    def shortened(self, band: Band, visible: Value) -> Value:
        """The band's root, from only the keys that one of its rows can see."""
        blocks = Symbol("blocks", 0, sizes.ceil_div(upper(self.keys), _BLOCK))
        with origin(*self.weighted.node.origin):
            needed = tensor.maximum(tensor.reduce("max", band.part_of(visible)), 0)
            perform(
                ops.Measure(blocks, can_fail=False), ((needed + _BLOCK - 1) / _BLOCK).astype(I64)
            )
        count, copies = sizes.minimum(blocks.size * _BLOCK, self.keys), dict[Value, Value]()
        for member, whole in band.originals.items():
            args = [copies.get(arg, arg) for arg in member.args]
            if whole is self.weighted:
                args[1] = tensor.narrow(args[1], -2, 0, count)
            for at, arg in enumerate(member.args if whole in self.wide else ()):
                is_by_key = at == 1 if whole is self.scores else arg.shape[-1:] == (self.keys,)
                if is_by_key and arg not in copies:
                    args[at] = tensor.narrow(arg, -1, 0, count)
            copies[member] = member.with_args(*args)
        return copies[band.root]


def _scores_and_mask(masked: Value, chain: Sequence[Value]) -> tuple[Value, Value] | None:
    """The mask is additive. One that selects a fill value hides no less than adding that would."""
    inside = [arg for arg in masked.args if arg in chain]
    if len(inside) != 1 or masked.op not in (ops.Map("add"), ops.Map("select")):
        return None
    others = [lift(0, masked.dtype) if arg in inside else arg for arg in masked.args]
    if masked.op == ops.Map("add"):
        return inside[0], next(arg for arg in masked.args if arg not in inside)
    is_one_fill = masked.args[0] not in inside and all(x.type.size == 1 for x in others[1:])
    return (inside[0], tensor.minimum(masked.with_args(*others), 0)) if is_one_fill else None


def _largest(x: Value) -> Value:
    """The largest magnitude, or NaN."""
    while isinstance(x.op, ops.Rearrangement | ops.Broadcast):
        (x,) = x.args
    return apply(ops.Bitcast(F32), tensor.reduce("max", magnitude(x)))
