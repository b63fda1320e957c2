"""What a model keeps between runs: variable tensors and resource variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from nnkiln.frontends.builder import Variables
from nnkiln.frontends.tflite.schema import Tensor
from nnkiln.ir.sizes import fixed_all
from nnkiln.ir.types import I8, Array, Shape, TensorType
from nnkiln.ir.values import Value
from nnkiln.support.errors import require
from nnkiln.support.limits import MAX_EVALUATED_BYTES

Key: TypeAlias = Tensor | tuple[str, str]
"""A variable tensor, or the container and the name of a resource variable."""


class Store:
    """The value that each variable has at the present point of a run."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables
        self.starts: dict[Key, Value] = {}
        self.values: dict[Key, Value] = {}

    def declare(self, key: Key, initial: Array) -> None:
        name = key.name if isinstance(key, Tensor) else key[1]
        require(key not in self.starts, f"variable '{name}' is initialised after its first use")
        start = self.variables.declare(name or f"state{len(self.starts)}", initial)
        self.starts[key] = self.values[key] = start

    def declare_blank(self, key: Key, like: Tensor, shape: Shape) -> None:
        """Declare a variable as the runtimes reset it: int8 to its zero point, all else to 0."""
        type = TensorType(like.dtype, shape)
        fits = type.is_fixed and type.max_bytes <= MAX_EVALUATED_BYTES
        require(fits, f"variable '{like.name}' cannot be {type}")
        fill = like.zero_point if like.dtype == I8 else 0
        self.declare(key, np.full(fixed_all(shape), fill, like.dtype))

    def write(self, key: Key, value: Value) -> None:
        require(key in self.values, "it keeps its state in a tensor that is not a variable")
        self.values[key] = value

    def snapshot(self) -> list[Value]:
        return list(self.values.values())

    def restore(self, values: Sequence[Value]) -> None:
        require(
            len(values) == len(self.values),
            "a variable is first used inside a branch or a loop",
            "give it a value in the subgraph that initialises the model",
        )
        self.values = dict(zip(self.values, values, strict=True))

    def finish(self) -> None:
        for key, start in self.starts.items():
            self.variables.assign(start, self.values[key])
