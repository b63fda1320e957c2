"""Names a kernel's operands by what it does with them, such as `bias` or `residual`."""

from __future__ import annotations

from nnkiln.backend.plan.loop_nest import Access, LoopNest, Space
from nnkiln.ir.elements import Apply, Element, Load, lookups

_OF_WEIGHTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("add", "sub"), ("bias", "bias")),
    **dict.fromkeys(("mul", "div"), ("scale", "scale")),
    **dict.fromkeys(("shl", "shr", "shr_round"), ("constant", "shift")),
    "fma": ("scale", "scale", "bias"),
    "min": ("high", "high"),
    "max": ("low", "low"),
    "select": ("mask", "constant", "constant"),
    **dict.fromkeys(("mul_high", "mul_mantissa", "mul_high_word"), ("multiplier", "multiplier")),
    "scale_down": ("constant", "exponent", "zero_point"),
    "mul_shr": ("multiplier", "multiplier", "shift"),
    "mul_add_high": ("multiplier", "multiplier", "bias_low", "bias_high"),
}
"""For a function in the epilogue, what weights are in each position among its operands."""


def role(load: Access, nest: LoopNest) -> str:
    assert isinstance(load, Load)
    is_weights = load.buffer.memory.space is Space.WEIGHTS
    if is_weights and lookups(load.address):
        return "table"
    if load in nest.reduction_loads:
        return "w" if is_weights else "x"
    value, user = _first_use(load, nest)
    if any(found.element in (load, value) for size in nest.formulas for found in lookups(size)):
        return "indices"
    if is_weights:
        names = _OF_WEIGHTS.get(user.function) if user else None
        return names[user.args.index(value)] if user and names else "constant"
    if user and user.function == "select" and user.args[0] is value:
        return "mask"
    return "residual" if user and user.function == "add" and user.reduction else "x"


def _first_use(value: Element, nest: LoopNest) -> tuple[Element, Apply | None]:
    """The value after any conversions, and the function that takes it then."""
    for user in nest.elements:
        if isinstance(user, Apply) and value in user.args:
            if user.function != "cast":
                return value, user
            value = user
    return value, None
