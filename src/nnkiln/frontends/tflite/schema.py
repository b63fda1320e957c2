"""What a TFLite file holds, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nnkiln.frontends.options import check_names
from nnkiln.ir.types import Array, DType, Shape, limits
from nnkiln.support.errors import require


@dataclass(frozen=True, eq=False)
class Encoding:
    """How a tensor's elements stand for real numbers: `scale * (element - zero_point)`.

    Files carry meaningless parameters on tensors that need none, so they are checked on use.
    """

    name: str
    dtype: DType
    scales: Array
    """One scale, or one for each position on `axis`. Empty if the tensor is not quantised."""
    zero_points: Array
    axis: int

    @property
    def is_quantized(self) -> bool:
        return self.scales.size > 0 and self.dtype.kind in "iu" and self.dtype.itemsize <= 2

    @property
    def scale(self) -> np.float32:
        count = self.scales.size
        require(count == 1, f"tensor '{self.name}' has {count} scales, and needs one")
        scale = np.float32(self.scales[0])
        require(0 < scale < np.inf, f"tensor '{self.name}' has the scale {scale}")
        return scale

    @property
    def zero_point(self) -> int:
        """The element that stands for 0; that is 0 itself without quantisation."""
        if not (self.scales.size and self.dtype.kind in "iu"):
            return 0
        distinct = np.unique(self._checked_zero_points())
        require(distinct.size == 1, f"tensor '{self.name}' has a zero point for each channel")
        return int(distinct[0])

    def per_element(self, shape: Shape) -> tuple[Array, Array]:
        """The scales and the zero points, in a shape that broadcasts against the tensor's."""
        count, axis = self.scales.size, self.axis if len(shape) > 1 else 0
        fits = count == 1 or (count > 1 and 0 <= axis < len(shape) and shape[axis] == count)
        require(fits, f"{count} scales do not fit axis {axis} of '{self.name}', {list(shape)}")
        usable = ((self.scales >= 0) & (self.scales < np.inf)).all()
        require(usable, f"tensor '{self.name}' has a scale that is negative or not finite")
        along = tuple(count if at == axis else 1 for at in range(len(shape)))
        zero_points = np.broadcast_to(self._checked_zero_points(), count)
        return self.scales.reshape(along), zero_points.reshape(along)

    def _checked_zero_points(self) -> Array:
        points = self.zero_points if self.zero_points.size else np.zeros(1, np.int64)
        low, high = limits(self.dtype)
        fits = points.size in (1, self.scales.size) and low <= points.min() <= points.max() <= high
        require(fits, f"the zero points of tensor '{self.name}' do not fit its scales or its type")
        return points


@dataclass(frozen=True, eq=False)
class Blockwise:
    """Quantisation with a scale and a zero point for each block of a constant."""

    shape: tuple[int, ...]
    """That of a block."""
    scales: Array
    zero_points: Array | None
    is_legacy: bool
    """Whether the file gives only a length along the last axis. LiteRT then uses other kernels."""


@dataclass(frozen=True, eq=False)
class Tensor(Encoding):
    shape: tuple[int, ...]
    free_axes: tuple[int, ...]
    """The dynamic axes. `shape` has a placeholder for each, usually 1."""
    has_rank: bool
    """Tells a scalar from a tensor of unknown rank. Old files never set it."""
    data: Array | None
    packed_bits: int | None
    """2 or 4 for a type that packs several elements into a byte. Here each has a byte."""
    is_variable: bool
    is_complex: bool
    unsupported: str | None
    """The tensor's unsupported features, if any. The other fields are then meaningless."""
    blockwise: Blockwise | None = None

    @property
    def packed_limits(self) -> tuple[int, int]:
        """The lowest and the highest element of a packed type."""
        assert self.packed_bits
        low = -(2 ** (self.packed_bits - 1)) if self.dtype.kind == "i" else 0
        return low, low + 2**self.packed_bits - 1


def custom(code: str) -> str:
    """The name of a custom operator, which no builtin can have."""
    return f"'{code}' (custom)"


@dataclass(frozen=True)
class Operator:
    name: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: Mapping[str, Any]
    """The options by their names in the schema, defaults included."""
    changed: frozenset[str]
    """The options that differ from their defaults."""
    custom_options: bytes

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (*self.inputs, *self.outputs) if tensor]

    def label(self, position: int) -> str:
        """The name of the first output, or else `#position`: operators have no names."""
        return (self.outputs and self.outputs[0].name) or f"#{position}"


@dataclass(frozen=True, eq=False)
class Subgraph:
    tensors: tuple[Tensor, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]

    @property
    def uses(self) -> list[Tensor]:
        """Each tensor as often as it is an input or an output, of an operator or of the whole."""
        inner = (tensor for operator in self.operators for tensor in operator.tensors)
        return [*self.inputs, *self.outputs, *inner]


@dataclass(frozen=True)
class Signature:
    """An entry point, with the names that its inputs and outputs had before conversion."""

    subgraph: Subgraph
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


@dataclass(frozen=True)
class File:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature]

    def entry(self, key: str | None) -> Signature:
        """The signature `key`. For None, the first subgraph, with its signature if it has one."""
        if key is None:
            first = self.subgraphs[0]
            own = (entry for entry in self.signatures.values() if entry.subgraph is first)
            return next(own, Signature(first, {}, {}))
        check_names("--signature", [key], list(self.signatures), "signature")
        return self.signatures[key]

    def subgraph(self, number: int) -> Subgraph:
        count = len(self.subgraphs)
        require(0 <= number < count, f"an operator names subgraph {number} of {count}")
        return self.subgraphs[number]

    def reachable(self, *first: Subgraph) -> list[Subgraph]:
        """`first`, and the subgraphs that they may run."""
        found, seen = list(first), set(first)
        for graph in found:
            for callee in (x for operator in graph.operators for x in self._named_by(operator)):
                if callee not in seen:
                    found.append(callee)
                    seen.add(callee)
        return found

    def called_by(self, operator: Operator) -> list[Subgraph]:
        return self.reachable(*self._named_by(operator))

    def _named_by(self, operator: Operator) -> list[Subgraph]:
        options = operator.options.items()
        return [self.subgraph(at) for name, at in options if name.endswith("subgraph_index")]
