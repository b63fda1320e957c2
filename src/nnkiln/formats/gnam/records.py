"""What a GNAM file holds, in a form that is the same for every version."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nnkiln.ir.types import DType

COMPOUND_BIAS: DType = np.dtype([("bias", "<i4"), ("multiplier", "u1"), ("unused", "V3")])
"""The bias record for a row of int8 weights. `multiplier` scales that whole row."""
SEGMENT: DType = np.dtype([("x", "<i4"), ("y", "<i2"), ("slope", "<i2")])
"""A segment of a piecewise-linear activation. The low two bits of `x` encode `slope`'s shift."""

ALIGNMENT = 64
"""The alignment of every tensor in the image, in bytes."""
PAGE = 4096
"""The image is a multiple of this many bytes."""
WIDTH_STEP = 8
"""A layer's number of inputs must be a multiple of this."""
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
    """A layer with weights. It outputs its int32 sums, or int16 if it has an `activation`."""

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
    """The number of output positions of a convolution, after its pooling."""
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
    """A run of each vector's elements, viewed as a matrix that the endpoint may transpose."""

    rows: int
    columns: int
    transposed: bool = True


class Reordering(NamedTuple):
    """An OpenVINO model that permutes an endpoint. It replaces fragments from version 2.9 on."""

    xml: str
    weights: bytes


@dataclass(frozen=True)
class Endpoint:
    """An input or an output. An element is `scale` times the number that it stands for."""

    name: str
    scale: float
    tensor: Tensor
    """Its place in the image, with the shape that the user sees."""
    interleaved: bool
    """Whether the image is element-major, `[width, vectors]`, rather than `[vectors, width]`."""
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
    """Everything in the file before the first layer."""

    version: Version
    image_bytes: int
    layer_count: int
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]

    @property
    def grouping(self) -> int:
        """The batch size: how many vectors one inference takes."""
        return self.inputs[0].vectors


@dataclass(frozen=True)
class Network:
    inputs: tuple[Endpoint, ...]
    outputs: tuple[Endpoint, ...]
    layers: tuple[Layer, ...]
    states: tuple[State, ...]
    image: bytes
