"""What a GNAM file holds, in a form that is the same for every version."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import DType

COMPOUND_BIAS: DType = np.dtype([("bias", "<i4"), ("multiplier", "u1"), ("unused", "V3")])
"""Goes with a row of int8 weights, which are multiplied by `multiplier`."""
SEGMENT: DType = np.dtype([("x", "<i4"), ("y", "<i2"), ("slope", "<i2")])
"""A piece of an activation. The low two bits of `x` choose the shift of `slope`."""

ALIGNMENT = 64
"""Of every tensor, in bytes."""
PAGE = 4096
"""The image is a multiple of this many bytes."""
WIDTH_STEP = 8
"""A layer's input count is a multiple of it."""
MAX_INPUTS = 65528
MAX_VECTORS = 8
MAX_SEGMENTS = 128
MAX_COEFFICIENTS = 768
MAX_POOLED = 6


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @property
    def is_unverified(self) -> bool:
        """Whether it is newer than any importer that the format was checked against."""
        return self > (2, 7)


@dataclass(frozen=True)
class Tensor:
    """Row-major elements, from a byte offset of the image on."""

    offset: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        return self.offset + self.size * self.dtype.itemsize


@dataclass(frozen=True)
class Layer:
    input: Tensor
    output: Tensor

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    @property
    def operands(self) -> dict[str, Tensor]:
        return {role: x for role, x in vars(self).items() if isinstance(x, Tensor)}

    def label(self, number: int) -> str:
        return f"layer {number} ({self.kind})"


@dataclass(frozen=True)
class Weighted(Layer):
    """Sums of products, as int32; or as int16, through the segments of `activation`."""

    weights: Tensor
    biases: Tensor
    activation: Tensor | None


@dataclass(frozen=True)
class Affine(Weighted):
    """`output[M, G] = weights[M, N] @ input[N, G] + biases[M]`."""


@dataclass(frozen=True)
class Diagonal(Weighted):
    """`output[N, G] = weights[N] * input[N, G] + biases[N]`."""


class Pooling(NamedTuple):
    """Windows start every `stride` positions, and the last ones are cut short."""

    function: str
    """`max` or `sum`."""
    window: int
    stride: int


@dataclass(frozen=True)
class Convolution(Weighted):
    """`weights[F, K]` slide over `input[1, N]`, and give `output[1, positions, F]`."""

    stride: int
    pooling: Pooling | None


def count_positions(inputs: int, coefficients: int, stride: int, pooling: Pooling | None) -> int:
    """Of a convolution's output."""
    last = (inputs - coefficients) // stride
    return last // (pooling.stride if pooling else 1) + 1


@dataclass(frozen=True)
class Copy(Layer):
    """Copies the top-left block of a matrix, and leaves the rest of the output as it is."""

    rows: int
    columns: int


@dataclass(frozen=True)
class Transpose(Layer):
    pass


class Fragment(NamedTuple):
    """A run of each vector's elements, seen as a matrix."""

    rows: int
    columns: int
    transposed: bool = True


class Reordering(NamedTuple):
    """An OpenVINO IR that moves elements about. It replaces the fragments from version 2.9 on."""

    xml: str
    weights: bytes


@dataclass(frozen=True)
class Endpoint:
    """An input or an output. An element is `scale` times the number that it stands for."""

    name: str
    scale: float
    tensor: Tensor
    """In the shape that the user sees."""
    interleaved: bool
    """Whether the image has element 0 of all vectors first, or all of vector 0."""
    rotation: tuple[Fragment, ...] = ()
    reordering: Reordering | None = None

    @property
    def vectors(self) -> int:
        return self.tensor.shape[0] if len(self.tensor.shape) > 1 else 1


@dataclass(frozen=True)
class State:
    """A region of the image that layers read in one inference after writing it in the last."""

    name: str
    offset: int
    size: int
    """In bytes."""
    scale: float = 1.0


@dataclass(frozen=True)
class Header:
    """All that comes before the layers."""

    version: Version
    image_bytes: int
    layer_count: int
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]

    @property
    def grouping(self) -> int:
        """How many vectors one inference takes."""
        return self.inputs[0].vectors


@dataclass(frozen=True)
class Network:
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    layers: tuple[Layer, ...]
    states: tuple[State, ...]
    image: bytes
