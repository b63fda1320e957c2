"""The parameter types of ONNX rules, and the helpers that check and convert their arguments.

A `Value` parameter takes any tensor. The aliases here take an attribute as it is, or an input whose
numbers are known at compile time; so one rule serves the opsets before and after an attribute
became an input.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeAlias, TypeVar

from nnkiln.ir.sizes import Formula
from nnkiln.ir.static import known
from nnkiln.ir.types import F16, F32
from nnkiln.ir.values import Value, literal
from nnkiln.nn import lengths
from nnkiln.nn.constants import numbers as numbers
from nnkiln.nn.lists import Datum
from nnkiln.support.errors import NnkilnError, require
from nnkiln.support.limits import MAX_RANK

T = TypeVar("T")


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
Sizes: TypeAlias = Annotated[Sequence[int | Formula], lengths.sizes_in]
"""Lengths, which may follow from the dynamic sizes or from the data."""
Length: TypeAlias = Annotated[int | Formula, lengths.length_of]
Amounts: TypeAlias = Annotated[Sequence[int | Formula], lengths.amounts_in]
"""Changes of length, which may be negative."""
Scalar: TypeAlias = Annotated[Value, scalar]
Setting: TypeAlias = Annotated[Value, setting]


class Body(Protocol):
    """A subgraph."""

    @property
    def ranks(self) -> list[int]:
        """The rank that it declares for each input, or 0."""

    @property
    def outputs(self) -> int: ...

    def __call__(self, inputs: Sequence[Datum], wanted: Iterable[int] | None = None) -> list[Datum]:
        """Its outputs, or those at the `wanted` positions."""

    def operators(self, output: int) -> set[str]:
        """The operators that an output is computed with."""

    def passes_on(self, input: int, output: int) -> bool:
        """Whether an output is just this input."""


@dataclass(frozen=True)
class Site:
    """What a rule with a parameter called `site` is told about its node."""

    name: str
    opset: int
    outputs: int
    """The node's number of outputs, not counting omitted ones at the end."""
    input_types: Sequence[int] = ()
    """The ONNX element type of each input that is held in a wider type, and else 0."""
