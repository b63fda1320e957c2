"""Estimates the bytes of machine code that a module becomes, with no C compiler.

It counts the module's operations by kind. Each target says what one of each kind takes, in numbers
that `tools/fit_code_size.py` fits to gcc at -O2 so that they err on the high side.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Iterator

from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.kernel import nodes
from nnkiln.backend.kernel.indices import expanded
from nnkiln.backend.kernel.types import VectorType
from nnkiln.ir.types import F16, F32, F64, I64, U64
from nnkiln.targets import CodeSize, Operations

_MEMORY_ROUTINES = 480
"""memcpy and memset. The compiler calls them for loops that copy or fill, too."""
_WIDE_DIVISION = 1400
_MATH_ERRORS = 1200
"""What newlib's math functions share to set `errno`."""
_MATH_FAMILIES = (
    (500, "floor ceil trunc rint lrint"),
    (300, "sqrt"),
    (2200, "exp expm1 tanh"),
    (2200, "log log1p atanh"),
    (3300, "sinh cosh asinh acosh erf"),
    (2000, "asin acos"),
    (1600, "atan atan2"),
    (800, "fmod"),
    (3900, "pow"),
    (7000, "sin cos tan"),
    (500, "frexp ldexp"),
)
"""The most that newlib or picolibc links for float functions that share code; twice for double."""


def code_bytes(module: nodes.Module, helpers: Helpers, size: CodeSize) -> int:
    """With the library routines that it links. `helpers` are those that printed the module."""
    own = sum(map(operator.mul, operations(module, helpers), size.per_operation))
    return size.fixed + round(own) + library_bytes(module, helpers, size)


def operations(module: nodes.Module, helpers: Helpers) -> Operations:
    counts = Counter[str]()
    for node in _nodes(module):
        match node:
            case nodes.For():
                counts["loops"] += 1
            case nodes.Load() | nodes.Store():
                counts["accesses"] += 1
            case nodes.Op(_, function) if function not in ("cast", "bitcast"):
                counts["floats" if _element(node.args[-1]) in (F32, F64) else "integers"] += 1
            case nodes.Call(_, args) | nodes.Aggregate(_, args):
                counts["arguments"] += len(args) + 1
    return Operations(**counts, helpers=helpers.operations())


def library_bytes(module: nodes.Module, helpers: Helpers, size: CodeSize) -> int:
    computed = (x for x in _nodes(module) if isinstance(x, nodes.Op))
    uses = {(op.function, _element(x)) for op in computed for x in (op, *op.args)}
    types, words = {type for _, type in uses}, helpers.words()
    divided = {type for function, type in uses if function in ("div", "rem")}
    math = sum(
        room * factor
        for room, names in _MATH_FAMILIES
        for suffix, factor in (("f", 1), ("", 2))
        if any(name + suffix in words for name in names.split())
    )
    return (
        _MEMORY_ROUTINES
        + (math and math + _MATH_ERRORS)
        + size.floats * bool(types & {F16, F32})
        + size.doubles * (F64 in types or "double" in words)
        + size.division * bool(divided - {F32, F64} or "size_div" in words)
        + _WIDE_DIVISION * bool(divided & {I64, U64})
    )


def _nodes(root: nodes.Node) -> Iterator[nodes.Node]:
    """With each formula as the arithmetic that it is printed as."""
    for node in nodes.walk(root):
        yield from nodes.walk(expanded(node)) if isinstance(node, nodes.Index) else (node,)


def _element(value: nodes.Expr) -> object:
    return value.type.element if isinstance(value.type, VectorType) else value.type
