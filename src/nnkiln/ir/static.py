"""Compile-time evaluation of values: to constants, or to formulas of the dynamic sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nnkiln.ir import ops
from nnkiln.ir.graph import run_node
from nnkiln.ir.scalars import FUNCTIONS, UndecidedError
from nnkiln.ir.sizes import Formula, Size, lower, upper
from nnkiln.ir.types import BOOL, Array, limits
from nnkiln.ir.values import Node, Value, in_order
from nnkiln.support.limits import MAX_EVALUATED_BYTES, count_folded

_MAX_FORMULAS = 256
"""The largest tensor that is evaluated symbolically. Shapes are small; data is left to run time."""

_evaluated: WeakKeyDictionary[Node, Array | None] = WeakKeyDictionary()


def known(value: Value) -> Array | None:
    """The contents of `value` if it is a compile-time constant, else None."""
    array = _evaluate(value)
    return None if array is None or array.dtype == object else array


def known_sizes(value: Value) -> list[Size] | None:
    """The elements of an integer value, flattened, if each is a number or a formula."""
    array = _evaluate(value)
    try:
        return None if array is None else [_as_size(item) for item in array.ravel().tolist()]
    except UndecidedError:
        return None


def _evaluate(value: Value) -> Array | None:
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
    if result.type.max_size > _MAX_FORMULAS:
        return None
    try:
        formulas = np.asarray(_on_formulas(node, operands), object)
    except UndecidedError:
        return None
    if result.dtype.kind in "iu":  # formulas do not model overflow, so prove there is none
        low, high = limits(result.dtype)
        if not all(low <= lower(n) and upper(n) <= high for n in map(_as_size, formulas.flat)):
            return None
    varies = any(isinstance(item, Formula) for item in formulas.flat)
    return formulas if varies else formulas.astype(result.dtype)


def _on_formulas(node: Node, operands: Sequence[Array]) -> Any:
    """Evaluate a node on arrays of formulas. Floats qualify only while they are whole numbers."""
    dtype = node.results[0].dtype
    boxed = [operand.astype(object) for operand in operands]
    match node.op:
        case ops.View() | ops.Assembly():
            return node.op.evaluate(*boxed)
        case ops.Gather() if operands[1].dtype != object:
            return node.op.evaluate(*operands)
        case ops.Cast() if dtype != BOOL:
            low, high = (
                (-(2**24), 2**24) if dtype.itemsize == 4 and dtype.kind == "f" else limits(dtype)
            )
            sizes = [_as_size(item) for item in boxed[0].flat]
            if dtype != np.float16 and all(low <= lower(n) and upper(n) <= high for n in sizes):
                return boxed[0]
        case ops.Map(name) if name != "div" or dtype.kind != "f":
            return _size_ufunc(name)(*boxed)
        case ops.Reduce(name, axes) if boxed[0].size:
            for axis in axes:
                boxed[0] = _size_ufunc(name).reduce(boxed[0], axis, keepdims=True)
            return boxed[0]
    raise UndecidedError


def _size_ufunc(name: str) -> Any:
    """A scalar function over arrays of sizes. It raises `UndecidedError` for a fraction."""
    function = FUNCTIONS[name]
    return np.frompyfunc(lambda *items: function.on_sizes(*map(_as_size, items)), function.arity, 1)


def _as_size(item: Any) -> Size:
    if isinstance(item, Formula):
        return item
    if not float(item).is_integer():
        raise UndecidedError
    return int(item)
