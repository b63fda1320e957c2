"""Compile-time evaluation of values: to constants, or to formulas of the dynamic sizes."""

from __future__ import annotations

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from nnkiln.ir import ops, symbolic
from nnkiln.ir.graph import run_node
from nnkiln.ir.scalars import UndecidedError
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import Array
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.support.limits import MAX_EVALUATED_BYTES, count_folded

_evaluated: WeakKeyDictionary[Node, Array | None] = WeakKeyDictionary()


def known(value: Value) -> Array | None:
    """The contents of `value` if it is a compile-time constant, else None."""
    array = evaluated(value)
    return None if array is None or array.dtype == object else array


def known_sizes(value: Value) -> list[Size] | None:
    """The elements of a value, flattened, if each is a whole number or a formula of the sizes."""
    if (array := evaluated(value)) is None:
        return None
    try:
        found = list(map(symbolic.as_size, array.ravel().tolist()))
    except UndecidedError:
        return None
    return None if any(map(symbolic.opaques_in, found)) else found


def evaluated(value: Value) -> Array | None:
    """The contents of a value that no data goes into: numbers, or the items of `ir.symbolic`."""
    if not value.node.is_static:
        return None
    for node in in_order([value.node], skip=_evaluated.__contains__):
        operands = [_evaluated[arg.node] for arg in node.args]
        arrays = [operand for operand in operands if operand is not None]
        _evaluated[node] = _evaluate_node(node, arrays) if len(arrays) == len(operands) else None
    return _evaluated[value.node]


def _evaluate_node(node: Node, operands: Sequence[Array]) -> Array | None:
    (result,) = node.results
    if isinstance(node.op, ops.SizeOf):
        return node.op.evaluate()
    if node.op.symbols or not result.type.is_fixed:
        return None
    if result.type.max_bytes > MAX_EVALUATED_BYTES + 8 * sum(x.nbytes for x in operands):
        return None
    if all(operand.dtype != object for operand in operands):
        (array,) = run_node(node, operands, {})
        is_view = any(np.may_share_memory(array, operand) for operand in operands)
        count_folded(0 if is_view or isinstance(node.op, ops.Constant) else array.nbytes)
        return array
    return symbolic.evaluate(node, operands)
