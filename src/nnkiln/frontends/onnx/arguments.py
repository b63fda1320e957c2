"""The parameter types of ONNX rules, and the helpers that check and convert their arguments.

A `Value` parameter takes any tensor. The aliases here take an attribute as it is, or an input whose
numbers are known at compile time; so one rule serves the opsets before and after an attribute
became an input.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, TypeAlias, TypeVar

from nnkiln.ir import tensor
from nnkiln.ir.sizes import Formula, Size, upper
from nnkiln.ir.static import known, known_sizes
from nnkiln.ir.types import F16, F32, Array
from nnkiln.ir.values import Value, in_order, literal
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import MAX_RANK

T = TypeVar("T")


class NotConstantError(NnkilnError):
    """A value that decides a shape or an attribute is known only at run time."""

    def __init__(self, value: Value, cause: str = "it decides a shape or an attribute") -> None:
        super().__init__(f"{cause}, but is not known until the model runs")
        self.value = value
        self.inputs: list[str] = []
        """The model's inputs that the value is computed from."""

    def __reduce__(self) -> tuple[type[NnkilnError], tuple[str]]:
        """Pickle as a plain `NnkilnError`: the message without the graph."""
        return NnkilnError, (str(self),)

    def blame(self, inputs: Mapping[str, Value]) -> None:
        """Record which of the model's `inputs` the value depends on, and add a hint for them."""
        sources = set(in_order([self.value.node]))
        self.inputs = [
            name for name, x in inputs.items() if x.node in sources and not x.node.is_static
        ]
        flags = " ".join(f"--constant {name}=..." for name in self.inputs)
        hint = f"pin what it depends on: {flags}" if flags else "fix the sizes that it depends on"
        self.args = (f"{self}\n  nnkiln plans all memory ahead of time; {hint}",)


def numbers(value: Value) -> Array:
    """The contents of a value that must be a compile-time constant."""
    array = known(value)
    if array is None:
        raise NotConstantError(value)
    return array


def sizes_in(value: Value) -> list[Size]:
    """The elements of an integer value, each a number or a formula."""
    found = known_sizes(_integral(value))
    if found is None:
        raise NotConstantError(value)
    return found


def bounded(value: Value, name: str, limit: Size) -> Size:
    """A scalar in `0..limit` as a size, which is data-dependent unless it is a constant."""
    found = known_sizes(scalar(_integral(value)))
    return found[0] if found else tensor.measure(value, name, 0, upper(limit))


def scalar(value: Value) -> Value:
    """A value of one element at rank 0; a literal if it is known, so that passes can use it."""
    require(value.type.size == 1, f"{value.type} is not a single number")
    number = known(value)
    return value.reshape(()) if number is None else literal(number.item(), value.dtype)


def setting(value: Value) -> Value:
    """A parameter such as a scale: through `scalar` if it has one element, else unchanged."""
    return scalar(value) if value.type.size == 1 else value


def widened(x: Value) -> Value:
    """float16 as float32, since a float16 sum overflows long before its mean or norm would."""
    return x.astype(F32) if x.dtype == F16 else x


def ranked(value: Value, name: str, low: int, high: int | None = None) -> Value:
    """Check that `value` has rank `low`, or a rank in `low..high`, and return it."""
    high = low if high is None else high
    wanted = low if low == high else f"{low} or more" if high == MAX_RANK else f"{low} to {high}"
    require(low <= value.rank <= high, f"{name} is {value.type}, but needs rank {wanted}")
    return value


def choice(name: str, given: str | int, options: Mapping[str, T] | Mapping[int, T]) -> T:
    """Look up an enumerated attribute in `options`, and refuse any other value."""
    for option, meaning in options.items():
        if option == given:
            return meaning
    listed = ", ".join(map(repr, options))
    raise NnkilnError(f"{name} {given!r} is not supported", f"it may be {listed}")


def flag(name: str, given: int) -> bool:
    return choice(name, given, {0: False, 1: True})


def one_of(name: str, given: str, *options: str) -> None:
    choice(name, given, dict.fromkeys(options))


def _integral(value: Value) -> Value:
    require(value.dtype.kind in "iub", f"{value.type} does not hold integers")
    return value


Int: TypeAlias = Annotated[int, lambda x: int(numbers(scalar(_integral(x))).item())]
Ints: TypeAlias = Annotated[Sequence[int], lambda x: numbers(_integral(x)).ravel().tolist()]
Floats: TypeAlias = Annotated[Sequence[float], lambda x: numbers(x).ravel().tolist()]
Sizes: TypeAlias = Annotated[Sequence[int | Formula], sizes_in]
"""Integers that may be formulas of the dynamic sizes."""
Scalar: TypeAlias = Annotated[Value, scalar]
Setting: TypeAlias = Annotated[Value, setting]

Body: TypeAlias = Callable[[Sequence[Value]], list[Value]]
"""A subgraph, as a function from its inputs to its outputs."""


@dataclass(frozen=True)
class Site:
    """What a rule with a parameter called `site` is told about its node."""

    name: str
    opset: int
    outputs: int
    """The node's number of outputs, not counting omitted ones at the end."""
