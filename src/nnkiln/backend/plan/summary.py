"""What a step is called and how it is described, in the generated C and in the step table."""

from __future__ import annotations

from nnkiln.backend.c.syntax import identifier
from nnkiln.backend.plan.statements import Call
from nnkiln.ir import ops
from nnkiln.ir.sizes import upper
from nnkiln.ir.values import Node, Value

_MAX_LISTED = 8


def operation(call: Call) -> str:
    return _label(call.main) if call.main else "copy"


def layers(call: Call) -> tuple[str, ...]:
    """Views are left out where there is more: passes make them, for other layers' sake."""
    nodes = _computing(call) or call.nodes or (call.result.node,)
    return tuple(dict.fromkeys(layer for node in nodes if node.args for layer in node.origin))


def _computing(call: Call) -> list[Node]:
    return [node for node in call.nodes if node.args and not isinstance(node.op, ops.View)]


def operands(call: Call) -> tuple[Value, ...]:
    return call.main.args if call.main else (call.result,)


def kernel_name(call: Call) -> str:
    shape = "x".join(str(upper(size)) for size in call.result.shape if size != 1)
    return identifier(f"{operation(call)}_{shape or 1}")


def description(call: Call) -> str:
    """Such as `conv1, relu1: conv + add + max, f32[1,16,16,3], f32[3,3,3,8] -> f32[1,14,14,8]`."""
    work = _shortened([_label(node) for node in _computing(call)], " + ") or "copy"
    sources = _shortened([str(value.type) for value in operands(call)], ", ")
    named = f"{_shortened(list(layers(call)), ', ')}: " if layers(call) else ""
    return f"{named}{work}, {sources} -> {call.result.type}"


def _label(node: Node) -> str:
    match node.op:
        case ops.Map(function):
            return f"map_{function}"
        case ops.Reduce(function=function) | ops.Pool(function=function):
            return f"{node.op.name}_{function}"
        case ops.Conv(groups=groups) if groups > 1 and node.args[1].shape[-2] == 1:
            return "depthwise_conv"
    return node.op.name


def _shortened(items: list[str], separator: str) -> str:
    if len(items) > _MAX_LISTED:
        items = [*items[: _MAX_LISTED - 1], "...", items[-1]]
    return separator.join(items)


def window(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The strides and the pads of a convolution or a pool."""
    node = call.main
    if node is None or not isinstance(node.op, ops.Conv | ops.Pool):
        return (), ()
    padding = node.args[0].op
    if not isinstance(padding, ops.Pad):
        return node.op.strides, (0, 0) * len(node.op.strides)
    return node.op.strides, tuple(map(upper, padding.before[1:-1] + padding.after[1:-1]))
