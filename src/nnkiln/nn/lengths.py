"""Turns the integers that a model computes into sizes.

What the size algebra can follow becomes a formula. Anything else is computed at run time as the
model computes it, and measured: it becomes a new size, whose bounds come from range analysis or
else from the user's `max_length`.
"""

from __future__ import annotations

from nnkiln.analysis.ranges import expected_range
from nnkiln.ir import sizes, symbolic, tensor
from nnkiln.ir.ops import Fault
from nnkiln.ir.sizes import Formula, Size
from nnkiln.ir.static import evaluated
from nnkiln.ir.symbolic import Item, Leaf, Real, Step, depends_on_data, opaques_in
from nnkiln.ir.tracing import current_max_length, current_measured, current_origin
from nnkiln.ir.types import I64, Array, DType
from nnkiln.ir.values import Node, Value, apply, in_order, lift, literal
from nnkiln.nn.constants import NotConstantError, UnboundedError
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_ELEMENTS


def items_in(value: Value) -> list[Item]:
    """The elements of a small tensor, flattened. Nothing is measured yet, so some may be opaque."""
    if (array := evaluated(value)) is not None:
        return list(array.ravel().tolist())
    if not value.type.is_fixed:
        raise NotConstantError(value, f"the length of {value.type} decides a rank")
    require(value.type.max_size <= symbolic.MAX_ITEMS, f"{value.type} is too long for a shape")
    arrays: dict[Value, Array] = {}

    def array_of(x: Value) -> Array:
        if x not in arrays:
            found = evaluated(x)
            arrays[x] = symbolic.leaves(x, expected_range(x)) if found is None else found
        return arrays[x]

    def is_leaf(node: Node) -> bool:
        return not symbolic.can_follow(node) or evaluated(node.results[0]) is not None

    for node in in_order([value.node], is_leaf):
        if (array := symbolic.evaluate(node, list(map(array_of, node.args)))) is not None:
            arrays[node.results[0]] = array
    return list(array_of(value).ravel().tolist())


def formulas_in(value: Value) -> list[Size]:
    """`items_in` for integers, in terms of the sizes that are measured already."""
    require(value.dtype.kind in "iub", f"{value.type} does not hold integers")
    return [_as_measured(symbolic.as_size(item)) for item in items_in(value)]


def formula_of(value: Value) -> Size | None:
    """A single integer as a formula of the sizes, if it needs no measuring."""
    (size,) = formulas_in(value.reshape(()))
    return None if opaques_in(size) else size


def sizes_in(value: Value, most: int = MAX_ELEMENTS) -> list[Size]:
    """The elements as lengths of up to `most`. A run stops where a dynamic one is negative."""
    message = "a size would be negative"
    return [
        tensor.non_negative(size, message) if isinstance(size, Formula) else size
        for size in _sizes_in(value, 0, most)
    ]


def length_of(value: Value, most: int = MAX_ELEMENTS) -> Size:
    (size,) = sizes_in(value.reshape(()), most)
    return size


def amounts_in(value: Value) -> list[Size]:
    """The elements as changes of length, which may be negative."""
    return _sizes_in(value, -MAX_ELEMENTS, MAX_ELEMENTS)


def position_of(value: Value, low: int, high: int) -> Size:
    """A single integer in `low..high` as a size. It is no length, so `max_length` leaves it be."""
    (size,) = _sizes_in(value.reshape(()), low, high, is_length=False)
    return size


def layer_name() -> str:
    """The name for a size that the present layer measures."""
    return next(iter(current_origin.get()), "length")


def _sizes_in(value: Value, least: int, most: int, is_length: bool = True) -> list[Size]:
    found = []
    for at, formula in enumerate(formulas_in(value)):
        size = _as_measured(formula)  # an earlier element may have been the same
        if least <= sizes.lower(size) and sizes.upper(size) <= most:
            size = settled(size)
        if opaques_in(size):
            element = _element(value, at).astype(I64)
            low, high = (min(max(end, least), most) for end in sizes.bounds(size))
            if not is_length:
                measured = tensor.measure(element, layer_name(), low, high)
            else:
                measured = _measured_length(element, low, high, depends_on_data(size))
            current_measured.get()[size] = size = measured
        found.append(size)
    return found


def _measured_length(element: Value, low: int, high: int, is_data: bool) -> Size:
    is_bounded, max_length = max(-low, high) < MAX_ELEMENTS, current_max_length.get()
    if is_bounded and not is_data:
        return tensor.measure(element, layer_name(), low, high)
    if max_length is None:
        if not is_bounded:
            raise UnboundedError(element)
    elif low < -max_length:
        tensor.check(element >= -max_length, Fault.TOO_LONG)
        low, high = -max_length, max(high, -max_length)
    return tensor.measure_length(element, layer_name(), low, high)


def _as_measured(size: Size) -> Size:
    measured = current_measured.get()
    size = sizes.substitute(
        size, {x: measured[x.size] for x in opaques_in(size) if x.size in measured}
    )
    return measured.get(size, size)


def settled(size: Size) -> Size:
    """Measure each opaque part that follows from the sizes alone, as `floor(n * 1.3)` does.

    The algebra then sees how the sizes that are built from it relate to each other.
    """
    measured = current_measured.get()
    for symbol in opaques_in(size := _as_measured(size)):
        is_ready = symbol.size in measured
        if not (is_ready or symbol.is_data) and symbol.cost <= symbolic.MAX_COST:
            value = _computed(symbol.definition)
            measured[symbol.size] = tensor.measure(value, layer_name(), *symbol.bounds)
    return _as_measured(size)


def _computed(definition: Step | Leaf) -> Value:
    """The scalar ops that compute an opaque integer or a float."""
    if isinstance(definition, Leaf):
        return _element(*definition)

    def operand(item: Item, dtype: DType) -> Value:
        if isinstance(item, Real):
            return _computed(item.definition)
        if isinstance(item, Formula):
            return lift(settled(item), dtype)
        return literal(item, dtype)

    return apply(definition.op, *map(operand, definition.args, definition.dtypes))


def _element(value: Value, position: int) -> Value:
    return tensor.select(value.reshape((value.type.size,)), 0, position)
