"""How C writes each scalar function and conversion: as an operator, a helper or a call of libm."""

from __future__ import annotations

from collections.abc import Sequence

from nnkiln.backend.c.helpers import Helpers
from nnkiln.backend.c.syntax import C_TYPES, Precedence, Text, binary, call, unary
from nnkiln.backend.kernel.types import Type, VectorType, type_name
from nnkiln.ir.types import BOOL, F16, F32, DType, short_name

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
_OPERATORS |= {"eq": "==", "ne": "!=", "lt": "<", "le": "<="}
_BITWISE = {"and": "&", "or": "|", "xor": "^"}
_LOGICAL = {"and": "&&", "min": "&&", "or": "||", "max": "||"}
_OF_MASKS = {"min": "and", "max": "or", "ne": "xor"}
_LIBM_NAMES = {"abs": "fabs", "rem": "fmod", "exp_nonpositive": "exp"}


def scalar(function: str, source: Type, args: Sequence[Text], helpers: Helpers) -> Text:
    """`source` is the type of the last operand.

    The integers of tensors go through helpers, in which they wrap around without undefined
    behaviour. Offsets cannot overflow, so they use C's operators as floats do.
    """
    if function == "fma":
        return binary("+", binary("*", *args[:2]), args[2])
    if function == "select":
        test, a, b = (arg.at(Precedence.COMPARISON) for arg in args)
        return Text(f"{test} ? {a} : {b}", Precedence.LOOSE)
    if source == BOOL:
        if function in _LOGICAL:
            return binary(_LOGICAL[function], *args)
        if function == "not":
            return unary("!", *args)
        return call(helpers.use(f"u8_{'ne' if function == 'xor' else function}"), *args)
    if function in _BITWISE:
        return binary(_BITWISE[function], *args)
    if function in _OPERATORS and not helpers.has(f"{type_name(source)}_{function}"):
        return binary(_OPERATORS[function], *args)
    if function == "neg" and not helpers.has(f"{type_name(source)}_neg"):
        return unary("-", *args)
    return call(_scalar_function(function, source, helpers), *args)


def _scalar_function(function: str, source: Type, helpers: Helpers) -> str:
    name = f"{type_name(source)}_{function}"
    return helpers.use(name if helpers.has(name) else libm_name(function, source))


def libm_name(function: str, type: Type) -> str:
    return _LIBM_NAMES.get(function, function) + ("f" if type == F32 else "")


def scalar_cast(source: DType, result: DType, x: Text, helpers: Helpers) -> Text:
    if source == F16:
        source, x = F32, call(helpers.use("f32_from_f16"), x)
    if source == result:
        return x
    if result == BOOL:
        return binary("!=", x, Text("0"))
    if result == F16 or (source.kind == "f" and result.kind != "f"):
        return call(helpers.use(f"{short_name(result)}_from_f64"), unary("(double)", x))
    return unary(f"({C_TYPES[result]})", x)


def vector(
    function: str, source: VectorType, result: Type, args: Sequence[Text], helpers: Helpers
) -> Text:
    """`source` is the type of the last operand. A helper's name starts with the type it is for."""
    if function in ("cast", "bitcast"):
        origin = short_name(source.element) if function == "cast" else "bits"
        return call(helpers.use(f"{type_name(result)}_from_{origin}"), *args)
    if source.element == BOOL:
        function = _OF_MASKS.get(function, function)
    name = f"{type_name(result if function == 'nearest' else source)}_{function}"
    if helpers.has(name):
        return call(helpers.use(name), *args)
    each = helpers.use(f"{type_name(source)}_{'each' if len(args) == 1 else 'each2'}")
    return call(each, Text(_scalar_function(function, source.element, helpers)), *args)
