"""What a step is called and how it is described, in the terms of the user's model."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from nnkiln.backend.plan.statements import Call
from nnkiln.ir import ops
from nnkiln.ir.sizes import upper
from nnkiln.ir.types import TensorType, short_name
from nnkiln.ir.values import Node, Value

_MAX_LISTED = 5
_MAX_NAME_LENGTH = 40
_RESCALING = frozenset(("mul_shr", "mul_high", "mul_add_high", "shr_round", "nearest"))
_RESCALING |= {"mul_high_word", "mul_nearest"}
_MOVES = ops.Assembly | ops.Recall | ops.Scroll | ops.UpdateSlice
_WITH_A_CONSTANT = {"add": "bias", "sub": "bias", "mul": "scale", "div": "scale", "fma": "scale"}


def identifier(text: str) -> str:
    """Letters, digits and single underscores. It needs a prefix to be safe, and is not unique."""
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_")[:48].rstrip("_")


def operation(call: Call) -> str:
    """The main op, by its name in the graph IR."""
    match call.main and call.main.op:
        case None:
            return "copy"
        case ops.Map(function):
            return f"map_{function}"
        case ops.Reduce(function=function) | ops.Pool(function=function) as op:
            return f"{op.name}_{function}"
    assert call.main is not None
    return "depthwise_conv" if _is_depthwise(call.main) else call.main.op.name


def layers(call: Call) -> tuple[str, ...]:
    """The user's layers that the call computes.

    Views count only if there is nothing else, since passes add them for the sake of other layers.
    """
    nodes = _computing(call) or call.nodes or (call.result.node,)
    nodes = (call.main, *nodes) if call.main and call.macs else nodes  # A product's layer leads.
    return tuple(dict.fromkeys(layer for node in nodes if node.args for layer in node.origin))


def short_layer(*choices: Sequence[str]) -> str:
    """The end of the first name among the choices. TFLite joins fused layers' names by `;`."""
    name = next(itertools.chain(*choices), "").partition(";")[0]
    return name if len(name) <= _MAX_NAME_LENGTH else f"...{name[3 - _MAX_NAME_LENGTH :]}"


def operands(call: Call) -> tuple[Value, ...]:
    return call.main.args if call.main else (call.result,)


def window(call: Call) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The strides and the pads of a convolution or a pool."""
    node = call.main
    if node is None or not isinstance(node.op, ops.Conv | ops.Pool):
        return (), ()
    padding = node.args[0].op
    if not isinstance(padding, ops.Pad):
        return node.op.strides, (0, 0) * len(node.op.strides)
    return node.op.strides, tuple(map(upper, padding.before[1:-1] + padding.after[1:-1]))


def kernel_name(call: Call, kinds: Mapping[str, str]) -> str:
    """Such as `depthwise_conv_25x5x64` or `softmax_12`."""
    shape = "x".join(str(upper(size)) for size in call.result.shape if size != 1)
    stem = operation(call) if _has_own_name(call) else next(_kinds(call, kinds), operation(call))
    name = identifier(f"{stem[:24]}_{shape or 1}")
    return name if name[0].isalpha() else f"layer_{name}"


def description(call: Call, kinds: Mapping[str, str]) -> str:
    """Such as `3x3 depthwise conv + bias + relu, i8[25,5,64]`, or `softmax (max), f32[128]`.

    `kinds` has the kind of each layer of the user's model.
    """
    main, named = call.main, operation(call).replace("mat_mul", "matmul").replace("_", " ")
    if _has_own_name(call):
        work = [named, *(_epilogue(call, main) if main else ())]
    else:
        work = list(dict.fromkeys(_kinds(call, kinds))) or [named]
    match main and main.op:
        case ops.Reduce(function=function):
            work[-1] += f" ({'sum' if function == 'add' else function})"
        case ops.Conv() | ops.Pool() as op if main:
            shape = op.window if isinstance(op, ops.Pool) else main.args[1].shape[:-2]
            work[0] = f"{'x'.join(map(str, shape))} {work[0]}"
    if len(work) > _MAX_LISTED:
        work[_MAX_LISTED - 1 : -1] = ["..."]
    return f"{' + '.join(work)}, {_brief(call.result.type)}"


def _has_own_name(call: Call) -> bool:
    """Whether the main op says more than the layer's kind. A softmax's `exp` or `max` does not."""
    op = call.main and call.main.op
    is_generic = isinstance(op, ops.Reduce | ops.ArgReduce | ops.Pool)
    return isinstance(op, ops.Anchor | _MOVES | None) and not is_generic


def _kinds(call: Call, kinds: Mapping[str, str]) -> Iterator[str]:
    """`LayerNormalization` and `HARD_SWISH` become `layer normalization` and `hard swish`."""
    for layer in layers(call):
        words = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", kinds.get(layer, ""))
        if spaced := identifier(words).lower().replace("_", " "):
            yield spaced


def _epilogue(call: Call, main: Node) -> list[str]:
    """What follows the main op. Integer rescaling, with its offsets and clamps, is one word."""
    reached, words = {main}, list[str]()
    for node in call.nodes:
        if not any(arg.node in reached for arg in node.args):
            continue
        reached.add(node)
        if not isinstance(node.op, ops.Map):
            continue
        function, has_data = node.op.function, sum(not _is_constant(x) for x in node.args) > 1
        if function in _RESCALING:
            words.append("requantize")
        elif has_data:
            words.append(function)
        elif words[-1:] != ["requantize"]:
            words.append(_with_constant(function, node))
    return [word for word, _ in itertools.groupby(words)]


def _with_constant(function: str, node: Node) -> str:
    if function not in ("min", "max"):
        return _WITH_A_CONSTANT.get(function, function)
    is_at_zero = any(isinstance(x.op, ops.Literal) and x.op.value == 0 for x in node.args)
    return "relu" if function == "max" and is_at_zero else "clamp"


def _is_constant(value: Value) -> bool:
    while isinstance(value.op, ops.View | ops.Cast):
        value = value.args[0]
    return isinstance(value.op, ops.Constant | ops.Derived | ops.Literal)


def _is_depthwise(node: Node) -> bool:
    return isinstance(node.op, ops.Conv) and node.op.groups > 1 and node.args[1].shape[-2] == 1


def _computing(call: Call) -> list[Node]:
    return [node for node in call.nodes if node.args and not isinstance(node.op, ops.View)]


def _brief(type: TensorType) -> str:
    """Without leading axes of size 1. The formula of a dynamic size gives way to its bound."""
    shape = itertools.dropwhile(lambda size: size == 1, type.shape)
    spelled = (str(size) if len(str(size)) <= 12 else f"<={upper(size)}" for size in shape)
    return f"{short_name(type.dtype)}[{','.join(spelled) or 1}]"
