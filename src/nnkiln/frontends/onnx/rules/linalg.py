"""Matrix products, Einsum and determinants."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nnkiln.frontends.onnx.arguments import ranked
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir import control, sizes, tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import F64
from nnkiln.ir.values import Value, common_shape, conformed, elementwise, matmul
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_RANK

onnx_op("MatMul")(matmul)


@onnx_op("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transa: int = 0,
    transb: int = 0,
) -> Value:
    y = (a.mT if transa else a) @ (b.mT if transb else b)
    whole = y.type.is_float or (alpha.is_integer() and beta.is_integer())
    dtype = y.dtype if whole else F64
    y = y.astype(dtype) * alpha
    return (y if c is None or beta == 0 else y + c.astype(dtype) * beta).astype(a.dtype)


class _Term(NamedTuple):
    """An operand of Einsum, with a label for each axis."""

    value: Value
    labels: Sequence[str]

    def size(self, label: str) -> Size:
        return self.value.shape[self.labels.index(label)]

    def arranged(self, labels: Sequence[str]) -> Value:
        return self.value.transpose(map(self.labels.index, labels))

    def summed(self, kept: Collection[str]) -> _Term:
        """Sum over the axes whose labels are not `kept`."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        labels = [label for label in self.labels if label in kept]
        return _Term(tensor.reduce("add", self.value, axes), labels)


@onnx_op("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    left, arrow, right = equation.replace(" ", "").partition("->")
    subscripts = left.split(",")
    fits = all(re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", part) for part in (*subscripts, right))
    require(fits and len(subscripts) == len(operands), f"'{equation}' does not fit its inputs")
    terms = [_labelled(x, letters) for x, letters in zip(operands, subscripts, strict=True)]
    labels = {label for term in terms for label in term.labels}
    if not arrow:
        right = "..." + "".join(sorted(c for c in labels if c.isalpha() and left.count(c) == 1))
    wanted = _expanded(right, sum(label.isdigit() for label in labels))
    fits = labels >= set(wanted) and len(set(wanted)) == len(wanted)
    require(fits, f"the result of '{equation}' has a label that is new or repeats")
    result, *others = terms
    while others:
        other, *others = others
        result = _contracted(result, other, set(wanted).union(*(term.labels for term in others)))
    return result.summed(wanted).arranged(wanted)


def _expanded(letters: str, unnamed: int) -> list[str]:
    """The axes under an ellipsis are labelled with their distance from its end."""
    head, ellipsis, tail = letters.partition("...")
    return [*head, *(map(str, reversed(range(unnamed))) if ellipsis else ()), *tail]


def _labelled(x: Value, letters: str) -> _Term:
    """An operand with distinct labels: axes that share one are replaced by their diagonal."""
    labels = _expanded(letters, x.rank - len(letters.replace("...", "")))
    require(len(labels) == x.rank, f"'{letters}' does not fit {x.type}")
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        rest = [axis for axis in range(x.rank) if axis not in pair]
        x = x.transpose((*rest, *pair))
        *outer, size, _ = x.shape
        x = conformed(x, (*outer, size, size)).reshape((*outer, size * size))
        x = tensor.take(x, tensor.iota(size) * (size + 1), -1)
        labels = [*(labels[axis] for axis in rest), repeated[0]]
    return _Term(x, labels)


def _contracted(a: _Term, b: _Term, kept: Collection[str]) -> _Term:
    """The product of two terms, summed over the labels that are not `kept`, as one matmul."""
    a, b = a.summed({*kept, *b.labels}), b.summed({*kept, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    depth = common_shape(*(tuple(map(term.size, inner)) for term in (a, b)))

    def matrix(term: _Term, free: list[str]) -> Value:
        outer, own = tuple(map(term.size, batch)), tuple(map(term.size, free))
        x = tensor.broadcast_to(term.arranged(batch + free + inner), outer + own + depth)
        return x.reshape((*outer, sizes.product(own), sizes.product(depth)))

    left, right = matrix(a, rows), matrix(b, columns).mT
    y = left @ right if inner else left * right
    shape = (*y.shape[:-2], *map(a.size, rows), *map(b.size, columns))
    return _Term(y.reshape(shape), batch + rows + columns)


@onnx_op("Det")
def determinant(x: Value) -> Value:
    """Gaussian elimination with partial pivoting."""
    *batch, _, size = ranked(x, "the input", 2, MAX_RANK).shape
    x = conformed(x, (*batch, size, size))
    rows = tensor.positions(x, -2)

    def step(k: Size, carried: list[Value]) -> tuple[list[Value], list[control.Part]]:
        a, product = carried
        heights = tensor.where(rows >= k, elementwise("abs", tensor.narrow(a, -1, k, 1)), -1)
        best = tensor.argreduce("max", heights, -2, keep=True)
        pivot_row = tensor.take_along(a, tensor.broadcast_to(best, (*batch, 1, size)), -2)
        pivot = tensor.narrow(pivot_row, -1, k, 1)
        a = tensor.where(tensor.equal(rows, best), tensor.narrow(a, -2, k, 1), a)
        factors = tensor.narrow(a, -1, k, 1) / tensor.where(tensor.equal(pivot, 0), 1, pivot)
        signed = tensor.where(tensor.equal(best, k), pivot, -pivot)
        return [a - factors * pivot_row, product * signed], []

    ones = tensor.full((*batch, 1, 1), 1, x.dtype)
    return (ones if size == 0 else control.loop(size, [x, ones], step)[0][1]).reshape(batch)
