"""What vectors can hold and compute, on every target that has vectors."""

from __future__ import annotations

from nnkiln.backend.plan.loop_nest import Access
from nnkiln.ir.elements import Apply, Load, lookups
from nnkiln.ir.types import BOOL, F16, F32, I8, I16, I32, U8, U16, DType

LANE_TYPES: dict[DType, DType] = {F32: F32, F16: F32, BOOL: BOOL} | dict.fromkeys(
    (I32, I16, U16, I8, U8), I32
)
"""For each element type that a vector can hold, the type of the lane that holds it."""

VECTOR_FUNCTIONS = {
    I32: frozenset(
        ("add", "sub", "mul", "neg", "abs", "min", "max", "eq", "ne", "lt", "le", "select")
    )
    | {"and", "or", "xor", "not", "shl", "shr", "mul_shr", "mul_high", "mul_add_high", "shr_round"}
    | {"mul_mantissa", "mul_high_word", "scale_down", "widen_bf16", "fill_exponent", "threefry"},
    BOOL: frozenset(("and", "or", "xor", "not", "min", "max", "ne", "select")),
}
"""The functions of integer lanes and of masks. Float lanes have all, if only through libm."""


TABLE_SIZE = 16


def is_small_table(access: Access) -> bool:
    """Whether it looks up floats in a table that registers can hold, as 4-bit codes do."""
    if not (isinstance(access, Load) and access.dtype == F32 and access.buffer.size == TABLE_SIZE):
        return False
    return any(x.size == access.address and x.element.dtype == I32 for x in lookups(access.address))


def has_vector_form(element: Apply) -> bool:
    if any(part.dtype not in LANE_TYPES for part in (element, *element.args)):
        return False
    source = element.args[-1].dtype
    if F16 in (source, element.dtype):
        return element.function == "cast"
    if element.function in ("cast", "bitcast", "look_up") or source == F32:
        return True
    return element.function in VECTOR_FUNCTIONS[LANE_TYPES[source]]
