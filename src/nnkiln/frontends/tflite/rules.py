"""The registry of operators. A rule's signature is the operator's schema.

Positional parameters are the inputs, and the annotation says how each is wanted: as a `Value`, as
an `Operand` with its quantisation, as sizes, or as numbers that are known ahead of time. Keyword
parameters are the options, by the schema's names; `site` is what else the file says about this
operator.

A rule is registered for the forms that it handles: `@plain` (floats and unquantised integers),
`@quantized`, `@either` of those, `@complex_`, or `@any_form`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from nnkiln.frontends import signatures
from nnkiln.frontends.signatures import Definition
from nnkiln.frontends.tflite.schema import Encoding, Operator, Tensor
from nnkiln.ir.sizes import Size
from nnkiln.ir.types import DType
from nnkiln.ir.values import Value
from nnkiln.nn import lengths
from nnkiln.nn.constants import numbers as numbers
from nnkiln.support.errors import NnkilnError, located, require

if TYPE_CHECKING:
    from nnkiln.frontends.tflite.importer import Importer

R = TypeVar("R", bound=Definition)

PLAIN: dict[str, Definition] = {}
QUANTIZED: dict[str, Definition] = {}
"""The rules for operators that have a quantised input or output."""
COMPLEX: dict[str, Definition] = {}
FORMS = {"plain": PLAIN, "quantised": QUANTIZED, "complex": COMPLEX}


@dataclass(frozen=True, eq=False)
class Operand(Encoding):
    """An operator's input: its value in the graph, with its quantisation parameters."""

    value: Value
    tensor: Tensor

    @classmethod
    def of(cls, tensor: Tensor, value: Value) -> Operand:
        encoding = tensor.name, value.dtype, tensor.scales, tensor.zero_points, tensor.axis
        return cls(*encoding, value, tensor)


@dataclass(frozen=True)
class Site:
    operator: Operator
    importer: Importer

    @property
    def output(self) -> Tensor:
        require(self.operator.outputs, "it has no output")
        return self.operator.outputs[0]

    @property
    def is_micro(self) -> bool:
        """Whether to round as tflite-micro does, where it differs from LiteRT."""
        return self.importer.options.rounding == "tflite-micro"


def _registrar(*tables: dict[str, Definition]) -> Callable[..., Callable[[R], R]]:
    def register(*names: str) -> Callable[[R], R]:
        def add(rule: R) -> R:
            for table in tables:
                assert table.keys().isdisjoint(names), names
                table.update(dict.fromkeys(names, rule))
            return rule

        return add

    return register


plain, quantized, either = _registrar(PLAIN), _registrar(QUANTIZED), _registrar(PLAIN, QUANTIZED)
complex_, any_form = _registrar(COMPLEX), _registrar(*FORMS.values())


def form_of(operator: Operator) -> str:
    """The key of `FORMS` under which to look for the operator's rule, from its tensors' types."""
    tensors = [tensor for tensor in (*operator.inputs, *operator.outputs) if tensor]
    if any(tensor.is_complex for tensor in tensors):
        return "complex"
    return "quantised" if any(tensor.is_quantized for tensor in tensors) else "plain"


def invoke(rule: Definition, operands: Sequence[Operand | None], site: Site) -> list[Value]:
    wanted = signatures.inputs_of(rule, len(operands))
    require(wanted is not None, f"it cannot take {len(operands)} inputs")
    arguments = list(map(_argument, wanted or (), operands))

    given = {**site.operator.options, "site": site}
    keywords = {p.name for p in signatures.parameters(rule).values() if p.kind is p.KEYWORD_ONLY}
    unknown = ", ".join(sorted(site.operator.changed - keywords))
    require(not unknown, f"nnkiln does not implement its option {unknown}")
    absent = signatures.missing(rule, given)
    require(not absent, f"it has no {absent}")
    return signatures.call(rule, arguments, given)


def require_type(x: Encoding | Value, *dtypes: DType) -> None:
    what = f"tensor '{x.name}'" if isinstance(x, Encoding) else "an input"
    require(x.dtype in dtypes, f"{what} is {x.dtype}, not {' or '.join(map(str, dtypes))}")


def require_rank(x: Value, *ranks: int) -> None:
    require(x.rank in ranks, f"{x.type} does not have rank {' or '.join(map(str, ranks))}")


def _require_few_integers(x: Operand) -> None:
    fits = x.dtype.kind in "iu" and x.value.type.max_size <= 2**16
    require(fits, f"it is {x.value.type}, and not a short list of integers")


def _sizes(x: Operand) -> list[Size]:
    _require_few_integers(x)
    return lengths.sizes_in(x.value)


def _size(x: Operand) -> Size:
    require(x.value.type.size == 1, f"it is {x.value.type}, not one number")
    return _sizes(x)[0]


def _integers(x: Operand) -> list[int]:
    _require_few_integers(x)
    return list(numbers(x.value).ravel().tolist())


def _integer(x: Operand) -> int:
    require(x.value.type.size == 1, f"it is {x.value.type}, not one number")
    return _integers(x)[0]


_CONVERTERS: dict[Any, Callable[[Operand], Any]] = {
    Operand: lambda x: x,
    Value: lambda x: x.value,
    list[Size]: _sizes,
    list[int]: _integers,
    int: _integer,
}
_OPTIONAL = {kind | None: convert for kind, convert in _CONVERTERS.items()}
_CONVERTERS[Size] = _size


def _argument(parameter: inspect.Parameter, operand: Operand | None) -> Any:
    with located(f"input '{parameter.name}'"):
        if parameter.annotation in _OPTIONAL:
            return operand and _OPTIONAL[parameter.annotation](operand)
        if operand is None:
            raise NnkilnError("it is missing")
        return _CONVERTERS[parameter.annotation](operand)
